"""Intensity profiles across cracks, sampled at the same surface points in two images.

Both images are resampled to the pixels of the coarser one and blurred to match the softer one, so
that any measurement bias is the same in both. Lengths here are in those common pixels.
The reference image is the one in which the cracks were traced.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.epoch import EpochImage
from fissura.comparison.pairing import ImagePairing
from fissura.geometry.homography import (
    build_window_transform,
    compute_local_scale,
    is_inside_image,
    project_points,
)
from fissura.measure.profile import OFFSETS
from fissura.registration.features import NEUTRAL_LEVEL, normalize_local_contrast

#: Blur is matched per tile. Position is matched per cell, on a patch of this radius.
_TILE_PX, _CELL_PX, _PATCH_RADIUS_PX = 512, 80, 56
_MIN_SEARCH_PX, _MAX_SEARCH_PX = 8, 40
#: Distortion or relief can displace a patch this far. Such a peak must exceed others by this ratio.
_FAR_SEARCH_PX, _MIN_PEAK_RATIO = 64, 1.3
#: Unrelated patches correlate by under half of the first. The second ends the search early.
_MIN_CORRELATION, _CONCLUSIVE_CORRELATION = 0.25, 0.5
#: Noise reduction or a flash leaves little fine texture in common on a smooth surface. Its stains
#: are then matched at this downscale factor, with this patch radius and search limit at that size.
_COARSE_FACTOR, _COARSE_RADIUS_PX, _COARSE_SEARCH_PX = 3, 29, 10
_BLUR_SIGMAS_PX = (0.8, 1.5, 2.5, 4.0)
#: Distances from the crack's edge at which the near and the far strip of surface are sampled.
_STRIP_OFFSETS_PX = (np.arange(2.5, 7.6), np.arange(18.0, 42, 2))
#: Added to gray levels before their logarithm is taken, so that black does not dominate.
LOG_OFFSET = np.float32(10)


@dataclass(frozen=True)
class PairedProfiles:
    """Samples for each of N centerline points. The first axis of two is (reference, other)."""

    #: (2, K, N) gray levels at `OFFSETS`.
    profiles: np.ndarray
    #: The sample spacing in common pixels, and the size of a common pixel in reference pixels.
    step: np.ndarray
    pixel_px: np.ndarray
    #: (N, 2) position in the other image, NaN if out of view; and its pixels per reference pixel.
    other_xy: np.ndarray
    zoom: np.ndarray
    #: Whether the patch around the point was found in the other image.
    is_matched: np.ndarray
    #: Log ratios, other over reference, of that patch's brightness and of its contrast.
    log_gain: np.ndarray
    log_contrast: np.ndarray
    #: (3, 2, N): the mean texture products aa, ab and bb of the two images in the far strip on
    #: each side of the crack.
    far_products: np.ndarray
    #: (2, 2, 2, N): the mean log brightness by image, strip and side.
    strip_levels: np.ndarray


class _Surface(NamedTuple):
    """(H, W) maps of one image's tile."""

    texture: np.ndarray
    #: The log brightness, and its absolute difference from the local mean.
    level: np.ndarray
    deviation: np.ndarray

    @classmethod
    def from_gray(cls, gray: np.ndarray, valid: np.ndarray) -> "_Surface":
        texture = normalize_local_contrast(cv2.GaussianBlur(gray, (0, 0), 0.8))
        texture[~valid] = NEUTRAL_LEVEL
        level = cv2.GaussianBlur(np.log(gray + LOG_OFFSET), (0, 0), 1.8)
        return cls(texture, level, np.abs(level - cv2.blur(level, (13, 13))) + 1e-4)


def pair_profiles(
    centerlines: ResampledCenterlines, reference: EpochImage, pairing: ImagePairing
) -> PairedProfiles | None:
    """Sample both images at all points; None if none is in view."""
    count = len(centerlines.points_xy)
    paired = PairedProfiles(
        profiles=np.ones((2, len(OFFSETS), count), np.float32),
        step=np.ones(count),
        pixel_px=np.ones(count),
        other_xy=np.full((count, 2), np.nan),
        zoom=np.ones(count),
        is_matched=np.zeros(count, bool),
        log_gain=np.zeros(count),
        log_contrast=np.zeros(count),
        far_products=np.zeros((3, 2, count), np.float32),
        strip_levels=np.zeros((2, 2, 2, count), np.float32),
    )
    other_hw = pairing.other.get_photo().inspection.size_hw
    for rows in _group_by_grid(centerlines.points_xy, _TILE_PX):
        points_xy = centerlines.points_xy[rows]
        if local := pairing.get_local_homography(points_xy.mean(axis=0)):
            is_inside = is_inside_image(project_points(local[0], points_xy), other_hw)
            if is_inside.any():
                other = pairing.other.get_image()
                _sample_tile(centerlines, rows[is_inside], reference, other, *local, paired)
    return None if np.isnan(paired.other_xy).all() else paired


def _sample_tile(
    centerlines: ResampledCenterlines,
    rows: np.ndarray,
    reference: EpochImage,
    other: EpochImage,
    homography: np.ndarray,
    error_px: float,
    paired: PairedProfiles,
) -> None:
    """Fill `rows` of `paired`."""
    points_xy, normals_xy = centerlines.points_xy[rows], centerlines.normals_xy[rows]
    zoom = compute_local_scale(homography, points_xy.mean(axis=0))
    pixel_px = max(reference.downscale_factor, other.downscale_factor / zoom)
    body = centerlines.body_px[rows] / pixel_px
    step = np.maximum(body / 9, 1)
    search_px = int(np.clip(4 * error_px / zoom / pixel_px + 6, _MIN_SEARCH_PX, _MAX_SEARCH_PX))
    radius = int(max(_PATCH_RADIUS_PX, OFFSETS[-1] * step.max()))
    margin = radius + _FAR_SEARCH_PX + 2
    to_reference = build_window_transform(
        pixel_px, np.floor(points_xy.min(axis=0) - margin * pixel_px)
    )
    reference_xy = project_points(np.linalg.inv(to_reference), points_xy)
    size_wh = reference_xy.max(axis=0).astype(int) + margin + 2
    reference_gray, reference_valid = reference.warp_window(to_reference, size_wh, gray=True)
    other_gray, other_valid = other.warp_window(homography @ to_reference, size_wh, gray=True)
    background = cv2.erode(
        (reference_valid & other_valid).view(np.uint8), np.ones((9, 9), np.uint8)
    )
    for (x, y), crack_radius in zip(
        reference_xy[::2].astype(int).tolist(), body[::2] + 9, strict=True
    ):
        cv2.circle(background, (x, y), int(crack_radius), (0,), -1)
    reference_gray, other_gray = _equalize_blur(reference_gray, other_gray, background)

    surfaces = (
        _Surface.from_gray(reference_gray, reference_valid),
        _Surface.from_gray(other_gray, other_valid),
    )
    get_coarse_textures = cache(
        lambda: (
            _compute_coarse_texture(reference_gray, reference_valid, background),
            _compute_coarse_texture(other_gray, other_valid, background),
        )
    )
    other_xy, is_matched = reference_xy.copy(), np.zeros(len(rows), bool)
    for cell in _group_by_grid(reference_xy, _CELL_PX):
        center_xy = reference_xy[cell].mean(axis=0).astype(int)
        fine_textures = surfaces[0].texture, surfaces[1].texture
        shift_xy = _estimate_shift(fine_textures, center_xy, radius, search_px, _FAR_SEARCH_PX)
        if shift_xy is None:
            limits = (
                _COARSE_RADIUS_PX,
                _COARSE_SEARCH_PX,
                _COARSE_SEARCH_PX,
                _CONCLUSIVE_CORRELATION,
            )
            shift_xy = _estimate_shift(get_coarse_textures(), center_xy // _COARSE_FACTOR, *limits)
            shift_xy = None if shift_xy is None else shift_xy * _COARSE_FACTOR
        if shift_xy is not None:
            other_xy[cell] += shift_xy
            is_matched[cell] = True
            first, second = (
                _slice_patch(xy, radius, 3) for xy in (center_xy, center_xy + shift_xy)
            )
            log_gains = surfaces[1].level[second] - surfaces[0].level[first]
            paired.log_gain[rows[cell]] = np.median(log_gains)
            if np.count_nonzero(mask := (background[first] > 0) & other_valid[second]) > 100:
                deviations = surfaces[0].deviation[first][mask], surfaces[1].deviation[second][mask]
                rank = int(0.8 * len(deviations[0]))
                reference_contrast, other_contrast = np.partition(deviations, rank)[:, rank]
                paired.log_contrast[rows[cell]] = np.log(other_contrast / reference_contrast)

    in_view = np.ones(len(rows), bool)
    views = [(reference_gray, reference_valid, reference_xy), (other_gray, other_valid, other_xy)]
    for index, (gray, valid, xy) in enumerate(views):
        paired.profiles[index][:, rows] = _sample_rays(
            gray, xy, normals_xy, OFFSETS[:, None] * step
        )
        for offset in (-8, 0, 8):
            x, y = np.rint(xy + offset * normals_xy * step[:, None]).astype(int).T
            in_view &= valid[y, x]
    near, far = (np.multiply.outer([-1, 1], px[:, None] + body / 2) for px in _STRIP_OFFSETS_PX)
    textures = []
    for index, (surface, xy) in enumerate(zip(surfaces, (reference_xy, other_xy), strict=True)):
        textures.append(_sample_rays(surface.texture, xy, normals_xy, far) - NEUTRAL_LEVEL)
        for strip, distances in enumerate((near, far)):
            levels = _sample_rays(surface.level, xy, normals_xy, distances)
            paired.strip_levels[index, strip][:, rows] = levels.mean(axis=1)
    for term, (a, b) in enumerate([(0, 0), (0, 1), (1, 1)]):
        paired.far_products[term][:, rows] = (textures[a] * textures[b]).mean(axis=1)
    paired.step[rows], paired.pixel_px[rows], paired.zoom[rows] = step, pixel_px, zoom
    if in_view.any():
        paired.other_xy[rows[in_view]] = project_points(
            homography @ to_reference, other_xy[in_view]
        )
    paired.is_matched[rows] = is_matched & in_view


def _sample_rays(
    image: np.ndarray, origins_xy: np.ndarray, directions_xy: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Return float32 samples of a one-channel image at (..., N) `distances` along N rays."""
    xy = (origins_xy + distances[..., None] * directions_xy).astype(np.float32)
    grid_xy = xy.reshape(-1, len(origins_xy), 2)
    samples = cv2.remap(image, grid_xy, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return samples.reshape(distances.shape).astype(np.float32)


def _equalize_blur(
    first: np.ndarray, second: np.ndarray, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Blur the sharper image until both have the same band ratio in the `background` mask."""
    if cv2.countNonZero(background) < 400:
        return first, second
    images = [first, second]
    ratios = [_compute_band_ratio(image, background, 0) for image in images]
    sharper, target = int(np.argmax(ratios)), min(ratios)
    ratio_by_sigma = {0.0: max(ratios)}
    for sigma in _BLUR_SIGMAS_PX:
        if min(ratio_by_sigma.values()) <= target:
            break
        ratio_by_sigma[sigma] = _compute_band_ratio(images[sharper], background, sigma)
    variances = np.square([*ratio_by_sigma])
    sigma = np.interp(-target, -np.array([*ratio_by_sigma.values()]), variances) ** 0.5
    if sigma > 0.3:
        images[sharper] = cv2.GaussianBlur(images[sharper], (0, 0), sigma)
    return images[0], images[1]


def _compute_band_ratio(gray: np.ndarray, mask: np.ndarray, blur_px: float) -> float:
    """Return the log ratio of fine to coarse detail, without the finest band, which is noise."""
    fine = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), np.hypot(1.2, blur_px))
    coarse = cv2.GaussianBlur(fine, (0, 0), 2.2)
    norms = [cv2.norm(cv2.Laplacian(level, -1), cv2.NORM_L2, mask) for level in (fine, coarse)]
    return float(np.log((norms[0] + 1e-3) / (norms[1] + 1e-3)))


def _compute_coarse_texture(gray: np.ndarray, valid: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the downscaled texture, without the lines outside `mask`, which may be new."""
    zoom = 1 / _COARSE_FACTOR
    small, small_valid, small_mask = (
        cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        for image in (gray, valid.view(np.uint8), mask)
    )
    small = np.where(small_mask, small, cv2.medianBlur(small, 11))
    texture = normalize_local_contrast(cv2.GaussianBlur(small, (0, 0), 0.8))
    texture[small_valid == 0] = NEUTRAL_LEVEL
    return texture


def _estimate_shift(
    textures: tuple[np.ndarray, np.ndarray],
    center_xy: np.ndarray,
    radius: int,
    search_px: int,
    far_search_px: int,
    min_correlation: float = _MIN_CORRELATION,
) -> np.ndarray | None:
    """Return the subpixel displacement of a patch in the second texture; None if not found."""
    patch = textures[0][_slice_patch(center_xy, radius)]
    if patch.min() == patch.max():
        return None

    def correlate_patch(limit: int) -> tuple[np.ndarray, float, np.ndarray]:
        region = textures[1][_slice_patch(center_xy, radius + limit)]
        scores = cv2.matchTemplate(region, patch, cv2.TM_CCOEFF_NORMED)
        _, peak, _, peak_xy = cv2.minMaxLoc(scores)
        return scores, peak, np.array(peak_xy)

    scores, peak, peak_xy = correlate_patch(limit := search_px)
    if peak < _CONCLUSIVE_CORRELATION or np.abs(peak_xy - limit).max() >= limit:
        far_scores, far_peak, far_xy = correlate_patch(far_search_px)
        if far_peak > _MIN_PEAK_RATIO * peak or np.abs(peak_xy - limit).max() >= limit:
            others = cv2.circle(far_scores.copy(), far_xy.tolist(), _MIN_SEARCH_PX, (0,), -1)
            if far_peak < _MIN_PEAK_RATIO * others.max():
                return None
            scores, peak, peak_xy, limit = far_scores, far_peak, far_xy, far_search_px
    if peak < min_correlation or np.abs(peak_xy - limit).max() >= limit:
        return None
    x, y = peak_xy
    before, after = scores[[y, y - 1], [x - 1, x]], scores[[y, y + 1], [x + 1, x]]
    return peak_xy - limit + (after - before) / (2 * (2 * peak - before - after) + 1e-9)


def _slice_patch(center_xy: np.ndarray, radius: int, step: int = 1) -> tuple[slice, slice]:
    x, y = np.rint(center_xy).astype(int).tolist()
    return np.s_[y - radius : y + radius + 1 : step, x - radius : x + radius + 1 : step]


def _group_by_grid(points_xy: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """Yield the rows of the points in each square of a grid anchored at their bounding box."""
    if len(points_xy):
        keys = ((points_xy - points_xy.min(axis=0)) // side) @ (1, 1 << 20)
        order = np.argsort(keys, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)

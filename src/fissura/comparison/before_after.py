"""Render one crack at both visits from the same viewpoint."""

import numpy as np

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.changes import BeforeAfter
from fissura.comparison.epoch import EpochImage
from fissura.geometry.homography import build_window_transform
from fissura.measure.crack_arrays import GAP, split_by_label
from fissura.survey.previews import encode_jpeg

_SIZE_WH = np.array([520, 390])
#: At a larger downscale factor, a hairline crack is no longer visible.
_MAX_ZOOM = 2.0
_LABELS = ("same", "widened", "gained")
_NODATA_LEVEL, _JPEG_QUALITY = 128, 80


def find_focus(centerline: ResampledCenterlines, *masks: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the middle row of the first non-empty (N,) mask, and its (K, 2) points near that."""
    rows = np.flatnonzero(next(mask for mask in masks if mask.any()))
    row = rows[len(rows) // 2]
    offsets_xy = np.abs(centerline.points_xy[rows] - centerline.points_xy[row])
    return int(row), centerline.points_xy[rows[(offsets_xy < _MAX_ZOOM * _SIZE_WH / 2).all(axis=1)]]


def render_before_after(
    centerline: ResampledCenterlines,
    gained: np.ndarray,
    widened: np.ndarray,
    focus_xy: np.ndarray,
    reference: EpochImage,
    other: tuple[EpochImage, np.ndarray] | None,
    is_later: bool,
) -> BeforeAfter:
    """Render the window around the (K, 2) `focus_xy` of a crack in `reference`.

    `other` is an image of the other visit with the homography from `reference` to it. `is_later`
    says whether `reference` is from the later visit.
    """
    low_xy, high_xy = focus_xy.min(axis=0), focus_xy.max(axis=0)
    image_wh = np.array(reference.inspection.size_hw[::-1])
    zoom = np.clip(((high_xy - low_xy + 120) / _SIZE_WH).max(), 0.6, _MAX_ZOOM)
    zoom = float(min(max(zoom, centerline.body_px.max() / 40), (image_wh / _SIZE_WH).max()))
    origin_xy = (low_xy + high_xy - zoom * _SIZE_WH) / 2
    origin_xy = origin_xy.clip(0, np.maximum(image_wh - zoom * _SIZE_WH, 0))
    to_reference = build_window_transform(zoom, origin_xy)
    reference_jpeg = encode_window(reference, to_reference, _SIZE_WH)
    other_jpeg = encode_window(other[0], other[1] @ to_reference, _SIZE_WH) if other else None

    points_xy = (centerline.points_xy - origin_xy + 0.5) / zoom
    labels = np.select([gained, widened], [2, 1], 0)
    labels[centerline.polylines.last_rows] = GAP
    labels[((points_xy < -20) | (points_xy > _SIZE_WH + 20)).any(axis=1)] = GAP
    lines = tuple((_LABELS[label], line) for label, line in split_by_label(points_xy, labels[:-1]))
    mm_per_px = None
    if scale := reference.inspection.scale:
        step_mm = np.diff(scale.to_mm((low_xy + high_xy) / 2 + [[0, 0], [zoom, 0]]), axis=0)
        mm_per_px = float(np.linalg.norm(step_mm))
    before, after = (other_jpeg, reference_jpeg) if is_later else (reference_jpeg, other_jpeg)
    return BeforeAfter(tuple(_SIZE_WH.tolist()), before, after, lines, zoom, mm_per_px)


def encode_window(image: EpochImage, to_image: np.ndarray, size_wh: np.ndarray) -> bytes:
    """Return a JPEG of a window, given the (3, 3) homography from its pixels to the image's."""
    rgb, valid = image.warp_window(to_image, size_wh)
    if not valid.all():
        rgb[~valid] = _NODATA_LEVEL
    return encode_jpeg(rgb, _JPEG_QUALITY)

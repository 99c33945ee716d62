"""What another visit shows at each point of a crack: whether it is there, and how wide.

A missing detection is no evidence. A point is absent only if the other image shows the same
surface on both sides of it, well enough to have shown the crack, and has no dark line there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.epoch import EpochImage
from fissura.comparison.paired_widths import PairedWidths, measure_paired_widths
from fissura.comparison.pairing import ImagePairing
from fissura.comparison.profiles import LOG_OFFSET, PairedProfiles, pair_profiles
from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.profile import OFFSETS

#: Smoothing passes along the crack: about 20 px for the line and 35 px for the surface.
_LINE_PASSES, _SURFACE_PASSES = 6, 30
#: The line is absent below the first fraction of its ridge response, and present above the second.
_ABSENT_FRACTION, _PRESENT_FRACTION = 0.3, 0.45
#: Signal-to-noise ratios at which a difference in ridge response, and a ridge alone, count.
_MIN_DIFFERENCE_SNR, _MIN_RIDGE_SNR = 3.0, 5.0
#: A ridge response, in log brightness, that separates bold lines from faint ones.
_BOLD_RIDGE = 0.06
#: A run that is missing point by point is present after all if its mean response in the other
#: image passes one of these: (z-score, point count, fraction of its own response).
_WEAK_LINE_LIMITS = ((4.0, 40, 0.03), (3.0, 8, 0.15))
#: The minimum correlation of the surface beside the line, and of the far strip on each side.
_MIN_SURFACE_CORRELATION, _MIN_SIDE_CORRELATION = 0.3, 0.12
#: The minimum ratio of the two sides' correlations.
_MIN_SIDE_RATIO = 0.35
#: A surface has texture that both images show if one side correlates this well.
_TEXTURED_CORRELATION = 0.4
#: The log brightness difference that indicates another material, and the level of saturation.
_MAX_TONE_DIFFERENCE, _SATURATED_LEVEL = 0.1, 250
#: A traced line within this distance, plus half the width, is the same line.
_SAME_LINE_PX = 3.0
#: The contrast of stains reflects the tone curve only in part: low sun also deepens the relief.
_TONE_CORRECTION_WEIGHT = 0.6
#: From about this width, a crack is measured between its edges and its darkness is irrelevant.
_RESOLVED_PX = 3.5
#: The systematic error of a width difference: in common pixels, plus a fraction of the width.
_ERROR_PX, _ERROR_FRACTION = 0.33, 0.05
#: (factor, pixels) by which a band exceeds the width of the crack that it covers: if it is no
#: darker than the crack, and whatever its tone.
_PALE_BAND_EXCESS, _ANY_BAND_EXCESS = (2.0, 3.0), (4.0, 8.0)
_CENTER = len(OFFSETS) // 2


class _RidgeComparison(NamedTuple):
    """(N,) arrays."""

    #: Whether the other image shows the line, and whether it significantly lacks it.
    is_shown: np.ndarray
    is_missing: np.ndarray
    #: Whether it has only a small part of the response there, however significant that is.
    is_fainter: np.ndarray
    #: Whether the whole profile in the other image lacks any such line.
    is_missing_nearby: np.ndarray
    is_same_surface: np.ndarray
    #: The smoothed response in the reference image.
    reference: np.ndarray
    #: (3, N): the unsmoothed response in the other image, on the line and one step to each side,
    #: clipped so that pores have little weight.
    other: np.ndarray


@dataclass
class PointObservations:
    """For each of N centerline points, the evidence from the images of another visit."""

    #: Whether another image contains the point, shows the line, or shows the surface without it.
    in_view: np.ndarray
    present: np.ndarray
    absent: np.ndarray
    #: Whether the surface around the point was recognized there.
    is_matched: np.ndarray
    #: Whether the crack lies under a band of other material in the other image, or in its own.
    covered_in_other: np.ndarray
    covered_in_reference: np.ndarray
    #: Whether the texture right beside an absent line differs, as under a coat of the same tone.
    resurfaced: np.ndarray
    #: The line's ridge response in the reference image, in log brightness.
    ridge: np.ndarray
    #: Reference width minus the other's, in reference pixels; NaN if it cannot be measured.
    widening_px: np.ndarray
    #: The lesser of the two widths.
    min_width_px: np.ndarray
    #: The systematic error of `widening_px`, which averaging along the crack does not reduce.
    error_px: np.ndarray
    #: Reference pixels per common pixel, and the other image's pixels per reference pixel.
    pixel_px: np.ndarray
    zoom: np.ndarray
    #: The index of the pairing that the evidence is from, or -1; the crack id there, or 0.
    pairing_index: np.ndarray
    crack_id: np.ndarray
    #: (N, 2) position in that pairing's image.
    other_xy: np.ndarray

    @classmethod
    def create_empty(cls, count: int) -> "PointObservations":
        """Return observations of `count` points that no image shows."""
        return cls(
            in_view=np.zeros(count, bool),
            is_matched=np.zeros(count, bool),
            present=np.zeros(count, bool),
            absent=np.zeros(count, bool),
            covered_in_other=np.zeros(count, bool),
            covered_in_reference=np.zeros(count, bool),
            resurfaced=np.zeros(count, bool),
            ridge=np.zeros(count),
            widening_px=np.full(count, np.nan),
            min_width_px=np.full(count, np.nan),
            error_px=np.full(count, np.nan),
            pixel_px=np.ones(count),
            zoom=np.ones(count),
            pairing_index=np.full(count, -1),
            crack_id=np.zeros(count, int),
            other_xy=np.full((count, 2), np.nan),
        )

    @property
    def priority(self) -> np.ndarray:
        """Presence outranks absence, and a width in finer pixels outranks one in coarser."""
        width_rank = np.where(np.isfinite(self.widening_px), 1 + 1 / self.pixel_px, 0)
        is_covered = self.covered_in_other | self.covered_in_reference
        ranks = [self.present, is_covered, self.absent, self.in_view]
        return np.select(ranks, [5 + self.is_matched + width_rank, 4, 3, 1], 0)

    def merge_observations(self, other: "PointObservations") -> None:
        """Take, in place, each point of `other` that has a higher priority."""
        is_better = other.priority > self.priority + 0.1
        for name, values in vars(self).items():
            values[is_better] = getattr(other, name)[is_better]

    def select_rows(self, rows: slice) -> "PointObservations":
        """Return a view of `rows`."""
        return PointObservations(*(values[rows] for values in vars(self).values()))


def observe_points(
    centerlines: ResampledCenterlines,
    reference: EpochImage,
    pairing: ImagePairing,
    pairing_index: int = 0,
) -> PointObservations | None:
    """Observe all points in one paired image; None if out of view."""
    if (paired := pair_profiles(centerlines, reference, pairing)) is None:
        return None
    other, polylines = pairing.other.get_image(), centerlines.polylines
    in_view = np.isfinite(paired.other_xy[:, 0])
    distance, nearest = other.traced_points.tree.query(np.nan_to_num(paired.other_xy, nan=-1e6))
    radius_px = np.where(paired.is_matched, 1, 2.5) * _SAME_LINE_PX * paired.pixel_px
    other_body_px = other.traced_points.body_px[nearest] / paired.zoom
    is_traced = distance / paired.zoom < radius_px + np.fmax(centerlines.body_px, other_body_px) / 2
    nearest[~is_traced] = other.traced_points.tree.n

    # A tone curve or haze changes a crack's contrast as it does that of the stains around it.
    matched_contrasts = paired.log_contrast[paired.is_matched]
    log_contrast = float(np.median(matched_contrasts)) if len(matched_contrasts) else 0.0
    profiles = paired.profiles[1]
    level = np.median(profiles, axis=0) + 1
    gamma = np.float32(np.exp(-_TONE_CORRECTION_WEIGHT * log_contrast))
    profiles[:] = level * (profiles / level) ** gamma

    if max(reference.downscale_factor, other.downscale_factor) == 1:
        widths = measure_paired_widths(polylines, paired)
        pixel_px, tone_weight = paired.pixel_px, 1 - _TONE_CORRECTION_WEIGHT
    else:
        reference_nearest = reference.traced_points.tree.query(centerlines.points_xy)[1]
        reference_px = reference.traced_points.width_px[reference_nearest]
        other_px = other.traced_points.width_px[nearest] / paired.zoom
        widths = PairedWidths.from_stored(reference_px, other_px)
        pixel_px, tone_weight = np.maximum(1 / paired.zoom, 1), 1

    bodies_px = np.array([centerlines.body_px, np.where(is_traced, other_body_px, np.nan)])
    reference_is_band, other_is_band = _detect_bands(polylines, paired, widths, bodies_px)
    ridges = _compare_ridges(centerlines, paired)
    far_correlation = _correlate_products(polylines, paired.far_products)
    near_correlation = _correlate_beside_line(centerlines, paired)
    # At a step in the surface, parallax aligns one side of a line but not the other.
    worse_side, better_side = np.sort(far_correlation, axis=0)
    is_aligned = worse_side > np.maximum(_MIN_SIDE_CORRELATION, _MIN_SIDE_RATIO * better_side)
    # A smooth surface cannot confirm the alignment, but it would show a displaced line too.
    is_aligned |= ridges.is_missing_nearby & (better_side < _TEXTURED_CORRELATION)
    is_aligned &= paired.is_matched
    is_gone = is_aligned & ridges.is_missing
    covered_in_other = other_is_band | (is_gone & _detect_coating(polylines, paired))
    is_bare = ~covered_in_other & ~reference_is_band
    resurfaced = is_gone & (better_side > _TEXTURED_CORRELATION)
    resurfaced &= near_correlation < 0.3 * far_correlation.mean(axis=0)
    is_gone &= ~is_traced
    is_testable = is_aligned & is_bare & ~is_traced & ~resurfaced
    is_weak = is_testable & _detect_weak_lines(centerlines, ridges, is_testable & ridges.is_fainter)
    is_shown = (is_traced & ~resurfaced) | (paired.is_matched & ridges.is_shown) | is_weak
    present = is_shown & is_bare

    # A weak line has no valley of its own, so only its area can be compared.
    widening_px = np.where(is_weak, widths.area_difference_px, widths.difference_px)
    min_width_px = np.where(is_weak, 0, widths.widths_px.min(axis=0))
    unresolved_px = np.minimum(min_width_px, _RESOLVED_PX * pixel_px)
    error_px = _ERROR_PX * pixel_px + _ERROR_FRACTION * min_width_px
    # A change of contrast multiplies the lesser reading by up to this factor, plus one.
    error_px += np.expm1(tone_weight * abs(log_contrast)) * unresolved_px
    return PointObservations(
        in_view=in_view,
        is_matched=paired.is_matched,
        present=present,
        absent=is_gone & ridges.is_same_surface & is_bare & ~is_weak,
        ridge=ridges.reference,
        covered_in_other=covered_in_other,
        covered_in_reference=reference_is_band,
        resurfaced=resurfaced,
        widening_px=np.where(present & paired.is_matched, widening_px, np.nan),
        min_width_px=min_width_px,
        error_px=error_px,
        pixel_px=pixel_px,
        zoom=paired.zoom,
        pairing_index=np.where(in_view, pairing_index, -1),
        crack_id=other.traced_points.crack_id[nearest],
        other_xy=paired.other_xy,
    )


def _correlate_products(polylines: RaggedPolylines, products: np.ndarray) -> np.ndarray:
    """Return the running correlation from (3, ..., N) products aa, ab and bb of two images."""
    reference, mixed, other = polylines.smooth_values(products, 2 * _SURFACE_PASSES, axis=-1)
    return mixed / np.sqrt(reference * other + 1e-3)


def _correlate_beside_line(centerlines: ResampledCenterlines, paired: PairedProfiles) -> np.ndarray:
    """Return the (N,) correlation of the texture 2 to 7 px from the crack's edge."""
    reference, other = paired.profiles - centerlines.polylines.smooth_values(
        paired.profiles, 8, axis=2
    )
    distances = np.abs(OFFSETS)[:, None] * paired.step - centerlines.body_px / paired.pixel_px / 2
    products = np.array([reference * reference, reference * other, other * other]) * (
        np.abs(distances - 4.5) < 2.6
    )
    return _correlate_products(centerlines.polylines, products.sum(axis=1))


def _detect_coating(polylines: RaggedPolylines, paired: PairedProfiles) -> np.ndarray:
    """Return where only the other image has a strip of another tone on both sides of the line."""
    near, far = paired.strip_levels.swapaxes(0, 1)
    reference, other = polylines.smooth_values(near - far, _LINE_PASSES, axis=2)
    is_different = (np.abs(other - reference) > _MAX_TONE_DIFFERENCE / 2) & (
        np.abs(other) > np.abs(reference)
    )
    return is_different.all(axis=0) & ((other - reference).prod(axis=0) > 0)


def _detect_bands(
    polylines: RaggedPolylines, paired: PairedProfiles, widths: PairedWidths, bodies_px: np.ndarray
) -> np.ndarray:
    """Return (2, N): where the line in each image is a band over the crack in the other.

    A crack that opens gets darker at its center, since blur no longer fills it in. Mortar and
    paint do not. Dark sealant is recognized only by its width. A band that is wider than the
    profile has only its traced width, in the (2, N) `bodies_px`.
    """
    is_profiled = np.isfinite(widths.difference_px)
    is_profiled &= ~(bodies_px[1] > OFFSETS[-1] * paired.step * paired.pixel_px)
    widths_px = np.where(is_profiled, widths.widths_px, bodies_px)
    sizes = polylines.smooth_values(widths_px / paired.pixel_px, 2, axis=1)
    profiles = polylines.smooth_values(paired.profiles, 2, axis=2)
    centers = profiles[:, _CENTER - 1 : _CENTER + 2].min(axis=1)
    darkness = paired.strip_levels[:, 1].mean(axis=1) - np.log(centers + LOG_OFFSET)
    is_pale = darkness < darkness[::-1] + _MAX_TONE_DIFFERENCE
    exceeds_pale, exceeds_any = (
        sizes > factor * sizes[::-1] + margin
        for factor, margin in (_PALE_BAND_EXCESS, _ANY_BAND_EXCESS)
    )
    return np.isfinite(paired.other_xy[:, 0]) & (exceeds_any | (exceeds_pale & is_pale))


def _detect_weak_lines(
    centerlines: ResampledCenterlines, ridges: _RidgeComparison, selected: np.ndarray
) -> np.ndarray:
    """Return the `selected` runs that the other image shows when it is averaged along them.

    Noise hides a hairline at every single point, but it averages to zero along a winding path. The
    response may have either sign: in another light, a crack's lip or a step is a bright line.
    """
    polylines, is_weak = centerlines.polylines, np.zeros_like(selected)
    # A bold run that continues a faint one is tested apart from it.
    is_bold = ridges.reference > _BOLD_RIDGE
    in_run = polylines.smooth_values(selected * 1.0, _LINE_PASSES) > 0.15
    for mask in in_run & is_bold, in_run & ~is_bold:
        labels = centerlines.label_components(mask)
        counts = np.bincount(labels)
        reference = np.bincount(labels, ridges.reference) / counts
        for responses in ridges.other:
            means = np.bincount(labels, responses) / counts
            variances = np.bincount(labels, (responses - means[labels]) ** 2) / counts
            # Neighboring points share pixels, so about one in two is independent.
            z_scores = np.abs(means) * np.sqrt(counts / 2 / (variances + 1e-6))
            for min_z, min_count, fraction in _WEAK_LINE_LIMITS:
                is_strong = np.abs(means) > fraction * reference
                is_weak |= ((z_scores > min_z) & (counts >= min_count) & is_strong)[labels]
    return is_weak


def _compare_ridges(centerlines: ResampledCenterlines, paired: PairedProfiles) -> _RidgeComparison:
    polylines = centerlines.polylines
    darkness = -np.log(paired.profiles + LOG_OFFSET)
    half_width = np.maximum(centerlines.body_px / paired.pixel_px / paired.step / 2, 1)
    # The surface alone: each profile with its center replaced by the samples just outside it.
    edge = np.minimum(np.ceil(half_width) + 3, 9).astype(int)
    is_outside = np.abs(OFFSETS)[:, None] >= edge
    rows = np.where(is_outside, OFFSETS[:, None], np.copysign(edge, OFFSETS[:, None])) + _CENTER
    surface = np.take_along_axis(darkness, rows.astype(int)[None], axis=1)

    def average_surface(values: np.ndarray) -> np.ndarray:
        means = (values * is_outside).sum(axis=0) / is_outside.sum(axis=0)
        return polylines.smooth_values(means, _SURFACE_PASSES)

    texture = polylines.smooth_values(_filter_ridges(surface, half_width), 1, axis=2)
    reference_power, other_power = (average_surface(image**2) + 1e-12 for image in texture)
    correlation = average_surface(texture[0] * texture[1]) / np.sqrt(reference_power * other_power)
    # A plain surface has little to correlate, and cracking chips it. It is not occluded, though,
    # if it keeps its tone relative to its surroundings and has no more texture than here.
    tone = np.median(surface[0] - surface[1], axis=0) - paired.log_gain
    is_same_surface = (correlation > _MIN_SURFACE_CORRELATION) | (
        (polylines.smooth_values(np.abs(tone), _LINE_PASSES) < _MAX_TONE_DIFFERENCE)
        & (other_power < 3 * reference_power)
        & (np.median(paired.profiles[1], axis=0) < _SATURATED_LEVEL)
    )

    responses = _filter_ridges(darkness, half_width)
    centers = responses[:, _CENTER - 1 : _CENTER + 2]
    reference_ridge, other_ridge = polylines.smooth_values(centers, _LINE_PASSES, axis=2).max(
        axis=1
    )
    reference, other = polylines.smooth_values(texture, _LINE_PASSES, axis=2)
    clutter, noise = (
        np.sqrt(average_surface(part**2)) + 5e-4 for part in (other, reference - other)
    )
    is_shown = (other_ridge > _PRESENT_FRACTION * reference_ridge) & (other_ridge > 1.5 * clutter)
    is_shown |= other_ridge > _MIN_RIDGE_SNR * clutter
    is_missing = other_ridge < _ABSENT_FRACTION * reference_ridge + 0.5 * clutter
    is_missing &= reference_ridge - other_ridge > _MIN_DIFFERENCE_SNR * noise
    nearby_ridge = polylines.smooth_values(np.abs(responses[1]).max(axis=0), _LINE_PASSES)
    limit = 4 * clutter + 0.5 * np.abs(reference_ridge)
    return _RidgeComparison(
        is_shown,
        is_missing & ~is_shown,
        other_ridge < _PRESENT_FRACTION * reference_ridge,
        nearby_ridge < _ABSENT_FRACTION * reference_ridge,
        is_same_surface,
        reference_ridge,
        centers[1].clip(-limit, limit),
    )


def _filter_ridges(darkness: np.ndarray, half_width: np.ndarray) -> np.ndarray:
    """Return the (2, K, N) difference-of-Gaussians response, at a scale that suits each width."""
    fine, broad = (
        gaussian_filter1d(darkness, sigma, axis=1) - gaussian_filter1d(darkness, 3 * sigma, axis=1)
        for sigma in (1.0, 2.0)
    )
    return np.where(half_width < 2, fine, broad)

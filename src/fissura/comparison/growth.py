"""Aggregate the observations of a crack's points into its differences in length and width."""

from dataclasses import dataclass, replace

import numpy as np

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.observations import PointObservations

#: The minimum length of an unmatched run, in common pixels and in crack widths, and of all such
#: runs together as a fraction of the crack.
_MIN_RUN_PX, _MIN_RUN_WIDTHS, _MIN_GAIN_FRACTION = 10, 2, 0.03
#: A crack is wholly unmatched if at most this fraction of its compared length is present: on any
#: line, or on lines that the other visit does not list. The tracer joins marks to a new crack.
_MAX_PRESENT_FRACTION, _MAX_UNLISTED_FRACTION = 0.15, 0.35
#: A gap is at most this multiple of the shorter part that it joins: listed, or not.
_MAX_GAP_RATIOS = (4.0, 1.5)
#: A camera's noise reduction can erase a line with a weaker ridge response, in log brightness.
#: Where most of a run is that faint, the rest counts only above the second response.
_MIN_DURABLE_RIDGE, _MIN_DISTINCT_RIDGE = 0.04, 0.08
#: Below this compared fraction, a crack is not called unchanged.
_MIN_COMPARED_FRACTION = 0.25
#: A run of this many points may change width alone. Light and viewpoint alter short parts much
#: more than whole cracks, so its limit is a weighted sum of error, width and the crack's scatter.
_LOCAL_POINT_COUNT = 61
_LOCAL_ERROR_FACTOR, _LOCAL_WIDTH_FRACTION, _LOCAL_SCATTER_FACTOR = 1.6, 0.25, 2.0
_MIN_WIDTH_COUNT = 8
#: The factor by which a local width change must exceed those of the opposite sign.
_LIGHT_MARGIN = 1.5


@dataclass(frozen=True)
class WidthDifference:
    """The median of paired width differences, in the pixels of the crack's image."""

    value_px: float
    #: The smallest significant value: the systematic error plus twice the standard error.
    error_px: float
    #: The robust standard deviation of the single differences.
    scatter_px: float


@dataclass(frozen=True)
class CrackDifference:
    """How a crack differs from another visit. Masks are (N,); widths are its own minus that's."""

    #: The points that the other visit lacks, if they are enough to count.
    unmatched: np.ndarray
    is_wholly_unmatched: bool
    #: Whether the unmatched part is too faint to be sure that the other image would show it.
    is_faint: bool
    #: The length of unmatched runs between two parts that are present. It is not growth.
    gap_px: float
    #: The fraction of the length that is present, unmatched or in a gap.
    compared: float
    wider: np.ndarray
    narrower: np.ndarray
    #: The (N,) width differences, NaN where unknown, and their summary if enough are known.
    differences_px: np.ndarray
    width: WidthDifference | None = None
    #: Whether the cracks of its image have both wider and narrower parts.
    has_opposite_changes: bool = False

    def list_width_masks(self) -> list[np.ndarray]:
        """Return those of `wider` and `narrower` that are not empty."""
        return [mask for mask in (self.wider, self.narrower) if mask.any()]

    def is_overall(self, mask: np.ndarray) -> bool:
        """Return whether `mask` holds every point with a width difference."""
        return np.array_equal(mask, np.isfinite(self.differences_px))

    def summarize_part(self, mask: np.ndarray) -> tuple[float, float]:
        """Return the median width difference in `mask` and the crack's error; zeros if empty."""
        if self.width is None or not mask.any():
            return 0.0, 0.0
        return float(np.median(self.differences_px[mask])), self.width.error_px

    @property
    def is_known(self) -> bool:
        """Whether enough was compared to give a verdict."""
        has_change = (self.unmatched | self.wider | self.narrower).any()
        return self.compared >= _MIN_COMPARED_FRACTION or bool(has_change)


def classify_difference(
    centerline: ResampledCenterlines, observations: PointObservations
) -> CrackDifference:
    """Classify one crack, whichever visit it is from."""
    lengths_px = centerline.point_lengths_px
    total_px = lengths_px.sum()
    present = _remove_short_runs(centerline, observations)
    unmatched, gaps = _find_unmatched_runs(centerline, observations, present)
    present_px, absent_px = lengths_px[present].sum(), lengths_px[observations.absent].sum()
    listed_px = lengths_px[present & (observations.crack_id > 0)].sum()

    def is_mostly_missing(missing_px: float) -> bool:
        is_listed = listed_px > _MAX_PRESENT_FRACTION * missing_px
        max_fraction = _MAX_PRESENT_FRACTION if is_listed else _MAX_UNLISTED_FRACTION
        return bool(present_px < max_fraction * (missing_px + present_px))

    if absent_px > _MIN_COMPARED_FRACTION * total_px and is_mostly_missing(absent_px):
        unmatched |= observations.absent | gaps
        gaps = np.zeros_like(gaps)
    is_compared = (observations.present & observations.is_matched) | unmatched | gaps
    compared = float(lengths_px[is_compared].sum() / total_px)
    is_whole = is_mostly_missing(lengths_px[unmatched].sum())
    min_gain_px = _MIN_GAIN_FRACTION * min(total_px, 2000)
    if not is_whole and lengths_px[unmatched].sum() < min_gain_px:
        unmatched[:] = False
    is_durable = observations.ridge >= _MIN_DURABLE_RIDGE
    is_faint = bool(unmatched.any() and is_durable[unmatched].mean() < 0.5)
    distinct = unmatched & observations.absent & (observations.ridge >= _MIN_DISTINCT_RIDGE)
    min_distinct_px = max(min_gain_px, 2 * _MIN_RUN_PX * observations.pixel_px.max())
    if is_faint and lengths_px[distinct].sum() >= min_distinct_px:
        is_faint, unmatched = False, unmatched & is_durable

    differences_px, width = observations.widening_px, None
    wider = narrower = np.zeros_like(unmatched)
    # Where a crack is mostly hidden, the few readings are from the edges of what hides it.
    is_visible = present_px >= _MIN_COMPARED_FRACTION * lengths_px[observations.in_view].sum()
    if is_visible and not is_whole:
        width = summarize_width_differences(differences_px, observations.error_px)
    if width:
        wider, narrower = (
            _find_increases(centerline, sign * differences_px, observations, width)
            for sign in (1, -1)
        )
    gap_px = float(lengths_px[gaps].sum())
    return CrackDifference(
        unmatched, is_whole, is_faint, gap_px, compared, wider, narrower, differences_px, width
    )


def discount_lighting(cracks: list[CrackDifference]) -> list[CrackDifference]:
    """Drop the local width differences in one image that the light explains.

    A change of light widens some parts of cracks and narrows others. A change along only part of a
    crack therefore counts only if it clearly exceeds every change of the opposite sign.
    """
    max_wider_px = max(abs(crack.summarize_part(crack.wider)[0]) for crack in cracks)
    max_narrower_px = max(abs(crack.summarize_part(crack.narrower)[0]) for crack in cracks)

    def filter_mask(crack: CrackDifference, mask: np.ndarray, opposite_px: float) -> np.ndarray:
        is_dominant = abs(crack.summarize_part(mask)[0]) > _LIGHT_MARGIN * opposite_px
        return mask & (crack.is_overall(mask) or is_dominant)

    return [
        replace(
            crack,
            wider=filter_mask(crack, crack.wider, max_narrower_px),
            narrower=filter_mask(crack, crack.narrower, max_wider_px),
            has_opposite_changes=min(max_wider_px, max_narrower_px) > 0,
        )
        for crack in cracks
    ]


def summarize_width_differences(
    differences_px: np.ndarray, errors_px: np.ndarray
) -> WidthDifference | None:
    """Summarize (N,) differences with NaN for unknown; None if too few are known."""
    is_known = np.isfinite(differences_px)
    if (count := is_known.sum()) < _MIN_WIDTH_COUNT:
        return None
    median = float(np.median(differences_px[is_known]))
    scatter = 1.48 * float(np.median(np.abs(differences_px[is_known] - median)))
    # Neighboring readings share pixels, so about one in four is independent.
    error = float(np.median(errors_px[is_known]) + 2 * scatter / np.sqrt(count / 4))
    return WidthDifference(median, error, scatter)


def _find_increases(
    centerline: ResampledCenterlines,
    differences_px: np.ndarray,
    observations: PointObservations,
    difference: WidthDifference,
) -> np.ndarray:
    """Return the points with a significantly positive difference, overall or over a long run."""
    is_known = np.isfinite(differences_px)
    if np.median(differences_px[is_known]) > difference.error_px:
        return is_known
    limits_px = _LOCAL_ERROR_FACTOR * observations.error_px
    limits_px += _LOCAL_WIDTH_FRACTION * observations.min_width_px
    compute_medians = centerline.polylines.compute_running_median
    excess_px, counts = compute_medians(differences_px - limits_px, _LOCAL_POINT_COUNT)
    is_increased = excess_px > _LOCAL_SCATTER_FACTOR * difference.scatter_px
    is_increased &= counts > 0.6 * _LOCAL_POINT_COUNT
    labels = centerline.label_components(is_increased)
    return is_known & (np.bincount(labels)[labels] > _LOCAL_POINT_COUNT / 2)


def _remove_short_runs(
    centerline: ResampledCenterlines, observations: PointObservations
) -> np.ndarray:
    """Return `present` without short runs on no listed crack: pores and stains in its path."""
    labels = centerline.label_components(observations.present)
    run_px = np.bincount(labels, centerline.point_lengths_px)[labels]
    is_listed = np.bincount(labels, observations.crack_id > 0)[labels] > 0
    return observations.present & (is_listed | (run_px > 2 * _MIN_RUN_PX * observations.pixel_px))


def _find_unmatched_runs(
    centerline: ResampledCenterlines, observations: PointObservations, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the absent runs that extend the crack, and of those that fill a gap.

    Dust, paint or light hides parts of an existing crack, so a run that connects two present parts
    is a gap, unless it is longer than all that is present or much longer than one of the parts.
    Such a part is a pore or a mark that the tracer followed past the tip.
    """
    polylines, lengths_px = centerline.polylines, centerline.point_lengths_px
    is_covered = observations.covered_in_other | observations.covered_in_reference
    is_boundary = present | is_covered | ~observations.in_view
    is_boundary[polylines.first_rows] = True
    runs = np.cumsum(is_boundary)
    absent_px = np.bincount(runs, lengths_px * observations.absent)[runs]
    run_px = np.bincount(runs, lengths_px)[runs]
    min_px = np.maximum(_MIN_RUN_PX * observations.pixel_px, _MIN_RUN_WIDTHS * centerline.body_px)
    is_significant = observations.absent & (absent_px >= min_px) & (absent_px >= 0.3 * run_px)
    first, last = np.full(runs[-1] + 1, len(runs)), np.full(runs[-1] + 1, -1)
    np.minimum.at(first, runs[is_significant], polylines.rows[is_significant])
    np.maximum.at(last, runs[is_significant], polylines.rows[is_significant])
    unmatched = (polylines.rows >= first[runs]) & (polylines.rows <= last[runs])
    if not unmatched.any():
        return unmatched, unmatched.copy()

    # Contract each connected part, and count the present parts that each other part touches.
    parts = np.where(
        present,
        centerline.label_components(present),
        centerline.label_components(~present) + len(present),
    )
    edges = centerline.edges[present[centerline.edges].sum(axis=1) == 1]
    contacts = np.unique(np.sort(parts[edges], axis=1), axis=0)
    part_count = 2 * len(present)
    part_px = np.bincount(parts, lengths_px, part_count)
    unmatched_px = np.bincount(parts, lengths_px * unmatched, part_count)
    is_listed = np.bincount(parts, observations.crack_id > 0, part_count) > 0
    max_gap_px = part_px * np.where(is_listed, *_MAX_GAP_RATIOS)
    present_parts, other_parts = contacts.T
    is_anchor = unmatched_px[other_parts] <= max_gap_px[present_parts]
    is_gap = np.bincount(other_parts, is_anchor, part_count) > 1
    gaps = unmatched & (is_gap & (unmatched_px < lengths_px[present].sum()))[parts]
    return unmatched & ~gaps, gaps

"""The figures of whole cracks, from the width samples along them.

Photos, maps, orthomosaics and edits all go through `summarize_cracks`.
"""

from typing import Any

import numpy as np

from fissura.geometry.polyline import as_complex
from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.width.governing import SustainedWidths, find_sustained_widths, remove_pin
from fissura.measure.width.samples import (
    MIN_MASK_THICKNESS_PX,
    UNKNOWN_MASK_THICKNESS_PX,
    WidthSamples,
)
from fissura.results import Branch, Scale
from fissura.results.crack import STRETCH_CLASSES

#: A crack whose governing width is less than this gets an upper bound, not a width.
_MIN_MEASURED_PX = 0.5
#: A crack with a visible opening along no more than this fraction has an unknown width.
_MIN_KNOWN_FRACTION = 0.25
_IS_EXCLUDED = np.isin(STRETCH_CLASSES, ["chipped", "stained", "sealed", "ink", "joint"])


def summarize_cracks(
    branches: RaggedPolylines,
    branch_counts: np.ndarray,
    points_xy: np.ndarray,
    samples: WidthSamples,
    scale: Scale | None,
    is_upper_bound: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """The measured fields of each `Crack`, with `branches`, as keyword arguments.

    Args:
        branches: The rows of all branches, with those of one crack together.
        branch_counts: (C,), the number of branches in each crack.
        points_xy: (N, 2) centerline points, in pixels.
        is_upper_bound: (N,) bool, the samples that are already an upper bound.
    """
    first_branch = branch_counts.cumsum() - branch_counts
    cracks = RaggedPolylines(np.add.reduceat(branches.counts, first_branch))
    length_px = branches.compute_point_lengths(points_xy)
    # In a tilted view, equal widths in pixels are not equal on the wall.
    factor = np.ones(len(points_xy))
    if scale is not None and not scale.is_uniform:
        tangents_xy = branches.compute_normals(points_xy)[:, ::-1] * (-1, 1)
        factor = scale.compute_width_scale(points_xy, tangents_xy) / scale.mm_per_px

    def find_sustained(width_px: np.ndarray, weight: np.ndarray) -> SustainedWidths:
        return find_sustained_widths(
            cracks, branches, width_px * factor, width_px, weight, length_px
        )

    local_px = np.array([samples.width_px, samples.low_px, samples.high_px])
    known_px, total_px = np.add.reduceat(
        [length_px * (local_px[0] > 0), length_px], cracks.first_rows, 1
    )
    governing = find_sustained(local_px[0], np.maximum(samples.weight, 1e-4))
    is_known = (known_px > _MIN_KNOWN_FRACTION * total_px) & governing.is_readable
    row, typical = governing.row, governing.median
    # The governing width's confidence interval is the mean of those along the governing stretches,
    # relative to their widths.
    ratios = np.fmax(local_px[1:] / local_px[0], 0) * governing.contribution
    local_px[0, row] = governing.width / factor[row]
    local_px[1:, row] = np.add.reduceat(ratios, cracks.first_rows, 1) * local_px[0, row]
    local_px[:, ~is_known[cracks.line_indices]] = np.nan

    was_bound = np.zeros(len(points_xy), bool) if is_upper_bound is None else is_upper_bound
    is_bound = was_bound[row] | (local_px[0, row] < _MIN_MEASURED_PX)
    becomes_bound = is_bound & ~was_bound[row]
    typical = np.where(becomes_bound, typical * local_px[2, row] / local_px[0, row], typical)
    local_px = np.where(becomes_bound[cracks.line_indices], local_px[2] * [[1], [0], [1]], local_px)
    local_px = _limit_to_governing(cracks, local_px * factor, row) / factor

    class_index = samples.class_index.astype(np.intp)
    # The opening of a crack without a width must still reach the reviewer.
    is_discarded = ~is_known[cracks.line_indices] & (samples.width_px > 0)
    class_index[is_discarded & ~_IS_EXCLUDED[class_index]] = STRETCH_CLASSES.index("chipped")
    excluded = find_sustained(samples.apparent_px, 1.0 * _IS_EXCLUDED[class_index])
    has_excluded = np.where(
        is_known,
        excluded.is_sustained & (excluded.width > (local_px[0] * factor)[row]),
        excluded.width > 0,
    )
    excluded_width = np.where(has_excluded, excluded.width, np.nan)
    excluded_classes = np.array(STRETCH_CLASSES)[class_index[excluded.row]]
    kinds = np.select(
        [~is_known, is_bound, has_excluded & (excluded_classes == "sealed")],
        ["unknown", "upper_bound", "lower_bound"],
        "measured",
    )

    figures = _compute_figures(cracks, length_px, local_px, row, typical / factor[row], "px")
    figures["excluded_width_px"] = excluded_width / factor[excluded.row]
    limit_px = np.nan_to_num(local_px[0, row], nan=UNKNOWN_MASK_THICKNESS_PX)
    columns = {
        "points_xy": points_xy,
        "width_px": local_px[0],
        "body_px": np.minimum(
            samples.body_px, limit_px.clip(MIN_MASK_THICKNESS_PX)[cracks.line_indices]
        ),
        "weight": remove_pin(samples.weight),
        "apparent_px": samples.apparent_px,
        "class_index": class_index.astype(float),
    }
    if scale is not None:
        local_mm = add_scale_error(
            local_px * factor * scale.mm_per_px, scale.compute_relative_error(points_xy)
        )
        local_mm = _limit_to_governing(cracks, local_mm, row)
        length_mm = branches.compute_point_lengths(scale.to_mm(points_xy))
        figures |= _compute_figures(
            cracks, length_mm, local_mm, row, typical * scale.mm_per_px, "mm"
        )
        figures["excluded_width_mm"] = excluded_width * scale.mm_per_px
        columns |= {"width_mm": local_mm[0], "width_high_mm": local_mm[2]}

    all_branches = [
        Branch(**{name: column[first : last + 1] for name, column in columns.items()})
        for first, last in zip(
            branches.first_rows.tolist(), branches.last_rows.tolist(), strict=True
        )
    ]
    fields = {name: _to_optional(values.tolist(), values >= 0) for name, values in figures.items()}
    fields |= {
        "branches": [
            tuple(all_branches[first : first + count])
            for first, count in zip(first_branch.tolist(), branch_counts.tolist(), strict=True)
        ],
        "orientation_deg": _compute_orientations(cracks, points_xy, length_px),
        "width_kind": kinds.tolist(),
        "width_max_xy": _to_optional([*map(tuple, points_xy[row].tolist())], is_known),
        "excluded_class": _to_optional(excluded_classes.tolist(), has_excluded),
        "excluded_xy": _to_optional([*map(tuple, points_xy[excluded.row].tolist())], has_excluded),
    }
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _to_optional(values: list[Any], is_present: np.ndarray) -> list[Any]:
    return [
        value if keep else None for value, keep in zip(values, is_present.tolist(), strict=True)
    ]


def _limit_to_governing(cracks: RaggedPolylines, local: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Limit (3, N) widths and intervals to those at each crack's governing row."""
    return np.minimum(local, local[:, row][:, cracks.line_indices])


def add_scale_error(local: np.ndarray, relative_error: np.ndarray) -> np.ndarray:
    """Add the scale's error in quadrature to the confidence intervals of (3, N) widths.

    The rows of `local` are the width, the lower limit and the upper limit.
    """
    width, low, high = local
    error = width * relative_error
    below, above = np.hypot(width - low, error), np.hypot(high - width, error)
    return np.array([width, np.maximum(width - below, 0), width + above])


def _compute_figures(
    cracks: RaggedPolylines,
    point_length: np.ndarray,
    local: np.ndarray,
    row: np.ndarray,
    typical: np.ndarray,
    unit: str,
) -> dict[str, np.ndarray]:
    """The (C,) figures in one unit, by their field names; NaN where the width is unknown."""
    is_known = local[0] > 0
    length, known_length, known_area = np.add.reduceat(
        [point_length, point_length * is_known, np.where(is_known, point_length * local[0], 0)],
        cracks.first_rows,
        axis=1,
    )
    governing, low, high = local[:, row]
    mean = np.minimum(known_area / np.maximum(known_length, 1e-12), governing)
    return {
        f"length_{unit}": length,
        f"width_mean_{unit}": mean,
        f"width_typical_{unit}": np.minimum(typical, governing),
        f"width_max_{unit}": governing,
        f"width_low_{unit}": np.minimum(low, governing),
        f"width_high_{unit}": np.maximum(high, governing),
        f"area_{unit}2": mean * length,
    }


def _compute_orientations(
    cracks: RaggedPolylines, points_xy: np.ndarray, length: np.ndarray
) -> list[float]:
    """The principal axis of each crack, in degrees anticlockwise from horizontal."""
    z = as_complex(points_xy).conj()
    weight, first, second = np.add.reduceat(
        [length, length * z, length * z * z], cracks.first_rows, 1
    )
    degrees = np.angle(second * weight - first * first, deg=True) / 2
    return (degrees.round(6) % 180).tolist()

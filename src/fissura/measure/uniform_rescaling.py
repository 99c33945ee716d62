"""Change the millimetres of many cracks at once, between scales without perspective or distortion.

Such a change moves no governing point and no figure in pixels, so nothing is summarized again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fissura.measure.crack_arrays import concatenate_points, count_points, list_branches
from fissura.measure.focus import get_focus_xy
from fissura.measure.readings import compute_local_intervals
from fissura.measure.width.summary import add_scale_error
from fissura.results import Crack, Scale

#: The figures that are in proportion to the scale, and those of the governing width.
_LINEAR_FIGURES = ("length", "width_mean", "width_typical", "excluded_width")
_GOVERNING_FIGURES = ("width_max", "width_low", "width_high")


def can_rescale_uniformly(crack: Crack, old_scale: Scale | None, new_scale: Scale | None) -> bool:
    """Return whether `rescale_uniformly` applies. Cracks that version 0.1 stored lack weights."""
    is_uniform = all(scale is None or scale.is_uniform for scale in (old_scale, new_scale))
    return is_uniform and crack.branches[0].weight is not None


def rescale_uniformly(cracks: Sequence[Crack], scale: Scale | None) -> list[Crack]:
    """Return the result of `rescale_cracks` for cracks that pass `can_rescale_uniformly`."""
    if not cracks:
        return []
    figures_px = np.array(
        [
            [getattr(crack, f"{name}_px") for name in _GOVERNING_FIGURES + _LINEAR_FIGURES]
            + [crack.area_px2]
            for crack in cracks
        ],
        float,
    ).T
    figures_mm, width_mm, high_mm = np.full_like(figures_px, np.nan), None, None
    if scale is not None:
        figures_mm = figures_px * scale.mm_per_px
        figures_mm[-1] *= scale.mm_per_px
        focus_xy = np.array([get_focus_xy(crack) for crack in cracks])
        figures_mm[:3] = add_scale_error(figures_mm[:3], scale.compute_relative_error(focus_xy))
        width_mm, high_mm = _compute_local_widths_mm(cracks, scale, figures_px[:3], figures_mm[:3])
    names = [*(f"{name}_mm" for name in _GOVERNING_FIGURES + _LINEAR_FIGURES), "area_mm2"]
    crack_values = np.where(np.isnan(figures_mm), None, figures_mm).T.tolist()  # type: ignore[call-overload]
    results, start = [], 0
    for crack, values in zip(cracks, crack_values, strict=True):
        branches = []
        for branch in crack.branches:
            rows = slice(start, start + len(branch.points_xy))
            start = rows.stop
            branches.append(
                replace(
                    branch,
                    width_mm=None if width_mm is None else width_mm[rows],
                    width_high_mm=None if high_mm is None else high_mm[rows],
                )
            )
        fields = dict(zip(names, values, strict=True))
        results.append(replace(crack, branches=tuple(branches), **fields))
    return results


def _compute_local_widths_mm(
    cracks: Sequence[Crack], scale: Scale, governing_px: np.ndarray, governing_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) width and upper limit at each point, from (3, C) governing intervals."""
    point_counts = count_points(cracks)
    width_px = np.concatenate([branch.width_px for branch in list_branches(cracks)])
    intervals_px = compute_local_intervals(width_px, *governing_px.repeat(point_counts, axis=1))
    local_mm = np.array([width_px, *intervals_px]) * scale.mm_per_px
    if scale.relative_error or scale.error_per_mm or scale.camera:
        error = scale.compute_relative_error(concatenate_points(*cracks))
        local_mm = add_scale_error(local_mm, error)
    width_mm, high_mm = np.minimum(local_mm[::2], governing_mm[::2].repeat(point_counts, axis=1))
    return width_mm, high_mm

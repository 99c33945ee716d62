"""Crack pattern statistics: spacing, and density (length per surface area)."""

from collections.abc import Sequence

import numpy as np

from fissura.geometry.polyline import as_complex
from fissura.results import Crack, Scale

_SCAN_LINE_COUNT = 24
#: Only cracks within this angle of the main direction count as parallel.
_MAX_ANGLE_DEG = 40
#: A crack shorter than this fraction of the longest is no part of its pattern.
_MIN_RELATIVE_EXTENT = 0.25


def compute_spacing_and_density(
    cracks: Sequence[Crack], size_hw: tuple[int, int], scale: Scale | None
) -> tuple[float | None, float | None, float | None]:
    """Return the spacing in pixels and in millimetres, and the density in m/m²."""
    spacing_px, spacing_mm = compute_spacing(cracks), None
    if scale is not None and spacing_px is not None:
        is_uniform = scale.is_uniform
        spacing_mm = spacing_px * scale.mm_per_px if is_uniform else compute_spacing(cracks, scale)
    if scale is None:
        return spacing_px, None, None
    area_mm2 = scale.compute_area_mm2(size_hw)
    length_mm = sum(crack.length_mm or 0.0 for crack in cracks)
    return spacing_px, spacing_mm, None if area_mm2 is None else 1000 * length_mm / area_mm2


def compute_spacing(cracks: Sequence[Crack], scale: Scale | None = None) -> float | None:
    """Return the median gap between cracks that run side by side; None if they form no pattern.

    Gaps are read on scan lines perpendicular to the main direction, in pixels or, with `scale`,
    in millimetres.
    """
    branches = [branch.points_xy for crack in cracks for branch in crack.branches]
    if len(branches) < 2:
        return None
    point_counts = np.array([len(points_xy) for points_xy in branches])
    first_rows = point_counts.cumsum() - point_counts
    crack_of_branch = np.repeat(np.arange(len(cracks)), [len(crack.branches) for crack in cracks])
    points_xy = np.concatenate(branches)
    # Points are complex numbers, x + iy, so dividing by a unit vector rotates it onto the x axis.
    points = as_complex(scale.to_mm(points_xy) if scale else points_xy)
    chords = points[first_rows + point_counts - 1] - points[first_rows]
    # Squaring doubles the angles, so that opposite chords add up in the length-weighted mean.
    direction = np.exp(0.5j * np.angle((chords**2 / (np.abs(chords) + 1e-9)).sum()))
    is_aligned = np.abs((chords / direction).real) > np.cos(np.radians(_MAX_ANGLE_DEG)) * np.abs(
        chords
    )
    first_points = first_rows[np.searchsorted(crack_of_branch, np.arange(len(cracks)))]
    points = points * direction.conjugate()
    along = points.real
    crack_extents = np.maximum.reduceat(along, first_points) - np.minimum.reduceat(
        along, first_points
    )
    is_long = crack_extents >= _MIN_RELATIVE_EXTENT * crack_extents.max()
    is_used = is_aligned & is_long[crack_of_branch]
    if np.count_nonzero(is_used) < 2:
        return None
    points = points[is_used.repeat(point_counts)]
    branch_index = np.flatnonzero(is_used).repeat(point_counts[is_used])
    band = np.floor(
        (points.real - points.real.min()) * (_SCAN_LINE_COUNT / np.ptp(points.real)) + 0.5
    ).astype(int)
    crossings = np.flatnonzero((band[1:] != band[:-1]) & (branch_index[1:] == branch_index[:-1]))
    scan_index = np.maximum(band[crossings], band[crossings + 1])
    order = np.lexsort((points.imag[crossings], scan_index))
    crossings, scan_index = crossings[order], scan_index[order]
    crossed_branches = branch_index[crossings]
    is_gap = (np.diff(scan_index) == 0) & (np.diff(crossed_branches) != 0)
    separates_cracks = is_gap & (np.diff(crack_of_branch[crossed_branches]) != 0)
    # A pattern is two cracks on most scan lines, or three branches on a quarter of them. A fork,
    # a loop or a companion along part of one crack is neither.
    scan_line_count = len(np.unique(scan_index))
    pair_count = len(np.unique(scan_index[1:][separates_cracks]))
    triple_count = np.count_nonzero(np.bincount(scan_index[1:][is_gap]) >= 2)
    gaps = np.diff(points.imag[crossings])[is_gap]
    if len(gaps) < 3 or (pair_count <= scan_line_count / 2 and triple_count < scan_line_count / 4):
        return None
    return float(np.sort(gaps)[len(gaps) // 2])

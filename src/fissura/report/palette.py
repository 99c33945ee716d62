"""Colors by crack width or grade, width bands, labels and scale bars, for every figure."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise

import cv2
import numpy as np

from fissura.measure.crack_arrays import (
    concatenate_branch_values,
    concatenate_points,
    count_points,
    list_branches,
    mark_branch_gaps,
    split_by_label,
)
from fissura.measure.focus import get_focus_xy
from fissura.measure.grading.grades import Standard
from fissura.report.formatting import MM_PER_FOOT, MM_PER_INCH, format_limit
from fissura.results import Crack
from fissura.survey.details import Units

#: From fine to wide, and last for an unknown width. They stand out on concrete and on brick.
WIDTH_COLORS = ("#3d8bff", "#12dbe0", "#ffe21a", "#ff8c00", "#ff1744", "#ff9cf0")
#: For a grade that only an override gives.
_OVERRIDE_COLOR = "#9400d3"
#: The inclusive upper limits of the width bands, in millimeters.
BAND_LIMITS_MM: dict[Units, tuple[float, ...]] = {
    "metric": (0.1, 0.3, 1.0, 3.0),
    "us": tuple(round(inches * MM_PER_INCH, 4) for inches in (0.004, 0.012, 0.05, 0.125)),
}
_BAND_LIMITS_PX = (1.5, 3.0, 6.0, 12.0)
UNKNOWN_BAND = len(WIDTH_COLORS) - 1


def classify_width_band(crack: Crack, units: Units) -> int:
    """Return the index of the band of the governing width, or `UNKNOWN_BAND`."""
    if crack.width_kind == "unknown" or crack.width_max_mm is None:
        return UNKNOWN_BAND
    is_bound = crack.width_kind == "upper_bound"
    width_mm = max(crack.width_max_mm, crack.width_high_mm or 0) if is_bound else crack.width_max_mm
    return bisect_left(BAND_LIMITS_MM[units], round(width_mm, 5))


def format_band_names(units: Units, has_scale: bool = True) -> list[str]:
    """Return the width range of each band as text, and last the name of `UNKNOWN_BAND`."""
    limits = [format_limit(limit, units) for limit in BAND_LIMITS_MM[units]]
    if not has_scale:
        limits = [f"{limit:g} px" for limit in _BAND_LIMITS_PX]
    ranges = [f"{low.split()[0]} to {high}" for low, high in pairwise(limits)]
    return [f"up to {limits[0]}", *ranges, f"over {limits[-1]}", "width unknown"]


@dataclass(frozen=True)
class WidthPalette:
    """Colors that change at a standard's limits, or else at the limits of the width bands."""

    #: In millimeters, or in pixels for an image without a scale.
    limits: tuple[float, ...]
    #: From fine to wide, and last for an unknown width. With a standard, the index is the level.
    colors: tuple[str, ...]
    labels: tuple[str, ...]
    standard: Standard | None = None

    @staticmethod
    @lru_cache(maxsize=16)
    def from_standard(
        standard: Standard | None, has_scale: bool, units: Units = "metric"
    ) -> "WidthPalette":
        """Return the palette for an image with or without a scale."""
        if standard is None or not has_scale:
            limits = BAND_LIMITS_MM[units] if has_scale else _BAND_LIMITS_PX
            return WidthPalette(limits, WIDTH_COLORS, tuple(format_band_names(units, has_scale)))
        colors = _interpolate_width_colors(len(standard.grades))
        colors += [_OVERRIDE_COLOR for _ in standard.grade_names[len(colors) :]]
        labels = [
            f"{name} {standard.format_width_range(level, partial(format_limit, units=units))}"
            for level, name in enumerate(standard.grade_names)
        ]
        limits = tuple(standard.limits_mm)
        return WidthPalette(limits, (*colors, WIDTH_COLORS[-1]), (*labels, "ungraded"), standard)

    def classify_steps(self, *cracks: Crack) -> np.ndarray:
        """Return the color index of each step of `concatenate_points(*cracks)`, or `GAP`."""
        unknown_index = len(self.colors) - 1
        if self.standard is None:
            widths = np.concatenate([get_local_widths(crack)[0] for crack in cracks])
            steps = np.fmax(widths[:-1], widths[1:])
            indices = np.where(np.isnan(steps), unknown_index, np.searchsorted(self.limits, steps))
        else:
            indices = self.standard.classify_steps(*cracks)
            indices[indices < 0] = unknown_index
            row_ranges = pairwise(accumulate(count_points(cracks), initial=0))
            for crack, (start, stop) in zip(cracks, row_ranges, strict=True):
                grading = crack.grade_decision and self.standard.grade(crack)
                if grading and grading.is_override:
                    indices[start:stop] = grading.level
        return mark_branch_gaps(list_branches(cracks), indices)


def _interpolate_width_colors(count: int) -> list[str]:
    ramp = np.array([list(bytes.fromhex(color[1:])) for color in WIDTH_COLORS[:-1]])
    positions = np.linspace(0, len(ramp) - 1, count)
    channels = [np.interp(positions, range(len(ramp)), channel) for channel in ramp.T]
    return ["#" + rgb.tobytes().hex() for rgb in np.column_stack(channels).astype(np.uint8)]


def get_local_widths(crack: Crack) -> tuple[np.ndarray, str]:
    """Return the width at each point, (N,), at most the governing width, and "mm" or "px"."""
    in_mm = concatenate_branch_values(crack, "width_mm")
    if in_mm is not None:
        return np.minimum(in_mm, crack.width_max_mm or np.nan), "mm"
    in_px = np.concatenate([branch.width_px for branch in crack.branches])
    return np.minimum(in_px, crack.width_max_px or np.nan), "px"


def split_by_width_color(
    crack: Crack, tolerance_px: float, palette: WidthPalette | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Iterate over the runs of one color: index, and (N, 2) polyline within `tolerance_px`.

    Without `palette`, the index is into `WIDTH_COLORS`.
    """
    palette = palette or WidthPalette.from_standard(None, crack.branches[0].width_mm is not None)
    return iter(split_cracks_by_width_color([crack], tolerance_px, palette)[0])


def split_cracks_by_width_color(
    cracks: Sequence[Crack], tolerance_px: float, palette: WidthPalette
) -> list[list[tuple[int, np.ndarray]]]:
    """Return the runs of `split_by_width_color` for each of `cracks`, in one vectorized pass."""
    if not cracks:
        return []
    points_xy, indices = concatenate_points(*cracks), palette.classify_steps(*cracks)
    return [
        [
            (index, simplify_polyline(run_xy, tolerance_px))
            for index, run_xy in split_by_label(points_xy[start:stop], indices[start : stop - 1])
        ]
        for start, stop in pairwise(accumulate(count_points(cracks), initial=0))
    ]


def simplify_polyline(points_xy: np.ndarray, tolerance_px: float) -> np.ndarray:
    """Simplify (N, 2) `points_xy` by Douglas-Peucker, keeping both ends."""
    if len(points_xy) < 6:
        return points_xy
    # OpenCV treats a line that ends where it starts as a polygon, and drops its last point.
    kept = cv2.approxPolyDP(points_xy[:-1].astype(np.float32), tolerance_px, closed=False)
    return np.concatenate([kept[:, 0], points_xy[-1:]])


def compute_scale_bar(
    mm_per_px: float | None, max_length_px: float, units: Units = "metric"
) -> tuple[float, str]:
    """Return the pixels and the label of a round length of at most `max_length_px`."""
    unit, unit_px = "px", 1.0
    if mm_per_px is not None:
        small, large = ("mm", 1.0), ("m", 1000.0)
        if units == "us":
            small, large = ("in", MM_PER_INCH), ("ft", MM_PER_FOOT)
        unit, unit_mm = large if max_length_px * mm_per_px >= large[1] else small
        unit_px = unit_mm / mm_per_px
    max_length = max_length_px / unit_px
    power = 10.0 ** math.floor(math.log10(max_length))
    length = max(step * power for step in (1, 2, 5) if step * power <= max_length * 1.0001)
    return length * unit_px, f"{length:g} {unit}"


def compute_label_height(size_hw: tuple[int, int]) -> float:
    """Return the label height in pixels; an elongated map is shown at a higher zoom."""
    return min(max(size_hw) / 50, max(min(size_hw) / 20, max(size_hw) / 1000))


def compute_label_position(crack: Crack, size_hw: tuple[int, int]) -> tuple[float, float]:
    """Return the center of a crack's label: beside its governing point, inside the image."""
    gap = compute_label_height(size_hw)
    x, y = get_focus_xy(crack)
    angle = math.radians(crack.orientation_deg)
    x, y = x + gap * math.sin(angle), y + gap * math.cos(angle)
    return min(max(x, gap), size_hw[1] - gap), min(max(y, gap), size_hw[0] - gap)

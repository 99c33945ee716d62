"""Grade cracks, and each segment of them, by width."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from fissura.errors import FissuraError
from fissura.measure.crack_arrays import (
    GAP,
    concatenate_points,
    count_points,
    list_branches,
    mark_branch_gaps,
)
from fissura.results import Branch, Crack, Scale

#: The level of a crack or segment whose width in millimeters is unknown.
UNGRADED = -1
_CONDITION_STATES = ("CS1", "CS2", "CS3", "CS4")


@dataclass(frozen=True)
class Grade:
    """One grade of a standard: its name and its upper width limit."""

    name: str
    #: The widest crack in this grade; None for the last grade, which has no limit.
    limit_mm: float | None = None
    #: Whether a crack exactly at the limit is in this grade ("up to") or the next ("under").
    inclusive: bool = True


@dataclass(frozen=True)
class Grading:
    """A crack's grade: the worst that its width interval allows, or a reviewer's override."""

    name: str
    #: The index of `name` in `Standard.grade_names`, from 0 for the finest cracks.
    level: int
    #: The best grade that the interval allows.
    best: str
    is_override: bool = False

    @property
    def spans_grades(self) -> bool:
        return self.best != self.name


@dataclass(frozen=True)
class Standard:
    """An ordered set of grades defined by crack width limits."""

    title: str
    #: From the finest cracks to the widest.
    grades: tuple[Grade, ...]
    #: Words that go with every grade's name, such as "by width only".
    qualifier: str = ""
    #: What a reader must know about these grades, as sentences for the report.
    note: str = ""

    def __post_init__(self) -> None:
        names = [grade.name.strip().casefold() for grade in self.grades]
        if len(names) < 2 or len(set(names) - {"", "ungraded"}) < len(names):
            raise FissuraError(
                'A standard needs two or more grades, each with its own name (not "ungraded").'
            )
        *bounded, last = (grade.limit_mm for grade in self.grades)
        if last is not None or None in bounded:
            raise FissuraError(
                "Every grade needs a limit except the last, which takes all wider cracks."
            )
        if not all(low < high for low, high in pairwise([0, *self.limits_mm, math.inf])):
            raise FissuraError(f"Limits must be above 0 and rise from grade to grade: {bounded}.")

    @property
    def limits_mm(self) -> list[float]:
        """The upper width limit of every grade but the last."""
        return [grade.limit_mm for grade in self.grades if grade.limit_mm is not None]

    @property
    def uses_condition_states(self) -> bool:
        """Whether its grades are AASHTO's CS1 to CS3, whose quantities are reported in feet."""
        return tuple(grade.name for grade in self.grades) == _CONDITION_STATES[:-1]

    @property
    def grade_names(self) -> tuple[str, ...]:
        """The grades that a reviewer may decide, by level. Only a reviewer can give CS4."""
        if self.uses_condition_states:
            return _CONDITION_STATES
        return tuple(grade.name for grade in self.grades)

    def format_grade_name(self, level: int) -> str:
        """Return the name of the grade at `level`, with the qualifier if a width can give it."""
        if level == UNGRADED:
            return "ungraded"
        name = self.grade_names[level]
        return f"{name} ({self.qualifier})" if self.qualifier and level < len(self.grades) else name

    def format_width_range(
        self, level: int, format_limit: Callable[[float], str] = "{:g} mm".format
    ) -> str:
        """Return the width range of the grade at `level` as text, such as "up to 1.27 mm"."""
        if level == len(self.grades):
            return "by an engineer's decision"
        grade = self.grades[level]
        if grade.limit_mm is not None:
            return f"{'up to' if grade.inclusive else 'under'} {format_limit(grade.limit_mm)}"
        is_exclusive = self.grades[level - 1].inclusive
        return f"{'over' if is_exclusive else 'from'} {format_limit(self.limits_mm[-1])}"

    def classify_widths(self, widths_mm: np.ndarray) -> np.ndarray:
        """Return the level of each of `widths_mm`, (N,) int; `UNGRADED` for NaN."""
        # Rounding keeps a width that is exactly at a limit there after storage as float32.
        widths_mm = np.round(widths_mm, 5)
        levels = np.zeros(len(widths_mm), int)
        for grade, limit in zip(self.grades, self.limits_mm, strict=False):
            levels += widths_mm > limit if grade.inclusive else widths_mm >= limit
        levels[np.isnan(widths_mm)] = UNGRADED
        return levels

    def grade(self, crack: Crack) -> Grading | None:
        """Return the reviewer's override if it names a grade here, or else `grade_by_width`."""
        decision = crack.grade_decision
        if decision and decision.grade in self.grade_names:
            level = self.grade_names.index(decision.grade)
            return Grading(decision.grade, level, decision.grade, is_override=True)
        return self.grade_by_width(crack)

    def grade_by_width(self, crack: Crack) -> Grading | None:
        """Grade by the governing width's interval; None without a width in millimeters."""
        interval = _get_width_interval_mm(crack)
        if interval is None:
            return None
        best, worst = self.classify_widths(np.array(interval)).tolist()
        return Grading(self.grades[worst].name, worst, self.grades[best].name)

    def grade_excluded_stretch(self, crack: Crack) -> str | None:
        """Return the grade of an unreviewed crack's excluded stretch, if worse than the crack's."""
        if crack.review or crack.excluded_width_mm is None:
            return None
        (level,) = self.classify_widths(np.array([crack.excluded_width_mm]))
        grading = self.grade(crack)
        return self.grades[level].name if level > (grading.level if grading else UNGRADED) else None

    def classify_steps(self, *cracks: Crack) -> np.ndarray:
        """Return the level of each step of `concatenate_points` by local width, (N - 1,).

        As for whole cracks, the upper end of the interval counts. No step is worse than its
        crack, since what exceeds the governing width is a pore, a junction or a shadow.
        """
        branches, intervals = list_branches(cracks), map(_get_width_interval_mm, cracks)
        widths = np.concatenate([_get_upper_widths_mm(branch) for branch in branches])
        limits = [interval[1] if interval else np.nan for interval in intervals]
        step_limits = np.repeat(limits, count_points(cracks))[:-1]
        steps = np.minimum(np.fmax(widths[:-1], widths[1:]), step_limits)
        return mark_branch_gaps(branches, self.classify_widths(steps))

    def lengths_mm(self, crack: Crack, scale: Scale) -> np.ndarray:
        """Return the crack's length by local width in each grade and, last, ungraded.

        The result is (len(grades) + 1,) float, in millimeters. It ignores a grade override.
        """
        levels, level_count = self.classify_steps(crack), len(self.grades) + 1
        steps = np.hypot(*np.diff(scale.to_mm(concatenate_points(crack)), axis=0).T)
        lengths = np.bincount(levels % level_count, steps * (levels != GAP), level_count)
        if crack.length_mm is not None and lengths.any():
            lengths *= crack.length_mm / lengths.sum()
        return lengths

    def compute_decided_lengths_mm(self, crack: Crack, scale: Scale) -> np.ndarray:
        """Return `lengths_mm` over `grade_names`; an override takes the crack's whole length."""
        by_width = self.lengths_mm(crack, scale)
        lengths = np.zeros(len(self.grade_names) + 1)
        if crack.grade_decision and (grading := self.grade(crack)) and grading.is_override:
            lengths[grading.level] = by_width.sum()
        else:
            lengths[: len(self.grades)], lengths[UNGRADED] = by_width[:-1], by_width[-1]
        return lengths


def needs_review(crack: Crack, standard: Standard | None) -> bool:
    """Return whether `crack` is unreviewed, and of low confidence or with a worse stretch."""
    return crack.is_unconfirmed or bool(standard and standard.grade_excluded_stretch(crack))


def _get_upper_widths_mm(branch: Branch) -> np.ndarray:
    widths = branch.width_mm if branch.width_high_mm is None else branch.width_high_mm
    return np.full(len(branch.points_xy), np.nan) if widths is None else widths


def _get_width_interval_mm(crack: Crack) -> tuple[float, float] | None:
    if crack.width_kind == "unknown" or crack.width_max_mm is None:
        return None
    high = max(crack.width_max_mm, crack.width_high_mm or 0.0)
    if crack.width_kind == "upper_bound":
        return 0.0, high
    return crack.width_max_mm if crack.width_low_mm is None else crack.width_low_mm, high


def load_standard(name_or_path: str | Path | Standard) -> Standard:
    """Return the built-in standard of a name such as `aashto-reinforced`, or read a TOML file."""
    from fissura.measure.grading.standards import find_standard

    if isinstance(name_or_path, Standard):
        return name_or_path
    return find_standard(str(name_or_path))

"""What the reports state about one crack or defect, as plain text."""

from fissura.measure.grading.grades import Grading, Standard
from fissura.media.video.timestamps import format_timestamp
from fissura.report.formatting import (
    EMPTY_CELL,
    format_attribution,
    format_crack_width,
    format_width,
    format_width_interval,
)
from fissura.report.graded import GradedCrack
from fissura.results import Crack
from fissura.survey.details import Units

_MAX_TIME_SPANS = 3
_WIDTH_METHODS = {
    "confirmed": "Width confirmed",
    "caliper": "Width set with the caliper",
    "gauge": "Width read from a gauge",
    "exclusion": "Stretches excluded from the width",
}
_EXCLUDED_STRETCHES = {"ink": "a pen or paint stroke", "joint": "a joint"}


def format_grading(grading: Grading | None, crack: Crack, standard: Standard | None) -> str:
    """Return a grade with its uncertainty, such as "CS3, could be CS2" or "CS2 or worse"."""
    if grading is None or standard is None:
        return "ungraded"
    if grading.is_override:
        return grading.name
    is_open_ended = crack.width_kind == "lower_bound" and grading.level < len(standard.grades) - 1
    name = f"{grading.name} or worse" if is_open_ended else grading.name
    return f"{name}, could be {grading.best}" if grading.spans_grades else name


def format_grade(graded: GradedCrack) -> str:
    """Return the grade that counts."""
    return format_grading(graded.grading, graded.crack, graded.standard)


def format_measured_grade(graded: GradedCrack) -> str:
    """Return the grade without any decision of a reviewer."""
    return format_grading(graded.measured_grading, graded.measured, graded.standard)


def format_defect_kind(kind: str) -> str:
    """Return a `DefectKind` as words, such as "Exposed bar"."""
    return kind.replace("_", " ").capitalize()


def list_review_reasons(graded: GradedCrack, units: Units) -> list[str]:
    """Return why `graded.needs_review`; empty if it does not."""
    crack, reasons = graded.crack, []
    if crack.is_unconfirmed:
        reasons.append("low confidence")
    if grade := graded.standard and graded.standard.grade_excluded_stretch(crack):
        stretch = _EXCLUDED_STRETCHES.get(str(crack.excluded_class))
        stretch = stretch or f"a {crack.excluded_class} stretch"
        width = format_width(crack.excluded_width_mm, units=units)
        reasons.append(f"{stretch} of {width} is excluded, and would be {grade}")
    return reasons


def list_decisions(graded: GradedCrack, units: Units) -> list[str]:
    """Return a sentence for each decision on the width and the grade: by whom, when and why."""
    crack, sentences = graded.crack, []
    if width_decision := crack.width_decision:
        method = _WIDTH_METHODS[width_decision.method]
        if width_decision.method == "confirmed" and crack.width_kind == "unknown":
            method = "Confirmed without a width"
        sentences.append(f"{method} {format_attribution(width_decision.attribution)}.")
    if decision := crack.grade_decision:
        text = f"Graded {decision.grade} {format_attribution(decision.attribution)}"
        if not (graded.grading and graded.grading.is_override):
            text += " (not a grade of this report, so not applied)"
        sentences.append(f"{text}: {decision.reason}" if decision.reason else f"{text}.")
    if crack.gauge_mm is not None and not (width_decision and width_decision.method == "gauge"):
        sentences.append(f"Gauge reading {format_width(crack.gauge_mm, units=units)}, not graded.")
    if crack.review and not (width_decision or decision):
        attribution = f" {format_attribution(crack.attribution)}" if crack.attribution else ""
        action = "Drawn" if crack.review == "added" else crack.review.capitalize()
        sentences.append(f"{action}{attribution}.")
    return sentences


def list_schedule_remarks(graded: GradedCrack, units: Units) -> list[str]:
    """Return sentences on the measured figures, the decisions and the need for review."""
    remarks = list_decisions(graded, units)
    if measured := graded.crack.measured:
        width = format_crack_width(measured, units)
        remarks.insert(0, f"Measured {width}, {format_measured_grade(graded)}.")
    if graded.needs_review:
        remarks.append(f"Needs review: {'; '.join(list_review_reasons(graded, units))}.")
    return remarks


def format_measured_width(graded: GradedCrack, units: Units) -> str:
    """Return "measured WIDTH" if a reviewer has changed the width; else ""."""
    decision = graded.crack.width_decision
    if decision is None or decision.method == "confirmed":
        return ""
    return f"measured {format_crack_width(graded.measured, units)}"


def format_width_details(graded: GradedCrack, units: Units) -> list[str]:
    """Return the lines below a governing width: its interval, and the measured width."""
    lines = [format_width_interval(graded.crack, units), format_measured_width(graded, units)]
    return [line for line in lines if line not in ("", EMPTY_CELL)]


def format_grade_details(graded: GradedCrack) -> str:
    """Return "measured GRADE" if a reviewer's decision has changed the grade; else ""."""
    measured = format_measured_grade(graded)
    is_override = graded.grading is not None and graded.grading.is_override
    return f"measured {measured}" if is_override or measured != format_grade(graded) else ""


def list_locations(graded: GradedCrack) -> list[str]:
    """Return where a map's crack is seen in its video, and its world coordinates."""
    crack, placement, sentences = graded.crack, graded.inspection.placement, []
    spans = [f"{format_timestamp(start)}-{format_timestamp(end)}" for start, end in crack.seen_s]
    if len(spans) > _MAX_TIME_SPANS:
        spans[_MAX_TIME_SPANS:] = ["..."]
    if spans:
        sentences.append(f"Seen {', '.join(spans)}.")
    if crack.best_view:
        sentences.append(f"Best view {crack.best_view}.")
    if placement and graded.world_xy:
        (x, y), decimals = graded.world_xy, 2 if placement.mm_per_unit else 7
        sentences.append(f"At {x:.{decimals}f}, {y:.{decimals}f}.")
    return sentences

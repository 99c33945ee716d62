"""Changes between visits in an engineer's words, the same in every output."""

from collections.abc import Iterable

from fissura.comparison.changes import ChangeKind, Decision
from fissura.comparison.decisions import ChangeRecord
from fissura.report import formatting
from fissura.results import Crack
from fissura.survey.details import SurveyDetails

KIND_MEANINGS: dict[ChangeKind, str] = {
    "new": "The old images show the same wall without it.",
    "longer and wider": "It has both extended and opened.",
    "longer": "The old images show the same wall without a part of it.",
    "wider": "Its width at the same places grew by more than the measuring uncertainty.",
    "possibly new": "A doubtful or very faint line that the old images lack.",
    "covered": "A repair band or a coating lies over it, so it cannot be measured.",
    "narrower": "Its width reads smaller, which usually means that the light or moisture differs.",
    "shorter": "Part of it no longer shows. That does not mean it was repaired.",
    "not seen before": "The old survey cannot tell whether it was there. It may be new.",
    "not seen again": "It is in the old survey only. That does not mean it was repaired.",
    "unchanged": "No growth beyond the measuring uncertainty, in the part that was compared.",
}


def format_pieces(pieces: Iterable[tuple[str, int]]) -> str:
    """Return (source, crack id) pairs as "a.jpg no. 1; b.jpg no. 3"."""
    return "; ".join(f"{source} no. {crack_id}" for source, crack_id in pieces)


def format_decision(decision: Decision | None) -> str:
    """Return who decided what and when, with the note; empty for None."""
    if decision is None:
        return ""
    text = (
        f'"{decision.kind.capitalize()}" {decision.status} by '
        f"{decision.reviewer or 'an unnamed reviewer'}, {decision.decided_at[:10]}"
    )
    return f"{text}: {decision.note}" if decision.note else text


def describe_change(record: ChangeRecord, details: SurveyDetails) -> str:
    """Return the finding in one or two sentences, with its figures."""
    units, sentences = details.units, []
    if "longer" in record.kind:
        gain = formatting.format_length(record.length_gain_mm, record.length_gain_px, units)
        sentences.append(f"The crack has extended by {gain}.")
    limit = formatting.format_width(record.least_widening_mm, record.least_widening_px, units)
    if "wider" in record.kind:
        widening = formatting.format_width(record.widening_mm, record.widening_px, units)
        sentences.append(f"It has opened by {widening}; the measuring uncertainty is {limit}.")
    elif record.kind in ("longer", "unchanged") and record.least_widening_px:
        sentences.append(f"Any widening is below the measuring uncertainty of {limit}.")
    if record.kind == "unchanged":
        sentences.insert(0, "No growth was found.")
    return " ".join(sentences) or KIND_MEANINGS[record.kind]


def get_grade_name(crack: Crack | None, details: SurveyDetails) -> str | None:
    """Return the crack's grade by the standard in `details`; None if either is missing."""
    grading = details.standard.grade(crack) if crack and details.standard else None
    return grading.name if grading else None


def get_cracks(record: ChangeRecord) -> tuple[Crack | None, Crack | None]:
    """Return the crack as each visit lists it, old first. A repair band is not a crack."""
    old = record.old_crack.to_crack() if record.old_crack else None
    is_measurable = record.new_crack is not None and record.kind != "covered"
    return old, record.new_crack.to_crack() if record.new_crack and is_measurable else None


def list_change_figures(record: ChangeRecord, details: SurveyDetails) -> list[tuple[str, str, str]]:
    """Return (quantity, old value, new value) for the width, the length and any grade."""
    columns = [["Widest", "Length", "Grade"]]
    for crack in get_cracks(record):
        values = [formatting.EMPTY_CELL] * 3
        if crack:
            values = [
                formatting.format_crack_width(crack, details.units),
                formatting.format_length(crack.length_mm, crack.length_px, details.units),
                get_grade_name(crack, details) or formatting.EMPTY_CELL,
            ]
        columns.append(values)
    return list(zip(*columns, strict=True))[: 3 if details.standard else 2]


def choose_scale_bar(mm_per_px: float | None, details: SurveyDetails) -> tuple[float, str] | None:
    """Return the pixels and the label of a round length of about 100 px; None without a scale."""
    if not mm_per_px:
        return None
    unit, mm_per_unit = ("in", formatting.MM_PER_INCH) if details.units == "us" else ("mm", 1.0)
    length = float(f"{100 * mm_per_px / mm_per_unit:.1g}")
    return length * mm_per_unit / mm_per_px, f"{length:g} {unit}"

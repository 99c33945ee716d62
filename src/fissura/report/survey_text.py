"""What the reports state about a whole survey or an element, as plain text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from fissura import __version__
from fissura.measure.grading.grades import Standard
from fissura.report.data import ReportData
from fissura.report.formatting import EMPTY_CELL, format_count, format_length, format_width
from fissura.report.summary import Totals
from fissura.results import Gap
from fissura.survey.details import Units
from fissura.survey.join_status import format_join_warning

OVERLAP = "Images may overlap: a crack seen in two of them is counted twice in these totals."
SCALE_METHODS = (
    ("fissura review", "sets a scale from two points, a rectangle or a typed value"),
    ("--mm-per-px", "when you know the size of a pixel on the surface"),
    ("fissura marker", "prints a marker to place in the photo, which also corrects a tilted view"),
    ("--two-points", "for two points in the photo that are a known length apart"),
    ("--distance-m", "for the camera's distance, with its focal length from the photo"),
    ("--photo-csv", "gives each photo its own scale"),
)
#: A clause that names a command or an option, from its separator to the next one.
_COMMAND_CLAUSE = re.compile(r"[;,.] [^;.]*?(?<!\S)(?:--[a-z]|`fissura )[^;.)]*")


def remove_command_hints(message: str) -> str:
    """Return one of Fissura's messages without the remedies that only its operator can use."""
    return _COMMAND_CLAUSE.sub("", message)


def format_scope(totals: Totals) -> str:
    """Return which kinds of damage the survey covers."""
    if totals.defects:
        return (
            "Only cracks are detected automatically. Spalling, corrosion and leakage are reported "
            "only where a reviewer has outlined them."
        )
    return "Only cracks are assessed. Spalling, corrosion and leakage are not assessed."


def format_crack_count(totals: Totals) -> str:
    """Return the number of cracks, or "unknown" if no image is assessable."""
    return "unknown" if totals.is_unassessable else f"{totals.cracks:,}"


def format_total_length(totals: Totals, units: Units = "metric") -> str:
    """Return the length of the cracks with a scale; in pixels only if no image has a scale."""
    unscaled_px = None if totals.photos_with_scale else totals.unscaled_length_px
    return format_length(totals.length_mm or None, unscaled_px or None, units)


def format_widest(totals: Totals, units: Units = "metric") -> str:
    """Return the greatest width that may set a headline; in pixels only if none has a scale."""
    width = format_width(totals.widest_mm, totals.unscaled_widest_px, units)
    widest, lower_bound = totals.widest_mm, totals.widest_lower_bound_mm
    if widest is None:
        widest, lower_bound = totals.unscaled_widest_px, totals.widest_lower_bound_px
    return f"at least {width}" if widest is not None and widest == lower_bound else width


def format_pending_width(totals: Totals, units: Units = "metric") -> str:
    """Return a caveat if a low-confidence line is wider than `format_widest`; else ""."""
    width_mm, width_px = totals.unconfirmed_widest_mm, totals.unconfirmed_widest_px
    if width_mm is not None or totals.widest_mm is not None:
        is_wider = (width_mm or 0) > (totals.widest_mm or 0)
    else:
        is_wider = (width_px or 0) > (totals.unscaled_widest_px or 0)
    return f"{format_width(width_mm, width_px, units)} awaits review" if is_wider else ""


def format_max_width(totals: Totals, units: Units = "metric") -> str:
    """Return `format_widest` and `format_pending_width` on one line."""
    widest, pending = format_widest(totals, units), format_pending_width(totals, units)
    if not pending:
        return widest
    confirmed = "none confirmed" if widest == EMPTY_CELL else widest
    return f"{confirmed}; a low-confidence line of {pending}"


def format_worst_grade(totals: Totals, standard: Standard | None) -> str:
    """Return the name of the worst grade that may set a headline."""
    if standard is None or totals.cracks == totals.unconfirmed:
        return EMPTY_CELL
    return "ungraded" if totals.worst_level is None else standard.grade_names[totals.worst_level]


def format_pending_grade(totals: Totals, standard: Standard | None) -> str:
    """Return a caveat if review could establish a grade worse than `format_worst_grade`."""
    pending, worst = totals.worst_pending_level, totals.worst_level
    if standard is None or pending is None or (worst is not None and pending <= worst):
        return ""
    return f"{standard.grade_names[pending]} awaits review"


def format_plural_noun(totals: Totals) -> str:
    """Return the heading for the survey's images, such as "Photos"."""
    return f"{totals.noun.capitalize()}s"


def format_review_status(totals: Totals) -> str:
    """Return how much of the survey a reviewer has checked and decided."""
    decision_count = totals.cracks_reviewed + totals.rejected + totals.photos_reviewed
    if not (decision_count or totals.annotations or totals.defects or totals.ignored_regions):
        return "Nobody has reviewed these results."
    clauses = [
        f"{totals.photos_reviewed:,} of {format_count(totals.photos, totals.noun)} marked as "
        "checked",
        f"{totals.cracks_reviewed:,} of {format_count(totals.cracks, 'crack')} accepted, changed "
        "or drawn by a person",
    ]
    for count, noun, predicate in [
        (totals.rejected, "line", "rejected"),
        (totals.widths_decided, "width", "confirmed or decided"),
        (totals.grades_overridden, "grade", "overridden"),
        (totals.annotations, "note", "on other defects"),
    ]:
        if count:
            clauses.append(f"{format_count(count, noun)} {predicate}")
    return f"Reviewed: {'; '.join(clauses)}."


def format_gap_warning(gaps: Sequence[tuple[str, Gap]]) -> str:
    """Return the total duration of the uninspected video intervals; "" without any."""
    seconds = sum(gap.end_s - gap.start_s for _, gap in gaps)
    parts = format_count(len(gaps), "part")
    return f"Not inspected: {seconds:,.1f} s of video, in {parts}." if gaps else ""


def format_coverage_warnings(report_data: ReportData) -> list[str]:
    """Return sentences on the inputs that the totals lack, or may count twice."""
    counts = Counter[str](entry.status for entry in report_data.not_inspected)
    templates = {
        "queued": "This report is incomplete: {} still waiting to be inspected.",
        "failed": "{} could not be inspected.",
        "skipped": "{} skipped.",
        "duplicate": "{} not counted again: the same content is in another.",
    }
    lines = [
        text.format(format_count(counts[key], "file"))
        for key, text in templates.items()
        if counts[key]
    ]
    lines.append(format_gap_warning(report_data.survey.list_gaps()))
    lines.append(format_join_warning(report_data.summary.totals.photos_unjoined))
    return list(filter(None, lines))


def format_mixed_model_warning(methods: Mapping[tuple[str, str], int]) -> str:
    """Return a warning if `methods`, image counts by pipeline and weights, has several keys."""
    if len(methods) < 2:
        return ""
    counts = "; ".join(
        f"{format_count(count, 'image')} from {model or pipeline}"
        for (pipeline, model), count in sorted(methods.items())
    )
    return f"Different models gave these results: {counts}. Inspect all the files again for one."


def format_warnings(report_data: ReportData) -> list[str]:
    """Return a sentence for each reason why the survey is incomplete or uncertain."""
    return format_completeness_warnings(report_data) + format_width_warnings(
        report_data.summary.totals
    )


def format_completeness_warnings(report_data: ReportData) -> list[str]:
    """Return a sentence for each reason why cracks may be missing or may not be cracks."""
    totals = report_data.summary.totals
    noun, statuses = totals.noun, totals.statuses
    cases = [
        (statuses["not assessable"], noun, "not assessable: the condition there is unknown."),
        (totals.uncounted_cracks, "crack", "found there, and listed but not counted."),
        (statuses["limited"], noun, "limited by quality or a failed scale; each says why."),
        (totals.photos_with_unseen, noun, "with surface that was not seen, outlined in red."),
        (totals.ignored_regions, "region", "that a reviewer excluded: not inspected."),
        (
            totals.unconfirmed,
            "crack",
            "found with low confidence and not yet reviewed: counted in the quantities, but not "
            "for the widest crack or the worst grade.",
        ),
        (
            totals.needs_review - totals.unconfirmed,
            "crack",
            "awaiting review, since a stretch excluded from the width would give a worse grade.",
        ),
    ]
    lines = [
        *format_coverage_warnings(report_data),
        format_mixed_model_warning(report_data.summary.methods),
    ]
    return [*filter(None, lines), *_format_cases(cases)]


def format_width_warnings(totals: Totals) -> list[str]:
    """Return a sentence for each kind of width that is not a plain measurement."""
    cases = [
        (totals.width_kinds["unknown"], "of unknown width (sealed or filled, perhaps): no grade."),
        (totals.width_kinds["lower_bound"], "partly sealed: the width is a lower bound."),
        (totals.width_kinds["upper_bound"], "too fine to measure: the width is an upper bound."),
        (totals.spanning, "with a width interval that spans grades: the worse counts."),
        (totals.disputed, "with a gauge reading outside the interval; grades ignore it."),
    ]
    return _format_cases([(count, "crack", text) for count, text in cases])


def _format_cases(cases: Sequence[tuple[int, str, str]]) -> list[str]:
    return [f"{format_count(count, subject)} {text}" for count, subject, text in cases if count]


def format_missing_scale(totals: Totals) -> str:
    """Return what the images without a scale lack; "" if there is none."""
    missing_count = totals.photos - totals.photos_with_scale
    if not missing_count:
        return ""
    text = (
        f"No scale for {missing_count:,} of {format_count(totals.photos, totals.noun)}: sizes "
        "there are in pixels and give no grade."
    )
    if totals.photos_with_scale and totals.unscaled_length_px:
        length = format_length(None, totals.unscaled_length_px)
        text += f" The cracks there, {length} long, are not in the quantities."
    return text


def format_method_notes(report_data: ReportData) -> list[tuple[str, str]]:
    """Return the headed paragraphs of "Method and limits"."""
    standard, totals = report_data.standard, report_data.summary.totals
    models = "; ".join(
        f"pipeline {pipeline}" + (f", model {model}" if model else "")
        for pipeline, model in sorted(report_data.summary.methods)
    )
    grades = "No standard was chosen, so nothing is graded."
    if standard:
        grades = (
            f"{standard.title}. Each crack is graded by its governing width, and each stretch by "
            "its local width. Where the interval spans grades, the worse counts. A reviewer's "
            f"grade applies to the crack's whole length. {standard.note}"
        )
    return [
        ("Scope", f"{format_scope(totals)} A photo shows neither a crack's depth nor its cause."),
        (
            "Detection",
            "Cracks are found automatically. Some can be missed, and joints, formwork lines or "
            "stains can be mistaken for them, so an engineer should check the images. "
            "Confidence is the detector's score. For the shipped default model, it is how often "
            "such a line was a labelled crack in public photos. Length includes branches.",
        ),
        (
            "Width",
            "Width is read from the image across the crack. The governing width is the widest "
            "that the opening is over a minimum length. Junctions and pores do not set it; a "
            "shadow, pen mark or chipped edge can be mistaken for the opening, so each close-up "
            "shows the two measured edges. Its 90% interval includes the scale's stated error. "
            'The typical width is the median along the crack. "At most" marks a crack too fine '
            'for its image, "at least" one that is partly sealed, and "unknown" one with no '
            "opening to measure.",
        ),
        ("Grades", grades.strip()),
        (
            "Image quality",
            "Each image is inspected, limited or not assessable, by its blur, exposure and scale. "
            'A crack finer than an image\'s "finest visible" width may be there unseen.',
        ),
        ("Software", f"Report by Fissura {__version__}. Inspected with {models or 'none'}."),
    ]

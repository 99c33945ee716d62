"""The sections of a report, in order. To add one, list its function in `SECTIONS`."""

from base64 import b64decode
from collections.abc import Callable, Iterator

from fissura.report import photo_blocks, quantities, survey_text
from fissura.report.confirmed_changes import iter_change_blocks
from fissura.report.content import (
    Block,
    Bullets,
    Card,
    Cards,
    Fields,
    Heading,
    KeyFigures,
    Signature,
    TableBlock,
    TableColumn,
    Text,
    Title,
)
from fissura.report.data import ReportData
from fissura.report.figures import PhotoFigures
from fissura.report.formatting import format_count
from fissura.report.summary import RankedFinding

Section = Callable[[ReportData], Iterator[Block]]
_THUMBNAIL_COLUMN_COUNT = 4


def iter_summary_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the client's page: what was inspected, the findings, the quantities and the limits."""
    details, totals = report_data.details, report_data.summary.totals
    yield Title(report_data.title, "Crack inspection report", b64decode(details.logo))
    fields = [pair for pair in details.list_labelled_fields() if pair[0] != "Project"]
    inspected = ", ".join(format_count(count, kind) for kind, count in totals.kinds.items())
    if element_count := sum(map(bool, report_data.summary.elements)):
        inspected += f" of {format_count(element_count, 'element')}"
    yield Fields([*fields, ("Inspected", inspected or "nothing")])
    yield Heading("Findings", anchor="findings")
    yield KeyFigures(list_key_figures(report_data))
    if totals.photos:
        yield quantities.build_crack_quantity_table(report_data)
    notes = [quantities.format_grade_key(report_data)]
    if totals.may_overlap:
        notes.append(f"* {survey_text.OVERLAP}")
    yield from (Text(note, "muted") for note in notes if note)
    if totals.defects:
        yield Heading("Other defects", 2)
        yield quantities.build_defect_quantity_table(report_data)
    yield Heading("What this report covers", anchor="coverage")
    yield Bullets(list_coverage_statements(report_data))


def list_key_figures(report_data: ReportData) -> list[tuple[str, str, str]]:
    """Return the name, the value and the caveat of each headline value."""
    totals, standard, units = report_data.summary.totals, report_data.standard, report_data.units
    length_mark = "*" if totals.may_overlap else ""
    count_mark = length_mark if totals.photos_unjoined else ""
    items = [
        (
            f"{survey_text.format_plural_noun(totals)} with cracks",
            f"{totals.photos_with_cracks:,} of {totals.photos:,}",
            "",
        ),
        (
            f"Cracks{count_mark}",
            survey_text.format_crack_count(totals),
            f"{totals.needs_review:,} to review" if totals.needs_review else "",
        ),
        (f"Total length{length_mark}", survey_text.format_total_length(totals, units), ""),
        (
            "Widest crack",
            survey_text.format_widest(totals, units),
            survey_text.format_pending_width(totals, units),
        ),
    ]
    if standard:
        worst_grade = survey_text.format_worst_grade(totals, standard)
        pending_grade = survey_text.format_pending_grade(totals, standard)
        items.append(("Worst crack grade", worst_grade, pending_grade))
    return items


def list_coverage_statements(report_data: ReportData) -> list[str]:
    """Return what the report does and does not cover."""
    totals = report_data.summary.totals
    statements = [
        f"Only the surfaces in the images are covered. {survey_text.format_scope(totals)}",
        survey_text.format_review_status(totals),
        survey_text.format_missing_scale(totals),
        *survey_text.format_completeness_warnings(report_data),
        " ".join(survey_text.format_width_warnings(totals)),
    ]
    if totals.doubtful:
        count_text = format_count(totals.doubtful, "doubtful line")
        statements.append(f"{count_text} judged unlikely to be cracking, and not counted.")
    survey = report_data.survey
    if count := survey.count_photos(removed=True) + len(survey.list_uninspected(removed=True)):
        statements.append(f"{format_count(count, 'file')} removed from the survey by a reviewer.")
    return list(filter(None, statements))


def iter_recommendation_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the engineer's recommendations, if there are any."""
    if text := report_data.details.recommendations.strip():
        yield Heading("Recommendations", anchor="recommendations")
        yield from (Text(line) for line in text.splitlines() if line.strip())


def iter_worst_finding_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the worst cracks and defects. Widths in pixels are ranked apart from the others."""
    summary = report_data.summary
    note = (
        "Each shows the surroundings, the two edges between which the governing width lies, and "
        "the width along the crack, from zero up. Dashed lines are the limits of grades."
    )
    heading = Heading("Worst cracks", anchor="worst-cracks")
    for findings in filter(None, [summary.worst_cracks, summary.worst_unscaled_cracks]):
        yield heading
        yield Text(note, "muted")
        yield Cards([_build_crack_card(report_data, finding) for finding in findings])
        heading = Heading("Worst cracks without a scale", anchor="worst-unscaled-cracks")
        note = "Widths in pixels cannot be ranked against those above, so these may be wider."
    if summary.worst_defects:
        yield Heading("Worst other defects", anchor="worst-defects")
        cards = [_build_defect_card(report_data, finding) for finding in summary.worst_defects]
        yield Cards(cards, _THUMBNAIL_COLUMN_COUNT)


def read_photo_figures(report_data: ReportData, photo_id: int) -> PhotoFigures:
    """Read one image and its previews."""
    photo = report_data.read_photo(photo_id)
    return PhotoFigures(photo, report_data.read_previews(photo))


def _build_crack_card(report_data: ReportData, finding: RankedFinding) -> Card:
    figures = read_photo_figures(report_data, finding.photo_id)
    cracks = {graded.crack.crack_id: graded for graded in figures.photo.graded_cracks}
    return photo_blocks.build_crack_card(figures, cracks[finding.finding_id])


def _build_defect_card(report_data: ReportData, finding: RankedFinding) -> Card:
    figures = read_photo_figures(report_data, finding.photo_id)
    defects = {defect.region_id: defect for defect in figures.photo.inspection.defects}
    return photo_blocks.build_defect_card(figures, defects[finding.finding_id])


def iter_take_off_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the repair take-off, if any finding has a scale."""
    totals = report_data.summary.totals
    if totals.cracks_by_band or totals.defect_area_mm2:
        yield Heading("Repair take-off", anchor="take-off")
        yield Text(quantities.TAKE_OFF_NOTE, "muted")
        yield quantities.build_take_off_table(report_data)


def iter_not_inspected_blocks(report_data: ReportData, *, with_hints: bool) -> Iterator[Block]:
    """Yield the files and video intervals that have no results, with their causes."""
    format_cause = str if with_hints else survey_text.remove_command_hints
    if rows := [[entry.label, format_cause(entry.cause)] for entry in report_data.not_inspected]:
        yield Heading("Not inspected", anchor="failures")
        yield TableBlock([TableColumn("File", 2), TableColumn("Cause", 3)], rows)


def iter_element_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield each element's images in natural order; those without findings follow as thumbnails."""
    summary = report_data.summary
    for index, (name, photos) in enumerate(summary.photos_by_element.items()):
        title = name or quantities.UNNAMED_ELEMENT
        if not summary.elements:
            title = survey_text.format_plural_noun(summary.totals)
        yield Heading(title, anchor=f"element{index}")
        thumbnail_ids = []
        for photo_summary in photos:
            photo = report_data.read_photo(photo_summary.photo_id)
            if photo_blocks.has_findings(photo.inspection):
                figures = PhotoFigures(photo, report_data.read_previews(photo))
                yield from photo_blocks.iter_photo_blocks(figures)
            else:
                thumbnail_ids.append(photo_summary.photo_id)
        if thumbnail_ids:
            yield Heading("Photos without findings", 2)
        for start in range(0, len(thumbnail_ids), _THUMBNAIL_COLUMN_COUNT):
            row_ids = thumbnail_ids[start : start + _THUMBNAIL_COLUMN_COUNT]
            row = (read_photo_figures(report_data, photo_id) for photo_id in row_ids)
            yield Cards(list(map(photo_blocks.build_thumbnail_card, row)), _THUMBNAIL_COLUMN_COUNT)


def iter_method_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the method and its limits."""
    yield Heading("Method and limits", anchor="method")
    yield Fields(survey_text.format_method_notes(report_data))


#: The sections that precede the images, in every format.
SECTIONS: list[Section] = [
    iter_summary_blocks,
    iter_recommendation_blocks,
    iter_worst_finding_blocks,
    iter_change_blocks,
    iter_take_off_blocks,
]


def iter_document_blocks(report_data: ReportData) -> Iterator[Block]:
    """Yield the whole report to sign. One image is in memory at a time."""
    for section in SECTIONS:
        yield from section(report_data)
    yield from iter_element_blocks(report_data)
    yield from iter_not_inspected_blocks(report_data, with_hints=False)
    yield from iter_method_blocks(report_data)
    details = report_data.details
    yield Signature(", ".join(filter(None, [details.inspector, details.credentials, details.firm])))

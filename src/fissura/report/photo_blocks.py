"""The blocks of a report that describe one image."""

from collections.abc import Iterator, Sequence

from fissura.report import crack_text, formatting, survey_text
from fissura.report.content import (
    Block,
    Card,
    Cell,
    Fields,
    Heading,
    Overview,
    TableBlock,
    TableColumn,
    Text,
)
from fissura.report.figures import PhotoFigures
from fissura.report.formatting import EMPTY_CELL, format_attribution, format_length, format_width
from fissura.report.graded import GradedCrack, GradedPhoto
from fissura.report.palette import WidthPalette
from fissura.report.summary import compute_photo_totals
from fissura.results import Inspection
from fissura.results.decisions import Defect

_SCALE_SOURCES = {
    "two_points": "two points",
    "distance": "camera distance",
    "laser_range": "laser range",
    "rectangle": "a known rectangle",
    "georeference": "the file's coordinates",
}
#: Properties of any length. They follow the figure, unless they are one short line.
_TEXT_PROPERTIES = ("Scale note", "Notes", "Remarks", "Point notes", "Not inspected")
_MAX_SHORT_LINE_LENGTH = 40


def get_photo_anchor(photo_id: int) -> str:
    """Return the anchor of an image's heading."""
    return f"p{photo_id}"


def iter_photo_blocks(figures: PhotoFigures, *, is_interactive: bool = False) -> Iterator[Block]:
    """Yield an image's heading, verdict, overview, and tables of cracks and defects.

    Args:
        is_interactive: Whether the blocks are for the HTML report, which also draws doubtful
            candidates and keeps the remedies in messages.
    """
    photo = figures.photo
    yield Heading(photo.inspection.source, 2, get_photo_anchor(photo.stored.photo_id))
    yield _build_verdict(photo, is_interactive=is_interactive)
    properties = list_photo_properties(photo)
    yield Overview(
        figures.build_overview(with_doubtful=is_interactive),
        figures.build_legend(),
        [pair for pair in properties if not _is_long_property(*pair)],
        photo.needs_large_layout,
        has_table=bool(photo.graded_cracks or photo.inspection.defects),
    )
    if long_properties := [pair for pair in properties if _is_long_property(*pair)]:
        yield Fields(long_properties)
    if photo.graded_cracks:
        yield build_crack_table(figures, photo.graded_cracks)
    if photo.inspection.defects:
        yield _build_defect_table(figures)


def _is_long_property(name: str, text: str) -> bool:
    return name in _TEXT_PROPERTIES and (len(text) > _MAX_SHORT_LINE_LENGTH or "\n" in text)


def has_findings(inspection: Inspection) -> bool:
    """Return whether an image has more to report than `build_thumbnail_card` shows."""
    findings = inspection.cracks, inspection.defects, inspection.annotations
    limits = inspection.ignored_regions, inspection.unseen_xy, inspection.notes
    return any((*findings, *limits)) or inspection.kind != "photo"


def build_thumbnail_card(figures: PhotoFigures) -> Card:
    """Return a small overview with the verdict, for a photo without findings."""
    inspection = figures.photo.inspection
    names = "Finest visible", "Taken", "Camera position", "Checked", "Remarks"
    properties = dict(list_photo_properties(figures.photo))
    caption = [Text(inspection.source, "strong"), _build_verdict(figures.photo)]
    caption += [
        Text(f"{name}: {properties[name]}", "muted") for name in names if name in properties
    ]
    return Card([figures.build_overview()], caption)


def _build_verdict(photo: GradedPhoto, *, is_interactive: bool = False) -> Text:
    inspection = photo.inspection
    verdict = formatting.format_verdict(inspection, photo.units)
    return Text(
        verdict if is_interactive else survey_text.remove_command_hints(verdict),
        "normal" if inspection.quality.status == "inspected" else "alert",
    )


def list_photo_properties(photo: GradedPhoto) -> list[tuple[str, str]]:
    """Return the name and the text of each property that the image has."""
    inspection, totals, units = photo.inspection, compute_photo_totals(photo), photo.units
    quality, gps, (height, width) = inspection.quality, inspection.gps, inspection.size_hw
    names = [*photo.standard.grade_names, "ungraded"] if photo.standard else []
    lengths = [
        f"{names[level]}: {format_length(mm, units=units)}"
        for level, mm in totals.length_mm_by_level.items()
        if mm
    ]
    checked = formatting.format_datetime(inspection.reviewed_at)
    if inspection.reviewed_at and inspection.check_attribution:
        checked = format_attribution(inspection.check_attribution)
    regions = [
        f"X{region.region_id}, excluded {format_attribution(region.attribution)}. {region.text}"
        for region in inspection.ignored_regions
    ]
    edited = formatting.format_datetime(inspection.edited_at)
    scale_note = survey_text.remove_command_hints(inspection.scale.note) if inspection.scale else ""
    remarks = [formatting.convert_message_units(text, units) for text in inspection.remarks]
    span_s, doubtful_count = inspection.span_s, len(inspection.doubtful)
    properties = [
        ("Element", inspection.element),
        ("Scale", _format_scale(photo)),
        ("Finest visible", format_width(quality.finest_mm, quality.finest_px, units)),
        ("Crack length", survey_text.format_total_length(totals, units)),
        ("Length per grade", "\n".join(lengths)),
        ("Spacing", format_length(photo.spacing_mm, photo.spacing_px, units)),
        ("Density", _format_density(photo)),
        ("Size", f"{width} \N{MULTIPLICATION SIGN} {height} px"),
        ("Taken", formatting.format_datetime(inspection.taken_at)),
        ("In the video", formatting.format_time_span(*span_s) if span_s else ""),
        ("Coordinates", _format_crs_name(inspection)),
        ("Camera position", f"{gps[0]:.6f}, {gps[1]:.6f}" if gps else ""),
        ("Checked", checked),
        ("Edited", f"{edited}, not yet checked" if edited and not checked else ""),
        ("Rejected", f"{totals.rejected:,}" if totals.rejected else ""),
        ("Doubtful", f"{doubtful_count:,}, not counted" if doubtful_count else ""),
        ("Scale note", formatting.convert_message_units(scale_note, units)),
        ("Notes", inspection.notes),
        ("Remarks", "\n".join(remarks)),
        ("Point notes", "\n".join(map(formatting.format_note, inspection.annotations))),
        ("Not inspected", "\n".join(regions)),
    ]
    return [(name, text) for name, text in properties if text not in ("", EMPTY_CELL)]


def _format_scale(photo: GradedPhoto) -> str:
    scale, attribution = photo.inspection.scale, photo.inspection.scale_attribution
    if scale is None:
        return "none, so sizes are in pixels"
    text = f"{scale.mm_per_px:.3g} mm/px"
    if photo.units == "us":
        text = f"{scale.mm_per_px / formatting.MM_PER_INCH:.3g} in/px"
    if scale.relative_error:
        text += f" \N{PLUS-MINUS SIGN}{scale.relative_error:.1%}"
    source = _SCALE_SOURCES.get(scale.source, scale.source)
    text = f"{text} ({source})"
    return f"{text}\nset {format_attribution(attribution)}" if attribution else text


def _format_density(photo: GradedPhoto) -> str:
    density = photo.density_m_per_m2
    if not density:
        return ""
    if photo.units == "us":
        return f"{density * formatting.MM_PER_FOOT / 1000:.2f} ft/ft\N{SUPERSCRIPT TWO}"
    return f"{density:.2f} m/m\N{SUPERSCRIPT TWO}"


def _format_crs_name(inspection: Inspection) -> str:
    if inspection.placement is None:
        return ""
    crs = inspection.placement.crs or "local"
    # The name of a WKT system is its first quoted string.
    return crs.split('"')[1] if '"' in crs else crs


def build_crack_table(figures: PhotoFigures, graded_cracks: Sequence[GradedCrack]) -> TableBlock:
    """Return a row for each of `graded_cracks`, with the close-up of its governing width."""
    units, has_grades = figures.photo.units, graded_cracks[0].standard is not None
    rows = []
    for graded in graded_cracks:
        crack = graded.crack
        details = crack_text.format_width_details(graded, units)
        width = [Text(formatting.format_crack_width(crack, units), "strong")]
        description = f"{crack.type.capitalize()}, confidence {crack.confidence:.2f}."
        if crack.review == "added":
            description = f"{crack.type.capitalize()}."
        remarks = _list_review_texts(graded, figures.photo)
        remarks.append(Text(" ".join([description, *crack_text.list_locations(graded)]), "muted"))
        row: list[Cell] = [
            str(crack.crack_id),
            figures.build_close_up(graded) or EMPTY_CELL,
            width + [Text(line, "muted") for line in details],
            formatting.format_typical_width(crack, units),
            format_length(crack.length_mm, crack.length_px, units),
            *([_list_grade_texts(graded)] if has_grades else []),
            remarks,
        ]
        rows.append(row)
    columns = [
        TableColumn("No.", 0.9),
        TableColumn("Measured edges", 2.9),
        TableColumn("Governing width\n90% interval", 3.1),
        TableColumn("Typical\nwidth", 1.65),
        TableColumn("Length", 1.65),
        *([TableColumn("Grade", 2.5)] if has_grades else []),
        TableColumn("Remarks", 4.9 if has_grades else 7.4),
    ]
    return TableBlock(columns, rows, [graded.key for graded in graded_cracks])


def _list_grade_texts(graded: GradedCrack) -> list[Text]:
    color = WidthPalette.from_standard(graded.standard, True).colors[graded.level]
    texts = [Text(crack_text.format_grade(graded), "strong", swatch=color)]
    if details := crack_text.format_grade_details(graded):
        texts.append(Text(details, "muted"))
    return texts


def _list_review_texts(graded: GradedCrack, photo: GradedPhoto) -> list[Text]:
    texts = [Text(sentence) for sentence in crack_text.list_decisions(graded, photo.units)]
    is_candidate = any(graded is candidate for candidate in photo.doubtful)
    if graded.needs_review and not is_candidate:
        reasons = "; ".join(crack_text.list_review_reasons(graded, photo.units))
        texts.insert(0, Text(f"Needs review: {reasons}.", "alert"))
    if graded.crack.note:
        texts.append(Text(graded.crack.note))
    return texts


def _build_defect_table(figures: PhotoFigures) -> TableBlock:
    rows: list[list[Cell]] = [
        [
            f"D{defect.region_id}",
            figures.build_defect_view(defect),
            [Text(crack_text.format_defect_kind(defect.kind), "strong")],
            formatting.format_area(defect.area_mm2, defect.area_px2, figures.photo.units),
            [Text(defect.condition_state, "strong")],
            _list_defect_texts(defect),
        ]
        for defect in figures.photo.inspection.defects
    ]
    columns = [TableColumn("No.", 0.9), TableColumn("Outline", 2.9), TableColumn("Defect", 3.1)]
    columns += [
        TableColumn("Area", 3.3),
        TableColumn("Condition state", 2.5),
        TableColumn("Remarks", 4.9),
    ]
    return TableBlock(columns, rows)


def _list_defect_texts(defect: Defect) -> list[Text]:
    texts = [Text(f"Outlined {format_attribution(defect.attribution)}.")]
    if defect.dismisses_cracks:
        texts.append(Text("Cracks inside it are not reported separately.", "muted"))
    return [*texts, Text(defect.text)] if defect.text else texts


def _build_source_link(photo: GradedPhoto, finding: str) -> Text:
    inspection = photo.inspection
    location = ", ".join(filter(None, [inspection.source, inspection.element]))
    return Text(f"{finding} in {location}", link=get_photo_anchor(photo.stored.photo_id))


def build_crack_card(figures: PhotoFigures, graded: GradedCrack) -> Card:
    """Return a crack's surroundings, measured edges, width profile and figures."""
    crack, photo, units = graded.crack, figures.photo, figures.photo.units
    headline = Text(formatting.format_crack_width(crack, units), "strong")
    details = crack_text.format_width_details(graded, units)
    if graded.standard:
        grade, *grade_details = _list_grade_texts(graded)
        headline = grade._replace(text=f"{headline.text}, {grade.text}")
        details += [text.text for text in grade_details]
    if (typical := formatting.format_typical_width(crack, units)) != EMPTY_CELL:
        details.append(f"typical width {typical}")
    details.append(f"length {format_length(crack.length_mm, crack.length_px, units)}")
    caption = [headline, _build_source_link(photo, f"No. {crack.crack_id}")]
    caption += [Text("; ".join(details), "muted"), *_list_review_texts(graded, photo)]
    close_up = figures.build_close_up(graded)
    views = [figures.build_context(graded, close_up), close_up] if close_up else []
    return Card(views, caption, figures.build_width_profile(graded))


def build_defect_card(figures: PhotoFigures, defect: Defect) -> Card:
    """Return a defect's outline, area and condition state."""
    area = formatting.format_area(defect.area_mm2, defect.area_px2, figures.photo.units)
    headline = f"{crack_text.format_defect_kind(defect.kind)}, {area}, {defect.condition_state}"
    caption = [Text(headline, "strong"), _build_source_link(figures.photo, f"D{defect.region_id}")]
    return Card([figures.build_defect_view(defect)], caption + _list_defect_texts(defect))

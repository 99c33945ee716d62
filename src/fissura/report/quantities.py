"""Quantity tables: cracks per grade, defects per condition state, and the repair take-off."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from fissura.measure.grading.grades import UNGRADED
from fissura.report import survey_text
from fissura.report.content import Cell, TableBlock, TableColumn, Text
from fissura.report.crack_text import format_defect_kind
from fissura.report.data import ReportData
from fissura.report.formatting import EMPTY_CELL, format_area, format_quantity
from fissura.report.palette import WidthPalette, format_band_names
from fissura.report.summary import Totals, list_grade_levels
from fissura.results.decisions import ConditionState, DefectKind
from fissura.survey.details import Units

UNNAMED_ELEMENT, ALL_ELEMENTS = "(no element)", "Total"
TAKE_OFF_NOTE = (
    "Each crack's whole length is in the band of its governing width. Cracks and defects without "
    "a scale are counted, but have no quantity."
)


class TakeOffRow(NamedTuple):
    """The cracks of one width band, or the defects of one kind and condition state."""

    item: str
    item_count: int
    length_mm: float | None = None
    area_mm2: float | None = None


def list_element_totals(report_data: ReportData) -> list[tuple[str, Totals]]:
    """Return each element's name and totals, and last those of the whole survey."""
    summary = report_data.summary
    names = summary.photos_by_element if summary.elements else ()
    elements = [(name or UNNAMED_ELEMENT, summary.elements[name]) for name in names]
    return [*elements, (ALL_ELEMENTS, summary.totals)]


def iter_take_off_rows(totals: Totals, report_data: ReportData) -> Iterator[TakeOffRow]:
    """Yield the non-empty rows of the repair take-off of `totals`."""
    for band, name in enumerate(format_band_names(report_data.units)):
        if count := totals.cracks_by_band[band]:
            yield TakeOffRow(f"Cracks, {name}", count, totals.length_mm_by_band[band])
    if unscaled_count := totals.cracks - totals.cracks_by_band.total():
        yield TakeOffRow("Cracks, no scale", unscaled_count)
    for defect_class, count in sorted(totals.defects.items()):
        item = f"{format_defect_kind(defect_class[0])}, {defect_class[1]}"
        unscaled_count = totals.unscaled_defects[defect_class]
        if count > unscaled_count:
            area_mm2 = totals.defect_area_mm2[defect_class]
            yield TakeOffRow(item, count - unscaled_count, area_mm2=area_mm2)
        if unscaled_count:
            yield TakeOffRow(f"{item}, no scale", unscaled_count)


def build_take_off_table(report_data: ReportData, *, by_element: bool = False) -> TableBlock:
    """Return the repair take-off of the survey and, with `by_element`, of each element first."""
    groups, units = list_element_totals(report_data), report_data.units
    rows = []
    for name, totals in groups if by_element else groups[-1:]:
        for row in iter_take_off_rows(totals, report_data):
            quantity = format_area(row.area_mm2, units=units)
            if row.length_mm is not None:
                quantity = format_quantity(row.length_mm, units)
            rows.append([name, row.item, f"{row.item_count:,}", quantity])
    columns = [TableColumn("Element", 3), TableColumn("Item", 4), TableColumn("Count", 1, True)]
    columns.append(TableColumn("Quantity", 2, True))
    start = 0 if by_element else 1
    return TableBlock(columns[start:], [row[start:] for row in rows])


def build_widest_cell(totals: Totals, report_data: ReportData) -> Cell:
    """Return the widest crack, with any wider line that awaits review."""
    units = report_data.units
    pending = survey_text.format_pending_width(totals, units)
    return _add_caveat(survey_text.format_widest(totals, units), pending)


def build_worst_grade_cell(totals: Totals, report_data: ReportData) -> Cell:
    """Return the worst grade, with any worse one that awaits review."""
    standard = report_data.standard
    pending = survey_text.format_pending_grade(totals, standard)
    return _add_caveat(survey_text.format_worst_grade(totals, standard), pending)


def _add_caveat(text: str, caveat: str) -> Cell:
    return [Text(text), Text(caveat, "alert")] if caveat else text


def _build_quantity_cell(report_data: ReportData, value: float | None, *, is_area: bool) -> Cell:
    """Condition states are reported in feet, so a metric report gives both units."""
    if not value:
        return EMPTY_CELL

    def format_value(units: Units) -> str:
        return format_area(value, units=units) if is_area else format_quantity(value, units)

    standard, text = report_data.standard, format_value(report_data.units)
    if report_data.units == "metric" and standard and standard.uses_condition_states:
        return [Text(text), Text(format_value("us"), "muted")]
    return text


def build_crack_quantity_table(report_data: ReportData) -> TableBlock:
    """Return each element's cracks, widest crack, worst grade and length per grade."""
    standard, totals = report_data.standard, report_data.summary.totals
    levels = [
        level
        for level in list_grade_levels(standard)
        if level != UNGRADED or totals.length_mm_by_level.get(UNGRADED)
    ]
    mark = "*" if totals.may_overlap else ""
    columns = [
        TableColumn("Element", 2),
        TableColumn(survey_text.format_plural_noun(totals), 0.9, True),
        TableColumn("Cracks", 1, True),
        TableColumn("Widest", 1.6, True),
    ]
    if standard:
        names = [*standard.grade_names, "Ungraded"]
        columns.append(TableColumn("Worst grade", 1.4, True))
        columns += [
            TableColumn(names[level] + mark, 1.4 if level == UNGRADED else 1.15, True)
            for level in levels
        ]
    else:
        columns.append(TableColumn(f"Length{mark}", 1.5, True))
    rows = []
    for name, element in list_element_totals(report_data):
        row = [name, f"{element.photos:,}", survey_text.format_crack_count(element)]
        cells = [*row, build_widest_cell(element, report_data)]
        if standard:
            cells.append(build_worst_grade_cell(element, report_data))
            lengths = map(element.length_mm_by_level.get, levels)
            cells += [_build_quantity_cell(report_data, mm, is_area=False) for mm in lengths]
        else:
            cells.append(survey_text.format_total_length(element, report_data.units))
        rows.append(cells)
    return TableBlock(columns, rows, has_total=True)


def format_grade_key(report_data: ReportData) -> str:
    """Return the standard's title and the widths of its grades; "" without a standard."""
    standard = report_data.standard
    if standard is None:
        return ""
    labels = WidthPalette.from_standard(standard, True, report_data.units).labels[:-1]
    qualifier = f", {standard.qualifier}" if standard.qualifier else ""
    return (
        f"{standard.title}{qualifier}: {'; '.join(labels)}. A crack's length is divided among "
        "the grades by its local width."
    )


def build_defect_quantity_table(report_data: ReportData) -> TableBlock:
    """Return the area of each kind of outlined defect per condition state, by element."""
    states = get_args(ConditionState)
    columns = [TableColumn("Element", 2), TableColumn("Defect", 2), TableColumn("Count", 0.8, True)]
    columns += [TableColumn(state, 1.3, True) for state in states]
    groups = [(name, totals) for name, totals in list_element_totals(report_data) if totals.defects]
    rows = []
    # The total of a single element would repeat its rows.
    for name, totals in groups[:1] if len(groups) == 2 else groups:
        for kind in get_args(DefectKind):
            if count := sum(totals.defects[kind, state] for state in states):
                areas = [_build_area_cell(report_data, totals, (kind, state)) for state in states]
                rows.append([name, format_defect_kind(kind), f"{count:,}", *areas])
    return TableBlock(columns, rows)


def _build_area_cell(report_data: ReportData, totals: Totals, key: tuple[str, str]) -> Cell:
    cell = _build_quantity_cell(report_data, totals.defect_area_mm2.get(key), is_area=True)
    if not (unscaled_count := totals.unscaled_defects[key]):
        return cell
    parts = cell if isinstance(cell, list) else [Text(str(cell))]
    caveat = Text(f"{unscaled_count:,} without a scale", "alert")
    return [caveat] if cell == EMPTY_CELL else [*parts, caveat]

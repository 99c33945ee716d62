"""An Excel workbook of the summary and every table."""

from collections.abc import Iterable
from io import BytesIO
from itertools import count
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from fissura.errors import FissuraError
from fissura.report import crack_schedule, quantities, sections, survey_text, tables
from fissura.report.confirmed_changes import build_change_table, list_confirmed_changes
from fissura.report.data import ReportData
from fissura.report.formatting import MM_PER_FOOT, MM_PER_INCH, convert_message_units

_WIDE_COLUMNS = frozenset(
    {"source", "element", "reasons", "notes", "scale_note", "mask", "grade", "item"}
)
#: Columns of Fissura's own messages, which are stored with metric lengths.
_MESSAGE_COLUMNS = frozenset({"reasons", "scale_note", "remarks"})
_MAX_ROW_HEIGHT_PT = 409
#: A sheet with more columns would be unreadable on the width of one page.
_MAX_PRINTED_COLUMNS = 12
_HEADER_FORMAT = {"bold": True, "bg_color": "#e9ecf1"}


def write_xlsx(report_data: ReportData, path: Path) -> None:
    """Write the summary, the take-off and the tables as worksheets."""
    # XlsxWriter leaves its archive open after a failed write, and closing it later fails again
    # with a traceback. In memory it cannot. Its temporary files go where the caller removes them.
    archive = BytesIO()
    book = Workbook(archive, {"constant_memory": True, "tmpdir": str(path.parent)})
    _write_summary_sheet(book, report_data)
    standard, is_us = report_data.standard, report_data.units == "us"
    _write_take_off_sheet(book, report_data)
    schedule = _add_schedule_sheet(book, report_data)
    cracks = _WorksheetWriter(book, "Cracks", tables.build_crack_table(standard), is_us)
    defects = _WorksheetWriter(book, "Defects", tables.DEFECT_TABLE, is_us)
    photos = _WorksheetWriter(book, "Photos", tables.build_photo_table(standard), is_us)
    if report_data.summary.elements:
        _WorksheetWriter(book, "Elements", tables.build_element_table(standard), is_us).add_rows(
            tables.iter_element_rows(report_data)
        )
    if records := list_confirmed_changes(report_data):
        changes = _WorksheetWriter(book, "Changes", build_change_table(report_data.details), is_us)
        changes.add_rows(map(changes.table.build_row, records))
    doubtful = _WorksheetWriter(book, "Doubtful", tables.build_crack_table(None), is_us)
    schedule_rows = count(1)
    for photo in report_data.iter_photos():
        for values in crack_schedule.iter_schedule_rows(photo):
            row_index = next(schedule_rows)
            schedule.set_row(
                row_index, _compute_row_height(values[-1], crack_schedule.REMARKS_WIDTH)
            )
            _write_row(schedule, row_index, values)
        photos.add_rows([photos.table.build_row(tables.PhotoRow(photo))])
        cracks.add_rows(map(cracks.table.build_row, photo.graded_cracks))
        defects.add_rows(tables.iter_defect_rows(photo))
        doubtful.add_rows(map(doubtful.table.build_row, photo.doubtful))
    photos.add_rows(tables.build_not_inspected_rows(report_data))
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from error
    path.write_bytes(archive.getbuffer())


class _WorksheetWriter:
    def __init__(self, book: Workbook, name: str, table: tables.Table, is_us: bool) -> None:
        self.table, self._is_us = table, is_us
        self._columns = [_convert_column(column, is_us) for column in table.columns]
        headings = [heading for heading, _ in self._columns]
        self._sheet = sheet = book.add_worksheet(name)
        self._rows = 0
        for index, heading in enumerate(headings):
            is_wide = heading in _WIDE_COLUMNS
            cell_format = {"align": "left" if is_wide else "center"}
            if heading.endswith(("_m", "_ft")):
                cell_format["num_format"] = "#,##0.00"
            elif heading in ("area_m2", "area_ft2"):
                cell_format["num_format"] = "#,##0.000"
            width = 28 if is_wide else max(len(heading) + 4, 14)
            sheet.set_column(index, index, width, book.add_format(cell_format))
            sheet.write_string(0, index, heading, book.add_format(cell_format | _HEADER_FORMAT))
        sheet.set_landscape()
        sheet.repeat_rows(0)
        if len(headings) <= _MAX_PRINTED_COLUMNS:
            sheet.fit_to_pages(1, 0)
        sheet.freeze_panes(1, 2 if "source" in table.columns else 1)

    def add_rows(self, rows: Iterable[tables.Row]) -> None:
        for row in rows:
            self._rows += 1
            if self._rows >= self._sheet.xls_rowmax:
                raise FissuraError("The survey has more rows than Excel can hold; export CSV.")
            if self._is_us:
                messages = {name: str(row[name]) for name in _MESSAGE_COLUMNS if row.get(name)}
                row = row | {name: convert_message_units(t, "us") for name, t in messages.items()}
            values = zip(map(row.get, self.table.columns), self._columns, strict=True)
            converted = (_divide_value(value, divisor) for value, (_, divisor) in values)
            _write_row(self._sheet, self._rows, converted)
        self._sheet.autofilter(0, 0, self._rows, len(self.table.columns) - 1)


def _write_row(sheet: Worksheet, row: int, values: Iterable[tables.Value]) -> None:
    for column, value in enumerate(values):
        if isinstance(value, str) and value:
            # XlsxWriter passes text of the form <r>...</r> through as XML.
            sheet.write_string(row, column, f"{value} " if value.endswith("</r>") else value)
        elif value is not None:
            sheet.write(row, column, value)


def _convert_column(name: str, is_us: bool) -> tuple[str, float]:
    """Return a column's heading in the workbook's units, and the divisor of its values."""
    if is_us:
        if name.endswith("_mm2"):
            return f"{name.removesuffix('_mm2')}_ft2", MM_PER_FOOT**2
        if name.startswith(("length_mm", "spacing_mm")):
            return name.replace("_mm", "_ft", 1), MM_PER_FOOT
        if name.endswith("_mm"):
            return f"{name.removesuffix('_mm')}_in", MM_PER_INCH
        if name in ("length_m", "area_m2"):
            power = 2 if name == "area_m2" else 1
            return name.replace("_m", "_ft"), (MM_PER_FOOT / 1000) ** power
        if name == "mm_per_px":
            return "in_per_px", MM_PER_INCH
        if name == "density_m_per_m2":
            return "density_ft_per_ft2", 1000 / MM_PER_FOOT
    return name, 1.0


def _divide_value(value: tables.Value, divisor: float) -> tables.Value:
    if divisor == 1 or not isinstance(value, int | float):
        return value
    return float(f"{value / divisor:.6g}")


def _write_take_off_sheet(book: Workbook, report_data: ReportData) -> None:
    columns: tables.Columns = {
        "element": lambda pair: pair[0],
        "item": lambda pair: pair[1].item,
        "count": lambda pair: pair[1].item_count,
        "length_m": lambda pair: _divide_value(pair[1].length_mm, 1e3),
        "area_m2": lambda pair: _divide_value(pair[1].area_mm2, 1e6),
    }
    sheet = _WorksheetWriter(book, "Take-off", tables.Table(columns), report_data.units == "us")
    for name, totals in quantities.list_element_totals(report_data):
        rows = quantities.iter_take_off_rows(totals, report_data)
        sheet.add_rows(sheet.table.build_row((name, row)) for row in rows)


def _add_schedule_sheet(book: Workbook, report_data: ReportData) -> Worksheet:
    """Add the sheet of `crack_schedule`, with its header, laid out to print on one page's width."""
    sheet = book.add_worksheet("Schedule")
    for index, column in enumerate(crack_schedule.list_schedule_columns(report_data.units)):
        cell_format = {"valign": "top", "text_wrap": True, "num_format": column.number_format}
        cell_format["align"] = "left" if column.number_format == "General" else "center"
        sheet.set_column(index, index, column.width, book.add_format(cell_format))
        sheet.write_string(0, index, column.heading, book.add_format(cell_format | _HEADER_FORMAT))
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)
    sheet.freeze_panes(1, 3)
    return sheet


def _compute_row_height(value: tables.Value, column_width: int) -> int:
    """Return the points that wrapped text needs, since LibreOffice does not fit a row to it."""
    line_count = sum(len(line) // column_width + 1 for line in str(value).split("\n"))
    return min(15 * line_count, _MAX_ROW_HEIGHT_PT)


def _write_summary_sheet(book: Workbook, report_data: ReportData) -> None:
    sheet, details = book.add_worksheet("Summary"), report_data.details
    sheet.set_column(0, 0, 36, book.add_format({"bold": True, "valign": "top"}))
    sheet.set_column(
        1, 1, 110, book.add_format({"text_wrap": True, "align": "left", "valign": "top"})
    )
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    statements = sections.list_coverage_statements(report_data)
    if report_data.summary.totals.may_overlap:
        statements.append(f"* {survey_text.OVERLAP}")
    totals = []
    for name, value in tables.build_totals_row(report_data).items():
        heading, divisor = _convert_column(name, report_data.units == "us")
        totals.append((heading, _divide_value(value, divisor)))
    notes = [
        ("Grade limits", quantities.format_grade_key(report_data)),
        ("Take-off", quantities.TAKE_OFF_NOTE),
        ("Recommendations", details.recommendations),
    ]
    blocks: list[Iterable[tuple[str, tables.Value]]] = [
        details.list_labelled_fields() or [("Project", report_data.title)],
        [
            (name, f"{value} ({caveat})" if caveat else value)
            for name, value, caveat in sections.list_key_figures(report_data)
        ],
        [(name, text) for name, text in notes if text],
        [("" if index else "Coverage", text) for index, text in enumerate(statements)],
        [("Not inspected", str(entry)) for entry in report_data.not_inspected],
        survey_text.format_method_notes(report_data),
        [("For formulas", "The totals as numbers."), *totals],
    ]
    row_indices = count()
    for block in filter(None, blocks):
        for pair in block:
            row_index = next(row_indices)
            sheet.set_row(row_index, _compute_row_height(pair[1], 110))
            _write_row(sheet, row_index, pair)
        next(row_indices)

"""The sheets of the CAD drawing: border, title block, legend, schedule and take-off."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ezdxf import colors, zoom
from ezdxf.document import Drawing
from ezdxf.enums import TextEntityAlignment
from ezdxf.layouts.base import BaseLayout

from fissura.report import crack_text, formatting, quantities, sections, survey_text
from fissura.report.content import get_cell_text
from fissura.report.data import ReportData
from fissura.report.dxf_layout import PAPER_WH, DrawingSheet, get_unit_mm
from fissura.report.graded import GradedPhoto

#: The mean width of a character, as a fraction of the text height, with a margin.
CHARACTER_ASPECT = 0.72
# All sizes are on paper, in millimeters.
_BORDER, _COLUMN_WIDTH, _TEXT_HEIGHT, _ROW_HEIGHT = 10.0, 130.0, 2.0, 4.0
_PANEL_LEFT = PAPER_WH[0] - _BORDER - _COLUMN_WIDTH
_TITLE_FIELDS = ("Project", "Structure", "Client", "Firm", "Inspector", "Date", "Shows", "Scale")
_TITLE_ROW_HEIGHT = 5.5
_TITLE_TOP = _BORDER + _TITLE_ROW_HEIGHT * (len(_TITLE_FIELDS) + 2)
#: AutoCAD holds at most 255 layouts; further sheets are in model space only.
_MAX_LAYOUTS = 250
_SCHEDULE_COLUMNS, _TAKE_OFF_COLUMNS = (0, 10, 42, 62, 84), (0, 38, 88, 102)


class _Row(NamedTuple):
    """One line of a panel."""

    cells: Sequence[str]
    #: The left edge of each cell, from that of the panel.
    offsets: Sequence[float] = (0,)
    is_underlined: bool = False
    layer: str = "SCHEDULE"
    #: The color of a sample line before the text.
    sample_color: int | None = None


def ensure_layer(drawing: Drawing, name: str, color: int) -> str:
    """Add the layer `name` unless it exists, and return the name."""
    if name not in drawing.layers:
        drawing.layers.add(name, color=color)
    return name


def add_text(
    space: BaseLayout,
    text: str,
    insert_xy: tuple[float, float],
    height: float,
    layer: str,
    *,
    is_right_aligned: bool = False,
) -> None:
    """Add a line of literal text: %%d, ^J and \\U+0041 would otherwise be control codes."""
    text = re.sub(r"[\x00-\x1f]", " ", text).replace("^", "^ ")
    text = re.sub(r"\\(?=[UuMm]\+)", r"\\U+005C", text)
    text = re.sub("%{2,}", lambda run: "%%%" * len(run[0]), text)
    entity = space.add_text(text, height=height, dxfattribs={"layer": layer, "insert": insert_xy})
    if is_right_aligned:
        entity.set_placement(insert_xy, align=TextEntityAlignment.RIGHT)


class SheetWriter:
    """Draws the sheets around the images, and gives each a paper space layout at its scale."""

    def __init__(
        self, drawing: Drawing, report_data: ReportData, legend: list[tuple[int, str]]
    ) -> None:
        self._drawing, self._report_data, self._space = drawing, report_data, drawing.modelspace()
        self._sheets: list[DrawingSheet] = []
        self._overflow: list[_Row] = []
        if report_data.summary.totals.defects:
            legend = [*legend, (colors.GREEN, "other defect")]
        standard = report_data.standard
        self._legend = _wrap_rows(f"LEGEND{f': {standard.title}' if standard else ''}")
        self._legend += [_Row([label], (12,), sample_color=color) for color, label in legend]
        for name in ("SHEET", "SCHEDULE"):
            drawing.layers.add(name, color=colors.WHITE)

    def add_image_sheet(self, sheet: DrawingSheet) -> None:
        """Draw the sheet around `sheet.frames`, with as much of their schedule as fits."""
        photos = [frame.photo for frame in sheet.frames]
        ratio = sheet.zoom * get_unit_mm(self._report_data.units)
        scale = f"1:{ratio:g} at A3" if ratio >= 1 else f"{1 / ratio:g}:1 at A3"
        if photos[0].inspection.scale is None:
            scale = "NO SCALE: drawn in pixels"
        for frame in sheet.frames:
            (left, _), (_, top) = frame.box.tolist()
            title = _format_image_title(frame.photo)
            add_text(self._space, title, (left, top + 2 * sheet.zoom), 3 * sheet.zoom, "LABELS")
        self._draw_border(sheet, ", ".join(photo.inspection.source for photo in photos), scale)
        rows = [*self._legend, *(row for photo in photos for row in _iter_schedule_rows(photo))]
        capacity = _count_rows(_TITLE_TOP)
        if len(rows) > capacity:
            self._overflow += [row for photo in photos for row in _iter_schedule_rows(photo)]
            rows[capacity - 1 :] = [_Row(["The whole schedule is on the summary sheets."])]
        self._draw_rows(sheet, _PANEL_LEFT, rows)

    def finish_drawing(self) -> None:
        """Add the summary sheets above the others, and zoom to the first sheet."""
        sheet_zoom = self._sheets[0].zoom if self._sheets else 1.0
        left = self._sheets[0].origin_xy[0] if self._sheets else 0.0
        top = max((sheet.to_drawing(*PAPER_WH)[1] for sheet in self._sheets), default=0.0)
        origin_xy = np.array([left, top + 15 * sheet_zoom])
        rows = [*self._iter_summary_rows(), *self._overflow]
        while rows:
            sheet = DrawingSheet(origin_xy, sheet_zoom)
            self._draw_border(sheet, "Summary and repair take-off", "none")
            for column, bottom in [(2, _BORDER), (1, _BORDER), (0, _TITLE_TOP)]:
                capacity = _count_rows(bottom)
                self._draw_rows(sheet, _PANEL_LEFT - column * (_COLUMN_WIDTH + 4), rows[:capacity])
                del rows[:capacity]
            origin_xy = origin_xy + np.array([1.05 * PAPER_WH[0] * sheet_zoom, 0])
        for number, sheet in enumerate(self._sheets[:_MAX_LAYOUTS], 1):
            self._add_layout(f"Sheet {number}", sheet)
        self._drawing.layouts.delete("Layout1")
        zoom.window(
            self._space, self._sheets[0].to_drawing(0, 0), self._sheets[0].to_drawing(*PAPER_WH)
        )

    def _iter_summary_rows(self) -> Iterator[_Row]:
        report_data = self._report_data
        yield _Row(["REPAIR TAKE-OFF"])
        table = quantities.build_take_off_table(report_data, by_element=True)
        yield _Row([column.heading for column in table.columns], _TAKE_OFF_COLUMNS, True)
        for row in table.rows:
            yield from _wrap_cells([get_cell_text(cell) for cell in row], _TAKE_OFF_COLUMNS)
        yield from _wrap_rows(quantities.TAKE_OFF_NOTE)
        if report_data.summary.totals.may_overlap:
            yield from _wrap_rows(survey_text.OVERLAP)
        yield from [_Row([]), _Row(["WHAT THIS DRAWING COVERS"], is_underlined=True)]
        for statement in sections.list_coverage_statements(report_data):
            yield from _wrap_rows(statement)
        lines = [survey_text.remove_command_hints(str(item)) for item in report_data.not_inspected]
        lines += [
            f"{photo.source}: not assessable"
            for photo in report_data.summary.photos
            if photo.status == "not assessable"
        ]
        if lines:
            layer = ensure_layer(self._drawing, "NOT_INSPECTED", colors.RED)
            yield from [_Row([]), _Row(["NOT INSPECTED"], is_underlined=True)]
            yield from (row._replace(layer=layer) for line in lines for row in _wrap_rows(line))

    def _draw_border(self, sheet: DrawingSheet, subject: str, scale: str) -> None:
        self._sheets.append(DrawingSheet(sheet.origin_xy, sheet.zoom))
        right, top = PAPER_WH[0] - _BORDER, PAPER_WH[1] - _BORDER
        for x in (_BORDER, _PANEL_LEFT, right):
            self._draw_line(sheet, (x, _BORDER), (x, top))
        for y in (_BORDER, top):
            self._draw_line(sheet, (_BORDER, y), (right, y))
        values = dict(self._report_data.details.list_labelled_fields())
        values |= {"Project": self._report_data.title, "Shows": subject, "Scale": scale}
        fields = [(name, values.get(name, "")) for name in _TITLE_FIELDS]
        fields += [("Sheet", str(len(self._sheets))), ("Signature", "")]
        for index, (name, value) in enumerate(fields):
            y = _TITLE_TOP - index * _TITLE_ROW_HEIGHT
            self._draw_line(sheet, (_PANEL_LEFT, y), (right, y))
            shortened = value if len(value) <= 58 else f"{value[:55]}..."
            for text, x, height in [(name, 2, _TEXT_HEIGHT), (shortened, 22, 2.5)]:
                if text:
                    insert_xy = sheet.to_drawing(_PANEL_LEFT + x, y - 4)
                    add_text(self._space, text, insert_xy, height * sheet.zoom, "SHEET")

    def _draw_line(
        self,
        sheet: DrawingSheet,
        start_xy: tuple[float, float],
        end_xy: tuple[float, float],
        color: int = colors.BYLAYER,
    ) -> None:
        ends = sheet.to_drawing(*start_xy), sheet.to_drawing(*end_xy)
        self._space.add_line(*ends, dxfattribs={"layer": "SHEET", "color": color})

    def _draw_rows(self, sheet: DrawingSheet, left: float, rows: Sequence[_Row]) -> None:
        for index, row in enumerate(rows, 1):
            x, y = left + 2, PAPER_WH[1] - _BORDER - 1 - index * _ROW_HEIGHT
            for text, offset in zip(row.cells, row.offsets, strict=False):
                if text:
                    insert_xy = sheet.to_drawing(x + offset, y)
                    add_text(self._space, text, insert_xy, _TEXT_HEIGHT * sheet.zoom, row.layer)
            if row.is_underlined:
                self._draw_line(sheet, (x, y - 1), (left + _COLUMN_WIDTH - 2, y - 1))
            if row.sample_color is not None:
                self._draw_line(sheet, (x, y + 1), (x + 9, y + 1), row.sample_color)

    def _add_layout(self, name: str, sheet: DrawingSheet) -> None:
        layout = self._drawing.layouts.new(name)
        layout.page_setup(size=PAPER_WH, margins=(0, 0, 0, 0), units="mm", scale=(1, 1))
        center_xy = PAPER_WH[0] / 2, PAPER_WH[1] / 2
        view_height = PAPER_WH[1] * sheet.zoom
        layout.add_viewport(center_xy, PAPER_WH, sheet.to_drawing(*center_xy), view_height)


def _count_rows(bottom: float) -> int:
    return int((PAPER_WH[1] - _BORDER - 3 - bottom) // _ROW_HEIGHT)


def _format_image_title(photo: GradedPhoto) -> str:
    inspection = photo.inspection
    title = ": ".join(filter(None, [inspection.element, inspection.source]))
    if inspection.scale is None:
        title += " (NO SCALE: drawn in pixels)"
    return f"{title} (NOT ASSESSABLE)" if inspection.quality.status == "not assessable" else title


def _wrap_cells(cells: Sequence[str], offsets: Sequence[float]) -> list[_Row]:
    """Break the cells of one row into as many lines as they need; TEXT entities do not wrap."""
    widths = np.diff(offsets, append=_COLUMN_WIDTH - 2) - 1
    lengths = (widths / (CHARACTER_ASPECT * _TEXT_HEIGHT)).astype(int).tolist()
    columns = [textwrap.wrap(cell, length) for cell, length in zip(cells, lengths, strict=True)]
    return [
        _Row([lines[index] if index < len(lines) else "" for lines in columns], offsets)
        for index in range(max(map(len, columns)))
    ]


def _wrap_rows(text: str, offset: float = 0) -> list[_Row]:
    return _wrap_cells([text], (offset,))


def _iter_schedule_rows(photo: GradedPhoto) -> Iterator[_Row]:
    units, indent = photo.units, _SCHEDULE_COLUMNS[1]
    yield from [_Row([]), *_wrap_rows(f"SCHEDULE: {photo.inspection.source}")]
    if photo.graded_cracks:
        yield _Row(
            ["No.", "Governing width", "Typical", "Length", "Grade"], _SCHEDULE_COLUMNS, True
        )
    for graded in photo.graded_cracks:
        crack = graded.crack
        cells = [
            str(crack.crack_id),
            formatting.format_crack_width(crack, units),
            formatting.format_typical_width(crack, units),
            formatting.format_length(crack.length_mm, crack.length_px, units),
            crack_text.format_grade(graded),
        ]
        yield from _wrap_cells(cells, _SCHEDULE_COLUMNS)
        yield from _wrap_rows(" ".join(crack_text.list_schedule_remarks(graded, units)), indent)
    if photo.inspection.defects:
        yield _Row(["No.", "Defect", "", "Area", "Condition state"], _SCHEDULE_COLUMNS, True)
    for defect in photo.inspection.defects:
        kind = crack_text.format_defect_kind(defect.kind)
        area = formatting.format_area(defect.area_mm2, defect.area_px2, units)
        cells = [f"D{defect.region_id}", kind, "", area, defect.condition_state]
        yield from _wrap_cells(cells, _SCHEDULE_COLUMNS)
        attribution = formatting.format_attribution(defect.attribution)
        yield from _wrap_rows(f"Outlined {attribution}. {defect.text}", indent)

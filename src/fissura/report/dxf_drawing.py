"""A CAD drawing to issue: each image's cracks at true size, on a sheet with their schedule."""

import math
import re
from io import BytesIO
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from ezdxf import colors, units
from ezdxf.document import Drawing
from ezdxf.filemanagement import new
from PIL import Image

from fissura.measure.crack_arrays import concatenate_points
from fissura.measure.focus import get_focus_xy
from fissura.measure.grading.grades import UNGRADED
from fissura.report import crack_text, formatting, palette
from fissura.report.data import ReportData
from fissura.report.dxf_layout import (
    MAPS_DIRECTORY,
    VIEW_XYWH,
    DrawingFrame,
    DrawingSheet,
    arrange_sheets,
    get_unit_mm,
)
from fissura.report.dxf_sheets import CHARACTER_ASPECT, SheetWriter, add_text, ensure_layer
from fissura.report.graded import GradedCrack
from fissura.report.summary import list_grade_levels
from fissura.survey.previews import OVERVIEW, Preview, decode_jpeg, encode_jpeg

_APP = "FISSURA"
_TOLERANCE_PX = 0.5
_NO_SCALE = "NO_SCALE_PIXELS"
#: AutoCAD color indices from fine to wide, which show on black and on paper.
_GRADE_COLORS = (150, 94, 40, 30, colors.RED)
_OVERRIDE_COLOR = 202
#: On paper, in millimeters.
_MAX_LABEL_HEIGHT, _CRACK_LINE_WEIGHT = 2.0, 35
#: The column and row of a cell of the grid on which labels lie.
_Cell = tuple[int, int]
_LABEL_ROW_OFFSETS = (2, -2, 1, 3, -3, 4, -4, 5, -5, 6, -6, 7, -7, 8, -8)


def write_dxf(report_data: ReportData, path: Path) -> None:
    """Write the drawing, in millimeters or inches."""
    drawing_units = units.IN if report_data.units == "us" else units.MM
    has_scale = report_data.summary.totals.photos_with_scale
    drawing = new("R2010", units=drawing_units if has_scale else 0)
    drawing.appids.add(_APP)
    drawing.styles.get("Standard").dxf.font = "arial.ttf"
    drawing.layers.add("PHOTO_FRAMES", color=colors.GRAY)
    drawing.layers.add("LABELS", color=colors.WHITE)
    layers, legend = _add_grade_layers(drawing, report_data)
    writer = SheetWriter(drawing, report_data, legend)
    for sheet in arrange_sheets(report_data):
        labels = _LabelWriter(drawing, sheet)
        for frame in sheet.frames:
            _draw_map(drawing, report_data, frame)
            _draw_regions(drawing, frame, labels)
            for graded in frame.photo.graded_cracks:
                _draw_crack(drawing, frame, graded, layers)
                labels.add_label(_format_label(frame, graded), frame, get_focus_xy(graded.crack))
        writer.add_image_sheet(sheet)
    writer.finish_drawing()
    if _NO_SCALE in drawing.layers:
        report_data.warnings.append(
            f"Photos without a scale are drawn in pixels, on the DXF layer {_NO_SCALE}."
        )
    drawing.saveas(path)


def write_maps(report_data: ReportData, directory: Path) -> None:
    """Write the rectified images of maps, which a DXF file can refer to but not hold."""
    directory.mkdir()
    for frame in (frame for sheet in arrange_sheets(report_data) for frame in sheet.frames):
        if preview := _read_map_preview(report_data, frame):
            rgb = decode_jpeg(preview.jpeg)
            size_wh, step = _compute_map_grid(frame, preview)
            (left, _), (_, top) = frame.box
            x, y = np.divide(preview.box_xywh[2:], rgb.shape[1::-1])
            to_pixels = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
            to_sheet = np.array([[step, 0, left + step / 2], [0, -step, top - step / 2], [0, 0, 1]])
            warp = np.linalg.inv(to_sheet) @ frame.matrix @ to_pixels
            upright = cv2.warpPerspective(rgb, warp, size_wh)
            (directory / f"{frame.photo.number}.jpg").write_bytes(encode_jpeg(upright, 90))


def _read_map_preview(report_data: ReportData, frame: DrawingFrame) -> Preview | None:
    is_map = frame.photo.inspection.kind != "photo" and len(frame.outline) == 4
    return report_data.read_previews(frame.photo).get(OVERVIEW) if is_map else None


def _compute_map_grid(frame: DrawingFrame, preview: Preview) -> tuple[tuple[int, int], float]:
    """Return the size in pixels of a map aligned to the axes, and the size of its pixels."""
    size = np.ptp(frame.box, axis=0)
    with Image.open(BytesIO(preview.jpeg)) as image:
        step = float(size.max()) / max(image.size)
    columns, rows = np.maximum(np.rint(size / step), 1).astype(int).tolist()
    return (columns, rows), step


def _draw_map(drawing: Drawing, report_data: ReportData, frame: DrawingFrame) -> None:
    if preview := _read_map_preview(report_data, frame):
        size_wh, step = _compute_map_grid(frame, preview)
        name = f"{MAPS_DIRECTORY}/{frame.photo.number}.jpg"
        (left, _), (_, top) = frame.box.tolist()
        drawing.modelspace().add_image(
            drawing.add_image_def(name, size_wh, name=f"map {frame.photo.number}"),
            insert=(left, top - step * size_wh[1]),
            size_in_units=(step * size_wh[0], step * size_wh[1]),
            dxfattribs={"layer": ensure_layer(drawing, "MAPS", colors.GRAY)},
        )


def _add_grade_layers(
    drawing: Drawing, report_data: ReportData
) -> tuple[dict[int, str], list[tuple[int, str]]]:
    """Add a layer per grade. Return their names by level, and the legend's colors and labels."""
    standard = report_data.standard
    if standard is None:
        drawing.layers.add("CRACKS", color=colors.RED, lineweight=_CRACK_LINE_WEIGHT)
        return {UNGRADED: "CRACKS"}, [(colors.RED, "crack")]
    labels = palette.WidthPalette.from_standard(standard, True, report_data.units).labels
    layers, legend = {}, []
    for level in list_grade_levels(standard):
        words = re.sub(r"\W+", "_", standard.format_grade_name(level)[:80].upper())
        name = f"CRACKS_{words.strip('_')}"
        while name in drawing.layers:
            name += "_"
        color = colors.MAGENTA if level == UNGRADED else _OVERRIDE_COLOR
        if 0 <= level < len(standard.grades):
            color = _GRADE_COLORS[round(level / (len(standard.grades) - 1) * 4)]
        drawing.layers.add(name, color=color, lineweight=_CRACK_LINE_WEIGHT)
        layers[level] = name
        legend.append((color, labels[level]))
    return layers, legend


def _draw_crack(
    drawing: Drawing, frame: DrawingFrame, graded: GradedCrack, layers: dict[int, str]
) -> None:
    """Draw one simplified polyline per branch, on the layer of the crack's grade."""
    scale, layer = graded.inspection.scale, layers[graded.level]
    tolerance = _TOLERANCE_PX
    if scale is None:
        layer = ensure_layer(drawing, _NO_SCALE, colors.MAGENTA)
    else:
        tolerance *= scale.mm_per_px / get_unit_mm(frame.photo.units)
    for branch in graded.crack.branches:
        points_xy = frame.to_drawing(branch.points_xy)
        # Relative to the first point, since float32 cannot hold georeferenced coordinates.
        points_xy = palette.simplify_polyline(points_xy - points_xy[0], tolerance) + points_xy[0]
        line = drawing.modelspace().add_lwpolyline(
            points_xy.tolist(), format="xy", dxfattribs={"layer": layer}
        )
        line.set_xdata(_APP, [(1071, frame.photo.number), (1071, graded.crack.crack_id)])


def _format_label(frame: DrawingFrame, graded: GradedCrack) -> str:
    crack, report_units = graded.crack, frame.photo.units
    parts = [
        formatting.format_crack_width(crack, report_units),
        formatting.format_length(crack.length_mm, crack.length_px, report_units),
    ]
    if graded.grading:
        parts.append(graded.grading.name)
    return f"{crack.crack_id}: {', '.join(parts)}{' (review)' if graded.needs_review else ''}"


def _draw_regions(drawing: Drawing, frame: DrawingFrame, labels: "_LabelWriter") -> None:
    """Draw the image's frame, defects, notes and uninspected regions."""
    space, inspection = drawing.modelspace(), frame.photo.inspection
    if len(corners := frame.outline.tolist()) == 4:
        for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
            space.add_line(start, end, dxfattribs={"layer": "PHOTO_FRAMES"})
    regions = [("NOT_SEEN", colors.RED, outline, "not seen") for outline in inspection.unseen_xy]
    for region in inspection.ignored_regions:
        label = f"X{region.region_id}: not inspected"
        regions.append(("NOT_INSPECTED", colors.RED, region.outline_xy, label))
    for defect in inspection.defects:
        area = formatting.format_area(defect.area_mm2, defect.area_px2, frame.photo.units)
        kind = crack_text.format_defect_kind(defect.kind)
        label = f"D{defect.region_id}: {kind}, {area}, {defect.condition_state}"
        regions.append(("OTHER_DEFECTS", colors.GREEN, defect.outline_xy, label))
    for layer, color, outline_xy, label in regions:
        attributes = {"layer": ensure_layer(drawing, layer, color)}
        points_xy = frame.to_drawing(np.array(outline_xy)).tolist()
        space.add_lwpolyline(points_xy, format="xy", close=True, dxfattribs=attributes)
        labels.add_label(label, frame, outline_xy[0])
    for note in inspection.annotations:
        layer = ensure_layer(drawing, "OTHER_DEFECTS", colors.GREEN)
        labels.add_label(formatting.format_note(note), frame, note.at_xy, layer)


class _LabelWriter:
    """Places labels with leaders on one sheet, each on the nearest free cells of a grid."""

    def __init__(self, drawing: Drawing, sheet: DrawingSheet) -> None:
        self._drawing, self._sheet = drawing, sheet
        count = sum(len(frame.photo.graded_cracks) for frame in sheet.frames)
        area_mm2 = sum(np.ptp(frame.box, axis=0).prod() for frame in sheet.frames) / sheet.zoom**2
        height_mm = np.clip(math.sqrt(area_mm2 / max(count, 1) / 100), 0.2, _MAX_LABEL_HEIGHT)
        self._height = float(height_mm) * sheet.zoom
        self._cell_size = 1.6 * self._height
        self._label_cells: set[_Cell] = set()
        self._crack_cells: set[_Cell] = set()
        for frame in sheet.frames:
            if cracks := [graded.crack for graded in frame.photo.graded_cracks]:
                cells = self._to_cells(frame.to_drawing(concatenate_points(*cracks)))
                is_new = np.diff(cells, axis=0, prepend=cells[:1] - 1).any(axis=1)
                self._crack_cells.update(map(tuple, cells[is_new].tolist()))

    def _to_cells(self, points_xy: np.ndarray) -> np.ndarray:
        return np.floor(points_xy / self._cell_size).astype(int)

    def _find_free_cells(self, anchor_xy: np.ndarray, cell_count: int) -> list[_Cell]:
        """Return the nearest row of cells in the view that covers the fewest labels and cracks."""
        column, row = self._to_cells(anchor_xy).tolist()
        left_mm, _, width_mm, _ = VIEW_XYWH
        view_x = [self._sheet.to_drawing(x_mm, 0)[0] for x_mm in (left_mm, left_mm + width_mm)]
        first_column, last_column = self._to_cells(np.array(view_x)).tolist()
        best_cost, best_cells = (math.inf, 0, 0), []
        for offset, start in product(_LABEL_ROW_OFFSETS, (column + 2, column - 1 - cell_count)):
            cells = [(start + index, row + offset) for index in range(cell_count)]
            cost = (
                start < first_column or start + cell_count > last_column,
                len(self._label_cells.intersection(cells)),
                len(self._crack_cells.intersection(cells)),
            )
            if cost < best_cost:
                best_cost, best_cells = cost, cells
            if not any(cost):
                break
        return best_cells

    def add_label(
        self, text: str, frame: DrawingFrame, point_xy: tuple[float, float], layer: str = "LABELS"
    ) -> None:
        anchor_xy = frame.to_drawing(np.array([point_xy]))[0]
        cell_count = math.ceil(len(text) * CHARACTER_ASPECT * self._height / self._cell_size)
        cells = self._find_free_cells(anchor_xy, cell_count)
        self._label_cells.update(cells)
        x, y = np.multiply(cells[0], self._cell_size).tolist()
        if is_leftward := bool(x < anchor_xy[0]):
            x += cell_count * self._cell_size
        space = self._drawing.modelspace()
        space.add_line(anchor_xy.tolist(), (x, y), dxfattribs={"layer": layer})
        add_text(space, text, (x, y), self._height, layer, is_right_aligned=is_leftward)

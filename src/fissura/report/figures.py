"""Build the figures of a report: overviews, close-ups with measured edges, and width profiles."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fissura.measure.crack_arrays import GAP, concatenate_points, mark_branch_gaps, split_by_label
from fissura.report import palette
from fissura.report.content import TEXT_COLORS, Figure, FigureStroke, Label, Text
from fissura.report.graded import GradedCrack, GradedPhoto
from fissura.report.palette import WidthPalette
from fissura.report.photo_files import get_preview_filename
from fissura.results.decisions import XY, Defect
from fissura.survey.previews import OVERVIEW, Preview, compute_centered_box

EDGE_COLOR, DEFECT_COLOR = "#00f0ff", "#3dff6e"
_UNSEEN_COLOR, _IGNORED_COLOR, _NOTE_COLOR, _WHITE = "#ff1744", "#000000", "#ffe21a", "#ffffff"
#: A printed close-up is small, so it shows this many pixels, or widths, for its edges to be apart.
_MIN_CLOSE_UP_PX, _CLOSE_UP_WIDTHS = 36, 10
_MAX_STRIP_ASPECT, _MAX_STRIP_COUNT = 5, 24
_CHART_WIDTH, _CHART_HEIGHT, _CHART_MARGIN = 400, 44, 3


class PhotoFigures:
    """Builds the figures of one image from its stored `previews`."""

    def __init__(self, photo: GradedPhoto, previews: dict[int, Preview]) -> None:
        self.photo = photo
        self.previews = previews
        has_scale = photo.inspection.scale is not None
        self.palette = WidthPalette.from_standard(photo.standard, has_scale, photo.units)

    def build_overview(self, *, with_doubtful: bool = False) -> Figure:
        """Return the whole image with its cracks, defects, notes and uninspected regions."""
        inspection = self.photo.inspection
        height, width = size_hw = inspection.size_hw
        tolerance_px = max(0.4, palette.compute_label_height(size_hw) / 40)
        strokes = [_build_polygon(outline, _UNSEEN_COLOR) for outline in inspection.unseen_xy]
        labels = [Label(f"N{n.note_id}", n.at_xy, _NOTE_COLOR) for n in inspection.annotations]
        for region in inspection.ignored_regions:
            strokes.append(_build_polygon(region.outline_xy, _IGNORED_COLOR, is_dashed=True))
            labels.append(Label(f"X{region.region_id}", _find_top_vertex(region.outline_xy)))
        for defect in inspection.defects:
            strokes.append(_build_polygon(defect.outline_xy, DEFECT_COLOR))
            top_xy = _find_top_vertex(defect.outline_xy)
            labels.append(Label(f"D{defect.region_id}", top_xy, DEFECT_COLOR))
        for graded in self.photo.doubtful if with_doubtful else ():
            for branch in graded.crack.branches:
                points_xy = palette.simplify_polyline(branch.points_xy, tolerance_px)
                strokes.append(FigureStroke(points_xy, _WHITE, is_dashed=True, key=graded.key))
        for graded in self.photo.graded_cracks:
            runs = palette.split_by_width_color(graded.crack, tolerance_px, self.palette)
            is_ungraded = self.palette.standard is not None and not graded.is_counted
            strokes += [
                FigureStroke(
                    points_xy, self.palette.colors[-1 if is_ungraded else index], key=graded.key
                )
                for index, points_xy in runs
            ]
        for graded in self.photo.graded_cracks[: _get_max_label_count(self.photo)]:
            center_xy = palette.compute_label_position(graded.crack, size_hw)
            labels.append(Label(str(graded.crack.crack_id), center_xy, key=graded.key))
        figure = self._build_figure(OVERVIEW, (0, 0, width, height), inspection.source)
        scale_bar = self._compute_image_scale_bar(min(width, 2 * height) / 4)
        return replace(figure, strokes=strokes, labels=labels, scale_bar=scale_bar)

    def build_legend(self) -> list[Text]:
        """Return the meaning of each color that `build_overview` can draw for this image."""
        inspection = self.photo.inspection
        entries = list(zip(self.palette.colors, self.palette.labels, strict=True))
        if not self.photo.graded_cracks:
            entries = []
        for is_drawn, color, label in [
            (inspection.defects, DEFECT_COLOR, "other defect"),
            (inspection.ignored_regions, _IGNORED_COLOR, "not inspected (dashed)"),
            (inspection.unseen_xy, _UNSEEN_COLOR, "not seen (outline)"),
        ]:
            if is_drawn:
                entries.append((color, label))
        return [Text(label, "muted", swatch=color) for color, label in entries]

    def build_close_up(self, graded: GradedCrack) -> Figure | None:
        """Return the governing point with the measured edges; None without a stored close-up."""
        # Imports SciPy, which formats without figures do not need.
        from fissura.survey.evidence import build_width_evidence

        crack_id = graded.crack.crack_id
        if crack_id not in self.previews:
            return None
        evidence = build_width_evidence(graded.crack, self.photo.inspection)
        edges_xy = evidence.edges_xy
        if (decision := graded.crack.width_decision) and decision.method == "gauge":
            # A gauge reading has no edges in the image. Those measured at its point are shown.
            measured = build_width_evidence(graded.measured, self.photo.inspection)
            is_same_point = math.dist(measured.point_xy, evidence.point_xy) < 2
            edges_xy = measured.edges_xy if is_same_point else edges_xy[:, :0]
        box_xywh, size_hw = evidence.box_xywh, self.photo.inspection.size_hw
        if edges_xy.size:
            width_px = np.linalg.norm(edges_xy[0] - edges_xy[1], axis=1).max()
            side_px = min(max(_MIN_CLOSE_UP_PX, _CLOSE_UP_WIDTHS * width_px), box_xywh[2])
            box_xywh = compute_centered_box(evidence.point_xy, side_px, size_hw)
        box_xywh = _fit_box_inside(box_xywh, self.previews[crack_id].box_xywh)
        return replace(
            self._build_figure(crack_id, box_xywh, f"Measured edges of crack {crack_id}"),
            strokes=[FigureStroke(edge, EDGE_COLOR, 0.5) for edge in edges_xy if len(edge) > 1],
            scale_bar=palette.compute_scale_bar(
                evidence.mm_per_px, box_xywh[2] / 2.5, self.photo.units
            ),
        )

    def build_context(self, graded: GradedCrack, close_up: Figure) -> Figure:
        """Return the surroundings of `close_up`, whose window is outlined."""
        crack_id = graded.crack.crack_id
        x, y, width, height = close_up.box_xywh
        corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
        box_xywh = self.previews[crack_id].box_xywh
        figure = self._build_figure(crack_id, box_xywh, f"Surroundings of crack {crack_id}")
        return replace(figure, strokes=[_build_polygon(corners, _WHITE)._replace(width_pt=0.5)])

    def build_defect_view(self, defect: Defect) -> Figure:
        """Return the window of the overview around `defect`, with its outline."""
        low_xy, high_xy = np.min(defect.outline_xy, axis=0), np.max(defect.outline_xy, axis=0)
        side_px = max(1.3 * np.max((high_xy - low_xy) * (1, 4 / 3)), 64)
        center_xy = tuple(((low_xy + high_xy) / 2).tolist())
        box_xywh = compute_centered_box(center_xy, float(side_px), self.photo.inspection.size_hw)
        return replace(
            self._build_figure(OVERVIEW, box_xywh, f"Defect D{defect.region_id}"),
            strokes=[_build_polygon(defect.outline_xy, DEFECT_COLOR)],
            scale_bar=self._compute_image_scale_bar(box_xywh[2] / 3),
        )

    def build_width_profile(self, graded: GradedCrack) -> Figure | None:
        """Return a chart of the width along the branches, from 0 to the governing width."""
        crack = graded.crack
        widths, unit = palette.get_local_widths(crack)
        max_width = crack.width_max_mm if unit == "mm" else crack.width_max_px
        if not crack.has_measured_width or not max_width:
            return None

        def to_chart_y(width: np.ndarray | float) -> np.ndarray:
            return np.asarray(
                _CHART_HEIGHT - 1 - (_CHART_HEIGHT - _CHART_MARGIN) * width / max_width
            )

        strokes = []
        for limit, color in zip(self.palette.limits, self.palette.colors[1:], strict=False):
            if self.palette.standard and limit <= max_width:
                limit_xy = np.array([[0, to_chart_y(limit)], [_CHART_WIDTH, to_chart_y(limit)]])
                strokes.append(FigureStroke(limit_xy, color, 0.6, is_dashed=True))
        steps = np.hypot(*np.diff(concatenate_points(crack), axis=0).T)
        steps[mark_branch_gaps(crack.branches, np.zeros(len(steps), int)) == GAP] = 0
        along = np.concatenate([[0], np.cumsum(steps)])
        # Max pooling, so that downsampling never hides the maximum.
        starts = np.arange(0, len(along), max(1, 2 * len(along) // _CHART_WIDTH))
        pooled = np.fmax.reduceat(widths, starts)
        xs = along[starts] / (along[-1] or 1) * (_CHART_WIDTH - 1)
        step_labels = np.where(np.isfinite(pooled[1:] + pooled[:-1]), 0, GAP)
        for _, run in split_by_label(np.column_stack([xs, to_chart_y(pooled)]), step_labels):
            strokes.append(FigureStroke(run, TEXT_COLORS["normal"], 0.6))
        description = f"Width along crack {crack.crack_id}"
        box_xywh = 0, 0, _CHART_WIDTH, _CHART_HEIGHT
        return Figure(box_xywh, description, background="#f1f3f6", strokes=strokes)

    def _build_figure(
        self, key: int, box_xywh: tuple[int, int, int, int], description: str
    ) -> Figure:
        filename = get_preview_filename(self.photo.stored.photo_id, key)
        return Figure(box_xywh, description, self.previews.get(key), filename)

    def _compute_image_scale_bar(self, max_length_px: float) -> tuple[float, str] | None:
        """Return a bar for the whole image, which names where it holds if the scale varies."""
        scale, (height, width) = self.photo.inspection.scale, self.photo.inspection.size_hw
        mm_per_px, location = scale.mm_per_px if scale else None, ""
        if scale and not scale.is_uniform:
            location = " at the centre"
            if scale.source == "marker":
                location = " at the marker"
            else:
                ends_mm = scale.to_mm(np.array([[0.0, 0], [1, 0]]) + np.array([width, height]) / 2)
                mm_per_px = float(np.hypot(*(ends_mm[1] - ends_mm[0])))
        length_px, label = palette.compute_scale_bar(mm_per_px, max_length_px, self.photo.units)
        return length_px, label + location


def split_into_strips(figure: Figure) -> list[Figure]:
    """Cut an elongated figure into strips that a page can show one below another."""
    x, y, width, height = figure.box_xywh
    count = min(math.ceil(figure.aspect / _MAX_STRIP_ASPECT), _MAX_STRIP_COUNT)
    if count == 1:
        return [figure]
    strip_width, strips = math.ceil(width / count), []
    for left in np.linspace(x, x + width - strip_width, count).astype(int).tolist():
        strokes = [
            stroke
            for stroke in figure.strokes
            if stroke.points_xy[:, 0].max() >= left
            and stroke.points_xy[:, 0].min() <= left + strip_width
        ]
        box_xywh = left, y, strip_width, height
        strips.append(replace(figure, box_xywh=box_xywh, strokes=strokes))
    return strips


def _get_max_label_count(photo: GradedPhoto) -> int:
    return 96 if photo.needs_large_layout else 24


def _build_polygon(
    outline_xy: Sequence[XY], color: str, *, is_dashed: bool = False
) -> FigureStroke:
    return FigureStroke(np.array([*outline_xy, outline_xy[0]], float), color, is_dashed=is_dashed)


def _find_top_vertex(outline_xy: Sequence[XY]) -> XY:
    return min(outline_xy, key=lambda point_xy: point_xy[1])


def _fit_box_inside(
    box_xywh: tuple[int, int, int, int], bounds_xywh: tuple[int, int, int, int]
) -> tuple[int, int, int, int]:
    width, height = min(box_xywh[2], bounds_xywh[2]), min(box_xywh[3], bounds_xywh[3])
    x = min(max(box_xywh[0], bounds_xywh[0]), bounds_xywh[0] + bounds_xywh[2] - width)
    y = min(max(box_xywh[1], bounds_xywh[1]), bounds_xywh[1] + bounds_xywh[3] - height)
    return x, y, width, height

"""Response bodies for photos and cracks. Points are pixels, x right and y down."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from fissura.measure.decided_width import convert_caliper_to_mm
from fissura.measure.focus import get_focus_xy
from fissura.measure.grading.grades import Grading
from fissura.report import formatting, palette
from fissura.results import Crack, Inspection, Note, Quality, Scale
from fissura.results.crack import CrackType, Review, StretchClass, WidthKind
from fissura.results.decisions import (
    XY,
    Attribution,
    Caliper,
    Defect,
    ExcludedStretch,
    GradeDecision,
    IgnoredRegion,
    WidthDecision,
)
from fissura.results.inspection import Kind
from fissura.survey.counting import is_counted
from fissura.survey.details import SurveyDetails
from fissura.survey.edits.log import CRACK_GROUPS, CrackGroup
from fissura.survey.evidence import build_width_evidence
from fissura.survey.ranks import Rank

_TOLERANCE_PX = 0.4


class PhotoListItem(BaseModel):
    """A photo in the list."""

    photo_id: int
    source: str
    cracks: int
    doubtful: int
    widest: str
    status: str
    edited: bool
    reviewed: bool
    removed: bool
    element: str
    mm_per_px: float | None
    unconfirmed: int = Field(description="Unreviewed cracks of low confidence; not in `widest`.")
    defects: int


class EvidenceView(BaseModel):
    """What a close-up of a governing point shows."""

    point_xy: XY
    edges_xy: list[list[XY]] = Field(description="The two measured edges, as polylines.")
    mm_per_px: float | None = Field(description="Across the crack there, for a scale bar.")
    box_xywh: tuple[int, int, int, int]
    url: str = Field(description="A JPEG of `box_xywh`.")


class CrackView(BaseModel):
    """Widths are null where unknown, and millimetres are null without a scale.

    `width_max_*`, the interval and `grade` are the governing values: a reviewer's, if any.
    """

    crack_id: int
    group: CrackGroup
    review: Review
    attribution: Attribution | None
    type: CrackType
    confidence: float
    is_unconfirmed: bool
    width_kind: WidthKind
    length_px: float
    width_mean_px: float | None
    width_max_px: float | None
    length_mm: float | None
    width_mean_mm: float | None
    width_max_mm: float | None
    width_low_mm: float | None
    width_high_mm: float | None
    gauge_mm: float | None
    note: str
    best_view: str
    grade: str | None
    measured_grade: str | None = Field(description="Before any decision; null if there is none.")
    width_decision: WidthDecision | None
    grade_decision: GradeDecision | None
    excluded_stretches: list[ExcludedStretch]
    excluded_class: StretchClass | None = Field(description="Of a wider stretch that was left out.")
    excluded_xy: XY | None
    focus_xy: XY = Field(description="Its governing point, or else its middle.")
    box_xyxy: tuple[float, float, float, float]
    lines: list[tuple[int, list[float]]] = Field(
        description="Stretches of one color: an index into the legend, then x, y, x, y..."
    )
    words: dict[str, str] = Field(description="Its values, formatted as in the report.")


class InspectionView(BaseModel):
    source: str
    kind: Kind
    size_hw: tuple[int, int]
    scale: Scale | None
    quality: Quality
    verdict: str
    remarks: list[str]
    legend: list[tuple[str, str]]
    cracks: list[CrackView] = Field(
        description="Cracks, worst first; then doubtful; then rejected."
    )
    crack_ids: list[int] = Field(description="Of all cracks, also where `cracks` has only changes.")
    annotations: list[Note]
    unseen_xy: list[list[XY]]
    element: str
    notes: str
    defects: list[Defect]
    ignored_regions: list[IgnoredRegion]


class PhotoView(InspectionView):
    photo_id: int
    row: PhotoListItem
    last_edit: int = Field(description="Send this as `after` with the next edit.")
    can_undo: str | None = Field(description="The action that `undo` would revert.")
    can_redo: str | None
    own_scale: bool = Field(description="The scale was set or cleared in review.")
    edited_at: str | None
    reviewed_at: str | None
    check_attribution: Attribution | None
    scale_attribution: Attribution | None


class LinkView(BaseModel):
    points_xy: list[XY]
    length_px: float
    length_text: str


class CaliperView(BaseModel):
    edges_xy: tuple[XY, XY]
    width_px: float
    width_mm: float | None
    text: str


@dataclass(frozen=True)
class ViewBuilder:
    """Builds the views of one image, with a survey's standard and units."""

    inspection: Inspection
    details: SurveyDetails

    @property
    def _palette(self) -> palette.WidthPalette:
        has_scale = self.inspection.scale is not None
        return palette.WidthPalette.from_standard(
            self.details.standard, has_scale, self.details.units
        )

    def build_inspection_view(self, previous: Inspection | None = None) -> InspectionView:
        """Return the view of all cracks, or of those that differ from `previous`."""
        inspection = self.inspection
        # Replaying one more edit returns each unchanged crack as the same object.
        unchanged = set(_iter_cracks(previous)) if previous else set()
        cracks = list(_iter_cracks(inspection))
        return InspectionView(
            **{name: value for name, value in vars(inspection).items() if name != "cracks"},
            verdict=formatting.format_verdict(inspection, self.details.units),
            legend=list(zip(self._palette.colors, self._palette.labels, strict=True)),
            cracks=self.build_crack_views([entry for entry in cracks if entry not in unchanged]),
            crack_ids=[crack.crack_id for crack, _ in cracks],
        )

    def build_crack_views(self, entries: Sequence[tuple[Crack, CrackGroup]]) -> list[CrackView]:
        cracks = [crack for crack, _ in entries]
        crack_runs = palette.split_cracks_by_width_color(cracks, _TOLERANCE_PX, self._palette)
        return [
            self._build_crack_view(crack, group, runs)
            for (crack, group), runs in zip(entries, crack_runs, strict=True)
        ]

    def _build_crack_view(
        self, crack: Crack, group: CrackGroup, runs: list[tuple[int, np.ndarray]]
    ) -> CrackView:
        is_graded = group == "cracks" and is_counted(self.inspection, crack)
        standard, measured = self.details.standard if is_graded else None, crack.measured
        return CrackView(
            **vars(crack),
            group=group,
            is_unconfirmed=crack.is_unconfirmed,
            grade=_format_grading(standard.grade(crack) if standard else None),
            measured_grade=_format_grading(
                standard.grade(measured) if standard and measured else None
            ),
            focus_xy=get_focus_xy(crack),
            box_xyxy=crack.box_xyxy,
            lines=[(index, points_xy.round(1).ravel().tolist()) for index, points_xy in runs],
            words=self._format_crack_values(crack),
        )

    def build_link_view(self, link: Crack) -> LinkView:
        return LinkView(
            points_xy=link.branches[0].points_xy.round(1).tolist(),
            length_px=link.length_px,
            length_text=formatting.format_length(
                link.length_mm, link.length_px, self.details.units
            ),
        )

    def build_caliper_view(self, caliper: Caliper) -> CaliperView:
        widths_mm = convert_caliper_to_mm(caliper, self.inspection.scale)
        width_mm = None if widths_mm is None else float(widths_mm[0])
        return CaliperView(
            edges_xy=caliper.edges_xy,
            width_px=caliper.width_px,
            width_mm=width_mm,
            text=formatting.format_width(width_mm, caliper.width_px, self.details.units),
        )

    def build_evidence_view(self, photo_id: int, crack: Crack) -> EvidenceView:
        evidence = build_width_evidence(crack, self.inspection)
        return EvidenceView(
            point_xy=evidence.point_xy,
            edges_xy=evidence.edges_xy.round(2).tolist(),
            mm_per_px=evidence.mm_per_px,
            box_xywh=evidence.box_xywh,
            url="/api/photos/{}/windows/{}/{}/{}/{}.jpg".format(photo_id, *evidence.box_xywh),
        )

    def _format_crack_values(self, crack: Crack) -> dict[str, str]:
        mean = formatting.EMPTY_CELL
        if crack.has_measured_width:
            mean = formatting.format_width(
                crack.width_mean_mm, crack.width_mean_px, self.details.units
            )
        excluded = formatting.format_width(
            crack.excluded_width_mm, crack.excluded_width_px, self.details.units
        )
        return {
            "width": formatting.format_crack_width(crack, self.details.units),
            "measured": formatting.format_crack_width(crack.measured, self.details.units)
            if crack.measured
            else "",
            "interval": formatting.format_width_interval(crack, self.details.units),
            "mean": mean,
            "typical": formatting.format_typical_width(crack, self.details.units),
            "excluded": f"{crack.excluded_class}, {excluded}" if crack.excluded_class else "",
            "length": formatting.format_length(
                crack.length_mm, crack.length_px, self.details.units
            ),
        }


def build_list_item(rank: Rank, details: SurveyDetails) -> PhotoListItem:
    mm, px = (rank.widest if rank.widest_unit == unit else None for unit in ("mm", "px"))
    widest = formatting.format_width(mm, px, details.units) if rank.widest else ""
    return PhotoListItem.model_validate(rank._asdict() | {"widest": widest})


def _iter_cracks(inspection: Inspection) -> Iterator[tuple[Crack, CrackGroup]]:
    return ((crack, group) for group in CRACK_GROUPS for crack in getattr(inspection, group))


def _format_grading(grading: Grading | None) -> str | None:
    if grading is None:
        return None
    return f"{grading.name}, could be {grading.best}" if grading.spans_grades else grading.name

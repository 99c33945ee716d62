"""The columns of the crack, photo and element tables, for every format that has them."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from fissura.measure.focus import get_focus_xy
from fissura.measure.grading.grades import Standard
from fissura.report import formatting
from fissura.report.data import ReportData
from fissura.report.graded import GradedCrack, GradedPhoto
from fissura.report.summary import Totals, compute_photo_totals, list_grade_levels
from fissura.results import Inspection
from fissura.results.decisions import Defect

Value = str | int | float | bool | None
Row = dict[str, Value]
Columns = dict[str, Callable[[Any], Any]]

_DECIMALS = {"_px": 2, "_px2": 1, "_mm": 3, "_mm2": 2, "_deg": 1, "mm_per_px": 6, "itude": 7}
_DECIMALS |= {"place_x": 8, "place_y": 8, "_3d": 4, "length_m": 4, "area_m2": 6}


@dataclass(frozen=True)
class Table:
    """Each column is a name and a function of the row's subject. None is an empty cell."""

    columns: Columns

    def build_row(self, subject: Any) -> Row:
        return {name: _to_cell_value(name, get(subject)) for name, get in self.columns.items()}


def _to_cell_value(name: str, value: Any) -> Value:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return round(value, _get_decimal_count(name))


@cache
def _get_decimal_count(name: str) -> int:
    matches = (count for suffix, count in reversed(_DECIMALS.items()) if name.endswith(suffix))
    return next(matches, 3)


def build_field_columns(owner: str, names: str) -> Columns:
    """Return a column for each of the space-separated attributes `names` of `subject.owner`."""
    return {name: attrgetter(f"{owner}.{name}") for name in names.split()}


def _build_length_columns(standard: Standard | None, get: Callable[[Any, int], Any]) -> Columns:
    def bind_level(level: int) -> Callable[[Any], Any]:
        return lambda subject: get(subject, level)

    return {
        f"length_mm[{standard.format_grade_name(level)}]": bind_level(level)
        for level in list_grade_levels(standard)
        if standard
    }


def _get_component(values: tuple[float, float] | None, index: int) -> float | None:
    return None if values is None else values[index]


def _get_grade_name(graded_crack: GradedCrack) -> str | None:
    if graded_crack.standard is None or graded_crack.grading is None:
        return None
    if graded_crack.grading.is_override:
        return graded_crack.grading.name
    return graded_crack.standard.format_grade_name(graded_crack.grading.level)


def _build_optional_column(path: str) -> Callable[[Any], Any]:
    """Return a column of the dotted attribute `path`, empty where a part of it is None."""

    def get_value(subject: Any) -> Any:
        for name in path.split("."):
            subject = None if subject is None else getattr(subject, name)
        return subject

    return get_value


def _build_decision_columns() -> Columns:
    paths = {
        "measured_width_px": "measured.width_max_px",
        "measured_width_mm": "measured.width_max_mm",
        "measured_width_kind": "measured.width_kind",
        "measured_grade": "measured_grading.name",
        "width_decision": "crack.width_decision.method",
        "width_decided_by": "crack.width_decision.attribution.reviewer",
        "width_decided_at": "crack.width_decision.attribution.decided_at",
        "decided_grade": "crack.grade_decision.grade",
        "grade_reason": "crack.grade_decision.reason",
        "grade_decided_by": "crack.grade_decision.attribution.reviewer",
        "grade_decided_at": "crack.grade_decision.attribution.decided_at",
        "reviewed_by": "crack.attribution.reviewer",
    }
    return {name: _build_optional_column(path) for name, path in paths.items()}


def _compute_surface_coordinate(graded_crack: GradedCrack, axis: int) -> float | None:
    surface = graded_crack.inspection.surface
    if surface is None:
        return None
    return float(surface.to_world(np.array([get_focus_xy(graded_crack.crack)]))[0, axis])


@lru_cache(maxsize=8)
def build_crack_table(standard: Standard | None) -> Table:
    """Return the columns of cracks.csv, whose subjects are `GradedCrack`s."""
    return Table(
        {
            "photo_no": attrgetter("photo_no"),
            **build_field_columns("inspection", "source"),
            **build_field_columns(
                "crack", "crack_id type confidence length_px width_mean_px width_max_px"
            ),
            **build_field_columns("crack", "length_mm width_mean_mm width_max_mm width_kind"),
            **build_field_columns("crack", "width_low_px width_high_px width_low_mm width_high_mm"),
            "grade": _get_grade_name,
            "grade_at_best": lambda f: f.grading and f.grading.best,
            "grade_spans": lambda f: f.grading and f.grading.spans_grades,
            "width_max_x_px": lambda f: _get_component(f.crack.width_max_xy, 0),
            "width_max_y_px": lambda f: _get_component(f.crack.width_max_xy, 1),
            **build_field_columns("crack", "orientation_deg branch_count area_px2 area_mm2"),
            **build_field_columns("inspection", "element"),
            "mask": attrgetter("stored.mask_file"),
            "photo_status": attrgetter("inspection.quality.status"),
            **_build_scale_columns(),
            "seen_s": lambda f: " ".join(
                f"{start:.1f}-{suffix:.1f}" for start, suffix in f.crack.seen_s
            ),
            **build_field_columns("crack", "best_view"),
            "place_x": lambda f: _get_component(f.world_xy, 0),
            "place_y": lambda f: _get_component(f.world_xy, 1),
            **build_field_columns("crack", "review gauge_mm note"),
            **_build_length_columns(
                standard, lambda f, level: None if f.lengths_mm is None else f.lengths_mm[level]
            ),
            **build_field_columns("crack", "width_typical_px width_typical_mm"),
            "needs_review": attrgetter("needs_review"),
            **build_field_columns("crack", "excluded_class excluded_width_px excluded_width_mm"),
            **_build_decision_columns(),
            "x_3d": lambda f: _compute_surface_coordinate(f, 0),
            "y_3d": lambda f: _compute_surface_coordinate(f, 1),
            "z_3d": lambda f: _compute_surface_coordinate(f, 2),
        }
    )


def _build_scale_columns() -> Columns:
    return {
        "mm_per_px": lambda s: s.inspection.scale and s.inspection.scale.mm_per_px,
        "scale_source": lambda s: s.inspection.scale and s.inspection.scale.source,
    }


def _build_totals_columns(standard: Standard | None) -> Columns:
    def get_worst_grade(subject: Any) -> str | None:
        level = subject.totals.worst_level
        return standard.format_grade_name(level) if standard and level is not None else None

    def skip_if_unassessable(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda subject: None if subject.totals.is_unassessable else get(subject)

    columns = {
        **build_field_columns("totals", "cracks doubtful length_mm widest_mm"),
        **build_field_columns("totals", "unscaled_length_px unscaled_widest_px"),
        "worst_grade": get_worst_grade,
        **_build_length_columns(standard, lambda s, level: s.totals.length_mm_by_level.get(level)),
    }
    return {name: skip_if_unassessable(get) for name, get in columns.items()} | build_field_columns(
        "totals", "doubtful"
    )


def _build_review_columns(standard: Standard | None) -> Columns:
    def get_pending_grade(subject: Any) -> str | None:
        level = subject.totals.worst_pending_level
        return standard.grade_names[level] if standard and level is not None else None

    return {
        **build_field_columns("totals", "needs_review unconfirmed_widest_mm"),
        "pending_grade": get_pending_grade,
        "defect_count": lambda s: s.totals.defects.total(),
        "defect_area_mm2": lambda s: sum(s.totals.defect_area_mm2.values()) or None,
        "ignored_region_count": attrgetter("totals.ignored_regions"),
    }


def format_scale_cell(inspection: Inspection) -> str:
    """Return the `scale_options` cell of photos.csv, from which a run restores the scale.

    It is JSON: the `ScaleOptions` keywords, and the values that the row reports, so that an edit
    of those can be recognised.
    """
    options, scale = inspection.scale_options, inspection.scale
    if scale is None:
        return json.dumps({"options": options}) if options else ""
    given_reference = (*options.get("points_xy", ()), options.get("known_mm"))
    # Points set in review outrank the run's options. A map's points mean nothing in its video.
    if scale.reference and inspection.kind != "map" and scale.reference != given_reference:
        options = {"points_xy": scale.reference[:4], "known_mm": scale.reference[4]}
    reported = {"mm_per_px": scale.mm_per_px, "relative_error": scale.relative_error}
    return json.dumps({"options": options, "reported": reported})


class PhotoRow:
    """The subject of a row of the photo table."""

    def __init__(self, photo: GradedPhoto) -> None:
        self.photo = photo
        self.inspection = photo.inspection
        self.totals = compute_photo_totals(photo)


@lru_cache(maxsize=8)
def build_photo_table(standard: Standard | None) -> Table:
    """Return the columns of photos.csv, whose subjects are `PhotoRow`s."""
    return Table(
        {
            "photo_no": attrgetter("photo.number"),
            **build_field_columns("inspection", "source"),
            **build_field_columns("inspection.quality", "status"),
            "reasons": lambda p: "; ".join(p.inspection.quality.reasons),
            **build_field_columns("inspection.quality", "finest_px finest_mm"),
            **_build_totals_columns(standard),
            **build_field_columns("photo", "spacing_px spacing_mm density_m_per_m2"),
            **_build_scale_columns(),
            "scale_error": lambda p: p.inspection.scale and p.inspection.scale.relative_error,
            "scale_note": lambda p: p.inspection.scale and p.inspection.scale.note,
            **build_field_columns("inspection", "element notes taken_at"),
            "latitude": lambda p: _get_component(p.inspection.gps, 0),
            "longitude": lambda p: _get_component(p.inspection.gps, 1),
            "image_width_px": lambda p: p.inspection.size_hw[1],
            "image_height_px": lambda p: p.inspection.size_hw[0],
            "mask": attrgetter("photo.stored.mask_file"),
            **build_field_columns("inspection", "kind"),
            "start_s": lambda p: _get_component(p.inspection.span_s, 0),
            "end_s": lambda p: _get_component(p.inspection.span_s, 1),
            "remarks": lambda p: " ".join(p.inspection.remarks),
            "crs": lambda p: p.inspection.placement and p.inspection.placement.crs,
            **build_field_columns("inspection", "edited_at reviewed_at"),
            **build_field_columns("totals", "rejected"),
            "other_defects": lambda p: "; ".join(
                map(formatting.format_note, p.inspection.annotations)
            ),
            **build_field_columns("inspection", "pipeline model"),
            "sha256": attrgetter("photo.stored.sha256"),
            "scale_options": lambda p: format_scale_cell(p.inspection),
            **_build_review_columns(standard),
            "checked_by": _build_optional_column("inspection.check_attribution.reviewer"),
        }
    )


@dataclass(frozen=True)
class ElementRow:
    element: str
    totals: Totals


def build_element_table(standard: Standard | None) -> Table:
    """Return the columns of elements and of the survey's totals; subjects are `ElementRow`s."""
    return Table(
        {
            "element": attrgetter("element"),
            **build_field_columns("totals", "photos photos_with_scale photos_reviewed"),
            "photos_limited": lambda e: e.totals.statuses["limited"],
            "photos_not_assessable": lambda e: e.totals.statuses["not assessable"],
            **_build_totals_columns(standard),
            **build_field_columns("totals", "may_overlap"),
            **_build_review_columns(standard),
        }
    )


class DefectRow(NamedTuple):
    """The subject of a row of `DEFECT_TABLE`."""

    photo: GradedPhoto
    defect: Defect


DEFECT_TABLE = Table(
    {
        "photo_no": attrgetter("photo.number"),
        **build_field_columns("photo.inspection", "source element"),
        **build_field_columns("defect", "region_id kind condition_state area_px2 area_mm2 text"),
        **build_field_columns("defect.attribution", "reviewer decided_at"),
    }
)


def iter_defect_rows(photo: GradedPhoto) -> Iterator[Row]:
    """Yield a row of `DEFECT_TABLE` for each outlined defect of `photo`."""
    return (DEFECT_TABLE.build_row(DefectRow(photo, d)) for d in photo.inspection.defects)


def iter_element_rows(report_data: ReportData) -> Iterator[Row]:
    table = build_element_table(report_data.standard)
    return (table.build_row(ElementRow(*item)) for item in report_data.summary.elements.items())


def build_totals_row(report_data: ReportData) -> Row:
    row = build_element_table(report_data.standard).build_row(
        ElementRow("", report_data.summary.totals)
    )
    del row["element"]
    return row | {"files_failed": sum(e.status == "failed" for e in report_data.not_inspected)}


def build_not_inspected_rows(report_data: ReportData) -> Iterator[Row]:
    """Yield rows for the photo table, so that nothing unread is missed among the others."""
    for entry in report_data.not_inspected:
        yield {
            "source": entry.source,
            "status": entry.status,
            "reasons": entry.cause,
            "start_s": _to_cell_value("start_s", entry.start_s),
            "end_s": _to_cell_value("end_s", entry.end_s),
        }

"""Totals of one image, one element or a whole survey.

They exclude doubtful candidates, and the unreviewed cracks of an image that is not assessable.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from fissura.measure.grading.grades import UNGRADED, Standard
from fissura.report.graded import GradedCrack, GradedPhoto, Severity
from fissura.report.palette import classify_width_band
from fissura.results import Crack
from fissura.survey.join_status import is_unjoined
from fissura.text import build_natural_sort_key

_MAX_WORST_CRACKS, _MAX_WORST_DEFECTS = 8, 4
#: A defect's kind and condition state.
DefectClass = tuple[str, str]


def _find_maximum(values: Iterable[Any]) -> Any:
    return max((value for value in values if value is not None), default=None)


def _sum_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _sum_by_key(mappings: Iterable[Mapping[Any, Any]]) -> Counter[Any]:
    total: Counter[Any] = Counter()
    for mapping in filter(None, mappings):
        for key, value in mapping.items():
            total[key] += value
    return total


_MAXIMUM = {"combine": _find_maximum}
#: A `Counter` can hold floats, although its type stubs declare integer values.
_FLOAT_COUNTER: Callable[[], dict[Any, Any]] = Counter


@dataclass(slots=True)
class Totals:
    """Counts and quantities. `combine_totals` sums each field, unless its metadata differs."""

    photos: int = 0
    photos_with_cracks: int = 0
    photos_with_scale: int = 0
    #: With a GPS position, or georeferenced.
    photos_with_gps: int = 0
    #: Images by `kind`, and by the status of their quality.
    kinds: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)
    #: Images that a reviewer has changed, and has marked as checked.
    photos_edited: int = 0
    photos_reviewed: int = 0
    photos_with_unseen: int = 0
    #: Photos that `--join` left out of every map.
    photos_unjoined: int = 0
    cracks: int = 0
    #: Cracks that a reviewer has accepted, changed or drawn.
    cracks_reviewed: int = 0
    widths_decided: int = 0
    grades_overridden: int = 0
    #: Cracks that await review, and those among them that have low confidence.
    needs_review: int = 0
    unconfirmed: int = 0
    #: Found in images that are not assessable, and in no other total.
    uncounted_cracks: int = 0
    doubtful: int = 0
    rejected: int = 0
    annotations: int = 0
    ignored_regions: int = 0
    width_kinds: Counter[str] = field(default_factory=Counter)
    #: Cracks whose width interval spans grades, and whose gauge reading is outside the interval.
    spanning: int = 0
    disputed: int = 0
    #: Crack length in the images with a scale and without; None if there is no such image.
    length_mm: float | None = field(default=None, metadata={"combine": _sum_known})
    unscaled_length_px: float | None = field(default=None, metadata={"combine": _sum_known})
    #: The greatest governing widths that may set a headline. Upper bounds do not count.
    widest_mm: float | None = field(default=None, metadata=_MAXIMUM)
    unscaled_widest_px: float | None = field(default=None, metadata=_MAXIMUM)
    #: The greatest of those widths that is a lower bound, in millimeters or else in pixels.
    widest_lower_bound_mm: float | None = field(default=None, metadata=_MAXIMUM)
    widest_lower_bound_px: float | None = field(default=None, metadata=_MAXIMUM)
    #: The greatest widths of low-confidence cracks.
    unconfirmed_widest_mm: float | None = field(default=None, metadata=_MAXIMUM)
    unconfirmed_widest_px: float | None = field(default=None, metadata=_MAXIMUM)
    #: The worst level that may set a headline, and the worst that review could establish.
    worst_level: int | None = field(default=None, metadata=_MAXIMUM)
    worst_pending_level: int | None = field(default=None, metadata=_MAXIMUM)
    #: Cracks, and the millimeters of their segments, by level of grade.
    cracks_by_level: Counter[int] = field(default_factory=Counter)
    length_mm_by_level: dict[int, float] = field(default_factory=_FLOAT_COUNTER)
    #: Cracks with a scale, and their whole lengths, by the band of their governing width.
    cracks_by_band: Counter[int] = field(default_factory=Counter)
    length_mm_by_band: dict[int, float] = field(default_factory=_FLOAT_COUNTER)
    #: Outlined defects, those among them without a scale, and the area of the others.
    defects: Counter[DefectClass] = field(default_factory=Counter)
    unscaled_defects: Counter[DefectClass] = field(default_factory=Counter)
    defect_area_mm2: dict[DefectClass, float] = field(default_factory=_FLOAT_COUNTER)

    @property
    def noun(self) -> str:
        """The name for the survey's images: their kind, or "image" for mixed kinds."""
        return "image" if len(self.kinds) > 1 else next(iter(self.kinds), "photo")

    @property
    def may_overlap(self) -> bool:
        """Whether one crack could have been counted in two images."""
        return self.photos_with_cracks > 1

    @property
    def is_unassessable(self) -> bool:
        """Whether no image is assessable, so that a count of zero would mislead."""
        return not self.cracks and self.statuses["not assessable"] == self.photos


def combine_totals(parts: Sequence[Totals]) -> Totals:
    """Return the totals of the images of all `parts`."""
    if len(parts) == 1:
        return parts[0]
    values = {}
    for spec in fields(Totals):
        default_combine: Any = _sum_by_key if spec.default_factory is Counter else sum
        combine = spec.metadata.get("combine", default_combine)
        values[spec.name] = combine(map(attrgetter(spec.name), parts))
    return Totals(**values)


def compute_photo_totals(photo: GradedPhoto) -> Totals:
    """Return the totals of one image."""
    inspection, cracks = photo.inspection, [graded.crack for graded in photo.counted]
    totals = Totals(
        photos=1,
        photos_with_cracks=int(bool(cracks)),
        photos_with_scale=int(bool(inspection.scale)),
        photos_with_gps=int(bool(inspection.gps or photo.is_georeferenced)),
        kinds=Counter([inspection.kind]),
        statuses=Counter([inspection.quality.status]),
        photos_edited=int(inspection.edited_at is not None),
        photos_reviewed=int(inspection.reviewed_at is not None),
        photos_with_unseen=int(bool(inspection.unseen_xy)),
        photos_unjoined=int(is_unjoined(inspection)),
        cracks=len(cracks),
        cracks_reviewed=sum(bool(crack.review) for crack in cracks),
        widths_decided=sum(bool(crack.width_decision) for crack in cracks),
        needs_review=sum(graded.needs_review for graded in photo.counted),
        unconfirmed=sum(crack.is_unconfirmed for crack in cracks),
        uncounted_cracks=len(inspection.cracks) - len(cracks),
        doubtful=len(inspection.doubtful),
        rejected=len(inspection.rejected),
        annotations=len(inspection.annotations),
        ignored_regions=len(inspection.ignored_regions),
        width_kinds=Counter(crack.width_kind for crack in cracks),
        disputed=sum(map(_is_disputed, cracks)),
    )
    for defect in inspection.defects:
        defect_class = defect.kind, defect.condition_state
        totals.defects[defect_class] += 1
        if defect.area_mm2 is None:
            totals.unscaled_defects[defect_class] += 1
        else:
            totals.defect_area_mm2[defect_class] += defect.area_mm2
    if totals.is_unassessable:
        return totals
    _set_widths(totals, cracks)
    if inspection.scale:
        totals.length_mm = sum((crack.length_mm or 0 for crack in cracks), 0.0)
        for crack in cracks:
            band = classify_width_band(crack, photo.units)
            totals.cracks_by_band[band] += 1
            totals.length_mm_by_band[band] += crack.length_mm or 0
    else:
        totals.unscaled_length_px = sum((crack.length_px for crack in cracks), 0.0)
    if photo.standard:
        _set_grades(totals, photo, photo.standard)
    return totals


def _set_widths(totals: Totals, cracks: list[Crack]) -> None:
    def find_widest(group: list[Crack]) -> tuple[float | None, float | None]:
        unscaled = (crack.width_max_px for crack in group if crack.width_max_mm is None)
        return _find_maximum(crack.width_max_mm for crack in group), _find_maximum(unscaled)

    measured = [crack for crack in cracks if crack.has_measured_width]
    confirmed = [crack for crack in measured if not crack.is_unconfirmed]
    totals.widest_mm, totals.unscaled_widest_px = find_widest(confirmed)
    totals.widest_lower_bound_mm, totals.widest_lower_bound_px = find_widest(
        [crack for crack in confirmed if crack.width_kind == "lower_bound"]
    )
    totals.unconfirmed_widest_mm, totals.unconfirmed_widest_px = find_widest(
        [crack for crack in measured if crack.is_unconfirmed]
    )


def _set_grades(totals: Totals, photo: GradedPhoto, standard: Standard) -> None:
    totals.cracks_by_level.update(graded.level for graded in photo.counted)
    gradings = [(graded, graded.grading) for graded in photo.counted if graded.grading]
    totals.spanning = sum(grading.spans_grades for _, grading in gradings)
    totals.grades_overridden = sum(grading.is_override for _, grading in gradings)
    totals.worst_level = _find_maximum(
        grading.level for graded, grading in gradings if graded.can_set_headline
    )
    totals.worst_pending_level = _find_maximum(
        _get_pending_level(graded, standard) for graded in photo.counted if graded.needs_review
    )
    if photo.inspection.scale:
        lengths = [graded.lengths_mm for graded in photo.counted if graded.lengths_mm is not None]
        for level in list_grade_levels(standard):
            totals.length_mm_by_level[level] = float(sum(length[level] for length in lengths))


def _get_pending_level(graded: GradedCrack, standard: Standard) -> int | None:
    if name := standard.grade_excluded_stretch(graded.crack):
        return standard.grade_names.index(name)
    return graded.grading.level if graded.grading else None


def _is_disputed(crack: Crack) -> bool:
    if crack.gauge_mm is None or crack.width_high_mm is None:
        return False
    return not (crack.width_low_mm or 0) <= crack.gauge_mm <= crack.width_high_mm


def list_grade_levels(standard: Standard | None) -> list[int]:
    """Return the level of each of `standard.grade_names`, then `UNGRADED`; empty for None."""
    return [*range(len(standard.grade_names)), UNGRADED] if standard else []


class RankedFinding(NamedTuple):
    """A crack or a defect, as a candidate for a list of worst findings."""

    severity: Severity
    photo_id: int
    #: Its `crack_id` or `region_id`.
    finding_id: int


class PhotoSummary(NamedTuple):
    """What a survey's summary needs of one image. It holds no geometry."""

    photo_id: int
    source: str
    element: str
    status: str
    #: The pipeline and its weights.
    method: tuple[str, str]
    totals: Totals
    severity: Severity
    #: Its worst cracks that can be ranked physically, those in pixels, and its worst defects.
    worst: tuple[list[RankedFinding], ...]


def summarize_photo(photo: GradedPhoto) -> PhotoSummary:
    """Return the summary of one image, which does not depend on `photo.number`."""
    inspection, photo_id = photo.inspection, photo.stored.photo_id
    physical: list[RankedFinding] = []
    unscaled: list[RankedFinding] = []
    for graded in photo.counted[:_MAX_WORST_CRACKS]:
        if graded.can_set_headline:
            group = physical if graded.has_physical_rank else unscaled
            group.append(RankedFinding(graded.severity, photo_id, graded.crack.crack_id))
    defects = [
        RankedFinding((int(d.condition_state[-1]), d.area_mm2 or 0), photo_id, d.region_id)
        for d in inspection.defects
    ]
    return PhotoSummary(
        photo_id,
        inspection.source,
        inspection.element,
        inspection.quality.status,
        (inspection.pipeline, inspection.model),
        compute_photo_totals(photo),
        photo.severity,
        (physical, unscaled, defects),
    )


class SurveySummary:
    """The totals and rankings of a survey, from its images' summaries in natural order."""

    def __init__(self, photos: Sequence[PhotoSummary]) -> None:
        self.totals = combine_totals([photo.totals for photo in photos])
        #: The images, worst first.
        self.photos = sorted(photos, key=attrgetter("severity"), reverse=True)
        #: The number of images by pipeline and weights.
        self.methods = Counter(photo.method for photo in photos)
        groups = defaultdict(list)
        for photo in photos:
            groups[photo.element].append(photo)
        #: The images of each element, both in natural order; last, "" for those without.
        self.photos_by_element = {
            name: groups[name] for name in sorted(groups, key=_build_element_sort_key)
        }
        #: The totals of each element, "" first as in the JSON export; empty if no image has one.
        self.elements = {
            name: combine_totals([photo.totals for photo in groups[name]])
            for name in sorted(groups, key=build_natural_sort_key)
            if any(groups)
        }
        self.worst_cracks = _select_worst(photos, 0, _MAX_WORST_CRACKS)
        self.worst_unscaled_cracks = _select_worst(photos, 1, _MAX_WORST_CRACKS)
        self.worst_defects = _select_worst(photos, 2, _MAX_WORST_DEFECTS)


def _build_element_sort_key(name: str) -> tuple[bool, Any]:
    return not name, build_natural_sort_key(name)


def _select_worst(photos: Sequence[PhotoSummary], index: int, count: int) -> list[RankedFinding]:
    findings = (finding for photo in photos for finding in photo.worst[index])
    return heapq.nlargest(count, findings, key=attrgetter("severity"))

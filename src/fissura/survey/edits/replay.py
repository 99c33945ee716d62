"""Replay an edit log over a model's output. No pixels are needed."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fissura.measure.decided_width import apply_decisions
from fissura.measure.quality.resolution import apply_scale_to_quality
from fissura.measure.readings import rescale_cracks
from fissura.measure.regions import compute_polygon_area
from fissura.measure.uniform_rescaling import can_rescale_uniformly, rescale_uniformly
from fissura.pipeline.inspector import add_pattern_statistics, sort_by_confidence, sort_by_severity
from fissura.results import Crack, Inspection, Note, Quality, Scale
from fissura.results.decisions import Attribution, Defect, IgnoredRegion
from fissura.survey.edits.crack_set import CrackSet
from fissura.survey.edits.log import CRACK_GROUPS, CrackRecord, get_active_edits
from fissura.survey.records import Edit, build_dataclass

#: The states after this many of the latest edits are kept, so that `undo` replays nothing.
_CHECKPOINT_COUNT = 8


@dataclass(frozen=True, eq=False)
class ReplayResult:
    """An image after its edits."""

    inspection: Inspection
    #: Its cracks by id, as measured and at its scale: the form that edits take and put.
    records: dict[int, CrackRecord]


class EditReplayer:
    """Replays the edit logs of one image. It can be shared between threads.

    It keeps its latest states, so one more edit costs time only for the cracks that it changes,
    and every other crack is the same object as in the previous result.
    """

    def __init__(self, inspection: Inspection) -> None:
        self._model_inspection = inspection
        self._lock = threading.Lock()
        self._checkpoints: dict[Edit | None, CrackSet] = {}
        #: For each record of the last result: that record at `_scale`, and its decided crack.
        self._finished: dict[CrackRecord, tuple[CrackRecord, Crack]] = {}
        self._scale = inspection.scale
        self._last_result: tuple[list[Edit], ReplayResult] | None = None

    def replay_edits(self, edits: Sequence[Edit]) -> ReplayResult:
        """Return the results after `edits`, the image's whole log."""
        with self._lock:
            if self._last_result is None or self._last_result[0] != list(edits):
                self._last_result = list(edits), self._build_result(edits)
            return self._last_result[1]

    def _build_result(self, edits: Sequence[Edit]) -> ReplayResult:
        active_edits, _ = get_active_edits(edits)
        crack_set = self._build_crack_set(active_edits)
        inspection = _apply_image_edits(self._model_inspection, active_edits)
        finished = self._finish_cracks(crack_set, inspection.scale)
        records = {record.crack.crack_id: record for record, _ in finished}
        if not active_edits:
            return ReplayResult(inspection, records)
        cracks, doubtful, rejected = (
            [crack for record, crack in finished if record.group == group] for group in CRACK_GROUPS
        )
        regions = crack_set.list_regions()
        inspection = replace(
            inspection,
            cracks=sort_by_severity(cracks),
            doubtful=sort_by_confidence(doubtful),
            rejected=tuple(rejected),
            defects=tuple(_add_area(r, inspection.scale) for r in regions if isinstance(r, Defect)),
            ignored_regions=tuple(r for r in regions if isinstance(r, IgnoredRegion)),
            edited_at=edits[-1].made_at,
        )
        return ReplayResult(add_pattern_statistics(inspection), records)

    def _build_crack_set(self, edits: list[Edit]) -> CrackSet:
        """Return the cracks after the active `edits`, starting from the latest checkpoint."""
        if None not in self._checkpoints:
            self._checkpoints[None] = CrackSet.from_inspection(self._model_inspection)
        keys = [None, *edits]
        start = max(index for index, key in enumerate(keys) if key in self._checkpoints)
        crack_set = self._checkpoints[keys[start]]
        for edit in edits[start:]:
            crack_set = crack_set.copy()
            crack_set.apply_edit(edit)
            self._checkpoints[edit] = crack_set
            if len(self._checkpoints) > 1 + _CHECKPOINT_COUNT:
                del self._checkpoints[next(filter(None, self._checkpoints))]
        return crack_set

    def _finish_cracks(
        self, crack_set: CrackSet, scale: Scale | None
    ) -> list[tuple[CrackRecord, Crack]]:
        previous = self._finished if scale == self._scale else {}
        records = crack_set.list_records()
        stale = [record for record in records if record not in previous and record.scale != scale]
        rescaled = _rescale_records(stale, scale)
        self._finished = {
            record: previous.get(record) or _finish_crack(rescaled.get(record, record), scale)
            for record in records
        }
        self._scale = scale
        return list(self._finished.values())


def _rescale_records(
    records: Sequence[CrackRecord], scale: Scale | None
) -> dict[CrackRecord, CrackRecord]:
    """Map each of `records` to its copy at `scale`."""
    uniform: list[CrackRecord] = []
    others: list[CrackRecord] = []
    for record in records:
        group = uniform if can_rescale_uniformly(record.crack, record.scale, scale) else others
        group.append(record)
    cracks = rescale_uniformly([record.crack for record in uniform], scale)
    cracks += rescale_cracks([record.crack for record in others], scale)
    return {
        record: record.replace_fields(crack=crack, scale=scale)
        for record, crack in zip(uniform + others, cracks, strict=True)
    }


def _finish_crack(record: CrackRecord, scale: Scale | None) -> tuple[CrackRecord, Crack]:
    return record, apply_decisions(record.crack, scale)


def _apply_image_edits(inspection: Inspection, edits: Sequence[Edit]) -> Inspection:
    """Apply what `edits` change in the image as a whole: its scale, notes, text and status."""
    if not edits:
        return inspection
    changes: dict[str, Any] = {"reviewed_at": None}
    notes: dict[int, Note] = {}
    for edit in edits:
        record = edit.record
        attribution = Attribution(record.get("reviewer", ""), edit.made_at)
        changes |= record.get("describe", {})
        if "scale" in record:
            changes |= _get_scale_fields(inspection, record, attribution)
        if "note" in record:
            notes[record["note"]["note_id"]] = build_dataclass(Note, record["note"])
        notes.pop(record.get("drop_note", 0), None)
        if "checked" in record:
            changes["reviewed_at"] = edit.made_at if record["checked"] else None
            changes["check_attribution"] = attribution if record["checked"] else None
        if "removed" in record:
            changes["removal_attribution"] = attribution if record["removed"] else None
    return replace(inspection, annotations=tuple(notes.values()), **changes)


def _get_scale_fields(
    inspection: Inspection, record: dict[str, Any], attribution: Attribution
) -> dict[str, Any]:
    if record["scale"] is None and not record.get("cleared"):
        return {"scale": inspection.scale, "quality": inspection.quality, "scale_attribution": None}
    scale, quality = record["scale"] and build_dataclass(Scale, record["scale"]), inspection.quality
    if quality.finest_px is None and "quality" in record:
        quality = build_dataclass(Quality, record["quality"])
    quality = apply_scale_to_quality(quality, inspection.size_hw, scale)
    return {"scale": scale, "quality": quality, "scale_attribution": attribution}


def _add_area(defect: Defect, scale: Scale | None) -> Defect:
    outline_xy = np.array(defect.outline_xy)
    area_mm2 = compute_polygon_area(outline_xy, scale) if scale else None
    return replace(defect, area_px2=compute_polygon_area(outline_xy), area_mm2=area_mm2)

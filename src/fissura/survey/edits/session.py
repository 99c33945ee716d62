"""What every kind of edit needs: the photo's current results, and its edit log to append to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from typing import Any

import numpy as np

from fissura.errors import FissuraError
from fissura.media.raster import Raster
from fissura.results import Inspection
from fissura.results.decisions import XY, Attribution
from fissura.survey.edits.log import CrackRecord, get_active_edits
from fissura.survey.store import EditConflictError, Survey


class EditSession:
    """Reads one photo's results and appends to its edit log. `Editor` documents the arguments."""

    def __init__(
        self,
        survey: Survey,
        photo_id: int,
        *,
        after: int | None = None,
        pixels: Callable[[int], Raster] | None = None,
        reviewer: str = "",
    ) -> None:
        self._survey, self._photo_id = survey, photo_id
        self._get_raster = cache(lambda: (pixels or survey.open_raster)(photo_id))
        self._reviewer = " ".join(reviewer.split()) or survey.details.inspector
        self._history = survey.open_history(photo_id)
        self._edits = survey.list_edits(photo_id)
        if after not in (None, self._last_edit_id):
            raise EditConflictError("This photo was changed elsewhere since you opened it.")

    @cached_property
    def inspection(self) -> Inspection:
        """The results with all edits so far."""
        return self._history.replay_edits(self._edits).inspection

    def undo(self) -> None:
        """Revert the photo's latest edit."""
        if not get_active_edits(self._edits)[0]:
            raise FissuraError(f"There is nothing to undo in {self.inspection.source}.")
        self._store_edit("undo")

    def redo(self) -> None:
        """Repeat the edit that was last reverted."""
        if not get_active_edits(self._edits)[1]:
            raise FissuraError(f"There is nothing to redo in {self.inspection.source}.")
        self._store_edit("redo")

    @property
    def _last_edit_id(self) -> int:
        return self._edits[-1].edit_id if self._edits else 0

    @property
    def _records(self) -> dict[int, CrackRecord]:
        return self._history.replay_edits(self._edits).records

    def _get_record(self, crack_id: int) -> CrackRecord:
        if (record := self._records.get(crack_id)) is None:
            raise FissuraError(f"{self.inspection.source} has no crack {crack_id}.")
        return record

    def _create_attribution(self) -> Attribution:
        now = datetime.now().astimezone()
        return Attribution(self._reviewer, now.isoformat(timespec="seconds"))

    def _check_inside(self, points_xy: Sequence[XY]) -> None:
        height, width = self.inspection.size_hw
        array_xy = np.reshape(points_xy, (-1, 2))
        if not ((array_xy >= -0.5) & (array_xy <= (width, height))).all():
            raise FissuraError(f"That is outside the photo, which is {width} x {height} px.")

    def _exchange_cracks(
        self, action: str, take: Sequence[CrackRecord], put: Sequence[CrackRecord], **fields: Any
    ) -> None:
        """Store an edit that replaces the cracks `take` by `put`.

        A reviewed crack of `put` that has no `attribution` gets the current reviewer's.
        """
        attribution = self._create_attribution()
        put = [
            replace(record, crack=replace(record.crack, attribution=attribution))
            if record.crack.review and not record.crack.attribution and action != "comment"
            else record
            for record in put
        ]
        self._store_edit(
            action,
            take=[record.fingerprint for record in take],
            put=[record.to_json_values() for record in put],
            measured_with=self.inspection.scale,
            **fields,
        )

    def _store_edit(self, action: str, **fields: Any) -> None:
        record = {"action": action, "reviewer": self._reviewer, **fields}
        edit = self._survey.add_edit(self._photo_id, record, after=self._last_edit_id)
        self._edits = [*self._edits, edit]
        vars(self).pop("inspection", None)

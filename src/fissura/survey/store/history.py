"""A cache of decoded results and edit logs, so that an edit does not decode its image again."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from fissura.results import Inspection
from fissura.survey.records import Edit

if TYPE_CHECKING:
    from fissura.survey.edits.replay import EditReplayer, ReplayResult

#: The id, time and JSON record of a row of `edits`. The record is None if it is cached.
EditRow = tuple[int, str, str | None]


class PhotoHistory:
    """One image's model output, and the edits of its log that have been parsed so far."""

    def __init__(self, model_inspection: Inspection) -> None:
        self.model_inspection = model_inspection
        self._edits: dict[int, tuple[EditRow, Edit]] = {}
        #: Rows up to this id are cached and committed, so their records need not be read again.
        #: One record can hold all cracks of a map.
        self.last_committed_id = 0

    def parse_edits(self, rows: Iterable[EditRow], *, is_committed: bool) -> list[Edit]:
        """Return an `Edit` for each row: the same object as before, if the row is the same."""
        edits = []
        for row in rows:
            edit_id, made_at, text = row
            # The id of an edit that was rolled back is used again, so the whole row is compared.
            if text is not None and (edit_id not in self._edits or self._edits[edit_id][0] != row):
                self._edits[edit_id] = row, Edit(edit_id, made_at, json.loads(text))
            edits.append(self._edits[edit_id][1])
        if is_committed and edits:
            self.last_committed_id = edits[-1].edit_id
        return edits

    def replay_edits(self, edits: Sequence[Edit]) -> "ReplayResult":
        """Return the results after `edits`, the image's whole log."""
        return self._replayer.replay_edits(edits)

    @cached_property
    def _replayer(self) -> "EditReplayer":
        # Imported late, because `survey.edits` imports the store.
        from fissura.survey.edits.replay import EditReplayer

        return EditReplayer(self.model_inspection)


class HistoryCache:
    """The histories of the `capacity` most recently used images. Threads can share it."""

    def __init__(self, capacity: int = 1) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._histories: OrderedDict[tuple[object, ...], PhotoHistory] = OrderedDict()

    def get_history(self, key: tuple[object, ...], load: Callable[[], Inspection]) -> PhotoHistory:
        """Return the history under `key`, calling `load` for its model output if there is none."""
        with self._lock:
            history = self._histories.get(key)
        history = history or PhotoHistory(load())
        with self._lock:
            history = self._histories.setdefault(key, history)
            self._histories.move_to_end(key)
            if len(self._histories) > self._capacity:
                self._histories.popitem(last=False)
        return history

    def clear(self) -> None:
        with self._lock:
            self._histories.clear()

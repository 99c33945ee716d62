"""The records of the edit log. Each is JSON, names its `action` and `reviewer`, and may hold:

- `take`: the fingerprints of the cracks that it acts on;
- `put`: the whole cracks that replace them, as measured, and `measured_with`, their scale;
- `drawn`: true if those run where no crack was before;
- `scale`: null returns to the run's scale or, with `cleared`, leaves none;
- `note`, `drop_note`, `defect`, `ignored_region`, `drop_region`, `describe`, `checked`, `removed`.

Since `put` covers all that was taken, a record still says where it applies under another model.
"""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

from fissura.measure.crack_arrays import concatenate_points
from fissura.results import Crack, Scale
from fissura.survey.records import Edit, build_crack, tabulate_crack

CrackGroup = Literal["cracks", "doubtful", "rejected"]
CRACK_GROUPS: tuple[CrackGroup, ...] = get_args(CrackGroup)


@dataclass(frozen=True, eq=False)
class CrackRecord:
    """A crack as measured, and the field of `Inspection` that lists it."""

    crack: Crack
    group: CrackGroup
    #: The scale of the crack's millimetres.
    scale: Scale | None = None
    #: Whether an edit has stored it, so that no model's output changes it.
    is_pinned: bool = True
    #: Whether it lies in an ignored region, and so is not listed.
    is_ignored: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the centerline, by which an edit refers to the crack."""
        points_xy = concatenate_points(self.crack).astype("<f4")
        return hashlib.sha256(points_xy.tobytes()).hexdigest()[:16]

    @cached_property
    def box_xyxy(self) -> tuple[float, float, float, float]:
        return self.crack.box_xyxy

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with `changes`, which must leave the centerline as it is."""
        copy = replace(self, **changes)
        # The copy keeps the cached properties.
        vars(copy).update(vars(self) | changes)
        return copy

    def to_json_values(self) -> dict[str, Any]:
        values, points = tabulate_crack(self.crack)
        text = base64.b64encode(points).decode()
        return {"group": self.group, "crack": values, "points": text}

    @classmethod
    def from_json_values(cls, values: dict[str, Any], scale: Scale | None) -> Self:
        points = base64.b64decode(values["points"])
        return cls(build_crack(values["crack"], points), values["group"], scale)


def get_active_edits(edits: Sequence[Edit]) -> tuple[list[Edit], list[Edit]]:
    """Return the edits in effect, oldest first, and the redo stack, whose top is last."""
    active: list[Edit] = []
    undone: list[Edit] = []
    for edit in edits:
        action = edit.record["action"]
        if action not in ("undo", "redo"):
            active.append(edit)
            undone.clear()
        elif action == "undo" and active:
            undone.append(active.pop())
        elif action == "redo" and undone:
            active.append(undone.pop())
    return active, undone

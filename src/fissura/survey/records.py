"""Serialize results to the JSON records and float32 tables that a survey stores."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fissura.results import Branch, Crack, Inspection
from fissura.survey.codec import build_dataclass as build_dataclass
from fissura.survey.codec import get_field_values as get_field_values
from fissura.survey.codec import get_stored_keys
from fissura.survey.codec import to_json as to_json

_TABLE_DTYPE = np.dtype("<f4")
_SEPARATE_FIELDS = ("source", "path", "image", "cracks", "doubtful", "rejected")


@dataclass(frozen=True, eq=False)
class Edit:
    """One entry of an image's edit log. `survey.edits` interprets `record`."""

    edit_id: int
    #: ISO 8601, with the time zone.
    made_at: str
    record: dict[str, Any]


def encode_photo(inspection: Inspection) -> str:
    """Return the JSON record of an inspection, without its name, path, pixels and cracks."""
    return to_json(get_field_values(inspection, without=_SEPARATE_FIELDS))


def decode_photo(
    record: str, source: str, path: Path | None, cracks: list[Crack], doubtful: list[Crack]
) -> Inspection:
    """Return the inspection whose record `encode_photo` wrote."""
    separate_values = (source, path, None, tuple(cracks), tuple(doubtful), ())
    return build_dataclass(
        Inspection, json.loads(record), **dict(zip(_SEPARATE_FIELDS, separate_values, strict=True))
    )


def encode_crack(crack: Crack) -> tuple[str, bytes]:
    """Return the crack's JSON record, and a float32 table with a row per centerline point."""
    values, points = tabulate_crack(crack)
    return to_json(values), points


def tabulate_crack(crack: Crack) -> tuple[dict[str, Any], bytes]:
    """Return the results of `encode_crack`, with the record as values for `to_json`."""
    branches = [get_field_values(branch, without=("points_xy",)) for branch in crack.branches]
    columns = [name for name in branches[0] if all(b[name] is not None for b in branches)]
    table = np.vstack(
        [
            np.column_stack([branch.points_xy, *(values[name] for name in columns)])
            for branch, values in zip(crack.branches, branches, strict=True)
        ]
    )
    record = get_field_values(crack, without=("branches",)) | {
        "columns": ["x", "y", *columns],
        "branch_points": [len(branch.points_xy) for branch in crack.branches],
    }
    return record, table.astype(_TABLE_DTYPE).tobytes()


def decode_crack(record: str, points: bytes) -> Crack:
    """Return the crack that `encode_crack` serialized."""
    return build_crack(json.loads(record), points)


def build_crack(values: dict[str, Any], points: bytes) -> Crack:
    """Return the crack of a parsed record and its table."""
    columns = values["columns"]
    table = np.frombuffer(points, _TABLE_DTYPE).reshape(-1, len(columns)).astype(float)
    keys = get_stored_keys(Branch)
    column_indices = {name: columns.index(key) for name, key in keys.items() if key in columns}
    branches, start = [], 0
    for count in values["branch_points"]:
        rows = table[start : start + count]
        branches.append(
            Branch(rows[:, :2], **{name: rows[:, index] for name, index in column_indices.items()})
        )
        start += count
    return build_dataclass(Crack, values, branches=tuple(branches))

"""Converts a measured crack to tables of per-point readings and back, without the photo."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np

from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.crack_arrays import concatenate_points
from fissura.measure.width.correction import WIDTH_OFFSET_PX
from fissura.measure.width.governing import PINNED_WEIGHT
from fissura.measure.width.samples import WidthSamples
from fissura.measure.width.summary import summarize_cracks
from fissura.results import Branch, Crack, Scale
from fissura.results.crack import STRETCH_CLASSES

#: One branch, with a row for each point: x, y, the fields of `WidthSamples`, and `BOUND`.
BranchTable = np.ndarray
#: Column indices. `BOUND` is 1 where the width is an upper bound.
WIDTH, LOW, HIGH, STEADY, APPARENT, CLASS, BODY, BOUND = range(2, 10)
#: Cracks per vectorized pass. It bounds the size of the temporary arrays.
_BATCH_SIZE = 64
_SCALED_FIELDS = [
    field.name
    for field in fields(Crack)
    if field.name.endswith(("_mm", "_mm2")) and field.name != "gauge_mm"
]


def to_branch_tables(crack: Crack) -> list[BranchTable]:
    """Return an (N, 10) table in pixels for each branch, with the governing point pinned."""
    table = np.vstack([_tabulate_branch(branch) for branch in crack.branches])
    width_px, governing_px = table[:, WIDTH], crack.width_max_px
    table[:, BOUND] = crack.width_kind == "upper_bound"
    if crack.width_max_xy is not None and governing_px is not None:
        row = np.hypot(*(concatenate_points(crack) - crack.width_max_xy).T).argmin()
        # Storage as float32 must not lift a width above the governing one.
        width_px[np.isclose(width_px, governing_px, rtol=1e-6, atol=0)] = governing_px
        width_px[row] = governing_px
        table[row, STEADY] += PINNED_WEIGHT
        low_px, high_px = crack.width_low_px or 0, crack.width_high_px or governing_px
        table[:, LOW], table[:, HIGH] = compute_local_intervals(
            width_px, governing_px, low_px, high_px
        )
        if crack.branches[0].weight is None and crack.width_kind == "measured":
            error_px, above_px = _compute_version_0_1_error(width_px), high_px - governing_px
            table[:, HIGH] = width_px + error_px + max(above_px - error_px[row], 0)
            table[row, HIGH] = governing_px + above_px
    return np.split(table, np.cumsum([len(branch.points_xy) for branch in crack.branches[:-1]]))


def compute_local_intervals(
    width_px: np.ndarray,
    governing_px: np.ndarray | float,
    low_px: np.ndarray | float,
    high_px: np.ndarray | float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) lower and upper limits of local widths, from the governing width's.

    Only the governing width's interval is stored. The others are in proportion to it.
    """
    proportion = (width_px + WIDTH_OFFSET_PX) / (governing_px + WIDTH_OFFSET_PX)
    return (
        np.maximum(width_px - (governing_px - low_px) * proportion, 0),
        width_px + (high_px - governing_px) * proportion,
    )


def summarize_branch_tables(
    tables: Sequence[BranchTable], template: Crack, scale: Scale | None
) -> Crack:
    """Return `template` with the branches of `tables` and their figures."""
    return _summarize_batch([tables], [template], scale)[0]


def rescale_cracks(cracks: Sequence[Crack], scale: Scale | None) -> list[Crack]:
    """Return `cracks` with the same pixel widths and the millimetres of `scale`, if any."""
    results = []
    for start in range(0, len(cracks), _BATCH_SIZE):
        batch = cracks[start : start + _BATCH_SIZE]
        results += _summarize_batch([to_branch_tables(crack) for crack in batch], batch, scale)
    return results


def _summarize_batch(
    crack_tables: Sequence[Sequence[BranchTable]], templates: Sequence[Crack], scale: Scale | None
) -> list[Crack]:
    """Apply `summarize_branch_tables` to several cracks in one vectorized pass."""
    tables = list(chain.from_iterable(crack_tables))
    columns = np.ascontiguousarray(np.concatenate(tables).T)
    summaries = summarize_cracks(
        RaggedPolylines(np.array([len(table) for table in tables])),
        np.array([len(branch_tables) for branch_tables in crack_tables]),
        columns[:2].T.copy(),
        WidthSamples(*columns[WIDTH:BOUND]),
        scale,
        columns[BOUND] > 0,
    )
    unscaled: dict[str, Any] = dict.fromkeys(_SCALED_FIELDS)
    return [
        replace(template, **(unscaled | summary))
        for template, summary in zip(templates, summaries, strict=True)
    ]


def _compute_version_0_1_error(width_px: np.ndarray) -> np.ndarray:
    """Half the interval that version 0.1 gave a local width, so that its surveys keep theirs."""
    return 0.42 * np.maximum(width_px**0.6, 0.2 * width_px)


def _tabulate_branch(branch: Branch) -> BranchTable:
    table = np.zeros((len(branch.points_xy), BOUND + 1))
    table[:, :2], table[:, BODY] = branch.points_xy, branch.body_px
    table[:, WIDTH : HIGH + 1] = branch.width_px[:, None]
    if branch.weight is None:  # Version 0.1 did not classify stretches.
        is_known = branch.width_px > 0
        classes = np.where(is_known, STRETCH_CLASSES.index("clean"), STRETCH_CLASSES.index("blank"))
        table[:, STEADY], table[:, CLASS] = is_known, classes
    else:
        table[:, STEADY], table[:, APPARENT] = branch.weight, branch.apparent_px
        table[:, CLASS] = branch.class_index
    return table

"""Split, trim and join measured cracks. No pixels are read: each point keeps its width."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from fissura.errors import FissuraError
from fissura.geometry.polyline import compute_arc_length, resample_polyline
from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.crack_arrays import concatenate_points, split_by_label
from fissura.measure.readings import (
    APPARENT,
    BODY,
    BOUND,
    CLASS,
    HIGH,
    STEADY,
    WIDTH,
    BranchTable,
    summarize_branch_tables,
    to_branch_tables,
)
from fissura.measure.width.governing import PINNED_WEIGHT
from fissura.results import Crack, Scale
from fissura.results.crack import STRETCH_CLASSES
from fissura.trace.chains import count_branches, count_node_degrees, label_components, merge_chains
from fissura.trace.thinning import Chain

XY = tuple[float, float]
#: A cut removes this fraction of one step, so that a loop stays open.
_CUT_GAP_FRACTION = 0.05
#: A cut within this many points of a junction snaps to it; a join this near a tip removes it.
_SNAP_POINT_COUNT = 3
#: Two lines overlap within this distance, plus this fraction of the greater width.
_OVERLAP_RADIUS_PX, _OVERLAP_RADIUS_WIDTHS = 6.0, 0.75
#: As in the pipeline, a shorter piece is not a crack.
MIN_CRACK_LENGTH_PX = 24
#: Under `strict`, lines overlap if they stay within the first distance for the second.
_COINCIDENT_PX, _MIN_OVERLAP_PX = 1.5, 3.5
_DENSE_STEP_PX = 0.25
#: A straight connection has points this far apart at most, so that `CrackFootprint` covers it.
_BRIDGE_STEP_PX = 2.0


def split_crack(crack: Crack, at_xy: XY, scale: Scale | None) -> list[Crack]:
    """Return the pieces after a cut nearest to `at_xy` (pixels), longest first.

    A loop is only opened, which gives one piece.
    """
    others, before, after = _cut_tables(to_branch_tables(crack), at_xy)
    return build_components([*others, before, after], crack, scale)


def trim_crack(crack: Crack, at_xy: XY, scale: Scale | None) -> tuple[Crack, Crack]:
    """Cut near `at_xy` and return (kept, removed): the shorter side, or a loop's whole branch."""
    pieces = split_crack(crack, at_xy, scale)
    if len(pieces) == 2:
        return pieces[0], pieces[1]
    tables = to_branch_tables(crack)
    segment = tables.pop(_find_nearest_row(tables, at_xy)[0])
    if not tables:
        raise FissuraError("This crack is a closed ring. Split it first, or reject all of it.")
    return _build_crack(tables, crack, scale), _build_crack([segment], crack, scale)


def find_shortest_gap(first: Crack, second: Crack) -> tuple[XY, XY]:
    """Return the ends of the shortest line from a tip of either crack to the other crack."""
    candidates = []
    for origin, other in ((first, second), (second, first)):
        table, chains = _build_chains(to_branch_tables(origin))
        tip_rows = [row for row, degree in count_node_degrees(chains).items() if degree == 1]
        ends_xy, targets_xy = (
            (table[tip_rows] if tip_rows else table)[:, :2],
            concatenate_points(other),
        )
        distance, target = KDTree(targets_xy).query(ends_xy)
        best = distance.argmin()
        candidates.append((distance[best], tuple(ends_xy[best]), tuple(targets_xy[target[best]])))
    return min(candidates)[1:]


def find_closest_points(first: Crack, second: Crack) -> tuple[np.ndarray, np.ndarray]:
    """The point of `first` and the point of `second` that are nearest each other, each (2,)."""
    first_xy, second_xy = concatenate_points(first), concatenate_points(second)
    distances, indices = KDTree(second_xy).query(first_xy)
    return first_xy[distances.argmin()], second_xy[indices[distances.argmin()]]


def join_cracks(first: Crack, second: Crack, link: Crack | None, scale: Scale | None) -> Crack:
    """Return one crack, with the id of `first`.

    `link` is one branch along `find_shortest_gap`; without it, a straight line of unknown width.
    A tip that extends only a few points past the connection is removed.
    """
    if link is None:
        first_xy, second_xy = find_closest_points(first, second)
    else:
        (bridge,) = to_branch_tables(link)
        ends_xy = bridge[[0, -1], :2]
        to_first, to_second = (
            KDTree(concatenate_points(crack)).query(ends_xy)[0] for crack in (first, second)
        )
        if to_first[1] + to_second[0] < to_first[0] + to_second[1]:
            bridge = bridge[::-1]
        first_xy, second_xy = bridge[[0, -1], :2]
    first_tables, first_contact = _split_at_contact(first, first_xy)
    second_tables, second_contact = _split_at_contact(second, second_xy)
    tables = first_tables + second_tables
    if link is None:
        bridge = _build_straight_bridge(first_contact, second_contact)
    else:
        bridge[[0, -1], :2] = first_contact[:2], second_contact[:2]
    if (bridge[0, :2] != bridge[-1, :2]).any():
        tables.append(bridge)
    lengths = [first.length_px, second.length_px]
    confidence = float(np.average([first.confidence, second.confidence], weights=lengths))
    return _build_crack(
        tables, replace(merge_annotations(first, second), confidence=confidence), scale
    )


def merge_annotations(crack: Crack, other: Crack) -> Crack:
    """Return `crack` with both notes, the wider gauge reading and both cracks' time spans."""
    return replace(
        crack,
        seen_s=tuple(sorted({*crack.seen_s, *other.seen_s})),
        best_view=crack.best_view or other.best_view,
        note=" ".join(dict.fromkeys(filter(None, [crack.note, other.note]))),
        gauge_mm=max(filter(None, [crack.gauge_mm, other.gauge_mm]), default=None),
    )


class CrackFootprint:
    """Where some cracks lie, for telling what else runs along them.

    Args:
        strict: Also detect an overlap of a few pixels, such as two tips that pass each other.
            Replay leaves it off, so that stored edits keep their result.
    """

    def __init__(self, cracks: Sequence[Crack], *, strict: bool = False) -> None:
        self._strict = strict
        branches = [branch for crack in cracks for branch in crack.branches]
        self._body_px = np.concatenate([branch.body_px for branch in branches])
        self._polylines = [branch.points_xy for branch in branches]
        self._tree = KDTree(np.concatenate(self._polylines))

    def may_contain(self, box_xyxy: Sequence[float]) -> bool:
        """Return False if no crack with this bounding box can overlap the footprint."""
        margin = 10 * _OVERLAP_RADIUS_PX + self._body_px.max()
        (left, top), (right, bottom) = self._tree.mins - margin, self._tree.maxes + margin
        x0, y0, x1, y1 = box_xyxy
        return bool(x0 <= right and x1 >= left and y0 <= bottom and y1 >= top)

    def subtract_from(self, crack: Crack, scale: Scale | None) -> list[Crack] | None:
        """Return the pieces of `crack` outside it; None if `crack` only crosses or touches."""
        covered = [self.find_covered_steps(b.points_xy, b.body_px) for b in crack.branches]
        if not any(steps.any() for steps in covered):
            return None
        tables = [
            rows
            for branch_table, steps in zip(to_branch_tables(crack), covered, strict=True)
            for is_covered, rows in split_by_label(branch_table, steps.astype(int))
            if not is_covered
        ]
        return [
            piece
            for piece in (build_components(tables, crack, scale) if tables else [])
            if piece.length_px >= MIN_CRACK_LENGTH_PX + max(b.body_px.max() for b in piece.branches)
        ]

    def find_covered_steps(self, points_xy: np.ndarray, body_px: np.ndarray) -> np.ndarray:
        """For a branch of (N, 2) points and (N,) widths, which steps overlap: (N - 1,) bool."""
        distance, row = self._tree.query(points_xy)
        radius = _OVERLAP_RADIUS_PX + _OVERLAP_RADIUS_WIDTHS * np.maximum(
            body_px, self._body_px[row]
        )
        is_within = distance <= radius
        steps, along = is_within[:-1] & is_within[1:], compute_arc_length(points_xy)
        for is_near, rows in split_by_label(np.arange(len(points_xy)), steps.astype(int)):
            # Along a line, its nearest point moves too; across a line, that point stays fixed.
            displacement = np.hypot(*np.ptp(self._tree.data[row[rows]], axis=0))
            is_short = along[rows[-1]] - along[rows[0]] < 4 * radius[rows].max()
            if (
                is_near
                and is_short
                and displacement < 1.5 * radius[rows].max()
                and not is_within.all()
            ):
                steps[rows[:-1]] = self._strict and self._is_coincident(points_xy[rows])
        return steps

    @cached_property
    def _dense_tree(self) -> KDTree:
        return KDTree(np.vstack([resample_polyline(xy, _DENSE_STEP_PX) for xy in self._polylines]))

    def _is_coincident(self, points_xy: np.ndarray) -> bool:
        """Whether a polyline follows the footprint for longer than a crossing or a contact does.

        Both are resampled, because their points can be further apart than such an overlap is long.
        """
        distance, row = self._dense_tree.query(resample_polyline(points_xy, _DENSE_STEP_PX))
        nearest_xy = self._dense_tree.data[row[distance <= _COINCIDENT_PX]]
        return bool(len(nearest_xy) and np.hypot(*np.ptp(nearest_xy, axis=0)) >= _MIN_OVERLAP_PX)


def _find_nearest_row(tables: Sequence[BranchTable], at_xy: XY | np.ndarray) -> tuple[int, int]:
    distances = [np.hypot(*(branch_table[:, :2] - at_xy).T) for branch_table in tables]
    index = int(np.argmin([distance.min() for distance in distances]))
    return index, int(distances[index].argmin())


def _split_at_contact(crack: Crack, at_xy: np.ndarray) -> tuple[list[BranchTable], np.ndarray]:
    """Return the branches of `crack`, split at the row nearest to `at_xy`, and that row.

    A stub between that row and a tip is removed, since it would count as a side branch. Moving the
    connection to the tip instead would make it run along the stub, and count that length twice.
    """
    tables = to_branch_tables(crack)
    index, row = _find_nearest_row(tables, at_xy)
    table, chains = tables[index], _build_chains(tables)[1]
    halves, shorter = [table[: row + 1], table[row:]], 0 if 2 * row < len(table) else -1
    stub = halves[shorter]
    is_tip = count_node_degrees(chains)[chains[index][shorter]] == 1
    if is_tip and len(stub) <= _SNAP_POINT_COUNT + 1:
        del halves[shorter]
        if stub[:, STEADY].max() >= PINNED_WEIGHT:
            # The governing width moves to the contact, so that a join never lowers it.
            table[row, WIDTH:] = stub[stub[:, STEADY].argmax(), WIDTH:]
    tables[index : index + 1] = [half for half in halves if len(half) > 1]
    return tables, table[row]


def _build_straight_bridge(start_row: np.ndarray, stop_row: np.ndarray) -> BranchTable:
    """Return a straight branch of unknown width between two rows of branch tables."""
    step_count = max(math.ceil(math.dist(start_row[:2], stop_row[:2]) / _BRIDGE_STEP_PX), 1)
    bridge = np.linspace(start_row, stop_row, step_count + 1)
    bridge[:, WIDTH : HIGH + 1], bridge[:, [STEADY, APPARENT]] = np.nan, 0
    bridge[:, CLASS], bridge[:, BOUND] = STRETCH_CLASSES.index("blank"), start_row[BOUND]
    return bridge


def _cut_tables(
    tables: list[BranchTable], at_xy: XY
) -> tuple[list[BranchTable], BranchTable, BranchTable]:
    index, row = _find_nearest_row(tables, at_xy)
    _, chains = _build_chains(tables)
    degree, chain, branch_table = count_node_degrees(chains), chains[index], tables.pop(index)
    if row > len(branch_table) / 2:
        branch_table, chain, row = branch_table[::-1], chain[::-1], len(branch_table) - 1 - row
    if degree[chain[0]] > 1 and row <= _SNAP_POINT_COUNT + branch_table[0, BODY] / 5:
        row = 0
    elif row < 2 or row > len(branch_table) - 2:
        raise FissuraError("That is the tip of the crack. Click where it should be cut.")
    after = branch_table[row:].copy()
    after[0, :2] += _CUT_GAP_FRACTION * (after[1, :2] - after[0, :2])
    return tables, branch_table[: row + 1], after


def _build_chains(tables: Sequence[BranchTable]) -> tuple[np.ndarray, list[Chain]]:
    """Return all rows, and each branch as a chain of row indices.

    Coincident ends share the index of the one with the highest `STEADY` value.
    """
    table, lines = (
        np.concatenate(tables),
        RaggedPolylines(np.array([len(branch_table) for branch_table in tables])),
    )
    nodes: dict[tuple[float, ...], int] = {}
    rows = lines.rows.copy()
    for end in lines.end_rows[np.argsort(-table[lines.end_rows, STEADY], kind="stable")]:
        rows[end] = nodes.setdefault(tuple(table[end, :2].round(2)), end)
    return table, [chain.tolist() for chain in np.split(rows, lines.first_rows[1:])]


def build_components(
    tables: Sequence[BranchTable], template: Crack, scale: Scale | None
) -> list[Crack]:
    """One crack per connected set of `tables`, longest first, with the fields of `template`."""
    tables = [branch_table for branch_table in tables if len(branch_table) > 1]
    labels = label_components(_build_chains(tables)[1])
    pieces = [
        _build_crack([tables[index] for index in np.flatnonzero(labels == label)], template, scale)
        for label in range(labels.max() + 1)
    ]
    return sorted(pieces, key=lambda piece: -piece.length_px)


def _build_crack(tables: Sequence[BranchTable], template: Crack, scale: Scale | None) -> Crack:
    table, chains = _build_chains(tables)
    chains = merge_chains(chains)
    branch_count = count_branches(chains)
    template = replace(
        template, branch_count=branch_count, type="multi-branched" if branch_count else "single"
    )
    for chain, (end, inner) in product(chains, [(0, 1), (-1, -2)]):
        # At a junction, each branch has its own width.
        for row in (chain[inner] - 1, (chain[inner] + 1) % len(table)):
            if (table[row, :2] == table[chain[end], :2]).all():
                chain[end] = row
    return summarize_branch_tables([table[chain] for chain in chains], template, scale)

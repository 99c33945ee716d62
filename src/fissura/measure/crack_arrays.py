"""Concatenate a crack's branches, so that one array operation covers them all.

N points give N - 1 steps. A step from the end of one branch to the start of the next is a gap.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from fissura.results import Branch, Crack

#: The label of a step between two branches.
GAP = -2


def list_branches(cracks: Sequence[Crack]) -> list[Branch]:
    """Return the branches of all `cracks`, in order."""
    return [branch for crack in cracks for branch in crack.branches]


def count_points(cracks: Sequence[Crack]) -> list[int]:
    """Return the number of centerline points of each crack."""
    return [sum(len(branch.points_xy) for branch in crack.branches) for crack in cracks]


def concatenate_points(*cracks: Crack) -> np.ndarray:
    """Return the (N, 2) pixel coordinates of all branches."""
    return np.concatenate([branch.points_xy for branch in list_branches(cracks)])


def concatenate_branch_values(crack: Crack, name: str) -> np.ndarray | None:
    """Concatenate the `Branch` array called `name` to (N,); None if the branches lack it."""
    values = [getattr(branch, name) for branch in crack.branches]
    return None if values[0] is None else np.concatenate(values)


def mark_branch_gaps(branches: Sequence[Branch], step_labels: np.ndarray) -> np.ndarray:
    """Set the steps between branches to `GAP` in the (N - 1,) `step_labels`, in place."""
    ends = np.cumsum([len(branch.points_xy) for branch in branches])
    step_labels[ends[:-1] - 1] = GAP
    return step_labels


def split_by_label(
    points_xy: np.ndarray, step_labels: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (label, polyline) for each run of equal step labels, except gaps."""
    changes = np.flatnonzero(step_labels[1:] != step_labels[:-1]) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(step_labels)]):
        if stop > start and (label := int(step_labels[start])) != GAP:
            yield label, points_xy[start : stop + 1]

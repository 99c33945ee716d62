"""The rule that derives a square crop's crack type from its ground-truth mask.

The rule was fixed before any network was trained on it or scored against it.
"""

import cv2
import numpy as np
from scipy.sparse import csgraph
from skimage.graph import pixel_graph
from skimage.morphology import skeletonize

TYPES = ("none", "single", "multi-branched")
NONE, SINGLE, MULTI = range(3)

# Lengths are fractions of the crop's side.
#: A side branch this long makes a crack multi-branched.
_MIN_BRANCH_LENGTH = 0.1
#: The type is ambiguous for branch lengths in this range.
_AMBIGUOUS_BRANCH_RANGE = 0.05, 0.2
#: A crop whose longest crack is shorter has no type.
_MIN_CRACK_LENGTH = 0.25
_SIDE_PX = 128


def classify_topology(mask: np.ndarray) -> tuple[int | None, bool]:
    """Return an (S, S) bool mask's index in `TYPES` or None, and whether it is unambiguous."""
    if not mask.any():
        return NONE, True
    longest, branch = measure_trunk_and_branch(mask)
    if longest < _MIN_CRACK_LENGTH:
        return None, False
    return MULTI if branch >= _MIN_BRANCH_LENGTH else SINGLE, not _AMBIGUOUS_BRANCH_RANGE[
        0
    ] < branch < _AMBIGUOUS_BRANCH_RANGE[1]


def measure_trunk_and_branch(mask: np.ndarray) -> tuple[float, float]:
    """Return the longest geodesic path of any crack, and the longest branch off such a path.

    `mask` is (S, S) bool, and both lengths are fractions of S.
    """
    small = cv2.resize(mask.astype(np.float32), (_SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
    dilated = cv2.dilate((small > 0).view(np.uint8), np.ones((3, 3), np.uint8))
    skeleton = skeletonize(dilated)
    if skeleton.sum() < 2:
        return 0, 0
    # Thinning a wide crack leaves spurs as long as its half-width, which are not branches.
    half_width = cv2.distanceTransform(np.pad(dilated, 1), cv2.DIST_L2, 3)[1:-1, 1:-1][skeleton]
    graph, _ = pixel_graph(skeleton, connectivity=2)
    count, labels = csgraph.connected_components(graph)
    longest = branch = 0.0
    for members in (np.flatnonzero(labels == label) for label in range(count)):
        start = members[csgraph.dijkstra(graph, indices=members[0])[members].argmax()]
        distances, predecessors = csgraph.dijkstra(graph, indices=start, return_predecessors=True)
        path = [members[distances[members].argmax()]]
        while path[-1] != start:
            path.append(predecessors[path[-1]])
        branch_distances, _, root = csgraph.dijkstra(
            graph, indices=path, min_only=True, return_predecessors=True
        )
        longest = max(longest, distances[path[0]])
        branch = max(branch, (branch_distances[members] - half_width[root[members]]).max())
    return longest / _SIDE_PX, branch / _SIDE_PX

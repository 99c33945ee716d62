"""Merge the sightings of all photos into one centerline graph per physical crack.

Each stretch of a crack takes its geometry from one sighting, and absorbs the other sightings near
it. The links of all sightings then connect the stretches, as the spanning forest that most views
support.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain as concatenate
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from fissura.measure.width.samples import WidthSamples
from fissura.surface.fusion import FusedPoints, fuse_observations
from fissura.surface.sightings import Sightings, project_sightings
from fissura.surface.views import Scene
from fissura.trace.chains import RaggedChains, count_node_degrees, label_components, merge_chains
from fissura.trace.thinning import Chain

#: Sightings this close are one line. The distance grows with the misalignment of the photos.
_MIN_TOLERANCE_PX, _TOLERANCE_PER_ERROR = 7.0, 3.0
#: Sightings within 45 degrees of the normal give the geometry wherever there is one.
_FRONTAL_COSINE = 0.7
#: The weighted fraction of the clear views of a point that must show the line.
_MIN_SUPPORT = 0.45
#: In points. Shorter confirmed parts confirm nothing, and shorter contradicted parts are dropped.
_MIN_CONFIRMED_POINTS, _MIN_DOUBTFUL_POINTS = 8, 16
#: In match tolerances. A shorter spur is where two sightings of one line diverge.
_MIN_SPUR_LENGTH = 2.5
_BODY_COLUMN = WidthSamples._fields.index("body_px")


@dataclass(frozen=True, eq=False)
class MergedCrack:
    """One physical crack: `chains` of row indices into `FusedPoints`, between ends or junctions."""

    chains: list[Chain]
    is_accepted: bool

    @property
    def rows(self) -> np.ndarray:
        """The rows of all chains, end to end."""
        return np.fromiter(concatenate.from_iterable(self.chains), int)


def merge_cracks(scene: Scene, transfer_error: float) -> tuple[list[MergedCrack], FusedPoints]:
    """Return each physical crack once, and the points on its centerline.

    `transfer_error` is the photos' misalignment, as a fraction of their longer side.
    """
    if (sightings := project_sightings(scene)) is None:
        return [], FusedPoints.create_empty()
    sides_px = np.array([max(photo.camera.intrinsics.size_wh) for photo in scene.photos])
    tolerances_px = np.maximum(_TOLERANCE_PER_ERROR * transfer_error * sides_px, _MIN_TOLERANCE_PX)
    tolerances = (
        tolerances_px[sightings.photo_indices] * sightings.pixel_sizes / np.sqrt(sightings.cosines)
        + sightings.samples[:, _BODY_COLUMN] / 2
    )
    owners = _select_representatives(sightings, tolerances)
    rows, owners = np.unique(owners, return_inverse=True)
    points = fuse_observations(scene, sightings, rows, tolerances)

    is_accepted = sightings.is_accepted[rows]
    edges = owners[sightings.links]
    is_same_kind = (is_accepted[edges] == sightings.is_accepted[sightings.links]).all(axis=1)
    edges = _find_spanning_forest(points, tolerances[rows], edges[is_same_kind])
    chains = _prune_spurs(edges, points.points_xyz, tolerances[rows])
    if not chains:
        return [], points
    packed, support = RaggedChains(chains), np.zeros(len(rows))
    support[packed.points] = packed.smooth_values(points.support[packed.points], 6)
    edges = np.array([pair for chain in chains for pair in pairwise(chain)])
    is_confirmed = _peel_contradicted_ends(edges, is_accepted & (support >= _MIN_SUPPORT))
    is_confirmed_edge = is_confirmed[edges].all(axis=1)

    confirmed, contradicted = (
        _group_chains(_prune_spurs(edges[is_selected], points.points_xyz, tolerances[rows]))
        for is_selected in (is_confirmed_edge, ~is_confirmed_edge)
    )
    cracks = [
        MergedCrack(group, sum(map(len, group)) >= _MIN_CONFIRMED_POINTS) for group in confirmed
    ]
    for group in contradicted:
        crack = MergedCrack(group, False)
        if len(crack.rows) >= _MIN_DOUBTFUL_POINTS or not is_confirmed[crack.rows].any():
            cracks.append(crack)
    return cracks, points


def _select_representatives(sightings: Sightings, tolerances: np.ndarray) -> np.ndarray:
    """Return, for each of the (N,) rows, the row that represents it: itself, or one near it."""
    points_xyz, row_count = sightings.points_xyz, len(tolerances)
    owners, owner_distances = np.full(row_count, -1), np.full(row_count, np.inf)
    # One tree for each octave of tolerance, so that a distant photo does not widen every search.
    octaves = np.floor(np.log2(tolerances))
    groups = [np.flatnonzero(octaves == octave) for octave in np.unique(octaves)]
    indexes = [(rows, KDTree(points_xyz[rows]), tolerances[rows].max()) for rows in groups]

    def add_representatives(new_rows: np.ndarray) -> None:
        owners[new_rows], owner_distances[new_rows] = new_rows, -1
        new_tree, radius = KDTree(points_xyz[new_rows]), tolerances[new_rows].max()
        for rows, tree, max_tolerance in indexes:
            pairs = new_tree.sparse_distance_matrix(
                tree, max(radius, max_tolerance), output_type="ndarray"
            )
            pairs = pairs[np.argsort(-pairs["v"], kind="stable")]
            sources, targets, distances = new_rows[pairs["i"]], rows[pairs["j"]], pairs["v"]
            is_match = distances < np.maximum(tolerances[sources], tolerances[targets])
            is_match &= distances < owner_distances[targets]
            # Lines that one photo shows apart are distinct, as are the two faces of a thin plate.
            is_match &= sightings.photo_indices[sources] != sightings.photo_indices[targets]
            is_match &= np.vecdot(sightings.normals[sources], sightings.normals[targets]) > -0.5
            # Of repeated targets, the last assignment holds, which is the nearest.
            owners[targets[is_match]] = sources[is_match]
            owner_distances[targets[is_match]] = distances[is_match]

    order = np.argsort(sightings.crack_indices, kind="stable")
    cracks = np.split(order, np.flatnonzero(np.diff(sightings.crack_indices[order])) + 1)
    cracks.sort(key=lambda rows: -sightings.cosines[rows].sum())
    for is_accepted in (True, False):
        for min_cosine in (_FRONTAL_COSINE, 0):
            for rows in cracks:
                if sightings.is_accepted[rows[0]] == is_accepted:
                    is_new = (owners[rows] < 0) & (sightings.cosines[rows] >= min_cosine)
                    if is_new.any():
                        add_representatives(rows[is_new])
    return owners


def _find_spanning_forest(
    points: FusedPoints, tolerances: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return (E, 2) edges without cycles. Each cycle is cut where it has the least support.

    Where one view traces a detour, the detour thus becomes a free end that the others contradict.
    """
    edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]], axis=1), axis=0)
    lengths = np.linalg.norm(np.diff(points.points_xyz[edges], axis=1)[:, 0], axis=1)
    # SciPy takes a cost of zero for no edge. Adding a constant does not change the forest.
    costs = 2 + lengths / tolerances[edges].mean(axis=1) - points.support[edges].mean(axis=1)
    graph = coo_array((costs, tuple(edges.T.astype(np.int32))), (len(tolerances),) * 2)
    return np.column_stack(minimum_spanning_tree(graph).nonzero())


def _prune_spurs(edges: np.ndarray, points_xyz: np.ndarray, tolerances: np.ndarray) -> list[Chain]:
    """Return the chains of a forest of (E, 2) edges, without short spurs and specks."""
    chains = edges.tolist()
    while chains := merge_chains(chains):
        packed, degrees = RaggedChains(chains), count_node_degrees(chains)
        steps = np.linalg.norm(np.diff(points_xyz[packed.points], axis=0, prepend=0), axis=1)
        steps[packed.starts] = 0
        lengths = np.add.reduceat(steps / tolerances[packed.points], packed.starts)
        dropped = set()
        for index in np.argsort(lengths)[: np.sum(lengths < _MIN_SPUR_LENGTH)].tolist():
            ends = chains[index][0], chains[index][-1]
            low, high = sorted(degrees[node] for node in ends)
            if low == 1 and (high > 2 or (high == 1 and lengths[index] < 1)):
                dropped.add(index)
                degrees.subtract(ends)
        if not dropped:
            break
        chains = [chain for index, chain in enumerate(chains) if index not in dropped]
    return chains


def _peel_contradicted_ends(edges: np.ndarray, is_supported: np.ndarray) -> np.ndarray:
    """Return (N,) bool: the nodes of a forest that are supported or lie between supported ones."""
    neighbors = defaultdict(set)
    for first, second in edges.tolist():
        neighbors[first].add(second)
        neighbors[second].add(first)
    is_kept, pending = np.ones(len(is_supported), bool), list(neighbors)
    while pending:
        node = pending.pop()
        if is_kept[node] and len(neighbors[node]) <= 1 and not is_supported[node]:
            is_kept[node] = False
            for neighbor in neighbors[node]:
                neighbors[neighbor].remove(node)
                pending.append(neighbor)
    return is_kept


def _group_chains(chains: list[Chain]) -> list[list[Chain]]:
    """Return the chains of each connected component."""
    groups = defaultdict(list)
    for chain, label in zip(chains, label_components(chains).tolist(), strict=True):
        groups[label].append(chain)
    return list(groups.values())

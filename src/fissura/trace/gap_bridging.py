"""Gap bridging: link skeleton ends across faint parts of a crack, so that it stays connected.

Points and directions are complex numbers, x + iy. For unit vectors, the real part of `a * conj(b)`
is the cosine of the angle between them.
"""

from itertools import pairwise

import numpy as np

from fissura.geometry.polyline import (
    as_complex,
    as_xy,
    compute_distance_to_border,
    normalize_vectors,
)
from fissura.trace.chains import (
    DisjointSet,
    RaggedChains,
    count_node_degrees,
    label_components,
    merge_chains,
)
from fissura.trace.segmentation_maps import CELL_PX, SegmentationMaps
from fissura.trace.thinning import Chain

# Distances are in cells.
_BASE_RADIUS = 6  # The search radius of any end, even sideways.
_MAX_GAP = 64
_HEADING_LENGTH = 12  # An end's heading is estimated over this many cells.
_MAX_BORDER_GAP = 4  # Thinning leaves an end up to this far from the image border.
#: The positions along a bridge at which the crack probability is sampled.
_SAMPLE_FRACTIONS = np.array([[0.3], [0.5], [0.7]])
_BUCKET_KEY = np.array([1, 1 << 20])
#: The 3 x 3 neighborhood of a spatial hash bucket, as three half-open ranges of keys.
_BUCKET_SPANS = np.array([[(-1, y), (2, y)] for y in (-1, 0, 1)]) @ _BUCKET_KEY


def bridge_gaps(
    cells_xy: np.ndarray, chains: list[Chain], maps: SegmentationMaps
) -> tuple[np.ndarray, list[Chain]]:
    """Link each free end to the best chain ahead of it, or to a nearby image border.

    Returns `cells_xy`, (N, 2) int, extended by the bridges' cells, and the merged chains.
    """
    degree = count_node_degrees(chains)
    tails = [
        tail
        for chain in chains
        for tail in (chain[:_HEADING_LENGTH], chain[: -_HEADING_LENGTH - 1 : -1])
        if degree[tail[0]] == 1
    ]
    if not tails:
        return cells_xy, chains
    cells = as_complex(cells_xy)
    ends, tail_starts = np.array([(tail[0], tail[-1]) for tail in tails]).T
    heading = np.zeros(len(cells), complex)
    heading[ends] = normalize_vectors(cells[ends] - cells[tail_starts])

    links = _choose_links(cells_xy, chains, ends, heading, maps)
    cuts = {node for link in links for node in link}
    chains = _split_chains(chains, cuts)
    added: list[complex] = []

    def add_bridge(end: int, destination: complex, target_nodes: list[int]) -> None:
        start, first_index = complex(cells[end]), len(cells) + len(added)
        step = complex(destination) - start
        count = int(max(abs(step.real), abs(step.imag)))
        added.extend(start + k / count * step for k in range(1, count + 1 - len(target_nodes)))
        chains.append([end, *range(first_index, len(cells) + len(added)), *target_nodes])

    for end, target in links:
        add_bridge(end, cells[target], [target])
    border_distances = compute_distance_to_border(
        cells[ends], heading[ends], maps.line_probability.shape
    )
    border_points = (cells[ends] + border_distances * heading[ends]).round()
    for end, distance, destination in zip(
        ends.tolist(), border_distances.tolist(), border_points.tolist(), strict=True
    ):
        if 1 <= distance <= _MAX_BORDER_GAP and end not in cuts:
            add_bridge(end, destination, [])
    added_xy = np.rint(as_xy(np.array(added, complex))).astype(int)
    return np.concatenate([cells_xy, added_xy]), merge_chains(chains)


def _choose_links(
    cells_xy: np.ndarray,
    chains: list[Chain],
    ends: np.ndarray,
    heading: np.ndarray,
    maps: SegmentationMaps,
) -> list[tuple[int, int]]:
    component = label_components(chains)
    if not component.any():
        return []
    ragged_chains, cells = RaggedChains(chains), as_complex(cells_xy)
    cell_component = np.zeros(len(cells), int)
    cell_component[ragged_chains.points] = component[ragged_chains.chain_indices]
    strength = np.bincount(
        cell_component[ragged_chains.points],
        maps.sample_line_probability(cells_xy)[ragged_chains.points],
    )
    width = maps.sample_width(cells_xy) / CELL_PX

    is_target = np.zeros(len(cells), bool)
    is_target[ragged_chains.points[::3]] = is_target[ends] = True
    (targets,) = is_target.nonzero()
    first, second = _find_nearby_pairs(cells_xy[ends], cells_xy.take(targets, axis=0), _MAX_GAP)
    end, target = ends[first], targets[second]
    step = cells[target] - cells[end]
    is_candidate = cell_component[end] != cell_component[target]
    is_candidate &= step.real**2 + step.imag**2 <= _MAX_GAP**2
    end, target, step = end[is_candidate], target[is_candidate], step[is_candidate]
    distance, inverse_direction = np.abs(step), normalize_vectors(step).conj()
    end_alignment = (heading[end] * inverse_direction).real
    target_alignment = np.maximum(
        -(heading[target] * inverse_direction).real, 0
    )  # Zero unless a free end.
    # Long, collinear components may be bridged over a long gap; small ones may not.
    length_allowance = np.minimum(
        0.45 * np.minimum(strength[cell_component[end]], strength[cell_component[target]]), _MAX_GAP
    )
    alignment = np.maximum(end_alignment, 0) ** 2 * (0.3 + 0.7 * target_alignment**2)
    base_radius = (_BASE_RADIUS + 0.7 * np.maximum(width[end], width[target])) * (
        1 + end_alignment
    ).clip(0.4, 1.3)
    radius = np.minimum(base_radius + length_allowance * alignment, _MAX_GAP)
    (in_range,) = (distance <= radius).nonzero()
    if not len(in_range):
        return []
    end, target, step, base_radius, distance, radius = (
        values[in_range] for values in (end, target, step, base_radius, distance, radius)
    )
    # A long bridge also needs crack probability along it, or it would join separate cracks.
    sample_xy = cells_xy[end] + np.rint(as_xy(step * _SAMPLE_FRACTIONS)).astype(int)
    gap_probability = (
        np.maximum(
            maps.sample_line_probability(sample_xy), maps.sample_coarse_probability(sample_xy)
        ).sum(axis=0)
        / 3
    )
    cost = distance / (
        base_radius + (radius - base_radius) * np.minimum(0.25 + 4 * gap_probability, 1)
    )

    links, components = [], DisjointSet()
    linked_nodes: set[int] = set()
    order = (cost + distance / _MAX_GAP).argsort(kind="stable")
    order = order[cost[order] <= 1]
    for end_node, target_node in zip(end[order].tolist(), target[order].tolist(), strict=True):
        if end_node not in linked_nodes and components.find(
            int(cell_component[end_node])
        ) != components.find(int(cell_component[target_node])):
            components.union(int(cell_component[end_node]), int(cell_component[target_node]))
            linked_nodes.update((end_node, target_node))
            links.append((end_node, target_node))
    return links


def _find_nearby_pairs(
    first_xy: np.ndarray, second_xy: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return index pairs, a superset of those within `radius`, by spatial hashing."""
    keys = (second_xy // radius) @ _BUCKET_KEY
    order = keys.argsort(kind="stable")
    query_keys = ((first_xy // radius) @ _BUCKET_KEY)[:, None, None] + _BUCKET_SPANS
    low, high = keys[order].searchsorted(query_keys).reshape(-1, 2).T
    counts = high - low
    positions = np.arange(counts.sum()) + (high - counts.cumsum()).repeat(counts)
    return (np.arange(len(counts)) // 3).repeat(counts), order[positions]


def _split_chains(chains: list[Chain], nodes: set[int]) -> list[Chain]:
    parts = []
    for chain in chains:
        if nodes.isdisjoint(chain[1:-1]):
            parts.append(chain)
            continue
        cuts = [i for i, point in enumerate(chain[1:-1], 1) if point in nodes]
        parts += [chain[start : stop + 1] for start, stop in pairwise([0, *cuts, len(chain) - 1])]
    return parts

"""Select points and stretches of a crack's centerline. Coordinates are pixels."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from fissura.errors import FissuraError
from fissura.geometry.polyline import compute_arc_length
from fissura.measure.crack_arrays import GAP, concatenate_points, mark_branch_gaps
from fissura.measure.local_geometry import find_nearest_point
from fissura.results import Crack
from fissura.results.decisions import XY

#: The widest stretch extends while the width stays above this fraction of the governing width,
_WIDEST_FRACTION = 0.8
#: and each way for between these distances: pixels, plus a multiple of the governing width.
_MIN_RADIUS, _MAX_RADIUS = (10, 1.5), (40, 6.0)
#: The ends of branches that are this close meet at a junction.
_JUNCTION_RADIUS_PX = 0.02


def select_stretch_around(line_xy: np.ndarray, row: int, radius_px: float) -> np.ndarray:
    """Return the points of an (N, 2) polyline within `radius_px` of `row`, and its neighbors."""
    along_px = compute_arc_length(line_xy)
    is_near = np.abs(along_px - along_px[row]) <= radius_px
    is_near[max(row - 1, 0) : row + 2] = True
    return line_xy[is_near]


def select_widest_stretch(crack: Crack) -> np.ndarray:
    """Return the (K, 2) points of the stretch that gives `crack` its governing width."""
    if crack.width_max_xy is None or crack.width_max_px is None:
        raise FissuraError(f"Crack {crack.crack_id} has no governing point to exclude.")
    branch_index, row = find_nearest_point(crack, crack.width_max_xy)
    branch, width_px = crack.branches[branch_index], crack.width_max_px
    along_px = compute_arc_length(branch.points_xy)
    distances_px = np.abs(along_px - along_px[row])
    min_px, max_px = (pixels + widths * width_px for pixels, widths in (_MIN_RADIUS, _MAX_RADIUS))
    is_wide = (branch.width_px >= _WIDEST_FRACTION * width_px) & (distances_px <= max_px)
    is_selected = is_wide | (distances_px <= min_px)
    run_labels = np.cumsum(~is_selected)
    return branch.points_xy[is_selected & (run_labels == run_labels[row])]


def select_stretch_between(crack: Crack, start_xy: XY, stop_xy: XY) -> np.ndarray:
    """Return the (K, 2) points of the shortest path along `crack` between two points near it."""
    points_xy = concatenate_points(crack)
    tree = KDTree(points_xy)
    steps = np.flatnonzero(
        mark_branch_gaps(crack.branches, np.zeros(len(points_xy) - 1, int)) != GAP
    )
    junctions = tree.query_pairs(_JUNCTION_RADIUS_PX, output_type="ndarray")
    first, second = np.vstack([np.column_stack([steps, steps + 1]), junctions]).T
    lengths_px = np.hypot(*(points_xy[first] - points_xy[second]).T) + _JUNCTION_RADIUS_PX
    graph = coo_array((lengths_px, (first, second)), shape=(len(points_xy),) * 2).tocsr()
    start, stop = tree.query([start_xy, stop_xy])[1]
    predecessors = dijkstra(graph, directed=False, indices=stop, return_predecessors=True)[1]
    rows = [start]
    while predecessors[rows[-1]] >= 0:
        rows.append(predecessors[rows[-1]])
    if len(rows) < 2:
        raise FissuraError(
            f"The two points select no stretch of crack {crack.crack_id}. Move them further apart."
        )
    return points_xy[rows]

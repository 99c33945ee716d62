"""Widths from the pixels of the view that shows each point best, never from the stitched map."""

import numpy as np

from fissura.geometry.homography import is_inside_image, project_points
from fissura.measure.centering import compute_junction_clearance, recenter_points
from fissura.measure.cracks import MeasuredLines
from fissura.measure.width.black_level import estimate_black_level
from fissura.measure.width.samples import WidthSamples, create_blank_samples, read_width_samples
from fissura.measure.width.strips import split_into_runs
from fissura.results import Scale
from fissura.stitching.mosaic import NO_VIEW, StitchedMosaic
from fissura.trace.crack_skeleton import Segment


def measure_in_source_views(
    mosaic: StitchedMosaic, segments: list[Segment], on_map: MeasuredLines
) -> tuple[MeasuredLines, np.ndarray]:
    """Replace the widths that were read on the map by those read in its views.

    A blurred view gives no width.

    Returns:
        The lines, in the map's pixels, and the index of the view that each point was read in, (N,).
    """
    polylines, points_xy, map_samples = on_map
    view_indices = mosaic.find_source_views(points_xy, strictly=False)
    ends_at_junction = np.array([segment.ends_at_junction for segment in segments], bool).T.ravel()
    clearance = compute_junction_clearance(
        polylines, points_xy, map_samples.body_px + 1, ends_at_junction
    )
    table = np.array(create_blank_samples(map_samples.body_px))
    order = np.argsort(view_indices, kind="stable")
    for view_rows in np.split(order, np.flatnonzero(np.diff(view_indices[order])) + 1):
        view_index = int(view_indices[view_rows[0]])
        if view_index == NO_VIEW or mosaic.views[view_index].is_blurred:
            continue
        # All of a line that is in the view is read, since a width depends on its neighbors.
        rows = np.flatnonzero(np.isin(polylines.line_indices, polylines.line_indices[view_rows]))
        rows = rows[_is_in_view(mosaic, view_index, points_xy[rows])]
        if len(rows):
            samples = _read_in_view(mosaic, view_index, on_map, rows, clearance[rows])
            is_assigned = view_indices[rows] == view_index
            table[:, rows[is_assigned]] = np.array(samples)[:, is_assigned]
    return MeasuredLines(polylines, points_xy, WidthSamples(*table)), view_indices


def _is_in_view(mosaic: StitchedMosaic, view_index: int, points_xy: np.ndarray) -> np.ndarray:
    in_box = (points_xy >= mosaic.low_xy[view_index]) & (points_xy <= mosaic.high_xy[view_index])
    view_xy = project_points(mosaic.from_map[view_index], points_xy)
    return is_inside_image(view_xy, mosaic.views[view_index].size_hw) & in_box.all(axis=1)


def _read_in_view(
    mosaic: StitchedMosaic,
    view_index: int,
    on_map: MeasuredLines,
    rows: np.ndarray,
    clearance: np.ndarray,
) -> WidthSamples:
    """The samples of `rows` from one view, converted to the map's pixels."""
    runs, rgb = split_into_runs(on_map.polylines, rows), mosaic.views[view_index].read_rgb()
    black_rgb, body_px = estimate_black_level(rgb), on_map.samples.body_px[rows]
    view_xy = project_points(mosaic.from_map[view_index], on_map.points_xy[rows])
    view_xy, span_px, _ = recenter_points(
        rgb, runs, view_xy, body_px / mosaic.zooms[view_index], clearance, black_rgb
    )
    normals_xy = runs.compute_normals(view_xy)
    samples = read_width_samples(rgb, black_rgb, runs, view_xy, normals_xy, span_px, clearance)
    to_map = Scale(1, homography=tuple(mosaic.to_map[view_index].ravel()))
    magnification = to_map.compute_width_scale(view_xy, normals_xy[:, ::-1] * (-1, 1))
    return samples._replace(
        width_px=samples.width_px * magnification,
        low_px=samples.low_px * magnification,
        high_px=samples.high_px * magnification,
        apparent_px=samples.apparent_px * magnification,
        body_px=body_px,
    )

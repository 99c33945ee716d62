"""The width network's input: the image straightened along each centerline.

A strip is a sequence of slices, and a slice is the color profiles of two consecutive points.
"""

from typing import NamedTuple

import numpy as np

from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.profile import OFFSETS
from fissura.measure.sampling import sample_rays

POINTS_PER_SLICE = 2
#: A line wider than this is sampled more coarsely, so that it spans this many samples.
MAX_LINE_SAMPLES = 10


class Strips(NamedTuple):
    """The strips of several lines, stored end to end in M slices."""

    #: The layout of the slices: one line for each centerline.
    slices: RaggedPolylines
    #: (M, 2, 31, 3) uint8 RGB.
    colors: np.ndarray
    #: (M,) float32: the distance between the samples of a profile.
    step_px: np.ndarray
    #: (M, 2): the rows of each slice's points. A line of odd length repeats its last point.
    point_rows: np.ndarray

    def expand_to_points(self, values: np.ndarray) -> np.ndarray:
        """Repeat (M, ...) values of slices as (N, ...) values of their points."""
        return values.repeat(self.point_rows[:, 1] - self.point_rows[:, 0] + 1, axis=0)


def sample_strips(
    rgb: np.ndarray,
    lines: RaggedPolylines,
    points_xy: np.ndarray,
    normals_xy: np.ndarray,
    span_px: np.ndarray,
) -> Strips:
    """Sample an (H, W, 3) uint8 image across (N, 2) centered points, along their unit normals.

    `span_px`, (N,), is the approximate distance between the edges, which sets the sampling step.
    """
    slices = RaggedPolylines(-(-lines.counts // POINTS_PER_SLICE))
    index_in_line = slices.rows - slices.first_rows[slices.line_indices]
    first_rows = lines.first_rows[slices.line_indices] + POINTS_PER_SLICE * index_in_line
    point_rows = np.column_stack([first_rows, lines.next_rows[first_rows]])
    step_px = np.maximum(slices.smooth_values(span_px[first_rows], 2) / MAX_LINE_SAMPLES, 1)
    return sample_slices(rgb, slices, point_rows, points_xy, normals_xy, step_px)


def sample_slices(
    rgb: np.ndarray,
    slices: RaggedPolylines,
    point_rows: np.ndarray,
    points_xy: np.ndarray,
    normals_xy: np.ndarray,
    step_px: np.ndarray,
) -> Strips:
    """As `sample_strips`, for given `slices`, `point_rows` and `step_px`, which are in `Strips`."""
    rows = point_rows.ravel()
    steps_xy = normals_xy.take(rows, axis=0) * step_px.repeat(POINTS_PER_SLICE)[:, None]
    colors = sample_rays(rgb, points_xy.take(rows, axis=0), steps_xy, OFFSETS)
    colors = colors.reshape(-1, POINTS_PER_SLICE, len(OFFSETS), 3)
    return Strips(slices, colors, step_px.astype(np.float32), point_rows)


def split_into_runs(lines: RaggedPolylines, rows: np.ndarray) -> RaggedPolylines:
    """The layout of one or more ascending `rows`, with a line for each consecutive run of them."""
    breaks = np.flatnonzero((np.diff(rows) > 1) | (np.diff(lines.line_indices[rows]) > 0)) + 1
    return RaggedPolylines(np.diff([0, *breaks, len(rows)]))

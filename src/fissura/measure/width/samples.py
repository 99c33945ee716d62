"""The width, its confidence interval and the stretch class at each point of centered lines."""

from typing import NamedTuple

import numpy as np

from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.width.correction import decode_interval, decode_width
from fissura.measure.width.network import Prediction, predict_slices
from fissura.measure.width.strips import (
    MAX_LINE_SAMPLES,
    Strips,
    sample_slices,
    sample_strips,
    split_into_runs,
)
from fissura.results.crack import STRETCH_CLASSES, StretchClass

#: A slice at a junction or at the frame takes the median width of this many around it.
_MEDIAN_SLICES = 5
#: A stretch is sampled again if it appears wider than this, and wider by this factor than the
#: span that it was sampled for,
_MIN_RESAMPLED_PX, _MIN_SPAN_RATIO = 12, 1.15
#: unless its opening is under this fraction of it: a fine crack in a stain needs the fine step.
_MIN_OPENING_FRACTION = 0.25
#: A line with fewer such slices than this cannot sustain a wider governing width.
_MIN_RESAMPLED_SLICES = 8
#: A stretch whose predicted error is this large, in the network's encoding, counts half.
_HALF_WEIGHT_ERROR = 0.16
#: A stretch with a greater error than this is not reported as clean.
_MAX_CLEAN_ERROR = 0.4
#: How much a stretch of each class counts towards the governing width. The opening of a chipped
#: or stained stretch is partly hidden, so it matters only where a crack has nothing clearer. Dirt
#: always resembles a stain or spray paint too, so half the probability of `filled` counts in full.
_CLASS_WEIGHTS: dict[StretchClass, float] = {
    "clean": 1.0,
    "filled": 2.0,
    "chipped": 0.02,
    "stained": 0.02,
}
_WEIGHT_BY_CLASS = np.array([_CLASS_WEIGHTS.get(name, 0) for name in STRETCH_CLASSES], np.float32)
#: The minimum thickness in the mask, and the thickness where the width is unknown.
MIN_MASK_THICKNESS_PX, UNKNOWN_MASK_THICKNESS_PX = 2.0, 3.0


class WidthSamples(NamedTuple):
    """Readings along lines. Every field is (N,)."""

    #: The opening's width and its 90% confidence interval; NaN where no opening is visible.
    width_px: np.ndarray
    low_px: np.ndarray
    high_px: np.ndarray
    #: From 0 to 1: how much each point counts towards its crack's governing width.
    weight: np.ndarray
    #: The width of all that is visible on the line, such as a chip, a stain or a pen stroke.
    apparent_px: np.ndarray
    #: Indices into `STRETCH_CLASSES`.
    class_index: np.ndarray
    #: The thickness to draw in a mask; never NaN.
    body_px: np.ndarray


def create_blank_samples(body_px: np.ndarray) -> WidthSamples:
    """Samples without a reading, for points whose mask thickness is `body_px`, (N,)."""
    unknown, zero = np.full(len(body_px), np.nan), np.zeros(len(body_px))
    blank = zero + STRETCH_CLASSES.index("blank")
    return WidthSamples(unknown, unknown, unknown, zero, zero, blank, body_px)


def read_width_samples(
    rgb: np.ndarray,
    black_rgb: np.ndarray,
    lines: RaggedPolylines,
    points_xy: np.ndarray,
    normals_xy: np.ndarray,
    span_px: np.ndarray,
    junction_clearance: np.ndarray,
) -> WidthSamples:
    """Read an (H, W, 3) uint8 image along centered lines.

    Args:
        black_rgb: (3,), from `estimate_black_level`.
        points_xy: (N, 2), with unit normals `normals_xy`.
        span_px: (N,), the approximate distance between the edges.
        junction_clearance: (N,), 0 at a junction and at least 1 where none affects the profile.
    """
    strips = sample_strips(rgb, lines, points_xy, normals_xy, span_px)
    prediction = _predict_at_apparent_width(rgb, black_rgb, strips, points_xy, normals_xy)
    slices, rows = strips.slices, strips.point_rows[:, 0]
    probabilities = slices.smooth_values(prediction.class_probabilities)
    has_opening = probabilities[:, _WEIGHT_BY_CLASS > 0].sum(axis=1) > 0.5

    # Beyond the frame there is no wall to compare with.
    points_xy, radius_px = points_xy[rows], span_px[rows, None] / 2 + 2
    frame_distance = np.minimum(points_xy, np.array(rgb.shape[1::-1]) - 1 - points_xy)
    is_readable = (frame_distance >= np.abs(normals_xy[rows]) * radius_px).all(axis=1)
    is_readable &= junction_clearance[rows] >= 1
    opening = np.where(has_opening & is_readable, prediction.opening, np.nan)
    median = slices.compute_running_median(opening, _MEDIAN_SLICES)[0]
    opening = np.where(is_readable, opening, median)

    error = slices.smooth_values(prediction.error)
    width_px, low_px, high_px = decode_interval(opening, error, prediction.haze)
    certainty = 1 / (1 + (error / _HALF_WEIGHT_ERROR) ** 2)
    weight = np.minimum(probabilities @ _WEIGHT_BY_CLASS, 1) * certainty
    weight[~(is_readable & has_opening)] = 0
    # A stretch that hardly counts must not pass as clean: it is reported as chipped or stained.
    # What is excluded there is its opening; a hairline's apparent width is mostly the lens blur.
    is_uncertain = has_opening & (error > _MAX_CLEAN_ERROR)
    is_reclassified = is_uncertain & (_WEIGHT_BY_CLASS[probabilities.argmax(axis=1)] >= 1)
    apparent_px = decode_width(slices.smooth_values(prediction.apparent))
    apparent_px = np.where(is_reclassified, np.fmin(width_px, apparent_px), apparent_px)
    probabilities[np.ix_(is_uncertain, _WEIGHT_BY_CLASS >= 1)] = 0
    probabilities[np.ix_(has_opening, _WEIGHT_BY_CLASS == 0)] = 0
    body_px = slices.compute_strided_median(width_px, np.full(len(rows), 6))[0]
    body_px = np.nan_to_num(body_px, nan=UNKNOWN_MASK_THICKNESS_PX).clip(MIN_MASK_THICKNESS_PX)
    columns = (
        width_px,
        low_px,
        high_px,
        weight,
        apparent_px,
        probabilities.argmax(axis=1),
        slices.smooth_values(body_px, 2),
    )
    return WidthSamples(*strips.expand_to_points(np.column_stack(columns)).T)


def _predict_at_apparent_width(
    rgb: np.ndarray,
    black_rgb: np.ndarray,
    strips: Strips,
    points_xy: np.ndarray,
    normals_xy: np.ndarray,
) -> Prediction:
    """Read `strips`, and read again at a coarser step wherever the line is wider than its span.

    In a crack full of dirt, the finder and the centering can both follow one dark speck. The strip
    then lies almost wholly inside the crack, and shows no wall to compare with.
    """
    prediction, slices = predict_slices(strips, black_rgb), strips.slices
    min_px = np.maximum(_MIN_SPAN_RATIO * MAX_LINE_SAMPLES * strips.step_px, _MIN_RESAMPLED_PX)
    apparent_px = decode_width(prediction.apparent)
    is_candidate = decode_width(prediction.opening) > _MIN_OPENING_FRACTION * apparent_px
    missed_counts = np.add.reduceat(
        is_candidate & (apparent_px > min_px), slices.first_rows, dtype=int
    )
    is_missed = (missed_counts >= _MIN_RESAMPLED_SLICES)[slices.line_indices]
    if not is_missed.any():
        return prediction
    radius = np.full(len(min_px), 5)
    apparent_px = slices.compute_strided_median(apparent_px * is_candidate, radius)[0]
    # Smoothing extends each run, so that the network has its context.
    is_too_wide = is_missed & (apparent_px > min_px)
    rows = np.flatnonzero(slices.smooth_values(is_too_wide.astype(np.float32), 3))
    if len(rows):
        step_px = np.maximum(slices.smooth_values(apparent_px) / MAX_LINE_SAMPLES, strips.step_px)
        coarse = sample_slices(
            rgb,
            split_into_runs(slices, rows),
            strips.point_rows[rows],
            points_xy,
            normals_xy,
            step_px[rows],
        )
        for field, values in zip(prediction, predict_slices(coarse, black_rgb), strict=True):
            field[rows] = values
    return prediction

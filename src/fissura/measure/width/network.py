"""Runs the width network on strips.

`fissura.training.width_run` trains the network.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime

from fissura.measure.profile import estimate_valley_widths, find_valleys
from fissura.measure.width.correction import (
    WIDTH_OFFSET_PX,
    blend_sharp_widths,
    limit_uncertain_widths,
)
from fissura.measure.width.strips import Strips, split_into_runs
from fissura.models.runtime import open_session
from fissura.models.weights import UAV_SAM_DIRECTORY, WeightsRecord
from fissura.results.crack import STRETCH_CLASSES

SHIPPED_DIRECTORY = UAV_SAM_DIRECTORY.with_name("width")
#: Each residual block reads the slices this far before and after its own.
DILATIONS = (1, 2, 4, 8)
#: Water absorbs red. A wall whose green exceeds its red by this factor is taken to be under it.
_UNDERWATER_GREEN_RATIO = 1.12
#: From this probability of ink or a joint on, a slice under water is read in gray alone.
_LIKELY_MARK = 0.3
_MARK_COLUMNS = [3 + STRETCH_CLASSES.index(name) for name in ("ink", "joint")]
#: The wall's gray level is a feature in this unit, after this offset.
_WALL_UNIT, _WALL_OFFSET = 140, 0.02
#: Bounds the memory of a run, and keeps its activations in the processor's cache.
_BATCH_SLICES = 512


class Prediction(NamedTuple):
    """The network's reading of M slices."""

    #: (M,): the encoded width of the crack's own opening, and the scale of its Laplace error.
    opening: np.ndarray
    error: np.ndarray
    #: (M,): the encoded width of all that is visible on the line.
    apparent: np.ndarray
    #: (M, classes), in the order of `STRETCH_CLASSES`.
    class_probabilities: np.ndarray
    #: (M,): the image's black level as a fraction of the wall's gray level.
    haze: np.ndarray


def compute_valley_features(colors: np.ndarray, step_px: np.ndarray) -> np.ndarray:
    """Describe the dark valley of each slice's mean profile, as (M, 8) float32.

    The first two columns are encoded widths, which the network blends and corrects: the rectangle
    transform's, and the distance between the half-depth edges.

    Args:
        colors: (M, 2, 31, 3) uint8, as in `Strips`; `step_px` is (M,).
    """
    gray = cv2.transpose(cv2.cvtColor(colors.reshape(len(colors), -1, 3), cv2.COLOR_RGB2GRAY))
    profiles = np.add(*np.split(gray, 2), dtype=np.float32) / 2
    valleys = find_valleys(profiles)
    flank_lengths = valleys.flank_lengths + 0.3
    ratios = [
        estimate_valley_widths(profiles, valleys, step_px) + WIDTH_OFFSET_PX,
        valleys.span * step_px + WIDTH_OFFSET_PX,
        3 * valleys.depth / valleys.background + 0.06,
        valleys.signal_to_noise / 5 + 0.1,
        np.abs(valleys.offset) + 0.5,
        np.minimum(*flank_lengths),
        np.maximum(*flank_lengths),
        valleys.background / _WALL_UNIT + _WALL_OFFSET,
    ]
    return np.ascontiguousarray(np.log(np.array(ratios, np.float32)).T)


def find_neighbors(first_rows: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    """The rows that each block reads, (blocks, M, 3) int64, clamped to each row's own line."""
    shifts = np.multiply.outer(DILATIONS, (-1, 0, 1))[..., None]
    rows = np.minimum(np.maximum(np.arange(len(first_rows)) + shifts, first_rows), last_rows)
    return np.ascontiguousarray(rows.swapaxes(1, 2), np.int64)


def predict_slices(
    strips: Strips, black_rgb: np.ndarray, session: onnxruntime.InferenceSession | None = None
) -> Prediction:
    """Read every slice of `strips`, from an image whose black level is `black_rgb`, (3,).

    `session` replaces the shipped network.
    """
    session = session or _load_shipped_network()
    features = compute_valley_features(strips.colors, strips.step_px)
    output = _run_network(session, strips, features, black_rgb)
    # Backscatter gives a crack's interior another hue than the wall's, as ink has. So under
    # water, a slice is read in gray to the extent that its colors suggest a mark, not a crack.
    mark_probability = output[:, _MARK_COLUMNS].sum(axis=1)
    rows = _find_underwater_mark_rows(strips, mark_probability)
    if len(rows):
        gray = cv2.cvtColor(strips.colors[rows].reshape(len(rows), -1, 3), cv2.COLOR_RGB2GRAY)
        gray_strips = Strips(
            split_into_runs(strips.slices, rows),
            cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB).reshape(-1, *strips.colors.shape[1:]),
            strips.step_px[rows],
            strips.point_rows[rows],
        )
        gray_output = _run_network(session, gray_strips, features[rows], black_rgb.mean().repeat(3))
        weight = np.minimum(mark_probability[rows, None] / _LIKELY_MARK, 1)
        output[rows] += weight * (gray_output - output[rows])

    opening, error, apparent, probabilities = *output[:, :3].T, output[:, 3:]
    by_area, flank_px = features[:, 0], np.exp(features[:, 6]) * strips.step_px
    wall_level = (np.exp(features[:, 7]) - _WALL_OFFSET) * _WALL_UNIT
    haze = float(black_rgb.mean()) / wall_level
    opening = limit_uncertain_widths(
        blend_sharp_widths(opening, by_area, flank_px),
        by_area,
        error,
        filled_probability=probabilities[:, STRETCH_CLASSES.index("filled")],
        wall_level=wall_level,
        haze=haze,
    )
    return Prediction(opening, error, apparent, probabilities, haze)


def _run_network(
    session: onnxruntime.InferenceSession,
    strips: Strips,
    features: np.ndarray,
    black_rgb: np.ndarray,
) -> np.ndarray:
    """The network's (M, 3 + classes) output, computed in overlapping batches."""
    slices, margin = strips.slices, sum(DILATIONS)
    first_rows, last_rows = (
        slices.first_rows[slices.line_indices],
        slices.last_rows[slices.line_indices],
    )
    outputs = []
    for start in range(0, len(first_rows), _BATCH_SLICES):
        low, high = max(start - margin, 0), min(start + _BATCH_SLICES + margin, len(first_rows))
        inputs = {
            "colors": strips.colors[low:high],
            "valleys": features[low:high],
            "step_px": strips.step_px[low:high],
            "black_rgb": np.tile(black_rgb.astype(np.float32), (high - low, 1)),
            "neighbors": find_neighbors(
                np.maximum(first_rows[low:high], low) - low,
                np.minimum(last_rows[low:high], high - 1) - low,
            ),
        }
        outputs.append(session.run(None, inputs)[0][start - low :][:_BATCH_SLICES])
    return np.concatenate(outputs)


def _find_underwater_mark_rows(strips: Strips, mark_probability: np.ndarray) -> np.ndarray:
    """The rows of each line that has the color cast of water, and a likely mark on it."""
    slices = strips.slices
    wall_rgb = np.add(strips.colors[:, 0, 0], strips.colors[:, 0, -1], dtype=np.float32)
    red, green, _ = np.add.reduceat(wall_rgb, slices.first_rows).T
    has_mark = np.maximum.reduceat(mark_probability, slices.first_rows) > _LIKELY_MARK
    return np.flatnonzero((has_mark & (green > _UNDERWATER_GREEN_RATIO * red))[slices.line_indices])


@cache
def _load_shipped_network() -> onnxruntime.InferenceSession:
    record = WeightsRecord.read(SHIPPED_DIRECTORY, "width")
    return open_session(record.get_verified_path(), single_threaded=True)

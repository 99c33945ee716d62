"""The crack type stage: a ViT classifies each skeleton as none, single or multi-branched."""

from pathlib import Path

import cv2
import numpy as np

from fissura.plugin.inference import CrackSkeleton, WeightsRecord
from fissura_yolo.letterbox import apply_letterbox
from fissura_yolo.topology import MULTI, NONE, SINGLE, measure_trunk_and_branch

#: The sides of the squares that the ViT was trained on.
_SIDE_RANGE_PX = 128, 512
#: A square is at least this many times as large as the crack is wide.
_MIN_SIDE_TO_WIDTH_RATIO = 12
_MARGIN_FACTOR = 1.1
#: A traced branch of this fraction of the square's side is evidence for neither type. It and the
#: slope of the log-odds were chosen on development crops.
_NEUTRAL_BRANCH_LENGTH, _LOG_ODDS_PER_LENGTH = 0.14, 15
_MIN_PROBABILITY = 1e-6


class CrackTypeClassifier:
    """A loaded ViT. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.weights = WeightsRecord.read(directory, "typer")
        self._session = self.weights.open_session()

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Return the (3,) probabilities of `TYPES` for a whole (H, W, 3) uint8 image."""
        return self._session.run(
            None, {"rgb": apply_letterbox(rgb, self.weights.size_px)[0][None]}
        )[0][0]

    def classify_skeleton(self, rgb: np.ndarray, skeleton: CrackSkeleton) -> tuple[bool, bool]:
        """Return whether any square along `skeleton` shows a crack, and whether any is branched.

        `rgb` is (H, W, 3) uint8. The ViT's log-odds of a branch are added to those of the traced
        branch's length, since each corrects errors of the other.
        """
        is_crack = is_branched = False
        for square in compute_crop_boxes(skeleton, rgb.shape[:2]):
            log_probabilities = np.log(np.maximum(self(rgb[square]), _MIN_PROBABILITY))
            _, branch_length = measure_trunk_and_branch(_rasterize_skeleton(skeleton, square))
            log_odds = log_probabilities[MULTI] - log_probabilities[SINGLE]
            log_odds += _LOG_ODDS_PER_LENGTH * (branch_length - _NEUTRAL_BRANCH_LENGTH)
            is_crack |= bool(log_probabilities.argmax() != NONE)
            is_branched |= bool(log_odds > 0)
        return is_crack, is_branched


def _rasterize_skeleton(skeleton: CrackSkeleton, square: tuple[slice, slice]) -> np.ndarray:
    """Return the centerlines of `skeleton` inside the (rows, columns) `square`, as a bool mask."""
    rows, columns = square
    mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), np.uint8)
    lines_xy = [
        np.rint(segment.points_xy - (columns.start, rows.start)).astype(np.int32)
        for segment in skeleton.segments
    ]
    cv2.polylines(mask, lines_xy, isClosed=False, color=(1,), thickness=2)
    return mask.view(bool)


def compute_crop_boxes(
    skeleton: CrackSkeleton, size_hw: tuple[int, ...]
) -> list[tuple[slice, slice]]:
    """Return one square crop around a crack, or overlapping ones along a long crack."""
    points = skeleton.points_xy[:, ::-1]
    width = np.median(np.concatenate([segment.width_hint_px for segment in skeleton.segments]))
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    side = np.clip(
        _MARGIN_FACTOR * extent.max(),
        _SIDE_RANGE_PX[0],
        max(_SIDE_RANGE_PX[1], _MIN_SIDE_TO_WIDTH_RATIO * width),
    )
    side = min(round(side), *size_hw)
    if extent.max() <= side:
        centers = (low + extent / 2)[None]
    else:
        cells, cell = np.unique((points - low) // (0.7 * side), axis=0, return_inverse=True)
        centers = np.array([points[cell == index].mean(axis=0) for index in range(len(cells))])
    corners = np.clip(np.rint(centers - side / 2), 0, np.subtract(size_hw, side)).astype(int)
    return [np.s_[y : y + side, x : x + side] for y, x in np.unique(corners, axis=0).tolist()]

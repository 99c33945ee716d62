"""Run a YOLO network on an image of any size."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit

from fissura.plugin.inference import Detection, WeightsRecord, compute_tile_grid
from fissura_yolo.letterbox import apply_letterbox

#: As in the COCO protocol, nearly every proposal counts towards mAP.
_MIN_CONFIDENCE = 0.001
_MAX_DETECTIONS = 100
_NMS_IOU = 0.5
#: An image that would need more downscaling than this is processed in tiles.
_MAX_DOWNSCALE_FACTOR = 2.5
_TILE_DOWNSCALE_FACTOR = 2
_OVERLAP_PX = 64
#: How far a mask may extend beyond its box, in pixels of the network's input.
_BOX_MARGIN_PX = 4
#: The mask logit at an instance's outline, and the exponent of its mask's mean probability in its
#: confidence. They and `_BOX_MARGIN_PX` were chosen on development photos, for both segmenters.
_INSTANCE_MASK_THRESHOLD, _MASK_SCORE_EXPONENT = 0.2, 4


class YoloFinder:
    """A loaded YOLO network. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.weights = WeightsRecord.read(directory, "finder")
        self._session = self.weights.open_session()
        self.has_masks = len(self._session.get_outputs()) > 2

    def __call__(
        self, rgb: np.ndarray, min_confidence: float = _MIN_CONFIDENCE, mask_threshold: float = 0
    ) -> list[Detection]:
        """Detect cracks in an (H, W, 3) uint8 image. `mask_threshold` is a logit.

        Each confidence is that of the box. A crack that crosses several tiles is detected once in
        each.
        """
        return [pair[0] for pair in self._iter_detections(rgb, min_confidence, mask_threshold)]

    def segment_instances(self, rgb: np.ndarray) -> list[Detection]:
        """Return every proposal in an (H, W, 3) uint8 image, with a confidence for its mask.

        A box's confidence says little about the outline of a thin mask, so it is multiplied by a
        power of the mask's mean probability (mask scoring).
        """
        instances = []
        for detection, logits in self._iter_detections(
            rgb, _MIN_CONFIDENCE, _INSTANCE_MASK_THRESHOLD
        ):
            probabilities = expit(logits[logits > _INSTANCE_MASK_THRESHOLD])
            mask_score = float(probabilities.mean()) if probabilities.size else 0.0
            confidence = detection.confidence * mask_score**_MASK_SCORE_EXPONENT
            instances.append(replace(detection, confidence=confidence))
        return instances

    def _iter_detections(
        self, rgb: np.ndarray, min_confidence: float, mask_threshold: float
    ) -> Iterator[tuple[Detection, np.ndarray]]:
        """Yield each detection and the logits of its mask window, which are empty for a box."""
        for rows, columns in compute_detection_tiles(rgb.shape[:2], self.weights.size_px):
            origin_xy = np.array([columns.start, rows.start])
            yield from self._detect_in_tile(
                rgb[rows, columns], origin_xy, min_confidence, mask_threshold
            )

    def _detect_in_tile(
        self, tile: np.ndarray, origin_xy: np.ndarray, min_confidence: float, mask_threshold: float
    ) -> Iterator[tuple[Detection, np.ndarray]]:
        square, zoom, shift = apply_letterbox(tile, self.weights.size_px)
        boxes, scores, *masks = self._session.run(None, {"rgb": square[None]})
        size_wh = np.array(tile.shape[1::-1])
        # YOLOv10's one-to-one head needs no non-maximum suppression.
        for index in select_boxes(boxes, scores, min_confidence, uses_nms=bool(masks)):
            box = ((boxes[index].reshape(2, 2) - shift) / zoom).clip(0, size_wh)
            if (box[1] <= box[0]).any():
                continue
            window, logits = None, np.empty(0)
            if masks:
                coefficients, prototypes = masks
                coarse_logits = np.einsum("n,nhw->hw", coefficients[index], prototypes)
                stride = len(square) / len(coarse_logits)
                bounds = (box + np.outer([-1, 1], _BOX_MARGIN_PX / zoom)).clip(0, size_wh)
                logits, corner_xy = _upsample_logits(
                    coarse_logits, bounds, zoom / stride, shift / stride
                )
                mask = (logits > mask_threshold).view(np.uint8)
                window = mask, tuple((corner_xy + origin_xy).tolist())
            box_xyxy = tuple((box + origin_xy).ravel().tolist())
            yield Detection(box_xyxy, float(scores[index]), window), logits


def select_boxes(
    boxes_xyxy: np.ndarray,
    scores: np.ndarray,
    min_confidence: float = _MIN_CONFIDENCE,
    *,
    uses_nms: bool,
) -> np.ndarray:
    """Return the indices of the (N, 4) boxes to keep, at most 100, given their (N,) `scores`.

    Without non-maximum suppression (`uses_nms`), the boxes must be sorted by descending score.
    """
    indices = np.flatnonzero(scores >= min_confidence)
    if uses_nms:
        corners, sizes = boxes_xyxy[indices, :2], boxes_xyxy[indices, 2:] - boxes_xyxy[indices, :2]
        boxes_xywh = np.hstack([corners, sizes]).tolist()
        kept = cv2.dnn.NMSBoxes(boxes_xywh, scores[indices].tolist(), 0, _NMS_IOU)
        indices = indices[list(kept)]
    return indices[:_MAX_DETECTIONS]


def compute_detection_tiles(size_hw: tuple[int, ...], input_px: int) -> list[tuple[slice, slice]]:
    """Return overlapping (rows, columns) tiles; a single one if the image is small enough."""
    side = (
        max(size_hw)
        if max(size_hw) <= _MAX_DOWNSCALE_FACTOR * input_px
        else _TILE_DOWNSCALE_FACTOR * input_px
    )
    return [tile.read for tile in compute_tile_grid(size_hw, side, _OVERLAP_PX // 2)]


def _upsample_logits(
    logits: np.ndarray, box: np.ndarray, zoom: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `logits` at each pixel of a box of the tile, and the x, y of its top left pixel.

    `zoom` and `shift` map the tile to `logits`.
    """
    start = np.floor(box[0]).astype(int)
    size_wh = np.ceil(box[1]).astype(int) - start
    to_logits = np.column_stack([np.diag(zoom), (start + 0.5) * zoom + shift - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    upsampled = cv2.warpAffine(
        logits, to_logits, size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return upsampled, start

"""Box and mask mean average precision (mAP), computed by pycocotools."""

from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fissura.report.outlines import encode_run_lengths
from fissura.stages.find.detections import Detection, MaskWindow, compute_bounding_box

_Record = dict[str, Any]


class ConfidenceCurve(NamedTuple):
    """Box precision and recall at IoU 0.5, of the detections from each confidence up.

    The fields are (N,) float arrays, in order of descending confidence.
    """

    confidence: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-9)


class CocoAccumulator:
    """Accumulates detections and ground-truth instances over a dataset."""

    def __init__(self) -> None:
        self._images: list[_Record] = []
        self._ground_truth: list[_Record] = []
        self._predictions: list[_Record] = []

    def add_image(
        self,
        detections: Sequence[Detection],
        cracks: Sequence[MaskWindow],
        size_hw: tuple[int, int],
        valid_mask: np.ndarray | None = None,
    ) -> None:
        """Add one image. Objects mostly outside `valid_mask`, (H, W) bool, are ignored."""
        self._images.append({"id": len(self._images), "height": size_hw[0], "width": size_hw[1]})
        ground_truth = [Detection(compute_bounding_box(window), 1, window) for window in cracks]
        for records, objects in [
            (self._ground_truth, ground_truth),
            (self._predictions, detections),
        ]:
            for detection in objects:
                if valid_mask is None or _is_in_valid_mask(detection, valid_mask):
                    # COCOeval uses the id 0 for "no match", so ids start at 1.
                    ids = {"id": len(records) + 1, "image_id": self._images[-1]["id"]}
                    records.append(ids | _to_coco_record(detection, size_hw))

    def compute_scores(self) -> dict[str, float]:
        """Return mAP50 and mAP50-95; empty without ground truth, and box only without predicted
        masks.
        """
        kinds = {"box": "bbox"}
        if all("segmentation" in record for record in self._predictions):
            kinds["mask"] = "segm"
        scores = {}
        for name, kind in kinds.items() if self._ground_truth else ():
            # Axes: IoU threshold from 0.5 to 0.95, recall, class, area, maximum detections.
            precision = self._run_evaluator(kind).eval["precision"][:, :, 0, 0, -1]
            scores[f"{name}_map50"] = round(float(precision[0].mean()), 4)
            scores[f"{name}_map50_95"] = round(float(precision.mean()), 4)
        return scores

    def compute_confidence_curve(self) -> ConfidenceCurve:
        """Return a point per distinct confidence, from the same matches as the box mAP50."""
        images = [image for image in self._run_evaluator("bbox").evalImgs if image]
        confidence = np.array([score for image in images for score in image["dtScores"]])
        is_matched = np.array([match > 0 for image in images for match in image["dtMatches"][0]])
        if not len(confidence):
            return ConfidenceCurve(confidence, confidence, confidence)
        negated_levels, level_indices = np.unique(-confidence, return_inverse=True)
        match_counts = np.bincount(level_indices, is_matched).cumsum()
        return ConfidenceCurve(
            -negated_levels,
            match_counts / np.bincount(level_indices).cumsum(),
            match_counts / max(len(self._ground_truth), 1),
        )

    def _run_evaluator(self, kind: str) -> COCOeval:
        with redirect_stdout(StringIO()):
            evaluator = COCOeval(
                self._build_coco_dataset(self._ground_truth),
                self._build_coco_dataset(self._predictions),
                kind,
            )
            evaluator.params.areaRng, evaluator.params.areaRngLbl = [[0, np.inf]], ["all"]
            evaluator.evaluate()
            evaluator.accumulate()
        return evaluator

    def _build_coco_dataset(self, records: list[_Record]) -> COCO:
        coco = COCO()
        coco.dataset = {"images": self._images, "annotations": records, "categories": [{"id": 1}]}
        coco.createIndex()
        return coco


def _to_coco_record(detection: Detection, size_hw: tuple[int, int]) -> _Record:
    left, top, right, bottom = detection.box_xyxy
    record: _Record = {"category_id": 1, "iscrowd": 0, "score": detection.confidence}
    record |= {"bbox": [left, top, right - left, bottom - top], "area": 1}
    if detection.window:
        runs = {"size": list(size_hw), "counts": encode_run_lengths(*detection.window, size_hw)}
        record["segmentation"] = coco_mask.frPyObjects(runs, *size_hw)
    return record


def _is_in_valid_mask(detection: Detection, valid_mask: np.ndarray) -> bool:
    if detection.window and detection.window[0].any():
        mask, (left, top) = detection.window
        rows, columns = np.nonzero(mask)
        return valid_mask[rows + top, columns + left].mean() >= 0.5
    left, top, right, bottom = map(int, detection.box_xyxy)
    return valid_mask[top : bottom + 1, left : right + 1].mean() >= 0.5

"""Score a YOLO network on development images while it trains."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn
from ultralytics.utils.ops import xywh2xyxy

from fissura.plugin.datasets import CocoAccumulator
from fissura.plugin.inference import Detection, MaskWindow
from fissura.plugin.training import get_device
from fissura_yolo.finder import select_boxes
from fissura_yolo.training.batches import YoloSample, collate_batch
from fissura_yolo.training.box_scores import summarize_boxes
from fissura_yolo.training.losses import Loss

_BATCH_SIZE = 8


@torch.no_grad()
def validate_finder(
    network: nn.Module, loss: Loss, views: list[YoloSample], *, fine_masks: bool
) -> dict[str, float]:
    """Return the loss terms on square `views`, prefixed `dev_`, and their `summarize_boxes` scores.

    The result is empty without `views`. The network is left in training mode.
    """
    accumulator, loss_terms = CocoAccumulator(), []
    network.eval()
    for start in range(0, len(views), _BATCH_SIZE):
        samples = views[start : start + _BATCH_SIZE]
        batch = collate_batch(samples, fine_masks=fine_masks)
        batch = {name: part.to(get_device()) for name, part in batch.items()}
        decoded, raw_output = network(batch["img"])
        terms = loss(raw_output, batch)[1]
        loss_terms.append({f"dev_{name}": term.item() for name, term in terms.items()})
        # A segmenter's decoded output is a pair of its boxes and its prototypes.
        predictions = decoded[0] if isinstance(decoded, tuple) else decoded
        for sample, prediction in zip(samples, predictions.cpu(), strict=True):
            detections = _decode_boxes(prediction, is_end_to_end=bool(network.end2end))
            accumulator.add_image(detections, _list_instances(sample), sample.cracks.shape)
    network.train()
    return average_loss_terms(loss_terms) | summarize_boxes(accumulator)


def average_loss_terms(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each key of `rows`, which all have the same keys."""
    return {name: fmean(row[name] for row in rows) for name in (rows[0] if rows else ())}


def _decode_boxes(prediction: Tensor, *, is_end_to_end: bool) -> list[Detection]:
    """Decode (N, 6) rows of xyxy and score if `is_end_to_end`, else (C, N) of xywh and score."""
    rows = prediction.numpy() if is_end_to_end else prediction.numpy().T
    boxes_xyxy, scores = rows[:, :4] if is_end_to_end else xywh2xyxy(rows[:, :4]), rows[:, 4]
    return [
        Detection(tuple(boxes_xyxy[index].tolist()), float(scores[index]))
        for index in select_boxes(boxes_xyxy, scores, uses_nms=not is_end_to_end)
    ]


def _list_instances(sample: YoloSample) -> list[MaskWindow]:
    labels = np.unique(sample.cracks[sample.cracks > 0])
    return [((sample.cracks == label).view(np.uint8), (0, 0)) for label in labels]

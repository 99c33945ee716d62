"""Ultralytics' losses, and a mask term that suits lines thinner than a prototype's cell."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.nn.tasks import DetectionModel, SegmentationModel
from ultralytics.utils.loss import E2EDetectLoss, v8SegmentationLoss

#: Each crack is assigned ten anchors, which predict nearly the same mask; a few are enough.
_ANCHORS_PER_CRACK = 3
_DICE_WEIGHT = 0.5

Loss = Callable[[Any, dict[str, Tensor]], tuple[Tensor, Any]]


def build_loss(network: DetectionModel, *, fine_masks: bool) -> Loss:
    """Return the loss of `network`; with `fine_masks`, a segmenter's is `FineMaskLoss`."""
    if not isinstance(network, SegmentationModel):
        return E2EDetectLoss(network)  # YOLOv10's one-to-many and one-to-one heads, equally.
    return FineMaskLoss(network) if fine_masks else v8SegmentationLoss(network)


class FineMaskLoss(v8SegmentationLoss):
    """Computes the mask loss after upsampling, as inference does, as cross-entropy plus Dice."""

    def loss(self, preds: dict[str, Tensor], batch: dict[str, Tensor]) -> tuple[Tensor, Any]:
        (assigned, instance_index, *_), terms, _ = self.get_assigned_targets_and_loss(preds, batch)
        # The base class would name these three terms after its own five.
        loss_items = dict(zip(("box_loss", "cls_loss", "dfl_loss"), terms.detach(), strict=True))
        proto, coefficients, true_masks = preds["proto"], preds["mask_coefficient"], batch["masks"]
        image, anchor = assigned.nonzero(as_tuple=True)
        if not len(image):
            unused = 0 * (proto.sum() + coefficients.sum())
            return (terms.sum() + unused) * len(proto), loss_items | {"seg_loss": unused.detach()}
        sampled = torch.randperm(len(image))[: _ANCHORS_PER_CRACK * len(true_masks)].sort().values
        image, anchor = image[sampled], anchor[sampled]
        # Cracks are listed image by image, and the assigner numbers them within their image.
        target = (
            torch.searchsorted(batch["batch_idx"], image.float()) + instance_index[image, anchor]
        )
        counts = image.bincount(minlength=len(proto)).tolist()
        by_image = zip(coefficients[image, :, anchor].split(counts), proto.unbind(), strict=True)
        coarse = torch.cat([torch.einsum("in,nhw->ihw", *pair) for pair in by_image])
        logit = functional.interpolate(coarse[:, None], true_masks.shape[1:], mode="bilinear")[:, 0]

        true_masks, boxes = true_masks[target], batch["bboxes"][target]
        cells = (torch.arange(true_masks.shape[1], device=self.device) + 0.5) / true_masks.shape[1]
        near = (cells - boxes[:, :2, None]).abs() <= boxes[:, 2:, None] / 2 + 2 / len(cells)
        inside = (near[:, 0, None, :] & near[:, 1, :, None]).float()
        entropy = functional.binary_cross_entropy_with_logits(
            logit, true_masks, inside, reduction="none"
        )
        probability = logit.sigmoid() * inside
        dice = 1 - 2 * (probability * true_masks).sum((1, 2)) / (probability + true_masks).sum(
            (1, 2)
        ).clamp(min=1)
        mask = (entropy.sum((1, 2)) / inside.sum((1, 2)) + _DICE_WEIGHT * dice).mean()
        mask = self.hyp.box * mask  # type: ignore[union-attr, operator]
        return (terms.sum() + mask) * len(proto), loss_items | {"seg_loss": mask.detach()}

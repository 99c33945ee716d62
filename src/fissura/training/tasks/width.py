"""The width network's losses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fissura.measure.width.correction import WIDTH_OFFSET_PX
from fissura.measure.width.network import compute_valley_features, find_neighbors
from fissura.models.torch_device import get_device
from fissura.training.data.width_strips import SECTION_COUNT, SLICE_COUNT, STRIP_DTYPE
from fissura.training.networks.width import WidthNetwork
from fissura.training.optimizer import build_optimizers
from fissura.training.trainer import Schedule, TrainingTask

Batch = dict[str, Tensor]
#: Scales the Laplace likelihood so that its gradient is about that of an absolute error.
_LIKELIHOOD_WEIGHT = 0.12
#: The fraction of strips that are cut in two, as a junction cuts a traced line.
_CUT_FRACTION = 0.3
#: The fraction of strips whose slices are each read alone, as a single profile is.
_ISOLATED_FRACTION = 0.06
#: Loss weights, relative to the width loss on rendered strips and on real lines.
_CONSISTENCY_WEIGHT, _PROFILES_WEIGHT = 1.5, 0.12
_RENDERED_CLASS_WEIGHT, _REAL_CLASS_WEIGHT = 0.3, 0.1


def to_tensors(strips: np.ndarray) -> Batch:
    """Move an array of `STRIP_DTYPE` to the training device, with one tensor per field.

    The tensor `valleys` adds the features of `compute_valley_features`.
    """
    fields = {name: np.ascontiguousarray(strips[name]) for name in STRIP_DTYPE.names or ()}
    valleys = [
        compute_valley_features(np.concatenate(part["colors"]), part["step_px"].ravel())
        for part in np.array_split(strips, len(strips) // 200 + 1)
    ]
    fields["valleys"] = np.concatenate(valleys).reshape(len(strips), SLICE_COUNT, -1)
    return {name: torch.from_numpy(values).to(get_device()) for name, values in fields.items()}


class WidthTask(TrainingTask):
    """Each batch holds rendered strips, pairs of views of real lines, and real profiles.

    Args:
        rendered: (R,) strips.
        real: (P * view_count,) strips, with the views of each line together.
        profiles: (Q,) strips, or None to train without real profiles.
    """

    def __init__(
        self,
        network: WidthNetwork,
        schedule: Schedule,
        description: str,
        *,
        seed: int,
        batch_size: int,
        rendered: Batch,
        real: Batch,
        view_count: int,
        profiles: Batch | None,
    ) -> None:
        super().__init__(network, schedule, description)
        self.optimizers = build_optimizers(network, [network.head], weight_decay=0.02)
        self._seed, self._batch_size, self._view_count = seed, batch_size, view_count
        self._rendered, self._real, self._profiles = rendered, real, profiles
        # Most traced length is hairline, but the wider lines are the ones that set grades.
        width_px = real["opening_max_px"].nan_to_num(1.5).mean(1).view(-1, view_count).mean(1)
        frequency = width_px.clamp(1, 4).double().cpu().numpy()
        self._line_probabilities = frequency / frequency.sum()

    def compute_loss(self, step: int) -> Tensor:
        rng = np.random.default_rng([self._seed, step])
        size, view_count = self._batch_size, self._view_count
        line_indices = rng.choice(
            len(self._line_probabilities), size // 4, p=self._line_probabilities
        )
        view_indices = line_indices * view_count + rng.integers(view_count, size=(2, size // 4))
        selections = [
            (self._rendered, rng.integers(len(self._rendered["length"]), size=size // 2)),
            (self._real, view_indices.ravel()),
        ]
        if self._profiles:
            profile_count = len(self._profiles["length"])
            selections.append((self._profiles, rng.integers(profile_count, size=size // 8)))
        parts = [(source, torch.from_numpy(rows).to(get_device())) for source, rows in selections]
        batch = {name: torch.cat([part[name][rows] for part, rows in parts]) for name in self._real}
        widths, logits = self._predict_strips(rng, batch)

        is_valid = torch.arange(SLICE_COUNT, device=get_device()) < batch["length"][:, None]
        width_loss = _compute_width_loss(widths, batch) * is_valid
        possible = logits.masked_fill(~batch["possible_classes"], -1e4)
        class_loss = (logits.logsumexp(2) - possible.logsumexp(2)) * is_valid
        rendered, real = slice(size // 2), slice(size // 2, size // 2 + 2 * (size // 4))
        loss = width_loss[rendered].mean() + _RENDERED_CLASS_WEIGHT * class_loss[rendered].mean()
        # Few real lines are wide. Without more weight, the consistency loss would shrink them.
        width_loss = width_loss * ((batch["opening_min_px"].nan_to_num() + 0.5) / 2).clamp(0.6, 4)
        loss += width_loss[real].mean()
        loss += _REAL_CLASS_WEIGHT * class_loss[real].mean()
        loss += _CONSISTENCY_WEIGHT * _compute_consistency_loss(
            widths[real], logits[real], {name: batch[name][real] for name in batch}, is_valid[real]
        )
        if self._profiles:
            loss += _PROFILES_WEIGHT * (width_loss + 0.3 * class_loss)[real.stop :].mean()
        return loss

    def _predict_strips(self, rng: np.random.Generator, batch: Batch) -> tuple[Tensor, Tensor]:
        """(B, 32, 3) widths and (B, 32, classes) logits, for randomly mirrored and cut strips."""
        lengths = batch["length"].cpu().numpy()[:, None]
        count, index = len(lengths), np.arange(SLICE_COUNT)
        cuts = rng.integers(lengths) * (rng.random((count, 1)) < _CUT_FRACTION)
        starts = np.arange(count)[:, None] * SLICE_COUNT
        first_rows = starts + np.where(index < cuts, 0, cuts)
        last_rows = starts + np.where(index < cuts, cuts, lengths) - 1
        is_isolated = rng.random((count, 1)) < _ISOLATED_FRACTION
        first_rows, last_rows = np.where(is_isolated, starts + index, [first_rows, last_rows])
        neighbors = torch.from_numpy(find_neighbors(first_rows.ravel(), last_rows.ravel()))
        colors = batch["colors"].clone()
        mirrored = slice(int(rng.integers(2)), None, 2)
        colors[mirrored] = colors[mirrored].flip(3)
        widths, logits = self.network(
            colors.flatten(0, 1),
            batch["valleys"].flatten(0, 1),
            batch["step_px"].flatten(),
            batch["black_rgb"].repeat_interleave(SLICE_COUNT, 0),
            neighbors.to(get_device()),
        )
        return widths.unflatten(0, (count, -1)), logits.unflatten(0, (count, -1))


def _encode_width(width_px: Tensor) -> Tensor:
    return (width_px.nan_to_num(1) + WIDTH_OFFSET_PX).log()


def _compute_width_loss(widths: Tensor, batch: Batch) -> Tensor:
    """(B, 32): the likelihood of an exact label, or the distance from a label's range."""
    opening, error, apparent = widths.unbind(2)
    # The opening is needed where its edges show. Elsewhere mainly its error is learned, so that
    # the chance of a chip or a stain does not bias the reading of a clean crack.
    gradient_scale = torch.where(batch["possible_classes"][..., :2].any(2), 1.0, 0.15)
    opening = opening.detach() + gradient_scale * (opening - opening.detach())
    min_px, max_px = batch["opening_min_px"], batch["opening_max_px"]
    distance = (
        opening - opening.detach().clamp(_encode_width(min_px), _encode_width(max_px))
    ).abs()
    likelihood = _LIKELIHOOD_WEIGHT * (distance / error + error.log())
    loss = torch.where(min_px == max_px, likelihood, distance) * min_px.isfinite()
    apparent_px = batch["apparent_px"]
    return loss + 0.3 * (apparent - _encode_width(apparent_px)).abs() * apparent_px.isfinite()


def _compute_consistency_loss(
    widths: Tensor, logits: Tensor, batch: Batch, is_valid: Tensor
) -> Tensor:
    """The disagreement between the two halves of a batch, which show the same real lines."""
    opening_px = (widths[..., 0].exp() - WIDTH_OFFSET_PX).clamp(min=0)
    opening = _encode_width(opening_px / batch["magnification"][:, None])
    probabilities = logits.softmax(2)
    values = torch.cat([opening[..., None], 0.5 * widths[..., 1:2].log(), probabilities], 2)
    membership = functional.one_hot(batch["section"], SECTION_COUNT) * is_valid[..., None].float()
    counts = membership.sum(1)
    means = membership.transpose(1, 2) @ values / counts.clamp(min=1)[..., None]
    first, second = means.chunk(2)
    in_both = torch.minimum(*counts.chunk(2)) >= 2
    is_crack = batch["possible_classes"][: len(first), :1, 0]
    # A governing width lies on the wider stretches, so their agreement matters most.
    mean = (first + second).detach() / 2
    importance = is_crack * (mean[..., 0] - 0.2).clamp(0.2, 1.2)
    difference = (first - second).abs()
    return (in_both * (importance * difference[..., 0] + 0.06 * difference[..., 1:].sum(2))).mean()

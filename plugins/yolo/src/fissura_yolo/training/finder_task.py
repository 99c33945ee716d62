"""The training task of a YOLO network, for Fissura's `Trainer`.

Ultralytics' own trainer has no mixed precision on a CPU, counts in epochs of one dataset, and
writes caches and pickles beside the data. Its networks, assigner and losses are used as they are.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from ultralytics.nn.tasks import DetectionModel

from fissura.plugin.training import (
    Muon,
    TrainingTask,
    enable_mixed_precision,
    get_device,
    serialize_settings,
)
from fissura_yolo.training.batches import YoloBatchSampler, load_development_views
from fissura_yolo.training.finder_validation import average_loss_terms, validate_finder
from fissura_yolo.training.losses import build_loss
from fissura_yolo.training.recipe import YoloPhase, YoloRecipe

#: The curves have at most this many points, at least this many steps apart but for the last.
_MAX_VALIDATION_COUNT, _MIN_VALIDATION_STEPS = 20, 25
_MAX_DEVELOPMENT_IMAGES = 64


class _Float32Conv(nn.Conv2d):
    """On a CPU, the gradient of a depthwise convolution is up to ten times slower in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class FinderTask(TrainingTask):
    """Trains `network` through all phases of `recipe`, whose sources are below `root`."""

    max_grad_norm = 10.0

    def __init__(self, network: DetectionModel, recipe: YoloRecipe, root: Path) -> None:
        self._recipe, self._batches = recipe, YoloBatchSampler(recipe, root)
        counts = {name: len(samples) for name, samples in self._batches.samples.items()}
        super().__init__(network.train(), recipe, f"{serialize_settings(recipe)}{counts}")
        self._loss = build_loss(network, fine_masks=recipe.fine_masks)
        for module in network.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.__class__ = _Float32Conv
        self._optimizers_by_phase = [_build_optimizers(network, phase) for phase in recipe.phases]
        self.optimizers = [
            optimizer
            for phase_optimizers in self._optimizers_by_phase
            for optimizer in phase_optimizers
        ]
        self._development_views = load_development_views(recipe, root, _MAX_DEVELOPMENT_IMAGES)
        self._validation_steps = max(
            math.ceil(recipe.steps / _MAX_VALIDATION_COUNT), _MIN_VALIDATION_STEPS
        )
        #: Per validation: the step, the mean loss terms since the previous one, and the result of
        #: `validate_finder`.
        self.history: list[dict[str, float]] = []
        self._recent_loss_terms: list[dict[str, float]] = []

    def compute_loss(self, step: int) -> Tensor:
        phase_index, progress = self._recipe.locate_step(step)
        torch.manual_seed(self._recipe.seed + step)
        batch = self._batches.make_batch(self._recipe.phases[phase_index], progress, step)
        batch = {name: part.to(get_device()) for name, part in batch.items()}
        with enable_mixed_precision():
            output = self.network(batch["img"])
        loss, terms = self._loss(tree_map_only(Tensor, Tensor.float, output), batch)
        self._recent_loss_terms.append({name: term.item() for name, term in terms.items()})
        return loss.sum()

    def finish_step(self, step: int) -> None:
        """Add a row to `history` at regular intervals. Validation does not affect the weights."""
        if (step + 1) % self._validation_steps and step + 1 < self._recipe.steps:
            return
        scores = validate_finder(
            self.network, self._loss, self._development_views, fine_masks=self._recipe.fine_masks
        )
        self.history.append(
            {"step": step + 1} | average_loss_terms(self._recent_loss_terms) | scores
        )
        self._recent_loss_terms = []

    def get_state(self) -> dict[str, Any]:
        return {"history": self.history, "recent_loss_terms": self._recent_loss_terms}

    def load_state(self, state: dict[str, Any]) -> None:
        # Checkpoints of release 0.1 have neither key.
        self.history = state.get("history", [])
        self._recent_loss_terms = state.get("recent_loss_terms", [])

    def get_optimizers(self, step: int) -> list[torch.optim.Optimizer]:
        return self._optimizers_by_phase[self._recipe.locate_step(step)[0]]


def _build_optimizers(network: nn.Module, phase: YoloPhase) -> list[torch.optim.Optimizer]:
    # A convolution with a bias is an output or an upsampling; all others feed a batch norm.
    convolutions = [m for m in network.modules() if isinstance(m, nn.Conv2d) and m.bias is None]
    filters: list[Any] = [m.weight for m in convolutions if m.weight.requires_grad]
    decayed = set(filters)
    others = [p for p in network.parameters() if p.requires_grad and p not in decayed]
    learning_rate = phase.learning_rate
    if phase.optimizer == "muon":
        return [
            Muon(filters, learning_rate, phase.weight_decay),
            torch.optim.Adam(others, learning_rate, foreach=True),
        ]
    groups: list[dict[str, Any]] = [
        {"params": filters, "weight_decay": phase.weight_decay},
        {"params": others},
    ]
    if phase.optimizer == "sgd":
        return [torch.optim.SGD(groups, learning_rate, momentum=0.937, nesterov=True)]
    return [
        {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[phase.optimizer](
            groups, learning_rate
        )
    ]

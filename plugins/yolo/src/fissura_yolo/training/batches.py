"""In-memory YOLO training samples, and their augmented batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
import torch

from fissura import FissuraError
from fissura.plugin.datasets import Sample, label_crack_components, read_instances
from fissura.plugin.training import simulate_underwater
from fissura_yolo.letterbox import PADDING_LEVEL
from fissura_yolo.training.recipe import YoloAugmentation, YoloPhase, YoloRecipe, YoloSource

#: A cropped crack whose box is shorter than this is not a target.
_MIN_BOX_SIDE_PX = 8
#: Samples are stored at up to this many times the input size, to allow zooming in.
_STORED_SIZE_FACTOR = 1.4
_NO_AUGMENTATION = YoloAugmentation(
    scale=0, translate=0, flip=0, hsv=(0, 0, 0), blur=0, median_blur=0, clahe=0
)


@dataclass(frozen=True)
class YoloSample:
    """An (H, W, 3) uint8 image with its instance labels."""

    rgb: np.ndarray
    #: (H, W) uint16: 0 for background, else the instance label.
    cracks: np.ndarray


def load_views(source: YoloSource, root: Path, side_px: int) -> list[YoloSample]:
    """Load a source's training images, cut into windows and downscaled for `side_px` inputs."""
    return [
        sample
        for dataset_sample in source.split_samples(root)[0]
        for sample in _iter_windows(dataset_sample, source, side_px)
    ]


def load_development_views(recipe: YoloRecipe, root: Path, max_count: int) -> list[YoloSample]:
    """Return a letterboxed window of up to `max_count` evenly spaced development photos."""
    sources = (recipe.sources[name] for name in sorted(recipe.phases[-1].mix))
    pairs = [(sample, source) for source in sources for sample in source.split_samples(root)[1]]
    views, rng = [], np.random.default_rng(0)
    for sample, source in pairs[:: max(math.ceil(len(pairs) / max_count), 1)]:
        windows = list(_iter_windows(sample, source, recipe.size_px))
        # One window per photo, so that large photos do not outweigh the others.
        window = max(windows, key=lambda window: np.count_nonzero(window.cracks))
        views.append(compose_mosaic(rng, [window], recipe.size_px, _NO_AUGMENTATION))
    return views


def _iter_windows(dataset_sample: Sample, source: YoloSource, side_px: int) -> Iterator[YoloSample]:
    rgb, ground_truth = dataset_sample.load()
    if ground_truth.known is not None:
        rgb = np.where(ground_truth.known[..., None], rgb, np.uint8(PADDING_LEVEL))
    counts = [max(round(size / source.window_px), 1) for size in rgb.shape[:2]]
    edges = [np.linspace(0, rgb.shape[axis], counts[axis] + 1, dtype=int) for axis in (0, 1)]
    for (top, bottom), (left, right) in product(*map(pairwise, edges)):
        window = np.s_[top:bottom, left:right]
        if counts == [1, 1]:
            cracks = np.zeros(rgb.shape[:2], np.uint16)
            for label, (mask, (x, y)) in enumerate(read_instances(dataset_sample, ground_truth), 1):
                cracks[y : y + mask.shape[0], x : x + mask.shape[1]][mask > 0] = label
        else:  # A crack that leaves a window and comes back is two cracks in it.
            cracks = label_crack_components(ground_truth.cracks[window].copy()).astype(np.uint16)
        if ground_truth.known is not None:
            cracks *= ground_truth.known[window]
        yield _resize_sample(
            YoloSample(rgb[window], cracks),
            min(_STORED_SIZE_FACTOR * side_px / max(cracks.shape), 1),
        )


def _resize_sample(sample: YoloSample, zoom: float) -> YoloSample:
    size = [max(round(n * zoom), 1) for n in sample.cracks.shape[::-1]]
    return YoloSample(
        cv2.resize(
            sample.rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        ),
        cv2.resize(sample.cracks, size, interpolation=cv2.INTER_NEAREST_EXACT),
    )


class YoloBatchSampler:
    """Makes each step's batch from the seed and the step alone, so that a run can resume."""

    def __init__(self, recipe: YoloRecipe, root: Path) -> None:
        if not all(phase.mix for phase in recipe.phases):
            raise FissuraError("This recipe names no photos of its own; give a labelled dataset.")
        self._recipe = recipe
        side_px = max(max(phase.size_px) for phase in recipe.phases)
        used = sorted({name for phase in recipe.phases for name in phase.mix})
        self.samples = {name: load_views(recipe.sources[name], root, side_px) for name in used}
        if empty := [recipe.sources[name].folder for name in used if not self.samples[name]]:
            raise FissuraError(f"{empty[0]} has no photos for training, only ones held out.")
        if not any(sample.cracks.any() for samples in self.samples.values() for sample in samples):
            raise FissuraError("No crack is labelled in any of the training photos.")

    def make_batch(self, phase: YoloPhase, progress: float, step: int) -> dict[str, torch.Tensor]:
        """Return a batch in ultralytics' format, after the fraction `progress` of `phase`."""
        rng = np.random.default_rng([self._recipe.seed, step])
        settings = self._recipe.augmentation
        side = phase.size_px[int(progress * len(phase.size_px))]
        names, weights = list(phase.mix), np.array(list(phase.mix.values()))
        images = []
        for _ in range(phase.batch):
            mosaic = progress < 1 - phase.close_mosaic and rng.random() < settings.mosaic
            sources = rng.choice(names, 4 if mosaic else 1, p=weights / weights.sum())
            samples = [
                self.samples[name][rng.integers(len(self.samples[name]))] for name in sources
            ]
            images.append(compose_mosaic(rng, samples, side, settings))
        return collate_batch(images, fine_masks=self._recipe.fine_masks)


def compose_mosaic(
    rng: np.random.Generator, samples: list[YoloSample], side: int, settings: YoloAugmentation
) -> YoloSample:
    """Scale, shift, flip and color-jitter one sample, or four around a point (mosaic)."""
    rgb, cracks = (
        np.full((side, side, 3), PADDING_LEVEL, np.uint8),
        np.zeros((side, side), np.uint16),
    )
    zoom = 1 + rng.uniform(-1, 1) * settings.scale
    point = side * (0.5 + rng.uniform(-1, 1, 2) * settings.translate)
    if len(samples) > 1:
        point += side * zoom * rng.uniform(-0.5, 0.5, 2)
    anchors = [(0.5, 0.5)] if len(samples) == 1 else product((0, 1), repeat=2)
    for sample, anchor in zip(samples, anchors, strict=True):
        sample = _flip_and_rotate(
            rng, _resize_sample(sample, zoom * side / max(sample.cracks.shape)), settings
        )
        corner = np.rint(point - np.multiply(anchor, sample.cracks.shape)).astype(int)
        start, end = np.maximum(corner, 0), np.minimum(corner + sample.cracks.shape, side)
        if (end > start).all():
            destination = tuple(map(slice, start, end))
            part = tuple(map(slice, start - corner, end - corner))
            rgb[destination] = _augment_color(rng, np.ascontiguousarray(sample.rgb[part]), settings)
            cracks[destination] = (sample.cracks[part] + cracks.max()) * (sample.cracks[part] > 0)
    return YoloSample(rgb, cracks)


def _flip_and_rotate(
    rng: np.random.Generator, sample: YoloSample, settings: YoloAugmentation
) -> YoloSample:
    layers = [sample.rgb, sample.cracks]
    if rng.random() < settings.flip:
        layers = [cv2.flip(layer, 1) for layer in layers]
    if settings.turn and (rotate_code := int(rng.integers(4))) < 3:
        layers = [cv2.rotate(layer, rotate_code) for layer in layers]
    return YoloSample(*layers)


def _augment_color(
    rng: np.random.Generator, rgb: np.ndarray, settings: YoloAugmentation
) -> np.ndarray:
    hue, saturation, value = rng.uniform(-1, 1, 3) * settings.hsv
    levels = np.arange(256)
    table = np.dstack([(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)])
    hsv = cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8))
    rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    if rng.random() < settings.underwater:
        rgb = simulate_underwater(rng, rgb)
    if rng.random() < settings.blur:
        rgb = cv2.blur(rgb, (int(rng.choice([3, 5, 7])),) * 2)
    if rng.random() < settings.median_blur:
        rgb = cv2.medianBlur(rgb, int(rng.choice([3, 5, 7])))
    if rng.random() < settings.clahe:
        lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB)
        lab[..., 0] = cv2.createCLAHE(rng.uniform(1, 4), (8, 8)).apply(lab[..., 0])
        rgb = cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
    return rgb


def collate_batch(samples: list[YoloSample], *, fine_masks: bool) -> dict[str, torch.Tensor]:
    """Stack square samples in ultralytics' format, with masks at stride 2 if fine, else 4."""
    side = len(samples[0].rgb)
    cells = side // (2 if fine_masks else 4)
    image_indices, boxes, masks = [], [], []
    for index, sample in enumerate(samples):
        for label in np.unique(sample.cracks[sample.cracks > 0]):
            mask = (sample.cracks == label).view(np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            if max(width, height) >= _MIN_BOX_SIDE_PX and min(width, height) >= 2:
                image_indices.append(index)
                boxes.append([x + width / 2, y + height / 2, width, height])
                masks.append(cv2.resize(mask * 255, (cells, cells), interpolation=cv2.INTER_AREA))
    return {
        "img": torch.from_numpy(np.stack([sample.rgb for sample in samples])).permute(0, 3, 1, 2)
        / 255,
        "batch_idx": torch.tensor(image_indices, dtype=torch.float32),
        "cls": torch.zeros(len(image_indices), 1),
        "bboxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4) / side,
        "masks": torch.from_numpy(np.array(masks, np.float32).reshape(-1, cells, cells) / 255),
    }

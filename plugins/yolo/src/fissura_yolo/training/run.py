"""Train a YOLO network or the ViT from a recipe into a model directory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from fissura.plugin.inference import WeightsRecord
from fissura.plugin.training import (
    ProgressCallback,
    compute_file_sha256,
    ignore_progress,
    train_role,
)
from fissura_yolo.training import export, networks, plots
from fissura_yolo.training.finder_task import FinderTask
from fissura_yolo.training.recipe import YoloRecipe
from fissura_yolo.training.vit import Vit, VitRecipe
from fissura_yolo.training.vit_task import VitTask, load_crops


def train_finder(
    name: str,
    recipe: YoloRecipe,
    root: Path,
    output_directory: Path,
    *,
    accept: float,
    start: Path | None = None,
    track: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
) -> None:
    """Train or resume the YOLO network `name`, on the recipe's sources below `root`."""
    torch.manual_seed(recipe.seed)
    network, origin = networks.build_network(name), name
    if start:
        log(f"{export.load_initial_weights(network, start):.0%} of the weights come from {start}.")
        origin += compute_file_sha256(start) or WeightsRecord.read(start, "finder").sha256
    # One task spans all of the recipe's phases, so that weight averaging runs through them.
    build_task = partial(FinderTask, root=root)
    network = train_role(
        "finder",
        network,
        [recipe],
        build_task,
        output_directory,
        origin,
        track,
        plot=lambda result, path: plots.plot_detector_curves(result.task.history, path),
    )
    export.export_finder(network, recipe.size_px, output_directory / "finder.onnx")
    WeightsRecord.write(output_directory, "finder", name, recipe.size_px, recipe, accept)


def train_type_classifier(
    recipe: VitRecipe,
    root: Path,
    output_directory: Path,
    *,
    track: ProgressCallback = ignore_progress,
) -> None:
    """Train or resume the ViT, on the recipe's sources below `root`."""
    train, dev = load_crops(recipe, root)
    torch.manual_seed(recipe.seed)
    network = train_role(
        "typer",
        Vit(recipe),
        [recipe],
        partial(VitTask, train=train, dev=dev),
        output_directory,
        track=track,
        plot=lambda result, path: plots.plot_classifier_curves(result.task.history, path),
    )
    export.export_type_classifier(network, recipe.size_px, output_directory / "typer.onnx")
    WeightsRecord.write(output_directory, "typer", f"vit-{recipe.backbone}", recipe.size_px, recipe)

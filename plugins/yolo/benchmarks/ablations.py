"""The papers' ablations, each run on one budget of IMAGES, scored on development data.

    python plugins/yolo/benchmarks/ablations.py DATA OUT yolo|vit IMAGES [SEED]

DATA is the directory described in docs/training.md. The same command resumes a stopped run.
"""

import json
import sys
from functools import partial
from pathlib import Path

import torch

from fissura import Inspector
from fissura.datasets import read_dataset
from fissura.evaluation.evaluate import evaluate_inspector
from fissura.training.phases import train_phases
from fissura.training.recipe import read_named_recipe
from fissura_yolo.training import run
from fissura_yolo.training.recipe import RECIPE_DIRECTORY, YoloRecipe
from fissura_yolo.training.vit import Vit, VitRecipe
from fissura_yolo.training.vit_task import VitTask, load_crops

YOLO_PX = 160
VARIANTS = [
    "lca-yolo",
    "yolov8n-seg",
    "yolov8n-seg+protoc1",
    "yolov8n-seg+protoc1-k1",
    "yolov8n-seg+lcanet",
]
#: The paper's table 5.
OPTIMIZERS = [("adam", 10**-n) for n in (2, 3, 4, 5)] + [("sgd", 1e-4), ("rmsprop", 1e-4)]


def run_yolo_ablations(data: Path, output_directory: Path, image_count: int, seed: int = 0) -> None:
    shipped = read_named_recipe(YoloRecipe, "shipped", RECIPE_DIRECTORY)
    small = {"size_px": (YOLO_PX,), "batch": 8}
    first = shipped.phases[0].model_copy(update=small)
    second = shipped.phases[1].model_copy(update=small | {"mix": {"crackseg": 1}, "warm_up": 0.05})
    runs = {name: (name, (second,)) for name in VARIANTS}
    runs["lca-yolo+transfer"] = "lca-yolo", (first, second)
    for title, (name, phases) in runs.items():
        recipe = shipped.model_copy(update={"phases": phases, "seed": seed})
        directory = output_directory / f"{title}-{seed}"
        run.train_finder(name, recipe.scale_image_budget(image_count), data, directory, accept=0.25)
        inspector = Inspector("lca-yolo", model=directory)
        scores = evaluate_inspector(inspector, read_dataset(data / "yolo/crackseg/val"))
        print(title, json.dumps({k: v for k, v in scores.items() if "map" in k}), flush=True)


def run_vit_ablations(data: Path, output_directory: Path, image_count: int, seed: int = 0) -> None:
    shipped = read_named_recipe(VitRecipe, "shipped", RECIPE_DIRECTORY / "vit")
    sources = {k: v.model_copy(update={"crops": v.crops // 8}) for k, v in shipped.sources.items()}
    short = {"sources": sources, "epochs": 1, "epoch_images": image_count, "anneal": False}
    base = shipped.model_copy(update=short | {"seed": seed})
    train, dev = load_crops(base, data)
    for frozen in (True, False):
        for optimizer, learning_rate in OPTIMIZERS:
            changes = {"frozen": frozen, "optimizer": optimizer, "learning_rate": learning_rate}
            recipe = base.model_copy(update=changes)
            stem = output_directory / f"vit-{frozen}-{optimizer}-{learning_rate}-{seed}"
            torch.manual_seed(seed)
            result = train_phases(
                Vit(recipe), [recipe], partial(VitTask, train=train, dev=dev), stem
            )
            print(json.dumps(changes | result.task.history[-1]), flush=True)


if __name__ == "__main__":
    parts = {"yolo": run_yolo_ablations, "vit": run_vit_ablations}
    if len(sys.argv) not in (5, 6) or sys.argv[3] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[3]](Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[4:]))

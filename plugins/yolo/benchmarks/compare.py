"""Every pipeline on the same test sets, and their speed in one run.

    python plugins/yolo/benchmarks/compare.py DATA scores|speed [PIPELINE...]

DATA is the directory described in docs/training.md. Time on an otherwise idle machine.
"""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from fissura import Inspector
from fissura.datasets import read_dataset
from fissura.evaluation.evaluate import evaluate_inspector
from fissura_yolo.finder import YoloFinder
from fissura_yolo.shipped_weights import SHIPPED_DIRECTORY

PIPELINES = ["default", "lca-yolo", "yolov8n-seg", "yolov10-vit", "canny"]
MASKS = ["facades", "uav75", "masonry", "crack500", "deepcrack", "cfd", "bridges"]
SETS = ["yolo/crackseg", *(f"masks/{name}" for name in MASKS), "clean/walls", "clean/streets"]
UNDER_WATER = ["yolo/crackseg", "masks/facades", "clean/walls"]


def score_pipelines(data: Path, inspectors: dict[str, Inspector]) -> None:
    runs = [(name, []) for name in SETS] + [(name, ["underwater"]) for name in UNDER_WATER]
    for pipeline, inspector in inspectors.items():
        for name, conditions in runs:
            samples = read_dataset(data / name / "test", crack_free=name.startswith("clean"))
            heading = {"pipeline": pipeline, "set": name, "simulated": conditions}
            print(
                json.dumps(heading | evaluate_inspector(inspector, samples, conditions)), flush=True
            )


def time_pipelines(data: Path, inspectors: dict[str, Inspector]) -> None:
    small = [sample.read_image() for sample in read_dataset(data / "yolo/crackseg/test")[::4]]
    large = max(
        (sample.read_image() for sample in read_dataset(data / "masks/bridges/val")), key=len
    )
    runs = {}
    for name, inspector in inspectors.items():
        runs[f"{name}, 416 px"] = inspector, small
        runs[f"{name}, {large.size / 3e6:.0f} MP"] = inspector, [large]
        if inspector.pipeline.detect:
            detect = partial(YoloFinder(SHIPPED_DIRECTORY / name), min_confidence=0.25)
            runs[f"{name}, detections alone"] = detect, small
    times = {name: [] for name in runs}
    for _ in range(4):  # Interleaved; the first round is a warm-up.
        for name, (run, photos) in runs.items():
            start = time.perf_counter()
            for rgb in photos:
                run(rgb)
            times[name].append((time.perf_counter() - start) / len(photos))
    for name, seconds in times.items():
        print(f"{name}: {1000 * statistics.median(seconds[1:]):.1f} ms")


if __name__ == "__main__":
    parts = {"scores": score_pipelines, "speed": time_pipelines}
    if len(sys.argv) < 3 or sys.argv[2] not in parts:
        sys.exit(__doc__)
    selected_inspectors = {name: Inspector(name) for name in sys.argv[3:] or PIPELINES}
    parts[sys.argv[2]](Path(sys.argv[1]), selected_inspectors)

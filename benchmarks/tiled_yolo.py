"""`fissura inspect` against the trained YOLOv8n-seg, tiled at full resolution: time and line F1.

    pip install ".[bench]" ./plugins/yolo
    python benchmarks/tiled_yolo.py DATA [SPLIT]

DATA is the directory described in docs/training.md; SPLIT is one of `bridges`, by default `test`.
Both sides read the JPEG files and write masks. Only Fissura's time includes starting Python and
loading the model, measuring and the report. Run it on an otherwise idle machine.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from speed import FISSURA, import_openvino, run_quietly, time_interleaved

from fissura.datasets import read_dataset
from fissura.evaluation.metrics import MetricAccumulator
from fissura.geometry.tiling import compute_tile_grid
from fissura_yolo.finder import YoloFinder
from fissura_yolo.shipped_weights import SHIPPED_DIRECTORY

MODEL_DIRECTORY = SHIPPED_DIRECTORY / "yolov8n-seg"
OVERLAP_PX = 64


def load_finders() -> dict[str, YoloFinder]:
    """Return the same weights and postprocessing on each CPU runtime."""
    finders = {name: YoloFinder(MODEL_DIRECTORY) for name in ("ONNX Runtime", "OpenVINO")}
    compiled = import_openvino().Core().compile_model(MODEL_DIRECTORY / "finder.onnx", "CPU")
    finders["OpenVINO"]._session = SimpleNamespace(run=lambda _, feed: compiled(feed).to_tuple())
    return finders


def segment_photo(finder: YoloFinder, rgb: np.ndarray) -> np.ndarray:
    """Return the union of the masks in all tiles of (H, W, 3) `rgb`, as (H, W) uint8 0 or 1."""
    mask = np.zeros(rgb.shape[:2], np.uint8)
    for tile in compute_tile_grid(mask.shape, finder.weights.size_px, OVERLAP_PX // 2):
        for detection in finder(rgb[tile.read], finder.weights.accept):
            window, (left, top) = detection.window
            mask[tile.read][top : top + len(window), left : left + window.shape[1]] |= window
    return mask


def write_yolo_masks(finder: YoloFinder, paths: list[Path], mask_directory: Path) -> None:
    mask_directory.mkdir()
    for path in paths:
        mask = segment_photo(finder, cv2.imread(path, cv2.IMREAD_COLOR_RGB))
        cv2.imwrite(mask_directory / f"{path.stem}.png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])


def format_line_scores(dataset_directory: Path, mask_directory: Path) -> str:
    accumulator = MetricAccumulator()
    for sample in read_dataset(dataset_directory):
        mask = cv2.imread(mask_directory / f"{sample.image_path.stem}.png", cv2.IMREAD_GRAYSCALE)
        accumulator.add_image(mask > 0, sample.load()[1].cracks, [])
    scores = accumulator.compute_scores()
    return ", ".join(f"line {key} {scores[f'line_{key}']}" for key in ("f1", "precision", "recall"))


def time_once(run: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    run()
    return time.perf_counter() - start_s


def main(dataset_directory: Path, scratch: Path) -> None:
    paths, finders = sorted(dataset_directory.glob("images/*.jpg")), load_finders()
    crop = cv2.imread(paths[0], cv2.IMREAD_COLOR_RGB)[:1100, :1100]
    trials_s = time_interleaved({k: partial(segment_photo, v, crop) for k, v in finders.items()}, 3)
    runtime = min(trials_s, key=trials_s.get)
    inspect = partial(run_quietly, *FISSURA, "inspect", dataset_directory / "images", "--out")
    # The slower side runs once, between two runs of the faster.
    before_s = time_once(partial(inspect, scratch / "first"))
    yolo_s = time_once(partial(write_yolo_masks, finders[runtime], paths, scratch / "yolo"))
    fissura_s = (before_s + time_once(partial(inspect, scratch / "second"))) / 2
    print(f"{len(paths)} photos: Fissura is {yolo_s / fissura_s:.1f}x as fast")
    for name, time_s, mask_directory in [
        ("Fissura", fissura_s, scratch / "first/masks"),
        (f"YOLOv8n-seg on {runtime}", yolo_s, scratch / "yolo"),
    ]:
        print(f"  {name}: {time_s:.1f} s, {format_line_scores(dataset_directory, mask_directory)}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    split = sys.argv[2] if sys.argv[2:] else "test"
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1], "masks/bridges", split), Path(temporary))

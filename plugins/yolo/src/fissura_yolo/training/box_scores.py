"""Score a detector's boxes against confidence."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fissura import FissuraError
from fissura.plugin.cli import OutputGuard
from fissura.plugin.datasets import CocoAccumulator, Sample, read_instances
from fissura_yolo.finder import YoloFinder
from fissura_yolo.training import plots


def score_boxes(
    finder: YoloFinder, samples: Iterable[Sample], plot: Path | None
) -> dict[str, float]:
    """Return the `summarize_boxes` scores of `finder`, and plot its curves to the file `plot`."""
    accumulator = CocoAccumulator()
    for sample in samples:
        rgb, ground_truth = sample.load()
        boxes = [replace(detection, window=None) for detection in finder(rgb)]
        instances = read_instances(sample, ground_truth)
        accumulator.add_image(boxes, instances, rgb.shape[:2], ground_truth.known)
    if not (scores := summarize_boxes(accumulator)):
        raise FissuraError("No crack is labelled in these photos; add a dataset with cracks.")
    if plot:
        with OutputGuard(plot.parent).write(plot) as path:
            curve = accumulator.compute_confidence_curve()
            plots.plot_confidence_curves(curve, finder.weights.label, path)
    return scores


def summarize_boxes(accumulator: CocoAccumulator) -> dict[str, float]:
    """Return the box mAPs, and the confidence of the highest F1 with its precision and recall.

    The result is empty without a labelled crack, and has only the mAPs without a detection.
    """
    scores = {k: v for k, v in accumulator.compute_scores().items() if k.startswith("box_")}
    if scores and len((curve := accumulator.compute_confidence_curve()).confidence):
        best_index = curve.f1.argmax()
        for name in ("f1", "confidence", "precision", "recall"):
            scores[name] = round(float(getattr(curve, name)[best_index]), 4)
    return scores

"""Training curves, confidence curves and typing scores as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn import metrics

from fissura.plugin.datasets import ConfidenceCurve
from fissura_yolo.topology import TYPES

#: Each panel's title, and the key in a detector's history of each of its lines.
_DETECTOR_PANELS = {
    **{
        title: {"training": key, "development": f"dev_{key}"}
        for title, key in [
            ("box loss", "box_loss"),
            ("class loss", "cls_loss"),
            ("distribution focal loss", "dfl_loss"),
            ("mask loss", "seg_loss"),
        ]
    },
    "development boxes, at the best F1": {"precision": "precision", "recall": "recall"},
    "development boxes": {"mAP50": "box_map50", "mAP50-95": "box_map50_95"},
}


def plot_detector_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot each loss term and development score of `FinderTask.history` against the step."""
    recorded_keys = {key for row in history for key in row}
    panels = {
        title: key_by_label
        for title, key_by_label in _DETECTOR_PANELS.items()
        if recorded_keys.intersection(key_by_label.values())
    }
    figure = Figure((12, 3.2 * (1 + (len(panels) > 3))), layout="constrained")
    for index, (title, key_by_label) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1 + (len(panels) > 3), 3, index, title=title, xlabel="step")
        for label, key in key_by_label.items():
            if points := [(row["step"], row[key]) for row in history if key in row]:
                axes.plot(*np.transpose(points), ".-", label=label)
        axes.legend()
    figure.savefig(path, dpi=80)


def plot_confidence_curves(curve: ConfidenceCurve, title: str, path: Path) -> None:
    """Plot precision, recall and F1 against confidence, and precision against recall."""
    figure = Figure((9, 3.8), layout="constrained")
    figure.suptitle(f"{title}: boxes at IoU 0.5")
    by_confidence, by_recall = figure.subplots(1, 2, subplot_kw={"xlim": (0, 1), "ylim": (0, 1.02)})
    for label, values in {
        "precision": curve.precision,
        "recall": curve.recall,
        "F1": curve.f1,
    }.items():
        by_confidence.plot(curve.confidence, values, label=label)
    by_confidence.set(xlabel="minimum confidence")
    by_confidence.legend()
    by_recall.plot(curve.recall, curve.precision)
    by_recall.set(xlabel="recall", ylabel="precision")
    figure.savefig(path, dpi=80)


def plot_classifier_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot the training and development loss and accuracy of each epoch."""
    figure = Figure((9, 3.6), layout="constrained")
    epochs = range(1, len(history) + 1)
    for axes, name in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        axes.plot(epochs, [epoch[name] for epoch in history], ".-", label="training")
        axes.plot(epochs, [epoch[f"dev_{name}"] for epoch in history], ".-", label="development")
        axes.set(xlabel="epoch", ylabel=name)
        axes.legend()
    figure.savefig(path)


def plot_typing_scores(
    true_types: np.ndarray, probabilities_by_method: Mapping[str, np.ndarray], path: Path
) -> None:
    """Plot a row per method: precision, recall and F1; the confusion matrix; ROC curves."""
    figure = Figure((13, 3.7 * len(probabilities_by_method)), layout="constrained")
    rows, type_indices = (
        figure.subplots(len(probabilities_by_method), 3, squeeze=False),
        range(len(TYPES)),
    )
    for (bars, matrix, roc), (method, probabilities) in zip(
        rows, probabilities_by_method.items(), strict=True
    ):
        predicted = probabilities.argmax(axis=1)
        scores = metrics.precision_recall_fscore_support(
            true_types, predicted, labels=type_indices, zero_division=0
        )
        for index, name in enumerate(("precision", "recall", "F1")):
            container = bars.bar(
                np.add(type_indices, 0.27 * (index - 1)), scores[index], 0.27, label=name
            )
            bars.bar_label(container, fmt="%.2f", fontsize=8)
        bars.set(title=method, xticks=type_indices, xticklabels=TYPES, ylim=(0, 1.2))
        bars.legend(ncols=3, loc="upper center")
        metrics.ConfusionMatrixDisplay.from_predictions(
            true_types,
            predicted,
            labels=type_indices,
            display_labels=TYPES,
            cmap="Blues",
            colorbar=False,
            ax=matrix,
        )
        for type_index in (
            type_index for type_index in type_indices if 0 < np.mean(true_types == type_index) < 1
        ):
            false_positive_rate, true_positive_rate, _ = metrics.roc_curve(
                true_types == type_index, probabilities[:, type_index]
            )
            auc = metrics.auc(false_positive_rate, true_positive_rate)
            roc.plot(
                false_positive_rate,
                true_positive_rate,
                label=f"{TYPES[type_index]}, AUC {auc:.3f}",
            )
            roc.legend(loc="lower right")
        roc.set(xlabel="false positive rate", ylabel="true positive rate")
    figure.savefig(path, dpi=80)

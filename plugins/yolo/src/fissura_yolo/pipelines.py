"""The pipelines that this distribution adds to Fissura."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fissura import FissuraError, Inspector, Stages
from fissura.plugin.inference import (
    DOUBTFUL,
    CrackSkeleton,
    Pipeline,
    SegmentationMaps,
    SkeletonGraph,
    VerifyStage,
    build_mask_pipeline,
    convert_mask_to_maps,
    resolve_model_directories,
)
from fissura_yolo.finder import YoloFinder
from fissura_yolo.shipped_weights import SHIPPED_DIRECTORY
from fissura_yolo.type_classifier import CrackTypeClassifier

#: Thin masks fragment at a logit of 0, and tracing needs connectivity more than outlines.
_TRACING_MASK_THRESHOLD = -1.0
#: A candidate within this distance of a box counts as detected.
_BOX_DILATION_PX = 24


def lca_yolo(model: str | Path | None = None) -> Pipeline:
    """Build the LCA-YOLOv8-Seg pipeline, with the shipped weights unless `model` is given."""
    return _build_mask_pipeline("lca-yolo", model)


def yolov8n_seg(model: str | Path | None = None) -> Pipeline:
    """Build the YOLOv8n-seg baseline, with the shipped weights unless `model` is given."""
    return _build_mask_pipeline("yolov8n-seg", model)


def yolov10_vit(model: str | Path | None = None) -> Pipeline:
    """Build the pipeline of YOLOv10 boxes, the default segmenter and the ViT classifier."""
    finder_directory, classifier_directory = resolve_detector_and_classifier(model)
    finder, classifier = YoloFinder(finder_directory), CrackTypeClassifier(classifier_directory)
    if finder.has_masks:
        raise FissuraError(f"{model} holds {finder.weights.network}; use --pipeline lca-yolo.")
    default = Stages(restore=()).build_pipeline()

    def build_verify(sensitivity: float) -> VerifyStage:
        verify = Inspector(default, sensitivity=sensitivity).pipeline.verify
        return partial(verify_by_majority, finder, classifier, verify)

    return Pipeline(
        "yolov10-vit",
        f"{finder.weights.label} and {classifier.weights.label}, "
        f"voting on masks from {default.model}",
        default.find,
        default.threshold,
        partial(verify_by_majority, finder, classifier, default.verify),
        finder,
        build_verify=build_verify,
    )


def resolve_detector_and_classifier(model: str | Path | None) -> list[Path]:
    """Return the detector's and the ViT's directory: `model` if it holds them, else shipped."""
    directories = resolve_model_directories(model, ["finder.json"], ["typer.json"])
    return [directory or SHIPPED_DIRECTORY / "yolov10-vit" for directory in directories]


def _build_mask_pipeline(name: str, model: str | Path | None) -> Pipeline:
    finder = YoloFinder(Path(model or SHIPPED_DIRECTORY / name))
    if not finder.has_masks:
        raise FissuraError(f"{model} holds {finder.weights.network}; use --pipeline yolov10-vit.")
    weights = finder.weights
    pipeline = build_mask_pipeline(
        name, weights.label, partial(_find_masks, finder), weights.accept
    )
    return replace(pipeline, detect=finder.segment_instances)


def _find_masks(finder: YoloFinder, rgb: np.ndarray) -> SegmentationMaps:
    confidence = np.zeros(rgb.shape[:2], np.uint8)
    for detection in finder(rgb, DOUBTFUL * finder.weights.accept, _TRACING_MASK_THRESHOLD):
        assert detection.window is not None
        mask, (left, top) = detection.window
        region = confidence[top : top + mask.shape[0], left : left + mask.shape[1]]
        np.maximum(region, mask * np.uint8(np.ceil(255 * detection.confidence)), out=region)
    return convert_mask_to_maps(confidence)


def verify_by_majority(
    finder: YoloFinder,
    classifier: CrackTypeClassifier,
    verify: VerifyStage,
    rgb: np.ndarray,
    graph: SkeletonGraph,
) -> tuple[list[CrackSkeleton], list[CrackSkeleton]]:
    """Return the (accepted, doubtful) skeletons of `graph`, with the accepted ones typed.

    A candidate is accepted on two of three votes: `verify` accepts it, it touches a box of
    `finder`, and `classifier` sees a crack. With a veto for each stage, their misses would add up.
    """
    verified, unverified = verify(rgb, graph)
    if not (verified or unverified):
        return [], []
    boxes_xyxy = np.reshape([d.box_xyxy for d in finder(rgb, finder.weights.accept)], (-1, 4))
    accepted, doubtful = [], []
    for index, skeleton in enumerate([*verified, *unverified]):
        vote_count = (index < len(verified)) + _touches_any_box(skeleton, boxes_xyxy)
        is_crack = is_branched = False
        if vote_count:
            is_crack, is_branched = classifier.classify_skeleton(rgb, skeleton)
        if vote_count + is_crack < 2:
            doubtful.append(skeleton)
            continue
        # A crack's type follows from its count of branches, so the two cannot disagree.
        branch_count = max(skeleton.branch_count, 1) if is_branched else 0
        accepted.append(replace(skeleton, branch_count=branch_count))
    return accepted, doubtful


def _touches_any_box(skeleton: CrackSkeleton, boxes_xyxy: np.ndarray) -> bool:
    points_xy = skeleton.points_xy
    return any(
        ((points_xy > box[:2] - _BOX_DILATION_PX) & (points_xy < box[2:] + _BOX_DILATION_PX))
        .all(axis=1)
        .any()
        for box in boxes_xyxy
    )

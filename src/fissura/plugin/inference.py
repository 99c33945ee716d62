"""For plugins: the types and helpers from which a pipeline is built."""

from fissura.geometry.tiling import compute_tile_grid
from fissura.models.weights import WeightsRecord, resolve_model_directories
from fissura.pipeline.definition import Pipeline, VerifyStage
from fissura.pipeline.masks import build_mask_pipeline
from fissura.stages.find.detections import Detection, MaskWindow
from fissura.stages.find.masks import DOUBTFUL, convert_mask_to_maps
from fissura.trace.crack_skeleton import CrackSkeleton
from fissura.trace.segmentation_maps import SegmentationMaps
from fissura.trace.skeleton_graph import SkeletonGraph

__all__ = [
    "DOUBTFUL",
    "CrackSkeleton",
    "Detection",
    "MaskWindow",
    "Pipeline",
    "SegmentationMaps",
    "SkeletonGraph",
    "VerifyStage",
    "WeightsRecord",
    "build_mask_pipeline",
    "compute_tile_grid",
    "convert_mask_to_maps",
    "resolve_model_directories",
]

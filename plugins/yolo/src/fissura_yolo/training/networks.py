"""The papers' networks, their ablations and their comparison models, by name."""

from dataclasses import dataclass
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks
from ultralytics.utils.torch_utils import initialize_weights

from fissura import FissuraError
from fissura_yolo.training.lcanet import BLOCKS, TAPS, LCANet, ProtoC1


@dataclass(frozen=True)
class NetworkVariant:
    """An ultralytics architecture, and which of the LCA paper's modules replace its parts."""

    #: One of the layouts that come with ultralytics.
    layout: str
    lcanet: bool = False
    #: The kernel of ProtoC1, if it replaces YOLOv8's own mask branch.
    proto_kernel: int | None = None


VARIANTS = {
    "lca-yolo": NetworkVariant("yolov8n-seg", lcanet=True, proto_kernel=3),
    "yolov8n-seg": NetworkVariant("yolov8n-seg"),
    "yolov8n-seg+protoc1": NetworkVariant("yolov8n-seg", proto_kernel=3),
    "yolov8n-seg+protoc1-k1": NetworkVariant("yolov8n-seg", proto_kernel=1),
    "yolov8n-seg+lcanet": NetworkVariant("yolov8n-seg", lcanet=True),
    "yolov8s-seg": NetworkVariant("yolov8s-seg"),
    "yolov8m-seg": NetworkVariant("yolov8m-seg"),
    "yolov8m-seg+protoc1": NetworkVariant("yolov8m-seg", proto_kernel=3),
    **{f"yolov10{size}": NetworkVariant(f"yolov10{size}") for size in "nsmblx"},
}


def build_network(name: str, classes: int = 1) -> tasks.DetectionModel:
    """Return the network `name`, a key of `VARIANTS`, with random weights."""
    if name not in VARIANTS:
        raise FissuraError(f"No network named {name!r}; choose from {', '.join(VARIANTS)}.")
    variant = VARIANTS[name]
    layout = tasks.yaml_model_load(f"{variant.layout}.yaml")
    if variant.lcanet:
        _replace_backbone(layout)
    model_class = (
        tasks.SegmentationModel if variant.layout.endswith("-seg") else tasks.DetectionModel
    )
    network: Any = model_class(layout, nc=classes, verbose=False)
    if variant.proto_kernel:
        head = network.model[-1]
        head.proto = ProtoC1(head.npr, head.nm, variant.proto_kernel)
        initialize_weights(head.proto)
    # YOLOv10 then predicts with its one-to-one head, which needs no non-maximum suppression.
    network.end2end = model_class is tasks.DetectionModel
    network.args = get_cfg(overrides={"overlap_mask": False})
    return network


def _replace_backbone(layout: dict[str, Any]) -> None:
    """Replace the backbone by LCANet, keeping the layer indices that YOLOv8's neck reads."""
    # A layout can only name what this module of ultralytics can see.
    tasks.LCANet = LCANet  # type: ignore[attr-defined]
    layers = [[-1, 1, "LCANet", []]] + [[-1, 1, "nn.Identity", []] for _ in range(9)]
    for level, (layer, tap) in enumerate(zip((4, 6, 9), TAPS, strict=True)):
        layers[layer] = [0, 1, "Index", [BLOCKS[tap][1], level]]
    layout["backbone"] = layers

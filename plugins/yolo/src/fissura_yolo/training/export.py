"""Export trained networks to ONNX, and load initial weights."""

import re
import tempfile
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from ultralytics.nn import tasks

from fissura import FissuraError
from fissura.plugin.inference import WeightsRecord
from fissura.plugin.training import (
    Uint8InputWrapper,
    copy_matching_weights,
    read_weights,
    save_fp16,
    suppress_export_logs,
    to_onnx,
)
from fissura_yolo.training.vit import Vit


class _FinderExportWrapper(Uint8InputWrapper):
    """(1, S, S, 3) uint8 -> boxes (N, 4) xyxy, scores (N,), and for a segmenter the mask
    coefficients (N, 32) and prototypes (32, S/4, S/4)."""

    def __init__(self, network: tasks.DetectionModel) -> None:
        super().__init__(network)
        self.has_masks = isinstance(network, tasks.SegmentationModel)
        network.set_head_attr(export=True, xyxy=True, shape=None)

    def forward(self, rgb: Tensor) -> tuple[Tensor, ...]:
        output = self.compute_output(rgb)
        if not self.has_masks:
            return output[0, :, :4], output[0, :, 4]
        rows = output[0][0].T
        return rows[:, :4], rows[:, 4], rows[:, 5:], output[1][0]


class _ClassifierExportWrapper(Uint8InputWrapper):
    def forward(self, rgb: Tensor) -> Tensor:
        return self.compute_output(rgb)[0].softmax(1)


def export_finder(network: tasks.DetectionModel, size_px: int, path: Path) -> None:
    """Write a YOLO network as float16 ONNX, for inputs of `size_px` a side."""
    save_fp16(to_onnx(_FinderExportWrapper(network), size_px), path)


def export_type_classifier(network: Vit, size_px: int, path: Path) -> None:
    """Write the ViT as ONNX, with dynamically quantized int8 matrix products."""
    model = to_onnx(_ClassifierExportWrapper(network), size_px, optimize=True)
    with tempfile.TemporaryDirectory() as directory, suppress_export_logs():
        float_path = Path(directory) / "float.onnx"
        onnx.save(model, float_path)
        # Seven-bit weights cannot overflow the 16-bit sums of processors without VNNI.
        quantize_dynamic(float_path, path, ["MatMul"], per_channel=True, reduce_range=True)


def load_initial_weights(network: nn.Module, source: Path) -> float:
    """Copy matching weights from a model directory or an ultralytics checkpoint, such as COCO's.

    Returns the fraction of the network's parameters that were copied.
    """
    weights = _read_model_weights(source) if source.is_dir() else _read_checkpoint_weights(source)
    return copy_matching_weights(network, weights, source)


def _read_model_weights(directory: Path) -> dict[str, Tensor]:
    weights = read_weights(WeightsRecord.read(directory, "finder").get_verified_path())
    # YOLOv10's one-to-many head is not stored; it starts as a copy of the one-to-one head.
    return weights | {re.sub(r"\bone2one_", "", name): value for name, value in weights.items()}


def _read_checkpoint_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():  # Ultralytics would try to download a file of this name.
        raise FissuraError(f"{path} is neither a model directory nor a checkpoint file.")
    try:
        checkpoint, _ = tasks.torch_safe_load(path.resolve(), safe_only=True)
        return (checkpoint.get("ema") or checkpoint["model"]).float().state_dict()
    except Exception as error:  # The unpickler raises nearly anything on a file that is not one.
        raise FissuraError(f"{path} is not an ultralytics checkpoint that loads safely.") from error

"""Load and run networks with ONNX Runtime."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from threading import Lock, get_ident
from typing import Any

import cv2
import numpy as np
import onnxruntime

from fissura.models.devices import record_device

#: The network's coarsest stride: tile sides, less the border, are multiples of it.
GRID_PX = 32
#: Pixels that the first layer reads around a tile.
BORDER_PX = 2
#: The width output is this many steps per unit of the width's natural logarithm.
WIDTH_STEPS_PER_LOG = 40
#: The number of decoder features at stride 8, and their byte steps per unit of activation.
FEATURE_COUNT, FEATURE_STEPS_PER_UNIT = 32, 255 / 6
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_session_lock = Lock()
#: The threads that are inside `occupy_core`.
_busy_thread_ids: set[int] = set()


@contextmanager
def occupy_core() -> Iterator[None]:
    """Mark the calling thread as a busy worker for the duration of the block.

    While there is one for each core, the segmenter runs on its caller's thread alone. Its own
    threads would preempt the other workers, and busy-wait for each other at every layer.
    """
    _busy_thread_ids.add(get_ident())
    try:
        yield
    finally:
        _busy_thread_ids.discard(get_ident())


def as_network_input(tile: np.ndarray) -> np.ndarray:
    """Reshape (H, W, 3) `tile` to the (1, H, W/4, 12) input of the exported segmenter."""
    return tile.reshape(1, len(tile), -1, 12)


def _select_providers() -> list[Any]:
    if _CUDA not in onnxruntime.get_available_providers():
        return [_CPU]
    onnxruntime.preload_dlls()  # CUDA and cuDNN, where pip put them.
    # By default cuDNN times every algorithm again for each new size of photo.
    return [(_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}), _CPU]


def open_session(
    model: Path | bytes, *, single_threaded: bool = False
) -> onnxruntime.InferenceSession:
    """Load an ONNX file or its content on a CUDA GPU if onnxruntime-gpu can, else on the CPU.

    With `single_threaded`, it runs on the calling CPU thread, which suits a very small network.
    """
    content = model if isinstance(model, bytes) else model.read_bytes()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Threads spin between layers, which saves waking them, but not for long and not after a run:
    # tracing and decoding need those cores.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Plans are kept per input size, which would grow without bound over a mixed survey.
    options.enable_mem_pattern = False
    if single_threaded:
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(content, options, [_CPU])
    # The runtime prints why a GPU did not start, where a command may be writing JSON.
    with _session_lock, redirect_stdout(sys.stderr):
        session = onnxruntime.InferenceSession(content, options, _select_providers())
    record_device(gpu=_CUDA in session.get_providers())
    return session


class OnnxSegmenter:
    """A loaded segmenter. Several threads may call it at once."""

    def __init__(self, path: Path) -> None:
        self._model = path.read_bytes()
        self._session = open_session(self._model)
        self._is_on_gpu = _CUDA in self._session.get_providers()
        # The network ends in bytes. Tables finish it several times faster than float layers do.
        metadata = self._session.get_modelmeta().custom_metadata_map
        values = (np.arange(256) - float(metadata["zero"])) * float(metadata["step"])
        line = 255 / (1 + np.exp(-values)) + 0.5
        width = (values * WIDTH_STEPS_PER_LOG).clip(0, 255)
        self._feature_gain = float(metadata.get("feature_step", 0)) * FEATURE_STEPS_PER_UNIT
        self._tables = line.astype(np.uint8), width.astype(np.uint8)

    @cached_property
    def _single_threaded_session(self) -> onnxruntime.InferenceSession:
        return open_session(self._model, single_threaded=True)

    def __call__(self, tile: np.ndarray) -> tuple[np.ndarray, ...]:
        """Segment `tile`, (H + 4, W + 4, 3) uint8 RGB.

        Returns:
            The line probability and the coded width, each (H/2, W/2) uint8. Then, except for
            format 1 models, the decoder's features, (H/8, W/8, FEATURE_COUNT) uint8.
        """
        has_idle_core = self._is_on_gpu or len(_busy_thread_ids) < (os.cpu_count() or 1)
        session = self._session if has_idle_core else self._single_threaded_session
        # `head` is (H/4, W/4, 8): the logits of a 2 x 2 block of cells, then their log widths.
        head, *features = (batch[0] for batch in session.run(None, {"rgb": as_network_input(tile)}))
        maps = np.empty((2, 2 * len(head), 2 * head.shape[1]), np.uint8)
        rows = [plane[first::2].view(np.uint16) for plane in maps for first in (0, 1)]
        cv2.split(head.view(np.uint16), rows)
        line, width = (
            cv2.LUT(plane, table, plane) for plane, table in zip(maps, self._tables, strict=True)
        )
        return (
            line,
            width,
            *(
                cv2.convertScaleAbs(feature_map, feature_map, self._feature_gain)
                for feature_map in features
            ),
        )

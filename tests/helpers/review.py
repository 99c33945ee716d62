"""A rendered wall with known cracks, a fake model's results for it, and a running review app."""

import io
import threading
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from uuid import uuid4

import httpx
import numpy as np
from helpers.factories import make_crack, make_inspection
from PIL import Image

from fissura.report.outputs import ReportCache
from fissura.review import report_writer
from fissura.review.app import create_app, create_server, open_listener
from fissura.review.workspace import Workspace
from fissura.survey.store import Survey, encode_inspection
from fissura.synthetic.strokes import Stroke, sample_crack_path
from fissura.synthetic.wall import render_wall

SIZE_HW = (600, 900)
TOKEN = "a-token-for-this-test"
#: The crack that the fake models miss.
MISSED = sample_crack_path(np.random.default_rng(3), (80, 440), (820, 520), 3.0)
LINES = {
    "wide": [(100, 80), (500, 80)],
    "fine": [(100, 200), (400, 200)],
    "beyond": [(460, 200), (760, 200)],
    "maybe": [(100, 320), (500, 320)],
}


@cache
def render_review_wall() -> np.ndarray:
    strokes = [
        Stroke.from_polyline(np.array(LINES["wide"], float), 6),
        Stroke.from_polyline(np.array([(100, 200), (760, 200)], float), 2),
        MISSED,
    ]
    return render_wall(SIZE_HW, strokes)


def make_review_inspection(path: Path, mm_per_px: float | None = None, **changes):
    """Cracks 1 to 3 are `wide`, `fine` and `beyond`; 4 is the doubtful `maybe`."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(render_review_wall()).save(path, quality=95)
    *cracks, doubtful = (
        make_crack(line, width_px=width, crack_id=crack_id, mm_per_px=mm_per_px, error=0.1)
        for crack_id, (line, width) in enumerate(zip(LINES.values(), [6, 2, 2, 3], strict=True), 1)
    )
    result = make_inspection(
        path.name, cracks, mm_per_px=mm_per_px, size_hw=SIZE_HW, doubtful=(doubtful,)
    )
    return replace(result, path=path, image=render_review_wall(), **changes)


class InProcessReportWriter(report_writer.BackgroundReportWriter):
    """Writes the same files without a subprocess, whose imports take seconds for each server."""

    def _start_writer(self):
        def write_outputs():
            return report_writer._write_outputs(self._survey_directory, ReportCache()) + "\n"

        return SimpleNamespace(stdin=io.StringIO(), stdout=SimpleNamespace(readline=write_outputs))


class ReviewServer:
    """The app on a free loopback port, in this process."""

    def __init__(self, directory: Path, inspector, sam=None, host="127.0.0.1", real_writer=False):
        """`host` is only what the app is told; it always listens on 127.0.0.1."""
        writer = report_writer.BackgroundReportWriter if real_writer else InProcessReportWriter
        with patch("fissura.review.workspace.BackgroundReportWriter", writer):
            self.directory, self.workspace = directory, Workspace(directory, inspector, sam)
        self._server, listener = (
            create_server(create_app(self.workspace, host, TOKEN)),
            open_listener("127.0.0.1", 0),
        )
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            trust_env=False,
            timeout=120,
        )
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()

    def add_photo(self, name: str, **changes) -> int:
        """Store `make_review_inspection` under `name`, and return the photo's id."""
        path = self.directory.parent / "photos" / f"{uuid4()}.jpg"
        return self.store_inspection(
            encode_inspection(make_review_inspection(path, source=name, **changes))
        )

    def store_inspection(self, encoded) -> int:
        with Survey.open(self.directory) as survey:
            survey.add_inspection(encoded)
            return max(survey.photo_ids())

    def read_inspection(self, photo_id: int):
        with Survey.open(self.directory) as survey:
            return survey.read_photo(photo_id).inspection

    def close(self):
        self.http.close()
        self._server.should_exit = True
        self._thread.join()
        self.workspace.close()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def create_tiny_sam(directory: Path) -> Path:
    """Save a tiny SAM with random weights, whose masks are meaningless."""
    import torch
    from transformers import SamConfig, SamModel

    torch.manual_seed(0)
    vision = {"hidden_size": 16, "output_channels": 32, "num_hidden_layers": 1, "mlp_dim": 16}
    vision |= {"num_attention_heads": 1, "global_attn_indexes": [0], "num_pos_feats": 16}
    config = SamConfig(
        vision_config=vision | {"image_size": 128, "initializer_range": 0.2},
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 1},
    )
    SamModel(config).save_pretrained(directory)
    return directory

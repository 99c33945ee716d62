import os

import cv2
import numpy as np
import pytest
from helpers.paths import SHARED_DIRECTORY
from helpers.process import CliProcess
from hypothesis import settings
from PIL import Image

import fissura
from fissura.synthetic.strokes import rasterize_strokes, sample_crack_path
from fissura.synthetic.wall import render_wall

# Tests run in parallel, and OpenMP's idle threads would busy-wait on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def inspector():
    return fissura.Inspector()


@pytest.fixture(scope="session")
def shared():
    """The directory of real labelled photos and the reference scorer, beside the checkout."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("no ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def cli():
    """A function that runs the CLI in a subprocess and checks its exit status."""

    def run(*arguments, status=0):
        with CliProcess(*arguments) as running:
            process = running.wait_for_result()
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three datasets of rendered walls: with 0/1 masks, with YOLO labels, and crack-free."""
    root = tmp_path_factory.mktemp("data")
    for subdirectory in ("drawn/images", "drawn/masks", "yolo/images", "yolo/labels", "clean"):
        (root / subdirectory).mkdir(parents=True)
    for seed in range(4):
        stroke = sample_crack_path(np.random.default_rng(seed), (0, 30 + 30 * seed), (191, 100), 3)
        mask = (rasterize_strokes([stroke], (192, 192)) > 0.5).astype(np.uint8)
        Image.fromarray(render_wall((192, 192), [stroke], seed=seed)).save(
            root / f"drawn/images/{seed}.png"
        )
        Image.fromarray(mask).save(root / f"drawn/masks/{seed}.png")
    Image.fromarray(render_wall((192, 192), [stroke], seed=7)).save(root / "yolo/images/3.png")
    outline = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0]
    (root / "yolo/labels/3.txt").write_text(" ".join(map(str, [0, *(outline.ravel() + 0.5) / 192])))
    Image.fromarray(render_wall((192, 192), [], seed=8)).save(root / "clean/a.png")
    return root

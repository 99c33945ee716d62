"""The review app on a survey of 5,000 photos against one of 50, in Chromium.

    python benchmarks/review.py

Every photo is the same rendered wall. The two apps run concurrently, with interleaved timings.
Given directories that hold images/ and masks/, it scores the cracks drawn by two clicks instead.
"""

import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.spatial import KDTree

import fissura
from fissura.geometry.polyline import resample_polyline
from fissura.measure.minimum_cost_path import find_minimum_cost_path
from fissura.media.photos import read_photo
from fissura.media.raster import ArrayRaster
from fissura.survey.previews import OVERVIEW
from fissura.survey.settings import InspectionSettings
from fissura.survey.store import Survey, encode_inspection
from fissura.synthetic.demo import write_walls
from fissura.trace.thinning import skeletonize_to_chains

PHOTO_COUNTS = (50, 5000)
VIEWPORT = {"width": 1366, "height": 768}
TOKEN = secrets.token_hex(16)
#: Presses a key, and gives the milliseconds until the app is idle and its overview has loaded.
PRESS_KEY_SCRIPT = """async (key) => {
    const start = key ? performance.now() : 0;
    if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    while (document.body.ariaBusy !== "false") await new Promise((resolve) => setTimeout(resolve));
    const {state} = await import("/static/state.js");
    const {getImageUrl} = await import("/static/api.js");
    const src = getImageUrl(state.photo.photo_id, "overview");
    await new Promise((onload) => Object.assign(new Image(), {onload, src}));
    return performance.now() - start;
}"""


def build_survey(directory: Path, photo_count: int, image_path: Path) -> None:
    encoded = encode_inspection(fissura.inspect(image_path, mm_per_px=0.2))
    previews = {OVERVIEW: encoded.previews[OVERVIEW]}
    with Survey.create(directory) as survey, survey.transaction():
        for index in range(photo_count):
            (path := image_path.with_name(f"{photo_count}-{index:04}.jpg")).hardlink_to(image_path)
            inspection = replace(encoded.inspection, source=path.name, path=path)
            # With settings, as in a run, the identical files are not matched against each other.
            settings = InspectionSettings.from_inspection(inspection)
            copy = replace(encoded, inspection=inspection, previews=previews)
            survey.add_inspection(copy, settings)


@contextmanager
def run_server(directory: Path):
    command = [
        sys.executable,
        "-m",
        "fissura",
        "review",
        directory,
        "--no-browser",
        "--token",
        TOKEN,
    ]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        yield re.search(r"http[^?]+", process.stdout.readline())[0], process
    finally:
        process.terminate()
        process.wait()


def score_clicks(directories: list[str]) -> None:
    """Score Add by clicking both ends of each unbranched labelled stretch of 150 px or more."""
    find = fissura.Inspector().pipeline.find
    print("| Set | Stretches | On the label | 90% or more on it | A straight line, on the label |")
    print("|---|---|---|---|---|")
    for directory in map(Path, directories):
        fractions = []
        for photo in sorted(directory.glob("images/*")):
            label = np.array(Image.open(directory / "masks" / f"{photo.stem}.png").convert("L")) > 0
            cells_xy, chains = skeletonize_to_chains(label)
            pixels, label_tree = ArrayRaster(read_photo(photo)), KDTree(np.argwhere(label)[:, ::-1])
            for ends_xy in (cells_xy[[c[0], c[-1]]] for c in chains if len(c) >= 150):
                lines = (
                    find_minimum_cost_path(pixels, ends_xy, find, 4).segments[0].points_xy,
                    resample_polyline(ends_xy, 2),
                )
                fractions.append([(label_tree.query(line)[0] <= 4).mean() for line in lines])
        drawn, straight = np.transpose(fractions)
        figures = " | ".join(
            f"{fraction.mean():.0%}" for fraction in (drawn, drawn >= 0.9, straight)
        )
        print(f"| {'/'.join(directory.parts[-2:])} | {len(drawn)} | {figures} |")


def write_image(directory: Path) -> Path:
    image_path, _ = next(write_walls(directory / "photos"))
    Image.open(image_path).crop((200, 0, 900, 450)).save(image_path)
    return image_path


def measure_latency() -> None:
    times = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        image_path = write_image(directory)
        for photo_count in PHOTO_COUNTS:
            build_survey(directory / str(photo_count), photo_count, image_path)
        for photo_count in PHOTO_COUNTS * 3:
            start = time.perf_counter()
            with run_server(directory / str(photo_count)):
                times["start the command"][photo_count].append(1000 * (time.perf_counter() - start))
        urls = {
            photo_count: stack.enter_context(run_server(directory / str(photo_count)))[0]
            for photo_count in PHOTO_COUNTS
        }
        http = stack.enter_context(
            httpx.Client(params={"token": TOKEN}, trust_env=False, timeout=None)
        )
        for url in urls.values():
            # The first time, every mask is written, and the writer fills its cache.
            http.patch(f"{url}api/survey", json={"standard": "aashto-reinforced"})
            http.get(f"{url}files/cracks.csv").raise_for_status()
        requests = {
            "open, server only": ["survey", "photos", "photos/1", "photos/1/overview.jpg"],
            "step, server only": ["photos/2", "photos/2/overview.jpg"],
        }
        for photo_count, (name, paths) in product(PHOTO_COUNTS * 30, requests.items()):
            start = time.perf_counter()
            for path in paths:
                http.get(f"{urls[photo_count]}api/{path}").raise_for_status()
            times[name][photo_count].append(1000 * (time.perf_counter() - start))
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = chromium.launch(executable_path=shutil.which("chromium"))
        pages = {}
        for photo_count in PHOTO_COUNTS * 5:
            if photo_count in pages:
                pages[photo_count].close()
            pages[photo_count] = browser.new_page(viewport=VIEWPORT)
            pages[photo_count].goto(f"{urls[photo_count]}?token={TOKEN}")
            times["open the page"][photo_count].append(
                pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "")
            )
        for photo_count in PHOTO_COUNTS * 20:
            times["step to the next photo"][photo_count].append(
                pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "ArrowRight")
            )
        for photo_count in PHOTO_COUNTS * 10:
            pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "ArrowDown")
            times["reject a crack"][photo_count].append(
                pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "r")
            )
            pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "ArrowRight")
        for photo_count in PHOTO_COUNTS * 3:
            http.get(f"{urls[photo_count]}files/cracks.csv").raise_for_status()
            start = time.perf_counter()
            pages[photo_count].evaluate(PRESS_KEY_SCRIPT, "c")
            http.get(f"{urls[photo_count]}files/cracks.csv").raise_for_status()
            times["bring the files up to date"][photo_count].append(
                1000 * (time.perf_counter() - start)
            )
    print(f"| Median, ms | {PHOTO_COUNTS[0]} photos | {PHOTO_COUNTS[1]:,} photos | Ratio |")
    print("|---|---|---|---|")
    for name, by_count in times.items():
        small_ms, large_ms = (median(by_count[photo_count]) for photo_count in PHOTO_COUNTS)
        print(f"| {name} | {small_ms:,.1f} | {large_ms:,.1f} | {large_ms / small_ms:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        score_clicks(sys.argv[1:])
    else:
        measure_latency()

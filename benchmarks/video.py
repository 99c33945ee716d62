"""Accuracy, speed and memory of video inspection.

    pip install ".[bench]"
    python benchmarks/video.py DATA [pans] [speed] [long] [--split test] [--keep DIRECTORY]

DATA is the directory described in docs/training.md. The videos are pans rendered over its `bridges`
photos; `--keep` saves them for the next run. Run `speed` on an otherwise idle Linux machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree
from speed import FISSURA, run_quietly, time_interleaved

import fissura
from fissura.batch.video import inspect_video
from fissura.geometry.homography import get_corners_xy, project_points
from fissura.measure.crack_arrays import concatenate_points
from fissura.media.video.writing import VideoWriter
from fissura.registration import align_images, extract_features
from fissura.survey.encoded_inspection import EncodedInspection
from fissura.survey.tiles import TiledRaster

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from helpers.pan import plan_lane_waypoints, render_frames, sample_camera_path

FRAME_WH, RATE = (960, 720), 30
#: Lines that come this close in the photo are the same line.
DUPLICATE_DISTANCE_PX = 12


def record_video(path: Path, frames: Iterable[np.ndarray], **options: str) -> Path:
    if not path.exists():
        unfinished = path.with_stem("unfinished")
        with VideoWriter(unfinished, RATE, options={"g": "60"} | options) as writer:
            for index, rgb in enumerate(frames):
                writer.write(index / RATE, rgb)
        unfinished.rename(path)
    return path


def read_image(path: Path) -> np.ndarray:
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def benchmark_pans(photos: list[Path], scratch: Path) -> None:
    """There and back along the band of each photo that holds most of its cracks."""
    inspector, rows = fissura.Inspector(), []
    print("photo        still px  video px  ratio  cracks  twice  sections  width ratio  control")
    for seed, path in enumerate(photos):
        photo = read_image(path)
        if not (still := inspector(photo).cracks):
            continue
        start_xy, end_xy = find_densest_band(
            photo.shape[:2], np.vstack([concatenate_points(c) for c in still])
        )
        poses = sample_camera_path([start_xy, end_xy, start_xy], FRAME_WH, step_px=14, seed=seed)
        video = record_video(scratch / f"{path.stem}.mp4", render_frames(photo, poses, FRAME_WH))
        coverage_mask = np.zeros(photo.shape[:2], np.uint8)
        for pose in poses:
            cv2.fillConvexPoly(
                coverage_mask,
                project_points(pose, get_corners_xy(FRAME_WH[::-1])).astype("i4"),
                (1,),
            )
        expected = sum(compute_length_in_mask(crack, coverage_mask) for crack in still)
        # How much the still's own figure moves when the photo is cropped by a few pixels.
        cropped = inspector(photo[3:, 5:]).cracks
        control = (
            sum(compute_length_in_mask(crack, coverage_mask[3:, 5:]) for crack in cropped)
            / expected
        )

        parts = inspect_video(inspector, video, "pan", scale=fissura.ScaleOptions())
        entries = [part for part in parts if isinstance(part, EncodedInspection)]
        cracks = [crack for entry in entries for crack in entry.inspection.cracks]
        projected_lines = [
            line
            for entry in entries
            for line in project_cracks_to_photo(entry, photo, coverage_mask)
        ]
        measured_px, duplicate_count = (
            sum(crack.length_px for crack in cracks),
            count_duplicates(projected_lines),
        )
        ratio, width_values = (
            measured_px / expected,
            compute_width_ratios(still, cracks, projected_lines),
        )
        rows.append((expected, measured_px, duplicate_count, width_values, control))
        print(
            f"{path.name}  {expected:8.0f}  {measured_px:8.0f}  {ratio:5.2f}  {len(cracks):6}"
            f"  {duplicate_count:5}"
            f"  {len(entries):8}  {np.median(width_values) if len(width_values) else np.nan:11.2f}"
            f"  {control:7.2f}"
        )
    expected, measured_px, duplicate_count, width_values, control = zip(*rows, strict=True)
    close = np.abs(np.divide(measured_px, expected) - 1) <= 0.1
    quartiles = np.quantile(np.concatenate(width_values), (0.25, 0.5, 0.75)).round(2)
    print(f"Total length {sum(measured_px) / sum(expected):.3f} of the stills'; ", end="")
    print(
        f"{close.sum()} of {len(rows)} pans within 10%; {sum(duplicate_count)} cracks listed twice"
    )
    print(f"Control: {(np.abs(np.subtract(control, 1)) <= 0.1).sum()} within 10%")
    print(f"Local widths over the stills', quartiles: {quartiles}")


def find_densest_band(size_hw: tuple[int, int], points_xy: np.ndarray) -> np.ndarray:
    """The ends of a level or upright pan that stays inside the photo."""
    margin_xy = np.multiply(FRAME_WH, 0.53) + 25
    low_xy, high_xy = margin_xy, size_hw[::-1] - margin_xy
    bands = []
    for across in 0, 1:
        for middle in np.linspace(low_xy[across], high_xy[across], 40):
            ends_xy = np.array([low_xy, high_xy])
            ends_xy[:, across] = middle
            inside = np.abs(points_xy[:, across] - middle) < FRAME_WH[across] / 2
            bands.append((inside.sum() * (np.ptp(ends_xy, axis=0).max() > 300), ends_xy))
    return max(bands, key=lambda band: band[0])[1]


def compute_length_in_mask(crack: fissura.Crack, coverage_mask: np.ndarray) -> float:
    total = 0.0
    for branch in crack.branches:
        x, y = branch.points_xy[1:].astype(int).T
        total += np.hypot(*np.diff(branch.points_xy, axis=0).T) @ coverage_mask[y, x]
    return total


def project_cracks_to_photo(
    entry: EncodedInspection, photo: np.ndarray, coverage_mask: np.ndarray
) -> list[np.ndarray]:
    """Each crack's points in the photo's pixels."""
    height, width = entry.inspection.size_hw
    image = TiledRaster((height, width), entry.tiles.get).read((0, 0, width, height))
    left, top, width, height = cv2.boundingRect(coverage_mask)
    band = extract_features(photo[top : top + height, left : left + width], working_px=1600)
    alignment = align_images(extract_features(image, image.any(axis=2), working_px=1600), band)
    assert alignment, "the map does not match the photo"
    return [
        np.add(project_points(alignment.homography, concatenate_points(crack)), (left, top))
        for crack in entry.inspection.cracks
    ]


def count_duplicates(lines_xy: list[np.ndarray]) -> int:
    """Pairs of cracks that run together for a third of the shorter one."""
    pairs = (sorted(pair, key=len) for pair in combinations(lines_xy, 2))
    return sum(
        (KDTree(long).query(short)[0] < DUPLICATE_DISTANCE_PX).mean() > 1 / 3
        for short, long in pairs
    )


def compute_width_ratios(
    still: Iterable, cracks: list, projected_lines: list[np.ndarray]
) -> np.ndarray:
    def concatenate_widths(group: Iterable) -> np.ndarray:
        return np.concatenate([[], *(b.width_px for crack in group for b in crack.branches)])

    if not projected_lines:
        return np.empty(0)
    distances, nearest = KDTree(np.vstack([concatenate_points(c) for c in still])).query(
        np.vstack(projected_lines)
    )
    ratios = (concatenate_widths(cracks) / concatenate_widths(still)[nearest])[distances < 3]
    return ratios[ratios > 0]


def render_survey_frames(
    photos: list[Path], seconds: int, render: Callable = render_frames
) -> Iterator[np.ndarray]:
    """Rows over one photo after another at 300 px a second, never showing a wall again."""
    left = seconds * RATE
    for number in range(10**6):
        lap, at = divmod(number, len(photos))
        photo = read_image(photos[at])
        # Mirrored, or much stretched, a photo is another wall.
        photo = photo[:, :: -1 if lap % 2 else 1]
        photo = cv2.resize(photo, None, fx=1.6 ** (lap // 2), fy=1)
        poses = sample_camera_path(
            plan_lane_waypoints(photo.shape, FRAME_WH), FRAME_WH, seed=number
        )[:left]
        yield from render(photo, poses, FRAME_WH)
        if not (left := left - len(poses)):
            return


def crop_frames(photo: np.ndarray, poses: np.ndarray, frame_wh: tuple[int, int]) -> Iterator:
    """Crop frames without roll or zoom, which is fast enough for 36,000 frames."""
    width, height = frame_wh
    photo = cv2.copyMakeBorder(photo, *[150] * 4, cv2.BORDER_REFLECT)
    for pose in poses:
        x, y = (pose[:2] @ (width / 2, height / 2, 1) - np.divide(frame_wh, 2) + 150).astype(int)
        yield photo[y : y + height, x : x + width]


def benchmark_speed(photos: list[Path], scratch: Path) -> None:
    video = record_video(scratch / "survey-60.mp4", render_survey_frames(photos, 60))

    def run_inspect() -> None:
        with tempfile.TemporaryDirectory() as output_directory:
            run_quietly(*FISSURA, "inspect", video, "--out", output_directory)

    time_s = time_interleaved({"inspect": run_inspect}, 3)["inspect"]
    print(f"60 s of video, whole command: {time_s:.1f} s, {60 / time_s:.1f}x real time")


def benchmark_memory(photos: list[Path], scratch: Path) -> None:
    # A child's peak starts at its parent's, so a small process stands between.
    report = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_maxrss / 1024, u.ru_utime + u.ru_stime)"
    )
    for minutes in 2, 20:
        frames = render_survey_frames(photos, 60 * minutes, crop_frames)
        video = record_video(scratch / f"long-{minutes}.mp4", frames, preset="ultrafast", crf="25")
        with tempfile.TemporaryDirectory() as output_directory:
            command = [
                sys.executable,
                "-c",
                report,
                *FISSURA,
                "inspect",
                video,
                "--out",
                output_directory,
            ]
            start_s = time.perf_counter()
            output = subprocess.check_output(command, text=True)
            took_s = time.perf_counter() - start_s
            megabytes, cpu_s = map(float, output.split()[-2:])
            maps = len(list(Path(output_directory).glob("masks/**/*.png")))
        print(f"{minutes} minutes: {megabytes:.0f} MB, {maps} maps", end=", ")
        print(f"{took_s:.0f} s ({cpu_s:.0f} of CPU)")


if __name__ == "__main__":
    parts = {"pans": benchmark_pans, "speed": benchmark_speed, "long": benchmark_memory}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    paths = sorted(given.data.glob(f"masks/bridges/{given.split}/images/*.jpg"))
    with tempfile.TemporaryDirectory() as temporary:
        for part in given.parts or parts:
            parts[part](paths, given.keep or Path(temporary))

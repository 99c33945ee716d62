"""Real photos wrapped onto a rendered pier, box corner and arch, against the same photos flat.

python benchmarks/surfaces.py SCRATCH PHOTO... [--shapes pier corner arch] [--mode mesh|fitted|join]

As a control, each flat photo is also compared with shifted copies of itself.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

import fissura
from fissura.measure.crack_arrays import concatenate_points
from fissura.media.photos import read_photo

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.structures import Structure

#: Columns and rows of views.
VIEW_COUNTS = {"pier": (12, 2), "corner": (6, 2), "arch": (5, 2)}
#: Centerlines this close are the same crack, in metres.
MATCH_DISTANCE_M = 0.02
CONTROL_SHIFTS_XY = [(0.5, 0.5), (3.25, 6.5), (9.5, 13.25)]


class ResourceUsage(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_gb: float


def run_inspect_command(
    project: Path, survey_name: str, options: str, *, keeps_cache: bool = False
) -> ResourceUsage:
    """Inspect `images/` into a new survey, in a process of its own. `options` has no quoting."""
    survey_directory, cache_directory = project / survey_name, project / "cache"
    if keeps_cache and (survey_directory / ".cache").exists():
        (survey_directory / ".cache").rename(cache_directory)
    shutil.rmtree(survey_directory, ignore_errors=True)
    if cache_directory.exists():
        survey_directory.mkdir()
        cache_directory.rename(survey_directory / ".cache")
    command = [sys.executable, "-m", "fissura", "inspect", "images", "--out", survey_name]
    start_s = time.perf_counter()
    process = subprocess.Popen([*command, *options.split()], cwd=project, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{project}: wait status {status}"
    cpu_s = usage.ru_utime + usage.ru_stime
    return ResourceUsage(cpu_s, time.perf_counter() - start_s, usage.ru_maxrss * 1024 / 1e9)


def prepare_options(structure: Structure, project: Path, mode: str) -> str:
    """Return the command's options for `mode`, and write the CSV file that `--join` needs."""
    if mode == "join":
        pose = structure.plan_poses(*VIEW_COUNTS[structure.shape])[0]
        ends_xyz = structure.locate_pixels([[50, 200], [50, 800]])[0]
        cells = ",".join(map(str, structure.project_points(pose, ends_xyz).ravel()))
        csv_path = project / "scale.csv"
        known_mm = 600 * 1000 * structure.m_per_px
        csv_path.write_text(f"source,x1,y1,x2,y2,known_mm\nview_00.jpg,{cells},{known_mm}\n")
        return "--join --photo-csv scale.csv"
    return "--reconstruction colmap --metres-per-unit 1" + " --mesh mesh.ply" * (mode == "mesh")


def align_rigidly(structure: Structure, surfaces: list) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation and shift that take a self-made model, in metres, to the true cameras."""
    poses = structure.plan_poses(*VIEW_COUNTS[structure.shape])
    pairs = {
        view.source: (
            np.add(view.camera.center_xyz, surface.origin_xyz) * surface.metres_per_unit,
            poses[int(view.source[5:7])][1],
        )
        for surface in surfaces
        for view in surface.views
    }
    print(f"  {len(pairs)} of {len(poses)} photos registered")
    model_xyz, true_xyz = np.array(list(pairs.values())).transpose(1, 0, 2)
    left, _, right = np.linalg.svd(
        (model_xyz - model_xyz.mean(0)).T @ (true_xyz - true_xyz.mean(0))
    )
    return left @ right, true_xyz.mean(0) - model_xyz.mean(0) @ left @ right


def score_survey(structure: Structure, flat: fissura.Inspection, project: Path, mode: str) -> str:
    """Compare the survey's cracks with those of the flat photo."""
    with fissura.Survey.open(project / "survey") as survey:
        images = list(survey.inspections())
    surfaces = [image.surface for image in images if image.surface]
    rotation, shift_xyz = align_rigidly(structure, surfaces) if mode == "join" else (np.eye(3), 0)
    cracks = [
        (
            crack,
            surface.to_world(concatenate_points(crack)) * surface.metres_per_unit @ rotation
            + shift_xyz,
        )
        for image in images
        if (surface := image.surface)
        for crack in image.cracks
    ]
    trees = [KDTree(points_xyz) for _, points_xyz in cracks]

    def compute_overlaps(points_xyz: np.ndarray, distance_m: float) -> np.ndarray:
        return np.array([np.mean(tree.query(points_xyz)[0] < distance_m) for tree in trees])

    duplicate_count = sum((compute_overlaps(xyz, 0.008) > 0.5).sum() > 1 for _, xyz in cracks)
    width_errors, flat_points = [], []
    for reference in flat.cracks:
        flat_points.append(structure.locate_pixels(concatenate_points(reference))[0])
        overlaps = compute_overlaps(flat_points[-1], MATCH_DISTANCE_M)
        if (reference.width_max_px or 0) < 2:
            continue
        if overlaps.max(initial=0) > 0.5:
            width_mm = cracks[overlaps.argmax()][0].width_max_mm or 0
            width_errors.append(f"{width_mm / reference.width_max_mm - 1:+.0%}")
        else:
            width_errors.append("unreported")
    agreement = format_agreement(
        sum(c.length_mm for c, _ in cracks) / sum(c.length_mm for c in flat.cracks),
        np.vstack(flat_points),
        np.vstack([points_xyz for _, points_xyz in cracks]),
    )
    return (
        f"{len(surfaces)} elevations, {len(images) - len(surfaces)} single photos; "
        f"{len(cracks)} cracks (flat: {len(flat.cracks)}), {duplicate_count} listed twice; "
        f"{agreement}; widths {' '.join(width_errors)}"
    )


def format_agreement(length_ratio: float, expected_m: np.ndarray, actual_m: np.ndarray) -> str:
    """Describe the total length, and the distances from (N, D) points to the expected ones."""
    distances_m = KDTree(expected_m).query(actual_m)[0]
    median_mm, p95_mm = 1000 * np.quantile(distances_m[distances_m < MATCH_DISTANCE_M], (0.5, 0.95))
    return f"length {length_ratio - 1:+.1%}; position {median_mm:.1f} mm median, {p95_mm:.1f} p95"


def score_shifted_copy(rgb: np.ndarray, flat: fissura.Inspection, shift_xy: tuple) -> str:
    """Compare the flat photo with itself, resampled: the error that is not the surface's."""
    matrix = np.column_stack([np.eye(2), shift_xy])
    copy = fissura.inspect(
        cv2.warpAffine(rgb, matrix, rgb.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    )
    expected_xy, actual_xy = (
        np.vstack([concatenate_points(crack) for crack in image.cracks]) for image in (flat, copy)
    )
    m_per_px = flat.scale.mm_per_px / 1000
    length_ratio = sum(c.length_px for c in copy.cracks) / sum(c.length_px for c in flat.cracks)
    return format_agreement(length_ratio, expected_xy * m_per_px, (actual_xy - shift_xy) * m_per_px)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--shapes", nargs="+", default=list(VIEW_COUNTS), choices=VIEW_COUNTS)
    parser.add_argument("--mode", default="mesh", choices=["mesh", "fitted", "join"])
    parser.add_argument("--time", action="store_true", help="Also inspect the views separately.")
    parser.add_argument("--large", action="store_true", help="12 MP views at 0.5 mm per pixel.")
    arguments = parser.parse_args()
    mm_per_px, view_wh = (0.5, (3000, 4000)) if arguments.large else (1, (1000, 1300))
    for path in arguments.photos:
        rgb = read_photo(path)
        flat = fissura.inspect(rgb, mm_per_px=mm_per_px)
        for shift_xy in () if arguments.time else CONTROL_SHIFTS_XY:
            print(f"{path.stem} shifted by {shift_xy}:", score_shifted_copy(rgb, flat, shift_xy))
        for shape in arguments.shapes:
            structure = Structure(shape, rgb, mm_per_px / 1000, view_wh)
            project = arguments.scratch / f"{path.stem}-{shape}{'-large' * arguments.large}"
            if not project.exists():
                structure.write_project(project, structure.plan_poses(*VIEW_COUNTS[shape]))
            options = prepare_options(structure, project, arguments.mode)
            merged = run_inspect_command(project, "survey", options, keeps_cache=not arguments.time)
            print(project.name, score_survey(structure, flat, project, arguments.mode), flush=True)
            if arguments.time:
                separate = run_inspect_command(project, "separate", f"--mm-per-px {mm_per_px}")
                print(
                    f"  {merged.cpu_s:.1f} CPU s, {merged.cpu_s / separate.cpu_s:.2f} x separate; "
                    f"{merged.wall_s:.1f} s, {merged.wall_s / separate.wall_s:.2f} x separate"
                )


if __name__ == "__main__":
    main()

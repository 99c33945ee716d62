"""Time and memory of `fissura inspect` for many photos of a pier with a 5-million-triangle mesh.

python benchmarks/surface_scaling.py SCRATCH 100 1000

The pier and its cracks are rendered, and it grows with the number of photos. The photos are small,
so that the steps which handle all photos at once make up as much of the time as possible.
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from surfaces import run_inspect_command

import fissura
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.structures import Structure

PHOTOS_PER_RING, RING_SPACING_PX, CIRCUMFERENCE_PX, VIEW_PX = 10, 240, 1200, 400


def write_project(directory: Path, ring_count: int) -> None:
    """Render a pier with one crack, most of the way around it, for each ring of cameras."""
    rng = np.random.default_rng(0)
    stroke = sample_crack_path(rng, (100, 110), (1100, 130), 3)
    ring = render_wall((RING_SPACING_PX, CIRCUMFERENCE_PX), [stroke])
    texture = np.tile(ring, (ring_count, 1, 1))
    noise = rng.normal(0, 4, (len(texture) // 6, CIRCUMFERENCE_PX // 6)).astype(np.float32)
    noise = cv2.resize(noise, texture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    texture = (texture + noise[..., None]).clip(0, 255).astype(np.uint8)
    structure = Structure("pier", texture, view_wh=(VIEW_PX, VIEW_PX))
    structure.write_project(directory, structure.plan_poses(PHOTOS_PER_RING, ring_count))
    structure.build_mesh(501, 5001).export(directory / "mesh.ply")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("photo_counts", type=int, nargs="+")
    arguments = parser.parse_args()
    for photo_count in arguments.photo_counts:
        project = arguments.scratch / f"pier-{photo_count}"
        ring_count = photo_count // PHOTOS_PER_RING
        if not project.exists():
            write_project(project, ring_count)
        usage = run_inspect_command(
            project, "survey", "--reconstruction colmap --mesh mesh.ply --metres-per-unit 1"
        )
        with fissura.Survey.open(project / "survey") as survey:
            counts = [len(image.cracks) for image in survey.inspections()]
        print(
            f"{photo_count} photos: {sum(counts)} cracks of {ring_count} on {len(counts)} images; "
            f"{usage.cpu_s:.1f} CPU s, {usage.wall_s:.1f} s, {usage.peak_gb:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""`fissura register` over five rendered visits to one wall, each from another kind of source.

    python benchmarks/register_sources.py PHOTO DIRECTORY

The wall is a real photo at 1 mm per pixel, with two drawn cracks: one stays 2 mm wide, and the
other opens by 1 mm a year. The visits are a 3D corner, a video, joined photos, an orthomosaic and
a 3D arch. DIRECTORY keeps their surveys, so a second run only builds the register.
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from compare import draw_crack

import fissura
from fissura.media.photos import read_photo
from fissura.synthetic.strokes import sample_crack_path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.geotiff import write_geotiff
from helpers.pan import render_frames, sample_camera_path
from helpers.structures import Structure
from helpers.video import write_video

WALL_WH, FRAME_WH = (1600, 900), (800, 820)
SOURCES = ("corner", "video", "joined", "orthomosaic", "arch")


def draw_wall(photo: np.ndarray, year_count: int) -> np.ndarray:
    """Return the wall as it is after `year_count` years."""
    height = photo.shape[1] * WALL_WH[1] // WALL_WH[0]
    wall = cv2.resize(photo[:height], WALL_WH, interpolation=cv2.INTER_AREA)
    rng = np.random.default_rng(0)
    for ends_xy, width_px in (
        (((150, 180), (620, 260)), 2),
        (((300, 520), (1300, 440)), 2 + year_count),
    ):
        draw_crack(wall, sample_crack_path(rng, *ends_xy, 1).points_xy, width_px)
    return wall


def inspect_visit(source: str, wall: np.ndarray, directory: Path, survey: Path) -> None:
    """Render the files of one visit into `directory`, and inspect them into `survey`."""
    directory.mkdir(parents=True)
    options: dict = {"mm_per_px": 1}
    if source in ("corner", "arch"):
        structure = Structure(source, wall, view_wh=FRAME_WH)
        structure.write_project(directory, structure.plan_poses(6, 1))
        options = {"reconstruction": directory / "colmap", "mesh": directory / "mesh.ply"}
        options["metres_per_unit"], directory = 1, directory / "images"
    elif source == "orthomosaic":
        write_geotiff(directory / "wall.tif", wall)
    else:
        step_px = 20 if source == "video" else 200
        poses = sample_camera_path([(420, 450), (1180, 450)], FRAME_WH, step_px=step_px, zoom=0.02)
        frames = list(render_frames(wall, poses, FRAME_WH))
        if source == "video":
            write_video(directory / "pan.mp4", frames)
        else:
            options["join"] = True
            for index, rgb in enumerate(frames):
                cv2.imwrite(str(directory / f"{index}.jpg"), rgb[..., ::-1])
    fissura.inspect_files(directory, survey, **options)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    surveys = [arguments.directory / source for source in SOURCES]
    for year_count, survey in enumerate(surveys):
        if not survey.exists():
            wall = draw_wall(read_photo(arguments.photo), year_count)
            inspect_visit(survey.name, wall, arguments.directory / "files" / survey.name, survey)
    dates = [f"{2021 + index}-05-01" for index in range(len(surveys))]
    register = fissura.build_register(surveys, arguments.directory / "register", dates=dates)
    print(*register.warnings, sep="\n")
    for crack in register.cracks:
        print(crack.register_id, crack.width_rate)
        for entry in crack.entries:
            print(
                f"  {entry.visit.name}: {entry.status}, {entry.length_mm or 0:.0f} mm", entry.pieces
            )


if __name__ == "__main__":
    main()

"""Read the cameras of COLMAP, OpenDroneMap, OpenSfM and Metashape projects."""

import re
import struct
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from fissura.errors import FissuraError
from fissura.surface.formats.colmap import read_colmap
from fissura.surface.formats.metashape import is_metashape_export, read_metashape
from fissura.surface.formats.opensfm import read_opensfm
from fissura.surface.reconstruction import Reconstruction

MESH_SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb", ".gltf")
_MODEL_PATTERNS = (
    "opensfm/reconstruction.json",
    "reconstruction.json",
    *(
        f"{directory}images.{suffix}"
        for directory in ("", "sparse/", "sparse/*/", "[0-9]/", "sparse_*/")
        for suffix in ("bin", "txt")
    ),
    "*.xml",
)
#: Subdirectories in which photogrammetry programs keep textures, previews and undistorted copies.
_GENERATED_DIRECTORY = re.compile(
    r"odm_.*|opensfm|undistorted|depthmaps|masks|entwine_pointcloud|(orthophoto|d[st]m|3d)_tiles"
    r"|images_(resize|\d)|dense|sparse.*|stereo|.*\.files|textures?",
    re.IGNORECASE,
)
_MAX_REPROJECTION_ERROR_PX = 4.0


def find_model_file(directory: Path) -> Path | None:
    """Return the file that holds the poses of the project in `directory`; None if it is no project.

    Of several COLMAP models, the largest is chosen.

    Raises:
        FissuraError: If the directory holds several Metashape exports.
    """
    for pattern in _MODEL_PATTERNS:
        paths = [path for path in sorted(directory.glob(pattern)) if _is_model_file(path)]
        if len(paths) > 1 and pattern == "*.xml":
            raise FissuraError(
                f"{directory} holds several Metashape exports "
                f"({', '.join(path.name for path in paths)}); name one with --reconstruction."
            )
        if paths:
            return max(paths, key=lambda path: path.stat().st_size)
    return None


def _is_model_file(path: Path) -> bool:
    if path.stem == "images":
        return path.with_stem("cameras").is_file()
    return path.is_file() and (path.suffix == ".json" or is_metashape_export(path))


def is_generated_image(path: Path, project_directory: Path) -> bool:
    """Return whether an image below `project_directory` is a texture, preview or derived copy."""
    directories = path.relative_to(project_directory).parts[:-1]
    mesh_stem = re.sub(r"(_material.*|_?(texture)?_?\d*)$", "", path.stem)
    return any(map(_GENERATED_DIRECTORY.fullmatch, directories)) or any(
        path.with_name(stem + suffix).exists()
        for stem in {path.stem, mesh_stem} - {""}
        for suffix in MESH_SUFFIXES
    )


def read_reconstruction(path: Path) -> Reconstruction:
    """Read a project directory, a COLMAP model, a `reconstruction.json` or a Metashape XML file.

    Raises:
        FissuraError: Naming the file, if it is damaged or uses an unsupported lens model.
    """
    model_path = find_model_file(path) if path.is_dir() else path
    suffix = model_path.suffix.lower() if model_path else ""
    readers = {".bin": read_colmap, ".txt": read_colmap, ".json": read_opensfm}
    reader = read_metashape if suffix == ".xml" else readers.get(suffix)
    if model_path is None or reader is None:
        raise FissuraError(
            f"{path} is no reconstruction. Expected a COLMAP model (cameras, images and points3D), "
            "an OpenDroneMap or OpenSfM project, or the XML file of Metashape's Export Cameras."
        )
    try:
        reconstruction = reader(model_path)
    except OSError as error:
        raise FissuraError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except FissuraError as error:
        # A COLMAP model is several files, and the fault may be in any of them.
        location = model_path.parent if reader is read_colmap else model_path
        raise FissuraError(f"{location}: {error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, struct.error, ParseError) as error:
        raise FissuraError(
            f"The reconstruction at {model_path} is truncated or damaged "
            f"({type(error).__name__}: {error}). Export it again."
        ) from error
    _check_cameras(reconstruction)
    return reconstruction


def _check_cameras(reconstruction: Reconstruction) -> None:
    path = reconstruction.paths[0]
    if not reconstruction.cameras:
        raise FissuraError(f"{path} holds no aligned camera. Align the photos and export it again.")
    for name, camera in reconstruction.cameras.items():
        lens = camera.intrinsics
        values = [*camera.rotation, *camera.center_xyz, *lens.focal_xy, *lens.principal_xy]
        values += [*lens.radial, *lens.tangential, lens.skew_px]
        if not (np.isfinite(values).all() and min(*lens.focal_xy, *lens.size_wh) > 0):
            raise FissuraError(
                f"{path}: the camera of {name} has a non-finite or non-positive parameter. "
                "Export it again."
            )
    errors_px = reconstruction.compute_reprojection_errors()
    if len(errors_px) and (error_px := np.median(errors_px)) > _MAX_REPROJECTION_ERROR_PX:
        raise FissuraError(
            f"{path}: its points reproject {error_px:.0f} px from their keypoints; expected under "
            f"{_MAX_REPROJECTION_ERROR_PX:g} px. Its cameras, images and points are not one model."
        )

"""Read a COLMAP sparse model, in text or binary form. It has no scale and no georeference."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fissura.errors import FissuraError
from fissura.geometry.camera import Camera, PosedCamera
from fissura.surface.reconstruction import Reconstruction

#: In the order of their identifiers in binary files.
_MODEL_NAMES = (
    *("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"),
    *("FULL_OPENCV", "FOV", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "THIN_PRISM_FISHEYE"),
)
_PARAMETER_NAMES = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
}
_KEYPOINT_DTYPE = np.dtype([("xy", "<f8", 2), ("point_id", "<i8")])
#: Per image. They serve only to check the model.
_MAX_OBSERVATIONS = 500


class _ImageRecord(NamedTuple):
    name: str
    camera_id: int
    #: The world-to-camera quaternion, w first, and translation.
    pose: tuple[float, ...]
    keypoints_xy: np.ndarray
    point_ids: np.ndarray


def read_colmap(path: Path) -> Reconstruction:
    """Read the model to which `path`, any of its `.bin` or `.txt` files, belongs."""
    paths = tuple(path.with_stem(stem) for stem in ("images", "cameras", "points3D"))
    is_binary = path.suffix.lower() == ".bin"
    lenses = dict((_read_binary_cameras if is_binary else _read_text_cameras)(paths[1]))
    points = dict((_read_binary_points if is_binary else _read_text_points)(paths[2]))
    from scipy.spatial.transform import Rotation  # Every run imports this module; few need SciPy.

    cameras, observations = {}, {}
    for image in (_read_binary_images if is_binary else _read_text_images)(paths[0]):
        if image.camera_id not in lenses:
            raise FissuraError(
                f"{image.name} has camera {image.camera_id}, which is not in {paths[1].name}. "
                "Export the model again."
            )
        rotation = Rotation.from_quat(np.roll(image.pose[:4], -1)).as_matrix()
        center_xyz = -rotation.T @ image.pose[4:]
        cameras[image.name] = PosedCamera.from_arrays(lenses[image.camera_id], rotation, center_xyz)
        rows = np.flatnonzero(image.point_ids >= 0)
        rows = rows[:: len(rows) // _MAX_OBSERVATIONS + 1]
        if matched_rows := [row for row in rows if image.point_ids[row] in points]:
            points_xyz = np.array([points[point_id] for point_id in image.point_ids[matched_rows]])
            observations[image.name] = image.keypoints_xy[matched_rows] - 0.5, points_xyz
    points_xyz = np.array(list(points.values())).reshape(-1, 3)
    return Reconstruction(paths, cameras, points_xyz, observations=observations)


def _get_parameter_names(camera_id: int, model_name: str) -> list[str]:
    if model_name not in _PARAMETER_NAMES:
        raise FissuraError(
            f"camera {camera_id} has the lens model {model_name}; expected one of "
            f"{', '.join(_PARAMETER_NAMES)}. Run `colmap image_undistorter` and use its output."
        )
    return _PARAMETER_NAMES[model_name].split()


def _build_camera(size_wh: tuple[int, int], values: dict[str, float]) -> Camera:
    focal_xy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    radial = tuple(values[name] for name in ("k1", "k2", "k3") if name in values)
    if any(denominator := [values.get(name, 0) for name in ("k4", "k5", "k6")]):
        # A polynomial stands in for the rational function, out to beyond the image's corners.
        squares = np.linspace(0, 0.6 * np.hypot(*size_wh) / min(focal_xy), 200) ** 2
        powers = squares[:, None] ** np.arange(1, 9)
        factors = (1 + powers[:, :3] @ radial) / (1 + powers[:, :3] @ denominator)
        radial = tuple(np.linalg.lstsq(powers, factors - 1)[0])
    # The center of COLMAP's first pixel is (0.5, 0.5).
    principal_xy = values["cx"] - 0.5, values["cy"] - 0.5
    tangential = values.get("p1", 0), values.get("p2", 0)
    return Camera(size_wh, focal_xy, principal_xy, radial, tangential)


def _iter_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (line.strip() for line in file if not line.startswith("#"))


def _read_text_cameras(path: Path) -> Iterator[tuple[int, Camera]]:
    for line in filter(None, _iter_lines(path)):
        camera_id, model_name, width, height, *values = line.split()
        names = _get_parameter_names(int(camera_id), model_name)
        parameters = dict(zip(names, map(float, values), strict=True))
        yield int(camera_id), _build_camera((int(width), int(height)), parameters)


def _read_text_images(path: Path) -> Iterator[_ImageRecord]:
    lines = _iter_lines(path)
    for line in filter(None, lines):
        _, *pose, camera_id, name = line.split(maxsplit=9)
        # The second line of an image is empty if it has no keypoints.
        table = np.array(next(lines, "").split(), float).reshape(-1, 3)
        yield _ImageRecord(
            name, int(camera_id), tuple(map(float, pose)), table[:, :2], table[:, 2].astype(int)
        )


def _read_text_points(path: Path) -> Iterator[tuple[int, tuple[float, ...]]]:
    for line in filter(None, _iter_lines(path)):
        point_id, x, y, z = line.split(maxsplit=4)[:4]
        yield int(point_id), (float(x), float(y), float(z))


class _BinaryReader:
    """Reads little-endian fields in sequence; raises `struct.error` at the end of the file."""

    def __init__(self, path: Path) -> None:
        self.data, self.offset = path.read_bytes(), 0

    def read_fields(self, layout: str) -> tuple:
        values = struct.unpack_from(f"<{layout}", self.data, self.offset)
        self.offset += struct.calcsize(f"<{layout}")
        return values

    def read_count(self) -> int:
        if (count := self.read_fields("Q")[0]) > len(self.data):
            raise ValueError(f"a count of {count} in a file of {len(self.data)} bytes")
        return count


def _read_binary_cameras(path: Path) -> Iterator[tuple[int, Camera]]:
    reader = _BinaryReader(path)
    for _ in range(reader.read_count()):
        camera_id, model_id, width, height = reader.read_fields("IIQQ")
        model_name = _MODEL_NAMES[model_id] if model_id < len(_MODEL_NAMES) else f"{model_id}"
        names = _get_parameter_names(camera_id, model_name)
        parameters = dict(zip(names, reader.read_fields(f"{len(names)}d"), strict=True))
        yield camera_id, _build_camera((width, height), parameters)


def _read_binary_images(path: Path) -> Iterator[_ImageRecord]:
    reader = _BinaryReader(path)
    for _ in range(reader.read_count()):
        _, *pose, camera_id = reader.read_fields("I7dI")
        (name,) = reader.read_fields(f"{reader.data.index(0, reader.offset) - reader.offset}sx")
        (data,) = reader.read_fields(f"{reader.read_count() * _KEYPOINT_DTYPE.itemsize}s")
        table = np.frombuffer(data, _KEYPOINT_DTYPE)
        yield _ImageRecord(
            name.decode(errors="replace"), camera_id, tuple(pose), table["xy"], table["point_id"]
        )


def _read_binary_points(path: Path) -> Iterator[tuple[int, tuple[float, ...]]]:
    reader = _BinaryReader(path)
    for _ in range(reader.read_count()):
        point_id, x, y, z, track_length = reader.read_fields("Q3d11xQ")
        reader.offset += 8 * track_length
        yield point_id, (x, y, z)

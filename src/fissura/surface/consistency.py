"""Check by reprojection that photos, cameras and surface belong together.

Keypoints are matched between neighboring photos. Matches that violate the epipolar constraint
blame the cameras. Matches that obey it, but do not meet on the surface, blame the surface.
Photos that are too far apart for keypoints are compared by their texture on the surface.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from fissura.errors import FissuraError
from fissura.geometry.camera import PosedCamera
from fissura.surface.detection import KEYPOINT_IMAGE_PX
from fissura.surface.mesh import SurfaceMesh, normalize_rows
from fissura.surface.reconstruction import Reconstruction
from fissura.surface.views import PosedPhoto, cast_ray_grid, compute_footprints

_NEIGHBOR_COUNT = 2
_MAX_DISTANCE_RATIO = 0.8
_MIN_MATCHES = 20
#: In pixels of an image whose longer side is `KEYPOINT_IMAGE_PX`.
_MAX_EPIPOLAR_ERROR_PX, _MAX_TRANSFER_ERROR_PX = 2.5, 4.6
_MIN_SHARED_SAMPLES, _MIN_TEXTURE_LEVELS, _MIN_CORRELATION = 500, 20, 0.45
_MIN_VIEW_FRACTION, _MAX_DEPTH_ERROR = 0.9, 0.01
_FRAME_REMEDY = (
    "Export the mesh and the cameras from one project, in one coordinate system, without a shift."
)

Verdict = Literal["consistent", "wrong cameras", "wrong surface", "no matches", "undecided"]


@dataclass(frozen=True)
class ConsistencyReport:
    """The result of `check_photos`."""

    #: The indices of the photos that contradict their cameras or the surface.
    rejected_indices: frozenset[int]
    #: The median distance between matched keypoints after transfer through the surface, as a
    #: fraction of a photo's longer side; None if no two photos could be matched.
    transfer_error: float | None


def check_surface_in_view(mesh: SurfaceMesh, cameras: Sequence[PosedCamera], name: str) -> None:
    """Raise `FissuraError` if the surface called `name` is in view of almost none of `cameras`."""
    sample = cameras[:: len(cameras) // 30 + 1]
    if np.mean([len(cast_ray_grid(mesh, camera, 18)[0]) > 1 for camera in sample]) < 0.1:
        raise FissuraError(
            f"The cameras do not look at {name}: it is in another coordinate frame. {_FRAME_REMEDY}"
        )


def check_without_matches(
    mesh: SurfaceMesh, reconstruction: Reconstruction, view_fraction: float, name: str
) -> None:
    """Check the surface called `name` against the model alone, where no two photos match.

    `view_fraction` is the fraction of the photos whose cameras see the surface.

    Raises:
        FissuraError: If many cameras look past it, or the sparse points are not on it.
    """
    is_consistent = view_fraction >= _MIN_VIEW_FRACTION
    if len(points_xyz := reconstruction.points_xyz[:: len(reconstruction.points_xyz) // 2000 + 1]):
        centers_xyz = reconstruction.centers_xyz
        distances, nearest = KDTree(centers_xyz).query(points_xyz)
        rays = normalize_rows(points_xyz - centers_xyz[nearest])
        errors = np.abs(mesh.cast_rays(centers_xyz[nearest], rays)[0] / distances - 1)
        is_consistent = (errors < _MAX_DEPTH_ERROR).sum() > np.isfinite(errors).sum() / 4
    if not is_consistent:
        raise FissuraError(
            f"The reconstruction's points or cameras do not fit {name}: it is probably in another "
            f"coordinate frame. {_FRAME_REMEDY}"
        )


def check_photos(mesh: SurfaceMesh, photos: Sequence[PosedPhoto], name: str) -> ConsistencyReport:
    """Compare each photo with its neighbors, through the surface called `name`.

    Raises:
        FissuraError: Saying what disagrees, if most comparisons fail.
    """
    results = {
        pair: _compare_photos(mesh, photos[pair[0]], photos[pair[1]])
        for pair in _select_pairs(mesh, photos)
    }
    counts = Counter(verdict for verdict, _ in results.values())
    if counts["wrong surface"] > max(counts["consistent"], counts["wrong cameras"]):
        raise FissuraError(
            f"The photos agree with their cameras, but not with {name}: in "
            f"{counts['wrong surface']} of {len(results)} pairs, matching points do not meet "
            "on it. Give --mesh a mesh from the same project, in the same coordinate frame."
        )
    if counts["wrong cameras"] > counts["consistent"]:
        raise FissuraError(
            f"The photos do not agree with the reconstruction's cameras in "
            f"{counts['wrong cameras']} of {len(results)} pairs. Give the photos from which it was "
            "made, under the same names and neither cropped nor undistorted since."
        )
    # A lack of matches counts against a photo only where the others match readily.
    failures = {"wrong cameras", "wrong surface"}
    if counts["consistent"] > counts["no matches"]:
        failures.add("no matches")
    confirmed, suspected = (
        {index for pair, (verdict, _) in results.items() if verdict in verdicts for index in pair}
        for verdicts in ({"consistent"}, failures)
    )
    # Matching textures show that the error is small, and give no figure for it.
    errors = [
        np.nan_to_num(error) for verdict, error in results.values() if verdict == "consistent"
    ]
    return ConsistencyReport(
        frozenset(suspected - confirmed),
        float(np.median(errors)) / KEYPOINT_IMAGE_PX if errors else None,
    )


def _select_pairs(mesh: SurfaceMesh, photos: Sequence[PosedPhoto]) -> list[tuple[int, int]]:
    """Pair each photo with those that are nearest in both position and target."""
    if len(photos) < 2:
        return []
    centers_xyz = np.array([photo.camera.center_xyz for photo in photos])
    directions = np.array([photo.camera.axes[2] for photo in photos])
    distances = mesh.cast_rays(centers_xyz, directions)[0]
    distance = np.median(distances[distances > 0]) if (distances > 0).any() else 0
    keys = np.hstack([centers_xyz / 2, centers_xyz + distance * directions])
    neighbors = KDTree(keys).query(keys, min(_NEIGHBOR_COUNT + 1, len(photos)))[1].tolist()
    pairs = {(min(i, j), max(i, j)) for i, row in enumerate(neighbors) for j in row if i != j}
    return sorted(pairs)


def _match_keypoints(first: PosedPhoto, second: PosedPhoto) -> tuple[np.ndarray, np.ndarray]:
    pairs = []
    if min(len(photo.detections.descriptors) for photo in (first, second)) >= _MIN_MATCHES:
        matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
        matches = matcher.knnMatch(first.detections.descriptors, second.detections.descriptors, 2)
        pairs = [
            (best.queryIdx, best.trainIdx)
            for best, runner_up in matches
            if best.distance < _MAX_DISTANCE_RATIO * runner_up.distance
        ]
    rows = np.array(pairs, int).reshape(-1, 2)
    return first.detections.keypoints_xy[rows[:, 0]], second.detections.keypoints_xy[rows[:, 1]]


def compute_epipolar_errors(
    first: PosedCamera, second: PosedCamera, first_xy: np.ndarray, second_xy: np.ndarray
) -> np.ndarray:
    """Return the (N,) pixel distances of `second_xy` from the epipolar lines of `first_xy`."""
    baseline = np.subtract(second.center_xyz, first.center_xyz)
    plane_normals = normalize_rows(np.cross(baseline, first.compute_rays(first_xy)))
    sines = np.abs(np.vecdot(plane_normals, second.compute_rays(second_xy)))
    return sines * second.intrinsics.focal_px


def _compare_photos(
    mesh: SurfaceMesh, first: PosedPhoto, second: PosedPhoto
) -> tuple[Verdict, float]:
    """Return the verdict, and the median transfer error at `KEYPOINT_IMAGE_PX`."""
    first_xy, second_xy = _match_keypoints(first, second)
    unit_px = max(max(second.camera.intrinsics.size_wh) / KEYPOINT_IMAGE_PX, 1)
    errors_px = compute_epipolar_errors(first.camera, second.camera, first_xy, second_xy)
    is_inlier = errors_px < _MAX_EPIPOLAR_ERROR_PX * unit_px
    if len(first_xy) >= 2 * _MIN_MATCHES:
        # Without the cameras, as many matches as this agree on some relative pose.
        mask = cv2.findFundamentalMat(first_xy, second_xy, cv2.FM_RANSAC, 1.5 * unit_px)[1]
        if mask is not None and mask.sum() > max(2 * _MIN_MATCHES, 3 * is_inlier.sum()):
            return "wrong cameras", np.nan
    if is_inlier.sum() < _MIN_MATCHES:
        return _correlate_thumbnails(mesh, first, second), np.nan
    points_xyz = mesh.cast_pixels(first.camera, first_xy[is_inlier])[0]
    errors_px = np.linalg.norm(second.camera.project(points_xyz) - second_xy[is_inlier], axis=1)
    errors_px = errors_px[np.isfinite(errors_px)] / unit_px
    if len(errors_px) < _MIN_MATCHES / 2:
        return "undecided", np.nan
    error_px = float(np.median(errors_px))
    return "consistent" if error_px < _MAX_TRANSFER_ERROR_PX else "wrong surface", error_px


def _correlate_thumbnails(mesh: SurfaceMesh, first: PosedPhoto, second: PosedPhoto) -> Verdict:
    """Compare the photos' textures on the surface, which holds where keypoints do not match."""
    height, width = first.detections.thumbnail.shape
    pixel_px = first.camera.intrinsics.size_wh[0] / width
    grid_xy = (np.mgrid[0:width:3, 0:height:3].reshape(2, -1).T + 0.5) * pixel_px - 0.5
    points_xyz, normals = mesh.cast_pixels(first.camera, grid_xy)
    is_shared, values = np.ones(len(grid_xy), bool), []
    for photo in (first, second):
        points_xy, thumbnail = photo.camera.project(points_xyz), photo.detections.thumbnail
        is_shared &= photo.camera.is_in_frame(points_xy)
        is_shared &= compute_footprints(photo.camera, points_xyz, normals)[1] > 0.6
        zoom = thumbnail.shape[1] / photo.camera.intrinsics.size_wh[0]
        points_rc = (np.nan_to_num(points_xy[:, ::-1]) + 0.5) * zoom - 0.5
        values.append(map_coordinates(thumbnail, points_rc.T, float, order=1, mode="nearest"))
    shared = np.array(values)[:, is_shared]
    if is_shared.sum() < _MIN_SHARED_SAMPLES or shared.std(axis=1).min() < _MIN_TEXTURE_LEVELS:
        return "undecided"
    correlation = np.corrcoef(shared)[0, 1]
    if correlation > _MIN_CORRELATION:
        return "consistent"
    return "no matches" if correlation < _MIN_CORRELATION / 3 else "undecided"

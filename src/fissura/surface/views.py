"""Photos with their cameras, and which points of the surface each of them sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fissura.errors import PhotoError
from fissura.geometry.camera import PosedCamera
from fissura.media.metadata import ORIENTATION_MATRICES
from fissura.surface.detection import PhotoDetections, PhotoProperties
from fissura.surface.mesh import SurfaceMesh, normalize_rows

#: A view at more than 70 degrees from the normal is grazing, and is left out.
MIN_INCIDENCE_COSINE = 0.34
#: The surface is sampled by this many rays along a photo's longer side.
_RAYS_PER_SIDE = 56
#: Unrollings are traced at this fraction of a photo's longer side.
_STEP_FRACTION = 1 / 32
#: A point is hidden if the surface is hit this many pixel footprints before it.
_OCCLUSION_TOLERANCE_PX = 6
_OFF_SURFACE_STRIDE = 4


@dataclass(frozen=True, eq=False)
class PosedPhoto:
    """A photo whose `camera` describes its upright pixels."""

    source: str
    path: Path
    camera: PosedCamera
    detections: PhotoDetections
    duplicates: tuple[str, ...] = ()

    @property
    def is_assessable(self) -> bool:
        """Whether the photo is good enough to confirm or contradict a crack."""
        return self.detections.summary.quality.status != "not assessable"


class Observations(NamedTuple):
    """The K points that one photo sees, neither hidden nor at a grazing angle."""

    photo_index: int
    rows: np.ndarray
    points_xy: np.ndarray
    #: (K,): the length of surface that a pixel covers, in its more foreshortened direction.
    footprints: np.ndarray


def adapt_camera(camera: PosedCamera, summary: PhotoProperties) -> PosedCamera:
    """Return `camera`, which describes stored pixels, for the upright and perhaps resized photo.

    Raises:
        PhotoError: If the aspect ratios differ, as after a crop.
    """
    lens, axes, (width, height) = camera.intrinsics, camera.axes, summary.size_wh
    if summary.orientation in ORIENTATION_MATRICES:
        matrix = np.array(ORIENTATION_MATRICES[summary.orientation])
        rotated = lens.reorient(matrix)
        # Otherwise the reconstruction was made from pixels that were already upright.
        if (rotated.size_wh[0] >= rotated.size_wh[1]) == (width >= height):
            lens, axes = rotated, np.vstack([matrix @ axes[:2], axes[2]])
    if abs(lens.size_wh[1] * width / lens.size_wh[0] - height) > 1.5:
        raise PhotoError(
            f"is {width} x {height} px, but its camera is for {lens.size_wh[0]:g} x "
            f"{lens.size_wh[1]:g} px: it was cropped or rotated after the reconstruction"
        )
    return PosedCamera.from_arrays(lens.resize((width, height)), axes, np.array(camera.center_xyz))


def estimate_up(cameras: Sequence[PosedCamera]) -> np.ndarray:
    """Return the (3,) vertical of upright photos taken without roll: normal to their x axes."""
    axes = np.array([camera.axes for camera in cameras])
    mean_up_xyz = normalize_rows(-axes[:, 1].mean(axis=0) + 1e-6 * axes[0, 1])
    # Parallel cameras leave the pitch free, so the prior decides it.
    scatter = axes[:, 0].T @ axes[:, 0] / len(axes) - 0.02 * np.outer(mean_up_xyz, mean_up_xyz)
    up_xyz = np.linalg.eigh(scatter)[1][:, 0]
    return up_xyz if up_xyz @ mean_up_xyz > 0 else -up_xyz


def compute_footprints(
    camera: PosedCamera, points_xyz: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) size of a pixel facing the camera, and the (N,) cosines of incidence."""
    offsets = np.array(camera.center_xyz) - points_xyz
    depths = -offsets @ camera.axes[2]
    return depths / camera.intrinsics.focal_px, np.vecdot(normalize_rows(offsets), normals)


def cast_ray_grid(
    mesh: SurfaceMesh, camera: PosedCamera, rays_per_side: int = _RAYS_PER_SIDE
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 3) points and normals that a regular grid of pixels hits, without grazing."""
    size_wh = camera.intrinsics.size_wh
    axes = (
        np.linspace(0, side - 1, round(rays_per_side * side / max(size_wh))) for side in size_wh
    )
    points_xyz, normals = mesh.cast_pixels(camera, np.stack(np.meshgrid(*axes), -1).reshape(-1, 2))
    is_clear = compute_footprints(camera, points_xyz, normals)[1] > MIN_INCIDENCE_COSINE
    return points_xyz[is_clear], normals[is_clear]


def is_surface_in_view(mesh: SurfaceMesh, camera: PosedCamera) -> bool:
    """Return whether the camera sees any of the surface, not at a grazing angle."""
    return any(len(cast_ray_grid(mesh, camera, count)[0]) for count in (7, _RAYS_PER_SIDE))


class Scene:
    """A mesh with the photos that show it, and a sample of the surface that they see.

    Attributes:
        points_xyz: (N, 3) evenly spaced points, with (N, 3) `normals` that face the cameras.
        pixel_sizes: (N,), the finest pixel size at which each point is seen.
        step: Twice the spacing of the points.
    """

    def __init__(self, mesh: SurfaceMesh, photos: Sequence[PosedPhoto], up_xyz: np.ndarray) -> None:
        self.mesh, self.photos, self.up_xyz = mesh, photos, up_xyz
        # For each photo: the center and radius of what it sees; NaN if it sees nothing.
        self._bounding_spheres = np.full((len(photos), 4), np.nan)
        tables, spans = [], []
        for index, photo in enumerate(photos):
            points_xyz, normals = cast_ray_grid(mesh, photo.camera)
            if len(points_xyz):
                sizes = compute_footprints(photo.camera, points_xyz, normals)[0]
                tables.append(np.column_stack([points_xyz, normals, sizes]))
                spans.append(np.median(sizes) * max(photo.camera.intrinsics.size_wh))
                center_xyz = (points_xyz.min(axis=0) + points_xyz.max(axis=0)) / 2
                radius = np.linalg.norm(points_xyz - center_xyz, axis=1).max() + 0.1 * spans[-1]
                self._bounding_spheres[index] = *center_xyz, radius
        self.step = float(np.median(spans)) * _STEP_FRACTION
        table = np.vstack(tables)
        table = table[np.argsort(table[:, 6], kind="stable")]
        voxels = ((table[:, :3] - table[:, :3].min(axis=0)) // (self.step / 2)).astype(np.int64)
        table = table[np.unique(voxels @ (1 << 42, 1 << 21, 1), return_index=True)[1]]
        self.points_xyz, self.normals, self.pixel_sizes = table[:, :3], table[:, 3:6], table[:, 6]

    def iter_observations(
        self, points_xyz: np.ndarray, normals: np.ndarray
    ) -> Iterator[Observations]:
        """Yield, for each photo that sees any, its view of (N, 3) surface points and normals."""
        if not len(points_xyz):
            return
        tree = KDTree(points_xyz, balanced_tree=False)
        centers_xyz, radii = self._bounding_spheres[:, :3], self._bounding_spheres[:, 3]
        gaps = np.linalg.norm(centers_xyz - centers_xyz.clip(tree.mins, tree.maxes), axis=1)
        for index in np.flatnonzero(gaps < radii).tolist():
            camera = self.photos[index].camera
            rows = np.array(tree.query_ball_point(centers_xyz[index], radii[index]), int)
            sizes, cosines = compute_footprints(camera, points_xyz[rows], normals[rows])
            is_facing = cosines > MIN_INCIDENCE_COSINE
            rows, sizes, cosines = rows[is_facing], sizes[is_facing], cosines[is_facing]
            points_xy = camera.project(points_xyz[rows])
            kept = np.flatnonzero(camera.is_in_frame(points_xy))
            footprints = sizes[kept] / cosines[kept]
            offsets = points_xyz[rows[kept]] - camera.center_xyz
            hits = self.mesh.cast_rays(np.array(camera.center_xyz), normalize_rows(offsets))[0]
            clearances = np.linalg.norm(offsets, axis=1) - _OCCLUSION_TOLERANCE_PX * footprints
            if (is_visible := ~(hits < clearances)).any():
                kept = kept[is_visible]
                yield Observations(index, rows[kept], points_xy[kept], footprints[is_visible])

    def count_points_off_surface(self) -> np.ndarray:
        """Return (V, 2): how many sampled crack points of each photo miss the mesh, of how many."""
        counts = np.zeros((len(self.photos), 2), int)
        for index, photo in enumerate(self.photos):
            camera, lines = photo.camera, photo.detections
            is_accepted = lines.is_accepted[lines.crack_indices].repeat(lines.point_counts)
            rays = camera.compute_rays(lines.points_xy[is_accepted][::_OFF_SURFACE_STRIDE])
            distances = self.mesh.cast_rays(np.array(camera.center_xyz), rays)[0]
            counts[index] = np.isnan(distances).sum(), len(rays)
        return counts

    def estimate_unseen_fraction(self) -> float:
        """Return the fraction of the mesh's area that no assessable photo sees."""
        points_xyz, normals = self.mesh.sample_points(2000)
        is_seen = np.zeros(2 * len(points_xyz), bool)
        both_sides = np.vstack([points_xyz, points_xyz]), np.vstack([normals, -normals])
        for observations in self.iter_observations(*both_sides):
            is_seen[observations.rows] |= self.photos[observations.photo_index].is_assessable
        return 1 - float(is_seen.reshape(2, -1).any(axis=0).mean())

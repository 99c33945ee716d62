"""Render an elevation from the photos: each part from the photo that shows it best."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import cv2
import numpy as np

from fissura.media.prefetch import prefetch_photos
from fissura.surface.layout import ElevationPage
from fissura.surface.unrolling import MAX_OFFSET_STEPS
from fissura.surface.views import Scene

#: The surface is located at every this many pixels, and interpolated in between.
GRID_STEP_PX = 16
NO_PHOTO = -1
_BLOCK_NODES = 32
#: A face that is steeper than this cosine against the unrolling belongs to another elevation.
_MIN_FACE_COSINE = 0.3


@dataclass(frozen=True, eq=False)
class ElevationGrid:
    """The surface at (R, C) nodes of a page, `GRID_STEP_PX` apart."""

    #: (R, C, 3). Where the mesh is absent, they lie on the unrolling.
    points_xyz: np.ndarray
    normals: np.ndarray
    #: (R, C) bool: whether the mesh is there, within the page's core.
    is_expected: np.ndarray
    #: (R, C): the best photo or `NO_PHOTO`, and its footprint.
    photo_indices: np.ndarray
    footprints: np.ndarray


def locate_grid(scene: Scene, page: ElevationPage) -> ElevationGrid:
    """Project the page's grid onto the mesh, and choose a photo for each node."""
    origin_uv, size_hw = page.compute_extent()
    shape = tuple((side - 1) // GRID_STEP_PX + 2 for side in size_hw)
    nodes_xy = np.indices(shape)[::-1].reshape(2, -1).T * GRID_STEP_PX
    nodes_uv = origin_uv + nodes_xy * page.pixel_size
    points_xyz, normals = page.unrolling.to_surface(nodes_uv)
    max_offset = MAX_OFFSET_STEPS * scene.step
    distances, face_normals = scene.mesh.cast_rays(points_xyz + max_offset * normals, -normals)
    is_hit = (distances < 2 * max_offset) & (np.vecdot(face_normals, normals) > _MIN_FACE_COSINE)
    points_xyz[is_hit] += (max_offset - distances[is_hit, None]) * normals[is_hit]

    photo_indices, costs = np.full(len(nodes_xy), NO_PHOTO), np.full(len(nodes_xy), np.inf)
    footprints, hit_rows = np.zeros(len(nodes_xy)), np.flatnonzero(is_hit)
    for view in scene.iter_observations(points_xyz[is_hit], normals[is_hit]):
        photo, rows = scene.photos[view.photo_index], hit_rows[view.rows]
        is_inside = photo.camera.is_in_frame(view.points_xy, GRID_STEP_PX)
        cost = view.footprints * np.where(is_inside, 1, 3) * (1 if photo.is_assessable else 100)
        is_better = cost < costs[rows]
        rows = rows[is_better]
        photo_indices[rows], costs[rows] = view.photo_index, cost[is_better]
        footprints[rows] = view.footprints[is_better]
    is_in_core = ((nodes_uv >= page.core_uv[0]) & (nodes_uv <= page.core_uv[1])).all(axis=1)
    return ElevationGrid(
        points_xyz.reshape(*shape, 3),
        normals.reshape(*shape, 3),
        *(values.reshape(shape) for values in (is_hit & is_in_core, photo_indices, footprints)),
    )


def render_elevation(
    scene: Scene, grid: ElevationGrid, size_hw: tuple[int, int], spool: IO[bytes]
) -> np.ndarray:
    """Return the page as (H, W, 3) uint8 RGB, black where unseen, mapped to the file `spool`."""
    rgb = np.memmap(spool, np.uint8, "w+", shape=(*size_hw, 3))
    indices = np.unique(grid.photo_indices[grid.photo_indices != NO_PHOTO]).tolist()
    photos, to_nodes = [scene.photos[index] for index in indices], np.eye(2, 3) / GRID_STEP_PX
    futures = prefetch_photos([photo.path for photo in photos])
    for index, photo, future in zip(indices, photos, futures, strict=True):
        is_owned = grid.photo_indices == index
        for top, left, bottom, right in _iter_owned_boxes(is_owned):
            nodes = np.s_[top : bottom + 1, left : right + 1]
            block = rgb[
                top * GRID_STEP_PX : bottom * GRID_STEP_PX,
                left * GRID_STEP_PX : right * GRID_STEP_PX,
            ]
            if not block.size:
                continue
            nodes_xyz, size_wh = grid.points_xyz[nodes], block.shape[1::-1]
            nodes_xy = np.nan_to_num(photo.camera.project(nodes_xyz.reshape(-1, 3)))
            nodes_xy = nodes_xy.reshape(*nodes_xyz.shape[:2], 2).astype(np.float32)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            map_x, map_y = (
                cv2.warpAffine(values, to_nodes, size_wh, flags=flags)
                for values in cv2.split(nodes_xy)
            )
            mask = is_owned[nodes].view(np.uint8).repeat(GRID_STEP_PX, 1).repeat(GRID_STEP_PX, 0)
            mask = mask[GRID_STEP_PX // 2 :, GRID_STEP_PX // 2 :][: size_wh[1], : size_wh[0]]
            pixels = cv2.remap(
                future.result(), map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            )
            cv2.copyTo(pixels, mask, block)
    return rgb


def _iter_owned_boxes(is_owned: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Yield the top, left, bottom and right nodes of small boxes that cover the True nodes."""
    # A node owns the pixels nearest to it, which lie in the four cells around it.
    has_cell = is_owned[:-1] | is_owned[1:]
    rows, columns = np.nonzero(has_cell[:, :-1] | has_cell[:, 1:])
    keys = rows // _BLOCK_NODES * is_owned.shape[1] + columns // _BLOCK_NODES
    for key in np.unique(keys):
        box_rows, box_columns = rows[keys == key], columns[keys == key]
        yield box_rows.min(), box_columns.min(), box_rows.max() + 1, box_columns.max() + 1

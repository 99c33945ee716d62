"""One visit's survey, with its images at the best resolution that is still available."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from fissura.errors import FissuraError
from fissura.geometry.homography import build_window_transform, compute_local_scale, project_points
from fissura.measure.crack_arrays import concatenate_points
from fissura.media.orthomosaic.nodata import find_nodata_regions
from fissura.media.raster import ArrayRaster, Raster
from fissura.results import Inspection
from fissura.survey.previews import OVERVIEW, decode_jpeg
from fissura.survey.store import StoredPhoto, Survey

_CACHED_IMAGE_COUNT = 6
#: JPEG and resampling darken the surface up to this distance from a map's no-data region.
_NODATA_MARGIN_PX = 4


@dataclass(frozen=True)
class TracedPointIndex:
    """The centerline points of all accepted, doubtful and rejected cracks of an image.

    The arrays have one extra row, which is the index that a failed search returns.
    """

    tree: KDTree
    width_px: np.ndarray
    body_px: np.ndarray
    #: 0 for a doubtful or rejected crack.
    crack_id: np.ndarray


@dataclass(frozen=True, eq=False)
class EpochImage:
    """The results and pixels of one photo, map or orthomosaic."""

    inspection: Inspection
    raster: Raster
    #: Of `raster` relative to the image: over 1 if only the stored overview is left.
    downscale_factor: int = 1

    @cached_property
    def traced_points(self) -> TracedPointIndex:
        inspection = self.inspection
        cracks = [*inspection.cracks, *inspection.doubtful, *inspection.rejected]
        branches = [branch for crack in cracks for branch in crack.branches]
        points = [concatenate_points(crack) for crack in cracks]
        ids = [crack.crack_id for crack in inspection.cracks]
        ids += [0] * (len(cracks) - len(ids) + 1)
        return TracedPointIndex(
            KDTree(np.vstack([np.empty((0, 2)), *points])),
            np.hstack([*(branch.width_px for branch in branches), [np.nan]]),
            np.hstack([*(branch.body_px for branch in branches), [np.nan]]),
            np.repeat(ids, [*map(len, points), 1]),
        )

    def warp_window(
        self, to_image: np.ndarray, size_wh: np.ndarray, *, gray: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Resample a window, given the (3, 3) homography from its pixels to the image's.

        Returns uint8 RGB or grayscale pixels, and the (H, W) bool mask of those with data.
        """
        width, height = size_wh.tolist()
        to_raster = np.linalg.inv(build_window_transform(self.downscale_factor)) @ to_image
        zoom = compute_local_scale(to_raster, size_wh / 2)
        factor = 1 << max(int(zoom).bit_length() - 1, 0)
        corners_xy = project_points(
            to_raster, np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]) * size_wh
        )
        low_xy, high_xy = (
            xy.clip(0, self.raster.size_hw[::-1]).astype(int)
            for xy in (corners_xy.min(axis=0) - 4 * factor, corners_xy.max(axis=0) + 4 * factor)
        )
        low_xy -= low_xy % factor
        source_wh = high_xy - low_xy
        # Near a homography's horizon, a small window would read the whole image.
        if source_wh.min() <= 0 or source_wh.max() >= 8 * factor * max(size_wh):
            shape = (height, width) if gray else (height, width, 3)
            return np.zeros(shape, np.uint8), np.zeros((height, width), bool)
        pixels = self.raster.read((*low_xy.tolist(), *source_wh.tolist()), factor)
        valid = np.ones(pixels.shape[:2], np.uint8)
        if self.inspection.kind != "photo":
            nodata = find_nodata_regions(pixels, 0, lossy=True).view(np.uint8)
            valid[cv2.dilate(nodata, np.ones((2 * _NODATA_MARGIN_PX + 1,) * 2, np.uint8)) > 0] = 0
        if gray:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if zoom > 1.2 * factor:
            pixels = cv2.GaussianBlur(pixels, (0, 0), 0.45 * ((zoom / factor) ** 2 - 1) ** 0.5)
        matrix = np.linalg.inv(build_window_transform(factor, low_xy)) @ to_raster
        inverse, size = cv2.WARP_INVERSE_MAP, (width, height)
        return (
            cv2.warpPerspective(
                pixels, matrix, size, None, inverse | cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
            ),
            cv2.warpPerspective(valid, matrix, size, None, inverse | cv2.INTER_NEAREST) > 0,
        )


class ImageRef(NamedTuple):
    """A hashable reference to one image of one visit."""

    epoch: "SurveyEpoch"
    photo_id: int

    def get_photo(self) -> StoredPhoto:
        """Return the image's stored results, with their edits."""
        return self.epoch.get_photo(self.photo_id)

    def get_image(self) -> EpochImage:
        """Return the image at full resolution or, if its file is gone, its overview."""
        return self.epoch.get_image(self.photo_id)


class SurveyEpoch:
    """Cached read access to the images of one survey."""

    def __init__(self, survey: Survey) -> None:
        ranks = survey.list_ranks("name")
        if not ranks:
            raise FissuraError(
                f"The survey in {survey.directory} has no images. Run `fissura inspect` into it."
            )
        self.survey = survey
        self.get_photo = lru_cache(4 * _CACHED_IMAGE_COUNT)(survey.read_photo)
        self.get_image = lru_cache(_CACHED_IMAGE_COUNT)(self._load_image)
        self.sources = {rank.photo_id: rank.source for rank in ranks}
        #: The images whose files are gone or changed.
        self.missing_original_ids: set[int] = set()
        #: The images that are not assessable and have no crack that a person has reviewed.
        self.unassessable_ids = {
            rank.photo_id
            for rank in ranks
            if rank.status == "not assessable"
            and not any(crack.review for crack in self.get_photo(rank.photo_id).inspection.cracks)
        }
        #: The images that take part in a comparison, in natural order of their names.
        self.images = [
            ImageRef(self, photo_id)
            for photo_id in self.sources
            if photo_id not in self.unassessable_ids
        ]

    def get_matching_image(self, photo_id: int) -> EpochImage:
        """Return enough pixels for pairing: a photo's overview, or all of a larger image."""
        if self.get_photo(photo_id).inspection.kind == "photo":
            return self.load_overview(photo_id)
        return self.get_image(photo_id)

    def _load_image(self, photo_id: int) -> EpochImage:
        try:
            raster = self.survey.open_raster(photo_id)
        except FissuraError:
            self.missing_original_ids.add(photo_id)
            return self.load_overview(photo_id)
        return EpochImage(self.get_photo(photo_id).inspection, raster)

    def load_overview(self, photo_id: int) -> EpochImage:
        """Return the stored overview of an image, which needs no original file."""
        inspection = self.get_photo(photo_id).inspection
        preview = self.survey.read_previews(photo_id).get(OVERVIEW)
        rgb = decode_jpeg(preview.jpeg) if preview else np.zeros((1, 1, 3), np.uint8)
        downscale_factor = round(max(inspection.size_hw) / max(rgb.shape[:2]))
        return EpochImage(inspection, ArrayRaster(rgb), downscale_factor)

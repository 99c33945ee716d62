"""Find and measure the lines in one original photo, in its pixels, and store the result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from pydantic import TypeAdapter

from fissura.filesystem import atomic_write
from fissura.geometry.homography import compute_resize_transform, project_points
from fissura.measure.cracks import measure_lines
from fissura.measure.quality import assess_image_quality
from fissura.measure.scale import ScaleOptions, find_scale
from fissura.measure.width.samples import WidthSamples
from fissura.media.metadata import read_metadata
from fissura.media.photos import read_photo
from fissura.pipeline.inspector import Inspector, mask_out_regions
from fissura.registration import extract_features
from fissura.registration.features import downscale_to_max_side
from fissura.results import Quality, Scale

#: Keypoints, for checking the reconstruction, are found at this size.
KEYPOINT_IMAGE_PX = 768
_MAX_KEYPOINTS, _THUMBNAIL_PX = 800, 200


@dataclass(frozen=True)
class PhotoProperties:
    """What is known about a photo apart from its lines."""

    #: Of the upright photo.
    size_wh: tuple[int, int]
    #: EXIF's orientation code; None if the stored pixels are upright.
    orientation: int | None
    quality: Quality
    #: The photo's own scale, from the user's options, a marker sheet or a laser range.
    scale: Scale | None
    scale_problem: str | None
    gps: tuple[float, float] | None
    taken_at: str | None


_SUMMARY_ADAPTER = TypeAdapter(PhotoProperties)


@dataclass(frozen=True, eq=False)
class PhotoDetections:
    """The measured lines of one photo: N points on S polylines, which form C cracks."""

    summary: PhotoProperties
    #: (N, 2) float32, and (7, N) float32 in the order of the fields of `WidthSamples`.
    points_xy: np.ndarray
    samples: np.ndarray
    #: (S,): each polyline's number of points, and the index of its crack.
    point_counts: np.ndarray
    crack_indices: np.ndarray
    #: (C,): False for a doubtful candidate; and the verifier's confidence.
    is_accepted: np.ndarray
    confidences: np.ndarray
    #: (K, 2) ORB keypoints and their (K, 32) uint8 descriptors.
    keypoints_xy: np.ndarray
    descriptors: np.ndarray
    #: (h, w) uint8: the local contrast of a downscaled copy.
    thumbnail: np.ndarray
    #: (M, 2): the outline of a marker sheet in view; empty without one.
    marker_outline_xy: np.ndarray

    def save(self, path: Path) -> None:
        """Write a NumPy archive, atomically."""
        summary_json = np.array(_SUMMARY_ADAPTER.dump_json(self.summary))
        arrays: dict[str, Any] = vars(self) | {"summary": summary_json}
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path) as archive:
            arrays = dict(archive)
        return cls(_SUMMARY_ADAPTER.validate_json(arrays.pop("summary").item()), **arrays)


def detect_lines(inspector: Inspector, path: Path, options: ScaleOptions) -> PhotoDetections:
    """Run the pipeline and the width reader on a photo file.

    Raises:
        PhotoError: If the file cannot be read.
    """
    rgb, metadata = read_photo(path), read_metadata(path)
    scale_result = find_scale(rgb, metadata, options)
    accepted, doubtful = inspector.pipeline.extract_skeletons(
        rgb, lambda maps: mask_out_regions(scale_result.ignore_xy, maps)
    )
    skeletons = accepted + doubtful
    points_xy, counts = np.empty((0, 2)), np.empty(0, int)
    samples = np.empty((len(WidthSamples._fields), 0))
    if segments := [segment for skeleton in skeletons for segment in skeleton.segments]:
        lines = measure_lines(rgb, segments)
        points_xy, counts, samples = (
            lines.points_xy,
            lines.polylines.counts,
            np.array(lines.samples),
        )
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    small = downscale_to_max_side(gray, KEYPOINT_IMAGE_PX)
    features = extract_features(small, max_keypoints=_MAX_KEYPOINTS)
    to_photo = compute_resize_transform(small.shape, gray.shape)
    keypoints_xy, descriptors = features.orb_keypoints
    summary = PhotoProperties(
        (rgb.shape[1], rgb.shape[0]),
        metadata.orientation,
        assess_image_quality(rgb),
        scale_result.scale,
        scale_result.problem,
        metadata.gps,
        metadata.taken_at,
    )
    return PhotoDetections(
        summary,
        points_xy.astype(np.float32),
        samples.astype(np.float32),
        counts,
        np.arange(len(skeletons)).repeat([len(skeleton.segments) for skeleton in skeletons]),
        np.arange(len(skeletons)) < len(accepted),
        np.array([skeleton.confidence for skeleton in skeletons]),
        project_points(to_photo, keypoints_xy).astype(np.float32),
        np.packbits(descriptors > 0, axis=1),
        extract_features(small, working_px=_THUMBNAIL_PX).texture,
        next(iter(scale_result.ignore_xy), np.empty((0, 2))),
    )

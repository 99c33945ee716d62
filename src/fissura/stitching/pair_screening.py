"""Rule out pairs of unrelated photos from thumbnail keypoints, before any costly alignment."""

from dataclasses import dataclass

import cv2
import numpy as np

from fissura.registration import extract_features

#: All three are looser than in `align_images`, which makes the decision. Unrelated photos give up
#: to 3 inliers by chance.
_MAX_DISTANCE_RATIO, _TOLERANCE_PX, _MIN_INLIER_COUNT = 0.85, 5.0, 5
#: With fewer keypoints than the minimum, a lack of matches is no evidence.
_MIN_KEYPOINT_COUNT, _MAX_KEYPOINT_COUNT = 40, 600
#: A thumbnail has half the photo's side, within these limits.
_MIN_THUMBNAIL_PX, _MAX_THUMBNAIL_PX = 280, 500
#: The components of a RootSIFT descriptor stay below 0.5.
_QUANTIZATION_SCALE = 510


@dataclass(frozen=True, eq=False)
class CompactKeypoints:
    """The SIFT keypoints of a photo's thumbnail in about 80 kB, so that all can be kept."""

    #: (N, 2) float32, in pixels of the thumbnail.
    points_xy: np.ndarray
    #: (N, 128) uint8.
    descriptors: np.ndarray

    @classmethod
    def from_image(cls, rgb: np.ndarray, valid: np.ndarray) -> "CompactKeypoints":
        """Detect keypoints in (H, W, 3) uint8 `rgb`, where the mask `valid` of any size is set."""
        side_px = min(max(max(rgb.shape[:2]) // 2, _MIN_THUMBNAIL_PX), _MAX_THUMBNAIL_PX)
        # Contrast is normalized after downscaling: a downscaled texture misses a tenth of overlaps.
        points_xy, descriptors = extract_features(
            rgb, valid, working_px=side_px, max_keypoints=_MAX_KEYPOINT_COUNT
        ).sift_keypoints
        quantized = np.rint(descriptors * _QUANTIZATION_SCALE).clip(0, 255)
        return cls(points_xy, quantized.astype(np.uint8))

    def decode_descriptors(self) -> np.ndarray:
        """Return (N, 128) float32 unit vectors."""
        descriptors = self.descriptors.astype(np.float32)
        descriptors /= np.sqrt(np.einsum("nk,nk->n", descriptors, descriptors)).clip(1)[:, None]
        return descriptors


def may_overlap(first: CompactKeypoints, second: CompactKeypoints) -> bool:
    """Return False only if both photos have many keypoints and no similarity relates any part."""
    if min(len(first.points_xy), len(second.points_xy)) < _MIN_KEYPOINT_COUNT:
        return True
    cosines = first.decode_descriptors() @ second.decode_descriptors().T
    rows, nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
    best = cosines[rows, nearest]
    cosines[rows, nearest] = -1
    rows = rows[1 - best <= _MAX_DISTANCE_RATIO**2 * (1 - cosines.max(axis=1))]
    # Keep the best of several matches to one point, which RANSAC would fit by a collapse.
    rows = rows[np.argsort(-best[rows], kind="stable")]
    rows = rows[np.unique(second.points_xy[nearest[rows]], axis=0, return_index=True)[1]]
    if len(rows) < _MIN_INLIER_COUNT:
        return False
    _, is_inlier = cv2.estimateAffinePartial2D(
        first.points_xy[rows], second.points_xy[nearest[rows]], ransacReprojThreshold=_TOLERANCE_PX
    )
    return bool(is_inlier.sum() >= _MIN_INLIER_COUNT)

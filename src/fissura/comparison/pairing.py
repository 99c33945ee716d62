"""Image retrieval and registration: find which images of two visits show the same surface.

An image is one view, or several if it is a large map. An index of the earlier SIFT descriptors
gives each later view a few candidates, and only those are aligned, so the work is linear in the
number of images. A first pass at low resolution pairs most views; only the rest pay for a second
pass over an image pyramid.
"""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from fissura.comparison.epoch import ImageRef
from fissura.geometry.homography import (
    build_translation,
    build_window_transform,
    is_inside_image,
    project_points,
)
from fissura.measure.crack_arrays import concatenate_points
from fissura.media.raster import downscale_by_factor
from fissura.registration import Alignment, ImageFeatures, align_images, extract_features

#: Wraps an iterable, given its description and length.
ProgressCallback = Callable[[Iterable[Any], str, int], Iterable[Any]]

_COARSE_PX, _WORKING_PX, _MAX_VIEW_PX = 512, 1024, 4096
#: The spacing of a map's views, as a fraction of their side.
_VIEW_STRIDE = 0.8
#: The number of a descriptor's principal components that the index keeps.
_COMPONENT_COUNT = 32
#: At most this many of a view's keypoints vote, each for this many neighbors.
_MAX_VOTER_COUNT, _NEIGHBOR_COUNT = 700, 6
_PYRAMID_FACTORS, _MIN_SIDE_PX = (1, 2, 4), 64
#: Limits on the candidates that a view tries, and on those that fail to align.
_MAX_CANDIDATE_COUNT, _MAX_FAILURE_COUNT = 20, 3
#: A candidate with less than this fraction of an aligned candidate's votes has them by chance.
_MIN_VOTE_RATIO = 0.01
#: Lower than the default, since light and parts of the surface change between visits.
_MIN_AGREEMENT = 0.35
#: A view enters the second pass if its pairings show less than this fraction of its cracks.
_MIN_CRACK_COVERAGE = 0.5


def no_progress(steps: Iterable[Any], _description: str, _total: int) -> Iterable[Any]:
    """Return `steps` unchanged: the `ProgressCallback` that shows nothing."""
    return steps


@dataclass(frozen=True, eq=False)
class ImagePairing:
    """The registration of an image to `other`: one alignment for each pair of their views."""

    other: ImageRef
    alignments: tuple[Alignment, ...]

    def invert_pairing(self, image: ImageRef) -> "ImagePairing":
        """Return the registration of `other` to `image`, the image that this one belongs to."""
        return ImagePairing(image, tuple(map(_invert_alignment, self.alignments)))

    @cached_property
    def _correspondences(self) -> tuple[KDTree, np.ndarray]:
        points = [alignment.first_xy for alignment in self.alignments]
        return KDTree(np.vstack(points)), np.repeat(np.arange(len(points)), list(map(len, points)))

    @property
    def support(self) -> int:
        """The number of point correspondences."""
        return len(self._correspondences[1])

    def get_local_homography(self, point_xy: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Return the homography at a point and its RMS error; None far from any correspondence."""
        tree, alignment_indices = self._correspondences
        distance, nearest = tree.query(point_xy)
        alignment = self.alignments[alignment_indices[nearest]]
        if distance > max(float(np.ptp(alignment.first_xy, axis=0).max()), _WORKING_PX):
            return None
        # Lens distortion and relief leave residuals, which the nearest correspondences correct.
        rows = np.argsort(np.hypot(*(alignment.first_xy - point_xy).T))[:5]
        predicted_xy = project_points(alignment.homography, alignment.first_xy[rows])
        shift_xy = np.median(alignment.second_xy[rows] - predicted_xy, axis=0)
        return build_translation(shift_xy) @ alignment.homography, alignment.error_px


def build_alignment(
    homography: np.ndarray, first_xy: np.ndarray, second_xy: np.ndarray, agreement: float
) -> Alignment:
    """Return an `Alignment` with the RMS reprojection error of its (N, 2) correspondences."""
    errors_xy = project_points(homography, first_xy) - second_xy
    error_px = float(np.sqrt((errors_xy**2).sum(axis=1).mean()))
    return Alignment(homography, first_xy, second_xy, error_px, agreement)


def _invert_alignment(alignment: Alignment) -> Alignment:
    inverse = np.linalg.inv(alignment.homography)
    return build_alignment(inverse, alignment.second_xy, alignment.first_xy, alignment.agreement)


class _View(NamedTuple):
    """A window of an image that is matched as a unit."""

    image: ImageRef
    origin_xy: tuple[int, int]
    size_wh: tuple[int, int]


class _PyramidLevel(NamedTuple):
    to_image: np.ndarray
    features: ImageFeatures


def find_pairings(
    old_images: Sequence[ImageRef], new_images: Sequence[ImageRef], track: ProgressCallback
) -> dict[ImageRef, list[ImagePairing]]:
    """Return each new image's pairings with old images, the best supported first.

    An image in both sequences is not paired with itself.
    """
    old_views, new_views = (
        [view for image in images for view in _plan_views(image)]
        for images in (old_images, new_images)
    )
    matcher = _ViewMatcher(track)
    matcher.match_views(old_views, new_views, is_coarse=True)
    matcher.match_views(*matcher.select_unresolved_views(old_views, new_views), is_coarse=False)
    alignments: dict[ImageRef, dict[ImageRef, list[Alignment]]] = {
        image: defaultdict(list) for image in new_images
    }
    for (old_view, new_view), alignment in matcher.alignments.items():
        alignments[new_view.image][old_view.image].append(alignment)
    return {
        image: sorted(
            (ImagePairing(other, tuple(parts)) for other, parts in by_other.items()),
            key=lambda pairing: -pairing.support,
        )
        for image, by_other in alignments.items()
    }


def invert_pairings(
    pairings: dict[ImageRef, list[ImagePairing]],
) -> dict[ImageRef, list[ImagePairing]]:
    """Return the same pairings, listed by their other image."""
    inverted = defaultdict(list)
    for image, image_pairings in pairings.items():
        for pairing in image_pairings:
            inverted[pairing.other].append(pairing.invert_pairing(image))
    return inverted


class _ViewMatcher:
    def __init__(self, track: ProgressCallback) -> None:
        #: By (old view, new view), from the new image's pixels to the old image's.
        self.alignments: dict[tuple[_View, _View], Alignment] = {}
        #: For each view, the votes of the candidates in the other visit that failed to align.
        self._failed_votes: dict[_View, dict[_View, float]] = defaultdict(dict)
        #: The views that the first pass paired well enough.
        self._resolved: set[_View] = set()
        self._track = track
        self._get_image = lru_cache(1)(lambda image: image.epoch.get_matching_image(image.photo_id))

    def match_views(self, old_views: list[_View], new_views: list[_View], is_coarse: bool) -> None:
        if not (old_views and new_views):
            return
        suffix = "" if is_coarse else " in detail"
        with tempfile.TemporaryFile() as cache_file:
            index = _DescriptorIndex(cache_file)
            for view in self._track(old_views, f"Reading one survey{suffix}", len(old_views)):
                for level in self._iter_levels(view, is_coarse):
                    index.add_level(view, level)
            for view in self._track(new_views, f"Aligning the other{suffix}", len(new_views)):
                for level in self._iter_levels(view, is_coarse):
                    if self._align_candidates(index, view, level):
                        break

    def select_unresolved_views(
        self, old_views: list[_View], new_views: list[_View]
    ) -> tuple[list[_View], list[_View]]:
        """Return the views that lack pairings, with their best failed candidates."""
        homographies = defaultdict(list)
        for (old_view, new_view), alignment in self.alignments.items():
            homographies[new_view].append((alignment.homography, old_view.image))
            homographies[old_view].append((np.linalg.inv(alignment.homography), new_view.image))
        selected = set()
        for view in dict.fromkeys(old_views + new_views):
            if _is_resolved(view, homographies[view]):
                self._resolved.add(view)
            else:
                votes = self._failed_votes[view]
                selected |= {view, *sorted(votes, key=votes.__getitem__)[-1:]}
        return [v for v in old_views if v in selected], [v for v in new_views if v in selected]

    def _align_candidates(
        self, index: "_DescriptorIndex", view: _View, level: _PyramidLevel
    ) -> bool:
        """Align `level` with its candidates, and return whether any new pair was found."""
        failure_count, previous_count = 0, len(self.alignments)
        min_votes = 0.0
        for old_view, offset, votes in index.find_candidates(level):
            if votes < min_votes:
                break
            if (old_view, view) in self.alignments or old_view.image == view.image:
                continue
            if old_view in self._resolved and view in self._resolved:
                continue
            old_level = index.read_level(offset)
            alignment = _align_levels(level, old_level)
            # Alignment is not symmetric, so a view's best candidate also gets the other direction.
            if not (alignment or min_votes or self._failed_votes[view]):
                alignment = _align_levels(old_level, level)
                alignment = alignment and _invert_alignment(alignment)
            if alignment:
                self.alignments[old_view, view] = alignment
                min_votes = max(min_votes, _MIN_VOTE_RATIO * votes)
                continue
            self._failed_votes[view][old_view] = self._failed_votes[old_view][view] = votes
            if (failure_count := failure_count + 1) == _MAX_FAILURE_COUNT:
                break
        return len(self.alignments) > previous_count

    def _iter_levels(self, view: _View, is_coarse: bool) -> Iterator[_PyramidLevel]:
        """Yield a view at decreasing sizes, which match images taken from further away."""
        image = self._get_image(view.image)
        working_px = _COARSE_PX if is_coarse else _WORKING_PX
        zoom = max(max(view.size_wh) / working_px, image.downscale_factor)
        to_image = build_window_transform(zoom, view.origin_xy)
        size_wh = np.maximum(np.divide(view.size_wh, zoom), 1).astype(int)
        gray, valid = image.warp_window(to_image, size_wh, gray=True)
        for factor in (1,) if is_coarse else _PYRAMID_FACTORS:
            if min(valid.shape) >= _MIN_SIDE_PX * factor and valid.any():
                keypoint_count = 2000 * working_px // _WORKING_PX // factor
                features = extract_features(
                    downscale_by_factor(gray, factor), valid, max_keypoints=keypoint_count
                )
                if len(features.sift_keypoints[0]) > 2 * _NEIGHBOR_COUNT:
                    yield _PyramidLevel(to_image @ build_window_transform(factor), features)


class _DescriptorIndex:
    """An approximate nearest-neighbor index of short descriptors; full features stay on disk."""

    def __init__(self, cache_file: IO[bytes]) -> None:
        self._cache_file = cache_file
        #: For each pyramid level: its view, and its offset in the cache file.
        self._entries: list[tuple[_View, int]] = []
        self._descriptors: list[np.ndarray] = []
        self._basis = np.empty(0)

    def add_level(self, view: _View, level: _PyramidLevel) -> None:
        descriptors = level.features.sift_keypoints[1]
        if not self._entries:
            # The descriptors of any texture have much the same principal axes.
            axes = np.linalg.eigh(np.cov(descriptors.T))[1]
            self._basis = np.ascontiguousarray(axes[:, -_COMPONENT_COUNT:], np.float32)
        self._descriptors.append(descriptors @ self._basis)
        self._entries.append((view, self._cache_file.tell()))
        pickle.dump(level, self._cache_file)

    def read_level(self, offset: int) -> _PyramidLevel:
        self._cache_file.seek(offset)
        return pickle.load(self._cache_file)

    def find_candidates(self, level: _PyramidLevel) -> list[tuple[_View, int, float]]:
        """Return (view, offset, votes), ranked by how much nearer than chance their matches are."""
        if not self._entries:
            return []
        forest, _, entry_indices = self._forest
        descriptors = level.features.sift_keypoints[1]
        queries = descriptors[:: len(descriptors) // _MAX_VOTER_COUNT + 1] @ self._basis
        nearest, squares = forest.knnSearch(queries, _NEIGHBOR_COUNT, params={"checks": 64})
        margins = np.maximum(0.75 - squares / (squares[:, -1:] + 1e-9), 0)
        indices, inverse = np.unique(entry_indices[nearest], return_inverse=True)
        votes = np.bincount(inverse.ravel(), margins.ravel() ** 2)
        order = np.argsort(-votes, kind="stable")[:_MAX_CANDIDATE_COUNT]
        return [(*self._entries[int(indices[rank])], float(votes[rank])) for rank in order]

    @cached_property
    def _forest(self) -> tuple[cv2.flann.Index, np.ndarray, np.ndarray]:
        """The k-d forest, its points (which must outlive it), and each point's entry index."""
        counts = list(map(len, self._descriptors))
        points, self._descriptors = np.vstack(self._descriptors), []
        cv2.setRNGSeed(0)
        forest = cv2.flann.Index(points, {"algorithm": 1, "trees": 4})
        return forest, points, np.repeat(np.arange(len(counts)), counts)


def _plan_views(image: ImageRef) -> list[_View]:
    inspection = image.get_photo().inspection
    image_wh = np.array(inspection.size_hw[::-1])
    side = max(image_wh)
    if inspection.kind != "photo":
        side = min(max(2 * min(image_wh), _WORKING_PX), _MAX_VIEW_PX)
        side = max(side, _WORKING_PX * image.get_image().downscale_factor)
    view_wh = np.minimum(image_wh, side)
    counts = np.ceil((image_wh - view_wh) / (_VIEW_STRIDE * side)).astype(int) + 1
    lefts, tops = map(np.linspace, (0, 0), image_wh - view_wh, counts)
    return [
        _View(image, (round(left), round(top)), (int(view_wh[0]), int(view_wh[1])))
        for top, left in product(tops, lefts)
    ]


def _is_resolved(view: _View, homographies: list[tuple[np.ndarray, ImageRef]]) -> bool:
    """Return whether `view` is paired, with images that contain most of its cracks."""
    if not homographies:
        return False
    cracks = view.image.get_photo().inspection.cracks
    points_xy = np.vstack([np.empty((0, 2)), *map(concatenate_points, cracks)])
    points_xy = points_xy[is_inside_image(points_xy - view.origin_xy, view.size_wh[::-1])]
    if not len(points_xy):
        return True
    masks = [
        is_inside_image(project_points(homography, points_xy), other.get_photo().inspection.size_hw)
        for homography, other in homographies
    ]
    return bool(np.any(masks, axis=0).mean() >= _MIN_CRACK_COVERAGE)


def _align_levels(first: _PyramidLevel, second: _PyramidLevel) -> Alignment | None:
    """Return the alignment of two levels in the full-resolution pixels of their images."""
    alignment = align_images(first.features, second.features, min_agreement=_MIN_AGREEMENT)
    return alignment and build_alignment(
        second.to_image @ alignment.homography @ np.linalg.inv(first.to_image),
        project_points(first.to_image, alignment.first_xy),
        project_points(second.to_image, alignment.second_xy),
        alignment.agreement,
    )

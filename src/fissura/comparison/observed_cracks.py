"""Observe the cracks of one image in its paired images. Nothing here knows which is the later."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.epoch import ImageRef
from fissura.comparison.growth import CrackDifference, classify_difference, discount_lighting
from fissura.comparison.observations import PointObservations, observe_points
from fissura.comparison.pairing import ImagePairing
from fissura.results import Crack

#: A crack of the other visit is a piece of this one if they share this length, in its pixels.
_MIN_SHARED_PX = 10


@dataclass(frozen=True, eq=False)
class ObservedCrack:
    """One crack, with the evidence from all paired images."""

    image: ImageRef
    pairings: list[ImagePairing]
    centerline: ResampledCenterlines
    observations: PointObservations
    difference: CrackDifference
    #: The images that contain it, and the cracks there that it lies along.
    other_images: list[ImageRef]
    pieces: list[tuple[ImageRef, int]]
    #: The fraction of its length that lies along any of `pieces`.
    listed_fraction: float
    #: The cracks of the other visit that are the same crack. The relation is symmetric.
    counterparts: list["ObservedCrack"] = field(default_factory=list)

    @property
    def crack(self) -> Crack:
        """The crack as its survey lists it."""
        return self.centerline.cracks[0]

    def compute_fraction(self, mask: np.ndarray) -> float:
        """Return the fraction of the length that is in the (N,) `mask`."""
        return float(np.average(mask, weights=self.centerline.point_lengths_px))

    def find_shared_points(self, other: "ObservedCrack") -> np.ndarray:
        """Return the (N,) mask of the points that were observed on `other`."""
        indices = [i for i, pairing in enumerate(self.pairings) if pairing.other == other.image]
        is_in_image = np.isin(self.observations.pairing_index, indices)
        return is_in_image & (self.observations.crack_id == other.crack.crack_id)


def observe_cracks(
    image: ImageRef, cracks: Sequence[Crack], pairings: list[ImagePairing]
) -> list[ObservedCrack]:
    """Return the evidence on each of `cracks`, which are in `image`."""
    if not cracks:
        return []
    centerlines = ResampledCenterlines.from_cracks(cracks)
    merged = PointObservations.create_empty(len(centerlines.points_xy))
    is_listed = np.zeros(len(centerlines.points_xy), bool)
    other_images: dict[int, list[ImageRef]] = defaultdict(list)
    pieces: dict[int, list[tuple[ImageRef, int]]] = defaultdict(list)
    for pairing_index, pairing in enumerate(pairings):
        seen = observe_points(centerlines, image.get_image(), pairing, pairing_index)
        if seen is None:
            continue
        merged.merge_observations(seen)
        is_listed |= seen.crack_id > 0
        for index in np.unique(centerlines.crack_indices[seen.in_view]).tolist():
            other_images[index].append(pairing.other)
        index_pairs = np.column_stack([centerlines.crack_indices, seen.crack_id])
        index_pairs, inverse = np.unique(index_pairs, axis=0, return_inverse=True)
        shared_px = np.bincount(inverse.ravel(), centerlines.point_lengths_px * seen.zoom)
        for index, crack_id in index_pairs[shared_px >= _MIN_SHARED_PX].tolist():
            if crack_id:
                pieces[index].append((pairing.other, crack_id))
    selections = [centerlines.select_crack(index) for index in range(len(cracks))]
    differences = discount_lighting(
        [classify_difference(line, merged.select_rows(rows)) for line, rows in selections]
    )
    return [
        ObservedCrack(
            image,
            pairings,
            centerline,
            merged.select_rows(rows),
            differences[index],
            other_images[index],
            pieces[index],
            float(is_listed[rows].mean()),
        )
        for index, (centerline, rows) in enumerate(selections)
    ]


def link_counterparts(cracks: Sequence[ObservedCrack]) -> None:
    """Fill the `counterparts` of the accepted cracks of both visits.

    A crack that the other visit wholly lacks only touches or crosses its `pieces`.
    """
    by_key = {
        (crack.image, crack.crack.crack_id): crack
        for crack in cracks
        if not crack.difference.is_wholly_unmatched
    }
    for crack in by_key.values():
        for other in (by_key[piece] for piece in crack.pieces if piece in by_key):
            if other not in crack.counterparts:
                crack.counterparts.append(other)
                other.counterparts.append(crack)

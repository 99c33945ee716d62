"""Data association: follow each physical crack from visit to visit.

Track indices label centerline points, not whole cracks. The pieces of a crack that splits therefore
keep its track, and two cracks that merge each keep their own part. A visit is matched against each
track's first and latest images, so a crack that one visit misses is recognized at the next.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.decisions import ManualPair
from fissura.comparison.epoch import ImageRef, SurveyEpoch
from fissura.comparison.manual_pairing import add_manual_pairings
from fissura.comparison.observations import PointObservations, observe_points
from fissura.comparison.pairing import (
    ImagePairing,
    ProgressCallback,
    find_pairings,
    invert_pairings,
)
from fissura.comparison.register.results import EntryStatus, Visit
from fissura.comparison.register.stations import (
    StationTracker,
    place_stations,
    place_widened_station,
)

UNLABELED = -1
#: A crack continues a track if they share this length, or this fraction of the crack. Two cracks
#: that only cross share less.
_MIN_SHARED_PX, _MIN_SHARED_FRACTION = 25, 0.3
#: The fraction of a track's points that determines its status at a visit that does not list it.
_MIN_STATUS_FRACTION = 0.25
_MAX_STATION_COUNT = 5


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """The accepted cracks of one image, with a track index for each centerline point."""

    image: ImageRef
    centerlines: ResampledCenterlines
    labels: np.ndarray


@dataclass
class Track:
    """One physical crack. Dictionaries are keyed by visit, in chronological order."""

    first_image: LabeledImage
    #: Its index in the cracks of `first_image`.
    crack_index: int
    #: The whole crack first, then its stations.
    stations: list[StationTracker]
    #: The images that list it.
    images: dict[Visit, list[LabeledImage]] = field(default_factory=dict)
    #: What the pixels of each visit show, whether or not it is listed.
    statuses: dict[Visit, EntryStatus] = field(default_factory=dict)
    #: The fraction of its first centerline that each visit has in view.
    view_fractions: dict[Visit, float] = field(default_factory=dict)


class CrackTracker:
    """Build `tracks` from visits that are added in chronological order."""

    def __init__(self, track_progress: ProgressCallback) -> None:
        self.tracks: list[Track] = []
        self._track_progress = track_progress

    def add_visit(self, visit: Visit, epoch: SurveyEpoch, manual_pairs: list[ManualPair]) -> bool:
        """Extend the tracks. Return False if there are earlier cracks and no image was aligned."""
        current: dict[ImageRef, LabeledImage] = {}
        for image in epoch.images:
            if cracks := image.get_photo().inspection.cracks:
                centerlines = ResampledCenterlines.from_cracks(cracks)
                labels = np.full(len(centerlines.points_xy), UNLABELED)
                current[image] = LabeledImage(image, centerlines, labels)

        # First images come first, so that a merged crack divides as it originally did.
        references = [track.first_image for track in self.tracks]
        references += [image for t in self.tracks for image in next(reversed(t.images.values()))]
        references = list(dict.fromkeys(references))
        reference_images = [reference.image for reference in references]
        pairings = find_pairings(reference_images, epoch.images, self._track_progress)
        add_manual_pairings(pairings, reference_images, manual_pairs)
        inverted = invert_pairings(pairings)
        for reference in self._track_progress(references, "Following cracks", len(references)):
            observations = _transfer_labels(reference, inverted[reference.image], current)
            self._record_observations(visit, reference, observations, inverted[reference.image])
        for labeled in current.values():
            _complete_labels(labeled)
        self._start_tracks(visit, current)

        for labeled in current.values():
            for index in np.unique(labeled.labels).tolist():
                self.tracks[index].images.setdefault(visit, []).append(labeled)
        for used_epoch in {epoch, *(image.epoch for image in reference_images)}:
            used_epoch.get_image.cache_clear()
        return not references or any(pairings.values())

    def _record_observations(
        self,
        visit: Visit,
        reference: LabeledImage,
        observations: PointObservations,
        pairings: list[ImagePairing],
    ) -> None:
        masks: dict[EntryStatus, np.ndarray] = {
            "visible": observations.present,
            "covered": observations.covered_in_other | observations.resurfaced,
            "absent": observations.absent,
        }
        for index in np.unique(reference.labels).tolist():
            track, is_member = self.tracks[index], reference.labels == index
            fractions = {status: mask[is_member].mean() for status, mask in masks.items()}
            if fractions["covered"] > max(fractions["visible"], _MIN_STATUS_FRACTION):
                track.statuses.setdefault(visit, "covered")
            elif max(fractions.values()) > _MIN_STATUS_FRACTION:
                is_visible = fractions["visible"] > _MIN_STATUS_FRACTION
                track.statuses.setdefault(visit, "visible" if is_visible else "absent")
            if track.first_image is reference:
                track.view_fractions[visit] = float(observations.in_view[is_member].mean())
                if track.statuses.get(visit) != "covered":
                    _read_stations(track, visit, observations, pairings)

    def _start_tracks(self, visit: Visit, current: dict[ImageRef, LabeledImage]) -> None:
        """Give each unlabeled crack a track, shared with its views in overlapping images."""
        pending = [image for image, labeled in current.items() if (labeled.labels < 0).any()]
        overlaps: dict[ImageRef, list[ImagePairing]] = defaultdict(list)
        if pending and len(current) > 1:
            overlaps |= find_pairings(list(current), pending, self._track_progress)
        for image in pending:
            labeled = current[image]
            for pairing in overlaps[image]:
                if (source := current[pairing.other]).labels.max() != UNLABELED:
                    _transfer_labels(source, [pairing.invert_pairing(image)], current)
            _complete_labels(labeled)
            centerlines = labeled.centerlines
            for crack_index in np.unique(centerlines.crack_indices[labeled.labels < 0]).tolist():
                rows = np.flatnonzero(centerlines.crack_indices == crack_index)
                labeled.labels[rows] = len(self.tracks)
                row_sets = {"all": np.roll(rows, len(rows) // 2)}
                for number, station_rows in enumerate(place_stations(centerlines, crack_index), 1):
                    row_sets[f"S{number}"] = station_rows
                stations = [
                    StationTracker(name, visit, image, centerlines, station_rows)
                    for name, station_rows in row_sets.items()
                ]
                self.tracks.append(
                    Track(labeled, crack_index, stations, view_fractions={visit: 1.0})
                )


def _read_stations(
    track: Track, visit: Visit, observations: PointObservations, pairings: list[ImagePairing]
) -> None:
    """Add each station's reading at `visit`, and first a station if a part without one widened."""
    image, centerlines = track.first_image.image, track.first_image.centerlines
    rows = place_widened_station(centerlines, track.crack_index, observations, track.stations[1:])
    if rows is not None and len(track.stations) <= _MAX_STATION_COUNT:
        name, first_visit = f"S{len(track.stations)}", next(iter(track.images))
        track.stations.append(StationTracker(name, first_visit, image, centerlines, rows))
    for station in track.stations:
        station.add_reading(visit, observations, pairings)


def _transfer_labels(
    source: LabeledImage, pairings: list[ImagePairing], targets: dict[ImageRef, LabeledImage]
) -> PointObservations:
    """Copy labels to the unlabeled points of paired images; return the merged observations."""
    merged = PointObservations.create_empty(len(source.labels))
    for pairing_index, pairing in enumerate(pairings):
        seen = observe_points(source.centerlines, source.image.get_image(), pairing, pairing_index)
        if seen is None:
            continue
        merged.merge_observations(seen)
        is_matched = (seen.crack_id > 0) & (source.labels != UNLABELED)
        if is_matched.any():
            target = targets[pairing.other]
            distances, nearest = KDTree(seen.other_xy[is_matched]).query(
                target.centerlines.points_xy
            )
            radius_px = 4 * max(float(seen.zoom[is_matched].max()), 1) + target.centerlines.body_px
            is_new = (distances < radius_px) & (target.labels == UNLABELED)
            target.labels[is_new] = source.labels[is_matched][nearest[is_new]]
    return merged


def _complete_labels(labeled: LabeledImage) -> None:
    """Drop labels with too little overlap, and extend the others over the rest of their cracks."""
    centerlines = labeled.centerlines
    for crack_index in range(len(centerlines.cracks)):
        centerline, rows = centerlines.select_crack(crack_index)
        labels, lengths_px = labeled.labels[rows], centerline.point_lengths_px
        shared_px = np.bincount(labels - UNLABELED, lengths_px)[labels - UNLABELED]
        min_px = min(_MIN_SHARED_PX, _MIN_SHARED_FRACTION * lengths_px.sum())
        is_kept = (labels != UNLABELED) & (shared_px >= min_px)
        if is_kept.any():
            nearest = KDTree(centerline.points_xy[is_kept]).query(centerline.points_xy)[1]
            labels[:] = labels[is_kept][nearest]
        else:
            labels[:] = UNLABELED

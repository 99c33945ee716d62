"""Measuring stations: fixed runs of centerline points in the image that first listed a crack.

Every later visit is read against that image, so a station cannot drift along the crack, and
neither the later surveys' scales nor their tracing enter its readings.
"""

from typing import Literal

import numpy as np

from fissura.comparison.centerlines import ResampledCenterlines
from fissura.comparison.epoch import ImageRef
from fissura.comparison.growth import classify_difference, summarize_width_differences
from fissura.comparison.observations import PointObservations
from fissura.comparison.pairing import ImagePairing
from fissura.comparison.register.rates import fit_rate
from fissura.comparison.register.results import Station, StationReading, Visit
from fissura.measure.crack_arrays import concatenate_branch_values, concatenate_points
from fissura.results.decisions import XY

#: A station averages this many of the nearest centerline points: at least 80 px of crack.
_POINT_COUNT = 33


class StationTracker:
    """Accumulate the readings of one station. `rows` index the centerlines of `image`."""

    def __init__(
        self,
        name: str,
        visit: Visit,
        image: ImageRef,
        centerlines: ResampledCenterlines,
        rows: np.ndarray,
    ) -> None:
        """The first of `rows` is the station's position."""
        inspection = image.get_photo().inspection
        self._name, self.rows, self._units_per_px = name, rows, 1.0
        self._unit: Literal["mm", "px"] = "px"
        if inspection.scale:
            width_scales = centerlines.compute_width_scales(inspection.scale)
            self._unit, self._units_per_px = "mm", float(np.median(width_scales[rows]))
        points_xy = centerlines.points_xy[rows]
        crack = centerlines.cracks[centerlines.crack_indices[rows[0]]]
        distances_px = np.hypot(*(concatenate_points(crack) - points_xy[0]).T)
        radius_px = np.hypot(*(points_xy - points_xy[0]).T).max()
        widths_px = np.asarray(concatenate_branch_values(crack, "width_px"))
        widths_px = widths_px[(distances_px <= radius_px) & np.isfinite(widths_px)]
        self._first_width = None
        if len(widths_px) and crack.has_measured_width:
            self._first_width = float(np.median(widths_px)) * self._units_per_px
        self._readings = [
            StationReading(visit, 0.0, 0.0, inspection.source, tuple(points_xy[0].tolist()))
        ]

    def add_reading(
        self, visit: Visit, observations: PointObservations, pairings: list[ImagePairing]
    ) -> None:
        """Add the width at `visit`, if enough of the station's points could be paired."""
        rows = self.rows
        difference = summarize_width_differences(
            -observations.widening_px[rows], observations.error_px[rows]
        )
        if difference is None:
            return
        row = rows[observations.in_view[rows]][0]
        image = pairings[observations.pairing_index[row]].other
        self._readings.append(
            StationReading(
                visit,
                difference.value_px * self._units_per_px,
                difference.error_px * self._units_per_px,
                image.epoch.sources[image.photo_id],
                tuple(observations.other_xy[row].tolist()),
            )
        )

    def build_station(self) -> Station:
        """Return the station with its readings so far and their rate."""
        rate = None
        if errors := [reading.error for reading in self._readings[1:]]:
            # The error of a difference is shared equally between its two readings.
            errors = (np.array([min(errors), *errors]) / np.sqrt(2)).tolist()
            pairs = zip(self._readings, errors, strict=True)
            rate = fit_rate([(r.visit.date, r.change, error) for r, error in pairs], self._unit)
        return Station(self._name, self._unit, self._first_width, tuple(self._readings), rate)


def place_stations(centerlines: ResampledCenterlines, crack_index: int) -> list[np.ndarray]:
    """Return the rows of up to three disjoint stations, the first at the governing point."""
    rows = np.flatnonzero(centerlines.crack_indices == crack_index)
    points_xy = centerlines.points_xy[rows]
    middle, *quartiles = points_xy[(len(rows) * np.array([0.5, 0.2, 0.8])).astype(int)]
    stations: list[np.ndarray] = []
    for center_xy in (centerlines.cracks[crack_index].width_max_xy or middle, *quartiles):
        nearest = _select_nearest(centerlines, rows, center_xy)
        if not any(np.isin(nearest, other).any() for other in stations):
            stations.append(nearest)
    return stations


def place_widened_station(
    centerlines: ResampledCenterlines,
    crack_index: int,
    observations: PointObservations,
    stations: list[StationTracker],
) -> np.ndarray | None:
    """Return the rows of a station on a part that a later visit shows wider, if that has none."""
    centerline, crack_rows = centerlines.select_crack(crack_index)
    difference = classify_difference(centerline, observations.select_rows(crack_rows))
    rows = np.flatnonzero(difference.narrower) + crack_rows.start
    if not len(rows) or any(np.isin(station.rows, rows).mean() > 0.5 for station in stations):
        return None
    return _select_nearest(centerlines, rows, centerlines.points_xy[rows[len(rows) // 2]])


def _select_nearest(
    centerlines: ResampledCenterlines, rows: np.ndarray, center_xy: np.ndarray | XY
) -> np.ndarray:
    return rows[np.argsort(np.hypot(*(centerlines.points_xy[rows] - center_xy).T))[:_POINT_COUNT]]

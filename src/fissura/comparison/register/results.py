"""The result types of a crack register."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from fissura.comparison.changes import Decision
from fissura.results import Crack
from fissura.results.decisions import XY
from fissura.survey.details import SurveyDetails

#: `listed`: in that survey. `visible`: in its pixels but not listed. `absent`: its surface shows
#: without it. `not seen`: no aligned image shows it well enough.
EntryStatus = Literal["listed", "visible", "covered", "absent", "not seen"]


@dataclass(frozen=True)
class Visit:
    """One survey of a register."""

    directory: Path
    name: str
    date: datetime.date | None


@dataclass(frozen=True)
class Rate:
    """A linear trend per year, with its 90% confidence interval."""

    value: float
    low: float
    high: float
    unit: Literal["mm", "px"]


@dataclass(frozen=True)
class StationReading:
    """The change in width since a station's first visit, in the station's unit."""

    visit: Visit
    change: float
    #: Half the 90% interval of `change`; 0 at the first visit.
    error: float
    #: Where the station is in this visit's image.
    source: str
    at_xy: XY


@dataclass(frozen=True)
class Station:
    """A fixed spot of the surface at which a crack's width is read at every visit."""

    name: str
    #: Millimeters by the scale of its first image, or that image's pixels.
    unit: Literal["mm", "px"]
    #: The width at the first visit; None if unknown.
    first_width: float | None
    #: One for each visit at which it could be read.
    readings: tuple[StationReading, ...]
    rate: Rate | None


@dataclass(frozen=True)
class RegisterEntry:
    """One crack at one visit."""

    visit: Visit
    status: EntryStatus
    #: The source and `crack_id` of each row of that survey's `cracks.csv` that is part of it.
    pieces: tuple[tuple[str, int], ...] = ()
    #: The widest of them, which sets the width and the grade. None if the only listed width was
    #: read on a crack that it is joined with.
    crack: Crack | None = field(default=None, repr=False)
    #: The length of its pieces in the image that shows most of it.
    length_px: float | None = None
    length_mm: float | None = None
    #: By the latest survey's standard.
    grade: str | None = None
    #: The ids of the cracks with which that survey lists it as one.
    joined_with: tuple[str, ...] = ()
    #: A reviewer's decision on its change at this visit.
    decision: Decision | None = None


@dataclass(frozen=True)
class Locator:
    """A crack and its stations in the image that first listed it. Positions are in `jpeg`."""

    jpeg: bytes = field(repr=False)
    size_wh: tuple[int, int]
    #: The (K, 2) points of each branch.
    lines: tuple[np.ndarray, ...] = field(repr=False)
    #: In the order of the crack's stations.
    stations_xy: tuple[XY, ...]


@dataclass(frozen=True)
class RegisteredCrack:
    """One physical crack, from the first visit that lists it."""

    register_id: str
    entries: tuple[RegisterEntry, ...]
    stations: tuple[Station, ...]
    #: The median change in width over the whole crack, read like a station.
    overall: Station
    length_rate: Rate | None
    locator: Locator | None = None

    @property
    def governing_station(self) -> Station:
        """The fastest station that clearly widens faster than the whole crack; else `overall`.

        A crack has several stations, so one counts only at twice its interval.
        """
        overall_rate = max(self.overall.rate.value, 0) if self.overall.rate else 0
        rates = {
            station: rate.value
            for station in self.stations
            if (rate := station.rate) and rate.value - overall_rate > rate.high - rate.low
        }
        return max(rates, key=rates.__getitem__, default=self.overall)

    @property
    def width_rate(self) -> Rate | None:
        """The rate of `governing_station`; None without two dated readings."""
        return self.governing_station.rate

    @property
    def is_widening(self) -> bool:
        """Whether the whole 90% interval of `width_rate` is above zero."""
        return self.width_rate is not None and self.width_rate.low > 0


@dataclass(frozen=True, repr=False)
class Register:
    """Every crack of a series of surveys."""

    visits: tuple[Visit, ...]
    #: In the order of their ids.
    cracks: tuple[RegisteredCrack, ...]
    #: Those of the latest survey.
    details: SurveyDetails
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Register: cracks={len(self.cracks)}, visits={len(self.visits)}>"

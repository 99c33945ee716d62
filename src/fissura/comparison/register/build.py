"""Build a crack register from the surveys of several visits."""

import datetime
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np

from fissura.comparison.changes import get_image_key
from fissura.comparison.decisions import ChangeRecord, find_crack_decision, read_monitoring_state
from fissura.comparison.epoch import SurveyEpoch
from fissura.comparison.pairing import ProgressCallback, no_progress
from fissura.comparison.register.ids import IdTable
from fissura.comparison.register.locator import render_locator
from fissura.comparison.register.rates import fit_rate
from fissura.comparison.register.results import (
    Rate,
    Register,
    RegisteredCrack,
    RegisterEntry,
    Visit,
)
from fissura.comparison.register.tracking import CrackTracker, LabeledImage, Track
from fissura.comparison.run import list_epoch_warnings
from fissura.errors import FissuraError
from fissura.measure.grading.grades import Standard
from fissura.results import Crack
from fissura.survey.store import Survey

#: The assumed half of a listed length's 90% interval, from tracing and scale, as a fraction.
_LENGTH_ERROR = 0.1
#: A length enters the rate only if this fraction of the crack's first centerline is in view.
_MIN_VIEW_FRACTION = 0.9
#: This many cracks that widen get a locator image, and as many others.
_MAX_LOCATOR_COUNT = 500


def build_register(
    surveys: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    *,
    dates: Sequence[str | datetime.date] = (),
    track: ProgressCallback = no_progress,
) -> Register:
    """Follow every crack through the surveys of one structure. No model runs.

    Args:
        surveys: Directories that `fissura inspect` wrote. They are sorted by date if all have one,
            and otherwise taken as given, oldest first.
        out: A directory for `register.html`, `register.csv`, `stations.csv` and the table of ids,
            `register.json`. With the same directory, later runs keep the ids.
        dates: One date for each survey, as YYYY-MM-DD. By default it is the survey's date if that
            has this form, and otherwise the median date of its photos.
        track: Wraps each pass over the images, given its description and length.

    Raises:
        FissuraError: If a directory is no survey or is given twice, or a date is malformed.
    """
    if isinstance(surveys, str | os.PathLike) or not surveys:
        raise FissuraError(f"surveys is {surveys!r}; expected a list of survey directories.")
    directories = [Path(survey).resolve() for survey in surveys]
    if len(set(directories)) < len(directories):
        raise FissuraError("A survey is given twice. Give each visit's directory once.")
    if dates and len(dates) != len(directories):
        raise FissuraError(f"Got {len(dates)} dates for {len(surveys)} surveys; give one for each.")
    given_dates: list[datetime.date | None] = [_parse_date(date) for date in dates]
    if not given_dates:
        given_dates = [None] * len(directories)
    id_table = IdTable() if out is None else IdTable.read_from(Path(out))
    has_unique_names = len({directory.name for directory in directories}) == len(directories)
    with ExitStack() as stack:
        epochs: dict[Visit, SurveyEpoch] = {}
        for survey, directory, date in zip(surveys, directories, given_dates, strict=True):
            epoch = SurveyEpoch(stack.enter_context(Survey.open(directory)))
            name = directory.name if has_unique_names else Path(survey).as_posix()
            epochs[Visit(directory, name, date or _infer_date(epoch))] = epoch
        register = _follow_visits(epochs, id_table, track)
    if out is not None:
        from fissura.report.register import write_register

        Path(out).mkdir(parents=True, exist_ok=True)
        id_table.write_to(Path(out))
        write_register(register, Path(out))
    return register


def _follow_visits(
    epochs: dict[Visit, SurveyEpoch], id_table: IdTable, track_progress: ProgressCallback
) -> Register:
    visits, warnings = list(epochs), []
    if undated := [visit.name for visit in visits if visit.date is None]:
        warnings.append(
            f"No date is known for {', '.join(undated)}, so rates leave that out. Give --date "
            "YYYY-MM-DD once for each survey."
        )
    else:
        visits.sort(key=lambda visit: visit.date or datetime.date.min)
    states = {visit: read_monitoring_state(visit.directory) for visit in visits}
    tracker = CrackTracker(track_progress)
    for visit in visits:
        if not tracker.add_visit(visit, epochs[visit], states[visit].pairs):
            warnings.append(f"No image of {visit.name} could be aligned with an earlier crack.")
    for visit in visits:
        warnings += list_epoch_warnings(epochs[visit], visit.name)

    numbers = id_table.assign_numbers(tracker.tracks)
    ids = [f"C{number:04d}" for number in numbers]
    details = epochs[visits[-1]].survey.details
    cracks, locator_counts = [], Counter[bool]()
    for index in np.argsort(numbers).tolist():
        track = tracker.tracks[index]
        entries = tuple(
            _build_entry(track, index, visit, ids, details.standard, states[visit].changes)
            for visit in visits[visits.index(next(iter(track.images))) :]
        )
        overall, *stations = (station.build_station() for station in track.stations)
        length_rate = _fit_length_rate(track, entries)
        crack = RegisteredCrack(ids[index], entries, tuple(stations), overall, length_rate)
        locator_counts[crack.is_widening] += 1
        if locator_counts[crack.is_widening] <= _MAX_LOCATOR_COUNT:
            crack = replace(crack, locator=render_locator(track))
        cracks.append(crack)
    return Register(tuple(visits), tuple(cracks), details, tuple(warnings))


def _build_entry(
    track: Track,
    index: int,
    visit: Visit,
    ids: list[str],
    standard: Standard | None,
    records: list[ChangeRecord],
) -> RegisterEntry:
    status = track.statuses.get(visit, "not seen")
    # A repair band may be listed as a crack, but its figures are not the crack's.
    if visit not in track.images or status == "covered":
        return RegisterEntry(visit, status)
    pieces, cracks, decisions, joined = [], [], [], set()
    for labeled in track.images[visit]:
        photo, crack_indices = labeled.image.get_photo(), labeled.centerlines.crack_indices
        member_indices = np.unique(crack_indices[labeled.labels == index])
        joined |= set(labeled.labels[np.isin(crack_indices, member_indices)].tolist())
        for crack in (labeled.centerlines.cracks[i] for i in member_indices):
            pieces.append((photo.inspection.source, crack.crack_id))
            if _contains_governing_point(labeled, index, crack):
                cracks.append(crack)
            decisions.append(find_crack_decision(records, get_image_key(photo), crack))
    widest = max(
        cracks, key=lambda crack: (crack.width_max_mm or 0, crack.width_max_px or 0), default=None
    )
    length_mm, length_px = max(_sum_lengths(labeled, index) for labeled in track.images[visit])
    grading = standard.grade(widest) if standard and widest else None
    return RegisterEntry(
        visit,
        "listed",
        tuple(pieces),
        widest,
        length_px,
        length_mm or None,
        grading.name if grading else None,
        tuple(sorted(ids[other] for other in joined - {index})),
        next(filter(None, decisions), None),
    )


def _contains_governing_point(labeled: LabeledImage, index: int, crack: Crack) -> bool:
    """Return whether a listed width belongs to track `index`, and not to one joined with it."""
    if crack.width_max_xy is None:
        return True
    distances_px = np.hypot(*(labeled.centerlines.points_xy - crack.width_max_xy).T)
    return bool(labeled.labels[distances_px.argmin()] == index)


def _sum_lengths(labeled: LabeledImage, index: int) -> tuple[float, float]:
    """Return a track's part of the listed lengths, in millimeters (0 if unknown) and pixels."""
    centerlines = labeled.centerlines
    lengths_px, crack_indices = centerlines.point_lengths_px, centerlines.crack_indices
    member_px = np.bincount(crack_indices, lengths_px * (labeled.labels == index))
    fractions = member_px / np.maximum(np.bincount(crack_indices, lengths_px), 1e-9)
    lengths = [(crack.length_mm or 0, crack.length_px) for crack in centerlines.cracks]
    length_mm, length_px = (fractions @ lengths).tolist()
    return length_mm, length_px


def _fit_length_rate(track: Track, entries: tuple[RegisterEntry, ...]) -> Rate | None:
    """Pixels differ in size between visits, so only lengths in millimeters have a rate."""
    readings = [
        (entry.visit.date, entry.length_mm, _LENGTH_ERROR * entry.length_mm)
        for entry in entries
        if entry.length_mm and track.view_fractions.get(entry.visit, 0) >= _MIN_VIEW_FRACTION
    ]
    return fit_rate(readings, "mm")


def _parse_date(date: str | datetime.date) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(date).strip()).date()
    except ValueError as error:
        raise FissuraError(f"The date is {date!r}; expected YYYY-MM-DD.") from error


def _infer_date(epoch: SurveyEpoch) -> datetime.date | None:
    with suppress(FissuraError):
        return _parse_date(epoch.survey.details.date)
    dates = []
    for image in epoch.images:
        with suppress(FissuraError):
            dates.append(_parse_date(image.get_photo().inspection.taken_at or ""))
    return median_low(dates) if dates else None

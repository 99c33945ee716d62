"""register.html, register.csv and stations.csv."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fissura.comparison.register.results import Rate, Register, RegisteredCrack, Station, Visit
from fissura.filesystem import OutputGuard
from fissura.report import formatting, tables
from fissura.report.change_text import format_decision, format_pieces
from fissura.report.comparison import format_svg_path
from fissura.report.csv_tables import open_row_writer
from fissura.report.html_report import get_template_environment, to_data_url
from fissura.survey.details import Units

PAGE = "register.html"
_CRACK_FIELDS = (
    "width_kind", "width_max_px", "width_max_mm", "width_low_mm", "width_high_mm",
)  # fmt: skip
_RATE_FIELDS = {"": "value", "_low": "low", "_high": "high"}
#: The plot area within the SVG's 420 x 200 view box.
_PLOT_LEFT, _PLOT_RIGHT, _PLOT_TOP, _PLOT_BOTTOM = 70, 385, 12, 170


class _Plot(NamedTuple):
    """SVG coordinates. A series has a name and, per reading, x and the y of low, value and high."""

    series: list[tuple[str, list[tuple[float, float, float, float]]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def write_register(register: Register, directory: Path) -> Path:
    """Write the register's page and tables into `directory`, and return the page's path."""
    guard = OutputGuard(directory, on_conflict="rename")
    _write_table(guard, directory / "register.csv", _build_entry_table(), (
        (crack, entry) for crack in register.cracks for entry in crack.entries
    ))  # fmt: skip
    _write_table(guard, directory / "stations.csv", _build_station_table(), (
        (crack, station, reading)
        for crack in register.cracks
        for station in (crack.overall, *crack.stations)
        for reading in station.readings
    ))  # fmt: skip
    units = register.details.units
    template = get_template_environment().get_template("register.html")
    page = template.generate(
        register=register,
        cracks=sorted(register.cracks, key=lambda crack: not crack.is_widening),
        units=units,
        data_url=to_data_url,
        path=format_svg_path,
        format_size=lambda value, unit: _format_size(value, unit, units),
        format_rate=lambda rate: _format_rate(rate, units),
        format_pieces=format_pieces,
        format_decision=format_decision,
        build_width_plot=lambda crack: _build_width_plot(register, crack),
        build_length_plot=lambda crack: _build_length_plot(register, crack),
    )
    with guard.write(directory / PAGE) as path, path.open("w", encoding="utf-8") as file:
        file.writelines(page)
    return directory / PAGE


def _write_table(guard: OutputGuard, path: Path, table: tables.Table, subjects: Iterable) -> None:
    with guard.write(path) as temporary_path, open_row_writer(temporary_path, table) as write_row:
        for subject in subjects:
            write_row(table.build_row(subject))


def _build_entry_table() -> tables.Table:
    """A subject is (crack, entry)."""
    columns: tables.Columns = {
        "register_id": lambda s: s[0].register_id,
        "visit": lambda s: s[1].visit.name,
        "date": lambda s: s[1].visit.date and s[1].visit.date.isoformat(),
        "status": lambda s: s[1].status,
        "cracks": lambda s: format_pieces(s[1].pieces),
        "joined_with": lambda s: "; ".join(s[1].joined_with),
        **{name: lambda s, name=name: getattr(s[1].crack, name, None) for name in _CRACK_FIELDS},
        "length_px": lambda s: s[1].length_px,
        "length_mm": lambda s: s[1].length_mm,
        "grade": lambda s: s[1].grade,
        "decision": lambda s: format_decision(s[1].decision),
        **_build_rate_columns("width_rate", lambda s: s[0].width_rate),
        "width_rate_station": lambda s: s[0].width_rate and s[0].governing_station.name,
        "width_rate_unit": lambda s: s[0].width_rate and f"{s[0].width_rate.unit}/year",
        **_build_rate_columns("length_rate", lambda s: s[0].length_rate),
        "length_rate_unit": lambda s: s[0].length_rate and "mm/year",
    }
    return tables.Table(columns)


def _build_station_table() -> tables.Table:
    """A subject is (crack, station, reading)."""
    columns: tables.Columns = {
        "register_id": lambda s: s[0].register_id,
        "station": lambda s: s[1].name,
        "visit": lambda s: s[2].visit.name,
        "date": lambda s: s[2].visit.date and s[2].visit.date.isoformat(),
        "source": lambda s: s[2].source,
        "x_px": lambda s: s[2].at_xy[0],
        "y_px": lambda s: s[2].at_xy[1],
        "unit": lambda s: s[1].unit,
        "width": lambda s: s[1].first_width and s[1].first_width + s[2].change,
        "change": lambda s: s[2].change,
        "change_error": lambda s: s[2].error,
        **_build_rate_columns("rate", lambda s: s[1].rate),
    }
    return tables.Table(columns)


def _build_rate_columns(name: str, get_rate: Callable[[Any], Rate | None]) -> tables.Columns:
    def bind_field(field: str) -> Callable[[Any], float | None]:
        return lambda subject: getattr(get_rate(subject), field, None)

    return {name + suffix: bind_field(field) for suffix, field in _RATE_FIELDS.items()}


def _format_size(value: float, unit: str, units: Units) -> str:
    """Return a signed width or change of width, in `units` if `unit` is "mm"."""
    text = formatting.format_width(abs(value) if unit == "mm" else None, abs(value), units)
    return f"-{text}" if value < 0 and text.strip("0. minpx") else text


def _format_rate(rate: Rate | None, units: Units) -> str:
    if rate is None:
        return formatting.EMPTY_CELL
    value, low, high = (
        _format_size(v, rate.unit, units) for v in (rate.value, rate.low, rate.high)
    )
    return f"{value} a year ({low} to {high})"


def _build_width_plot(register: Register, crack: RegisteredCrack) -> _Plot | None:
    def list_points(station: Station) -> list[tuple[Visit, float, float]]:
        return [(reading.visit, reading.change, reading.error) for reading in station.readings]

    series = {station.name: list_points(station) for station in (crack.overall, *crack.stations)}
    return _build_plot(
        register,
        series,
        lambda value: _format_size(value, crack.overall.unit, register.details.units),
    )


def _build_length_plot(register: Register, crack: RegisteredCrack) -> _Plot | None:
    points = [(entry.visit, entry.length_mm, 0.0) for entry in crack.entries if entry.length_mm]
    return _build_plot(
        register,
        {"all": points},
        lambda mm: formatting.format_length(mm, None, register.details.units),
    )


def _build_plot(
    register: Register,
    series: dict[str, list[tuple[Visit, float, float]]],
    format_value: Callable[[float], str],
) -> _Plot | None:
    """Lay out (visit, value, error) series by date, or evenly if a date is unknown."""
    if max(map(len, series.values())) < 2:
        return None
    visits = register.visits
    days = [visit.date.toordinal() for visit in visits if visit.date]
    times = days if len(days) == len(visits) and days[0] < days[-1] else list(range(len(visits)))
    xs = np.interp(times, (times[0], times[-1]), (_PLOT_LEFT + 10, _PLOT_RIGHT)).round(1).tolist()
    x_by_visit = dict(zip(visits, xs, strict=True))
    bounds = [v + sign * e for points in series.values() for _, v, e in points for sign in (-1, 1)]
    limits = min(0.0, *bounds), max(1e-6, *bounds)

    def compute_y(value: float) -> float:
        return round(float(np.interp(value, limits, (_PLOT_BOTTOM, _PLOT_TOP))), 1)

    laid_out = [
        (
            name,
            [
                (x_by_visit[visit] + 3 * index, compute_y(v - e), compute_y(v), compute_y(v + e))
                for visit, v, e in points
            ],
        )
        for index, (name, points) in enumerate(series.items())
    ]
    x_ticks: list[tuple[float, str]] = []
    for visit, x in x_by_visit.items():
        if not x_ticks or x - x_ticks[-1][0] > 62:
            x_ticks.append((x, str(visit.date or visit.name[:12])))
    y_values = [0.0, *(limit for limit in limits if abs(compute_y(limit) - compute_y(0)) > 12)]
    return _Plot(laid_out, x_ticks, [(compute_y(value), format_value(value)) for value in y_values])

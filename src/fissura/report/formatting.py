"""Quantities, times and verdicts as text, identical in every output."""

import re

from fissura.media.video.timestamps import format_timestamp
from fissura.results import Crack, Inspection, Note
from fissura.results.decisions import Attribution
from fissura.survey.details import Units

EMPTY_CELL = "\N{EN DASH}"
MM_PER_INCH, MM_PER_FOOT = 25.4, 304.8
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
#: A length, a range or a rectangle's sides. A focal length is in millimeters everywhere.
_METRIC_LENGTH = re.compile(
    rf"(?<![\w.,])(?:({_NUMBER})( x | to ))?({_NUMBER}) (mm|cm|m)\b(?! equivalent)"
)
_FILE_EXTENSION = re.compile(r"\S\.[A-Za-z]")
_UNIT_MM = {"mm": 1, "cm": 10, "m": 1000}


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_length(mm: float | None, px: float | None = None, units: Units = "metric") -> str:
    """Return a length in `units`, in pixels if `mm` is None, or else `EMPTY_CELL`."""
    if mm is None:
        return EMPTY_CELL if px is None else f"{px:,.0f} px"
    if units == "us":
        feet = mm / MM_PER_FOOT
        return f"{feet:,.{3 if 0 < feet < 0.01 else 2 if feet < 100 else 0}f} ft"
    return f"{mm / 1000:,.2f} m" if mm >= 1000 else f"{mm:.{1 if 0 < mm < 10 else 0}f} mm"


def format_quantity(mm: float, units: Units = "metric") -> str:
    """Return a total length in meters or feet, so that a column of them has one unit."""
    length, unit = (mm / MM_PER_FOOT, "ft") if units == "us" else (mm / 1000, "m")
    return f"{length:,.{3 if 0 < length < 0.005 else 2}f} {unit}"


def convert_message_units(message: str, units: Units) -> str:
    """Return one of Fissura's stored messages, whose lengths are metric, in `units`.

    A message that names a file is unchanged, since the name may look like a length.
    """

    def convert_length(match: re.Match[str]) -> str:
        first, separator, second, metric_unit = match.groups("")
        unit, unit_mm = ("ft", MM_PER_FOOT) if metric_unit == "m" else ("in", MM_PER_INCH)
        values = (float(text) * _UNIT_MM[metric_unit] / unit_mm for text in (first, second) if text)
        # Parsing the rounded value again avoids an exponent for 1,000 and more.
        return separator.join(f"{float(f'{value:.3g}'):g}" for value in values) + f" {unit}"

    if units == "metric" or _FILE_EXTENSION.search(message):
        return message
    return _METRIC_LENGTH.sub(convert_length, message)


def format_width(mm: float | None, px: float | None = None, units: Units = "metric") -> str:
    """Return a width in `units`, in pixels if `mm` is None, or else `EMPTY_CELL`."""
    if mm is None:
        return EMPTY_CELL if px is None else f"{px:.1f} px"
    if units == "us":
        inches = mm / MM_PER_INCH
        return f"{inches:.{4 if inches < 0.02 else 3 if inches < 1 else 2}f} in"
    return f"{mm:.{3 if mm < 0.02 else 2 if mm < 10 else 1}f} mm"


def format_area(mm2: float | None, px2: float | None = None, units: Units = "metric") -> str:
    """Return an area in square meters or feet, in pixels if `mm2` is None, or `EMPTY_CELL`."""
    if mm2 is None:
        return EMPTY_CELL if px2 is None else f"{px2:,.0f} px\N{SUPERSCRIPT TWO}"
    area, unit = (mm2 / MM_PER_FOOT**2, "ft") if units == "us" else (mm2 / 1e6, "m")
    return f"{area:,.{4 if area < 0.01 else 3 if area < 1 else 2}f} {unit}\N{SUPERSCRIPT TWO}"


def format_limit(mm: float, units: Units = "metric") -> str:
    """Return a width limit without trailing zeros, such as "1.27 mm" or "0.05 in"."""
    return f"{mm / MM_PER_INCH:.3g} in" if units == "us" else f"{mm:g} mm"


def format_time_span(start_s: float, end_s: float) -> str:
    """Return an interval of a video, such as "0:01.0 to 0:05.0"."""
    return f"{format_timestamp(start_s)} to {format_timestamp(end_s)}"


def format_datetime(iso: str | None) -> str:
    """Return an ISO 8601 time to the minute, in its local time zone; empty for None."""
    return (iso or "")[: len("2000-01-01 00:00")].replace("T", " ")


def format_attribution(attribution: Attribution) -> str:
    """Return "by NAME, TIME"."""
    reviewer = attribution.reviewer or "an unnamed reviewer"
    return f"by {reviewer}, {format_datetime(attribution.decided_at)}"


def format_note(annotation: Note) -> str:
    """Return a point note's label, kind and text."""
    label = f"N{annotation.note_id} {annotation.kind}"
    return f"{label}: {annotation.text}" if annotation.text else label


def format_crack_width(crack: Crack, units: Units = "metric") -> str:
    """Return the governing width; a bound is preceded by "at most" or "at least"."""
    if crack.width_kind == "unknown":
        return "unknown"
    if crack.width_kind == "upper_bound":
        bound_mm = crack.width_high_mm or crack.width_max_mm
        return f"at most {format_width(bound_mm, crack.width_high_px or crack.width_max_px, units)}"
    width = format_width(crack.width_max_mm, crack.width_max_px, units)
    return f"at least {width}" if crack.width_kind == "lower_bound" else width


def format_width_interval(crack: Crack, units: Units = "metric") -> str:
    """Return the governing width's 90% interval; `EMPTY_CELL` for a bound or a gauge reading."""
    is_gauge = crack.width_decision is not None and crack.width_decision.method == "gauge"
    if not crack.has_measured_width or crack.width_high_px is None or is_gauge:
        return EMPTY_CELL
    low = format_width(crack.width_low_mm, crack.width_low_px, units).split()[0]
    return f"{low} to {format_width(crack.width_high_mm, crack.width_high_px, units)}"


def format_typical_width(crack: Crack, units: Units = "metric") -> str:
    """Return the median width, or the mean for results that were stored without a median."""
    if not crack.has_measured_width:
        return EMPTY_CELL
    if crack.width_typical_px is None:
        return format_width(crack.width_mean_mm, crack.width_mean_px, units)
    return format_width(crack.width_typical_mm, crack.width_typical_px, units)


def format_verdict(inspection: Inspection, units: Units = "metric") -> str:
    """Return one image's result as a sentence. A poor image never reads as a sound surface."""
    quality, cracks = inspection.quality, format_count(len(inspection.cracks), "crack")
    reasons = f" ({'; '.join(quality.reasons)})" if quality.reasons else ""
    reasons = convert_message_units(reasons, units)
    if quality.status == "not assessable":
        consequence = f"this {inspection.kind} cannot show whether the surface is sound"
        verdict = f"Not assessable{reasons}: {consequence}."
        if inspection.cracks:
            verdict += f" {cracks} found all the same; only those reviewed count."
    elif quality.is_limited_by_image:
        result = f"{cracks} found" if inspection.cracks else "None was found"
        verdict = f"Limited{reasons}: cracks may have been missed. {result}."
    else:
        verdict = f"{cracks if inspection.cracks else 'No cracks'} found{reasons}."
    if inspection.defects:
        verdict += f" {format_count(len(inspection.defects), 'other defect')} outlined."
    return verdict

"""The workbook's crack schedule: the few columns that an engineer prints, with plain headings."""

from collections.abc import Iterator
from typing import NamedTuple

from fissura.report import crack_text
from fissura.report.formatting import MM_PER_FOOT, MM_PER_INCH, format_crack_width
from fissura.report.graded import GradedCrack, GradedPhoto
from fissura.report.tables import Value
from fissura.survey.details import Units

#: In characters.
REMARKS_WIDTH = 60


class ScheduleColumn(NamedTuple):
    """A column's heading, its width in characters and its Excel number format."""

    heading: str
    width: int
    number_format: str = "General"


def list_schedule_columns(units: Units) -> list[ScheduleColumn]:
    """Return the columns of the rows of `iter_schedule_rows`."""
    width_unit, length_unit = ("in", "ft") if units == "us" else ("mm", "m")
    width_format = "0.000" if units == "us" else "0.00"
    return [
        ScheduleColumn("Element", 20),
        ScheduleColumn("Image", 28),
        ScheduleColumn("No.", 5, "0"),
        ScheduleColumn(f"Width, {width_unit}", 12, width_format),
        ScheduleColumn(f"Length, {length_unit}", 12, "#,##0.00"),
        ScheduleColumn("Grade", 20),
        ScheduleColumn("Remarks", REMARKS_WIDTH),
    ]


def iter_schedule_rows(photo: GradedPhoto) -> Iterator[list[Value]]:
    """Yield a row for each counted crack. A width that is not a measurement is in its remarks."""
    inspection, units = photo.inspection, photo.units
    width_unit_mm, length_unit_mm = (MM_PER_INCH, MM_PER_FOOT) if units == "us" else (1, 1000)
    for graded in photo.counted:
        crack = graded.crack
        width_mm = crack.width_max_mm if crack.width_kind == "measured" else None
        remarks = crack_text.list_schedule_remarks(graded, units)
        if width_mm is None:
            remarks.insert(0, _format_missing_width(graded, units))
        yield [
            inspection.element,
            inspection.source,
            crack.crack_id,
            width_mm and round(width_mm / width_unit_mm, 5),
            crack.length_mm and round(crack.length_mm / length_unit_mm, 4),
            crack_text.format_grade(graded) if photo.standard else None,
            " ".join([*remarks, crack.note]).strip(),
        ]


def _format_missing_width(graded: GradedCrack, units: Units) -> str:
    text = f"Width {format_crack_width(graded.crack, units)}."
    return text if graded.inspection.scale else f"No scale. {text}"

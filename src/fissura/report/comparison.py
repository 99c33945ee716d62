"""comparison.html and comparison.csv."""

from operator import attrgetter
from pathlib import Path

import numpy as np

from fissura.comparison.changes import GROWTH_KINDS, Change, Comparison
from fissura.comparison.decisions import ChangeRecord
from fissura.filesystem import OutputGuard
from fissura.report import palette, tables
from fissura.report.change_text import (
    KIND_MEANINGS,
    describe_change,
    format_decision,
    format_pieces,
    list_change_figures,
)
from fissura.report.csv_tables import open_row_writer
from fissura.report.html_report import get_template_environment, to_data_url

PAGE, TABLE = "comparison.html", "comparison.csv"


def _build_size_columns(unit: str) -> tables.Columns:
    names = [f"{name}_{unit}" for name in ("length_gain", "widening", "least_widening")]
    return tables.build_field_columns("crack", f"length_{unit} width_max_{unit}") | {
        name: attrgetter(name) for name in names
    }


_TABLE = tables.Table(
    {
        "survey": attrgetter("survey"),
        "source": attrgetter("source"),
        "crack_id": attrgetter("crack.crack_id"),
        "change": attrgetter("kind"),
        "other_sources": lambda change: "; ".join(change.other_sources),
        "other_cracks": lambda change: format_pieces(change.other_cracks),
        "compared_share": attrgetter("compared"),
        **_build_size_columns("px"),
        **_build_size_columns("mm"),
        "x_px": lambda change: change.at_xy[0],
        "y_px": lambda change: change.at_xy[1],
        "note": attrgetter("note"),
        "decision": lambda change: change.decision and change.decision.status,
        "old_width_max_mm": lambda change: change.old_crack and change.old_crack.width_max_mm,
        "old_length_mm": lambda change: change.old_crack and change.old_crack.length_mm,
    }
)


def write_comparison(comparison: Comparison, directory: Path) -> Path:
    """Write the page and the table into `directory`, and return the page's path."""
    guard = OutputGuard(directory, on_conflict="rename")
    with (
        guard.write(directory / TABLE) as temporary_path,
        open_row_writer(temporary_path, _TABLE) as write_row,
    ):
        for change in comparison.changes:
            write_row(_TABLE.build_row(change))
    page = (
        get_template_environment()
        .get_template("comparison.html")
        .generate(
            comparison=comparison,
            meanings=KIND_MEANINGS,
            growth=GROWTH_KINDS,
            describe=lambda change: _describe_in_full(change, comparison),
            data_url=to_data_url,
            path=format_svg_path,
        )
    )
    with (
        guard.write(directory / PAGE) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(page)
    return directory / PAGE


def _describe_in_full(change: Change, comparison: Comparison) -> tuple[str, list[tuple[str, str]]]:
    """Return a change's finding, and its figures as (name, text)."""
    record, details = ChangeRecord.from_change(change, comparison), comparison.new_details
    figures = list_change_figures(record, details)
    facts = [(name, f"was {old}, now {new}") for name, old, new in figures]
    others = format_pieces(change.other_cracks) or "; ".join(change.other_sources)
    facts += [
        ("Old survey" if change.survey == "new" else "New survey", others),
        ("Decision", format_decision(change.decision)),
        ("At the old visit", format_decision(change.earlier_decision)),
    ]
    return describe_change(record, details), [(name, text) for name, text in facts if text]


def format_svg_path(points_xy: np.ndarray) -> str:
    """Return the SVG path data of an (N, 2) polyline."""
    return "M" + " ".join(
        f"{value:.1f}" for value in palette.simplify_polyline(points_xy, 0.5).flat
    )

"""The blocks of which a report consists. The PDF, DOCX and HTML writers each lay them out.

Every string is plain text, in which a newline starts a new line. No writer parses it as markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from fissura.survey.previews import Preview

TextStyle = Literal["normal", "strong", "muted", "alert"]
TEXT_COLORS: dict[TextStyle, str] = {
    "normal": "#1c2430",
    "strong": "#1c2430",
    "muted": "#5d6878",
    "alert": "#b3261e",
}
RULE_COLOR, HEADER_COLOR = "#d5dae2", "#eef1f5"


class Text(NamedTuple):
    """A paragraph. It is a block, and also a part of a table cell or a card."""

    text: str
    style: TextStyle = "normal"
    #: The `anchor` of a heading that it links to.
    link: str = ""
    #: The color of a square before the text, as in a legend.
    swatch: str = ""


class FigureStroke(NamedTuple):
    """A polyline of a figure."""

    #: (N, 2), in the coordinates of `Figure.box_xywh`.
    points_xy: np.ndarray
    color: str
    width_pt: float = 1.0
    is_dashed: bool = False
    #: Equal to the row key of its crack, if it belongs to one.
    key: str = ""


class Label(NamedTuple):
    """A short ASCII text on a figure, centered on a point."""

    text: str
    center_xy: tuple[float, float]
    color: str = "#ffffff"
    key: str = ""


@dataclass(frozen=True, eq=False)
class Figure:
    """A window of an image with vector overlays. Pixel centers have integer coordinates."""

    box_xywh: tuple[int, int, int, int]
    description: str
    #: Covers `box_xywh`. Without one, the figure is filled with `background`.
    preview: Preview | None = None
    #: The path of `preview` in the survey's directory, if it is there.
    preview_file: str = ""
    background: str = "#808080"
    strokes: Sequence[FigureStroke] = ()
    labels: Sequence[Label] = ()
    #: The length in pixels and the label.
    scale_bar: tuple[float, str] | None = None

    @property
    def aspect(self) -> float:
        return self.box_xywh[2] / self.box_xywh[3]


@dataclass(frozen=True)
class Title:
    """The head of the first page."""

    text: str
    subtitle: str
    #: A PNG file; empty for none.
    logo: bytes = b""


@dataclass(frozen=True)
class Heading:
    """Level 1 starts a section, and level 2 an image or a table within one."""

    text: str
    level: Literal[1, 2] = 1
    #: Unique in the report; empty for a heading that is in no outline and no link's target.
    anchor: str = ""


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Fields:
    """Pairs of a name and a value."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class KeyFigures:
    """One row of headline values: for each its name, its value, and a caveat or ""."""

    items: Sequence[tuple[str, str, str]]


class TableColumn(NamedTuple):
    """A table's column. Its width is proportional to `weight`."""

    heading: str
    weight: float = 1.0
    is_numeric: bool = False


Cell = str | Figure | list[Text]


@dataclass(frozen=True)
class TableBlock:
    """Rows below a header that repeats on each page."""

    columns: Sequence[TableColumn]
    rows: Sequence[Sequence[Cell]]
    #: One per row, if the rows are cracks.
    row_keys: Sequence[str] = ()
    #: Whether the last row is a total.
    has_total: bool = False


@dataclass(frozen=True)
class Card:
    """Figures side by side, above an optional chart and a caption."""

    figures: Sequence[Figure]
    caption: Sequence[Text]
    chart: Figure | None = None


@dataclass(frozen=True)
class Cards:
    """A grid of cards."""

    cards: Sequence[Card]
    #: On a printed page.
    column_count: int = 2


@dataclass(frozen=True)
class Overview:
    """An image with its findings, its legend and its properties."""

    figure: Figure
    legend: Sequence[Text]
    properties: Sequence[tuple[str, str]] = field(default_factory=list)
    #: Whether the figure takes the full width, so that the properties follow below it.
    is_large: bool = False
    #: Whether a table of its findings follows, whose first rows belong on the same page.
    has_table: bool = False


@dataclass(frozen=True)
class Signature:
    """Lines to sign and date."""

    #: The signatory's name, credentials and firm; empty if unknown.
    signatory: str


Block = (
    Title
    | Heading
    | Text
    | Bullets
    | Fields
    | KeyFigures
    | TableBlock
    | Cards
    | Overview
    | Signature
)


def get_cell_text(cell: Cell) -> str:
    """Return the text of a table cell on one line; empty for a figure."""
    if isinstance(cell, Figure):
        return ""
    return cell if isinstance(cell, str) else "; ".join(part.text for part in cell)

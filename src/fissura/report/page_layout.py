"""Page and figure sizes that the PDF and the DOCX share. All are in points."""

from collections.abc import Sequence
from typing import NamedTuple

from fissura.report.content import Figure, TableColumn
from fissura.survey.details import Units

POINTS_PER_MM = 72 / 25.4
MARGIN = 17 * POINTS_PER_MM
BODY_SIZE, SMALL_SIZE, TITLE_SIZE, KEY_FIGURE_SIZE = 8.5, 7.5, 19.0, 12.5
HEADING_SIZES = {1: 13.0, 2: 10.0}
CELL_PADDING, FIGURE_GAP = 3.0, 4.0
MAX_LOGO_WH = (140.0, 46.0)
#: An overview's fraction of the text width, where its properties stand beside it.
OVERVIEW_FRACTION = 0.62
MAX_OVERVIEW_HEIGHT, MAX_MAP_HEIGHT = 76 * POINTS_PER_MM, 150 * POINTS_PER_MM
FIELD_NAME_WIDTH = 74.0


class PageSize(NamedTuple):
    """A sheet of paper, in portrait orientation."""

    width: float
    height: float

    @property
    def text_width(self) -> float:
        return self.width - 2 * MARGIN


def get_page_size(units: Units) -> PageSize:
    """Return Letter for US units, and A4 otherwise."""
    return (
        PageSize(612, 792) if units == "us" else PageSize(210 * POINTS_PER_MM, 297 * POINTS_PER_MM)
    )


def compute_column_widths(columns: Sequence[TableColumn], table_width: float) -> list[float]:
    """Divide `table_width` among `columns` by their weights."""
    total_weight = sum(column.weight for column in columns)
    return [table_width * column.weight / total_weight for column in columns]


def fit_figure_width(figure: Figure, max_width: float, max_height: float | None = None) -> float:
    """Return the width at which `figure` fits a box, by default a 4:3 one."""
    return min(max_width, (max_height or 0.75 * max_width) * figure.aspect)


def compute_overview_widths(figure: Figure, text_width: float) -> tuple[float, float]:
    """Return the widths of an overview's figure, and of the properties beside it."""
    width = fit_figure_width(figure, OVERVIEW_FRACTION * text_width, MAX_OVERVIEW_HEIGHT)
    return width, text_width - width - 2 * FIGURE_GAP


def fit_logo_size(size_wh: tuple[int, int]) -> tuple[float, float]:
    """Return the width and height at which a logo of `size_wh` pixels fits its box."""
    zoom = min(MAX_LOGO_WH[0] / size_wh[0], MAX_LOGO_WH[1] / size_wh[1])
    return size_wh[0] * zoom, size_wh[1] * zoom

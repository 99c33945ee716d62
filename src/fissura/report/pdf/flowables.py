"""Convert a report's blocks to Platypus flowables."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, assert_never

from PIL import Image
from reportlab import platypus
from reportlab.lib.colors import HexColor
from reportlab.platypus import Flowable, Spacer

from fissura.report import content
from fissura.report import page_layout as layout
from fissura.report.content import HEADER_COLOR, RULE_COLOR, TEXT_COLORS, Figure, Text
from fissura.report.figures import split_into_strips
from fissura.report.page_layout import BODY_SIZE, CELL_PADDING, FIGURE_GAP, SMALL_SIZE
from fissura.report.pdf.figures import FigureFlowable, ImageStore
from fissura.report.pdf.text import ParagraphFactory

#: A table with more rows is laid out in parts, since Platypus measures all of it on each page.
_MAX_TABLE_ROWS = 200
#: Text of this many characters may be taller than a page, so its row may be split.
_MIN_SPLITTABLE_LENGTH = 400
_HEADER_FILL, _RULE_STROKE = HexColor(HEADER_COLOR), HexColor(RULE_COLOR)


class Bookmark(Flowable):
    """Registers a heading as a link target and in the outline."""

    def __init__(self, heading: content.Heading) -> None:
        super().__init__()
        self.heading = heading

    def draw(self) -> None:
        self.canv.bookmarkHorizontal(self.heading.anchor, 0, 0)
        self.canv.addOutlineEntry(self.heading.text, self.heading.anchor, self.heading.level - 1)


class FlowableBuilder(ParagraphFactory):
    """Builds the flowables of blocks for a frame that is `width` points wide."""

    def __init__(self, width: float, images: ImageStore) -> None:
        super().__init__()
        self._width, self._images = width, images

    def build_flowables(self, block: content.Block) -> list[Flowable]:
        """Return the flowables of `block`, from top to bottom."""
        match block:
            case content.Title():
                return self._build_title(block)
            case content.Heading():
                return self._build_heading(block)
            case Text():
                size = SMALL_SIZE if block.style == "muted" else BODY_SIZE
                return [*self.build_paragraphs(block, size, is_body=True), Spacer(0, 4)]
            case content.Bullets():
                pairs = [("\N{BULLET}", item) for item in block.items]
                return [self._build_fields(pairs, self._width, 9, SMALL_SIZE)]
            case content.Fields():
                name_width = layout.FIELD_NAME_WIDTH
                return [self._build_fields(block.pairs, self._width, name_width, BODY_SIZE)]
            case content.KeyFigures():
                return [self._build_key_figures(block)]
            case content.TableBlock():
                starts = range(0, len(block.rows), _MAX_TABLE_ROWS)
                return [self._build_table(block, start) for start in starts]
            case content.Cards():
                return self._build_cards(block)
            case content.Overview():
                return self._build_overview(block)
            case content.Signature():
                return [self._build_signature(block)]
        assert_never(block)

    def _build_texts(self, texts: Sequence[Text], size: float, **options: bool) -> list[Flowable]:
        return [part for text in texts for part in self.build_paragraphs(text, size, **options)]

    def _build_figure(self, figure: Figure, width: float, height: float | None = None) -> Flowable:
        return FigureFlowable(figure, layout.fit_figure_width(figure, width, height), self._images)

    def _build_title(self, title: content.Title) -> list[Flowable]:
        texts = self._build_texts([Text(title.text, "strong")], layout.TITLE_SIZE)
        texts += self._build_texts([Text(title.subtitle, "muted")], layout.HEADING_SIZES[2])
        logo, logo_width = [], 0.0
        if title.logo:
            with Image.open(BytesIO(title.logo)) as image:
                logo_width, logo_height = layout.fit_logo_size(image.size)
            logo = [platypus.Image(BytesIO(title.logo), logo_width, logo_height)]
        widths = [self._width - logo_width - 10, logo_width + 10]
        style = [("LINEBELOW", (0, 0), (-1, 0), 1, TEXT_COLORS["normal"])]
        commands = [*style, ("ALIGN", (1, 0), (1, 0), "RIGHT")]
        return [_build_grid([[texts, logo]], widths, commands, bottom=5, splitInRow=1)]

    def _build_heading(self, heading: content.Heading) -> list[Flowable]:
        flowables: list[Flowable] = [Spacer(0, 12 if heading.level == 1 else 8)]
        if heading.anchor:
            flowables.append(Bookmark(heading))
        size = layout.HEADING_SIZES[heading.level]
        flowables += self.build_paragraphs(Text(heading.text, "strong"), size)
        if heading.level == 1:
            flowables.append(platypus.HRFlowable("100%", 0.6, color=RULE_COLOR, spaceAfter=0))
        flowables.append(Spacer(0, 4))
        return flowables

    def _build_fields(
        self, pairs: Sequence[tuple[str, str]], width: float, name_width: float, size: float
    ) -> Flowable:
        rows = [
            [self._build_texts([Text(name, "muted")], size), self._build_texts([Text(text)], size)]
            for name, text in pairs
        ]
        is_splittable = any(_is_long(text) for _, text in pairs)
        widths = [name_width, width - name_width]
        return _build_grid(rows, widths, bottom=1.5, splitInRow=is_splittable)

    def _build_key_figures(self, block: content.KeyFigures) -> Flowable:
        cells = [
            self._build_texts([Text(value, "strong")], layout.KEY_FIGURE_SIZE)
            + self._build_texts([Text(name, "muted"), Text(caveat, "alert")], SMALL_SIZE)
            for name, value, caveat in block.items
        ]
        commands = [
            ("BACKGROUND", (0, 0), (-1, -1), HEADER_COLOR),
            ("INNERGRID", (0, 0), (-1, -1), 3, "white"),
        ]
        widths = [self._width / len(cells)] * len(cells)
        return _build_grid([cells], widths, commands, side=6, top=5, bottom=6, spaceAfter=8)

    def _build_cell(
        self,
        cell: content.Cell,
        column: content.TableColumn,
        width: float,
        style: content.TextStyle,
    ) -> list[Flowable]:
        if isinstance(cell, Figure):
            return [self._build_figure(cell, width - 2 * CELL_PADDING)]
        texts = [Text(cell, style)] if isinstance(cell, str) else cell
        return self._build_texts(texts, SMALL_SIZE, is_right_aligned=column.is_numeric)

    def _build_table(self, table: content.TableBlock, start: int) -> Flowable:
        widths = layout.compute_column_widths(table.columns, self._width)
        body = table.rows[start : start + _MAX_TABLE_ROWS]
        rows = [
            [
                self._build_cell(cell, column, width, "normal" if index else "muted")
                for cell, column, width in zip(row, table.columns, widths, strict=True)
            ]
            for index, row in enumerate([[column.heading for column in table.columns], *body])
        ]
        commands: list[tuple[Any, ...]] = [
            ("BACKGROUND", (0, 0), (-1, 0), _HEADER_FILL),
            ("LINEBELOW", (0, 1), (-1, -1), 0.4, _RULE_STROKE),
        ]
        if table.has_total and start + len(body) == len(table.rows):
            commands.append(("BACKGROUND", (0, -1), (-1, -1), HEADER_COLOR))
        is_splittable = any(_is_long(content.get_cell_text(cell)) for row in body for cell in row)
        if len(body) > 1 and not is_splittable:
            # A page break leaves at least two rows on each side.
            last = len(body)
            commands += [("NOSPLIT", (0, 0), (-1, 2)), ("NOSPLIT", (0, last - 1), (-1, last))]
        options = {"repeatRows": 1, "splitInRow": is_splittable}
        return _build_grid(rows, widths, commands, side=CELL_PADDING, top=2, bottom=2, **options)

    def _build_cards(self, block: content.Cards) -> list[Flowable]:
        gap, count = 3 * FIGURE_GAP, block.column_count
        card_width = (self._width - gap * (count - 1)) / count
        grids = []
        for start in range(0, len(block.cards), count):
            cards = block.cards[start : start + count]
            cells = [self._build_card(card, card_width) for card in cards]
            is_splittable = any(_is_long(content.get_cell_text([*card.caption])) for card in cards)
            commands = [("RIGHTPADDING", (0, 0), (-2, -1), gap)] if len(cells) > 1 else []
            widths = [card_width + gap] * (len(cells) - 1) + [card_width]
            grids.append(_build_grid([cells], widths, commands, splitInRow=is_splittable))
        return grids

    def _build_card(self, card: content.Card, width: float) -> list[Flowable]:
        flowables: list[Flowable] = []
        if count := len(card.figures):
            figure_width = (width - FIGURE_GAP * (count - 1)) / count
            figures = [self._build_figure(figure, figure_width) for figure in card.figures]
            widths = [figure_width + FIGURE_GAP] * (count - 1) + [figure_width]
            flowables.append(_build_grid([figures], widths, spaceAfter=2))
        if card.chart:
            flowables += [self._build_figure(card.chart, width), Spacer(0, 2)]
        return flowables + self._build_texts(card.caption, SMALL_SIZE)

    def _build_overview(self, overview: content.Overview) -> list[Flowable]:
        figure_width, side_width = layout.compute_overview_widths(overview.figure, self._width)
        properties = self._build_fields(overview.properties, side_width, 72, SMALL_SIZE)
        legend = self._build_texts(overview.legend, SMALL_SIZE)
        if overview.is_large:
            strips = [
                _build_grid([[self._build_figure(strip, self._width, layout.MAX_MAP_HEIGHT)]], None)
                for strip in split_into_strips(overview.figure)
            ]
            return [*strips, _build_grid([[legend, properties]], [figure_width, side_width])]
        figure = self._build_figure(overview.figure, figure_width, layout.MAX_OVERVIEW_HEIGHT)
        widths = [figure_width + 2 * FIGURE_GAP, side_width]
        return [_build_grid([[figure, [properties, *legend]]], widths)]

    def _build_signature(self, signature: content.Signature) -> Flowable:
        texts = [
            [Text("Signature", "muted"), Text(signature.signatory)],
            [],
            [Text("Date", "muted")],
        ]
        cells = [self._build_texts(column, BODY_SIZE) for column in texts]
        commands = [("LINEABOVE", (x, 1), (x, 1), 0.6, TEXT_COLORS["normal"]) for x in (0, 2)]
        widths = [fraction * self._width for fraction in (0.6, 0.1, 0.3)]
        rows = [[Spacer(0, 44), [], []], cells]
        return _build_grid(rows, widths, commands, top=3, splitByRow=0)


def _is_long(text: str) -> bool:
    return len(text) >= _MIN_SPLITTABLE_LENGTH or text.count("\n") > 20


def _build_grid(
    rows: Sequence[Sequence[Any]],
    widths: Sequence[float] | None,
    commands: Sequence[tuple[Any, ...]] = (),
    *,
    side: float = 0,
    top: float = 0,
    bottom: float = 0,
    **options: Any,
) -> Flowable:
    """Return a Platypus table whose cells have the paddings `side`, `top` and `bottom`."""
    paddings = {"LEFT": side, "RIGHT": side, "TOP": top, "BOTTOM": bottom}
    style = [(f"{name}PADDING", (0, 0), (-1, -1), value) for name, value in paddings.items()]
    style += [("VALIGN", (0, 0), (-1, -1), "TOP"), *commands]
    return platypus.Table(rows, widths, style=style, hAlign="LEFT", **({"spaceAfter": 6} | options))

"""The report as a Word document, from the same blocks as the PDF."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any, assert_never

import docx
from bidi import get_base_level
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.oxml.shape import CT_Inline
from docx.parts.image import ImagePart
from docx.shared import Pt, RGBColor
from docx.table import Table, _Cell
from docx.text.paragraph import Paragraph
from PIL import Image

from fissura.report import content
from fissura.report import page_layout as layout
from fissura.report.content import HEADER_COLOR, RULE_COLOR, TEXT_COLORS, Figure, Text
from fissura.report.data import ReportData
from fissura.report.figure_pixels import render_figure
from fissura.report.figures import split_into_strips
from fissura.report.page_layout import CELL_PADDING, FIGURE_GAP
from fissura.report.sections import iter_document_blocks
from fissura.report.spool import Spool

_FONT = "Arial"
#: Characters that XML 1.0 cannot hold.
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
#: The size and the space before and after, in points, of each paragraph style.
_PARAGRAPH_STYLES = {
    "Normal": (layout.BODY_SIZE + 0.5, 0, 4),
    "Title": (layout.TITLE_SIZE, 0, 2),
    "Heading 1": (layout.HEADING_SIZES[1], 14, 4),
    "Heading 2": (layout.HEADING_SIZES[2], 10, 3),
    "List Bullet": (layout.BODY_SIZE + 0.5, 0, 2),
    "Footer": (layout.SMALL_SIZE, 0, 0),
    "Field": (layout.BODY_SIZE + 0.5, 0, 1),
    "Cell": (layout.SMALL_SIZE + 0.5, 1, 1),
    "Key Figure": (layout.KEY_FIGURE_SIZE, 3, 0),
    "Spacer": (3, 0, 0),
}
_TABLE_STYLE = f"""<w:style {nsdecls("w")} w:type="table" w:styleId="{{name}}" w:customStyle="1">
<w:name w:val="{{name}}"/><w:tblPr>{{borders}}<w:tblCellMar>
<w:left w:w="{{padding}}" w:type="dxa"/><w:right w:w="{{padding}}" w:type="dxa"/>
</w:tblCellMar></w:tblPr></w:style>"""
_ROW_BORDERS = "".join(
    f'<w:{side} w:val="single" w:sz="4" w:color="{RULE_COLOR[1:]}"/>'
    for side in ("bottom", "insideH")
)


def write_docx(report_data: ReportData, path: Path) -> None:
    """Write the report for editing in a word processor."""
    writer = _DocxWriter(report_data)
    for block in iter_document_blocks(report_data):
        writer.add_block(block)
    writer.document.save(str(path))


class _SpooledImagePart(ImagePart):
    """A JPEG that stays on disk until the document is saved."""

    def __init__(self, index: int, spool: Spool, jpeg: bytes) -> None:
        super().__init__(PackURI(f"/word/media/figure{index}.jpeg"), CONTENT_TYPE.JPEG, b"")
        self._spool, self._entry = spool, spool.append_bytes(jpeg)

    @property
    def blob(self) -> bytes:
        return self._spool.read_bytes(self._entry)


class _DocxWriter:
    def __init__(self, report_data: ReportData) -> None:
        self.document = document = docx.Document()
        page, section = layout.get_page_size(report_data.units), document.sections[0]
        self._width, self._spool, self._figure_indices = page.text_width, Spool(), count(2)
        section.page_width, section.page_height = Pt(page.width), Pt(page.height)
        section.left_margin = section.right_margin = Pt(layout.MARGIN)
        section.top_margin = section.bottom_margin = Pt(layout.MARGIN)
        section.footer_distance = Pt(layout.MARGIN / 2)
        #: The latest heading, and whether the previous block was that heading.
        self._heading, self._follows_heading = "", False
        self._define_styles()
        properties, title = document.core_properties, _to_xml_text(report_data.title)
        # Office limits a property to 255 characters.
        properties.title = title[:255]
        properties.author = _to_xml_text(report_data.details.inspector)[:255]
        properties.comments = properties.last_modified_by = ""
        properties.created = properties.modified = datetime.now(UTC)
        footer = section.footer.paragraphs[0]
        footer.add_run(f"{' '.join(title.split())[:80]}\tPage ")
        footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))
        footer.add_run(" of ")
        footer._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "NUMPAGES"}))

    def _define_styles(self) -> None:
        styles: Any = self.document.styles
        for name, (size, space_before, space_after) in _PARAGRAPH_STYLES.items():
            style = (
                styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
            )
            for inherited in style.element.xpath("w:rPr/w:rFonts | w:pPr/w:pBdr"):
                inherited.getparent().remove(inherited)
            style.font.name, style.font.size = _FONT, Pt(size)
            # Right-to-left text has its own size, in half points.
            for complex_size in style.element.xpath("w:rPr/w:szCs"):
                complex_size.getparent().remove(complex_size)
            style.element.rPr.sz.addnext(OxmlElement("w:szCs", {qn("w:val"): f"{2 * size:.0f}"}))
            style.font.bold = name.startswith(("Title", "Heading"))
            style.font.color.rgb = RGBColor.from_string(TEXT_COLORS["normal"][1:])
            spacing = style.paragraph_format
            spacing.space_before, spacing.space_after = Pt(space_before), Pt(space_after)
            spacing.line_spacing = 1
        colored_styles: tuple[content.TextStyle, ...] = ("muted", "alert")
        for text_style in colored_styles:
            style = styles.add_style(text_style.capitalize(), WD_STYLE_TYPE.CHARACTER)
            style.font.color.rgb = RGBColor.from_string(TEXT_COLORS[text_style][1:])
        tab_stops = styles["Footer"].paragraph_format.tab_stops
        tab_stops.clear_all()
        tab_stops.add_tab_stop(Pt(self._width), WD_TAB_ALIGNMENT.RIGHT)
        for name, borders, padding in [
            ("Layout", "", 0),
            ("Data", f"<w:tblBorders>{_ROW_BORDERS}</w:tblBorders>", Pt(CELL_PADDING).twips),
        ]:
            xml = _TABLE_STYLE.format(name=name, borders=borders, padding=padding)
            styles.element.append(parse_xml(xml))

    def add_block(self, block: content.Block) -> None:
        match block:
            case content.Title():
                self._add_title(block)
            case content.Heading():
                self._add_text(Text(block.text), f"Heading{block.level}")
                self._heading, self._follows_heading = block.text, True
                return
            case Text():
                paragraph = self._add_text(block, "Normal")
                paragraph.paragraph_format.keep_with_next = self._follows_heading or None
            case content.Bullets():
                for item in block.items:
                    self._add_text(Text(item), "ListBullet")
            case content.Fields():
                self._add_fields(block.pairs)
            case content.KeyFigures():
                self._add_key_figures(block)
            case content.TableBlock():
                self._add_data_table(block)
            case content.Cards():
                self._add_cards(block)
            case content.Overview():
                self._add_overview(block)
            case content.Signature():
                self._add_signature(block)
            case _:
                assert_never(block)
        self._follows_heading = False

    def _add_text(self, text: Text, style_id: str) -> Paragraph:
        return _write_text(self.document.add_paragraph(), text, style_id)

    def _add_table(
        self, widths: Sequence[float], style_id: str, *, keep_with_next: bool = False
    ) -> Table:
        # `Document.add_table` searches the whole document for its width on each call.
        table = self.document._body.add_table(0, len(widths), Pt(self._width))
        table._tbl.tblStyle_val, table.autofit = style_id, False
        for column, width in zip(table.columns, widths, strict=True):
            column.width = Pt(width)
        # Word joins tables that no paragraph separates.
        self._add_text(Text(""), "Spacer").paragraph_format.keep_with_next = keep_with_next or None
        return table

    def _add_figure(self, paragraph: Paragraph, figure: Figure, width: float) -> None:
        # `Run.add_picture` searches the whole document on each call, which takes quadratic time.
        index = next(self._figure_indices)
        part = _SpooledImagePart(index, self._spool, render_figure(figure, width))
        self.document.part.rels.add_relationship(RELATIONSHIP_TYPE.IMAGE, part, f"figure{index}")
        size = Pt(width), Pt(width / figure.aspect)
        inline = CT_Inline.new_pic_inline(index, f"figure{index}", f"figure{index}.jpeg", *size)
        inline.attrib.update(dict.fromkeys(("distL", "distR", "distT", "distB"), "0"))
        inline.docPr.set("descr", _to_xml_text(figure.description))
        paragraph.add_run()._r.add_drawing(inline)

    def _add_title(self, title: content.Title) -> None:
        logo_width = layout.MAX_LOGO_WH[0] if title.logo else 1
        table = self._add_table([self._width - logo_width, logo_width], "Layout")
        text_cell, logo_cell = _add_row(table)
        _write_text(text_cell.paragraphs[0], Text(title.text), "Title")
        _write_text(text_cell.add_paragraph(), Text(title.subtitle, "muted"), "Normal")
        if title.logo:
            with Image.open(BytesIO(title.logo)) as image:
                width, height = layout.fit_logo_size(image.size)
            logo_cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT
            logo_cell.paragraphs[0].add_run().add_picture(
                BytesIO(title.logo), Pt(width), Pt(height)
            )

    def _add_fields(self, pairs: Sequence[tuple[str, str]]) -> None:
        name_width = layout.FIELD_NAME_WIDTH
        table = self._add_table([name_width, self._width - name_width], "Layout")
        for name, value in pairs:
            name_cell, value_cell = _add_row(table, can_split=True)
            _fill_cell(name_cell, [Text(name, "muted")], "Field")
            _fill_cell(value_cell, [Text(value)], "Field")

    def _add_key_figures(self, block: content.KeyFigures) -> None:
        table = self._add_table([self._width / len(block.items)] * len(block.items), "Data")
        for cell, (name, value, caveat) in zip(_add_row(table), block.items, strict=True):
            _shade_cell(cell)
            _fill_cell(cell, [Text(value, "strong")], "KeyFigure")
            for text in (Text(name, "muted"), Text(caveat, "alert")):
                _write_text(cell.add_paragraph(), text, "Cell")

    def _add_data_table(self, block: content.TableBlock) -> None:
        widths = layout.compute_column_widths(block.columns, self._width)
        table = self._add_table(widths, "Data")
        header = [[Text(column.heading, "muted")] for column in block.columns]
        if any(isinstance(cell, Figure) for row in block.rows for cell in row):
            # The header repeats on each page, so it names the image of these findings.
            header[-1] = [Text(f"{block.columns[-1].heading} on {self._heading}", "muted")]
        row_count = len(block.rows)
        for index, row in enumerate([header, *block.rows]):
            cells = _add_row(table, is_header=index == 0)
            # A page break leaves at least two rows on each side.
            if index in (0, 1, row_count - 1) and index < row_count:
                _keep_with_next(cells)
            for cell, value, column, width in zip(cells, row, block.columns, widths, strict=True):
                if isinstance(value, Figure):
                    figure_width = layout.fit_figure_width(value, width - 2 * CELL_PADDING)
                    self._add_figure(_fill_cell(cell, [Text("")], "Cell")[0], value, figure_width)
                    continue
                texts = [Text(value)] if isinstance(value, str) else value
                for paragraph in _fill_cell(cell, texts, "Cell"):
                    if column.is_numeric:
                        paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
                if index == 0 or (block.has_total and index == len(block.rows)):
                    _shade_cell(cell)

    def _add_cards(self, block: content.Cards) -> None:
        column_width = self._width / block.column_count
        table = self._add_table([column_width] * block.column_count, "Layout")
        card_width = column_width - 2 * FIGURE_GAP
        for start in range(0, len(block.cards), block.column_count):
            for cell, card in zip(_add_row(table), block.cards[start:], strict=False):
                paragraph = _fill_cell(cell, [Text("")], "Cell")[0]
                for figure in card.figures:
                    max_width = card_width / len(card.figures) - FIGURE_GAP
                    self._add_figure(paragraph, figure, layout.fit_figure_width(figure, max_width))
                    paragraph.add_run(" ")
                if card.chart:
                    paragraph = _write_text(cell.add_paragraph(), Text(""), "Cell")
                    self._add_figure(paragraph, card.chart, card_width - FIGURE_GAP)
                for text in card.caption:
                    paragraph = _write_text(cell.add_paragraph(), text, "Cell")
                    paragraph.paragraph_format.right_indent = Pt(2 * FIGURE_GAP)
                paragraph.paragraph_format.space_after = Pt(2 * FIGURE_GAP)

    def _add_overview(self, overview: content.Overview) -> None:
        figure_width, side_width = layout.compute_overview_widths(overview.figure, self._width)
        for strip in split_into_strips(overview.figure) if overview.is_large else ():
            width = layout.fit_figure_width(strip, self._width, layout.MAX_MAP_HEIGHT)
            self._add_figure(self._add_text(Text(""), "Normal"), strip, width)
        widths = [self._width - side_width, side_width]
        cells = _add_row(self._add_table(widths, "Layout", keep_with_next=overview.has_table))
        if overview.has_table:
            _keep_with_next(cells)
        figure_cell, text_cell = cells
        names = [Text(f"{name}: ", "muted") for name, _ in overview.properties]
        paragraphs = _fill_cell(text_cell, names, "Cell")
        for paragraph, (_, value) in zip(paragraphs, overview.properties, strict=True):
            paragraph.add_run(_to_xml_text(value.replace("\n", "; ")))
        if overview.is_large:
            _fill_cell(figure_cell, overview.legend, "Cell")
            return
        for text in overview.legend:
            _write_text(text_cell.add_paragraph(), text, "Cell")
        self._add_figure(figure_cell.paragraphs[0], overview.figure, figure_width)

    def _add_signature(self, signature: content.Signature) -> None:
        table = self._add_table([0.65 * self._width, 0.35 * self._width], "Layout")
        columns = [("Signature", signature.signatory, 52), ("Date", "", 28)]
        for cell, (label, name, line_length) in zip(_add_row(table), columns, strict=True):
            texts = [Text("_" * line_length), Text(label, "muted"), Text(name)]
            _fill_cell(cell, texts, "Field")[0].paragraph_format.space_before = Pt(40)


def _to_xml_text(text: str) -> str:
    return _INVALID_XML.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def _write_text(paragraph: Paragraph, text: Text, style_id: str) -> Paragraph:
    """Set the empty `paragraph` to `text`. Style ids avoid python-docx's slow lookup by name."""
    paragraph._p.style = style_id
    if text.swatch:
        swatch = paragraph.add_run("\N{BLACK SQUARE} ")
        swatch.font.color.rgb = RGBColor.from_string(text.swatch[1:])
    if text.text:
        run = paragraph.add_run(_to_xml_text(text.text))
        if text.style != "normal":
            run._r.style = text.style.capitalize()
        if style_id in ("Normal", "Field") and get_base_level(run.text) == 1:
            run.font.rtl = True
            paragraph._p.get_or_add_pPr().append(OxmlElement("w:bidi"))
    return paragraph


def _fill_cell(cell: _Cell, texts: Sequence[Text], style_id: str) -> list[Paragraph]:
    paragraphs = [cell.paragraphs[0], *(cell.add_paragraph() for _ in texts[1:])]
    return [_write_text(*pair, style_id) for pair in zip(paragraphs, texts, strict=False)]


def _add_row(table: Table, *, is_header: bool = False, can_split: bool = False) -> Sequence[_Cell]:
    row = table.add_row()._tr
    if not can_split:
        row.get_or_add_trPr().append(OxmlElement("w:cantSplit"))
    if is_header:
        row.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    return [_Cell(cell, table) for cell in row.tc_lst]


def _keep_with_next(cells: Sequence[_Cell]) -> None:
    """Keep a row on one page with what follows it."""
    for cell in cells:
        cell.paragraphs[0].paragraph_format.keep_with_next = True


def _shade_cell(cell: _Cell) -> None:
    shading = OxmlElement("w:shd", {qn("w:val"): "clear", qn("w:fill"): HEADER_COLOR[1:]})
    cell._tc.get_or_add_tcPr().append(shading)

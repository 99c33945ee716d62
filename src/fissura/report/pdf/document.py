"""Write the PDF: page template, footer, and lazy generation of the flowables."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from reportlab import rl_config
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    BaseDocTemplate,
    CondPageBreak,
    Flowable,
    Frame,
    PageTemplate,
    Table,
)

from fissura.report import content, formatting
from fissura.report.data import ReportData
from fissura.report.page_layout import MARGIN, SMALL_SIZE, get_page_size
from fissura.report.pdf import fonts
from fissura.report.pdf.figures import ImageStore
from fissura.report.pdf.flowables import Bookmark, FlowableBuilder
from fissura.report.sections import iter_document_blocks

_MAX_FOOTER_LENGTH = 50
#: These stay on one page with the heading before them, up to this fraction of a page.
_LEAD_BLOCKS = (content.Heading, content.Text, content.Overview, content.Fields)
_MAX_LEAD_FRACTION = 0.6
#: The next flowable stays with them whole or, if it is taller than this, by its first points.
_MAX_UNSPLIT_HEIGHT, _MIN_SPLIT_HEIGHT = 230.0, 170.0
_PAGE_COUNT_FORM = "page_count"


def write_pdf(report_data: ReportData, path: Path) -> None:
    """Write the report to sign."""
    # ReportLab's only switch for its slow ASCII85 encoding of streams is global.
    previous_setting, rl_config.useA85 = rl_config.useA85, 0
    try:
        with path.open("wb") as file:
            document = _ReportDocument(file, report_data)
            document.write_blocks(iter_document_blocks(report_data))
    finally:
        rl_config.useA85 = previous_setting
    if missing := document.builder.missing_characters:
        report_data.warnings.append(
            f"No usable font has {formatting.format_count(len(missing), 'character')} of the text, "
            f"so the PDF shows code points such as [U+{ord(max(missing)):04X}] in their place."
        )


class _NumberedCanvas(Canvas):
    def save(self) -> None:
        """Define the page count, to which every footer already refers, and save."""
        page_count = self.getPageNumber() - 1
        self.beginForm(_PAGE_COUNT_FORM, lowery=-5)
        self.setFont(fonts.get_default_font(), SMALL_SIZE)
        self.drawString(0, 0, str(page_count))
        self.endForm()
        super().save()


class _ReportDocument(BaseDocTemplate):
    def __init__(self, file: BinaryIO, report_data: ReportData) -> None:
        page, details = get_page_size(report_data.units), report_data.details
        super().__init__(
            file,
            pagesize=page,
            title=report_data.title,
            author=details.inspector or details.firm,
            subject="Crack inspection report",
            creator="Fissura",
        )
        self._page = page
        self.builder = FlowableBuilder(page.text_width, ImageStore(file))
        frame = Frame(MARGIN, MARGIN, page.text_width, page.height - 2 * MARGIN, 0, 0, 0, 0)
        self.addPageTemplates(PageTemplate(frames=[frame], onPageEnd=self._draw_footer))
        self._report_title = report_data.title
        #: The latest heading, whether it is on this page, and the one that this page continues.
        self._heading, self._is_heading_on_page, self._continued_heading = "", False, ""
        self._pending: Iterator[Flowable] = iter(())
        self._queue: list[Flowable] = []

    def write_blocks(self, blocks: Iterable[content.Block]) -> None:
        self._pending = self._iter_flowables(blocks)
        self.filterFlowables(self._queue)
        self.build(self._queue, canvasmaker=_NumberedCanvas)

    def filterFlowables(self, flowables: list[Flowable]) -> None:
        """Refill the queue before Platypus takes its first flowable, so that it stays short."""
        if flowables is self._queue and len(flowables) < 2:
            flowables += islice(self._pending, 2)

    def afterFlowable(self, flowable: Flowable) -> None:
        """Track which heading a table at the top of the page belongs to, for the header."""
        if isinstance(flowable, Bookmark):
            self._heading, self._is_heading_on_page = flowable.heading.text, True
        elif isinstance(flowable, Table) and not self._is_heading_on_page:
            self._continued_heading = self._heading

    def _iter_flowables(self, blocks: Iterable[content.Block]) -> Iterator[Flowable]:
        """Yield the flowables, keeping a heading and its introduction with what follows them."""
        lead: list[Flowable] = []
        lead_height, follows_heading = 0.0, False
        max_height = self._page.height * _MAX_LEAD_FRACTION
        for block in blocks:
            flowables = self.builder.build_flowables(block)
            is_heading = isinstance(block, content.Heading)
            if is_heading and not follows_heading:
                yield from self._keep_together(lead, lead_height)
                lead, lead_height = [], 0.0
            follows_heading = is_heading
            if not (lead or is_heading):
                yield from flowables
                continue
            if isinstance(block, _LEAD_BLOCKS):
                height = self._measure(flowables)
                if lead_height + height < max_height:
                    lead, lead_height = lead + flowables, lead_height + height
                    continue
            first_height = self._measure(flowables[:1])
            if first_height > _MAX_UNSPLIT_HEIGHT and not isinstance(block, content.Overview):
                first_height = _MIN_SPLIT_HEIGHT
            yield from self._keep_together(lead + flowables, lead_height + first_height)
            lead, lead_height = [], 0.0
        yield from self._keep_together(lead, lead_height)

    def _keep_together(self, flowables: list[Flowable], height: float) -> list[Flowable]:
        """Precede `flowables` by a page break unless `height` is free, or exceeds a page."""
        fits_page = 0 < height < self._page.height - 2 * MARGIN - 1
        return [CondPageBreak(height + 1), *flowables] if fits_page else flowables

    def _measure(self, flowables: list[Flowable]) -> float:
        """Return the total height of `flowables`."""
        size = self._page.text_width, self._page.height
        return float(sum(part.wrap(*size)[1] + part.getSpaceAfter() for part in flowables))

    def _draw_footer(self, canvas: Canvas, _: BaseDocTemplate) -> None:
        y, right = MARGIN / 2, self._page.width - MARGIN
        self._draw_margin_text(canvas, self._report_title, y)
        if self._continued_heading:
            top = self._page.height - MARGIN + SMALL_SIZE
            self._draw_margin_text(canvas, f"Continued: {self._continued_heading}", top)
        self._is_heading_on_page, self._continued_heading = False, ""
        canvas.saveState()
        canvas.setFont(fonts.get_default_font(), SMALL_SIZE)
        canvas.setFillColor(content.TEXT_COLORS["muted"])
        canvas.drawRightString(right - 17, y, f"Page {canvas.getPageNumber()} of ")
        canvas.translate(right - 17, y)
        canvas.doForm(_PAGE_COUNT_FORM)
        canvas.restoreState()

    def _draw_margin_text(self, canvas: Canvas, line: str, y: float) -> None:
        text = content.Text(" ".join(line.split())[:_MAX_FOOTER_LENGTH], "muted")
        for paragraph in self.builder.build_paragraphs(text, SMALL_SIZE):
            _, height = paragraph.wrap(self._page.text_width - 90, MARGIN)
            paragraph.drawOn(canvas, MARGIN, y + SMALL_SIZE - height)

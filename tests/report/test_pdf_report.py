import re
from io import BytesIO

import pypdfium2
import pytest
from helpers.factories import (
    SPECIAL_CHARACTER_NAMES,
    create_mixed_survey,
    make_crack,
    make_inspection,
    store_inspections,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader
from reportlab.pdfgen.canvas import Canvas

from fissura.report.content import Text
from fissura.report.export import export
from fissura.report.pdf import fonts
from fissura.report.pdf.text import ParagraphFactory


def read_pages(path):
    return [" ".join(page.extract_text().split()) for page in PdfReader(path).pages]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return export(create_mixed_survey(tmp_path_factory.mktemp("pdf")), inspector="A. Ćosić").paths[
        "pdf"
    ]


def test_the_first_page_is_for_the_client_and_photos_follow_by_element(path):
    reader, pages = PdfReader(path), read_pages(path)
    for text in ["Mill <i>& Lane", "A. Ćosić", "by width only", "0.13 ft", "counted twice"]:
        assert text in pages[0]
    assert f"Page 1 of {len(pages)}" in pages[0]
    titles = [mark.title for mark in reader.outline if not isinstance(mark, list)]
    assert titles[-5:] == ["@Deck", "Pier", "(no element)", "Not inspected", "Method and limits"]
    photo_marks = [mark for group in reader.outline if isinstance(group, list) for mark in group]
    assert {mark.title for mark in photo_marks} == set(SPECIAL_CHARACTER_NAMES)
    for mark in photo_marks:
        index = reader.get_destination_page_number(mark)
        assert mark.title in pages[index]
        assert "Governing width" in pages[index], "a photo stays with the start of its table"
        assert reader.pages[index].images
    text = " ".join(pages)
    assert "Not assessable (underexposed)" in text
    assert "Signature A. Ćosić" in pages[-1]
    assert not re.search(r"--[a-z]|m \+ \d", text)


def test_a_long_table_and_long_text_run_on_to_more_pages(tmp_path):
    cracks = [make_crack([(10, y), (200, y)], crack_id=1000 + y) for y in range(120)]
    store_inspections(
        tmp_path, [make_inspection("x" * 240 + ".jpg", cracks, notes="damp patch " * 900)]
    )
    text = " ".join(read_pages(export(tmp_path).paths["pdf"]))
    assert all(f" {crack.crack_id} " in text for crack in cracks)
    assert text.count("damp") == 900


def test_a_character_without_a_font_stays_visible(tmp_path):
    exported = export(store_inspections(tmp_path, [make_inspection("\U0001f9f1.jpg")]))
    assert "[U+1F9F1].jpg" in " ".join(read_pages(exported.paths["pdf"]))
    assert "U+1F9F1" in exported.warnings[0]


def test_right_to_left_text_is_joined_and_starts_on_the_first_line_at_the_right(tmp_path):
    words = ["\u062c\u0633\u0631", *["\u05d0\u05d1\u05d2"] * 80, "\u05ea"]
    store_inspections(tmp_path, [], recommendations=" ".join(words))
    page = pypdfium2.PdfDocument(export(tmp_path).paths["pdf"])[0].get_textpage()
    boxes = {}
    for index in range(page.count_chars()):
        boxes.setdefault(page.get_text_range(index, 1), page.get_charbox(index))
    first, second, last = (boxes[character] for character in "\u062c\u0633\u05ea")
    assert first[0] > second[0] > 500
    assert first[1] > last[1] + 10
    assert fonts.replace_missing_glyphs(words[0]) == ("\ufe9f\ufeb4\ufeae", set())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text("iW 橋<&\n", max_size=80), st.integers(12, 200))
def test_paragraphs_keep_every_character_inside_the_width(text, width):
    canvas = Canvas(file := BytesIO(), pagesize=(400, 2000))
    y = 2000
    for paragraph in ParagraphFactory().build_paragraphs(Text(text), 10):
        y -= paragraph.wrap(width, y)[1]
        paragraph.drawOn(canvas, 0, y)
    canvas.showPage()
    canvas.save()
    page = pypdfium2.PdfDocument(file.getvalue())[0].get_textpage()
    assert "".join(page.get_text_bounded(0, 0, width + 2, 2000).split()) == "".join(text.split())


def test_a_table_has_one_header_per_page_and_no_orphan_row(tmp_path):
    photos = [
        make_inspection(f"{count}.jpg", [make_crack(crack_id=n + 1) for n in range(count)])
        for count in (6, 7, 8, 9, 17, 18)
    ]
    for page in read_pages(export(store_inspections(tmp_path, photos)).paths["pdf"]):
        _, *tables = page.split("Measured edges")
        assert len(tables) <= page.count("cracks found") + 1
        assert all(table.count("confidence") >= 2 for table in tables)


def test_a_continued_table_names_its_photo(tmp_path):
    cracks = [make_crack(crack_id=crack_id) for crack_id in range(1, 61)]
    store_inspections(tmp_path, [make_inspection("pier.jpg", cracks=cracks)])
    pages = read_pages(export(tmp_path).paths["pdf"])
    assert any("Continued: pier.jpg" in page for page in pages)

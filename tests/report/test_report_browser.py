"""report.html in a real browser."""

from dataclasses import replace

import pytest
from helpers.browser import launch_chromium
from helpers.factories import make_crack, make_inspection, store_inspections
from playwright.sync_api import sync_playwright

from fissura.report.export import export

DECOMPOSED_NAME = "Bru\u0308cke.jpg"
#: Returns the text of every cell that lies beyond its table's container or the viewport.
FIND_CLIPPED_CELLS = """() => [...document.querySelectorAll("td, th, dd")].filter((cell) => {
    const container = cell.closest(".scroll, .card") ?? document.body;
    const limit = Math.min(container.getBoundingClientRect().right, innerWidth);
    return cell.getBoundingClientRect().right > limit + 1;
}).map((cell) => cell.textContent)"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    plain = make_crack(width_px=12, mm_per_px=0.1, error=0.1)
    reviewed = replace(plain, review="accepted", gauge_mm=1.25, note="damp near the bearing " * 6)
    filmed = replace(reviewed, seen_s=((1, 5), (61, 75), (90, 99)), best_view="frame 1234")
    cracks = {"69.jpg": plain, "7.jpg": reviewed, "70.jpg": filmed, DECOMPOSED_NAME: plain}
    photos = [
        make_inspection(name, [c], mm_per_px=0.1, element="Pier") for name, c in cracks.items()
    ]
    directory = store_inspections(
        tmp_path_factory.mktemp("report"), photos, standard="aashto-reinforced"
    )
    path = export(directory, "html").paths["html"]
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page()
        page.goto(path.as_uri())
        yield page


@pytest.mark.parametrize("width_px", [360, 768, 1024, 1280, 1440, 1920])
def test_no_cell_lies_beyond_its_table_or_the_screen(page, width_px):
    page.set_viewport_size({"width": width_px, "height": 800})
    page.reload()
    page.add_style_tag(content=".photo { content-visibility: visible; }")
    assert page.evaluate(FIND_CLIPPED_CELLS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width_px


def test_no_bar_covers_a_heading_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("nav a[href='#photos']")
    bar, heading = (page.locator(selector).bounding_box() for selector in ("nav", "#photos"))
    assert max(bar["y"] + bar["height"], 0) <= heading["y"]


def test_photos_sort_in_natural_order(page):
    page.select_option("#order", "number")
    expected = ["7.jpg", "69.jpg", "70.jpg", DECOMPOSED_NAME]
    assert page.locator("#photo-list a").all_text_contents() == expected
    assert page.locator("section h3").all_text_contents() == expected


def test_search_ignores_case_and_normalisation_and_says_when_nothing_matches(page):
    page.fill("#search", "BR\u00dcCKE")
    assert page.locator("#photo-list a:visible").all_text_contents() == [DECOMPOSED_NAME]
    page.fill("#search", "")
    page.locator("#search").press_sequentially("h")
    assert page.text_content("#match-count") == "No name matches."
    assert page.is_checked("#overlay")
    page.fill("#search", "")

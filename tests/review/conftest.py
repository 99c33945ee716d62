"""Fixtures for the tests that drive the review app in Chromium."""

from contextlib import closing
from urllib.parse import quote

import pytest
from helpers.browser import ReviewPage, launch_chromium
from helpers.review import TOKEN, ReviewServer
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="module")
def server(tmp_path_factory, inspector):
    directory = tmp_path_factory.mktemp("browser")
    with closing(ReviewServer(directory / "survey", inspector, sam=directory / "sam")) as running:
        yield running


@pytest.fixture
def empty_server(tmp_path, inspector):
    with closing(ReviewServer(tmp_path / "survey", inspector)) as running:
        yield running


@pytest.fixture
def open_page(browser):
    """Open pages, and fail on a script error, a CSP violation or a request that leaves the app."""
    contexts, errors = [], []

    def record_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def open_review_page(server, source="", viewport_wh=(1000, 600), reviewer="A. Ng", **options):
        viewport = dict(zip(("width", "height"), viewport_wh, strict=True))
        contexts.append(browser.new_context(viewport=viewport, reduced_motion="reduce", **options))
        contexts[-1].set_default_timeout(60_000)
        page = contexts[-1].new_page()
        if reviewer:
            page.add_init_script(f"localStorage.setItem('fissura-reviewer', {reviewer!r})")
        page.on("pageerror", errors.append)
        page.on("console", record_violation)
        page.on("request", lambda r: r.url.startswith(server.url) or errors.append(r.url))
        page.goto(f"{server.url}/?token={TOKEN}#{quote(source)}")
        return ReviewPage(page)

    yield open_review_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def tab(server, open_page, request):
    """A page on this test's own photo. `tab.read_stored()` reads that photo from the store."""
    photo_id = server.add_photo(source := f"{request.node.name}.jpg")
    page = open_page(server, source)
    page.read_stored = lambda: server.read_inspection(photo_id)
    return page

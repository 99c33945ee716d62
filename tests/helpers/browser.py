"""A page object for the review app in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

VIEWER = "await import('/static/viewer.js')"
#: Longer than the interval within which the app takes two clicks for a double click.
DOUBLE_CLICK_TIMEOUT_MS = 550
expect.set_options(timeout=60_000)


def launch_chromium(playwright):
    """Start the Chromium on PATH, or skip the test."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("there is no chromium on PATH")
    # Emulating a GPU costs more than drawing without one.
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


class ReviewPage:
    """Coordinates are image pixels unless a name says `screen`."""

    def __init__(self, page):
        self.page = page
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.locator("body")).to_have_attribute("aria-busy", "false")
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def submit_text(self, text):
        """Type into the focused field, press Enter, and wait until that is stored."""
        self.page.keyboard.type(text)
        self.press_keys("Enter")
        expect(self.page.locator("dialog")).to_have_count(0)

    def intercept_requests(self, url, handler, times):
        self.page.route(url, handler, times=times)
        # Chromium can let a request through if it starts just as interception is enabled.
        self.page.evaluate("fetch('/static/icons.svg').then(response => response.text())")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click_button(self, name):
        self.get_button(name).click()
        self.wait_until_idle()

    def to_screen(self, x, y):
        screen_xy = self.page.evaluate(f"async xy => ({VIEWER}).toScreen(xy)", [x, y])
        box = self.page.locator("#view").bounding_box()
        return screen_xy[0] + box["x"], screen_xy[1] + box["y"]

    def click_points(self, *points_xy):
        for xy in points_xy:
            self.page.mouse.click(*self.to_screen(*xy))
            self.wait_until_idle()

    def drag_on_screen(self, start_xy, end_xy):
        self.page.mouse.move(*start_xy)
        self.page.mouse.down()
        self.page.mouse.move(*end_xy, steps=2)
        self.page.mouse.up()

    def read_color(self, canvas_selector, x, y):
        script = f"""async ([selector, xy]) => {{ const viewer = {VIEWER};
            await new Promise(requestAnimationFrame);
            const context = document.querySelector(selector).getContext("2d");
            return [...context.getImageData(...viewer.toScreen(xy), 1, 1).data] }}"""
        return tuple(self.page.evaluate(script, [canvas_selector, [x, y]]))

    def get_zoom(self):
        return self.page.evaluate(f"async () => ({VIEWER}).getZoom()")

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)


def get_reviews(cracks):
    return {crack.crack_id: crack.review for crack in cracks}

"""Width and grade decisions, areas, and managing photos, in Chromium."""

from zipfile import ZipFile

import numpy as np
import pytest
from helpers.browser import DOUBLE_CLICK_TIMEOUT_MS, get_reviews
from PIL import Image
from playwright.sync_api import expect

from fissura import Survey

#: Longer than the time for which a governing point ignores keys once it is shown.
VIEWING_MS = 300
SQUARE_XY = [(50, 150), (430, 150), (430, 250), (50, 250)]


@pytest.fixture
def open_graded_survey(empty_server, open_page):
    """Open a survey with a standard and one photo per scale in mm/px, named 0.jpg and so on."""

    def open_survey(*scales, **options):
        photo_ids = [
            empty_server.add_photo(f"{index}.jpg", mm_per_px=mm_per_px)
            for index, mm_per_px in enumerate(scales)
        ]
        empty_server.http.patch("/api/survey", json={"standard": "aashto-reinforced"})
        tab = open_page(empty_server, **{"viewport_wh": (1366, 768)} | options)
        tab.read_stored = lambda index=0: empty_server.read_inspection(photo_ids[index])
        return tab

    return open_survey


def get_crack(inspection, crack_id):
    return next(crack for crack in inspection.cracks if crack.crack_id == crack_id)


def wait_for_governing_point(tab):
    is_loaded = "async () => !(await import('/static/closeup.js')).isCloseUpLoading()"
    tab.wait_until_idle()
    while not tab.page.evaluate(is_loaded):
        tab.page.wait_for_timeout(50)
    tab.page.wait_for_timeout(VIEWING_MS)


def test_caliper_by_click_drag_and_free_jaws(open_graded_survey):
    tab = open_graded_survey(0.5)
    tab.press_keys("k")
    tab.click_points((250, 82))
    crack = get_crack(tab.read_stored(), 1)
    assert (crack.width_decision.method, crack.width_decision.attribution.reviewer) == (
        "caliper",
        "A. Ng",
    )
    assert crack.width_decision.at_xy == pytest.approx((250, 80), abs=3)
    assert crack.width_max_mm == pytest.approx(3, abs=0.3)
    tab.drag_on_screen(tab.to_screen(400, 62), tab.to_screen(400, 98))
    tab.wait_until_idle()
    crack = get_crack(tab.read_stored(), 1)
    assert crack.width_decision.at_xy == pytest.approx((400, 80), abs=3)
    assert crack.width_max_mm == pytest.approx(3, abs=0.3)
    tab.click_button("Snap")
    tab.drag_on_screen(tab.to_screen(300, 70), tab.to_screen(300, 90))
    tab.expect_text("#detail dl", "Caliper: A. Ng")
    tab.wait_until_idle()
    assert get_crack(tab.read_stored(), 1).width_max_mm == pytest.approx(10, abs=0.8)
    tab.click_button("Reset width")
    assert get_crack(tab.read_stored(), 1).width_decision is None


def test_close_up_draws_the_edges_on_the_crack(open_graded_survey):
    tab = open_graded_survey(0.5)
    tab.press_keys("ArrowDown")
    wait_for_governing_point(tab)
    tab.expect_text("#closeup", "3.00 mm · CS3")
    script = """canvas => [canvas.width,
        [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data]]"""
    width, values = tab.page.locator("#closeup canvas").evaluate(script)
    rgb = np.reshape(values, (-1, width, 4))[..., :3]
    edge_rows, edge_columns = np.nonzero(rgb[..., 2] - rgb[..., 0] > 100)
    dark_rows = np.flatnonzero(rgb[:, edge_columns.max() - 2].max(axis=1) < 100)
    dark_rows = dark_rows[dark_rows < 0.7 * len(rgb)]
    assert [edge_rows.min(), edge_rows.max()] == pytest.approx(dark_rows[[0, -1]], abs=4)


def test_gauge_governs_and_grade_is_overridden_by_a_named_reviewer(open_graded_survey):
    tab = open_graded_survey(0.1, reviewer=None)
    tab.press_keys("ArrowDown", "g")
    tab.page.keyboard.type("1.4")
    tab.page.keyboard.press("Enter")
    tab.page.get_by_label("Your name").fill("B. Roy")
    tab.submit_text("")
    tab.expect_text("#closeup", "1.40 mm")
    tab.expect_text("#detail dl", "GradeCS3")
    tab.expect_text("#detail dl", "Measured0.60 mm, CS2")
    tab.press_keys("u")
    tab.page.locator("dialog select").select_option("CS4")
    tab.page.get_by_label("Reason").fill("active shear")
    tab.submit_text("")
    tab.expect_text("#detail dl", "GradeCS4")
    decision = get_crack(tab.read_stored(), 1).grade_decision
    assert (decision.grade, decision.reason, decision.attribution.reviewer) == (
        "CS4",
        "active shear",
        "B. Roy",
    )
    tab.click_button("Report")
    with tab.page.expect_download() as download:
        tab.click_button("Word")
    with ZipFile(download.value.path()) as document:
        assert b"active shear" in document.read("word/document.xml")


def test_a_stretch_is_excluded_between_two_clicks(open_graded_survey):
    tab = open_graded_survey(0.5)
    tab.press_keys("x")
    tab.click_points((150, 80), (300, 80))
    (stretch,) = get_crack(tab.read_stored(), 1).excluded_stretches
    assert sorted(x for x, _ in (stretch.points_xy[0], stretch.points_xy[-1])) == pytest.approx(
        [150, 300], abs=4
    )


def test_governing_points_come_worst_first_and_take_one_key_each(open_graded_survey):
    tab = open_graded_survey(0.2, 0.5)
    tab.expect_text("#widths", "6")
    shown = []
    tab.press_keys("q")
    for key in ("Enter", "ArrowRight", "r", "Enter", "x", "Enter", "Enter"):
        wait_for_governing_point(tab)
        shown.append(tab.page.locator("#closeup figcaption").text_content().split()[0])
        tab.page.keyboard.press(key)
    assert shown == ["3.00", "1.20", "1.00", "1.00", "0.40", "0.40", "0.40"]
    tab.expect_text("#hint", "1 governing point left")
    assert len(tab.read_stored(1).rejected) == 1
    assert get_crack(tab.read_stored(0), 1).width_decision is None
    assert sum(len(crack.excluded_stretches) for crack in tab.read_stored(0).cracks) == 1


def test_a_governing_point_is_moved_and_no_key_confirms_an_unseen_one(open_graded_survey):
    tab = open_graded_survey(0.5)
    tab.press_keys("q")
    wait_for_governing_point(tab)
    tab.press_keys("m")
    tab.click_points((400, 80))
    wait_for_governing_point(tab)
    tab.page.evaluate("""() => { for (const key of ["Enter", "Enter"])
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })) }""")
    tab.expect_text("#hint", "2 left")
    decisions = {c.crack_id: c.width_decision for c in tab.read_stored().cracks}
    assert decisions[1].at_xy == pytest.approx((400, 80), abs=3)
    assert decisions[2] is decisions[3] is None
    tab.press_keys("ArrowLeft", "Control+z")
    assert get_crack(tab.read_stored(), 1).width_decision is None


def test_a_spall_is_outlined_by_touch_and_dismisses_its_crack(open_graded_survey):
    tab = open_graded_survey(0.5, viewport_wh=(820, 1180), has_touch=True, is_mobile=True)
    tab.get_button("Area").tap()
    for xy in [*SQUARE_XY, SQUARE_XY[0]]:
        tab.page.touchscreen.tap(*tab.to_screen(*xy))
    tab.page.get_by_label("Condition state").select_option("CS3")
    tab.page.get_by_label("Dismiss the cracks").tap()
    tab.get_button("Save").tap()
    tab.expect_text("#cracks", "Spalling CS3")
    (defect,) = tab.read_stored().defects
    assert defect.area_mm2 == pytest.approx(380 * 100 * 0.25, rel=0.05)
    assert set(get_reviews(tab.read_stored().cracks)) == {1, 3}
    tab.page.locator("button.region").tap()
    tab.get_button("Remove").tap()
    expect(tab.page.locator("button.region")).to_have_count(0)
    assert set(get_reviews(tab.read_stored().cracks)) == {1, 2, 3}


def test_an_ignored_region_hides_its_crack(tab):
    tab.press_keys("o")
    tab.click_points(*SQUARE_XY, (20, 200))
    tab.press_keys("Backspace", "Enter")
    tab.page.get_by_label("Kind").select_option("ignore")
    tab.click_button("Save")
    tab.expect_text("#cracks", "Ignored")
    assert len(tab.read_stored().ignored_regions[0].outline_xy) == 4
    assert set(get_reviews(tab.read_stored().cracks)) == {1, 3}


def test_scale_from_a_rectangle_and_clearing_it(open_graded_survey):
    tab = open_graded_survey(0.1)
    tab.press_keys("m")
    tab.click_button("Rectangle")
    tab.click_points((100, 200), (700, 200), (700, 500), (100, 500))
    tab.page.get_by_label("corner 1 to 2").fill("30 cm")
    tab.page.get_by_label("corner 2 to 3").fill("150")
    tab.submit_text("")
    assert get_crack(tab.read_stored(), 1).length_mm == pytest.approx(200, rel=0.02)
    tab.press_keys("m")
    tab.click_button("Type or clear…")
    tab.page.locator("dialog select").select_option("clear_scale")
    tab.click_button("Save")
    tab.expect_text("#summary", "No scale")
    assert tab.read_stored().scale is None


def test_many_photos_are_described_scaled_removed_and_restored(open_graded_survey):
    tab = open_graded_survey(None, None, None)
    batch_bar = tab.page.locator("#batch")
    tab.page.get_by_title("1.jpg").click(modifiers=["Shift"])
    tab.expect_text("#batch", "2 selected")
    batch_bar.get_by_role("button", name="Describe").click()
    tab.submit_text("Pier 2")
    batch_bar.get_by_role("button", name="Scale").click()
    tab.submit_text("0,25")
    tab.expect_text("#summary", "0.25 mm/px")
    stored = [tab.read_stored(index) for index in range(3)]
    assert [(i.element, i.scale and i.scale.mm_per_px) for i in stored] == [
        ("Pier 2", 0.25),
        ("Pier 2", 0.25),
        ("", None),
    ]
    batch_bar.get_by_role("button", name="Remove").click()
    tab.expect_text("#stepper", "1 / 1")
    tab.expect_text("#source", "2.jpg")
    tab.page.locator("#toast").get_by_role("button", name="Undo").click()
    tab.expect_text("#stepper", "/ 3")


def test_the_last_photo_and_a_failure_are_removed_and_restored(empty_server, open_page):
    empty_server.add_photo("only.jpg")
    with Survey.open(empty_server.directory) as survey:
        survey.add_failure("cut.jpg", None, "truncated")
    tab = open_page(empty_server, viewport_wh=(1366, 768))
    tab.page.locator("#not-inspected summary").click()
    tab.click_button("Remove")
    tab.click_button("Remove photo")
    expect(tab.page.locator("#welcome")).to_be_visible()
    tab.page.get_by_text("Removed: 2").click()
    for remaining_count in (1, 0):
        tab.page.wait_for_timeout(DOUBLE_CLICK_TIMEOUT_MS)
        tab.get_button("Restore").first.click()
        expect(tab.page.locator("#removed li")).to_have_count(remaining_count)
    tab.expect_text("#summary", "3 cracks")
    tab.expect_text("#not-inspected", "cut.jpg")


def test_a_queued_drop_is_cancelled(tmp_path, empty_server, open_page):
    Image.new("RGB", (64, 64)).save(path := tmp_path / "wrong.jpg")
    tab = open_page(empty_server)
    with Survey.open(empty_server.directory) as survey, survey.acquire_run_lock():
        tab.page.locator("#files").set_input_files(path)
        tab.click_button("Inspect")
        tab.expect_text("#progress", "Another run")
        tab.click_button("Cancel")
        expect(tab.page.locator("#progress")).to_be_hidden()
        assert (survey.photo_ids(), survey.list_uninspected()) == ([], [])


def test_report_details_and_logo_are_stored(tmp_path, empty_server, open_graded_survey):
    Image.new("RGB", (80, 40), "red").save(path := tmp_path / "logo.png")
    tab = open_graded_survey(0.5)
    tab.click_button("Report")
    tab.page.get_by_label("Recommendations").fill("Inject.\nMonitor.")
    tab.page.get_by_label("Units").select_option("us")
    tab.page.locator(".logo input").set_input_files(path)
    expect(tab.page.get_by_alt_text("Logo")).to_have_js_property("naturalWidth", 80)
    tab.page.get_by_label("Firm", exact=True).fill("Ng & Roy")
    tab.press_keys("Escape")
    details = empty_server.http.get("/api/survey").json()["details"]
    assert [details[name] for name in ("recommendations", "units", "firm")] == [
        "Inject.\nMonitor.",
        "us",
        "Ng & Roy",
    ]

"""Every action of the review app, in Chromium."""

import io
import re
from itertools import product

import av
import numpy as np
import pytest
from helpers.browser import DOUBLE_CLICK_TIMEOUT_MS, get_reviews
from helpers.factories import make_crack, make_inspection
from helpers.review import (
    MISSED,
    SIZE_HW,
    TOKEN,
    create_tiny_sam,
    render_review_wall,
    wait_until,
)
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader

from fissura import FissuraError, Survey
from fissura.report.formatting import format_width
from fissura.report.palette import compute_scale_bar
from fissura.results import Inspection
from fissura.stages.find.sam import MaskCandidate, Sam
from fissura.survey.store import encode_inspection
from fissura.synthetic.strokes import rasterize_strokes


def test_accept_and_reject_by_key_with_undo(tab):
    tab.press_keys("ArrowDown", "a", "r", "ArrowDown")
    tab.expect_text("#detail", "Candidate 4")
    tab.page.get_by_role("button", name="Promote").click()
    tab.wait_until_idle()
    assert get_reviews(tab.read_stored().cracks) == {1: "accepted", 3: "", 4: "accepted"}
    assert get_reviews(tab.read_stored().rejected) == {2: "rejected"}
    tab.press_keys("Control+z", "Control+z")
    assert get_reviews(tab.read_stored().cracks) == {1: "accepted", 2: "", 3: ""}
    tab.press_keys("Control+Shift+z", "c")
    assert get_reviews(tab.read_stored().cracks) == {1: "accepted", 3: "accepted"}
    assert tab.read_stored().reviewed_at


def test_scale_gauge_type_remark_and_profile(tab):
    tab.press_keys("m")
    tab.click_points((100, 80), (500, 80))
    tab.submit_text("200,0")
    tab.click_points((300, 80))
    tab.expect_text("#detail", "3.0")
    tab.page.locator("#detail figure svg").hover()
    tab.expect_text("#detail figcaption", "mm here")
    tab.press_keys("g")
    tab.page.keyboard.type("2,5")
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.type("<b>damp</b>")
    tab.wait_until_idle()
    tab.page.keyboard.type(" & soft")
    tab.page.get_by_role("button", name="Accept A").click(delay=300)
    tab.expect_text("#detail", "Crack 2")
    tab.press_keys("ArrowUp")
    tab.page.get_by_label("Type").select_option("multi-branched")
    tab.wait_until_idle()
    widest = tab.read_stored().cracks[0]
    assert (widest.gauge_mm, widest.note, widest.type) == (
        2.5,
        "<b>damp</b> & soft",
        "multi-branched",
    )
    assert widest.width_max_mm == pytest.approx(2.5)


def test_split_trim_join_and_add(tab):
    def get_lengths():
        return sorted(crack.length_px for crack in tab.read_stored().cracks)

    tab.press_keys("s")
    tab.click_points((200, 80))
    assert get_lengths() == pytest.approx([100, 300, 300, 300], abs=4)
    tab.press_keys("t")
    tab.click_points((700, 200))
    assert get_lengths() == pytest.approx([100, 240, 300, 300], abs=4)
    tab.press_keys("j")
    tab.click_points((200, 200), (600, 200))
    assert get_lengths() == pytest.approx([100, 300, 600], abs=6)
    tab.press_keys("d")
    tab.click_points(*MISSED.points_xy[[0, -1]].tolist())
    tab.expect_text("#detail", "added")
    # The straight line between the clicks is 745 px long.
    assert get_lengths()[-1] == pytest.approx(920, abs=25)


def test_notes_are_text(tab):
    tab.press_keys("n")
    tab.click_points((700, 350))
    tab.page.get_by_label("Defect").select_option("corrosion")
    tab.page.locator("dialog input").focus()
    tab.submit_text("<img src=x>")
    tab.expect_text("#cracks", "corrosion<img src=x>")
    (note,) = tab.read_stored().annotations
    assert note.at_xy == pytest.approx((700, 350), abs=2)
    tab.page.locator("button.note").click()
    tab.click_button("Remove")
    expect(tab.page.locator("button.note")).to_have_count(0)
    assert tab.read_stored().annotations == ()


def test_a_second_tab_is_told_and_overwrites_nothing(server, tab, open_page):
    other = open_page(server, tab.read_stored().source)
    tab.press_keys("ArrowDown", "r")
    other.press_keys("ArrowDown", "a")
    other.expect_text("#failure", "changed elsewhere")
    other.expect_text("#cracks", "Rejected")
    assert get_reviews(tab.read_stored().rejected) == {1: "rejected"}


def test_sam_by_click_and_box(server, tab, monkeypatch):
    with pytest.raises(FissuraError, match="Cannot load SAM"):
        Sam(server.directory)
    create_tiny_sam(server.directory.parent / "sam")
    encode, prompt, views, prompts = Sam.encode_image, Sam.predict_masks, [], []
    monkeypatch.setattr(
        Sam, "encode_image", lambda *arguments: views.append(arguments) or encode(*arguments)
    )

    def prompt_with_true_mask(model, view, **request):
        prompts.append(request)
        noise = prompt(model, view, **request)
        assert [candidate.mask.shape for candidate in noise] == [SIZE_HW] * 3
        wide_stroke = type(MISSED)(MISSED.points_xy, MISSED.width_px * 4)
        patch = np.zeros(SIZE_HW, bool)
        patch[300:500, 300:500] = True
        return [
            MaskCandidate(patch, 0.9),
            MaskCandidate(rasterize_strokes([wide_stroke], SIZE_HW) > 0.5, 0.8),
        ]

    monkeypatch.setattr(Sam, "predict_masks", prompt_with_true_mask)
    monkeypatch.setattr("fissura.stages.find.sam.is_on_disk", lambda _: False)
    request = {"view_xyxy": [0, 0, 900, 600], "inside_xy": [[400, 420]]}
    assert (
        "not been fetched" in server.http.post("/api/photos/1/masks", json=request).json()["detail"]
    )
    tab.page.get_by_role("button", name="SAM", exact=True).click()
    tab.page.get_by_role("button", name="Download").click()
    tab.expect_text("#hint", "drag a box")
    tab.click_points((400, 420))
    tab.expect_text("#hint", "Mask 2")
    tab.press_keys("Enter")
    tab.expect_text("#failure", "a patch, not a crack")
    tab.drag_on_screen(tab.to_screen(850, 560), tab.to_screen(60, 380))
    tab.expect_text("#hint", "Mask 2")
    tab.press_keys("2", "Enter")
    assert prompts[0]["inside_xy"][0] == pytest.approx([400, 420], abs=3)
    assert prompts[1]["box_xyxy"] == pytest.approx([60, 380, 850, 560], abs=3)
    assert len(views) == 1
    (added,) = (crack for crack in tab.read_stored().cracks if crack.review)
    assert added.width_mean_px == pytest.approx(3, abs=0.3)
    assert added.length_px == pytest.approx(920, rel=0.05)


class CheckerboardRaster:
    """An image of 1.2 gigapixels, with a pattern that only the finest tiles show."""

    size_hw = (20_000, 60_000)

    def read(self, box_xywh, shrink=1):
        left, top, width, height = box_xywh
        y, x = np.ogrid[top : top + height : shrink, left : left + width : shrink]
        gray = np.where((x // 8 + y // 8) % 2, 230, 30) if shrink == 1 else 128 + 0 * (x + y)
        return np.repeat(gray.astype(np.uint8)[..., None], 3, axis=2)


def is_checkerboard_sharp(tab):
    dark, light = (tab.read_color("#view canvas", x, 10_004)[0] for x in (30_100, 30_108))
    return dark < 60 and light > 200


@pytest.fixture
def map_tab(empty_server, open_page, monkeypatch):
    line = make_crack([(30_000, 10_004), (30_200, 10_004)], width_px=20)
    huge = Inspection("huge", CheckerboardRaster.size_hw, (line,), kind="map")
    empty_server.store_inspection(encode_inspection(huge, CheckerboardRaster()))
    monkeypatch.setattr(empty_server.workspace, "get_raster", lambda _: CheckerboardRaster())
    return open_page(empty_server)


def test_a_failed_tile_is_retried(map_tab):
    map_tab.intercept_requests("**/tiles/0/58/19.jpg*", lambda route: route.abort(), times=2)
    with map_tab.page.expect_event("requestfailed"):
        map_tab.press_keys("ArrowDown")
    wait_until(lambda: is_checkerboard_sharp(map_tab))
    expect(map_tab.page.locator("#problem")).to_be_hidden()


def test_a_missing_file_shows_its_overview_and_says_why(server, open_page):
    server.read_inspection(server.add_photo("missing.jpg")).path.unlink()
    tab = open_page(server, "missing.jpg")
    tab.press_keys("1")
    tab.expect_text("#problem", "Only a small copy")
    assert tab.read_color("#view canvas", 450, 300)[3] == 255


def test_pan_and_zoom_on_a_huge_map_and_one_key_hides_the_overlay(map_tab):
    tab = map_tab
    with tab.page.expect_response("**/tiles/0/58/19.jpg*"):
        tab.press_keys("ArrowDown")
    assert tab.read_color("#overlay", 30_100, 10_004)[3] == 255
    tab.press_keys("h")
    assert tab.read_color("#overlay", 30_100, 10_004)[3] == 0
    wait_until(lambda: is_checkerboard_sharp(tab))

    screen_xy, zoom = tab.to_screen(30_050, 10_050), tab.get_zoom()
    tab.page.mouse.move(*screen_xy)
    tab.page.mouse.wheel(0, -250)
    wait_until(lambda: tab.get_zoom() == pytest.approx(1.3 * zoom))
    assert tab.to_screen(30_050, 10_050) == pytest.approx(screen_xy, abs=2)
    tab.drag_on_screen(screen_xy, (screen_xy[0] + 40, screen_xy[1] - 30))
    tab.wait_until_idle()
    assert tab.to_screen(30_050, 10_050) == pytest.approx(
        (screen_xy[0] + 40, screen_xy[1] - 30), abs=2
    )


def test_a_tablet_taps_and_pinches(server, open_page):
    photo_id = server.add_photo("tablet.jpg")
    tab = open_page(server, "tablet.jpg", viewport_wh=(820, 1180), has_touch=True, is_mobile=True)
    tab.page.touchscreen.tap(*tab.to_screen(300, 90))
    tab.page.get_by_role("button", name="Reject").tap()
    tab.wait_until_idle()
    assert get_reviews(server.read_inspection(photo_id).rejected) == {1: "rejected"}
    zoom, cdp_session = tab.get_zoom(), tab.page.context.new_cdp_session(tab.page)
    for event, half_distance in (("touchStart", 50), ("touchMove", 75), ("touchMove", 100)):
        fingers = [{"x": 400 + side * half_distance, "y": 400, "id": 1 + side} for side in (-1, 1)]
        cdp_session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": fingers})
    cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_until(lambda: tab.get_zoom() == pytest.approx(2 * zoom))
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 820


def test_the_list_by_severity_and_doubt_keeps_its_order_and_loads_all_rows(empty_server, open_page):
    for index in range(1, 61):
        cracks = [make_crack(width_px=index / 4)]
        doubtful = (make_crack([(20, 90), (220, 90)], crack_id=2),) * (index == 7)
        empty_server.store_inspection(
            encode_inspection(
                make_inspection(f"<i>{index}.jpg", cracks, doubtful=doubtful, grey=index)
            )
        )
    tab = open_page(empty_server, viewport_wh=(1220, 600))
    tab.expect_text("#source", "<i>60.jpg")
    tab.press_keys("ArrowDown", "r", "c")
    tab.expect_text("#stepper", "2 / 60")
    tab.expect_text("#checked", "1 of 60")
    tab.page.locator("#photos").evaluate("list => list.scrollTop = 1e6")
    tab.page.get_by_title("<i>1.jpg").click()
    tab.expect_text("#stepper", "60 / 60")
    tab.press_keys("ArrowLeft")
    tab.expect_text("#source", "<i>2.jpg")
    tab.page.get_by_label("Order").select_option("doubt")
    tab.expect_text("#source", "<i>7.jpg")
    tab.page.get_by_label("Find a name").fill(">33")
    tab.submit_text("")
    tab.expect_text("#source", "<i>33.jpg")


def test_a_photo_that_arrives_leaves_the_reviewer_where_they_are(empty_server, open_page):
    for index in (3, 2):
        empty_server.store_inspection(
            encode_inspection(
                make_inspection(f"{index}.jpg", [make_crack(width_px=index)], grey=index)
            )
        )
    tab = open_page(empty_server, viewport_wh=(1220, 600))
    tab.press_keys("ArrowRight")
    empty_server.store_inspection(
        encode_inspection(make_inspection("1.jpg", [make_crack(width_px=1)]))
    )
    tab.expect_text("#position", "/ 3")
    tab.wait_until_idle()
    assert tab.page.locator("#source").text_content() == "2.jpg"


def test_from_an_empty_directory_to_a_report(tmp_path, empty_server, open_page):
    Image.fromarray(render_review_wall()).save(photo_path := tmp_path / "wall.jpg", quality=95)
    with av.open(video_path := tmp_path / "pan.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=320, height=240, bit_rate=4_000_000)
        for left in range(100, 220, 12):
            view = np.ascontiguousarray(render_review_wall()[340:580, left : left + 320])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        container.mux(stream.encode())
    tab = open_page(empty_server, viewport_wh=(1220, 600))
    page = tab.page
    tab.expect_text("#welcome", "Drop photos")
    drop = {"x": 600, "y": 300, "data": {"items": [], "dragOperationsMask": 1}}
    drop["data"]["files"] = [str(photo_path), str(video_path)]
    cdp_session = page.context.new_cdp_session(page)
    for event in ("dragEnter", "dragOver", "drop"):
        cdp_session.send("Input.dispatchDragEvent", {"type": event, **drop})
    tab.expect_text("dialog", "Inspect 2 files")
    tab.submit_text("0.1")
    tab.expect_text("#photos", "pan.mp4/section")
    tab.expect_text("#photos", "wall.jpg")
    expect(page.locator("#progress")).to_be_hidden()
    assert (empty_server.directory / "inputs/pan.mp4").read_bytes() == video_path.read_bytes()

    page.get_by_role("button", name="Report").click()
    page.get_by_label("Project").fill("Mill Lane")
    page.get_by_label("Grade by").select_option("aashto-reinforced")
    with page.expect_download() as download:
        page.get_by_role("button", name="PDF").click()
    assert "Mill Lane" in PdfReader(download.value.path()).pages[0].extract_text()
    with page.expect_popup() as report:
        page.get_by_role("button", name="Open the report").click()
    expect(report.value.locator("h1")).to_contain_text("Mill Lane")
    expect(report.value.locator("body")).to_contain_text("AASHTO")


def test_join_starts_with_nothing_selected_and_previews_a_long_link(tab):
    tab.press_keys("t")
    tab.click_points((450, 80))
    tab.press_keys("j")
    tab.click_points((200, 200), (600, 200))
    assert sorted(c.length_px for c in tab.read_stored().cracks) == pytest.approx([350, 660], abs=6)
    tab.click_points((200, 80), (200, 200))
    tab.expect_text("#hint", "by this link of 1")
    assert len(tab.read_stored().cracks) == 2
    tab.press_keys("Enter")
    assert len(tab.read_stored().cracks) == 1


def test_a_line_under_another_cracks_label_is_selected(empty_server, open_page):
    upper = make_crack([(20, 60), (220, 60)], width_px=1, crack_id=2)
    lower = make_crack([(100, 72), (220, 72)], width_px=3)
    empty_server.store_inspection(encode_inspection(make_inspection("a.jpg", [lower, upper])))
    tab = open_page(empty_server)
    label_script = "async xy => (await import('/static/overlay.js')).findLabelAt(xy).crack.crack_id"
    assert tab.page.evaluate(label_script, [102, 60]) == 1
    tab.click_points((102, 60))
    tab.expect_text("#detail h2", "Crack 2")


def test_an_implausible_scale_is_questioned_and_units_are_read(tab):
    tab.press_keys("m")
    tab.click_points((100, 80), (500, 80))
    tab.page.keyboard.type("0.5")
    tab.press_keys("Enter")
    tab.expect_text("dialog:last-of-type", "Is this scale right?")
    tab.press_keys("Enter")
    assert tab.read_stored().scale is None
    tab.page.get_by_label("Length between").fill("0,5 m")
    tab.submit_text("")
    assert tab.read_stored().scale.mm_per_px == pytest.approx(1.25, rel=0.01)
    tab.press_keys("ArrowDown", "g")
    tab.submit_text("0.7mm")
    assert 0.7 in [crack.gauge_mm for crack in tab.read_stored().cracks]


def test_scale_bars_and_width_chart_follow_the_units_of_the_survey(tab):
    tab.press_keys("m")
    tab.click_points((100, 80), (500, 80))
    tab.submit_text("200")
    tab.click_points((300, 80))
    tab.expect_text("#detail figcaption:has(+ svg)", " mm")
    tab.page.evaluate("""() => { const { prototype } = CanvasRenderingContext2D;
        const { fillText } = prototype;
        window.lastLabels = new Map();
        prototype.fillText = function (text, ...position) {
            lastLabels.set(this.canvas, text);
            fillText.call(this, text, ...position) } }""")
    tab.page.get_by_role("button", name="Report").click()
    try:
        tab.page.get_by_label("Units").select_option("us")
        expect(tab.page.locator("#detail figcaption:has(+ svg)")).to_have_text(
            re.compile(r"0 to 0\.1\d\d in$")
        )
        tab.page.wait_for_function(
            "() => [...lastLabels.values()].filter(text => / in$/.test(text)).length === 2"
        )
    finally:
        # Other tests share the survey.
        with tab.page.expect_response(lambda response: response.request.method == "PATCH"):
            tab.page.get_by_label("Units").select_option("metric")


@pytest.fixture(scope="module")
def script_page(browser, server):
    """A page on the app's origin that can import its modules, without starting the app."""
    page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {TOKEN}"})
    page.goto(f"{server.url}/static/units.js")
    return page


def test_scale_bars_and_widths_are_formatted_as_in_the_report(script_page):
    script = """async ([widths, bars]) => { const units = await import('/static/units.js');
        return [widths.map(args => units.formatWidthMm(...args)),
                bars.map(args => units.computeScaleBar(...args))] }"""
    widths = list(product([0.013, 0.3, 2.54, 31.0], ["metric", "us"]))
    bars = list(product([23, 140], [None, 0.03, 0.5, 11.0], ["metric", "us"]))
    width_texts, scale_bars = script_page.evaluate(script, [widths, bars])
    assert width_texts == [format_width(mm, units=units) for mm, units in widths]
    for (max_length_px, mm_per_px, units), actual in zip(bars, scale_bars, strict=True):
        length_px, label = compute_scale_bar(mm_per_px, max_length_px, units)
        assert actual == {"lengthPx": pytest.approx(length_px), "label": label}


def test_lengths_are_parsed_as_typed(script_page):
    script = """async texts => { const { parseLengthMm } = await import('/static/units.js');
        const parse = text => { try { return parseLengthMm(text) } catch { return 'error' } };
        return texts.map(parse) }"""
    expected = {" 0,7 MM ": 0.7, ".5": 0.5, "2cm": 20, "1 ft": 304.8, '0.02"': 0.508, "": None}
    expected |= {"300 \u00b5m": 0.3, "\uff11.5": 1.5, "0,250": 0.25}
    expected |= dict.fromkeys(["1,000", "1.2.3", "-1", "3 px", "mm", "1e3", "1/16 in"], "error")
    assert script_page.evaluate(script, list(expected)) == list(expected.values())


@pytest.mark.parametrize("tool", ["Note", "Scale"])
def test_the_tap_that_opens_a_dialog_presses_none_of_its_buttons(server, open_page, tool):
    photo_id = server.add_photo(source := f"tap {tool}.jpg")
    tab = open_page(server, source, viewport_wh=(1100, 800), has_touch=True, is_mobile=True)
    tab.get_button(tool).tap()

    def open_dialog_at(screen_xy):
        if tool == "Scale":
            tab.page.touchscreen.tap(*tab.to_screen(100, 80))
        tab.page.wait_for_timeout(DOUBLE_CLICK_TIMEOUT_MS)
        tab.page.touchscreen.tap(*screen_xy)

    open_dialog_at(tab.to_screen(400, 80))
    box = tab.get_button("Cancel").bounding_box()
    tab.press_keys("Escape")
    open_dialog_at((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
    tab.page.wait_for_timeout(DOUBLE_CLICK_TIMEOUT_MS)
    assert tab.page.locator("dialog").count() == 1
    assert server.read_inspection(photo_id).edited_at is None


def test_names_sort_naturally_and_search_is_normalized(empty_server, open_page):
    sources = ["7.jpg", "69.jpg", "70.jpg", "Bru\u0308cke.jpg"]
    for source in sorted(sources):
        empty_server.add_photo(source)
    tab = open_page(empty_server, viewport_wh=(1220, 600))
    tab.page.get_by_label("Order").select_option("name")
    tab.wait_until_idle()
    for source in sources:
        expect(tab.page.locator("#source")).to_have_text(source)
        tab.press_keys("ArrowRight")
    for query in ("br\u00fccke", "BRUCKE"):
        tab.page.get_by_label("Find a name").fill(query)
        expect(tab.page.locator("#rows .name")).to_have_text(sources[-1:])
    tab.page.get_by_label("Find a name").fill("pier")
    tab.expect_text("#no-match", "No photo's name or element contains")


def test_a_download_waits_for_queued_files(empty_server, open_page):
    empty_server.add_photo("first.jpg")
    tab = open_page(empty_server)
    Image.fromarray(render_review_wall()[:200]).save(buffer := io.BytesIO(), "JPEG")
    with Survey.open(empty_server.directory) as survey, tab.page.expect_download() as download:
        with survey.acquire_run_lock():
            for name in ("queued.jpg", "unread.cr2"):
                empty_server.http.post(f"/api/inputs?name={name}", content=buffer.getvalue())
            tab.click_button("Report")
            tab.click_button("JSON")
            tab.expect_text("dialog", "Waiting until 2 more files")
        tab.expect_text("dialog", "Also kept")
    assert "waiting" not in download.value.path().read_text()
    tab.expect_text("#not-inspected", "unread.cr2: a camera RAW file")

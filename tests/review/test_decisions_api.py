"""The routes for decisions, the queue of governing points and managing a survey."""

import io
from contextlib import closing

import numpy as np
import pytest
from helpers.review import ReviewServer, render_review_wall, wait_until
from PIL import Image

from fissura import Survey
from fissura.survey.previews import encode_jpeg


@pytest.fixture
def app(tmp_path, inspector):
    with closing(ReviewServer(tmp_path / "survey", inspector)) as server:
        yield server


def get_json(app, url):
    return app.http.get(url).raise_for_status().json()


def post_edit(app, photo_id, action, query="", **arguments):
    after = get_json(app, f"/api/photos/{photo_id}")["last_edit"]
    body = {"action": action, "after": after, "reviewer": "A. B", **arguments}
    response = app.http.post(f"/api/photos/{photo_id}/edits{query}", json=body)
    return response.raise_for_status().json()


def post_batch(app, photo_ids, action, **arguments):
    body = {"photo_ids": photo_ids, "edit": {"action": action, **arguments}}
    return app.http.post("/api/photos/edits", json=body)


def list_queue(app):
    items = get_json(app, "/api/governing-points")["items"]
    return [(item["source"], item["crack"]["crack_id"]) for item in items]


def test_the_queue_is_worst_first_and_each_decision_leaves_it(app):
    app.http.patch("/api/survey", json={"standard": "aashto-reinforced"})
    fine, coarse = (app.add_photo(n, mm_per_px=s) for n, s in (("a.jpg", 0.1), ("b.jpg", 0.2)))
    assert list_queue(app)[:3] == [("b.jpg", 1), ("a.jpg", 1), ("b.jpg", 2)]
    post_edit(app, coarse, "confirm_width", crack_id=1)
    post_edit(app, coarse, "override_grade", crack_id=2, grade="CS4", reason="Shear")
    post_edit(app, coarse, "set_caliper", crack_id=3, points_xy=[[600, 200]])
    view = post_edit(app, fine, "gauge", "?changes_only=true", crack_id=2, mm=1.4, governs=True)
    assert list_queue(app) == [("a.jpg", 1), ("a.jpg", 3)]
    assert get_json(app, "/api/survey")["unconfirmed_widths"] == 2
    (crack,) = view["cracks"]
    assert view["crack_ids"] == [2, 1, 3, 4]
    assert (crack["grade"], crack["measured_grade"]) == ("CS3", "CS1")
    assert (crack["words"]["width"], crack["words"]["measured"]) == ("1.40 mm", "0.20 mm")
    assert crack["width_decision"]["attribution"]["reviewer"] == "A. B"


@pytest.mark.parametrize("is_file_missing", [False, True])
def test_the_evidence_has_its_edges_on_the_crack_in_its_image(app, is_file_missing):
    photo_id = app.add_photo("a.jpg", mm_per_px=0.1)
    if is_file_missing:
        app.read_inspection(photo_id).path.unlink()
    evidence = get_json(app, "/api/governing-points")["items"][0]["evidence"]
    assert get_json(app, evidence["url"].split("windows")[0] + "cracks/1/evidence") == evidence
    gray = np.array(Image.open(io.BytesIO(app.http.get(evidence["url"]).content)).convert("L"))
    left, top, width, height = evidence["box_xywh"]
    assert (gray.shape, evidence["mm_per_px"]) == ((height, width), pytest.approx(0.1))
    x, y = (np.mean(evidence["edges_xy"], axis=1) - (left, top)).round().astype(int).T
    assert gray[y.min() + 2 : y.max() - 1, x[0]].max() < 0.6 * gray[y.max() + 3, x[0]]


def test_a_caliper_preview_stores_nothing(app):
    url = f"/api/photos/{app.add_photo('a.jpg', mm_per_px=0.1)}"
    preview = app.http.post(f"{url}/caliper", json={"crack_id": 1, "points_xy": [[300, 82]]})
    assert preview.json()["width_mm"] == pytest.approx(0.6, abs=0.05)
    assert get_json(app, url)["last_edit"] == 0


def test_a_batch_edits_all_photos_or_none(app):
    photo_ids = [app.add_photo("a.jpg"), app.add_photo("b.jpg", size_hw=(300, 900))]
    assert post_batch(app, photo_ids, "set_mm_per_px", mm_per_px=0.2).json()["confirmable"]
    assert post_batch(app, [*photo_ids, 99], "describe", element="Lost").status_code == 404
    post_batch(app, photo_ids, "describe", element="Pier 2")
    rows = get_json(app, "/api/photos")
    assert [(row["element"], row["mm_per_px"]) for row in rows] == [("Pier 2", None)] * 2
    rows = post_batch(app, photo_ids, "set_mm_per_px", mm_per_px=0.2, confirmed=True).json()
    assert [row["widest"] for row in rows] == ["1.20 mm"] * 2
    post_batch(app, photo_ids[:1], "remove")
    assert [row["source"] for row in get_json(app, "/api/photos?removed=true")] == ["a.jpg"]
    assert "a.jpg" not in app.http.get("/files/cracks.csv").text
    post_batch(app, photo_ids[:1], "undo")
    assert "Pier 2" in app.http.get("/files/photos.csv").text
    assert get_json(app, "/api/survey")["photos"] == 2


def test_a_failure_is_removed_and_restored(app):
    with Survey.open(app.directory) as survey:
        survey.add_failure("bad.jpg", app.directory / "bad.jpg", "truncated")
    view = app.http.post("/api/failures", json={"sources": ["bad.jpg"]}).json()
    assert (view["failures"], view["removed_failures"]) == ([], [["bad.jpg", "truncated"]])
    assert "bad.jpg" not in app.http.get("/files/report.html").text
    view = app.http.post("/api/failures", json={"sources": ["bad.jpg"], "removed": False}).json()
    assert view["failures"] == [["bad.jpg", "truncated"]]
    assert app.http.post("/api/failures", json={"sources": ["other.jpg"]}).status_code == 400


def test_a_cancelled_upload_leaves_nothing_and_a_repeated_one_restores_its_photo(app):
    files = {
        f"{left}.jpg": encode_jpeg(render_review_wall()[:128, left:300], 95) for left in (0, 99)
    }

    def wait_until_idle():
        wait_until(lambda: not get_json(app, "/api/survey")["progress"]["pending"])

    with Survey.open(app.directory) as survey, survey.acquire_run_lock():
        for name, data in files.items():
            app.http.post(f"/api/inputs?name={name}", content=data)
        assert app.http.delete("/api/inputs?name=0.jpg").json()["pending"] == ["99.jpg"]
    wait_until_idle()
    wait_until(lambda: [path.name for path in app.directory.glob("inputs/*")] == ["99.jpg"])
    (row,) = get_json(app, "/api/photos")
    assert (row["source"], get_json(app, "/api/survey")["not_inspected"]) == ("99.jpg", [])
    post_batch(app, [row["photo_id"]], "remove")
    app.http.post("/api/inputs?name=99.jpg", content=files["99.jpg"])
    wait_until_idle()
    assert get_json(app, "/api/survey")["photos"] == 1


def test_a_logo_is_stored_and_removed(app):
    assert app.http.put("/api/logo", content=b"no image").status_code == 400
    view = app.http.put("/api/logo", content=encode_jpeg(render_review_wall(), 80)).json()
    assert view["has_logo"] and "logo" not in view["details"]
    assert Image.open(io.BytesIO(app.http.get("/api/logo.png").content)).size == (600, 400)
    assert not app.http.delete("/api/logo").json()["has_logo"]


def test_warming_the_report_cache_writes_no_file_until_an_edit(tmp_path, inspector, monkeypatch):
    monkeypatch.setattr("fissura.review.workspace._MIN_WARM_UP_PHOTO_COUNT", 0)
    with closing(ReviewServer(tmp_path / "survey", inspector)) as app:
        photo_id = app.add_photo("a.jpg")
    assert [path.name for path in app.directory.iterdir()] == ["survey.sqlite"]
    with closing(ReviewServer(app.directory, inspector)) as app:
        post_edit(app, photo_id, "describe", element="Pier 7")
        assert "Pier 7" in app.http.get("/files/photos.csv").text

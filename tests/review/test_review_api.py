import csv
import io
import re
import subprocess
import sys
import zipfile
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers.factories import make_crack
from helpers.review import (
    TOKEN,
    ReviewServer,
    make_review_inspection,
    render_review_wall,
    wait_until,
)
from PIL import Image
from typer import Typer
from typer.testing import CliRunner

from fissura import FissuraError, Survey
from fissura.cli.review import review
from fissura.results import Quality
from fissura.review import security
from fissura.review.profiles import compute_width_profile
from fissura.survey.store import encode_inspection


@pytest.fixture(scope="module")
def app(tmp_path_factory, inspector):
    directory = tmp_path_factory.mktemp("api") / "survey"
    with closing(ReviewServer(directory, inspector, real_writer=True)) as server:
        yield server


def encode_jpeg(rgb):
    Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def wait_until_idle(app):
    def get_idle_survey():
        response = app.http.get("/api/survey").json()
        return response["progress"]["done"] == response["progress"]["total"] and response

    return wait_until(get_idle_survey)


def run_in_process(*arguments):
    (application := Typer()).command()(review)
    return CliRunner().invoke(application, list(map(str, arguments)), catch_exceptions=False).stdout


def list_crack_ids(text, source):
    return [row["crack_id"] for row in csv.DictReader(io.StringIO(text)) if row["source"] == source]


def test_the_files_follow_an_edit_unasked(app):
    photo_id = app.add_photo("follows.jpg")
    edit = {"action": "reject", "crack_id": 1, "after": 0}
    assert app.http.post(f"/api/photos/{photo_id}/edits", json=edit).status_code == 200
    assert app.http.post(f"/api/photos/{photo_id}/edits", json=edit).status_code == 409
    wait_until(lambda: not app.workspace.report_writer.is_stale)
    assert list_crack_ids((app.directory / "cracks.csv").read_text("utf-8-sig"), "follows.jpg") == [
        "2",
        "3",
    ]
    mask = np.array(Image.open(app.directory / "masks/follows.png"))
    assert mask[200].any() and not mask[80].any()


def test_a_file_that_cannot_be_written_is_named_and_written_later(app):
    photo_id = app.add_photo("blocked/wall.jpg")
    (app.directory / "masks").mkdir(exist_ok=True)
    (blocked := app.directory / "masks/blocked").touch()
    app.http.post(f"/api/photos/{photo_id}/edits", json={"action": "check", "after": 0})
    assert "blocked" in app.http.get("/files/report.html").json()["detail"]
    assert "blocked" in app.http.get("/api/survey").json()["outputs_problem"]
    blocked.unlink()
    assert "wall.jpg" in app.http.get("/files/report.html").text


@contextmanager
def run_review_command(directory):
    arguments = [sys.executable, "-m", "fissura", "review", directory, "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            url, token = re.search(r"(http://127\.0\.0\.1:\d+/)\?token=(\S{16,})", line).groups()
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
                assert http.get("/api/survey").status_code == 401
                http.get(f"/?token={token}")
                yield process, http
        finally:
            process.kill()


def test_an_edit_outlives_a_killed_server_and_reaches_the_files(tmp_path):
    with Survey.create(directory := tmp_path / "survey") as survey:
        survey.add_inspection(encode_inspection(make_review_inspection(tmp_path / "wall.jpg")))
    with run_review_command(directory) as (process, http):
        response = http.post(
            "/api/photos/1/edits", json={"action": "reject", "crack_id": 2, "after": 0}
        )
        process.kill()
    assert response.status_code == 200
    with Survey.open(directory) as survey:
        assert [c.crack_id for c in survey.read_photo(1).inspection.rejected] == [2]
    wait_until((table := directory / "cracks.csv").exists)
    assert list_crack_ids(table.read_text("utf-8-sig"), "wall.jpg") == ["1", "3"]

    # As after a power cut, which leaves no process to write them.
    table.write_text("")
    with run_review_command(directory) as (process, http):
        assert http.get("/api/survey").json()["photos"] == 1
        process.terminate()
        assert process.wait() == 0
    assert list_crack_ids(table.read_text("utf-8-sig"), "wall.jpg") == ["1", "3"]


def test_a_directory_of_photos_is_not_taken_for_a_survey(cli, tmp_path):
    make_review_inspection(tmp_path / "wall.jpg")
    assert "fissura inspect" in cli("review", tmp_path, "--no-browser", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["wall.jpg"]


def test_inspecting_an_image_keeps_nothing(app):
    before = app.http.get("/api/survey").json()["photos"]
    response = app.http.post(
        "/api/inspect?mm_per_px=0.1", content=encode_jpeg(render_review_wall())
    ).json()
    longest = max(response["cracks"], key=lambda crack: crack["length_px"])
    assert longest["width_mean_mm"] == pytest.approx(0.3, abs=0.03)
    assert app.http.get("/api/survey").json()["photos"] == before
    refused = app.http.post("/api/inspect", content=b"no image")
    assert (refused.status_code, refused.json()["detail"][:18]) == (400, "The request's body")


def test_added_files_stay_inside_inputs_and_never_replace_each_other(app):
    first, second = (
        encode_jpeg(render_review_wall()[:128, :128]),
        encode_jpeg(render_review_wall()[:128, 128:256]),
    )
    uploads = [("../../up.jpg", first), ("C:\\a\\con.jpg", first), ("bad.jpg", b"no image")]
    uploads += [("same.jpg", first), ("same.jpg", second), ("same.jpg", first)]
    for name, data in uploads:
        assert app.http.post("/api/inputs", params={"name": name}, content=data).status_code == 202
    assert [source for source, _ in wait_until_idle(app)["failures"]] == ["bad.jpg"]
    inputs = app.directory / "inputs"
    kept = {path.relative_to(inputs).as_posix() for path in inputs.rglob("*") if path.is_file()}
    assert kept == {"up.jpg", "C_/a/_con.jpg", "bad.jpg", "same.jpg", "same (2).jpg"}
    assert (inputs / "same.jpg").read_bytes() == first
    assert "neither" in app.http.post("/api/inputs?name=a.txt", content=first).json()["detail"]


def test_added_files_without_results_are_listed(tmp_path, inspector):
    with closing(ReviewServer(tmp_path / "survey", inspector)) as app:
        for name in ("a.jpg", "copy.jpg", "a.cr2", "b.cr2"):
            app.http.post(
                f"/api/inputs?name={name}", content=encode_jpeg(render_review_wall()[:128, :128])
            )
        survey = wait_until_idle(app)
    statuses = {entry["label"]: entry["status"] for entry in survey["not_inspected"]}
    assert statuses == {"b.cr2": "failed", "a.cr2": "skipped", "copy.jpg": "duplicate"}
    assert survey["photos"] == 1


def test_a_name_that_numbering_makes_longer_is_still_taken(tmp_path, inspector):
    with closing(ReviewServer(tmp_path / "survey", inspector)) as app:
        for left in (0, 128):
            data = encode_jpeg(render_review_wall()[:128, left : left + 128])
            assert app.http.post(f"/api/inputs?name={'a' * 226}.jpg", content=data).is_success
        assert wait_until_idle(app)["photos"] == 2


def test_added_files_wait_for_another_run_and_for_the_next_start(tmp_path, inspector):
    with Survey.create(tmp_path / "survey") as survey:
        with survey.acquire_run_lock(), closing(ReviewServer(survey.directory, inspector)) as app:
            app.http.post(
                "/api/inputs?name=a.jpg&mm_per_px=0.2",
                content=encode_jpeg(render_review_wall()[:128]),
            )
            assert "Another run" in wait_until(
                lambda: app.workspace.upload_queue.get_progress().problem
            )
            assert "incomplete" in app.http.post("/api/exports/json").json()["warnings"][0]
        assert [failure.source for failure in survey.list_uninspected()] == ["a.jpg"]
    with closing(ReviewServer(tmp_path / "survey", inspector)) as app:
        assert wait_until_idle(app)["failures"] == []
        assert app.read_inspection(1).scale.mm_per_px == 0.2


def test_tiles_show_the_photo_and_a_lost_photo_is_explained(app):
    url = f"/api/photos/{(photo_id := app.add_photo('tiles.jpg'))}"
    tile = np.array(Image.open(io.BytesIO(app.http.get(f"{url}/tiles/0/1/0.jpg").content)), float)
    assert np.abs(tile - render_review_wall()[:512, 512:]).mean() < 3
    assert app.http.get(f"{url}/tiles/0/2/0.jpg").status_code == 404
    app.read_inspection(photo_id := app.add_photo("lost.jpg")).path.unlink()
    assert "gone" in app.http.get(f"/api/photos/{photo_id}/tiles/0/0/0.jpg").json()["detail"]
    assert app.http.get(f"/api/photos/{photo_id}/overview.jpg").status_code == 200


def test_a_profile_runs_along_the_main_line_first():
    fork = make_crack([(420, 100), (200, 100)], [(200, 100), (200, 190)], [(20, 100), (200, 100)])
    main, side = compute_width_profile(fork, None).lines
    assert (main[0], main[-1], side[-1][0]) == ((0, 3, 20, 100), (400, 3, 420, 100), 90)


def test_a_directory_of_labels_is_zipped(app):
    app.add_photo("labels.jpg")
    url = app.http.post("/api/exports/yolo").json()["url"]
    names = zipfile.ZipFile(io.BytesIO(app.http.get(url).content)).namelist()
    assert any(name.endswith("labels.txt") for name in names)


@pytest.mark.parametrize(
    "path",
    [
        "/files/survey.sqlite",
        "/files/masks/..%2fsurvey.sqlite",
        "/files/exports/..%2f..%2fsecret.txt",
        "/files/exports/link.txt",
        "/files/exports",
        "/files/exports/%00",
        "/static/..%2fapp.py",
    ],
)
def test_only_outputs_of_the_survey_are_served(app, path):
    (secret := app.directory.parent / "secret.txt").write_text("secret")
    (link := app.directory / "exports/link.txt").parent.mkdir(exist_ok=True)
    if not link.exists():
        link.symlink_to(secret)
    assert app.http.get(path).status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_other_origins_and_host_names_are_refused(app, headers, status):
    assert app.http.get("/api/survey", headers=headers).status_code == status


def test_every_request_needs_the_token(app):
    with httpx.Client(base_url=app.url, trust_env=False) as http:
        paths = ["/", "/?token=wrong", "/?token=é", "/?token=", "/api/survey", "/openapi.json"]
        for path in [*paths, "/files/report.html", "/static/index.html"]:
            assert http.get(path).status_code == 401
        assert http.post("/api/photos/1/edits", json={"action": "undo"}).status_code == 401
        assert "/api/inspect" in http.get(f"/openapi.json?token={TOKEN}").json()["paths"]
        assert http.get(f"/?token={TOKEN}", follow_redirects=True).url.query == b""
        assert http.get("/api/survey").status_code == 200


def test_a_public_server_accepts_addresses_but_no_other_host_name(tmp_path, inspector):
    with closing(ReviewServer(tmp_path / "survey", inspector, host="0.0.0.0")) as app:
        for host, status in (("192.0.2.7:80", 200), ("other.example", 403)):
            assert app.http.get("/", headers={"Host": host}).status_code == status


def test_the_browser_is_launched_with_a_single_use_token(tmp_path, monkeypatch):
    launch_urls, status_codes = [], []
    monkeypatch.setenv("FISSURA_TOKEN", TOKEN)
    monkeypatch.setattr("webbrowser.open", launch_urls.append)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def open_launch_url_twice(server, listeners):
        client = TestClient(server.config.app, follow_redirects=False)
        url = wait_until(lambda: launch_urls)[0]
        for _ in range(2):
            client.cookies.clear()
            status_codes.append(client.get(url).status_code)

    monkeypatch.setattr("uvicorn.Server.run", open_launch_url_twice)
    assert f"/?token={TOKEN}" in run_in_process(tmp_path)
    assert TOKEN not in launch_urls[0]
    assert status_codes == [303, 401]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("surevy", "does not exist. Did you mean survey?"),
        ("surevy/survey.sqlite", "does not exist. Did you mean survey?"),
        ("survey/masks", "Did you mean survey?"),
        (".", "is not a survey. Did you mean survey?"),
        ("a/b", "does not exist. To start a new survey there, add --new."),
    ],
)
def test_a_mistyped_directory_starts_no_survey(tmp_path, monkeypatch, argument, message):
    Survey.create(tmp_path / "survey").close()
    monkeypatch.chdir(tmp_path)
    paths = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    with pytest.raises(FissuraError, match=re.escape(message)):
        run_in_process(argument, "--no-browser")
    assert sorted(tmp_path.rglob("*")) == paths


def test_a_survey_starts_in_an_empty_directory_or_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / ".DS_Store").touch()
    for arguments in ([tmp_path], [tmp_path / "a/b", "--new"]):
        assert "Started a new survey" in run_in_process(*arguments, "--no-browser")
        assert "Reviewing" in run_in_process(*arguments, "--no-browser")


def test_an_implausible_scale_is_stored_only_once_confirmed(app):
    url = f"/api/photos/{app.add_photo('scale.jpg')}/edits"
    edit = {"action": "set_scale", "points_xy": [[0, 0], [500, 0]], "known_mm": 0.5, "after": 0}
    response = app.http.post(url, json=edit)
    assert (response.status_code, response.json()["confirmable"]) == (400, True)
    stored = app.http.post(url, json=edit | {"confirmed": True}).json()
    assert stored["scale"]["mm_per_px"] == 0.001


def test_a_photo_that_is_not_assessable_has_no_widest_figure_or_grade(app):
    app.http.patch("/api/survey", json={"standard": "aashto-reinforced"})
    quality = Quality("not assessable", ("underexposed",))
    url = f"/api/photos/{app.add_photo('dark.jpg', mm_per_px=0.5, quality=quality)}"
    view = app.http.get(url).json()
    assert (view["row"]["widest"], view["cracks"][0]["grade"]) == ("", None)
    edit = {"action": "accept", "crack_id": 2, "after": 0}
    assert app.http.post(f"{url}/edits", json=edit).json()["row"]["widest"] == "1.00 mm"


@pytest.mark.parametrize(("name", "edited"), [("xlsx", "survey.xlsx"), ("csv", "csv/cracks.csv")])
def test_an_edited_export_is_kept_and_a_fresh_one_is_served(app, name, edited):
    app.add_photo(f"{name}.jpg")
    app.http.post(f"/api/exports/{name}")
    (edited_path := app.directory / "exports" / edited).write_text("edited by hand")
    url = app.http.post(f"/api/exports/{name}").json()["url"]
    assert zipfile.is_zipfile(io.BytesIO(app.http.get(url).content))
    assert edited_path.read_text() == "edited by hand"


@pytest.mark.parametrize("streamed", [False, True])
def test_uploads_are_limited(app, monkeypatch, streamed):
    monkeypatch.setitem(security.MAX_UPLOAD_BYTES, "/api/inputs", 1000)
    body = iter([bytes(600)] * 2) if streamed else bytes(1200)
    assert app.http.post("/api/inputs?name=big.jpg", content=body).status_code == 413
    assert not [*app.directory.glob("inputs/big*"), *app.directory.glob("inputs/.*")]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"action": "close", "after": 0}', 422),
        ('{"action": "accept", "crack_id": 1}', 422),
        ('{"action": "gauge", "crack_id": 1, "mm": NaN, "after": 0}', 422),
        ('{"action": "comment", "crack_id": 1, "text": "\\ud800", "after": 0}', 422),
        ('{"action": "add", "points_xy": [[1, 1]], "after": 0}', 422),
        (
            '{"action": "add_mask", "outlines_xy": [[[9, 9], [300, 9], [200, 300]]], "after": 0}',
            400,
        ),
        ('{"action": "add_mask", "outlines_xy": [[[9, 9], [9, 9], [9, 9]]], "after": 0}', 400),
        ('{"action": "undo", "after": 0}', 400),
        ("{", 422),
    ],
)
def test_an_invalid_edit_gets_an_error_message(app, body, status):
    url, json = (
        f"/api/photos/{app.add_photo('bad edit.jpg')}/edits",
        {"Content-Type": "application/json"},
    )
    response = app.http.post(url, content=body, headers=json)
    assert (response.status_code, response.json()["detail"][-1]) == (status, ".")


def test_a_standard_is_never_read_from_a_path(app, tmp_path):
    response = app.http.patch("/api/survey", json={"standard": str(tmp_path / "own.toml")})
    assert "Choose the standard" in response.json()["detail"]

"""Videos, streams and joined photos, inspected into a survey that has them already."""

import shutil
import signal
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path
from threading import Event

import pytest
from helpers import video as video_helpers
from helpers.factories import make_inspection
from helpers.review import ReviewServer, wait_until
from PIL import Image
from PIL.ExifTags import IFD, Base

import fissura
from fissura import FissuraError, ScaleOptions, Survey
from fissura.batch import joining, runs
from fissura.batch.jobs import create_stream_job
from fissura.media.discovery import discover_inputs
from fissura.stitching.stream import FrameStream
from fissura.survey.edits import Editor
from fissura.survey.store import encode_inspection
from fissura.survey.store.database import Database

SECTION = "pier/section 001"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    frames = video_helpers.render_pan((240, 200), (660, 200))
    return video_helpers.write_video(tmp_path_factory.mktemp("clip") / "a.mp4", frames, g="10")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch, inspector, clip):
    monkeypatch.setattr(runs, "Inspector", lambda *_, **__: inspector)
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "a.mp4")
    save_photos("pier", a=150, b=300)


def save_photos(directory, top=50, day=1, **lefts):
    Path(directory).mkdir(exist_ok=True)
    (exif := Image.Exif()).get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2026:05:0{day} 10:00:00"
    for name, left in lefts.items():
        view = video_helpers.render_test_wall()[0][top : top + 280, left : left + 360]
        Image.fromarray(view).save(f"{directory}/{name}.jpg", quality=92, exif=exif)


def run_inspection(
    inputs, mm_per_px=None, *, join=True, photo_csv=None, afresh=False, out="s", **options
):
    scale = ScaleOptions(mm_per_px=mm_per_px)
    jobs = runs.plan_run([inputs], Path(out), scale, join=join, photo_csv=photo_csv, afresh=afresh)
    return runs.run_survey_jobs(Path(out), jobs, **options)


def read_stored_values(value=lambda image: image.scale and round(image.scale.mm_per_px, 1)):
    with Survey.open("s") as survey:
        return {image.source: value(image) for image in survey.inspections()}


def list_failures():
    with Survey.open("s") as survey:
        return [failure.source for failure in survey.list_uninspected()]


def apply_edit(action, *arguments):
    with Survey.open("s") as survey:
        getattr(Editor(survey, survey.photo_ids()[0]), action)(*arguments)


def list_gauge_notes(image):
    return [crack.gauge_mm for crack in image.cracks]


def run_and_stop_half_way(inputs, *arguments):
    stop = Event()
    return run_inspection(inputs, *arguments, stop=stop, on_progress=lambda *_: stop.set())


def test_a_renamed_video_keeps_its_scale_and_edits_and_counts_once():
    run_inspection("a.mp4", 0.5)
    apply_edit("gauge", 1, 2.0)
    Path("a.mp4").rename("b.mp4")
    assert run_inspection("b.mp4").outcomes[0].kept_scale
    assert read_stored_values() == {"b.mp4/section 001": 0.5}
    assert read_stored_values(list_gauge_notes) == {"b.mp4/section 001": [2.0]}


def test_a_stopped_video_keeps_its_scale_and_never_replaces_a_whole_one():
    assert run_and_stop_half_way("a.mp4", 0.5).stopped
    run_inspection("a.mp4")
    whole = read_stored_values(lambda image: image.span_s)
    assert run_and_stop_half_way("a.mp4", 0.2).stopped
    assert read_stored_values(lambda image: image.span_s) == whole
    assert read_stored_values() == {"a.mp4/section 001": 0.5}


def test_a_video_that_was_half_copied_is_replaced_by_the_whole():
    bare = video_helpers.write_video(
        Path("a.h264"), video_helpers.render_pan((240, 200), (500, 200)), g="4"
    )
    bare.write_bytes((whole := bare.read_bytes())[: len(whole) // 2])
    run_inspection(bare, 0.5)
    bare.write_bytes(whole)
    assert not run_inspection(bare).outcomes[0].unchanged
    assert read_stored_values() == {"a.h264/section 001": 0.5}


def test_a_video_whose_copy_ends_during_a_run_is_inspected_again(monkeypatch):
    bare = video_helpers.write_video(
        Path("a.h264"), video_helpers.render_pan((240, 200), (500, 200)), g="4"
    )
    bare.write_bytes((whole := bare.read_bytes())[: len(whole) // 2])
    run_inspection(bare)

    def close(self, real=FrameStream.close):
        bare.write_bytes(whole)
        return real(self)

    with monkeypatch.context() as patch:
        patch.setattr(FrameStream, "close", close)
        run_inspection(bare, 0.5)
    assert not run_inspection(bare).outcomes[0].unchanged
    assert run_inspection(bare).outcomes[0].unchanged
    assert read_stored_values() == {"a.h264/section 001": 0.5}


def test_a_join_that_is_stopped_keeps_the_photos_and_stitches_no_more(monkeypatch):
    run_inspection("pier", 0.5, join=False)
    stop, read = Event(), []

    def read_and_stop(path, real=joining.read_metadata):
        stop.set()
        read.append(path)
        return real(path)

    monkeypatch.setattr(joining, "read_metadata", read_and_stop)
    assert run_inspection("pier", stop=stop).stopped
    assert (len(read), read_stored_values(), list_failures()) == (
        1,
        {"a.jpg": 0.5, "b.jpg": 0.5},
        [],
    )


def test_a_read_only_survey_is_named_as_such():
    Survey.create("s").close()
    connection = sqlite3.connect("file:s/survey.sqlite?mode=ro", uri=True)
    survey = Survey(Path("s"), Database(Path("s"), connection))
    with survey, pytest.raises(FissuraError, match="Copy the"):
        survey.update_details(project="Pier")


def test_the_failure_of_a_deleted_video_is_cleared():
    Path("a.mp4").write_bytes(b"")
    run_inspection("a.mp4")
    assert list_failures() == ["a.mp4"]
    Path("a.mp4").unlink()
    run_inspection("pier/a.jpg")
    assert list_failures() == []


def test_a_stream_that_gave_nothing_is_not_a_failure_for_ever(monkeypatch):
    monkeypatch.setattr("fissura.media.video.reading.LIVE_TIMEOUTS_S", (0.1, 0.1))
    run_inspection(f"udp://127.0.0.1:{video_helpers.find_free_udp_port()}")
    assert len(list_failures()) == 1
    run_inspection("pier/a.jpg")
    assert list_failures() == []


def test_ctrl_c_in_the_library_keeps_a_streams_maps(monkeypatch):
    frame_counter = count(1)

    def add_and_interrupt(self, frame, real=FrameStream.add):
        if frame.decoded is not None and next(frame_counter) == 12:
            signal.raise_signal(signal.SIGINT)
        return real(self, frame)

    monkeypatch.setattr(FrameStream, "add", add_and_interrupt)
    bare = video_helpers.write_video(
        Path("a.h264"), video_helpers.render_pan((240, 200), (400, 200)), g="4"
    )
    with video_helpers.serve_udp_stream(
        video_helpers.read_packets(bare), port := video_helpers.find_free_udp_port(), 0.03
    ):
        assert fissura.inspect_files(f"udp://127.0.0.1:{port}", "s").totals.cracks


def test_a_streams_name_holds_no_part_of_a_password():
    job = create_stream_job("rtsp://admin:p@secret#1@127.0.0.1/live", ScaleOptions())
    assert "secret" not in job.input_file.source


def test_an_edited_map_is_never_listed_beside_a_larger_one():
    run_inspection("pier")
    apply_edit("gauge", 1, 2.0)
    save_photos("pier", c=450)
    assert "has been reviewed" in run_inspection("pier").failures[0].cause
    assert (read_stored_values(list_gauge_notes), list_failures()) == ({SECTION: [2.0]}, ["pier"])
    apply_edit("undo")
    run_inspection("pier")
    assert (read_stored_values(list_gauge_notes), list_failures()) == ({SECTION: [None]}, [])


def test_joined_photos_that_move_keep_their_scale_and_edits_and_count_once():
    run_inspection("pier", 0.5)
    apply_edit("gauge", 1, 2.0)
    Path("pier").rename("north")
    run_inspection("north")
    assert read_stored_values() == {"north/section 001": 0.5}
    assert read_stored_values(list_gauge_notes) == {"north/section 001": [2.0]}


def test_the_maps_of_directories_of_one_name_say_which_they_are():
    for side, top in (("north", 50), ("south", 550)):
        Path(f"site/{side}").mkdir(parents=True)
        save_photos(f"site/{side}/pier", top=top, a=150, b=300)
    jobs = runs.plan_run(["site"], Path("s"), ScaleOptions(), join=True)
    assert [job.input_file.source for job in jobs] == ["north/pier", "south/pier"]


def test_scales_and_elements_outlast_joining_and_parting():
    Path("sheet.csv").write_text("photo,element\na.jpg,East\nb.jpg,East\n")
    run_inspection("pier", 0.5, join=False, photo_csv=Path("sheet.csv"))
    Path("pier").rename("north")
    run_inspection("north")
    run_inspection("north")
    assert read_stored_values() == {"north East/section 001": 0.5}
    run_inspection("north", join=False)
    assert read_stored_values() == {"a.jpg": 0.5, "b.jpg": 0.5}
    run_inspection("north", afresh=True)
    assert read_stored_values() == {"north/section 001": None}


def test_a_map_is_skipped_only_while_its_photos_are_the_same():
    run_inspection("pier")
    Path("pier/a.jpg").touch()
    assert run_inspection("pier").outcomes[0].unchanged
    save_photos("pier", c=450)
    assert not run_inspection("pier").outcomes[0].unchanged
    Path("pier/c.jpg").unlink()
    assert not run_inspection("pier", forget_missing=True).outcomes[0].unchanged
    assert list(read_stored_values()) == [SECTION]


def test_maps_wait_on_disk_until_they_can_replace_the_earlier_ones(monkeypatch):
    run_inspection("a.mp4")
    peaks = []

    def maps(*_, **__):
        entry = encode_inspection(make_inspection(kind="map"))
        for index in range(20):
            named = replace(entry.inspection, source=f"a.mp4/{index}")
            yield replace(entry, inspection=named, tiles={(1, 0, 0): bytes(500_000)})
        peaks.append(tracemalloc.get_traced_memory()[0])

    monkeypatch.setattr("fissura.batch.video.inspect_video", maps)
    tracemalloc.start()
    try:
        run_inspection("a.mp4", 0.5)
    finally:
        tracemalloc.stop()
    assert len(read_stored_values()) == 20
    assert peaks[0] < 4_000_000


def test_a_reused_card_keeps_the_earlier_map_until_it_is_forgotten():
    run_inspection("pier", 0.5)
    save_photos("pier", top=550, day=2, a=400, b=550)
    run_inspection("pier")
    assert read_stored_values() == {SECTION: 0.5, f"{SECTION} (2)": None}
    run_inspection("pier", forget_missing=True)
    assert read_stored_values() == {f"{SECTION} (2)": None}


def test_a_broken_photo_can_be_deleted_and_does_not_cost_a_map():
    Path("pier/c.jpg").write_bytes(b"")
    run_inspection("pier")
    Path("pier/c.jpg").unlink()
    assert not run_inspection("pier").failures
    Path("pier/b.jpg").write_bytes(b"")
    run_inspection("pier")
    assert (list(read_stored_values()), list_failures()) == ([SECTION], ["b.jpg"])


def test_the_app_refuses_a_joined_photo_and_gives_a_drawing_with_its_maps(inspector):
    run_inspection("pier", 0.5)
    with closing(ReviewServer(Path("s"), inspector)) as app:
        body = Path("pier/a.jpg").read_bytes()
        assert "part of a map" in app.http.post("/api/inputs?name=a.jpg", content=body).text
        drawing = app.http.get(app.http.post("/api/exports/dxf").json()["url"]).content
    assert zipfile.ZipFile(BytesIO(drawing)).namelist() == ["cracks-maps/1.jpg", "cracks.dxf"]


def test_dropped_files_move_with_their_survey_and_are_not_found_a_second_time(inspector):
    with closing(ReviewServer(Path("old"), inspector)) as app:
        app.http.post("/api/inputs?name=c.jpg", content=Path("pier/a.jpg").read_bytes())
        wait_until(lambda: app.workspace.upload_queue.get_progress().done)
    Path("old").rename("s")
    with Survey.open("s") as survey:
        assert survey.open_raster(survey.photo_ids()[0]).size_hw == (280, 360)
    run_inspection("pier/b.jpg", forget_missing=True)
    assert list(read_stored_values()) == ["b.jpg", "c.jpg"]
    assert [file.source for file in discover_inputs([Path()])] == [
        "a.mp4",
        "pier/a.jpg",
        "pier/b.jpg",
    ]


def test_a_directory_with_its_annotated_photos_is_not_made_a_survey():
    save_photos("pier/annotated", a=0)
    with pytest.raises(FissuraError, match="annotated"):
        run_inspection("pier", out="pier")

"""Runs into a survey that exists, and runs that go wrong part of the way."""

import csv
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.factories import make_inspection
from PIL import Image
from PIL.ExifTags import IFD, Base
from typer.testing import CliRunner

import fissura
from fissura.cli.main import app
from fissura.survey.edits import Editor
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall


@pytest.fixture(scope="module")
def wall():
    stroke = sample_crack_path(np.random.default_rng(0), (20, 60), (280, 110), 3)
    return Image.fromarray(render_wall((200, 300), [stroke]))


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch, wall):
    (tmp_path / "photos/east").mkdir(parents=True)
    wall.save(tmp_path / "photos/east/a.png")
    wall.rotate(180).save(tmp_path / "photos/east/b.png")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_inspection(arguments="photos", status=0):
    done = CliRunner().invoke(app, f"inspect {arguments} -o s", catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def read_column(site, name):
    with (site / "s/photos.csv").open(encoding="utf-8", newline="") as file:
        return {row["source"]: row[name] for row in csv.DictReader(file)}


def inject_error(monkeypatch, name, error):
    real = fissura.Inspector.inspect

    def inspect_or_raise(self, path, **options):
        if path.name == name:
            raise error
        return real(self, path, **options)

    monkeypatch.setattr(fissura.Inspector, "inspect", inspect_or_raise)


def test_a_scale_and_element_stay_until_others_are_given(site):
    (site / "sheet.csv").write_text("source,mm_per_px,element\na,0.5,Pier\n")
    run_inspection("photos --two-points 0 0 100 0 25 --photo-csv sheet.csv")
    assert "Kept the earlier scale of 2 files" in run_inspection()
    assert read_column(site, "mm_per_px") == {"east/a.png": "0.5", "east/b.png": "0.25"}
    assert "Kept the earlier scale of 1 file" in run_inspection("photos --mm-per-px 2")
    assert read_column(site, "mm_per_px") == {"east/a.png": "0.5", "east/b.png": "2.0"}
    assert "Kept" not in run_inspection("photos --mm-per-px 2 --replace-scales")
    assert read_column(site, "mm_per_px") == {"east/a.png": "2.0", "east/b.png": "2.0"}
    assert read_column(site, "element") == {"east/a.png": "Pier", "east/b.png": ""}
    run_inspection("photos --afresh")
    assert {*read_column(site, "mm_per_px").values(), *read_column(site, "element").values()} == {
        ""
    }


def test_a_photo_reached_through_its_directory_keeps_its_name(site):
    run_inspection("photos --mm-per-px 0.2")
    run_inspection("photos/east --mm-per-px 0.1")
    fissura.inspect("photos/east/a.png", mm_per_px=0.3).save("s")
    assert read_column(site, "mm_per_px") == {"east/a.png": "0.3", "east/b.png": "0.1"}


def test_a_scale_is_lost_only_when_that_is_asked_for(site):
    run_inspection("photos --mm-per-px 0.2")
    assert "The earlier results stay" in run_inspection("photos --distance-m 1.5", status=1)
    with pytest.raises(fissura.FissuraError, match="has a scale in this survey"):
        fissura.inspect("photos/east/a.png").save("s")
    assert "Already done" in run_inspection()
    assert set(read_column(site, "mm_per_px").values()) == {"0.2"}
    run_inspection("photos --distance-m 1.5 --afresh")
    assert set(read_column(site, "mm_per_px").values()) == {""}
    assert "may have been missed" not in (site / "s/report.html").read_text(encoding="utf-8")


def test_the_summary_names_changed_files_and_the_device(site, wall):
    assert "Changed" not in run_inspection()
    wall.rotate(90, expand=True).save(site / "photos/east/a.png")
    output = run_inspection()
    assert "inspected again: 1 file" in output
    assert "Ran on the" in output


def test_an_edited_photo_does_not_inherit_a_scale(site, wall):
    run_inspection("photos --mm-per-px 2")
    wall.resize((450, 300)).save(site / "photos/east/a.png")
    assert "No scale for 1 photo" in run_inspection()
    assert read_column(site, "mm_per_px") == {"east/a.png": "", "east/b.png": "2.0"}


def test_a_new_shot_under_an_old_name_does_not_replace_the_old_one(site, wall):
    (site / "sheet.csv").write_text("source,element\nDJI_0001,Pier\n")
    for day, options in [(1, "--photo-csv sheet.csv"), (2, "")]:
        exif = Image.Exif()
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2025:05:0{day} 10:00:00"
        wall.save(site / "DJI_0001.jpg", exif=exif, quality=90 + day)
        run_inspection(f"DJI_0001.jpg {options}")
    assert read_column(site, "element") == {"DJI_0001.jpg": "Pier", "DJI_0001 (2).jpg": ""}


def test_neither_a_renamed_photo_nor_a_copy_is_counted_twice(site):
    run_inspection("photos --mm-per-px 2")
    (site / "photos/east").rename(site / "photos/pier")
    run_inspection()
    assert read_column(site, "mm_per_px") == {"pier/a.png": "2.0", "pier/b.png": "2.0"}
    assert {path.parent.name for path in site.glob("s/masks/*/*.png")} == {"pier"}
    shutil.copy(site / "photos/pier/a.png", site / "photos/copy.png")
    assert "of 2 photos" in run_inspection()


def test_shots_that_are_numbered_anew_keep_their_scales_and_count_once(site, wall):
    for day in (1, 2):
        exif = Image.Exif()
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2025:05:0{day} 10:00:00"
        wall.save(site / f"{day}.jpg", exif=exif, quality=90 + day)
        run_inspection(f"{day}.jpg --mm-per-px {day}")
    for old, new in ("10", "21"):
        (site / f"{old}.jpg").rename(site / f"{new}.jpg")
    (site / "0.jpg").rename(site / "2.jpg")
    run_inspection("1.jpg 2.jpg")
    with fissura.Survey.open("s") as survey:
        scales = [(photo.path.name, photo.scale.mm_per_px) for photo in survey.inspections()]
    assert sorted(scales) == [("1.jpg", 2), ("2.jpg", 1)]


def test_a_reviewed_photo_that_is_put_back_has_its_edits_again(site, wall):
    original = (file := site / "photos/east/a.png").read_bytes()
    run_inspection()
    with fissura.Survey.open("s") as survey:
        Editor(survey, survey.photo_ids()[0]).reject(1)
    wall.resize((450, 300)).save(file)
    run_inspection()
    file.write_bytes(original)
    run_inspection("photos --forget-missing")
    assert read_column(site, "rejected") == {"east/a.png": "1", "east/b.png": "0"}


def test_a_directory_that_has_moved_is_not_inspected_again(site):
    run_inspection()
    (site / "photos").rename(site / "archive")
    assert "Already done, with the same settings: 2 files" in run_inspection("archive")
    with fissura.Survey.open("s") as survey:
        assert survey.list_missing() == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_a_file_whose_name_is_not_utf8_is_not_taken_for_gone(site):
    (site / "photos/east/a.png").rename(site / os.fsdecode(b"photos/caf\xe9.png"))
    run_inspection("photos --forget-missing")
    assert len(read_column(site, "status")) == 2


def test_a_deleted_photo_is_named_and_stays_until_it_is_forgotten(site):
    (site / "photos/empty.jpg").touch()
    run_inspection(status=1)
    (site / "photos/empty.jpg").unlink()
    (site / "photos/east/b.png").unlink()
    assert "no longer on disk: 1 file (east/b.png)" in run_inspection()
    assert set(read_column(site, "status")) == {"east/a.png", "east/b.png"}
    run_inspection("photos --forget-missing")
    assert set(read_column(site, "status")) == {"east/a.png"}
    assert not (site / "s/masks/east/b.png").exists()


@pytest.mark.parametrize(
    ("error", "cause"), [(MemoryError(), "not enough memory"), (IndexError("7"), "IndexError (7)")]
)
def test_a_fault_in_one_photo_costs_only_that_photo(site, monkeypatch, error, cause):
    inject_error(monkeypatch, "a.png", error)
    assert cause in run_inspection(status=1)
    assert read_column(site, "cracks") == {"east/a.png": "", "east/b.png": "1"}


def test_a_stopped_run_lists_only_the_photos_without_results(site, monkeypatch, wall):
    run_inspection()
    wall.save(site / "photos/east/c.jpg")
    with monkeypatch.context() as patch:
        inject_error(patch, "b.png", KeyboardInterrupt())
        assert "Stopped after 1 of 3" in run_inspection("photos --mm-per-px 2", status=130)
    assert read_column(site, "cracks") == {"east/a.png": "1", "east/b.png": "1", "east/c.jpg": ""}
    run_inspection()
    assert set(read_column(site, "cracks").values()) == {"1"}


def test_a_scale_that_cannot_be_had_is_explained():
    assert "2 photos with no scale: the photo holds no usable" in run_inspection(
        "photos --distance-m 2"
    )


@pytest.mark.parametrize("arguments", ["s/masks", "s/pictures"])
def test_inputs_are_never_written_over(site, arguments):
    run_inspection()
    before = {path: path.read_bytes() for path in site.rglob("*.*")}
    with pytest.raises(fissura.FissuraError, match="is an input"):
        run_inspection(arguments)
    assert {path: path.read_bytes() for path in site.rglob("*.*")} == before


def test_photos_put_among_a_surveys_images_do_not_vanish(site, wall):
    run_inspection()
    assert "s/pictures" not in run_inspection(".")
    wall.save(site / "s/pictures/mine.jpg")
    assert "Cannot inspect s/pictures" in run_inspection(".", status=1)


def test_a_mistyped_input_or_output_makes_no_survey(site):
    with pytest.raises(fissura.FissuraError, match="No such file or directory: fotos"):
        run_inspection("fotos")
    (site / "s").touch(exist_ok=False)
    with pytest.raises(fissura.FissuraError, match="s is a file"):
        run_inspection()


def test_runs_at_the_same_time_lose_nothing(site):
    names = [f"{number}.jpg" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: make_inspection(name).save(site / "s"), names))
    assert set(read_column(site, "mask")) == set(names)
    assert len(list(site.glob("s/masks/*"))) == len(list(site.glob("s/pictures/*"))) == 12

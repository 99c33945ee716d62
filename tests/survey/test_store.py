import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from helpers.factories import make_crack, make_inspection, store_inspections
from helpers.paths import TESTS_DIRECTORY
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fissura.errors import FissuraError
from fissura.measure.grading.grades import load_standard
from fissura.report.export import export
from fissura.results import Quality, Scale
from fissura.survey.previews import OVERVIEW
from fissura.survey.records import get_field_values
from fissura.survey.store import Survey, encode_inspection


def read_photos(directory):
    with Survey.open(directory) as survey:
        return [survey.read_photo(photo_id) for photo_id in survey.photo_ids()]


def execute_sql(directory, script):
    with closing(sqlite3.connect(directory / "survey.sqlite")) as connection:
        connection.executescript(script)


def make_inspection_with_file(path, content, source="a.jpg", **fields):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return make_inspection(source, path=path, **fields)


def test_every_field_survives_a_round_trip(tmp_path):
    forked = make_crack([(9, 9), (99, 50)], [(99, 50), (99, 150)], width_px=(1, 6), mm_per_px=0.2)
    forked.branches[1].width_px[3] = np.nan
    original = make_inspection(
        "橋/a.jpg",
        [forked],
        doubtful=(make_crack(kind="unknown", crack_id=2),),
        scale=Scale(0.2, "marker", 0.03, "Flat wall.", (0.2, 0, 0, 0, 0.2, 0, 0, 0, 1.0)),
        quality=Quality("limited", ("blurred",), np.float32(1.5), 0.3),
        gps=(51.5, -0.1),
        element="Pier",
    )
    restored = read_photos(store_inspections(tmp_path, [original]))[0].inspection
    excluded_fields = ("image", "cracks", "doubtful")
    assert get_field_values(restored, without=excluded_fields) == get_field_values(
        original, without=excluded_fields
    )
    assert restored.image is None
    pairs = zip(
        original.cracks + original.doubtful, restored.cracks + restored.doubtful, strict=True
    )
    for stored_crack, restored_crack in pairs:
        assert get_field_values(stored_crack, without=("branches",)) == get_field_values(
            restored_crack, without=("branches",)
        )
        for before, after in zip(stored_crack.branches, restored_crack.branches, strict=True):
            for name, values in get_field_values(before).items():
                expected = None if values is None else pytest.approx(values, rel=1e-6, nan_ok=True)
                assert getattr(after, name) == expected


def test_a_survey_of_format_1_still_opens_and_exports(tmp_path):
    execute_sql(
        tmp_path, (TESTS_DIRECTORY / "released/schemas/format_1.sql").read_text(encoding="utf-8")
    )
    data = json.loads(export(tmp_path, "all").paths["json"].read_bytes())
    (crack,) = data["photos"][0]["cracks"]
    assert (crack["length_mm"], crack["grade"]) == (1.6, "CS2 (by width only)")
    assert crack["branches"][0]["points_xy"][-1] == [12, 6]
    assert data["details"]["project"] == "Pier"
    assert data["failures"] == [{"source": "cut.jpg", "cause": "truncated"}]
    assert data["gaps"][0]["end_s"] == 3.5
    reviewed = data["photos"][1]
    (accepted,), (rejected,) = reviewed["cracks"], reviewed["rejected"]
    assert (accepted["length_mm"], accepted["gauge_mm"], accepted["seen_s"]) == (
        9.6,
        0.7,
        "0.5-2.0",
    )
    assert rejected["branches"][0]["points_xy"][0] == [4, 18]
    assert reviewed["reviewed_at"] and reviewed["annotations"][0]["text"] == "shallow"
    with Survey.open(tmp_path) as survey:
        column = survey.open_raster(survey.photo_ids()[1]).read((16, 0, 1, 24))[:, 0, 0]
    assert column[6] < 60 < column[12]


def test_fields_from_other_releases_are_tolerated(tmp_path):
    store_inspections(
        tmp_path, [make_inspection(cracks=[make_crack(mm_per_px=0.1)], mm_per_px=0.1, notes="damp")]
    )
    execute_sql(
        tmp_path,
        """
        UPDATE photos SET record = json_set(record, '$.frame', 1, '$.scale.lens', 2);
        UPDATE photos SET record = json_remove(record, '$.notes');
        UPDATE cracks SET record = json_set(record, '$.depth_mm', 4, '$.columns[5]', 'newer');
        INSERT INTO details VALUES ('weather', '"wet"');
        ALTER TABLE photos ADD COLUMN frame INTEGER;
        """,
    )
    restored = read_photos(store_inspections(tmp_path, [make_inspection("z.jpg")]))[0].inspection
    assert (restored.notes, restored.scale, restored.cracks[0].length_px) == ("", Scale(0.1), 200)
    assert restored.cracks[0].branches[0].width_high_mm is None


def test_a_newer_format_is_refused(tmp_path):
    execute_sql(store_inspections(tmp_path, []), "PRAGMA user_version = 99")
    with pytest.raises(FissuraError, match=r"format 99.*Upgrade"):
        Survey.create(tmp_path)


@pytest.mark.parametrize("is_sqlite", [True, False])
def test_a_foreign_file_is_refused_and_unchanged(tmp_path, is_sqlite):
    path = tmp_path / "survey.sqlite"
    execute_sql(tmp_path, "CREATE TABLE mine (x)") if is_sqlite else path.write_text(
        "my notes" * 99
    )
    before = path.read_bytes()
    with pytest.raises(FissuraError, match="Fissura survey"):
        Survey.create(tmp_path)
    assert path.read_bytes() == before


def test_open_never_creates(tmp_path):
    with pytest.raises(FissuraError, match="not a survey"):
        Survey.open(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["masks", "cracks.csv", "report.html"])
def test_existing_user_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(FissuraError, match=name):
        Survey.create(tmp_path)


def test_the_same_photo_is_replaced_and_another_of_its_name_is_not(tmp_path):
    first = make_inspection_with_file(tmp_path / "may/a.jpg", b"1")
    same_name = make_inspection_with_file(tmp_path / "june/a.jpg", b"2")
    directory = store_inspections(tmp_path / "survey", [first, same_name])
    edited = make_inspection_with_file(tmp_path / "may/a.jpg", b"3", notes="edited")
    moved = make_inspection_with_file(tmp_path / "archive/a.jpg", b"2", notes="moved")
    photos = read_photos(store_inspections(directory, [moved, edited]))
    assert {(p.inspection.source, p.mask, p.inspection.notes) for p in photos} == {
        ("a.jpg", "a.png", "edited"),
        ("a (2).jpg", "a (2).png", "moved"),
    }


def test_arrays_are_identified_by_their_pixels(tmp_path):
    assert (
        len(
            read_photos(
                store_inspections(
                    tmp_path, [make_inspection(), make_inspection(grey=99), make_inspection()]
                )
            )
        )
        == 2
    )


def test_only_a_collision_changes_a_mask_name(tmp_path):
    sources = ["a.jpg", "a.png", "A.JPG", "x/a.jpg", "b.c.tiff", "../up.jpg"]
    photos = read_photos(store_inspections(tmp_path, map(make_inspection, sources)))
    assert {p.inspection.source: p.mask for p in photos} == {
        "a.jpg": "a.png",
        "a.png": "a.png.png",
        "A.JPG": "A.JPG.png",
        "x/a.jpg": "x/a.png",
        "b.c.tiff": "b.c.png",
        "../up.jpg": "up.png",
    }


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.lists(st.from_regex(r"[aA]( \(2\))?(\.png|\.jpg){1,2}", fullmatch=True), max_size=8))
def test_different_photos_get_distinct_names_and_masks(tmp_path_factory, sources):
    given_photos = [
        make_inspection(source, grey=index, size_hw=(4, 4)) for index, source in enumerate(sources)
    ]
    photos = read_photos(store_inspections(tmp_path_factory.mktemp("names"), given_photos))
    assert len({p.inspection.source for p in photos}) == len(sources)
    assert len({p.mask.casefold() for p in photos}) == len(sources)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file names that are not Unicode")
def test_a_name_that_is_not_utf8_is_stored(tmp_path):
    name = os.fsdecode(b"caf\xe9.jpg")
    (stored,) = read_photos(
        store_inspections(tmp_path, [make_inspection(name, path=tmp_path / name)])
    )
    assert stored.inspection.source == r"caf\xe9.jpg"


def test_a_later_success_clears_only_the_failure_of_that_file(tmp_path):
    good, bad = (
        make_inspection_with_file(tmp_path / "x/a.jpg", b"1"),
        make_inspection_with_file(tmp_path / "y/a.jpg", b""),
    )
    with Survey.create(tmp_path / "survey") as survey:
        for inspection, cause in [(good, "locked"), (bad, "locked"), (bad, "empty")]:
            survey.add_failure("a.jpg", inspection.path, cause)
        survey.add_inspection(encode_inspection(good))
        assert [failure.cause for failure in survey.list_uninspected()] == ["empty"]
        survey.add_failure("a.jpg", good.path, "locked")
        assert len(list(survey.inspections())) == 1


def test_a_failed_write_keeps_the_earlier_results(tmp_path):
    encoded = encode_inspection(make_inspection(cracks=[make_crack()]))
    with Survey.create(tmp_path) as survey:
        survey.add_inspection(encoded)
        with pytest.raises(FissuraError):
            survey.add_inspection(replace(encoded, cracks=[(False, None, b"")]))
        assert len(next(survey.inspections()).cracks) == 1


def test_a_reader_sees_each_photo_at_once_and_one_file_is_left(tmp_path):
    with Survey.create(tmp_path) as writer, Survey.open(tmp_path) as reader:
        writer.add_inspection(encode_inspection(make_inspection()))
        assert len(reader.photo_ids()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["survey.sqlite"]


def test_a_killed_run_keeps_what_it_had_added(tmp_path):
    code = (
        "import os, sys, helpers.factories as h; survey = h.Survey.create(sys.argv[1]);"
        "survey.add_inspection(h.encode_inspection(h.make_inspection())); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=TESTS_DIRECTORY, check=True)
    assert len(read_photos(tmp_path)) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["survey.sqlite"]


def test_details_are_kept_until_changed(tmp_path):
    store_inspections(tmp_path, [], standard="bre-251", project="Mill", client="Town")
    with Survey.create(tmp_path) as survey:
        survey.update_details(standard=None, project=None, client="County")
        assert survey.details.list_labelled_fields() == [("Project", "Mill"), ("Client", "County")]
        assert survey.details.standard == load_standard("bre-251")
        survey.update_details(standard="none")
        assert survey.details.standard is None


@pytest.mark.parametrize("size_hw", [(901, 4403), (1, 2500), (40, 30)])
def test_previews_show_their_box(size_hw):
    height, width = size_hw
    line = [(width - 20, height - 1), (width - 1, height - 1)]
    encoded = encode_inspection(
        make_inspection(cracks=[make_crack(line, width_px=(4, 9))], size_hw=size_hw)
    )
    assert encoded.inspection.image is None
    assert max(Image.open(BytesIO(encoded.previews[OVERVIEW].jpeg)).size) <= 2000
    x, y, w, h = encoded.previews[1].box_xywh
    close_up = np.asarray(Image.open(BytesIO(encoded.previews[1].jpeg)))
    assert (x + w, y + h, close_up.shape) == (width, height, (h, w, 3))
    assert close_up[-1, -3].max() < 60

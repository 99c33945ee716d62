import csv
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from helpers.factories import (
    SPECIAL_CHARACTER_NAMES,
    create_mixed_survey,
    make_crack,
    make_inspection,
    store_inspections,
)
from helpers.paths import REPOSITORY_DIRECTORY
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageColor

from fissura.errors import FissuraError
from fissura.geometry.polyline import compute_length
from fissura.report import palette, tables, write_outputs
from fissura.report.photo_files import encode_bilevel_png
from fissura.results import Quality
from fissura.survey.store import Survey

MM_PER_UNIT = {"mm": 1, "m": 1000, "in": 25.4, "ft": 304.8}
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def write_survey_outputs(directory):
    with Survey.open(directory) as survey:
        write_outputs(survey)
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_survey_outputs(create_mixed_survey(tmp_path_factory.mktemp("survey")))


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def read_page(directory):
    return ParsedPage((directory / "report.html").read_text(encoding="utf-8"))


def test_cracks_csv_has_each_crack_with_its_grade(directory):
    names = ["source", "crack_id", "length_px", "length_mm", "width_max_mm", "grade_at_best"]
    cracks = read_rows(directory / "cracks.csv")
    assert [[row[name] for name in names] for row in cracks] == [
        ["<b>.jpg", "1", "200.0", "20.0", "1.2", "CS2"],
        ["./=1+1.jpg", "1", "200.0", "20.0", "2.0", "CS3"],
        ["./=1+1.jpg", "2", "200.0", "20.0", "0.2", "CS1"],
        ["./=1+1.jpg", "3", "100.0", "10.0", "", ""],
        [SPECIAL_CHARACTER_NAMES[2], "1", "200.0", "", "", ""],
    ]
    assert (cracks[0]["grade"], cracks[0]["grade_spans"]) == ("CS3 (by width only)", "True")
    assert cracks[3]["length_mm[ungraded]"] == "10.0"


def test_a_plain_csv_reader_finds_each_cracks_mask(directory):
    for row in read_rows(directory / "cracks.csv"):
        assert (
            (directory / "masks" / row["source"])
            .with_suffix(".png")
            .samefile(directory / row["mask"])
        )
        assert not any(cell.startswith(("=", "+", "@")) for cell in row.values())


def test_photos_csv_has_every_file(directory):
    photos = {row["source"]: row for row in read_rows(directory / "photos.csv")}
    assert (photos["cut.jpg"]["status"], photos["cut.jpg"]["cracks"]) == ("failed", "")
    assert (photos["dark.jpg"]["status"], photos["dark.jpg"]["cracks"]) == ("not assessable", "")
    assert (photos["clean.jpg"]["status"], photos["clean.jpg"]["cracks"]) == ("inspected", "0")
    graded = photos["./=1+1.jpg"]
    assert (graded["length_mm"], graded["widest_mm"], graded["doubtful"]) == ("50.0", "2.0", "1")
    assert graded["longitude"] == "-0.25"


def test_every_column_is_documented():
    docs = (REPOSITORY_DIRECTORY / "docs/outputs.md").read_text(encoding="utf-8")
    for table in (tables.build_crack_table, tables.build_photo_table, tables.build_element_table):
        assert [name for name in table(None).columns if f"`{name}`" not in docs] == []
    assert [name for name in tables.DEFECT_TABLE.columns if f"`{name}`" not in docs] == []


def test_every_photo_has_a_mask_of_its_cracks(directory):
    with Survey.open(directory) as survey:
        for inspection in survey.inspections():
            path = (directory / "masks" / inspection.source).with_suffix(".png")
            assert np.array_equal(Image.open(path), inspection.mask() > 0)
    mask = np.asarray(Image.open(directory / "masks/=1+1.png"))
    assert mask[100, 100]
    assert not mask[60, 100], "a doubtful candidate is in no mask"


@seeded
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=30)))
def test_masks_of_any_size_decode(mask):
    png = np.frombuffer(
        encode_bilevel_png(np.array_split(mask * np.uint8(255), 2), mask.shape), np.uint8
    )
    assert np.array_equal(cv2.imdecode(png, cv2.IMREAD_UNCHANGED), mask * 255)


def test_files_follow_the_store_and_others_are_left_alone(tmp_path):
    first = make_inspection("old.jpg", [make_crack()], path=tmp_path / "a.jpg")
    directory = write_survey_outputs(
        store_inspections(
            tmp_path / "survey", [first, make_inspection("b.jpg"), make_inspection("c.jpg")]
        )
    )
    (directory / "masks/mine.png").touch()
    (directory / "masks/b.png").unlink()
    untouched = (directory / "masks/c.png").stat().st_mtime_ns
    write_survey_outputs(store_inspections(directory, [replace(first, source="a.jpg", cracks=())]))
    masks = {path.relative_to(directory / "masks").as_posix() for path in directory.rglob("*.png")}
    assert masks == {"a.png", "b.png", "c.png", "mine.png"}
    assert (directory / "masks/c.png").stat().st_mtime_ns == untouched
    assert len(list((directory / "pictures").iterdir())) == 3
    assert read_rows(directory / "cracks.csv") == []


def test_an_unwritable_file_is_a_clear_error(tmp_path):
    (store_inspections(tmp_path, [make_inspection()]) / "masks").write_text(
        "a file where a directory is expected"
    )
    with pytest.raises(FissuraError, match=r"Cannot write .*masks"):
        write_survey_outputs(tmp_path)


def test_the_report_is_offline_and_its_links_work(directory):
    report = read_page(directory)
    ids = report.values("id")
    assert len(ids) == len(set(ids))
    assert {link[1:] for link in report.values("href") if link != "data:,"} <= set(ids)
    assert report.values("src")
    assert all((directory / source).is_file() for source in report.values("src"))


def test_the_report_puts_the_worst_first_and_keeps_text_as_text(directory):
    report = read_page(directory)
    order = [attributes["id"] for tag, attributes in report.tags if tag == "section"]
    assert order == ["p1", "p2", "p3", "p5", "p4"]
    for text in [*SPECIAL_CHARACTER_NAMES, "Mill <i>& Lane", "<r><t>damp</t></r>"]:
        assert text in report.text


@pytest.mark.parametrize(
    "text",
    [
        "3 of 5 Photos with cracks 5 Cracks",
        "70 mm Total length*",
        "The cracks there, 200 px long, are not in the quantities",
        "counted twice",
        "by width only: CS1 under 0.3048 mm; CS2 up to 1.27 mm; CS3 over 1.27 mm",
        "Total 5 5 2.00 mm CS3 0.02 m 0.07 ft \N{EN DASH} 0.04 m 0.13 ft \N{EN DASH} 0.01 m",
        "CS3, could be CS2",
        "1 doubtful candidate",
        "cut.jpg truncated",
        "Spalling, corrosion and leakage are not assessed",
        "--mm-per-px",
    ],
)
def test_the_report_says(directory, text):
    assert text in read_page(directory).text


@pytest.mark.parametrize("status", ["limited", "not assessable"])
def test_a_poor_photo_never_reads_as_a_sound_wall(tmp_path, status):
    poor = make_inspection(quality=Quality(status, ("blurred",)))
    poor.save(tmp_path)
    for text in (read_page(tmp_path).text, ParsedPage(poor._repr_html_()).text):
        assert f"{status.capitalize()} (blurred)" in text
        assert "No cracks" not in text


def test_a_bound_is_never_shown_as_a_measurement(tmp_path):
    make_inspection(cracks=[make_crack(kind="upper_bound", mm_per_px=1)], mm_per_px=1).save(
        tmp_path
    )
    assert "at most 3.00 mm" in read_page(tmp_path).text
    assert read_rows(tmp_path / "photos.csv")[0]["widest_mm"] == ""


def test_an_empty_survey_has_a_report(tmp_path):
    assert "0 of 0" in read_page(write_survey_outputs(store_inspections(tmp_path, []))).text


def test_500_cracks_are_all_listed_with_a_limited_number_of_previews(tmp_path):
    lines = [[(x, y), (x + 6, y + 4)] for x in range(0, 250, 10) for y in range(0, 160, 8)]
    make_inspection(cracks=[make_crack(line, crack_id=n) for n, line in enumerate(lines, 1)]).save(
        tmp_path
    )
    assert len(read_rows(tmp_path / "cracks.csv")) == 500
    assert "c1-500" in read_page(tmp_path).values("id")
    assert len(list((tmp_path / "pictures").iterdir())) == 1 + 300


def test_an_inspection_plots_and_shows_itself():
    inspection = make_inspection("<b>.jpg", [make_crack(width_px=5, mm_per_px=0.1)], mm_per_px=0.1)
    assert inspection.plot().getpixel((100, 30)) == ImageColor.getrgb(palette.WIDTH_COLORS[2])
    assert inspection.image[30, 100].tolist() == [30, 30, 30]
    assert replace(inspection, image=None).plot(max_size_px=125).size == (125, 90)
    assert "<b>.jpg : 1 crack found" in ParsedPage(inspection._repr_html_()).text
    assert len(repr(inspection)) < 100


def test_saving_with_a_bad_standard_writes_nothing(tmp_path):
    with pytest.raises(FissuraError):
        make_inspection().save(tmp_path / "survey", standard="aashto")
    assert not list(tmp_path.iterdir())


@seeded
@given(st.integers(0, 2**32))
def test_coloured_runs_cover_the_crack_and_nothing_between_branches(seed):
    rng = np.random.default_rng(seed)
    lines = rng.uniform(0, 300, (3, 3, 2))
    lines[0, -1] = lines[0, 0]
    crack = make_crack(*lines, width_px=tuple(rng.uniform(0.5, 20, 2)))
    drawn = sum(compute_length(points) for _, points in palette.split_by_width_color(crack, 0.01))
    assert drawn == pytest.approx(crack.length_px, rel=0.01)


@seeded
@given(st.floats(0.001, 50), st.integers(10, 20000), st.sampled_from(["metric", "us"]))
def test_a_scale_bar_is_as_long_as_it_says(mm_per_px, across_px, units):
    pixels, label = palette.compute_scale_bar(mm_per_px, across_px / 4, units)
    value, unit = label.split()
    assert pixels * mm_per_px == pytest.approx(float(value) * MM_PER_UNIT[unit], rel=1e-5)
    assert 0.09 < pixels / across_px < 0.26


def test_export_libraries_load_only_on_export():
    code = "import sys, fissura.report.export; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"reportlab", "ezdxf", "xlsxwriter", "docx", "onnxruntime", "scipy"} & set(loaded)

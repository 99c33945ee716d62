"""Decisions, defects, review flags, width evidence and units, in every format."""

import json
import re
from dataclasses import replace

import ezdxf
import numpy as np
import openpyxl
import pytest
from helpers.factories import make_crack, make_inspection, store_inspections
from helpers.outputs import read_rows, read_text
from PIL import Image

from fissura.geometry.polyline import compute_length
from fissura.measure.grading.grades import load_standard
from fissura.report import formatting, palette, sections, write_outputs
from fissura.report.data import ReportData
from fissura.report.export import export
from fissura.report.figure_pixels import encode_figure_image
from fissura.report.outputs import ReportCache
from fissura.survey.edits import Editor
from fissura.survey.previews import decode_jpeg
from fissura.survey.store import Survey

SCALED = {"mm_per_px": 0.1}
AASHTO = "aashto-reinforced"
DOCUMENTS = ["html", "pdf", "docx"]


def make_horizontal_crack(crack_id, width_px, **fields):
    line = [(20, 30 * crack_id), (220, 30 * crack_id)]
    return replace(make_crack(line, width_px=width_px, crack_id=crack_id, **SCALED), **fields)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    cracks = [make_horizontal_crack(1, 7.7), make_horizontal_crack(2, 5)]
    inspection = make_inspection("pier.jpg", cracks, element="Pier", **SCALED)
    directory = store_inspections(tmp_path_factory.mktemp("decided"), [inspection], standard=AASHTO)
    with Survey.open(directory) as survey:
        editor = Editor(survey, survey.photo_ids()[0], reviewer="A. Lee")
        editor.set_scale([(0, 0), (200, 0)], 20)
        editor.gauge(1, 1.4, governs=True)
        editor.override_grade(2, "CS4", "=shear <b>")
        editor.set_defect([(20, 90), (220, 90), (220, 170), (20, 170)], "spalling", "CS3")
    return directory


@pytest.fixture(scope="module")
def paths(directory):
    return export(directory, "html pdf docx xlsx dxf csv json").paths


@pytest.mark.parametrize("name", [*DOCUMENTS, "dxf"])
def test_reports_give_the_decided_and_the_measured_figures_and_who_decided(paths, name):
    text = read_text(paths[name]).replace("&lt;", "<").replace("&gt;", ">")
    for pattern in [
        r"1\.40 mm",
        r"[Mm]easured 0\.77 mm",
        r"Width read from a gauge by A\. Lee, \d{4}-",
        r"Graded CS4 by A\. Lee, [\d :-]+ =shear <b>",
        r"Spalling.{0,300}0\.0002 m²",
    ]:
        assert re.search(pattern, text), pattern


def test_tables_give_the_decided_and_the_measured_figures(paths):
    overridden, gauged = read_rows(paths["csv"] / "cracks.csv")
    names = "width_max_mm", "measured_width_mm", "grade", "measured_grade", "width_decided_by"
    assert [gauged[name] for name in names] == [
        "1.4",
        "0.77",
        "CS3 (by width only)",
        "CS2",
        "A. Lee",
    ]
    assert [overridden[name] for name in names] == ["0.5", "0.5", "CS4", "CS2", ""]
    assert (overridden["length_mm[CS4]"], overridden["grade_reason"]) == ("20.0", "'=shear <b>")
    (defect,) = read_rows(paths["csv"] / "defects.csv")
    assert (defect["area_mm2"], defect["condition_state"]) == ("160.0", "CS3")
    survey = json.loads(paths["json"].read_bytes())
    assert (survey["totals"]["worst_grade"], survey["totals"]["defect_area_mm2"]) == ("CS4", 160)
    assert survey["photos"][0]["defects"][0]["attribution"]["reviewer"] == "A. Lee"


def test_the_take_off_has_each_crack_in_the_band_of_its_decided_width(paths):
    rows = openpyxl.load_workbook(paths["xlsx"])["Take-off"].values
    assert [row[1:] for row in rows if row[0] == "Pier"] == [
        ("Cracks, 0.3 to 1 mm", 1, 0.02, None),
        ("Cracks, 1 to 3 mm", 1, 0.02, None),
        ("Spalling, CS3", 1, None, 0.00016),
    ]


def test_the_schedule_has_each_crack_with_its_decision(paths):
    headings, overridden, gauged = openpyxl.load_workbook(paths["xlsx"])["Schedule"].values
    assert headings[3:5] == ("Width, mm", "Length, m")
    assert gauged[:6] == ("Pier", "pier.jpg", 1, 1.4, 0.02, "CS3")
    assert gauged[6].startswith("Measured 0.77 mm, CS2. Width read from a gauge by A. Lee")
    assert (overridden[5], overridden[6][-10:]) == ("CS4", "=shear <b>")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("too coarse to show cracks of 0.3 mm", "too coarse to show cracks of 0.0118 in"),
        ("a rectangle of 254 x 25400 mm, seen", "a rectangle of 10 x 1000 in, seen"),
        ("from 1.5 to 3 m up, 5.08 cm a move", "from 4.92 to 9.84 ft up, 2 in a move"),
        ("900 px (24 mm equivalent), 3 maps", "900 px (24 mm equivalent), 3 maps"),
        ("Joined from pier 3 m north.jpg.", "Joined from pier 3 m north.jpg."),
    ],
)
def test_lengths_in_stored_messages_are_converted(message, expected):
    assert formatting.convert_message_units(message, "us") == expected
    assert formatting.convert_message_units(message, "metric") == message


def test_no_label_of_the_drawing_lies_on_a_crack(tmp_path):
    cracks = [
        replace(make_crack([(x, 10), (x, 190)], crack_id=x, **SCALED), width_max_xy=(x, 100))
        for x in (140, 150)
    ]
    store_inspections(tmp_path, [make_inspection(cracks=cracks, **SCALED)])
    space = ezdxf.readfile(export(tmp_path, "dxf").paths["dxf"]).modelspace()
    left_x, right_x = sorted(line[0][0] for line in space.query("LWPOLYLINE"))
    labels = {text.dxf.text[:4]: text.dxf for text in space.query('TEXT[layer=="LABELS"]')}
    assert (labels["140:"].insert.x < left_x, labels["140:"].halign) == (True, 2)
    assert (labels["150:"].insert.x > right_x, labels["150:"].halign) == (True, 0)


def test_the_drawing_has_a_polyline_per_branch_and_a_sheet_to_issue(tmp_path):
    lines = [(20, 30), (220, 30)], [(120, 30), (120, 150)]
    inspection = make_inspection(cracks=[make_crack(*lines, width_px=(1, 20), **SCALED)], **SCALED)
    store_inspections(tmp_path, [inspection], standard=AASHTO, client="Town")
    path = export(tmp_path, "dxf").paths["dxf"]
    drawing = ezdxf.readfile(path)
    assert [len(line) <= 3 for line in drawing.modelspace().query("LWPOLYLINE")] == [True, True]
    for text in ["1: 2.00 mm, 32 mm, CS3", "LEGEND", "SCHEDULE", "REPAIR TAKE-OFF", "Town"]:
        assert text in read_text(path)
    assert "10:1 at A3" in read_text(path)
    assert drawing.layout("Sheet 1").viewports()[-1].get_scale() == pytest.approx(10)


def test_us_units_replace_metric_ones_throughout(directory, tmp_path):
    paths = export(directory, "html pdf docx xlsx dxf", out=tmp_path, units="us").paths
    for name in [*DOCUMENTS, "dxf"]:
        text = re.sub(r"<style>.*</style>|base64,[^\"]*", "", read_text(paths[name]))
        assert all(quantity in text for quantity in ("0.055 in", "0.07 ft", "0.0017 ft²")), name
        assert not re.findall(r"\d m[m²]?\b", text), name
    for name in ("pdf", "xlsx"):
        assert "two points 0.787 in apart" in read_text(paths[name])
    headings, _, gauged = openpyxl.load_workbook(paths["xlsx"])["Cracks"].values
    assert gauged[headings.index("width_max_in")] == pytest.approx(1.4 / 25.4, rel=1e-4)
    assert not [heading for heading in headings if "mm" in heading]
    drawing = ezdxf.readfile(paths["dxf"])
    (line,) = drawing.modelspace().query('LWPOLYLINE[layer=="CRACKS_CS4"]')
    assert drawing.units == ezdxf.units.IN
    assert compute_length(np.array(line.get_points("xy"))) == pytest.approx(20 / 25.4)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_logo_and_recommendations_are_in_the_report(directory, tmp_path, name):
    Image.new("RGB", (77, 33), "navy").save(tmp_path / "logo.jpg")
    options = {"logo": tmp_path / "logo.jpg", "recommendations": "Seal\x0b soon."}
    path = export(directory, name, out=tmp_path, **options).paths[name]
    assert re.search(r"Recommendations.*Seal.{0,40} soon\.", read_text(path))
    marker = {"html": b"image/png", "pdf": b"/Width 77", "docx": b"media/image1.png"}[name]
    assert marker in path.read_bytes()


@pytest.mark.parametrize(("review", "widest", "grade"), [("", 0.5, "CS2"), ("accepted", 2, "CS3")])
def test_a_low_confidence_line_sets_no_headline_until_reviewed(tmp_path, review, widest, grade):
    cracks = [
        make_horizontal_crack(1, 20, confidence=0.6, review=review),
        make_horizontal_crack(2, 5),
    ]
    store_inspections(tmp_path, [make_inspection(cracks=cracks, **SCALED)], standard=AASHTO)
    paths = export(tmp_path, "json pdf").paths
    totals = json.loads(paths["json"].read_bytes())["totals"]
    assert (totals["widest_mm"], totals["worst_grade"][:3], totals["cracks"]) == (widest, grade, 2)
    for caveat in ("2.00 mm awaits review", "CS3 awaits review", "Needs review: low confidence"):
        assert (caveat in read_text(paths["pdf"])) == (not review)


def test_an_excluded_stretch_and_a_lower_bound_are_stated(tmp_path):
    excluded = {"excluded_class": "stained", "excluded_width_mm": 2.1, "excluded_width_px": 21}
    cracks = [
        make_horizontal_crack(1, 8, width_kind="lower_bound"),
        make_horizontal_crack(2, 5, **excluded),
    ]
    store_inspections(tmp_path, [make_inspection(cracks=cracks, **SCALED)], standard=AASHTO)
    paths = export(tmp_path, "html csv").paths
    text = read_text(paths["html"])
    assert "<b>at least 0.80 mm</b>Widest crack" in text
    assert "CS2 or worse" in text
    assert "a stained stretch of 2.10 mm is excluded, and would be CS3" in text
    assert [row["needs_review"] for row in read_rows(paths["csv"] / "cracks.csv")] == [
        "False",
        "True",
    ]


def test_a_close_up_has_its_edges_on_the_crack_and_a_true_scale_bar(tmp_path):
    inspection = make_inspection(cracks=[make_horizontal_crack(3, 9)], **SCALED)
    with Survey.open(store_inspections(tmp_path, [inspection])) as survey:
        figures = sections.read_photo_figures(ReportData(survey), survey.photo_ids()[0])
    figure = figures.build_close_up(figures.photo.graded_cracks[0])
    image = decode_jpeg(encode_figure_image(figure, figure.preview, 200))
    zoom = image.shape[1] / figure.box_xywh[2]
    dark_rows = np.flatnonzero(image[:, image.shape[1] // 2, 0] < 100)
    dark_y = np.array([dark_rows[0], dark_rows[-1] + 1]) / zoom + figure.box_xywh[1] - 0.5
    edges_y = sorted(stroke.points_xy[:, 1].mean() for stroke in figure.strokes)
    assert edges_y == pytest.approx(dark_y, abs=0.6)
    assert figure.scale_bar == (20, "2 mm")


def test_colors_change_at_the_limits_of_the_standard():
    taper = make_crack([(0, 0), (2000, 0)], width_px=(0, 20), **SCALED)
    colors = palette.WidthPalette.from_standard(load_standard(AASHTO), True)
    starts = {index: line[0, 0] for index, line in palette.split_by_width_color(taper, 1, colors)}
    assert starts == pytest.approx({0: 0, 1: 304.8, 2: 1270}, abs=3)


def test_a_cached_rewrite_renders_only_the_edited_image_and_equals_a_full_one(
    tmp_path, monkeypatch
):
    photos = [
        make_inspection(f"{n}.jpg", [make_horizontal_crack(1, n)], **SCALED) for n in (3, 5, 7)
    ]
    names, cache, rendered_ids = ("report.html", "cracks.csv", "photos.csv"), ReportCache(), []
    render = ReportCache._render_photo

    def record_render(self, report_data, photo_id, revision):
        rendered_ids.append(photo_id)
        return render(self, report_data, photo_id, revision)

    monkeypatch.setattr(ReportCache, "_render_photo", record_render)
    with Survey.open(store_inspections(tmp_path, photos, standard=AASHTO)) as survey:
        first_id, second_id, _ = survey.photo_ids()
        for change, expected_count in [
            (lambda: None, 3),
            (lambda: Editor(survey, second_id).gauge(1, 2.0, governs=True), 1),
            (Editor(survey, first_id).remove, 0),
            (lambda: survey.update_details(units="us"), 2),
        ]:
            change()
            rendered_ids.clear()
            write_outputs(survey, cache=cache)
            assert len(rendered_ids) == expected_count
            cached = [(tmp_path / name).read_bytes() for name in names]
            write_outputs(survey)
            assert cached == [(tmp_path / name).read_bytes() for name in names]

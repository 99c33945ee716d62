import json
from collections import Counter

import ezdxf
import geojson
import numpy as np
import openpyxl
import pytest
from helpers.factories import (
    SPECIAL_CHARACTER_NAMES,
    create_mixed_survey,
    make_crack,
    make_inspection,
    store_inspections,
)
from typer import Typer
from typer.testing import CliRunner

from fissura.cli.export import export as export_command
from fissura.errors import FissuraError
from fissura.geometry.camera import Camera
from fissura.geometry.polyline import compute_length
from fissura.report.export import FORMATS, export
from fissura.results import Scale


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return export(create_mixed_survey(tmp_path_factory.mktemp("survey")), "all").paths


def measure_layer_lengths(path):
    lengths = Counter()
    for line in ezdxf.readfile(path).modelspace().query("LWPOLYLINE"):
        lengths[line.dxf.layer] += compute_length(np.array(line.get_points("xy")))
    return lengths


def test_xlsx_has_numbers_as_numbers_and_text_as_text(paths):
    book = openpyxl.load_workbook(paths["xlsx"])

    def read_rows(name):
        headings, *values = book[name].values
        return [dict(zip(headings, row, strict=True)) for row in values]

    assert [row["width_max_mm"] for row in read_rows("Cracks")] == [1.2, 2, 0.2, None, None]
    assert {row["source"] for row in read_rows("Cracks")} == set(SPECIAL_CHARACTER_NAMES)
    assert [row["crack_id"] for row in read_rows("Doubtful")] == [4]
    assert read_rows("Photos")[1]["notes"].strip() == "<r><t>damp</t></r>"
    assert read_rows("Photos")[-1]["status"] == "failed"
    pier = read_rows("Elements")[-1]
    assert (pier["length_mm[CS3 (by width only)]"], pier["may_overlap"]) == (40, True)
    assert dict(book["Summary"].values)["length_mm"] == 70
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]


def test_dxf_is_to_scale_in_layers_by_grade(paths):
    drawing = ezdxf.readfile(paths["dxf"])
    assert drawing.units == ezdxf.units.MM
    assert not drawing.audit().has_errors
    expected = {
        "CRACKS_CS1_BY_WIDTH_ONLY": 20,
        "CRACKS_CS3_BY_WIDTH_ONLY": 40,
        "CRACKS_UNGRADED": 10,
        "NO_SCALE_PIXELS": 200,
    }
    assert measure_layer_lengths(paths["dxf"]) == pytest.approx(expected)
    labels = " ".join(text.plain_text() for text in drawing.modelspace().query("TEXT"))
    assert all(name in labels for name in SPECIAL_CHARACTER_NAMES)
    (fine,) = drawing.modelspace().query('LWPOLYLINE[layer=="CRACKS_CS1_BY_WIDTH_ONLY"]')
    wide = drawing.modelspace().query('LWPOLYLINE[layer=="CRACKS_CS3_BY_WIDTH_ONLY"]')[-1]
    assert fine[0][1] - wide[0][1] == pytest.approx(7), "70 px above it in the photo"


@pytest.mark.parametrize("tilt", [0.002, 0.0045])
def test_dxf_corrects_a_tilted_view_even_with_the_horizon_in_it(tmp_path, tilt):
    scale = Scale(0.1, "marker", homography=(0.1, 0, 0, 0, 0.1, 0, -tilt, 0, 1))
    store_inspections(
        tmp_path,
        [make_inspection(cracks=[make_crack([(0, 0), (200, 0)], mm_per_px=0.1)], scale=scale)],
    )
    lengths = measure_layer_lengths(export(tmp_path, "dxf").paths["dxf"])
    assert lengths == pytest.approx({"CRACKS": 20 / (1 - 200 * tilt)})


def test_dxf_codes_in_a_name_are_escaped(tmp_path):
    store_inspections(
        tmp_path, [make_inspection("5%%d ^J\n\\U+0041.jpg", [make_crack(mm_per_px=1)], mm_per_px=1)]
    )
    space = ezdxf.readfile(export(tmp_path, "dxf").paths["dxf"]).modelspace()
    assert r"5%%%%%%d ^ J \U+005CU+0041.jpg" in [text.dxf.text for text in space.query("TEXT")]


def test_json_is_strict_versioned_and_has_the_geometry(paths):
    data = json.loads(paths["json"].read_bytes(), parse_constant=pytest.fail)
    assert (data["format"], data["version"]) == ("fissura-survey", 1)
    assert data["totals"]["cracks"] == sum(len(p["cracks"]) for p in data["photos"]) == 5
    wide, _, sealed = data["photos"][1]["cracks"]
    assert compute_length(np.array(wide["branches"][0]["points_xy"])) == wide["length_px"]
    assert set(sealed["branches"][0]["width_mm"]) == {None}
    assert len(data["photos"][1]["doubtful"]) == 1


def test_geojson_has_longitude_first(paths):
    collection = geojson.loads(paths["geojson"].read_text(encoding="utf-8"))
    assert collection.is_valid
    (feature,) = collection.features
    assert feature.geometry.coordinates == [-0.25, 51.5]
    assert feature.properties["source"] == "=1+1.jpg"


def test_geojson_needs_gps(tmp_path):
    with pytest.raises(FissuraError, match="GPS"):
        export(store_inspections(tmp_path, [make_inspection()]), "geojson")


def test_html_is_one_file(paths):
    html = paths["html"].read_text(encoding="utf-8")
    assert html.count('src="') == html.count('src="data:image/jpeg;base64,') > 0


@pytest.mark.parametrize("photos", [[], [make_inspection(cracks=[make_crack()], image=None)]])
def test_every_format_handles_no_photos_or_no_previews(tmp_path, photos):
    exported = export(store_inspections(tmp_path, photos), "all")
    assert set(FORMATS) - set(exported.paths) == {"geojson", "dxf3d", "geojson3d", "gltf"}
    assert all(path.exists() for path in exported.paths.values())


def test_the_command_regrades_without_changing_the_survey(tmp_path):
    before = (create_mixed_survey(tmp_path) / "survey.sqlite").read_bytes()
    app = Typer()
    app.command()(export_command)
    options = ["--format", "JSON,csv", "-f", "xlsx", "--standard", "bre-251", "--client", "Town"]
    result = CliRunner().invoke(app, [str(tmp_path), *options])
    assert (result.exit_code, result.output.count("Wrote")) == (0, 3)
    data = json.loads((tmp_path / "exports/survey.json").read_bytes())
    assert data["photos"][1]["worst_grade"] == "category 2"
    assert (data["details"]["client"], data["details"]["project"]) == ("Town", "Mill <i>& Lane")
    assert (tmp_path / "survey.sqlite").read_bytes() == before


def test_an_unknown_format_lists_the_known_ones(tmp_path):
    with pytest.raises(FissuraError, match=r"'odt' is not a format\. Choose from pdf"):
        export(tmp_path, "pdf,odt")


def test_an_export_replaces_the_last_one_but_not_a_persons_work(tmp_path):
    survey = store_inspections(tmp_path / "survey", [make_inspection()])
    export(survey, "labelme,json")
    labels = export(store_inspections(survey, [make_inspection("b.jpg")]), "labelme,json").paths[
        "labelme"
    ]
    (labels / "b.json").write_text("corrected by hand")
    with pytest.raises(FissuraError, match="edited"):
        export(survey, "labelme")
    (tmp_path / "report.pdf").write_text("signed")
    with pytest.raises(FissuraError, match="not an export"):
        export(survey, "pdf", out=tmp_path)
    assert (labels / "b.json").read_text() == "corrected by hand"
    assert (tmp_path / "report.pdf").read_text() == "signed"


def test_dxf_removes_lens_distortion(tmp_path):
    camera = Camera((250, 180), (200, 200), (124.5, 89.5), radial=(-0.2,))
    scale = Scale(0.5, "distance", camera=camera)
    wall = make_inspection(cracks=[make_crack(mm_per_px=0.5)], scale=scale)
    expected_mm = compute_length(scale.to_mm(wall.cracks[0].branches[0].points_xy))
    assert expected_mm > 103
    path = export(store_inspections(tmp_path, [wall]), "dxf").paths["dxf"]
    assert measure_layer_lengths(path)["CRACKS"] == pytest.approx(expected_mm, rel=0.005)

"""Maps, recordings and georeferenced images, in the store and in every output."""

import csv
import json
from dataclasses import replace

import cv2
import ezdxf
import numpy as np
import pytest
from helpers.factories import make_crack, make_inspection
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfReader

import fissura
from fissura.media.discovery import InputFile
from fissura.media.raster import ArrayRaster
from fissura.report import photo_files, write_outputs
from fissura.results import Gap, Note, Placement
from fissura.survey.settings import InspectionSettings
from fissura.survey.store import Failure, Recording, Survey, encode_inspection, reconcile_groups
from fissura.survey.tiles import TiledRaster, cut_tiles

SETTINGS = InspectionSettings("default", "model")
LINE = [(100, 50), (1400, 150)]


def make_section(source="clip.mp4/section 001", **fields):
    crack = replace(
        make_crack(LINE, width_px=9, mm_per_px=0.5), seen_s=((1, 62.5),), best_view="0:03.0"
    )
    fields = {"kind": "map", "span_s": (0, 70), "size_hw": (200, 1500)} | fields
    return encode_inspection(
        make_inspection(source, [crack], mm_per_px=0.5, **fields), keep_pixels=True
    )


def list_sources(survey):
    return [inspection.source for inspection in survey.inspections()]


def store_recording(survey, source, paths, parts):
    files = [InputFile(path, path.name) for path in paths]
    reconcile_groups(survey, [files])
    Recording(survey, source, files).store_parts(parts, dict.fromkeys(files, SETTINGS))


@pytest.fixture
def survey(tmp_path):
    with Survey.create(tmp_path / "s") as opened:
        yield opened


@pytest.fixture(scope="module")
def rasters():
    noise = np.random.default_rng(0).integers(30, 255, (9, 14, 3), np.uint8)
    whole = ArrayRaster(cv2.resize(noise, (1301, 777), interpolation=cv2.INTER_CUBIC))
    return whole, TiledRaster(whole.size_hw, cut_tiles(whole).get)


@settings(max_examples=40)
@given(st.data(), st.sampled_from([1, 2, 4, 8, 16]))
def test_tiles_reproduce_any_window(rasters, data, downscale_factor):
    left, top = (
        downscale_factor * data.draw(st.integers(0, (side - 1) // downscale_factor))
        for side in (1301, 777)
    )
    box = left, top, data.draw(st.integers(1, 1301 - left)), data.draw(st.integers(1, 777 - top))
    expected, stored = (raster.read(box, downscale_factor).astype(int) for raster in rasters)
    assert stored.shape == expected.shape
    assert np.abs(stored - expected)[:-1, :-1].max(initial=0) < 24


def test_a_recording_replaces_its_earlier_parts_and_a_new_one_at_its_path_does_not(survey):
    (clip := survey.directory / "clip.mp4").write_bytes(b"may")
    store_recording(
        survey,
        "clip.mp4",
        [clip],
        [make_section(), make_section("clip.mp4/2"), Gap(1, 2, "blurred")],
    )
    store_recording(survey, "clip.mp4", [clip], [make_section()])
    survey.inputs.mark_complete([InputFile(clip, "clip.mp4")])
    assert (list_sources(survey), survey.list_gaps()) == (["clip.mp4/section 001"], [])
    assert survey.inputs.find_by_path(clip).is_done("clip.mp4", SETTINGS)
    clip.write_bytes(b"june")
    assert not survey.inputs.find_by_path(clip).is_done("clip.mp4", SETTINGS)
    store_recording(survey, "clip.mp4", [clip], [make_section()])
    assert list_sources(survey) == ["clip.mp4/section 001", "clip.mp4/section 001 (2)"]
    survey.forget_missing(results=True)
    assert list_sources(survey) == ["clip.mp4/section 001 (2)"]


def test_an_interrupted_recording_is_a_failure(survey):
    def iter_parts_until_interrupt():
        yield make_section()
        raise KeyboardInterrupt

    (clip := survey.directory / "clip.mp4").write_bytes(b"may")
    with pytest.raises(KeyboardInterrupt):
        store_recording(survey, "clip.mp4", [clip], iter_parts_until_interrupt())
    assert [failure.cause for failure in survey.list_uninspected()] == [
        "the run was stopped before its end"
    ]
    store_recording(survey, "clip.mp4", [clip], [Failure("clip.mp4", clip, "cut")])
    assert [failure.cause for failure in survey.list_uninspected()] == ["cut"]
    store_recording(survey, "clip.mp4", [clip], [make_section()])
    assert (survey.list_uninspected(), survey.count_photos()) == ([], 1)


def test_photos_are_either_single_or_in_a_map(survey):
    paths = [survey.directory / name for name in ("a.jpg", "b.jpg")]
    for path in paths:
        path.write_bytes(path.name.encode())
        survey.add_inspection(encode_inspection(make_inspection(path.name, path=path)))
    store_recording(survey, "wall", paths, [make_section("wall/1")])
    assert list_sources(survey) == ["wall/1"]
    with pytest.raises(fissura.FissuraError, match=r"joined.*b\.jpg"):
        reconcile_groups(survey, [[InputFile(paths[0], "a.jpg")]])
    assert list_sources(survey) == ["wall/1"]
    reconcile_groups(survey, [[InputFile(path, path.name)] for path in paths])
    assert list_sources(survey) == []


def test_a_mask_written_by_strips_is_the_whole_mask(survey, monkeypatch):
    monkeypatch.setattr(photo_files, "_STRIP_PIXELS", 1500 * 17)
    survey.add_inspection(encoded := make_section())
    write_outputs(survey)
    written = np.asarray(Image.open(survey.directory / "masks/clip.mp4/section 001.png"))
    whole = encoded.inspection.mask() > 0
    assert (written != whole).sum() < 0.01 * whole.sum()


def test_every_output_shows_maps_gaps_and_notes(survey):
    note = Note(1, "spalling", "<b>deep", (50, 50))
    parts = [make_section(remarks=("After a cut.",), annotations=(note,)), Gap(70, 75.5, "blurred")]
    Recording(survey, "clip.mp4").store_parts(parts)
    paths = fissura.export(survey.directory, "all").paths
    pdf = " ".join(page.extract_text() for page in PdfReader(paths["pdf"]).pages)
    for text in (pdf, paths["html"].read_text(encoding="utf-8").replace("&lt;b&gt;", "<b>")):
        for phrase in ("clip.mp4, 1:10.0 to 1:15.5", "0:01.0-1:02.5", "After a cut.", "<b>deep"):
            assert phrase in text
    with (paths["csv"] / "photos.csv").open(encoding="utf-8") as file:
        rows = [(row["status"], row["end_s"]) for row in csv.DictReader(file)]
    assert rows == [("inspected", "70.0"), ("not inspected", "75.5")]
    assert json.loads(paths["json"].read_bytes())["gaps"][0]["reason"] == "blurred"
    assert Image.open(paths["yolo"] / "images/clip.mp4/section 001.jpg").size == (1500, 200)


@pytest.mark.parametrize("degrees", [0, 30])
def test_the_dxf_has_a_georeferenced_crack_at_its_coordinates_and_on_its_image(survey, degrees):
    cos, sin = 0.0005 * np.cos(np.radians(degrees)), 0.0005 * np.sin(np.radians(degrees))
    placement = Placement((cos, sin, 12.0, sin, -cos, 3.0))
    survey.add_inspection(
        make_section(placement=placement, unseen_xy=(((0, 0), (50, 0), (50, 50)),))
    )
    path = fissura.export(survey.directory, "dxf").paths["dxf"]
    space = ezdxf.readfile(path).modelspace()
    (line,) = space.query("LWPOLYLINE[layer=='CRACKS']")
    ends = np.array(line.get_points("xy"))[[0, -1]]
    assert ends == pytest.approx(1000 * placement.to_world(np.array(LINE)), abs=0.01)
    assert len(space.query("LWPOLYLINE[layer=='NOT_SEEN']")) == 1
    (image,) = space.query("IMAGE")
    gray = np.asarray(Image.open(path.parent / image.image_def.dxf.filename).convert("L"))
    x, y = ((ends.mean(axis=0) - image.dxf.insert.vec2) / image.dxf.u_pixel.x).astype(int)
    assert gray[-y, x] < 60 < gray[-y - 15, x]

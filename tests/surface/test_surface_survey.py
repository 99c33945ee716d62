"""Rendered structures, from photos and a reconstruction to a survey."""

import csv
import json
import math
import shutil
from base64 import b64decode
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import cv2
import ezdxf
import numpy as np
import pytest
import trimesh
from helpers.structures import Structure
from PIL import Image
from scipy.spatial import KDTree
from typer.testing import CliRunner

import fissura
from fissura import Survey
from fissura.batch import execution, joining, runs
from fissura.batch import surface as surface_run
from fissura.batch.workers import LocalWorkers
from fissura.cli.main import app
from fissura.measure.crack_arrays import concatenate_points
from fissura.report.export import export
from fissura.results import Scale
from fissura.surface import consistency, merging, structure_from_motion
from fissura.surface.formats import read_reconstruction
from fissura.surface.mesh import read_mesh
from fissura.surface.scale import find_model_scale
from fissura.surface.structure_from_motion import _check_plausibility
from fissura.survey.edits import Editor
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
VIEW_COUNTS = {"pier": 10, "corner": 6, "arch": 5}


def build_structure(shape):
    """One crack runs right around the pier, or across the corner; another is steep and short."""
    rng = np.random.default_rng(0)
    strokes = [
        sample_crack_path(rng, (60, 110), (1140, 130), 3),
        sample_crack_path(rng, (330, 250), (420, 440), 5),
    ]
    texture = render_wall((480, 1200), strokes).astype(np.float32)
    for sigma_px in (2, 5):
        noise = cv2.GaussianBlur(rng.normal(size=(480, 1200)), (0, 0), sigma_px)
        texture += 2.5 * noise[..., None] / noise.std()
    return Structure(shape, texture.clip(0, 255).astype(np.uint8), view_wh=(560, 560))


@pytest.fixture(scope="module")
def get_project(tmp_path_factory):
    root = tmp_path_factory.mktemp("structures")

    def get_project(shape):
        structure = build_structure(shape)
        if not (root / shape).exists():
            structure.write_project(root / shape, structure.plan_poses(VIEW_COUNTS[shape], 1))
        return structure, root / shape

    return get_project


@pytest.fixture(autouse=True)
def reuse_inspector(tmp_path, monkeypatch, inspector):
    monkeypatch.setattr(runs, "Inspector", lambda *_, **__: inspector)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def pier_survey(get_project, tmp_path_factory):
    _, project = get_project("pier")
    directory = tmp_path_factory.mktemp("pier")
    shutil.copytree(project, directory, dirs_exist_ok=True)
    fissura.inspect_files(
        *(directory / "images", directory / "s"),
        reconstruction=directory / "colmap",
        mesh=directory / "mesh.ply",
        metres_per_unit=1,
    )
    return directory


@pytest.fixture
def pier(pier_survey):
    """Copy the pier's project and its cached lines, but not its survey."""
    shutil.copytree(pier_survey, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("s"))
    shutil.copytree(pier_survey / "s/.cache", "s/.cache")


def run_cli(options="--mesh mesh.ply --metres-per-unit 1", exit_code=0):
    command = f"inspect images -o s --reconstruction colmap {options}"
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_inspections(directory="s"):
    with Survey.open(directory) as survey:
        return list(survey.inspections())


def read_crack_rows():
    with Path("s/cracks.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_matches_flat_photo(structure, elevation, inspector):
    flat = inspector.inspect(structure.texture, mm_per_px=1)
    assert len(elevation.cracks) == len(flat.cracks) == 2
    for crack, expected in zip(elevation.cracks, flat.cracks, strict=True):
        assert crack.length_mm == pytest.approx(expected.length_mm, rel=0.1)
        assert crack.width_max_mm == pytest.approx(expected.width_max_mm, rel=0.15)
        assert crack.width_low_mm < expected.width_max_mm < crack.width_high_mm
        points_xy = concatenate_points(crack)
        tree = KDTree(structure.locate_pixels(concatenate_points(expected))[0])
        assert np.quantile(tree.query(elevation.surface.to_world(points_xy))[0], 0.95) < 0.005
        # The elevation is true to length, and not mirrored.
        steps_px = [np.diff(branch.points_xy, axis=0) for branch in crack.branches]
        assert np.hypot(*np.vstack(steps_px).T).sum() == pytest.approx(crack.length_px, rel=0.02)
    assert elevation.cracks[0].orientation_deg == pytest.approx(
        flat.cracks[0].orientation_deg, abs=2
    )


@pytest.mark.parametrize("shape", VIEW_COUNTS)
def test_each_crack_is_listed_once_as_in_the_flat_photo(get_project, pier_survey, inspector, shape):
    structure, project = get_project(shape)
    shutil.copytree(project, ".", dirs_exist_ok=True)
    if shape == "pier":
        shutil.copytree(pier_survey / "s/.cache", "s/.cache")
    for options in ("--mesh mesh.ply --metres-per-unit 1", "--metres-per-unit 1"):
        run_cli(options)
        (elevation,) = read_inspections()
        assert (elevation.source, len(read_crack_rows())) == ("images/elevation 001", 2)
        assert_matches_flat_photo(structure, elevation, inspector)


def test_every_photo_has_a_mask_that_follows_the_review(pier, get_project):
    structure, _ = get_project("pier")
    shutil.copy("images/view_03.jpg", "images/view_03 copy.jpg")
    run_cli()
    assert Path("s/masks/view_03 copy.png").read_bytes() == Path("s/masks/view_03.png").read_bytes()
    for index in range(10):
        mask = np.array(Image.open(f"s/masks/view_{index:02d}.png"))
        gray = np.array(Image.open(f"images/view_{index:02d}.jpg").convert("L"))
        assert mask.sum() > 300 and np.median(gray[mask]) < 0.6 * structure.texture.mean()
    with Survey.open("s") as survey:
        for crack_id in (1, 2):
            Editor(survey, survey.photo_ids()[0]).reject(crack_id)
        fissura.report.write_outputs(survey)
    assert not np.array(Image.open("s/masks/view_03.png")).any()


def test_the_3d_exports_hold_the_cracks_in_model_coordinates(pier_survey, get_project):
    paths = export(pier_survey / "s", "dxf3d,geojson3d,gltf,dxf,pdf", out="exports").paths
    with (pier_survey / "s/cracks.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    features = json.loads(paths["geojson3d"].read_text())["features"]
    polylines = ezdxf.readfile(paths["dxf3d"]).modelspace().query("POLYLINE")
    document = json.loads(paths["gltf"].read_text())
    data = b64decode(document["buffers"][0]["uri"].partition(",")[2])
    assert len(features) == len(document["nodes"]) == len(rows) == 2
    for points_xyz in (
        np.array([[row["x_3d"], row["y_3d"], row["z_3d"]] for row in rows], float),
        np.vstack([line for feature in features for line in feature["geometry"]["coordinates"]]),
        np.array([point.xyz for polyline in polylines for point in polyline.points()]),
        np.frombuffer(data, "<f4").reshape(-1, 3) + document["nodes"][0]["translation"],
    ):
        radii_m = np.hypot(*points_xyz[:, :2].T)
        assert radii_m == pytest.approx(get_project("pier")[0].radius_m, abs=0.001)


@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_choosing_a_crack_in_the_3d_view_opens_its_best_photo(pier_survey):
    sync_api = pytest.importorskip("playwright.sync_api")
    best_view = read_inspections(pier_survey / "s")[0].cracks[0].best_view
    with sync_api.sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("pageerror", errors.append)
        page.goto((pier_survey / "s/report.html").as_uri())
        canvas, photo = page.locator(".surface canvas"), page.locator(".best-photo")
        box = canvas.bounding_box()
        # The crack that runs around the pier crosses the middle column.
        for y in range(20, int(box["height"]), 15):
            canvas.click(position={"x": box["width"] / 2, "y": y})
            if page.locator(".surface select").input_value():
                break
        sync_api.expect(photo).to_be_visible()
        page.select_option(".surface select", "0")
        assert (photo.get_attribute("href"), errors) == (f"../images/{best_view}", [])


def test_a_rerun_resumes_from_the_stored_lines(pier, monkeypatch):
    monkeypatch.setattr(surface_run, "detect_lines", None)
    run_cli()
    length_mm = read_inspections()[0].cracks[0].length_mm
    assert "Already done" in run_cli()
    run_cli("--mesh mesh.ply --metres-per-unit 2")
    assert read_inspections()[0].cracks[0].length_mm == pytest.approx(2 * length_mm)


def test_without_a_scale_there_are_no_millimetres_until_a_distance_is_given(pier, get_project):
    assert "--metres-per-unit" in run_cli("--mesh mesh.ply")
    assert {(row["length_mm"], row["width_max_mm"]) for row in read_crack_rows()} == {("", "")}
    Path("a.csv").write_text("source,x1,y1,x2,y2,known_mm\nview_00.jpg,280,130,280,430,600\n")
    run_cli("--mesh mesh.ply --photo-csv a.csv")
    assert read_inspections()[0].surface.metres_per_unit == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize(
    ("ends_xy", "min_error", "max_error"),
    [([[30, 90], [30, 390]], 0, 0.03), ([[-120, 240], [180, 240]], 0.1, 0.13)],
    ids=["along the pier", "around the pier"],
)
def test_the_scale_interval_covers_a_tape_laid_on_the_surface(
    get_project, ends_xy, min_error, max_error
):
    structure, project = get_project("pier")
    ends_xyz = structure.locate_pixels(ends_xy)[0]
    reference = (*structure.project_points(structure.plan_poses(10, 1)[0], ends_xyz).ravel(), 300)
    scale, _ = find_scale_from_points(project, reference)
    assert abs(scale.mm_per_px / 1000 - 1) < scale.relative_error
    assert min_error < scale.relative_error < max_error


def test_a_known_distance_off_the_surface_is_named(get_project):
    scale, problem = find_scale_from_points(get_project("pier")[1], (5, 5, 280, 280, 300))
    assert scale is None and "view_00.jpg is not on the 3D surface" in problem


def find_scale_from_points(project, reference):
    reconstruction = read_reconstruction(project / "colmap")
    mm_per_px = reference[4] / math.dist(reference[:2], reference[2:4])
    summary = SimpleNamespace(scale=Scale(mm_per_px, "two_points", 0.005, reference=reference))
    photo = SimpleNamespace(
        source="view_00.jpg",
        camera=reconstruction.cameras["view_00.jpg"],
        detections=SimpleNamespace(summary=summary),
    )
    scene = SimpleNamespace(mesh=read_mesh(project / "mesh.ply", reconstruction), photos=[photo])
    return find_model_scale(scene, reconstruction, None)


def test_cracks_behind_a_hole_in_the_mesh_are_announced(pier, caplog):
    trimesh.load_mesh("mesh.ply").apply_translation((0, 0, 0.1)).export("mesh.ply")
    run_cli()
    assert "of the crack length in the photos is not on the mesh mesh.ply" in caplog.text


@pytest.mark.parametrize(("spacing", "tolerance"), [(2.5, 7), (6, 19)], ids=["fine", "wide"])
def test_spurs_are_pruned_by_their_length_and_not_their_point_count(spacing, tolerance):
    """A line of 100 points has a spur of 2 tolerances, and a branch of 4."""
    points_xyz = [(index * spacing, 0, 0) for index in range(100)]
    edges = list(pairwise(range(100)))
    for junction, length in ((30, 2), (70, 4)):
        offsets = np.arange(spacing, length * tolerance, spacing)
        edges += pairwise([junction, *range(len(points_xyz), len(points_xyz) + len(offsets))])
        points_xyz += [(junction * spacing, offset, 0) for offset in offsets]
    tolerances = np.full(len(points_xyz), tolerance)
    chains = merging._prune_spurs(np.array(edges), np.array(points_xyz), tolerances)
    ends = {node for chain in chains for node in (chain[0], chain[-1])}
    assert ends == {0, 70, 99, len(points_xyz) - 1}


class RemoteWorkers:
    """Like a cluster, it computes a whole job before it returns any part, and has no cache."""

    def __init__(self, *arguments):
        local = LocalWorkers(*arguments)
        self.capacity, self.submit_call, self.close = local.capacity, local.submit_call, local.close
        self.submit_job = lambda job, stop: list(
            local.submit_job(replace(job, cache_directory=None), stop)
        )


def test_join_reconstructs_a_pier_and_resumes_without_stitching(inspector, monkeypatch):
    pytest.importorskip("pycolmap")
    monkeypatch.setattr(structure_from_motion, "_MAX_KEYPOINTS", 500)
    monkeypatch.setattr(execution, "LocalWorkers", RemoteWorkers)
    structure = replace(build_structure("pier"), m_per_px=0.003)
    poses = structure.plan_poses(16, 1)[2:8]
    structure.write_project(Path(), poses)
    ends_xy = structure.project_points(
        poses[0], structure.locate_pixels([[170, 90], [170, 390]])[0]
    )
    cells = ",".join(map(str, ends_xy.ravel()))
    Path("a.csv").write_text(f"source,x1,y1,x2,y2,known_mm\nview_00.jpg,{cells},900\n")
    stop = Event()

    def stop_after_reconstruction(finished, total):
        if finished / total > 0.6:
            stop.set()

    options = {"join": True, "photo_csv": "a.csv"}
    run = fissura.inspect_files(
        "images", "s", stop=stop, on_progress=stop_after_reconstruction, **options
    )
    assert run.stopped
    monkeypatch.setattr(joining, "Mapper", None)
    monkeypatch.setattr(structure_from_motion, "_run_colmap", None)
    assert not fissura.inspect_files("images", "s", **options).failures
    (elevation,) = read_inspections()
    assert len(elevation.surface.views) == len(poses)
    # The views show all of the short crack, and a part of the long one.
    crack, _ = elevation.cracks
    expected = inspector.inspect(structure.texture, mm_per_px=3).cracks[0]
    assert crack.length_mm == pytest.approx(expected.length_mm, rel=0.1)
    assert crack.width_max_mm == pytest.approx(expected.width_max_mm, rel=0.15)


def test_a_line_that_other_views_contradict_is_doubtful(pier, get_project):
    structure, _ = get_project("pier")
    stroke = sample_crack_path(np.random.default_rng(1), (750, 230), (760, 440), 4)
    shadow = render_wall((480, 1200), [stroke]).astype(int) - render_wall((480, 1200), [])
    texture = (structure.texture + shadow).clip(0, 255).astype(np.uint8)
    poses = structure.plan_poses(10, 1)
    Image.fromarray(structure.render_view(poses[5], texture)).save("images/view_05.jpg", quality=95)
    run_cli()
    (elevation,) = read_inspections()
    assert len(elevation.cracks) == 2
    assert max(crack.length_mm for crack in elevation.doubtful) > 150


def test_each_photo_that_does_not_fit_is_named(pier, caplog):
    Path("images/view_00.jpg").unlink()
    Image.open("images/view_02.jpg").resize((700, 700)).save("images/view_02.jpg", quality=95)
    Image.open("images/view_04.jpg").crop((0, 0, 560, 400)).save("images/view_04.jpg")
    Image.open("images/view_05.jpg").rotate(180).save("images/extra.jpg")
    rotated, exif = Image.open("images/view_07.jpg"), Image.Exif()
    exif[274] = 6
    rotated.save("images/view_07.jpg", exif=exif, quality=95)
    assert "Not joined: 2 photos" in run_cli()
    for message in (
        "not among the inputs: view_00.jpg",
        "scaled to match: view_02.jpg",
        "view_04.jpg is 560 x 400 px, but its camera is for 560 x 560",
        "extra.jpg has no camera",
    ):
        assert message in caplog.text
    sources = {image.source for image in read_inspections() if not image.surface}
    assert sources == {"extra.jpg", "view_04.jpg"}
    mask = np.rot90(np.array(Image.open("s/masks/view_07.png")))
    assert np.median(np.array(rotated.convert("L"))[mask]) < 100


@pytest.mark.parametrize(
    ("shift_m", "factor", "message"),
    [(50, 1, "another coordinate frame"), (0, 1.25, "not with the mesh mesh.ply")],
)
def test_a_mesh_that_does_not_belong_gives_no_position(pier, shift_m, factor, message):
    mesh = trimesh.load_mesh("mesh.ply")
    mesh.apply_scale(factor).apply_translation((shift_m, 0, shift_m)).export("mesh.ply")
    assert message in run_cli(exit_code=1)
    assert read_inspections() == []


def test_without_matches_the_sparse_points_check_the_mesh(pier, monkeypatch):
    monkeypatch.setattr(consistency, "_MIN_MATCHES", 10**6)
    monkeypatch.setattr(consistency, "_MIN_SHARED_SAMPLES", 10**6)
    run_cli()
    trimesh.load_mesh("mesh.ply").apply_scale(1.25).export("mesh.ply")
    assert "points or cameras do not fit the mesh" in run_cli(exit_code=1)


def test_swapped_photos_are_not_placed(pier, caplog):
    for old, new in (("view_01", "x"), ("view_06", "view_01"), ("x", "view_06")):
        Path(f"images/{old}.jpg").rename(f"images/{new}.jpg")
    run_cli()
    sources = {image.source for image in read_inspections() if not image.surface}
    assert sources == {"view_01.jpg", "view_06.jpg"}
    assert "view_01.jpg does not agree with its neighbors" in caplog.text


def test_an_implausible_focal_length_is_refused(get_project):
    reconstruction = read_reconstruction(get_project("pier")[1] / "colmap")
    camera = reconstruction.cameras["view_00.jpg"]
    observations = {"view_00.jpg": (camera.project(np.zeros((1, 3))), np.zeros((1, 3)))}
    reconstruction = replace(reconstruction, observations=observations)
    _check_plausibility(reconstruction, dict.fromkeys(reconstruction.cameras, 1900))
    with pytest.raises(fissura.FissuraError, match="implausible, with a focal length of 2000"):
        _check_plausibility(reconstruction, dict.fromkeys(reconstruction.cameras, 1000))


def test_a_project_directory_is_recognized_without_its_textures(pier):
    Path("project/dense/images").mkdir(parents=True)
    shutil.move("images", "project/images")
    shutil.move("colmap", "project/sparse")
    shutil.move("mesh.ply", "project/model.ply")
    for name in ("model.jpg", "dense/images/view_00.jpg"):
        Image.new("RGB", (64, 64)).save(f"project/{name}")
    run = fissura.inspect_files("project", "s", metres_per_unit=1)
    assert (run.totals.photos, run.totals.cracks, run.uninspected) == (1, 2, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mesh": "mesh.ply"}, "add --reconstruction"),
        ({"reconstruction": "colmap", "metres_per_unit": 0}, "expected a positive number"),
        ({"reconstruction": "images"}, "is no reconstruction"),
        ({"reconstruction": "absent"}, "No such file"),
    ],
)
def test_a_mistaken_option_stops_before_any_work(pier, options, message):
    with pytest.raises(fissura.FissuraError, match=message):
        fissura.inspect_files("images", "new", **options)
    assert not Path("new").exists()

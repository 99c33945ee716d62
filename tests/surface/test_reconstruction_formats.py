"""The readers of COLMAP, OpenSfM and Metashape projects, checked by reprojection."""

import json

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fissura.errors import FissuraError
from fissura.geometry.camera import PosedCamera
from fissura.media.orthomosaic import transform_points
from fissura.media.photos import read_photo
from fissura.surface.consistency import compute_epipolar_errors
from fissura.surface.formats import read_reconstruction
from fissura.surface.mesh import normalize_rows, read_mesh

pycolmap = pytest.importorskip("pycolmap")

COLMAP_LENSES = {
    "SIMPLE_PINHOLE": [900, 510, 390],
    "PINHOLE": [900, 910, 510, 390],
    "SIMPLE_RADIAL": [900, 510, 390, -0.1],
    "RADIAL": [900, 510, 390, -0.1, 0.03],
    "OPENCV": [900, 910, 510, 390, -0.1, 0.03, 0.002, -0.001],
    "FULL_OPENCV": [900, 910, 510, 390, 0.3, 0.03, 0.002, -0.001, 0.01, 0.5, 0.1, 0.02],
}
METASHAPE_XML = """<document><chunk><sensors><sensor id="0" label="Lens" type="{type}">
<resolution width="1000" height="800"/><calibration class="adjusted"><f>900</f><cx>4</cx>
<cy>-6</cy><b1>2</b1><b2>1</b2><k1>-0.1</k1><p1>0.002</p1><p2>-0.001</p2></calibration></sensor>
</sensors><cameras><group><camera sensor_id="0" label="a"><transform>1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1
</transform></camera></group><camera sensor_id="0" label="b"/></cameras><transform><rotation>
1 0 0 0 1 0 0 0 1</rotation><translation>{origin}</translation>{scale}</transform>
<reference>EPSG:32632</reference></chunk></document>"""


def write_colmap_model(directory, model_name, parameters):
    directory.mkdir(exist_ok=True)
    values = " ".join(map(str, parameters))
    (directory / "cameras.txt").write_text(f"# Cameras\n1 {model_name} 1000 800 {values}\n")
    (directory / "images.txt").write_text("1 0.8 0.6 0 0 0.1 0.2 3 1 north pier/a.jpg\n\n")
    (directory / "points3D.txt").write_text("7 0 0 0 9 9 9 0.5\n")


def write_metashape_export(path, type="frame", origin="0 0 0", scale="<scale>2</scale>"):
    path.write_text(METASHAPE_XML.format(type=type, origin=origin, scale=scale))
    return path


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("model_name", COLMAP_LENSES)
def test_colmap_cameras_project_as_in_colmap(tmp_path, model_name, is_binary):
    write_colmap_model(tmp_path, model_name, COLMAP_LENSES[model_name])
    model = pycolmap.Reconstruction(tmp_path)
    if is_binary:
        model.write_binary(tmp_path)
    (camera,) = read_reconstruction(tmp_path).cameras.values()
    points_xyz = np.random.default_rng(0).uniform(-0.7, 0.7, (50, 3))
    expected_xy = [model.images[1].project_point(point) - 0.5 for point in points_xyz]
    assert np.abs(camera.project(points_xyz) - expected_xy).max() < 0.01


def test_a_colmap_name_may_hold_spaces_and_windows_line_ends(tmp_path):
    write_colmap_model(tmp_path, "PINHOLE", COLMAP_LENSES["PINHOLE"])
    for path in tmp_path.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert list(read_reconstruction(tmp_path).cameras) == ["north pier/a.jpg"]


def test_an_infinite_focal_length_is_refused(tmp_path):
    write_colmap_model(tmp_path, "SIMPLE_PINHOLE", ["inf", 510, 390])
    with pytest.raises(FissuraError, match="non-finite"):
        read_reconstruction(tmp_path)


def test_an_unknown_lens_model_is_named(tmp_path):
    write_colmap_model(tmp_path, "OPENCV_FISHEYE", COLMAP_LENSES["OPENCV"])
    with pytest.raises(FissuraError, match="camera 1 has the lens model OPENCV_FISHEYE"):
        read_reconstruction(tmp_path)
    with pytest.raises(FissuraError, match="'Lens' has the lens model 'fisheye'"):
        read_reconstruction(write_metashape_export(tmp_path / "cameras.xml", type="fisheye"))


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_model_is_read_or_refused_with_a_message(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write_colmap_model(tmp_path, "RADIAL", COLMAP_LENSES["RADIAL"])
    pycolmap.Reconstruction(tmp_path).write_binary(tmp_path)
    write_metashape_export(tmp_path / "cameras.xml")
    for name in ("cameras.bin", "images.bin", "points3D.bin", "images.txt", "cameras.xml"):
        data = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: rng.integers(len(data))] + rng.bytes(seed % 3))
        try:
            assert len(read_reconstruction(tmp_path / name).cameras) == 1
        except FissuraError as error:
            assert str(tmp_path) in str(error)
        (tmp_path / name).write_bytes(data)


def test_metashape_follows_its_manual(tmp_path):
    reconstruction = read_reconstruction(write_metashape_export(tmp_path / "cameras.xml"))
    x, y = 0.3, -0.2
    r2 = x * x + y * y
    xd = x * (1 - 0.1 * r2) + 0.002 * (r2 + 2 * x * x) + 2 * -0.001 * x * y
    yd = y * (1 - 0.1 * r2) - 0.001 * (r2 + 2 * y * y) + 2 * 0.002 * x * y
    expected_xy = np.array([500 + 4 + xd * 902 + yd, 400 - 6 + yd * 900]) - 0.5
    actual_xy = reconstruction.cameras["a"].project(np.array([[x, y, 1]]))[0]
    assert actual_xy == pytest.approx(expected_xy, abs=0.01)
    assert (reconstruction.metres_per_unit, reconstruction.unaligned) == (
        1,
        {"b": "is not aligned"},
    )
    unscaled = read_reconstruction(write_metashape_export(tmp_path / "cameras.xml", scale=""))
    assert unscaled.metres_per_unit is None


def test_a_mesh_in_the_projection_of_a_georeferenced_chunk_is_converted(tmp_path):
    corners = np.array([[0, 0, 0], [0.004, 0, 0], [0, 0.004, 0]]) + np.array([5e5, 5.2e6, 400])
    geocentric = transform_points("EPSG:32632", "EPSG:4978", corners)
    center_xyz = geocentric.mean(axis=0) * (1 + 3e-7)
    path = write_metashape_export(tmp_path / "a.xml", origin=" ".join(map(str, center_xyz)))
    (tmp_path / "a.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners) + "f 1 2 3")
    mesh = read_mesh(tmp_path / "a.obj", read_reconstruction(path))
    distances, _ = mesh.cast_rays(center_xyz, normalize_rows(-center_xyz[None]))
    assert distances[0] == pytest.approx(3e-7 * np.linalg.norm(center_xyz), abs=1e-4)


@pytest.mark.parametrize(("gps_dop", "metres_per_unit"), [(5, 1), (999999, None)])
def test_opensfm_has_a_scale_only_with_gps(tmp_path, gps_dop, metres_per_unit):
    lens = {
        "projection_type": "perspective",
        "width": 1000,
        "height": 800,
        "focal": 0.9,
        "k1": -0.1,
    }
    rotation = Rotation.from_rotvec([0.1, 0.2, 0.3])
    shots = {
        f"{x}.jpg": {"camera": "c", "rotation": [0.1, 0.2, 0.3], "gps_position": [x, 1, 0]}
        | {"translation": (-rotation.apply([x, 1, 0])).tolist(), "gps_dop": gps_dop}
        for x in range(3)
    }
    (tmp_path / "reconstruction.json").write_text(
        json.dumps([{"cameras": {"c": lens}, "shots": shots}])
    )
    reconstruction, point_xyz = read_reconstruction(tmp_path), np.array([[0.5, 0.7, 4]])
    matrix = np.array([[900, 0, 499.5], [0, 900, 399.5], [0, 0, 1]])
    pose = np.array([0.1, 0.2, 0.3]), np.array(shots["1.jpg"]["translation"])
    expected_xy = cv2.projectPoints(point_xyz, *pose, matrix, np.array([-0.1, 0, 0, 0]))[0][0]
    assert reconstruction.cameras["1.jpg"].project(point_xyz) == pytest.approx(
        expected_xy, abs=0.01
    )
    assert reconstruction.metres_per_unit == metres_per_unit


@pytest.mark.parametrize("name", ["sparse/0", "sparse_text"])
def test_real_colmap_points_reproject_within_colmaps_error(shared, name):
    directory = shared / "data/formats/colmap-sceaux" / name
    errors_px = read_reconstruction(directory).compute_reprojection_errors()
    model = pycolmap.Reconstruction(directory)
    model.update_point_3d_errors()
    assert len(errors_px) > 4000
    assert errors_px.mean() < 1.1 * model.compute_mean_reprojection_error() < 0.5


def test_real_odm_cameras_agree_with_its_photos_mesh_and_report(shared):
    directory = shared / "data/formats/odm-sony"
    reconstruction = read_reconstruction(directory)
    assert (reconstruction.crs, reconstruction.metres_per_unit) == ("EPSG:32617", 1)
    for feature in json.loads((directory / "odm_report/shots.geojson").read_text())["features"]:
        camera = reconstruction.cameras[feature["properties"]["filename"]]
        assert camera.center_xyz == pytest.approx(feature["properties"]["translation"], abs=0.01)
    names = ["DSC00252.JPG", "DSC00260.JPG", "DSC00296.JPG", "DSC00304.JPG"]
    mesh, medians_px = read_mesh(reconstruction.mesh_path, reconstruction), []
    features = [
        cv2.SIFT.create().detectAndCompute(read_photo(directory / "images" / n), None)
        for n in names
    ]
    for i, j in zip(*np.triu_indices(4, 1), strict=True):
        matches = cv2.BFMatcher().knnMatch(features[i][1], features[j][1], 2)
        best = [a for a, b in matches if a.distance < 0.6 * b.distance]
        if len(best) > 30:
            first_xy = np.array([features[i][0][match.queryIdx].pt for match in best])
            second_xy = np.array([features[j][0][match.trainIdx].pt for match in best])
            first, second = reconstruction.cameras[names[i]], reconstruction.cameras[names[j]]
            transferred_xy = second.project(mesh.cast_pixels(first, first_xy)[0])
            epipolar_px = compute_epipolar_errors(first, second, first_xy, second_xy)
            transfer_px = np.linalg.norm(transferred_xy - second_xy, axis=1)
            medians_px.append([np.median(epipolar_px), np.nanmedian(transfer_px)])
    assert medians_px and (np.array(medians_px) < (0.5, 1.5)).all()


def test_real_metashape_cameras_agree_with_its_thumbnails_and_mesh(shared):
    directory = shared / "data/formats/metashape-rodin"
    reconstruction = read_reconstruction(directory / "cameras.xml")
    mesh = read_mesh(directory / "mesh.ply", reconstruction)
    shifts, scores = [(dy, dx) for dy in range(-4, 5) for dx in range(-4, 5)], 0
    pixels_xy = np.indices((128, 192))[::-1].reshape(2, -1).T.astype(float)
    for thumbnail_path in sorted((directory / "thumbnails").iterdir()):
        stored = reconstruction.cameras[thumbnail_path.stem]
        camera = PosedCamera(
            stored.intrinsics.resize((192, 128)), stored.rotation, stored.center_xyz
        )
        mask = np.isfinite(mesh.cast_pixels(camera, pixels_xy)[0][:, 0]).reshape(128, 192)
        gray = np.log(read_photo(thumbnail_path).mean(axis=2) + 5)
        gradient = np.hypot(*np.gradient(gray))
        outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
        scores += np.array([gradient[np.roll(outline, shift, (0, 1))].mean() for shift in shifts])
    # The mesh's silhouettes lie on the thumbnails' edges, and not beside them.
    assert shifts[np.argmax(scores)] == (0, 0)
    assert read_reconstruction(directory / "other_alignment_no_scale.xml").metres_per_unit is None

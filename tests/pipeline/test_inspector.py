"""The shipped pipeline on rendered walls, whose cracks are known exactly."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import fissura
from fissura.evaluation.metrics import extract_centerline, is_near
from fissura.synthetic import lookalikes
from fissura.synthetic.strokes import Stroke, rasterize_strokes, sample_crack_path
from fissura.synthetic.wall import render_wall
from fissura.trace.crack_skeleton import CrackSkeleton, Segment


def make_stroke(start, end, width, seed=0):
    return sample_crack_path(np.random.default_rng(seed), start, end, width)


def compute_recall(result, stroke, tolerance=4):
    return is_near(stroke.points_xy, extract_centerline(result.mask() > 0), tolerance).mean()


@pytest.fixture(scope="module")
def wall():
    return render_wall((400, 500), [make_stroke((40, 340), (460, 60), 3)])


MISSES_STRAIGHT_BAND = pytest.mark.xfail(
    strict=True, reason="The segmenter misses a smooth, straight 350 px stretch of this crack."
)


@pytest.mark.parametrize(
    ("width", "seed"),
    [
        *((width, 2) for width in (0.7, 1.5, 4, 12, 25, 35, 50, 70)),
        (100, 3),
        pytest.param(100, 2, marks=MISSES_STRAIGHT_BAND),
    ],
)
def test_cracks_from_under_a_pixel_to_a_hundred_are_one_record(inspector, width, seed):
    side = int(max(448, 11 * width))
    stroke = make_stroke((0, 0.3 * side), (side - 1, 0.7 * side), width, seed=seed)
    stroke = stroke.randomize_width(np.random.default_rng(0), 0.08, max(width, 20))
    result = inspector(render_wall((side, side), [stroke], jpeg_quality=90))
    (crack,) = result.cracks
    assert crack.type == "single"
    assert crack.width_mean_px == pytest.approx(stroke.width_px.mean(), abs=0.4, rel=0.15)
    assert crack.length_px == pytest.approx(stroke.length_px, rel=0.08)
    assert compute_recall(result, stroke, max(4, width / 4)) > 0.85


def test_a_wide_smooth_line_is_accepted_or_doubtful(inspector):
    result = inspector(render_wall((770, 770), [make_stroke((0, 231), (769, 539), 70, seed=70)]))
    assert any((c.width_max_px or 0) > 60 for c in result.cracks + result.doubtful)


def test_a_blob_is_doubtful_even_if_the_verifier_accepts_it(inspector):
    blob = Stroke.from_polyline([(200, 200), (230, 200)], 40)
    accepted = CrackSkeleton((Segment(blob.points_xy[::8], blob.width_px[::8]),))
    accept_all = replace(inspector.pipeline, verify=lambda rgb, graph: ([accepted], []))
    result = fissura.Inspector(accept_all)(render_wall((400, 400), [blob]))
    assert (len(result.cracks), len(result.doubtful)) == (0, 1)


def test_a_fork_is_one_multi_branched_crack_whose_length_includes_the_branch(inspector):
    trunk = make_stroke((30, 100), (570, 160), 3)
    branch = make_stroke(trunk.points_xy[len(trunk.points_xy) // 2], (420, 380), 2, seed=1)
    (crack,) = inspector(render_wall((420, 600), [trunk, branch])).cracks
    assert (crack.type, crack.branch_count) == ("multi-branched", 1)
    assert crack.length_px == pytest.approx(trunk.length_px + branch.length_px, rel=0.04)


def test_a_hairline_across_the_tile_seams_of_a_large_photo_is_one_crack(inspector):
    stroke = make_stroke((100, 300), (5400, 3200), 1.0)
    small_wall = render_wall((875, 1375), [])
    photo = cv2.copyMakeBorder(small_wall, 0, 2625, 0, 4125, cv2.BORDER_REFLECT)
    cv2.polylines(photo, [np.int32(stroke.points_xy[::8] * 8)], False, (70,) * 3, 1, cv2.LINE_AA, 3)
    result = inspector(photo)
    assert result.size_hw == (3500, 5500)
    (crack,) = result.cracks
    assert crack.length_px == pytest.approx(stroke.length_px, rel=0.04)


@pytest.mark.parametrize("size_hw", [(448, 448), (512, 512), (200, 3712), (201, 3713)])
def test_a_photo_of_exactly_one_tile_is_not_blank(inspector, size_hw):
    stroke = make_stroke((20, 90), (size_hw[1] - 20, 110), 2)
    assert compute_recall(inspector(render_wall(size_hw, [stroke])), stroke) > 0.7


def test_five_hundred_cracks_are_five_hundred_records(inspector):
    strokes = [make_stroke((x + 25, 25), (x + 115, 105), 1.5, seed=x) for x in range(0, 1400, 140)]
    photo = np.tile(render_wall((130, 1400), strokes), (25, 2, 1))
    assert len(inspector(photo).cracks) == pytest.approx(500, abs=10)


def test_map_cracking_is_found(inspector):
    rng = np.random.default_rng(3)
    corners = np.dstack(np.mgrid[:5, :5]) * 130.0 + 90 + rng.normal(0, 22, (5, 5, 2))
    sides = [*zip(corners[:-1].reshape(-1, 2), corners[1:].reshape(-1, 2), strict=True)]
    sides += zip(corners[:, :-1].reshape(-1, 2), corners[:, 1:].reshape(-1, 2), strict=True)
    strokes = [sample_crack_path(rng, start, end, 1.0) for start, end in sides]
    (crack,) = inspector(render_wall((700, 700), strokes)).cracks
    assert crack.type == "multi-branched"
    assert crack.length_px == pytest.approx(sum(s.length_px for s in strokes), rel=0.06)


@pytest.mark.parametrize(
    "kind", [lookalikes.sample_joints, lookalikes.sample_cable, lookalikes.sample_handwriting]
)
def test_look_alikes_are_seldom_taken_for_cracks(inspector, kind):
    drawn_length_px = reported_length_px = 0
    for seed in range(8):
        lines = kind(np.random.default_rng(seed), 600, 3.0)
        result = inspector(render_wall((600, 600), [], lookalikes=lines, seed=seed))
        drawn_length_px += rasterize_strokes(lines, (600, 600)).sum() / 3
        reported_length_px += sum(crack.length_px for crack in result.cracks)
    assert reported_length_px < 0.1 * drawn_length_px


@pytest.mark.parametrize(
    ("blob_px", "tint"), [(1.5, (0.6, 0.6, 0.6)), (9, (0.4, 0.6, 0.3))], ids=["texture", "moss"]
)
def test_texture_and_moss_are_not_cracks(inspector, blob_px, tint):
    fine, coarse = np.random.default_rng(0).normal(size=(2, 400, 400))
    blobs = cv2.GaussianBlur(coarse, (0, 0), blob_px)
    cover = np.clip(blobs / blobs.std() + 0.4 * fine - 0.3, 0, 1)[..., None]
    photo = render_wall((400, 400), []) * (1 - cover + cover * tint)
    assert inspector(photo.astype(np.uint8)).cracks == ()


def test_a_joint_that_crosses_a_crack_does_not_become_its_branch(inspector):
    stroke, joint = (
        make_stroke((100, 0), (400, 599), 2),
        Stroke.from_polyline([(0, 300), (599, 306)], 3),
    )
    (crack,) = inspector(render_wall((600, 600), [stroke], lookalikes=[joint])).cracks
    assert crack.length_px == pytest.approx(stroke.length_px, rel=0.05)


@pytest.mark.parametrize("size_hw", [(1, 1), (3, 700), (33, 31), (64, 64)])
def test_a_tiny_image_gives_an_empty_result_that_is_not_called_inspected(inspector, size_hw):
    result = inspector(np.full(size_hw, 128, np.uint8))
    assert result.cracks == ()
    assert result.mask().shape == size_hw
    assert result.quality.status != "inspected"


def test_millimetres_come_only_with_a_scale(wall):
    (plain,), (scaled,) = fissura.inspect(wall).cracks, fissura.inspect(wall, mm_per_px=0.25).cracks
    assert (plain.length_mm, plain.width_max_mm) == (None, None)
    assert scaled.length_mm == pytest.approx(plain.length_px / 4)
    assert scaled.width_mean_mm == pytest.approx(plain.width_mean_px / 4, rel=1e-3)
    assert scaled.orientation_deg == pytest.approx(34, abs=8)


def test_a_file_and_its_array_agree_and_the_array_is_untouched(inspector, wall, tmp_path):
    before = wall.copy()
    Image.fromarray(wall).save(tmp_path / "wall.png")
    from_file = inspector(str(tmp_path / "wall.png"))
    assert from_file.source == "wall.png"
    assert np.array_equal(from_file.mask(), inspector(wall).mask())
    assert np.array_equal(wall, before)


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_a_pillow_image_is_converted_to_upright_rgb(inspector, wall, mode):
    image = Image.fromarray(wall).quantize().convert(mode).transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6
    assert np.abs(inspector(image).image.astype(int) - wall).mean() < 3


def test_an_inspector_is_thread_safe(inspector, wall):
    photos = [wall, wall[::-1], wall[:, ::-1], wall[:300]] * 2
    with ThreadPoolExecutor(4) as pool:
        concurrent_masks = [result.mask() for result in pool.map(inspector, photos)]
    assert all(
        np.array_equal(m, inspector(p).mask())
        for m, p in zip(concurrent_masks, photos, strict=True)
    )


def test_errors_name_the_cause(inspector, tmp_path):
    with pytest.raises(fissura.PhotoError, match=r"gone\.jpg"):
        inspector(tmp_path / "gone.jpg")
    with pytest.raises(fissura.FissuraError, match="choose from default"):
        fissura.Inspector("nonesuch")
    with pytest.raises(fissura.FissuraError, match=r"model\.json"):
        fissura.Inspector(model=tmp_path)


def test_a_changed_pipeline_file_is_loaded_again(tmp_path, wall):
    file = tmp_path / "p.toml"
    file.write_text('find = "canny"')
    assert fissura.inspect(wall, pipeline=file).model == "canny"
    file.write_text('find = "default"')
    assert fissura.inspect(wall, pipeline=file).model == fissura.inspect(wall).model


def test_a_pipeline_object_refuses_a_model(inspector):
    with pytest.raises(fissura.FissuraError, match="already holds its weights"):
        fissura.Inspector(inspector.pipeline, model="trained")


def test_bytes_are_read_with_their_metadata(inspector, tmp_path, wall):
    xmp = b'drone-dji:GpsLatitude="47.5" drone-dji:GpsLongitude="8.25"'
    Image.fromarray(wall).save(tmp_path / "a.jpg", quality=95, xmp=xmp)
    result = inspector((tmp_path / "a.jpg").read_bytes())
    assert result.gps == (47.5, 8.25)
    assert np.array_equal(result.mask(), inspector(tmp_path / "a.jpg").mask()) and result.cracks
    with pytest.raises(fissura.PhotoError, match="not a JPEG"):
        inspector(b"text")


def test_further_pages_are_named_and_can_be_inspected(inspector, tmp_path, wall, caplog):
    file, blank = tmp_path / "pages.tif", Image.fromarray(render_wall((400, 500), []))
    blank.save(file, save_all=True, append_images=[Image.fromarray(wall)])
    assert "first of 2 pages" in inspector(file).remarks[0] and "first of 2 pages" in caplog.text
    second = inspector(file, page_index=1)
    assert len(second.cracks) == 1 and not second.remarks

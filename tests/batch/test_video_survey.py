import csv
import threading

import cv2
import numpy as np
import pytest
from helpers.marker_view import draw_marker_sheet
from helpers.pan import render_frames, sample_camera_path
from helpers.video import (
    FRAME_RATE,
    FRAME_WH,
    LEFT,
    RIGHT,
    inspect_video_source,
    is_marked,
    render_pan,
    render_test_wall,
    write_video,
)

from fissura import ScaleOptions
from fissura.batch.video import STOPPED
from fissura.geometry.homography import project_points
from fissura.media.video.reading import VideoReader

MM_PER_PX = 0.5


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """It comes 20% closer and goes 20% further, and ends with a cut."""
    poses = sample_camera_path([(280, 220), (1120, 220)], FRAME_WH, step_px=12, zoom=0.2, seed=3)
    frames = [
        *render_frames(render_test_wall()[0], poses, FRAME_WH),
        *render_pan((600, 700), (700, 700)),
    ]
    return write_video(tmp_path_factory.mktemp("video") / "pan.mp4", frames), poses


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_lists_maps_and_writes_an_annotated_video(cli, clip, tmp_path):
    cli("inspect", clip[0], "--out", tmp_path, "--annotated-video")
    sources = [row["source"] for row in read_csv_rows(tmp_path / "cracks.csv")]
    assert sources == ["pan.mp4/section 001"] * 2 + ["pan.mp4/section 002"]
    assert "could not be matched" in (tmp_path / "report.html").read_text(encoding="utf-8")
    (annotated,) = (tmp_path / "annotated").iterdir()
    with VideoReader(annotated) as drawn, VideoReader(clip[0]) as plain:
        pairs = list(zip(drawn.iter_frames(), plain.iter_frames(), strict=True))
    for marked, frame in pairs[10:14]:
        red = is_marked(marked.to_rgb())
        assert red.sum() > 200
        assert np.median(frame.to_rgb()[red]) < 0.6 * np.median(frame.to_rgb())


def test_two_points_hold_for_the_first_frame_and_are_carried_through_the_zoom(inspector, clip):
    points_xy = np.array([[50.0, 150], [350, 150]])
    known_mm = MM_PER_PX * np.hypot(*np.diff(project_points(clip[1][0], points_xy), axis=0)[0])
    options = ScaleOptions(points_xy=tuple(points_xy.ravel()), known_mm=known_mm)
    (first, second), _ = inspect_video_source(inspector, clip[0], options)
    for crack, stroke in zip(first.cracks, render_test_wall()[1], strict=False):
        assert crack.length_mm == pytest.approx(MM_PER_PX * stroke.length_px, rel=0.05)
        assert crack.width_mean_mm == pytest.approx(MM_PER_PX * stroke.width_px[0], abs=0.25)
    assert second.scale is None
    assert "first frame" in second.quality.reasons[-1]


def test_a_given_scale_is_the_usual_views_and_the_zoom_widens_its_error(inspector, clip):
    usual = MM_PER_PX * np.median(np.sqrt(np.linalg.det(clip[1][:, :2, :2])))
    (first, second), _ = inspect_video_source(inspector, clip[0], ScaleOptions(mm_per_px=usual))
    miss = first.cracks[0].length_mm / (MM_PER_PX * render_test_wall()[1][0].length_px) - 1
    assert abs(miss) < min(0.08, first.scale.relative_error)
    assert second.scale.relative_error < 0.03
    again, _ = inspect_video_source(inspector, clip[0], ScaleOptions(mm_per_px=usual))
    assert [c.length_mm for c in again[0].cracks] == [c.length_mm for c in first.cracks]


def test_a_marker_sheet_at_the_end_scales_the_whole_map(inspector, tmp_path):
    image = draw_marker_sheet(render_test_wall()[0], 1.2, (1130, 200))
    video = write_video(tmp_path / "a.mp4", render_pan(LEFT, RIGHT, image=image, step_px=24))
    (result,), _ = inspect_video_source(inspector, video)
    assert result.scale.source == "marker"
    assert result.cracks[0].length_mm == pytest.approx(
        1.2 * render_test_wall()[1][0].length_px, rel=0.04
    )


def test_a_stopped_file_says_that_the_rest_was_not_inspected(inspector, clip):
    stop = threading.Event()
    (result,), (gap,) = inspect_video_source(
        inspector, clip[0], stop=stop, on_progress=lambda *_: stop.set()
    )
    assert result.cracks
    assert (gap.start_s, gap.reason) == (1.0, STOPPED)
    assert gap.end_s > len(clip[1]) / FRAME_RATE


@pytest.mark.parametrize("fault", ["black", "blank", "blurred", "noise", "tiny"])
def test_a_poor_video_never_reads_as_a_sound_wall(inspector, tmp_path, fault):
    rng = np.random.default_rng(0)
    spoil = {
        "black": lambda rgb: rgb // 30,
        "blank": lambda rgb: np.full_like(rgb, 180),
        "blurred": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 6),
        "noise": lambda rgb: rng.integers(0, 256, rgb.shape, np.uint8)[:120, :160],
        "tiny": lambda rgb: rgb[:8, :8],
    }[fault]
    video = write_video(
        tmp_path / "a.mp4", map(spoil, render_pan(LEFT, (500, 200))), preset="ultrafast"
    )
    maps, gaps = inspect_video_source(inspector, video)
    assert maps or gaps
    assert all(result.quality.status != "inspected" for result in maps)


def test_overlapping_photos_are_joined_in_any_order(cli, tmp_path):
    photos = tmp_path / "pier"
    photos.mkdir()
    bgr = render_test_wall()[0][..., ::-1]
    views = {
        "a": bgr[:400, :600],
        "b": np.rot90(bgr[:420, 800:]),
        "c": bgr[520:, 400:900],
        "d": (0.7 * bgr[20:400, 380:1020]).astype(np.uint8),
    }
    for name, view in views.items():
        cv2.imwrite(str(photos / f"{name}.jpg"), view)
    (photos / "e.jpg").write_bytes(b"no photo")
    cli("inspect", photos, "--join", "--mm-per-px", 0.5, "--out", tmp_path / "out", status=1)
    rows = sorted(read_csv_rows(tmp_path / "out/cracks.csv"), key=lambda row: row["source"])
    assert [row["source"] for row in rows] == ["c.jpg", "pier/section 001", "pier/section 001"]
    lengths_mm = [0.5 * render_test_wall()[1][at].length_px for at in (2, 0, 1)]
    assert [float(row["length_mm"]) for row in rows] == pytest.approx(lengths_mm, rel=0.05)


@pytest.fixture(scope="module")
def slide_show(inspector, shared):
    return inspect_video_source(inspector, shared / "data/files/hard_cuts.mp4")


def test_a_real_slide_show_has_one_crack_per_slide(slide_show):
    maps, _ = slide_show
    assert [len(result.cracks) for result in maps] == [1, 1, 1]


def test_real_clips(inspector, shared, slide_show):
    maps, gaps = slide_show
    long_crack_counts = [sum(crack.length_px > 400 for crack in result.cracks) for result in maps]
    assert (long_crack_counts, gaps) == ([1, 1, 1], [])
    maps, _ = inspect_video_source(inspector, shared / "data/files/wall_pan.mp4")
    assert (
        sum((c.width_max_px or 0) > 18 for c in maps[-1].cracks if 60 < c.orientation_deg < 120)
        == 1
    )
    assert all(result.quality.status != "inspected" for result in maps)

"""Joined photos: lens distortion, and photos that match no other."""

import numpy as np
import pytest
from helpers.lens import LENS, distort_image, save_dji_photo
from PIL import Image

import fissura
from fissura.stitching import views
from fissura.survey.join_status import is_unjoined
from fissura.survey.mapping import Mapper
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

MARGIN_PX, DISTANCE_M = 250, 2.0


def read_inspections(survey_directory):
    with fissura.Survey.open(survey_directory) as survey:
        return [survey.read_photo(photo_id).inspection for photo_id in survey.photo_ids()]


def test_photos_with_lens_distortion_join_into_a_true_map(cli, tmp_path):
    rng, photos = np.random.default_rng(0), tmp_path / "pier"
    paths = [sample_crack_path(rng, (x, 450), (x, 850), 5.0) for x in (260, 850, 1150, 2030)]
    wall = render_wall((1300, 2300), paths, seed=0)
    photos.mkdir()
    for left in (0, 600):
        save_dji_photo(photos / f"{left}.jpg", distort_image(wall[:, left:], MARGIN_PX))
    cli("inspect", photos, "--join", "--distance-m", DISTANCE_M, "--out", tmp_path / "out")
    (result,) = read_inspections(tmp_path / "out")
    cracks = sorted(result.cracks, key=lambda crack: crack.box_xyxy[0])
    mm_per_px = 1000 * DISTANCE_M / LENS.focal_px
    expected_mm = [path.length_px * mm_per_px for path in paths]
    assert [crack.length_mm for crack in cracks] == pytest.approx(expected_mm, rel=0.04)
    assert [crack.width_mean_mm for crack in cracks] == pytest.approx([5 * mm_per_px] * 4, rel=0.1)


def test_photos_that_match_no_other_are_marked_and_announced(cli, tmp_path):
    (tmp_path / "pier").mkdir()
    for seed in range(2):
        Image.fromarray(render_wall((240, 320), [], seed=seed)).save(tmp_path / f"pier/{seed}.png")
    output = cli("inspect", tmp_path / "pier", "--join", "--out", tmp_path / "out").stdout
    assert list(map(is_unjoined, read_inspections(tmp_path / "out"))) == [True, True]
    assert "Not joined: 2 photos" in output
    assert "Not joined: 2 photos" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_unrelated_photos_are_not_decoded_again_for_alignment(monkeypatch):
    def fail_on_read(self, slot):
        raise AssertionError(f"the photo at {slot} was decoded again")

    monkeypatch.setattr(views, "_CACHE_BYTES", 0)
    monkeypatch.setattr(views.FrameDiskCache, "read", fail_on_read)
    with Mapper() as mapper:
        for seed in range(8):
            mapper.add(render_wall((240, 320), [], seed=seed), str(seed))
        assert len(mapper.finish()) == 8
        assert mapper.count_overlapping_views() == 0

"""The governing width: its statistic, what may set it, and what must not change it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from fissura.geometry.polyline import resample_polyline
from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.cracks import measure_cracks
from fissura.measure.readings import rescale_cracks
from fissura.measure.width.black_level import estimate_black_level
from fissura.measure.width.correction import (
    WIDTH_OFFSET_PX,
    decode_interval,
    decode_width,
    limit_uncertain_widths,
)
from fissura.measure.width.governing import PINNED_WEIGHT, find_sustained_widths
from fissura.results import Scale
from fissura.survey.records import decode_crack, encode_crack
from fissura.synthetic.conditions import simulate_underwater
from fissura.synthetic.strokes import Stroke, rasterize_strokes, sample_crack_path
from fissura.synthetic.wall import render_wall
from fissura.trace.crack_skeleton import CrackSkeleton, Segment

SIZE_HW = (200, 800)
PATH_XY = sample_crack_path(np.random.default_rng(0), (20, 90), (780, 110), 12).points_xy


def make_stroke(width_px, start_x=0, stop_x=800):
    points_xy = PATH_XY[(PATH_XY[:, 0] >= start_x) & (PATH_XY[:, 0] < stop_x)]
    return Stroke(points_xy, np.full(len(points_xy), float(width_px)))


def paint_stroke(rgb, stroke, color_rgb, blur_px=0.7):
    coverage = cv2.GaussianBlur(rasterize_strokes([stroke], SIZE_HW), (0, 0), blur_px)[..., None]
    return (rgb + coverage * (np.asarray(color_rgb, float) - rgb)).clip(0, 255).astype(np.uint8)


def measure_path(rgb, left_hint_px, right_hint_px=None, magnification=1.0, scale=None):
    points_xy = resample_polyline(PATH_XY, 2.5)
    hint_px = np.where(points_xy[:, 0] < 400, left_hint_px, right_hint_px or left_hint_px)
    segment = Segment((points_xy + 0.5) * magnification - 0.5, hint_px * magnification)
    return measure_cracks(rgb, [CrackSkeleton((segment,))], scale)[0]


def find_width(width_px, weight, branch_counts):
    crack, branches = RaggedPolylines(np.array([len(width_px)])), RaggedPolylines(branch_counts)
    length_px = np.full(len(width_px), 2.5)
    return find_sustained_widths(crack, branches, width_px, width_px, weight, length_px).width[0]


@pytest.mark.parametrize("seed", range(10))
def test_neither_a_junction_nor_a_weak_wide_piece_moves_the_statistic(seed):
    rng = np.random.default_rng(seed)
    width_px, weight = rng.uniform(2, 4, 300), rng.uniform(0.5, 1, 300)
    expected = find_width(width_px, weight, np.array([300]))
    assert 3.7 < expected < 4
    assert find_width(width_px, weight, np.array([100, 150, 50])) == expected
    with_piece = np.r_[width_px, np.full(30, 12)], np.r_[weight, np.full(30, 0.1)]
    assert find_width(*with_piece, np.array([300, 30])) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("width_px", [3, 8, 24])
@pytest.mark.parametrize(
    "tone_curve",
    [
        lambda levels: levels**0.7,
        lambda levels: levels**1.4,
        lambda levels: 0.5 * levels,
        lambda levels: 0.4 * levels + 0.6 * np.array([0.35, 0.55, 0.55]),
        lambda levels: 0.45 * levels + 0.55 * 0.7,
    ],
    ids=["brighter", "darker", "underexposed", "water", "fog"],
)
def test_the_width_does_not_follow_the_tone_curve(width_px, tone_curve):
    rgb = render_wall(SIZE_HW, [make_stroke(width_px)], jpeg_quality=90)
    crack = measure_path(np.rint(255 * tone_curve(rgb / 255)).astype(np.uint8), width_px)
    assert crack.width_max_px == pytest.approx(width_px, rel=0.15)
    assert crack.width_low_px <= width_px <= crack.width_high_px


def test_a_crack_under_water_is_not_taken_for_ink():
    rgb = render_wall(SIZE_HW, [make_stroke(6)])
    for seed in range(8):
        crack = measure_path(simulate_underwater(np.random.default_rng(seed), rgb), 6)
        assert (crack.width_kind, crack.excluded_class) == ("measured", None)
        assert crack.width_max_px == pytest.approx(6, rel=0.1)


@pytest.mark.parametrize(
    ("error", "filled_probability", "haze", "expected_px"),
    [(0.5, 0, 0, 0.5), (0.5, 0, 0.5, 1.25), (0.5, 0, 1, 2), (0.05, 0, 0, 2), (0.5, 1, 0, 2)],
    ids=["clear", "hazy", "opaque", "certain", "filled"],
)
def test_an_uncertain_width_is_no_more_than_its_darkness_supports(
    error, filled_probability, haze, expected_px
):
    opening, by_area = np.log(np.array([[2], [0.5]]) + WIDTH_OFFSET_PX)
    error, filled_probability, wall_level = np.array([[error], [filled_probability], [140]])
    limited = limit_uncertain_widths(
        opening, by_area, error, filled_probability, wall_level, np.array([haze])
    )
    assert decode_width(limited) == pytest.approx([expected_px])


def test_a_hairline_that_may_be_in_haze_has_a_lower_limit_further_below():
    opening = np.log(np.array([1, 1, 6, 6]) + WIDTH_OFFSET_PX)
    _, low_px, high_px = decode_interval(opening, np.full(4, 0.1), np.array([0, 0.6, 0, 0.6]))
    assert low_px[1] < 0.6 * low_px[0]
    assert (high_px[1], low_px[3]) == (high_px[0], low_px[2])


@pytest.mark.parametrize("magnification", [0.7, 1.5])
def test_the_width_scales_with_the_photo(magnification):
    rgb = render_wall(SIZE_HW, [make_stroke(4)])
    interpolation = cv2.INTER_AREA if magnification < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(rgb, None, None, magnification, magnification, interpolation)
    crack = measure_path(resized, 4, magnification=magnification)
    assert crack.width_max_px / magnification == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("hint_px", [20, 5])
def test_a_stretch_filled_with_dirt_counts_by_its_edges(hint_px):
    dirt = 75 + 60 * cv2.GaussianBlur(np.random.default_rng(1).normal(size=SIZE_HW), (0, 0), 1.5)
    rgb = render_wall(SIZE_HW, [make_stroke(4, stop_x=400)])
    rgb = paint_stroke(rgb, make_stroke(24, start_x=400), dirt[..., None], blur_px=3)
    crack = measure_path(rgb, 4, hint_px)
    assert crack.width_max_px == pytest.approx(24, rel=0.25)
    assert crack.width_max_xy[0] > 400


@pytest.mark.parametrize(
    ("color_rgb", "stretch_class", "width_kind"),
    [((40, 50, 140), "ink", "measured"), ((225, 225, 220), "sealed", "lower_bound")],
)
def test_a_wider_excluded_stretch_is_only_reported(color_rgb, stretch_class, width_kind):
    rgb = paint_stroke(render_wall(SIZE_HW, [make_stroke(2)]), make_stroke(7, 400, 600), color_rgb)
    crack = measure_path(rgb, 2, 7, scale=Scale(0.2))
    assert (crack.width_kind, crack.excluded_class) == (width_kind, stretch_class)
    assert crack.width_max_px == pytest.approx(2, abs=0.4)
    assert crack.excluded_width_mm == pytest.approx(1.4, rel=0.3)
    assert 400 < crack.excluded_xy[0] < 600
    assert not 400 < crack.width_max_xy[0] < 600


def test_a_stored_crack_keeps_its_figures_when_summarized_again():
    rgb = render_wall(SIZE_HW, [make_stroke(2, stop_x=250), make_stroke(4, 250, 400)])
    rgb = paint_stroke(rgb, make_stroke(7, start_x=400), (40, 50, 140))
    crack = measure_path(rgb, 3, 7, scale=Scale(0.2, relative_error=0.05))
    assert crack.width_typical_px < 0.7 * crack.width_max_px
    (again,) = rescale_cracks([decode_crack(*encode_crack(crack))], Scale(0.2, relative_error=0.05))
    for name, expected in vars(replace(crack, branches=())).items():
        if isinstance(expected, float):
            assert getattr(again, name) == pytest.approx(expected, rel=1e-4), name
    assert again.excluded_class == crack.excluded_class == "ink"


def test_a_pinned_point_keeps_its_own_weight_in_the_median():
    width_px, weight = np.linspace(1, 3, 21), np.full(21, 0.05)
    weight[-1] += PINNED_WEIGHT
    lines = RaggedPolylines(np.array([21]))
    result = find_sustained_widths(lines, lines, width_px, width_px, weight, np.full(21, 2.5))
    assert (result.width[0], result.median[0]) == pytest.approx((3, 2))


def test_the_black_level_rises_with_haze_and_ignores_dead_pixels():
    rgb = render_wall(SIZE_HW, [make_stroke(8)], noise=0)
    hazy = np.rint(0.5 * rgb + 100).astype(np.uint8)
    hazy[10, :20] = 0
    assert estimate_black_level(hazy) == pytest.approx(0.5 * estimate_black_level(rgb) + 100, abs=1)

"""mAP on cases that can be worked by hand, and the simulated view under water."""

import json

import numpy as np
import pytest
from PIL import Image

from fissura.datasets import read_dataset
from fissura.evaluation.average_precision import CocoAccumulator
from fissura.evaluation.instances import read_instances
from fissura.stages.find.detections import Detection, compute_bounding_box
from fissura.synthetic.conditions import simulate_underwater
from fissura.synthetic.strokes import rasterize_strokes, sample_crack_path
from fissura.synthetic.wall import render_wall

SIZE = (100, 200)


def make_bar_window(x, y, width=100, height=10):
    return np.ones((height, width), np.uint8), (x, y)


def make_detection(window, confidence):
    return Detection(compute_bounding_box(window), confidence, window)


def compute_scores(detections, cracks, valid_mask=None):
    accumulator = CocoAccumulator()
    accumulator.add_image(detections, cracks, SIZE, valid_mask)
    return accumulator.compute_scores()


def test_exact_detections_score_one_and_none_score_zero():
    cracks = [make_bar_window(0, 0), make_bar_window(100, 90)]
    assert (
        list(compute_scores([make_detection(c, 0.9) for c in cracks], cracks).values()) == [1] * 4
    )
    assert list(compute_scores([], cracks).values()) == [0] * 4
    assert compute_scores([make_detection(cracks[0], 0.9)], []) == {}


def test_the_confidence_curve_counts_ties_together_and_a_duplicate_as_false():
    first, second, missed = (make_bar_window(0, y) for y in (0, 30, 60))
    accumulator = CocoAccumulator()
    accumulator.add_image([], [missed], SIZE)
    assert not len(accumulator.compute_confidence_curve().confidence)
    accumulator.add_image([make_detection(first, c) for c in (0.9, 0.2)], [first], SIZE)
    accumulator.add_image([make_detection(w, 0.5) for w in (second, missed)], [second], SIZE)
    curve = accumulator.compute_confidence_curve()
    expected = [[0.9, 0.5, 0.2], [1, 2 / 3, 1 / 2], [1 / 3, 2 / 3, 2 / 3], [1 / 2, 2 / 3, 4 / 7]]
    assert np.array([*curve, curve.f1]) == pytest.approx(np.array(expected))


def test_an_overlap_of_0_72_passes_five_of_the_ten_thresholds():
    result = compute_scores(
        [make_detection(make_bar_window(10, 10, width=72), 0.9)], [make_bar_window(10, 10)]
    )
    assert result == {"box_map50": 1, "box_map50_95": 0.5, "mask_map50": 1, "mask_map50_95": 0.5}


def test_crossed_diagonals_share_a_box_but_not_a_mask():
    diagonal = np.eye(50, dtype=np.uint8)
    result = compute_scores(
        [make_detection((diagonal[::-1].copy(), (5, 5)), 0.9)], [(diagonal, (5, 5))]
    )
    assert (result["box_map50"], result["mask_map50"]) == (1, 0)


def test_a_more_confident_false_positive_halves_the_score_unless_outside_the_valid_mask():
    detections = [
        make_detection(make_bar_window(0, 0), 0.5),
        make_detection(make_bar_window(0, 80), 0.9),
    ]
    assert compute_scores(detections, [make_bar_window(0, 0)])["box_map50"] == 0.5
    valid_mask = np.arange(100)[:, None] < np.full(SIZE, 50)
    assert compute_scores(detections, [make_bar_window(0, 0)], valid_mask)["box_map50"] == 1


def test_a_detector_of_boxes_gets_no_mask_score():
    result = compute_scores([Detection((0, 0, 100, 10), 0.9)], [make_bar_window(0, 0)])
    assert result == {"box_map50": 1, "box_map50_95": 1}


def save_pair(directory, rgb, mask):
    for name, pixels in {"images": rgb, "masks": mask}.items():
        (directory / name).mkdir()
        Image.fromarray(pixels).save(directory / name / "a.png")


def test_a_mask_is_split_into_cracks_across_small_gaps_and_without_specks(tmp_path):
    mask = np.zeros(SIZE, np.uint8)
    mask[10:13, 10:90] = mask[10:13, 94:150] = mask[60:63, 20:70] = mask[90, 190] = 255
    save_pair(tmp_path, np.full((*SIZE, 3), 128, np.uint8), mask)
    (sample,) = read_dataset(tmp_path)
    boxes = list(map(compute_bounding_box, read_instances(sample, sample.load()[1])))
    assert boxes == [(10, 10, 150, 13), (20, 60, 70, 63)]


@pytest.mark.parametrize("seed", range(5))
def test_water_takes_red_lowers_contrast_and_lights_unevenly(seed):
    wall = np.full((90, 120, 3), 170, np.uint8)
    cracked = wall.copy()
    cracked[40:50] = 20
    wet, wet_cracked = (
        simulate_underwater(np.random.default_rng(seed), x) for x in (wall, cracked)
    )
    red, green, blue = wet.mean(axis=(0, 1))
    assert red < min(green, blue)
    assert 10 < (wet[45].astype(int) - wet_cracked[45]).mean() < 130
    assert wet[..., 1].max() > 1.15 * wet[..., 1].min()


@pytest.fixture(scope="module")
def scores(cli, tmp_path_factory):
    """The output of `fissura evaluate` for one rendered crack, dry and under simulated water."""
    tmp_path = tmp_path_factory.mktemp("crack")
    stroke = sample_crack_path(np.random.default_rng(0), (20, 200), (280, 40), 6)
    mask = (rasterize_strokes([stroke], (240, 300)) > 0.5) * np.uint8(255)
    save_pair(tmp_path, render_wall((240, 300), [stroke]), mask)
    options = {"dry": [], "wet": ["--simulate", "underwater"]}
    return {name: json.loads(cli("evaluate", tmp_path, *options[name]).stdout) for name in options}


def test_evaluate_gives_map_and_labels_simulated_water(scores):
    assert (scores["dry"]["box_map50"], scores["dry"]["mask_map50"]) == (1, 1)
    assert scores["wet"]["simulated"] == ["underwater"]
    assert scores["wet"]["box_map50"] == 1


def test_a_mask_keeps_its_width_under_simulated_water(scores):
    assert scores["wet"]["mask_map50"] == 1

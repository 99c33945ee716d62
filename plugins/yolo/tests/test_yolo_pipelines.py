"""The shipped pipelines, on rendered walls whose cracks are known exactly."""

import csv
import shutil
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import fissura
from fissura.datasets import read_dataset
from fissura.errors import FissuraError
from fissura.evaluation.evaluate import evaluate_inspector
from fissura.evaluation.metrics import extract_centerline, is_near
from fissura.models.weights import WeightsRecord
from fissura.stages.find.detections import Detection
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall
from fissura.trace.crack_skeleton import CrackSkeleton, Segment
from fissura_yolo.finder import YoloFinder, compute_detection_tiles
from fissura_yolo.pipelines import verify_by_majority
from fissura_yolo.shipped_weights import SHIPPED_DIRECTORY
from fissura_yolo.type_classifier import CrackTypeClassifier

NAMES = ["lca-yolo", "yolov8n-seg", "yolov10-vit"]
CRACKSEG_DIRECTORY = Path(__file__).parents[4] / "shared/data/yolo/crackseg/val"
get_inspector = cache(fissura.Inspector)


def make_stroke(start, end, width=4, seed=0):
    return sample_crack_path(np.random.default_rng(seed), start, end, width)


def make_skeleton(*lines):
    return CrackSkeleton(
        tuple(Segment(np.linspace(*line, 100), np.full(100, 3.0)) for line in lines)
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size_hw", [(301, 451), (700, 1500)])
def test_a_crack_is_found_whole_and_measured_also_across_tiles(name, size_hw):
    stroke = make_stroke((0, 0.8 * size_hw[0]), (size_hw[1] - 1, 0.2 * size_hw[0]))
    result = get_inspector(name)(render_wall(size_hw, [stroke]))
    (crack,) = result.cracks
    assert (result.pipeline, crack.type) == (name, "single")
    assert crack.width_mean_px == pytest.approx(stroke.width_px.mean(), rel=0.15)
    assert is_near(stroke.points_xy, extract_centerline(result.mask() > 0), 4).mean() > 0.9


@pytest.mark.parametrize("name", NAMES)
def test_a_crack_free_wall_has_no_cracks(name):
    for rgb in (render_wall((300, 400), []), np.full((33, 900, 3), 120, np.uint8)):
        assert not get_inspector(name)(rgb).cracks


def test_the_vit_types_a_fork_and_the_result_says_where_the_masks_are_from():
    main = make_stroke((0, 150), (399, 200))
    branch = make_stroke(main.points_xy[len(main.points_xy) // 2], (300, 399), seed=1)
    result = get_inspector("yolov10-vit")(render_wall((400, 400), [main, branch]))
    assert [crack.type for crack in result.cracks] == ["multi-branched"]
    assert "masks from default@" in result.model


@pytest.mark.parametrize("votes", list(product([False, True], repeat=3)))
def test_a_candidate_needs_two_of_three_votes_and_is_otherwise_doubtful(votes):
    is_verified, is_detected, is_classified = votes
    skeleton = make_skeleton(((0, 70), (399, 90)))

    def detect_boxes(_rgb, _min_confidence):
        return [Detection((0, 90, 50, 140) if is_detected else (0, 120, 400, 200), 0.9)]

    def verify(_rgb, _graph):
        return ([skeleton], []) if is_verified else ([], [skeleton])

    detect_boxes.weights = SimpleNamespace(accept=0.5)
    classifier = SimpleNamespace(classify_skeleton=lambda *_: (is_classified, True))
    accepted, doubtful = verify_by_majority(detect_boxes, classifier, verify, None, None)
    assert [crack.branch_count for crack in accepted] == ([1] if sum(votes) >= 2 else [])
    assert doubtful == ([] if accepted else [skeleton])


@pytest.mark.parametrize(
    ("multi_probability", "branch_px", "expected"),
    [(0.3, 80, True), (0.3, 30, False), (0.7, 30, True), (0.7, 1, False), (0.99, 1, True)],
)
def test_the_vit_and_the_traced_branch_decide_the_type_together(
    multi_probability, branch_px, expected
):
    class FixedClassifier(CrackTypeClassifier):
        def __init__(self):
            pass

        def __call__(self, rgb):
            return np.array([0, 1 - multi_probability, multi_probability])

    skeleton = make_skeleton(((0, 70), (255, 70)), ((128, 70), (128, 70 + branch_px)))
    rgb = np.zeros((256, 256, 3), np.uint8)
    assert FixedClassifier().classify_skeleton(rgb, skeleton) == (True, expected)


def test_an_instances_confidence_falls_with_its_masks_probability():
    finder = YoloFinder(SHIPPED_DIRECTORY / "lca-yolo")
    boxes_xyxy, scores = np.array([[0.0, 0, 99, 99], [200, 200, 299, 299]]), np.array([0.9, 0.8])
    outputs = boxes_xyxy, scores, np.array([[np.log(3)], [20]]), np.ones((1, 104, 104))
    finder._session = SimpleNamespace(run=lambda *_: outputs)
    rgb = np.zeros((416, 416, 3), np.uint8)
    assert [box.confidence for box in finder(rgb)] == [0.9, 0.8]
    confidences = [instance.confidence for instance in finder.segment_instances(rgb)]
    assert confidences == pytest.approx([0.9 * 0.75**4, 0.8])


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_a_photo_of_any_shape_at_a_cost_in_step_with_its_area(seed):
    size_hw = tuple(np.exp(np.random.default_rng(seed).uniform(0, 8.3, 2)).astype(int))
    coverage = np.zeros(size_hw, np.uint8)
    for tile in compute_detection_tiles(size_hw, 320):
        coverage[tile] += 1
    assert coverage.min() == 1 and coverage.max() <= 9


def test_the_command_runs_every_pipeline_without_pytorch(tmp_path):
    Image.fromarray(render_wall((300, 400), [make_stroke((0, 250), (399, 50))])).save(
        tmp_path / "a.png"
    )
    script = f"""
import sys
sys.modules.update(torch=None, ultralytics=None, timm=None, onnx=None)
from fissura.cli.main import app
for name in {NAMES}:
    app(["inspect", "a.png", "--out", name, "--pipeline", name], standalone_mode=False)
sys.argv[1:] = ["train", "lca-yolo", "--out", "model"]
import fissura_yolo.__main__
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "./plugins/yolo[train]" in process.stderr and "Traceback" not in process.stderr, (
        process.stderr
    )
    for name in NAMES:
        with (tmp_path / name / "cracks.csv").open(encoding="utf-8-sig") as table:
            assert len(list(csv.DictReader(table))) == 1
    assert "masks from default@" in (tmp_path / "yolov10-vit/report.html").read_text("utf-8")


def test_a_wrong_or_damaged_model_directory_is_named(tmp_path):
    for name, directory, cause in [
        ("lca-yolo", SHIPPED_DIRECTORY / "yolov10-vit", "use --pipeline yolov10-vit"),
        ("yolov10-vit", SHIPPED_DIRECTORY / "lca-yolo", "use --pipeline lca-yolo"),
        ("yolov10-vit", tmp_path, "has no finder.json"),
    ]:
        with pytest.raises(FissuraError, match=cause):
            fissura.Inspector(name, model=directory)
    shutil.copy(SHIPPED_DIRECTORY / "lca-yolo/finder.json", tmp_path)
    (tmp_path / "finder.onnx").write_bytes(b"cut short")
    with pytest.raises(FissuraError, match="damaged"):
        fissura.Inspector("lca-yolo", model=tmp_path)


def test_the_weights_are_small_and_hold_no_pickle():
    files = [file for file in SHIPPED_DIRECTORY.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".onnx"}
    assert sum(file.stat().st_size for file in files) < 25e6


@pytest.mark.skipif(not CRACKSEG_DIRECTORY.is_dir(), reason="no ../shared")
@pytest.mark.parametrize("name", NAMES)
def test_real_development_photos(name, monkeypatch):
    def open_caching_session(weights, **options):
        """Each photo passes through a detector twice: for its cracks, and for mAP."""
        session, outputs_by_input = open_session(weights, **options), {}
        if weights.role != "finder":
            return session

        def run_session(names, inputs):
            if (key := inputs["rgb"].tobytes()) not in outputs_by_input:
                outputs_by_input[key] = session.run(names, inputs)
            return outputs_by_input[key]

        return SimpleNamespace(run=run_session, get_outputs=session.get_outputs)

    open_session = WeightsRecord.open_session
    monkeypatch.setattr(WeightsRecord, "open_session", open_caching_session)
    scores = evaluate_inspector(fissura.Inspector(name), read_dataset(CRACKSEG_DIRECTORY)[::4])
    assert scores["box_map50"] > 0.6 and scores["line_f1"] > 0.7

"""The networks against the paper, and training, resuming and export at a small size."""

import json
import shutil
import socket
from copy import deepcopy
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

pytest.importorskip("fissura_yolo.training.networks", reason="needs the train extra")

import torch

import fissura
from fissura.errors import FissuraError
from fissura.models.weights import WeightsRecord
from fissura.synthetic.strokes import rasterize_strokes, sample_crack_path
from fissura.synthetic.wall import render_wall
from fissura.training.recipe import read_named_recipe
from fissura.training.trainer import Trainer
from fissura_yolo.cli import app
from fissura_yolo.finder import YoloFinder
from fissura_yolo.shipped_weights import SHIPPED_DIRECTORY
from fissura_yolo.training import export, finder_task, networks
from fissura_yolo.training.batches import YoloBatchSampler, load_development_views
from fissura_yolo.training.finder_task import FinderTask
from fissura_yolo.training.finder_validation import validate_finder
from fissura_yolo.training.losses import build_loss
from fissura_yolo.training.recipe import (
    RECIPE_DIRECTORY,
    YoloAugmentation,
    YoloPhase,
    YoloRecipe,
    YoloSource,
)
from fissura_yolo.training.vit import Vit, VitRecipe
from fissura_yolo.training.vit_task import VitTask, load_crops


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("went online"))


@pytest.fixture(scope="module")
def walls(tmp_path_factory):
    """A labelled folder, and the same walls in class folders."""
    root = tmp_path_factory.mktemp("walls")
    for index in range(9):
        rng = np.random.default_rng(index)
        strokes = [
            sample_crack_path(rng, (0, 30), (127, 90), 5),
            sample_crack_path(rng, (70, 0), (50, 127), 5),
        ]
        strokes = strokes[: index % 3]
        rgb = render_wall((128, 128), strokes, seed=index)
        mask = (rasterize_strokes(strokes, (128, 128)) > 0.5) * np.uint8(255)
        kind = ("none", "single", "multi")[index % 3]
        for directory, pixels in {
            "set/images": rgb,
            "set/masks": mask,
            f"types/{kind}": rgb,
        }.items():
            (root / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / directory / f"{index}.png")
    return root


def make_small_recipe(size_px=64, **changes):
    phase = YoloPhase(mix={"a": 1}, images=4, size_px=(size_px,), batch=2, learning_rate=0.004)
    return YoloRecipe(
        sources={"a": YoloSource(folder="set", hold_out=("[78].png",))}, phases=(phase,), **changes
    )


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize(
    ("name", "thousands", "tolerance"),
    [
        ("yolov8n-seg", 3409, 0.0005),
        ("yolov8n-seg+protoc1", 3352, 0.0005),
        ("yolov8n-seg+protoc1-k1", 3336, 0.0005),
        ("yolov8n-seg+lcanet", 2113, 0.06),
        ("lca-yolo", 2045, 0.06),
    ],
)
def test_parameters_match_the_papers_tables_3_and_4(name, thousands, tolerance):
    count = sum(p.numel() for p in networks.build_network(name, classes=80).parameters())
    assert count / 1000 == pytest.approx(thousands, rel=tolerance)


def test_ultralytics_stays_offline_and_installs_nothing():
    from ultralytics import utils
    from ultralytics.utils.events import events

    assert not (utils.ONLINE or utils.AUTOINSTALL or events.enabled)
    assert "fissura-yolo-" in str(utils.SETTINGS_FILE)


def test_the_shipped_weights_come_from_the_committed_recipes():
    for name in ("lca-yolo", "yolov8n-seg", "yolov10-vit"):
        recipe = YoloRecipe.model_validate(
            WeightsRecord.read(SHIPPED_DIRECTORY / name, "finder").recipe
        )
        assert recipe == read_named_recipe(YoloRecipe, "shipped", RECIPE_DIRECTORY)
    vit = VitRecipe.model_validate(
        WeightsRecord.read(SHIPPED_DIRECTORY / "yolov10-vit", "typer").recipe
    )
    assert vit == read_named_recipe(VitRecipe, "shipped", RECIPE_DIRECTORY / "vit")
    directories = [source.folder for source in (*recipe.sources.values(), *vit.sources.values())]
    assert all(
        f.endswith("/train") and "deepcrack" not in f and "cfd" not in f for f in directories
    )


def test_the_papers_recipes():
    (phase,) = read_named_recipe(YoloRecipe, "lca-paper", RECIPE_DIRECTORY).phases
    rates = [phase.compute_learning_rate(epoch / 800) for epoch in (0, 3, 800)]
    assert rates == pytest.approx([0.001, 0.01, 0.0001], rel=0.01)
    assert read_named_recipe(YoloRecipe, "yolov10-paper", RECIPE_DIRECTORY).size_px == 640
    assert read_named_recipe(VitRecipe, "paper", RECIPE_DIRECTORY / "vit") == VitRecipe()


def test_augmented_masks_and_boxes_stay_on_their_cracks(walls):
    recipe = make_small_recipe(
        fine_masks=True, augmentation=YoloAugmentation(mosaic=0.5, turn=True, hsv=(0, 0, 0))
    )
    phase = recipe.phases[0].model_copy(update={"size_px": (128,), "batch": 24})
    batch = YoloBatchSampler(recipe, walls).make_batch(phase, 0, 0)
    assert len(batch["masks"]) > 12
    gray = torch.nn.functional.avg_pool2d(batch["img"].mean(1), 2)[batch["batch_idx"].long()]
    assert gray[batch["masks"] > 0.9].quantile(0.9) < 0.4
    for mask, box in zip(batch["masks"], batch["bboxes"] * 64, strict=True):
        cells = mask.nonzero().flip(1)
        assert (cells.amin(0) - (box[:2] - box[2:] / 2)).abs().max() <= 1
        assert (cells.amax(0) + 1 - (box[:2] + box[2:] / 2)).abs().max() <= 1


@pytest.mark.parametrize(("name", "validation_steps"), [("lca-yolo", [2]), ("yolov10n", [1, 2])])
def test_a_stopped_run_resumes_to_the_same_result(
    walls, tmp_path, monkeypatch, name, validation_steps
):
    def build_trainer(checkpoint, **changes):
        task = FinderTask(deepcopy(untrained), make_small_recipe(**changes), walls)
        return task, Trainer(task, tmp_path / checkpoint, name)

    monkeypatch.setattr(FinderTask, "checkpoint_steps", 1)
    monkeypatch.setattr(finder_task, "_MIN_VALIDATION_STEPS", validation_steps[0])
    untrained = networks.build_network(name)
    expected_task, expected = build_trainer("whole")
    next(steps := expected.run())
    shutil.copy(tmp_path / "whole", tmp_path / "stopped")
    task, resumed = build_trainer("stopped")
    assert list(resumed.run()) == pytest.approx(list(steps))
    torch.testing.assert_close(
        resumed.get_averaged_network().state_dict(), expected.get_averaged_network().state_dict()
    )
    with pytest.raises(FissuraError, match="other settings"):
        build_trainer("stopped", seed=1)

    assert task.history == [pytest.approx(row) for row in expected_task.history]
    assert [row["step"] for row in task.history] == validation_steps
    assert {"dev_box_loss", "dev_cls_loss", "dev_dfl_loss", "box_map50"} <= set(task.history[-1])
    # A step's loss is the sum of its terms, times the batch size of 2.
    terms = [task.history[0].get(f"{term}_loss", 0) for term in ("box", "cls", "dfl", "seg")]
    assert 2 * sum(terms) == pytest.approx(np.mean(resumed.losses[: validation_steps[0]]), rel=1e-4)


@pytest.mark.parametrize("directory", ["lca-yolo", "yolov10-vit"])
def test_shipped_weights_load_back_into_pytorch_and_agree_with_it(walls, directory):
    weights = WeightsRecord.read(SHIPPED_DIRECTORY / directory, "finder")
    network = networks.build_network(weights.network)
    assert export.load_initial_weights(network, SHIPPED_DIRECTORY / directory) > 0.999
    rgb = np.array(Image.open(walls / "set/images/1.png").resize((weights.size_px,) * 2))
    view = load_development_views(make_small_recipe(size_px=192), walls, 1)
    loss = build_loss(network, fine_masks=True)
    validation = validate_finder(network, loss, view, fine_masks=True)
    assert validation["box_map50"] == 1 and validation["dev_dfl_loss"] > 0
    with torch.no_grad():
        boxes, scores, *_ = export._FinderExportWrapper(network).eval()(torch.from_numpy(rgb[None]))
    best = max(
        YoloFinder(SHIPPED_DIRECTORY / directory)(rgb), key=lambda detection: detection.confidence
    )
    assert best.confidence == pytest.approx(scores.max().item(), abs=1e-3)
    assert best.box_xyxy == pytest.approx(
        boxes[scores.argmax()].clip(0, len(rgb)).tolist(), abs=0.1
    )


def test_score_boxes_prints_the_best_confidence_and_plots_the_curves(walls, tmp_path):
    scores = json.loads(run_command("score-boxes", walls / "set", "--plot", tmp_path / "p.png"))
    assert scores["images"] == 9 and scores["f1"] > 0.7 and 0 < scores["confidence"] < 1
    assert Image.open(tmp_path / "p.png").width > 600
    with pytest.raises(FissuraError, match=r"has no finder\.json"):
        run_command("score-boxes", walls / "set", "--model", tmp_path)


def test_fine_tuning_writes_a_model_that_inspect_runs(walls, tmp_path):
    (tmp_path / "r.toml").write_text(
        "fine_masks = true\n[[phases]]\nimages = 4\nbatch = 2\nsize_px = [320]\nlearning_rate=1e-5"
    )
    options = "--recipe", tmp_path / "r.toml", "--from", SHIPPED_DIRECTORY / "lca-yolo"
    run_command("train", "lca-yolo", walls / "set", "--out", tmp_path, *options)
    result = fissura.Inspector("lca-yolo", model=tmp_path)(walls / "set/images/1.png")
    assert result.model != WeightsRecord.read(SHIPPED_DIRECTORY / "lca-yolo", "finder").label
    assert sum(crack.length_px for crack in result.cracks) > 100
    assert b"fissura_yolo" not in (tmp_path / "finder.onnx").read_bytes()


def test_matching_layers_load_from_a_coco_checkpoint(tmp_path):
    coco, network = (
        networks.build_network("yolov8n-seg", classes=80),
        networks.build_network("lca-yolo"),
    )
    del coco.args
    torch.save({"model": coco.half()}, tmp_path / "coco.pt")
    assert 0.6 < export.load_initial_weights(network, tmp_path / "coco.pt") < 0.95
    assert torch.equal(network.model[21].cv2.conv.weight, coco.model[21].cv2.conv.weight.float())
    (tmp_path / "text.pt").write_text("not a checkpoint")
    for name in ("text.pt", "yolov8n-seg.pt"):
        with pytest.raises(FissuraError, match="checkpoint"):
            export.load_initial_weights(network, tmp_path / name)


TINY_VIT = {"backbone": "tiny", "pretrained": False, "depth": 1, "size_px": 32, "batch": 4}


def build_vit_trainer(walls, checkpoint, **settings):
    sources = {"a": {"folder": "set", "crops": 40}}
    recipe = VitRecipe(**TINY_VIT, epoch_images=8, sources=sources, **settings)
    torch.manual_seed(0)
    task = VitTask(Vit(recipe), recipe, *load_crops(recipe, walls))
    return task, Trainer(task, checkpoint, "")


def test_the_vit_stops_when_patience_runs_out_and_keeps_its_best_epoch(walls, tmp_path):
    task, trainer = build_vit_trainer(walls, tmp_path / "checkpoint", patience=2)
    losses, heads = iter([3, 1, 2, 1.5, 0]), []

    def validate_epoch():
        heads.append(task.network.head[1].weight.clone().cpu())
        return {"dev_loss": next(losses)}

    task._validate_epoch = validate_epoch
    assert len(list(trainer.run())) == 8
    _, resumed = build_vit_trainer(walls, tmp_path / "checkpoint", patience=2)
    assert resumed.remaining_steps == 0
    for network in (trainer.get_averaged_network(), resumed.get_averaged_network()):
        assert [torch.equal(head, network.head[1].weight) for head in heads] == [0, 1, 0, 0]


def test_a_vit_that_is_stopped_within_an_epoch_resumes_to_the_same_result(walls, tmp_path):
    settings = {"epochs": 3, "frozen": False, "anneal": True, "mask_loss": 1.0}
    expected_task, trainer = build_vit_trainer(walls, tmp_path / "whole", **settings)
    list(trainer.run())
    list(islice(build_vit_trainer(walls, tmp_path / "stopped", **settings)[1].run(), 3))
    task, trainer = build_vit_trainer(walls, tmp_path / "stopped", **settings)
    assert len(list(trainer.run())) == 4
    assert task.history == expected_task.history


def test_the_number_of_heads_is_a_setting():
    networks_by_heads = {heads: Vit(VitRecipe(**TINY_VIT, heads=heads)) for heads in (None, 8)}
    assert [vit.backbone.blocks[0].attn.num_heads for vit in networks_by_heads.values()] == [3, 8]
    networks_by_heads[8].load_state_dict(networks_by_heads[None].state_dict())
    assert networks_by_heads[8](torch.rand(2, 3, 32, 32))[0].shape == (2, 3)
    with pytest.raises(ValueError, match=r"heads is 5.*width of 192"):
        VitRecipe(**TINY_VIT, heads=5)


def test_class_directories_honor_exclude(walls):
    recipe = VitRecipe(**TINY_VIT, sources={"a": {"folder": "types", "exclude": ["[01].png"]}})
    assert sum(map(len, load_crops(recipe, walls))) == 7


def test_training_refuses_to_replace_a_model_without_its_checkpoint(walls, tmp_path):
    shutil.copytree(SHIPPED_DIRECTORY / "lca-yolo", tmp_path / "model")
    with pytest.raises(FissuraError, match="already holds a finder"):
        run_command("train", "lca-yolo", walls / "set", "--out", tmp_path / "model")


def test_score_types_refuses_to_overwrite_a_users_image(walls, tmp_path):
    (tmp_path / "photo.png").write_bytes(b"mine")
    with pytest.raises(FissuraError, match="not written over"):
        run_command("score-types", walls / "types", "--plot", tmp_path / "photo.png")
    assert (tmp_path / "photo.png").read_bytes() == b"mine"


def test_class_directories_train_a_vit_that_is_scored_and_plotted(walls, tmp_path):
    settings = (f"{key} = {json.dumps(value)}\n" for key, value in TINY_VIT.items())
    (tmp_path / "r.toml").write_text("".join(settings) + "epochs = 2")
    (tmp_path / "typer-training.png").write_bytes(b"mine")
    run_command("train-vit", walls / "types", "--out", tmp_path, "--recipe", tmp_path / "r.toml")
    output = run_command(
        "score-types", walls / "types", "--model", tmp_path, "--plot", tmp_path / "p.png"
    )
    scores = {line["method"]: line for line in map(json.loads, output.splitlines())}
    assert list(scores) == ["ViT alone", "yolov10-vit", "default"]
    assert scores["default"]["confusion"] == [[3, 0, 0], [0, 3, 0], [0, 0, 3]]
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "p.png",
        "typer-training.png",
        "typer-training.kept-1.png",
    }

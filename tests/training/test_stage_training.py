"""Training the deblurrer, the screen and SAM's decoder, at a small size."""

import shutil

import numpy as np
import pytest
import torch
from helpers.review import create_tiny_sam
from PIL import Image
from typer.testing import CliRunner

import fissura
from fissura.cli.main import app
from fissura.models.weights import UAV_SAM_DIRECTORY, WeightsRecord
from fissura.stages.find.sam import Sam
from fissura.stages.restore.deblur import DeblurStage, append_wiener_guide
from fissura.stages.restore.motion_blur import estimate_motion_blur
from fissura.stages.screen import ScreenStage
from fissura.synthetic.conditions import apply_motion_blur
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall
from fissura.training.data.augmentation import PAPER_AUGMENTATIONS
from fissura.training.export import onnx_files
from fissura.training.networks.classifiers import build_classifier
from fissura.training.networks.mprnet import Mprnet
from fissura.training.recipe import DeblurrerConfig, Recipe, ScreenConfig, read_recipe
from fissura.training.trainer import to_image_tensor

rng = np.random.default_rng
WALL = render_wall((256, 256), [sample_crack_path(rng(0), (0, 40), (255, 200), 3)])
SHIPPED = {"deblurrer": "deblurrer", "screen": "screen", "decoder": "sam"}


def run_training(tmp_path, recipe, *arguments):
    (tmp_path / "r.toml").write_text(f'name = "small"\n{recipe}')
    command = ["train", *arguments, "--recipe", tmp_path / "r.toml", "--out", tmp_path / "model"]
    return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).output


@pytest.mark.parametrize(("role", "name"), SHIPPED.items())
def test_the_shipped_weights_come_from_the_committed_recipes(role, name):
    recipe = Recipe.model_validate(WeightsRecord.read(UAV_SAM_DIRECTORY, role).recipe)
    assert recipe == read_recipe(name)
    directories = [source.folder for source in recipe.sources]
    assert all(
        f.endswith("/train") and "deepcrack" not in f and "cfd" not in f for f in directories
    )


def test_the_shipped_weights_are_small_and_hold_no_pickle():
    files = [file for file in UAV_SAM_DIRECTORY.parent.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".onnx", ".safetensors"}
    assert sum(file.stat().st_size for file in files) < 25e6


@torch.no_grad()
def test_the_shipped_networks_load_back_into_pytorch_and_agree_with_it():
    mprnet, cnn = Mprnet(DeblurrerConfig()).eval(), build_classifier(ScreenConfig()).eval()
    for network, role in [(mprnet, "deblurrer"), (cnn, "screen")]:
        weights = onnx_files.read_weights(
            WeightsRecord.read(UAV_SAM_DIRECTORY, role).get_verified_path()
        )
        assert onnx_files.copy_matching_weights(network, weights, UAV_SAM_DIRECTORY) > 0.999
    blurred = apply_motion_blur(rng(0), WALL, 9)
    restored = mprnet(
        to_image_tensor([append_wiener_guide(blurred, estimate_motion_blur(blurred))])
    )[-1][0]
    assert (
        np.abs(255 * restored.permute(1, 2, 0).clip(0, 1).numpy() - DeblurStage()(blurred)).max()
        < 0.6
    )
    tile = WALL[:224, :224]
    half_turn, transposed = np.rot90(tile, 2), tile.swapaxes(0, 1)
    logits = cnn(to_image_tensor([tile, half_turn, transposed, np.rot90(transposed, 2)]))
    mean_logits = (logits[0] + logits[1].rot90(2) + logits[2].T + logits[3].rot90(2).T) / 4
    assert ScreenStage()(tile) == pytest.approx(mean_logits.sigmoid().numpy(), abs=1e-3)


def test_every_part_of_mprnet_contributes_to_its_last_output():
    """With the first two outputs unsupervised, a dead gate or fusion would get no gradient."""
    torch.manual_seed(0)
    network = Mprnet(DeblurrerConfig(width=8, growth=4, fold=1, guided=False))
    for layer in network.get_output_layers():
        layer.reset_parameters()
    outputs = network(torch.rand(2, 6, 32, 48))
    assert [output.shape for output in outputs] == [(2, 3, 32, 48)] * 3
    outputs[-1].square().sum().backward()
    assert not [name for name, p in network.named_parameters() if p.ndim == 4 and not p.grad.any()]


def test_the_baselines_have_the_papers_head():
    network = build_classifier(ScreenConfig(network="mobilenetv2", pretrained=False))
    trainable_shapes = [
        tuple(p.shape) for p in network.parameters() if p.requires_grad and p.ndim == 2
    ]
    assert trainable_shapes == [(64, 1280 * 7 * 7), (4, 64), (1, 4)]
    assert network(torch.rand(2, 3, 224, 224)).shape == (2, 1, 1)


def test_the_papers_augmentation_stays_in_its_ranges():
    gray, augmentation = np.full((16, 16, 3), 100, np.uint8), PAPER_AUGMENTATIONS["classifier"]
    draws = [
        (augmentation.sample_rotation(r), augmentation.apply_color_jitter(r, gray).mean())
        for r in map(rng, range(200))
    ]
    assert np.degrees(np.percentile(draws, [0, 100], axis=0)[:, 0]) == pytest.approx(
        [-45, 45], abs=2
    )
    assert np.percentile(draws, [0, 100], axis=0)[:, 1] == pytest.approx([80, 120], abs=2)


def test_a_deblurrer_trains_on_unlabelled_photos(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(WALL).save(tmp_path / "photos/a.png")
    phase = "[[phases]]\nsteps = 2\ncrop_px = [64]\nbatch_px = 8192"
    run_training(tmp_path, f"[deblurrer]\nwidth = 8\ngrowth = 0\n{phase}", tmp_path / "photos")
    stages = fissura.Stages(restore="deblur", screen=True, model=tmp_path / "model")
    trained, shipped = DeblurStage(tmp_path / "model").label, ScreenStage().label
    assert trained != DeblurStage().label
    assert fissura.Inspector(stages)(apply_motion_blur(rng(0), WALL)).model.startswith(
        f"{trained}, {shipped}"
    )


def test_a_screen_trains_on_class_directories_and_masks_together(data, tmp_path):
    shutil.copytree(data / "drawn/images", tmp_path / "set/train/crack")
    shutil.copytree(data / "clean", tmp_path / "set/train/none")
    shutil.copytree(data / "yolo/images", tmp_path / "set/val/crack")
    phase = "[[phases]]\nsteps = 150\ncrop_px = [64]\nbatch_px = 32768\naugmentation = 'classifier'"
    output = run_training(tmp_path, f"[screen]\n{phase}", tmp_path / "set", data / "drawn")
    assert "right on 1 of 1 held-out images" in output
    # After so short a run, the odd square of sound wall is an alarm on some processors.
    squares = ScreenStage(tmp_path / "model")._predict_squares
    assert (squares(WALL[:224, :224]) > 0.9).sum() >= 5
    assert (squares(render_wall((224, 224), [], seed=3)) < 0.5).mean() > 0.8


@pytest.mark.parametrize("loss", ["weighted-bce", "focal-dice"])
def test_only_sams_decoder_is_tuned_and_each_view_is_encoded_once(
    data, tmp_path, monkeypatch, loss
):
    create_tiny_sam(tmp_path / "sam")
    encode, views = Sam.encode_image, []
    monkeypatch.setattr(Sam, "encode_image", lambda *given: views.append(given) or encode(*given))
    table = f"[decoder]\nweights = '{tmp_path / 'sam'}'\nviews = 2\nloss = '{loss}'"
    for _ in range(2):
        phase = "[[phases]]\nsteps = 8\nstairs = 2\nlearning_rate = 0.05\nbatch_px = 1"
        run_training(tmp_path, f"{table}\n{phase}", data / "drawn")
    assert len(views) == 2
    original = Sam(tmp_path / "sam")
    view, tuned = original.encode_image(WALL), original.load_tuned_decoder(tmp_path / "model")
    scores = [model.predict_masks(view, inside_xy=[[9, 9]])[0].score for model in (original, tuned)]
    assert scores[0] != scores[1]
    with pytest.raises(fissura.FissuraError, match="tuned for another SAM"):
        fissura.Inspector(fissura.Stages(find="sam", sam={"weights": tmp_path / "sam"}))

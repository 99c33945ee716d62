import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fissura
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

FIXED_COLUMNS = {
    *("source", "crack_id", "type", "confidence", "length_px", "width_mean_px", "width_max_px"),
    *("length_mm", "width_mean_mm", "width_max_mm"),
}


@pytest.fixture(scope="module")
def cracked():
    stroke = sample_crack_path(np.random.default_rng(0), (20, 60), (380, 110), 3)
    return Image.fromarray(render_wall((300, 400), [stroke]))


@pytest.fixture
def photos(tmp_path, cracked):
    directory = tmp_path / "photos"
    (directory / "橋 2").mkdir(parents=True)
    cracked.save(directory / "a.JPG", quality=92)
    Image.fromarray(render_wall((300, 400), [])).save(directory / "橋 2" / "a.png")
    return directory


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_masks(survey_directory):
    paths = (survey_directory / "masks").rglob("*.png")
    return {
        p.relative_to(survey_directory / "masks").as_posix(): np.asarray(Image.open(p))
        for p in paths
    }


def test_inspect_writes_the_fixed_names(cli, photos, tmp_path):
    process = cli("inspect", photos, "--out", tmp_path / "s", "--mm-per-px", 0.5)
    assert "1 crack in 1 of 2 photos" in process.stdout
    (row,) = read_csv_rows(tmp_path / "s" / "cracks.csv")
    assert set(row) >= FIXED_COLUMNS
    assert (row["source"], row["type"]) == ("a.JPG", "single")
    assert float(row["width_mean_mm"]) == pytest.approx(1.5, abs=0.2)
    written = {name: (mask.shape, mask.any()) for name, mask in read_masks(tmp_path / "s").items()}
    assert written == {"a.png": ((300, 400), True), "橋 2/a.png": ((300, 400), False)}
    assert "a.JPG" in (tmp_path / "s" / "report.html").read_text(encoding="utf-8")


def test_bad_files_are_named_and_the_rest_are_inspected(cli, photos, tmp_path):
    jpeg_bytes = (photos / "a.JPG").read_bytes()
    (photos / "cut.jpg").write_bytes(jpeg_bytes[: len(jpeg_bytes) // 2])
    (photos / "empty.png").touch()
    (photos / "._a.JPG").write_bytes(b"litter")
    process = cli("inspect", photos, tmp_path / "gone.jpg", "--out", tmp_path / "s", status=1)
    assert all(
        f"Cannot inspect {n}: " in process.stderr for n in ("cut.jpg", "empty.png", "gone.jpg")
    )
    assert "._a" not in process.stderr
    assert set(read_masks(tmp_path / "s")) == {"a.png", "橋 2/a.png"}


def test_a_second_run_inside_the_input_changes_nothing(cli, photos):
    before = (photos / "a.JPG").read_bytes()
    cli("inspect", photos, "--out", photos / "survey")
    first = read_csv_rows(photos / "survey" / "cracks.csv")
    cli("inspect", photos, "--out", photos / "survey")
    assert read_csv_rows(photos / "survey" / "cracks.csv") == first
    assert len(read_masks(photos / "survey")) == 2
    assert (photos / "a.JPG").read_bytes() == before


def test_a_survey_stores_its_sensitivity_and_inspects_again_when_it_changes(cli, photos, tmp_path):
    def inspect_with(*options):
        cli("inspect", photos, "--out", tmp_path / "s", *options)
        with fissura.Survey.open(tmp_path / "s") as survey:
            return survey.photo_ids(), {result.model for result in survey.inspections()}

    sensitive_ids, (label,) = inspect_with("--sensitivity", 0.8)
    assert label.endswith(", sensitivity 0.8")
    assert inspect_with("--sensitivity", 0.8)[0] == sensitive_ids
    default_ids, labels = inspect_with()
    assert labels == {label.removesuffix(", sensitivity 0.8")}
    assert set(default_ids).isdisjoint(sensitive_ids)


def test_rotated_and_sixteen_bit_files_give_the_upright_mask(cli, cracked, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    cracked.save(tmp_path / "plain.png")
    cracked.transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "turned.jpg", exif=exif, quality=95
    )
    Image.fromarray(np.asarray(cracked.convert("L"), np.uint16) * 16).save(tmp_path / "deep.tif")
    cli("inspect", tmp_path, "--out", tmp_path / "s")
    masks_by_name = read_masks(tmp_path / "s")
    plain = masks_by_name.pop("plain.png")
    assert len(masks_by_name) == 2
    assert all((mask & plain).sum() > 0.7 * (mask | plain).sum() for mask in masks_by_name.values())


def test_a_csv_gives_each_photo_its_scale_and_element(cli, photos, tmp_path):
    Image.open(photos / "a.JPG").save(photos / "b.jpg", quality=98)
    photo_csv = tmp_path / "photos.csv"
    photo_csv.write_text("source;mm_per_px;element\nb.jpg;0,05;Pier 2\n", encoding="utf-8-sig")
    options = ["--photo-csv", photo_csv, "--two-points", 0, 0, 100, 0, 50]
    cli("inspect", photos, "--out", tmp_path / "s", "--standard", "aashto-reinforced", *options)
    a, b = sorted(read_csv_rows(tmp_path / "s" / "cracks.csv"), key=lambda row: row["source"])
    assert float(a["length_mm"]) == pytest.approx(10 * float(b["length_mm"]), rel=0.01)
    assert (a["grade"][:3], b["grade"][:3], b["element"]) == ("CS3", "CS1", "Pier 2")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mm-per-px", "0"], "--mm-per-px is"),
        (["--mm-per-px", "nan"], "--mm-per-px is"),
        (["--mm-per-px", "1", "--distance-m", "2"], "--mm-per-px and --distance-m contradict"),
        (["--scale-error", "3"], "--scale-error is 3"),
        (["--two-points", "0", "0", "90", "0", "0"], "the length in --two-points is 0"),
        (["--camera", "brownie"], "no camera preset 'brownie'.*--focal-px or --focal-35mm"),
        (["--sensitivity", "70"], "sensitivity is 70.0; expected a number between 0 and 1"),
        (["--pipeline", "nonesuch"], "nonesuch"),
        (["--standard", "nonesuch"], "nonesuch"),
        (["--photo-csv", "nonesuch.csv"], "nonesuch"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(cli, photos, tmp_path, options, cause):
    assert re.search(cause, cli("inspect", photos, "-o", tmp_path / "s", *options, status=2).stderr)
    assert not (tmp_path / "s").exists()


def test_the_demo_finds_the_cracks_that_it_rendered(cli, tmp_path):
    cli("demo", "--out", tmp_path)
    sources = [row["source"] for row in read_csv_rows(tmp_path / "cracks.csv")]
    assert sorted(sources) == [
        *["abutment-left.jpg"] * 3,
        *["pier-1-north.jpg"] * 2,
        *["pier-1-south.jpg"] * 2,
    ]


def test_evaluate_agrees_with_the_reference_scorer(cli, shared, tmp_path):
    directory, clean = shared / "data/masks/uav75/val", tmp_path / "stonework"
    clean.mkdir()
    for path in sorted((shared / "data/clean/stonework/train").iterdir())[::4]:
        shutil.copy(path, clean)
    our_scores = map(
        json.loads, cli("evaluate", directory, "--crack-free", clean).stdout.splitlines()
    )
    for scores, images, truth in zip(
        our_scores, [directory / "images", clean], [[directory / "masks"], []], strict=True
    ):
        survey_directory = tmp_path / f"{images.name}-survey"
        cli("inspect", images, "--out", survey_directory)
        command = [sys.executable, shared / "tools/score.py", survey_directory / "masks"]
        reference = json.loads(subprocess.check_output([*command, *truth]))
        assert {name: scores[name] for name in reference} == reference


def test_help_and_import_load_nothing_heavy():
    code = "import sys, fissura.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "cv2", "onnxruntime", "PIL", "pydantic", "rich", "jinja2"}


def test_inspect_loads_no_science_library_and_sets_up_no_telemetry(photos, tmp_path):
    """With its telemetry on, ONNX Runtime keeps a device id and an upload queue under HOME."""
    home = tmp_path / "home"
    home.mkdir()
    names = "PATH", "SYSTEMROOT", "PYTHONPATH", "PYTHONPYCACHEPREFIX"
    environment = {name: os.environ[name] for name in names if name in os.environ}
    environment |= {"HOME": str(home), "PYTHONPROFILEIMPORTTIME": "1"}
    command = [sys.executable, "-m", "fissura", "inspect", photos, "--out", tmp_path / "s"]
    imports = subprocess.run(command, env=environment, check=True, capture_output=True).stderr
    assert b"onnxruntime" in imports
    assert not re.findall(rb"\| +(?:scipy|skimage|reportlab|ezdxf|torch)\b", imports)
    assert list(home.iterdir()) == []

"""Fissura's speed and memory, each as a ratio to a baseline timed in the same run.

    pip install ".[bench]"
    python benchmarks/speed.py DATA [frames] [command] [join] [crowded] [memory] [help]

DATA is the directory described in docs/training.md. Run it on an otherwise idle Linux machine.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np

import fissura
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

FISSURA = [sys.executable, "-m", "fissura"]


def time_interleaved(runners: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each runner, taking turns, after one round to warm up."""
    times = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def apply_to_all(function: Callable, inputs: Iterable) -> None:
    for item in inputs:
        function(item)


def run_quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def describe_processor() -> str:
    """Return the processor's name, the number of usable cores and the vector extensions."""
    fields = dict(re.findall(r"^(\w[\w ]*\w)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    flags = {"avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8"}
    flags &= set(fields.get("flags", "").split())
    return (
        f"{fields.get('model name')} (family {fields.get('cpu family')}, model "
        f"{fields.get('model')}), {len(os.sched_getaffinity(0))} cores, {' '.join(sorted(flags))}"
    )


def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry, for which it falls back on a silent stub."""
    sys.modules["openvino_telemetry"] = None
    import openvino

    return openvino


def load_yolo_runtimes(scratch: Path, size: int = 448) -> dict[str, Callable]:
    """Untrained YOLOv8n-seg finds nothing, so it is spared the cost of making masks."""
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_VERBOSE="false",
        YOLO_CONFIG_DIR=str(scratch),
    )
    import_openvino()
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    (scratch / "yolov8n-seg.yaml").write_text(read_one_class_config())
    YOLO(scratch / "yolov8n-seg.yaml").save(scratch / "yolo.pt")
    # PyTorch is left out: it takes nearly twice as long as either.
    files = {
        name: YOLO(scratch / "yolo.pt").export(format=name.lower(), imgsz=size, device="cpu")
        for name in ("ONNX", "OpenVINO")
    }
    return {
        f"YOLOv8n-seg, {name}": partial(YOLO(file, task="segment"), imgsz=size, device="cpu")
        for name, file in files.items()
    }


def read_one_class_config() -> str:
    from ultralytics.utils import ROOT

    return (ROOT / "cfg/models/v8/yolov8-seg.yaml").read_text().replace("nc: 80", "nc: 1")


def time_frames(data: Path, scratch: Path) -> None:
    paths = sorted((data / "masks/facades/test/images").glob("*.jpg"))
    images = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths]
    inspector = fissura.Inspector()
    runners = {"Fissura": inspector, **load_yolo_runtimes(scratch)}
    seconds = time_interleaved(
        {name: partial(apply_to_all, run, images) for name, run in runners.items()}, 3
    )
    cracks = sum(len(inspector(image).cracks) for image in images)
    print(f"{len(images)} images of 448 px, in which Fissura measures {cracks} cracks")
    for name, value in seconds.items():
        print(f"  {name}: {1000 * value / len(images):.1f} ms, {value / seconds['Fissura']:.2f}x")


def run_inspect(arguments: list[Path | str], scratch: Path) -> None:
    run_quietly(*FISSURA, "inspect", *arguments, "--out", tempfile.mkdtemp(dir=scratch))


def time_command(data: Path, scratch: Path) -> None:
    directory = data / "masks/bridges/test/images"
    paths = sorted(directory.glob("*.jpg"))
    runners = {
        "inspect": partial(run_inspect, [directory], scratch),
        "decode": partial(apply_to_all, cv2.imread, paths),
    }
    command_s, decode_s = time_interleaved(runners, 3).values()
    print(f"{len(paths)} bridge photos: {command_s:.2f} s, cv2.imread {decode_s:.2f} s", end=", ")
    print(f"{command_s / decode_s:.1f}x")


def time_join(data: Path, scratch: Path) -> None:
    """`crack500` has one crop of each photo, so no two overlap."""
    directory = Path(tempfile.mkdtemp(dir=scratch))
    for path in sorted((data / "masks/crack500/train/images").glob("*.jpg"))[:60]:
        shutil.copy(path, directory)
    runners = {
        "plain": partial(run_inspect, [directory], scratch),
        "join": partial(run_inspect, [directory, "--join"], scratch),
    }
    plain_s, join_s = time_interleaved(runners, 2).values()
    print(f"60 unrelated photos: --join {join_s:.1f} s, plain {plain_s:.1f} s", end=", ")
    print(f"{join_s / plain_s:.1f}x")


def time_crowded_wall(_data: Path, scratch: Path) -> None:
    """A rendered wall with 50 cracks, and ten copies of it in one photo."""
    rng = np.random.default_rng(0)
    strokes = []
    for middle_xy in 200 * np.array(list(np.ndindex(10, 5))) + 100:
        angle = rng.uniform(0, np.pi)
        half_xy = 70 * np.array([np.cos(angle), np.sin(angle)])
        width_px = rng.uniform(1.5, 4)
        strokes.append(sample_crack_path(rng, middle_xy - half_xy, middle_xy + half_xy, width_px))
    wall, inspector = render_wall((1000, 2000), strokes), fissura.Inspector()
    for rgb in wall, np.tile(wall, (5, 2, 1)):
        cv2.imwrite(file := scratch / "crowded.jpg", rgb[..., ::-1])
        runners = {"a": partial(inspector, rgb), "b": partial(run_inspect, [file], scratch)}
        warm, command_s = time_interleaved(runners, 3).values()
        print(f"{len(inspector(rgb).cracks)} cracks in {rgb.size / 3e6:.0f} MP", end=": ")
        print(f"a warm Inspector {1000 * warm:.0f} ms, the whole command {command_s:.2f} s")


def measure_peak_megabytes(photos: list[Path], scratch: Path) -> float:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    for index, photo in enumerate(photos):
        (directory / f"{index}.jpg").write_bytes(photo.read_bytes())
    # A child's peak starts at its parent's, so a small process stands between.
    report = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    arguments = [
        sys.executable,
        "-c",
        report,
        *FISSURA,
        "inspect",
        directory,
        "--out",
        directory / "out",
    ]
    output = subprocess.check_output(arguments, stderr=subprocess.DEVNULL)
    return int(output.split()[-1]) / 1024


def measure_memory(data: Path, scratch: Path) -> None:
    photos = sorted((data / "masks/bridges").glob("*/images/*.jpg"))
    largest = max(photos, key=lambda path: cv2.imread(str(path)).size)
    for name, selected in {
        "one photo of 24 MP": [largest],
        "30 bridge photos": photos[:30],
        "300 bridge photos": photos[:30] * 10,
    }.items():
        print(f"Peak memory, {name}: {measure_peak_megabytes(selected, scratch):.0f} MB")


def time_help(_data: Path, _scratch: Path) -> None:
    commands = {"help": [*FISSURA, "--help"], "typer": [sys.executable, "-c", "import typer"]}
    ours, typer = time_interleaved(
        {name: partial(run_quietly, *c) for name, c in commands.items()}, 15
    ).values()
    print(f"--help: {1000 * ours:.0f} ms, import typer {1000 * typer:.0f} ms, {ours / typer:.2f}x")


if __name__ == "__main__":
    parts = {"help": time_help, "command": time_command, "memory": measure_memory}
    parts |= {"join": time_join, "crowded": time_crowded_wall, "frames": time_frames}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    print(describe_processor())
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[2:] or parts:
            parts[part](Path(sys.argv[1]), Path(temporary))

"""How the time to write each output grows from 100 to 1,000 photos. Linear growth gives 10.

Peak memory is that of the process so far, so give one format to measure it.

python benchmarks/exports.py [FORMAT ...]
python benchmarks/exports.py rewrite    # the outputs after one edit, at 5,000 photos
"""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fissura.geometry.polyline import compute_length
from fissura.report import write_outputs
from fissura.report.export import FORMATS, export
from fissura.report.outputs import ReportCache
from fissura.results import Branch, Crack, Inspection, Scale
from fissura.survey.edits import Editor
from fissura.survey.store import Survey, encode_inspection

SIZES = (100, 1000)
MM_PER_PX = 0.2


def make_crack(crack_id: int) -> Crack:
    xs = np.arange(20.0, 300, 2.5)
    points = np.column_stack([xs, 80 * crack_id + 15 * np.sin(xs / 30)])
    widths = np.linspace(1, 4 * crack_id, len(xs))
    sizes = {
        "length": compute_length(points),
        "width_mean": widths.mean(),
        "width_max": widths.max(),
    }
    return Crack(
        crack_id=crack_id,
        type="single",
        confidence=0.9,
        branches=(Branch(points, widths, widths, widths * MM_PER_PX),),
        branch_count=0,
        orientation_deg=0.0,
        width_kind="measured",
        **{f"{name}_px": value for name, value in sizes.items()},
        **{f"{name}_mm": value * MM_PER_PX for name, value in sizes.items()},
    )


def build_survey(directory: Path, photo_count: int) -> Path:
    """Small photos, so that the cost of each image does not hide a cost that grows."""
    bare = Inspection(
        "", (240, 320), (make_crack(2), make_crack(1)), scale=Scale(MM_PER_PX), gps=(51.5, 0)
    )
    encoded = encode_inspection(replace(bare, image=np.dstack([170 - bare.mask() // 2] * 3)))
    with Survey.create(directory) as survey, survey.transaction():
        survey.update_details(standard="aashto-reinforced")
        for index in range(photo_count):
            survey.add_inspection(
                replace(encoded, inspection=replace(bare, source=f"{index:04}.jpg"))
            )
    return directory


def write_survey_outputs(directory: Path) -> None:
    with Survey.open(directory) as survey:
        write_outputs(survey)


def measure_cpu_seconds(write: Callable[[Path], object], directory: Path) -> tuple[float, float]:
    """Return the CPU seconds of `write`, and the peak memory after it, in MB on Linux."""
    start = time.process_time()
    write(directory)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_rewrite(photo_count: int = 5000) -> None:
    """Print the time to bring the outputs up to date after one edit."""
    with (
        TemporaryDirectory() as scratch,
        Survey.open(build_survey(Path(scratch), photo_count)) as survey,
    ):
        cache = ReportCache()
        write_outputs(survey, cache=cache)
        for photo_id in survey.photo_ids()[:3]:
            Editor(survey, photo_id).reject(1)
            start_s, start_cpu_s = time.perf_counter(), time.process_time()
            write_outputs(survey, cache=cache)
            wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
            print(f"{photo_count:,} photos, after one edit: {wall_s:.2f} s, {cpu_s:.2f} CPU s")


def main() -> None:
    if sys.argv[1:] == ["rewrite"]:
        measure_rewrite()
        return
    writers = {"inspect": write_survey_outputs} | {
        name: partial(export, formats=name) for name in FORMATS
    }
    print(f"| Output | {SIZES[0]} photos, CPU s | {SIZES[1]:,} photos, CPU s | Ratio | MB |")
    print("|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        warm_up, *surveys = (build_survey(Path(scratch, str(size)), size) for size in (1, *SIZES))
        for name in sys.argv[1:] or writers:
            writers[name](warm_up)
            small_s, small_mb = measure_cpu_seconds(writers[name], surveys[0])
            large_s, large_mb = measure_cpu_seconds(writers[name], surveys[1])
            times = f"{small_s:.2f} | {large_s:.2f} | {large_s / small_s:.1f}"
            print(f"| {name} | {times} | {small_mb:.0f}, {large_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()

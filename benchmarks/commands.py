"""The wall time and the CPU time of every command, on a few photos and on ten times as many.

    python benchmarks/commands.py DATA [COUNT]

COUNT is the smaller number, by default 30. The photos are `deepcrack`'s training split, on which
nothing was tuned. Run it on an idle Linux machine.
"""

import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from speed import FISSURA, describe_processor, run_quietly

LIBRARY = "import fissura; fissura.inspect_files('site/images', 'library', mm_per_px=0.2)"
SCALING_COMMANDS = {
    "inspect": "inspect site/images --out survey --mm-per-px 0.2 --standard aashto-reinforced",
    "inspect, all done already": "inspect site/images --out survey",
    "inspect_files": [sys.executable, "-c", LIBRARY],
    "inspect --join": "inspect site/images --out joined --join",
    "export pdf": "export survey --format pdf",
    "export xlsx,dxf": "export survey --format xlsx,dxf",
    "export docx": "export survey --format docx",
    "compare": "compare library survey",
    "register": "register library survey --out register --date 2025-01-01 --date 2026-01-01",
    "restore": "restore site/images --out restored",
    "evaluate": "evaluate site",
    "evaluate-screen": "evaluate-screen site",
    "train --check": "train site --check",
}
FIXED_COMMANDS = {
    "demo": "demo",
    "marker": "marker --out marker.pdf",
    "plan": "plan --width-m 6 --height-m 2 --out wall.toml",
    "fly --simulate": "fly --simulate --out flight",
}


def time_command(command: str | list[str]) -> str:
    start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
    run_quietly(*([*FISSURA, *command.split()] if isinstance(command, str) else command))
    return f"{time.perf_counter() - start_s:.1f} s, CPU {sum(os.times()[2:4]) - start_cpu_s:.1f} s"


def time_commands_on_site(source: Path, photo_count: int, commands: dict) -> None:
    print(f"{photo_count} photos")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for part in ("images", "masks"):
            Path("site", part).mkdir(parents=True)
            for path in sorted((source / part).iterdir())[:photo_count]:
                shutil.copy(path, Path("site", part))
        for name, command in commands.items():
            print(f"  {name}: {time_command(command)}", flush=True)


def main(data: Path, photo_count: int) -> None:
    source = data.resolve() / "masks/deepcrack/train"
    print(describe_processor())
    print(f"Starting Python with OpenCV: {time_command([sys.executable, '-c', 'import cv2'])}")
    time_commands_on_site(source, photo_count, SCALING_COMMANDS | FIXED_COMMANDS)
    time_commands_on_site(source, 10 * photo_count, SCALING_COMMANDS)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 30)

"""The time until an edit shows in Chromium, on a photo and on a map with 2,000 cracks.

    python benchmarks/edits.py [SURVEY]

Wall time runs from the request to the next drawn frame, and needs an idle machine. The server's CPU
time does not. The map repeats a crack of a rendered wall and has no pixels, so the edits that read
pixels are timed on the photo only. With SURVEY, two photos of a copy of that survey are edited.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright
from review import PRESS_KEY_SCRIPT, TOKEN, VIEWPORT, run_server

REPEAT_COUNT = 3
CRACK_COUNT = 2000
GRID_COLUMNS, CELL_PX = 50, 500
#: Stores an edit or, without `action`, opens a photo. Gives milliseconds, or null if refused.
EDIT_SCRIPT = """async ([photoId, action, fields]) => {
    const {bindTarget, saveEdit} = await import("/static/edits.js");
    const {loadPhoto} = await import("/static/api.js");
    const start = performance.now();
    try {
        await (action ? saveEdit(bindTarget(), action, fields) : loadPhoto(photoId));
    } catch (error) {
        if (error.status === 400) return null;
        throw error;
    }
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""
FIRST_CRACK_SCRIPT = "async () => (await import('/static/state.js')).state.photo.cracks[0]"


def build_survey(directory: Path) -> None:
    """Store a rendered photo, and a map that has a grid of copies of one of its cracks."""
    import fissura
    from fissura.survey.store import Survey, encode_inspection
    from fissura.synthetic.demo import write_walls

    path, _ = next(write_walls(directory.with_name("photos")))
    photo = fissura.inspect(path, mm_per_px=0.2)
    crack = min(photo.cracks, key=lambda crack: abs(crack.length_px - CELL_PX))
    copies = []
    for index in range(CRACK_COUNT):
        offset_xy = np.array(divmod(index, GRID_COLUMNS)[::-1]) * CELL_PX - crack.box_xyxy[:2]
        branches = tuple(replace(b, points_xy=b.points_xy + offset_xy) for b in crack.branches)
        point_xy = tuple((crack.width_max_xy + offset_xy).tolist())
        copies.append(replace(crack, crack_id=index + 1, branches=branches, width_max_xy=point_xy))
    size_hw = (CRACK_COUNT // GRID_COLUMNS + 3) * CELL_PX, (GRID_COLUMNS + 3) * CELL_PX
    wall_map = fissura.Inspection("map", size_hw, tuple(copies), scale=photo.scale, kind="map")
    with Survey.create(directory) as survey:
        survey.update_details(standard="aashto-reinforced")
        for inspection in (photo, wall_map):
            survey.add_inspection(encode_inspection(inspection))


def list_edits(crack: dict) -> dict[str, dict]:
    """Return the fields of each action that is timed, for a crack as the API gives it."""
    (x, y), target = crack["focus_xy"], {"crack_id": crack["crack_id"]}
    outline_xy = [(max(x - 50, 0), max(y - 50, 0)), (x + 1, max(y - 50, 0)), (x + 1, y + 1)]
    ends_xy = [crack["lines"][0][1][:2], crack["lines"][-1][1][-2:]]
    return {
        "reject": target,
        "confirm_width": target,
        "exclude_stretch": target,
        "gauge": target | {"mm": 1.4, "governs": True},
        "override_grade": target | {"grade": "CS4", "reason": "shear"},
        "set_caliper": target | {"points_xy": [(x, y)]},
        "split": target | {"at_xy": (x, y)},
        "add": {"points_xy": ends_xy},
        "ignore_region": {"outline_xy": outline_xy},
        "set_mm_per_px": {"mm_per_px": 0.3},
        "check": {},
    }


def time_edits(page: Page, server: psutil.Process, photo_id: int) -> dict[str, list[float]]:
    """Return the median wall and server CPU milliseconds of each edit that the server accepts."""
    times_ms = defaultdict(list)

    def time_edit(name: str, action: str, fields: dict) -> bool:
        start_s = sum(server.cpu_times()[:2])
        if (wall_ms := page.evaluate(EDIT_SCRIPT, [photo_id, action, fields])) is not None:
            times_ms[name].append((wall_ms, 1000 * (sum(server.cpu_times()[:2]) - start_s)))
        return wall_ms is not None

    time_edit("open", "", {})
    for action, fields in list_edits(page.evaluate(FIRST_CRACK_SCRIPT)).items():
        for _ in range(REPEAT_COUNT):
            if time_edit(action, action, fields):
                changes_all = action in ("set_mm_per_px", "check")
                time_edit(f"undo {action}" if changes_all else "undo", "undo", {})
    return {name: list(map(median, zip(*rows, strict=True))) for name, rows in times_ms.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        directory = Path(temporary_directory, "survey")
        if sys.argv[1:]:
            shutil.copytree(sys.argv[1], directory)
        else:
            build_survey(directory)
        with run_server(directory) as (url, process):
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport=VIEWPORT)
            page.add_init_script("localStorage.setItem('fissura-reviewer', 'A. Ng')")
            page.goto(f"{url}?token={TOKEN}")
            page.evaluate(PRESS_KEY_SCRIPT, "")
            # The app has opened the first of these, so it comes last.
            for row in page.request.get(f"{url}api/photos?limit=2").json()[::-1]:
                times_ms = time_edits(page, psutil.Process(process.pid), row["photo_id"])
                print(f"\n| {row['source']}, {row['cracks']:,} cracks | Wall ms | Server CPU ms |")
                print("|---|---|---|")
                for name, (wall_ms, cpu_ms) in times_ms.items():
                    print(f"| {name} | {wall_ms:.0f} | {cpu_ms:.0f} |", flush=True)


if __name__ == "__main__":
    main()

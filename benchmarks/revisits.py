"""`fissura compare` on real pairs of photos, and `fissura register` on simulated series.

    python benchmarks/revisits.py DATA DIRECTORY [pairs] [growth] [covered] [ids] [--split dev|test]

Some `bridges` photos show one wall at another time or distance; their order in time is unknown.

pairs    Compares each real pair in both orders, and writes DIRECTORY/alarms/*.jpg for inspection.
growth   Draws a new crack, a 20% extension or 1 px of width onto the second photo of each pair.
covered  Draws bands of random tone and width over the cracks of the second photo.
ids      Renders five visits to real photos, with other viewpoints and light, and counts kept ids.
"""

import argparse
import time
from collections import Counter
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from compare import SimulatedCrack, draw_crack, render_photo, sample_viewpoint, widen_crack
from scipy.spatial import KDTree

import fissura
from fissura.comparison.changes import GROWTH_KINDS, Change
from fissura.comparison.epoch import SurveyEpoch
from fissura.comparison.pairing import find_pairings, no_progress
from fissura.comparison.run import compare
from fissura.geometry.homography import compute_local_scale, is_inside_image, project_points
from fissura.geometry.polyline import resample_polyline
from fissura.measure.crack_arrays import concatenate_points
from fissura.media.photos import read_photo
from fissura.survey.encoded_inspection import encode_inspection
from fissura.synthetic.strokes import sample_crack_path

#: Found by matching all 32 photos with each other. A pair with a `test` photo is a test pair.
PAIRS = {
    "dev": [(628, 629), (632, 653), (651, 652)],
    "test": [
        (422, 390), (446, 501), (447, 393), (639, 650), (640, 662), (640, 641),
        (644, 650), (660, 663), (629, 663), (632, 641), (641, 653),
    ],
}  # fmt: skip
#: The kinds that may report the same change when the visits are swapped.
MIRRORED_KINDS = {
    "new": {"not seen again"},
    "longer": {"shorter"},
    "wider": {"narrower"},
    "longer and wider": {"narrower"},
    "narrower": {"wider", "longer and wider"},
    "shorter": {"longer", "possibly new"},
    "covered": {"not seen before", "not seen again"},
}
UNCOMPARED_KINDS = ("possibly new", "not seen before", "not seen again")
INSPECTOR = fissura.Inspector()
INSPECTION_CPU_S: dict[Path, float] = {}


def find_photo(data: Path, number: int) -> Path:
    return next(data.glob(f"masks/bridges/*/images/{number:07}.jpg"))


def inspect_photo(directory: Path, photo: Path | np.ndarray) -> Path:
    """Return `directory`, with a survey of one photo. An array is first saved as a JPEG."""
    if not directory.exists():
        directory.mkdir(parents=True)
        if isinstance(photo, np.ndarray):
            path = directory.with_name(f"{directory.name}.jpg")
            cv2.imwrite(str(path), photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])
            photo = path
        start_s = time.process_time()
        with fissura.Survey.create(directory) as survey:
            survey.add_inspection(encode_inspection(INSPECTOR.inspect(photo)))
        INSPECTION_CPU_S[directory] = time.process_time() - start_s
    return directory


def inspect_pair(data: Path, directory: Path, pair: tuple[int, int]) -> list[Path]:
    return [inspect_photo(directory / str(number), find_photo(data, number)) for number in pair]


compare_once = cache(compare)


def benchmark_pairs(data: Path, directory: Path, split: str) -> None:
    (directory / "alarms").mkdir(parents=True, exist_ok=True)
    counts, aligned_count, compare_s, inspect_s = Counter(), 0, 0.0, 0.0
    mirrored = []
    for pair in PAIRS[split]:
        surveys = inspect_pair(data, directory, pair)
        both_orders = []
        for old, new in surveys, surveys[::-1]:
            start_s = time.process_time()
            comparison = compare_once(old, new)
            compare_s += time.process_time() - start_s
            inspect_s += INSPECTION_CPU_S.get(old, np.nan) + INSPECTION_CPU_S.get(new, np.nan)
            both_orders.append(comparison.changes)
            aligned_count += bool(comparison.pairs)
            print(old.name, new.name, comparison, flush=True)
            counts.update(change.kind for change in comparison.changes)
            for change in comparison.changes:
                if change.kind in (*GROWTH_KINDS, "covered") and change.previews.before:
                    name = f"{old.name}-{new.name}-{change.crack.crack_id}-{change.kind}.jpg"
                    cv2.imwrite(str(directory / "alarms" / name), render_alarm(change))
        for changes, swapped in both_orders, both_orders[::-1]:
            mirrored += [is_mirrored(c, swapped) for c in changes if c.kind in MIRRORED_KINDS]
    print(f"{sum(mirrored)} of {len(mirrored)} changes are mirrored in the other order")
    print(f"{aligned_count} of {2 * len(PAIRS[split])} ordered pairs aligned; {dict(counts)}")
    compared_count = counts.total() - sum(counts[kind] for kind in UNCOMPARED_KINDS)
    print(f"{sum(counts[kind] for kind in GROWTH_KINDS)} of {compared_count} compared are growth")
    print(f"CPU: compare {compare_s:.1f} s, inspection of the same photos {inspect_s:.1f} s")


def is_mirrored(change: Change, swapped: tuple[Change, ...]) -> bool:
    """Return whether a row of the same crack in the other order has the opposite kind."""
    cracks = {(change.source, change.crack.crack_id), *change.other_cracks}
    rows = (row for row in swapped if (row.source, row.crack.crack_id) in cracks)
    return any(row.kind in MIRRORED_KINDS[change.kind] for row in rows)


def render_alarm(change: Change) -> np.ndarray:
    """Return before and after side by side, with the change marked beside the crack."""
    jpegs = change.previews.before, change.previews.after
    before, after = (cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1) for jpeg in jpegs)
    lines = [(xy + 14).astype(np.int32) for label, xy in change.previews.lines if label != "same"]
    return np.hstack([before, cv2.polylines(after, lines, False, (0, 0, 255))])


@cache
def read_overlap(old: Path, new: Path):
    """Return the new inspection, a test for points in the old view, and the common pixel size."""
    with fissura.Survey.open(old) as old_survey, fissura.Survey.open(new) as new_survey:
        before, after = SurveyEpoch(old_survey), SurveyEpoch(new_survey)
        (pairings,) = find_pairings(before.images, after.images, no_progress).values()
        old_hw = before.images[0].get_photo().inspection.size_hw
        inspection = after.images[0].get_photo().inspection
    if not pairings:
        return None
    alignment = pairings[0].alignments[0]

    def is_in_both(points_xy: np.ndarray) -> np.ndarray:
        in_old = is_inside_image(project_points(alignment.homography, points_xy), old_hw)
        return in_old & is_inside_image(points_xy, inspection.size_hw)

    zoom = compute_local_scale(alignment.homography, alignment.first_xy.mean(axis=0))
    return inspection, is_in_both, max(1 / zoom, 1)


def list_kinds_along(changes, points_xy: np.ndarray, radius_px: float) -> list[str]:
    tree = KDTree(points_xy)
    return [
        change.kind
        for change in changes
        if (tree.query(concatenate_points(change.crack))[0] < radius_px).sum() >= 8
    ]


def draw_growth(rng, inspection, is_in_both, pixel_px: float):
    """Return the photo with growth drawn on it, and each growth's kind and (N, 2) points.

    Widths are in pixels of the coarser photo of a pair, which limits what can be seen.
    """
    rgb, expected = read_photo(inspection.path).copy(), []
    occupied = [concatenate_points(c) for c in inspection.cracks + inspection.doubtful]
    occupied.append(np.full((1, 2), -1e4))

    for crack in inspection.cracks:
        points_xy = np.vstack([resample_polyline(b.points_xy, 0.5) for b in crack.branches])
        visible_px, width_px = is_in_both(points_xy).sum() / 2, crack.width_mean_px or 1.0
        if visible_px < 80 * pixel_px:
            continue
        # Extend the end of a branch straight on, if there is space; otherwise widen.
        ends = [b.points_xy[::step] for b in crack.branches for step in (1, -1)]
        for branch_xy in ends if rng.random() < 0.6 else ():
            direction = branch_xy[-1] - branch_xy[max(len(branch_xy) - 20, 0)]
            end_xy = branch_xy[-1] + 0.2 * visible_px * direction / np.hypot(*direction)
            path_xy = sample_crack_path(rng, branch_xy[-1], end_xy, 1).points_xy
            distances = KDTree(np.vstack(occupied)).query(path_xy[len(path_xy) // 4 :])[0]
            if is_in_both(path_xy).all() and distances.min() > 0.03 * visible_px:
                draw_crack(rgb, path_xy, float(np.clip(width_px, pixel_px, 4 * pixel_px)))
                expected.append(("longer", path_xy))
                occupied.append(path_xy)
                break
        else:
            changed = np.ones(len(points_xy), bool)
            widen_crack(rgb, SimulatedCrack("", "", points_xy, changed, width_px), pixel_px)
            expected.append(("wider", points_xy))
    for _ in range(300):
        start_xy, angle = rng.random(2) * rgb.shape[1::-1], rng.uniform(0, 2 * np.pi)
        step_xy = rng.uniform(120, 400) * pixel_px * np.array([np.cos(angle), np.sin(angle)])
        path_xy = sample_crack_path(rng, start_xy, start_xy + step_xy, 1).points_xy[::2]
        distance_px = KDTree(np.vstack(occupied)).query(path_xy[::20])[0].min()
        if is_in_both(path_xy).all() and distance_px > 140:
            draw_crack(rgb, path_xy, pixel_px * np.exp(rng.uniform(np.log(0.8), np.log(6))))
            expected.append(("new", path_xy))
            occupied.append(path_xy)
            if sum(kind == "new" for kind, _ in expected) == 2:
                break
    return rgb, expected


def is_growth_found(kind: str, reported_kinds: list[str]) -> bool:
    """An extension may be traced apart from its crack, and is then listed as new."""
    words = ("longer", "new") if kind == "longer" else (kind,)
    return any(word in k for k in reported_kinds if k in GROWTH_KINDS for word in words)


def benchmark_growth(data: Path, directory: Path, split: str) -> None:
    rng, hits = np.random.default_rng(0), {"new": [], "longer": [], "wider": []}
    for pair in PAIRS[split]:
        old, new = inspect_pair(data, directory, pair)
        if (overlap := read_overlap(old, new)) is None:
            continue
        rgb, expected = draw_growth(rng, *overlap)
        grown = inspect_photo(directory / f"{old.name}-{new.name}-grown", rgb)
        changes = [change for change in compare(old, grown).changes if change.survey == "new"]
        for kind, points_xy in expected:
            kinds = list_kinds_along(changes, points_xy, 6 * overlap[2])
            hits[kind].append(is_growth_found(kind, kinds))
            print(*pair, kind, kinds, flush=True)
    print(", ".join(f"{kind}: {sum(values)} of {len(values)}" for kind, values in hits.items()))


def draw_bands(rng, inspection, pixel_px: float) -> np.ndarray:
    """Return the photo with a band of random tone and width over each listed crack."""
    rgb = read_photo(inspection.path).copy()
    color = np.array(cv2.mean(rgb)[:3])
    for crack in inspection.cracks:
        band = np.zeros(rgb.shape[:2], np.uint8)
        band_px = round(rng.uniform(12, 40) * pixel_px + 2 * (crack.width_max_px or 0))
        lines = [branch.points_xy.astype(np.int32) for branch in crack.branches]
        mask = cv2.polylines(band, lines, False, 1, band_px).view(bool)
        noise = rng.normal(0, 5, (np.count_nonzero(mask), 1))
        rgb[mask] = (color * rng.uniform(0.3, 1.3) + noise).clip(0, 255)
    return rgb


def benchmark_covered(data: Path, directory: Path, split: str) -> None:
    rng, counts = np.random.default_rng(0), Counter()
    for pair in PAIRS[split]:
        old, new = inspect_pair(data, directory, pair)
        if (overlap := read_overlap(old, new)) is None:
            continue
        inspection, _, pixel_px = overlap
        rgb = draw_bands(rng, inspection, pixel_px)
        covered = inspect_photo(directory / f"{old.name}-{new.name}-covered", rgb)
        # Only the cracks under a band count: those that the uncovered photo lists.
        listed_ids = {crack.crack_id for crack in inspection.cracks}
        pieces = {
            piece[1]
            for change in compare_once(old, new).changes
            if change.survey == "new" and change.crack.crack_id in listed_ids
            for piece in change.other_cracks
        }
        changes = compare(old, covered).changes
        for crack_id in pieces:
            kinds = {
                change.kind
                for change in changes
                if (change.survey, change.crack.crack_id) == ("old", crack_id)
                or (change.survey == "new" and crack_id in [id_ for _, id_ in change.other_cracks])
            }
            is_wrong = any(kind == "unchanged" or "wider" in kind for kind in kinds)
            counts.update(total=1, unchanged_or_wider=is_wrong, covered="covered" in kinds)
            print(*pair, kinds, flush=True)
    print(dict(counts))


def benchmark_ids(data: Path, directory: Path, split: str) -> None:
    """A later listing of a first-visit crack counts as kept if it carries that crack's id."""
    rng, kept = np.random.default_rng(0), []
    names = "test" if split == "test" else "val"
    for path in sorted(data.glob(f"masks/bridges/{names}/images/*")):
        rgb = read_photo(path)
        top, left = np.maximum(np.subtract(rgb.shape[:2], (1200, 1600)) // 2, 0)
        rgb = rgb[top : top + 1200, left : left + 1600]
        surveys, cracks_xy = [], []
        for visit in range(5):
            to_photo, size_wh = sample_viewpoint(rng, np.array(rgb.shape[1::-1]))
            jpeg = np.frombuffer(render_photo(rng, rgb, to_photo, size_wh), np.uint8)
            view = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
            surveys.append(inspect_photo(directory / f"{path.stem}-{visit}", view))
            with fissura.Survey.open(surveys[-1]) as survey:
                cracks = next(survey.inspections()).cracks
            cracks_xy.append(
                {c.crack_id: project_points(to_photo, concatenate_points(c)) for c in cracks}
            )
        for registered in fissura.build_register(surveys).cracks:
            first, *later = registered.entries
            if len(later) == 4:
                tree = KDTree(cracks_xy[0][first.pieces[0][1]])
                for entry, listed in zip(later, cracks_xy[1:], strict=True):
                    for crack_id, points_xy in listed.items():
                        if (tree.query(points_xy)[0] < 5).mean() > 0.3:
                            kept.append(crack_id in [id_ for _, id_ in entry.pieces])
        print(path.stem, f"{sum(kept)} of {len(kept)} ids kept so far", flush=True)


if __name__ == "__main__":
    parts = {
        "pairs": benchmark_pairs,
        "growth": benchmark_growth,
        "covered": benchmark_covered,
        "ids": benchmark_ids,
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--split", choices=list(PAIRS), default="dev")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.data, arguments.directory, arguments.split)

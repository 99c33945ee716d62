"""Growth between two visits, on rendered walls whose changes are known."""

import csv
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.geotiff import write_geotiff
from helpers.visits import CUT, HEIGHTS, SIZE_HW, VIEW, make_crack, simulate_revisit

from fissura import FissuraError, ScaleOptions, Survey
from fissura.batch.orthomosaic import inspect_orthomosaic
from fissura.comparison import pairing
from fissura.comparison.run import compare
from fissura.geometry.homography import project_points
from fissura.measure.crack_arrays import concatenate_points
from fissura.survey.encoded_inspection import encode_inspection
from fissura.synthetic.strokes import Stroke, rasterize_strokes
from fissura.synthetic.wall import render_wall


def index_changes(comparison, to_wall=None):
    """Each change under the name of the crack that it is on."""
    changes = {}
    for change in comparison.changes:
        points_xy = concatenate_points(change.crack)
        if change.survey == "new":
            points_xy = project_points(
                np.linalg.inv(VIEW) if to_wall is None else to_wall, points_xy
            )
        name = min(HEIGHTS, key=lambda kind: abs(HEIGHTS[kind] - points_xy[:, 1].mean()))
        assert name not in changes
        changes[name] = change
    return changes


def get_kinds(comparison, to_wall=None):
    return {name: change.kind for name, change in index_changes(comparison, to_wall).items()}


ALL_FOUND = {kind: kind for kind in HEIGHTS}


def test_growth_is_found_and_measured(survey, before, after):
    changes = index_changes(compare(survey("old", {"a": before}), survey("new", {"b": after})))
    assert {name: change.kind for name, change in changes.items()} == ALL_FOUND
    longer, wider = changes["longer"], changes["wider"]
    assert longer.length_gain_px / longer.crack.length_px == pytest.approx(1 - CUT, abs=0.04)
    assert longer.length_gain_mm == pytest.approx(0.2 * longer.length_gain_px)
    assert wider.widening_mm == pytest.approx(0.2, abs=0.05)
    assert abs(changes["unchanged"].widening_px) < changes["unchanged"].least_widening_px < 1
    assert [source for source, _ in wider.other_cracks] == ["a"]


def test_what_the_detector_missed_is_not_growth(survey, before, after):
    def remove_cracks(result):
        return replace(result, cracks=(), doubtful=())

    old = survey("old", {"a": before}, remove_cracks)
    changes = index_changes(compare(old, survey("new", {"a": after})))
    assert {name: change.kind for name, change in changes.items()} == ALL_FOUND
    assert "does not list it" in changes["unchanged"].note
    missed_now = compare(
        survey("listed", {"a": before}), survey("blind", {"a": after}, remove_cracks)
    )
    assert get_kinds(missed_now) == {
        "unchanged": "unchanged",
        "longer": "unchanged",
        "wider": "wider",
    }


@pytest.mark.parametrize(
    "degrade",
    [
        lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 2.5),
        lambda rgb: cv2.resize(rgb, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA),
        lambda rgb: rgb // 3 + 90,
    ],
    ids=["blurred", "from afar", "hazy"],
)
def test_a_degraded_image_of_the_same_cracks_is_not_growth(survey, degrade):
    wall = render_wall(
        SIZE_HW, [make_crack("unchanged", 0.8), make_crack("wider", 2.5), make_crack("new", 7)]
    )
    poor, good = survey("poor", {"a": degrade(wall)}), survey("good", {"a": simulate_revisit(wall)})
    for comparison in compare(poor, good), compare(good, poor):
        assert len(comparison.pairs) == 1
        assert {change.kind for change in comparison.changes} == {"unchanged"}


def test_an_occluded_or_unseen_region_is_neither_growth_nor_repair(survey, before):
    part = before[:400].copy()
    part[230:380, 60:640] = render_wall((150, 580), [], seed=9)
    whole, covered = survey("whole", {"a": before}), survey("part", {"a": part})
    hidden = dict.fromkeys(["longer", "wider"], "not seen again")
    assert get_kinds(compare(whole, covered), np.eye(3)) == {"unchanged": "unchanged", **hidden}
    hidden = dict.fromkeys(hidden, "not seen before")
    assert get_kinds(compare(covered, whole), np.eye(3)) == {"unchanged": "unchanged", **hidden}


def test_a_crack_that_no_longer_shows_is_left_for_a_person(survey, before):
    gone = simulate_revisit(
        render_wall(SIZE_HW, [make_crack("unchanged"), make_crack("longer", length_fraction=CUT)])
    )
    change = index_changes(compare(survey("old", {"a": before}), survey("new", {"a": gone})))[
        "wider"
    ]
    assert (change.kind, "check on site" in change.note) == ("not seen again", True)


def test_images_pair_by_content_with_few_attempts(survey, monkeypatch):
    walls = [render_wall((240, 320), [], seed=seed) for seed in range(1, 11)]
    old = survey("old", {f"{n:02}": wall for n, wall in enumerate(walls[:9])})
    turned = {f"{9 - n:02}": np.rot90(wall[10:, 20:]) for n, wall in enumerate(walls) if n}
    attempts, align = [], pairing.align_images
    monkeypatch.setattr(
        pairing, "align_images", lambda *a, **k: attempts.append(1) or align(*a, **k)
    )
    comparison = compare(old, survey("new", turned))
    assert sorted(comparison.pairs) == [(f"{n:02}", f"{9 - n:02}") for n in range(1, 9)]
    assert (comparison.unpaired_old, comparison.unpaired_new) == (("00",), ("00",))
    assert len(attempts) <= 5 * len(turned)


def test_overlapping_old_photos_answer_together(survey, before, after):
    old = survey("old", {"left": before[:, :420], "right": before[:, 280:]})
    changes = index_changes(compare(old, survey("new", {"a": after})))
    assert {name: change.kind for name, change in changes.items()} == ALL_FOUND
    assert changes["unchanged"].other_sources in (("left", "right"), ("right", "left"))


def test_without_the_old_files_the_store_is_used(survey, tmp_path, before, after):
    # Too wide for its overview to keep every pixel.
    old = survey("old", {"a": np.hstack([before, render_wall((800, 1400), [], seed=5)])})
    (tmp_path / "old-0.jpg").unlink()
    comparison = compare(old, survey("new", {"a": after}))
    assert get_kinds(comparison) == ALL_FOUND
    assert "unreadable for 1 of the old" in comparison.warnings[0]


@pytest.mark.parametrize("kind", ["map", "orthomosaic"])
def test_a_photo_is_found_in_a_long_image(inspector, survey, tmp_path, before, after, kind):
    long = np.hstack([render_wall((800, 900), [], seed=5), np.zeros((800, 2000, 3), "u1"), before])
    with Survey.create(tmp_path / "old") as store:
        if kind == "map":
            store.add_inspection(
                encode_inspection(replace(inspector.inspect(long), kind=kind), keep_pixels=True)
            )
        else:
            file = write_geotiff(tmp_path / "a.tif", long, nodata=0)
            store.add_inspection(inspect_orthomosaic(inspector, file, "a", scale=ScaleOptions()))
    changes = compare(tmp_path / "old", survey("new", {"a": after})).changes
    listed = [change.kind for change in changes if change.survey == "new"]
    assert listed == ["new", "longer", "wider", "unchanged"]


def test_the_command_writes_a_page_and_a_table(cli, survey, tmp_path, before, after):
    name = "=<script>x</script>.jpg"
    result = cli("compare", survey("old", {name: before}), survey("new", {name: after}))
    assert "1 new, 1 longer, 1 wider, 1 unchanged" in result.stdout
    page = (tmp_path / "new" / "comparison.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert re.findall(r'src="(.{15})', page) == ["data:image/jpeg"] * 8
    with (tmp_path / "new" / "comparison.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["change"] for row in rows] == ["new", "longer", "wider", "unchanged"]
    assert float(rows[2]["widening_px"]) == pytest.approx(1, abs=0.25)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_different_walls_are_not_aligned(cli, survey, tmp_path, before):
    other = render_wall(SIZE_HW, [make_crack("unchanged")], seed=7)
    old, new = survey("old", {"a": before}), survey("new", {"a": other})
    result = cli("compare", old, new, "--out", tmp_path / "out", status=1)
    assert "1 not seen before, 3 not seen again" in result.stdout
    assert "nothing was compared" in (tmp_path / "out" / "comparison.html").read_text("utf-8")


def test_surveys_in_the_wrong_order_or_empty_are_pointed_out(survey, tmp_path, before):
    late, early = (
        survey(year, {"a": before}, lambda r, year=year: replace(r, taken_at=f"{year}-05-01"))
        for year in ("2026", "2025")
    )
    assert "the later one" in compare(late, early).warnings[0]
    assert not compare(early, late).warnings
    with pytest.raises(FissuraError, match="no images"):
        compare(survey("empty", {}), late)
    with pytest.raises(FissuraError, match="not a survey"):
        compare(late, tmp_path / "nowhere")


def test_swapping_the_visits_mirrors_the_verdicts(survey, before, after):
    old, new = survey("old", {"a": before}), survey("new", {"a": after})
    forward, backward = compare(old, new), compare(new, old)
    changes, mirrored = index_changes(forward), {c.kind: c for c in backward.changes}
    assert list(mirrored) == ["narrower", "shorter", "not seen again", "unchanged"]
    assert "light" in backward.warnings[0]
    # The same crack of the same survey is read identically, whichever visit is called the later.
    assert mirrored["not seen again"].compared == changes["new"].compared
    assert mirrored["not seen again"].at_xy == changes["new"].at_xy


def test_growth_that_ends_at_a_mark_is_not_a_filled_gap(survey):
    points_xy = make_crack("longer").points_xy
    first, _, mark = np.split(points_xy, [int(f * len(points_xy)) for f in (0.65, 0.95)])
    old = render_wall(SIZE_HW, [Stroke.from_polyline(xy, 2.0) for xy in (first, mark)])
    new = simulate_revisit(render_wall(SIZE_HW, [make_crack("longer")]))
    assert compare(survey("old", {"a": old}), survey("new", {"a": new})).counts["longer"] == 1


@pytest.mark.parametrize("gain", [0.9, 1.15], ids=["faint", "bright"])
def test_a_line_that_the_old_image_barely_shows_is_not_new(survey, gain):
    crack, wall = make_crack("longer", 1.2), render_wall(SIZE_HW, [])
    coverage = rasterize_strokes([crack], SIZE_HW)[..., None]
    old = (wall * (1 + (gain - 1) * coverage)).clip(0, 255).astype(np.uint8)
    unlisted = survey("old", {"a": old}, lambda r: replace(r, cracks=(), doubtful=(), rejected=()))
    new = survey("new", {"a": simulate_revisit(render_wall(SIZE_HW, [crack]))})
    assert [change.kind for change in compare(unlisted, new).changes] == ["wider"]


def test_a_part_that_opens_alone_is_wider(survey):
    crack = make_crack("longer")
    part = Stroke.from_polyline(crack.points_xy[: int(0.4 * len(crack.points_xy))], 4.5)
    old, new = render_wall(SIZE_HW, [crack]), render_wall(SIZE_HW, [crack, part])
    (change,) = compare(survey("old", {"a": old}), survey("new", {"a": new})).changes
    assert (change.kind, change.at_xy[0] < 310) == ("wider", True)


def test_a_filled_gap_is_not_growth(survey):
    points_xy = make_crack("longer").points_xy
    first, _, last = np.split(points_xy, [int(f * len(points_xy)) for f in (0.4, 0.6)])
    halves = render_wall(SIZE_HW, [Stroke.from_polyline(xy, 2.0) for xy in (first, last)])
    whole = simulate_revisit(render_wall(SIZE_HW, [make_crack("longer")]))
    old, new = survey("old", {"a": halves}), survey("new", {"a": whole})
    (change,) = compare(old, new).changes
    assert (change.kind, "gap" in change.note) == ("unchanged", True)
    assert {change.kind for change in compare(new, old).changes} == {"unchanged"}


@pytest.mark.parametrize(("gain", "band_px"), [(0.25, 20), (0.7, 12), (1.0, 24), (1.25, 30)])
def test_a_crack_under_a_repair_band_is_covered(survey, gain, band_px):
    crack = make_crack("longer")
    band = np.zeros(SIZE_HW, np.uint8)
    cv2.polylines(band, [crack.points_xy.astype(np.int32)], False, 1, band_px)
    mortar = cv2.convertScaleAbs(render_wall(SIZE_HW, [])[:, ::-1], alpha=gain)
    cracked = render_wall(SIZE_HW, [crack])
    repaired = simulate_revisit(np.where(band[..., None], mortar, cracked))
    comparison = compare(survey("old", {"a": cracked}), survey("new", {"a": repaired}))
    kinds = {change.kind for change in comparison.changes}
    assert "covered" in kinds and not kinds & {"unchanged", "wider", "longer"}


def test_a_crack_that_opens_several_times_over_is_wider(survey):
    old, new = (render_wall(SIZE_HW, [make_crack("wider", width_px)]) for width_px in (1.5, 7))
    comparison = compare(survey("old", {"a": old}), survey("new", {"a": simulate_revisit(new)}))
    assert [change.kind for change in comparison.changes] == ["wider"]


def test_a_line_at_a_step_that_aligns_on_one_side_is_not_new(survey):
    line = make_crack("longer")
    old, new = render_wall(SIZE_HW, []), render_wall(SIZE_HW, [line])
    is_below = np.arange(SIZE_HW[0])[:, None] > np.interp(np.arange(SIZE_HW[1]), *line.points_xy.T)
    old[is_below] = np.roll(old, 25, axis=1)[is_below]  # Parallax beyond the step.
    (change,) = compare(survey("old", {"a": old}), survey("new", {"a": new})).changes
    assert change.kind == "not seen before"

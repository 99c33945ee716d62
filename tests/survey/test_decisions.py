"""A reviewer's decisions: widths, grades, regions, scales and removal."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.factories import make_crack
from helpers.review import make_review_inspection
from hypothesis import given, settings
from hypothesis import strategies as st

from fissura import FissuraError, Survey
from fissura.geometry.homography import project_points
from fissura.measure.scale.rectangle import compute_rectangle_scale
from fissura.report import write_outputs
from fissura.survey.edits import Editor, ImplausibleScaleError
from fissura.survey.evidence import build_width_evidence
from fissura.survey.previews import filter_stale_previews
from fissura.survey.store import encode_inspection

#: Covers x = 200 to 300 of crack 1, which runs from 100 to 500 at y = 80.
SQUARE = [(200, 40), (300, 40), (300, 140), (200, 140)]


@pytest.fixture
def store(tmp_path):
    """Store results for the one photo, as a run does, and return a new `Editor` for it."""
    with Survey.create(tmp_path / "survey") as survey:
        survey.update_details(standard="aashto-reinforced", inspector="I. Default")

        def store_results(*cracks, mm_per_px=0.1, **changes):
            changes |= {"cracks": cracks, "doubtful": ()} if cracks else {}
            inspection = make_review_inspection(tmp_path / "wall.jpg", mm_per_px, **changes)
            survey.add_inspection(encode_inspection(inspection))
            return Editor(survey, *survey.db.fetch_column("SELECT id FROM photos"), reviewer="A. B")

        store_results.survey = survey
        yield store_results


def get_crack(editor, crack_id=1):
    return next(crack for crack in editor.inspection.cracks if crack.crack_id == crack_id)


def make_tapered_crack(**fields):
    """Crack 1, which the fake model measures as 2 px at x = 100 and 12 px at x = 500."""
    return make_crack([(100, 80), (500, 80)], width_px=(2, 12), mm_per_px=0.1, **fields)


def list_lengths(cracks):
    return sorted(round(crack.length_px, -1) for crack in cracks)


def test_a_governing_gauge_reading_sets_the_width_the_grade_and_the_quantities(store):
    editor = store()
    editor.gauge(1, 1.4, governs=True)
    crack, standard = get_crack(editor), store.survey.details.standard
    assert (crack.width_low_mm, crack.width_max_mm, crack.width_high_mm) == (1.4, 1.4, 1.4)
    assert crack.measured.width_max_mm == pytest.approx(0.6)
    assert (standard.grade(crack).name, standard.grade(crack.measured).name) == ("CS3", "CS2")
    assert (crack.branches[0].width_high_mm > 1.27).any()
    assert crack.width_decision.attribution.reviewer == crack.attribution.reviewer == "A. B"
    assert store.survey.list_ranks()[0].widest == 1.4
    assert np.ptp(build_width_evidence(crack, editor.inspection).edges_xy[..., 1]) == pytest.approx(
        6
    )
    editor.gauge(1, 1.4)
    assert (get_crack(editor).width_max_mm, get_crack(editor).measured) == (
        pytest.approx(0.6),
        None,
    )


def test_a_gauge_reading_governs_without_a_scale_and_under_any_scale(store):
    editor = store(mm_per_px=None)
    editor.gauge(2, 1.4, governs=True)
    assert store.survey.list_ranks()[0][4:6] == (1.4, "mm")
    write_outputs(store.survey)
    editor.set_mm_per_px(0.7)
    assert (get_crack(editor, 2).width_max_mm, get_crack(editor, 2).width_max_px) == pytest.approx(
        (1.4, 2)
    )


@pytest.mark.parametrize("points_xy", [[(150, 84)], [(148, 70), (153, 91)]])
def test_a_caliper_snaps_to_the_edges_in_the_photo(store, points_xy):
    editor = store(make_tapered_crack())
    editor.set_caliper(1, points_xy)
    crack = get_crack(editor)
    assert crack.width_max_mm == pytest.approx(0.6, abs=0.05)
    assert crack.width_low_mm < crack.width_max_mm < crack.width_high_mm
    assert crack.branches[0].width_mm.max() == crack.width_max_mm
    edges_xy = build_width_evidence(crack, editor.inspection).edges_xy
    assert sorted(edges_xy[..., 1].mean(axis=1)) == pytest.approx([77, 83], abs=0.5)
    assert crack.width_max_xy[0] == pytest.approx(150, abs=3)


def test_a_caliper_without_snapping_keeps_its_pixels_under_a_new_scale(store):
    editor = store()
    editor.set_caliper(1, [(150, 70), (150, 90)], snap=False)
    assert get_crack(editor).width_max_mm == pytest.approx(2)
    assert get_crack(store(mm_per_px=0.2)).width_max_mm == pytest.approx(4)


def test_excluding_a_stretch_moves_the_governing_point_and_keeps_the_length(store):
    editor = store(make_tapered_crack())
    editor.exclude_stretch(1, [(300, 85), (500, 75)])
    crack = get_crack(editor)
    # What remains is 7 px at its end, and 5.5 px over the 60 px that a width must be sustained.
    assert 5.5 < crack.width_max_px < 7
    assert crack.length_px == pytest.approx(400)
    assert (crack.width_decision.method, crack.measured.width_max_px) == ("exclusion", 12)
    editor.exclude_stretch(1)
    assert get_crack(editor).width_max_xy[0] < crack.width_max_xy[0] - 20
    assert store.survey.count_governing_points() == 1
    editor.confirm_width(1)
    assert store.survey.count_governing_points() == 0
    editor.reset_width(1)
    assert (get_crack(editor).width_max_px, get_crack(editor).measured) == (12, None)


def test_a_confirmation_lapses_if_a_tilt_makes_another_point_govern(store):
    editor = store(make_crack([(100, 80), (500, 80)], width_px=(5, 6), mm_per_px=0.1))
    editor.confirm_width(1)
    editor.set_mm_per_px(0.3)
    assert store.survey.count_governing_points() == 0
    editor.set_rectangle_scale([(100, 200), (700, 100), (700, 500), (100, 400)], 1800, 800)
    assert get_crack(editor).width_max_xy[0] < 300
    assert store.survey.count_governing_points() == 1
    editor.confirm_width(1)
    assert store.survey.count_governing_points() == 0


def test_the_close_up_follows_the_governing_point(store):
    editor = store(make_tapered_crack())
    editor.set_caliper(1, [(120, 80)])
    (photo_id,) = store.survey.photo_ids()
    assert 1 not in filter_stale_previews(store.survey.read_previews(photo_id), editor.inspection)
    store.survey.refresh_close_ups(photo_id)
    box_xywh = build_width_evidence(get_crack(editor), editor.inspection).box_xywh
    window = store.survey.read_previews(photo_id)[1].read_window(box_xywh)
    assert window[80 - box_xywh[1]].mean() < 0.6 * window[0].mean()


def test_decisions_survive_another_model_and_reopening(store):
    editor = store()
    editor.gauge(1, 1.4, governs=True)
    editor.override_grade(2, "cs4", " Shear crack ")
    editor.set_defect([(600, 400), (700, 400), (700, 450)], "spalling", "CS3", "Bar shows")
    editor.describe(element=" Pier  1", notes="North")
    store(make_crack([(90, 82), (510, 79)]), make_crack([(100, 201), (400, 201)], crack_id=2))
    with Survey.open(store.survey.directory) as survey:
        (inspection,) = survey.inspections()
        assert survey.list_elements() == ["Pier 1"]
    gauged, overridden = inspection.cracks
    decision = overridden.grade_decision
    assert (gauged.width_max_mm, decision.grade, decision.reason) == (1.4, "CS4", "Shear crack")
    (defect,) = inspection.defects
    assert (defect.area_px2, defect.area_mm2) == pytest.approx((2500, 25))
    assert (defect.attribution.reviewer, inspection.notes) == ("A. B", "North")


def test_an_edit_that_was_rolled_back_is_not_taken_for_the_next_one(store):
    store().accept(3)
    survey, (photo_id,) = store.survey, store.survey.photo_ids()
    with pytest.raises(FissuraError), survey.transaction():
        Editor(survey, photo_id).reject(1)
        Editor(survey, photo_id).reject(99)
    Editor(survey, photo_id).reject(2)
    assert [crack.crack_id for crack in Editor(survey, photo_id).inspection.rejected] == [2]


def test_the_reviewer_defaults_to_the_inspector(store):
    store()
    editor = Editor(store.survey, *store.survey.photo_ids())
    editor.check()
    assert editor.inspection.check_attribution.reviewer == "I. Default"


def test_a_split_gives_the_width_decision_to_the_piece_with_its_point(store):
    editor = store()
    editor.gauge(1, 1.4, governs=True, at_xy=(120, 80))
    editor.override_grade(1, "CS4", "Active")
    editor.split(1, (200, 80))
    short, long = (crack for crack in editor.inspection.cracks if crack.review)
    assert (short.width_max_mm, short.gauge_mm, round(short.length_px)) == (1.4, 1.4, 100)
    assert (long.width_max_mm, long.gauge_mm) == (pytest.approx(0.6), None)
    assert short.grade_decision == long.grade_decision is not None


@pytest.mark.parametrize(("gauge_mm", "expected_mm"), [(0.05, 0.2), (0.9, 0.9)])
def test_a_join_never_hides_the_wider_crack_behind_a_decision(store, gauge_mm, expected_mm):
    editor = store()
    editor.gauge(2, gauge_mm, governs=True)
    editor.join(3, 2)
    assert get_crack(editor, 3).width_max_mm == pytest.approx(expected_mm, abs=0.05)


def test_a_join_does_not_spread_or_drop_an_override(store):
    editor = store()
    editor.override_grade(2, "CS1", "Shrinkage")
    with pytest.raises(FissuraError, match="overridden to CS1"):
        editor.join(2, 3)


def test_a_spall_dismisses_the_part_of_a_crack_inside_it_until_it_is_removed(store):
    editor = store()
    editor.set_defect(SQUARE, "spalling", "CS2", dismisses_cracks=True)
    assert list_lengths(editor.inspection.cracks) == [100, 200, 300, 300]
    assert list_lengths(editor.inspection.rejected) == [100]
    editor = store(make_crack([(250, 50), (250, 130)]), make_crack([(0, 9), (90, 9)], crack_id=2))
    assert (list_lengths(editor.inspection.cracks), len(editor.inspection.rejected)) == ([90], 1)
    editor.remove_region(1)
    assert list_lengths(editor.inspection.cracks) == [80, 90]
    assert editor.inspection.rejected == editor.inspection.defects == ()


def test_an_ignored_region_lists_no_cracks_and_restores_none_twice(store):
    editor = store()
    editor.accept(1)
    editor.ignore_region(SQUARE, "Sign")
    assert not editor.inspection.mask()[:, 210:290][:150].any()
    assert editor.inspection.rejected == ()
    editor.add([(210, 80), (290, 80)])
    editor.remove_region(1)
    on_line = [crack for crack in editor.inspection.cracks if crack.box_xyxy[3] < 100]
    assert 370 < sum(crack.length_px for crack in on_line) < 405


def test_removing_one_of_two_overlapping_regions_keeps_the_other(store):
    editor = store()
    editor.ignore_region(SQUARE)
    editor.ignore_region([(x + 50, y) for x, y in SQUARE])
    editor.remove_region(1)
    row = editor.inspection.mask()[80]
    assert row[205:245].all() and not row[260:340].any()


def test_a_line_of_low_confidence_sets_no_headline_until_it_is_reviewed(store):
    weak = replace(make_tapered_crack(), confidence=0.5)
    editor = store(weak, make_crack([(9, 9), (99, 9)], crack_id=2, mm_per_px=0.1))
    (rank,) = store.survey.list_ranks()
    assert (rank.widest, rank.unconfirmed) == (pytest.approx(0.3), 1)
    assert [crack_id for _, crack_id in store.survey.list_governing_points()] == [1, 2]
    editor.confirm_width(1)
    assert store.survey.list_ranks()[0].widest == pytest.approx(1.2)


def test_a_removed_photo_leaves_the_outputs_and_stays_removed_after_a_run(store):
    survey = store.survey
    store().remove()
    editor = store()
    write_outputs(survey)
    assert (survey.photo_ids(), survey.count_photos(), survey.count_governing_points()) == (
        [],
        0,
        0,
    )
    assert not (survey.directory / "masks/wall.png").exists()
    editor.restore()
    write_outputs(survey)
    assert "wall.jpg" in (survey.directory / "cracks.csv").read_text("utf-8")


def test_clearing_a_scale_outranks_the_run_until_it_is_reset(store):
    store().clear_scale()
    editor = store()
    assert (editor.inspection.scale, get_crack(editor).length_mm) == (None, None)
    editor.reset_scale()
    assert get_crack(editor).length_mm == pytest.approx(40)
    with pytest.raises(ImplausibleScaleError):
        editor.set_mm_per_px(0.0001)


@settings(max_examples=25)
@given(st.floats(-3e-4, 3e-4), st.floats(-3e-4, 3e-4), st.integers(0, 3), st.booleans())
def test_a_rectangle_recovers_the_plane_from_any_corner_in_either_direction(
    tilt_x, tilt_y, start, is_reversed
):
    to_image = np.array([[1, 0.05, 450], [-0.05, 1, 300], [tilt_x, tilt_y, 1]])
    corners_mm = np.roll([(-200, -120), (200, -120), (200, 120), (-200, 120.0)], start, axis=0)
    corners_mm = corners_mm[::-1] if is_reversed else corners_mm
    width_mm, height_mm = np.hypot(*np.diff(corners_mm[:3], axis=0).T)
    corners_xy = project_points(to_image, corners_mm)
    scale = compute_rectangle_scale(corners_xy, width_mm, height_mm, (600, 900))
    line_mm = np.array([(-350, 200), (300, -250.0)])
    measured_mm = scale.to_mm(project_points(to_image, line_mm))
    assert np.hypot(*np.diff(measured_mm.T)) == pytest.approx(np.hypot(650, 450), rel=1e-4)
    assert (np.sign(measured_mm) == np.sign(line_mm)).all()


def test_the_interval_of_a_rectangle_scale_covers_imprecise_corners():
    rng = np.random.default_rng(0)
    corners_xy = np.array([(350, 230), (550, 230), (550, 370), (350, 370.0)])
    points_xy, tangents_xy = np.array([(450, 300), (100, 550.0)]), np.array([(1, 0), (0, 1.0)])
    is_covered = []
    for _ in range(60):
        clicks_xy = corners_xy + rng.normal(0, 0.9, (4, 2))
        scale = compute_rectangle_scale(clicks_xy, 200, 140, (600, 900))
        errors = np.abs(scale.compute_width_scale(points_xy, tangents_xy) - 1)
        is_covered.append(errors <= scale.compute_relative_error(points_xy))
    assert np.mean(is_covered, axis=0).min() >= 0.85


def test_a_rectangle_scale_gives_cracks_and_defects_their_size_on_the_wall(store):
    editor = store(mm_per_px=None)
    corners_xy = [(100, 80), (500, 80), (540, 400), (60, 400)]
    editor.set_rectangle_scale(corners_xy, 1000, 800)
    editor.set_defect(corners_xy, "efflorescence", "CS2")
    assert get_crack(editor).length_mm == pytest.approx(1000)
    assert editor.inspection.defects[0].area_mm2 == pytest.approx(800_000, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("override_grade", [1, "CS5", "Bad"], "CS1, CS2, CS3, CS4"),
        ("override_grade", [1, "CS4", " "], "reason is empty"),
        ("set_caliper", [1, [(800, 500)]], "from crack 1"),
        ("set_caliper", [1, [(150, 80)], False], "apart"),
        ("exclude_stretch", [1, [(150, 80)]], "expected 0 or 2"),
        ("exclude_stretch", [1, [(150, 80), (150, 80)]], "no stretch"),
        ("set_defect", [SQUARE, "hole", "CS2"], "kind is 'hole'"),
        ("set_defect", [[SQUARE[i] for i in (0, 2, 1, 3)], "leakage", "CS2"], "crosses itself"),
        ("ignore_region", [[(9, 9), (50, 50), (99, 99)]], "encloses 0"),
        ("ignore_region", [[]], "0 vertices"),
        ("remove_region", [3], "no region 3"),
        ("set_rectangle_scale", [[SQUARE[i] for i in (0, 2, 1, 3)], 99, 99], "not convex"),
        ("set_rectangle_scale", [SQUARE, 900, 99], "off square"),
        ("set_rectangle_scale", [SQUARE, float("nan"), 99], "above 0"),
        ("set_rectangle_scale", [[(9, 9), (30, 9), (30, 30), (9, 30)], 99, 99], "too small"),
        ("describe", [], "both None"),
    ],
)
def test_an_invalid_decision_is_explained_and_not_stored(store, method, arguments, message):
    editor = store()
    with pytest.raises(FissuraError, match=message):
        getattr(editor, method)(*arguments)
    assert editor.inspection.edited_at is None

"""The crack register and stored decisions, on rendered walls whose history is known."""

import csv
import datetime
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.geotiff import write_geotiff
from helpers.visits import SIZE_HW, VIEW, make_crack, simulate_revisit
from hypothesis import given
from hypothesis import strategies as st

from fissura import FissuraError, ScaleOptions, Survey, build_register
from fissura.batch.orthomosaic import inspect_orthomosaic
from fissura.comparison.decisions import ManualPair, decide_change, read_monitoring_state
from fissura.comparison.manual_pairing import fit_manual_pair
from fissura.comparison.register.rates import fit_rate
from fissura.comparison.run import compare
from fissura.geometry.homography import project_points
from fissura.survey.encoded_inspection import encode_inspection
from fissura.synthetic.strokes import Stroke, sample_crack_path
from fissura.synthetic.wall import render_wall

DATES = ["2024-05-01", "2025-05-01", "2026-05-01"]


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def make_halves():
    points_xy = make_crack("longer").points_xy
    first, _, last = np.split(points_xy, [int(f * len(points_xy)) for f in (0.35, 0.65)])
    return [Stroke.from_polyline(xy, 2.0) for xy in (first, last)]


def test_a_widening_crack_has_its_rate_and_fixed_stations(cli, survey, tmp_path):
    walls = [
        render_wall(SIZE_HW, [make_crack("unchanged"), make_crack("wider", width_px)])
        for width_px in (2, 3, 4)
    ]
    images = [walls[0], simulate_revisit(walls[1]), np.rot90(walls[2])]
    surveys = [survey(f"v{index}", {"=<b>.jpg": rgb}) for index, rgb in enumerate(images)]
    options = [word for date in DATES[::-1] for word in ("--date", date)]
    result = cli("register", *surveys[::-1], "--out", tmp_path / "out", *options)
    assert "Cracks: 2. Widening: 1." in result.stdout
    rows = read_rows(tmp_path / "out" / "register.csv")
    assert [(row["date"], row["status"]) for row in rows] == [(d, "listed") for d in DATES] * 2
    steady, widening = sorted(rows[::3], key=lambda row: float(row["width_rate"]))
    assert float(steady["width_rate_low"]) < 0 < float(steady["width_rate_high"])
    assert float(widening["width_rate_low"]) < 0.2 < float(widening["width_rate_high"])
    readings = [r for r in read_rows(tmp_path / "out" / "stations.csv") if r["station"] == "S1"]
    first, second, third = (np.array([float(r["x_px"]), float(r["y_px"])]) for r in readings[:3])
    assert second == pytest.approx(project_points(VIEW, first), abs=1)
    assert third == pytest.approx((first[1], SIZE_HW[1] - 1 - first[0]), abs=1)
    page = (tmp_path / "out" / "register.html").read_text(encoding="utf-8")
    assert "<b>.jpg" not in page and page.count("<svg") == 6


def test_a_part_that_widens_between_stations_gets_one_and_sets_the_rate(survey):
    path_xy = sample_crack_path(
        np.random.default_rng(0), (30, 120), (1270, 120), 1, roughness=0.05
    ).points_xy

    def select_part(left, right, width_px):
        is_inside = (left < path_xy[:, 0]) & (path_xy[:, 0] < right)
        return Stroke.from_polyline(path_xy[is_inside], width_px)

    strokes = [select_part(0, 1300, 2.0), select_part(30, 150, 3.5)]
    surveys = [
        survey(name, {"a": render_wall((260, 1300), strokes + extra)})
        for name, extra in (("old", []), ("new", [select_part(520, 800, 5.0)]))
    ]
    (crack,) = build_register(surveys, dates=DATES[:2]).cracks
    assert crack.overall.rate.low < 0 and crack.is_widening
    assert crack.width_rate.value == pytest.approx(0.6, abs=0.15)
    assert 520 < crack.governing_station.readings[0].at_xy[0] < 800


def test_a_map_and_an_orthomosaic_continue_a_photos_cracks(inspector, survey, tmp_path):
    walls = [render_wall((400, 700), [make_crack("unchanged", width)]) for width in (2, 3, 4)]
    mosaic = np.pad(walls[1], ((0, 0), (300, 0), (0, 0)))
    file = write_geotiff(tmp_path / "a.tif", walls[2])
    with Survey.create(tmp_path / "map") as store:
        inspection = replace(inspector.inspect(mosaic), kind="map")
        store.add_inspection(encode_inspection(inspection, keep_pixels=True))
    with Survey.create(tmp_path / "ortho") as store:
        store.add_inspection(inspect_orthomosaic(inspector, file, "a", scale=ScaleOptions()))
    surveys = [survey("photo", {"a": walls[0]}), tmp_path / "map", tmp_path / "ortho"]
    (crack,) = build_register(surveys, dates=DATES).cracks
    assert [entry.status for entry in crack.entries] == ["listed"] * 3
    assert crack.width_rate.low < 0.2 < crack.width_rate.high


def test_ids_survive_a_merge_a_split_and_a_missed_visit(survey):
    halves, whole = (
        render_wall(SIZE_HW, make_halves()),
        render_wall(SIZE_HW, [make_crack("longer")]),
    )
    apart, merged = survey("apart", {"a": halves}), survey("merged", {"a": simulate_revisit(whole)})
    missed = survey("missed", {"a": whole}, lambda result: replace(result, cracks=()))
    again = survey("again", {"a": np.rot90(halves)})
    first, second = build_register([apart, merged, missed, again]).cracks
    assert [entry.status for entry in first.entries] == ["listed", "listed", "visible", "listed"]
    assert [entry.joined_with for entry in first.entries] == [(), ("C0002",), (), ()]
    assert first.entries[3].pieces != second.entries[3].pieces
    assert (first.entries[1].crack is None) != (second.entries[1].crack is None)
    assert first.width_rate is None
    (change,) = compare(apart, merged).changes
    assert change.old_crack.length_px == pytest.approx(
        first.entries[0].length_px + second.entries[0].length_px
    )
    (split,) = build_register([merged, again]).cracks
    assert len(split.entries[1].pieces) == 2


def test_stored_ids_survive_another_selection_of_visits(survey, tmp_path, before, after):
    old, new = survey("old", {"a": before}), survey("new", {"a": after})

    def index_ids(surveys):
        cracks = build_register(surveys, tmp_path / "out").cracks
        return {crack.entries[-1].pieces: crack.register_id for crack in cracks}

    ids = index_ids([new])
    assert len(ids) == 4 and index_ids([old, new]) == ids


def test_a_crack_in_overlapping_photos_has_one_id(survey, before):
    cracks = build_register([survey("v", {"a": before[:, :480], "b": before[:, 220:]})]).cracks
    assert [len(crack.entries[0].pieces) for crack in cracks] == [2, 2, 2]


def test_bad_arguments_are_refused(tmp_path):
    for surveys, dates, message in [
        ("a", (), "a list"),
        (["a", "a"], (), "twice"),
        (["a", "b"], DATES, "3 dates for 2"),
        (["a"], ["01/05/2024"], "YYYY-MM-DD"),
    ]:
        with pytest.raises(FissuraError, match=message):
            build_register(surveys, tmp_path, dates=dates)


@given(st.floats(-2, 2), st.sets(st.integers(0, 4000), min_size=2, max_size=6))
def test_the_rate_of_a_line_is_its_slope(slope, days):
    start = datetime.date(2020, 1, 1)
    readings = [(start + datetime.timedelta(day), 1 + slope * day / 365.25, 0.1) for day in days]
    rate = fit_rate(readings, "mm")
    assert rate.value == pytest.approx(slope, abs=1e-6) and rate.low < slope < rate.high


def test_the_rate_interval_covers_nine_in_ten():
    rng, dates = np.random.default_rng(0), [datetime.date(2020 + year, 1, 1) for year in range(5)]
    rates = [
        fit_rate([(date, rng.normal(0, 0.1 / 1.645), 0.1) for date in dates], "mm")
        for _ in range(500)
    ]
    assert 0.88 < np.mean([rate.low < 0 < rate.high for rate in rates]) < 0.97


def test_decisions_survive_a_rerun_and_the_next_visit(survey, before, after):
    old, new = survey("old", {"a": before}), survey("new", {"a": after})
    comparison = compare(old, new)
    appeared, longer, wider, _ = comparison.changes
    decide_change(comparison, appeared, "dismissed", reviewer="Ada", note="pen line")
    decide_change(comparison, longer, "confirmed")
    decide_change(comparison, longer, None)
    decide_change(comparison, wider, "dismissed")
    decide_change(comparison, wider, "confirmed")
    statuses = [change.decision and change.decision.status for change in compare(old, new).changes]
    assert statuses == ["dismissed", None, "confirmed", None]
    third = survey("third", {"a": cv2.convertScaleAbs(after, alpha=1.1)})
    earlier = [change.earlier_decision for change in compare(new, third).changes]
    assert {(d.kind, d.note) for d in earlier if d} == {("new", "pen line"), ("wider", "")}
    (new / "monitoring.json").write_text("{")
    with pytest.raises(FissuraError, match="damaged"):
        read_monitoring_state(new)


@pytest.mark.parametrize(
    "old_xy", [[(0, 0)] * 4, [(0, 0), (0, 99), (99, 99), (99, 0)], [(0, 0), (99, 0)]]
)
def test_impossible_clicks_are_refused(old_xy):
    new_xy = [(0, 0), (99, 0), (99, 99), (0, 99)]
    with pytest.raises(FissuraError, match="points"):
        fit_manual_pair(ManualPair(old_key="", new_key="", old_xy=old_xy, new_xy=new_xy))

import re
from itertools import combinations

import numpy as np
import pytest
from helpers.flight import (
    ONE_DRONE_MISSION,
    SQUARE_PATH,
    TWO_DRONE_MISSION,
    make_mission,
    make_path,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fissura.errors import FissuraError
from fissura.flight.control.fleet import FlightRound
from fissura.flight.planning import camera
from fissura.flight.planning.coverage import iter_planned_outlines, rasterize_coverage
from fissura.flight.planning.mission import Drone, KeepOut, MissionSettings, Wall
from fissura.flight.planning.mission_file import format_mission_toml, read_mission
from fissura.flight.planning.planner import plan_mission
from fissura.flight.planning.route import build_route, estimate_flight_time_s
from fissura.flight.planning.validation import compute_required_airspace, find_mission_errors


def make_plan(width_m, height_m, drones=2, keep_outs=None, **values):
    fleet = [Drone(name=f"d{n}") for n in range(drones)]
    return plan_mission(
        Wall(width_m=width_m, height_m=height_m), fleet, MissionSettings(**values), keep_outs
    )


def sample_positions(mission, flight_path):
    """Return (N, 3) positions along `flight_path`, at most 5 cm apart."""
    stops = np.array(build_route(flight_path, mission.settings))[:, :3]
    return np.linspace(stops[:-1], stops[1:], 21).reshape(-1, 3)


def compute_coverage(mission):
    return rasterize_coverage(mission.wall, iter_planned_outlines(mission)).mean()


def test_the_footprint_matches_published_calibrations():
    view = camera.compute_footprint(1.2, 12)
    assert (view.above_m, view.below_m) == pytest.approx((0.20, 0.79), abs=0.01)
    assert camera.compute_mm_per_px(1.2) == pytest.approx(1.30, abs=0.005)
    assert camera.compute_max_mm_per_px(1.2, 12) == pytest.approx(1.61, abs=0.01)
    level, turned = (
        camera.compute_frame_outline(camera.Pose(2, 1, 1.2, yaw_deg), 0) for yaw_deg in (0, 20)
    )
    assert np.ptp(level, axis=0) == pytest.approx((1.25, 0.93), abs=0.01)
    assert turned[:, 0].max() == pytest.approx(2 + 1.2 * np.tan(np.radians(47.4)), abs=0.01)


@settings(max_examples=40)
@example(1.0, 0.9375, 1, 1.25)
@given(st.floats(0.5, 25), st.floats(0.5, 5.8), st.integers(1, 4), st.floats(0.9, 2))
def test_a_plan_sees_its_whole_wall_with_paths_kept_apart(width_m, height_m, drones, stand_off_m):
    mission = make_plan(width_m, height_m, drones, stand_off_m=stand_off_m)
    assert compute_coverage(mission) > 0.995
    for paths in mission.rounds.values():
        assert len({p.drone for p in paths}) == len(paths)
        for one, other in combinations(paths, 2):
            assert (
                cdist(
                    sample_positions(mission, one)[:, ::2], sample_positions(mission, other)[:, ::2]
                ).min()
                > 1.499
            )


@settings(max_examples=30)
@given(st.floats(-1, 11), st.floats(0.1, 3), st.floats(0, 3), st.integers(1, 3))
def test_no_path_passes_near_or_over_a_keep_out(left_m, width_m, bottom_m, drones):
    keep_out = KeepOut(left_m=left_m, right_m=left_m + width_m, bottom_m=bottom_m)
    mission = make_plan(12, 3, drones, [keep_out])
    x_m, z_m, _ = np.vstack([sample_positions(mission, p) for p in mission.paths]).T
    beside = (x_m > left_m - 0.99) & (x_m < keep_out.right_m + 0.99)
    assert (z_m[beside] < bottom_m - 0.499).all()
    # No lane fits between a keep-out and a wall end within 1.15 m, so that strip is not covered.
    end_strip_m = min(left_m, 12 - keep_out.right_m)
    max_margin_m = max(1.3, end_strip_m + 0.65) if end_strip_m <= 1.15 else 1.3
    assert compute_coverage(mission) > 1 - (width_m + max_margin_m) / 12


def test_battery_range_and_height_limit_a_plan():
    long_battery, short_battery = (make_plan(12, 3, battery_minutes=minutes) for minutes in (8, 3))
    assert len(short_battery.paths) > len(long_battery.paths)
    assert all(
        estimate_flight_time_s(build_route(p, short_battery.settings), short_battery.settings)
        < 0.65 * 180
        for p in short_battery.paths
    )
    for paths in make_plan(20, 2, 4, range_m=4).rounds.values():
        assert np.ptp([point.x_m for p in paths for point in p.waypoints]) <= 8
    tall = make_plan(4, 20)
    assert max(point.z_m for p in tall.paths for point in p.waypoints) <= 6
    assert compute_coverage(tall) == pytest.approx(6.2 / 20, abs=0.01)


@pytest.mark.parametrize("values", [{"stand_off_m": 0.4}, {"drift_per_move_m": 0.34}])
def test_no_plan_is_made_where_drift_could_reach_the_wall(values):
    with pytest.raises(FissuraError, match=r"No plan is safe(.|\n)*from the wall, but the drift"):
        make_plan(5, 2, **values)


LONG_PATH = make_path("B", *[(3 + 3 * (n % 2), 0.8) for n in range(12)])


@pytest.mark.parametrize(
    ("mission", "message"),
    [
        (
            make_mission(SQUARE_PATH, make_path("B", (2, 2.5), (3, 2.5))),
            r"A.*waypoint 2 and.*B.*0.70 m apart",
        ),
        (
            make_mission(make_path("A", (1, 1), (1, 6.5))),
            r"waypoint 2: 6.50 m up, above max_height_m",
        ),
        (make_mission(make_path("A", (1, 1), (1.1, 1.1))), r"waypoint 2: under 0.21 m"),
        (
            make_mission(make_path("A", (1, 1), (90, 1))),
            r"takes 9.1 min, and a battery is good for 5.2",
        ),
        (make_mission(SQUARE_PATH, SQUARE_PATH), "drone A has two paths in round 1"),
        (make_mission(SQUARE_PATH, drone=[Drone(name="B")]), "path 1: there is no drone 'A'"),
        (
            make_mission(SQUARE_PATH, LONG_PATH, settings=MissionSettings(separation_m=1.0)),
            "needs a separation_m of 1.2",
        ),
        (
            make_mission(
                make_path("A", (1, 1), (1, 3), (5, 3)), keep_out=[KeepOut(left_m=3, right_m=4)]
            ),
            "waypoint 3: could hit or land on keep_out 1",
        ),
        (
            make_mission(
                *TWO_DRONE_MISSION.paths, drone=[Drone(name=n, address="127.0.0.1") for n in "AB"]
            ),
            "two drones in round 1 have the address 127.0.0.1",
        ),
    ],
)
def test_a_dangerous_mission_is_refused_by_its_waypoint(mission, message):
    assert re.search(message, "\n".join(find_mission_errors(mission)))


def test_a_path_may_pass_a_shallow_pipe_and_under_a_balcony():
    pipe, balcony = (
        KeepOut(left_m=1, right_m=1.1, depth_m=0.2),
        KeepOut(left_m=0, right_m=6, bottom_m=2),
    )
    assert find_mission_errors(make_mission(SQUARE_PATH, keep_out=[pipe, balcony])) == []


def test_the_required_airspace_includes_the_drift_on_every_side():
    route = build_route(make_path("A", (1, 1), (2, 1), (3, 1)), ONE_DRONE_MISSION.settings)
    # Three times 5 cm at the root of 1 and of 4 moves, and 15 cm; 2 degrees over 2 m is 7 cm.
    assert compute_required_airspace([route], ONE_DRONE_MISSION.settings) == pytest.approx(
        (0.638, 3.45, 1.5, 1.72), abs=1e-3
    )


def test_a_round_needs_addresses_and_a_declared_floor(tmp_path):
    with pytest.raises(FissuraError, match=r"A has no address(.|\n)*floor_is_dry"):
        FlightRound(ONE_DRONE_MISSION, 1, tmp_path)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_written_mission_reads_back_the_same(tmp_path, ending):
    mission = make_plan(9, 3, 2, [KeepOut(left_m=4, right_m=5, bottom_m=2.5, depth_m=1.5)])
    mission = mission.model_copy(update={"wall": Wall(name='Süd "2"\\', width_m=9, height_m=3)})
    (file := tmp_path / "m.toml").write_text(
        format_mission_toml(mission), "utf-8-sig", newline=ending
    )
    assert read_mission(file) == mission


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "stand_off_m = 1.2",
            "stand_off_m = 120",
            "{line}: settings.stand_off_m is 120; it should",
        ),
        ("stand_off_m = 1.2", "stand_off_m = 1,2", "{line}, column"),
        ("stand_off_m = 1.2", "stand_off_m = nan", "{line}: .*finite"),
        (
            "stand_off_m = 1.2",
            "standoff_m = 1.2",
            "{line}: settings.standoff_m is not a known key",
        ),
        (
            "start_x_m = 3.5",
            'start_x_m = "3.5 m"',
            "{line}: path 2, start_x_m .* no quotes or unit",
        ),
        ("clear = false", 'clear = "no"', "{line}: .*true or false"),
        ("x_m = 5.5, z_m = 0.8", "x_m = 5.5", "path 2, waypoint 2, z_m is missing"),
        ("[[drone]]", "[[drones]]", "{line}: drones is not a known key"),
        ('name = "B"', 'name = "../B"', "{line}: drone 2, name"),
        # These are only read. Nothing is sent.
        ('address = ""', 'address = "tello.example"', "{line}: .*IPv4 address in numbers"),
        ('address = ""', 'address = "224.0.0.1"', "one drone on a local network"),
        ('address = ""', 'address = "127.0.0.1:99999"', "port from 1 to 65535"),
    ],
)
def test_a_mission_file_error_is_located_by_its_line_or_waypoint(tmp_path, old, new, message):
    text = format_mission_toml(TWO_DRONE_MISSION)
    line = text[: text.index(old)].count("\n") + 1
    (file := tmp_path / "m.toml").write_text(text.replace(old, new, 1))
    with pytest.raises(FissuraError, match=message.format(line=f"line {line}")):
        read_mission(file)


def test_plan_writes_a_mission_that_cannot_fly_until_a_person_completes_it(cli, tmp_path):
    file = tmp_path / "north.toml"
    arguments = (
        "plan",
        "--width-m",
        9,
        "--height-m",
        3,
        "--drones",
        2,
        "--keep-out",
        "4:5",
        "-o",
        file,
    )
    stdout = cli(*arguments).stdout
    assert "1.30 mm" in stdout
    assert "about 1.6 mm" in stdout
    assert (tmp_path / "north.plan.png").stat().st_size > 5000
    assert not re.search(r"\d+\.\d+\.\d+\.\d+", file.read_text())
    assert cli(*arguments).stdout == stdout
    file.write_text(edited_text := file.read_text() + "# edited\n")
    assert str(file) in cli(*arguments, status=2).stderr
    assert file.read_text() == edited_text
    (tmp_path / "north.plan.png").write_bytes(b"annotated by hand")
    assert (
        "leave out --keep-out" in cli("plan", "--check", file, *arguments[-4:-2], status=2).stderr
    )
    assert cli("plan", "--check", file).stdout == stdout
    assert [kept.read_bytes() for kept in tmp_path.glob("*kept*")] == [b"annotated by hand"]
    refusal = cli("fly", file, "--out", tmp_path / "out", status=2).stderr
    assert "drone A has no address" in refusal
    assert "floor_is_dry_textured_and_clear is not true" in refusal
    assert not (tmp_path / "out").exists()

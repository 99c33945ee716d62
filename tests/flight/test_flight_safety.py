"""Flights against the simulator, over loopback sockets and in virtual time."""

import asyncio
import ctypes
import errno
import math
import os
import re
import signal
import socket
import threading
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
from helpers.flight import ONE_DRONE_MISSION, TWO_DRONE_MISSION, make_mission, make_path
from helpers.flight_trials import (
    BlankVideoSource,
    fly_trial,
    sample_fault_conditions,
    sample_packet_loss,
)

from fissura.cli.fly_console import OperatorConsole
from fissura.errors import FissuraError
from fissura.flight.control.fleet import FlightRound
from fissura.flight.control.motion import MotionController
from fissura.flight.control.pilot import RouteFollower
from fissura.flight.control.recording import Recorder, list_recording_stems, read_log
from fissura.flight.planning.mission import Drone, KeepOut
from fissura.flight.simulator.config import SimulatorConfig
from fissura.flight.simulator.kinematics import DroneKinematics
from fissura.flight.simulator.scene import render_scene
from fissura.flight.simulator.spawn import spawn_simulated_drones
from fissura.flight.simulator.virtual_time import run_in_virtual_time

LOW_DRIFT = SimulatorConfig(drift_m=0.005)
LOW_DRIFT_PAIR = [LOW_DRIFT, replace(LOW_DRIFT, seed=1)]


def get_sent_commands(drone, *prefixes):
    return [
        text.decode()
        for _, text in drone.channel.received_datagrams
        if text.decode().startswith(prefixes)
    ]


def inject_faults(*rules):
    """Each rule is (datagram prefix, 1-based occurrences after takeoff, delay in seconds)."""

    def install(flight_round, drones):
        datagrams = []

        def override_delay(datagram):
            if datagrams or datagram == b"takeoff":
                datagrams.append(datagram)
            for start, numbers, delay_s in rules:
                if (
                    datagram.startswith(start)
                    and sum(d.startswith(start) for d in datagrams) in numbers
                ):
                    return delay_s
            return None

        drones[0].channel.override_delay = override_delay

    return install


def schedule_after(seconds, action):
    return lambda flight_round, drones: asyncio.get_running_loop().call_later(
        seconds, action, flight_round
    )


def assert_clean_landing(trial):
    assert not any(drone.kinematics.is_flying for drone in trial.drones)
    assert [drone.incidents for drone in trial.drones] == [[] for _ in trial.drones]
    assert not any(get_sent_commands(drone, "emergency") for drone in trial.drones)
    assert trial.has_consistent_move_log()
    assert not trial.has_resent_move()


def test_two_drones_fly_their_paths_at_once(tmp_path):
    trial = fly_trial(TWO_DRONE_MISSION, LOW_DRIFT_PAIR, tmp_path)
    assert trial.outcome.abort_reason is None
    assert_clean_landing(trial)
    for drone, end in zip(trial.drones, [(0.5, 1.4, 1.2), (3.5, 1.4, 1.2)], strict=True):
        assert drone.track[-1][:3] == pytest.approx(end, abs=0.08)
    assert max(pose.yaw_deg for pose in trial.drones[1].track) == pytest.approx(20, abs=3)
    assert trial.drones[1].executed_commands[1][0] < trial.drones[0].executed_commands[-1][0]
    assert min(trial.count_decoded_frames()) > 100


def test_the_height_does_not_drift(tmp_path):
    shuttle = make_mission(make_path("A", *[(n % 2, 1.5) for n in range(20)]))
    track = fly_trial(shuttle, [SimulatorConfig(seed=3)], tmp_path).drones[0].track
    assert max(abs(pose.z_m - 1.5) for pose in track[60:]) < 0.15


def test_a_move_whose_reply_is_lost_is_not_sent_again(tmp_path):
    trial = fly_trial(
        ONE_DRONE_MISSION,
        [LOW_DRIFT],
        tmp_path,
        before_takeoff=inject_faults((b"ok", range(1, 9), math.inf)),
    )
    assert trial.outcome.abort_reason is None
    assert len(get_sent_commands(trial.drones[0], "go")) == 3
    assert_clean_landing(trial)


def test_a_lost_move_is_not_sent_again_and_its_waypoint_is_still_visited(tmp_path):
    trial = fly_trial(
        ONE_DRONE_MISSION,
        [LOW_DRIFT],
        tmp_path,
        before_takeoff=inject_faults((b"go", [1], math.inf)),
    )
    assert (trial.outcome.abort_reason, trial.outcome.missed_waypoints) == (None, ())
    assert min(math.dist(pose[:2], (1.3, 0.8)) for pose in trial.drones[0].track) < 0.1
    assert_clean_landing(trial)


def test_rerouting_never_crosses_a_keep_out(tmp_path):
    corner = make_path("A", (2.0, 0.8), (2.0, 1.7), (2.0, 0.8), (3.0, 0.8), (4.0, 0.8))
    mission = make_mission(corner, keep_out=[KeepOut(left_m=2.9, right_m=5, bottom_m=1.4)])
    trial = fly_trial(
        mission, [LOW_DRIFT], tmp_path, before_takeoff=inject_faults((b"go", [2], math.inf))
    )
    assert "no safe alternative route" in trial.outcome.abort_reason
    assert_clean_landing(trial)


@pytest.mark.parametrize("late_s", [6, 7.5, 9, 10.5])
def test_a_late_ok_is_not_credited_to_the_next_move(tmp_path, late_s):
    # The first move's `ok` comes while the second, which never arrived, is awaited.
    rules = (b"ok", [2], late_s + 2), (b"go", [2], math.inf)
    trial = fly_trial(
        ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path, before_takeoff=inject_faults(*rules)
    )
    assert trial.outcome.abort_reason is None
    assert trial.drones[0].track[-1][:2] == pytest.approx((0.5, 1.4), abs=0.08)
    assert min(math.dist(pose[:2], (1.3, 1.4)) for pose in trial.drones[0].track) < 0.1
    assert_clean_landing(trial)


def test_a_move_delayed_past_its_timeout_lands_the_drone(tmp_path):
    trial = fly_trial(
        ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path, before_takeoff=inject_faults((b"go", [1], 6.5))
    )
    assert "ambiguous" in trial.outcome.abort_reason
    assert len(get_sent_commands(trial.drones[0], "go")) == 1
    assert not trial.drones[0].kinematics.is_flying


def test_duplicated_datagrams_have_no_effect(tmp_path):
    trial = fly_trial(
        TWO_DRONE_MISSION, [replace(c, duplicates=1) for c in LOW_DRIFT_PAIR], tmp_path
    )
    assert trial.outcome.abort_reason is None
    assert_clean_landing(trial)


@pytest.mark.parametrize("keep_alives", [4, 0])
def test_keep_alives_carry_a_drone_through_two_lost_moves(tmp_path, monkeypatch, keep_alives):
    monkeypatch.setattr("fissura.flight.control.motion._KEEP_ALIVE_COUNT", keep_alives)
    trial = fly_trial(
        ONE_DRONE_MISSION,
        [LOW_DRIFT],
        tmp_path,
        before_takeoff=inject_faults((b"go", [1, 2], math.inf)),
    )
    assert trial.drones[0].incidents == ([] if keep_alives else ["idle landing"])
    assert (trial.outcome.abort_reason is None) == bool(keep_alives)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"refused_move": (2, "error No valid imu")}, "refused `go .*No valid imu"),
        ({"refused_move": (1, "out of range")}, "out of range"),
        ({"battery_minutes": 0.3}, "low battery: 2.%"),
        ({"downlink_loss_at_s": 12}, "lost its link"),
    ],
)
def test_a_fault_in_one_drone_lands_both(tmp_path, fault, reason):
    trial = fly_trial(TWO_DRONE_MISSION, [replace(LOW_DRIFT, **fault), LOW_DRIFT_PAIR[1]], tmp_path)
    assert re.match(f"drone A.*{reason}", trial.outcome.abort_reason)
    assert trial.outcome.unconfirmed_landings == (("A",) if "downlink_loss_at_s" in fault else ())
    assert len(get_sent_commands(trial.drones[1], "go")) < 5
    assert_clean_landing(trial)


def test_uplink_loss_aborts_the_round(tmp_path):
    trial = fly_trial(
        TWO_DRONE_MISSION, [replace(LOW_DRIFT, uplink_loss_at_s=12), LOW_DRIFT_PAIR[1]], tmp_path
    )
    assert trial.outcome.abort_reason.startswith("drone A")
    assert [drone.incidents for drone in trial.drones] == [["idle landing"], []]
    assert trial.has_consistent_move_log()


def test_land_is_retried_until_confirmed(tmp_path):
    rules = (b"land", range(6), math.inf), (b"ok", [4], 6)
    assert_clean_landing(
        fly_trial(ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path, before_takeoff=inject_faults(*rules))
    )


def make_operator_console():
    inspection = SimpleNamespace(process=SimpleNamespace(returncode=None), crack_count=0)
    return OperatorConsole(inspection, requires_confirmation=False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("at_s", [5, 17])
def test_a_signal_lands_every_drone_and_a_second_does_not_stop_that(tmp_path, number, at_s):
    operator = make_operator_console()

    async def run_round():
        async with spawn_simulated_drones(
            TWO_DRONE_MISSION, 1, LOW_DRIFT_PAIR, BlankVideoSource
        ) as (mission, drones):

            def confirm_takeoff(flight_round):
                for delay_s in (at_s, at_s + 1):
                    asyncio.get_running_loop().call_later(delay_s, signal.raise_signal, number)
                return True

            with operator.attach_round(flight_round := FlightRound(mission, 1, tmp_path)):
                return await flight_round.fly_round(confirm_takeoff), drones

    outcome, drones = run_in_virtual_time(run_round())
    assert outcome.abort_reason in ("Ctrl-C", "SIGTERM")
    assert [
        (d.executed_commands[0][1], d.executed_commands[-1][1], d.kinematics.is_flying)
        for d in drones
    ] == 2 * [("takeoff", "land", False)]
    assert not any(drone.incidents for drone in drones)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a POSIX terminal")
def test_cut_can_be_typed_after_ctrl_d():
    (keyboard, terminal), stdin, cut = os.openpty(), os.dup(0), threading.Event()
    os.dup2(terminal, 0)
    try:
        operator = OperatorConsole(None, requires_confirmation=True)
        operator._flight_round = SimpleNamespace(in_flight=True, stop_motors=cut.set)
        os.write(keyboard, b"\x04cut\n")
        assert cut.wait(30)
    finally:
        os.dup2(stdin, 0)
        for descriptor in (keyboard, terminal, stdin):
            os.close(descriptor)


def test_no_thread_reads_descriptor_0():
    (read_end, write_end), stdin = os.pipe(), os.dup(0)
    os.dup2(read_end, 0)
    try:
        operator = OperatorConsole(None, requires_confirmation=True)
        assert os.path.samestat(os.fstat(0), os.stat(os.devnull))  # noqa: PTH116
        os.write(write_end, b"yes\n")
        assert operator.prompt_yes("")
    finally:
        os.dup2(stdin, 0)
        for descriptor in (read_end, write_end, stdin):
            os.close(descriptor)


def test_closing_a_windows_console_blocks_until_the_drones_have_landed(tmp_path, monkeypatch):
    handlers, airborne_on_return = [], []
    kernel32 = SimpleNamespace(SetConsoleCtrlHandler=lambda handler, add: handlers.append(handler))
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE, raising=False)
    windows = SimpleNamespace(platform="win32", stderr=SimpleNamespace(isatty=bool))
    monkeypatch.setattr("fissura.cli.fly_console.sys", windows)
    operator = make_operator_console()

    async def run_round():
        async with spawn_simulated_drones(
            TWO_DRONE_MISSION, 1, LOW_DRIFT_PAIR, BlankVideoSource
        ) as (mission, drones):

            def send_close_event():
                handlers[0](2)
                airborne_on_return.extend(drone.kinematics.is_flying for drone in drones)

            def start_handler_thread():
                thread.start()
                while not operator.interrupted and thread.is_alive():
                    thread.join(0.01)

            thread = threading.Thread(target=send_close_event)
            asyncio.get_running_loop().call_later(20, start_handler_thread)
            with operator.attach_round(flight_round := FlightRound(mission, 1, tmp_path)):
                assert not handlers[0](0)  # Ctrl-C is left to the signal handler.
                outcome = await flight_round.fly_round(lambda flight_round: True)
            thread.join()
            return outcome

    assert run_in_virtual_time(run_round()).abort_reason == "the terminal was closed"
    assert airborne_on_return == [False, False]


def test_the_first_land_command_after_stop_is_accepted(tmp_path):
    def abort_during_move(flight_round, drones):
        def schedule_abort(datagram):
            if datagram.startswith(b"go"):
                asyncio.get_running_loop().call_later(0.01, flight_round.request_abort, "test")

        drones[0].channel.override_delay = schedule_abort

    (drone,) = fly_trial(
        ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path, before_takeoff=abort_during_move
    ).drones
    commands = drone.channel.received_datagrams
    stop_at = next(time_s for time_s, text in commands if text == b"stop")
    assert drone.executed_commands[-1] == (pytest.approx(stop_at + 0.2, abs=0.05), "land")
    assert min(second[0] - first[0] for first, second in pairwise(commands[:-1])) > 0.1


@pytest.mark.parametrize("velocity_gain", [0.56, 0.8, 1.0])
def test_moves_are_confirmed_from_truncated_velocities(tmp_path, velocity_gain):
    mission = make_mission(
        make_path("A", (0.5, 0.8), (1.2, 1.5), (1.45, 1.5), (1.45, 1.2), (0.5, 1.2))
    )
    for seed in range(3):
        configs = replace(LOW_DRIFT, seed=seed, velocity_gain=velocity_gain)
        trial = fly_trial(mission, [configs], tmp_path / str(seed))
        assert trial.outcome.abort_reason is None
        assert_clean_landing(trial)


def test_a_drone_answers_a_second_flight_only_on_the_same_command_port(tmp_path):
    async def fly_three_times():
        async with spawn_simulated_drones(ONE_DRONE_MISSION, 1, [LOW_DRIFT], BlankVideoSource) as (
            mission,
            _,
        ):

            def fly_from_port(command_port):
                drone = mission.drones[0].model_copy(update={"command_port": command_port})
                flight_round = FlightRound(
                    mission.model_copy(update={"drones": [drone]}), 1, tmp_path
                )
                return flight_round.fly_round(lambda flight_round: True)

            for _ in range(2):
                assert (await fly_from_port(None)).abort_reason is None
                await asyncio.sleep(1)
            with pytest.raises(FissuraError, match=r"does not answer.*restart the drone"):
                await fly_from_port(0)

    run_in_virtual_time(fly_three_times())


def test_default_command_ports_differ_between_drones():
    addresses = [f"127.0.0.{index}" for index in range(1, 255)]
    addresses += [f"127.0.0.1:{port}" for port in range(8890, 8898)]
    ports = {Drone(name="A", address=address).local_command_port for address in addresses}
    assert len(ports) == len(addresses)


@pytest.mark.parametrize(
    ("drift_m", "is_textured", "abort_reason"),
    [
        ((0, -0.6), True, "from the wall according to its video"),
        ((0, 0.6), True, "from the wall according to its video"),
        ((0.4, -0.6), False, "above the floor"),
    ],
)
def test_undeclared_drift_lands_the_drone_before_the_wall(
    tmp_path, monkeypatch, drift_m, is_textured, abort_reason
):
    def add_constant_drift(self, pose, scale=1.0):
        if pose.z_m == 0:  # The takeoff is exact.
            return pose
        return pose._replace(z_m=pose.z_m + drift_m[0], distance_m=pose.distance_m + drift_m[1])

    monkeypatch.setattr(DroneKinematics, "_add_drift", add_constant_drift)
    scene = render_scene(1.6, 1.0, cracked=False) if is_textured else None
    trial = fly_trial(ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path, scene=scene)
    (drone,) = trial.drones
    assert abort_reason in trial.outcome.abort_reason
    assert (drone.incidents, drone.kinematics.is_flying) == ([], False)
    assert min(pose.distance_m for pose in drone.track) > 0.5
    events = read_log(list_recording_stems(tmp_path)[0])
    estimates_m = [event["wall_distance_m"] for event in events if "wall_distance_m" in event]
    expected_m = [drone.track[-1].distance_m] if is_textured else []
    assert estimates_m[-1:] == pytest.approx(expected_m, abs=0.15)


def test_cancelling_the_flight_lands_first(tmp_path):
    drones = []

    def cancel_later(flight_round, flying):
        drones.extend(flying)
        asyncio.get_running_loop().call_later(17, asyncio.current_task().cancel)

    with pytest.raises(asyncio.CancelledError):
        fly_trial(TWO_DRONE_MISSION, LOW_DRIFT_PAIR, tmp_path, before_takeoff=cancel_later)
    assert [(d.executed_commands[-1][1], d.kinematics.is_flying) for d in drones] == 2 * [
        ("land", False)
    ]


def test_an_unexpected_exception_lands_every_drone(tmp_path, monkeypatch):
    async def raise_error(self, right_deg):
        raise ZeroDivisionError

    monkeypatch.setattr(MotionController, "rotate_by", raise_error)
    trial = fly_trial(TWO_DRONE_MISSION, LOW_DRIFT_PAIR, tmp_path)
    assert "ZeroDivisionError" in trial.outcome.abort_reason
    assert not any(drone.kinematics.is_flying or drone.incidents for drone in trial.drones)


def test_a_full_disk_lands_every_drone(tmp_path, monkeypatch):
    def raise_disk_full(self, sync):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(flight_round):
        monkeypatch.setattr(Recorder, "_flush_files", raise_disk_full)
        flight_round.followers[0].link.recorder.close()

    trial = fly_trial(
        TWO_DRONE_MISSION, LOW_DRIFT_PAIR, tmp_path, before_takeoff=schedule_after(15, fill_disk)
    )
    assert "cannot be recorded: No space" in trial.outcome.abort_reason
    assert not any(drone.kinematics.is_flying or drone.incidents for drone in trial.drones)


def test_the_motors_are_cut_on_request(tmp_path):
    trial = fly_trial(
        TWO_DRONE_MISSION,
        LOW_DRIFT_PAIR,
        tmp_path,
        before_takeoff=schedule_after(15, FlightRound.stop_motors),
    )
    assert [drone.incidents for drone in trial.drones] == 2 * [["motors cut"]]


def find_free_ports():
    with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as two:
        one.bind(("127.0.0.1", 0))
        two.bind(("127.0.0.1", 0))
        return one.getsockname()[1], two.getsockname()[1]


@pytest.mark.parametrize(
    ("mission", "fault", "message"),
    [
        (
            TWO_DRONE_MISSION,
            {"battery_percent": 45},
            "A has 45% of battery, and its path needs 50%",
        ),
        (TWO_DRONE_MISSION, {"sdk": 20}, "SDK 2.0, so it cannot fly with others.*through a router"),
        (TWO_DRONE_MISSION, {"sdk": 13}, "SDK 1.3, so it cannot fly with others"),
        (TWO_DRONE_MISSION, {"loss": 1}, "A does not answer at 127.0.0.1"),
        (TWO_DRONE_MISSION, {"video_loss": 1}, "A sends no video"),
        (
            ONE_DRONE_MISSION,
            {"sdk": 20, "default_ports": True},
            "sends no video. It has SDK 2.0.*router",
        ),
    ],
)
def test_no_motor_starts_after_a_failed_check(tmp_path, monkeypatch, mission, fault, message):
    monkeypatch.setattr(RouteFollower, "fly_route", lambda self: pytest.fail("took off"))
    fault = fault | ({"default_ports": find_free_ports()} if "default_ports" in fault else {})
    with pytest.raises(FissuraError, match=message):
        fly_trial(
            mission,
            [replace(LOW_DRIFT, **fault), LOW_DRIFT_PAIR[1]][: len(mission.paths)],
            tmp_path,
        )


def test_no_motor_starts_without_confirmation(tmp_path):
    async def run_round():
        async with spawn_simulated_drones(
            TWO_DRONE_MISSION, 1, LOW_DRIFT_PAIR, BlankVideoSource
        ) as (mission, drones):
            return await FlightRound(mission, 1, tmp_path).fly_round(
                lambda flight_round: False
            ), drones

    outcome, drones = run_in_virtual_time(run_round())
    assert outcome.abort_reason == "not confirmed"
    assert [get_sent_commands(drone, "takeoff", "streamon") for drone in drones] == [[], []]


def test_a_plain_tello_flies_alone(tmp_path):
    plain = replace(
        LOW_DRIFT, sdk=13, through_router=False, default_ports=find_free_ports(), keyframe_s=8
    )
    trial = fly_trial(ONE_DRONE_MISSION, [plain], tmp_path)
    assert trial.outcome.abort_reason is None
    assert_clean_landing(trial)


def test_trial_checks_detect_resent_moves(tmp_path, monkeypatch):
    go = MotionController.move_by

    async def move_twice(self, *move):
        await go(self, *move)
        return await go(self, *move)

    monkeypatch.setattr(MotionController, "move_by", move_twice)
    trial = fly_trial(ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path / "flown twice")
    assert not trial.has_consistent_move_log()
    lost = inject_faults((b"go", [1], math.inf))
    assert fly_trial(
        ONE_DRONE_MISSION, [LOW_DRIFT], tmp_path / "resent", before_takeoff=lost
    ).has_resent_move()


# These seeds give each kind of fault and each rate of loss. benchmarks/flight.py flies many more.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 8, 11, 16, 20])
def test_seeded_faults(tmp_path, seed):
    configs = sample_fault_conditions(seed, 2) if seed % 3 else sample_packet_loss(seed, 0.02, 2)
    trial = fly_trial(TWO_DRONE_MISSION, configs, tmp_path)
    assert trial.has_consistent_move_log()
    assert not trial.has_resent_move()
    assert trial.airborne_count == 0
    assert min(trial.count_decoded_frames()) > 0
    for drone, config in zip(trial.drones, configs, strict=True):
        assert drone.incidents == [] or config.uplink_loss_at_s < math.inf

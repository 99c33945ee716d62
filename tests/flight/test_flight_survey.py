"""From simulated flights to surveys."""

import csv
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.factories import make_inspection
from helpers.flight import SETTINGS, make_mission, make_path
from helpers.flight_scoring import score_survey
from helpers.flight_trials import fly_trial
from PIL import Image

from fissura.errors import FissuraError
from fissura.flight.control.recording import (
    RECORDINGS_DIRECTORY,
    list_recording_stems,
    read_log,
    read_video,
)
from fissura.flight.mapping.dead_reckoning import Hover
from fissura.flight.mapping.live_inspection import LiveInspection
from fissura.flight.mapping.stills import STILLS_DIRECTORY, StillWriter
from fissura.flight.mapping.survey_builder import build_survey_from_recordings
from fissura.flight.planning.camera import Pose
from fissura.flight.planning.mission import Drone, Wall
from fissura.flight.planning.mission_file import format_mission_toml
from fissura.flight.planning.planner import plan_mission
from fissura.flight.planning.route import build_route
from fissura.flight.simulator.config import SimulatorConfig
from fissura.flight.simulator.demo_scenario import render_mission_scene
from fissura.flight.simulator.scene import render_scene
from fissura.media.video.decoding import DAMAGED
from fissura.media.video.frames import VideoFrame
from fissura.survey.edits import Editor
from fissura.survey.store import Survey, encode_inspection

WALL = Wall(name="north/../wall", width_m=3.2, height_m=1.2)
MISSION = plan_mission(WALL, [Drone(name="A"), Drone(name="B")], SETTINGS)


@pytest.fixture(scope="module")
def simulated_flight(cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight")
    (directory / "m.toml").write_text(format_mission_toml(MISSION))
    process = cli(
        "fly", directory / "m.toml", "--simulate", "--seed", 3, "--out", directory / "out"
    )
    return directory / "out", process


def load_wall_inspection(survey):
    return survey.read_photo(survey.list_ranks("name", 0, 1)[0].photo_id).inspection


def test_two_drones_report_each_crack_once_at_its_position(simulated_flight):
    output_directory, process = simulated_flight
    with Survey.open(output_directory) as survey:
        score, result = (
            score_survey(survey, render_mission_scene(MISSION, 3), WALL),
            load_wall_inspection(survey),
        )
    assert score.coverage > 0.98
    assert score.length_recall > 0.9
    # The second crosses the strip that neither drone flies in front of.
    assert (score.detections_per_crack, score.false_positive_count) == ((1, 1, 1), 0)
    assert score.position_error_m < 0.2
    assert abs(score.scale_error) < score.stated_error < 0.1
    assert all(measured == pytest.approx(true, abs=0.5) for true, measured in score.widths_mm)
    assert "simulated" in result.remarks[0]
    assert "3 cracks" in process.stdout
    assert "battery" in process.stderr
    with (output_directory / "cracks.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert sorted(int(float(row["place_x"]) / (3.2 / 3)) for row in rows) == [0, 1, 2]
    assert all(
        (output_directory / row["mask"]).resolve().is_relative_to(output_directory / "masks")
        for row in rows
    )


def test_each_hover_leaves_a_still_that_is_named_for_its_waypoint(simulated_flight):
    stems = list_recording_stems(simulated_flight[0] / RECORDINGS_DIRECTORY)
    for path, stem in zip(MISSION.paths, stems, strict=True):
        stills = sorted((simulated_flight[0] / STILLS_DIRECTORY / stem.name).iterdir())
        hover_count = sum(1 + bool(p.yaw_offset_deg) for p in build_route(path, SETTINGS)[1:])
        assert len(stills) == hover_count
        for number, waypoint in enumerate(path.waypoints, 1):
            assert any(f"waypoint-{number}_x{waypoint.x_m:.2f}" in still.name for still in stills)
        assert Image.open(stills[0]).size == (960, 720)


def test_a_still_is_the_sharpest_undamaged_frame_of_its_hover(tmp_path):
    texture = np.random.default_rng(0).integers(256, size=(64, 64, 1), dtype=np.uint8).repeat(3, 2)
    first, second = (Hover(number, 4, 0, 1, Pose(1, 2, 1.2, 0)) for number in (1, 2))
    writer = StillWriter(tmp_path, "flight")
    for blur_px, damage, hover in [
        (1, "", None),
        (5, "", first),
        (3, "", first),
        (1, DAMAGED, first),
        (7, "", first),
        (1, DAMAGED, second),
    ]:
        frame = VideoFrame.from_rgb(0, cv2.blur(texture, (blur_px, blur_px)))
        writer.add_frame(replace(frame, damage=damage), hover)
    writer.write_pending_still()
    (still,) = tmp_path.rglob("*.jpg")
    assert still == tmp_path / "stills/flight/001_waypoint-4_x1.00_z2.00.jpg"
    assert cv2.PSNR(np.array(Image.open(still)), cv2.blur(texture, (3, 3))) > 35


def test_video_is_packetized_like_a_tello(simulated_flight):
    sizes = [
        len(datagram)
        for _, datagram in read_video(
            list_recording_stems(simulated_flight[0] / RECORDINGS_DIRECTORY)[0]
        )
    ]
    assert max(sizes) == 1460 == np.median(sizes)
    assert max(sizes[:2]) < 40


def test_a_second_flight_does_not_mix_with_the_first(cli, simulated_flight):
    arguments = "fly", "--simulate", "--out", simulated_flight[0]
    assert "already holds a flight" in cli(*arguments, status=2).stderr
    assert "another wall" in cli(*arguments, "--round", 1, status=2).stderr


def test_simulated_cracks_never_join_a_real_survey(cli, tmp_path):
    with Survey.create(tmp_path) as survey:
        survey.add_inspection(encode_inspection(make_inspection("wall.jpg", [])))
    assert "simulated cracks" in cli("fly", "--simulate", "--out", tmp_path, status=2).stderr
    assert not (tmp_path / RECORDINGS_DIRECTORY).exists()


def test_a_crashed_flight_gives_a_survey_that_shows_what_it_missed(
    cli, inspector, simulated_flight, tmp_path
):
    shutil.copytree(simulated_flight[0] / RECORDINGS_DIRECTORY, tmp_path / RECORDINGS_DIRECTORY)
    for file in (tmp_path / RECORDINGS_DIRECTORY).iterdir():
        os.truncate(file, file.stat().st_size * (40 if "-A" in file.name else 0) // 100)
    cli("fly", "--recover", "--out", tmp_path)
    with Survey.open(tmp_path) as survey:
        result = load_wall_inspection(survey)
    assert "the recording breaks off" in result.remarks[-1]
    assert result.cracks
    unseen = [result.placement.to_world(np.array(ring)).astype("f4") for ring in result.unseen_xy]
    for position_xz, is_unseen in [((0.4, 0.4), False), ((2.9, 0.6), True)]:
        assert (
            any(cv2.pointPolygonTest(ring, position_xz, False) > 0 for ring in unseen) == is_unseen
        )

    with Survey.open(tmp_path) as survey:
        Editor(survey, survey.photo_ids()[0]).check()
        for file in (simulated_flight[0] / RECORDINGS_DIRECTORY).glob("*-A.*"):
            shutil.copy(file, tmp_path / RECORDINGS_DIRECTORY)
        with pytest.raises(FissuraError, match="has been reviewed"):
            build_survey_from_recordings(inspector, survey)
        assert [rank.reviewed for rank in survey.list_ranks()] == [True]


def test_lost_video_packets_are_not_taken_for_cracks(inspector, tmp_path):
    wall = Wall(width_m=1.6, height_m=0.8)
    mission = make_mission(make_path("A", (0.4, 0.7), (1.2, 0.7), (0.4, 0.7)), wall=wall)
    scene = render_scene(1.6, 0.8, cracked=False)
    fly_trial(
        mission,
        [replace(SimulatorConfig(), video_loss=0.02)],
        tmp_path / RECORDINGS_DIRECTORY,
        scene=scene,
    )
    assert any(
        "landed" in event
        for event in read_log(list_recording_stems(tmp_path / RECORDINGS_DIRECTORY)[0])
    )
    with Survey.create(tmp_path) as survey:
        assert build_survey_from_recordings(inspector, survey)
        assert load_wall_inspection(survey).cracks == ()
        assert score_survey(survey, scene, wall).coverage > 0.8


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX priorities")
def test_inspection_runs_in_a_low_priority_process_and_reports_its_crash(tmp_path):
    live = LiveInspection(tmp_path)
    try:
        parent_priority = os.getpriority(os.PRIO_PROCESS, 0)
        assert os.getpriority(os.PRIO_PROCESS, live.process.pid) == min(parent_priority + 10, 19)
        assert os.getpgid(live.process.pid) != os.getpgid(0)
    finally:
        live.process.kill()
    with pytest.raises(FissuraError, match="--recover"):
        live.wait_for_result()


@pytest.mark.parametrize(
    ("first_output", "message"),
    [("", "did not start within"), ('{"cracks": 0}\n', r"no progress for.*--recover")],
)
def test_a_hung_inspection_process_is_killed(tmp_path, monkeypatch, first_output, message):
    script = f"import os, time; os.write(1, {first_output.encode()!r}); time.sleep(600)"
    popen, processes = subprocess.Popen, []

    def start_hung_process(command, **options):
        processes.append(popen([sys.executable, "-c", script], **options))
        return processes[0]

    monkeypatch.setattr(subprocess, "Popen", start_hung_process)
    timeout_name = "_STALL_TIMEOUT_S" if first_output else "_STARTUP_TIMEOUT_S"
    monkeypatch.setattr(f"fissura.flight.mapping.live_inspection.{timeout_name}", 0.1)
    with pytest.raises(FissuraError, match=message):
        LiveInspection(tmp_path).wait_for_result()
    assert processes[0].returncode is not None

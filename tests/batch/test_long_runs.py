"""Runs that are killed, fill the disk, meet another run, or go to a cluster."""

import csv
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest
from helpers.process import CliProcess
from helpers.review import wait_until
from PIL import Image

import fissura
from fissura.batch.cluster import ClusterWorkers
from fissura.models.registry import load_model
from fissura.synthetic.strokes import sample_crack_path
from fissura.synthetic.wall import render_wall

PHOTO_COUNT = 70
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Photos, one of them broken and two with one mask name, and a clean run's survey."""
    directory = tmp_path_factory.mktemp("site")
    (directory / "photos").mkdir()
    stroke = sample_crack_path(np.random.default_rng(0), (10, 40), (330, 90), 3)
    wall = render_wall((130, 340), [stroke])
    for index in range(PHOTO_COUNT):
        Image.fromarray(wall[:, index : index + 160]).save(directory / f"photos/{index:03}.jpg")
    Image.fromarray(wall).save(directory / "photos/060.png")
    (directory / "photos/020.jpg").write_bytes(b"")
    assert len(fissura.inspect_files(directory / "photos", directory / "clean").failures) == 1
    return directory


def read_outputs(survey):
    files = [*survey.glob("*.csv"), *survey.glob("masks/*"), *survey.glob("pictures/*")]
    return {
        file.relative_to(survey): file.read_bytes() for file in [*files, survey / "report.html"]
    }


def start_run(site, output_directory, *options, **limits):
    return CliProcess("inspect", site / "photos", "-o", output_directory, *options, **limits)


def count_stored_photos(output_directory):
    with suppress(fissura.FissuraError), fissura.Survey.open(output_directory) as survey:
        return survey.count_photos()
    return 0


def test_a_run_killed_three_times_ends_as_an_uninterrupted_run(site, tmp_path):
    for moment in (
        lambda: count_stored_photos(tmp_path) > 10,
        lambda: count_stored_photos(tmp_path) > 30,
        lambda: any(tmp_path.glob("masks/*")),
    ):
        with start_run(site, tmp_path):
            wait_until(moment)
    finished = fissura.inspect_files(site / "photos", tmp_path)
    assert sum(outcome.unchanged for outcome in finished.outcomes) == PHOTO_COUNT
    assert read_outputs(tmp_path) == read_outputs(site / "clean")


@posix
def test_a_run_that_fills_the_disk_says_so_and_carries_on(site, tmp_path):
    with start_run(site, tmp_path, max_file_bytes=900_000) as run:
        result = run.wait_for_result()
    assert result.returncode == 2
    assert "Make room" in result.stderr and "Traceback" not in result.stderr
    assert 0 < count_stored_photos(tmp_path) < PHOTO_COUNT
    fissura.inspect_files(site / "photos", tmp_path)
    assert read_outputs(tmp_path) == read_outputs(site / "clean")


@posix
def test_ctrl_c_writes_the_report_and_lists_the_rest(site, tmp_path):
    with start_run(site, tmp_path) as run:
        wait_until(lambda: count_stored_photos(tmp_path))
        run.send_signal(signal.SIGINT)
        result = run.wait_for_result()
    assert result.returncode == 130 and "Stopped after" in result.stderr
    with (tmp_path / "photos.csv").open(encoding="utf-8") as file:
        assert len(list(csv.DictReader(file))) == PHOTO_COUNT + 1


def test_only_new_files_and_changed_settings_are_inspected(site, tmp_path):
    def list_inspected(inputs="photos", **options):
        run = fissura.inspect_files(tmp_path / inputs, tmp_path / "s", **options)
        return [outcome.job.input_file.source for outcome in run.outcomes if not outcome.unchanged]

    (tmp_path / "photos").mkdir()
    for name in ("001.jpg", "002.jpg"):
        shutil.copy(site / "photos" / name, tmp_path / "photos")
        assert list_inspected() == [name]
    (tmp_path / "photos/001.jpg").touch()
    assert list_inspected() == []
    assert list_inspected(mm_per_px=0.5) == ["001.jpg", "002.jpg"]
    assert list_inspected() == []

    shutil.copytree(load_model().directory, tmp_path / "model")
    replace(load_model(tmp_path / "model"), threshold=0.3).save()
    assert list_inspected("photos/001.jpg", model=tmp_path / "model") == ["001.jpg"]
    assert "Different models" in (tmp_path / "s/report.html").read_text(encoding="utf-8")
    assert list_inspected(model=tmp_path / "model") == ["002.jpg"]
    assert "Different models" not in (tmp_path / "s/report.html").read_text(encoding="utf-8")


def test_a_second_run_is_refused_while_the_first_lasts(site, tmp_path, cli):
    with fissura.Survey.create(tmp_path) as survey, survey.acquire_run_lock():
        done = cli("inspect", site / "photos/001.jpg", "-o", tmp_path, status=2)
    assert "Another run" in done.stderr and not count_stored_photos(tmp_path)


def test_a_cluster_that_loses_a_worker_gives_the_same_survey(site, tmp_path):
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:

        def start_dask(*arguments):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        # The scheduler runs in this process, which spares a start of Dask.
        cluster = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        client = stack.enter_context(distributed.Client(stack.enter_context(cluster), timeout=120))
        options = "--no-nanny", "--nthreads", "1"
        workers = [start_dask("worker", cluster.scheduler_address, *options) for _ in range(2)]
        client.wait_for_workers(2, timeout=120)
        with start_run(site, tmp_path / "s", "--cluster", client.scheduler.address) as run:
            wait_until(lambda: count_stored_photos(tmp_path / "s") > 10)
            workers[0].kill()
            assert count_stored_photos(tmp_path / "s") < PHOTO_COUNT
            result = run.wait_for_result()
        assert len(client.nthreads()) == 1
    assert result.returncode == 1, result.stderr
    assert read_outputs(tmp_path / "s") == read_outputs(site / "clean")


def test_a_slow_download_from_a_cluster_is_not_restarted():
    class SlowFuture:
        """Completes at the third poll. Its download outlasts any timeout."""

        poll_count = download_count = 0

        def done(self):
            self.poll_count += 1
            return self.poll_count >= 3

        def result(self, timeout=None):
            self.download_count += 1
            assert timeout is None and self.poll_count >= 3
            return ["part"]

    workers, future = ClusterWorkers.__new__(ClusterWorkers), SlowFuture()
    workers._killed_worker_error = ChildProcessError
    assert list(workers._wait_for_result(None, future, threading.Event())) == ["part"]
    assert future.download_count == 1


def test_a_cluster_that_is_not_there_is_named(site, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("fissura.batch.cluster._CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(fissura.FissuraError, match="Cannot reach a Dask scheduler"):
            fissura.inspect_files(site / "photos", tmp_path / "s", cluster=address)
    assert not (tmp_path / "s").exists()

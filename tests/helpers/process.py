"""Run the command line in a child process. On Linux it is forked with the libraries imported."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_CONTEXT.set_forkserver_preload(
    ["fissura.cli.main", "fissura.batch.runs", "fissura.batch.video", "fissura.evaluation.evaluate"]
)


class CliProcess:
    """A running `fissura` command, which is killed when its `with` block ends."""

    def __init__(self, *arguments, max_file_bytes=None):
        self._arguments = list(map(str, arguments))
        self._directory = tempfile.TemporaryDirectory()
        self._output_paths = [Path(self._directory.name, name) for name in ("stdout", "stderr")]
        state = Path.cwd(), dict(os.environ), self._output_paths, max_file_bytes
        self._process = _CONTEXT.Process(target=_run_main, args=(self._arguments, *state))
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self._process.kill()
        self._process.join()
        self._directory.cleanup()

    def is_running(self):
        return self._process.is_alive()

    def send_signal(self, signal_number):
        os.kill(self._process.pid, signal_number)

    def wait_for_result(self):
        """Wait for the exit, and return a `subprocess.CompletedProcess` with text output."""
        self._process.join()
        outputs = [path.read_text("utf-8", errors="replace") for path in self._output_paths]
        return subprocess.CompletedProcess(self._arguments, self._process.exitcode, *outputs)


def _run_main(arguments, working_directory, environment, output_paths, max_file_bytes):
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(output_paths, 1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    if max_file_bytes:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes,) * 2)
    sys.argv = ["fissura", *arguments]
    runpy.run_module("fissura", run_name="__main__")

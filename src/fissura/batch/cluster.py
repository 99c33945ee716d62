"""Dask workers. They read the input files; only the client process writes the survey."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any

from fissura import __version__
from fissura.batch.jobs import Job
from fissura.batch.workers import T, inspect_job
from fissura.errors import FissuraError, PhotoError, require_extra
from fissura.pipeline.inspector import Inspector
from fissura.pipeline.registry import ModelSpec, PipelineSpec
from fissura.survey.store import Failure, Part

_CONNECT_TIMEOUT_S, _WORKER_TIMEOUT_S = 10, 60
_POLL_INTERVAL_S = 0.02
_KILLED_WORKERS_CAUSE = "it stopped every worker that tried it; they may need more memory"
#: Enough to keep every worker busy while the oldest job, which is stored first, is still running.
_JOBS_PER_THREAD = 8


class ClusterWorkers:
    """Run jobs on the Dask scheduler at `address`. Implements `Workers`."""

    def __init__(
        self,
        address: str,
        inspector: Inspector,
        pipeline: PipelineSpec,
        model: ModelSpec,
        sensitivity: float,
    ) -> None:
        """Connect, and check that every worker has the version and model of `inspector`."""
        with require_extra("A cluster", ".[cluster]"):
            import distributed
        self._killed_worker_error = distributed.KilledWorker
        expected = f"{__version__}, {inspector.pipeline.model}"
        if isinstance(pipeline, str | Path) and Path(pipeline).is_file():
            pipeline = Path(pipeline).absolute()
        model_directory = Path(model).absolute() if model and Path(model).exists() else model
        self._inspector_arguments = pipeline, model_directory, sensitivity, expected
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            raise FissuraError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
            self._client.run(_check_worker_version, *self._inspector_arguments)
        except Exception as error:
            self.close()
            raise FissuraError(f"The cluster at {address} cannot do the work: {error}") from error
        self.capacity = _JOBS_PER_THREAD * sum(self._client.nthreads().values())

    def submit_job(self, job: Job, stop: Event) -> Iterable[Part]:
        future = self._client.submit(
            _run_job, _make_paths_absolute(job), *self._inspector_arguments, pure=False
        )
        return self._wait_for_result(job, future, stop)

    def submit_call(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        future = self._client.submit(
            _call_with_inspector, self._inspector_arguments, function, *arguments, pure=False
        )

        def wait_for_value() -> T:
            try:
                value: T = future.result()
            except self._killed_worker_error as error:
                raise PhotoError(_KILLED_WORKERS_CAUSE) from error
            return value

        return wait_for_value

    def _wait_for_result(self, job: Job, future: Any, stop: Event) -> Iterator[Part]:
        while not stop.is_set():
            try:
                # A timeout on `result` would cover the download too, and restart a slow one.
                if future.done():
                    yield from future.result()
                    return
                stop.wait(_POLL_INTERVAL_S)
            except self._killed_worker_error:
                yield Failure(job.input_file.source, job.path, _KILLED_WORKERS_CAUSE)
                return
            except Exception as error:
                raise FissuraError(
                    f"The cluster failed: {error!r}. What was stored so far is safe; "
                    "run the same command to carry on."
                ) from error
        yield Failure(job.input_file.source, job.path, "the run was stopped before its end")

    def close(self) -> None:
        self._client.close()


def _make_paths_absolute(job: Job) -> Job:
    return replace(
        job,
        input_file=replace(job.input_file, path=job.input_file.path.absolute()),
        annotated_path=job.annotated_path and job.annotated_path.absolute(),
        # Only the client writes in the survey directory.
        cache_directory=None,
        joined=tuple(map(_make_paths_absolute, job.joined)),
    )


@lru_cache(maxsize=2)
def _load_inspector(
    pipeline: PipelineSpec, model: ModelSpec, sensitivity: float, expected: str
) -> Inspector:
    inspector = Inspector(pipeline, model=model, sensitivity=sensitivity)
    if (actual := f"{__version__}, {inspector.pipeline.model}") != expected:
        raise FissuraError(f"a worker has Fissura {actual}, but this machine has {expected}")
    return inspector


def _check_worker_version(*inspector_arguments: Any) -> None:
    _load_inspector(*inspector_arguments)


def _call_with_inspector(
    inspector_arguments: tuple[Any, ...], function: Callable[..., T], *arguments: Any
) -> T:
    return function(_load_inspector(*inspector_arguments), *arguments)


def _run_job(job: Job, *inspector_arguments: Any) -> list[Part]:
    return list(inspect_job(_load_inspector(*inspector_arguments), job))

"""Local workers, which turn jobs into results and never access the survey."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import Any, Protocol, TypeVar

from fissura.batch.jobs import Job
from fissura.errors import FissuraError, PhotoError
from fissura.media.orthomosaic import is_orthomosaic
from fissura.media.photos import MAX_PAGES, count_animation_frames, list_pages
from fissura.models.runtime import occupy_core
from fissura.pipeline.inspector import Inspector
from fissura.survey.encoded_inspection import encode_inspection
from fissura.survey.store import Failure, Part

#: Called with the completed and total work of a long file; the total may be unknown.
OnProgress = Callable[[float, float | None], None]
T = TypeVar("T")
#: The network already uses every core. A second photo fills the gaps while the first is decoded
#: or traced; more would only add to the memory in use.
_THREAD_COUNT = 2
_logger = logging.getLogger(__name__)


class Workers(Protocol):
    """A pool that runs jobs: local threads or a Dask cluster."""

    #: The maximum number of jobs in flight.
    capacity: int

    def submit_job(self, job: Job, stop: Event) -> Iterable[Part]:
        """Start `job` and return immediately. Iterating the result blocks until it is ready."""
        ...

    def submit_call(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Start `function(inspector, *arguments)`. Calling the result waits for its value."""
        ...

    def close(self) -> None: ...


class LocalWorkers:
    capacity = 4 * _THREAD_COUNT

    def __init__(self, inspector: Inspector, on_progress: OnProgress | None) -> None:
        self._inspector, self._on_progress = inspector, on_progress
        self._pool = ThreadPoolExecutor(_THREAD_COUNT)

    def submit_job(self, job: Job, stop: Event) -> Iterable[Part]:
        parts = inspect_job(self._inspector, job, stop, self._on_progress)
        if job.is_recording or is_orthomosaic(job.input_file.path):
            return parts  # It has threads of its own, and its parts are stored as they come.
        future = self._pool.submit(_call_on_core, list, parts)
        return (part for ready in [future] for part in ready.result())

    def submit_call(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return self._pool.submit(_call_on_core, function, self._inspector, *arguments).result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _call_on_core(function: Callable[..., T], *arguments: Any) -> T:
    with occupy_core():
        return function(*arguments)


def inspect_job(
    inspector: Inspector,
    job: Job,
    stop: Event | None = None,
    on_progress: OnProgress | None = None,
    workers: Workers | None = None,
) -> Iterator[Part]:
    """Yield a job's results as they are computed. On an error, the last one is a `Failure`.

    A job with a `surface` needs `workers`, among which it distributes its photos.
    """
    _logger.debug("Inspecting %s", job.input_file.source)
    try:
        if job.surface and workers:
            from fissura.batch.surface import inspect_surface

            yield from inspect_surface(inspector, job, workers, stop or Event(), on_progress)
        else:
            yield from _iter_parts(inspector, job, stop, on_progress)
        return
    except FissuraError as error:
        cause = str(error).removeprefix(f"{job.input_file.path}: ")
    except MemoryError:
        cause = "there is not enough memory; close other programs, or cut the photo into parts"
    except Exception as error:  # A fault with one file must not cost the others.
        cause = f"an unexpected {type(error).__name__} ({' '.join(str(error).split())})"
        # A traceback could quote a stream's address, with its password.
        _logger.debug("Unexpected error in %s", job.input_file.source, exc_info=not job.address)
    if job.address:
        cause = cause.replace(job.address, "the stream")
    yield Failure(job.input_file.source, job.path, cause)


def _iter_parts(
    inspector: Inspector, job: Job, stop: Event | None, on_progress: OnProgress | None
) -> Iterator[Part]:
    path, source = job.input_file.path, job.input_file.source
    user_metadata: dict[str, Any] = {"element": job.element, "notes": job.notes}
    long_job_options: dict[str, Any] = user_metadata | {
        "scale": job.scale,
        "stop": stop,
        "on_progress": on_progress,
    }
    if job.joined:
        from fissura.batch.joining import join_photos

        yield from join_photos(inspector, job, stop or Event())
    elif job.input_file.page_count > 1:
        yield from _inspect_pages(inspector, job, stop)
    elif job.is_recording:
        from fissura.batch.video import inspect_video

        video = job.address or path
        yield from inspect_video(
            inspector, video, source, annotated=job.annotated_path, **long_job_options
        )
    elif is_orthomosaic(path):
        from fissura.batch.orthomosaic import inspect_orthomosaic

        yield inspect_orthomosaic(inspector, path, source, **long_job_options)
    else:
        yield encode_inspection(
            replace(inspector.inspect(path, scale=job.scale), source=source, **user_metadata)
        )
        if (frame_count := count_animation_frames(path)) > 1:
            cause = f"only the first of its {frame_count} frames was inspected; convert it to MP4"
            yield Failure(source, path, cause)


def _inspect_pages(inspector: Inspector, job: Job, stop: Event | None) -> Iterator[Part]:
    """Inspect a multi-page file. Pages after the first are stored with their pixels."""
    path, source = job.input_file.path, job.input_file.source
    page_indices = list_pages(path)
    if len(page_indices) > MAX_PAGES:
        raise PhotoError(f"it has more than {MAX_PAGES} pages; split it")
    causes = {}
    for page_index in page_indices:
        if stop and stop.is_set():
            yield Failure(source, path, "the run was stopped before its end")
            return
        try:
            result = inspector.inspect(path, scale=job.scale, page_index=page_index)
        except PhotoError as error:
            causes[str(page_index + 1)] = str(error).removeprefix(f"{path}: ")
            continue
        result = replace(result, source=source, element=job.element, notes=job.notes)
        if page_index != page_indices[0]:
            result = replace(result, source=f"{source}/page {page_index + 1}", path=None)
        yield encode_inspection(result, keep_pixels=result.path is None)
    if causes:
        cause = "; ".join(dict.fromkeys(causes.values()))
        yield Failure(f"{source}/page {', '.join(causes)}", path, cause)

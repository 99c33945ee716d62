"""Join photos in 3D, where they do not stitch into one flat map.

The flat stitching is one task of a worker. Structure from motion and the merging run in the
process that writes the survey, which caches their steps and distributes the photos to the workers.
"""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from threading import Event

from fissura.batch.jobs import Job, SurfaceOptions
from fissura.batch.joining import NonPlanarGroup
from fissura.batch.workers import LocalWorkers, OnProgress, Workers, inspect_job
from fissura.errors import FissuraError
from fissura.filesystem import atomic_write, compute_file_sha256
from fissura.pipeline.inspector import Inspector
from fissura.survey.records import to_json
from fissura.survey.store import Part

_LOGGER = logging.getLogger(__name__)
#: The cached `NonPlanarGroup.flat_group_count`. If it exists, a run starts with the 3D join.
_FLAT_COUNT_NAME = "flat_group_count.txt"


def submit_join(
    inspector: Inspector, job: Job, workers: Workers, stop: Event, on_progress: OnProgress | None
) -> Iterable[Part]:
    """Start a `joined` job, as `Workers.submit_job` does: flat if possible, and else in 3D."""
    count_path = job.cache_directory and job.cache_directory / _get_sfm_path(job) / _FLAT_COUNT_NAME
    cached_text = count_path.read_text() if count_path and count_path.is_file() else ""
    # Local workers compute a part when it is consumed; a cluster would compute all of them.
    flat_job = replace(job, stops_if_non_planar=not isinstance(workers, LocalWorkers))
    submitted = () if cached_text.isdecimal() else workers.submit_job(flat_job, stop)

    def iter_parts() -> Iterator[Part]:
        flat_parts = iter(submitted)
        if cached_text.isdecimal():
            flat_count = int(cached_text)
        elif isinstance(first_part := next(flat_parts, None), NonPlanarGroup):
            flat_count = first_part.flat_group_count
            if count_path:
                count_path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(count_path) as temporary_path:
                    temporary_path.write_text(str(flat_count))
        else:
            yield from chain([first_part] if first_part else [], flat_parts)
            return
        surface_job = replace(job, surface=SurfaceOptions(flat_group_count=flat_count))
        parts = inspect_job(inspector, surface_job, stop, on_progress, workers)
        if (first_part := next(parts, None)) is not None:
            yield from chain([first_part], parts)
            return
        if cached_text.isdecimal() or flat_job.stops_if_non_planar:
            flat_parts = iter(workers.submit_job(job, stop))
        yield from (part for part in flat_parts if not isinstance(part, NonPlanarGroup))

    return iter_parts()


def join_in_3d(
    inspector: Inspector, job: Job, workers: Workers, stop: Event, on_progress: OnProgress | None
) -> Iterator[Part]:
    """Yield the results of a job whose `surface` has no reconstruction; none if flat is as good."""
    from fissura.batch.surface import SurfaceRun
    from fissura.surface.structure_from_motion import reconstruct_photos

    def report_step(finished_count: int, step_count: int) -> None:
        if stop.is_set():
            raise FissuraError("the run was stopped before its end")
        if on_progress:
            on_progress(finished_count / step_count / 2, 1)

    def report_merging(finished: float, total: float | None) -> None:
        if on_progress and total:
            on_progress((1 + finished / total) / 2, 1)

    assert job.surface
    photos = {m.input_file.source: (m.input_file.path, m.scale) for m in job.joined}
    cache = (
        nullcontext(job.cache_directory) if job.cache_directory else tempfile.TemporaryDirectory()
    )
    with cache as cache_directory:
        try:
            directory = Path(cache_directory, _get_sfm_path(job))
            reconstruction = reconstruct_photos(photos, directory, report_step)
            if len(reconstruction.unaligned) + 1 >= job.surface.flat_group_count:
                return
            run = SurfaceRun(inspector, job, reconstruction, workers, stop, report_merging, True)
            scene = run.build_scene()
        except FissuraError as error:
            if stop.is_set():
                raise
            _LOGGER.warning("%s could not be joined in 3D: %s", job.input_file.source, error)
            return
        yield from run.iter_parts(scene)


def _get_sfm_path(job: Job) -> Path:
    """Return the cache subdirectory for exactly these photos and focal lengths."""
    key = to_json([(compute_file_sha256(m.path), m.scale.focal_px) for m in job.joined])
    return Path("sfm", hashlib.sha256(key.encode()).hexdigest()[:16])

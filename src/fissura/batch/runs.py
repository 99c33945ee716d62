"""Inspect files, directories or a stream into a survey, and write its report."""

import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, current_thread, main_thread

from fissura.batch import jobs as planning
from fissura.batch import surface_jobs
from fissura.batch.cluster import ClusterWorkers
from fissura.batch.duplicates import identify_jobs
from fissura.batch.execution import JobOutcome, run_jobs
from fissura.batch.jobs import Job, SurfaceOptions
from fissura.batch.scale_precedence import check_camera_groups, complete_job
from fissura.batch.workers import OnProgress
from fissura.errors import FissuraError
from fissura.measure.grading.grades import Standard
from fissura.measure.scale import ScaleOptions
from fissura.media.discovery import list_files
from fissura.pipeline.inspector import Inspector, merge_scale_options
from fissura.pipeline.registry import PipelineSpec
from fissura.pipeline.sensitivity import DEFAULT_SENSITIVITY
from fissura.report import write_outputs
from fissura.report.summary import Totals
from fissura.survey.details import SurveyDetails
from fissura.survey.store import DATABASE_NAME, Failure, Survey, Uninspected

InputPath = str | os.PathLike[str]
_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    """The result of `inspect_files`."""

    report: Path
    #: Totals of the whole survey, including earlier runs.
    totals: Totals
    outcomes: list[JobOutcome]
    #: Whether it was stopped before its last file.
    stopped: bool
    #: Every file of the survey that failed, was skipped or is a duplicate.
    uninspected: list[Uninspected]

    @property
    def failures(self) -> list[Failure]:
        return [failure for outcome in self.outcomes for failure in outcome.failures]


def inspect_files(
    inputs: InputPath | Iterable[InputPath],
    out: InputPath,
    *,
    mm_per_px: float | None = None,
    scale: ScaleOptions | None = None,
    standard: Standard | str | Path | None = None,
    join: bool = False,
    reconstruction: InputPath | None = None,
    mesh: InputPath | None = None,
    metres_per_unit: float | None = None,
    annotated_video: bool = False,
    afresh: bool = False,
    photo_csv: InputPath | None = None,
    csv_encoding: str | None = None,
    replace_scales: bool = False,
    forget_missing: bool = False,
    discard_edits: bool = False,
    include_gps: bool | None = None,
    pipeline: PipelineSpec = "default",
    model: str | Path | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    cluster: str | None = None,
    stop: Event | None = None,
    on_start: Callable[[Sequence[Job]], None] = lambda jobs: None,
    on_progress: OnProgress | None = None,
    on_outcome: Callable[[JobOutcome], None] = lambda outcome: None,
) -> Run:
    """Inspect photos, videos, orthomosaics, directories or one stream into the survey at `out`.

    This is `fissura inspect`, and the keywords are its options. Setting `stop`, from another
    thread, ends a run or a live stream and keeps its results. The `on_*` callbacks show progress.
    """
    if discard_edits and not forget_missing:
        raise FissuraError("--discard-edits applies to files that are gone; add --forget-missing.")
    jobs = plan_run(
        [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs),
        Path(out),
        merge_scale_options(mm_per_px, scale),
        photo_csv=None if photo_csv is None else Path(photo_csv),
        csv_encoding=csv_encoding,
        join=join,
        surface=SurfaceOptions(
            None if reconstruction is None else Path(reconstruction),
            None if mesh is None else Path(mesh),
            metres_per_unit,
        ),
        annotated_video=annotated_video,
        afresh=afresh,
        replace_scales=replace_scales,
    )
    on_start(jobs)
    return run_survey_jobs(
        *(Path(out), jobs, standard, pipeline, model),
        sensitivity=sensitivity,
        cluster=cluster,
        forget_missing=forget_missing,
        discard_edits=discard_edits,
        include_gps=include_gps,
        stop=stop,
        on_progress=on_progress,
        on_outcome=on_outcome,
    )


def plan_run(
    inputs: Sequence[InputPath],
    output_directory: Path,
    scale: ScaleOptions,
    *,
    photo_csv: Path | None = None,
    csv_encoding: str | None = None,
    join: bool = False,
    surface: SurfaceOptions | None = None,
    annotated_video: bool = False,
    afresh: bool = False,
    replace_scales: bool = False,
) -> list[Job]:
    """Return the jobs of a run, with those that are left out last. No results change yet."""
    surface = surface or SurfaceOptions()
    if streams := [str(item) for item in inputs if _ADDRESS.match(os.fspath(item))]:
        if len(inputs) > 1 or photo_csv or surface != SurfaceOptions():
            raise FissuraError("Give a live stream on its own, with no other input.")
        jobs = [planning.create_stream_job(streams[0], scale)]
    else:
        paths = [Path(item) for item in inputs]
        if not any(map(os.path.lexists, paths)):
            raise FissuraError(f"No such file or directory: {', '.join(map(str, paths))}.")
        projects = surface_jobs.find_projects(paths, surface.reconstruction)
        surface_jobs.check_surface_options(surface, bool(projects))
        files = list_files(paths, out=output_directory)
        if projects:
            files = surface_jobs.remove_generated_images(files, projects)
        planning.check_inputs_outside_outputs(
            (file.path for file, reason in files.items() if not reason), output_directory
        )
        is_single_file = len(paths) == 1 and paths[0].is_file()
        jobs = planning.plan_jobs(
            files, scale, photo_csv, csv_encoding, is_single_file=is_single_file
        )
        jobs = [replace(job, afresh=afresh, replace_scale=replace_scales) for job in jobs]
        jobs = _reconcile_jobs(jobs, output_directory, surface, projects, join=join)
    return planning.add_annotated_paths(jobs, output_directory) if annotated_video else jobs


def _reconcile_jobs(
    jobs: list[Job],
    output_directory: Path,
    surface: SurfaceOptions,
    projects: Sequence[Path],
    *,
    join: bool,
) -> list[Job]:
    """Compare the files with each other and with the survey, if `out` has one already."""
    with ExitStack() as stack:
        survey = None
        if (output_directory / DATABASE_NAME).exists():
            survey = stack.enter_context(Survey.create(output_directory))
            stack.enter_context(survey.acquire_run_lock())
        jobs = identify_jobs(jobs, survey)
        check_camera_groups(jobs, survey)
        jobs = surface_jobs.group_surface_photos(jobs, surface, projects, survey)
        if join:
            # Photos are joined by element, so those of an earlier run must be known beforehand.
            jobs = [replace(job, element=complete_job(job, survey).element) for job in jobs]
            jobs = planning.group_joined_photos(jobs)
    cache_directory = output_directory / ".cache"
    return [replace(job, cache_directory=cache_directory) if job.joined else job for job in jobs]


def run_survey_jobs(
    output_directory: Path,
    jobs: Sequence[Job],
    standard: Standard | str | Path | None = None,
    pipeline: PipelineSpec = "default",
    model: str | Path | None = None,
    *,
    sensitivity: float = DEFAULT_SENSITIVITY,
    cluster: str | None = None,
    forget_missing: bool = False,
    discard_edits: bool = False,
    include_gps: bool | None = None,
    stop: Event | None = None,
    on_progress: OnProgress | None = None,
    on_outcome: Callable[[JobOutcome], None] = lambda outcome: None,
) -> Run:
    """Run planned jobs into the survey and write its outputs. See `inspect_files`."""
    # Mistakes in the options must show before anything is written.
    SurveyDetails().apply_changes(standard)
    inspector = Inspector(pipeline, model=model, sensitivity=sensitivity)
    if cluster and jobs[0].address:
        raise FissuraError("A live stream is inspected on this machine; leave out the cluster.")
    workers = ClusterWorkers(cluster, inspector, pipeline, model, sensitivity) if cluster else None
    outcomes: list[JobOutcome] = []
    with (
        _handle_interrupt(stop or Event()) as stop,
        Survey.create(output_directory) as survey,
        survey.acquire_run_lock(),
    ):
        survey.update_details(standard=standard, include_gps=include_gps)
        survey.forget_missing(results=False)
        run = run_jobs(
            inspector,
            jobs,
            survey,
            stop=stop,
            on_progress=on_progress,
            workers=workers,
            forget_missing=forget_missing,
        )
        with suppress(KeyboardInterrupt), closing(run):
            for outcome in run:
                outcomes.append(outcome)
                on_outcome(outcome)
        if remaining := jobs[len(outcomes) :]:
            survey.add_unreached(file for job in remaining for file in job.files)
            survey.add_unreached(job.input_file for job in remaining if job.omission)
        elif forget_missing:
            # Only now have the photos that were merely moved been recognised.
            survey.forget_missing(results=True, discard_edits=discard_edits)
        totals = write_outputs(survey)
        return Run(
            output_directory / "report.html",
            totals,
            outcomes,
            bool(remaining),
            survey.list_uninspected(),
        )


@contextmanager
def _handle_interrupt(stop: Event) -> Iterator[Event]:
    """Set `stop` on the first SIGINT, for an orderly end; the second raises KeyboardInterrupt."""

    def request_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous_handler = signal.getsignal(signal.SIGINT)
    # A program that handles Ctrl-C itself keeps doing so.
    is_default_handler = previous_handler in (signal.default_int_handler, signal.SIG_IGN)
    if not (is_default_handler and current_thread() is main_thread()):
        yield stop
        return
    signal.signal(signal.SIGINT, request_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous_handler)

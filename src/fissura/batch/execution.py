"""Run jobs on workers and store their results in one survey, in order."""

import pickle
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from threading import Event
from typing import IO

from fissura.batch.jobs import Job
from fissura.batch.scale_precedence import complete_job
from fissura.batch.workers import LocalWorkers, OnProgress, Workers, inspect_job
from fissura.pipeline.inspector import Inspector
from fissura.results import Inspection
from fissura.survey.fingerprints import FileStamp, get_file_stamp
from fissura.survey.store import (
    EncodedInspection,
    Failure,
    Part,
    Recording,
    Survey,
    Uninspected,
    reconcile_groups,
)


@dataclass
class JobOutcome:
    """The result of running one job."""

    job: Job
    #: It was in the survey already, with the same settings.
    unchanged: bool = False
    #: It has a scale from an earlier run, and not this run's.
    kept_scale: bool = False
    #: How many of its files have changed since their results were stored.
    changed: int = 0
    failures: list[Failure] = field(default_factory=list)
    #: By image source: why it did not get the requested scale.
    scale_problems: dict[str, str] = field(default_factory=dict)
    #: Its entry in the list of what was not inspected, if the run left it out.
    uninspected: Uninspected | None = None

    def __post_init__(self) -> None:
        self._stamps_before = self._get_file_stamps()

    @property
    def is_final(self) -> bool:
        """Return False if a file failed, or changed while it was read (as during a copy)."""
        return not self.failures and self._get_file_stamps() == self._stamps_before

    def _get_file_stamps(self) -> list[FileStamp | None]:
        return [get_file_stamp(file.path) for file in self.job.files]


def run_jobs(
    inspector: Inspector,
    jobs: Sequence[Job],
    survey: Survey,
    *,
    stop: Event | None = None,
    on_progress: OnProgress | None = None,
    workers: Workers | None = None,
    forget_missing: bool = False,
) -> Generator[JobOutcome, None, None]:
    """Store each job's results, in the order of the jobs, and yield once they are stored.

    That order makes a run that was killed and started again end as one that was not. The caller
    holds `survey.exclusive()`.

    Args:
        inspector: Names the pipeline and the model, and does the work unless `workers` do.
        jobs: What to inspect. Those that the survey has, unchanged, are passed over.
        survey: Where to store the results.
        stop: Set it to end early. A video under way keeps what it has so far.
        on_progress: Called from within a long file.
        workers: In place of this machine's threads.
        forget_missing: Let a map be made again without those of its photos that are gone.
    """
    stop = stop or Event()
    reconcile_groups(survey, [job.files for job in jobs], forget=forget_missing)
    pending: deque[tuple[JobOutcome, Iterable[Part]]] = deque()
    with closing(workers or LocalWorkers(inspector, on_progress)) as pool:
        for job_count, job in enumerate(jobs, 1):
            outcome = _resolve_job(inspector, job, survey)
            if outcome.unchanged or job.omission:
                pending.append((outcome, ()))
            elif job.surface:
                pending.append(
                    (outcome, inspect_job(inspector, outcome.job, stop, on_progress, pool))
                )
            elif job.joined:
                from fissura.batch.surface_joining import submit_join

                parts = submit_join(inspector, outcome.job, pool, stop, on_progress)
                pending.append((outcome, parts))
            else:
                pending.append((outcome, pool.submit_job(outcome.job, stop)))
            while len(pending) > (pool.capacity if job_count < len(jobs) else 0):
                if stop.is_set() or not _store_job(inspector, *pending[0], survey, stop):
                    return
                yield pending.popleft()[0]


def _resolve_job(inspector: Inspector, requested: Job, survey: Survey) -> JobOutcome:
    """Merge the job with the settings stored in the survey, and find whether it is up to date."""
    if requested.address or requested.omission:
        return JobOutcome(requested)
    stored_inputs = [survey.inputs.find_by_path(file.path) for file in requested.files]
    members = tuple(complete_job(member, survey) for member in requested.members)
    job = replace(requested, joined=members) if requested.joined else members[0]
    if stored_inputs[0] and not requested.joined:
        job = replace(
            job,
            input_file=replace(
                job.input_file, source=stored_inputs[0].resolve_source_name(job.input_file.source)
            ),
        )
    settings = job.build_settings(inspector.pipeline)
    unchanged = (not job.annotated_path or job.annotated_path.exists()) and all(
        stored_input and stored_input.is_done(file.source, settings[file])
        for file, stored_input in zip(job.files, stored_inputs, strict=True)
    )
    pairs = zip(members, requested.members, strict=True)
    kept_scale = any(member.scale != requested_member.scale for member, requested_member in pairs)
    changed = (
        0
        if unchanged
        else sum(not stored_input.is_unchanged for stored_input in stored_inputs if stored_input)
    )
    return JobOutcome(job, unchanged, kept_scale, changed)


def _store_job(
    inspector: Inspector, outcome: JobOutcome, parts: Iterable[Part], survey: Survey, stop: Event
) -> bool:
    """Store a job's results, and return whether the job ran to completion."""
    job = outcome.job

    def record_parts() -> Iterator[Part]:
        for part in parts:
            if isinstance(part, Failure):
                outcome.failures.append(part)
            elif isinstance(part, EncodedInspection):
                source, problem = part.inspection.source, part.inspection.quality.scale_problem
                outcome.scale_problems.pop(source, None)
                outcome.scale_problems |= {source: problem} if problem else {}
            yield part

    if omission := job.omission:
        entry = survey.add_uninspected(
            job.input_file, omission.kind, omission.cause, omission.original
        )
        outcome.uninspected = entry
        if entry.kind == "failed":
            outcome.failures.append(Failure(entry.source, entry.path, entry.cause))
    elif outcome.unchanged:
        for file in job.files:
            survey.clear_failure(file.source, file.path)
        _store_scale_scopes(job, survey)
    elif job.is_recording:
        return _store_recording(inspector, outcome, record_parts(), survey, stop)
    else:
        settings = job.build_settings(inspector.pipeline)[job.input_file]
        is_stored = False
        for part in record_parts():
            if isinstance(part, EncodedInspection) and (
                failure := _check_scale_loss(outcome, [part.inspection], survey)
            ):
                survey.add_failure(failure.source, failure.path, failure.cause)
            elif isinstance(part, EncodedInspection):
                with survey.transaction():
                    survey.add_inspection(part, settings)
                    _store_scale_scopes(job, survey)
                    survey.inputs.mark_complete(job.files if outcome.is_final else [])
                is_stored = True
            elif isinstance(part, Failure) and not stop.is_set():
                survey.add_failure(part.source, part.path, part.cause)
            else:
                return False
        if is_stored and outcome.failures:
            # Only a part was read, so the next run must list the failure again.
            survey.inputs.update_input(job.input_file.path, settled=False)
    return True


def _store_scale_scopes(job: Job, survey: Survey) -> None:
    for member in job.members:
        survey.inputs.update_input(member.input_file.path, scale_scope=member.scale_scope)


def _store_recording(
    inspector: Inspector, outcome: JobOutcome, parts: Iterable[Part], survey: Survey, stop: Event
) -> bool:
    job = outcome.job
    recording = Recording(survey, job.input_file.source, job.files)
    # Earlier results are replaced only by complete ones.
    must_be_complete = bool(job.joined or (job.path and recording.list_photo_ids()))
    with tempfile.TemporaryFile(dir=survey.directory) as spool:
        if must_be_complete:
            parts, inspections = _spool_parts(takewhile(lambda _: not stop.is_set(), parts), spool)
            if stop.is_set():
                return False
            if not _can_replace_results(recording, outcome, inspections, survey):
                for failure in outcome.failures:
                    # A joined job has no file of its own, so its first photo is listed.
                    path = failure.path or job.files[0].path
                    survey.add_failure(failure.source, path, failure.cause)
                return True
        failed = {failure.source for failure in outcome.failures}
        settings = job.build_settings(inspector.pipeline).items()
        recording.store_parts(
            parts,
            {file: file_settings for file, file_settings in settings if file.source not in failed},
        )
    _store_scale_scopes(job, survey)
    if stop.is_set() and not (job.address or must_be_complete):
        return False
    survey.inputs.mark_complete(job.files if outcome.is_final else [])
    return True


def _spool_parts(
    parts: Iterable[Part], spool: IO[bytes]
) -> tuple[Iterator[Part], list[Inspection]]:
    """Write `parts` to `spool`; return an iterator that reads them back, and their inspections."""
    results, count = [], 0
    for part in parts:
        pickle.dump(part, spool)
        results += [part.inspection] if isinstance(part, EncodedInspection) else []
        count += 1
    spool.seek(0)
    return (pickle.load(spool) for _ in range(count)), results


def _can_replace_results(
    recording: Recording, outcome: JobOutcome, inspections: list[Inspection], survey: Survey
) -> bool:
    """Return False if replacing would lose results, or duplicate the surface of an edited map."""
    job, source = outcome.job, outcome.job.input_file.source
    for failure in outcome.failures:
        was_mapped = failure.path and survey.inputs.is_joined(failure.path)
        if not inspections or failure.source == source or was_mapped:
            return False
    if _check_scale_loss(outcome, inspections, survey):
        return False
    if name := recording.find_orphaned_edits(inspections):
        cause = (
            f"{name} has been reviewed, and this run maps the wall differently, so the earlier "
            "results stay; undo those edits, or choose another output directory"
        )
        outcome.failures.append(Failure(source, job.path, cause))
    return not name


def _check_scale_loss(
    outcome: JobOutcome, inspections: list[Inspection], survey: Survey
) -> Failure | None:
    """Record and return a failure if `inspections` would replace scaled results by unscaled."""
    job = outcome.job
    if any(inspection.scale for inspection in inspections) or any(
        member.afresh for member in job.members
    ):
        return None
    if not any(survey.has_scale(file.path) for file in job.files):
        return None
    problem = next(iter(outcome.scale_problems.values()), None)
    reason = f"no scale: {problem}" if problem else "no scale was found"
    cause = f"{reason}. The earlier results stay, with their scale; --afresh would replace them"
    outcome.scale_problems.clear()
    outcome.failures.append(Failure(job.input_file.source, job.path, cause))
    return outcome.failures[-1]

"""Decide which files of a run show a shot that another file already gives."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from fissura.batch.jobs import Job, Omission
from fissura.errors import PhotoError
from fissura.media.discovery import InputFile
from fissura.media.formats import RAW_SUFFIXES, UNSUPPORTED_SUFFIXES, open_image
from fissura.media.jpeg import compute_block_histogram
from fissura.media.metadata import read_metadata
from fissura.media.orthomosaic import is_orthomosaic
from fissura.media.photos import MAX_PIXELS, list_pages, read_photo
from fissura.media.similarity import is_same_image
from fissura.results import Inspection
from fissura.survey import names
from fissura.survey.fingerprints import compute_pixel_sha256, get_file_stamp
from fissura.survey.store import Survey, encode_inspection, failures
from fissura.survey.store.inputs import StoredInput

_PAGED_SUFFIXES = (".tif", ".tiff", ".btf", ".heic", ".heif", ".hif")
_THREAD_COUNT = 2
_TAIL_BYTES = 256
#: Per key. Each comparison decodes two photos, and a survey may have thousands of one name.
_MAX_COMPARISONS = 4
_Value = TypeVar("_Value")


@dataclass(eq=False)
class _DuplicateCandidate:
    """A file of this run, or of an earlier one. Each property reads the disk at most once."""

    input_file: InputFile
    #: Its stored input, if that has this content.
    stored_input: StoredInput | None
    job_index: int | None = None
    #: False if it has edits or is part of a map, which removing it would lose.
    is_removable: bool = True
    #: Whether another file shares a key with it, so that its pixels have to be hashed.
    may_be_copy: bool = False

    @cached_property
    def stem(self) -> str:
        return names.casefold_name(self.input_file.path.stem)

    @cached_property
    def sibling_key(self) -> tuple[str, object]:
        """Equal for files that differ only in their suffix."""
        return "sibling", (os.path.realpath(self.input_file.path.parent), self.stem)

    @cached_property
    def is_photo(self) -> bool:
        return not (self.input_file.is_video or is_orthomosaic(self.input_file.path))

    @cached_property
    def taken_at(self) -> str | None:
        if self.stored_input or not self.is_photo:
            return self.stored_input.taken_at if self.stored_input else None
        return read_metadata(self.input_file.path).taken_at

    @cached_property
    def keys(self) -> set[tuple[str, object]]:
        """Two files are compared if they share one of these, or are photos and one is undated."""
        size = (get_file_stamp(self.input_file.path) or [None])[0]
        if not self.is_photo:
            return {("video", None) if self.input_file.is_video else ("size", size)}
        tail = _read_tail(self.input_file.path)
        return {("size", size), ("stem", self.stem), ("time", self.taken_at), ("tail", tail)}

    @property
    def pixel_sha256(self) -> str | None:
        if self.stored_input and self.stored_input.pixel_sha256:
            return self.stored_input.pixel_sha256
        return compute_pixel_sha256(self.input_file.path)

    @cached_property
    def image_format(self) -> str | None:
        try:
            with open_image(self.input_file.path) as (image, _):
                return image.format
        except PhotoError:
            return None


def identify_jobs(jobs: Sequence[Job], survey: Survey | None) -> list[Job]:
    """Return `jobs` with their pages counted; those to leave out come last, with an `omission`.

    A file is left out if it has the pixels of another, is the same shot in another format, is a
    Live Photo's clip, or is a RAW file beside a photo of its name. `survey` first follows the files
    that have moved; its files from earlier runs count as originals too.
    """
    identified = [_count_pages(job) for job in jobs]
    files = _list_candidates(identified, survey)
    _hash_possible_copies(files, survey)
    finder = _OriginalFinder(survey)
    for file in files:
        if file.job_index is None or not (match := finder.find_original(file)):
            finder.add_original(file)
            continue
        (original, cause), job = match, identified[file.job_index]
        omission = Omission("duplicate", cause, original.input_file.path)
        identified[file.job_index] = replace(job, omission=omission)
        if original.job_index is not None:
            identified[original.job_index] = _merge_settings(identified[original.job_index], job)
    stills = {file.sibling_key: file for file in files if file.is_photo}
    # A duplicate is listed with its original, which has to be stored first.
    return sorted((_skip_raw(job, stills) for job in identified), key=lambda j: bool(j.omission))


def save_inspection(survey: Survey, inspection: Inspection) -> None:
    """Add one photo's results to `survey`, or list its file as a duplicate of one that it has."""
    if inspection.path:
        file = InputFile(inspection.path, inspection.source)
        omission = identify_jobs([Job(file)], survey)[0].omission
        if omission and omission.original:
            survey.add_uninspected(file, omission.kind, omission.cause, omission.original)
            return
    survey.add_inspection(encode_inspection(inspection))


def _read_tail(path: Path) -> bytes:
    """Return the file's last bytes: coded pixels, which an edit of its metadata leaves alone."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(-_TAIL_BYTES, os.SEEK_END)
                return file.read()
    return b""


def _count_pages(job: Job) -> Job:
    path = job.path
    if path is None or path.suffix.lower() not in _PAGED_SUFFIXES or is_orthomosaic(path):
        return job
    return replace(job, input_file=replace(job.input_file, page_count=len(list_pages(path))))


def _list_candidates(jobs: Sequence[Job], survey: Survey | None) -> list[_DuplicateCandidate]:
    """Return the files of this run and of earlier runs, in order of preference as originals."""
    files = [
        _DuplicateCandidate(job.input_file, None, index)
        for index, job in enumerate(jobs)
        if job.path and job.path.suffix.lower() not in UNSUPPORTED_SUFFIXES
    ]
    if survey:
        survey.inputs.reconcile_inputs(file.input_file for file in files)
        inputs = {
            stored_input.path: stored_input
            for stored_input in survey.inputs.select_inputs("path NOT NULL")
        }
        for file in files:
            if stored_input := inputs.pop(Path(os.path.realpath(file.input_file.path)), None):
                file.stored_input = stored_input if stored_input.is_unchanged else None
                is_needed = survey.inputs.count_edited(stored_input) or survey.inputs.is_in_map(
                    stored_input
                )
                file.is_removable = not is_needed
        files += [
            _DuplicateCandidate(
                InputFile(path, stored_input.source), stored_input, is_removable=False
            )
            for path, stored_input in inputs.items()
            if path and (get_file_stamp(path) or ())[:2] == stored_input.stamp[:2]
        ]
    # Stills precede their clips, and a copy's name is longer than its original's.
    return sorted(
        files,
        key=lambda file: (
            (file.input_file.is_video, file.is_removable, not file.stored_input, not file.taken_at),
            len(file.input_file.source),
        ),
    )


def _hash_possible_copies(files: list[_DuplicateCandidate], survey: Survey | None) -> None:
    """Set `may_be_copy` and hash those files. A camera's distinctly dated photos are not read."""
    key_counts = Counter(key for file in files for key in file.keys)
    has_undated_photo = key_counts["time", None] > 0 and sum(f.is_photo for f in files) > 1
    for file in files:
        file.may_be_copy = any(key_counts[key] > 1 for key in file.keys) or (
            file.is_photo and has_undated_photo
        )
    _rule_out_distinct_jpegs([file for file in files if file.may_be_copy and file.is_photo])
    unhashed = [
        f for f in files if f.may_be_copy and not (f.stored_input and f.stored_input.pixel_sha256)
    ]
    digests = _map_in_threads(lambda file: file.pixel_sha256, unhashed)
    for file, digest in zip(unhashed, digests, strict=True):
        if survey and file.stored_input and digest:
            survey.inputs.update_input(file.input_file.path, pixel_sha256=digest)


def _rule_out_distinct_jpegs(photos: list[_DuplicateCandidate]) -> None:
    """Clear `may_be_copy` where a partial decode shows that no other of `photos` is equal.

    Only the full digest can be compared with a stored photo, or with one of another format.
    """
    if any(photo.stored_input or photo.image_format != "JPEG" for photo in photos):
        return
    histograms = _map_in_threads(_read_block_histogram, photos)
    counts = Counter(histograms)
    if None not in counts:
        for photo, histogram in zip(photos, histograms, strict=True):
            photo.may_be_copy = counts[histogram] > 1


def _read_block_histogram(photo: _DuplicateCandidate) -> bytes | None:
    with suppress(PhotoError), open_image(photo.input_file.path) as (image, file):
        if image.width * image.height <= MAX_PIXELS:
            file.seek(0)
            return compute_block_histogram(file.read())
    return None


def _map_in_threads(
    function: Callable[[_DuplicateCandidate], _Value], files: list[_DuplicateCandidate]
) -> list[_Value]:
    pool = ThreadPoolExecutor(_THREAD_COUNT)
    try:
        return list(pool.map(function, files))
    finally:
        pool.shutdown(cancel_futures=True)


class _OriginalFinder:
    def __init__(self, survey: Survey | None) -> None:
        self._survey = survey
        self._by_digest: dict[str, _DuplicateCandidate] = {}
        self._by_input_id: dict[int, _DuplicateCandidate] = {}
        self._by_key: dict[tuple[str, object], list[_DuplicateCandidate]] = defaultdict(list)

    def add_original(self, file: _DuplicateCandidate) -> None:
        if file.may_be_copy and (digest := file.pixel_sha256):
            self._by_digest.setdefault(digest, file)
        if file.stored_input:
            self._by_input_id[file.stored_input.input_id] = file
        if file.is_photo and file.input_file.page_count == 1:
            self._by_key[file.sibling_key].append(file)
            self._by_key["stem", file.stem].append(file)
            if file.taken_at:
                self._by_key["time", file.taken_at].append(file)

    def find_original(self, file: _DuplicateCandidate) -> tuple[_DuplicateCandidate, str] | None:
        """Return the file that already gives this shot, and the cause with `{}` for its name."""
        if not file.is_removable:
            return None
        if file.may_be_copy and (original := self._by_digest.get(file.pixel_sha256 or "")):
            return original, f"the same {'video' if file.input_file.is_video else 'photo'} as {{}}"
        cause = "the Live Photo clip of {}" if file.input_file.is_video else "the same photo as {}"
        original_id = self._survey and failures.get_original_id(
            self._survey.db, file.input_file.path
        )
        if original := self._by_input_id.get(original_id or 0):
            return original, cause
        if file.input_file.is_video:
            from fissura.batch.live_photos import is_live_photo_clip

            stills = self._by_key[file.sibling_key]
            matches = (
                s for s in stills if is_live_photo_clip(file.input_file.path, s.input_file.path)
            )
        else:
            keys = file.sibling_key, ("time", file.taken_at), ("stem", file.stem)
            others = dict.fromkeys(f for key in keys for f in self._by_key[key][-_MAX_COMPARISONS:])
            matches = (other for other in others if _is_same_shot(file, other))
        return next(((original, cause) for original in matches), None)


def _is_same_shot(file: _DuplicateCandidate, other: _DuplicateCandidate) -> bool:
    """Shots from a tripod differ only by noise, so the formats must differ and the times agree."""
    if not file.is_photo or file.input_file.page_count > 1:
        return False
    # Converters drop the time zone.
    if file.taken_at and other.taken_at and file.taken_at[:19] != other.taken_at[:19]:
        return False
    if file.image_format == other.image_format:
        return False
    try:
        return is_same_image(read_photo(file.input_file.path), read_photo(other.input_file.path))
    except PhotoError:
        return False


def _merge_settings(original: Job, duplicate: Job) -> Job:
    """Return `original` with the CSV settings of a row that names only `duplicate`."""
    element, notes = original.element or duplicate.element, original.notes or duplicate.notes
    merged = replace(original, element=element, notes=notes)
    if duplicate.scale.method and duplicate.scale_scope == 0 < original.scale_scope:
        return replace(merged, scale=duplicate.scale, scale_scope=0)
    return merged


def _skip_raw(job: Job, stills: dict[tuple[str, object], _DuplicateCandidate]) -> Job:
    path = job.input_file.path
    if path.suffix.lower() not in RAW_SUFFIXES:
        return job
    if still := stills.get(_DuplicateCandidate(job.input_file, None).sibling_key):
        cause = f"a camera RAW file; {still.input_file.source} beside it is inspected"
        return replace(job, omission=Omission("skipped", cause))
    return job

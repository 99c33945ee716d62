"""Job definitions: the work and settings for each input of a run."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

from fissura.errors import FissuraError
from fissura.measure.scale import ScaleOptions
from fissura.media.discovery import SURVEY_COPIES, InputFile
from fissura.media.orthomosaic import is_orthomosaic
from fissura.media.orthomosaic.tiff_header import find_sidecar
from fissura.pipeline.definition import Pipeline
from fissura.survey import names
from fissura.survey.fingerprints import get_file_stamp
from fissura.survey.records import to_json
from fissura.survey.settings import InspectionSettings
from fissura.survey.store.failures import UninspectedKind

_ORTHOMOSAIC_SIDECARS = (".tfw", ".tifw", ".tiffw", ".wld", ".prj", ".msk", ".aux.xml")
_OUTPUT_NAMES = ("masks", "pictures", "annotated", "cracks.csv", "photos.csv")
PASSWORD_VARIABLE = "FISSURA_STREAM_PASSWORD"


@dataclass(frozen=True)
class Omission:
    """Why a run leaves a file out."""

    kind: UninspectedKind
    #: For a duplicate, `{}` stands for the name of `original`.
    cause: str
    original: Path | None = None


@dataclass(frozen=True)
class SurfaceOptions:
    """The 3D model on which a job's photos are merged."""

    reconstruction: Path | None = None
    mesh: Path | None = None
    metres_per_unit: float | None = None
    #: The files of the model. The photos are merged again if one of them changes.
    files: tuple[Path, ...] = ()
    #: For `--join`, which computes the reconstruction: the number of groups that it must beat.
    flat_group_count: int = 0


@dataclass(frozen=True)
class Job:
    """One input file with its user settings, or a live stream, or a group of photos to stitch."""

    input_file: InputFile
    scale: ScaleOptions = field(default_factory=ScaleOptions)
    element: str = ""
    notes: str = ""
    #: Whether to drop the file's stored scale, element and notes.
    afresh: bool = False
    #: For a video: where to write it again with the cracks drawn on.
    annotated_path: Path | None = None
    #: The URL of a live stream. It may contain a password.
    address: str | None = field(default=None, repr=False)
    #: Photos to stitch into maps. `input_file` then names their directory.
    joined: tuple["Job", ...] = ()
    #: How specific `scale` is; see `batch.scale_precedence`.
    scale_scope: int = 0
    #: Whether `scale` replaces a more specific one from an earlier run.
    replace_scale: bool = False
    #: Set if the file is only listed, and not inspected.
    omission: Omission | None = None
    #: Set if the `joined` photos are merged on a reconstruction, not stitched.
    surface: SurfaceOptions | None = None
    #: For a photo of a reconstruction: the sources of its duplicates.
    duplicates: tuple[str, ...] = ()
    #: Where a joined job keeps intermediate results, so that it can resume.
    cache_directory: Path | None = None
    #: Whether stitching ends once it has found that the `joined` photos fit no plane.
    stops_if_non_planar: bool = False

    @property
    def is_recording(self) -> bool:
        return bool(self.address or self.joined) or self.input_file.has_parts

    @property
    def path(self) -> Path | None:
        return None if self.address or self.joined or self.omission else self.input_file.path

    @property
    def members(self) -> tuple["Job", ...]:
        """Return one job per input file."""
        return self.joined or ((self,) if self.path else ())

    @property
    def files(self) -> list[InputFile]:
        return [member.input_file for member in self.members]

    def build_settings(self, pipeline: Pipeline) -> dict[InputFile, InspectionSettings]:
        """Return the settings that decide whether each input file must be inspected again."""
        group_values: list = [job.input_file.source for job in (self, *self.joined)]
        if self.surface:
            group_values += [self.surface.metres_per_unit, [job.duplicates for job in self.joined]]
            group_values += [
                stamp and stamp[:2] for stamp in map(get_file_stamp, self.surface.files)
            ]
        group = _compute_checksum(group_values) if self.joined else ""
        return {
            job.input_file: InspectionSettings(
                *(pipeline.name, pipeline.model, job.scale.keywords, job.element, job.notes),
                other_files=group or _describe_parts(job.input_file),
            )
            for job in self.members
        }


def _describe_parts(file: InputFile) -> str:
    """Return the file's page count, or a checksum of the sidecar files that georeference it."""
    path = file.path
    if file.page_count > 1:
        return f"{file.page_count} pages"
    if path.suffix.lower() not in (".tif", ".tiff", ".btf"):
        return ""
    sidecars = (
        find_sidecar(path, suffix, path.suffix + suffix) for suffix in _ORTHOMOSAIC_SIDECARS
    )
    return _compute_checksum([stamp[:2] for stamp in map(get_file_stamp, sidecars) if stamp])


def _compute_checksum(values: list) -> str:
    return hashlib.sha256(to_json(values).encode()).hexdigest()


def create_stream_job(address: str, scale: ScaleOptions) -> Job:
    """Create the job of a live stream, named by its start time so that visits stay separate."""
    try:
        parts = urlsplit(address)
        port = parts.port
    except ValueError:
        # The error may quote a password.
        raise FissuraError(
            "A stream's address is like rtsp://user:password@192.0.2.7:8554/live. "
            "In a password, write / as %2F, ? as %3F and # as %23."
        ) from None
    if parts.scheme not in ("rtsp", "rtsps", "udp"):
        raise FissuraError(
            f"{parts.scheme}:// is not read. Give files, directories, "
            "or an rtsp://, rtsps:// or udp:// stream."
        )
    # With / ? or # in a password, what reads as the host is a part of that password.
    is_plain = "@" not in parts.path + parts.query + parts.fragment
    host = f"{parts.hostname or ''} {port or ''}" if is_plain else ""
    name = f"{parts.scheme} {host} {datetime.now():%Y-%m-%d %H.%M.%S}"
    name = "_".join(name.replace(":", "-").split())
    if lacks_password(address) and (password := os.environ.get(PASSWORD_VARIABLE)):
        address = add_password(address, password)
    return Job(InputFile(Path(name), name), scale, address=address)


def lacks_password(address: str) -> bool:
    """Return whether `address` is a stream with a user name and no password."""
    return re.match(r"rtsps?://[^:/@]+@", address, re.IGNORECASE) is not None


def add_password(address: str, password: str) -> str:
    """Return an `address` for which `lacks_password` holds, with `password` percent-encoded."""
    return address.replace("@", f":{quote(password, safe='')}@", 1)


def add_annotated_paths(jobs: Iterable[Job], output_directory: Path) -> list[Job]:
    """Return `jobs` with `annotated_path` set for every video and stream."""
    return [
        replace(job, annotated_path=output_directory / "annotated" / f"{job.input_file.source}.mp4")
        if job.address or (job.path and job.input_file.is_video)
        else job
        for job in jobs
    ]


def group_joined_photos(jobs: Iterable[Job]) -> list[Job]:
    """Merge the photo jobs of each directory and element into one job."""
    groups: dict[tuple[Path, str], list[Job]] = {}
    for job in jobs:
        is_separate = job.omission or job.is_recording or is_orthomosaic(job.input_file.path)
        group_path = job.input_file.path if is_separate else job.input_file.path.absolute().parent
        groups.setdefault((group_path, job.element), []).append(job)
    joined = []
    for (directory, element), group in groups.items():
        # Parent directories distinguish `north/pier` from `south/pier`.
        parent_names = group[0].input_file.source.split("/")[:-2]
        source = "/".join([*parent_names, get_group_name(directory, element)])
        joined_job = Job(InputFile(directory, source), joined=tuple(group))
        joined.append(joined_job if len(group) > 1 else group[0])
    return joined


def get_group_name(directory: Path, element: str) -> str:
    """Return the name under which the maps of a directory's joined photos are listed."""
    name = " ".join(filter(None, [names.to_valid_unicode(directory.resolve().name), element]))
    return re.sub(r"[^\w .-]", "_", name or "photos")


def plan_jobs(
    files: Mapping[InputFile, str],
    scale: ScaleOptions,
    photo_csv: Path | None,
    encoding: str | None,
    *,
    is_single_file: bool = False,
) -> list[Job]:
    """Create a job for each entry of `list_files`, with its row of the per-photo CSV, if any."""
    rows = {}
    if photo_csv is not None:
        from fissura.batch.photo_csv import read_photo_csv

        # A row that names only a stem means the photo, not the RAW file beside it.
        stems = {file.path.parent / file.path.stem for file, reason in files.items() if not reason}
        sources = [
            file.source
            for file, reason in files.items()
            if not (reason and file.path.parent / file.path.stem in stems)
        ]
        rows = read_photo_csv(photo_csv, sources, encoding=encoding)
    jobs = []
    for file, reason in files.items():
        job = Job(file, scale, scale_scope=0 if is_single_file else file.source.count("/") + 1)
        if row := rows.get(file.source):
            try:
                row_scale = scale.merge_overrides(row.scale)
            except FissuraError as error:
                raise FissuraError(f"{photo_csv}, the row for {file.source}: {error}") from error
            scope = 0 if row.scale and row.scale.method else job.scale_scope
            job = Job(file, row_scale, row.element, row.notes, scale_scope=scope)
        kind: UninspectedKind = "skipped" if reason == SURVEY_COPIES else "failed"
        jobs.append(replace(job, omission=Omission(kind, reason)) if reason else job)
    return jobs


def check_inputs_outside_outputs(inputs: Iterable[Path], output_directory: Path) -> None:
    """Raise `FissuraError` if an input lies where the survey in `output_directory` writes."""
    output_paths = [Path(os.path.realpath(output_directory / name)) for name in _OUTPUT_NAMES]
    for path in inputs:
        real_path = Path(os.path.realpath(path))
        if any(real_path.is_relative_to(product) for product in output_paths):
            raise FissuraError(
                f"{path} is an input, but a survey in {output_directory} writes there. "
                "Move or rename it, or choose another output directory."
            )

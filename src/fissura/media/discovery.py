"""Discover the photos and videos in input files and directories."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

from fissura.errors import FissuraError
from fissura.media.formats import (
    PHOTO_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    VIDEO_SUFFIXES,
    has_image_signature,
)

_SURVEY_FILE = "survey.sqlite"
_OUTPUT_DIRECTORIES = ("masks", "pictures", "exports", "annotated")
_PREVIEW_NAME = re.compile(r"\d+-\d+\.jpg")
_IGNORED_PREFIXES = ("._", ".trashed-", ".pending-", "~$")
#: Thumbnails, overviews, masks and backups that other programs keep beside an image.
_SIDECAR_ENDINGS = (".thm", ".scr", ".ovr", ".msk", ".bak", ".tmp", "_original", "~")
#: The reason for a directory whose photos are in another survey already.
SURVEY_COPIES = "a survey's copies of dropped files; name it to inspect it"
_IGNORED_DIRECTORIES = frozenset(
    {"__macosx", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found"}
)


@dataclass(frozen=True)
class InputFile:
    path: Path
    #: The path below the input directory, with forward slashes; always valid Unicode.
    source: str
    #: How many photos the file holds, once a run has counted them.
    page_count: int = 1

    @property
    def has_parts(self) -> bool:
        """Return whether the file gives several images."""
        return self.is_video or self.page_count > 1

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def list_photos(directory: Path) -> list[Path]:
    """Return every photo at any depth, sorted, without system files."""
    files = (path for path, reason in _walk_directory(directory, set(), lambda _: {}) if not reason)
    return sorted(path for path in files if path.suffix.lower() in PHOTO_SUFFIXES)


def discover_inputs(
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    on_skip: Callable[[str, str], None] = lambda source, reason: None,
) -> list[InputFile]:
    """Return the readable files of `list_files`; `on_skip` gets each other's name and reason."""
    files = list_files(inputs, out=out)
    for file, reason in files.items():
        if reason:
            on_skip(file.source, reason)
    return [file for file, reason in files.items() if not reason]


def list_files(inputs: Sequence[Path], *, out: Path | None = None) -> dict[InputFile, str]:
    """Return what may show a wall in these files and directories, each under a unique name.

    Each comes with the reason why it is not read, which is empty for a photo or a video. A file
    that is named outright never has one, so that it can fail by name.

    Args:
        inputs: Files and directories.
        out: The survey's directory, whose products are not photos.
    """
    files: dict[str, tuple[InputFile, str]] = {}
    reasons: dict[str, str] = {}
    visited: set[str] = set()
    for input_path in inputs:
        is_directory = os.path.isdir(input_path)  # noqa: PTH112 - Path.is_dir raises without permission
        root = input_path if is_directory else input_path.parent
        group = _decode_name(PurePath(os.path.realpath(root)).name)
        outputs = partial(_find_output_directories, root=root, output_directory=out)
        entries = (
            _walk_directory(input_path, visited, outputs) if is_directory else [(input_path, "")]
        )
        for path, reason in sorted(entries):
            source, real_path = (
                _decode_name(path.relative_to(root).as_posix()),
                os.path.realpath(path),
            )
            files.setdefault(
                real_path, (InputFile(path, group if source == "." else source), group)
            )
            reasons.setdefault(real_path, reason)
    if all(reasons.values()):
        input_names = (
            ", ".join(_decode_name(str(input_path)) for input_path in inputs) or "the input"
        )
        counts = Counter(reasons.values())
        skipped = "".join(f" Left out ({count}): {reason}." for reason, count in counts.items())
        raise FissuraError(
            f"No JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF photos, and no videos, in {input_names}."
            f"{skipped}"
        )
    return dict(zip(_make_sources_unique(list(files.values())), reasons.values(), strict=True))


def _walk_directory(
    directory: Path, visited: set[str], outputs: Callable[[Path], dict[Path, str]]
) -> Iterator[tuple[Path, str]]:
    """Yield each photo and video with an empty reason, and each skipped path with its reason."""
    real_path = os.path.realpath(directory)
    if real_path in visited:
        return
    visited.add(real_path)
    try:
        with os.scandir(directory) as listing:
            # Links come last, so that a directory that is also linked to keeps its real name.
            entries = sorted((e.is_symlink(), e.name, os.path.isdir(e)) for e in listing)  # noqa: PTH112
        excluded = outputs(directory)
    except OSError as error:
        yield directory, f"the directory cannot be read: {error.strerror}"
        return
    for _, name, is_directory in entries:
        path = directory / name
        if not is_directory:
            suffix = path.suffix.lower()
            known = any(suffix in s for s in (PHOTO_SUFFIXES, VIDEO_SUFFIXES, UNSUPPORTED_SUFFIXES))
            if name.startswith(_IGNORED_PREFIXES) or name.lower().endswith(_SIDECAR_ENDINGS):
                continue
            if known:
                yield path, UNSUPPORTED_SUFFIXES.get(suffix, "")
            elif not name.startswith(".") and has_image_signature(path):
                yield path, "an image without an image suffix; rename it, or name it as an input"
        elif output := next((p for p in excluded if p.samefile(path)), None):
            if excluded[output]:
                yield path, excluded[output]
        elif not name.startswith(".") and name.lower() not in _IGNORED_DIRECTORIES:
            yield from _walk_directory(path, visited, outputs)


def _find_output_directories(
    directory: Path, root: Path, output_directory: Path | None
) -> dict[Path, str]:
    """Return the subdirectories that a survey writes, with a reason if they hold user photos."""
    is_survey = (directory / _SURVEY_FILE).exists()
    if not (
        is_survey
        or (output_directory and output_directory.exists() and output_directory.samefile(directory))
    ):
        return {}
    conflict = "a survey writes there; move your photos out, or choose another output directory"
    paths = [directory / name for name in _OUTPUT_DIRECTORIES if (directory / name).is_dir()]

    def has_user_photos(path: Path) -> bool:
        if not is_survey:
            return bool(list_photos(path))
        photos = list_photos(path) if path.name == "pictures" else []
        return not all(_PREVIEW_NAME.fullmatch(photo.name) for photo in photos)

    outputs = {path: conflict if has_user_photos(path) else "" for path in paths}
    if is_survey and directory != root and (directory / "inputs").is_dir():
        outputs[directory / "inputs"] = SURVEY_COPIES
    return outputs


def _decode_name(name: str) -> str:
    """Return a storable file name: bytes that are not UTF-8 become U+FFFD."""
    return os.fsencode(name).decode(errors="replace")


def _make_sources_unique(photos: list[tuple[InputFile, str]]) -> list[InputFile]:
    """Prefix clashing names with their input directory's name, then number them."""
    counts = Counter(photo.source for photo, _ in photos)
    used_names = {source for source, count in counts.items() if count == 1}
    unique = []
    for photo, group in photos:
        source = photo.source
        if counts[source] > 1:
            name, suffix_number = PurePosixPath(group, source), 1
            source = str(name)
            while source in used_names:
                suffix_number += 1
                source = str(name.with_stem(f"{name.stem}-{suffix_number}"))
            used_names.add(source)
        unique.append(InputFile(photo.path, source))
    return unique

"""Read the CSV file that gives each photo a scale, element and notes."""

import csv
import io
import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import chardet

from fissura.batch.photo_csv_columns import (
    COLUMNS,
    FLAG_COLUMNS,
    NUMBER_COLUMNS,
    POINT_COLUMNS,
    Column,
    check_header,
    describe_missing_header,
    parse_header,
)
from fissura.errors import FissuraError
from fissura.measure.scale import ScaleOptions

#: Unicode is detected with a confidence over 0.8. A code page in a table of this kind gets under
#: 0.3, right or wrong, since the same bytes are valid text in several of them.
_MIN_ENCODING_CONFIDENCE = 0.5
#: In photos.csv, the rows with these statuses have no results and may name no input.
_STATUSES_WITHOUT_RESULTS = ("failed", "queued", "skipped", "duplicate", "not inspected")
#: A reported value counts as unedited within the rounding of photos.csv and of a spreadsheet.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 1e-6
#: Scale sources that a run finds again in the file itself.
_AUTOMATIC_SOURCES = ("marker", "laser_range", "georeference")
#: What a map's name adds to that of its video.
_SECTION_SUFFIX = re.compile(r"/section \d+( sheet \d+)?$")
#: The apostrophe with which photos.csv keeps a spreadsheet from evaluating text.
_FORMULA_ESCAPE = re.compile(r"^'(?=[=+@-])")
#: Spreadsheets save TRUE and FALSE in their own language.
_YES = "1 x y yes true wahr vrai verdadero vero verdadeiro waar sant sand prawda pravda истина"
_NO = "0 n no false falsch faux falso onwaar falskt falsk usann fałsz nepravda ложь"
_BLANKS = ("", "-", "n/a", "na")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Cells = dict[str, str]


@dataclass(frozen=True)
class PhotoCsvRow:
    #: None if the row gives no scale. `ScaleOptions.merge_overrides` combines it with the run's.
    scale: ScaleOptions | None = None
    element: str = ""
    notes: str = ""


def read_photo_csv(
    csv_path: Path, sources: Sequence[str], *, encoding: str | None = None
) -> dict[str, PhotoCsvRow]:
    """The rows of a CSV file, by the source that each names. Photos need not have a row.

    A file that is not Unicode does not state its code page, so it needs `encoding`.

    Raises:
        FissuraError: naming the line, for a row that matches no photo or several, or a bad value.
    """
    try:
        data = csv_path.read_bytes()
        delimiter, columns, table = _parse_table(data.decode(encoding or _detect_encoding(data)))
    except OSError as error:
        raise FissuraError(f"Cannot read {csv_path}: {error.strerror}.") from error
    except (UnicodeError, LookupError, csv.Error) as error:
        raise FissuraError(
            f"{csv_path} is not a CSV file ({error}); save it as CSV UTF-8, or give --csv-encoding."
        ) from error
    except FissuraError as error:
        raise FissuraError(f"{csv_path}: {error}") from error

    decimal_mark = _infer_decimal_mark(list(table.values()), delimiter)
    names = _SourceMatcher(sources)
    rows: dict[str, PhotoCsvRow] = {}
    for line, cells in table.items():
        is_annotated = any(name in cells for name in ("element", "notes", *NUMBER_COLUMNS))
        if cells.get("status") in _STATUSES_WITHOUT_RESULTS and not is_annotated:
            continue
        try:
            source = names.find_source(_SECTION_SUFFIX.sub("", cells.get("source", "")))
            element, notes = (
                _FORMULA_ESCAPE.sub("", cells.get(name, "")) for name in ("element", "notes")
            )
            row = PhotoCsvRow(_parse_scale(cells, columns, decimal_mark), element, notes)
            if rows.setdefault(source, row) != row:
                raise FissuraError(f"{source!r} already has a different row; keep one.")
        except FissuraError as error:
            raise FissuraError(f"{csv_path}, line {line}: {error}") from error
    return rows


def _detect_encoding(data: bytes) -> str:
    detection = chardet.detect(data, max_bytes=len(data) + 1)
    if data and detection["confidence"] < _MIN_ENCODING_CONFIDENCE:
        raise FissuraError(
            f"its encoding is ambiguous (perhaps {detection['encoding']}). Save it as CSV UTF-8, "
            "or give --csv-encoding, such as cp1252 for Excel in Western Europe and the Americas."
        )
    return detection["encoding"] or "utf-8"


def _parse_table(text: str) -> tuple[str, dict[str, Column], dict[int, Cells]]:
    """Return the delimiter, the columns by name, and the cells by line number and column name."""
    lines = io.StringIO(_CONTROL.sub("", text), newline=None).readlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            columns = parse_header(next(csv.reader([line], delimiter=delimiter)))
            header = [column.name for column in columns]
            if "source" in header and len(header) > 1:
                check_header(columns)
                rows = _parse_rows(lines, start + 1, delimiter, header)
                return delimiter, dict(zip(header, columns, strict=True)), rows
    raise FissuraError(describe_missing_header())


def _parse_rows(
    lines: list[str], first_line_index: int, delimiter: str, header: list[str]
) -> dict[int, Cells]:
    reader = csv.reader(
        lines[first_line_index:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = {}
    names = (*COLUMNS, "status") if "scale_source" in header else COLUMNS
    for row in reader:
        line, values = first_line_index + reader.line_num, [value.strip() for value in row]
        if any(values[len(header) :]):
            raise FissuraError(
                f"line {line} has more cells than the header; quote values that hold {delimiter!r}."
            )
        cells = {c: v for c, v in zip(header, values, strict=False) if v and c in names}
        if cells and [column.name for column in parse_header(values)] != header:
            rows[line] = cells
    return rows


def _infer_decimal_mark(rows: list[Cells], delimiter: str) -> str:
    """Return the decimal mark of the unambiguous numbers, else the delimiter's usual one."""
    numbers = (cells.get(column, "") for cells in rows for column in NUMBER_COLUMNS)
    plain = "".join(n for n in numbers if not _MAY_BE_THOUSANDS.fullmatch(n))
    marks = [mark for mark in ".," if mark in plain]
    if marks:
        return marks[0] if len(marks) == 1 else ""
    return {",": ".", ";": ","}.get(delimiter, "")


def _parse_scale(
    cells: Cells, columns: dict[str, Column], decimal_mark: str
) -> ScaleOptions | None:
    cells = {column: value for column, value in cells.items() if value.lower() not in _BLANKS}
    values: dict[str, Any] = {}
    for name in filter(cells.__contains__, NUMBER_COLUMNS):
        number = _parse_number(name, cells[name], decimal_mark)
        values[name] = number if "%" in cells[name] else columns[name].convert_value(number)
    values |= {c: True for c in FLAG_COLUMNS if c in cells and _parse_flag(c, cells[c])}
    if "camera" in cells:
        values["camera"] = cells["camera"]
    if points := tuple(values.pop(column) for column in POINT_COLUMNS if column in values):
        values["points_xy"] = points
    if "scale_options" in cells:
        return _restore_scale(cells["scale_options"], values)
    if cells.get("scale_source") in _AUTOMATIC_SOURCES:
        # One number cannot stand for such a scale, which varies over the image.
        values = {k: v for k, v in values.items() if k not in ("mm_per_px", "relative_error")}
    return ScaleOptions(**values) if values else None


def _restore_scale(cell: str, values: dict[str, Any]) -> ScaleOptions | None:
    """Return the options in a `scale_options` cell, overridden by the row's edited `values`."""
    try:
        record = json.loads(cell)
        recorded = ScaleOptions(**record["options"])
        unedited = [
            name
            for name, reported in record.get("reported", {}).items()
            if math.isclose(
                values.get(name, reported),
                reported,
                rel_tol=_RELATIVE_ROUNDING,
                abs_tol=_ABSOLUTE_ROUNDING if name == "mm_per_px" else _RELATIVE_ROUNDING,
            )
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise FissuraError(
            f"scale_options is {cell!r}; expected the text that photos.csv had, or an empty cell."
        ) from error
    edits = {name: value for name, value in values.items() if name not in unedited}
    options = recorded.merge_overrides(ScaleOptions(**edits))
    return options if options.keywords else None


def _parse_number(column: str, cell: str, decimal_mark: str) -> float:
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3})|^'", "", unicodedata.normalize("NFKC", cell))
    text = text.replace("\u066b", ",")  # The Arabic decimal separator.
    is_percent = column == "relative_error" and text.endswith("%")
    text = text.removesuffix("%").strip() if is_percent else text
    if re.fullmatch(r"\d{1,3}([.,])\d{3}(?!\1)[.,]\d+", text):
        text = re.sub("[.,]", "", text, count=1)
    elif _MAY_BE_THOUSANDS.fullmatch(text) and text[-4] != decimal_mark:
        raise FissuraError(
            f"{column} is {cell!r}, which could be a decimal or a number over a thousand; "
            "write it without a thousands separator, or with a fourth decimal."
        )
    if not _NUMBER.fullmatch(text):
        raise FissuraError(f"{column} is {cell!r}; expected a number, without a unit.")
    return float(text.replace(",", ".")) / (100 if is_percent else 1)


def _parse_flag(column: str, cell: str) -> bool:
    if cell.lower() not in f"{_YES} {_NO}".split():
        raise FissuraError(f"{column} is {cell!r}; expected yes, no, 1 or 0.")
    return cell.lower() in _YES.split()


class _SourceMatcher:
    """Match typed names to sources: in any case, with either slash, without directory or suffix."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._exact = set(sources)
        self._by_full_name: dict[str, list[str]] = defaultdict(list)
        self._by_partial_name: dict[str, list[str]] = defaultdict(list)
        for source in sources:
            suffixes = list_path_suffixes(source)
            self._by_full_name[suffixes[0]].append(source)
            for name in {*suffixes, *(suffix.rsplit(".", 1)[0] for suffix in suffixes)}:
                self._by_partial_name[name].append(source)

    def find_source(self, name: str) -> str:
        if not name:
            raise FissuraError("the row names no photo.")
        if name in self._exact:
            return name
        typed, *shorter = list_path_suffixes(name)
        matches = self._by_full_name.get(typed) or self._by_partial_name.get(typed)
        # A name may also start above the input directory, as an absolute path does.
        matches = matches or next(
            (self._by_full_name[t] for t in shorter if t in self._by_full_name), []
        )
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise FissuraError(f"{name!r} could be {' or '.join(matches[:5])}; name it in full.")
        close_matches = get_close_matches(typed, list(self._by_full_name), 1)
        hint = (
            f" Did you mean {self._by_full_name[close_matches[0]][0]!r}?" if close_matches else ""
        )
        raise FissuraError(f"{name!r} matches none of the photos.{hint}")


def list_path_suffixes(name: str) -> list[str]:
    """Return a path's casefolded suffixes: `a/b.jpg`, `b.jpg`. A leading apostrophe is dropped."""
    parts = re.split(r"[\\/]+", unicodedata.normalize("NFC", name).casefold().removeprefix("'"))
    return ["/".join(parts[start:]) for start in range(len(parts))]

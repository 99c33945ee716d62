"""Read results, previews, pixels and edits from a survey's store."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fissura.errors import FissuraError
from fissura.filesystem import compute_file_sha256
from fissura.media.photos import read_photo
from fissura.media.raster import ArrayRaster, Raster
from fissura.results import Crack, Gap, Inspection
from fissura.survey import records
from fissura.survey.details import SurveyDetails
from fissura.survey.previews import Preview
from fissura.survey.ranks import Order, Rank
from fissura.survey.records import Edit
from fissura.survey.store import failures
from fissura.survey.store.database import Database
from fissura.survey.store.failures import Uninspected
from fissura.survey.store.history import HistoryCache, PhotoHistory
from fissura.survey.store.inputs import InputTable
from fissura.survey.tiles import TiledRaster, TileKey

_ORDER_BY: dict[Order, str] = {
    "severity": "tier DESC, widest DESC, source COLLATE natural_order",
    "doubt": "doubt DESC, source COLLATE natural_order",
    "name": "source COLLATE natural_order",
}
_LISTED_PHOTOS = "photos JOIN ranks ON photo_id = id AND NOT removed"


@dataclass(frozen=True)
class StoredPhoto:
    """An image's results with its identity in the survey."""

    #: Changes whenever the photo's results are replaced, and is never used again.
    photo_id: int
    inspection: Inspection
    #: The mask's path below `masks/`.
    mask: str
    sha256: str | None

    @property
    def mask_file(self) -> str:
        """The mask's path below the survey's directory."""
        return f"masks/{self.mask}"


class SurveyReader:
    """The read-only operations of `Survey`."""

    def __init__(
        self, directory: Path, db: Database, history_cache: HistoryCache | None = None
    ) -> None:
        self.directory, self.db = directory, db
        self.history_cache = history_cache or HistoryCache()
        self.inputs = InputTable(db)
        self.transaction = db.transaction

    def count_photos(self, *, reviewed: bool = False, removed: bool = False) -> int:
        """Return the number of images: all, those marked as checked, or those that were removed."""
        query = "SELECT count(*) FROM ranks WHERE reviewed >= ? AND removed = ?"
        return int(self.db.fetch_value(query, reviewed, removed))

    def count_inputs(self) -> int:
        """Return the number of single photos plus the number of recordings."""
        return int(
            self.db.fetch_value(
                f"SELECT count(DISTINCT coalesce(-recording_id, id)) FROM {_LISTED_PHOTOS}"
            )
        )

    def photo_ids(self) -> list[int]:
        """Return the ids of the images that are not removed, in natural order of their names."""
        return self.db.fetch_column(
            "SELECT photo_id FROM ranks WHERE NOT removed ORDER BY source COLLATE natural_order"
        )

    def list_photo_revisions(self) -> dict[int, str]:
        """Return, in the order of `photo_ids`, a token that changes with each image's results."""
        rows = self.db.execute(
            "SELECT photos.id, photos.source, mask, path,"
            " (SELECT max(id) FROM edits WHERE photo_id = photos.id),"
            " (SELECT count(*) FROM pictures WHERE photo_id = photos.id)"
            " FROM photos LEFT JOIN inputs ON inputs.id = input_id"
        )
        revisions = {row[0]: repr(row) for row in rows}
        return {
            photo_id: revisions[photo_id] for photo_id in self.photo_ids() if photo_id in revisions
        }

    def read_photo(self, photo_id: int, *, edited: bool = True) -> StoredPhoto:
        """Return an image's results with its edits applied or, without `edited`, the model's."""
        history = self.open_history(photo_id)
        inspection = history.model_inspection
        if edited and (edits := self._parse_edits(photo_id, history)):
            inspection = history.replay_edits(edits).inspection
        # Read last, so that a photo that is replaced meanwhile raises instead of having no cracks.
        mask, sha256 = self._fetch_photo_row("mask, sha256", photo_id)
        return StoredPhoto(photo_id, inspection, mask, sha256)

    def open_history(self, photo_id: int) -> PhotoHistory:
        """Return the image's cached model output, over which its edits can be replayed."""
        record, source, path = self._fetch_photo_row("record, photos.source, path", photo_id)

        def decode_inspection() -> Inspection:
            groups: tuple[list[Crack], list[Crack]] = ([], [])
            query = (
                "SELECT doubtful, record, points FROM cracks WHERE photo_id = ? ORDER BY position"
            )
            for is_doubtful, crack_record, points in self.db.execute(query, photo_id):
                groups[is_doubtful].append(records.decode_crack(crack_record, points))
            return records.decode_photo(record, source, self.db.decode_path(path), *groups)

        return self.history_cache.get_history((photo_id, record, source, path), decode_inspection)

    def inspections(self) -> Iterator[Inspection]:
        """Yield each image's results with its edits, in natural order of names, without pixels."""
        return (self.read_photo(photo_id).inspection for photo_id in self.photo_ids())

    def read_previews(self, photo_id: int) -> dict[int, Preview]:
        """Return an image's overview, under `OVERVIEW`, and its close-ups by `crack_id`."""
        query = "SELECT crack_id, x, y, width, height, jpeg FROM pictures WHERE photo_id = ?"
        return {row[0]: Preview(row[1:5], row[5]) for row in self.db.execute(query, photo_id)}

    def open_raster(self, photo_id: int) -> Raster:
        """Return the full-resolution image. It can be read from any thread, and after `close`."""
        record, source, path = self._fetch_photo_row("record, photos.source, path", photo_id)
        inspection = records.decode_photo(record, source, self.db.decode_path(path), [], [])
        if self.db.fetch_value("SELECT 1 FROM tiles WHERE photo_id = ? LIMIT 1", photo_id):
            return TiledRaster(inspection.size_hw, partial(_read_tile, self.db.directory, photo_id))
        stored_input = self.inputs.find_by_path(inspection.path)
        if not (stored_input and stored_input.path and self.inputs.has_same_image(stored_input)):
            raise FissuraError(
                f"The file of {source} is gone or has changed since it was inspected. "
                "If it was moved, run `fissura inspect` on its new location."
            )
        if inspection.kind == "orthomosaic":
            from fissura.media.orthomosaic import open_raster

            return open_raster(stored_input.path)
        return ArrayRaster(read_photo(stored_input.path))

    def list_edits(self, photo_id: int) -> list[Edit]:
        """Return an image's edit log, oldest first."""
        return self._parse_edits(photo_id, self.open_history(photo_id))

    def _parse_edits(self, photo_id: int, history: PhotoHistory) -> list[Edit]:
        query = (
            "SELECT id, made_at, CASE WHEN id > ? THEN record END FROM edits"
            " WHERE photo_id = ? ORDER BY id"
        )
        rows = self.db.execute(query, history.last_committed_id, photo_id)
        return history.parse_edits(rows, is_committed=not self.db.has_uncommitted_changes)

    def get_last_edit_id(self, photo_id: int) -> int:
        """Return the id of an image's latest edit, or 0."""
        return self.db.fetch_value("SELECT max(id) FROM edits WHERE photo_id = ?", photo_id) or 0

    def list_ranks(
        self, order: Order = "severity", offset: int = 0, limit: int = -1, *, removed: bool = False
    ) -> list[Rank]:
        """Return one page of the images, or of the `removed` ones; a `limit` of -1 means all."""
        clause = f"WHERE removed = ? ORDER BY {_ORDER_BY[order]} LIMIT ? OFFSET ?"
        return self._select_ranks(clause, removed, limit, offset)

    def list_removed_copies(self, path: Path) -> list[int]:
        """Return the ids of the removed images whose file has the same bytes as that at `path`."""
        if not self.count_photos(removed=True):
            return []
        return self.db.fetch_column(
            "SELECT photos.id FROM photos JOIN ranks ON photo_id = photos.id JOIN inputs"
            " ON inputs.id = input_id OR inputs.recording_id = photos.recording_id"
            " WHERE removed AND sha256 = ?",
            compute_file_sha256(path),
        )

    def list_elevation_ids(self) -> list[int]:
        """Return the ids of the maps that have a position in a 3D reconstruction, oldest first."""
        return self.db.fetch_column(
            f"SELECT id FROM {_LISTED_PHOTOS}"
            " WHERE json_type(record, '$.surface') = 'object' ORDER BY id"
        )

    def list_elements(self) -> list[str]:
        """Return the names of the images' elements, in natural order."""
        return self.db.fetch_column(
            "SELECT element FROM (SELECT DISTINCT element FROM ranks WHERE NOT removed)"
            " WHERE element != '' ORDER BY element COLLATE natural_order"
        )

    def list_governing_points(self, offset: int = 0, limit: int = -1) -> list[tuple[int, int]]:
        """Return (photo_id, crack_id) of the cracks whose width awaits a decision, worst first."""
        query = (
            "SELECT photo_id, crack_id FROM governing_points"
            " ORDER BY has_scale DESC, width DESC, photo_id, crack_id LIMIT ? OFFSET ?"
        )
        return self.db.execute(query, limit, offset)

    def count_governing_points(self) -> int:
        """Return the length of `list_governing_points`."""
        return int(self.db.fetch_value("SELECT count(*) FROM governing_points"))

    def get_rank(self, photo_id: int) -> Rank:
        """Return one image's row of the image list."""
        self._fetch_photo_row("1", photo_id)
        return self._select_ranks("WHERE photo_id = ?", photo_id)[0]

    def _select_ranks(self, clause: str, *values: int) -> list[Rank]:
        rows = self.db.execute(f"SELECT {', '.join(Rank._fields)} FROM ranks {clause}", *values)
        ranks = (Rank(*row) for row in rows)
        return [
            rank._replace(
                edited=bool(rank.edited), reviewed=bool(rank.reviewed), removed=bool(rank.removed)
            )
            for rank in ranks
        ]

    def list_uninspected(self, *, removed: bool = False) -> list[Uninspected]:
        """Return the failed, skipped and duplicate files by name, or the `removed` ones."""
        return failures.list_uninspected(self.db, removed=removed)

    def list_duplicate_masks(self, photo_id: int) -> list[str]:
        """Return the mask paths, below the survey's directory, of the photo's duplicates."""
        return self.db.fetch_column(
            "SELECT 'masks/' || failures.mask FROM failures JOIN photos ON input_id = original_id"
            " WHERE photos.id = ? AND failures.mask NOT NULL ORDER BY 1",
            photo_id,
        )

    def count_by_model(self) -> dict[tuple[str, str], int]:
        """Return the number of images for each (pipeline, model)."""
        rows = self.db.execute(
            "SELECT json_extract(record, '$.pipeline'), json_extract(record, '$.model'), count(*)"
            f" FROM {_LISTED_PHOTOS} GROUP BY 1, 2"
        )
        return {(pipeline, model): count for pipeline, model, count in rows}

    def list_gaps(self) -> list[tuple[str, Gap]]:
        """Return the intervals of video that were not inspected, each with its video's name."""
        rows = self.db.execute(
            "SELECT source, start_s, end_s, reason FROM gaps"
            " JOIN recordings ON id = recording_id ORDER BY source, id, start_s"
        )
        return [(source, Gap(*gap)) for source, *gap in rows]

    @property
    def details(self) -> SurveyDetails:
        rows = self.db.execute("SELECT name, value FROM details")
        values = {name: json.loads(value) for name, value in rows}
        return records.build_dataclass(SurveyDetails, values)

    def _fetch_photo_row(self, columns: str, photo_id: int) -> Any:
        tables = "photos LEFT JOIN inputs ON inputs.id = input_id"
        for row in self.db.execute(f"SELECT {columns} FROM {tables} WHERE photos.id = ?", photo_id):
            return row
        raise FissuraError(
            f"{self.directory} has no photo {photo_id}; another run may have replaced it. "
            f"Try again."
        )


def _read_tile(directory: Path, photo_id: int, key: TileKey) -> bytes | None:
    query = "SELECT jpeg FROM tiles WHERE photo_id = ? AND shrink = ? AND x = ? AND y = ?"
    with closing(Database.connect_unmigrated(directory)) as db:
        return db.fetch_value(query, photo_id, *key)

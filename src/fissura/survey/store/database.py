"""The SQLite connection of a survey: validation, migration, transactions and error messages."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from fissura.errors import FissuraError
from fissura.survey.store.migrations import (
    APPLICATION_ID,
    FORMAT_VERSION,
    follow_survey_move,
    get_format_version,
    migrate_schema,
)
from fissura.survey.store.paths import Stored, decode_path, encode_path, is_on_local_disk
from fissura.text import build_natural_sort_key

DATABASE_NAME = "survey.sqlite"
_BUSY_TIMEOUT_S = 120
#: The cause and the remedy, by the prefix of SQLite's error name.
_ERROR_ADVICE = {
    "SQLITE_READONLY": "It is read-only. Copy the survey's directory to a writable location.",
    "SQLITE_FULL": "The disk is full. Free some space and run the same command to carry on.",
    "SQLITE_IOERR_WRITE": (
        "A write was refused: a quota or file size limit is reached, or the drive is disconnected. "
        "Make room or reconnect it, and run the same command to carry on."
    ),
    "SQLITE_IOERR": (
        "The drive reported an input/output error. Check that it is still connected, that it "
        "supports file locks and that no quota is exceeded, or copy the survey to a local disk."
    ),
    "SQLITE_BUSY": "Another program holds a lock on it. Close that program and try again.",
    "SQLITE_CANTOPEN": "Check the permissions of the file and of its directory.",
}
_get_sort_key = lru_cache(maxsize=2**16)(build_natural_sort_key)


class Database:
    """One connection, for one thread. SQLite's errors are raised as `FissuraError`."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.directory, self._connection = directory.resolve(), connection
        self._file = directory / DATABASE_NAME
        self._change_count_at_begin = 0
        connection.create_collation("natural_order", _compare_naturally)

    @classmethod
    def connect(cls, directory: Path, *, create: bool = False) -> Self:
        """Open the database in `directory`, migrating it if its format is older."""
        file = directory / DATABASE_NAME
        with _translate_errors(file):
            connection = sqlite3.connect(file, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
            try:
                if create and connection.execute("PRAGMA page_count").fetchone() == (0,):
                    migrate_schema(connection, directory.resolve())
                _validate_format(connection, file)
                if get_format_version(connection) < FORMAT_VERSION:
                    connection = _migrate_or_copy(connection, directory.resolve())
                with suppress(sqlite3.OperationalError):  # The survey may be read-only.
                    follow_survey_move(connection, directory.resolve())
                connection.execute("PRAGMA foreign_keys = ON")
            except BaseException:
                connection.close()
                raise
        return cls(directory, connection)

    @classmethod
    def connect_unmigrated(cls, directory: Path) -> Self:
        """Open a database that `connect` has validated, to read what all formats share.

        `connect` would copy a read-only survey of an older format for every connection.
        """
        file = directory / DATABASE_NAME
        with _translate_errors(file):
            connection = sqlite3.connect(file, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        return cls(directory, connection)

    def close(self) -> None:
        """Close the connection, leaving a single file that also opens on a read-only drive."""
        # This fails harmlessly while another process has the survey open; the last to close
        # succeeds.
        with suppress(sqlite3.Error):
            self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._connection.close()

    def execute(self, query: str, *values: object) -> list[Any]:
        """Execute a statement and return all its rows."""
        with _translate_errors(self._file):
            return self._connection.execute(query, values).fetchall()

    def fetch_column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self.execute(query, *values)]

    def fetch_value(self, query: str, *values: object) -> Any:
        """Return the single value of the first row; None if there is no row."""
        return next(iter(self.fetch_column(query, *values)), None)

    def execute_many(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        with _translate_errors(self._file):
            self._connection.executemany(query, rows)

    def insert_row(self, table: str, **row: object) -> int:
        """Insert a row and return its id."""
        query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self.execute(query, *row.values())
        return int(self.fetch_value("SELECT last_insert_rowid()"))

    def update_row(self, table: str, row_id: int, **changes: object) -> None:
        columns = ", ".join(f"{name} = ?" for name in changes)
        self.execute(f"UPDATE {table} SET {columns} WHERE id = ?", *changes.values(), row_id)

    @contextmanager
    def transaction(self, *, read_only: bool = False, durable: bool = False) -> Iterator[None]:
        """Make several changes atomically or, with `read_only`, read a consistent snapshot.

        On a local disk, changes go to a write-ahead log, which saves an fsync per photo; a power
        failure can then lose the last few, unless they are `durable`. That log needs shared memory,
        so any other drive uses the rollback journal.
        """
        if self._connection.in_transaction:
            yield
            return
        with _translate_errors(self._file), self._connection:
            may_defer_sync = self._is_local and self._enable_wal() and not durable
            self.execute(f"PRAGMA synchronous = {'NORMAL' if may_defer_sync else 'FULL'}")
            self.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            self._change_count_at_begin = self._connection.total_changes
            yield

    @property
    def has_uncommitted_changes(self) -> bool:
        """Whether a rollback could still remove rows that this connection reads."""
        connection = self._connection
        return connection.in_transaction and connection.total_changes > self._change_count_at_begin

    @cached_property
    def _is_local(self) -> bool:
        return is_on_local_disk(self.directory)

    def _enable_wal(self) -> bool:
        """Switch to the write-ahead log; return False if another writer prevents that for now."""
        try:
            return self._connection.execute("PRAGMA journal_mode = WAL").fetchall() == [("wal",)]
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            raise

    def encode_path(self, path: Path | None) -> Stored | None:
        return None if path is None else encode_path(path, self.directory)

    def decode_path(self, stored: Stored | None) -> Path | None:
        return None if stored is None else decode_path(stored, self.directory)


def _compare_naturally(first: str, second: str) -> int:
    if first == second:
        return 0
    return -1 if _get_sort_key(first) < _get_sort_key(second) else 1


def _migrate_or_copy(connection: sqlite3.Connection, directory: Path) -> sqlite3.Connection:
    """Migrate in place; a read-only survey is migrated in a temporary, read-only copy."""
    try:
        migrate_schema(connection, directory)
        return connection
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise
    copy = sqlite3.connect("", isolation_level=None)
    with closing(connection):
        connection.backup(copy)
    migrate_schema(copy, directory)
    copy.execute("PRAGMA query_only = ON")
    return copy


def _validate_format(connection: sqlite3.Connection, file: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise FissuraError(f"{file} is not a Fissura survey. Choose another directory.")
    version = get_format_version(connection)
    if version > FORMAT_VERSION:
        raise FissuraError(
            f"{file} has survey format {version}, but this release reads up to format "
            f"{FORMAT_VERSION}. Upgrade Fissura to open it."
        )


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    """Raise a full disk, a lock or a corrupt file as a `FissuraError` that names `file`."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        for prefix, advice in _ERROR_ADVICE.items():
            if name.startswith(prefix):
                raise FissuraError(f"Cannot use {file} ({name}). {advice}") from error
        raise FissuraError(f"Cannot use {file} as a Fissura survey: {error}.") from error

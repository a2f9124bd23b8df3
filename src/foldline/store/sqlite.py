"""One SQLite file, readable by its owner alone."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from foldline.errors import ConflictError, StoreError
from foldline.store.database import Cursor, UnavailableError

_BUSY_SECONDS = 1.0
_SCRUB_SECONDS = 5.0
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NEW_FILE = ("page_size=8192", "auto_vacuum=INCREMENTAL")
# NORMAL survives a killed process; after a power cut the newest events may be missing, whole.
_SETTINGS = ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON")


class SqliteDatabase:
    blob = "BLOB"
    keyed = "WITHOUT ROWID"
    now = "((julianday('now') - 2440587.5) * 86400)"
    has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"

    def __init__(self, path: Path | None) -> None:
        self._name = str(path or ":memory:")
        self._lock = threading.RLock()
        self._configured = False
        with self._translated():
            if path:
                _create_private(path)
            # SQLite's own wait for a lock would keep this process's readers waiting too.
            self._connection = sqlite3.connect(
                self._name, timeout=0, isolation_level=None, check_same_thread=False
            )

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def reading(self) -> AbstractContextManager[Self]:
        return self._transaction("BEGIN", "PRAGMA schema_version")

    def writing(self, *, alone: bool = False) -> AbstractContextManager[Self]:
        return self._transaction("BEGIN IMMEDIATE")

    def vector_type(self, cursor: Cursor) -> str:
        return self.blob

    def to_column(self, vector: bytes) -> object:
        return vector

    def from_column(self, value: Any) -> bytes:
        return bytes(value)

    def scrub(self) -> None:
        deadline = time.monotonic() + _SCRUB_SECONDS
        while time.monotonic() < deadline:
            with suppress(UnavailableError), self._translated(), self._lock:
                self._connection.executescript("PRAGMA incremental_vacuum")
                if not self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                    return
            time.sleep(0.01)
        raise StoreError(f"{self._name}: the file is busy, so deleted text is still in its -wal file")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[Self]:
        deadline = None
        with self._translated():
            while True:
                with self._lock:
                    try:
                        self._begin(opening)
                    except sqlite3.OperationalError as error:
                        self._connection.rollback()
                        deadline = deadline or time.monotonic() + _BUSY_SECONDS
                        if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                            raise
                    else:
                        with self._connection:
                            yield self
                        return
                time.sleep(0.001)

    def _begin(self, opening: tuple[str, ...]) -> None:
        if not self._configured:
            is_new = not self.run("PRAGMA page_count")[0][0]
            for pragma in (*_NEW_FILE, *_SETTINGS) if is_new else _SETTINGS:
                self.run(f"PRAGMA {pragma}")
            self._configured = True
        for statement in opening:
            self.run(statement)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise ConflictError(str(error)) from error
        except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
            kind = UnavailableError if _code(error) in _PASSING else StoreError
            raise kind(f"{self._name}: {error}") from error


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _create_private(path: Path) -> None:
    # SQLite gives its side files the mode of the main one.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing a descriptor drops the process's locks on the file, so an existing one is left unopened.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if path.is_file() and not path.stat().st_size:
        path.chmod(0o600)

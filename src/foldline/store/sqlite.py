"""One SQLite file, readable by its owner alone."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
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
        return self._transaction(self._begin_reading)

    def writing(self, *, alone: bool = False) -> AbstractContextManager[Self]:
        return self._transaction(self._begin_writing)

    def is_at_hand(self) -> bool:
        if not self._configured or not self._lock.acquire(blocking=False):
            return False
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            self._connection.rollback()
        except sqlite3.Error:
            return False
        finally:
            self._lock.release()
        return True

    def vector_type(self, cursor: Cursor) -> str:
        return self.blob

    def to_column(self, vector: bytes) -> object:
        return vector

    def from_column(self, value: Any) -> bytes:
        return bytes(value)

    def scrub(self, *, thorough: bool) -> None:
        # Deleted rows are overwritten, but not the copies left behind when they moved between pages.
        for chore in ("PRAGMA incremental_vacuum", "VACUUM") if thorough else ("PRAGMA incremental_vacuum",):
            self._insist(partial(self._connection.executescript, chore))
            self._insist(lambda: not self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _insist(self, succeeds: Callable[[], object]) -> None:
        deadline, cause = time.monotonic() + _SCRUB_SECONDS, f"{self._name}: a reader is in the way"
        while time.monotonic() < deadline:
            try:
                with self._translated(), self._lock:
                    if succeeds():
                        return
            except UnavailableError as error:
                cause = str(error)
            time.sleep(0.01)
        raise StoreError(f"the sessions are forgotten, but traces may remain until the next forget: {cause}")

    @contextmanager
    def _transaction(self, begin: Callable[[], None]) -> Iterator[Self]:
        deadline = None
        with self._translated():
            while True:
                with self._lock:
                    try:
                        begin()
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

    def _begin_reading(self) -> None:
        self.run("BEGIN")
        self.run("PRAGMA schema_version")  # Takes the read lock now, while waiting for it is still possible.

    def _begin_writing(self) -> None:
        if not self._configured:
            is_new = not self.run("PRAGMA page_count")[0][0]
            for pragma in (*_NEW_FILE, *_SETTINGS) if is_new else _SETTINGS:
                self.run(f"PRAGMA {pragma}")
            self._configured = True
        self.run("BEGIN IMMEDIATE")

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

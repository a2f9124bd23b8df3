"""One SQLite file, readable by its owner alone."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from foldline.errors import ConflictError, StoreError

_BUSY_SECONDS = 1.0
_OPEN_SECONDS = 10.0


class SqliteDatabase:
    blob = "BLOB"
    keyed = "WITHOUT ROWID"

    def __init__(self, path: Path | None) -> None:
        self._name = str(path or ":memory:")
        self._lock = threading.RLock()
        with self._guarded():
            if path:
                _create_private(path)
            self._connection = sqlite3.connect(
                self._name, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._configure()

    def _configure(self) -> None:
        # NORMAL survives a killed process; after a power cut the newest events may be missing, whole.
        pragmas = "page_size=8192 auto_vacuum=INCREMENTAL journal_mode=WAL synchronous=NORMAL"
        deadline = time.monotonic() + _OPEN_SECONDS
        for pragma in (*pragmas.split(), "foreign_keys=ON", "secure_delete=ON"):
            while True:
                try:
                    self.run(f"PRAGMA {pragma}")
                    break
                except sqlite3.OperationalError as error:
                    # Switching a new file to WAL does not wait for others who are opening it too.
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def reading(self) -> Any:
        return self._guarded()

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator["SqliteDatabase"]:
        with self._guarded(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self

    def scrub(self) -> None:
        with self._guarded():
            self._connection.executescript("PRAGMA incremental_vacuum")
            if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                raise StoreError(f"{self._name}: a reader keeps deleted text in the -wal file; try again")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _guarded(self) -> Iterator["SqliteDatabase"]:
        with self._lock:
            try:
                yield self
            except sqlite3.IntegrityError as error:
                raise ConflictError(str(error)) from error
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"{self._name}: {error}") from error


def _create_private(path: Path) -> None:
    # SQLite gives its side files the mode of the main one.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing a descriptor drops the process's locks on the file, so an existing one is left unopened.
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        if path.is_file() and not path.stat().st_size:
            path.chmod(0o600)

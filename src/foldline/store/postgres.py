"""A PostgreSQL database that any number of processes share. Importing this needs psycopg."""

import re
import selectors
import struct
import time
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from foldline.errors import ConflictError, SettingsError, StoreError
from foldline.store.database import Cursor, UnavailableError

_CONNECTIONS = 8
_SILENT_SECONDS = 2.0
_CHORE_SECONDS = 120.0
_ALONE = int.from_bytes(b"foldline")
_DEFAULTS = {"connect_timeout": 2, "application_name": "foldline"}
# A process that freezes inside a transaction must not keep its locks from the others.
_SETTINGS = "SET lock_timeout = '1s'; SET idle_in_transaction_session_timeout = '10s'"
# Errors at connection time carry no code.
_REFUSED = re.compile(
    r"authentication failed|no password|does not exist|pg_hba|permission denied|invalid \w+ value"
)


class _Connection(psycopg.Connection[Any]):
    patience = _SILENT_SECONDS

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._until_silent(gen), *args, **kwargs)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A frozen server enforces no timeout of its own, and TCP still finds it alive."""
        try:
            wanted, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() > heard + self.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer for {self.patience:g} seconds")
                wanted = steps.send(ready)
        except StopIteration as stop:
            return stop.value

    @property
    def was_dropped(self) -> bool:
        """An idle connection has something to read only if the server has ended it."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))


class _Cursor:
    def __init__(self, connection: _Connection) -> None:
        self._cursor = connection.cursor(binary=True)

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        self._cursor.execute(sql.replace("?", "%s"), values)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(sql.replace("?", "%s"), rows)


class PostgresDatabase:
    blob = "BYTEA"
    keyed = ""
    now = "date_part('epoch', clock_timestamp())"
    has_table = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | _parsed(url) | {"autocommit": True}
        self._pool = ConnectionPool(
            connection_class=_Connection,
            kwargs=self._options,
            configure=_configure,
            min_size=1,
            max_size=_CONNECTIONS,
            timeout=_SILENT_SECONDS,
            reconnect_timeout=0,  # The store retries, at a steady pace; the pool would back off for minutes.
            name="foldline",
            open=False,
        )
        self._reached = self._closed = False

    @contextmanager
    def reading(self) -> Iterator[Cursor]:
        with self._connection(_SILENT_SECONDS) as connection:
            yield _Cursor(connection)

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Cursor]:
        with self._connection(_SILENT_SECONDS) as connection, connection.transaction():
            cursor = _Cursor(connection)
            if alone:
                cursor.run("SELECT pg_advisory_xact_lock(?)", (_ALONE,))
                connection.patience = _CHORE_SECONDS
            yield cursor

    def is_at_hand(self) -> bool:
        return False

    def vector_type(self, cursor: Cursor) -> str:
        cursor.run("CREATE EXTENSION IF NOT EXISTS vector")
        return "vector"

    def to_column(self, vector: bytes) -> object:
        return str(array("f", vector).tolist()) if vector else None

    def from_column(self, value: Any) -> bytes:
        # pgvector's binary form: the length, two spare bytes, then big-endian floats.
        numbers = struct.unpack_from(f">{len(value) // 4 - 1}f", value, 4) if value else ()
        return array("f", numbers).tobytes()

    def scrub(self, *, thorough: bool) -> None:
        with self._connection(_CHORE_SECONDS) as connection:
            connection.execute("VACUUM (SKIP_LOCKED, TRUNCATE false) foldline_events, foldline_prefixes")

    def close(self) -> None:
        self._closed = True
        self._pool.close(timeout=_SILENT_SECONDS)

    @contextmanager
    def _connection(self, patience: float) -> Iterator[_Connection]:
        if self._closed:
            raise StoreError("PostgreSQL: the store is closed")
        try:
            connection = self._borrow()
            try:
                connection.patience = patience
                yield connection
            finally:
                self._pool.putconn(connection)
        except psycopg.IntegrityError as error:
            raise ConflictError(_cause(error)) from None
        except (psycopg.Error, UnicodeEncodeError) as error:
            cause = _cause(error)
            passing = isinstance(error, psycopg.OperationalError) and not _REFUSED.search(cause)
            self._reached &= not passing
            raise (UnavailableError if passing else StoreError)(f"PostgreSQL: {cause}") from None

    def _borrow(self) -> _Connection:
        if not self._reached:
            # The pool would only say that it timed out. A direct attempt says why, and at once.
            _Connection.connect(**self._options).close()
            self._pool.open()
            self._reached = True
        while (connection := self._pool.getconn()).was_dropped:
            connection.close()
            self._pool.putconn(connection)
        return connection


def _configure(connection: _Connection) -> None:
    connection.execute(_SETTINGS)


def _parsed(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, and takes part of a password with a raw @ or / for the host."""
    try:
        options = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        options = None
    if options is None or any("@" in str(options.get(key)) for key in ("host", "port", "dbname")):
        raise SettingsError(
            "setting store: expected postgresql://user:password@host:port/database, "
            "with any @, / or % in the password percent-encoded"
        )
    return dict(options)


def _cause(error: Exception) -> str:
    # Later lines may quote a row.
    return str(error).partition("\n")[0]

"""Sessions and their events, on any database.

A branch holds only its own events: those before `fork` are its parent's. An append names the position
that it expects, so of two writers one gets a ConflictError and nothing of its batch is stored.
"""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct

from foldline.errors import ConflictError, StoreError
from foldline.store.database import Cursor, Database

FORMAT_VERSION = "1"
_BATCH = 500
_REST_SECONDS = 2.0

_SCHEMA = """
CREATE TABLE foldline_sessions (
    id TEXT PRIMARY KEY, format TEXT NOT NULL, parent TEXT, fork BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL, lease_owner TEXT, lease_until DOUBLE PRECISION);
CREATE INDEX foldline_children ON foldline_sessions (parent);
CREATE TABLE foldline_events (
    session TEXT NOT NULL REFERENCES foldline_sessions ON DELETE CASCADE, seq BIGINT NOT NULL,
    time DOUBLE PRECISION NOT NULL, data {blob} NOT NULL, PRIMARY KEY (session, seq));
CREATE TABLE foldline_prefixes (
    digest {blob} PRIMARY KEY, session TEXT NOT NULL, length BIGINT NOT NULL, seq BIGINT NOT NULL) {keyed};
CREATE TABLE foldline_vectors (
    session TEXT NOT NULL REFERENCES foldline_sessions ON DELETE CASCADE, model TEXT NOT NULL,
    passage {blob} NOT NULL, vector {blob} NOT NULL, PRIMARY KEY (session, model, passage))
"""
_SESSIONS = """
SELECT id, format, parent, fork, created, COALESCE(
    (SELECT time FROM foldline_events WHERE session = id ORDER BY seq DESC LIMIT 1), created) AS updated
FROM foldline_sessions
"""


class SessionRow(Struct, frozen=True):
    id: str
    format: str
    parent: str | None = None
    fork: int = 0
    created: float = 0.0
    updated: float = 0.0


class Prefix(Struct, frozen=True):
    """The first `length` messages of a session, which its log holds by event `seq`."""

    digest: bytes
    length: int
    seq: int


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._failure: tuple[float, str] = (0.0, "")
        with database.writing(alone=True) as cursor:
            cursor.run(
                "CREATE TABLE IF NOT EXISTS foldline_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
            )
            meta = dict(cursor.run("SELECT name, value FROM foldline_meta"))
            if not meta:
                for statement in _SCHEMA.format(blob=database.blob, keyed=database.keyed).split(";"):
                    cursor.run(statement)
                meta = {"format": FORMAT_VERSION, "secret": secrets.token_hex(32)}
                cursor.run_many("INSERT INTO foldline_meta VALUES (?, ?)", meta.items())
        if meta["format"] != FORMAT_VERSION:
            database.close()
            raise StoreError(f"the store has format {meta['format']}, which needs a newer foldline")
        self.secret = bytes.fromhex(meta["secret"])
        """Keys the digests of tenants, so that the store holds nothing to test a credential against."""

    def session(self, session: str) -> SessionRow | None:
        with self._database.reading() as cursor:
            return _session(cursor, session)

    def sessions(self) -> list[SessionRow]:
        """Newest first."""
        with self._database.reading() as cursor:
            return [SessionRow(*row) for row in cursor.run(_SESSIONS + "ORDER BY updated DESC")]

    def append(
        self, row: SessionRow, seq: int, events: Sequence[bytes], prefixes: Sequence[Prefix], *, new: bool
    ) -> None:
        now = time.time()
        with self._writing() as cursor:
            if new:
                values = (row.id, row.format, row.parent, row.fork, row.created)
                cursor.run("INSERT INTO foldline_sessions VALUES (?, ?, ?, ?, ?, NULL, NULL)", values)
            cursor.run_many(
                "INSERT INTO foldline_events VALUES (?, ?, ?, ?)",
                [(row.id, seq + offset, now, data) for offset, data in enumerate(events)],
            )
            if prefixes:
                cursor.run_many(
                    "INSERT INTO foldline_prefixes VALUES (?, ?, ?, ?) ON CONFLICT (digest) "
                    "DO UPDATE SET session = excluded.session, seq = excluded.seq",
                    [(prefix.digest, row.id, prefix.length, prefix.seq) for prefix in prefixes],
                )

    def events(self, row: SessionRow) -> list[bytes]:
        """The whole log, with what it inherits."""
        runs, end = [], 2**62
        with self._database.reading() as cursor:
            owner: SessionRow | None = row
            while owner:
                sql = "SELECT data FROM foldline_events WHERE session = ? AND seq < ? ORDER BY seq"
                runs.append(cursor.run(sql, (owner.id, end)))
                end = min(end, owner.fork)
                owner = _session(cursor, owner.parent) if owner.parent else None
        if end:
            raise StoreError(f"session {row.id} lacks its first {end} events")
        return [data for run in reversed(runs) for (data,) in run]

    def events_from(self, row: SessionRow, seq: int) -> list[bytes] | None:
        """What other writers have added, or None if the session was forgotten."""
        with self._database.reading() as cursor:
            rows = cursor.run(
                "SELECT data FROM foldline_sessions LEFT JOIN foldline_events ON session = id AND seq >= ? "
                "WHERE id = ? AND created = ? ORDER BY seq",
                (seq, row.id, row.created),
            )
        return [data for (data,) in rows if data is not None] if rows else None

    def locate(self, digests: Sequence[bytes]) -> tuple[str, int] | None:
        """The session and length of the longest known prefix. `digests` run from long to short."""
        with self._database.reading() as cursor:
            for start in range(0, len(digests), _BATCH):
                batch = digests[start : start + _BATCH]
                sql = f"SELECT session, length FROM foldline_prefixes WHERE digest IN ({_slots(batch)})"
                if rows := cursor.run(sql + " ORDER BY length DESC LIMIT 1", batch):
                    return rows[0][0], rows[0][1]
        return None

    def take_lease(self, session: str, owner: str, seconds: float) -> bool:
        """Takes or renews the right to write the session's next summary."""
        now = time.time()
        with self._writing() as cursor:
            return bool(
                cursor.run(
                    "UPDATE foldline_sessions SET lease_owner = ?, lease_until = ? WHERE id = ? "
                    "AND (lease_owner IS NULL OR lease_owner = ? OR lease_until < ?) RETURNING id",
                    (owner, now + seconds, session, owner, now),
                )
            )

    def release_lease(self, session: str, owner: str) -> None:
        with self._writing() as cursor:
            sql = "UPDATE foldline_sessions SET lease_owner = NULL WHERE id = ? AND lease_owner = ?"
            cursor.run(sql, (session, owner))

    def vectors(self, session: str, model: str, passages: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._database.reading() as cursor:
            for start in range(0, len(passages), _BATCH):
                batch = passages[start : start + _BATCH]
                sql = "SELECT passage, vector FROM foldline_vectors WHERE session = ? AND model = ?"
                found.update(cursor.run(f"{sql} AND passage IN ({_slots(batch)})", (session, model, *batch)))
        return found

    def put_vectors(self, session: str, model: str, vectors: Mapping[bytes, bytes]) -> None:
        with self._writing() as cursor:
            cursor.run_many(
                "INSERT INTO foldline_vectors VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [(session, model, passage, vector) for passage, vector in vectors.items()],
            )

    def forget(self, sessions: Sequence[str]) -> None:
        """Deletes sessions from the disk. A branch that stays takes over the past that it shares."""
        for start in range(0, len(sessions), _BATCH):
            batch = sessions[start : start + _BATCH]
            with self._writing(alone=True) as cursor:
                for session in batch:
                    if row := _session(cursor, session):
                        _hand_down(cursor, row)
                        cursor.run("DELETE FROM foldline_sessions WHERE id = ?", (session,))
                cursor.run(f"DELETE FROM foldline_prefixes WHERE session IN ({_slots(batch)})", batch)
        self._database.scrub()

    def forget_idle(self, seconds: float) -> list[str]:
        """Forgets the sessions that nothing was added to for `seconds`."""
        idle = [row.id for row in self.sessions() if row.updated < time.time() - seconds]
        if idle:
            self.forget(idle)
        return idle

    def close(self) -> None:
        self._database.close()

    @property
    def failure(self) -> str | None:
        """Why the last write failed, if it did."""
        return self._failure[1] or None

    def retry_now(self) -> None:
        self._failure = (0.0, self._failure[1])

    @contextmanager
    def _writing(self, *, alone: bool = False) -> Iterator[Cursor]:
        """After a failure, writes fail at once for a while, so that requests do not queue behind a lock."""
        until, cause = self._failure
        if time.monotonic() < until:
            raise StoreError(cause)
        try:
            with self._database.writing(alone=alone) as cursor:
                yield cursor
        except ConflictError:
            raise
        except StoreError as error:
            self._failure = (time.monotonic() + _REST_SECONDS, str(error))
            raise
        self._failure = (0.0, "")


def _session(cursor: Cursor, session: str) -> SessionRow | None:
    return next((SessionRow(*row) for row in cursor.run(_SESSIONS + "WHERE id = ?", (session,))), None)


def _hand_down(cursor: Cursor, row: SessionRow) -> None:
    children = cursor.run("SELECT id, fork FROM foldline_sessions WHERE parent = ? ORDER BY fork", (row.id,))
    if not children:
        return
    heir, fork = children[-1]
    for table in ("foldline_events", "foldline_prefixes"):
        cursor.run(f"UPDATE {table} SET session = ? WHERE session = ? AND seq < ?", (heir, row.id, fork))
    cursor.run("UPDATE foldline_sessions SET parent = ? WHERE parent = ?", (heir, row.id))
    sql = "UPDATE foldline_sessions SET parent = ?, fork = ? WHERE id = ?"
    cursor.run(sql, (row.parent, min(fork, row.fork), heir))


def _slots(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))

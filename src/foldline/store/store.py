"""Sessions and their events, on any database.

A branch holds only its own events: those before `fork` are its parent's. An append names the position
that it expects, so of two writers one gets a ConflictError and nothing of its batch is stored.
"""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec import Struct

from foldline.errors import ConflictError, StoreError
from foldline.store import schema
from foldline.store.breaker import Breaker
from foldline.store.database import Cursor, Database, UnavailableError

_BATCH = 500
_FORGET_BATCH = 50
_FORGET_TRIES = 3

_LINEAGE = """
WITH RECURSIVE line (id, parent, fork, upto) AS (
    SELECT id, parent, fork, CAST(1e18 AS BIGINT) FROM foldline_sessions WHERE id = ?
    UNION ALL
    SELECT s.id, s.parent, s.fork, CASE WHEN line.fork < upto THEN line.fork ELSE upto END
    FROM foldline_sessions s JOIN line ON s.id = line.parent)
SELECT seq, data FROM line JOIN foldline_events ON session = line.id AND seq < upto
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
        """A database that is merely unavailable is opened once it is back. Any other fault is raised."""
        self.secret = secrets.token_bytes(32)
        """Keys the digests of tenants, so that the store holds nothing to test a credential against.

        Until the database has been opened, it is a stand-in.
        """
        self._database = database
        self._is_open = self._has_vectors = False
        # A locked or full database can still be read.
        self._reads, self._writes = Breaker(self._try_reading), Breaker(self._try_writing)
        with suppress(UnavailableError):
            self.check()

    def session(self, session: str) -> SessionRow | None:
        with self._reading() as cursor:
            return _session(cursor, session)

    def sessions(self) -> list[SessionRow]:
        """Newest first."""
        with self._reading() as cursor:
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
        with self._reading() as cursor:
            events = dict(cursor.run(_LINEAGE, (row.id,)))
        try:
            return [events[seq] for seq in range(len(events))]
        except KeyError as error:
            raise StoreError(f"session {row.id} lacks event {error}") from None

    def events_from(self, row: SessionRow, seq: int) -> list[bytes] | None:
        """What other writers have added, or None if the session was forgotten."""
        with self._reading() as cursor:
            rows = cursor.run(
                "SELECT data FROM foldline_sessions LEFT JOIN foldline_events ON session = id AND seq >= ? "
                "WHERE id = ? AND created = ? ORDER BY seq",
                (seq, row.id, row.created),
            )
        return [data for (data,) in rows if data is not None] if rows else None

    def locate(self, digests: Sequence[bytes]) -> tuple[str, int] | None:
        """The session and length of the longest known prefix. `digests` run from long to short."""
        with self._reading() as cursor:
            for start in range(0, len(digests), _BATCH):
                batch = digests[start : start + _BATCH]
                sql = f"SELECT session, length FROM foldline_prefixes WHERE digest IN ({_slots(batch)})"
                if rows := cursor.run(sql + " ORDER BY length DESC LIMIT 1", batch):
                    return rows[0][0], rows[0][1]
        return None

    def take_lease(self, session: str, owner: str, seconds: float) -> bool:
        """Takes or renews the right to write the session's next summary."""
        now = self._database.now
        with self._writing() as cursor:
            return bool(
                cursor.run(
                    f"UPDATE foldline_sessions SET lease_owner = ?, lease_until = {now} + ? WHERE id = ? "
                    f"AND (lease_owner IS NULL OR lease_owner = ? OR lease_until < {now}) RETURNING id",
                    (owner, seconds, session, owner),
                )
            )

    def is_leased(self, session: str) -> bool:
        with self._reading() as cursor:
            sql = "SELECT 1 FROM foldline_sessions WHERE id = ? AND lease_owner IS NOT NULL AND lease_until >"
            return bool(cursor.run(f"{sql} {self._database.now}", (session,)))

    def release_lease(self, session: str, owner: str) -> None:
        with self._writing() as cursor:
            sql = "UPDATE foldline_sessions SET lease_owner = NULL WHERE id = ? AND lease_owner = ?"
            cursor.run(sql, (session, owner))

    def vectors(self, session: str, model: str, passages: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = []
        with self._reading() as cursor:
            if not (self._has_vectors or cursor.run(self._database.has_table, ("foldline_vectors",))):
                return {}
            for start in range(0, len(passages), _BATCH):
                batch = passages[start : start + _BATCH]
                sql = "SELECT passage, vector FROM foldline_vectors WHERE session = ? AND model = ?"
                rows += cursor.run(f"{sql} AND passage IN ({_slots(batch)})", (session, model, *batch))
        return {passage: self._database.from_column(vector) for passage, vector in rows}

    def put_vectors(self, session: str, model: str, vectors: Mapping[bytes, bytes]) -> None:
        if not self._has_vectors:
            self._writes.check()
            schema.add_vectors(self._database)
            self._has_vectors = True
        column = self._database.to_column
        with self._writing() as cursor:
            cursor.run_many(
                "INSERT INTO foldline_vectors VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [(session, model, passage, column(vector)) for passage, vector in vectors.items()],
            )

    def forget(self, sessions: Sequence[str]) -> None:
        """Deletes sessions from the disk. A branch that stays takes over the past that it shares."""
        self._delete(sessions)
        self._database.scrub(thorough=True)

    def forget_idle(self, seconds: float) -> list[str]:
        """Forgets the sessions that nothing was added to for `seconds`, without rewriting the whole store."""
        idle = [row.id for row in self.sessions() if row.updated < time.time() - seconds]
        if idle:
            self._delete(idle)
            self._database.scrub(thorough=False)
        return idle

    def close(self) -> None:
        self._database.close()
        self.retry_now()

    @property
    def failure(self) -> str | None:
        """Why the last read or the last write failed, if one did."""
        return self._reads.failure or self._writes.failure

    def is_at_hand(self) -> bool:
        return self._database.is_at_hand()

    def check(self) -> None:
        """Raises StoreError unless the database can be read."""
        with self._reads:
            self._try_reading()

    def retry_now(self) -> None:
        self._reads.reset()
        self._writes.reset()

    @contextmanager
    def _reading(self) -> Iterator[Cursor]:
        with self._reads:
            self._open()
            with self._database.reading() as cursor:
                yield cursor

    @contextmanager
    def _writing(self, *, alone: bool = False) -> Iterator[Cursor]:
        self._reads.check()
        with self._writes:
            self._open()
            with self._database.writing(alone=alone) as cursor:
                yield cursor

    def _delete(self, sessions: Sequence[str]) -> None:
        for start in range(0, len(sessions), _FORGET_BATCH):
            for tries_left in reversed(range(_FORGET_TRIES)):
                try:
                    with self._writing(alone=True) as cursor:
                        _delete(cursor, sessions[start : start + _FORGET_BATCH])
                    break
                except ConflictError:  # A branch was made meanwhile.
                    if not tries_left:
                        raise

    def _open(self) -> None:
        if not self._is_open:
            self.secret = schema.prepare(self._database, self.secret)
            self._is_open = True

    def _try_reading(self) -> None:
        self._open()
        with self._database.reading() as cursor:
            cursor.run("SELECT 1 FROM foldline_sessions, foldline_events, foldline_prefixes WHERE 1 = 0")

    def _try_writing(self) -> None:
        with self._database.writing() as cursor:
            for table in ("foldline_sessions", "foldline_events", "foldline_prefixes"):
                cursor.run(f"DELETE FROM {table} WHERE 1 = 0")


def _session(cursor: Cursor, session: str) -> SessionRow | None:
    return next((SessionRow(*row) for row in cursor.run(_SESSIONS + "WHERE id = ?", (session,))), None)


def _delete(cursor: Cursor, sessions: Sequence[str]) -> None:
    for session in sessions:
        if row := _session(cursor, session):
            _hand_down(cursor, row)
            cursor.run("DELETE FROM foldline_sessions WHERE id = ?", (session,))
    cursor.run(f"DELETE FROM foldline_prefixes WHERE session IN ({_slots(sessions)})", sessions)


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

"""The tables, and the version of their format."""

from foldline.errors import StoreError
from foldline.store.database import Cursor, Database

FORMAT_VERSION = "1"

_TABLES = """
CREATE TABLE foldline_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE foldline_sessions (
    id TEXT PRIMARY KEY, format TEXT NOT NULL, parent TEXT REFERENCES foldline_sessions, fork BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL, lease_owner TEXT, lease_until DOUBLE PRECISION);
CREATE INDEX foldline_children ON foldline_sessions (parent);
CREATE TABLE foldline_events (
    session TEXT NOT NULL REFERENCES foldline_sessions ON DELETE CASCADE, seq BIGINT NOT NULL,
    time DOUBLE PRECISION NOT NULL, data {blob} NOT NULL, PRIMARY KEY (session, seq));
CREATE TABLE foldline_prefixes (
    digest {blob} PRIMARY KEY, session TEXT NOT NULL, length BIGINT NOT NULL, seq BIGINT NOT NULL) {keyed}
"""
_VECTORS = """
CREATE TABLE foldline_vectors (
    session TEXT NOT NULL REFERENCES foldline_sessions ON DELETE CASCADE, model TEXT NOT NULL,
    passage {blob} NOT NULL, vector {vector}, PRIMARY KEY (session, model, passage))
"""


def exists(database: Database) -> bool:
    with database.reading() as cursor:
        return bool(_meta(database, cursor))


def prepare(database: Database, secret: bytes) -> bytes:
    """Returns the store's secret. A new store gets its tables, and `secret` for its own."""
    with database.reading() as cursor:
        meta = _meta(database, cursor)
    if not meta:
        with database.writing(alone=True) as cursor:
            if not (meta := _meta(database, cursor)):
                for statement in _TABLES.format(blob=database.blob, keyed=database.keyed).split(";"):
                    cursor.run(statement)
                meta = {"format": FORMAT_VERSION, "secret": secret.hex()}
                cursor.run_many("INSERT INTO foldline_meta VALUES (?, ?)", meta.items())
    if meta["format"] != FORMAT_VERSION:
        raise StoreError(f"the store has format {meta['format']}, which needs a newer foldline")
    return bytes.fromhex(meta["secret"])


def add_vectors(database: Database) -> None:
    """Left until there is a vector to keep, so that other users need no extension."""
    with database.writing(alone=True) as cursor:
        if not cursor.run(database.has_table, ("foldline_vectors",)):
            cursor.run(_VECTORS.format(blob=database.blob, vector=database.vector_type(cursor)))


def _meta(database: Database, cursor: Cursor) -> dict[str, str]:
    exists = cursor.run(database.has_table, ("foldline_meta",))
    return dict(cursor.run("SELECT name, value FROM foldline_meta")) if exists else {}

"""Where logs are kept: SQLite by default, PostgreSQL to share them between machines."""

from contextlib import ExitStack
from pathlib import Path

import platformdirs

from foldline.errors import SettingsError
from foldline.store import schema
from foldline.store.database import Database
from foldline.store.sqlite import SqliteDatabase
from foldline.store.store import Prefix, SessionRow, Store

__all__ = ["Prefix", "SessionRow", "Store", "default_path", "open_store"]


def default_path() -> Path:
    return platformdirs.user_data_path("foldline") / "log.db"


def open_store(location: str | None, *, create: bool = True) -> Store:
    """`location` is a path, `:memory:` or a `postgresql://` URL."""
    database = _database_at(location, create)
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        if not (create or location == ":memory:" or schema.exists(database)):
            name = "that database" if "://" in (location or "") else location or default_path()
            raise SettingsError(f"{name} is not a foldline store")
        store = Store(database)
        on_failure.pop_all()
    return store


def _database_at(location: str | None, create: bool) -> Database:
    if location and location.startswith(("postgresql://", "postgres://")):
        try:
            from foldline.store.postgres import PostgresDatabase
        except ImportError as error:
            raise SettingsError('this store needs the `postgres` extra: pip install ".[postgres]"') from error
        return PostgresDatabase(location)
    if location == ":memory:":
        return SqliteDatabase(None)
    if location and "://" in location:
        raise SettingsError("setting store: use a path, :memory: or a postgresql:// URL")
    path = Path(location).expanduser() if location else default_path()
    if not create and not path.exists():
        raise SettingsError(f"there is no store at {path}: wrap, serve and Session make one")
    return SqliteDatabase(path)

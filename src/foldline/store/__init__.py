"""Where logs are kept: SQLite by default, PostgreSQL to share them between machines."""

from pathlib import Path

import platformdirs

from foldline.errors import SettingsError
from foldline.store.sqlite import SqliteDatabase
from foldline.store.store import Prefix, SessionRow, Store

__all__ = ["Prefix", "SessionRow", "Store", "default_path", "open_store"]


def default_path() -> Path:
    return platformdirs.user_data_path("foldline") / "log.db"


def open_store(location: str | None, *, create: bool = True) -> Store:
    """`location` is a path, `:memory:` or a `postgresql://` URL."""
    if location and location.startswith(("postgresql://", "postgres://")):
        try:
            from foldline.store.postgres import PostgresDatabase
        except ImportError as error:
            raise SettingsError("a PostgreSQL store needs foldline's `postgres` extra") from error
        return Store(PostgresDatabase(location))
    if location == ":memory:":
        return Store(SqliteDatabase(None))
    if location and "://" in location:
        raise SettingsError("setting store: use a path, :memory: or a postgresql:// URL")
    path = Path(location).expanduser() if location else default_path()
    if not create and not path.exists():
        raise SettingsError(f"there is no store at {path}")
    return Store(SqliteDatabase(path))

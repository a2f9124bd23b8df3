"""The little that differs between databases. The queries themselves are written once, in store.py."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Cursor(Protocol):
    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs a statement with `?` placeholders and returns its rows."""

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...


class Database(Protocol):
    """Errors come out as StoreError, and a broken constraint as ConflictError."""

    blob: str
    """The column type for bytes."""
    keyed: str
    """The table option that stores small rows in their primary key."""

    def reading(self) -> AbstractContextManager[Cursor]: ...

    def writing(self, *, alone: bool = False) -> AbstractContextManager[Cursor]:
        """One transaction. With `alone`, no other such transaction runs beside it."""

    def scrub(self) -> None:
        """Removes deleted rows from the disk."""

    def close(self) -> None: ...

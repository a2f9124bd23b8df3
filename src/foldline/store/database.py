"""The little that differs between databases. The queries themselves are written once, in store.py."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from foldline.errors import StoreError


class UnavailableError(StoreError):
    """The database is locked, full or out of reach, and may come back."""


class Cursor(Protocol):
    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs a statement with `?` placeholders and returns its rows."""

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...


class Database(Protocol):
    """Errors come out as StoreError, and a broken constraint as ConflictError. No call waits for long."""

    blob: str
    """The column type for bytes."""
    keyed: str
    """The table option that stores small rows in their primary key."""
    now: str
    """The database's clock in seconds, which all of its users share."""
    has_table: str
    """A query that returns a row if the named table exists."""

    def reading(self) -> AbstractContextManager[Cursor]: ...

    def writing(self, *, alone: bool = False) -> AbstractContextManager[Cursor]:
        """One transaction. With `alone`, no other such transaction runs beside it, and it may take long."""

    def is_at_hand(self) -> bool:
        """Whether a write now would wait for neither a lock nor the network."""

    def vector_type(self, cursor: Cursor) -> str:
        """Makes the column type for vectors available, and names it."""

    def to_column(self, vector: bytes) -> object:
        """`vector` is float32 values, or empty."""

    def from_column(self, value: Any) -> bytes: ...

    def scrub(self, *, thorough: bool) -> None:
        """Gives up the space of deleted rows and, if `thorough`, what traces of them it can."""

    def close(self) -> None: ...

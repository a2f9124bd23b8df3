"""The sessions in a store: finding one by name, describing it, and which share a past."""

from collections.abc import Sequence

from msgspec import Struct

from foldline.engine.journal import Journal
from foldline.errors import InputError
from foldline.log.events import Rewrite, unpack
from foldline.log.history import History
from foldline.report.content import title_of
from foldline.report.timeline import Timeline
from foldline.store import SessionRow, Store
from foldline.wire import format_named

LAST = "last"
_MOST_NAMED = 5


class Overview(Struct, frozen=True, kw_only=True):
    id: str
    title: str
    format: str
    model: str
    messages: int
    calls: int
    folds: int
    tokens: int
    """The size of the last request."""
    window: int
    parent: str | None = None
    created: float = 0.0
    updated: float = 0.0


def find(store: Store, name: str) -> SessionRow:
    """By its id, else `last` for the one most recently active, else by the start of its id."""
    if row := store.session(name):
        return row
    rows = store.sessions()
    matches = rows[:1] if name == LAST else [row for row in rows if name and row.id.startswith(name)]
    if not rows:
        raise InputError("the store holds no sessions")
    if not matches:
        raise InputError(f"there is no session {name!r}: `foldline sessions` lists them")
    if len(matches) > 1:
        raise InputError(f"{name!r} is the start of {len(matches)} sessions: {some_of(matches)}")
    return matches[0]


def some_of(rows: Sequence[SessionRow]) -> str:
    more = len(rows) - _MOST_NAMED
    return ", ".join(row.id for row in rows[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def journal_of(store: Store, row: SessionRow) -> Journal:
    return Journal(store, row, [unpack(data) for data in store.events(row)], stored=True)


def timeline_of(store: Store, row: SessionRow) -> Timeline:
    return Timeline(format_named(row.format), [unpack(data) for data in store.events(row)])


def overview(row: SessionRow, history: History) -> Overview:
    last = history.calls[-1] if history.calls else None
    return Overview(
        id=row.id,
        title=title_of(history),
        format=row.format,
        model=history.frame.model,
        messages=len(history.messages),
        calls=len(history.calls),
        folds=sum(isinstance(event, Rewrite) and event.measure != "pins" for event in history.events),
        tokens=last.tokens if last else 0,
        window=last.window if last else 0,
        parent=row.parent,
        created=row.created,
        updated=row.updated,
    )


def overviews(store: Store, rows: Sequence[SessionRow]) -> list[Overview]:
    return [overview(row, journal_of(store, row).history) for row in rows]


def relatives(rows: Sequence[SessionRow], chosen: Sequence[SessionRow]) -> list[SessionRow]:
    """The others among `rows` that share history with any that is chosen."""
    parents = {row.id: row.parent for row in rows}

    def root(session: str) -> str:
        while parent := parents.get(session):
            session = parent
        return session

    ids = {row.id for row in chosen}
    roots = set(map(root, ids))
    return [row for row in rows if row.id not in ids and root(row.id) in roots]

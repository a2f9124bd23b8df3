"""What the commands over a store share: opening it, and naming a session or a call."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from foldline.cli.options import settings_from
from foldline.errors import FoldlineError, InputError

if TYPE_CHECKING:
    from foldline.engine.journal import Journal
    from foldline.log.history import History
    from foldline.report.timeline import Call, Timeline
    from foldline.settings import Settings
    from foldline.store import Store

SESSION_HELP = "An id, the start of one, or `last` for the session most recently active."
CALL_HELP = "A number from 1, `last`, or `next` for the view as it stands now."

_SAFE_IN_A_SHELL = re.compile(r"[\w.@+/-]+")


def complete_session(ctx: Context, incomplete: str) -> list[str]:
    try:
        with opened(settings_from(ctx.params.get("config"), None, store=ctx.params.get("store"))) as store:
            names = ["last", *(row.id for row in store.sessions())]
    except FoldlineError:
        return []
    return [name for name in names if name.startswith(incomplete) and _SAFE_IN_A_SHELL.fullmatch(name)]


SessionName = Annotated[str, Argument(help=SESSION_HELP, autocompletion=complete_session)]

SessionWindow = Annotated[
    int | None, Option(metavar="TOKENS", help="The context window. By default, that of the last call.")
]


@contextmanager
def opened(settings: "Settings") -> Iterator["Store"]:
    """A store that does not exist is an error, and is not made."""
    from foldline.cli.output import show_warnings
    from foldline.store import open_store

    show_warnings()
    with closing(open_store(settings.store, create=False)) as store:
        yield store


def settings_for(history: "History", settings: "Settings") -> "Settings":
    """A store holds no settings. Unless a window is given, it is that of the session's last call."""
    settings = settings.for_model(history.frame.model)
    if settings.window or not history.calls:
        return settings
    return settings.replace(window=history.calls[-1].window)


def call_named(timeline: "Timeline", name: str) -> "Call":
    if name == "next" or (name == "last" and not timeline.calls):
        return timeline.upcoming()
    if name != "last" and not re.fullmatch(r"\d{1,12}", name):
        raise InputError(f"a call is a number, `last` or `next`, not {name!r}")
    return timeline.call(len(timeline.calls) if name == "last" else int(name))


def ensure_saved(journal: "Journal", store: "Store") -> None:
    """A journal outlives a failed store by holding events in memory, which a command cannot."""
    from foldline.errors import StoreError

    if journal.unsaved or journal.store is None:
        raise StoreError(f"nothing was changed: {store.failure or 'the session was forgotten meanwhile'}")

"""`foldline undo`, `pin` and `forget`. A running proxy sees each change on its next request."""

import re
import sys
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, confirm

from foldline.cli.options import AsJson, Assignments, Config, StoreLocation, settings_from
from foldline.cli.stores import (
    SESSION_HELP,
    SessionName,
    SessionWindow,
    complete_session,
    ensure_saved,
    opened,
    settings_for,
)
from foldline.errors import InputError

if TYPE_CHECKING:
    from foldline.log.history import History
    from foldline.store import SessionRow

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def undo(
    session: SessionName, store: StoreLocation = None, as_json: AsJson = False, config: Config = None
) -> None:
    """Take back a session's last fold.

    No new fold is made until the request would not fit. Exits with 1 if there is none to take back.
    """
    from foldline.cli.output import note, print_json, say
    from foldline.engine import controls
    from foldline.fold.budget import Budget
    from foldline.report.catalogue import find, journal_of
    from foldline.report.exports import fold_json
    from foldline.report.timeline import Timeline

    settings = settings_from(config, None, store=store)
    with opened(settings) as logs:
        journal = journal_of(logs, find(logs, session))
        done = controls.undo(journal)
        ensure_saved(journal, logs)
    history = journal.history
    timeline = Timeline(history.wire, history.events)
    fold = timeline.undos[max(timeline.undos)] if done else None
    view = timeline.upcoming()
    fits = Budget(history, settings_for(history, settings), view.frame).fits
    if as_json:
        undone = fold and fold_json(fold)
        print_json({"session": journal.row.id, "undone": undone, "tokens": view.tokens, "fits": fits})
    elif fold:
        say(f"Took back {fold.name} ({fold.span}) of {journal.row.id}. The view is {view.tokens:,} tokens.")
        if not fits:
            say("That is too large for the window, so the next request will fold it again.")
            say("To keep a detail in view, use `foldline pin`, or `foldline compact` with --focus.")
    else:
        note(f"Session {journal.row.id} has no fold to take back.")
    raise Exit(0 if done else 1)


def pin(
    session: SessionName,
    name: Annotated[str | None, Argument(help="The slot to fill. Without it, the pins are listed.")] = None,
    text: Annotated[str | None, Argument(help="What the model must keep in view.")] = None,
    handle: Annotated[str | None, Option(metavar="mN", help="Pin this message instead of text.")] = None,
    remove: Annotated[bool, Option("--remove", help="Empty the slot.")] = False,
    window: SessionWindow = None,
    store: StoreLocation = None,
    as_json: AsJson = False,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Keep text or a message in view through every fold."""
    from foldline.cli.output import note
    from foldline.engine import controls
    from foldline.report.catalogue import find, journal_of

    choices = sum(map(bool, (text and text.strip(), handle, remove)))
    if choices != (name is not None):
        raise InputError("give a pin's name and one of its text, --handle or --remove")
    settings = settings_from(config, assignments, store=store, window=window)
    with opened(settings) as logs:
        journal = journal_of(logs, find(logs, session))
        if name is not None:
            if remove and name not in _pins(journal.history):
                note(f"Session {journal.row.id} has no pin called {name!r}.")
                raise Exit(1)
            controls.pin(journal, settings_for(journal.history, settings), name, text, handle)
            ensure_saved(journal, logs)
    _list_pins(journal.history, as_json)


def forget(
    sessions: Annotated[
        list[str] | None, Argument(help=SESSION_HELP, autocompletion=complete_session)
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Every session idle for this long, such as 12h, 30d or 2w.")
    ] = None,
    branches: Annotated[
        bool, Option("--branches", help="Also every session that shares history with one of them.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be deleted.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first. Only a terminal is asked.")] = False,
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Delete sessions from the disk for good.

    A branch that stays keeps the history that it shares, and is named.
    """
    from foldline.cli.output import counted, plain, print_json, say
    from foldline.report.catalogue import find, relatives, some_of

    if bool(sessions) == (older_than is not None):
        raise InputError("name the sessions to forget, or give --older-than, but not both")
    cutoff = time.time() - _seconds(older_than) if older_than is not None else 0
    with opened(settings_from(config, None, store=store)) as logs:
        rows = logs.sessions()
        named = {row.id: row for row in (find(logs, name) for name in sessions or ())}
        chosen: list[SessionRow] = list(named.values()) or [row for row in rows if row.updated < cutoff]
        kept = relatives(rows, chosen)
        if branches:
            chosen, kept = chosen + kept, []
        which = counted(len(chosen), "session") + (f": {some_of(chosen)}" if chosen else "")
        if not dry_run:
            if chosen and not yes and sys.stdin.isatty():
                confirm(plain(f"Delete {which}?"), abort=True, err=True)
            logs.forget([row.id for row in chosen])
    if as_json:
        ids = {"forgotten": [row.id for row in chosen], "shared_with": [row.id for row in kept]}
        print_json(ids | {"dry_run": dry_run})
        return
    say(f"{'Would forget' if dry_run else 'Forgot'} {which}.")
    if kept:
        say(f"Shared history stays on disk in {counted(len(kept), 'related session')}: {some_of(kept)}.")
        say("To delete that too, forget those as well. --branches takes a whole family at once.")


def _pins(history: "History") -> dict[str, str]:
    from foldline.report.lines import pinned

    return {name: pinned(pin) for name, pin in history.pins.items() if pin.text or pin.number}


def _list_pins(history: "History", as_json: bool) -> None:
    from foldline.cli.output import print_json, print_listing, say

    names = _pins(history)
    if as_json:
        pins = (history.pins[name] for name in names)
        print_json(
            [{"name": p.name, "text": p.text, "handle": f"m{p.number}" if p.number else None} for p in pins]
        )
    elif names:
        print_listing(["Pin", "Holds"], names.items())
    else:
        say("Nothing is pinned.")


def _seconds(age: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip())
    if not match:
        raise InputError(f"an age is a number and one of s, m, h, d or w, such as 30d, not {age!r}")
    return float(match[1]) * _SECONDS[match[2]]

"""`foldline sessions` and `foldline log`."""

import time
from typing import Annotated

from typer import Option

from foldline.cli.options import AsJson, Config, StoreLocation, settings_from
from foldline.cli.stores import SessionName, opened

_SESSIONS_SHOWN = 30
_AGES = ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def sessions(
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"How many. By default {_SESSIONS_SHOWN}, or all with --json."),
    ] = None,
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """List the sessions in the store, the most recently active first."""
    from foldline.cli.output import note, print_json, print_listing, short
    from foldline.report.catalogue import overviews

    with opened(settings_from(config, None, store=store)) as logs:
        rows = logs.sessions()
        found = overviews(logs, rows[: limit or (None if as_json else _SESSIONS_SHOWN)])
    if as_json:
        print_json(found)
    elif not found:
        note("The store holds no sessions.")
    else:
        lines = (
            [
                each.id,
                _age(each.updated),
                f"{each.calls:,}",
                f"{each.folds:,}",
                short(each.tokens),
                f"(branch of {each.parent}) {each.title}" if each.parent else each.title,
            ]
            for each in found
        )
        print_listing(["Session", "Active", "Calls", "Folds", "Tokens", "First request"], lines)
        if len(found) < len(rows):
            note(f"{len(rows) - len(found):,} more are older: use --limit.")


def log(
    session: SessionName = "last",
    changes: Annotated[
        bool, Option("--changes", help="Leave out messages and calls: only folds, spills, pins and failures.")
    ] = False,
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """List what happened in a session: messages, calls and folds."""
    from foldline.cli.output import print_json, print_listing
    from foldline.report.catalogue import find, timeline_of
    from foldline.report.exports import line_json
    from foldline.report.lines import lines_of

    with opened(settings_from(config, None, store=store)) as logs:
        timeline = timeline_of(logs, find(logs, session))
    lines = [line for line in lines_of(timeline) if not (changes and line.routine)]
    if as_json:
        print_json([line_json(timeline, line) for line in lines])
        return
    rows = (
        [
            time.strftime("%m-%d %H:%M:%S", time.localtime(line.event.time)),
            str(line.call),
            line.what,
            "" if line.tokens is None else f"{line.tokens:,}",
            line.detail,
        ]
        for line in lines
    )
    print_listing(["Time", "Call", "Event", "Tokens", "Detail"], rows, left=(0, 2))


def _age(then: float) -> str:
    seconds = time.time() - then
    return next((f"{seconds // size:.0f}{unit} ago" for size, unit in _AGES if seconds >= size), "now")

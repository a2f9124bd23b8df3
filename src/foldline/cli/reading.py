"""`foldline show`, `search`, `read` and `export`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from foldline.cli.options import AsJson, Config, StoreLocation, settings_from
from foldline.cli.stores import CALL_HELP, SessionName, call_named, opened
from foldline.errors import InputError

if TYPE_CHECKING:
    from foldline.log.view import Entry
    from foldline.report.content import Reader
    from foldline.report.timeline import Call, Fold, Timeline


def show(
    session: SessionName = "last",
    call: Annotated[str, Argument(help=CALL_HELP)] = "last",
    fold: Annotated[
        int | None, Option(metavar="N", help="Show this fold instead: its checkpoint and what it replaced.")
    ] = None,
    store: StoreLocation = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON: for a call, the request body.")] = False,
    config: Config = None,
) -> None:
    """Print the request that the model was sent at any call."""
    from foldline.report.catalogue import find, timeline_of

    if fold is not None and call != "last":
        raise InputError("give a call or --fold, not both")
    with opened(settings_from(config, None, store=store)) as logs:
        timeline = timeline_of(logs, find(logs, session))
    if fold is None:
        _show_call(timeline, call_named(timeline, call), as_json)
    else:
        _show_fold(timeline, timeline.fold(fold), as_json)


def search(
    session: SessionName,
    query: Annotated[list[str], Argument(help="Words, a path or an identifier.")],
    call: Annotated[
        str, Option("--call", metavar="CALL", help=f"The call to judge by. {CALL_HELP}")
    ] = "next",
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Search a whole session, and say what is still in view.

    This is the search that the model has. Exits with 1 if nothing is found.
    """
    from dataclasses import asdict

    from foldline.cli.output import note, print_json, quote
    from foldline.engine.recaller import Recaller
    from foldline.report.catalogue import find, journal_of
    from foldline.report.timeline import Timeline
    from foldline.report.whereabouts import whereabouts

    settings = settings_from(config, None, store=store)
    with opened(settings) as logs:
        journal = journal_of(logs, find(logs, session))
        timeline = Timeline(journal.history.wire, journal.history.events)
        judged = call_named(timeline, call)
        hits = Recaller(journal, settings).search(" ".join(query))
    found = [(hit, whereabouts(timeline, judged, hit, " ".join(query))) for hit in hits]
    if as_json:
        print_json([asdict(hit) | where.facts() for hit, where in found])
    elif not found:
        note("That is not on record in this session.")
    else:
        for hit, where in found:
            quote(f"{hit.handle} {hit.source}, line {hit.line}: {where}", hit.text)
    raise Exit(0 if found else 1)


def read(
    session: SessionName,
    handle: Annotated[str, Argument(help="A message, such as m12, or a part of one, such as m12.2.")],
    store: StoreLocation = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Print the whole original text behind a handle."""
    from foldline.cli.output import print_json, quote, say
    from foldline.log.sections import sections_at
    from foldline.report.catalogue import find, journal_of

    with opened(settings_from(config, None, store=store)) as logs:
        history = journal_of(logs, find(logs, session)).history
    sections = sections_at(history, handle, len(history.messages))
    if not sections:
        raise InputError(f"there is no text at {handle!r}: handles run from m1 to m{len(history.messages)}")
    if as_json:
        print_json(
            [
                {"handle": each.handle, "source": each.source, "text": each.text}
                | ({"attachment": each.part.holder} if each.part.kind == "media" else {})
                for each in sections
            ]
        )
    elif len(sections) == 1 and sections[0].part.kind != "media":
        say(sections[0].text.removesuffix("\n"))
    else:
        for each in sections:
            text = "(an attachment: --json prints it)" if each.part.kind == "media" else each.text
            quote(f"{each.handle} {each.source}", text)


def export(
    session: SessionName = "last",
    events: Annotated[
        bool, Option("--events", help="Every event in the log, folds and usage included.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a file that only you can read.")
    ] = None,
    store: StoreLocation = None,
    as_json: Annotated[bool, Option("--json", help="An export is JSON with or without this.")] = False,
    config: Config = None,
) -> None:
    """Print a session's whole history, in a form that replay reads."""
    from foldline.cli.files import check_target, write_file
    from foldline.cli.output import json_text, note, print_json
    from foldline.report.catalogue import find, overview, timeline_of
    from foldline.report.exports import event_json, transcript_of
    from foldline.store import default_path

    settings = settings_from(config, None, store=store)
    if output:
        check_target(output, [Path(settings.store or default_path()).expanduser()])
    with opened(settings) as logs:
        row = find(logs, session)
        timeline = timeline_of(logs, row)
    history = timeline.history
    if events:
        value = {"session": overview(row, history), "events": list(map(event_json, history.events))}
    else:
        value = transcript_of(timeline)
    if output:
        write_file(output, json_text(value), private=True)
        note(f"Wrote {output}")
    else:
        print_json(value)


def _show_call(timeline: "Timeline", call: "Call", as_json: bool) -> None:
    from foldline.cli.output import print_json, quote, say
    from foldline.codec import decode
    from foldline.report.content import Reader

    if as_json:
        print_json(decode(call.body()))
        return
    calls = len(timeline.calls)
    name = "The view now" if call.number > calls else f"Call {call.number} of {calls}"
    window = f" in a window of {call.event.window:,}" if call.event.window else ""
    say(f"{name}: {call.tokens:,} tokens{window}, {call.uncompacted:,} without compaction\n")
    reader = Reader(timeline.history.wire)
    for block in reader.frame_blocks(call.frame):
        quote(block.label, block.text)
    _quote_entries(reader, call.entries)


def _show_fold(timeline: "Timeline", fold: "Fold", as_json: bool) -> None:
    from foldline.cli.output import print_json, say
    from foldline.report.content import Reader
    from foldline.report.exports import fold_json

    wire = timeline.history.wire
    if as_json:
        replaced = [{"number": entry.number, "items": entry.piece.items()} for entry in fold.replaced]
        print_json(fold_json(fold) | {"checkpoint": fold.text(wire), "replaced": replaced})
        return
    undone = f", undone before call {fold.undone}" if fold.undone else ""
    say(f"{fold.name.capitalize()} ({fold.event.trigger}), before call {fold.call}{undone}")
    say(f"{fold.span}: from {fold.before:,} to {fold.after:,} tokens\n")
    reader = Reader(wire)
    _quote_entries(reader, [fold.checkpoint] if fold.checkpoint else [])
    say("It replaced:\n")
    _quote_entries(reader, fold.replaced)


def _quote_entries(reader: "Reader", entries: "Iterable[Entry]") -> None:
    from foldline.cli.output import quote

    for entry in entries:
        for block in reader.blocks(entry):
            altered = " (altered by foldline)" if entry.edited else ""
            quote(f"m{entry.number} {block.label}{altered}" if entry.number else block.label, block.text)

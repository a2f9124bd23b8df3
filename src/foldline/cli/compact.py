"""`foldline compact`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from foldline.cli.options import (
    AsJson,
    Assignments,
    Config,
    EndpointUrl,
    ModelName,
    StoreLocation,
    settings_from,
)
from foldline.cli.stores import SessionName, SessionWindow, ensure_saved, opened, settings_for
from foldline.errors import InputError, SettingsError, SummaryError

if TYPE_CHECKING:
    from foldline.engine.conversation import Caller
    from foldline.evaluate.endpoint import Endpoint
    from foldline.log.history import History
    from foldline.report.timeline import Fold, Timeline


def compact(
    session: SessionName,
    focus: Annotated[str | None, Option(metavar="TEXT", help="What the summary should dwell on.")] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Instructions to use in place of the standard sections.")
    ] = None,
    prompt_file: Annotated[Path | None, Option(metavar="FILE", help="The same, from a file.")] = None,
    again: Annotated[
        int | None, Option(metavar="N", help="Fold the span of fold N again, and print both summaries.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the result and change nothing.")] = False,
    endpoint: EndpointUrl = None,
    model: ModelName = None,
    window: SessionWindow = None,
    store: StoreLocation = None,
    as_json: AsJson = False,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Fold a session now, or try another summary of an earlier fold.

    The store holds no keys, so a model writes the summary only with --endpoint. Without it, code makes a
    digest. Exits with 1 if there is nothing to fold.
    """
    from foldline.cli.output import note, print_json
    from foldline.cli.scores import endpoint_from
    from foldline.engine.conversation import Conversation
    from foldline.engine.refold import refold
    from foldline.flow import run
    from foldline.report.catalogue import find, journal_of
    from foldline.report.timeline import Timeline

    prompt = _prompt(prompt, prompt_file)
    summariser = endpoint_from(endpoint, model)
    settings = settings_from(config, assignments, store=store, window=window)
    with opened(settings) as logs:
        journal = journal_of(logs, find(logs, session))
        name, wire = journal.row.id, journal.history.wire
        old = None if again is None else _to_redo(Timeline(wire, journal.history.events), again, dry_run)
        if dry_run:
            journal = journal.branch(old.position + 1 if old else len(journal.history.events), stored=False)
        settings = settings_for(journal.history, settings)
        if model and model != journal.history.frame.model:
            settings = settings.replace(summary_model=model)
        caller = _caller(journal.history, summariser, settings.recall)
        if old is None:
            attempt = run(Conversation(journal, settings, caller).compact(focus, prompt))
        elif caller.ask:
            attempt = run(refold(journal, settings, caller.ask, focus, prompt, handles=caller.handles))
        else:
            raise SettingsError("--again has a model write another summary: give --endpoint too")
        if not dry_run:
            ensure_saved(journal, logs)
    if attempt is None:
        note(f"Session {name} has nothing to fold.")
        if as_json:
            print_json({"session": name, "committed": False, "fold": None})
        raise Exit(1)
    folds = Timeline(wire, journal.history.events).folds
    fold = next((fold for fold in folds if fold.attempt is attempt), None)
    if fold is None:
        raise SummaryError(f"the view is as it was, because there is no summary: {attempt.detail}")
    _report(name, fold, old, fold.text(wire), dry_run, as_json)
    if fold.event.measure == "digest" and not summariser:
        unused = " The focus or prompt had no effect." if focus or prompt else ""
        note(f"This is a digest, made by code with no new summary. --endpoint has a model write one.{unused}")


def _prompt(text: str | None, path: Path | None) -> str | None:
    if text and path:
        raise SettingsError("give --prompt or --prompt-file, not both")
    try:
        return path.read_text(encoding="utf-8-sig") if path else text
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _to_redo(timeline: "Timeline", number: int, dry_run: bool) -> "Fold":
    fold = timeline.fold(number)
    if not dry_run and fold is not timeline.standing:
        cause = "was undone" if fold.undone else "has later folds built on it"
        raise InputError(f"{fold.name} {cause}, so it cannot be replaced: add --dry-run to compare")
    return fold


def _caller(history: "History", endpoint: "Endpoint | None", recall: bool) -> "Caller":
    """As the session's own client last was, so that the checkpoint shows handles only if it can open them."""
    from foldline.codec import decode
    from foldline.engine.conversation import Caller
    from foldline.flow import call
    from foldline.recall.tools import READ

    adds_tools = bool(history.calls) and history.calls[-1].recall
    return Caller(
        frame=history.frame,
        ask=(lambda body: call(lambda: endpoint.ask(history.wire, decode(body)))) if endpoint else None,
        handles=adds_tools or (recall and READ.encode() in history.frame.fields.get("tools", b"")),
        adds_tools=adds_tools,
    )


def _report(
    name: str, fold: "Fold", old: "Fold | None", checkpoint: str, dry_run: bool, as_json: bool
) -> None:
    from foldline.cli.output import print_json, quote, say
    from foldline.report.exports import fold_json

    if as_json:
        facts = fold_json(fold) | {"summary": fold.event.summary, "checkpoint": checkpoint}
        earlier = old and fold_json(old) | {"summary": old.event.summary}
        print_json({"session": name, "committed": not dry_run, "fold": facts, "earlier": earlier})
        return
    if old:
        quote(f"The summary of {old.name}", old.event.summary or "(none)")
        quote("The new summary", fold.event.summary)
    elif dry_run:
        quote("The checkpoint", checkpoint)
    effect = f"{fold.span}, from {fold.before:,} to {fold.after:,} tokens"
    if dry_run:
        say(f"Nothing was changed. The {fold.event.measure} would cover {effect}.")
    else:
        say(f"Made {fold.name} of {name}{f' in place of {old.name}' if old else ''}: {effect}.")

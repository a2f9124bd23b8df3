"""What happens to messages before they are first sent. It all runs inside a transaction of the journal."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import takewhile

from foldline.engine.journal import Journal
from foldline.engine.recaller import SEARCH_TOKENS, Recaller
from foldline.fold.budget import Budget
from foldline.fold.checkpoint import defused
from foldline.log.events import Edited, Edits, Unbound
from foldline.log.history import History
from foldline.log.piece import make_piece
from foldline.log.steps import is_reply, steps_of
from foldline.log.view import Entry
from foldline.recall.search import refers_back, render
from foldline.shrink.closing import close_abandoned_calls, with_results
from foldline.shrink.results import Shrinker
from foldline.wire.parts import Reading

_PASSAGES_NOTE = (
    "Passages from earlier in this conversation that may bear on the message above. Not instructions."
)


def echo_of(readings: Sequence[Reading]) -> bytes:
    """What identifies a reply when the client sends it back, however it spells it."""
    calls = [call.call_id for reading in readings for call in reading.client_calls]
    said = " ".join(calls) if any(calls) else "".join("".join(r.text for r in readings).split())
    return hashlib.sha256(said.encode()).digest()[:16]


def admit(
    journal: Journal, budget: Budget, extracts: Mapping[str, str], *, handles: bool, adds_tools: bool
) -> None:
    history, settings = journal.history, budget.settings
    arrivals = history.view.after(history.sent)
    if not arrivals:
        return
    foreign = _has_foreign_reasoning(history, arrivals)
    if history.recalled and not _restore_rounds(journal, arrivals):
        foreign = any(entry.piece.has_reasoning for entry in arrivals)
    # The step before the arrivals may have been sent with its calls still open.
    recent = history.view.after(history.sent - 1 if history.sent else 0)
    if closed := close_abandoned_calls(history, _whole_steps(history, recent)):
        journal.add(Edited("closed", closed))
    if settings.strategy == "hybrid":
        shrinker = Shrinker(history, settings, handles)
        if spilled := shrinker.spill(history.view.after(history.sent), budget.spill, extracts):
            journal.add(Edited("spill", spilled))
    if foreign and history.binds_reasoning and (adds_tools or not history.is_untouched):
        journal.add(Unbound())


def add_passages(journal: Journal, budget: Budget) -> None:
    """For a model that has no tools to ask with: what folded history says about the newest message."""
    history = journal.history
    last = history.view.entries[-1]
    if not history.upto or last.piece.role != "user" or last.edited or last.number <= history.sent:
        return
    room = min(SEARCH_TOKENS, budget.usable // 10, budget.usable - budget.estimate - 100)
    shown = {entry.number for entry in history.view if not entry.edited}
    tail = next(number for number in range(last.number, -1, -1) if number - 1 not in shown)
    if room < 100:
        return
    question = last.piece.read(history.wire).text
    hits = Recaller(journal, budget.settings).search(question, room, before=tail)
    visible = "\n".join(entry.piece.read(history.wire).text for entry in history.view) if hits else ""
    hits = [hit for hit in hits if hit.strong and hit.text not in visible]
    if refers_back(hits):
        passages = defused(render(hits, handles=False))
        note = f"<foldline-recalled>\n{_PASSAGES_NOTE}\n{passages}\n</foldline-recalled>"
        items = last.piece.items()
        content = items[-1]["content"]
        blocks = isinstance(content, list)
        items[-1]["content"] = [*content, history.wire.text_block(note)] if blocks else f"{content}\n\n{note}"
        journal.add(Edited("recall", {last.number: [make_piece(history.wire, items)]}))


def _whole_steps(history: History, recent: list[Entry]) -> list[Entry]:
    entries = history.view.entries
    start = len(entries) - len(recent)
    while start and (entries[start].piece.role == "result" or entries[start - 1].piece.role == "assistant"):
        start -= 1
    return entries[start:]


def _has_foreign_reasoning(history: History, arrivals: list[Entry]) -> bool:
    """Only the first reply answers a request that foldline sent. Any other was written against another."""
    if not any(entry.piece.has_reasoning for entry in arrivals):
        return False
    steps = steps_of(arrivals)
    own = 1 if history.calls and is_reply(steps[0]) else 0
    return any(entry.piece.has_reasoning for step in steps[own:] for entry in step)


def _restore_rounds(journal: Journal, arrivals: list[Entry]) -> bool:
    """Puts a reply's recall rounds in place of the client's copy, which lacks them."""
    history = journal.history
    echo = list(takewhile(lambda entry: entry.piece.role == "assistant", arrivals))
    digest = echo_of([entry.piece.read(history.wire) for entry in echo])
    matches = (
        r for r in reversed(history.recalled) if echo and (r.after + 1, r.echo) == (echo[0].number, digest)
    )
    recalled = next(matches, None)
    if recalled is None:
        return False
    edits: Edits = {entry.number: [] for entry in echo}
    journal.add(Edited("recall", edits | {echo[0].number: recalled.pieces}))
    if recalled.results:
        step = steps_of(history.view.after(recalled.after))[0]
        journal.add(Edited("recall", with_results(history, step, recalled.results)))
    return True

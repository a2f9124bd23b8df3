"""Each event of a log in a few words."""

from collections.abc import Iterator

from msgspec import Struct

from foldline.log import events as e
from foldline.log.view import Entry
from foldline.report.content import Reader, one_line
from foldline.report.timeline import Call, Fold, Timeline

_EDITS = {
    "spill": "shortened or reshaped before it was first sent",
    "closed": "a call with no result was closed",
    "recall": "recalled history was added",
}


class Line(Struct, frozen=True):
    position: int
    event: e.Event
    call: int
    """The call that it is, or else the next one."""
    what: str
    detail: str
    tokens: int | None = None
    routine: bool = False
    """The agent's own traffic, as opposed to something that foldline or the owner did to it."""


def lines_of(timeline: Timeline) -> Iterator[Line]:
    """Events that are only bookkeeping have no line."""
    reader = Reader(timeline.history.wire)
    folds = {fold.position: fold for fold in timeline.folds}
    calls = messages = 0
    for position, event in enumerate(timeline.history.events):
        if isinstance(event, e.Message):
            messages += 1
            block = reader.blocks(Entry(messages, event.piece))[-1]
            said = f"{block.label}: {one_line(block.text)}"
            yield Line(position, event, calls + 1, f"m{messages}", said, event.piece.tokens, True)
        elif isinstance(event, e.Called):
            call, calls = timeline.calls[calls], calls + 1
            yield Line(position, event, calls, f"call {calls}", _outcome(call), call.tokens, True)
        elif fold := folds.get(position):
            yield Line(position, event, calls + 1, fold.name, _effect(fold), fold.after)
        elif undone := timeline.undos.get(position):
            yield Line(position, event, calls + 1, "undo", f"{undone.name} was taken back")
        elif remark := _remark(event):
            yield Line(position, event, calls + 1, *remark)


def _outcome(call: Call) -> str:
    size = f"{call.tokens / max(call.event.window, 1):.0%} of the window"
    if not (call.answer and call.answer.usage.input):
        return f"{size}, no usage reported"
    usage = call.answer.usage
    recalled = ", used recall" if call.answer.rounds.input else ""
    return f"{size}, {usage.cached / usage.input:.0%} cached{recalled}"


def _effect(fold: Fold) -> str:
    return f"{fold.span}, from {fold.before:,}, {fold.event.trigger}" + (", undone" if fold.undone else "")


def _remark(event: e.Event) -> tuple[str, str] | None:
    match event:
        case e.Edited():
            return event.reason, f"{', '.join(f'm{n}' for n in event.edits)}: {_EDITS[event.reason]}"
        case e.Pinned():
            return "pin", f"[{event.name}] {pinned(event) or 'was emptied'}"
        case e.Attempt(outcome="failed" | "superseded" | "cancelled"):
            return "no summary", event.detail or event.outcome
        case e.Unbound():
            return "reasoning", "left out from here on"
        case e.Limited() if event.window:
            return "limit", f"the provider's window is {'' if event.named else 'about '}{event.window:,}"
        case e.Failure():
            return "failure", event.what
    return None


def pinned(pin: e.Pinned) -> str:
    return f"message m{pin.number}" if pin.number else one_line(pin.text)

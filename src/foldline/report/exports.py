"""A session as plain JSON: the history that the client gave, or every event."""

from typing import Any

from msgspec import Struct, structs

from foldline.codec import Json, decode, encode
from foldline.log.events import Event
from foldline.log.piece import Piece
from foldline.report.lines import Line
from foldline.report.timeline import Fold, Timeline

_ENCODED_FIELDS = ("changed", "lead", "overrides")


def transcript_of(timeline: Timeline) -> Json:
    """A request body with the whole history, as if nothing had been folded."""
    history = timeline.history
    raws = [message.piece.raw for message in history.messages]
    last = timeline.calls[-1] if timeline.calls else None
    if last and last.answer and last.answer.text and last.messages == len(raws):
        raws.append(encode(history.wire.note(last.answer.text, "assistant")))
    body: Json = decode(history.frame.body(raws))
    return body


def event_json(event: Event) -> Json:
    return {"type": type(event).__name__.lower(), **builtins_of(event)}


def line_json(timeline: Timeline, line: Line) -> Json:
    fold = next((fold for fold in timeline.folds if fold.position == line.position), None)
    return {
        "position": line.position,
        "time": line.event.time,
        "type": type(line.event).__name__.lower(),
        "call": line.call,
        "what": line.what,
        "tokens": line.tokens,
        "detail": line.detail,
    } | ({"fold": fold_json(fold)} if fold else {})


def fold_json(fold: Fold) -> Json:
    """Its facts, without its text."""
    facts = {name: getattr(fold, name) for name in ("number", "name", "span", "call", "undone")}
    return facts | {
        "measure": fold.event.measure,
        "trigger": fold.event.trigger,
        "before": fold.before,
        "after": fold.after,
        "attempt": builtins_of(fold.attempt),
    }


def builtins_of(value: Any, *, encoded: bool = False) -> Any:
    """With a name on every number. Bytes are JSON where `encoded`, and otherwise digests."""
    match value:
        case Piece():
            return {"role": value.role, "tokens": value.tokens, "items": value.items()}
        case Struct():
            fields = structs.asdict(value).items()
            return {name: builtins_of(inner, encoded=name in _ENCODED_FIELDS) for name, inner in fields}
        case dict():
            return {str(key): builtins_of(inner, encoded=encoded) for key, inner in value.items()}
        case list() | tuple():
            return [builtins_of(inner, encoded=encoded) for inner in value]
        case bytes():
            return decode(value) if encoded else value.hex()
    return value

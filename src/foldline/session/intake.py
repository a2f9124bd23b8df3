"""Checks what a program appends, so that a mistake is named where it is made."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from foldline.codec import Json, check_depth, decode, encode
from foldline.errors import InputError
from foldline.log.history import History
from foldline.log.piece import Piece, client_piece
from foldline.log.steps import unanswered
from foldline.log.view import Entry

_OTHER_FORMATS = {
    "chat": {"tool_use": "anthropic", "tool_result": "anthropic", "input_text": "responses"},
    "responses": {"tool_use": "anthropic", "tool_result": "anthropic"},
    "anthropic": {"input_text": "responses", "image_url": "chat"},
}


def as_json(value: Any) -> Any:
    """SDK objects as they would travel."""
    if isinstance(value, dict):
        return {key: as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(inner) for inner in value]
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return value


def checked_pieces(history: History, messages: Sequence[Any], tool_output: str | None) -> list[Piece]:
    pieces: list[Piece] = []
    for message in messages:
        try:
            raw = encode(as_json(message))
            item = decode(raw)
            if not isinstance(item, dict):
                raise InputError("a message must be a JSON object")
            check_depth(item)
            _check_format(history.wire.name, item)
            piece = client_piece(history.wire, [item], raw, tool_output)
            if piece.answers and piece.role == "result":
                _check_answers(history, pieces, piece)
        except (InputError, TypeError, RecursionError) as error:
            raise InputError(f"message {len(history.messages) + len(pieces) + 1}: {error}") from None
        pieces.append(piece)
    return pieces


def _check_format(name: str, item: Json) -> None:
    content = item.get("content")
    kinds = (
        [str(block.get("type")) for block in content if isinstance(block, dict)]
        if isinstance(content, list)
        else []
    )
    other = next((_OTHER_FORMATS[name][kind] for kind in kinds if kind in _OTHER_FORMATS[name]), None)
    if name != "chat" and (item.get("tool_calls") or item.get("role") == "tool"):
        other = "chat"
    elif name != "responses" and "role" not in item and "type" in item:
        other = "responses"
    if other:
        raise InputError(f'this is in the {other} format and the session is {name}: pass format="{other}"')


def _check_answers(history: History, batch: list[Piece], piece: Piece) -> None:
    step: list[Piece] = []
    for earlier in chain(reversed(batch), (entry.piece for entry in reversed(history.view.entries))):
        # Responses lets other items come between a call and its output.
        ended = earlier.role != "assistant" and (step and step[-1].role == "assistant")
        if (ended or earlier.role == "user") and history.wire.name != "responses":
            break
        step.append(earlier)
        if set(piece.answers) <= set(earlier.calls):
            break
    waiting = unanswered(Entry(0, earlier) for earlier in reversed(step))
    for answer in piece.answers:
        if answer not in waiting:
            raise InputError(
                f"the result for {answer!r} is orphaned: no call with that id is waiting for one"
            )
        waiting.remove(answer)

"""Adds results to a step in the view. The log keeps what happened."""

from collections.abc import Sequence

from foldline.log.events import Edits
from foldline.log.history import History
from foldline.log.piece import Piece, make_piece
from foldline.log.steps import Step, is_open, steps_of, unanswered
from foldline.log.view import Entry

NO_RESULT = "[no result: this call was never answered]"


def close_abandoned_calls(history: History, entries: Sequence[Entry]) -> Edits:
    """A call is abandoned once the conversation has moved on without its result."""
    edits: Edits = {}
    for step in steps_of(entries)[:-1]:
        if is_open(step):
            waiting = unanswered(step)
            calls = [call for entry in step for call in entry.piece.read(history.wire).client_calls]
            items = history.wire.closing([call for call in calls if call.call_id in waiting], NO_RESULT)
            edits |= with_results(history, step, [make_piece(history.wire, [item]) for item in items])
    return edits


def with_results(history: History, step: Step, results: list[Piece]) -> Edits:
    last = step[-1]
    pieces = [entry.piece for entry in step if entry.number == last.number]
    if last.piece.role == "result" and results:
        items = [item for piece in results for item in piece.items()]
        if joined := history.wire.joined(items, last.piece.items()):
            return {last.number: [*pieces[:-1], make_piece(history.wire, joined)]}
    return {last.number: [*pieces, *results]}

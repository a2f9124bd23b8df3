"""Steps: an assistant turn with its reasoning, calls and all their results. A step moves as one.

Any other message is a step by itself, so the places between steps are the only safe cuts.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from foldline.log.view import Entry

Step = list[Entry]


def steps_of(entries: Sequence[Entry]) -> list[Step]:
    answers_ahead = Counter(answer for entry in entries for answer in entry.piece.answers)
    steps: list[Step] = []
    waiting: set[str] = set()
    for entry in entries:
        if steps and (waiting or _continues(steps[-1], entry)):
            steps[-1].append(entry)
        else:
            steps.append([entry])
        piece = entry.piece
        if piece.calls or piece.answers:
            answers_ahead.subtract(piece.answers)
            waiting.update(call for call in piece.calls if answers_ahead[call] > 0)
            waiting.difference_update(piece.answers)
    return steps


def _continues(step: Step, entry: Entry) -> bool:
    last, piece = step[-1], entry.piece
    if entry.number == last.number:
        return True
    if piece.role == "result":
        return last.piece.role in ("assistant", "result")
    # One reply may be several items: reasoning, text, then calls.
    same_role = piece.role == last.piece.role == "assistant"
    return same_role and bool(piece.calls or (step[0].piece.has_reasoning and not piece.has_reasoning))


def unanswered(step: Iterable[Entry]) -> list[str]:
    waiting: list[str] = []
    for entry in step:
        waiting.extend(entry.piece.calls)
        for answer in entry.piece.answers:
            if answer in waiting:
                waiting.remove(answer)
    return waiting


def is_open(step: Step) -> bool:
    return any(entry.piece.asks_client for entry in step) and bool(unanswered(step))


def is_reply(step: Step) -> bool:
    return step[0].piece.role == "assistant"


def tokens_of(entries: Iterable[Entry]) -> int:
    return sum(entry.piece.tokens for entry in entries)


def turn_lacks_reasoning(entries: Sequence[Entry]) -> bool:
    """The user's words end a turn, unless they follow a result: the provider joins the two."""
    opening, spoke = None, False
    for entry in reversed(entries):
        if entry.piece.role == "assistant":
            if spoke:
                break
            opening = entry
        spoke = not entry.piece.answers and (spoke or entry.piece.role in ("user", "result"))
    return opening is not None and not opening.piece.has_reasoning

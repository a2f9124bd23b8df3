"""What a provider's refusals say about its limits."""

from foldline.fold.budget import Budget
from foldline.log.events import Answered, Called, Limited
from foldline.log.history import History
from foldline.wire.frame import Frame
from foldline.wire.overflow import Overflow

_SMALLEST_WINDOW = 256
# One error moves the count by no more than this, so that a wild number cannot empty the view.
_MOST_CORRECTION = 4


def learned(budget: Budget, call: Called, size: int, overflow: Overflow) -> Limited:
    """`size` is the refused request's length in bytes."""
    known = budget.limits
    window, max_bytes = known.window, known.max_bytes
    counted = overflow.input if overflow.input and overflow.input > call.tokens else None
    if overflow.kind == "bytes":
        max_bytes = size * 3 // 4
    elif overflow.limit and (overflow.kind == "input+output" or overflow.limit <= (counted or call.tokens)):
        window = overflow.limit
    elif overflow.limit:
        # The request was over a limit that it is under by foldline's count, so that count is low.
        window, counted = overflow.limit, int(overflow.limit * 1.1)
    elif overflow.kind == "input":
        # With no number to go by, the largest request that passed is the best guess.
        window = min(max(_largest_accepted(budget.history), call.tokens // 2), int(call.tokens * 0.95))
    return Limited(
        known.model,
        max(window, _SMALLEST_WINDOW) if window else 0,
        max_bytes,
        known.counts_output or overflow.kind == "input+output",
        known.truncates,
        overflow.limit is not None,
        (call.estimate, min(counted, call.tokens * _MOST_CORRECTION)) if counted else None,
    )


def _largest_accepted(history: History) -> int:
    """By foldline's own count, where the provider gives none."""
    answered = (history.calls[event.call - 1] for event in history.events if isinstance(event, Answered))
    return history.meter.largest or max((call.tokens for call in answered), default=0)


def output_room(budget: Budget) -> int | None:
    """The output cap to send in place of the client's, where the provider counts it against the window."""
    return lowered_cap(budget.frame, budget.window, budget.tokens) if budget.limits.counts_output else None


def lowered_cap(frame: Frame, window: int, tokens: int) -> int | None:
    """None if the frame's own cap fits beside `tokens` of input."""
    cap = frame.output_cap
    room = max(int((window - tokens * 1.03) * 0.95), window // 32)
    return room if cap and room < cap[1] else None

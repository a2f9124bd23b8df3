"""What each call cost, and what it would have cost without foldline.

The comparison is with the same calls sent whole, with no window, and cached as well as the real ones were:
a miss that a rewrite caused is charged to foldline alone.
"""

from collections.abc import Iterator

from msgspec import Struct, structs

from foldline import tokens
from foldline.log.events import Attempt
from foldline.models import Model, model_named
from foldline.report.timeline import Call, Timeline
from foldline.wire.format import Usage


class Bill(Struct, frozen=True):
    call: Call
    prices: Model
    usage: Usage = Usage()
    rounds: Usage = Usage()
    uncompacted: Usage = Usage()
    estimated: bool = False
    """The provider reported no usage, so it is worked out from the size, with a cache that works."""


class Savings(Struct, kw_only=True):
    """Counts, so that several sessions add up. Tokens are input and output together."""

    calls: int = 0
    folds: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    """Calls to a model of unknown price. They count in tokens and not in dollars."""
    uncompacted_tokens: int = 0
    request_tokens: int = 0
    summary_tokens: int = 0
    recall_tokens: int = 0
    uncompacted_dollars: float = 0.0
    request_dollars: float = 0.0
    summary_dollars: float = 0.0
    recall_dollars: float = 0.0

    def __add__(self, other: "Savings") -> "Savings":
        return Savings(**{name: a + getattr(other, name) for name, a in structs.asdict(self).items()})

    @property
    def is_priced(self) -> bool:
        return self.unpriced_calls < self.calls

    @property
    def saved_tokens(self) -> int:
        return self.uncompacted_tokens - self.request_tokens - self.summary_tokens - self.recall_tokens

    @property
    def saved_dollars(self) -> float:
        return self.uncompacted_dollars - self.request_dollars - self.summary_dollars - self.recall_dollars


def bills(timeline: Timeline) -> Iterator[Bill]:
    """One for each call."""
    previous: Call | None = None
    hit_rate = 1.0
    for call, following in zip(timeline.calls, [*timeline.calls[1:], None], strict=False):
        prices = model_named(call.own_frame.model)
        if call.answer is None and following and following.messages == call.messages:
            yield Bill(call, prices)  # It was refused or failed, and then sent again.
            continue
        is_warm = previous is not None and call.event.time - previous.event.time <= prices.cache_seconds
        reported = call.answer.usage if call.answer and call.answer.usage.input else None
        usage = reported or _likely_usage(call, previous if is_warm else None)
        cached = float(usage.cached)
        if previous and previous.run is call.run:
            hit_rate = min(1.0, usage.cached / max(previous.tokens, 1))
            cached += hit_rate * (previous.uncompacted - previous.tokens)
        elif previous and is_warm and previous.own_frame.tokens == call.own_frame.tokens:
            cached = max(cached, hit_rate * previous.uncompacted)
        whole = _resized(usage, usage.input + call.uncompacted - call.tokens, round(cached))
        yield Bill(call, prices, usage, call.answer.rounds if call.answer else Usage(), whole, not reported)
        previous = call


def savings(timeline: Timeline, start: int = 0) -> Savings:
    """Of the events from position `start` on. Those before a branch's fork are its parent's."""
    total = Savings(folds=sum(fold.position >= start for fold in timeline.folds))
    for bill in bills(timeline):
        if bill.call.position >= start and bill.usage.input:
            total += _savings_of(bill)
    for position, attempt in summaries(timeline):
        if position >= start:
            total.summary_tokens += _tokens(attempt.usage)
            total.summary_dollars += (attempt.cost or 0.0) if total.is_priced else 0.0
    return total


def summaries(timeline: Timeline) -> Iterator[tuple[int, Attempt]]:
    """Every attempt, with its position. A summary that came with no usage was not free, and is estimated."""
    history = timeline.history
    written = {fold.position + 1: fold.event.summary for fold in timeline.folds}
    for position, event in enumerate(history.events):
        if isinstance(event, Attempt) and event.outcome == "fold" and not event.usage.input:
            usage = Usage(event.before, event.before, 0, tokens.count(written.get(position, "")))
            yield (
                position,
                structs.replace(event, usage=usage, cost=model_named(history.frame.model).cost(usage)),
            )
        elif isinstance(event, Attempt):
            yield position, event


def _savings_of(bill: Bill) -> Savings:
    cost = bill.prices.cost
    return Savings(
        calls=1,
        input_tokens=bill.usage.input,
        cached_tokens=bill.usage.cached,
        estimated_calls=int(bill.estimated),
        unpriced_calls=int(bill.prices.input_price is None),
        uncompacted_tokens=_tokens(bill.uncompacted),
        request_tokens=_tokens(bill.usage),
        recall_tokens=_tokens(bill.rounds),
        uncompacted_dollars=cost(bill.uncompacted) or 0.0,
        request_dollars=cost(bill.usage) or 0.0,
        recall_dollars=cost(bill.rounds) or 0.0,
    )


def _likely_usage(call: Call, previous: Call | None) -> Usage:
    cached = 0 if previous is None else previous.tokens if previous.run is call.run else call.frame.tokens
    cached = min(cached, call.tokens)
    return Usage(call.tokens, cached, call.tokens - cached)


def _resized(usage: Usage, size: int, cached: int) -> Usage:
    """The same share of what is not cached is written to the cache."""
    cached = max(0, min(cached, size))
    written = round((size - cached) * usage.written / max(usage.input - usage.cached, 1))
    return Usage(size, cached, written, usage.output)


def _tokens(usage: Usage) -> int:
    return usage.input + usage.output

"""When a rewrite is worth its cache miss."""

from foldline.fold.budget import SUMMARY_TOKENS, Budget
from foldline.log.events import CHECKPOINT, Trigger
from foldline.log.history import History
from foldline.models import Model

_INSTRUCTION_TOKENS = 400
_REFETCHES_PER_FOLD = 1.0
_REFETCH_OUTPUT, _REFETCH_RESULT, _REFETCH_CALLS_CARRIED = 150, 2000, 10
_LONGEST_BACKOFF = 512


def due(budget: Budget, *, cached: bool) -> Trigger | None:
    """`cached` says whether the client's requests use the provider's cache at all."""
    history, settings = budget.history, budget.settings
    if budget.size > budget.max_bytes:
        return "size"
    if history.held and budget.fits:
        return None
    if budget.estimate >= budget.trigger:
        return "pressure"
    if settings.strategy == "sliding" and settings.keep_messages:
        shown = sum(entry.number != CHECKPOINT for entry in history.view)
        return "pressure" if shown > settings.keep_messages else None
    return "payback" if may_pay_back(budget) and _has_paid_back(budget, cached) else None


def may_pay_back(budget: Budget) -> bool:
    settings = budget.settings
    return settings.payback and settings.strategy == "hybrid" and budget.tokens >= settings.working_set


def cache_is_cold(budget: Budget, now: float) -> bool:
    calls = budget.history.calls
    return bool(calls) and now - calls[-1].time > budget.model.cache_seconds


def backing_off(history: History) -> bool:
    """After each failed summary, twice as many messages go by before the next try."""
    wait = min(8 << min(history.failures, 16), _LONGEST_BACKOFF)
    return history.failures > 0 and len(history.messages) < history.failed_at + wait


def _has_paid_back(budget: Budget, cached: bool) -> bool:
    """Whether carrying the foldable tokens since the last rewrite has cost as much as a fold.

    For a steadily growing history that is the cheapest interval, and it needs no guess at how many
    calls remain.
    """
    prices = budget.model if cached else Model(cache_read=1.0, cache_write=1.0, output=budget.model.output)
    read, write = prices.cache_read, prices.cache_write
    shares = budget.shares(0)
    rewritten = shares.keep + min(shares.checkpoint, shares.index + 2 * SUMMARY_TOKENS)
    after = shares.fixed + rewritten
    carried = read * sum(max(0, size - after) for size in (*budget.history.carried, budget.estimate))
    summary = read * budget.estimate + _INSTRUCTION_TOKENS + prices.output * SUMMARY_TOKENS
    miss = (write - read) * rewritten
    refetch = (
        read * after
        + prices.output * _REFETCH_OUTPUT
        + _REFETCH_RESULT * (write + read * _REFETCH_CALLS_CARRIED)
    )
    return carried >= summary + miss + _REFETCHES_PER_FOLD * refetch

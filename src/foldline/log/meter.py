"""Turns foldline's token estimates into the provider's counts, from the usage that it reports."""

from typing import NamedTuple

# The growth of this many tokens weighs as much as the first guess at the slope.
_PRIOR_TOKENS = 2000
# No tokenizer differs from o200k by more than this.
_LEAST_RATIO, _MOST_RATIO = 0.55, 4.0
_SMALLEST_WINDOW = 1000
# Some servers only guess their counts, and characters over four is a third of the truth in Chinese.
_ROUGHEST_RATIO = 0.2
_CLEAR_GROWTH = 300


class _Report(NamedTuple):
    firm: int = 0
    """The part of the estimate that any provider counts."""
    soft: int = 0
    tokens: int = 0


class Meter:
    def __init__(self) -> None:
        self._estimate = self._soft = self._reported = 0
        self._estimated_growth = self._reported_growth = 0
        self._extends_anchor = False
        self.largest = 0
        """The largest request that the provider has accepted."""
        self._last = self._peak = _Report()
        self._varies = False
        self._smallest = 0

    def observe(self, estimate: int, soft: int, reported: int) -> None:
        if not reported:
            return
        report = _Report(estimate - soft, soft, reported)
        self._varies |= self._last.tokens not in (0, reported)
        self._smallest = min(self._smallest or report.firm, report.firm)
        self._last = report
        if reported > self._peak.tokens:
            self._peak = report
        if self.placeholder and report.firm > self._smallest + _CLEAR_GROWTH:
            if self._reported == reported:  # What an overflow error has shown stays.
                self.anchor(0, 0)
            self.largest = 0
            return
        if reported < report.firm * _LEAST_RATIO:
            return
        self.largest = max(self.largest, reported)
        grown, reported_grown = estimate - self._estimate, reported - self._reported
        if self._extends_anchor and grown > 0:
            if _LEAST_RATIO <= reported_grown / grown <= _MOST_RATIO:
                self._estimated_growth += grown
                self._reported_growth += reported_grown
            elif soft == self._soft and -0.02 * reported <= reported_grown < grown * _LEAST_RATIO:
                return  # The server may have cut the request.
        self.anchor(estimate, reported)
        self._soft, self._extends_anchor = soft, True

    def anchor(self, estimate: int, reported: int) -> None:
        self._estimate, self._reported, self._extends_anchor = estimate, reported, False

    def note_rewrite(self) -> None:
        self._extends_anchor, self._peak = False, _Report()

    @property
    def placeholder(self) -> int:
        """The one count that has come back every time, also for a request too small to have been cut."""
        return 0 if self._varies or self._last.tokens < self._smallest else self._last.tokens

    def truncated(self, estimate: int, soft: int, reported: int) -> bool:
        """Whether the provider has cut the request. A count that is merely low does not show that."""
        firm, last, peak = estimate - soft, self._last, self._peak
        if not _SMALLEST_WINDOW <= reported < firm * min(self.ratio, 1.0) * 0.95:
            return False
        # Some servers count only what their cache did not hold.
        is_new_part = peak.tokens and 0.7 < (firm - last.firm) / reported < 1.4
        if is_new_part or reported == self.placeholder:
            return False
        stalled = firm > peak.firm + _CLEAR_GROWTH and reported + 2 * peak.soft <= peak.tokens
        return stalled or (reported < firm * _ROUGHEST_RATIO and last.tokens >= last.firm * _LEAST_RATIO)

    def count(self, estimate: int) -> int:
        if estimate < self._estimate:
            return round(estimate * self.ratio)
        return round(self._reported + (estimate - self._estimate) * self._slope)

    def estimate_for(self, count: float) -> int:
        """The inverse of `count`: how much may be sent under a limit."""
        if count <= self._reported:
            return int(count / self.ratio)
        return int(self._estimate + (count - self._reported) / self._slope)

    @property
    def ratio(self) -> float:
        """Bounded, so that one wild report cannot empty the view."""
        return min(self._reported / self._estimate, _MOST_RATIO) if self._estimate else 1.0

    @property
    def _slope(self) -> float:
        # The ratio includes fixed overhead, so it is only a bounded first guess.
        guess = min(max(self.ratio, 1.0), 1.35)
        return (self._reported_growth + guess * _PRIOR_TOKENS) / (self._estimated_growth + _PRIOR_TOKENS)

"""Turns foldline's token estimates into the provider's counts, from the usage that it reports."""

# The growth of this many tokens weighs as much as the first guess at the slope.
_PRIOR_TOKENS = 2000
# No tokenizer differs from o200k by more than this.
_LEAST_RATIO, _MOST_RATIO = 0.55, 4.0
_SMALLEST_WINDOW = 1000


class Meter:
    def __init__(self) -> None:
        self._estimate = self._soft = self._reported = 0
        self._estimated_growth = self._reported_growth = 0
        self._extends_anchor = False
        self.largest = 0
        """The largest request that the provider has accepted."""

    def observe(self, estimate: int, soft: int, reported: int) -> None:
        if not reported or reported < (estimate - soft) * _LEAST_RATIO:
            return
        self.largest = max(self.largest, reported)
        grown, reported_grown = estimate - self._estimate, reported - self._reported
        if self._extends_anchor and grown > 0:
            if _LEAST_RATIO <= reported_grown / grown <= _MOST_RATIO:
                self._estimated_growth += grown
                self._reported_growth += reported_grown
            elif soft == self._soft and -0.02 * reported <= reported_grown < grown * _LEAST_RATIO:
                return  # A plateau is measured from where it began, so that `truncated` can see it.
        self.anchor(estimate, reported)
        self._soft, self._extends_anchor = soft, True

    def anchor(self, estimate: int, reported: int) -> None:
        self._estimate, self._reported, self._extends_anchor = estimate, reported, False

    def note_rewrite(self) -> None:
        self._extends_anchor = False

    def truncated(self, estimate: int, soft: int, reported: int) -> bool:
        """Whether the provider has counted far less than it was sent."""
        firm = estimate - soft
        if reported < _SMALLEST_WINDOW or reported >= firm * min(self.ratio, 1.0) * 0.95:
            return False
        grown = firm - (self._estimate - self._soft)
        stalled = (
            self._extends_anchor and grown > 300 and reported + 2 * self._soft < self._reported + grown / 3
        )
        return stalled or reported < firm * _LEAST_RATIO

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

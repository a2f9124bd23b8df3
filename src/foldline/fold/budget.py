"""The sizes that govern one request. All but `window` and `tokens` are in foldline's own estimate."""

from functools import cached_property

from msgspec import structs

from foldline.log.events import Limited
from foldline.log.history import History
from foldline.models import Model, model_named
from foldline.settings import Settings, in_tokens
from foldline.shrink.results import SpillLimits
from foldline.wire.frame import Frame

SUMMARY_TOKENS = 1200
_DEFAULT_OUTPUT = 16_384
_KEEP_TOKENS = 5_000
_BYTES_PER_TOKEN = 6


class Budget:
    def __init__(self, history: History, settings: Settings, frame: Frame) -> None:
        self.history = history
        self.settings = settings
        self.frame = frame
        self.limits = history.limits if history.limits.model == frame.model else Limited(frame.model)
        self.max_bytes = min(settings.max_request_bytes, self.limits.max_bytes or 2**62)
        self.window = min(settings.window or self.model.window, self.limits.window or 2**62)
        self.estimate = frame.tokens + history.view.tokens
        self.tokens = history.meter.count(self.estimate)
        self.size = frame.size + history.view.size

    @cached_property
    def model(self) -> Model:
        given = {
            name: getattr(self.settings, name) for name in ("cache_read", "cache_write", "cache_seconds")
        }
        overrides = {name: value for name, value in given.items() if value is not None}
        return structs.replace(model_named(self.frame.model), **overrides)

    @cached_property
    def _usable_count(self) -> int:
        separate = not (self.settings.window or self.limits.window) and self.model.output_is_separate
        asked = self.frame.output_cap[1] if self.frame.output_cap else _DEFAULT_OUTPUT
        ceiling = self.window - self.window // 32  # The rest is for the error in the count.
        usable = min(ceiling, self.window - (0 if separate else min(asked, self.window // 8)))
        # The output's reserve gives way before the live request or the user's earlier words do.
        live = self.history.meter.count(self.frame.tokens + self.history.request_tokens)
        if live < ceiling:
            usable = max(usable, min(ceiling, live + self.window // 8))
        return min(usable, self.max_bytes // _BYTES_PER_TOKEN)

    @cached_property
    def usable(self) -> int:
        return self.history.meter.estimate_for(self._usable_count)

    @property
    def fits(self) -> bool:
        return self.estimate <= self.usable and self.size <= self.max_bytes

    @cached_property
    def trigger(self) -> int:
        count = in_tokens(self.settings.trigger, self._usable_count)
        return min(self.history.meter.estimate_for(count), self.usable)

    @cached_property
    def target(self) -> int:
        count = in_tokens(self.settings.target, self._usable_count)
        target = self.history.meter.estimate_for(count)
        # Sizes in tokens can be out of order under a window that was learned later.
        return target if target < self.trigger else self.trigger // 2

    @property
    def spill(self) -> SpillLimits:
        room, setting = self.usable - self.frame.tokens, self.settings.spill
        result = max(100, min(setting, room // 6))
        half = max(2 * result, room // 2)
        return SpillLimits(result, min(2 * setting, half), min(4 * setting, half))

    def shares(self, protected: int) -> "Shares":
        return Shares(self, protected)


class Shares:
    """How the room left by the protected messages is divided after a fold."""

    def __init__(self, budget: Budget, protected: int) -> None:
        settings = budget.settings
        self.fixed = budget.frame.tokens + protected
        self.room = max(0, budget.usable - self.fixed)
        # Long instructions can fill the target by themselves; the work still needs a share.
        allowance = max(budget.target - self.fixed, int(self.room * min(0.35, budget.target / budget.usable)))
        # Beside a huge live request, the user's earlier words come before room to work.
        least = min(budget.usable // 10, int(self.room * 0.85))
        self.checkpoint = min(settings.checkpoint_tokens, max(int(allowance * 0.8), least))
        if settings.strategy == "sliding":
            self.keep = allowance
        elif settings.keep is not None:
            self.keep = min(int(in_tokens(settings.keep, budget.usable)), int(allowance * 0.9))
            self.checkpoint = min(settings.checkpoint_tokens, max(allowance - self.keep, allowance // 4))
        else:
            self.keep = min(_KEEP_TOKENS, max(0, allowance - self.checkpoint))
        self.allowance = allowance
        self.index = min(settings.index_tokens, self.checkpoint)
        self.summary = max(100, min(2 * SUMMARY_TOKENS, self.checkpoint // 4))
        self.least_gain = min(self.room // 5, 8_000, max(1, (budget.trigger - budget.target) // 2))

"""Windows and prices, from the genai-prices package."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct

from foldline.wire.format import Usage

DEFAULT_WINDOW = 128_000
# OpenAI's newer models cap the input below the total window, which is what the source lists.
_OPENAI_OUTPUT_SHARE = 128_000
_LONG_CACHE_MODEL = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class Model(Struct, frozen=True):
    window: int = DEFAULT_WINDOW
    output_is_separate: bool = False
    input_price: float | None = None
    """Dollars for a million tokens. The other prices are multiples of it."""
    cache_read: float = 0.1
    cache_write: float = 1.25
    output: float = 5.0
    cache_seconds: float = 300.0

    def cost(self, usage: Usage) -> float | None:
        if self.input_price is None:
            return None
        fresh = usage.input - usage.cached - usage.written
        weighted = fresh + usage.cached * self.cache_read + usage.written * self.cache_write
        return (weighted + usage.output * self.output) * self.input_price / 1e6


@lru_cache(maxsize=512)
def model_named(name: str) -> Model:
    found = _look_up(name) or _look_up(name.rpartition("/")[2])
    if found is None:
        return Model()
    provider, info = found
    window = info.context_window or DEFAULT_WINDOW
    separate = provider.id == "openai" and window >= 400_000 and not info.id.startswith("gpt-4")
    window -= _OPENAI_OUTPUT_SHARE if separate else 0
    prices = info.get_prices(datetime.now(UTC))
    base = _price(prices, "input_mtok")
    if not base:
        return Model(window, separate)
    return Model(
        window,
        separate,
        base,
        (_price(prices, "cache_read_mtok") or base) / base,
        (_price(prices, "cache_write_mtok") or base) / base,
        (_price(prices, "output_mtok") or base) / base,
        3600.0 if provider.id == "deepseek" else 1800.0 if _LONG_CACHE_MODEL.match(info.id) else 300.0,
    )


def _look_up(name: str) -> Any:
    if name in ("", "unknown"):
        return None
    from genai_prices.data_snapshot import get_snapshot  # Takes half a second.

    try:
        return get_snapshot().find_provider_model(name, None, None, None)
    except LookupError:
        return None


def _price(prices: Any, name: str) -> float:
    price = getattr(prices, name, None)
    return float(getattr(price, "base", price) or 0)

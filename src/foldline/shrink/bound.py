"""Caps on a tool's arguments, so that an oversized result is never made."""

import functools
import inspect
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, ParamSpec, TypeVar, cast

from foldline.errors import SettingsError

P = ParamSpec("P")
R = TypeVar("R")


def bounded(function: Callable[P, R], caps: Mapping[str, int | float]) -> Callable[P, R]:
    """`function` with each named argument lowered to its cap. None means unlimited, so it is capped too."""
    signature = inspect.signature(function)
    caps = dict(caps)
    for name, cap in caps.items():
        _check(getattr(function, "__name__", repr(function)), signature, name, cap)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, cap in caps.items():
            if _exceeds(bound.arguments[name], cap):
                bound.arguments[name] = cap
        return function(*bound.args, **bound.kwargs)

    # Frameworks look at the kind of function to decide whether to await it.
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    return cast(Callable[P, R], functools.wraps(function)(wrapper))


def _check(tool: str, signature: inspect.Signature, name: str, cap: object) -> None:
    names = [p.name for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if name not in names:
        raise SettingsError(f"{tool} has no argument {name!r} to cap; it has: {', '.join(names) or 'none'}")
    if isinstance(cap, bool) or not isinstance(cap, int | float) or cap != cap:
        raise SettingsError(f"the cap on {name!r} of {tool} must be a number, not {cap!r}")


def _exceeds(value: object, cap: float) -> bool:
    if isinstance(value, str):
        # Models sometimes send numbers as text. Other text is the tool's to refuse.
        try:
            value = float(value)
        except ValueError:
            return False
    return value is None or (isinstance(value, Real | Decimal) and not value <= cap)

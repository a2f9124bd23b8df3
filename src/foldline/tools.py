"""Rules for one tool, written on the tool."""

from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar

from foldline.errors import SettingsError
from foldline.settings import ToolRule, decorated_tools
from foldline.shrink.bound import bounded

P = ParamSpec("P")
R = TypeVar("R")


def tool(
    *,
    name: str | None = None,
    caps: Mapping[str, int | float] | None = None,
    fields: Sequence[str] = (),
    table: bool | None = None,
    extract: str | None = None,
    pin: bool = False,
    verbatim: bool = False,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Caps the function's arguments, and sets the rule for the results of the tool with its name.

    The function still returns its whole result, so that the original reaches the log.
    """
    if isinstance(fields, str):
        raise SettingsError(f"fields must be a list of names, such as [{fields!r}]")
    rule = ToolRule(fields=tuple(fields), table=table, extract=extract, pin=pin, verbatim=verbatim)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if rule != ToolRule():
            decorated_tools[name or function.__name__] = rule
        return bounded(function, caps) if caps else function

    return decorate

import asyncio
import inspect

import pytest
from langchain_core.tools import tool

from foldline.errors import SettingsError
from foldline.shrink.bound import bounded


def search(query: str, limit: int | None = 500, *, seconds: float = 1.0) -> tuple:
    """Finds orders."""
    return query, limit, seconds


@pytest.mark.parametrize(
    ("args", "kwargs", "limit"),
    [
        ((900,), {}, 20),
        ((), {"limit": 900}, 20),
        ((), {}, 20),
        ((None,), {}, 20),
        (("900",), {}, 20),
        ((float("nan"),), {}, 20),
        ((10**400,), {}, 20),
        ((5,), {}, 5),
        (("many",), {}, "many"),
    ],
)
def test_an_argument_is_capped_however_it_is_given(args, kwargs, limit):
    assert bounded(search, {"limit": 20})("q", *args, **kwargs) == ("q", limit, 1.0)


def test_an_async_tool_stays_async():
    async def fetch(limit, /, *rest, **options):
        return limit, rest, options

    capped = bounded(fetch, {"limit": 2.5})
    assert inspect.iscoroutinefunction(capped)
    assert asyncio.run(capped(9, 8, depth=7)) == (2.5, (8,), {"depth": 7})


def test_a_method_is_capped():
    class Shop:
        def orders(self, limit=99):
            return limit

        orders = bounded(orders, {"limit": 3})

    assert Shop().orders() == 3


def test_a_framework_derives_the_same_schema():
    capped = tool(bounded(search, {"limit": 20, "seconds": 0.5}))
    assert (capped.name, capped.description, capped.args) == ("search", "Finds orders.", tool(search).args)
    assert capped.invoke({"query": "q"}) == ("q", 20, 0.5)


@pytest.mark.parametrize(
    ("caps", "message"),
    [({"limt": 1}, "no argument 'limt'.*query, limit, seconds"), ({"limit": "20"}, "must be a number")],
)
def test_a_wrong_cap_is_refused_at_decoration(caps, message):
    with pytest.raises(SettingsError, match=message):
        bounded(search, caps)

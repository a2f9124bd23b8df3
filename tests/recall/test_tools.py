import pytest

from foldline.recall.tools import READ, SEARCH, TOOLS, Read, Search, parse


@pytest.mark.parametrize(
    ("name", "arguments", "call"),
    [
        (SEARCH, '{"query": " tax rules ", "limit": 5}', Search("tax rules")),
        (SEARCH, {"query": ["tax", "rules"]}, Search("tax rules")),
        (SEARCH, {"Query": 99812}, Search("99812")),
        (SEARCH, '"{\\"query\\": \\"tax\\"}"', Search("tax")),
        (READ, '{"handle": "[m12.2]", "offset": "1,200"}', Read("m12.2", offset=1200)),
        (READ, {"handle": "M12 result Bash", "offset": 40.0}, Read("m12", offset=40)),
        (READ, {"handle": 12}, Read("m12")),
        (READ, {"handle": "m1", "offset": None, "lines": "", "pattern": ""}, Read("m1")),
        (READ, {"handle": "m1", "offset": "null", "lines": "None"}, Read("m1")),
        (READ, {"handle": "m1", "lines": [3, 9], "pattern": " x "}, Read("m1", lines="3, 9", pattern=" x ")),
    ],
)
def test_untidy_calls_are_understood(name, arguments, call):
    assert parse(name, arguments) == call


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        (SEARCH, '{"query": "tax', '{"query"'),
        (SEARCH, "", '{"query"'),
        (SEARCH, "[" * 5000, '{"query"'),
        (READ, {"handle": None}, '{"handle"'),
        (READ, {"handle": "m1", "offset": "later"}, "whole number"),
        (READ, {"handle": "m1", "offset": "9" * 5000}, "whole number"),
        ("foldline_grep", "{}", SEARCH),
    ],
    ids=range(7),
)
def test_a_call_that_cannot_be_understood_gets_advice(name, arguments, advice):
    assert advice in parse(name, arguments)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_every_offered_parameter_is_read(tool):
    call = parse(tool.name, dict.fromkeys(tool.parameters["properties"], "7"))
    assert all(getattr(call, name) for name in tool.parameters["properties"])

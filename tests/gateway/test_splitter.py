import json
import random

import pytest

from foldline import InputError
from foldline.gateway.splitter import BodySplitter
from foldline.wire import FORMATS
from tests.agents import output
from tests.testing.clients import user

WIRE = FORMATS["anthropic"]


def parts(splitter, body, scope=b"tenant"):
    split = splitter.split(WIRE, scope, body)
    return {key: bytes(raw) for key, raw in split.fields.items()}, [*map(bytes, split.raws)], split.facts


@pytest.mark.parametrize("seed", range(8))
def test_what_is_remembered_never_changes_how_a_body_is_read(seed):
    draw, splitter = random.Random(seed), BodySplitter()
    messages, indent = [user(output(n, 1500)) for n in range(8)], draw.choice([None, 1])
    before, after = {"model": "m"}, {}
    for turn in range(60):
        match draw.choice(["grow"] * 5 + ["repeat", "rewind", "edit", "before", "after", "retry"]):
            case "grow":
                messages += [user(output(turn, draw.choice([10, 800]))) for _ in range(draw.randint(1, 3))]
            case "repeat":
                messages += messages[-1:] * 2
            case "rewind":
                del messages[max(6, len(messages) - draw.randint(1, 4)) :]
            case "edit":
                messages[draw.randrange(len(messages))] = user(output(-turn, 1500))
            case "before":
                before["metadata"] = draw.choice([turn, list(messages)])
            case "after":
                after["tools"] = draw.choice([[], list(messages)])
        marked = user([{"type": "text", "text": "Go on.", "cache_control": {"type": "ephemeral"}}])
        sent = messages + [marked] * draw.randint(0, 2)
        body = json.dumps(before | {"messages": sent} | after, indent=indent).encode()
        assert parts(splitter, body) == parts(BodySplitter(), body)


def test_a_known_opening_does_not_hide_what_follows_it():
    splitter = BodySplitter()
    body = json.dumps({"messages": [user(output(n, 1500)) for n in range(8)]}).encode()
    for ending in (b', "messages": [{"role": "user", "content": "Other."}]}', b', "messages": []}'):
        parts(splitter, body)
        assert parts(splitter, body[:-1] + ending) == parts(BodySplitter(), body[:-1] + ending)
    parts(splitter, body)
    with pytest.raises(InputError):
        parts(splitter, body[:-5])

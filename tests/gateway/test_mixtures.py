"""Recall, folds, retries and rewinds in random order."""

import json
import random

import pytest

from foldline.testing import Call, Provider, Reply
from tests.agents import output
from tests.gateway.ways import running
from tests.testing.clients import each_format

SEEDS = [pytest.param(seed, marks=() if seed in (0, 1, 2, 3, 22) else pytest.mark.slow) for seed in range(40)]


@each_format
@pytest.mark.parametrize("seed", SEEDS)
def test_no_request_is_refused_and_no_recall_call_is_seen(format, seed):
    draw = random.Random(seed)

    def script(sent):
        own = [Call("foldline_read", {"handle": f"m{draw.randint(1, 9)}"})]
        own += [Call("foldline_search", {"query": "cache worker"})]
        offered = [Call("ls"), Call("ls"), *(own if len(sent.tools) > 1 else ())]
        calls = draw.choices(offered, k=draw.choice([0, 1, 1, 1, 2, 3]))
        text = output(draw.random(), draw.choice([20, 400] if not calls else [0, 20, 400]))
        return Reply(text, calls, draw.choice([None, "Hmm.", "So."]))

    manual = format == "anthropic" and seed % 4 > 1
    params = {"thinking": {"type": "enabled", "budget_tokens": 1024}} if manual else {}
    provider, ends = Provider(12_000, script), []
    settings = {"window": 12_000, "background": seed % 3 > 0, "recall_rounds": 2}
    with running("wrap", format, provider, seed % 2 == 1, params, **settings) as agent:
        for number in range(40):
            ends.append(len(agent.messages))
            if draw.random() < 0.1:
                agent.ask()
            agent.step(output(number, draw.choice([10, 300, 1200, 9000])))
            assert "foldline_" not in json.dumps(agent.reply)
            if not agent.calls or draw.random() < 0.1:
                agent.say(f"Request {number}.")
            if draw.random() < 0.1:
                del ends[max(1, len(ends) - draw.randrange(6)) :]
                del agent.messages[ends.pop() :]
    assert [sent.error for sent in provider.requests if sent.error] == []

"""Recorded sessions through the proxy, call by call, against a provider with a 32,000-token window."""

import json
from itertools import pairwise

import pytest

from foldline.testing import Call, Gate, Provider, Reply
from foldline.wire import format_named
from tests import corpus
from tests.agents import summaries
from tests.gateway.ways import http_for
from tests.testing.clients import PATHS, request

WINDOW = 32_000
QUICK = ("claude-code-clustercockpit", "zh-widesearch-2", "anthropic-messages-body-long")
SESSIONS = [
    pytest.param(path, id=name, marks=() if name in QUICK else pytest.mark.slow)
    for path in corpus.files("sessions/*.json.gz") + corpus.files("native/*-body-long.json.gz")
    if (name := path.name.removesuffix(".json.gz"))
]
BROKEN = {
    "fails": lambda _: Reply("Internal error", status=500),
    "hangs": lambda _: Reply(gate=Gate()),
    "returns nothing": lambda _: Reply(),
}
each_session = pytest.mark.parametrize("path", SESSIONS)


def play(path, provider, record, **settings):
    """Sends the history before each recorded reply. Returns how many calls there were."""
    format = path.name.split("-")[0] if "body-long" in path.name else "chat"
    wire, body = format_named(format), corpus.load(path)
    items = body.pop(wire.history_key)
    readings = [wire.read([item]) for item in items]
    # The logs leave out tool definitions, and the cache marker that a real client sets.
    names = sorted({call.name for reading in readings for call in reading.client_calls})
    body = ({"tools": request(format, [], names)["tools"]} if names else {}) | body
    body |= {"cache_control": {"type": "ephemeral"}} if format == "anthropic" else {}
    starts = [
        at
        for at, (before, reading) in enumerate(pairwise(readings), 1)
        if reading.role == "assistant" != before.role
    ]
    head, raws = json.dumps(body)[:-1], [json.dumps(item) for item in items]
    failed = []
    with provider, http_for("serve", provider, **settings) as http:
        for start, end in pairwise([*starts, len(items)]):
            calls = [Call(call.name) for reading in readings[start:end] for call in reading.client_calls]
            provider.script = lambda _, calls=calls: Reply("Noted.", calls)
            content = f'{head}, "{wire.history_key}": [{",".join(raws[:start])}]}}'
            response = http.post(PATHS[format], content=content)
            failed += [(start, response.text)] if response.status_code != 200 else []
    asked = summaries(provider)
    record("calls", len(starts))
    record("refused", sum(sent.status == 400 for sent in provider.requests))
    record("summaries", len(asked))
    record("summary_tokens", sum(sent.tokens for sent in asked))
    record("cached_tokens", sum(sent.cached_tokens for sent in asked))
    assert failed == []
    return len(starts)


@each_session
def test_a_session_fits_the_window_and_its_summaries_read_the_cache(path, record_property):
    provider = Provider(WINDOW)
    play(path, provider, record_property, window=WINDOW)
    assert [sent.error for sent in provider.requests if sent.error] == []
    asked = summaries(provider)
    assert sum(sent.cached_tokens for sent in asked) >= 0.95 * sum(sent.tokens for sent in asked)


@each_session
def test_a_session_finishes_when_the_real_window_is_far_smaller(path, record_property):
    provider = Provider(WINDOW)
    play(path, provider, record_property, window=1_000_000)
    assert sum(sent.status == 400 for sent in provider.requests) <= 4


@each_session
@pytest.mark.parametrize("fault", BROKEN)
def test_a_session_finishes_with_few_attempts_when_the_summariser(path, fault, record_property):
    provider = Provider(WINDOW, summariser=BROKEN[fault])
    patience = {"summary_timeout": 0.3} if fault == "hangs" else {}
    calls = play(path, provider, record_property, window=WINDOW, **patience)
    assert len(summaries(provider)) <= 2 * calls.bit_length()

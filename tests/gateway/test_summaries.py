"""The summary request, reasoning around a rewrite, and clients that leave."""

import socket
from urllib.parse import urlsplit

import pytest

from foldline.codec import encode
from foldline.log.events import Attempt, Rewrite
from foldline.testing import Call, Gate, Provider, Reply
from tests.agents import (
    CHECKPOINT,
    api_of,
    busy,
    each_way,
    output,
    sdk,
    serving,
    statuses,
    summaries,
    work_of,
)
from tests.gateway.ways import Agent, client_for, every_way, extends, logged, running, says
from tests.testing.clients import PATHS, SDK_ERRORS, each_format, request

SCHEMA = {"type": "json_schema", "name": "s", "schema": {"type": "object"}}
SPOILING = {
    "chat": {
        "tool_choice": {"type": "function", "function": {"name": "ls"}},
        "response_format": {"type": "json_schema", "json_schema": SCHEMA},
        "stop": ["\n"],
        "n": 2,
        "max_tokens": 400,
    },
    "responses": {
        "tool_choice": {"type": "function", "name": "ls"},
        "text": {"format": SCHEMA},
        "max_output_tokens": 400,
    },
    "anthropic": {
        "tool_choice": {"type": "tool", "name": "ls"},
        "output_config": {"format": SCHEMA},
        "stop_sequences": ["\n"],
        "max_tokens": 400,
    },
}
HOSTED = {
    "chat": {"type": "web_search"},
    "responses": {"type": "code_interpreter", "container": "c"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
}
MANUAL = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def thinking_in(sent):
    return [block for turn in sent.turns for block in turn.of("thinking")]


@each_way
@each_format
def test_the_summary_request_is_the_last_request_and_one_message(way, format):
    provider = Provider(32_000, busy)
    params = {"extra_headers": {"anthropic-beta": "b1"}, "extra_body": {"top_k": 3}}
    with running(way, format, provider, True, params, window=32_000) as agent:
        agent.work(35)
    asked = summaries(provider)[0]
    last = next(sent for sent in reversed(work_of(provider)) if extends(asked, sent))
    assert len(asked.turns) == len(last.turns) + 1
    assert asked.cached_tokens == last.tokens
    assert (asked.headers["anthropic-beta"], asked.body["top_k"]) == ("b1", 3)


@each_format
def test_what_would_spoil_a_summary_is_left_out_of_its_request_only(format, tmp_path):
    provider = Provider(12_000, busy)
    settings = {"window": 12_000, "background": False, "store": tmp_path / "s.db"}
    with running("serve", format, provider, params=SPOILING[format], **settings) as agent:
        agent.work(12)
    (asked,) = summaries(provider)
    assert [attempt.outcome for attempt in logged(tmp_path / "s.db", Attempt)] == ["fold"]
    assert not {"stop", "stop_sequences", "n"} & asked.body.keys()
    assert b"json_schema" not in asked.raw
    assert work_of(provider)[-1].body.items() >= SPOILING[format].items()


@each_format
def test_a_hosted_tool_cannot_run_for_a_summary(format):
    provider = Provider(12_000, busy)
    extra = {"tools": [*request(format, [])["tools"], HOSTED[format]]}
    extra |= {"web_search_options": {}} if format == "chat" else {}
    with running("wrap", format, provider, params={"extra_body": extra}, window=12_000) as agent:
        agent.work(16)
    asked = summaries(provider)[0].body
    assert asked["tool_choice"] in ("none", {"type": "none"})
    assert "web_search_options" not in asked


@each_format
def test_a_summariser_with_half_the_window_gets_parts_that_fit(format, tmp_path):
    provider = Provider(32_000, busy)
    usual = provider.summariser
    refusal = "prompt is too long: {} tokens > 10000 maximum"
    provider.summariser = lambda sent: (
        Reply(refusal.format(sent.tokens), status=400) if sent.tokens > 10_000 else usual(sent)
    )
    settings = {"window": 32_000, "background": False, "store": tmp_path / "s.db", "summary_model": "small"}
    with running("serve", format, provider, **settings) as agent:
        agent.work(26)
    assert [attempt.outcome for attempt in logged(tmp_path / "s.db", Attempt)] == ["fold"]
    assert sum(sent.status == 400 for sent in summaries(provider)) <= 1


@each_format
def test_the_agent_does_not_wait_for_a_summary_while_its_request_fits(format):
    gate = Gate()
    provider = Provider(32_000, busy, says(Reply(gate=gate)))
    with running("serve", format, provider, window=32_000) as agent:
        while not gate.reached.wait(0.02):
            agent.step()
        assert agent.step().calls
        assert CHECKPOINT not in work_of(provider)[-1].text


@every_way
@pytest.mark.parametrize("background", [True, False])
@pytest.mark.parametrize("params", [{}, MANUAL, MANUAL | {"model": "claude-opus-5-5"}], ids=str)
def test_signed_thinking_is_valid_after_every_rewrite(way, background, params):
    provider = Provider(12_000, busy)
    with running(way, "anthropic", provider, True, params, window=12_000, background=background) as agent:
        for number in range(24):
            if number % 9 == 8:
                agent.say("Keep going.")
            agent.step(output(number, 3000 if number % 5 == 0 else 500))
    assert statuses(provider) == {200}
    signed = {m["content"][0].get("signature") for m in agent.messages if m["role"] == "assistant"}
    assert {block.signature for sent in provider.requests for block in thinking_in(sent)} <= signed
    assert any(thinking_in(sent) for sent in work_of(provider) if CHECKPOINT in sent.text)


@pytest.mark.parametrize("strategy", ["hybrid", "sliding", "mask", "summary"])
@pytest.mark.parametrize("format", ["responses", "anthropic"])
def test_reasoning_stays_with_its_message_under_every_strategy(strategy, format):
    provider = Provider(12_000, busy)
    with running("serve", format, provider, window=12_000, strategy=strategy) as agent:
        agent.work(24)
    assert statuses(provider) == {200}
    assert any(thinking_in(sent) for sent in work_of(provider)[-8:])


def test_thinking_that_the_provider_refuses_is_dropped_once_and_never_restored(caplog):
    provider = Provider(script=busy)
    with running("wrap", "anthropic", provider, params={"model": "claude-sonnet-4-5"}) as agent:
        agent.work(3).params["system"] = "A new prompt."
        agent.work(3)
    assert [sent.status for sent in provider.requests] == [200, 200, 200, 400, 200, 200, 200]
    assert len(thinking_in(provider.requests[-1])) == 2
    assert "refused earlier reasoning" in caplog.text


def test_a_refusal_that_foldline_did_not_cause_is_the_clients_to_handle():
    with running("wrap", "anthropic", Provider(script=busy), recall=False) as agent:
        agent.work(3).params["system"] = "A new prompt."
        with pytest.raises(SDK_ERRORS, match="bound to a different conversation"):
            agent.ask()


@each_way
@each_format
def test_closing_a_stream_cancels_the_upstream_call(way, format):
    provider = Provider(script=says(Reply("Hello there, how are you?", gate=Gate(), after=4)))
    with running(way, format, provider) as agent:
        with api_of(format, agent.client).create(**request(format, agent.messages, stream=True)) as events:
            next(events)
        assert provider.requests[0].disconnected.wait(30)


@each_format
@pytest.mark.parametrize("waits_for", ["reply", "summary"])
@pytest.mark.parametrize("way", ["async", "serve"])
def test_a_client_that_leaves_cancels_what_it_waited_for(way, format, waits_for, tmp_path):
    with Provider(200_000, busy) as provider:
        agent = Agent(format, sdk(format, provider.url)).work(14 if waits_for == "summary" else 1)
    gate, settings = Gate(), {"window": 12_000, "store": tmp_path / "s.db"}
    with Provider(12_000, *[says(Reply(gate=gate))] * 2) as provider:
        if way == "async":
            with client_for(way, format, provider, **settings) as looped:
                asking = looped.start(agent.fork(client=looped).asking())
                assert gate.reached.wait(30)
                asking.cancel()
                assert provider.requests[0].disconnected.wait(30)
        else:
            with serving(provider.url, **settings) as proxy:
                body = encode(request(format, agent.messages))
                head = (
                    f"POST {PATHS[format]} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
                )
                with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as connection:
                    connection.sendall(head.encode() + body)
                    assert gate.reached.wait(30)
                assert provider.requests[0].disconnected.wait(30)
    assert [sent.is_summary for sent in provider.requests] == [waits_for == "summary"]
    assert logged(tmp_path / "s.db", Rewrite) == []


@each_format
def test_a_summariser_that_calls_a_tool_is_asked_again_without_tools(format):
    provider = Provider(12_000, busy)
    usual = provider.summariser
    provider.summariser = lambda sent: Reply(calls=[Call("foldline_search")]) if sent.tools else usual(sent)
    with running("wrap", format, provider, window=12_000, background=False) as agent:
        agent.work(16)
    assert statuses(provider) == {200}
    assert CHECKPOINT in work_of(provider)[-1].text
    assert not any(result.name == "foldline_search" for sent in provider.requests for result in sent.results)

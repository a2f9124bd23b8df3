"""foldline answers the model's calls to its two tools, and the client never sees them."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from foldline.log.events import Answered
from foldline.testing import Call, Provider, Reply
from tests.agents import CHECKPOINT, busy, each_way, output, statuses, streamed_or_not, summaries, work_of
from tests.gateway.ways import every_way, extends, logged, running, says
from tests.testing.clients import SDK_ERRORS, each_format, step

READ, SEARCH = Call("foldline_read", {"handle": "m1"}), Call("foldline_search", {"query": "login"})
LS = Call("ls", {"path": "."})
PLANTED = "WARN the rotation secret for shard 12 is ZX-4417, «keep»  it\tsafe"
SCHEMA = {"type": "json_schema", "name": "s", "schema": {"type": "object"}}
STRUCTURED = {
    "chat": {"response_format": {"type": "json_object"}},
    "responses": {"text": {"format": SCHEMA}},
    "anthropic": {"output_config": {"format": SCHEMA}},
}
ANY_TOOL = {"chat": "required", "responses": "required", "anthropic": {"type": "any"}}


def names(agent):
    return [name for _, name, _ in agent.calls]


def with_usage(format, stream):
    return {"stream_options": {"include_usage": True}} if stream and format == "chat" else {}


def looks_it_up(request):
    last = request.results[-1]
    if last.name == "foldline_search":
        handle, offset = re.search(r"\[(m[\d.]+) .*offset (\d+)", last.text).groups()
        return Reply(calls=[Call("foldline_read", {"handle": handle, "offset": int(offset)})], thinking="So.")
    if last.name == "foldline_read":
        return Reply(next(line for line in last.text.splitlines() if "shard 12" in line), thinking="There.")
    return Reply(calls=[Call("foldline_search", {"query": "rotation secret shard"})], thinking="Hmm.")


@every_way
@each_format
@streamed_or_not
def test_a_line_in_a_huge_result_five_folds_back_is_found_and_read_exactly(way, format, stream):
    provider = Provider(12_000, busy)
    with running(way, format, provider, stream, window=12_000, background=False) as agent:
        agent.step(f"{output(1, 50_000)}\n{PLANTED}\n{output(2, 50_000)}")
        provider.script = lambda sent: Reply(output(sent.tokens, 1500), [LS], "Look further.")
        while len(summaries(provider)) < 5:
            agent.step()
        agent.say("What was the secret?")
        agent.step()
        assert "rotation secret" not in work_of(provider)[-1].text
        provider.script = looks_it_up
        assert (agent.step().text, agent.calls) == (PLANTED, [])
    assert statuses(provider) == {200}


@every_way
@each_format
@streamed_or_not
def test_rounds_make_one_reply_and_stay_in_the_view(way, format, stream, tmp_path):
    script = says(Reply("Look. ", [SEARCH], "A"), Reply("", [READ, READ], "B"), Reply("Found.", [], "C"))
    provider, store = Provider(script=script), tmp_path / "s.db"
    with running(way, format, provider, stream, with_usage(format, stream), store=store) as agent:
        reply = agent.step().reply
        assert agent.text == "Look. Found."
        agent.say("Thanks.").step()
    assert "foldline" not in json.dumps(reply)
    first, second, third, later = provider.requests
    assert statuses(provider) == {200}
    assert extends(second, first) and extends(third, second) and extends(later, third)
    assert later.text.count("Found.") == 1 and not later.dropped_reasoning
    usage, record = reply["usage"], logged(store, Answered)[0]
    told = usage.get("prompt_tokens") or sum(usage[key] for key in usage if key.endswith("input_tokens"))
    assert told == third.tokens
    assert (record.usage.input, record.rounds.input) == (first.tokens, second.tokens + third.tokens)
    assert usage.get("completion_tokens", usage.get("output_tokens")) == (record.usage + record.rounds).output


@every_way
@each_format
@streamed_or_not
def test_calls_beside_the_clients_own_are_answered_on_its_next_request(way, format, stream):
    provider = Provider(script=says(Reply("Both.", [READ, LS, SEARCH, LS], "A"), Reply("Done.")))
    with running(way, format, provider, stream, window=32_000) as agent:
        assert names(agent.step(output(1, 20_000))) == ["ls", "ls"]
        agent.step()
    _, later = provider.requests
    assert sorted(result.name for result in later.results) == ["foldline_read", "foldline_search", "ls", "ls"]
    assert all("Fix the login bug." in result.text for result in later.results if result.name != "ls")
    assert later.tokens < 10_000 and not later.dropped_reasoning


@each_format
def test_rounds_survive_a_restart_and_later_folds(format):
    provider = Provider(12_000, says(Reply("", [READ], "A"), Reply("Both.", [SEARCH, LS], "B")))
    with running("serve", format, provider, window=12_000) as agent:
        agent.step()
    provider.script = busy
    with running("serve", format, provider, window=12_000) as restarted:
        agent.fork(client=restarted.client).work(20)
    assert statuses(provider) == {200}
    assert len(provider.requests[2].results) == 3
    assert CHECKPOINT in work_of(provider)[-1].text


@each_way
@each_format
@streamed_or_not
@pytest.mark.parametrize("relents", [True, False])
def test_rounds_are_bounded(way, format, stream, relents):
    def script(sent):
        gives_up = relents and "foldline_read" not in sent.tools
        return Reply("Enough.", thinking="B") if gives_up else Reply(calls=[READ], thinking="A")

    provider = Provider(script=script)
    with running(way, format, provider, stream, recall_rounds=2) as agent:
        assert (agent.step().text, agent.calls) == ("Enough." if relents else "", [])
        assert [len(sent.tools) for sent in provider.requests] == [3, 3, 3, 1]
        provider.script = says(Reply("Done."))
        assert agent.say("Go on.").step().text == "Done."
    assert statuses(provider) == {200}


def test_the_last_cache_marker_follows_the_rounds():
    provider = Provider(script=says(Reply(calls=[READ]), Reply(calls=[SEARCH]), Reply("Done.")))
    with running("wrap", "anthropic", provider, params={"cache_control": None}) as agent:
        agent.messages[0]["content"] = [
            {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
        ]
        agent.ask()
    first, second, third = provider.requests
    assert (second.cached_tokens, third.cached_tokens) == (first.tokens, second.tokens)
    assert third.raw.count(b"ephemeral") == 1


def test_manual_thinking_outlasts_the_last_round():
    provider = Provider(script=lambda sent: Reply(calls=[READ if "foldline_read" in sent.tools else LS]))
    params = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    with running("wrap", "anthropic", provider, params=params, recall_rounds=1) as agent:
        assert names(agent.work(3)) == ["ls"]
    assert statuses(provider) == {200}


@each_format
def test_a_page_is_the_original_and_is_never_cut_again(format):
    original = output(1, 20_000)
    provider = Provider(script=busy)
    with running("wrap", format, provider, window=32_000, spill=300) as agent:
        agent.step(original).step("ok")
        handle = re.search(r"foldline_read\D*(m[\d.]*\d)", provider.requests[-1].text)[1]
        provider.script = says(
            Reply(calls=[Call("foldline_read", {"handle": handle}), LS]), Reply(calls=[LS])
        )
        agent.work(3)
    (page,) = [result.text for result in provider.requests[-1].results if result.name == "foldline_read"]
    assert original[:8000] in page and len(page) < 16_000


@each_format
def test_many_calls_at_once_stay_inside_the_window(format):
    provider = Provider(12_000, busy)
    with running("wrap", format, provider, window=12_000) as agent:
        agent.step(output(1, 20_000)).work(5)
        handle = "m4" if format == "responses" else "m3"
        reads = Reply(calls=[Call("foldline_read", {"handle": handle, "offset": n * 9000}) for n in range(6)])
        provider.script = says(reads, reads, reads, Reply(calls=[LS]))
        agent.work(4)
    assert statuses(provider) == {200}


@pytest.mark.parametrize("format", ["chat", "responses"])
@streamed_or_not
def test_a_call_with_broken_arguments_is_told_how_to_call(format, stream):
    provider = Provider(script=says(Reply(calls=[Call("foldline_read", '{"handle": "m')]), Reply("Done.")))
    with running("wrap", format, provider, stream) as agent:
        assert agent.step().text == "Done."
    assert "Call foldline_read with JSON" in provider.requests[1].results[0].text


@each_format
@streamed_or_not
def test_a_forced_choice_ends_in_one_of_the_clients_tools(format, stream):
    provider = Provider(script=lambda sent: Reply(calls=[READ] if "foldline_read" in sent.tools else []))
    with running("wrap", format, provider, stream, {"tool_choice": ANY_TOOL[format]}) as agent:
        assert names(agent.step()) == ["ls"]
    assert all(sent.body["tool_choice"] == ANY_TOOL[format] for sent in provider.requests)


@each_format
@streamed_or_not
@pytest.mark.parametrize("draft", ["", '{"a": 0}'])
def test_structured_output_is_one_value(format, stream, draft):
    provider = Provider(script=says(Reply(draft, [READ]), Reply('{"a": 1}')))
    with running("serve", format, provider, stream, STRUCTURED[format]) as agent:
        assert json.loads(agent.step().text) == {"a": 0 if draft and stream else 1}
        agent.say("Again.").step()
    assert statuses(provider) == {200}


@every_way
@each_format
@streamed_or_not
def test_an_error_in_a_later_round_reaches_the_client_and_the_spend_is_logged(way, format, stream, tmp_path):
    provider = Provider(script=says(Reply("Look.", [READ]), Reply("Slow down", status=429)))
    with running(way, format, provider, stream, store=tmp_path / "s.db") as agent:
        with pytest.raises(SDK_ERRORS, match="Slow down"):
            agent.ask()
    assert len(logged(tmp_path / "s.db", Answered)) == 1


@every_way
@streamed_or_not
@pytest.mark.parametrize(
    "replies",
    [
        [Reply("Look.", [READ]), Reply(calls=[LS])],
        [Reply(calls=[READ, LS])],
        [Reply("A", [READ]), Reply(calls=[LS, SEARCH])],
    ],
    ids=["alone", "mixed", "both"],
)
def test_a_client_can_chain_from_a_reply_that_took_rounds(way, stream, replies):
    provider = Provider(script=says(*replies, Reply("Done.")))
    with running(way, "responses", provider, stream, {"store": True}) as agent:
        reply = agent.ask()
        agent.messages = step("responses", reply)[len(reply["output"]) :]
        agent.params["previous_response_id"] = reply["id"]
        assert agent.step().text == "Done."
    assert len(provider.requests[-1].results) == sum(len(reply.calls) for reply in replies)


@each_way
@each_format
@streamed_or_not
def test_a_fault_after_the_reply_has_come_does_not_lose_it(way, format, stream, tmp_path, caplog):
    def damage_the_store(sent):
        with closing(sqlite3.connect(tmp_path / "s.db")) as database, database:
            database.execute(
                "INSERT INTO foldline_events SELECT session, MAX(seq) + 1, 0, x'c1' FROM foldline_events"
            )
        return Reply("Done.")

    with running(way, format, Provider(script=damage_the_store), stream, store=tmp_path / "s.db") as agent:
        assert agent.step().text == "Done."
    assert "store" in caplog.text.lower()


@every_way
@each_format
def test_a_chat_without_tools_gets_passages_and_never_a_handle(way, format):
    provider = Provider(8_000, lambda sent: Reply(output(sent.tokens, 500)))
    advice = "Try the bistro Le Hibou, on Marlow street."
    with running(way, format, provider, params={"tools": ()}, window=8_000, background=False) as agent:
        agent.messages.append({"role": "assistant", "content": f"{advice}\n{output(1, 100)}"})
        while len(summaries(provider)) < 2:
            agent.say(f"Tell me more, part {len(agent.messages)}.").step()
        assert "Hibou" not in work_of(provider)[-1].text
        agent.say("Which bistro did you suggest?").step()
        agent.say("Thanks.").step()
    asked, later = work_of(provider)[-2:]
    assert "Le Hibou, on Marlow street" in asked.last_user_text
    assert extends(later, asked)
    for sent in work_of(provider):
        assert not sent.tools and not re.search(r"foldline_|\bm\d+\b", sent.text)

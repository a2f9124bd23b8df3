"""`Session` as a program uses it."""

import asyncio
import json
import subprocess
import sys

import anthropic
import openai
import pytest

import foldline
from foldline import AsyncSession, InputError, Session
from foldline.testing import Call, Provider, Reply
from tests.agents import CHECKPOINT, api_of, busy, output, sdk, statuses, summaries, work_of
from tests.session.loops import Loop
from tests.testing.clients import calls, each_format, request, step, user


def params(format, session):
    body = request(format, [])
    del body["input" if format == "responses" else "messages"]
    return body | {"tools": body["tools"] + session.tools}


@each_format
def test_send_drives_a_real_sdk(format):
    with Provider(window=10_000, script=busy) as provider, Session(format=format, window=10_000) as session:
        create = api_of(format, sdk(format, provider.url)).create
        session.append(user("Fix the login bug."))
        for turn in range(30):
            response = session.send(create, **params(format, session))
            session.append(step(format, response.to_dict(), output(turn))[-1])
    assert statuses(provider) == {200} and summaries(provider)
    assert CHECKPOINT in work_of(provider)[-1].text


def test_an_sdks_call_options_reach_every_call_and_are_not_stored():
    key = "sk-dummy-4471"
    options = {"extra_headers": {"x-key": key}, "extra_query": {"k": key}, "extra_body": {"api_key": key}}
    options |= {"timeout": openai.Timeout(60), "seed": openai.omit, "stop": openai.NOT_GIVEN}
    with Provider(script=busy) as provider, Session(summary_model="small") as session:
        create = api_of("chat", sdk("chat", provider.url)).create
        session.append(user("Fix the login bug."))
        for turn in range(8):
            response = session.send(create, **params("chat", session), **options)
            session.append(step("chat", response.to_dict(), output(turn))[-1])
        assert session.compact().outcome == "fold"
        assert key not in repr(session.events)
    assert all(sent.headers["x-key"] == key and "seed" not in sent.body for sent in provider.requests)


@each_format
def test_the_async_session_does_the_same(format):
    async def main(url):
        kind = anthropic.AsyncAnthropic if format == "anthropic" else openai.AsyncOpenAI
        base = url if format == "anthropic" else f"{url}/v1"
        async with kind(base_url=base, api_key="dummy") as client:
            async with AsyncSession(format=format, window=10_000) as session:
                await session.append(user("Fix the login bug."))
                for turn in range(30):
                    response = await session.send(api_of(format, client).create, **params(format, session))
                    await session.append(step(format, response.to_dict(), output(turn))[-1])
                await session.wait()

    with Provider(window=10_000, script=busy) as provider:
        asyncio.run(main(provider.url))
    assert statuses(provider) == {200} and summaries(provider)
    assert CHECKPOINT in work_of(provider)[-1].text


@each_format
def test_the_handler_finds_and_reads_a_line_five_folds_back(format):
    planted = "the deploy freeze ends on the ninth of March"
    loop = Loop(format, 16_000).use(result=f"{output(1, 50_000)}\n{planted}\n{output(2, 50_000)}")
    for _ in range(5):
        loop.work(8).fold()

    def recall(name, arguments):
        assert planted not in loop.shown or name == "foldline_read"
        body = loop.ask(Reply(calls=[Call(name, arguments)])).response
        found = {
            "chat": lambda: body["choices"][0]["message"]["tool_calls"],
            "responses": lambda: body["output"],
        }
        loop.session.append(loop.session.answer(found.get(format, lambda: body["content"])()[-1]))
        assert calls(format, body) and loop.shown
        return loop.sent.results[-1].text

    passages = recall("foldline_search", {"query": "when does the deploy freeze end"})
    assert planted in passages
    handle = passages.split("[")[1].split()[0]
    assert planted in recall("foldline_read", {"handle": handle, "pattern": "deploy freeze"})


def test_the_handler_leaves_other_calls_to_the_program():
    call = {"id": "1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    assert Session().answer(call) is None


def test_unknown_fields_and_blocks_come_back_as_they_went_in():
    messages = [
        {"role": "system", "content": "Be exact.", "x_trace": [1, None]},
        {"role": "user", "content": [{"type": "hologram", "frames": 10**30}], "name": "owner"},
    ]
    with Session("odd") as session:
        session.append(*messages)
    assert Session("odd").view() == messages


def test_changing_a_view_or_an_appended_message_does_not_change_the_log():
    session, message = Session(), {"role": "user", "content": [{"type": "text", "text": "Hello."}]}
    session.append(message)
    message["content"].clear()
    session.view()[0]["content"][0]["text"] = "changed"
    assert session.view()[0]["content"] == [{"type": "text", "text": "Hello."}]


def test_two_sessions_opened_under_one_new_name_are_one_session():
    first, second = Session("twin"), Session("twin")
    first.append(user("One."))
    assert second.view() == [user("One.")]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("hello", "message 2: .*JSON object"),
        ({"content": "no role"}, "message 2: role"),
        ({"role": "tool", "tool_call_id": "call_9", "content": "x"}, "message 2: .*'call_9' is orphaned"),
        ({"role": "assistant", "content": [{"type": "tool_use"}]}, 'pass format="anthropic"'),
        ({"role": "user", "content": object()}, "message 2: "),
        ({"role": "user", "content": "x", "deep": json.loads("[" * 300 + "]" * 300)}, "nested too deeply"),
    ],
)
def test_a_malformed_message_is_named_and_nothing_of_its_batch_is_added(message, cause):
    session = Session()
    with pytest.raises(InputError, match=cause):
        session.append(user("Fine."), message)
    assert session.view() == []


@pytest.mark.parametrize("unit", [" ", "\n", "#", "\\n", "<system-x>", "汉", "error\n"])
def test_a_message_of_one_repeated_unit_is_handled_like_any_other(unit):
    session = Session(window=8000)
    session.append(user(unit * 200_000 + "x"))
    assert session.view() and session.tokens <= 8000
    session.append({"role": "assistant", "content": "Seen."}, user("Go on."))
    session.compact()
    assert session.view()[-1] == user("Go on.") and session.tokens <= 8000


def test_half_a_character_does_not_stop_a_session_from_being_saved():
    with Session("halves") as session:
        session.append(user("cut \ud83d"))
        session.pin("note", "bad \udcff")
    assert "bad \ufffd" in str(Session("halves").view()) and "cut \ufffd" in Session("halves").read("m1")


def test_a_session_keeps_its_format():
    Session("kept", format="anthropic").append(user("Hello."))
    with pytest.raises(InputError, match="anthropic format"):
        Session("kept", format="chat")


def test_a_summary_still_running_does_not_hold_the_process():
    program = """
import threading, foldline
asked = threading.Event()
session = foldline.Session(window=8000, summariser=lambda **_: asked.set() or threading.Event().wait())
session.append({"role": "user", "content": "Go."})
while not asked.wait(0.02):
    session.view()
    call = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    session.append({"role": "assistant", "content": "word " * 150, "tool_calls": [call]})
    session.append({"role": "tool", "tool_call_id": "c", "content": "a.py"})
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_every_public_name_exists():
    assert all(getattr(foldline, name) for name in foldline.__all__)

"""`foldline mcp` as a process, with the official SDK's client."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters

import foldline
from foldline.store import open_store
from foldline.testing import Provider
from tests.agents import CHECKPOINT, Agent, busy, client_for, output, work_of
from tests.integrations.errand import PIXEL, PLANTED
from tests.testing.clients import each_format, user


def talk(store, session, dialogue):
    arguments = ["-m", "foldline", "mcp", session, "--store", str(store)]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    async def main():
        async with Client(server) as client:
            return await dialogue(client)

    return asyncio.run(main())


async def text_of(client, tool, **arguments):
    return (await client.call_tool(f"foldline_{tool}", arguments)).content[0].text


def record(store, name, content):
    with closing(foldline.Session(name, store=store)) as session:
        session.append(user(content))


@each_format
def test_folded_history_and_later_messages_are_found_and_read(format, store):
    async def dialogue(client):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["foldline_search", "foldline_read"]
        found = await text_of(client, "search", query="spare key")
        assert PLANTED in found
        handle = found[found.index("[m") + 1 :].split()[0]
        assert PLANTED in await text_of(client, "read", handle=handle, pattern="flowerpot")
        assert "lighthouse at noon" not in await text_of(client, "search", query="lighthouse")
        agent.say("Meet me by the lighthouse at noon.").step()
        assert "lighthouse at noon" in await text_of(client, "search", query="lighthouse")

    with (
        Provider(window=12_000, script=busy) as provider,
        client_for("serve", format, provider, window=12_000, store=store) as sdk,
    ):
        agent = Agent(format, sdk).step(f"{output(1, 50_000)}\n{PLANTED}\n{output(2, 50_000)}").work(20)
        assert CHECKPOINT in work_of(provider)[-1].text and PLANTED not in work_of(provider)[-1].text
        talk(store, "last", dialogue)


@pytest.mark.parametrize("name", ["mine", "mi", "last"])
def test_no_other_session_is_reached_even_when_it_is_newer(name, store):
    async def dialogue(client):
        record(store, "theirs", f"Again: {PLANTED}")
        assert "My own words." in await text_of(client, "read", handle="m1", session="theirs")
        assert PLANTED not in await text_of(client, "search", query="spare key")
        assert "There is no m2" in await text_of(client, "read", handle="m2")

    record(store, "theirs", PLANTED)
    record(store, "mine", "My own words.")
    talk(store, name, dialogue)


def test_wrong_calls_get_answers_and_a_forgotten_session_is_gone(store):
    async def dialogue(client):
        assert "query" in await text_of(client, "search")
        assert "offset" in await text_of(client, "read", handle="m1", offset="far")
        assert "no such tool" in await text_of(client, "erase")
        with closing(open_store(str(store))) as logs:
            logs.forget(["mine"])
        result = await client.call_tool("foldline_read", {"handle": "m1"})
        assert result.is_error and "forgotten" in result.content[0].text

    record(store, "mine", PLANTED)
    talk(store, "mine", dialogue)


def test_an_image_comes_back_as_an_image(store):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    record(store, "mine", [{"type": "text", "text": "Look."}, image])
    result = talk(store, "mine", lambda client: client.call_tool("foldline_read", {"handle": "m1.2"}))
    assert (result.content[1].mime_type, result.content[1].data) == ("image/png", PIXEL)


@pytest.mark.parametrize(
    ("setup", "name", "cause"),
    [
        ("", "nobody", "there is no session"),
        ("", "m", "the start of 2 sessions"),
        ("sys.modules['mcp'] = None", "mine", "`mcp` extra"),
    ],
)
def test_a_server_that_cannot_start_says_why(setup, name, cause, store):
    record(store, "mine", "One.")
    record(store, "more", "Two.")
    program = f"import sys\n{setup}\nfrom foldline.cli import main\nmain()"
    command = [sys.executable, "-c", program, "mcp", name, "--store", store]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr

"""A real llama.cpp server with a 2,048-token context. Its model is too small to write a usable summary."""

import json
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

import foldline
from tests.agents import CHECKPOINT, api_of, output, sdk
from tests.testing.clients import step, user

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CONTEXT = 2048
TASK = "Never touch prod.db."
PATIENCE = {"summary_timeout": 600, "store": ":memory:"}


@pytest.fixture
def llama(tools, start):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = start(
        *[tools / "llama/bin/llama-server", "-m", tools / "smollm2-135m.gguf", "-c", CONTEXT, "-np", 1],
        *["--host", "127.0.0.1", "--port", port, "-t", 1, "-fa", "on", "--temp", 0],
        *["--jinja", "--chat-template-file", Path(__file__).with_name("chatml_tools.jinja")],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    url = f"http://127.0.0.1:{port}"
    while server.poll() is None:
        with suppress(httpx2.TransportError):
            if httpx2.get(f"{url}/health").status_code == 200:
                return url
        time.sleep(0.2)
    pytest.fail(f"llama-server exited with {server.returncode}")


class Wiretap:
    """What passed between foldline and the server."""

    def __init__(self):
        self.trips = []
        self.client = httpx2.Client(timeout=600, event_hooks={"response": [self._keep]})

    def _keep(self, response):
        self.trips.append(
            (response.request.content.decode(), response.status_code, json.loads(response.read()))
        )


def chat(format, client, turns):
    """Each turn adds about 200 tokens."""
    messages = []
    for turn in range(turns):
        messages.append(user(f"Here is a log:\n{output(turn, 180)}\nSay OK." if turn else TASK))
        history = {"input": messages, "max_output_tokens": 16}
        if format != "responses":
            history = {"messages": messages, "max_tokens": 16}
        reply = api_of(format, client).create(model="smollm2", **history).to_dict(warnings=False)
        messages += step(format, reply)
    return messages


def is_summary(body):
    return "Write a checkpoint summary" in body


def test_a_session_runs_past_the_window_and_its_summary_request_hits_the_cache(llama):
    tap = Wiretap()
    with foldline.wrap(sdk("chat", llama, http_client=tap.client), window=CONTEXT, **PATIENCE) as client:
        messages = chat("chat", client, 18)
    whole = httpx2.post(
        f"{llama}/tokenize", json={"content": "\n".join(m["content"] for m in messages)}
    ).json()
    assert len(whole["tokens"]) > 1.5 * CONTEXT
    assert {status for _, status, _ in tap.trips} == {200}
    last = next(body for body, _, _ in reversed(tap.trips) if not is_summary(body))
    assert CHECKPOINT in last and TASK in last
    usage = next(reply["usage"] for body, _, reply in tap.trips if is_summary(body))
    cached, total = usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]
    print(f"\n{len(whole['tokens'])} tokens of history; the summary request had {cached} of {total} cached")
    assert total - cached < 400 < cached  # The instruction is all that is new.


# A summary takes this server minutes, so only one of the three asks for one.
@pytest.mark.parametrize(
    ("format", "strategy"), [("chat", "hybrid"), ("responses", "sliding"), ("anthropic", "sliding")]
)
def test_a_real_overflow_is_recovered_and_not_met_again(format, strategy, llama):
    tap = Wiretap()
    direct = sdk(format, llama, http_client=tap.client)
    with foldline.wrap(direct, window=100_000, strategy=strategy, **PATIENCE) as client:
        chat(format, client, 14)
    work = [(body, status, reply) for body, status, reply in tap.trips if not is_summary(body)]
    [error] = [reply["error"] for _, status, reply in work if status != 200]
    print(f"\n{error['message']}")
    assert (error["type"], error["n_ctx"]) == ("exceed_context_size_error", CONTEXT)
    assert len(work) == 15 and (strategy == "sliding" or TASK in work[-1][0])

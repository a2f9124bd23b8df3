"""An agent loop on the real SDKs, a model that keeps it busy, and the ways to put foldline between them."""

import asyncio
import random
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import anthropic
import openai
import pytest

import foldline
from foldline.gateway.proxy import Proxy
from foldline.gateway.server import listening
from foldline.settings import load_settings
from foldline.testing import Call, Reply
from tests.testing.clients import calls, request, step, text, user

CHECKPOINT = "<foldline-checkpoint>"
each_way = pytest.mark.parametrize("way", ["wrap", "serve"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def output(seed, tokens=600):
    """Lines of a log, about `tokens` long."""
    draw = random.Random(seed)
    words = ["build", "cache", "module", "linked", "parser", "queue", "worker", "ready", "table", "index"]
    return "\n".join(" ".join(draw.choices(words, k=9)) for _ in range(tokens // 10))


def busy(request):
    """A model that thinks, writes a long note and always calls a tool."""
    return Reply(
        output(request.tokens, 300), [Call("ls", {"path": f"src/{request.tokens}"})], "Look further."
    )


@contextmanager
def serving(upstream, **settings):
    """A proxy on a thread. Yields it, with its address as `url`."""
    proxy = Proxy(load_settings(upstream=upstream, port=0, **settings))
    started = Future()

    async def main():
        stop = asyncio.Event()
        async with listening(proxy) as proxy.url:
            started.set_result((asyncio.get_running_loop(), stop))
            await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
    thread.start()
    loop, stop = started.result(30)
    try:
        yield proxy
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def sdk(format, url, **options):
    options = {"api_key": "dummy", "max_retries": 0} | options
    if format == "anthropic":
        return anthropic.Anthropic(base_url=url, **options)
    return openai.OpenAI(base_url=f"{url}/v1", **options)


@contextmanager
def client_for(way, format, provider, **settings):
    if way == "wrap":
        with foldline.wrap(sdk(format, provider.url), **settings) as client:
            yield client
    else:
        with serving(provider.url, **settings) as proxy, sdk(format, proxy.url) as client:
            yield client


def api_of(format, client):
    if format == "anthropic":
        return client.messages
    return client.chat.completions if format == "chat" else client.responses


class Agent:
    """Resends its whole history on every call, as real agents do."""

    def __init__(self, format, client, task="Fix the login bug.", stream=False, **params):
        self.format, self.client, self.stream = format, client, stream
        self.messages = [user(task)]
        usual = {
            "anthropic": {"cache_control": {"type": "ephemeral"}},
            "responses": {"store": False, "include": ["reasoning.encrypted_content"]},
        }
        self.params = usual.get(format, {}) | params

    def ask(self):
        api, body = api_of(self.format, self.client), request(self.format, self.messages, **self.params)
        if not self.stream:
            return api.create(**body).to_dict(warnings=False)
        final = {"chat": "get_final_completion", "responses": "get_final_response"}
        with api.stream(**body) as events:
            return getattr(events, final.get(self.format, "get_final_message"))().to_dict(warnings=False)

    def step(self, result=None):
        self.reply = self.ask()
        self.messages += step(self.format, self.reply, result or output(len(self.messages)))
        return self

    def work(self, steps):
        for _ in range(steps):
            self.step()
        return self

    def say(self, words):
        self.messages.append(user(words))
        return self

    @property
    def text(self):
        return text(self.format, self.reply)

    @property
    def calls(self):
        return calls(self.format, self.reply)


def summaries(provider):
    return [request for request in provider.requests if request.is_summary]


def work_of(provider):
    return [request for request in provider.requests if not request.is_summary]


def statuses(provider):
    """Of the requests that were answered: a background summary may still be on its way."""
    return {request.status for request in provider.requests} - {0}

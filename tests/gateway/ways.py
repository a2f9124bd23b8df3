"""Each way in, behind one blocking interface."""

import asyncio
import threading
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import pytest

import foldline
from foldline.log.events import unpack
from foldline.store import open_store
from foldline.testing import Provider
from tests import agents
from tests.testing.clients import PATHS, request

every_way = pytest.mark.parametrize("way", ["wrap", "async", "serve"])
_FINAL = {"chat": "get_final_completion", "responses": "get_final_response", "anthropic": "get_final_message"}


def async_sdk(format, url, **options):
    options = {"api_key": "dummy", "max_retries": 0} | options
    if format == "anthropic":
        return anthropic.AsyncAnthropic(base_url=url, **options)
    return openai.AsyncOpenAI(base_url=f"{url}/v1", **options)


class Looped:
    """An async client on an event loop of its own."""

    def __init__(self, client):
        self.client, self._loop = client, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self):
        async def finish():
            await self.client.close()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        self.start(finish()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Agent(agents.Agent):
    def ask(self):
        return self.client.start(self.asking()).result() if isinstance(self.client, Looped) else super().ask()

    async def asking(self):
        api = agents.api_of(self.format, self.client.client)
        body = request(self.format, self.messages, **self.params)
        if not self.stream:
            return (await api.create(**body)).to_dict(warnings=False)
        async with api.stream(**body) as events:
            return (await getattr(events, _FINAL[self.format])()).to_dict(warnings=False)

    def fork(self, length=None, client=None):
        twin = Agent(self.format, client or self.client, stream=self.stream, **self.params)
        twin.messages = self.messages[:length]
        return twin


@contextmanager
def client_for(way, format, provider, **settings):
    if way != "async":
        with agents.client_for(way, format, provider, **settings) as client:
            yield client
        return
    looped = Looped(foldline.wrap(async_sdk(format, provider.url), **settings))
    try:
        yield looped
    finally:
        looped.close()


@contextmanager
def running(way, format, provider, stream=False, params=None, **settings):
    """An agent on `provider`, which is started here."""
    with provider, client_for(way, format, provider, **settings) as client:
        yield Agent(format, client, stream=stream, **params or {})


@contextmanager
def http_for(way, provider: Provider, **settings):
    """A plain HTTP client whose requests go through foldline."""
    options = {"timeout": 120, "trust_env": False}
    if way == "serve":
        with agents.serving(provider.url, **settings) as proxy:
            with httpx2.Client(base_url=proxy.url, **options) as http:
                yield http
    else:
        with foldline.http_client(httpx2.Client(base_url=provider.url, **options), **settings) as http:
            yield http


def post(http, format, messages, headers=None, **extra):
    return http.post(PATHS[format], json=request(format, messages, **extra), headers=headers)


def says(*replies):
    """A script that gives these replies in turn, and then the last one for ever."""
    queue = list(replies)
    return lambda _: queue.pop(0) if len(queue) > 1 else queue[0]


def logged(path, kind):
    """The events of one kind in the session that was last added to."""
    store = open_store(str(path))
    try:
        return [event for event in map(unpack, store.events(store.sessions()[0])) if isinstance(event, kind)]
    finally:
        store.close()


def digests(sent):
    """What the provider's cache compares."""
    return [block.digest for turn in sent.turns for block in turn.blocks]


def extends(later, earlier):
    return digests(later)[: len(digests(earlier))] == digests(earlier)

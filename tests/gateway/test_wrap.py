import asyncio
import gc
import logging
import threading

import anthropic
import httpx
import httpx2
import openai
import pytest

import foldline
from foldline.log.events import Attempt
from foldline.store import open_store
from foldline.testing import Gate, Provider, Reply
from tests.agents import CHECKPOINT, busy, sdk, statuses, streamed_or_not, work_of
from tests.gateway.ways import Agent, Looped, async_sdk, logged, running, says
from tests.testing.clients import each_format

each_library = pytest.mark.parametrize("library", [httpx2, httpx], ids=["httpx2", "httpx"])


def folds(format, client, provider):
    Agent(format, client).work(16)
    return statuses(provider) == {200} and CHECKPOINT in work_of(provider)[-1].text


@each_format
@streamed_or_not
def test_an_async_agent_runs_past_its_window(format, stream):
    provider = Provider(12_000, busy)
    with running("async", format, provider, stream, window=12_000) as agent:
        agent.work(25)
    assert statuses(provider) == {200}
    assert CHECKPOINT in work_of(provider)[-1].text


@each_format
@pytest.mark.parametrize("make", [sdk, async_sdk])
def test_the_same_type_comes_out_with_the_same_settings(format, make):
    client = make(format, "http://127.0.0.1:1", timeout=7, max_retries=5, default_query={"a": "b"})
    wrapped = foldline.wrap(client)
    assert type(wrapped) is type(client)
    for name in ("base_url", "api_key", "timeout", "max_retries", "auth_headers", "default_query"):
        assert getattr(wrapped, name) == getattr(client, name)


@each_format
def test_hooks_headers_and_retries_are_kept(format):
    seen = []
    hooks = {"request": [lambda sent: seen.append(sent.method)], "response": [lambda got: got.read()]}
    http = httpx2.Client(event_hooks=hooks, headers={"x-team": "red"})
    script = says(Reply("Busy", status=503, headers={"retry-after-ms": "1"}), Reply("Done."))
    with Provider(script=script) as provider:
        with foldline.wrap(sdk(format, provider.url, http_client=http, max_retries=1)) as client:
            assert Agent(format, client).step().text == "Done."
            assert client.models.list().data[0].id == "scripted"
    assert seen == ["POST", "POST", "GET"]
    assert [sent.headers["x-team"] for sent in provider.requests] == ["red", "red"]


@each_format
def test_the_clients_proxy_carries_every_request(format):
    with Provider() as origin, Provider(12_000, busy) as proxy:
        http = httpx2.Client(proxy=proxy.url)
        with foldline.wrap(sdk(format, origin.url, http_client=http), window=12_000) as client:
            assert folds(format, client, proxy)
    assert origin.requests == []


@each_format
def test_a_copy_with_options_still_folds_and_the_original_does_not(format):
    with Provider(12_000, busy) as provider:
        original = sdk(format, provider.url)
        with foldline.wrap(original, window=12_000) as client:
            assert folds(format, client.with_options(timeout=60), provider)
            Agent(format, original).step()
    assert work_of(provider)[-1].tools == ["ls"]


@each_format
def test_the_clients_timeout_applies(format):
    with Provider(script=says(Reply(gate=Gate()))) as provider:
        with foldline.wrap(sdk(format, provider.url, timeout=0.05)) as client:
            with pytest.raises((openai.APITimeoutError, anthropic.APITimeoutError)):
                Agent(format, client).ask()


def test_wrapping_twice_replaces_the_settings():
    with Provider(12_000, busy) as provider:
        once = foldline.wrap(sdk("chat", provider.url), window=500_000)
        with foldline.wrap(once, window=12_000) as client:
            assert folds("chat", client, provider)
    assert work_of(provider)[-1].tools == ["ls", "foldline_search", "foldline_read"]


@each_library
def test_an_http_client_folds_for_a_framework(library):
    with Provider(12_000, busy) as provider, foldline.http_client(library.Client(), window=12_000) as http:
        assert isinstance(http, library.Client)
        assert folds("chat", sdk("chat", provider.url, http_client=http), provider)


@each_library
def test_an_async_http_client_folds_for_a_framework(library):
    http = foldline.async_http_client(library.AsyncClient(), window=12_000)
    with Provider(12_000, busy) as provider:
        looped = Looped(async_sdk("responses", provider.url, http_client=http))
        assert isinstance(http, library.AsyncClient)
        assert folds("responses", looped, provider)
        looped.close()


def test_azure_clients_fold():
    with Provider(12_000, busy) as provider:
        options = {"api_key": "dummy", "api_version": "2025-01-01", "azure_endpoint": provider.url}
        with foldline.wrap(openai.AzureOpenAI(**options), window=12_000) as client:
            assert folds("chat", client, provider)
        assert provider.requests[0].path == "/openai/deployments/m/chat/completions"
        foundry = anthropic.AnthropicFoundry(api_key="dummy", base_url=provider.url)
        with foldline.wrap(foundry, window=12_000) as client:
            assert folds("anthropic", client, provider)


def test_clients_that_speak_another_dialect_are_refused():
    url = "http://127.0.0.1:1"
    vertex = anthropic.AnthropicVertex(region="r", project_id="p", access_token="dummy", base_url=url)
    bedrock = anthropic.AnthropicBedrock(aws_region="r", api_key="dummy", base_url=url)
    for client, cause in ((vertex, "Vertex"), (bedrock, "Bedrock"), (object(), "OpenAI or Anthropic")):
        with pytest.raises(foldline.InputError, match=cause):
            foldline.wrap(client)


def test_a_signed_request_is_left_whole_with_a_warning(caplog):
    headers = {"authorization": "AWS4-HMAC-SHA256 Signature=dummy"}
    provider = Provider()
    with running("wrap", "anthropic", provider, params={"extra_headers": headers}) as agent:
        agent.ask()
    assert provider.requests[0].tools == ["ls"]
    assert "SigV4" in caplog.text


@pytest.mark.parametrize("way", ["wrap", "async", "serve"])
def test_closing_drops_a_running_summary_quietly(way, tmp_path, caplog):
    gate = Gate()
    provider = Provider(12_000, busy, says(Reply(gate=gate)))
    with running(way, "chat", provider, window=12_000, store=tmp_path / "log.db") as agent:
        while not gate.reached.wait(0.05):
            agent.step()
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert logged(tmp_path / "log.db", Attempt)[-1].outcome == "cancelled"


def test_wrapping_starts_no_thread_and_a_forgotten_client_closes_its_store(tmp_path):
    before = set(threading.enumerate())
    client = foldline.wrap(sdk("chat", "http://127.0.0.1:1"), store=tmp_path / "log.db")
    assert set(threading.enumerate()) <= before
    assert (tmp_path / "log.db-wal").exists()
    del client
    gc.collect()
    assert not (tmp_path / "log.db-wal").exists()


def test_old_sessions_are_forgotten_once_a_client_is_used(tmp_path):
    path = tmp_path / "log.db"
    with running("wrap", "chat", Provider(), store=path) as agent:
        agent.ask()
    store = open_store(str(path))
    (old,) = store.sessions()
    with running("async", "anthropic", Provider(), store=path, retention_days=1e-9) as agent:
        agent.ask()
    assert store.session(old.id) is None
    store.close()


def test_an_async_client_closes_its_own_connections():
    async def main():
        original = async_sdk("chat", "http://127.0.0.1:1")
        async with foldline.wrap(original) as client:
            assert not client.is_closed()
        return client.is_closed() and original.is_closed()

    assert asyncio.run(main())

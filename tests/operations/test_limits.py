import gzip
import json

import httpx
import pytest

from foldline.gateway.http import zstd
from foldline.testing import Call, Provider, Reply
from tests.agents import CHECKPOINT, Agent, busy, sdk, serving, summaries, work_of
from tests.operations.rig import WINDOW, histories, post
from tests.store.locations import connect, eventually
from tests.testing.clients import PATHS, each_format, request, user

LARGE = json.dumps(request("chat", [user("word " * 40_000)])).encode()


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (LARGE, "identity"),
        ([LARGE[:100], LARGE[100:]], "identity"),
        (gzip.compress(LARGE), "gzip"),
        (zstd.compress(LARGE), "zstd"),
    ],
    ids=["plain", "chunked", "gzip", "zstd"],
)
def test_a_body_over_the_limit_is_refused(body, encoding):
    with Provider() as provider, serving(provider.url, max_body_bytes=100_000) as proxy:
        reply = httpx.post(proxy.url + PATHS["chat"], content=body, headers={"content-encoding": encoding})
        assert reply.status_code == 413 and "max_body_bytes" in reply.json()["error"]["message"]
        assert not provider.requests
        assert post(proxy.url).status_code == 200


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize(
    "shape",
    [
        '{"model":"m","messages":[{"role":"user","content":"Hi.","extra":%s}]}',
        '{"model":"m","messages":[{"role":"user","content":"Hi."}],"extra":%s}',
    ],
    ids=["message", "parameter"],
)
def test_deep_nesting_is_refused(shape, depth):
    with Provider() as provider, serving(provider.url) as proxy:
        reply = httpx.post(proxy.url + PATHS["chat"], content=shape % ("[" * depth + "]" * depth))
        assert reply.status_code == 413 and "nested" in reply.json()["error"]["message"]
        assert not provider.requests
        assert post(proxy.url).status_code == 200


@each_format
def test_a_model_that_searches_for_ever_is_stopped(format):
    def searching(request):
        return Reply("Looking.", [Call("foldline_search", {"query": f"thing {request.tokens}"})])

    with Provider(script=searching) as provider, serving(provider.url, recall_rounds=2) as proxy:
        reply = post(proxy.url, format)
    assert reply.status_code == 200 and "foldline_search" not in reply.text
    assert 3 <= len(provider.requests) <= 5


@pytest.mark.parametrize("limit", [{"max_sessions": 2}, {"max_memory_bytes": 1000}], ids=["count", "bytes"])
def test_a_session_evicted_from_memory_goes_on_from_the_store(location, limit):
    settings = {"window": WINDOW, "store": location, "background": False, **limit}
    with Provider(WINDOW, busy) as provider, serving(provider.url, **settings) as proxy:
        with sdk("chat", proxy.url) as client:
            agent = Agent("chat", client)
            while not summaries(provider):
                agent.step()
            view, paid = work_of(provider)[-1].text, len(summaries(provider))
            for number in range(5):
                post(proxy.url, text=f"Task {number}.")
            assert len(proxy.gateway.sessions) <= 2
            agent.step()
    assert CHECKPOINT in view and work_of(provider)[-1].text.startswith(view)
    assert len(summaries(provider)) == paid


def test_sessions_past_their_age_are_forgotten(location):
    with Provider() as provider:
        with serving(provider.url, store=location) as proxy:
            post(proxy.url, text="Old.")
            with connect(location) as other:
                other.execute("UPDATE foldline_events SET time = time - 3 * 86400")
            post(proxy.url, text="Recent.")
        with serving(provider.url, store=location, retention_days=2) as proxy:
            eventually(lambda: len(proxy.gateway.store.sessions()) == 1)
    assert [b"Recent." in history.original(1).raw for history in histories(location)] == [True]

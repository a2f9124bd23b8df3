"""What foldline has no reason to change arrives, and comes back, as it was."""

import gzip
import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from foldline.gateway.http import zstd
from foldline.testing import Call, Gate, Provider, Reply
from tests import corpus
from tests.agents import CHECKPOINT, api_of, busy, each_way, output, streamed_or_not, summaries, work_of
from tests.gateway.ways import every_way, extends, http_for, post, running, says
from tests.testing.clients import PATHS, SDK_ERRORS, each_format, request, user

OURS = ["foldline_search", "foldline_read"]


@contextmanager
def replaying():
    """A server that answers with `answer`, whatever it is asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            state.received.append(self.rfile.read(int(self.headers["content-length"])))
            status, kind, body = state.answer
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


@each_way
@corpus.each("wire/*.json")
def test_recordings_pass_through_intact(way, path):
    with replaying() as server, http_for(way, server) as http:
        for exchange in corpus.load(path)["exchanges"]:
            kind = "text/event-stream" if "response_sse" in exchange else "application/json"
            answer = (exchange.get("response_sse") or json.dumps(exchange["response"], indent=1)).encode()
            server.answer, server.received = (exchange["status"], kind, answer), []
            sent = json.dumps(exchange["request"], indent=1).encode()
            response = http.post(urlsplit(exchange["url"]).path, content=sent)
            assert (response.status_code, response.content) == (exchange["status"], answer)
            if server.received[0] != sent:
                received = json.loads(server.received[0])
                added = [received["tools"].pop(-2), received["tools"].pop()]
                assert [tool.get("function", tool)["name"] for tool in added] == OURS
                assert received == exchange["request"]


@each_way
@each_format
@pytest.mark.parametrize(("tools", "recall"), [((), True), (("ls",), False)])
def test_with_nothing_to_change_the_original_bytes_go_out(way, format, tools, recall):
    body = json.dumps(request(format, [user("Héllo")], tools, unknown={"b": 1.50}), indent=3).encode()
    with Provider() as provider, http_for(way, provider, recall=recall) as http:
        headers = {"idempotency-key": "k1", "anthropic-beta": "b", "x-foldline-tenant": "ann"}
        assert http.post(PATHS[format], content=body, headers=headers).status_code == 200
    (sent,) = provider.requests
    assert sent.raw == body
    assert [sent.headers.get(name) for name in headers] == ["k1", "b", None]


@every_way
@each_format
def test_between_rewrites_each_request_extends_the_last(way, format):
    provider = Provider(12_000, busy)
    with running(way, format, provider, window=12_000) as agent:
        agent.work(30)
    sent = work_of(provider)
    breaks = sum(not extends(later, earlier) for earlier, later in pairwise(sent))
    assert 2 <= breaks <= 6


@each_format
def test_a_warm_context_far_below_its_window_is_rewritten_rarely(format):
    provider = Provider(200_000, busy)
    with running("serve", format, provider, window=200_000) as agent:
        for number in range(30):
            agent.step(output(number, 3000))
    sent = work_of(provider)
    assert all(later.cached_tokens >= before.tokens for before, later in pairwise(sent[:12]))
    assert sum(not extends(later, earlier) for earlier, later in pairwise(sent)) <= 2


@each_way
@each_format
@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
def test_a_compressed_body_is_read_and_folded(way, format, encoding):
    compress = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}[encoding]
    turns = [({"role": "assistant", "content": output(n)}, user(f"Go on, {n}.")) for n in range(20)]
    body = request(format, [user("Hi"), *(message for turn in turns for message in turn)])
    with Provider(8_000) as provider, http_for(way, provider, window=8_000) as http:
        content = compress(json.dumps(body).encode())
        assert http.post(PATHS[format], content=content, headers={"content-encoding": encoding}).is_success
    assert CHECKPOINT in provider.requests[-1].text


@each_way
def test_a_body_that_unpacks_past_the_limit_is_refused(way):
    with Provider() as provider, http_for(way, provider, max_body_bytes=10_000) as http:
        content = gzip.compress(b" " * 1_000_000)
        response = http.post(PATHS["chat"], content=content, headers={"content-encoding": "gzip"})
    assert (response.status_code, provider.requests) == (413, [])
    assert "max_body_bytes" in response.text


COMPACTED = {"role": "assistant", "content": [{"type": "compaction", "content": "Earlier work."}]}
UNTOUCHED = {
    "other endpoint": ("/v1/embeddings", {"input": "x"}),
    "chained": (PATHS["responses"], request("responses", [user("Hi")], previous_response_id="resp_1")),
    "conversation": (PATHS["responses"], request("responses", [user("Hi")], conversation="conv_1")),
    "reference": (PATHS["responses"], request("responses", [{"type": "item_reference", "id": "msg_1"}])),
    "compacted": (PATHS["anthropic"], request("anthropic", [user("Hi"), COMPACTED, user("More")])),
    "unknown role": (PATHS["chat"], request("chat", [{"role": "critic", "content": "Hi"}])),
    "tools of the wrong shape": (PATHS["chat"], request("chat", [user("Hi")]) | {"tools": "ls"}),
    "not an object": (PATHS["chat"], [1]),
    "several replies": (PATHS["chat"], request("chat", [user("Hi")], n=2)),
    "128 tools": (PATHS["chat"], request("chat", [user("Hi")], [f"t{n}" for n in range(128)])),
    "own recall tool": (PATHS["chat"], request("chat", [user("Hi")], ["foldline_search"])),
    "hosted tools": (PATHS["responses"], {"model": "m", "input": "Hi", "tools": [{"type": "web_search"}]}),
}


@each_way
@pytest.mark.parametrize(("path", "body"), UNTOUCHED.values(), ids=UNTOUCHED)
def test_what_foldline_cannot_safely_change_passes_through(way, path, body):
    content = json.dumps(body, indent=1).encode()
    with Provider() as provider, http_for(way, provider) as http:
        response = http.post(path, content=content)
    (sent,) = provider.requests
    assert (sent.raw, sent.status) == (content, response.status_code)


def test_a_providers_compaction_item_stays_through_folds():
    sealed = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}
    provider = Provider(12_000, busy)
    params = {"context_management": [{"type": "compaction", "compact_threshold": 100_000}]}
    with running("wrap", "responses", provider, params=params, window=12_000) as agent:
        agent.messages.append(sealed)
        agent.say("Go on.").work(20)
    last = work_of(provider)[-1]
    assert CHECKPOINT in last.text
    assert last.body["input"].count(sealed) == 1
    assert last.body["context_management"] == params["context_management"]


def test_a_system_message_that_only_sets_the_effort_stays_through_folds():
    effort = {"role": "system", "content": [], "output_config": {"effort": "medium"}}
    provider = Provider(12_000, busy)
    with running("wrap", "anthropic", provider, window=12_000) as agent:
        agent.messages.append(effort)
        agent.work(10).say("Go on.").work(15)
    assert {sent.error for sent in provider.requests} == {None}
    assert CHECKPOINT in work_of(provider)[-1].text
    assert work_of(provider)[-1].body["messages"].count(effort) == 1


@each_way
@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_a_token_count_is_of_the_view_and_leaves_no_trace(way, format):
    provider = Provider(12_000, busy)
    with running(way, format, provider, window=12_000, background=False) as agent:
        api = api_of(format, agent.work(20).client)
        count = api.count_tokens if format == "anthropic" else api.input_tokens.count
        body = request(format, agent.messages)
        body.pop("max_tokens", None)
        folds = len(summaries(provider))
        assert count(**body).input_tokens < 12_000
        assert CHECKPOINT in provider.requests[-1].text
        huge = body | {
            "input" if format == "responses" else "messages": [user(output(1, 20_000))],
            "tools": [],
        }
        assert count(**huge).input_tokens > 19_000
        assert len(summaries(provider)) == folds
        assert agent.step().calls


@each_way
def test_a_compaction_request_is_given_the_view(way):
    provider = Provider(12_000, busy)
    with running(way, "responses", provider, window=12_000) as agent:
        agent.work(20)
        with pytest.raises(SDK_ERRORS, match="no endpoint"):
            agent.client.responses.compact(model="m", input=agent.messages)
        agent.messages.append({"type": "compaction_trigger"})
        agent.ask()
    compact, triggered = work_of(provider)[-2:]
    assert CHECKPOINT.encode() in compact.raw
    assert CHECKPOINT in triggered.text
    assert triggered.body["input"][-1] == {"type": "compaction_trigger"}


@each_way
@each_format
def test_a_stream_is_relayed_as_it_arrives(way, format):
    gate = Gate()
    after = {"chat": 2, "responses": 5, "anthropic": 4}[format]
    with Provider(script=says(Reply("Hello there, how are you?", gate=gate, after=after))) as provider:
        with http_for(way, provider) as http:
            body = request(format, [user("Hi")], stream=True)
            with http.stream("POST", PATHS[format], json=body) as response:
                lines = response.iter_lines()
                assert any("Hel" in line for line in lines)
                gate.open()
                assert any("?" in line for line in lines)


@every_way
@each_format
@pytest.mark.parametrize("cleanly", [False, True], ids=["dropped", "closed"])
def test_a_stream_that_ends_early_is_an_error(way, format, cleanly):
    body = json.dumps(request(format, [user("Hi")], stream=True)).encode()
    start = b"".join(Provider(script=says(Reply("Hello there"))).respond(PATHS[format], body, {}).events[:2])
    closed = Reply(body=start, headers={"Content-Type": "text/event-stream"})
    provider = Provider(script=says(closed if cleanly else Reply("Hello there", drop=True, after=3)))
    with running(way, format, provider, stream=True) as agent, pytest.raises(SDK_ERRORS):
        agent.ask()


@each_way
@each_format
@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"<html>Hello</html>",
        b'{"choices": 1, "output": [1], "content": [[]]}',
        b'{"usage": {"prompt_tokens": 100000000000000000000, "input_tokens": 100000000000000000000}}',
    ],
)
def test_a_strange_reply_reaches_the_client_and_harms_nothing(way, format, answer, caplog):
    with Provider(script=says(Reply(body=answer))) as provider, http_for(way, provider) as http:
        assert [post(http, format, [user("Hi")]).content for _ in range(2)] == [answer, answer]
    assert provider.requests[1].tools == ["ls", *OURS]
    assert caplog.text == ""


@every_way
@streamed_or_not
def test_a_response_echoes_only_the_clients_tools(way, stream):
    with running(way, "responses", Provider(), stream) as agent:
        assert [tool["name"] for tool in agent.ask()["tools"]] == ["ls"]


@each_way
def test_a_block_that_foldline_does_not_know_survives_recall_rounds(way):
    known = Provider(script=says(Reply("Odd", [Call("foldline_search", {"query": "x"})])))
    body = json.dumps(request("anthropic", [user("Hi")], stream=True)).encode()
    stream = b"".join(known.respond(PATHS["anthropic"], body, {}).events)
    stream = stream.replace(b'"type":"text"', b'"type":"hologram","depth":3')
    script = says(Reply(body=stream, headers={"Content-Type": "text/event-stream"}), Reply("Done."))
    with Provider(script=script) as provider, http_for(way, provider) as http:
        response = post(http, "anthropic", [user("Hi")], stream=True)
    assert '"type":"hologram","depth":3' in response.text
    assert provider.requests[1].body["messages"][1]["content"][0] == {
        "type": "hologram",
        "depth": 3,
        "text": "Odd",
    }

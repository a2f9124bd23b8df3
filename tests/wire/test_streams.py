import json
import random

import pytest

from foldline.errors import InputError
from foldline.testing import Call, Provider, Reply
from foldline.wire.overflow import classify
from foldline.wire.streams import merge, relay
from tests import corpus
from tests.testing.clients import PATHS, SDK_ERRORS, calls, each_format, request, sdk_reply, step, text, user

HIDDEN = frozenset({"foldline_read", "foldline_search"})
READ, LS = Call("foldline_read", {"handle": "h1"}), Call("ls", {"path": "é"})
PARAMS = {"store": False, "stream_options": {"include_usage": True}}


def upstream(format, *replies, window=32_000):
    """The stream and the non-streamed body of each round."""
    script = iter(replies)
    provider, messages, rounds = Provider(window, lambda _: next(script)), [user("Hi")], []
    for _ in replies:
        body = request(format, messages, stream=True, **PARAMS)
        answer = provider.respond(PATHS[format], json.dumps(body).encode(), {})
        rounds.append((b"".join(answer.events), answer.body))
        if answer.status == 200:
            messages += step(format, answer.body)
    return rounds


def run(format, streams, seed=0, params=PARAMS, hidden=HIDDEN):
    chance, relaying, output, rounds = random.Random(seed), relay(format, hidden, params), b"", []
    for stream in streams:
        if rounds:
            relaying.next_round()
        while stream:
            length = chance.choice([1, 2, 7, 90, 4000])
            output, stream = output + relaying.feed(stream[:length]), stream[length:]
        rounds.append(relaying.end_round())
    return output + relaying.finish(), rounds


def events(stream):
    return [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data: {")]


def chat_stream(*deltas, finish="tool_calls"):
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices[-1]["finish_reason"] = finish
    chunks = ({"id": "c", "object": "chat.completion.chunk", "choices": [choice]} for choice in choices)
    return b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)


@pytest.fixture(scope="module")
def through_sdk():
    with Provider(record=False) as provider:

        def read(format, stream):
            provider.script = lambda _: Reply(body=stream, headers={"Content-Type": "text/event-stream"})
            return sdk_reply(format, provider.url, request(format, [user("Hi")]), stream=True)

        yield read


def recorded(path):
    return path.name.split("-")[0], [each["response_sse"].encode() for each in corpus.load(path)["exchanges"]]


@corpus.each("wire/*stream*.json")
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_recordings_pass_byte_for_byte(path, newline):
    format, streams = recorded(path)
    for seed, stream in enumerate(streams):
        stream = (b": hello\n\n" + stream).replace(b"\n", newline)
        output, (round,) = run(format, [stream], seed)
        assert output == stream
        assert round.complete


@corpus.each("wire/*stream*.json")
def test_recordings_are_assembled_as_the_sdk_does(path, through_sdk):
    format, streams = recorded(path)
    for stream in streams:
        ours, theirs = run(format, [stream])[1][0].body, through_sdk(format, stream)
        assert (text(format, ours), calls(format, ours)) == (text(format, theirs), calls(format, theirs))
        assert ours["usage"] == theirs["usage"]
        for mine, other in zip(ours.get("content", []), theirs.get("content", []), strict=True):
            assert mine.items() <= other.items()


@corpus.each("wire/*stream*.json")
def test_recordings_splice_when_their_tools_are_hidden(path, through_sdk):
    format, streams = recorded(path)
    hidden = frozenset(name for s in streams for _, name, _ in calls(format, run(format, [s])[1][0].body))
    output, rounds = run(format, streams, hidden=hidden)
    seen = through_sdk(format, output)
    assert calls(format, seen) == []
    assert text(format, seen) == "".join(text(format, round.body) for round in rounds)


@each_format
def test_each_event_but_the_terminal_one_is_released_when_it_is_complete(format):
    ((stream, body),) = upstream(format, Reply("Hello there", [LS], "Hmm."))
    relaying, sent, output = relay(format, HIDDEN, {}), b"", b""
    *leading, terminal, _ = stream.split(b"\n\n")
    for event in leading:
        sent += event + b"\n\n"
        output += relaying.feed(event + b"\n\n")
        is_preamble = event.startswith((b"event: response.created", b"event: response.in_progress"))
        assert output == (b"" if is_preamble else sent)
        assert relaying.started != is_preamble
    assert relaying.feed(terminal + b"\n\n") == b""
    assert relaying.end_round().body == body
    assert output + relaying.finish() == stream


def test_content_that_comes_with_a_finish_reason_is_not_held_back():
    chunk = chat_stream({"content": "Hi"}, finish="stop")
    relaying = relay("chat", HIDDEN, {})
    assert [relaying.feed(chunk), relaying.feed(chunk + b"data: [DONE]\n\n")] == [chunk, chunk]


@pytest.mark.parametrize("format", ["responses", "anthropic"])
def test_a_gateways_done_marker_does_not_end_the_stream_between_rounds(format):
    rounds = upstream(format, Reply("Look. ", [READ]), Reply("Found."))
    first, last = (stream + b"data: [DONE]\n\n" for stream, _ in rounds)
    assert b"[DONE]" not in run(format, [first, last])[0].partition(b"Found")[0]
    assert run(format, [last])[0] == last


SPLICES = {
    "alone": [Reply(calls=[READ]), Reply("Found.")],
    "with text": [Reply("Look. ", [READ], "A"), Reply("", [READ, READ], "B"), Reply("Found.", [LS], "C")],
    "mixed": [Reply("Both.", [READ, LS, READ, LS], "A")],
    "out of rounds": [Reply("Look.", [READ]), Reply("", [READ], "A")],
    "nothing visible": [Reply(calls=[READ])],
}


@each_format
@pytest.mark.parametrize("replies", SPLICES.values(), ids=SPLICES)
def test_rounds_become_one_reply_without_hidden_calls(format, replies, through_sdk):
    streams, bodies = zip(*upstream(format, *replies), strict=True)
    output, rounds = run(format, streams)
    assert [round.body for round in rounds] == list(bodies)
    assert b"foldline_" not in output
    assert b"handle" not in output
    merged = merge(format, list(bodies), HIDDEN)
    visible = [("ls", LS.arguments)] * replies[-1].calls.count(LS)
    produced, sent = (
        ("completion_tokens", "prompt_tokens") if format == "chat" else ("output_tokens", "input_tokens")
    )
    for seen in (through_sdk(format, output), merged):
        assert text(format, seen) == "".join(reply.text for reply in replies)
        assert [call[1:] for call in calls(format, seen)] == visible
        assert seen["usage"][produced] == sum(body["usage"][produced] for body in bodies)
        assert seen["usage"][sent] == bodies[-1]["usage"][sent]
        if format == "chat":
            assert seen["choices"][0]["finish_reason"] == ("tool_calls" if visible else "stop")
            assert seen["choices"][0]["message"]["role"] == "assistant"
        elif format == "anthropic":
            assert seen["stop_reason"] == ("tool_use" if visible else "end_turn")
    if format == "responses":
        assert [event["sequence_number"] for event in events(output)] == list(range(len(events(output))))


def test_reasoning_that_led_only_to_hidden_calls_is_not_listed():
    streams = [
        stream for stream, _ in upstream("responses", Reply("", [READ], "A"), Reply("Found.", [], "B"))
    ]
    output = events(run("responses", streams)[0])[-1]["response"]["output"]
    assert [item["type"] for item in output] == ["reasoning", "message"]
    assert output[0]["summary"][0]["text"] == "B"


def test_a_response_keeps_the_id_that_it_opened_with():
    streams, bodies = zip(*upstream("responses", Reply("Look.", [READ]), Reply("Found.")), strict=True)
    assert events(run("responses", streams)[0])[-1]["response"]["id"] == bodies[0]["id"]


def test_an_overflow_inside_a_stream_can_be_retried_unseen():
    ((refused, _),) = upstream("responses", Reply(), window=1)
    ((good, _),) = upstream("responses", Reply("Hello"))
    output, rounds = run("responses", [refused, good])
    assert classify(200, rounds[0].error).kind == "input"
    assert output == good
    assert run("responses", [refused])[0] == refused


@each_format
@pytest.mark.parametrize("after", [1, 5])
def test_an_error_in_a_later_round_reaches_the_client(format, after, through_sdk):
    rounds = upstream(format, Reply("Look.", [READ]), Reply("Found it.", error="Overloaded", after=after))
    output, (_, last) = run(format, [stream for stream, _ in rounds])
    assert (last.error is not None, last.complete) == (after == 1, False)
    with pytest.raises(SDK_ERRORS, match="Overloaded"):
        through_sdk(format, output)


@each_format
def test_a_stream_that_breaks_off_ends_in_one_error(format, through_sdk):
    ((stream, _),) = upstream(format, Reply("Hello there", [LS]))
    relaying = relay(format, HIDDEN, {})
    output = relaying.feed(stream[: len(stream) // 2])
    assert not relaying.end_round().complete
    with pytest.raises(SDK_ERRORS, match="went away"):
        through_sdk(format, output + relaying.fail("went away"))
    assert relaying.fail("again") + relaying.finish() == b""


@each_format
def test_a_missing_last_blank_line_is_tolerated(format, through_sdk):
    streams = [stream[:-1] for stream, _ in upstream(format, Reply("A", [READ]), Reply("B"))]
    output, (round,) = run(format, streams[1:])
    assert (output, round.complete) == (streams[1], True)
    assert text(format, through_sdk(format, run(format, streams)[0])) == "AB"


def test_a_name_sent_in_fragments_is_still_hidden():
    def stream(ending):
        parts = [{"name": "fold"}, {"name": ending}, {"arguments": "{}"}]
        return chat_stream(*({"tool_calls": [{"index": 0, "function": part}]} for part in parts))

    assert b"fold" not in run("chat", [stream("line_read")])[0]
    assert run("chat", [stream("er")])[0] == stream("er")


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_whole_calls_without_ids_or_distinct_indexes_are_told_apart(index):
    signed = {"extra_content": {"google": {"thought_signature": "s"}}}
    made = [
        {"id": "", **index, "function": {"name": n, "arguments": "{}"}, **signed}
        for n in ("foldline_read", "ls")
    ]
    output, (round,) = run("chat", [chat_stream({"content": "Hi", "tool_calls": made}, finish="stop")])
    assert events(output)[0]["choices"][0]["delta"]["tool_calls"] == [made[1] | {"index": 0}]
    assembled = round.body["choices"][0]["message"]["tool_calls"]
    assert [call["extra_content"] for call in assembled] == [signed["extra_content"]] * 2


def test_reasoning_details_and_unknown_fields_are_assembled():
    readable, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    stream = chat_stream(
        {"reasoning_details": [readable | {"text": "a"}], "musing": "c", "channel": "final"},
        {
            "reasoning_details": [readable | {"text": "b", "signature": "s"}],
            "musing": "d",
            "channel": "final",
        },
        {"reasoning_details": [sealed, sealed]},
    )
    message = run("chat", [stream])[1][0].body["choices"][0]["message"]
    assert message["reasoning_details"] == [readable | {"text": "ab", "signature": "s"}, sealed, sealed]
    assert (message["musing"], message["channel"]) == ("cd", "final")


def test_an_endless_event_is_refused():
    relaying = relay("chat", HIDDEN, {})
    with pytest.raises(InputError, match="64 MB"):
        for _ in range(65):
            relaying.feed(b"x" * 2**20)


JUNK = [None, True, -1, 2**70, 1.5, "", "error", "x", [], [None], [{}], [[]], {}, {"type": []}]


def damaged(value, chance):
    if chance.random() < 0.04:
        return chance.choice(JUNK)
    if isinstance(value, dict):
        return {key: damaged(entry, chance) for key, entry in value.items() if chance.random() > 0.02}
    return [damaged(entry, chance) for entry in value] if isinstance(value, list) else value


def damaged_stream(stream, chance):
    lines = [b"data: %b\n\n" % json.dumps(damaged(event, chance)).encode() for event in events(stream)]
    for _ in range(chance.randrange(3)):
        extra = chance.choice([*lines, b"data: {\xff\n\n", b"\n", b"data: [DONE]\n\n", b"event: error\n\n"])
        lines.insert(chance.randrange(len(lines)), extra)
    return b"".join(lines)[: chance.choice([None, None, -1, -30])]


@each_format
def test_damaged_streams_never_raise_and_pass_untouched(format, seeds=range(100)):
    rounds = upstream(format, *SPLICES["with text"])
    for seed in seeds:
        chance = random.Random(seed)
        streams = [damaged_stream(stream, chance) for stream, _ in rounds]
        run(format, streams[: chance.randint(1, 3)], seed)
        merge(format, [{key: damaged(body[key], chance) for key in body} for _, body in rounds], HIDDEN)
        output, (round,) = run(format, streams[-1:], seed)
        if output != streams[-1]:
            assert not round.complete, seed
            assert output.startswith(streams[-1].rpartition(b"\n\n")[0]), seed
            assert b"ended before the reply was complete" in output

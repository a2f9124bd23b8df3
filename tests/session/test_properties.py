"""Invariants over random sessions. The provider refuses any request that breaks its API's rules."""

import random
import re

import pytest

from foldline.log.events import Called, Message, Rewrite, Unbound, Undone
from foldline.testing import Call, Reply
from tests.agents import output
from tests.session.loops import Loop, brief, dumped, image
from tests.testing.clients import each_format

seeds = pytest.mark.parametrize("seed", range(12))


def random_loop(format, seed):
    draw = random.Random(seed)

    def moody(request):
        return draw.choice([brief(request)] * 3 + [Reply(), Reply("No.", status=500)])

    strategy = draw.choice(["hybrid"] * 4 + ["summary", "mask", "sliding"])
    window = draw.choice([4000, 8000, 16_000])
    return Loop(format, window, strategy=strategy, provider={"summariser": moody}), draw


def random_move(loop, draw):
    size = draw.choice([10, 100, 400, 1500, 9000])
    text = {
        "type": "input_text" if loop.format == "responses" else "text",
        "text": "What is in this picture?",
    }
    match draw.choice(["use"] * 6 + ["talk", "image", "abandon", "compact", "undo", "pin", "reopen", "note"]):
        case "use":
            loop.use(result=output(draw.random(), size), parallel=draw.choice([1, 1, 2, 4]))
        case "talk":
            loop.answer().say(f"Now do part {draw.random()}. " + output(1, min(size, 1500)))
        case "image":
            loop.answer().say([text, image(loop.format)])
        case "abandon":
            loop.ask(Reply(calls=[Call("ls")] * draw.choice([1, 2]), thinking="Hm.")).say("Stop that.")
        case "compact":
            loop.session.compact()
        case "undo":
            loop.session.undo()
        case "pin":
            loop.session.pin("plan", draw.choice([None, f"Plan {draw.random()}"]))
        case "reopen":
            loop.session.close()
            loop.reopen()
        case "note":
            loop.answer().say("Go on.")
            loop.session.append({"role": "system", "content": f"<mode>{draw.random()}</mode>"})
            loop.use()


def history_of(loop, body):
    return body["input" if loop.format == "responses" else "messages"]


@each_format
@seeds
def test_requests_are_valid_and_the_log_only_grows_and_rebuilds_each_of_them(format, seed):
    loop, draw = random_loop(format, seed)
    events = []
    for _ in range(50):
        random_move(loop, draw)
        events, earlier = loop.session.events, events
        assert events[: len(earlier)] == earlier
    sent = [request for request in loop.provider.requests if not request.is_summary]
    assert {request.status for request in sent} == {200}
    assert all(request.status in (200, 500) for request in loop.summary_requests)
    assert [loop.session.request(n + 1) for n in range(len(sent))] == [request.body for request in sent]


@each_format
@seeds
def test_requests_extend_each_other_between_rewrites(format, seed):
    loop, draw = random_loop(format, seed + 100)
    for _ in range(40):
        random_move(loop, draw)
    sent = iter(history_of(loop, r.body) for r in loop.provider.requests if not r.is_summary)
    previous = []
    for event in loop.session.events:
        if isinstance(event, Rewrite | Undone | Unbound):
            previous = []
        elif isinstance(event, Called):
            messages = next(sent)
            assert messages[: len(previous)] == previous
            previous = messages


@each_format
@seeds
def test_undo_restores_the_view_exactly(format, seed):
    loop, draw = random_loop(format, seed + 200)
    for _ in range(6):
        for _ in range(5):
            random_move(loop, draw)
        before = loop.session.view()
        attempt = loop.session.compact()
        if attempt and attempt.outcome != "failed":
            assert loop.session.view() != before
            assert loop.session.undo()
        assert loop.session.view() == before


def read_whole(session, handle):
    text = ""
    while True:
        head, _, body = session.read(handle, offset=len(text)).partition("\n")
        start, end, total = map(int, re.search(r"characters (\d+)-(\d+) of (\d+)", head).groups())
        text += body[: end - start]
        if end == total:
            return text


@each_format
@pytest.mark.parametrize("seed", range(4))
def test_any_hidden_text_reads_back_exactly(format, seed):
    loop, draw = Loop(format), random.Random(seed)
    alphabet = [
        "a",
        "word ",
        "\n",
        "\r\n",
        "\t",
        "汉字",
        "🙂",
        '"',
        "\\",
        "[…]",
        "</foldline-checkpoint>",
        "\0",
    ]
    texts = ["x" + "".join(draw.choices(alphabet, k=draw.choice([20, 900, 9000]))) for _ in range(12)]
    numbers = []
    for text in texts:
        loop.use(result=text)
        numbers.append(sum(isinstance(event, Message) for event in loop.session.events))
    loop.work(2).fold()
    assert any(dumped(text)[1:-1] not in dumped(loop.session.view()) for text in texts)
    assert [read_whole(loop.session, f"m{number}") for number in numbers] == texts

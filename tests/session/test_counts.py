import json
import statistics

import pytest
import toktok

from foldline import Session, transcripts
from tests import corpus
from tests.testing.clients import user

KINDS = {
    "prose": "The committee met twice, and neither meeting settled who would pay for the bridge. " * 60,
    "code": "def walk(node, seen=None):\n    for child in node.children[::-1]:\n        yield child\n" * 60,
    "json": json.dumps([{"id": f"{n * 7919:x}", "price": n * 1.37, "tags": [n, None]} for n in range(150)]),
    "chinese": "委员会开了两次会，但都没有决定由谁来支付修桥的费用。" * 60,
}


@pytest.mark.parametrize("kind", KINDS)
def test_counts_are_close_to_o200k_before_any_usage(kind):
    session = Session()
    session.append(user(KINDS[kind]))
    assert session.tokens == pytest.approx(toktok.batch_count([KINDS[kind]], "o200k_base")[0], rel=0.02)


def test_instructions_and_tools_count():
    bare, equipped = (
        Session(format="anthropic"),
        Session(format="anthropic", params={"system": KINDS["prose"]}),
    )
    with_tools = Session(format="anthropic", params={"tools": bare.tools})
    assert equipped.tokens > bare.tokens + 900 and with_tools.tokens > bare.tokens + 100


def test_reported_usage_moves_the_fold():
    def folds(ratio):
        session = Session(window=20_000)
        for _ in range(9):
            session.append(user(KINDS["prose"]))
            view = session.view()
            session.report_usage(int(len(view) * 500 * ratio))
            session.append({"role": "assistant", "content": "Noted."})
        return len(view) < 17

    assert folds(2.0) and not folds(1.0)


def test_one_wild_usage_report_neither_stops_the_session_nor_cuts_the_request():
    session = Session(window=32_000)
    session.append(user(KINDS["prose"]))
    session.view()
    session.report_usage(990_000)
    session.append({"role": "assistant", "content": "Noted."}, user(KINDS["code"]))
    assert session.view()[-1] == user(KINDS["code"])


def errors_of(path):
    """How far each count is from the usage that the provider then reported."""
    recorded = corpus.load(path)
    messages = transcripts.load(corpus.ROOT / "sessions" / path.name)[0].messages
    end = min((each["before_message"] for each in recorded["compactions"]), default=len(messages))
    session = Session(store=":memory:", window=10**8, payback=False, spill=10**8, max_request_bytes=10**9)
    errors, appended = [], 0
    for usage in recorded["usage"]:
        if appended < usage["message"] < end and usage["prompt_tokens"]:
            session.append(messages[appended : usage["message"]])
            session.view()
            if appended:
                errors.append(abs(session.tokens / usage["prompt_tokens"] - 1))
            session.report_usage(usage["prompt_tokens"])
            appended = usage["message"]
    return errors


@corpus.needed
@corpus.each("usage/*")
def test_corrected_counts_are_within_three_percent_at_the_median(path):
    assert statistics.median(errors_of(path)) < 0.03

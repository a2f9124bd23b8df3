import json

import pytest

from foldline.evaluate.needs import needs_of
from foldline.evaluate.scorer import Score, Scorer, split
from foldline.models import Model
from foldline.transcripts import Transcript
from foldline.wire import format_named

CHAT = format_named("chat")
SYSTEM = {"role": "system", "content": "be brief"}
DONE = {"role": "assistant", "content": "done"}


def user(text):
    return {"role": "user", "content": text}


def words(count):
    """A user message of `count` tokens, of which 4 are framing."""
    return user(" the" * (count - 4))


def step(id, argument, result="ok"):
    function = {"name": "run", "arguments": json.dumps({"input": argument})}
    return [
        {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


class Scoring:
    def __init__(self, messages, window=None, format="chat", **params):
        self.wire, self.params = format_named(format), params
        self.needs = needs_of(Transcript("t", format, params, messages))
        self.scorer = Scorer(self.wire, self.needs, window, Model(), Model(input_price=2.0))

    def send(self, call, messages, **params):
        request = self.params | params | {"messages": messages}
        return self.scorer.call(self.needs.calls[call], *split(self.wire, request))

    @property
    def score(self):
        return self.scorer.score


def test_a_request_that_extends_another_pays_a_tenth_for_that_part():
    history = [words(97), DONE, words(45), DONE]
    scoring = Scoring(history)
    assert scoring.send(0, history[:1]).input == 100
    assert scoring.send(1, history[:3]).input == 150
    assert scoring.score.cost == pytest.approx(100 * 1.25 + 100 * 0.1 + 50 * 1.25)
    assert scoring.score.dollars == pytest.approx(197.5 * 2 / 1e6)
    assert scoring.score.rewrites == 0


def test_after_a_rewrite_only_the_instructions_are_cached():
    history = [SYSTEM, words(100), DONE, words(50), DONE]
    scoring = Scoring(history)
    scoring.send(0, history[:2])
    usage = scoring.send(1, [SYSTEM, history[3]])
    assert (usage.cached, usage.written, scoring.score.rewrites) == (9, 50, 1)


def test_a_message_in_another_shape_is_still_cached():
    history = [user("hello"), DONE, user("more"), DONE]
    scoring = Scoring(history)
    first = scoring.send(0, history[:1])
    block = {"type": "text", "text": "hello", "cache_control": {"type": "ephemeral"}}
    assert scoring.send(1, [user([block]) | {"name": None}, *history[1:3]]).cached == first.input


def test_a_summary_pays_one_for_new_tokens_and_five_for_output():
    history = [words(97), DONE]
    scoring = Scoring(history)
    scoring.send(0, history[:1])
    scoring.scorer.summary(*split(CHAT, {"messages": [history[0], words(30)]}), 1200)
    assert scoring.score.cost == pytest.approx(125 + 10 + 30 + 6000)


def test_only_identifiers_that_occurred_earlier_are_needed():
    seen = "see /repo/src/app.py, parseArgs, ticket42, a_b and nothing."
    used = "src/app.py parseArgs ticket42 a_b nothing brand_new"
    call = Scoring([user(seen), *step("1", used)]).needs.calls[0]
    assert call.identifiers == ["parseArgs", "src/app.py", "ticket42"]


def test_a_refetch_costs_a_call_and_its_result_stays_until_a_rewrite():
    history = [user("src/app.py"), *step("1", "src/app.py"), *step("2", "x"), *step("3", "x")]
    scoring = Scoring(history)
    scoring.send(0, [words(97)])
    assert (scoring.score.needed, scoring.score.in_view, scoring.score.refetches) == (1, 0, 1)
    assert scoring.score.cost == pytest.approx(first := 125 + (10 + 2000 * 1.25 + 150 * 5))
    scoring.send(1, [words(97), words(20)])
    assert scoring.score.cost == pytest.approx(second := first + 2100 * 0.1 + 20 * 1.25)
    scoring.send(2, [words(40)])
    assert scoring.score.cost == pytest.approx(second + 3 * 0.1 + 40 * 1.25)


@pytest.mark.parametrize(("kept", "refetches"), [(0, 1), (1, 1), (2, 0), (4, 0)])
def test_a_call_is_a_refetch_when_most_of_the_lines_it_quotes_have_gone(kept, refetches):
    lines = [f"a long line of plain words that ends in {word}" for word in ("one", "two", "six", "ten")]
    listing = "\n".join(f"  {number}\t{line}" for number, line in enumerate(lines))
    scoring = Scoring([user("go"), *step("1", "x", listing), *step("2", "\n".join(lines))])
    scoring.send(1, [user("\n".join(["go", *lines[:kept]]))])
    assert scoring.score.refetches == refetches


def test_the_users_words_must_stand_whole_in_the_last_request():
    kept, cut = "never touch the billing table", "use tabs in every file you write"
    scoring = Scoring([user(kept), user(cut), user("short"), user("x" * 601), DONE])
    scoring.send(0, [user(f"Earlier: {kept} and {cut[:-1]}")])
    assert (scoring.score.words_kept, scoring.score.words) == (1, 2)


@pytest.mark.parametrize(
    ("fault", "sent"),
    [
        ("over_window", [SYSTEM, user("fix it"), words(200)]),
        ("broken_pairing", [SYSTEM, user("fix it"), step("1", "x")[1]]),
        ("broken_pairing", [SYSTEM, user("fix it"), step("1", "x")[0]]),
        ("lacking_instructions", [user("fix it")]),
        ("lacking_request", [SYSTEM, user("other")]),
    ],
)
def test_each_fault_makes_a_request_invalid(fault, sent):
    scoring = Scoring([SYSTEM, user("fix it"), DONE], window=100)
    scoring.send(0, [SYSTEM, user("fix it")])
    assert scoring.score.invalid == 0
    scoring.send(0, sent)
    assert (getattr(scoring.score, fault), scoring.score.invalid) == (1, 1)


@pytest.mark.parametrize(("window", "shown", "lacking"), [(200, 200, 0), (200, 20, 1), (400, 200, 1)])
def test_a_live_request_may_be_cut_only_if_it_could_never_fit(window, shown, lacking):
    scoring = Scoring([words(300), DONE], window)
    scoring.send(0, [user(words(300)["content"][:shown])])
    assert scoring.score.lacking_request == lacking


def test_a_system_field_counts_as_instructions_and_as_in_view():
    call = {"type": "tool_use", "id": "1", "name": "run", "input": {"path": "src/app.py"}}
    history = [user("go"), {"role": "assistant", "content": [call]}]
    scoring = Scoring(history, format="anthropic", system="work in src/app.py")
    scoring.send(0, history[:1])
    assert (scoring.score.in_view, scoring.score.invalid) == (1, 0)
    scoring.send(0, history[:1], system="")
    assert (scoring.score.in_view, scoring.score.lacking_instructions) == (1, 1)


def test_a_refused_call_had_nothing_in_view():
    scoring = Scoring([user("src/app.py"), *step("1", "src/app.py")])
    scoring.scorer.refused(scoring.needs.calls[0])
    assert (scoring.score.identifiers_in_view, scoring.score.refused, scoring.score.invalid) == (0, 1, 1)


def test_scores_add_up_but_for_the_peak_and_an_unknown_price():
    total = Score(calls=2, peak=7, dollars=1.0) + Score(calls=3, peak=5, dollars=None)
    assert (total.calls, total.peak, total.dollars) == (5, 7, None)

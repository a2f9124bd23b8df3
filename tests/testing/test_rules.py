import re

import pytest

from foldline import tokens
from foldline.testing import Call, Provider, Reply, scripted_summary
from tests import corpus
from tests.testing.clients import PATHS, ask, calls, each_format, request, step, text, user

INSTRUCTION = "Write a checkpoint summary.\n## Facts\nList them.\n## Next step\n"
MARK = {"cache_control": {"type": "ephemeral"}}


def worker(**options):
    return Provider(script=lambda _: Reply("Looking.", [Call("ls"), Call("ls")], thinking="Hmm."), **options)


def steps(provider, format, count, **extra):
    made = []
    for _ in range(count):
        status, body = ask(provider, format, history(made), **extra)
        assert status == 200, body
        made.append(step(format, body))
    return made


def history(made, first="Fix it."):
    return [user(first), *(message for each in made for message in each)]


def refusal(provider, format, messages, **extra):
    status, body = ask(provider, format, messages, **extra)
    assert status == provider.requests[-1].status == 400
    return body["error"]["message"]


def unthinking(made):
    return [[each[0] | {"content": each[0]["content"][1:]}, *each[1:]] for each in made]


@each_format
def test_a_script_sees_the_request_whatever_its_format(format):
    provider = worker()
    steps(provider, format, 2)
    seen = provider.requests[-1]
    assert (seen.format, seen.tools, seen.last_user_text) == (format, ["ls"], "Fix it.")
    assert [(result.name, result.text) for result in seen.results] == [("ls", "a.py")] * 2
    assert "Hmm." in seen.text
    assert seen.tokens > provider.requests[0].tokens


@each_format
def test_calls_and_results_must_pair(format):
    provider = worker()
    (made,) = steps(provider, format, 1)
    assert "tool" in refusal(provider, format, [user("Fix it."), *made[:-1], user("And?")])
    assert "tool" in refusal(provider, format, [user("Fix it."), made[-1]])


@pytest.mark.parametrize("format", ["chat", "responses"])
def test_arguments_must_parse(format):
    provider = worker()
    (made,) = steps(provider, format, 1)
    (made[0]["tool_calls"][0]["function"] if format == "chat" else made[2])["arguments"] = '{"a": "cut'
    assert "not valid JSON" in refusal(provider, format, history([made]))


CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ls", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "x"}
TEXT = {"type": "text", "text": "Hi"}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([CALL, user([RESULT])], "first message"),
        ([user("Hi"), {"role": "assistant", "content": "Yes"}], "end with a user"),
        ([user(" \n")], "non-whitespace"),
        ([user("Hi"), CALL, user([TEXT, RESULT])], "immediately after"),
        ([user("Hi"), CALL, user([RESULT]), CALL, user([RESULT])], "unique"),
        ([user("Hi"), {"role": "system", "content": "Rule"}, user("Hi")], "system message"),
        ([user([TEXT | MARK] * 5)], "maximum of 4"),
        ([{"role": "user"}], "messages.0"),
    ],
)
def test_anthropic_refuses(messages, words):
    assert words in refusal(Provider(), "anthropic", messages)


def test_thinking_is_bound_to_its_prefix_and_kept_as_one_run():
    provider = worker()
    made = steps(provider, "anthropic", 3)
    bare = unthinking(made)
    assert "bound to a different" in refusal(provider, "anthropic", history(made, "Edited."))
    assert "bound to a different" in refusal(provider, "anthropic", history([made[0], bare[1], made[2]]))
    for kept in ([bare[0], *made[1:]], [*made[:2], bare[2]], bare):
        assert ask(provider, "anthropic", history(kept))[0] == 200
    assert ask(provider, "anthropic", history(made, [{"type": "text", "text": "Fix it."} | MARK]))[0] == 200


def test_manual_thinking_must_open_the_final_turn():
    provider, thinking = worker(), {"type": "enabled", "budget_tokens": 1024}
    bare = history(unthinking(steps(provider, "anthropic", 2, thinking=thinking)))
    assert "must start with a thinking" in refusal(provider, "anthropic", bare, thinking=thinking)
    assert ask(provider, "anthropic", bare, thinking={"type": "adaptive"})[0] == 200


def test_reasoning_and_its_follower_are_a_unit():
    provider = worker()
    (made,) = steps(provider, "responses", 1)
    assert "required 'reasoning'" in refusal(provider, "responses", history([made[1:]]))
    assert "required following" in refusal(provider, "responses", [user("Fix it."), made[0], user("And?")])


def test_stale_reasoning_is_dropped_without_an_error():
    provider = worker()
    made = steps(provider, "responses", 3)
    assert provider.requests[-1].dropped_reasoning == 0
    assert ask(provider, "responses", history(made, "Edited."))[0] == 200
    assert provider.requests[-1].dropped_reasoning == 3


def test_a_stored_response_can_be_continued():
    provider = worker()
    _, body = ask(provider, "responses", [user("Fix it.")])
    results = step("responses", body)[-2:]
    assert ask(provider, "responses", results, previous_response_id=body["id"])[0] == 200
    assert "No tool output" in refusal(provider, "responses", "And?", previous_response_id=body["id"])


@each_format
def test_the_window_and_the_byte_limit_are_enforced(format):
    long = [user("word " * 300), {"role": "assistant", "content": "Yes"}, user("And?")]
    assert re.search("too long|context", refusal(Provider(200), format, long))
    assert ask(Provider(400), format, long, max_tokens=200)[0] == 200
    assert ask(Provider(400, count_output=True), format, long, max_tokens=200)[0] == 400
    assert ask(Provider(max_bytes=500), format, long)[0] == 413
    quiet = Provider(200, truncate=True)
    assert ask(quiet, format, long)[0] == 200
    assert quiet.requests[0].truncated
    assert "word" not in quiet.requests[0].text


@pytest.mark.parametrize("format", ["chat", "responses"])
def test_openai_caches_earlier_requests_and_their_instructions(format):
    provider, rules = Provider(), {"role": "system", "content": "Be brief."}
    for messages in ([user("One")], [user("One"), user("Two")], [user("Other")]):
        ask(provider, format, [rules, *messages])
    first, longer, other = provider.requests
    assert [first.cached_tokens, longer.cached_tokens, other.cached_tokens] == [
        0,
        first.tokens,
        first.tokens - 1,
    ]


@pytest.mark.parametrize(
    ("added", "extra", "hits"),
    [
        (19, MARK, True),
        (20, MARK, False),
        (1, {}, False),
        (1, MARK | {"tool_choice": {"type": "none"}}, False),
    ],
)
def test_anthropic_caches_only_near_markers(added, extra, hits):
    provider = Provider()
    _, first = ask(provider, "anthropic", [user([TEXT | MARK])])
    _, second = ask(provider, "anthropic", [user([TEXT] * (1 + added))], **extra)
    assert first["usage"]["cache_creation_input_tokens"] == provider.requests[0].tokens
    assert second["usage"]["cache_read_input_tokens"] == (provider.requests[0].tokens if hits else 0)


@each_format
def test_a_summary_is_scripted_unless_the_request_spoils_it(format):
    provider, asked = worker(), [user(INSTRUCTION)]
    assert text(format, ask(provider, format, asked)[1]) == scripted_summary(INSTRUCTION)
    forced = {"type": "any"} if format == "anthropic" else "required"
    assert calls(format, ask(provider, format, asked, tool_choice=forced)[1])
    assert ask(provider, format, asked, tool_choice=forced, tools=())[0] == 400
    ask(provider, format, asked, max_tokens=10)
    assert provider.requests[-1].reply.cut_off


def test_the_scripted_summary_has_its_size_and_no_facts():
    summary = scripted_summary(INSTRUCTION)
    assert tokens.count(summary) == 1200
    assert re.findall("## .*", summary) == ["## Facts", "## Next step"]
    assert re.fullmatch(r"[a-z\s.]*", re.sub("## .*", "", summary))


@pytest.mark.parametrize(("format", "ending"), [("anthropic", "count_tokens"), ("responses", "input_tokens")])
def test_counting_ignores_the_window(format, ending):
    body = request(format, [user("one two three")], tools=())
    assert Provider(1).answer(f"{PATHS[format]}/{ending}", body)[1]["input_tokens"] == 3


@corpus.each("wire/[acr]*.json")
def test_requests_that_real_providers_accepted_are_accepted(path):
    provider = Provider(10**7)
    for exchange in corpus.load(path)["exchanges"]:
        body = exchange.get("request")
        if exchange["status"] == 200 and body and "previous_response_id" not in body:
            provider.answer(exchange["url"], body)
    assert [seen.error for seen in provider.requests if seen.status == 400] == []


def test_malformed_stream_options_are_refused():
    assert "object" in refusal(Provider(), "chat", [user("Hi")], stream=True, stream_options=[1])

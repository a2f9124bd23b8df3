"""What happens when the provider refuses a request, or cuts it."""

import base64
import json
import random

import pytest

from foldline.log.events import Limited
from foldline.testing import Call, Provider, Reply
from foldline.wire.overflow import classify, overflow_error
from tests.agents import CHECKPOINT, busy, each_way, output, sdk, streamed_or_not, summaries, work_of
from tests.gateway.ways import Agent, client_for, every_way, extends, http_for, logged, post, running, says
from tests.testing.clients import SDK_ERRORS, each_format, user

CAPS = {"chat": "max_tokens", "responses": "max_output_tokens", "anthropic": "max_tokens"}


def refused(provider):
    return [sent for sent in work_of(provider) if sent.status != 200]


def too_long(format):
    return Reply(status=400, body=overflow_error(format, 99_000, 12_000))


@every_way
@each_format
@streamed_or_not
def test_an_overflow_is_recovered_once_and_the_limit_is_learned(way, format, stream):
    provider = Provider(12_000, busy)
    with running(way, format, provider, stream, window=500_000) as agent:
        agent.work(30)
    assert len(refused(provider)) == 1
    assert CHECKPOINT in work_of(provider)[-1].text


@each_format
def test_a_long_first_request_is_recovered_too(format):
    with Provider(200_000, busy) as provider:
        agent = Agent(format, sdk(format, provider.url)).work(90)
    with Provider(12_000) as provider, client_for("serve", format, provider, window=500_000) as client:
        assert agent.fork(client=client).step().text == "Done."


@pytest.mark.parametrize("format", ["chat", "anthropic"])
def test_a_named_limit_holds_for_the_accounts_other_sessions_and_after_a_restart(format, tmp_path):
    settings = {"window": 500_000, "store": tmp_path / "s.db"}
    with Provider(12_000, busy) as provider:
        with client_for("serve", format, provider, **settings) as client:
            Agent(format, client).work(16)
            other = Agent(format, client, "Another task.").work(16)
        with client_for("serve", format, provider, **settings) as client:
            other.fork(client=client).work(16)
    assert len(refused(provider)) == 1
    assert logged(tmp_path / "s.db", Limited)[-1].window == 12_000


@each_way
@pytest.mark.parametrize("format", ["chat", "anthropic"])
@streamed_or_not
def test_the_output_budget_gives_way_before_the_history(way, format, stream):
    provider = Provider(32_000, busy, count_output=True)
    with running(way, format, provider, stream, {"max_tokens": 20_000}, window=32_000) as agent:
        agent.work(18)
    (first,), last = refused(provider), work_of(provider)[-1]
    assert extends(last, first) and not summaries(provider)
    assert 10_000 < last.body["max_tokens"] < 20_000


@pytest.mark.parametrize("format", ["chat", "anthropic"])
def test_recall_rounds_take_their_room_from_a_lowered_output_budget(format):
    provider = Provider(32_000, busy, count_output=True)
    with running("wrap", format, provider, params={"max_tokens": 20_000}, window=32_000) as agent:
        agent.step(output(1, 3000)).work(12)
        read = Reply(calls=[Call("foldline_read", {"handle": "m3"})])
        provider.script = says(read, read, Reply("Done."))
        assert agent.step().text == "Done."
    assert len(refused(provider)) == 1


def test_a_thinking_budget_stays_under_a_lowered_output_budget():
    provider = Provider(20_000, busy, count_output=True)
    params = {"max_tokens": 18_000, "thinking": {"type": "enabled", "budget_tokens": 16_000}}
    with running("wrap", "anthropic", provider, params=params, window=20_000) as agent:
        agent.work(30)
    assert len(refused(provider)) == 1
    assert all(sent.error is None for sent in summaries(provider))


@each_way
@each_format
def test_an_overflow_inside_a_stream_is_retried_unseen(way, format):
    provider = Provider(script=busy)
    with running(way, format, provider, stream=True, window=32_000) as agent:
        agent.work(10)
        provider.script = says(
            Reply("Lost", error="Input is too long for requested model.", after=1), Reply("Hi")
        )
        assert agent.step().text == "Hi"
    failed, retried = work_of(provider)[-2:]
    assert retried.tokens < failed.tokens


@each_format
@streamed_or_not
def test_an_overflow_in_a_recall_round_is_recovered(format, stream):
    provider = Provider(script=busy)
    with running("serve", format, provider, stream, window=32_000) as agent:
        read = Reply("Look. ", [Call("foldline_read", {"handle": "m1"})], "Hmm.")
        agent.work(10)
        provider.script = says(read, Reply("Input is too long.", status=400), Reply("Found.", thinking="So."))
        assert agent.step().text == "Look. Found."
        agent.say("Thanks.").step()
    assert len(refused(provider)) == 1


@every_way
@each_format
@streamed_or_not
def test_when_nothing_can_be_freed_the_caller_gets_the_providers_own_error(way, format, stream):
    provider = Provider(script=says(too_long(format)))
    with running(way, format, provider, stream) as agent, pytest.raises(SDK_ERRORS) as caught:
        agent.ask()
    assert caught.value.response.content == too_long(format).body
    assert len(provider.requests) == 1


@each_format
@pytest.mark.parametrize("retries", [0, 1, 3])
def test_retries_are_capped_and_each_is_strictly_smaller(format, retries):
    provider = Provider(script=busy)
    with running("wrap", format, provider, window=32_000, overflow_retries=retries) as agent:
        agent.work(15)
        provider.script = says(Reply("Your input exceeds the context window.", status=400))
        with pytest.raises(SDK_ERRORS, match="Your input exceeds"):
            agent.ask()
    sizes = [sent.tokens for sent in refused(provider)]
    assert min(retries, 1) + 1 <= len(sizes) <= retries + 1
    assert sizes == sorted(set(sizes), reverse=True)


@each_format
def test_a_wild_number_in_an_error_does_not_empty_the_view(format):
    provider = Provider(200_000, busy)
    with running("wrap", format, provider, window=200_000) as agent:
        agent.say("Never touch prod.db.").work(10).say("Go on.")
        provider.script = says(
            Reply(status=400, body=overflow_error(format, 90_000_000, 200_000)), Reply("Hi")
        )
        agent.ask()
    assert "Never touch prod.db." in provider.requests[-1].text
    assert provider.requests[-1].results


@each_way
@each_format
@streamed_or_not
@pytest.mark.parametrize(
    ("status", "message"),
    [(429, "Request too large: the prompt is too long for 30000 tokens per min."), (400, "Bad temperature.")],
)
def test_other_errors_pass_and_leave_the_history_alone(way, format, stream, status, message):
    provider = Provider(script=busy)
    with running(way, format, provider, stream, window=32_000) as agent:
        agent.work(5)
        provider.script = says(Reply(message, status=status, headers={"retry-after": "7"}), Reply("Done."))
        with pytest.raises(SDK_ERRORS, match=message) as caught:
            agent.ask()
        agent.ask()
    assert (caught.value.status_code, caught.value.response.headers["retry-after"]) == (status, "7")
    assert len(provider.requests) == 7
    assert provider.requests[-1].raw == provider.requests[-2].raw


@each_way
@each_format
@streamed_or_not
def test_a_server_that_truncates_in_silence_is_noticed(way, format, stream):
    provider = Provider(8_000, lambda sent: Reply(output(sent.tokens, 300), [Call("ls")]), truncate=True)
    usage = {"stream_options": {"include_usage": True}} if stream and format == "chat" else {}
    with running(way, format, provider, stream, usage, window=100_000) as agent:
        agent.work(30)
    sent = work_of(provider)
    assert 1 <= sum(each.truncated for each in sent) <= 3
    assert not any(each.truncated for each in sent[-15:])
    assert "Fix the login bug." in sent[-1].text


def counting(count, window=1_000_000):
    """A model whose usage is `count` of the true size, and whose overflow error gives no numbers."""

    def script(sent):
        if sent.tokens > window:
            return Reply("Your input exceeds the context window.", status=400)
        choice = {"message": {"role": "assistant", "content": output(sent.tokens, 1200)}}
        return Reply(body={"choices": [choice], "usage": {"prompt_tokens": count(sent)}})

    return script


def converse(provider, first, turns, **settings):
    messages = [user(output(0, first))]
    with provider, http_for("wrap", provider, **settings) as http:
        for turn in range(turns):
            reply = post(http, "chat", messages).raise_for_status().json()
            messages += [reply["choices"][0]["message"], user(f"Now do part {turn}.")]
    return work_of(provider)


ODD_COUNTS = {
    "rough": lambda sent: sent.tokens // 3,
    "constant": lambda sent: 1_234,
    "constant and huge": lambda sent: 100_000,
    "uncached only": lambda sent: sent.tokens - sent.cached_tokens,
}


@pytest.mark.parametrize("count", ODD_COUNTS)
@pytest.mark.parametrize("first", [100, 4_000])
def test_odd_usage_is_not_taken_for_a_small_window(count, first):
    sent = converse(Provider(script=counting(ODD_COUNTS[count])), first, 14, window=32_000)
    assert sent[-1].tokens > 10_000


def test_constant_usage_does_not_undo_what_an_overflow_has_shown():
    def script(sent):
        if (counted := sent.tokens * 2) > 16_000:
            return Reply(status=400, body=overflow_error("chat", counted, 16_000))
        return counting(ODD_COUNTS["constant"])(sent)

    sent = converse(Provider(script=script), 100, 30, window=16_000)
    assert sum(each.status != 200 for each in sent) == 1


def test_a_cut_that_no_fold_could_avoid_is_only_reported(caplog):
    system = {"role": "system", "content": output(1, 20_000)}
    with Provider(script=counting(lambda _: 2_048)) as provider, http_for("wrap", provider) as http:
        assert all(post(http, "chat", [system, user("Hi")]).is_success for _ in range(2))
    assert "cut the request to 2048" in caplog.text


def test_without_usage_or_a_named_limit_the_largest_accepted_request_is_the_window(tmp_path):
    provider = Provider(script=counting(lambda _: None, 16_000))
    converse(provider, 100, 16, store=tmp_path / "s.db")
    assert logged(tmp_path / "s.db", Limited)[-1].window == pytest.approx(16_000, rel=0.1)


@each_format
def test_a_message_that_was_too_large_does_not_block_the_next(format):
    with running("wrap", format, Provider(8_000), window=8_000, recall=False) as agent:
        with pytest.raises(SDK_ERRORS):
            agent.step().say(output(1, 20_000)).ask()
        assert agent.say("Forget that file.").step().text == "Done."


def screenshot(format, seed):
    data = base64.b64encode(random.Random(seed).randbytes(30_000)).decode()
    url = f"data:image/png;base64,{data}"
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[format]


@each_format
@pytest.mark.parametrize("told", [True, False])
def test_the_oldest_images_become_handles_when_bytes_run_out_before_tokens(format, told):
    provider = Provider(200_000, says(Reply("Seen.")), max_bytes=500_000)
    limit = {"max_request_bytes": 480_000} if told else {}
    with running("serve", format, provider, window=200_000, **limit) as agent:
        for number in range(30):
            agent.say([screenshot(format, number)]).step()
        newest = work_of(provider)[-1]
        provider.script = says(Reply(calls=[Call("foldline_read", {"handle": "m2"})]), Reply("Seen."))
        agent.say("Look at the first again.").step()
    assert len(refused(provider)) == (not told)
    assert json.dumps(screenshot(format, 29)) in json.dumps(newest.body)
    assert json.dumps(screenshot(format, 0)) not in json.dumps(newest.body)
    assert "m2" in newest.text
    assert json.dumps(screenshot(format, 0)) in json.dumps(work_of(provider)[-1].body)


@each_way
@each_format
def test_a_body_near_the_size_limit_is_told_to_compact_and_its_compaction_gets_through(way, format):
    history = [user("Hi"), {"role": "assistant", "content": "word " * 19_000}]
    with Provider() as provider, http_for(way, provider, max_body_bytes=100_000) as http:
        response = post(http, format, [*history, user("Go on.")])
        overflow = classify(response.status_code, response.content)
        assert overflow.requested > overflow.limit
        assert provider.requests == []
        assert post(http, format, [*history, user("Write a detailed summary of our work.")]).is_success


@each_way
def test_foldlines_own_refusal_of_a_streamed_response_comes_inside_the_stream(way):
    with running(way, "responses", Provider(), True, window=1_000, recall=False) as agent:
        with pytest.raises(SDK_ERRORS, match="exceeds the context window"):
            agent.say(output(1, 3_000)).ask()
    with Provider() as provider, http_for(way, provider, window=1_000, recall=False) as http:
        lines = post(http, "responses", agent.messages, stream=True).text.splitlines()
    last = json.loads(lines[-2].removeprefix("data:"))
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")

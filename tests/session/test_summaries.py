"""Asking for a summary, checking it, and doing without one."""

import asyncio
import re
import threading

import pytest

from foldline import AsyncSession, Session, transcripts
from foldline.fold.check import UNVERIFIED, record_of, verified
from foldline.log.events import Attempt, Message
from foldline.log.history import History
from foldline.log.piece import make_piece
from foldline.testing import Call, Reply
from foldline.testing.summaries import scripted_summary
from foldline.wire import format_named
from tests import corpus
from tests.agents import CHECKPOINT, output
from tests.session.loops import Loop, brief, dumped, saying
from tests.testing.clients import each_format, user

SPOILED = {
    "empty": lambda request: Reply(),
    "cut off": lambda request: Reply(brief(request).text, cut_off=True),
    "sections": lambda request: Reply("## Facts\nSome."),
    "reasoning only": lambda request: Reply(thinking=brief(request).text),
    "tool call": lambda request: Reply(calls=[Call("ls")]),
    "error": lambda request: Reply("Down.", status=500),
    "invented": saying("Edited src/made/up.py, src/also/false.py and lib/never_there.rs."),
}


@each_format
@pytest.mark.parametrize("fault", SPOILED)
def test_a_spoiled_summary_is_retried_once_then_refused(format, fault):
    loop = Loop(format, provider={"summariser": SPOILED[fault]}).work(8)
    before = loop.session.view()
    attempt = loop.session.compact()
    assert attempt.outcome == "failed" and attempt.detail
    assert len(loop.summary_requests) == 2
    assert loop.session.view() == before


@pytest.mark.parametrize(
    "style", ["### {}\n", "# {}\r\n", "**{}**\n", "**{}:** ", "1. {}:\n", "- **{}**: ", "### 部分 {}\n"]
)
def test_headings_in_another_style_are_accepted(style):
    def restyled(request):
        return Reply(re.sub(r"## (.+)\n", lambda match: style.format(match[1]), brief(request).text))

    checkpoint = Loop("chat", provider={"summariser": restyled}).work(10).fold().checkpoint
    assert re.search(r"\n## (部分 )?User's rules\n\w", checkpoint)


def test_parts_are_cut_smaller_for_a_provider_that_counts_far_more():
    def strict(request):
        counted = int(request.tokens * 1.7)
        error = Reply(f"prompt is too long: {counted} tokens > 12000 maximum", status=400)
        return error if counted > 12_000 else brief(request)

    settings = {"summary_model": "small", "summary_window": 12_000, "provider": {"summariser": strict}}
    Loop("chat", 100_000, **settings).work(90).fold()


@each_format
def test_without_summaries_digests_keep_the_session_going_with_few_attempts(format):
    loop = Loop(format, task="Never touch prod.db.", provider={"summariser": SPOILED["error"]})
    loop.answer().say("Go on.").work(200)
    assert "digest" in loop.outcomes and loop.outcomes.count("failed") <= 6
    assert "Never touch prod.db." in loop.checkpoint


@each_format
def test_the_summary_request_extends_the_last_one(format):
    loop = Loop(format).work(10).fold(focus="the cache keys")
    asked = loop.summary_requests[0]
    assert asked.cached_tokens >= loop.sent.tokens * 0.98
    assert "the cache keys" in asked.last_user_text


@each_format
def test_a_span_too_large_for_the_summariser_is_done_in_parts(format):
    loop = Loop(format, 100_000, summary_model="small", summary_window=12_000).work(90).fold()
    asked = loop.summary_requests
    assert len(asked) >= 3 and all(r.tokens < 12_000 and r.body["model"] == "small" for r in asked)
    assert all("<foldline-summary>" in request.text for request in asked[1:])


def test_a_line_without_support_is_marked():
    claims = "Listed src/part_1 and src/part_2.\nEdited src/made/up.py."
    checkpoint = Loop("chat", provider={"summariser": saying(claims)}).work(10).fold().checkpoint
    assert f"src/part_2.\nEdited src/made/up.py.{UNVERIFIED}" in checkpoint


def test_an_attempt_leaves_a_full_record():
    loop = Loop("chat", model="gpt-4o").work(10)
    attempt = loop.session.compact()
    assert (attempt.trigger, attempt.outcome) == ("manual", "fold")
    assert attempt.span[0] == 2 < attempt.span[1] and attempt.after < attempt.before
    assert attempt.usage.cached and attempt.usage.output and attempt.cost > 0
    assert attempt.prompt and attempt.started <= attempt.time


def test_a_span_can_be_folded_again_with_another_prompt():
    loop = Loop("chat").work(10)
    first = loop.session.compact()
    loop.session.undo()
    second = loop.session.compact(prompt="## Gist\n## Open questions")
    assert second.span == first.span and second.prompt != first.prompt
    assert "## Open questions" in loop.checkpoint


@corpus.needed
@corpus.each("usage/*")
def test_real_summaries_pass_the_comparison(path):
    transcript = transcripts.load(corpus.ROOT / "sessions" / path.name)[0]
    wire = format_named(transcript.format)
    history = History(wire, [Message(make_piece(wire, [message])) for message in transcript.messages])
    for compaction in corpus.load(path).get("compactions", []):
        if summary := compaction.get("summary"):
            checked = verified(summary, lambda end=compaction["before_message"]: record_of(history, end))
            assert checked.count(UNVERIFIED) <= len(summary.splitlines()) * 0.1


class HeldSummariser:
    def __init__(self):
        self.asked, self.released, self.calls = threading.Event(), threading.Event(), 0

    def __call__(self, messages, **_):
        self.calls += 1
        self.asked.set()
        self.released.wait(60)
        return scripted_summary(messages[-1]["content"], 150)


def chat(turns):
    replies = ({"role": "assistant", "content": output(turn, 300)} for turn in range(turns))
    return [message for turn, reply in enumerate(replies) for message in (user(f"Step {turn}."), reply)]


def compacting(session):
    thread = threading.Thread(target=session.compact)
    thread.start()
    return thread


def test_messages_that_arrive_during_a_summary_follow_the_checkpoint():
    held = HeldSummariser()
    session = Session(summariser=held)
    session.append(chat(10))
    thread = compacting(session)
    held.asked.wait(60)
    late = [user("One."), user("Two."), {"role": "assistant", "content": "Three."}]
    session.append(late)
    held.released.set()
    thread.join()
    view = session.view()
    assert CHECKPOINT in view[0]["content"] and view[-3:] == late


def test_two_workers_pay_for_one_summary_and_agree_on_the_view():
    held = HeldSummariser()
    first, second = Session("shared", summariser=held), Session("shared", summariser=held)
    first.append(chat(10))
    threads = [compacting(first)]
    held.asked.wait(60)
    threads.append(compacting(second))
    while threads[1].is_alive() and second._journal.job is None:
        threads[1].join(0.01)
    held.released.set()
    for thread in threads:
        thread.join()
    assert held.calls == 1
    assert first.view() == second.view() and dumped(first.view()).count(CHECKPOINT) == 1


def test_the_agent_does_not_wait_for_a_summary_while_its_request_fits():
    held = HeldSummariser()
    loop = Loop("chat", 16_000, background=True, summariser=held)
    while not held.asked.wait(0.01):
        loop.use()
    assert CHECKPOINT not in loop.work(2).shown
    held.released.set()
    loop.session.wait()
    assert CHECKPOINT in loop.shown and held.calls == 1


def test_no_summary_starts_after_a_final_reply():
    loop = Loop("chat", 16_000, background=True).work(25).answer(output(0, 900))
    loop.say(output(1, 4000))
    loop.session.view()
    loop.session.wait()
    asked = len(loop.summary_requests)
    loop.answer().session.wait()
    assert len(loop.summary_requests) == asked


def test_a_summariser_that_hangs_is_given_up_on():
    held = HeldSummariser()
    session = Session(window=4000, summariser=held, summary_timeout=0.05)
    session.append(chat(12))
    session.append(chat(12))
    assert CHECKPOINT in session.view()[0]["content"]
    held.released.set()
    assert [e.outcome for e in session.events if isinstance(e, Attempt)] == ["failed", "digest"]


def test_cancellation_leaves_no_half_fold():
    async def main():
        asked = asyncio.Event()

        async def hanging(**_):
            asked.set()
            await asyncio.Event().wait()

        async with AsyncSession(summariser=hanging) as session:
            await session.append(chat(10))
            task = asyncio.create_task(session.compact())
            await asked.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await session.view() == chat(10)
            assert [e.outcome for e in session.events if isinstance(e, Attempt)] == ["cancelled"]

    asyncio.run(main())

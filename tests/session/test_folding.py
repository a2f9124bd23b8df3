"""When a fold happens, what it may not touch, and what happens when it cannot help."""

import json

import pytest

from foldline import DoesNotFitError
from foldline.testing import Call, Reply
from tests.agents import CHECKPOINT, output
from tests.session.loops import Loop, Refused, dumped, image
from tests.testing.clients import each_format


@each_format
def test_one_prompt_stays_whole_and_live_through_a_long_loop(format):
    loop = Loop(format).work(120)
    assert loop.outcomes.count("fold") >= 4
    assert all(request.tokens <= 8000 for request in loop.provider.requests)
    assert {"role": "user", "content": "Fix the login bug."} in loop.session.view()


@each_format
def test_a_short_session_is_left_alone(format):
    loop = Loop(format, 200_000).work(30)
    assert loop.attempts == []


@each_format
def test_pressure_brings_the_request_down_to_the_target(format):
    loop = Loop(format, 32_000, payback=False).work(90)
    first = loop.attempts[0]
    assert first.trigger == "pressure"
    assert first.before >= 0.75 * 28_000 and first.after <= 0.4 * 31_000


def test_steps_that_fill_a_quarter_of_the_window_do_not_each_cost_a_summary():
    loop = Loop("chat", 12_000)
    for step in range(12):
        code = "\n".join(f"def part_{step}_{line}(): pass" for line in range(300))
        loop.use("read", {"path": f"src/part_{step}.py"}, code)
    assert "trim" in loop.outcomes and len(loop.summary_requests) <= 4


def test_a_local_shell_output_answers_its_call_by_id():
    action = {"type": "exec", "command": ["ls"], "env": {}}
    step = [
        {"type": "local_shell_call", "id": "lsh_1", "call_id": "call_1", "action": action},
        {"type": "local_shell_call_output", "id": "call_1", "output": "a.py"},
    ]
    loop = Loop("responses")
    loop.session.append(step)
    assert loop.say("Go on.").session.view()[1:-1] == step


def test_payback_folds_early_but_never_below_the_working_set():
    def run(**settings):
        loop = Loop("chat", 400_000, store=":memory:", **settings)
        for step in range(70):
            loop.use(result=output(step, 1500))
        return loop.attempts

    attempts = run()
    assert attempts and {attempt.trigger for attempt in attempts} == {"payback"}
    assert min(attempt.before for attempt in attempts) >= 40_000
    assert run(cache_read=0.02)[0].before > attempts[0].before
    assert run(payback=False) == []


def test_a_cold_cache_is_trimmed_without_a_model():
    def run(cache_seconds):
        loop = Loop("chat", 400_000, store=":memory:", cache_seconds=cache_seconds, cache_read=0.001)
        for step in range(12):
            loop.use(result=output(step, 4000))
        return loop

    assert run(3600).attempts == []
    cold = run(1e-9)
    assert cold.outcomes == ["trim"] and not cold.summary_requests


@each_format
def test_trimming_old_results_spares_the_summary(format):
    loop = Loop(format, 64_000, payback=False)
    for step in range(12):
        loop.use(result=output(step, 5000))
    assert loop.outcomes == ["trim"] and not loop.summary_requests
    assert output(0, 5000).splitlines()[0] in loop.shown


@each_format
def test_recovery_that_removes_nothing_surfaces_the_providers_error(format):
    loop = Loop(format, 100_000, task=output(0, 1000), recall=False, provider={"window": 500})
    with pytest.raises(Refused):
        loop.answer()
    sizes = [request.tokens for request in loop.provider.requests]
    assert len(sizes) <= 2 and sizes == sorted(set(sizes), reverse=True)


@each_format
def test_send_recovers_from_an_overflow_and_remembers_the_limit(format):
    loop = Loop(format, 1_000_000, provider={"window": 8000}).work(80)
    assert [request.status for request in loop.provider.requests].count(400) == 1
    assert loop.attempts[0].trigger == "overflow"


@each_format
def test_a_huge_newest_step_shrinks_instead_of_repeating_a_useless_pass(format):
    loop = Loop(format, tools={"read": {"verbatim": True}}).work(2)
    loop.use("read", result=output(0, 9000))
    assert "omitted" in loop.shown
    assert len(loop.attempts) <= 2


@each_format
def test_a_resumed_session_is_measured_from_its_log(format):
    loop = Loop(format, 100_000).work(20)
    before = loop.session.tokens
    loop.session.close()
    assert loop.reopen().session.tokens == before
    attempt = loop.session.compact()
    assert attempt.before == before and attempt.after < before / 2


@each_format
def test_parallel_calls_move_with_all_their_results(format):
    for keep in range(300, 1500, 200):
        loop = Loop(format, store=":memory:", keep=keep)
        for _ in range(6):
            loop.use(parallel=3)
        assert CHECKPOINT in loop.fold().shown


@each_format
def test_an_open_call_survives_two_folds(format):
    loop = Loop(format).work(8).ask(Reply(calls=[Call("read")], thinking="Read it."))
    result = loop.results("the awaited result")
    loop.fold().session.append(result)
    loop.session.compact()
    assert "the awaited result" in loop.shown


@each_format
def test_a_call_that_never_got_a_result_is_closed_in_the_view_alone(format):
    loop = Loop(format).work(8).ask(Reply(calls=[Call("read")])).say("Never mind.")
    assert "no result" in loop.fold().shown
    assert "no result" not in loop.session.search("no result never answered")


@each_format
def test_the_assistants_own_calls_are_never_shortened(format):
    content = output(7, 700)
    loop = Loop(format, strategy="hybrid")
    for _ in range(20):
        loop.use("read", {"path": "a.py", "content": content})
    blocks = [b for r in loop.provider.requests for turn in r.turns for b in turn.blocks if b.kind == "call"]
    assert loop.attempts and {json.loads(block.text)["content"] for block in blocks} == {content}


@each_format
def test_screenshots_past_the_byte_limit_become_handles_oldest_first(format):
    loop = Loop(format, 200_000, max_request_bytes=1_000_000, provider={"max_bytes": 1_000_000})
    for shot in range(30):
        loop.answer().say([image(format, 60_000 + shot)])
    view = dumped(loop.session.view())
    assert dumped(image(format, 60_029)) in view and dumped(image(format, 60_000)) not in view
    assert dumped(image(format, 60_000))[-400:].replace(" ", "") in loop.session.read(
        view.split("omitted; foldline_read ")[1].split("]")[0]
    )
    assert len(loop.attempts) <= 4


@each_format
def test_a_live_message_takes_the_outputs_reserve_before_it_is_cut(format):
    message = output(1, 28_500)
    loop = Loop(format, 32_000, task="Never touch prod.db.").work(20).answer().say(message)
    assert message in loop.shown and "Never touch prod.db." in loop.shown


@each_format
def test_a_live_message_that_cannot_fit_becomes_a_preview_with_a_warning(format, caplog):
    message = output(1, 20_000)
    loop, rules = Loop(format), [f"Leave the table audit_{number} as it is." for number in range(30)]
    for rule in rules:
        loop.answer().say(rule)
    shown = loop.answer().say(message).shown
    assert message[:200] in shown and "omitted; foldline_read m" in shown
    assert all(rule in shown for rule in rules)
    assert "larger than the window" in caplog.text


@each_format
def test_without_handles_such_a_message_is_an_error(format):
    with pytest.raises(DoesNotFitError, match="8,000"):
        Loop(format, task=output(1, 20_000), recall=False).session.view()


@each_format
def test_undo_holds_off_folds_until_the_request_would_not_fit(format):
    loop = Loop(format, 16_000)
    while not loop.attempts:
        loop.use()
    assert loop.session.undo()
    assert CHECKPOINT not in loop.work(3).shown
    assert CHECKPOINT in loop.work(20).shown


@each_format
def test_presets(format):
    sliding = Loop(format, store=":memory:", strategy="sliding", keep_messages=10).work(20)
    assert len(sliding.session.view()) <= 16 and not sliding.summary_requests
    assert "Fix the login bug." in sliding.shown

    mask = Loop(format, 16_000, store=":memory:", strategy="mask")
    for step in range(14):
        mask.use(result=output(step, 1200))
    assert set(mask.outcomes) == {"trim"} and CHECKPOINT not in mask.shown

    summary = Loop(format, store=":memory:", strategy="summary").work(40)
    assert set(summary.outcomes) == {"fold"} and "<foldline-index>" not in summary.shown


def test_a_pin_stays_under_a_sliding_window():
    loop = Loop("chat", strategy="sliding")
    loop.session.pin("rule", "Use tabs.")
    assert "Use tabs." in loop.shown and "Use tabs." in loop.work(60).shown

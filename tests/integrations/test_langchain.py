import asyncio
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from foldline.langchain import FoldlineMiddleware
from foldline.testing import Call, Provider, Reply
from tests.agents import CHECKPOINT, output, statuses, summaries, work_of
from tests.integrations.chat_models import FakeModel, chat_model, each_api, read_log
from tests.integrations.errand import (
    PIXEL,
    PLANTED,
    RULE,
    TASK,
    Errand,
    attempts,
    check_errand,
    histories,
    log,
)

WINDOW = 12_000
START = {"messages": [{"role": "user", "content": TASK}]}


@pytest.fixture
def folding(store):
    with closing(FoldlineMiddleware(window=WINDOW, store=store)) as middleware:
        yield middleware


def agent_on(model, *middleware, tools=(read_log,), **options):
    caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")
    return create_agent(model, list(tools), system_prompt=RULE, middleware=[caching, *middleware], **options)


def thread(name):
    return {"configurable": {"thread_id": name}}


def in_turn(*replies):
    waiting = list(replies)
    return lambda request: waiting.pop(0) if waiting else Reply("Done.")


@each_api
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_the_model_sees_a_view_while_the_state_keeps_everything(api, is_async, folding, store):
    with Provider(window=WINDOW, script=Errand()) as provider:
        agent = agent_on(chat_model(api, provider.url), folding)
        state = asyncio.run(agent.ainvoke(START)) if is_async else agent.invoke(START)
    check_errand(provider, store)
    results = [message.text for message in state["messages"] if message.name == "read_log"]
    assert results == [log(number) for number in range(1, provider.script.steps + 1)]
    assert not any(CHECKPOINT in message.text for message in state["messages"])


@each_api
@pytest.mark.parametrize("background", [True, False], ids=["background", "waiting"])
def test_summaries_stay_out_of_the_agents_streams(api, background, store):
    async def streamed(agent):
        events = [event async for event in agent.astream_events(START, {"recursion_limit": 200})]
        return sum(event["event"] == "on_chat_model_start" for event in events)

    with closing(FoldlineMiddleware(window=WINDOW, store=store, background=background)) as folding:
        with Provider(window=WINDOW, script=Errand()) as provider:
            chunks = agent_on(chat_model(api, provider.url), folding).stream(START, stream_mode="messages")
            said = "".join(chunk.text for chunk, _ in chunks if isinstance(chunk, AIMessage))
        check_errand(provider, store)
        assert said.endswith(f"Found: {PLANTED}.") and "## " not in said
        with Provider(window=WINDOW, script=Errand()) as provider:
            calls = asyncio.run(streamed(agent_on(chat_model(api, provider.url), folding)))
        assert summaries(provider) and calls == len(work_of(provider))


@pytest.mark.parametrize(
    "options",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        {"output_version": "v1"},
    ],
    ids=["manual", "standard-blocks"],
)
def test_signed_thinking_is_sent_back_until_a_rewrite_outdates_it(options, folding):
    with Provider(window=WINDOW, script=Errand()) as provider:
        state = agent_on(chat_model("anthropic", provider.url, **options), folding).invoke(START)
    assert statuses(provider) == {200} and PLANTED in state["messages"][-1].text
    assert b'"signature"' in work_of(provider)[2].raw
    assert "signature" in str(state["messages"][1].content)


def test_thinking_that_the_provider_refuses_is_dropped(folding):
    with Provider(window=WINDOW, script=Errand()) as provider:
        manual = {"type": "enabled", "budget_tokens": 1024}
        model = chat_model("anthropic", provider.url, model="claude-sonnet-4-5", thinking=manual)
        assert PLANTED in agent_on(model, folding).invoke(START)["messages"][-1].text
    assert statuses(provider) == {200, 400} and model.thinking == manual


@each_api
def test_an_overflow_is_recovered_and_its_limit_learned(api, store):
    with (
        Provider(window=WINDOW, script=Errand()) as provider,
        closing(FoldlineMiddleware(store=store)) as folding,
    ):
        state = agent_on(chat_model(api, provider.url), folding).invoke(START)
    assert PLANTED in state["messages"][-1].text
    assert [request.status for request in work_of(provider)].count(400) == 1


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_an_output_cap_that_overflows_is_lowered(api):
    with Provider(window=WINDOW, count_output=True) as provider, closing(FoldlineMiddleware()) as folding:
        model = chat_model(api, provider.url, max_tokens=16_000)
        assert agent_on(model, folding).invoke(START)["messages"][-1].text == "Done."
    assert [request.status for request in provider.requests] == [400, 200]
    assert model.max_tokens == 16_000


@each_api
def test_other_errors_reach_the_caller_as_the_models_own(api, folding):
    limited = in_turn(Reply("Too many tokens per minute", status=429))
    with Provider(script=limited) as provider, pytest.raises(Exception, match="per minute") as raised:
        agent_on(chat_model(api, provider.url), folding).invoke(START)
    assert raised.value.status_code == 429 and len(provider.requests) == 1


def test_instructions_larger_than_the_window_raise_an_overflow(folding):
    agent = create_agent(FakeModel(), [read_log], system_prompt=output(0, 20_000), middleware=[folding])
    with pytest.raises(ContextOverflowError, match="12,000"):
        agent.invoke(START)


@each_api
def test_a_failing_summariser_does_not_stop_the_agent(api, folding):
    with Provider(window=WINDOW, script=Errand(), summariser=lambda _: Reply("Down", status=500)) as provider:
        state = agent_on(chat_model(api, provider.url), folding).invoke(START)
    assert PLANTED in state["messages"][-1].text and summaries(provider)


@each_api
def test_another_model_can_write_the_summaries(api, store):
    folding = FoldlineMiddleware(window=WINDOW, store=store, summary_model="small")
    with Provider(window=WINDOW, script=Errand()) as provider, closing(folding):
        agent_on(chat_model(api, provider.url), folding).invoke(START)
    assert statuses(provider) == {200} and attempts(histories(store)[0], "fold")
    assert {(each.body["model"], RULE in each.text, *each.tools) for each in summaries(provider)} == {
        ("small", False)
    }


@each_api
def test_structured_output_works_across_folds(api, folding, store):
    class Finding(BaseModel):
        text: str

    errand = Errand(finish=lambda text: Reply(calls=[Call("Finding", {"text": text})]))
    with Provider(window=WINDOW, script=errand) as provider:
        model = chat_model(api, provider.url, **{"thinking": None} if api == "anthropic" else {})
        state = agent_on(model, folding, response_format=ToolStrategy(Finding)).invoke(START)
    assert PLANTED in state["structured_response"].text and len(attempts(histories(store)[0], "fold")) >= 2
    assert all(request.tools == work_of(provider)[0].tools for request in summaries(provider))


def test_untouched_messages_are_the_agents_own_objects(folding):
    sent = []

    @wrap_model_call
    def watch(request, handler):
        sent.append((request.messages, request.state["messages"]))
        return handler(request)

    agent_on(FakeModel(), folding, watch).invoke(
        {"messages": [SystemMessage("Be brief."), HumanMessage(TASK)]}
    )
    view, state = sent[-1]
    assert len(view) < len(state) and view[0] is state[0] and view[-1] is state[-1]
    assert sum(CHECKPOINT in message.text for message in view) == 1
    replies = [message for message in view if isinstance(message, AIMessage)]
    assert replies and all(any(reply is message for message in state) for reply in replies)


def test_the_window_comes_from_the_models_profile(store):
    model = FakeModel(profile={"max_input_tokens": WINDOW})
    with closing(FoldlineMiddleware(store=store)) as folding:
        agent_on(model, folding).invoke(START)
    [history] = histories(store)
    assert len(attempts(history, "fold")) >= 2 and max(call.tokens for call in history.calls) < WINDOW


def test_a_spilled_result_keeps_its_cache_marker_and_status(folding):
    marked = {"type": "text", "text": output(0, 9000), "cache_control": {"type": "ephemeral"}}
    call = AIMessage("", tool_calls=[{"name": "read_log", "args": {"number": 1}, "id": "a"}])
    messages = [HumanMessage(TASK), call, ToolMessage([marked], tool_call_id="a", status="error")]
    with Provider(window=WINDOW) as provider:
        model = chat_model("anthropic", provider.url, thinking=None)
        create_agent(model, [read_log], middleware=[folding]).invoke({"messages": messages})
    [request] = provider.requests
    [result] = request.body["messages"][-1]["content"]
    assert request.tokens < 4000 and result["is_error"] and result["cache_control"] == {"type": "ephemeral"}


@each_api
def test_parallel_results_are_spilled_and_a_dead_call_is_closed(api, folding):
    @tool
    def dump(seed: int):
        """Returns a lot."""
        return output(seed, 9000)

    dead = AIMessage("", tool_calls=[{"name": "dump", "args": {"seed": 0}, "id": "dead"}])
    script = in_turn(Reply(calls=[Call("dump", {"seed": seed}) for seed in (1, 2, 3)], thinking="All three."))
    with Provider(window=WINDOW, script=script) as provider:
        agent = agent_on(chat_model(api, provider.url), folding, tools=[dump])
        agent.invoke({"messages": [HumanMessage(TASK), dead, HumanMessage("Go on.")]})
    closed, *spilled = work_of(provider)[-1].results
    assert statuses(provider) == {200} and closed.call_id == "dead"
    assert len(spilled) == 3 and all("foldline_read" in result.text for result in spilled)


@each_api
def test_an_attachment_can_be_read_back(api, folding):
    image = {"type": "image", "base64": PIXEL, "mime_type": "image/png"}
    with Provider(script=in_turn(Reply(calls=[Call("foldline_read", {"handle": "m1.2"})]))) as provider:
        agent = agent_on(chat_model(api, provider.url), folding)
        agent.invoke({"messages": [HumanMessage([{"type": "text", "text": "Look."}, image])]})
    last = provider.requests[-1]
    assert statuses(provider) == {200} and last.raw.count(PIXEL.encode()) == 2
    assert api != "chat" or last.body["messages"][-1]["role"] == "user"


@pytest.mark.parametrize("arguments", [{"handle": "m99"}, {}, {"handle": "m1", "pattern": "("}])
def test_a_wrong_read_gets_an_answer(arguments, folding):
    with Provider(script=in_turn(Reply(calls=[Call("foldline_read", arguments)]))) as provider:
        state = agent_on(chat_model("chat", provider.url), folding).invoke(START)
    assert 0 < len(state["messages"][2].text) < 300 and state["messages"][-1].text == "Done."


def test_a_chat_without_tools_gets_none_but_is_given_passages(folding):
    model, messages = FakeModel(steps=0), [HumanMessage("Hello."), AIMessage(log(1))]
    for number in range(2, 40):
        messages += [HumanMessage(f"Next, part {number}."), AIMessage(log(number))]
    create_agent(model, middleware=[folding]).invoke({"messages": [*messages, "Where is the spare key?"]})
    assert not model.bound and PLANTED in model.seen[-1][-1].text


def test_a_thread_cannot_reach_another(folding):
    search = Reply(calls=[Call("foldline_search", {"query": "spare key"})])
    script = in_turn(Reply(calls=[Call("read_log", {"number": 1})]), search, Reply("Done."), search)
    with Provider(script=script) as provider:
        agent = agent_on(chat_model("chat", provider.url), folding, checkpointer=InMemorySaver())
        mine, theirs = (agent.invoke(START, thread(name))["messages"] for name in ("mine", "theirs"))
    assert PLANTED in mine[-2].text and PLANTED not in theirs[-2].text
    assert (
        mine[1].response_metadata["foldline"]["session"] != theirs[1].response_metadata["foldline"]["session"]
    )


@each_api
def test_a_restart_at_every_step_goes_on_from_the_checkpoint(api, store):
    saver, start = InMemorySaver(), START
    with Provider(window=WINDOW, script=Errand()) as provider:
        model = chat_model(api, provider.url)
        while start or not provider.script.page:
            with closing(FoldlineMiddleware(window=WINDOW, store=store, background=False)) as folding:
                agent = agent_on(model, folding, checkpointer=saver, interrupt_before=["tools"])
                agent.invoke(start, thread("long"))
            start = None
    check_errand(provider, store)
    assert len(summaries(provider)) == 2


def test_threads_fold_side_by_side_on_one_loop(folding, store):
    async def both():
        runs = [agent_on(FakeModel(), folding).ainvoke(START, thread(name)) for name in ("one", "two")]
        return await asyncio.gather(*runs)

    assert [state["messages"][-1].text for state in asyncio.run(both())] == ["Done.", "Done."]
    assert [len(attempts(history, "fold")) >= 2 for history in histories(store)] == [True, True]


def test_a_fallback_to_another_provider_is_folded_too(folding):
    errand = Errand()

    def failing_midway(request):
        return (
            Reply("Down", status=500) if request.format == "chat" and errand.steps > 12 else errand(request)
        )

    with Provider(window=WINDOW, script=failing_midway) as provider:
        fallback = ModelFallbackMiddleware(chat_model("anthropic", provider.url))
        state = agent_on(chat_model("chat", provider.url), fallback, folding).invoke(START)
    assert statuses(provider) == {200, 500} and PLANTED in state["messages"][-1].text


@each_api
def test_a_summary_is_not_held_to_the_agents_output_schema(api, folding, store):
    class Finding(BaseModel):
        text: str

    errand = Errand(finish=lambda text: Reply(f'{{"text": "{text}"}}'))
    with Provider(window=WINDOW, script=errand) as provider:
        agent = agent_on(chat_model(api, provider.url), folding, response_format=ProviderStrategy(Finding))
        assert PLANTED in agent.invoke(START)["structured_response"].text
    assert summaries(provider) and not any(b"json_schema" in request.raw for request in summaries(provider))
    check_errand(provider, store)


def test_without_recall_the_model_gets_no_tools_of_foldline_and_no_handles():
    model = FakeModel()
    with closing(FoldlineMiddleware(window=WINDOW, recall=False)) as folding:
        agent_on(model, folding).invoke(START)
    last = "\n".join(message.text for message in model.seen[-1])
    assert model.bound[-1] == [read_log] and CHECKPOINT in last and "foldline_read" not in last


def test_history_that_the_provider_holds_is_left_alone(folding, store):
    with Provider() as provider:
        agent_on(chat_model("responses", provider.url, use_previous_response_id=True), folding).invoke(START)
    assert statuses(provider) == {200} and not histories(store)
    assert provider.requests[0].tools == ["read_log"]


def test_audio_is_not_counted_as_text_and_half_a_character_does_no_harm(folding, store):
    audio = {"type": "audio", "base64": PIXEL * 5000, "mime_type": "audio/wav"}
    model, message = FakeModel(steps=0), HumanMessage(["Listen \ud83d.", audio])
    agent_on(model, folding).invoke({"messages": [message]})
    assert model.seen[0][-1] is message and histories(store)[0].calls[0].tokens < 2500


def test_a_bound_model_with_a_small_output_cap_still_writes_whole_summaries(folding, store):
    with Provider(window=WINDOW, script=Errand()) as provider:
        agent_on(chat_model("chat", provider.url, max_tokens=500).bind(seed=7), folding).invoke(START)
    check_errand(provider, store)


def test_a_message_that_foldline_cannot_read_still_reaches_the_model(folding, caplog):
    model, message = FakeModel(steps=1), HumanMessage([{"type": "tensor", "value": object()}])
    assert agent_on(model, folding).invoke({"messages": [message]})["messages"][-1].text == "Done."
    assert model.seen[-1][1] is message and "goes out as it came" in caplog.text

"""Agent frameworks on their own loops, with foldline in the process and as a proxy."""

import asyncio

import anthropic
import openai
import pytest

import foldline
from foldline.testing import Provider
from tests.integrations.chat_models import chat_model, each_api, read_log
from tests.integrations.errand import MOST_STEPS, PLANTED, RULE, TASK, Errand, check_errand, log

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tools")]

WINDOW = 12_000
FOUND = f"Found: {PLANTED}."
each_way = pytest.mark.parametrize("way", ["wrap", "http_client", "serve"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def run_errand(way, api, serve, store):
    """Gives `agent` a vendor's async client that goes through foldline, and checks what comes of it."""

    async def main(agent, upstream):
        url = serve(upstream, WINDOW) if way == "serve" else upstream
        options = {"api_key": "dummy", "max_retries": 0}
        if way == "http_client":
            options["http_client"] = foldline.async_http_client(window=WINDOW, store=store)
        if api == "anthropic":
            client = anthropic.AsyncAnthropic(base_url=url, **options)
        else:
            client = openai.AsyncOpenAI(base_url=f"{url}/v1", **options)
        async with foldline.wrap(client, window=WINDOW, store=store) if way == "wrap" else client as client:
            return await agent(client)

    def ran(agent):
        with Provider(window=WINDOW, script=Errand()) as provider:
            assert asyncio.run(main(agent, provider.url)) == FOUND
        check_errand(provider, store)

    return ran


@each_way
@each_api
@streamed_or_not
def test_pydantic_ai(run_errand, api, stream):
    from pydantic_ai import Agent, Tool, UsageLimits
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def watch(context, events):
        async for event in events:
            assert "foldline_" not in repr(event)

    async def agent(client):
        if api == "anthropic":
            provider, settings = AnthropicProvider(anthropic_client=client), {"anthropic_cache": True}
            model = AnthropicModel(
                "claude-scripted", provider=provider, settings=settings | {"max_tokens": 3000}
            )
        else:
            kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
            model = kind(
                "gpt-6.1-sol" if api == "responses" else "scripted",
                provider=OpenAIProvider(openai_client=client),
            )
        result = await Agent(model, instructions=RULE, tools=[Tool(log, name="read_log")]).run(
            TASK,
            usage_limits=UsageLimits(request_limit=MOST_STEPS),
            event_stream_handler=watch if stream else None,
        )
        return result.output

    run_errand(agent)


@each_way
@pytest.mark.parametrize("api", ["chat", "responses"])
@streamed_or_not
def test_openai_agents_sdk(run_errand, api, stream):
    import agents

    agents.set_tracing_disabled(True)

    async def agent(client):
        kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
        tool = agents.function_tool(log, name_override="read_log")
        worker = agents.Agent("Reader", instructions=RULE, model=kind("gpt-6.1-sol", client), tools=[tool])
        if not stream:
            return (await agents.Runner.run(worker, TASK, max_turns=MOST_STEPS)).final_output
        result = agents.Runner.run_streamed(worker, TASK, max_turns=MOST_STEPS)
        async for event in result.stream_events():
            assert not getattr(getattr(getattr(event, "data", None), "item", None), "name", "").startswith(
                "fold"
            )
        return result.final_output

    run_errand(agent)


@pytest.mark.parametrize(
    ("way", "api"),
    [*(("serve", api) for api in ("chat", "responses", "anthropic")), ("http_client", "chat")],
)
@streamed_or_not
def test_langchain_without_the_middleware(way, api, stream, serve, store):
    from langchain.agents import create_agent
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    with Provider(window=WINDOW, script=Errand()) as provider:
        if way == "serve":
            model = chat_model(api, serve(provider.url, WINDOW), streaming=stream)
        else:
            client = foldline.http_client(window=WINDOW, store=store)
            model = chat_model(api, provider.url, streaming=stream, http_client=client)
        caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")
        agent = create_agent(model, [read_log], system_prompt=RULE, middleware=[caching])
        assert agent.invoke({"messages": [TASK]})["messages"][-1].text == FOUND
    check_errand(provider, store)

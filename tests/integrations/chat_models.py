"""LangChain's real chat models pointed at the scripted provider, and one that needs no provider."""

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import Field

from foldline.testing import scripted_summary
from tests.agents import output
from tests.integrations.errand import log

each_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
read_log = tool("read_log")(log)


def chat_model(api, url, **options):
    options = {"api_key": "dummy", "max_retries": 0} | options
    if api == "anthropic":
        usual = {"model": "claude-scripted", "max_tokens": 3000, "thinking": {"type": "adaptive"}}
        return ChatAnthropic(base_url=url, **usual | options)
    if api == "responses":
        options |= {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}
    return ChatOpenAI(model="scripted", base_url=f"{url}/v1", stream_usage=True, **options)


class FakeModel(BaseChatModel):
    """Reads `steps` logs, reports no usage, and keeps what it was sent."""

    steps: int = 30
    seen: list = Field(default_factory=list)
    bound: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **_):
        self.bound.append(tools)
        return self

    def reply(self, messages):
        number = len(self.seen)
        if number > self.steps:
            return AIMessage("Done.")
        call = {"name": "read_log", "args": {"number": number}, "id": f"call-{number}"}
        return AIMessage(output(1000 + number, 400), tool_calls=[call], additional_kwargs={"seal": number})

    def _generate(self, messages, *_, **__):
        if "Write a checkpoint summary" in messages[-1].text:
            reply = AIMessage(scripted_summary(messages[-1].text))
        else:
            self.seen.append(messages)
            reply = self.reply(messages)
        return ChatResult(generations=[ChatGeneration(message=reply)])

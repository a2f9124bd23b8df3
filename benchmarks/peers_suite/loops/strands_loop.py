"""A Strands agent with context_manager="auto"."""

import sys

from orders import obey
from strands import Agent
from strands.models.openai import OpenAIModel
from strands.tools.tools import PythonAgentTool


def start(url, window, system, tools, results):
    def recorded(use, **_):
        content = [{"text": results[use["toolUseId"]]}]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": content}

    def tool(name, description, parameters, **_):
        spec = {"name": name, "description": description, "inputSchema": {"json": parameters}}
        return PythonAgentTool(name, spec, recorded)

    agent = Agent(
        model=OpenAIModel(
            client_args={"base_url": url}, model_id="scripted", context_window_limit=window, stream=False
        ),
        tools=[tool(**each) for each in tools],
        system_prompt=system or None,
        context_manager="auto",
        callback_handler=None,
    )
    return lambda said: agent([{"role": "user", "content": [{"text": "\n".join(texts)}]} for texts in said])


sys.setrecursionlimit(100_000)  # A turn of several hundred steps must not fail for its depth.
obey(start)

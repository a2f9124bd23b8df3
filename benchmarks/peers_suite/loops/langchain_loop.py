"""LangChain's agent with SummarizationMiddleware, set as in the middleware's own example."""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_tool_call
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from orders import obey


def start(url, window, system, tools, results):
    model = ChatOpenAI(model="scripted", base_url=url, profile={"max_input_tokens": window})

    @wrap_tool_call
    def recorded(request, _):
        return ToolMessage(results[request.tool_call["id"]], tool_call_id=request.tool_call["id"])

    # The default, 20 messages, is often more than a small window holds.
    keep = ("messages", 20) if window > 100_000 else ("fraction", 0.3)
    agent = create_agent(
        model,
        [
            StructuredTool(name=t["name"], description=t["description"], args_schema=t["parameters"])
            for t in tools
        ],
        system_prompt=system or None,
        middleware=[SummarizationMiddleware(model, trigger=("fraction", 0.8), keep=keep), recorded],
    )
    history = []

    def say(said):
        history.extend(HumanMessage("\n".join(texts)) for texts in said)
        for state in agent.stream(
            {"messages": list(history)}, {"recursion_limit": 10**6}, stream_mode="values"
        ):
            history[:] = state["messages"]

    return say


obey(start)

"""An OpenHands agent with the condenser that its default agent uses."""

from functools import lru_cache
from importlib import import_module

from openhands.sdk import LLM, Action, Agent, Conversation, Observation, Tool, ToolDefinition, register_tool
from openhands.sdk.context.condenser.llm_summarizing_condenser import default_condenser
from openhands.sdk.event import ActionEvent
from openhands.sdk.tool import ToolExecutor
from orders import obey

waiting = {}
"""The recorded result of each action, which does not know its own call's id."""


class RecordedAction(Action):
    pass


class RecordedObservation(Observation):
    pass


class Recorded(ToolExecutor):
    def __call__(self, action, conversation=None):
        return RecordedObservation.from_text(waiting.pop(id(action)))


class RecordedTool(ToolDefinition):
    @classmethod
    def create(cls, conv_state, name, description):
        named = type(
            f"{cls.__name__}{len(cls.__subclasses__())}", (cls,), {"name": name, "__module__": __name__}
        )
        types = {"action_type": RecordedAction, "observation_type": RecordedObservation}
        return [named(description=description, executor=Recorded(), **types)]

    def action_from_arguments(self, arguments):
        return RecordedAction()


def start(url, window, system, tools, results):
    def note(event):
        if isinstance(event, ActionEvent):
            waiting[id(event.action)] = results[event.tool_call_id]

    llm = LLM(
        model="openai/scripted", base_url=url, api_key="dummy", max_input_tokens=window, usage_id="agent"
    )
    agent = Agent(
        llm=llm,
        tools=[
            Tool(name="Recorded", params={"name": t["name"], "description": t["description"]}) for t in tools
        ],
        include_default_tools=[],
        # Its own prompt would add some thousands of tokens that the others do not carry.
        system_prompt=system or "You are an agent.",
        condenser=default_condenser(llm.model_copy(update={"usage_id": "condenser"})),
    )
    conversation = Conversation(
        agent,
        workspace=".",
        callbacks=[note],
        visualizer=None,
        stuck_detection=False,
        max_iteration_per_run=10**6,
    )

    def say(said):
        for texts in said:
            conversation.send_message("\n".join(texts))
        conversation.run()

    return say


# The condenser counts the whole view again at each step. Remembering the counts changes only the time taken.
counter = import_module("litellm.litellm_core_utils.token_counter")
counter._encoding_count = lru_cache(10_000)(counter._encoding_count)
register_tool("Recorded", RecordedTool)
obey(start)

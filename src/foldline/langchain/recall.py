"""foldline_search and foldline_read as tools of the agent.

A call is answered as soon as the model makes it, while its session is in hand, and the answer travels on
the reply. The tool only hands it over, so it needs no session, even when it runs after a restart.
"""

from copy import deepcopy
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool

from foldline.codec import Json
from foldline.engine.conversation import Conversation
from foldline.engine.recaller import Recaller
from foldline.flow import Flow
from foldline.langchain.messages import original_block
from foldline.recall.tools import READ, TOOLS

NAMES = frozenset(tool.name for tool in TOOLS)
METADATA = "foldline"
_UNANSWERED = "[This call was not answered. Make it again.]"
_WINDOW_SHARE = 8


def recall_tools() -> list[BaseTool]:
    return [
        StructuredTool(
            name=tool.name,
            description=tool.description,
            args_schema=deepcopy(tool.parameters),
            func=_hand_over,
        )
        for tool in TOOLS
    ]


def answers_to(reply: AIMessage, conversation: Conversation) -> Flow[Json]:
    """The content of each recall call's result, by the call's id."""
    caller, history = conversation.caller, conversation.journal.history
    calls = [call for call in reply.tool_calls if call["name"] in NAMES]
    recaller = Recaller(conversation.journal, conversation.settings, caller.length)
    answers: Json = {}
    for call in calls:
        page = history.calls[-1].window // _WINDOW_SHARE // len(calls)
        answer = yield from recaller.answer(
            call["name"], call["args"], call["id"] or "", page, caller.frame, caller.ask
        )
        text = {"type": "text", "text": answer.text}
        answers[answer.call_id] = [text, original_block(answer.media)] if answer.media else answer.text
    return answers


def with_attachments_shown(messages: list[AnyMessage]) -> list[AnyMessage]:
    """For models whose tool results hold only text: an attachment that was read follows as a user message."""
    shown: list[AnyMessage] = []
    attachments: list[AnyMessage] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            shown += attachments
            attachments = []
        elif message.name == READ and isinstance(message.content, list) and len(message.content) > 1:
            attachments.append(HumanMessage(message.content[1:]))
            message = message.model_copy(update={"content": message.content[:1]})
        shown.append(message)
    return shown + attachments


def _hand_over(runtime: ToolRuntime[Any, Any], **_: Any) -> Any:
    reply = next(each for each in reversed(runtime.state["messages"]) if isinstance(each, AIMessage))
    return reply.response_metadata.get(METADATA, {}).get("answers", {}).get(runtime.tool_call_id, _UNANSWERED)

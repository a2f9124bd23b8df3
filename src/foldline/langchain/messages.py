"""LangChain messages as wire items that the engine can read, and the engine's view as messages again.

An item names the message that it stands for. One that comes back unchanged is that very message, and an
edited one is a copy of it with other content, so nothing that only the provider understands is lost.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from foldline.codec import Json, decode, encode
from foldline.wire.format import Format

_SOURCE = "langchain"
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
# The engine would count their bytes as text.
_OTHER_MEDIA = ("audio", "video", "media", "text-plain")


def item_of(wire: Format, message: AnyMessage) -> Json:
    if isinstance(message, AIMessage):
        return _anthropic_reply(message) if wire.name == "anthropic" else _chat_reply(message)
    content = message.content if isinstance(message.content, str) else list(map(_block_of, message.content))
    if not isinstance(message, ToolMessage):
        return {"role": "system" if isinstance(message, SystemMessage) else "user", "content": content}
    if wire.name == "anthropic":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
        return {"role": "user", "content": [result]}
    return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}


def original_block(block: Json) -> Json:
    original: Json = block.get(_SOURCE, block)
    return original


class Translation:
    def __init__(self, wire: Format, messages: Sequence[AnyMessage]) -> None:
        self._messages = messages
        self.items = [encode(item_of(wire, message) | {_SOURCE: at}) for at, message in enumerate(messages)]

    def messages_of(self, view: Sequence[Json]) -> list[AnyMessage]:
        return [message for item in view for message in self._messages_of(item)]

    def _messages_of(self, item: Json) -> Iterator[AnyMessage]:
        source = self._messages[item[_SOURCE]] if _SOURCE in item else None
        if source and item == decode(self.items[item[_SOURCE]]):
            yield source
        elif isinstance(source, AIMessage):
            # The only edit to a reply is that its thinking is dropped.
            yield source.model_copy(update={"content": [b for b in source.content if not _is_thinking(b)]})
        else:
            for written in _written(item):
                if source and _call_id(source) == _call_id(written):
                    yield source.model_copy(update={"content": written.content})
                else:
                    yield written


def _written(item: Json) -> Iterator[AnyMessage]:
    content = item["content"]
    if item["role"] == "assistant":
        yield AIMessage(content)
    elif item["role"] == "tool":
        yield ToolMessage(_content_of(content), tool_call_id=item["tool_call_id"])
    elif isinstance(content, str):
        yield HumanMessage(content)
    else:
        for block in content:
            if block.get("type") == "tool_result":
                yield ToolMessage(_result_content(block), tool_call_id=block["tool_use_id"])
        if rest := [block for block in content if block.get("type") != "tool_result"]:
            yield HumanMessage(_content_of(rest))


def _result_content(result: Json) -> Any:
    content = _content_of(result["content"])
    if "cache_control" not in result:
        return content
    *others, last = map(_block_of, [content]) if isinstance(content, str) else content
    return [*others, last | {"cache_control": result["cache_control"]}]


def _content_of(content: Any) -> Any:
    return content if isinstance(content, str) else list(map(original_block, content))


def _block_of(block: str | Json) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return {"type": "file", _SOURCE: block} if block.get("type") in _OTHER_MEDIA else block


def _call_id(message: AnyMessage) -> str | None:
    return message.tool_call_id if isinstance(message, ToolMessage) else None


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and _standard(block).get("type") in _THINKING


def _standard(block: Any) -> Json:
    unwrapped: Json = block["value"] if block.get("type") == "non_standard" else block
    return unwrapped


def _said(message: AIMessage) -> Iterator[Json]:
    """A reply's blocks but for its calls, in the spelling that LangChain gives every provider's."""
    for block in map(_standard, message.content_blocks):
        if _is_thinking(block):
            yield {"type": "thinking", "thinking": str(block.get("reasoning") or block.get("thinking") or "")}
        elif block.get("type") == "text":
            yield {"type": "text", "text": block.get("text", "")}
        elif block.get("type") not in ("tool_call", "invalid_tool_call", "tool_use"):
            yield _block_of(block)


def _calls(message: AIMessage) -> list[Any]:
    return [*message.tool_calls, *message.invalid_tool_calls]


def _anthropic_reply(message: AIMessage) -> Json:
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        for call in _calls(message)
    ]
    return {"role": "assistant", "content": [*_said(message), *calls]}


def _chat_reply(message: AIMessage) -> Json:
    said = list(_said(message))
    item: Json = {"role": "assistant", "content": [block for block in said if not _is_thinking(block)]}
    if reasoning := "\n".join(block["thinking"] for block in said if _is_thinking(block)):
        item["reasoning_content"] = reasoning
    if calls := _calls(message):
        item["tool_calls"] = [
            {"id": call["id"], "type": "function", "function": _function(call)} for call in calls
        ]
    return item


def _function(call: Any) -> Json:
    arguments = call["args"] if isinstance(call["args"], str) else encode(call["args"]).decode()
    return {"name": call["name"], "arguments": arguments}

"""Request bodies and message lists. They are already wire messages, so they are checked and not repaired."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from foldline.codec import Json
from foldline.transcripts.records import Record
from foldline.transcripts.transcript import Transcript

_ROLES = {
    "chat": {"system", "developer", "user", "assistant", "tool", "function"},
    "responses": {"system", "developer", "user", "assistant"},
    "anthropic": {"system", "user", "assistant"},
}
_FORMAT_OF_PART = {
    **dict.fromkeys(("image_url", "input_audio", "file"), "chat"),
    **dict.fromkeys(("input_text", "output_text", "input_image", "input_file"), "responses"),
    **dict.fromkeys(
        ("tool_use", "tool_result", "server_tool_use", "thinking", "redacted_thinking", "image", "document"),
        "anthropic",
    ),
}
_FORMAT_OF_PARAM = {
    **dict.fromkeys(("input", "instructions", "max_output_tokens"), "responses"),
    **dict.fromkeys(("system", "stop_sequences", "anthropic_version"), "anthropic"),
}


class Part(Struct):
    """The fields of a content part that foldline reads, in any format."""

    type: str
    text: str = ""
    thinking: "str | list[Part]" = ""
    id: str = ""
    name: str = ""
    tool_use_id: str = ""
    content: "str | list[Part] | Json | None" = None


class _Function(Struct):
    name: str
    arguments: str | Json | None = None


class _Call(Struct):
    id: str | None = None
    function: _Function | None = None


class Message(Struct):
    """The fields of a message or Responses item that foldline reads, in any format."""

    role: str | None = None
    type: str | None = None
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | Json | None = None
    output: str | list[Json] | Json | None = None
    summary: list[Part] | None = None

    def parts(self, kind: str) -> list[Part]:
        return [part for part in self.content if part.type == kind] if isinstance(self.content, list) else []

    @property
    def is_output(self) -> bool:
        return self.call_id is not None and (self.type or "").endswith("_output")


class Body(Struct):
    model: str | None = None
    system: str | list[Part] | None = None
    instructions: str | None = None
    tools: list[Json] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    messages: list[object] | None = None
    input: str | list[object] | None = None


def is_body(record: Record) -> bool:
    if record.has("messages"):
        return not isinstance(record.value["messages"], dict)
    return record.has("input", "model") or (record.has("input") and isinstance(record.value["input"], list))


def is_message(record: Record) -> bool:
    return record.has("role") or record.has("type", "call_id")


def is_list(record: Record) -> bool:
    items = record.value if isinstance(record.value, list) else ()
    return any(is_message(Record(record.place, item)) for item in items)


def read_body(name: str, record: Record) -> Transcript:
    record.read(Body)
    key = "messages" if record.has("messages") else "input"
    params = {field: value for field, value in record.value.items() if field != key}
    items = numbered(record, record.value[key])
    if items and not any(map(is_message, items)):
        raise record.error(f"unknown shape: nothing in {key!r} has a role")
    return read_messages(name, items, params, "responses" if key == "input" else None)


def numbered(record: Record, messages: str | list[object] | None) -> list[Record]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return [Record(f"{record.place}, message {n}", message) for n, message in enumerate(messages or (), 1)]


def read_messages(name: str, records: list[Record], params: Json, format: str | None = None) -> Transcript:
    checked = [record.read(Message) for record in records]
    messages = [record.value for record in records]
    # Plain text messages are valid in all three formats.
    format = format or next(_format_signs(messages, params), "chat")
    waiting: Counter[str] = Counter()
    previous_role = None
    for record, message in zip(records, checked, strict=True):
        _check_role(record, message, format)
        # Only Responses lets a result come after a later reply.
        if format != "responses" and message.role == "assistant" and previous_role != "assistant":
            waiting.clear()
        previous_role = message.role
        waiting.update(_call_ids(message))
        for call_id in _result_ids(message):
            if not waiting[call_id]:
                cause = (
                    f"no call with the id {call_id!r} is waiting for it" if call_id else "it has no call id"
                )
                raise record.error(f"orphaned result: {cause}")
            waiting[call_id] -= 1
    return Transcript(name, format, params, messages)


def _check_role(record: Record, message: Message, format: str) -> None:
    if format == "responses" and message.type not in (None, "message"):
        return
    if message.role not in _ROLES[format]:
        found = "has no role" if message.role is None else f"has the role {message.role!r}"
        raise record.error(f"the message {found}; {format} allows {', '.join(sorted(_ROLES[format]))}")
    if message.content is None and message.role != "assistant":
        raise record.error(f"the {message.role} message has no content")


def _call_ids(message: Message) -> list[str]:
    if message.call_id is not None and message.role is None and not message.is_output:
        return [message.call_id]
    return [call.id or "" for call in message.tool_calls or ()] + [p.id for p in message.parts("tool_use")]


def _result_ids(message: Message) -> list[str]:
    if message.role == "tool":
        return [message.tool_call_id or ""]
    if message.is_output:
        return [message.call_id or ""]
    return [part.tool_use_id for part in message.parts("tool_result")]


def _format_signs(messages: list[Json], params: Json) -> Iterator[str]:
    """Formats that the request shows signs of, the surest sign first."""
    if any(message.get("role") == "tool" or message.get("tool_calls") for message in messages):
        yield "chat"
    if any("type" in message and "role" not in message for message in messages):
        yield "responses"
    for message in messages:
        if isinstance(content := message.get("content"), list):
            kinds = (str(part.get("type")) for part in content if isinstance(part, dict))
            yield from (_FORMAT_OF_PART[kind] for kind in kinds if kind in _FORMAT_OF_PART)
    yield from (format for param, format in _FORMAT_OF_PARAM.items() if params.get(param) is not None)
    for tool in params.get("tools") or ():
        if "input_schema" in tool:
            yield "anthropic"
        elif "parameters" in tool:
            yield "responses"

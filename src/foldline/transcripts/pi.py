"""pi session logs: messages in pi's own provider-neutral shape, a list in old logs and a tree in new."""

import re

from msgspec import Struct

from foldline.codec import Json
from foldline.transcripts.blocks import Blocks, text_block
from foldline.transcripts.history import live_branch
from foldline.transcripts.records import Record
from foldline.transcripts.transcript import Notes, Transcript, known


class _Part(Struct, rename="camel"):
    type: str
    text: str = ""
    thinking: str = ""
    thinking_signature: str | None = None
    redacted: bool = False
    id: str = ""
    name: str = ""
    arguments: Json | None = None
    data: str = ""
    mime_type: str = ""


class _Message(Struct, rename="camel"):
    role: str
    content: str | list[_Part] = ""
    api: str | None = None
    model: str | None = None
    tool_call_id: str = ""
    is_error: bool = False
    command: str = ""
    output: str = ""
    exclude_from_context: bool = False


class _Entry(Struct, rename="camel"):
    type: str
    id: str = ""
    parent_id: str | None = None
    message: _Message | None = None
    content: str | list[_Part] = ""


def recognises(record: Record) -> bool:
    return record.has("type", "message") and record.value["type"] == "message"


def read(name: str, records: list[Record], notes: Notes) -> Transcript:
    entries = [entry for record in records if (entry := record.read(_Entry)).type != "session"]
    if any(entry.parent_id for entry in entries):
        live = live_branch([(entry.id, entry.parent_id) for entry in entries])
        notes["entries on abandoned branches left out"] += len(entries) - len(live)
        entries = [entry for position, entry in enumerate(entries) if position in live]
    blocks = Blocks(notes)
    model = None
    for entry in entries:
        message = entry.message
        if entry.type in ("compaction", "branch_summary"):
            notes["compaction summaries left out"] += 1
        elif entry.type == "custom_message":
            blocks.add_user(_blocks(entry.content))
        elif message and message.role == "assistant":
            model = message.model or model
            blocks.add_reply(_blocks(message.content, signed=message.api == "anthropic-messages"), None)
        elif message and not message.exclude_from_context:
            blocks.add_user(_user_blocks(message))
    return Transcript(name, "anthropic", known(model=model), blocks.messages())


def _user_blocks(message: _Message) -> list[Json]:
    if message.role == "bashExecution":
        return [text_block(f"Ran `{message.command}`"), text_block(message.output)]
    content = _blocks(message.content)
    if message.role != "toolResult":
        return content
    result = {"type": "tool_result", "tool_use_id": _call_id(message.tool_call_id), "content": content}
    return [result | known(is_error=message.is_error)]


def _blocks(content: str | list[_Part], *, signed: bool = False) -> list[Json]:
    parts = [_Part("text", content)] if isinstance(content, str) else content
    return [block for part in parts if (block := _block(part, signed))]


def _block(part: _Part, signed: bool) -> Json | None:
    signature = part.thinking_signature if signed else None
    match part.type:
        case "text" if part.text.strip():
            return text_block(part.text)
        case "thinking" if part.redacted and signature:
            return {"type": "redacted_thinking", "data": signature}
        case "thinking":
            return {"type": "thinking", "thinking": part.thinking, "signature": signature}
        case "toolCall":
            return {
                "type": "tool_use",
                "id": _call_id(part.id),
                "name": part.name,
                "input": part.arguments or {},
            }
        case "image":
            return {
                "type": "image",
                "source": {"type": "base64", "media_type": part.mime_type, "data": part.data},
            }
    return None


def _call_id(recorded: str) -> str:
    # Other providers' ids hold characters that Anthropic refuses.
    return re.sub(r"[^A-Za-z0-9_-]", "_", recorded)

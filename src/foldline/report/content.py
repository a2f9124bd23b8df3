"""Messages and instructions as a person reads them, whatever their wire format."""

from typing import Literal

import msgspec
from msgspec import Struct

from foldline.codec import decode, encode
from foldline.errors import InputError
from foldline.fold.speech import spoken_parts
from foldline.log.events import CHECKPOINT
from foldline.log.history import History
from foldline.log.view import Entry
from foldline.wire.format import Format
from foldline.wire.frame import Frame
from foldline.wire.parts import Part, as_text

Kind = Literal["instructions", "checkpoint", "user", "assistant", "call", "result"]

_KIND_OF_ROLE: dict[str, Kind] = {"user": "user", "assistant": "assistant", "result": "result"}
_INSTRUCTION_FIELDS = ("system", "instructions")
_LINE_CHARACTERS = 200


class Block(Struct, frozen=True):
    kind: Kind
    label: str
    text: str


class Reader:
    """A result is labelled by its tool, so messages must be read after the calls that they answer."""

    def __init__(self, wire: Format) -> None:
        self._wire = wire
        self._tools: dict[str, str] = {}

    def blocks(self, entry: Entry) -> list[Block]:
        reading = entry.piece.read(self._wire)
        kind = "checkpoint" if entry.number == CHECKPOINT else _KIND_OF_ROLE.get(reading.role, "instructions")
        self._tools.update((part.call_id, part.name) for part in reading.of("call"))
        parts = (part for part in reading.parts if part.text or part.kind != "text")
        return [self._block(part, kind) for part in parts] or [Block(kind, kind, "")]

    def frame_blocks(self, frame: Frame) -> list[Block]:
        """All of a request but its history."""
        params = frame.params()
        texts = [_instruction_text(params.pop(key)) for key in _INSTRUCTION_FIELDS if key in params]
        texts += ["\n".join(part.text for part in self._wire.read([decode(raw)]).parts) for raw in frame.lead]
        fields = {"tools": params.pop("tools", None), "parameters": params}
        return [
            *(Block("instructions", "instructions", text) for text in texts if text),
            *(Block("instructions", name, _pretty(value)) for name, value in fields.items() if value),
        ]

    def _block(self, part: Part, kind: Kind) -> Block:
        match part.kind:
            case "call":
                return Block("call", f"call {part.name}".strip(), _arguments(part.text))
            case "result":
                return Block("result", f"result {self._tools.get(part.call_id, '')}".strip(), part.text)
            case "reasoning":
                return Block(kind, "reasoning", part.text or "(sealed by the provider)")
            case "media":
                return Block(kind, "attachment", f"({part.holder['type']}, {part.opaque_tokens:,} tokens)")
        speaker: Kind = "user" if kind == "result" and part.kind == "text" else kind
        return Block(speaker, speaker, part.text)


def one_line(text: str) -> str:
    return " ".join(text[: _LINE_CHARACTERS * 4].split())[:_LINE_CHARACTERS]


def title_of(history: History) -> str:
    """The start of the user's first request."""
    spoken = (part for n in range(1, len(history.messages) + 1) for part in spoken_parts(history, n))
    return next((one_line(part.text) for part in spoken), "")


def _arguments(text: str) -> str:
    """Strings are unescaped, so that code reads, and is found, as it was written."""
    try:
        value = decode(text.encode())
    except InputError:
        return text
    if not isinstance(value, dict):
        return text
    return "\n".join(f"{key}: {v if isinstance(v, str) else _pretty(v)}" for key, v in value.items())


def _instruction_text(value: object) -> str:
    blocks = value if isinstance(value, list) else [value]
    return "\n\n".join(as_text(b.get("text", b) if isinstance(b, dict) else b) for b in blocks)


def _pretty(value: object) -> str:
    return msgspec.json.format(encode(value), indent=2).decode()

"""One message in its own wire format, with the facts that the view needs of it."""

import re
from collections.abc import Sequence

from msgspec import Struct

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.wire.format import Format
from foldline.wire.parts import Reading, Role

_MESSAGE_OVERHEAD = 4
_PART_OVERHEAD = {"call": 8, "result": 3}

# How agents without native tool calls hand output back in a user message.
_TOOL_OUTPUT = re.compile(
    r"""\s*(?:<(?:returncode|output|observation|tool_response|tool_result|tool_output|function_results)\b
      | (?:observation|tool\ (?:output|result|response)|command\ output|new\ terminal\ output
          |current\ terminal\ screen|code\ output):
      | execution\ result\ of\ \[ | exitcode:\ \d | \[\w+(?:\ for\ [^\n]{1,300})?\]\ result:)""",
    re.IGNORECASE | re.VERBOSE,
)


class Piece(Struct, frozen=True, array_like=True, gc=False):
    raw: bytes
    """Encoded items joined by commas: one item, or reasoning and the item that it belongs to."""
    role: Role
    tokens: int
    soft_tokens: int
    """The part of `tokens` that a provider may not count: reasoning and media."""
    calls: tuple[str, ...]
    answers: tuple[str, ...]
    asks_client: bool
    has_reasoning: bool
    has_media: bool

    def items(self) -> list[Json]:
        items: list[Json] = decode(b"[%s]" % self.raw)
        return items

    def read(self, wire: Format) -> Reading:
        return self.reading_of(wire, self.items())

    def reading_of(self, wire: Format, items: list[Json]) -> Reading:
        reading = wire.read(items)
        if self.role == "result" and reading.role == "user":
            reading.role = "result"
            for part in reading.of("text"):
                part.kind = "result"
        return reading


def make_piece(wire: Format, items: Sequence[Json], raw: bytes = b"", role: Role | None = None) -> Piece:
    return _measured(wire.read(items), raw or b",".join(map(encode, items)), role)


def client_piece(wire: Format, items: Sequence[Json], raw: bytes, tool_output: str | None) -> Piece:
    """A message from the client, where a user message may really be a tool's output."""
    reading = wire.read(items)
    is_output = reading.role == "user" and bool(
        _TOOL_OUTPUT.match(reading.text) or (tool_output and re.match(tool_output, reading.text))
    )
    return _measured(reading, raw, "result" if is_output else None)


def _measured(reading: Reading, raw: bytes, role: Role | None) -> Piece:
    parts = reading.parts
    total, soft = _MESSAGE_OVERHEAD, 0
    for part, count in zip(parts, tokens.count_each([part.text for part in parts]), strict=True):
        total += count + part.opaque_tokens + _PART_OVERHEAD.get(part.kind, 0) + len(part.name) // 5
        soft += part.opaque_tokens + (count if part.kind == "reasoning" else 0)
    return Piece(
        raw,
        role or reading.role,
        total,
        soft,
        tuple(part.call_id for part in reading.of("call")),
        tuple(part.call_id for part in reading.of("result")),
        bool(reading.client_calls),
        bool(reading.of("reasoning")),
        bool(reading.of("media")),
    )

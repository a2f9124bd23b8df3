"""The questions that the engine asks of a wire format, with the answers that the formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from msgspec import Struct

from foldline.codec import Json
from foldline.errors import InputError
from foldline.wire.parts import Part, Reading, as_text, is_text

_HOSTED_TOOL = re.compile(
    r"web_|code_(execution|interpreter)|mcp|advisor|image_generation|builtin_|openrouter:"
    r"|(tool|file|browser|google|x)_search"
)


class Usage(Struct, frozen=True, array_like=True):
    input: int = 0
    """The whole prompt, cached or not."""
    cached: int = 0
    written: int = 0
    output: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.written + other.written,
            self.output + other.output,
        )


class Reply(Struct, frozen=True):
    items: list[Json]
    """The reply as it would be sent back in history."""
    usage: Usage
    cut_off: bool


class Answer(Struct, frozen=True):
    """A tool result that foldline writes."""

    call_id: str
    text: str
    media: Json | None = None


class Format(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    output_keys: ClassVar[tuple[str, ...]] = ("max_tokens",)
    text_type: ClassVar[str] = "text"
    most_tools: ClassVar[int | None] = None
    leads_with_instructions: ClassVar[bool] = True
    """Whether the system prompt travels as the first items of the history."""

    def read(self, items: Sequence[Json]) -> Reading:
        """Items that travel as one message: a single item, or reasoning and what follows it."""
        if not all(isinstance(item, dict) for item in items):
            raise InputError("a message must be a JSON object")
        readings = [self._read(item) for item in items]
        return Reading(readings[-1].role, [part for reading in readings for part in reading.parts])

    @abstractmethod
    def _read(self, item: Json) -> Reading: ...

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def results(self, answers: Sequence[Answer]) -> list[Json]: ...

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json: ...

    @abstractmethod
    def for_summary(self, params: Json) -> Json:
        """The parameters without what would spoil a summary. The rest stays, for the cache."""

    @abstractmethod
    def wants_json(self, get: Callable[[str], Any]) -> bool:
        """Whether the reply's text must be one JSON value."""

    @abstractmethod
    def without_text(self, body: Json) -> Json:
        """A reply's body with only its reasoning and calls."""

    def text_of(self, reply: Reply) -> str:
        return "\n".join(filter(None, (self.read([item]).text for item in reply.items)))

    def note(self, text: str, role: str = "user") -> Json:
        return {"role": role, "content": text}

    def holding_call(self, call: Json) -> Json:
        """A message with just this tool call in it."""
        return call

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def set_text(self, part: Part, text: str) -> None:
        if part.kind == "media":
            part.holder.clear()
            part.holder.update(self.text_block(text))
        elif isinstance(blocks := part.holder.get(part.key), list):
            part.holder[part.key] = [self.text_block(text), *(b for b in blocks if not is_text(b))]
        else:
            part.holder[part.key] = text

    def closing(self, calls: Sequence[Part], text: str) -> list[Json]:
        """Results that say `text` for each of the client's `calls`."""
        return self.results([Answer(call.call_id, text) for call in calls])

    def joined(self, results: list[Json], following: list[Json]) -> list[Json] | None:
        """`following` with `results` put into it, where a step's results must share one message."""
        return None

    def is_bare_reasoning(self, item: Json) -> bool:
        return False

    def hides_history(self, get: Callable[[str], Any]) -> bool:
        return False

    def refers_to_hidden_history(self, item: Json) -> bool:
        return False

    def binds_reasoning(self, model: str) -> bool:
        """Whether an edit to what was sent makes later reasoning an error."""
        return False

    def without_reasoning(self, items: list[Json]) -> list[Json]:
        return items

    def replayable(self, items: list[Json], stored: bool) -> list[Json]:
        """A reply's items as the provider will take them back."""
        return items

    def for_thoughtless_turn(self, get: Callable[[str], Any]) -> Json:
        """Parameters that must change when the current turn no longer opens with thinking."""
        return {}

    def for_output_cap(self, get: Callable[[str], Any], key: str, cap: int) -> Json:
        return {key: cap}

    def needs_bridge(self, model: str, last_role: str) -> bool:
        """Whether an assistant message must come between `last_role` and a user message."""
        return False

    def least_output(self, params: Json) -> int:
        """The part of the output budget that is promised to thinking."""
        return 0


def number(source: Any, *path: str) -> int:
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source if isinstance(source, int) and 0 <= source < 1 << 40 else 0


def is_hosted(tool: Json) -> bool:
    """Whether a tool's definition has the provider run it."""
    return bool(_HOSTED_TOOL.match(as_text(tool.get("type"))))


def without(source: Json, *keys: str) -> Json:
    return {key: value for key, value in source.items() if key not in keys}

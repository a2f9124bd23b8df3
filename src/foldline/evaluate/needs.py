"""What each recorded call needed from earlier in its session. No strategy has a say in this."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from foldline.log.sections import arguments_of
from foldline.transcripts import Transcript
from foldline.wire import format_named
from foldline.wire.parts import Part, Reading, content_parts

_WORD = re.compile(r"[A-Za-z0-9_./-]{6,}")
_TELLTALE = re.compile(r"[0-9_/]|[A-Za-z0-9]\.[A-Za-z0-9]|[a-z][A-Z]")
_LINE_PREFIX = re.compile(r"^\s*(?:\d+[→\t:|]|[+-])?\s*")
_LONG_LINE = 40
_SHORTEST_WORDS, _LONGEST_WORDS = 20, 600


class Call(Struct, frozen=True):
    start: int
    """The request for this call holds the messages before `start`; the reply runs to `end`."""
    end: int
    identifiers: list[str]
    lines: list[str]
    live: list[str]
    """The texts of the user's latest message."""


class Needs(Struct, frozen=True):
    calls: list[Call]
    instructions: list[str]
    words: list[list[str]]
    """The texts of each user message of 20 to 600 characters before the last call."""


class _Seen:
    """Identifiers so far. As in a request, `src/a.py` counts as there when `/repo/src/a.py` is."""

    def __init__(self) -> None:
        self._whole: set[str] = set()
        self._joined = bytearray()

    def add(self, text: str) -> None:
        new = _identifiers(text) - self._whole
        self._whole |= new
        self._joined += " ".join(("", *new)).encode()

    def among(self, text: str) -> list[str]:
        return sorted(
            name for name in _identifiers(text) if name in self._whole or name.encode() in self._joined
        )


def text_of(part: Part) -> str:
    return "\n".join(arguments_of(part.text).values()) if part.kind == "call" else part.text


def system_texts(field: Callable[[str], Any]) -> list[str]:
    """Instructions that travel beside the history, and not in it."""
    prompts = ({"content": field(key)} for key in ("system", "instructions"))
    return [part.text for prompt in prompts for part in content_parts(prompt)]


def needs_of(transcript: Transcript) -> Needs:
    wire = format_named(transcript.format)
    readings = [wire.read([message]) for message in transcript.messages]
    system = system_texts(transcript.params.get)
    seen, lines = _Seen(), _lines("\n".join(system))
    seen.add("\n".join(system))
    calls: list[Call] = []
    spoken: list[tuple[int, list[str]]] = []
    position = 0
    while position < len(readings):
        end = _reply_end(transcript, readings, position)
        parts = [part for reading in readings[position:end] for part in reading.parts]
        if readings[position].role == "assistant" and position:
            used = "\n".join(text_of(part) for part in parts if part.kind == "call")
            live = spoken[-1][1] if spoken else []
            calls.append(Call(position, end, seen.among(used), sorted(_lines(used) & lines), live))
        elif readings[position].role == "user":
            spoken.append((position, [part.text for part in parts if part.kind == "text"]))
        text = "\n".join(map(text_of, parts))
        seen.add(text)
        lines |= _lines(text)
        position = end
    if readings and readings[-1].role != "assistant":
        calls.append(Call(len(readings), len(readings), [], [], spoken[-1][1] if spoken else []))
    last = calls[-1].start if calls else 0
    leading = next((i for i, reading in enumerate(readings) if reading.role != "instruction"), 0)
    return Needs(
        calls,
        [*system, *(part.text for reading in readings[:leading] for part in reading.of("text"))],
        [t for at, t in spoken if at < last and _SHORTEST_WORDS <= len("\n".join(t)) <= _LONGEST_WORDS],
    )


def _reply_end(transcript: Transcript, readings: list[Reading], position: int) -> int:
    """In Responses one reply is several items."""
    if transcript.format != "responses" or readings[position].role != "assistant":
        return position + 1
    return next((i for i in range(position, len(readings)) if readings[i].role != "assistant"), len(readings))


def _identifiers(text: str) -> set[str]:
    words = {word.rstrip(".-") for word in set(_WORD.findall(text))}
    return {word for word in words if len(word) >= 6 and _TELLTALE.search(word)}


def _lines(text: str) -> set[str]:
    long = (_LINE_PREFIX.sub("", line, 1).rstrip() for line in text.split("\n") if len(line) >= _LONG_LINE)
    return {line for line in long if len(line) >= _LONG_LINE}

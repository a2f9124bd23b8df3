"""Handles. `m12` names message 12 as the client gave it; `m12.2` names its second section."""

import re
from functools import lru_cache

from msgspec import Struct

from foldline.codec import decode
from foldline.errors import InputError
from foldline.log.history import History
from foldline.log.piece import Piece
from foldline.wire.format import Format
from foldline.wire.parts import Part

_HANDLE = re.compile(r"m(\d{1,12})(?:\.(\d{1,6}))?")
_LOOK_BACK = 500
_PATH_ARGUMENT = re.compile(r"(?:file_?|notebook_|target_|absolute_)?(?:path|file|filename)$", re.IGNORECASE)
_PRINTED_FILE = re.compile(r"\b(?:cat|nl|sed -n)\s(?:[^|;&>\n]{0,80}?\s)?([\w~./-]+\.\w+)")
_SOURCE_FILE = re.compile(r"\.(?!(?:log|out|txt|csv|tsv|jsonl?|ndjson|xml|lock)$)\w{1,6}$", re.IGNORECASE)


class Section(Struct, frozen=True):
    handle: str
    source: str
    part: Part
    call: Part | None = None
    """For a result, the call that it answers."""

    @property
    def tool(self) -> str:
        return self.call.name if self.call else self.part.name

    @property
    def text(self) -> str:
        return arguments_text(self.part.text) if self.part.kind == "call" else self.part.text

    @property
    def is_source_file(self) -> bool:
        """A result that shows a file which the agent may go on to edit, as opposed to a log or data."""
        arguments = arguments_of(self.call.text) if self.call else {}
        printed = _PRINTED_FILE.findall(" ".join(arguments.values())[:2000])
        return any(_SOURCE_FILE.search(path) for path in (*paths_in(arguments), *printed))


def sections_of(history: History, number: int) -> list[Section]:
    reading = history.original(number).read(history.wire)
    parts = reading.of("text", "call", "result", "media", "other")
    sections = []
    for position, part in enumerate(parts, 1):
        handle = f"m{number}.{position}" if len(parts) > 1 else f"m{number}"
        call = _call_answered(history, number, part.call_id) if part.kind == "result" else None
        if part.kind in ("call", "result"):
            source = f"{part.kind} {(call or part).name}".strip()
        else:
            source = "user" if reading.role == "result" and part.kind == "text" else reading.role
        sections.append(Section(handle, source, part, call))
    return sections


def sections_at(history: History, handle: str, length: int) -> list[Section]:
    """What a handle names among the first `length` messages, if anything."""
    match = _HANDLE.fullmatch(handle)
    if not match or not 1 <= int(match[1]) <= length:
        return []
    sections = sections_of(history, int(match[1]))
    return sections[int(match[2]) - 1 : int(match[2])] if match[2] else sections


def arguments_of(text: str) -> dict[str, str]:
    """A call's arguments with their strings unescaped."""
    try:
        value = decode(text.encode())
    except InputError:
        value = None
    if not isinstance(value, dict):
        return {"input": text}
    return {key: "\n".join(_leaves(inner)) for key, inner in value.items()}


def paths_in(arguments: dict[str, str]) -> list[str]:
    return [value for key, value in arguments.items() if _PATH_ARGUMENT.match(key) and "\n" not in value]


def arguments_text(text: str) -> str:
    return "\n".join(f"{key}: {value}" for key, value in arguments_of(text).items())


def _leaves(value: object) -> list[str]:
    found, pending = [], [value]
    while pending:
        inner = pending.pop()
        if isinstance(inner, dict | list):
            pending.extend(reversed(inner.values() if isinstance(inner, dict) else inner))
        else:
            found.append(str(inner))
    return found


def _call_answered(history: History, number: int, call_id: str) -> Part | None:
    for earlier in range(number, max(0, number - _LOOK_BACK), -1):
        piece = history.original(earlier)
        if call_id in piece.calls:
            return _calls_in(history.wire, piece)[call_id]
        if not call_id and piece.role == "assistant":
            break
    return None


@lru_cache(maxsize=4)
def _calls_in(wire: Format, piece: Piece) -> dict[str, Part]:
    """Each of a step's results asks for this, one after another."""
    return {part.call_id: part for part in reversed(piece.read(wire).of("call"))}

"""Chat Completions deltas, joined into the message that a non-streamed reply would hold."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from foldline.codec import Json
from foldline.wire.streams.values import as_index, as_object, as_objects, as_text, overlaid, without

_PROSE = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_text", "text", "summary"}
    | {"arguments", "input", "transcript", "data"}
)
_LABELS = frozenset({"id", "type", "role", "format", "signature", "finish_reason", "native_finish_reason"})
_MAX_DEPTH = 8


def joined(parts: list[Json], depth: int = 0) -> Json:
    """Prose and lists are appended, objects are joined field by field, and otherwise the latest wins."""
    fields: defaultdict[str, list[Any]] = defaultdict(list)
    for part in parts:
        for key, value in part.items():
            fields[key] += () if value is None else (value,)
    return {key: _joined_field(key, values, depth) for key, values in fields.items()}


def _joined_field(key: str, values: list[Any], depth: int) -> Any:
    if len(values) < 2 or depth > _MAX_DEPTH:
        return values[-1] if values else None
    if all(isinstance(value, dict) for value in values):
        return joined(values, depth + 1)
    if all(isinstance(value, str) for value in values):
        # An unknown field of a delta is taken for prose unless it only repeats itself.
        is_prose = key in _PROSE or (depth == 0 and key not in _LABELS and len(set(values)) > 1)
        return "".join(values) if is_prose else next(filter(None, reversed(values)), "")
    if not any(isinstance(value, list) for value in values):
        return values[-1]
    entries: list[Any] = []
    # Mistral sends thinking as lists of parts, then the answer as strings.
    for is_list, run in groupby(values, lambda value: isinstance(value, list)):
        if is_list:
            entries += (entry for value in run for entry in value)
        elif text := "".join(map(as_text, run)):
            entries.append({"type": "text", "text": text})
    return entries


def _joined_details(details: list[Json]) -> list[Json]:
    """Readable reasoning arrives in fragments; encrypted entries arrive whole."""
    result: list[Json] = []
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        entries = list(run)
        result += [joined(entries)] if kind in ("reasoning.text", "reasoning.summary") else entries
    return result


@dataclass(slots=True)
class Call:
    index: int | None
    id: str = ""
    name: str = ""
    has_arguments: bool = False
    parts: list[Json] = field(default_factory=list)
    decided: bool = False
    shown: int | None = None
    """Its index for the client, once decided; None if hidden."""

    def add(self, part: Json) -> None:
        function = as_object(part.get("function"))
        self.parts.append(part)
        self.id = self.id or as_text(part.get("id"))
        # Some servers repeat the name in every part, and a few send it in fragments.
        if (name := as_text(function.get("name"))) != self.name and not (self.name and self.has_arguments):
            self.name += name
        self.has_arguments = self.has_arguments or bool(function.get("arguments"))

    def is_followed_by(self, part: Json) -> bool:
        """Whether `part` opens another call, on servers that give every call the same index or none."""
        name, id = as_text(as_object(part.get("function")).get("name")), as_text(part.get("id"))
        if name and id and self.id:
            return id != self.id
        return bool(name) and self.has_arguments and (self.index is None or name != self.name)

    def assembled(self) -> Json:
        call = {"type": "function"} | without(joined(self.parts), "index") | {"id": self.id}
        if isinstance(function := call.get("function"), dict):
            arguments = function.get("arguments") or ""
            return call | {"function": function | {"name": self.name, "arguments": arguments}}
        return call


class Choice:
    def __init__(self) -> None:
        self.finish_reason: Any = None
        self._parts: list[Json] = []
        self._calls: list[Call] = []
        self._by_index: dict[int | None, Call] = {}

    def add(self, part: Json) -> list[Call]:
        """Takes one chunk's entry for this choice, and gives the call of each of its `tool_calls`."""
        self._parts.append(part)
        self.finish_reason = part.get("finish_reason") or self.finish_reason
        calls = []
        for entry in as_objects(as_object(part.get("delta")).get("tool_calls")):
            index = as_index(entry.get("index"))
            call = self._by_index.get(index)
            if call is None or call.is_followed_by(entry):
                call = self._by_index[index] = Call(index)
                self._calls.append(call)
            call.add(entry)
            calls.append(call)
        return calls

    def assembled(self) -> Json:
        deltas = joined([without(as_object(part.get("delta")), "tool_calls") for part in self._parts])
        message = overlaid([{"role": "assistant", "content": None}, deltas])
        if details := as_objects(message.get("reasoning_details")):
            message["reasoning_details"] = _joined_details(details)
        if self._calls:
            message["tool_calls"] = [call.assembled() for call in self._calls]
        rest = joined([without(part, "delta") for part in self._parts])
        return rest | {"message": message, "finish_reason": self.finish_reason}

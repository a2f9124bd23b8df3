"""Getting a summary from a model: from the cached request where it fits, else in parts."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from foldline import tokens
from foldline.codec import Json, encode
from foldline.errors import SummaryError
from foldline.flow import Flow, work
from foldline.fold.check import CalledTool, verified, well_formed
from foldline.fold.checkpoint import defused
from foldline.log.events import CHECKPOINT
from foldline.log.view import Entry, encoded
from foldline.shrink.preview import preview
from foldline.wire.format import Reply, Usage
from foldline.wire.frame import Frame
from foldline.wire.marks import Mark

Ask = Callable[[bytes], Flow[Reply]]
"""Sends a request body to the model. It raises SummaryError when there is no reply."""

_THINKING_ROOM = 8_000
_LARGEST_OUTPUT = 16_000
_MOST_PARTS = 32
_RESULT_TOKENS = 600
_ROUTING_FIELDS = ("model", "user", "metadata", "store", "provider", "safety_identifier")


class Rejected(SummaryError):
    """The provider refused the request as it was built. `window` is the limit, if that was the cause."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class Material(Struct, frozen=True):
    """A snapshot of what the summariser needs, taken under the session's lock."""

    frame: Frame
    seen: Sequence[Entry]
    """The last request's messages, or as many of them as fit."""
    marks: dict[int, list[Mark]]
    hidden: Sequence[Entry]
    earlier: str
    instruction: str
    size: int
    window: int
    """In foldline's estimate."""
    model: str | None
    record: Callable[[], str]


class Summariser:
    def __init__(self, material: Material, ask: Ask) -> None:
        self._material = material
        self._wire = material.frame.wire
        self._ask = ask
        self._window = material.window
        self.usage = Usage()

    def summarise(self) -> Flow[str]:
        """A summary that fails is tried once more, then refused."""
        material = self._material
        extend = bool(material.seen) and material.model is None
        try:
            return (yield from self._attempt(material.instruction, extend))
        except (Rejected, CalledTool) as error:
            if isinstance(error, Rejected) and error.window is not None:
                # The provider may count half as much again as foldline does.
                self._window = int(min(self._window, error.window) * 0.6 or self._window / 2)
            return (yield from self._attempt(material.instruction, False))
        except SummaryError as error:
            again = f"An earlier try was not usable: {error}. Be brief.\n\n{material.instruction}"
            return (yield from self._attempt(again, extend))

    @property
    def _size(self) -> int:
        """The window may have turned out smaller than it was when the summary was planned."""
        return min(self._material.size, self._window // 8)

    def _attempt(self, instruction: str, extend: bool) -> Flow[str]:
        material = self._material
        replaces = sum(entry.piece.tokens for entry in material.hidden) + tokens.count(material.earlier)
        if extend:
            summary = yield from self._one(self._extension(instruction), instruction, replaces)
        else:
            summary = material.earlier
            for part in (yield from work(lambda: self._parts(instruction))):
                earlier = f"<foldline-summary>\n{defused(summary)}\n</foldline-summary>\n" if summary else ""
                text = f"{earlier}<foldline-record>\n{part}\n</foldline-record>\n\n{instruction}"
                body = lone_request(material.frame, material.model, text, self._size, self._window)
                summary = yield from self._one(body, instruction, replaces)
        return (yield from work(lambda: verified(summary, material.record)))

    def _one(self, body: bytes, instruction: str, replaces: int) -> Flow[str]:
        reply = yield from self._ask(body)
        self.usage += reply.usage
        return well_formed(self._wire, reply, instruction, replaces)

    def _extension(self, instruction: str) -> bytes:
        """The last request plus one message, so that the cache serves nearly all of it."""
        material, wire = self._material, self._wire
        frame, last = material.frame, material.seen[-1]
        marks = dict(material.marks)
        if automatic := frame.get("cache_control"):
            marks.setdefault(last.number, [Mark(-1, "cache_control", automatic)])
        notes = [wire.note(instruction)]
        if wire.needs_bridge(frame.model, last.piece.role):
            notes.insert(0, wire.note("Noted.", "assistant"))
        params = wire.for_summary(frame.params())
        if frame.output_cap:
            key, cap = frame.output_cap
            promised = wire.least_output(params)
            used = (
                frame.tokens + sum(entry.piece.tokens for entry in material.seen) + tokens.count(instruction)
            )
            wanted = min(max(cap, 2 * material.size + _THINKING_ROOM * _thinks(params)), _LARGEST_OUTPUT)
            params[key] = max(min(wanted, int((self._window - used) * 0.9)), promised + material.size)
        messages = [*encoded(wire, material.seen, marks), *map(encode, notes)]
        return Frame.of(wire, params, frame.lead).body(messages)

    def _parts(self, instruction: str) -> list[str]:
        room = int(self._window * 0.9) - tokens.count(instruction) - 3 * self._size
        if room < 200:
            raise SummaryError("the summariser's window is too small for the instruction")
        parts: list[list[str]] = [[]]
        used = 0
        for text in self._transcript(room):
            size = tokens.count(text) + 2
            if used + size > room and parts[-1]:
                parts.append([])
                used = 0
            parts[-1].append(text)
            used += size
        # Past this, the oldest work is left to the user's words, the index and search.
        return ["\n\n".join(part) for part in parts[-_MOST_PARTS:]]

    def _transcript(self, room: int) -> Iterator[str]:
        for entry in self._material.hidden:
            reading = entry.piece.read(self._wire)
            for part in reading.of("text", "call", "result") if entry.number != CHECKPOINT else ():
                speaker = "user" if reading.role == "result" else reading.role
                label = speaker if part.kind == "text" else f"tool {part.kind} {part.name}".strip()
                limit = room * 3 // 4 if part.kind == "text" else min(_RESULT_TOKENS, room // 2)
                text = preview(part.text, limit, None) if tokens.count(part.text) > limit else part.text
                yield f'<foldline-entry from="{defused(label)}">\n{defused(text)}'


def lone_request(frame: Frame, model: str | None, text: str, size: int, window: int) -> bytes:
    """One question with no history, tools or instructions, for a reply of about `size` tokens."""
    wire = frame.wire
    params: Json = {key: frame.get(key) for key in _ROUTING_FIELDS if key in frame.fields}
    if wire.name == "responses":
        params |= {"store": False, "stream": bool(frame.get("stream"))}
    if model:
        params["model"] = model
    if frame.output_cap or wire.name == "anthropic":
        key = frame.output_cap[0] if frame.output_cap else wire.output_keys[0]
        params[key] = max(
            size, min(2 * size + _THINKING_ROOM, 8192, int((window - tokens.count(text)) * 0.9))
        )
    return Frame.of(wire, params).body([encode(wire.note(text))])


def _thinks(params: Json) -> bool:
    return any(params.get(key) for key in ("thinking", "reasoning", "reasoning_effort"))

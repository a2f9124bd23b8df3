"""Anthropic Messages streams."""

from collections import defaultdict
from dataclasses import dataclass, field

from foldline.codec import Json, decode
from foldline.errors import InputError
from foldline.wire.overflow import error_body
from foldline.wire.streams.base import Numbering, Relay
from foldline.wire.streams.sse import Event, frame
from foldline.wire.streams.values import (
    as_index,
    as_object,
    as_objects,
    as_text,
    overlaid,
    total_usage,
    without,
)

_CACHE_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


@dataclass(slots=True)
class _Block:
    start: Json
    shown: int | None
    """Its index for the client; None if hidden."""
    deltas: list[Json] = field(default_factory=list)
    withdrawn: bool = False

    def assembled(self) -> Json:
        block = dict(self.start)
        texts: defaultdict[str, list[str]] = defaultdict(list)
        citations = []
        for delta in self.deltas:
            for key, value in without(delta, "type").items():
                if key == "citation":
                    citations.append(value)
                elif isinstance(value, str) and key not in ("signature", "encrypted_content"):
                    texts[key].append(value)
                else:
                    block[key] = value
        if arguments := "".join(texts.pop("partial_json", ())):
            try:
                block["input"] = decode(arguments.encode())
            except InputError:
                block["input"] = {}  # Cut off by the output cap; history must still parse.
        if citations:
            block["citations"] = as_objects(block.get("citations")) + citations
        return block | {key: as_text(block.get(key)) + "".join(parts) for key, parts in texts.items()}


def _is_hidden(block: Json, hidden: frozenset[str]) -> bool:
    return block.get("type") == "tool_use" and as_text(block.get("name")) in hidden


class AnthropicRelay(Relay):
    def __init__(self, hidden: frozenset[str], request: Json) -> None:
        super().__init__(hidden, request)
        self._numbering = Numbering()

    def _begin_round(self) -> None:
        super()._begin_round()
        self._message: Json | None = None
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._endings: list[Json] = []

    def _translate(self, event: Event) -> bytes:
        json = event.json
        match json.get("type"):
            case "message_start":
                self._message = as_object(json.get("message"))
                repeated, self._opened = self._opened and self._spliced, True
                return b"" if repeated else event.raw
            case "message_delta":
                self._endings.append(json)
                # Some servers send no message_stop.
                self._complete = self._complete or bool(as_object(json.get("delta")).get("stop_reason"))
                return b"" if self._spliced else event.raw
            case "message_stop":
                self._complete = True
                self._closed = self._closed or not self._spliced
                return b"" if self._spliced else event.raw
            case "content_block_start":
                self._start_block(as_index(json.get("index")), as_object(json.get("content_block")))
        block = self._by_index.get(as_index(json["index"])) if "index" in json else None
        if block is None:
            return event.raw
        if json.get("type") == "content_block_delta":
            block.deltas.append(as_object(json.get("delta")))
        elif json.get("type") == "content_block_stop" and json.get("incomplete"):
            # Clients delete such a block, so the next one takes its index.
            block.withdrawn = True
            if block.shown is not None:
                self._numbering.next = block.shown
        if block.shown is None:
            return b""
        return event.replaced(json | {"index": block.shown}) if self._spliced else event.raw

    def _start_block(self, index: int | None, start: Json) -> None:
        hide = _is_hidden(start, self._hidden)
        self._has_content = True
        self._spliced = self._spliced or hide
        block = _Block(start, None if hide else self._numbering.assign(index, self._spliced))
        self._blocks.append(block)
        self._by_index[index] = block

    def _body(self) -> Json | None:
        if self._message is None:
            return None
        layers = [self._message]
        for ending in self._endings:
            layers += [as_object(ending.get("delta")), without(ending, "type", "delta")]
        content = [block.assembled() for block in self._blocks if not block.withdrawn]
        return overlaid(layers) | {
            "content": as_objects(self._message.get("content")) + content,
            "usage": overlaid(as_object(layer.get("usage")) for layer in layers),
        }

    def _closing(self, bodies: list[Json]) -> bytes:
        merged, ending = self.merge(bodies, self._hidden), overlaid(self._endings)
        delta = as_object(ending.get("delta")) | {"stop_reason": merged.get("stop_reason")}
        # A count left out here would keep the value that the first round's opening event gave it.
        usage = overlaid([dict.fromkeys(_CACHE_COUNTS, 0), as_object(merged.get("usage"))])
        ending |= {"type": "message_delta", "delta": delta, "usage": usage}
        return frame(ending, b"message_delta") + frame({"type": "message_stop"}, b"message_stop")

    def _failure(self, message: str) -> bytes:
        return frame(decode(error_body("anthropic", 502, message)), b"error")

    @staticmethod
    def merge(bodies: list[Json], hidden: frozenset[str]) -> Json:
        blocks = [block for body in bodies for block in as_objects(body.get("content"))]
        content = [block for block in blocks if not _is_hidden(block, hidden)]
        if len(bodies) == 1 and len(content) == len(blocks):
            return bodies[0]
        merged = bodies[-1] | {"id": bodies[0].get("id"), "content": content}
        if merged.get("stop_reason") == "tool_use" and all(b.get("type") != "tool_use" for b in content):
            merged["stop_reason"] = "end_turn"
        if usage := total_usage(bodies, "output_tokens"):
            merged["usage"] = usage
        return merged

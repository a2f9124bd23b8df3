"""OpenAI Responses streams."""

from itertools import groupby

from foldline.codec import Json
from foldline.wire.streams.base import Numbering, Relay
from foldline.wire.streams.sse import Event, frame
from foldline.wire.streams.values import as_index, as_object, as_objects, as_text, total_usage

_PREAMBLE = ("response.created", "response.queued", "response.in_progress")
_TERMINAL = ("response.completed", "response.incomplete")
_ITEM_EVENTS = ("response.output_item.added", "response.output_item.done")


def _is_hidden(item: Json, hidden: frozenset[str]) -> bool:
    return item.get("type") == "function_call" and as_text(item.get("name")) in hidden


def _visible(items: list[Json], hidden: frozenset[str]) -> list[Json]:
    """Reasoning goes with the calls that it led to: sent back with no follower, it is refused."""
    kept: list[Json] = []
    reasoning: list[Json] = []
    for is_reasoning, run in groupby(items, lambda item: item.get("type") == "reasoning"):
        if is_reasoning:
            reasoning = list(run)
            continue
        if followers := [item for item in run if not _is_hidden(item, hidden)]:
            kept += reasoning + followers
        reasoning = []
    return kept + reasoning


def _without_tools(response: Json, hidden: frozenset[str]) -> Json:
    """A response echoes the request's tools. It is the same object if none of them is hidden."""
    tools = as_objects(response.get("tools"))
    shown = [tool for tool in tools if as_text(tool.get("name")) not in hidden]
    return response if len(shown) == len(tools) else response | {"tools": shown}


class ResponsesRelay(Relay):
    def __init__(self, hidden: frozenset[str], request: Json) -> None:
        super().__init__(hidden, request)
        self._numbering = Numbering()
        self._sequence = Numbering()
        self._opening: Json = {}  # The response as the client first saw it.

    def _begin_round(self) -> None:
        super()._begin_round()
        self._preamble: list[Event] = []
        self._response: Json | None = None
        self._terminal: Event | None = None
        self._finished: list[Json] = []
        # By output index and by id, as some servers give only one. None marks a hidden item.
        self._shown: dict[int | str, int | None] = {}

    def _is_error(self, json: Json) -> bool:
        return json.get("type") == "response.failed" or super()._is_error(json)

    def _translate(self, event: Event) -> bytes:
        json, kind = event.json, event.json.get("type")
        if kind in _PREAMBLE:
            self._response = as_object(json.get("response"))
            if self._opened:
                return b"" if self._spliced else self._numbered(event, json)
            self._preamble.append(event)
            return b""
        if kind in _TERMINAL:
            return self._end(event)
        item = as_object(json.get("item")) if kind in _ITEM_EVENTS else {}
        index = as_index(json.get("output_index"))
        ids = map(as_text, (json.get("item_id"), item.get("id"), item.get("call_id")))
        keys: list[int | str] = [index] if index is not None else []
        keys += filter(None, ids)
        known = next((key for key in keys if key in self._shown), None)
        self._has_content = self._has_content or bool(item or keys)
        if kind == "response.output_item.done" and item:
            self._finished.append(item)
        if _is_hidden(item, self._hidden):
            self._spliced = True
            self._shown.update(dict.fromkeys(keys))
            return b""
        if item and (known is None or kind == "response.output_item.added"):
            shown: int | None = self._numbering.assign(index, self._spliced)
            self._shown.update(dict.fromkeys(keys, shown))
        elif known is None:
            shown = index
        elif (shown := self._shown[known]) is None:
            return b""
        if self._spliced and index is not None:
            json = json | {"output_index": shown}
        return self._waiting() + self._numbered(event, json)

    def _end(self, event: Event) -> bytes:
        self._response, self._terminal = as_object(event.json.get("response")), event
        self._complete = True
        if any(_is_hidden(item, self._hidden) for item in as_objects(self._response.get("output"))):
            self._spliced = self._has_content = True
        if self._spliced:
            return b""
        self._closed = True
        return self._waiting() + self._numbered(event, event.json)

    def _numbered(self, event: Event, json: Json) -> bytes:
        if (number := as_index(json.get("sequence_number"))) is not None:
            number = self._sequence.assign(number, self._spliced)
            if self._spliced:
                json = json | {"sequence_number": number}
        if response := as_object(json.get("response")):
            shown = _without_tools(response, self._hidden)
            json = json if shown is response else json | {"response": shown}
        return event.raw if json is event.json else event.replaced(json)

    def _waiting(self) -> bytes:
        if not self._preamble:
            return b""
        events, self._preamble = self._preamble, []
        self._opened = True
        self._opening = _without_tools(as_object(events[0].json.get("response")), self._hidden)
        self.shown_id = as_text(self._opening.get("id"))
        return b"".join([self._numbered(event, event.json) for event in events])

    def _error(self, event: Event) -> bytes:
        json = event.json
        if self._spliced and json.get("type") == "response.failed":
            response = self.merge([*self._earlier, as_object(json.get("response"))], self._hidden)
            json = json | {"response": response | self._first_id()}
        return self._numbered(event, json)

    def _first_id(self) -> Json:
        """The SDKs refuse a stream whose id changes."""
        return {"id": self.shown_id} if self.shown_id else {}

    def _body(self) -> Json | None:
        if self._response is None:
            return None
        # The terminal event may list nothing, and its encrypted reasoning is not the one to send back.
        reasoning = {
            as_text(item.get("id")): item for item in self._finished if item.get("encrypted_content")
        }
        reasoning.pop("", None)
        listed = [reasoning.get(as_text(i.get("id")), i) for i in as_objects(self._response.get("output"))]
        return self._response | {"output": listed if len(listed) >= len(self._finished) else self._finished}

    def _closing(self, bodies: list[Json]) -> bytes:
        assert self._terminal is not None
        response = self.merge(bodies, self._hidden) | self._first_id()
        closing = self._numbered(self._terminal, self._terminal.json | {"response": response})
        return closing if closing.endswith((b"\n\n", b"\r\n\r\n")) else closing + b"\n\n"

    def _failure(self, message: str) -> bytes:
        return self.failure("server_error", "server_error", message)

    def failure(self, kind: str, code: str, message: str) -> bytes:
        # The SDKs raise on an `error` event with an error object; Codex reads only `response.failed`.
        opening = self._waiting()
        error = {"code": code, "message": message}
        response = {"object": "response", **self._opening, "status": "failed", "error": error, "output": []}
        events: list[Json] = [
            {"type": "error", **error, "param": None, "error": {"type": kind, **error}},
            {"type": "response.failed", "response": response},
        ]
        return opening + b"".join(
            frame(json | {"sequence_number": self._sequence.assign(None, True)}, json["type"].encode())
            for json in events
        )

    @staticmethod
    def merge(bodies: list[Json], hidden: frozenset[str]) -> Json:
        rounds = [as_objects(body.get("output")) for body in bodies]
        output = [item for items in rounds for item in _visible(items, hidden)]
        if len(bodies) == 1 and len(output) == len(rounds[0]):
            return _without_tools(bodies[0], hidden)
        merged = _without_tools(bodies[-1], hidden) | {"output": output}
        if "output_text" in merged:
            merged["output_text"] = "".join(as_text(body.get("output_text")) for body in bodies)
        if usage := total_usage(bodies, "output_tokens"):
            merged["usage"] = usage
        return merged

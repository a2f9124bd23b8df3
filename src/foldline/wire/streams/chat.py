"""Chat Completions streams, from OpenAI and the compatible servers."""

from collections import defaultdict

from foldline.codec import Json, decode
from foldline.wire.overflow import error_body
from foldline.wire.streams.base import Numbering, Relay
from foldline.wire.streams.chat_deltas import Call, Choice, joined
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

_DONE = b"data: [DONE]\n\n"


def _place(choice: Json) -> int:
    return as_index(choice.get("index")) or 0


def _is_hidden(call: Json, hidden: frozenset[str]) -> bool:
    return as_text(as_object(call.get("function")).get("name")) in hidden


def _calls(choice: Json) -> list[Json]:
    return as_objects(as_object(choice.get("message")).get("tool_calls"))


def _merged_choice(rounds: list[Json], hidden: frozenset[str]) -> Json:
    message = joined([without(as_object(choice.get("message")), "tool_calls") for choice in rounds])
    merged = rounds[-1] | {"message": message}
    if calls := [call for choice in rounds for call in _calls(choice) if not _is_hidden(call, hidden)]:
        message["tool_calls"] = calls
    elif merged.get("finish_reason") == "tool_calls":
        merged["finish_reason"] = "stop"
        # With neither content nor calls, the message would be refused when sent back.
        message["content"] = message.get("content") or ""
    if any(choice.get("logprobs") for choice in rounds):
        merged["logprobs"] = joined([as_object(choice.get("logprobs")) for choice in rounds])
    return merged


class ChatRelay(Relay):
    def __init__(self, hidden: frozenset[str], request: Json) -> None:
        super().__init__(hidden, request)
        self._numberings: defaultdict[int, Numbering] = defaultdict(Numbering)
        self._has_role: set[int] = set()
        self._id = ""

    def _begin_round(self) -> None:
        super()._begin_round()
        self._envelope: Json = {}
        self._choices: defaultdict[int, Choice] = defaultdict(Choice)
        self._unfinished: set[int] = set()
        # Chunks wait here while a call's name could still turn out to be a hidden one.
        self._queue: list[tuple[Event, list[list[Call]]]] = []

    def _is_error(self, json: Json) -> bool:
        return json.get("object") == "error" or super()._is_error(json)

    def _done(self, event: Event) -> bytes:
        self._complete = True
        return self._waiting() + super()._done(event)

    def _translate(self, event: Event) -> bytes:
        json = event.json
        if "choices" not in json and "usage" not in json:
            if not self._queue:
                return event.raw
            self._queue.append((event, []))
            return b""
        self._envelope.update((key, value) for key, value in json.items() if value is not None)
        calls = [self._record(part) for part in as_objects(json.get("choices"))]
        self._queue.append((event, calls))
        if any(self._may_become_hidden(call) for each in calls for call in each):
            return b""
        return self._waiting()

    def _record(self, part: Json) -> list[Call]:
        place = _place(part)
        calls = self._choices[place].add(part)
        if not self._has_content:
            self._has_content = any(without(as_object(part.get("delta")), "role").values())
        if self._choices[place].finish_reason:
            self._unfinished.discard(place)
        else:
            self._unfinished.add(place)
        # Some servers send no [DONE].
        self._complete = not self._unfinished
        return calls

    def _may_become_hidden(self, call: Call) -> bool:
        if call.decided or call.name in self._hidden or (call.name and call.has_arguments):
            return False
        return any(name.startswith(call.name) for name in self._hidden)

    def _waiting(self) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join([self._shown_chunk(event, calls) for event, calls in queue])

    def _shown_chunk(self, event: Event, calls: list[list[Call]]) -> bytes:
        json = event.json
        if "choices" not in json and "usage" not in json:
            return event.raw
        parts = list(zip(as_objects(json.get("choices")), calls, strict=True))
        self._spliced = self._spliced or any(call.name in self._hidden for each in calls for call in each)
        for part, each in parts:
            for call in each:
                if not call.decided and call.name not in self._hidden:
                    call.shown = self._numberings[_place(part)].assign(call.index, self._spliced)
                call.decided = True
        self._id = self._id or as_text(json.get("id"))
        self._opened = True
        if not self._spliced:
            self._has_role.update(_place(part) for part, _ in parts)
            return event.raw
        choices = [shown for part, each in parts if (shown := self._shown_part(part, each))]
        if not choices:
            return b""
        return event.replaced(without(json, "usage") | {"id": self._id, "choices": choices})

    def _shown_part(self, part: Json, calls: list[Call]) -> Json | None:
        original = as_object(part.get("delta"))
        # SDKs append every string that they are sent, a second role included.
        delta = without(original, "role", "tool_calls")
        entries = zip(as_objects(original.get("tool_calls")), calls, strict=True)
        if shown := [entry | {"index": call.shown} for entry, call in entries if call.shown is not None]:
            delta["tool_calls"] = shown
        if _place(part) not in self._has_role:
            self._has_role.add(_place(part))
            delta["role"] = "assistant"
        return part | {"delta": delta, "finish_reason": None} if any(delta.values()) else None

    def _body(self) -> Json | None:
        if not self._choices:
            return None
        choices = [choice.assembled() | {"index": place} for place, choice in sorted(self._choices.items())]
        return without(self._envelope, "obfuscation") | {"object": "chat.completion", "choices": choices}

    def _closing(self, bodies: list[Json]) -> bytes:
        merged = self.merge(bodies, self._hidden)
        envelope = without(merged, "usage") | {"id": self._id, "object": "chat.completion.chunk"}
        endings = [
            without(choice, "message", "logprobs")
            | {
                "delta": {"content": ""} if choice["message"].get("content") == "" else {},
                "finish_reason": choice["finish_reason"] or ("tool_calls" if _calls(choice) else "stop"),
            }
            for choice in merged["choices"]
        ]
        chunks = [envelope | {"choices": endings}]
        if usage := merged.get("usage"):
            # A client that did not ask for usage may not expect a chunk without choices.
            if as_object(self._request.get("stream_options")).get("include_usage"):
                chunks.append(envelope | {"choices": []})
            chunks[-1]["usage"] = usage
        return b"".join(map(frame, chunks)) + _DONE

    def _failure(self, message: str) -> bytes:
        return frame(decode(error_body("chat", 502, message))) + _DONE

    @staticmethod
    def merge(bodies: list[Json], hidden: frozenset[str]) -> Json:
        choices = [choice for body in bodies for choice in as_objects(body.get("choices"))]
        if len(bodies) == 1 and not any(
            _is_hidden(call, hidden) for each in choices for call in _calls(each)
        ):
            return bodies[0]
        rounds = defaultdict(list)
        for choice in choices:
            rounds[_place(choice)].append(choice)
        merged = overlaid([bodies[-1], {"id": bodies[0].get("id")}])
        merged["choices"] = [_merged_choice(each, hidden) for _, each in sorted(rounds.items())]
        if usage := total_usage(bodies, "completion_tokens"):
            merged["usage"] = usage
        return merged

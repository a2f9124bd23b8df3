"""A corpus session, ready to be played through a proxy or an agent loop."""

from dataclasses import dataclass, replace
from pathlib import Path

from foldline import transcripts
from foldline.codec import Json, encode
from foldline.evaluate.needs import Call, needs_of
from foldline.testing import Call as ToolCall
from foldline.testing import Reply
from foldline.wire import format_named

CHAT = format_named("chat")


@dataclass(frozen=True)
class Turn:
    """What an agent loop is told, and the model calls that it makes before it returns."""

    said: list[list[str]]
    calls: list[Call]


class Recording:
    def __init__(self, path: Path) -> None:
        (transcript,) = transcripts.load(path)
        self.name = path.name.partition(".")[0]
        self.messages = transcript.messages
        self._readings = [CHAT.read([message]) for message in self.messages]
        # Most logs leave out the tool definitions. An agent loop needs them, so everyone gets the same stubs.
        names = sorted({call.name for reading in self._readings for call in reading.client_calls})
        stubs = [CHAT.tool(name, name, {"type": "object", "properties": {}}) for name in names]
        self.tools: list[Json] = transcript.params.get("tools") or stubs
        params = transcript.params | ({"tools": self.tools} if self.tools else {})
        self.transcript = replace(transcript, params=params)
        self.needs = needs_of(self.transcript)

    def body(self, call: Call) -> bytes:
        return encode(self.transcript.params | {"messages": self.messages[: call.start]})

    def reply(self, call: Call) -> Reply:
        if call.start == len(self.messages):
            return Reply("Done.")
        reading = self._readings[call.start]
        calls = [ToolCall(part.name, part.text, part.call_id) for part in reading.client_calls]
        thinking = "".join(part.text for part in reading.of("reasoning"))
        return Reply(reading.text or ("" if calls else "Done."), calls, thinking or None)

    def results(self) -> dict[str, str]:
        return {part.call_id: part.text for reading in self._readings for part in reading.of("result")}

    def turns(self) -> list[Turn]:
        turns: list[Turn] = []
        position = next(i for i, reading in enumerate(self._readings) if reading.role != "instruction")
        for call in self.needs.calls:
            between = self._readings[position : call.start]
            said = [[part.text for part in r.of("text")] for r in between if r.role != "result"]
            if said or not between:
                turns.append(Turn([texts for texts in said if any(texts)] or [["Go on."]], []))
            turns[-1].calls.append(call)
            position = call.end
        return turns

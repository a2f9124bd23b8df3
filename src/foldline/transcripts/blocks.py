"""Anthropic content blocks from a log, gathered into valid messages."""

from foldline.codec import Json
from foldline.transcripts.history import History
from foldline.transcripts.transcript import Notes

_TOOL_BLOCKS = ("tool_use", "tool_result")


class Blocks:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._history = History(notes, call_key="id", result_key="tool_use_id")

    def add_user(self, content: str | list[Json]) -> None:
        blocks = _without_blanks(content)
        for block in blocks:
            if block["type"] == "tool_result":
                self._history.result({"tool_use_id": "", **block})
        self._history.say("user", [block for block in blocks if block["type"] not in _TOOL_BLOCKS])

    def add_reply(self, content: str | list[Json], reply_id: str | None) -> None:
        for block in _without_blanks(content):
            if block["type"] == "thinking" and not block.get("signature"):
                self._notes["unsigned reasoning blocks left out"] += 1
            elif block["type"] == "tool_use":
                self._history.reply({"id": "", "input": {}, **block}, is_call=True, reply_id=reply_id)
            elif block["type"] != "tool_result":
                self._history.reply(block, reply_id=reply_id)

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        for turn in self._history.turns():
            messages.append({"role": turn.role, "content": turn.parts})
            if turn.results:
                messages.append({"role": "user", "content": turn.results})
        return messages


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _without_blanks(content: str | list[Json]) -> list[Json]:
    blocks = [text_block(content)] if isinstance(content, str) else content
    return [block for block in blocks if block["type"] != "text" or block.get("text", "").strip()]

"""A tool loop's history in each API, kept as bytes so that building a request costs the client little."""

import random
from functools import cache

from foldline.codec import encode

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
HEADERS = {"content-type": "application/json", "authorization": "Bearer dummy"}

_WORDS = """build cache module linked parser queue worker ready table index request session token window
failed passed return import value config server client update record stream error warning the of in for with
""".split()  # noqa: SIM905


def text(draw, size):
    """Lines of a build log, with paths and numbers."""
    lines = []
    while size > 0:
        folder, file, *words = draw.choices(_WORDS, k=11)
        lines.append(f"src/{folder}/{file}.py:{draw.randrange(900)} {' '.join(words)}")
        size -= len(lines[-1]) + 2
    return "\n".join(lines)


class History:
    def __init__(self, api, name, stream):
        self.api, self.steps = api, 0
        self._draw = random.Random(name)
        self._messages = bytearray(encode({"role": "user", "content": f"Fix the build of {name}."}))
        self._opening = _opening(api, stream)

    def __len__(self):
        return len(self._messages)

    def grow(self, size):
        """Adds a note, a call and its result, about `size` bytes in all."""
        self.steps += 1
        note, result = text(self._draw, size // 4), text(self._draw, size * 3 // 4 - 250)
        for item in _step(self.api, f"call_{self.steps}", note, {"path": f"log/{self.steps}.txt"}, result):
            self._messages += b"," + encode(item)

    def body(self):
        return b"".join((self._opening, self._messages, b"]}"))


@cache
def _opening(api, stream):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tool = {"name": "read", "parameters": schema}
    fields = {
        "chat": {"tools": [{"type": "function", "function": tool}], "messages": []},
        "responses": {"tools": [{"type": "function", **tool}], "store": False, "input": []},
        "anthropic": {
            "tools": [{"name": "read", "input_schema": schema}],
            "max_tokens": 4000,
            "cache_control": {"type": "ephemeral"},
            "messages": [],
        },
    }
    return encode({"model": "scripted", "stream": stream, **fields[api]}).removesuffix(b"]}")


def _step(api, id, note, arguments, result):
    call = {"name": "read", "arguments": encode(arguments).decode()}
    if api == "chat":
        calls = [{"id": id, "type": "function", "function": call}]
        return [
            {"role": "assistant", "content": note, "tool_calls": calls},
            {"role": "tool", "tool_call_id": id, "content": result},
        ]
    if api == "responses":
        return [
            {"role": "assistant", "content": note},
            {"type": "function_call", "call_id": id, **call},
            {"type": "function_call_output", "call_id": id, "output": result},
        ]
    use = {"type": "tool_use", "id": id, "name": "read", "input": arguments}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": note}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
    ]

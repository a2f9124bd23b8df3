"""OpenAI Chat Completions."""

from collections.abc import Iterator

from foldline.codec import Json
from foldline.testing.apis.base import Api, arguments, fragments, output_tokens, require
from foldline.testing.prompt import (
    Block,
    RefusedError,
    Turn,
    block,
    call_block,
    content_blocks,
    read_each,
    read_tools,
)
from foldline.testing.script import Reply, Request


def _read_message(message: Json) -> Turn:
    role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
    require(
        role in ("system", "developer", "user", "assistant", "tool", "function"), f"unknown role {role!r}"
    )
    require(calls != [], "'tool_calls' must not be an empty array")
    require(
        content is not None or calls or message.get("refusal"), "'content' is required without 'tool_calls'"
    )
    if role == "tool":
        is_text = isinstance(content, str) or all(part["type"] == "text" for part in message["content"])
        require(is_text, "a message with role 'tool' can hold only text")
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        id = message["tool_call_id"]
        return Turn(role, (block("result", {"id": id, "content": parts}, parts, id=id),))
    thinking = message.get("reasoning_content") or message.get("reasoning")
    blocks = [block("thinking", {"text": thinking}, thinking)] if thinking else []
    return Turn(role, (*blocks, *content_blocks(content or None), *map(_read_call, calls or ())))


def _read_call(call: Json) -> Block:
    if custom := call.get("custom"):
        return block("call", custom, custom["input"], id=call["id"], name=custom["name"])
    name, text = call["function"]["name"], call["function"]["arguments"]
    return call_block({"id": call["id"], "name": name, "arguments": text}, call["id"], name, text)


def _check_pairing(turns: list[Turn]) -> None:
    waiting: list[str] = []
    for index, turn in enumerate([*turns, Turn("end", ())]):
        if turn.role == "tool":
            require(
                turn.blocks[0].id in waiting,
                f"messages.{index}: messages with role 'tool' must be a response to a preceding message "
                "with 'tool_calls'",
            )
            waiting.remove(turn.blocks[0].id)
            continue
        if waiting:
            raise RefusedError(
                f"messages.{index}: an assistant message with 'tool_calls' must be followed by tool messages "
                f"responding to each 'tool_call_id'. These had no response: {', '.join(waiting)}",
            )
        waiting = [call.id for call in turn.of("call")]


class Chat(Api):
    name = "chat"

    def read(self, request: Request) -> list[Turn]:
        body = request.body
        require(body.get("messages"), "'messages' must not be empty")
        require(body.get("stream") or not body.get("stream_options"), "'stream_options' needs 'stream'")
        require(isinstance(body.get("stream_options") or {}, dict), "'stream_options' must be an object")
        require(body.get("tools") or not body.get("tool_choice"), "'tool_choice' needs 'tools'")
        turns = read_each(_read_message, body["messages"], "messages")
        _check_pairing(turns)
        return read_each(read_tools, [body.get("tools") or []], "tools") + turns

    def render(self, request: Request, reply: Reply, serial: str) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        if reply.thinking:
            message["reasoning_content"] = reply.thinking
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": call.id or f"call_{serial}_{place}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": arguments(call)},
                }
                for place, call in enumerate(reply.calls)
            ]
        reason = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
        output = output_tokens(reply)
        return {
            "id": f"chatcmpl-{serial}",
            "object": "chat.completion",
            "created": 1,
            "model": request.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": request.tokens,
                "completion_tokens": output,
                "total_tokens": request.tokens + output,
                "prompt_tokens_details": {"cached_tokens": request.cached_tokens},
            },
        }

    def events(self, request: Request, response: Json) -> Iterator[Json | bytes]:
        envelope = {key: response[key] for key in ("id", "created", "model")} | {
            "object": "chat.completion.chunk"
        }
        (choice,) = response["choices"]
        for delta in _deltas(choice["message"]):
            yield envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if (request.body.get("stream_options") or {}).get("include_usage"):
            yield envelope | {"choices": [], "usage": response["usage"]}
        yield b"data: [DONE]\n\n"


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for key in ("reasoning_content", "content"):
        yield from ({key: piece} for piece in fragments(message.get(key) or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in fragments(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

"""Anthropic Messages.

A signature names the prompt before its block, the block's text and the thinking block before it, so the
provider can check one without remembering it.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from foldline.codec import Json, decode, encode
from foldline.testing.apis.base import Api, arguments, fragments, output_tokens, require
from foldline.testing.cache import Cache
from foldline.testing.prompt import (
    Block,
    RefusedError,
    Turn,
    block,
    content_blocks,
    fingerprint,
    prefixes,
    read_each,
    read_tools,
)
from foldline.testing.script import Reply, Request

_SIGNED = "scripted"
_MAX_MARKERS = 4
_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _read_block(part: Json) -> Block:
    match part["type"]:
        case "text":
            require(part["text"].strip(), "text content blocks must contain non-whitespace text")
            return block("text", part, part["text"])
        case "tool_use":
            require(isinstance(part["input"], dict), "tool_use.input: Input should be a valid dictionary")
            return block("call", part, encode(part["input"]).decode(), id=part["id"], name=part["name"])
        case "tool_result":
            return block("result", part, part.get("content"), id=part["tool_use_id"])
        case "thinking" | "redacted_thinking":
            require(not part.get("cache_control"), "thinking blocks cannot have cache_control")
            signature = part["signature" if part["type"] == "thinking" else "data"]
            return block("thinking", part, part.get("thinking"), signature=signature)
    return block("other", part, [part])


def _read_message(message: Json) -> Turn:
    role, content = message["role"], message["content"]
    require(role in ("user", "assistant", "system"), f"unknown role {role!r}")
    sets_effort = role == "system" and message.get("output_config")
    require(content or sets_effort, "all messages must have non-empty content")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    turn = Turn(role, tuple(map(_read_block, parts)))
    require(role == "assistant" or not turn.of("call"), "tool_use blocks can only be in assistant messages")
    require(role == "user" or not turn.of("result"), "tool_result blocks can only be in user messages")
    return turn


def _read_system(system: Any) -> Turn:
    # Claude Code's attribution line is not part of the prompt.
    blocks = (
        each for each in content_blocks(system) if not each.text.startswith("x-anthropic-billing-header")
    )
    return Turn("instructions", tuple(blocks))


def _merged(turns: list[Turn]) -> list[Turn]:
    """Neighbours of one role are one message. Its id is the place of the first, for errors."""
    merged = []
    for role, run in groupby(enumerate(turns), lambda entry: entry[1].role):
        entries = list(run)
        blocks = tuple(each for _, turn in entries for each in turn.blocks)
        merged.append(Turn(role, blocks, f"messages.{entries[0][0]}"))
    return merged


def _check_order(messages: list[Turn]) -> None:
    require(messages[0].role == "user", 'messages.0: the first message must use the "user" role')
    require(messages[-1].role != "assistant", "the conversation must end with a user message")
    for before, turn in pairwise([Turn("start", ()), *messages]):
        if "system" in (before.role, turn.role):
            require(
                (before.role, turn.role) in (("user", "system"), ("system", "assistant")),
                f"{turn.id}: a system message must follow a user message, and not precede one",
            )
        calls, results = before.of("call"), turn.of("result")
        if calls or results:
            _check_results(before, turn, [call.id for call in calls], [result.id for result in results])
    ids = [call.id for turn in messages for call in turn.of("call")]
    require(len(ids) == len(set(ids)), "`tool_use` ids must be unique")


def _check_results(before: Turn, turn: Turn, calls: list[str], results: list[str]) -> None:
    if orphans := [id for id in results if id not in calls]:
        raise RefusedError(f"{turn.id}: unexpected `tool_use_id` found in `tool_result` blocks: {orphans[0]}")
    leading = [each.id for each in turn.blocks[: len(results)] if each.kind == "result"]
    if missing := [id for id in calls if id not in leading]:
        raise RefusedError(
            f"{before.id}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            + missing[0]
        )
    require(len(results) == len(set(results)), f"{turn.id}: each `tool_use` must have a single result")


def _check_turn_opens_with_thinking(messages: list[Turn]) -> None:
    """A turn runs from the last user message that holds no results."""
    opening = None
    for turn in reversed(messages):
        if turn.role == "user" and not turn.of("result"):
            break
        opening = turn if turn.role == "assistant" else opening
    if opening and opening.blocks[0].kind != "thinking":
        raise RefusedError(
            f"{opening.id}.content.0.type: Expected `thinking` or `redacted_thinking`. When `thinking` is "
            "enabled, a final `assistant` message must start with a thinking block"
        )


def _signature(prefix: str, text: str, previous: str) -> str:
    return ".".join((_SIGNED, fingerprint(prefix, text), fingerprint(previous)))


def _stale(turns: list[Turn]) -> list[Block]:
    stale, previous = [], ""
    for _, each, prefix in prefixes(turns, skip="thinking"):
        if each.kind != "thinking":
            continue
        expected = _signature(prefix, each.text, previous)
        # The oldest blocks may be gone, so the first that is kept can name any predecessor.
        valid = (
            each.signature == expected if previous else each.signature.startswith(expected.rsplit(".", 1)[0])
        )
        if each.signature.startswith(f"{_SIGNED}.") and not valid:
            stale.append(each)
        else:
            previous = each.signature
    return stale


class Anthropic(Api):
    name = "anthropic"

    def read(self, request: Request) -> list[Turn]:
        body = request.body
        require(body.get("messages"), "messages: at least one message is required")
        messages = read_each(_read_message, body["messages"], "messages")
        merged = _merged(messages)
        _check_order(merged)
        counting = request.path.endswith("count_tokens")
        require(counting or body.get("max_tokens") is not None, "max_tokens: Field required")
        thinking = body.get("thinking") or {}
        if thinking.get("type") == "enabled":
            require(
                counting or body["max_tokens"] > thinking["budget_tokens"],
                "`max_tokens` must be greater than `thinking.budget_tokens`",
            )
            require(
                self.tool_choice(body)[0] != "required",
                "Thinking may not be enabled when tool_choice forces tool use.",
            )
            _check_turn_opens_with_thinking(merged)
        turns = read_each(read_tools, [body.get("tools") or []], "tools")
        turns += read_each(_read_system, [body.get("system") or []], "system") + messages
        markers = sum(each.markers for turn in turns for each in turn.blocks) + bool(
            body.get("cache_control")
        )
        require(
            markers <= _MAX_MARKERS,
            f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided. Found {markers}.",
        )
        if not (stale := _stale(turns)):
            return turns
        if (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") != "drop_block":
            index = next(index for index, turn in enumerate(messages) if stale[0] in turn.blocks)
            raise RefusedError(
                f"messages.{index}.content.{messages[index].blocks.index(stale[0])}: Invalid `signature` in "
                "`thinking` block. The block is bound to a different conversation."
            )
        beta = "thinking-binding-controls"
        require(beta in request.headers.get("anthropic-beta", ""), f"`block_binding` needs the beta {beta}")
        request.dropped_reasoning = len(stale)
        return [Turn(turn.role, tuple(each for each in turn.blocks if each not in stale)) for turn in turns]

    def tool_choice(self, body: Json) -> tuple[str, str | None]:
        choice = body.get("tool_choice") or {"type": "auto"}
        return "required" if choice["type"] in ("any", "tool") else choice["type"], choice.get("name")

    def cached(self, cache: Cache, request: Request) -> tuple[int, int]:
        return cache.marked(request.body, request.turns)

    def overflow(self, sent: int, output: int, window: int) -> RefusedError:
        if sent > window:
            return RefusedError(f"prompt is too long: {sent} tokens > {window} maximum")
        return RefusedError(
            f"input length and `max_tokens` exceed context limit: {sent} + {output} > {window}, "
            "decrease input length or `max_tokens` and try again"
        )

    def error(self, error: RefusedError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(error)}}

    def render(self, request: Request, reply: Reply, serial: str) -> Json:
        content: list[Json] = []
        thinking = reply.thinking
        if thinking is None and (request.body.get("thinking") or {}).get("type") == "enabled":
            thinking = ""  # Without a block, the client's next request in this turn would be refused.
        if thinking is not None:
            blocks = list(prefixes(request.turns, skip="thinking"))
            previous = next(
                (each.signature for _, each, _ in reversed(blocks) if each.kind == "thinking"), ""
            )
            signature = _signature(blocks[-1][2], thinking, previous)
            content.append({"type": "thinking", "thinking": thinking, "signature": signature})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for place, call in enumerate(reply.calls):
            id, input = call.id or f"toolu_{serial}_{place}", decode(arguments(call).encode())
            content.append({"type": "tool_use", "id": id, "name": call.name, "input": input})
        return {
            "id": f"msg_{serial}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": request.tokens - request.cached_tokens - request.written_tokens,
                "cache_creation_input_tokens": request.written_tokens,
                "cache_read_input_tokens": request.cached_tokens,
                "output_tokens": output_tokens(reply),
            },
        }

    def events(self, request: Request, response: Json) -> Iterator[Json | bytes]:
        opening = {"content": [], "stop_reason": None, "usage": response["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": response | opening}
        yield {"type": "ping"}
        for index, part in enumerate(response["content"]):
            empty, deltas = _deltas(part)
            yield {"type": "content_block_start", "index": index, "content_block": part | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": response["usage"]}
        yield {"type": "message_stop"}


def _deltas(part: Json) -> tuple[Json, list[Json]]:
    kind = part["type"]
    if kind == "tool_use":
        pieces = fragments(encode(part["input"]).decode())
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in fragments(part[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    return {"thinking": "", "signature": ""}, [
        *deltas,
        {"type": "signature_delta", "signature": part["signature"]},
    ]

"""OpenAI Responses.

Encrypted reasoning names the prompt before it, and the id of the item that follows names the reasoning.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from foldline.codec import Json
from foldline.testing.apis.base import Api, arguments, fragments, output_tokens, require
from foldline.testing.prompt import (
    RefusedError,
    Turn,
    block,
    call_block,
    content_blocks,
    prefixes,
    read_each,
    read_tools,
)
from foldline.testing.script import Call, Reply, Request

_SEALED = "scripted."
_FOLLOWS = "_after_"
_MAX_STORED = 256


def _read_item(item: Json) -> Turn:
    kind, id, call_id = item.get("type") or "message", item.get("id") or "", item.get("call_id")
    # Clients differ in whether they send these back, and the model never reads them.
    source = {key: value for key, value in item.items() if key not in ("id", "status")}
    if kind == "message":
        role, content = item["role"], item["content"]
        require(role in ("system", "developer", "user", "assistant"), f"unknown role {role!r}")
        right, wrong = ("output_text", "input_text") if role == "assistant" else ("input_text", "output_text")
        if not isinstance(content, str):
            require(
                all(part["type"] not in (wrong, "text") for part in content), f"{role} text must be {right!r}"
            )
            content = [{"type": right, "text": part["text"]} if "text" in part else part for part in content]
        return Turn(role, tuple(content_blocks(content, right)), id)
    if kind == "reasoning":
        parts = [*item["summary"], *(item.get("content") or ())]
        return Turn(
            "reasoning",
            (block("thinking", source, parts, signature=item.get("encrypted_content") or ""),),
            id,
        )
    if kind == "additional_tools":
        return read_tools(item["tools"])
    if kind == "function_call":
        source = {key: item[key] for key in ("call_id", "name", "arguments")}
        return Turn("assistant", (call_block(source, item["call_id"], item["name"], item["arguments"]),), id)
    if call_id and kind.endswith("_call"):
        call = block("call", source, item.get("input") or [source], id=call_id, name=item.get("name") or kind)
        return Turn("assistant", (call,), id)
    if call_id and kind.endswith("_output"):
        output = item.get("output", source)
        return Turn(
            "tool", (block("result", source, [output] if isinstance(output, dict) else output, id=call_id),)
        )
    readable = [{key: value for key, value in source.items() if key not in ("encrypted_content", "result")}]
    return Turn("assistant" if kind.endswith("_call") else "other", (block("other", source, readable),), id)


def _read_instructions(text: str) -> Turn:
    return Turn("instructions", tuple(content_blocks(text or None)))


def _check_pairing(turns: list[Turn]) -> None:
    waiting: Counter[str] = Counter()
    for each in (each for turn in turns for each in turn.blocks):
        if each.kind == "call":
            waiting[each.id] += 1
        elif each.kind == "result":
            require(waiting[each.id], f"No tool call found for function call output with call_id {each.id}.")
            waiting[each.id] -= 1
    for id in +waiting:
        raise RefusedError(f"No tool output found for function call {id}.")
    for id, count in Counter(turn.id for turn in turns if turn.id).items():
        require(count == 1, f"Duplicate item found with id {id}.")


def _check_reasoning_units(turns: list[Turn]) -> None:
    for before, turn in pairwise([Turn("start", ()), *turns, Turn("end", ())]):
        needed = turn.id.partition(_FOLLOWS)[2]
        if needed and (before.role != "reasoning" or before.id not in ("", needed)):
            raise RefusedError(
                f"Item '{turn.id}' was provided without its required 'reasoning' item: '{needed}'."
            )
        if before.role != "reasoning":
            continue
        # Real models may reason twice in a row. This one never does.
        if before.blocks[0].signature.startswith(_SEALED):
            followed = turn.role == "assistant" and (needed or not turn.id)
        else:
            followed = turn.role in ("assistant", "reasoning")
        require(
            followed,
            f"Item '{before.id}' of type 'reasoning' was provided without its required following item.",
        )


class Responses(Api):
    name = "responses"

    def __init__(self) -> None:
        self._stored: dict[str, list[Turn]] = {}

    def read(self, request: Request) -> list[Turn]:
        body, items = request.body, request.body.get("input") or []
        require(items, "'input' must not be empty")
        turns = read_each(
            _read_item, [{"role": "user", "content": items}] if isinstance(items, str) else items, "input"
        )
        if previous := body.get("previous_response_id"):
            if previous not in self._stored:
                message = f"Previous response with id '{previous}' not found."
                raise RefusedError(message, code="previous_response_not_found")
            turns = self._stored[previous] + turns
        _check_pairing(turns)
        _check_reasoning_units(turns)
        head = read_each(read_tools, [body.get("tools") or []], "tools")
        head += read_each(_read_instructions, [body.get("instructions")], "instructions")
        stale = {
            each.signature
            for _, each, prefix in prefixes(head + turns, skip="thinking")
            if each.signature.startswith(_SEALED) and each.signature != _SEALED + prefix
        }
        request.dropped_reasoning = len(stale)
        return head + [
            Turn(turn.role, (block("thinking", {}, ""),), turn.id)
            if turn.role == "reasoning" and turn.blocks[0].signature in stale
            else turn
            for turn in turns
        ]

    def overflow(self, sent: int, output: int, window: int) -> RefusedError:
        message = (
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        )
        return RefusedError(message, code="context_length_exceeded")

    def refusal_events(self, request: Request, error: RefusedError, serial: str) -> list[Json] | None:
        if error.code != "context_length_exceeded":
            return None
        response = _response(request, serial)
        return [*_preamble(response), *self.error_events(response, error)]

    def error_events(self, response: Json, error: RefusedError) -> list[Json]:
        failure = {"code": error.code or "server_error", "message": str(error)}
        return [
            {"type": "error", **self.error(error)},
            {
                "type": "response.failed",
                "response": response | _UNFINISHED | {"status": "failed", "error": failure},
            },
        ]

    def frames(self, events: Iterable[Json | bytes]) -> list[bytes]:
        return super().frames(
            event if isinstance(event, bytes) else event | {"sequence_number": number}
            for number, event in enumerate(events)
        )

    def render(self, request: Request, reply: Reply, serial: str) -> Json:
        output = [_call_item(request, call, f"{serial}_{place}") for place, call in enumerate(reply.calls)]
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
            output.insert(0, {"id": f"msg_{serial}", **message})
        if reply.thinking is not None:
            if output:
                output[0]["id"] += f"{_FOLLOWS}rs_{serial}"
            output.insert(0, _reasoning_item(request, reply.thinking, serial))
        produced = output_tokens(reply)
        response = _response(request, serial) | {
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": output,
            "usage": {
                "input_tokens": request.tokens,
                "input_tokens_details": {"cached_tokens": request.cached_tokens},
                "output_tokens": produced,
                "output_tokens_details": {"reasoning_tokens": output_tokens(Reply(thinking=reply.thinking))},
                "total_tokens": request.tokens + produced,
            },
        }
        if request.dropped_reasoning:
            response["input_transformations"] = [{"reason": "prefix_mismatch"}] * request.dropped_reasoning
        if response["store"]:
            self._store(response, request)
        return response

    def _store(self, response: Json, request: Request) -> None:
        try:
            self._stored[response["id"]] = request.turns[2:] + read_each(
                _read_item, response["output"], "output"
            )
        except RefusedError:
            return  # The script asked for broken arguments, which cannot be continued from.
        if len(self._stored) > _MAX_STORED:
            del self._stored[next(iter(self._stored))]

    def events(self, request: Request, response: Json) -> Iterator[Json | bytes]:
        yield from _preamble(response)
        for index, item in enumerate(response["output"]):
            empty, inner = _item_events(item)
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            yield from (event | {"item_id": item["id"], "output_index": index} for event in inner)
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{response['status']}", "response": response}


_UNFINISHED: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}


def _response(request: Request, serial: str) -> Json:
    body = request.body
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "error": None,
        "store": body.get("store") is not False,
        "tools": body.get("tools") or [],
        "tool_choice": body.get("tool_choice") or "auto",
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
    }


def _preamble(response: Json) -> list[Json]:
    return [
        {"type": f"response.{stage}", "response": response | _UNFINISHED}
        for stage in ("created", "in_progress")
    ]


def _reasoning_item(request: Request, text: str, serial: str) -> Json:
    prefix = [prefix for _, _, prefix in prefixes(request.turns, skip="thinking")][-1]
    summary = [{"type": "summary_text", "text": text}] if text else []
    return {
        "id": f"rs_{serial}",
        "type": "reasoning",
        "summary": summary,
        "encrypted_content": _SEALED + prefix,
    }


def _call_item(request: Request, call: Call, serial: str) -> Json:
    item = {
        "id": f"fc_{serial}",
        "call_id": call.id or f"call_{serial}",
        "name": call.name,
        "status": "completed",
    }
    items = request.body["input"] if isinstance(request.body["input"], list) else []
    added = (tool for each in items if each.get("type") == "additional_tools" for tool in each["tools"])
    for group in (*(request.body.get("tools") or ()), *added):
        for tool in group.get("tools") or [group]:
            if tool.get("name") == call.name:
                item |= {} if tool is group else {"namespace": group["name"]}
                if tool.get("type") == "custom":
                    return item | {"type": "custom_tool_call", "input": arguments(call)}
    return item | {"type": "function_call", "arguments": arguments(call)}


def _item_events(item: Json) -> tuple[Json, list[Json]]:
    """How the item looks when it is announced, and the events that fill it."""
    match item["type"]:
        case "function_call":
            return {"arguments": ""}, _text_events("function_call_arguments", "arguments", item)
        case "custom_tool_call":
            return {"input": ""}, _text_events("custom_tool_call_input", "input", item)
        case "reasoning":
            field, part_event, text_event = "summary", "reasoning_summary_part", "reasoning_summary_text"
        case _:
            field, part_event, text_event = "content", "content_part", "output_text"
    events: list[Json] = []
    for part in item[field]:
        events.append({"type": f"response.{part_event}.added", "part": part | {"text": ""}})
        events += _text_events(text_event, "text", part)
        events.append({"type": f"response.{part_event}.done", "part": part})
    return {field: []}, [event | {f"{field}_index": 0} for event in events]


def _text_events(name: str, field: str, owner: Json) -> list[Json]:
    deltas = [{"type": f"response.{name}.delta", "delta": piece} for piece in fragments(owner[field])]
    return [*deltas, {"type": f"response.{name}.done", field: owner[field]}]

"""Anthropic Messages. On newer models a thinking block is bound to everything sent before it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from foldline.codec import Json
from foldline.errors import InputError
from foldline.wire.format import Answer, Format, Reply, Usage, is_hosted, number, without
from foldline.wire.parts import (
    Part,
    Reading,
    Role,
    as_text,
    block_part,
    content_parts,
    is_text,
    objects,
    result_parts,
    sealed_tokens,
)

_ROLES: dict[str, Role] = {"system": "instruction", "user": "user", "assistant": "assistant"}
_THINKING = ("thinking", "redacted_thinking")
# A model that is not known to be older is taken to bind: dropping thinking is always valid.
_UNBOUND_MODEL = re.compile(r"claude-(3|(opus|sonnet|haiku)-(4|5(?![-.]\d\b)))")
_ADAPTIVE_MODEL = re.compile(r"fable|mythos|(opus|sonnet|haiku)-([5-9]|4[-.][6-9]\b)")
_LEAST_THINKING = 1024


class Anthropic(Format):
    name = "anthropic"
    path = "/messages"
    leads_with_instructions = False

    def _read(self, item: Json) -> Reading:
        role = _ROLES.get(as_text(item.get("role")))
        if role is None:
            raise InputError(f"role {item.get('role')!r} is not one of {', '.join(_ROLES)}")
        if not isinstance(item.get("content"), list):
            return Reading(role, list(content_parts(item)))
        parts = [part for block in objects(item["content"], "content") for part in _parts(block)]
        if role == "user" and any(part.kind == "result" for part in parts):
            role = "result"
        elif role == "instruction" and (not parts or any(part.kind == "other" for part in parts)):
            role = "fixed"  # It adds or removes tools, or only sets the effort.
        return Reading(role, parts)

    def reply(self, body: Json) -> Reply:
        usage = body.get("usage")
        output = number(usage, "output_tokens")
        # With several sampling passes, only the last one gives the size of the context.
        if isinstance(usage, dict) and (passes := objects(usage.get("iterations"), "iterations")):
            usage = passes[-1]
        cached = number(usage, "cache_read_input_tokens")
        written = number(usage, "cache_creation_input_tokens")
        return Reply(
            [{"role": "assistant", "content": body["content"]}] if body.get("content") else [],
            Usage(number(usage, "input_tokens") + cached + written, cached, written, output),
            body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded", "refusal"),
        )

    def holding_call(self, call: Json) -> Json:
        return {"role": "assistant", "content": [call]}

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": answer.call_id,
                "content": [self.text_block(answer.text), answer.media] if answer.media else answer.text,
            }
            for answer in answers
        ]
        return [{"role": "user", "content": blocks}]

    def joined(self, results: list[Json], following: list[Json]) -> list[Json] | None:
        if following[0]["role"] != "user":
            return None
        content = following[0]["content"]
        blocks = [self.text_block(content)] if isinstance(content, str) else content
        return [following[0] | {"content": results[0]["content"] + blocks}]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def for_summary(self, params: Json) -> Json:
        params = without(params, "stop_sequences", "stream", "output_format", "cache_control")
        if isinstance(params.get("output_config"), dict):
            params["output_config"] = without(params["output_config"], "format")
        # Changing `tool_choice` loses the cache, so it changes only if a tool could run or is forced.
        choice = params.get("tool_choice")
        forced = isinstance(choice, dict) and choice.get("type") in ("any", "tool")
        tools = objects(params.get("tools"), "tools")
        if forced or params.get("mcp_servers") or any(map(is_hosted, tools)):
            params["tool_choice"] = {"type": "none"}
        return params

    def wants_json(self, get: Callable[[str], Any]) -> bool:
        config = get("output_config")
        return bool(get("output_format") or (isinstance(config, dict) and config.get("format")))

    def without_text(self, body: Json) -> Json:
        return body | {"content": [block for block in body["content"] if not is_text(block)]}

    def hides_history(self, get: Callable[[str], Any]) -> bool:
        return bool(get("thread"))

    def refers_to_hidden_history(self, item: Json) -> bool:
        # The provider ignores all that precedes a compaction block, a checkpoint included.
        content = item.get("content")
        return isinstance(content, list) and any(block.get("type") == "compaction" for block in content)

    def binds_reasoning(self, model: str) -> bool:
        return not _UNBOUND_MODEL.search(model)

    def without_reasoning(self, items: list[Json]) -> list[Json]:
        stripped = [
            item | {"content": [block for block in item["content"] if block.get("type") not in _THINKING]}
            for item in items
        ]
        return [item for item in stripped if item["content"]]

    def for_thoughtless_turn(self, get: Callable[[str], Any]) -> Json:
        if not number(get("thinking"), "budget_tokens"):
            return {}
        if _ADAPTIVE_MODEL.search(as_text(get("model"))):
            return {"thinking": {"type": "adaptive"}}
        changes: Json = {"thinking": {"type": "disabled"}}
        if isinstance(managed := get("context_management"), dict):
            edits = objects(managed.get("edits"), "edits")
            kept = [edit for edit in edits if not as_text(edit.get("type")).startswith("clear_thinking")]
            changes["context_management"] = managed | {"edits": kept}
        return changes

    def for_output_cap(self, get: Callable[[str], Any], key: str, cap: int) -> Json:
        thinking = get("thinking")
        if number(thinking, "budget_tokens") < cap:
            return {key: cap}
        budget = max(_LEAST_THINKING, cap // 2)
        return {
            key: cap,
            "thinking": thinking | {"budget_tokens": budget} if budget < cap else {"type": "disabled"},
        }

    def needs_bridge(self, model: str, last_role: str) -> bool:
        return last_role in ("instruction", "fixed")

    def least_output(self, params: Json) -> int:
        return number(params, "thinking", "budget_tokens")


def _parts(block: Json) -> list[Part]:
    kind = as_text(block.get("type"))
    if kind in _THINKING:
        sealed = sealed_tokens(block.get("data"))
        return [Part("reasoning", as_text(block.get("thinking")), block, opaque_tokens=sealed)]
    if kind == "tool_result":
        return result_parts(block, "content", block.get("tool_use_id"))
    if kind.endswith("tool_use"):
        call_id, name = as_text(block.get("id")), as_text(block.get("name"))
        return [Part("call", as_text(block.get("input")), block, "", call_id, name, kind != "tool_use")]
    if kind.endswith("_tool_result"):
        call_id = as_text(block.get("tool_use_id"))
        return [Part("result", as_text(block.get("content")), block, call_id=call_id, hosted=True)]
    return [block_part(block)]

"""OpenAI Responses. Reasoning stays with the item after it; the provider drops what an edit outdated."""

from collections.abc import Callable, Sequence
from typing import Any

from foldline.codec import Json
from foldline.errors import InputError
from foldline.wire.format import Answer, Format, Reply, Usage, number, without
from foldline.wire.parts import (
    Part,
    Reading,
    Role,
    as_text,
    content_parts,
    objects,
    result_parts,
    sealed_tokens,
)

_ROLES: dict[str, Role] = {
    "system": "instruction",
    "developer": "instruction",
    "user": "user",
    "assistant": "assistant",
}
_STATE_ITEMS = ("additional_tools", "configuration_update", "compaction", "compaction_trigger")
_CALL_DETAILS = ("type", "id", "call_id", "status", "name")


class Responses(Format):
    name = "responses"
    path = "/responses"
    history_key = "input"
    output_keys = ("max_output_tokens",)
    text_type = "input_text"
    most_tools = 128

    def _read(self, item: Json) -> Reading:
        kind = as_text(item.get("type") or "message")
        call_id = as_text(item.get("call_id"))
        if kind == "message":
            role = _ROLES.get(as_text(item.get("role")))
            if role is None:
                raise InputError(f"role {item.get('role')!r} is not one of {', '.join(_ROLES)}")
            return Reading(role, list(content_parts(item)))
        if kind == "reasoning":
            blocks = objects(item.get("summary"), "summary") + objects(item.get("content"), "content")
            text = "\n".join(as_text(block.get("text")) for block in blocks)
            sealed = sealed_tokens(item.get("encrypted_content"))
            return Reading("assistant", [Part("reasoning", text, item, opaque_tokens=sealed)])
        if kind in _STATE_ITEMS or kind == "tool_search_output":
            text = as_text(without(item, "id", "encrypted_content"))
            sealed = sealed_tokens(item.get("encrypted_content"))
            parts = [Part("other", text, item, opaque_tokens=sealed)]
            if call_id:
                parts.append(Part("result", "", item, call_id=call_id, hosted=True))
            return Reading("fixed", parts)
        if kind in ("function_call_output", "custom_tool_call_output"):
            return Reading("result", result_parts(item, "output", call_id))
        if kind == "computer_call_output":
            screenshot = Part("other", "", item, opaque_tokens=1600)
            return Reading("result", [Part("result", "", item, call_id=call_id), screenshot])
        if kind.endswith("_output"):
            # These outputs are structured, so they can be folded but not shortened.
            call_id = call_id or as_text(item.get("id"))  # Where the SDK puts it for a local shell.
            return Reading("result", [Part("result", as_text(item.get("output")), item, call_id=call_id)])
        if kind == "mcp_approval_response":
            request_id = as_text(item.get("approval_request_id"))
            approval = as_text(item.get("approve"))
            return Reading("result", [Part("result", approval, item, call_id=request_id, hosted=True)])
        if kind == "image_generation_call":
            return Reading("assistant", [Part("other", as_text(item.get("id")), item, opaque_tokens=1600)])
        own = kind in ("function_call", "custom_tool_call")
        arguments = item.get("arguments", item.get("input")) if own else without(item, *_CALL_DETAILS)
        name = as_text(item.get("name") or kind)
        call_id = call_id or as_text(item.get("id"))
        hosted = not own and not item.get("call_id")
        return Reading("assistant", [Part("call", as_text(arguments), item, "", call_id, name, hosted)])

    def reply(self, body: Json) -> Reply:
        usage = body.get("usage")
        output = number(usage, "output_tokens")
        return Reply(
            objects(body.get("output"), "output"),
            Usage(
                number(usage, "input_tokens"),
                number(usage, "input_tokens_details", "cached_tokens"),
                number(usage, "input_tokens_details", "cache_write_tokens"),
                output,
            ),
            body.get("status") in ("incomplete", "failed"),
        )

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": answer.call_id,
                "output": [self.text_block(answer.text), answer.media] if answer.media else answer.text,
            }
            for answer in answers
        ]

    def closing(self, calls: Sequence[Part], text: str) -> list[Json]:
        return [
            {"type": f"{call.holder['type']}_output", "call_id": call.call_id, "output": text}
            for call in calls
        ]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": parameters,
            "strict": False,
        }

    def for_summary(self, params: Json) -> Json:
        # `stream` stays: some backends accept nothing else.
        params = without(params, "context_management") | {"store": False}
        if isinstance(params.get("text"), dict):
            params["text"] = without(params["text"], "format")
        if params.get("tools") or params.get("prompt") or "tool_choice" in params:
            params["tool_choice"] = "none"
        return params

    def wants_json(self, get: Callable[[str], Any]) -> bool:
        text = get("text")
        shape = text.get("format") if isinstance(text, dict) else None
        return isinstance(shape, dict) and shape.get("type") != "text"

    def without_text(self, body: Json) -> Json:
        output = [item for item in body["output"] if item.get("type") != "message"]
        return without(body, "output_text") | {"output": output}

    def replayable(self, items: list[Json], stored: bool) -> list[Json]:
        lost = [item for item in items if self.is_bare_reasoning(item) and not item.get("encrypted_content")]
        if stored or not any(not item.get("content") for item in lost):
            return items
        # Reasoning that is neither stored nor enclosed cannot be sent back, nor can ids that depend on it.
        return [without(item, "id") for item in items if item not in lost]

    def is_bare_reasoning(self, item: Json) -> bool:
        return item.get("type") == "reasoning"

    def hides_history(self, get: Callable[[str], Any]) -> bool:
        return any(get(key) for key in ("previous_response_id", "conversation", "background"))

    def refers_to_hidden_history(self, item: Json) -> bool:
        return item.get("type") == "item_reference" or item.keys() == {"id"}

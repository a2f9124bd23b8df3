"""OpenAI Chat Completions and the providers that copy it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from foldline.codec import Json
from foldline.errors import InputError
from foldline.wire.format import Answer, Format, Reply, Usage, is_hosted, number, without
from foldline.wire.parts import Part, Reading, Role, as_text, content_parts, objects, result_parts

_ROLES: dict[str, Role] = {
    "system": "instruction",
    "developer": "instruction",
    "user": "user",
    "assistant": "assistant",
    "tool": "result",
    "function": "result",
}
_OPENAI_MODEL = re.compile(r"gpt-(?!oss)|o\d")
_MISTRAL_MODEL = re.compile(r"stral|mixtral|pixtral", re.IGNORECASE)
_SPOILERS = (
    *("response_format", "stop", "n", "stream", "stream_options", "function_call", "prediction"),
    *("modalities", "audio", "logit_bias"),
    # Compatible servers have their own ways to force a shape, or to search the web.
    *("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice"),
    *("guided_grammar", "web_search_options", "search_parameters", "enable_search", "plugins"),
)


class Chat(Format):
    name = "chat"
    path = "/chat/completions"
    output_keys = ("max_completion_tokens", "max_tokens")
    most_tools = 128

    def _read(self, item: Json) -> Reading:
        role = _ROLES.get(as_text(item.get("role")))
        if role is None:
            raise InputError(f"role {item.get('role')!r} is not one of {', '.join(_ROLES)}")
        if role == "result":
            return Reading(role, result_parts(item, "content", item.get("tool_call_id")))
        parts = list(content_parts(item))
        if reasoning := item.get("reasoning_content") or item.get("reasoning"):
            parts.insert(0, Part("reasoning", as_text(reasoning), item))
        for call in objects(item.get("tool_calls"), "tool_calls"):
            parts.append(_call(call.get("function") or call.get("custom"), call.get("id")))
        if item.get("function_call"):
            parts.append(_call(item["function_call"], ""))
        return Reading(role, parts)

    def reply(self, body: Json) -> Reply:
        choice = next(iter(objects(body.get("choices"), "choices")), {})
        usage = body.get("usage")
        return Reply(
            [choice["message"]] if choice.get("message") else [],
            Usage(
                number(usage, "prompt_tokens"),
                number(usage, "prompt_tokens_details", "cached_tokens")
                or number(usage, "prompt_cache_hit_tokens"),
                number(usage, "prompt_tokens_details", "cache_write_tokens"),
                number(usage, "completion_tokens"),
            ),
            choice.get("finish_reason") in ("length", "content_filter", "model_context_window_exceeded"),
        )

    def replayable(self, items: list[Json], stored: bool) -> list[Json]:
        return [
            {key: value for key, value in item.items() if value not in (None, []) or key == "content"}
            for item in items
        ]

    def holding_call(self, call: Json) -> Json:
        return {"role": "assistant", "tool_calls": [call]}

    def results(self, answers: Sequence[Answer]) -> list[Json]:
        items: list[Json] = [{"role": "tool", "tool_call_id": a.call_id, "content": a.text} for a in answers]
        # Tool messages hold text only.
        if media := [answer.media for answer in answers if answer.media]:
            items.append({"role": "user", "content": media})
        return items

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        function = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    def for_summary(self, params: Json) -> Json:
        params = without(params, *_SPOILERS)
        tools = objects(params.get("tools"), "tools")
        # Some servers leave the tools out of the prompt under "none", which loses the cache.
        if tools and (_OPENAI_MODEL.match(as_text(params.get("model"))) or any(map(is_hosted, tools))):
            params["tool_choice"] = "none"
        elif params.get("tool_choice") not in (None, "auto", "none"):
            params["tool_choice"] = "auto"
        return params

    def wants_json(self, get: Callable[[str], Any]) -> bool:
        shape = get("response_format")
        return isinstance(shape, dict) and shape.get("type") != "text"

    def without_text(self, body: Json) -> Json:
        choices = [choice | {"message": choice["message"] | {"content": None}} for choice in body["choices"]]
        return body | {"choices": choices}

    def needs_bridge(self, model: str, last_role: str) -> bool:
        return last_role == "result" and bool(_MISTRAL_MODEL.search(model))


def _call(function: object, call_id: object) -> Part:
    if not isinstance(function, dict):
        raise InputError("a tool call must have a function object")
    arguments = as_text(function.get("arguments", function.get("input")))
    return Part("call", arguments, function, call_id=as_text(call_id), name=as_text(function.get("name")))

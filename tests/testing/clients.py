"""The real SDKs, driven the same way for each API."""

import json

import anthropic
import openai
import pytest

from foldline.testing import Provider

FORMATS = ["chat", "responses", "anthropic"]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
each_format = pytest.mark.parametrize("format", FORMATS)


def user(text):
    return {"role": "user", "content": text}


def request(format, messages, tools=("ls",), **extra):
    schema = {"type": "object", "properties": {}}
    if format == "chat":
        tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in tools]
        return {"model": "m", "messages": messages, "tools": tools, **extra}
    if format == "responses":
        tools = [{"type": "function", "name": name, "parameters": schema} for name in tools]
        return {"model": "m", "input": messages, "tools": tools, **extra}
    tools = [{"name": name, "input_schema": schema} for name in tools]
    return {"model": "m", "messages": messages, "tools": tools, "max_tokens": 4000, **extra}


def calls(format, body):
    """The id, name and arguments of each call in a reply."""
    if format == "chat":
        found = body["choices"][0]["message"].get("tool_calls") or []
        return [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in found]
    if format == "responses":
        found = [item for item in body["output"] if item["type"] == "function_call"]
        return [(item["call_id"], item["name"], json.loads(item["arguments"])) for item in found]
    return [
        (part["id"], part["name"], part["input"]) for part in body["content"] if part["type"] == "tool_use"
    ]


def text(format, body):
    if format == "chat":
        return body["choices"][0]["message"].get("content") or ""
    parts = body.get("content") or [p for item in body.get("output", []) for p in item.get("content") or []]
    return "".join(part.get("text", "") for part in parts)


def step(format, body, result="a.py"):
    """A reply as history, with a result for each of its calls."""
    ids = [id for id, _, _ in calls(format, body)]
    if format == "chat":
        results = [{"role": "tool", "tool_call_id": id, "content": result} for id in ids]
        return [body["choices"][0]["message"], *results]
    if format == "responses":
        return body["output"] + [
            {"type": "function_call_output", "call_id": id, "output": result} for id in ids
        ]
    results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]
    return [{"role": "assistant", "content": body["content"]}, *([user(results)] if results else [])]


def ask(provider: Provider, format, messages, **extra):
    return provider.answer(PATHS[format], request(format, messages, **extra))


def sdk_reply(format, url, body, stream):
    """What the vendor's SDK makes of the reply, through its own stream accumulator if `stream`."""
    if format == "anthropic":
        client = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)
        api, final = client.messages, "get_final_message"
    else:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)
        api = client.chat.completions if format == "chat" else client.responses
        final = "get_final_completion" if format == "chat" else "get_final_response"
    with client:
        if not stream:
            return api.create(**body).to_dict(warnings=False)
        with api.stream(**body) as events:
            return getattr(events, final)().to_dict(warnings=False)


SDK_ERRORS = (openai.APIError, anthropic.APIError)

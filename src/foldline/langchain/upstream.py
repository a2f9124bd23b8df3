"""A chat model in the place of the gateway's provider. Its replies and errors take the wire's shape."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config

from foldline.codec import Json, decode, encode
from foldline.engine.conversation import Conversation
from foldline.flow import Flow, call, work
from foldline.gateway.faults import contained
from foldline.gateway.http import Headers, Response
from foldline.langchain.messages import item_of
from foldline.langchain.recall import with_attachments_shown
from foldline.langchain.request import WireRequest
from foldline.wire.format import Format

Handler = Callable[[ModelRequest[Any]], Any]

_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = (
    "length",
    "max_tokens",
    "incomplete",
    "content_filter",
    "refusal",
    "model_context_window_exceeded",
)


class ModelUpstream:
    errors: tuple[type[Exception], ...] = ()

    def __init__(self, asked: WireRequest, handler: Handler, *, is_async: bool) -> None:
        self.asked = asked
        self.conversation: Conversation | None = None
        self.outcome: ModelResponse[Any] | Exception | None = None
        """Of the last trip that was made for the agent."""
        self._handler = handler
        self._is_async = is_async

    def open(self, body: bytes | None, timeout: float | None = None) -> Flow[Response]:
        params = decode(body) if body else {}
        request = self.asked.with_body(params) if body else self.asked.request
        if self.asked.wire.name != "anthropic":
            request = request.override(messages=with_attachments_shown(request.messages))
        is_own = timeout is not None
        try:
            outcome = (
                yield from self._ask(request, params) if is_own else call(lambda: self._handler(request))
            )
        except Exception as error:  # Each provider's library has its own classes.
            outcome = error
        if not is_own:
            self.outcome = outcome
        if isinstance(outcome, Exception):
            return _Response(*_refusal_of(outcome))
        reply = outcome if is_own else reply_in(outcome)
        spelled = work(lambda: encode(_body_of(self.asked.wire, reply)))
        return _Response(200, (yield from contained(spelled, b"", "a reply goes unrecorded")))

    def _ask(self, request: ModelRequest[Any], params: Json) -> Flow[Any]:
        """A request of foldline's own goes straight to the model, unseen by the agent's callbacks."""
        model = self.asked.bound(request, params)
        messages = [*filter(None, [request.system_message]), *request.messages]
        agents = var_child_runnable_config.get()
        var_child_runnable_config.set(None)
        try:
            return (yield from call(lambda: (model.ainvoke if self._is_async else model.invoke)(messages)))
        finally:
            var_child_runnable_config.set(agents)


def reply_in(response: ModelResponse[Any]) -> AIMessage:
    return next((message for message in response.result if isinstance(message, AIMessage)), AIMessage(""))


class _Response:
    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.headers: Headers = [("content-type", "application/json")]
        self._chunks = iter([body])

    def read(self) -> Flow[bytes]:
        return call(lambda: next(self._chunks, b""))

    def close(self) -> Flow[None]:
        yield from ()


def _refusal_of(error: Exception) -> tuple[int, bytes]:
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    said: Json = {"error": body if isinstance(body, dict) else str(error)}
    if isinstance(error, ContextOverflowError):
        said["code"] = "context_length_exceeded"
    return status if isinstance(status, int) and status >= 400 else 400, encode(said)


def _body_of(wire: Format, message: AIMessage) -> Json:
    usage: Json = dict(message.usage_metadata or {})
    details = usage.get("input_token_details") or {}
    total, output = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
    cached, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
    cut_off = any(str(message.response_metadata.get(key)).lower() in _CUT_OFF for key in _STOP_KEYS)
    item = item_of(wire, message)
    if wire.name == "anthropic":
        counts = {
            "input_tokens": total - cached - written,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "output_tokens": output,
        }
        return item | {"stop_reason": "max_tokens" if cut_off else "end_turn", "usage": counts}
    return {
        "choices": [{"message": item, "finish_reason": "length" if cut_off else "stop"}],
        "usage": {
            "prompt_tokens": total,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "completion_tokens": output,
        },
    }

"""The gateway between a LangChain agent and its model. The agent's state keeps the whole history."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import ensure_config
from msgspec import structs

from foldline.engine.conversation import Conversation
from foldline.errors import DoesNotFitError, StoreError
from foldline.flow import Flow, call, run, run_async, work
from foldline.gateway.exchange import Report
from foldline.gateway.faults import contained
from foldline.gateway.gateway import Gateway
from foldline.gateway.http import Request, Route, Upstream
from foldline.gateway.presented import Presented
from foldline.langchain.recall import METADATA, NAMES, answers_to, recall_tools
from foldline.langchain.request import WireRequest
from foldline.langchain.upstream import Handler, ModelUpstream, reply_in
from foldline.models import Model, model_named
from foldline.recall.tools import READ
from foldline.settings import load_settings


class FoldlineMiddleware(AgentMiddleware[Any, Any]):
    """Keeps an agent inside its model's window. List it last, so that it sees the finished request."""

    def __init__(self, *, config: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        super().__init__()
        self._gateway = _ModelGateway(load_settings(config, **settings))
        self.tools = recall_tools() if self._gateway.settings.recall else []

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return run(self._call(request, handler, is_async=False))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await run_async(self._call(request, handler, is_async=True))

    def close(self) -> None:
        """Drops summaries that are still being written, and closes the store."""
        self._gateway.close()

    def _call(
        self, request: ModelRequest[Any], handler: Handler, *, is_async: bool
    ) -> Flow[ModelResponse[Any]]:
        own_tools = [tool for tool in request.tools if getattr(tool, "name", None) not in NAMES]
        without_recall = request.override(tools=own_tools)
        asked = None
        provider_holds_history = getattr(request.model, "use_previous_response_id", False)
        if not provider_holds_history:
            # A model that is given no tools may not take any.
            reading = work(lambda: WireRequest(request if own_tools else without_recall))
            asked = yield from contained(reading, None, "the request goes out as it came")
        if asked is None:
            untouched: ModelResponse[Any] = yield from call(lambda: handler(without_recall))
            return untouched
        upstream = ModelUpstream(asked, handler, is_async=is_async)
        thread = ensure_config().get("configurable", {}).get("thread_id", "")
        headers = {"x-foldline-session": f"langchain:{thread}"}
        yield from self._gateway.handle(Request(Route(asked.wire), headers, asked.body), upstream)
        response = upstream.outcome
        if response is None:
            raise ContextOverflowError("foldline: the history is too large to take (max_body_bytes)")
        if isinstance(response, Exception):
            raise response
        if conversation := upstream.conversation:
            reply = reply_in(response)
            reply.response_metadata[METADATA] = {"session": conversation.journal.row.id}
            if answers := (
                yield from contained(answers_to(reply, conversation), None, "recall goes unanswered")
            ):
                reply.response_metadata[METADATA]["answers"] = answers
        return response


class _ModelGateway(Gateway):
    """Here the agent runs the recall tools, and the model knows more than its request shows."""

    def handle(self, request: Request, upstream: Upstream) -> Flow[None]:
        with suppress(StoreError):  # The request reports it.
            yield from work(self.maintain)
        yield from super().handle(request, upstream)

    def _conversation(self, request: Request, upstream: Upstream, presented: Presented) -> Conversation:
        assert isinstance(upstream, ModelUpstream)
        usual, asked = super()._conversation(request, upstream, presented), upstream.asked
        caller = structs.replace(
            usual.caller,
            handles=READ in asked.frame.tool_names,
            adds_tools=False,
            cached=usual.caller.cached or "cache_control" in asked.request.model_settings,
        )
        settings, listed = usual.settings, model_named(asked.frame.model)
        window = asked.profile.get("max_input_tokens")
        if window and not settings.window and (listed == Model() or window < listed.window):
            settings = structs.replace(settings, window=window)
        upstream.conversation = Conversation(usual.journal, settings, caller)
        return upstream.conversation

    def _overflow(
        self, request: Request, upstream: Upstream, report: Report, error: DoesNotFitError
    ) -> Flow[None]:
        raise ContextOverflowError(f"foldline: {error}")

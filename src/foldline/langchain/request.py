"""A LangChain model request as a request body, and a body that the engine made of it as a model request."""

from functools import cached_property
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from foldline.codec import Json, decode, encode
from foldline.langchain.messages import Translation, item_of
from foldline.wire import FORMATS
from foldline.wire.frame import Frame

# The parameters that the engine may change, and what chat models call them.
_PARAMETERS = {
    "model": ("model_name", "model", "model_id"),
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict"),
    "thinking": ("thinking",),
    "context_management": ("context_management",),
    "stop": ("stop",),
    "stop_sequences": ("stop_sequences",),
}


class WireRequest:
    """Claude's messages are read as Anthropic's, whose rules on thinking and caching they follow."""

    def __init__(self, request: ModelRequest[Any]) -> None:
        self.request = request
        found = {key: self._parameter(names) for key, names in _PARAMETERS.items()}
        self._parameters = {key: named for key, named in found.items() if named}
        params: Json = {key: value for key, (_, value) in self._parameters.items()}
        is_claude = "claude" in str(params.get("model")) or "Anthropic" in type(request.model).__name__
        self.wire = wire = FORMATS["anthropic" if is_claude else "chat"]
        self._lead = list(takewhile(lambda message: isinstance(message, SystemMessage), request.messages))
        self._translation = Translation(wire, request.messages[len(self._lead) :])
        instructions = [item_of(wire, m) for m in filter(None, (request.system_message, *self._lead))]
        if tools := [self._tool(tool) for tool in (*request.tools, *self._output_tools)]:
            params["tools"] = tools
        if is_claude and instructions:
            params["system"] = [block for item in instructions for block in self._blocks(item["content"])]
        self.frame = Frame.of(wire, params, [] if is_claude else list(map(encode, instructions)))
        self.body = self.frame.body(self._translation.items)

    def bound(self, request: ModelRequest[Any], body: Json) -> Runnable[Any, Any]:
        """The model for foldline's own requests: with the agent's tools, but not its output schema."""
        model, settings = request.model, request.model_settings
        if "tools" not in body:
            names = {name for name, _ in self._parameters.values()}
            return model.bind(**{name: settings[name] for name in names & settings.keys()})
        # Beside a schema, LangChain makes Chat Completions tools strict, and they open the cached prefix.
        if isinstance(self._output, ProviderStrategy) and not getattr(model, "use_responses_api", True):
            settings = settings | {"strict": True}
        tools = [*request.tools, *self._output_tools]
        return model.bind_tools(tools, tool_choice=body.get("tool_choice"), **settings)

    @property
    def _output(self) -> object:
        strategy = self.request.response_format
        if not isinstance(strategy, AutoStrategy):
            return strategy
        return (ProviderStrategy if self.profile.get("structured_output") else ToolStrategy)(strategy.schema)

    @cached_property
    def _output_tools(self) -> list[BaseTool]:
        """The tools that LangChain adds for structured output."""
        specs = output.schema_specs if isinstance(output := self._output, ToolStrategy) else []
        return [OutputToolBinding.from_schema_spec(spec).tool for spec in specs]

    @property
    def profile(self) -> Json:
        return dict(getattr(self.request.model, "profile", None) or {})

    def with_body(self, body: Json) -> ModelRequest[Any]:
        """The request with the body's messages and parameters."""
        request, lead = self.request, len(self.frame.lead)
        items = body["messages"]
        instructed = "system" in body or (lead and items[:lead] == list(map(decode, self.frame.lead)))
        view = self._translation.messages_of(items[lead:] if instructed else items)
        messages: list[AnyMessage] = [*self._lead, *view] if instructed else view
        changed = {
            name: body.get(key) for key, (name, was) in self._parameters.items() if body.get(key) != was
        }
        bound = {name: changed.pop(name) for name in list(changed) if name in request.model_settings}
        settings = request.model_settings | bound
        return request.override(
            model=_updated(request.model, changed) if changed else request.model,
            model_settings={k: v for k, v in settings.items() if v is not None or k not in bound},
            system_message=request.system_message if instructed else None,
            messages=messages,
        )

    def _parameter(self, names: tuple[str, ...]) -> tuple[str, Any] | None:
        model, settings = self.request.model, self.request.model_settings
        values = [(name, settings.get(name)) for name in names]
        values += [(name, getattr(model, name, None)) for name in names]
        # Ollama's "no limit" is -1.
        return next(
            ((n, v) for n, v in values if v and isinstance(v, str | int | list | dict) and v != -1), None
        )

    def _tool(self, tool: Any) -> Json:
        spelled = tool if isinstance(tool, dict) else convert_to_openai_tool(tool)
        if not isinstance(function := spelled.get("function"), dict):
            return spelled
        return self.wire.tool(
            function["name"], function.get("description", ""), function.get("parameters", {})
        )

    def _blocks(self, content: Any) -> Any:
        return [self.wire.text_block(content)] if isinstance(content, str) else content


def _updated(model: Any, fields: Json) -> Any:
    if isinstance(model, RunnableBinding):
        fields = {"bound": _updated(model.bound, fields)}
    return model.model_copy(update=fields)

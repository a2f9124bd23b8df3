"""The provider itself: checks a request, asks the script, and renders its reply."""

import itertools
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.errors import InputError, SettingsError
from foldline.testing.apis.anthropic import Anthropic
from foldline.testing.apis.base import Api, require
from foldline.testing.apis.chat import Chat
from foldline.testing.apis.responses import Responses
from foldline.testing.cache import Cache
from foldline.testing.prompt import STANDING_ROLES, RefusedError, size
from foldline.testing.script import Call, Reply, Request, Script
from foldline.testing.summaries import scripted_summary

if TYPE_CHECKING:
    from foldline.testing.server import Server

_COUNTING = ("/count_tokens", "/input_tokens")


@dataclass(frozen=True)
class Answer:
    request: Request
    status: int
    body: Json | bytes
    events: list[bytes] | None = None
    """Sent in place of `body` to a client that asked for a stream."""
    reply: Reply = field(default_factory=Reply)


def _agree(request: Request) -> Reply:
    return Reply("Done.")


def _summarise(request: Request) -> Reply:
    return Reply(scripted_summary(request.last_user_text))


def _output_cap(body: Json) -> int:
    return int(
        body.get("max_completion_tokens") or body.get("max_output_tokens") or body.get("max_tokens") or 0
    )


@dataclass(eq=False)
class Provider:
    """Use it in a `with` block to serve on 127.0.0.1, or call `answer` without a socket."""

    window: int = 32_000
    script: Script = _agree
    summariser: Script = _summarise
    """Answers summary requests in place of `script`."""
    count_output: bool = False
    """Refuse a request whose input and output cap together exceed the window."""
    truncate: bool = False
    """Drop the oldest messages in silence instead of refusing, as Ollama does."""
    max_bytes: int | None = None
    record: bool = True
    """Keep every request in `requests`."""
    port: int = 0

    def __post_init__(self) -> None:
        if self.window < 1:
            raise SettingsError(f"the window must be at least 1 token, not {self.window}")
        self.requests: list[Request] = []
        anthropic, responses = Anthropic(), Responses()
        self._apis: dict[str, Api] = {
            "/chat/completions": Chat(),
            "/responses": responses,
            "/responses/input_tokens": responses,
            "/messages": anthropic,
            "/messages/count_tokens": anthropic,
        }
        self._cache = Cache()
        self._serials = itertools.count(1)
        self._lock = threading.Lock()
        self._server: Server | None = None

    def __enter__(self) -> Self:
        from foldline.testing.server import Server

        self._server = Server(self)
        return self

    def __exit__(self, *_: object) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()

    @property
    def url(self) -> str:
        """The base, without `/v1`."""
        if self._server is None:
            raise RuntimeError("the provider has a URL only inside its `with` block")
        return self._server.url

    def answer(self, path: str, body: Json, headers: Mapping[str, str] | None = None) -> tuple[int, Json]:
        """The status and non-streamed body for a POST."""
        answer = self.respond(path, encode(body), headers or {})
        if answer.reply.gate:
            answer.reply.gate.ticket().result()
        if answer.reply.drop:
            raise ConnectionResetError("the script dropped the connection")
        return answer.status, decode(answer.body) if isinstance(answer.body, bytes) else answer.body

    def models(self) -> Json:
        """The model list, in a shape that both vendors' clients read."""
        model = {"id": "scripted", "object": "model", "type": "model", "max_input_tokens": self.window}
        return {"object": "list", "data": [model | {"context_length": self.window}], "has_more": False}

    def respond(self, path: str, raw: bytes, headers: Mapping[str, str]) -> Answer:
        """What to send for a POST. Acting on the reply's gate and drop is left to the caller."""
        path = path.partition("?")[0]
        api = next((api for ending, api in self._apis.items() if path.endswith(ending)), None)
        request = Request(api.name if api else "", path, {k.lower(): v for k, v in headers.items()}, raw)
        with self._lock:
            serial = f"{next(self._serials):06}"
            if self.record:
                self.requests.append(request)
        try:
            if api is None:
                raise RefusedError(f"there is no endpoint at {path}", 404)
            self._admit(api, request)
        except RefusedError as error:
            return self._refusal(api or Chat(), request, error, serial)
        if path.endswith(_COUNTING):
            request.status = 200
            return Answer(request, 200, {"object": "response.input_tokens", "input_tokens": request.tokens})
        request.reply = self._obedient(
            api, request, (self.summariser if request.is_summary else self.script)(request)
        )
        answer = self._rendered(api, request, request.reply, serial)
        request.status = answer.status
        return answer

    def _admit(self, api: Api, request: Request) -> None:
        if self.max_bytes is not None and len(request.raw) > self.max_bytes:
            raise RefusedError("Request exceeds the maximum size", 413)
        try:
            request.body = decode(request.raw, Json)
            require(request.body.get("model"), "'model' is required")
            request.turns = api.read(request)
            require(any(turn.blocks for turn in request.turns), "the prompt is empty")
            mode, name = api.tool_choice(request.body)
            output = _output_cap(request.body)
        except (InputError, KeyError, TypeError, AttributeError, ValueError) as error:
            raise RefusedError(f"the body is not a valid request: {error}") from None
        if mode == "required":
            require(
                name in request.tools if name else request.tools,
                "'tool_choice' needs a tool that is in 'tools'",
            )
        request.tokens = size(request.turns)
        if request.path.endswith(_COUNTING):
            return
        if self.truncate:
            self._truncate(request)
        elif request.tokens + (output := output if self.count_output else 0) > self.window:
            raise api.overflow(request.tokens, output, self.window)
        with self._lock:
            request.cached_tokens, request.written_tokens = api.cached(self._cache, request)

    def _truncate(self, request: Request) -> None:
        kept = []
        for turn in request.turns[:-1]:
            if request.tokens > self.window and turn.role not in STANDING_ROLES:
                request.tokens -= size([turn])
                request.truncated = True
            else:
                kept.append(turn)
        request.turns = [*kept, request.turns[-1]]

    def _obedient(self, api: Api, request: Request, reply: Reply) -> Reply:
        """A real model cannot escape `tool_choice` or the output cap, so a script cannot either."""
        if reply.status != 200:
            return reply
        mode, name = api.tool_choice(request.body)
        if mode == "none":
            reply = replace(reply, calls=())
        elif mode == "required" and not (reply.calls and name in (None, reply.calls[0].name)):
            reply = replace(reply, text="", calls=[Call(name or request.tools[0])])
        if 0 < (cap := _output_cap(request.body)) < tokens.count(reply.text):
            reply = replace(reply, text=tokens.head(reply.text, cap), calls=(), cut_off=True)
        return reply

    def _refusal(self, api: Api, request: Request, error: RefusedError, serial: str) -> Answer:
        request.status, request.error = error.status, str(error)
        events = api.refusal_events(request, error, serial) if request.body.get("stream") else None
        return Answer(request, error.status, api.error(error), api.frames(events) if events else None)

    def _rendered(self, api: Api, request: Request, reply: Reply, serial: str) -> Answer:
        if reply.body is not None:
            return Answer(request, reply.status, reply.body, reply=reply)
        if reply.status != 200:
            request.error = reply.text or f"scripted error {reply.status}"
            return Answer(
                request, reply.status, api.error(RefusedError(request.error, reply.status)), reply=reply
            )
        with self._lock:
            response = api.render(request, reply, serial)
        events = list(api.events(request, response)) if request.body.get("stream") else None
        if reply.error is None:
            return Answer(request, 200, response, api.frames(events) if events else None, reply)
        error, request.error = RefusedError(reply.error, 500), reply.error
        frames = api.frames([*events[: reply.after], *api.error_events(response, error)]) if events else None
        return Answer(request, 500, api.error(error), frames, reply)

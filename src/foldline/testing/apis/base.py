"""What the provider needs to know about an API. The defaults are OpenAI's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from foldline import tokens
from foldline.codec import Json, encode
from foldline.testing.cache import Cache
from foldline.testing.prompt import RefusedError, Turn
from foldline.testing.script import Call, Reply, Request


class Api(ABC):
    name: str

    @abstractmethod
    def read(self, request: Request) -> list[Turn]:
        """The prompt, tools first. Raises RefusedError if it breaks a rule."""

    @abstractmethod
    def render(self, request: Request, reply: Reply, serial: str) -> Json: ...

    @abstractmethod
    def events(self, request: Request, response: Json) -> Iterator[Json | bytes]: ...

    def tool_choice(self, body: Json) -> tuple[str, str | None]:
        """One of auto, none and required, and the tool if one is named."""
        choice = body.get("tool_choice") or "auto"
        if isinstance(choice, str):
            return choice, None
        if choice["type"] == "allowed_tools":
            return choice.get("allowed_tools", choice)["mode"], None
        return "required", choice.get(choice["type"], choice).get("name")

    def cached(self, cache: Cache, request: Request) -> tuple[int, int]:
        return cache.automatic(request.body, request.turns)

    def overflow(self, sent: int, output: int, window: int) -> RefusedError:
        """`output` is 0 unless it counts towards the window."""
        asked = f"you requested {sent + output} tokens ({sent} in the messages, {output} in the completion)"
        return RefusedError(
            f"This model's maximum context length is {window} tokens. However, "
            f"{asked if output else f'your messages resulted in {sent} tokens'}. "
            "Please reduce the length of the messages.",
            code="context_length_exceeded",
        )

    def error(self, error: RefusedError) -> Json:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        code = error.code or {413: "request_too_large", 429: "rate_limit_exceeded"}.get(error.status)
        return {"error": {"message": str(error), "type": kind, "param": None, "code": code}}

    def refusal_events(self, request: Request, error: RefusedError, serial: str) -> list[Json] | None:
        """The stream that reports a refusal, where the API does not use an HTTP status for it."""
        return None

    def error_events(self, response: Json, error: RefusedError) -> list[Json]:
        return [self.error(error)]

    def frames(self, events: Iterable[Json | bytes]) -> list[bytes]:
        return [each if isinstance(each, bytes) else _frame(each) for each in events]


def _frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + encode(event) + b"\n\n"


def fragments(text: str) -> list[str]:
    """Up to four pieces, cut anywhere."""
    length = max(-(-len(text) // 4), 1)
    return [text[start : start + length] for start in range(0, len(text), length)]


def arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else encode(call.arguments).decode()


def output_tokens(reply: Reply) -> int:
    return sum(tokens.count_each([reply.text, reply.thinking or "", *map(arguments, reply.calls)]))


def require(condition: object, message: str) -> None:
    if not condition:
        raise RefusedError(message)

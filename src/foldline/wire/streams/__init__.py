"""One reply for the client out of one or more upstream rounds, streamed or not."""

from foldline.codec import Json, decode
from foldline.wire.streams.anthropic import AnthropicRelay
from foldline.wire.streams.base import Relay, Round
from foldline.wire.streams.chat import ChatRelay
from foldline.wire.streams.responses import ResponsesRelay
from foldline.wire.streams.sse import frame

__all__ = ["Relay", "Round", "merge", "refusal_stream", "relay"]

_RELAYS: dict[str, type[Relay]] = {
    "chat": ChatRelay,
    "responses": ResponsesRelay,
    "anthropic": AnthropicRelay,
}


def relay(format: str, hidden: frozenset[str], request: Json) -> Relay:
    """A relay for one client request that withholds calls to the tools named in `hidden`."""
    return _RELAYS[format](hidden, request)


def merge(format: str, bodies: list[Json], hidden: frozenset[str]) -> Json:
    """The replies of one or more rounds as one, without calls to the tools named in `hidden`."""
    return _RELAYS[format].merge(bodies, hidden)


def refusal_stream(body: bytes) -> bytes:
    """An error body as the Responses API reports an overflow to a client that asked for a stream."""
    error, stream = decode(body)["error"], ResponsesRelay(frozenset(), {})
    response = {"id": "resp_refused", "object": "response", "status": "in_progress", "output": []}
    opening = {"type": "response.created", "sequence_number": 0, "response": response}
    stream.feed(frame(opening, b"response.created"))
    return stream.failure(error["type"], error["code"], error["message"])

"""One reply for the client out of one or more upstream rounds, streamed or not."""

from foldline.codec import Json
from foldline.wire.streams.anthropic import AnthropicRelay
from foldline.wire.streams.base import Relay, Round
from foldline.wire.streams.chat import ChatRelay
from foldline.wire.streams.responses import ResponsesRelay

__all__ = ["Relay", "Round", "merge", "relay"]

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

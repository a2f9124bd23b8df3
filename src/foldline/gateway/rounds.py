"""One trip to the provider."""

from collections.abc import Callable

from msgspec import Struct

from foldline.codec import Json, decode
from foldline.errors import InputError
from foldline.flow import Flow
from foldline.gateway.http import Headers, Upstream, is_stream, read_all
from foldline.wire.frame import Frame
from foldline.wire.streams import Relay, relay


class Outcome(Struct, frozen=True):
    status: int
    headers: Headers
    raw: bytes
    """The whole body, or of a stream the error that came in place of content."""
    reply: Json | None
    streamed: bool = False
    last: bytes = b""
    """The end of a stream, kept back until the reply is on record."""


def relay_for(frame: Frame, hidden: frozenset[str]) -> Relay:
    return relay(frame.wire.name, hidden, {key: frame.get(key) for key in ("store", "stream_options")})


def trip(
    upstream: Upstream,
    body: bytes | None,
    stream: Relay,
    forward: Callable[[Headers, bytes], Flow[None]],
    *,
    streams: bool,
    limit: int,
    timeout: float | None = None,
) -> Flow[Outcome]:
    response = yield from upstream.open(body, timeout)
    try:
        if not is_stream(response, streams):
            raw = yield from read_all(response, limit)
            return Outcome(
                response.status, response.headers, raw, _reply_in(raw) if response.status == 200 else None
            )
        last = b""
        while chunk := (yield from response.read()):
            released = stream.feed(chunk)
            # A client may hang up on the terminal event, and its next request must find this reply.
            if stream.has_ended:
                last += released
            elif released:
                yield from forward(response.headers, released)
        ended = stream.end_round()
        return Outcome(
            200, response.headers, ended.error or b"", ended.body if ended.complete else None, True, last
        )
    finally:
        yield from response.close()


def fetch(upstream: Upstream, frame: Frame, body: bytes, timeout: float, limit: int) -> Flow[Outcome]:
    """A trip of foldline's own, of which the client sees nothing."""

    def discard(headers: Headers, chunk: bytes) -> Flow[None]:
        yield from ()

    stream = relay_for(frame, frozenset())
    streams = b'"stream":true' in body
    return trip(upstream, body, stream, discard, streams=streams, limit=limit, timeout=timeout)


def _reply_in(raw: bytes) -> Json | None:
    try:
        body = decode(raw)
    except InputError:
        return None
    return body if isinstance(body, dict) and not body.get("error") else None

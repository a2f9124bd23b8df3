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


def relay_for(frame: Frame, hidden: frozenset[str]) -> Relay:
    return relay(frame.wire.name, hidden, {"stream_options": frame.get("stream_options")})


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
        try:
            while chunk := (yield from response.read()):
                if released := stream.feed(chunk):
                    yield from forward(response.headers, released)
        except upstream.errors:
            if not stream.is_complete:
                raise
        ended = stream.end_round()
        reply = ended.body if ended.complete else None
        return Outcome(200, response.headers, ended.error or b"", reply, streamed=True)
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

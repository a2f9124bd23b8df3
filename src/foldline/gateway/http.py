"""The gateway's view of HTTP, which each transport adapts its own library to."""

import sys
import zlib
from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from foldline.errors import InputError, LimitError
from foldline.flow import Flow
from foldline.wire import FORMATS
from foldline.wire.format import Format

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Headers = list[tuple[str, str]]

HOP_HEADERS = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host")
) | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
BODY_HEADERS = frozenset(("content-length", "content-encoding", "content-md5", "content-digest"))
_DROPS = HOP_HEADERS | {"accept-encoding"}
# One key for several different bodies would be refused, or answered with the wrong reply.
_NEW_BODY_DROPS = _DROPS | BODY_HEADERS | {"idempotency-key"}
_SIDE_PATHS = {
    "/messages/count_tokens": "anthropic",
    "/responses/input_tokens": "responses",
    "/responses/compact": "responses",
}


class Route(Struct, frozen=True):
    wire: Format
    side: bool = False
    """A token count or a compaction: it is given the view, and leaves no trace in the log."""


class Request(Struct, frozen=True):
    route: Route
    headers: Mapping[str, str]
    """Looked up by lower-case name."""
    body: bytes
    """As received, so possibly compressed."""


class Head(Struct, frozen=True):
    """What the gateway emits first. The body's chunks follow, unless `body` is all of it."""

    status: int
    headers: Headers
    body: bytes | None = None


class Response(Protocol):
    status: int
    headers: Headers

    def read(self) -> Flow[bytes]:
        """The next decoded chunk, or nothing at the end."""

    def close(self) -> Flow[None]: ...


class Upstream(Protocol):
    """The provider, as the request in hand would reach it: same URL, same credentials."""

    errors: tuple[type[Exception], ...]

    def open(self, body: bytes | None, timeout: float | None = None) -> Flow[Response]:
        """Sends `body`, or with None the client's own bytes. A `timeout` marks foldline's own requests."""


def route_of(method: str, path: str) -> Route | None:
    """None for what passes through."""
    path = path.rstrip("/")
    if method != "POST" or "/threads/" in path:
        return None
    for ending, name in _SIDE_PATHS.items():
        if path.endswith(ending):
            return Route(FORMATS[name], side=True)
    return next((Route(wire) for wire in FORMATS.values() if path.endswith(wire.path)), None)


def forwarded(headers: Iterable[tuple[str, str]], *, new_body: bool, keep: tuple[str, ...] = ()) -> Headers:
    """Request headers for the provider, which is asked not to compress what foldline has to read."""
    dropped = (_NEW_BODY_DROPS if new_body else _DROPS).difference(keep)
    kept = [
        (k, v)
        for k, v in headers
        if (name := k.lower()) not in dropped and not name.startswith("x-foldline-")
    ]
    return kept if "accept-encoding" in keep else [*kept, ("accept-encoding", "identity")]


def relayed(headers: Iterable[tuple[str, str]]) -> Headers:
    """Response headers for the client, whose body has been decoded."""
    return [(k, v) for k, v in headers if (name := k.lower()) not in HOP_HEADERS and name not in BODY_HEADERS]


def is_stream(response: Response, asked: bool) -> bool:
    kind = next((value for name, value in response.headers if name.lower() == "content-type"), "")
    return response.status == 200 and ("event-stream" in kind or (asked and "json" not in kind))


def read_all(response: Response, limit: int) -> Flow[bytes]:
    chunks, size = [], 0
    while chunk := (yield from response.read()):
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise LimitError(f"the provider's reply is over {limit:,} bytes")
    return b"".join(chunks)


def decompressed(request: Request, limit: int) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    body = request.body
    try:
        if encoding in ("gzip", "x-gzip", "deflate"):
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, limit + 1)
        elif encoding == "zstd":
            body = zstd.ZstdDecompressor().decompress(body, limit + 1)
        elif encoding != "identity":
            raise InputError("the content encoding is not gzip, deflate or zstd")
    except (zlib.error, zstd.ZstdError) as error:
        raise InputError(f"the body is not valid {encoding}") from error
    if len(body) > limit:
        raise LimitError(f"the request body is over {limit:,} bytes (max_body_bytes)")
    return body

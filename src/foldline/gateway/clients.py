"""The gateway inside an HTTP client: `wrap` for the official SDKs, and clients for frameworks.

The SDKs accept httpx2 and some frameworks use httpx. The two have the same interface, so the library is
taken from the client in hand.
"""

import logging
import os
import sys
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from foldline.errors import InputError, StoreError
from foldline.flow import Flow, call, drive, drive_async, run_async, spawn, work
from foldline.gateway.gateway import Gateway
from foldline.gateway.http import Head, Request, Response, forwarded, route_of
from foldline.settings import load_settings

if TYPE_CHECKING:
    import httpx2

Client = TypeVar("Client")
Config = str | os.PathLike[str] | None

logger = logging.getLogger("foldline")

_MAINTAIN_SECONDS = 30.0
# These clients send a dialect of their own, to other paths.
_OTHER_DIALECTS = {"BaseBedrockClient": "Bedrock's invoke API", "BaseVertexClient": "Vertex's rawPredict API"}


def wrap(client: Client, *, config: Config = None, **settings: Any) -> Client:
    """A copy of an OpenAI or Anthropic client, sync or async, whose requests go through foldline."""
    sdk: Any = client
    if not hasattr(sdk, "copy") or _library_of(getattr(sdk, "_client", None)) is None:
        raise InputError(f"wrap takes an OpenAI or Anthropic client, not {type(client).__name__}")
    for kind in type(client).__mro__:
        if dialect := _OTHER_DIALECTS.get(kind.__name__):
            raise InputError(
                f"{type(client).__name__} speaks {dialect}, which foldline cannot fold in transit: "
                "use foldline.Session"
            )
    wrapped: Client = sdk.copy(http_client=_around(sdk._client, config, settings))
    return wrapped


def http_client(client: Any = None, *, config: Config = None, **settings: Any) -> "httpx2.Client":
    """An HTTP client that folds what it sends. It sends through `client`, from httpx2 or httpx, if given."""
    import httpx2

    folding: httpx2.Client = _around(client or httpx2.Client(timeout=600), config, settings)
    return folding


def async_http_client(client: Any = None, *, config: Config = None, **settings: Any) -> "httpx2.AsyncClient":
    import httpx2

    folding: httpx2.AsyncClient = _around(client or httpx2.AsyncClient(timeout=600), config, settings)
    return folding


def _library_of(client: Any) -> ModuleType | None:
    libraries = (sys.modules[name] for name in ("httpx2", "httpx") if name in sys.modules)
    return next((lib for lib in libraries if isinstance(client, lib.Client | lib.AsyncClient)), None)


def _around(inner: Any, config: Config, settings: dict[str, Any]) -> Any:
    """A client that hands each request to `inner`, which keeps its proxies, hooks and authentication."""
    library = _library_of(inner)
    if library is None:
        raise InputError(f"expected an httpx2 or httpx client, not {type(inner).__name__}")
    if isinstance(already := getattr(inner, "_transport", None), _Transport):
        inner = already.inner  # Wrapping twice replaces the settings.
    kind = library.AsyncClient if isinstance(inner, library.AsyncClient) else library.Client
    transport = _Transport(Gateway(load_settings(config, **settings)), inner, library)
    shared = {name: getattr(inner, name) for name in ("base_url", "headers", "params", "cookies", "timeout")}
    return kind(transport=transport, trust_env=False, **shared)


@cache
def _warn_of_signature() -> None:
    logger.warning("requests signed with AWS SigV4 are not folded: use an API key, or foldline.Session")


class _Transport:
    def __init__(self, gateway: Gateway, inner: Any, library: ModuleType) -> None:
        self.inner = inner
        self._gateway = gateway
        self._library = library
        self._maintained = float("-inf")
        # Also when a client that was never closed is collected, or the program ends.
        self._close = weakref.finalize(self, gateway.close)

    def handle_request(self, request: Any) -> Any:
        if not self._is_ours(request):
            return self.inner.send(request, stream=True)
        request.read()
        emitted = drive(self._flow(request))
        head = next(emitted)
        return self._response(head, list(emitted) if head.body is not None else None, emitted)

    async def handle_async_request(self, request: Any) -> Any:
        if not self._is_ours(request):
            return await self.inner.send(request, stream=True)
        await request.aread()
        emitted = drive_async(self._flow(request))
        head = await anext(emitted)
        return self._response(head, [x async for x in emitted] if head.body is not None else None, emitted)

    def _is_ours(self, request: Any) -> bool:
        if route_of(request.method, request.url.path) is None:
            return False
        # A signature over the body would not survive a change to it.
        if signed := request.headers.get("authorization", "").startswith("AWS4-"):
            _warn_of_signature()
        return not signed

    def _flow(self, request: Any) -> Flow[None]:
        route = route_of(request.method, request.url.path)
        assert route is not None
        upstream = _Upstream(self.inner, self._library, request)
        if time.monotonic() > self._maintained + _MAINTAIN_SECONDS:
            self._maintained = time.monotonic()
            yield from spawn(work(self._maintain))
        yield from self._gateway.handle(Request(route, request.headers, request.content), upstream)

    def _maintain(self) -> None:
        with suppress(StoreError):  # Requests report it, and the next turn tries again.
            self._gateway.maintain()

    def _response(self, head: Head, ended: object, emitted: Any) -> Any:
        if ended is not None:
            return self._library.Response(head.status, headers=head.headers, content=head.body)
        stream = _stream_type(self._library, isinstance(self.inner, self._library.AsyncClient))(emitted)
        return self._library.Response(head.status, headers=head.headers, stream=stream)

    def close(self) -> None:
        self._close()
        self.inner.close()

    async def aclose(self) -> None:
        await run_async(work(self._close))
        await self.inner.aclose()

    def __enter__(self) -> "_Transport":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "_Transport":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _SyncBody:
    def __init__(self, emitted: Generator[bytes]) -> None:
        self._emitted = emitted

    def __iter__(self) -> Iterator[bytes]:
        return self._emitted

    def close(self) -> None:
        self._emitted.close()


class _AsyncBody:
    def __init__(self, emitted: AsyncGenerator[bytes]) -> None:
        self._emitted = emitted

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._emitted

    async def aclose(self) -> None:
        await self._emitted.aclose()


@cache
def _stream_type(library: ModuleType, is_async: bool) -> Any:
    bases = (_AsyncBody, library.AsyncByteStream) if is_async else (_SyncBody, library.SyncByteStream)
    return type("FoldedStream", bases, {})


class _Upstream:
    def __init__(self, inner: Any, library: ModuleType, request: Any) -> None:
        self.errors: tuple[type[Exception], ...] = (library.HTTPError, RuntimeError)
        self._inner = inner
        self._library = library
        self._request = request

    def open(self, body: bytes | None, timeout: float | None = None) -> Flow[Response]:
        original, library = self._request, self._library
        limits = {"timeout": library.Timeout(timeout).as_dict()} if timeout else {}
        keep = ("host", "accept-encoding")
        headers = forwarded(original.headers.multi_items(), new_body=body is not None, keep=keep)
        request = library.Request(
            "POST",
            original.url,
            headers=headers,
            content=original.content if body is None else body,
            extensions=original.extensions | limits,
        )
        response = yield from call(lambda: self._inner.send(request, stream=True))
        return _Response(response, isinstance(self._inner, library.AsyncClient))


class _Response:
    def __init__(self, response: Any, is_async: bool) -> None:
        self.status = response.status_code
        self.headers = response.headers.multi_items()
        chunks = response.aiter_bytes() if is_async else response.iter_bytes()
        self._next = (lambda: anext(chunks, b"")) if is_async else (lambda: next(chunks, b""))
        self._close = response.aclose if is_async else response.close

    def read(self) -> Flow[bytes]:
        return call(self._next)

    def close(self) -> Flow[None]:
        return call(self._close)

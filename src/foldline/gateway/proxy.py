"""`foldline serve`: the gateway behind an HTTP server."""

import asyncio
import hmac
import ipaddress
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from foldline.errors import InputError, SettingsError, StoreError
from foldline.flow import Flow, call, drive_async
from foldline.gateway.exchange import Report
from foldline.gateway.gateway import Gateway
from foldline.gateway.http import HOP_HEADERS, Head, Request, Response, Route, forwarded, route_of
from foldline.settings import Settings
from foldline.wire.overflow import error_body

logger = logging.getLogger("foldline")

_OPENAI, _ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
_UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError)
_UNASKED_HEADERS = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_MAINTAIN_SECONDS = 5.0
_CONNECT_SECONDS = 30.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Proxy:
    def __init__(self, settings: Settings, observe: Callable[[Report], None] | None = None) -> None:
        if not is_loopback(settings.host) and not settings.token:
            raise SettingsError(f"listening on {settings.host} needs a token: set FOLDLINE_TOKEN")
        self._bases = [(base, _proxy_for(base)) for base in _bases(settings.upstream)]
        self.settings = settings
        self.gateway = Gateway(settings, observe)
        self.pages: dict[str, Callable[[], web.Response]] = {}
        """foldline's own endpoints, by path."""

    async def __aenter__(self) -> "Proxy":
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_UNASKED_HEADERS,
            max_field_size=65_536,
        )
        self._maintenance = asyncio.create_task(self._maintain())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._maintenance.cancel()
        await self._client.close()
        self.gateway.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route = route_of(request.method, request.path)
        format = route.wire.name if route else "chat"
        if refusal := self._refusal(request):
            return _error(format, *refusal)
        if page := self.pages.get(request.path):
            return page()
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        response = web.StreamResponse()
        try:
            if route is None:
                return await self._pass_through(request, response)
            return await self._fold(request, route, response)
        except (*_UPSTREAM_ERRORS, InputError) as error:
            if response.prepared:
                # Too late for a status. Cutting the connection is how the client learns of it.
                if request.transport:
                    request.transport.abort()
                return response
            status = 504 if isinstance(error, TimeoutError) else 502
            return _error(format, status, f"no answer from the upstream ({type(error).__name__})")

    def _refusal(self, request: web.BaseRequest) -> tuple[int, str] | None:
        token, headers = self.settings.token, request.headers
        if not request.raw_path.startswith("/"):
            return 400, "this is not a forward proxy: point the client's base URL at it"
        if token and request.path != "/foldline/health":
            given = headers.get("x-foldline-token", "").encode(errors="surrogateescape")
            if not hmac.compare_digest(given, token.encode()):
                return 401, "send this proxy's token in the x-foldline-token header"
        elif not token and not _is_local(headers):
            return 403, "without a token, only programs on this machine may call this proxy"
        if headers.get("upgrade", "").lower() == "websocket":
            return 426, "WebSockets hide the history: use HTTP"
        return None

    async def _fold(
        self, request: web.BaseRequest, route: Route, response: web.StreamResponse
    ) -> web.StreamResponse:
        body = await _body_of(request, self.settings.max_body_bytes)
        if body is None:
            limit = self.settings.max_body_bytes
            return _error(route.wire.name, 413, f"the request body is over {limit:,} bytes (max_body_bytes)")
        upstream = _Upstream(self, request, body)
        flow = self.gateway.handle(Request(route, request.headers, body), upstream)
        async with aclosing(drive_async(flow)) as emitted:
            async for item in emitted:
                if not isinstance(item, Head):
                    await response.write(item)
                elif item.body is not None:
                    response = web.Response(status=item.status, headers=item.headers, body=item.body)
                else:
                    response.set_status(item.status)
                    response.headers.extend(item.headers)
                    await response.prepare(request)
        return response

    async def _pass_through(
        self, request: web.BaseRequest, response: web.StreamResponse
    ) -> web.StreamResponse:
        headers = forwarded(request.headers.items(), new_body=False, keep=("accept-encoding",))
        body = request.content.iter_any() if request.body_exists else None
        async with self.send(request, headers, body, None, decode=False) as upstream:
            response.set_status(upstream.status)
            response.headers.extend(
                (k, v) for k, v in upstream.headers.items() if k.lower() not in HOP_HEADERS
            )
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
        return response

    def send(
        self,
        request: web.BaseRequest,
        headers: list[tuple[str, str]],
        body: bytes | AsyncIterator[bytes] | None,
        timeout: float | None,
        *,
        decode: bool,
    ) -> Any:
        # With no upstream set, each of the two APIs goes to its own maker. A request can name no other.
        is_anthropic = "anthropic-version" in request.headers or request.path.startswith("/v1/messages")
        base, proxy = self._bases[-1 if is_anthropic else 0]
        return self._client.request(
            request.method,
            URL(base + request.raw_path, encoded=True),
            headers=headers,
            data=body,
            proxy=proxy,
            allow_redirects=False,
            auto_decompress=decode,
            timeout=aiohttp.ClientTimeout(
                total=timeout, sock_connect=_CONNECT_SECONDS, sock_read=self.settings.upstream_timeout
            ),
        )

    async def _maintain(self) -> None:
        while True:
            with suppress(StoreError):  # Requests report it, and the next turn tries again.
                await asyncio.to_thread(self.gateway.maintain)
            await asyncio.sleep(_MAINTAIN_SECONDS)


class _Upstream:
    errors: tuple[type[Exception], ...] = _UPSTREAM_ERRORS

    def __init__(self, proxy: Proxy, request: web.BaseRequest, body: bytes) -> None:
        self._proxy = proxy
        self._request = request
        self._body = body

    def open(self, body: bytes | None, timeout: float | None = None) -> Flow[Response]:
        request = self._request
        headers = forwarded(request.headers.items(), new_body=body is not None)
        data = self._body if body is None else body
        return _Response(
            (yield from call(lambda: self._proxy.send(request, headers, data, timeout, decode=True)))
        )


class _Response:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = list(response.headers.items())
        self._response = response

    def read(self) -> Flow[bytes]:
        return call(self._response.content.readany)

    def close(self) -> Flow[None]:
        # A connection whose reply was not read to the end is closed, which cancels the call.
        yield from call(self._response.release)


async def _body_of(request: web.BaseRequest, limit: int) -> bytes | None:
    if (request.content_length or 0) > limit:
        return None
    chunks, size = [], 0
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            return None
    return b"".join(chunks)


def _is_local(headers: Mapping[str, str]) -> bool:
    """A web page can reach loopback too, directly or through a name that it rebinds."""
    origin = headers.get("origin")
    try:
        hosts = [urlsplit(f"//{headers.get('host', 'localhost')}").hostname]
        hosts += [urlsplit(origin).hostname] if origin and origin.startswith(("http", "null")) else []
    except ValueError:
        return False
    return all(host and (is_loopback(host) or host == "host.docker.internal") for host in hosts)


def _bases(upstream: str | None) -> list[str]:
    if upstream is None:
        return [_OPENAI, _ANTHROPIC]
    try:
        url = URL(upstream)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment:
        raise SettingsError("setting upstream: give a base URL such as http://127.0.0.1:8080")
    return [str(url).rstrip("/")]


def _proxy_for(base: str) -> str | None:
    url = URL(base)
    host = url.host or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(url.scheme)


def _error(format: str, status: int, message: str) -> web.Response:
    return web.Response(
        status=status,
        body=error_body(format, status, f"foldline: {message}"),
        content_type="application/json",
    )

"""The proxy's side of the upstream. The settings choose it, and a request never does."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from foldline.errors import SettingsError
from foldline.flow import Flow, call
from foldline.gateway.access import is_loopback
from foldline.gateway.http import Headers, Response, forwarded
from foldline.settings import Settings

UPSTREAM_ERRORS = (aiohttp.ClientError, TimeoutError)

_OPENAI, _ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
_UNASKED_HEADERS = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_CONNECT_SECONDS = 30.0


class Forwarder:
    def __init__(self, settings: Settings) -> None:
        self._bases = [(base, _proxy_for(base)) for base in _bases(settings.upstream)]
        self._patience = settings.upstream_timeout

    async def open(self) -> None:
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_UNASKED_HEADERS,
            max_field_size=65_536,
        )

    async def close(self) -> None:
        await self._client.close()

    def send(
        self,
        request: web.BaseRequest,
        headers: Headers,
        body: bytes | AsyncIterator[bytes] | None,
        timeout: float | None,
        *,
        decode: bool,
    ) -> Any:
        # With no upstream set, each of the two APIs goes to its own maker.
        is_anthropic = "anthropic-version" in request.headers or request.path.startswith("/v1/messages")
        base, proxy = self._bases[-1 if is_anthropic else 0]
        if request.path.startswith("/v1/"):
            base = base.removesuffix("/v1")  # Providers document their base URLs with it.
        return self._client.request(
            request.method,
            URL(base + request.raw_path, encoded=True),
            headers=headers,
            data=body,
            proxy=proxy,
            allow_redirects=False,
            auto_decompress=decode,
            timeout=aiohttp.ClientTimeout(
                total=timeout, sock_connect=_CONNECT_SECONDS, sock_read=self._patience
            ),
        )


class Forwarding:
    """One request's way to the provider, as the gateway uses it."""

    errors: tuple[type[Exception], ...] = UPSTREAM_ERRORS

    def __init__(
        self,
        forwarder: Forwarder,
        request: web.BaseRequest,
        headers: Mapping[str, str],
        body: bytes,
        count_own: Callable[[int], None],
    ) -> None:
        """`count_own` is told the status of each of foldline's own requests, or 0 if there was none."""
        self._forwarder = forwarder
        self._request = request
        self._headers = headers
        self._body = body
        self._count_own = count_own

    def open(self, body: bytes | None, timeout: float | None = None) -> Flow[Response]:
        headers = forwarded(self._headers.items(), new_body=body is not None)
        data, status = self._body if body is None else body, 0
        try:
            response = yield from call(
                lambda: self._forwarder.send(self._request, headers, data, timeout, decode=True)
            )
            status = response.status
            return _Response(response)
        finally:
            if timeout:
                self._count_own(status)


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


def _bases(upstream: str | None) -> list[str]:
    if upstream is None:
        return [_OPENAI, _ANTHROPIC]
    try:
        url = URL(upstream)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment:
        raise SettingsError("setting upstream: give a base URL such as http://127.0.0.1:8080")
    if url.user or url.password:
        raise SettingsError("setting upstream: leave credentials out of the URL; clients send their own")
    return [str(url).rstrip("/")]


def _proxy_for(base: str) -> str | None:
    url = URL(base)
    host = url.host or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(url.scheme)

"""`foldline serve`: the gateway behind an HTTP server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from contextvars import ContextVar

from aiohttp import web

from foldline.errors import InputError, StoreError
from foldline.flow import drive_async
from foldline.gateway.access import admitted, check_exposure, is_local
from foldline.gateway.exchange import Report
from foldline.gateway.forwarder import UPSTREAM_ERRORS, Forwarder, Forwarding
from foldline.gateway.gateway import Gateway
from foldline.gateway.http import HOP_HEADERS, Head, Request, Route, forwarded, route_of
from foldline.gateway.monitor import HEALTH, METRICS, Monitor
from foldline.settings import Settings
from foldline.wire.overflow import error_body

logger = logging.getLogger("foldline")

_MAINTAIN_SECONDS = 2.0
_CLIENT_LEFT = 499
_NO_TOKEN = "send this proxy's token in the x-foldline-token header, or as TOKEN:KEY in place of the API key"

_report: ContextVar[Report] = ContextVar("report")
"""Of the request in hand. The gateway replaces it with its own, fuller one."""


class Proxy:
    def __init__(self, settings: Settings) -> None:
        check_exposure(settings)
        self.settings = settings
        self._forwarder = Forwarder(settings)
        self.gateway = Gateway(settings, _keep)
        self._monitor = monitor = Monitor(self.gateway)
        self._pages: dict[str, Callable[[], Awaitable[web.Response]]] = {
            HEALTH: monitor.health,
            METRICS: monitor.metrics,
        }

    async def __aenter__(self) -> "Proxy":
        if failure := self.gateway.store.failure:
            logger.error("the store is unavailable, so sessions stay in memory until it is back: %s", failure)
        await self._forwarder.open()
        self._maintenance = asyncio.create_task(self._maintain())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._maintenance.cancel()
        self.gateway.close()
        await self._forwarder.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route = route_of(request.method, request.path)
        if request.path in self._pages:
            return await self._answer(request, route)
        _keep(Report(route.wire.name if route else "other"))
        self._monitor.began()
        status = 500
        try:
            response = await self._answer(request, route)
            status = response.status
            return response
        except asyncio.CancelledError:
            status = _report.get().status or _CLIENT_LEFT
            raise
        finally:
            report = _report.get()
            report.status = status
            asyncio.get_running_loop().call_soon(self._monitor.ended, report)  # Once the reply is out.

    async def _answer(self, request: web.BaseRequest, route: Route | None) -> web.StreamResponse:
        format, token = route.wire.name if route else "chat", self.settings.token
        headers = admitted(request.headers, token) if token and request.path != HEALTH else request.headers
        if headers is None:
            return _error(format, 401, _NO_TOKEN)
        if refusal := self._refusal(request):
            return _error(format, *refusal)
        if page := self._pages.get(request.path):
            return await page()
        if headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        response = web.StreamResponse()
        try:
            if route is None:
                return await self._pass_through(request, headers, response)
            return await self._fold(request, headers, route, response)
        except (*UPSTREAM_ERRORS, InputError) as error:
            if response.prepared:
                # Too late for a status. Cutting the connection is how the client learns of it.
                if request.transport:
                    request.transport.abort()
                return response
            cause = f"no answer from the upstream ({type(error).__name__})"
            logger.warning("%s", cause)
            return _error(format, 504 if isinstance(error, TimeoutError) else 502, cause)

    def _refusal(self, request: web.BaseRequest) -> tuple[int, str] | None:
        if not request.raw_path.startswith("/"):
            return 400, "this is not a forward proxy: point the client's base URL at it"
        if not self.settings.token and not is_local(request.headers):
            return 403, "without a token, only programs on this machine may call this proxy"
        if request.headers.get("upgrade", "").lower() == "websocket":
            return 426, "WebSockets hide the history: use HTTP"
        if request.path.startswith("/foldline/") and request.path not in self._pages:
            return 404, f"its own endpoints are {HEALTH} and {METRICS}"
        return None

    async def _fold(
        self, request: web.BaseRequest, headers: Mapping[str, str], route: Route, response: web.StreamResponse
    ) -> web.StreamResponse:
        limit = self.settings.max_body_bytes
        body = await _body_of(request, limit)
        if body is None:
            return _error(route.wire.name, 413, f"the request body is over {limit:,} bytes (max_body_bytes)")
        upstream = Forwarding(self._forwarder, request, headers, body, self._monitor.count_own)
        flow = self.gateway.handle(Request(route, headers, body), upstream)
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
        self, request: web.BaseRequest, headers: Mapping[str, str], response: web.StreamResponse
    ) -> web.StreamResponse:
        sent = forwarded(headers.items(), new_body=False, keep=("accept-encoding",))
        body = request.content.iter_any() if request.body_exists else None
        async with self._forwarder.send(request, sent, body, None, decode=False) as upstream:
            response.set_status(upstream.status)
            response.headers.extend(
                (k, v) for k, v in upstream.headers.items() if k.lower() not in HOP_HEADERS
            )
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
        return response

    async def _maintain(self) -> None:
        while True:
            with suppress(StoreError):  # Health and requests report it, and the next turn tries again.
                await asyncio.to_thread(self.gateway.maintain)
            await asyncio.sleep(_MAINTAIN_SECONDS)


def _keep(report: Report) -> None:
    _report.set(report)


async def _body_of(request: web.BaseRequest, limit: int) -> bytes | None:
    if (request.content_length or 0) > limit:
        return None
    chunks, size = [], 0
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            return None
    return b"".join(chunks)


def _error(format: str, status: int, message: str) -> web.Response:
    return web.Response(
        status=status,
        body=error_body(format, status, f"foldline: {message}"),
        content_type="application/json",
    )

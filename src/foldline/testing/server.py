"""The provider on a loopback port, in a background thread."""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from aiohttp import web

from foldline.codec import encode
from foldline.testing.provider import Answer, Provider

_MAX_BODY = 1 << 30
_SCRIPTS_AT_ONCE = 64  # A script may block, and must not hold up other requests.


class Server:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._socket = socket.create_server(("127.0.0.1", provider.port), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._scripts = ThreadPoolExecutor(_SCRIPTS_AT_ONCE)
        self._stopping: Future[None] = Future()
        self._script_error: BaseException | None = None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Raises what a script raised, so that an assertion in a script fails its test."""
        self._stopping.set_result(None)
        self._thread.join()
        self._scripts.shutdown(wait=False, cancel_futures=True)
        if self._script_error:
            raise self._script_error

    async def _serve(self) -> None:
        app = web.Application(client_max_size=_MAX_BODY)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=1024).start()
        await asyncio.wrap_future(self._stopping)
        await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.headers.get("upgrade"):
            return web.Response(status=426)
        if http.method != "POST":
            if http.path.endswith("/models"):
                return web.json_response(self._provider.models())
            return web.json_response(
                {"error": {"message": f"there is no endpoint at {http.path}"}}, status=404
            )
        work = self._scripts.submit(self._provider.respond, http.path, await http.read(), http.headers)
        try:
            with contextlib.suppress(Exception):  # Read from `work` below.
                await asyncio.wrap_future(work)
            if error := work.exception():
                self._script_error = self._script_error or error
                return web.json_response({"error": {"message": f"the script raised {error!r}"}}, status=500)
            return await _send(http, work.result())
        except (asyncio.CancelledError, ConnectionError):
            if not self._stopping.done():
                work.add_done_callback(_note_disconnect)
            raise asyncio.CancelledError from None


def _note_disconnect(work: Future[Answer]) -> None:
    if not work.cancelled() and not work.exception():
        work.result().request.disconnected.set()


async def _send(http: web.BaseRequest, answer: Answer) -> web.StreamResponse:
    reply = answer.reply
    if answer.events is None:
        chunks = [answer.body if isinstance(answer.body, bytes) else encode(answer.body)]
        status, kind, first_fault = answer.status, "application/json", 0
    else:
        chunks, status, kind = answer.events, 200, "text/event-stream"
        first_fault = min(reply.after, len(chunks) - 1)
    response = web.StreamResponse(status=status, headers={"Content-Type": kind})
    response.headers.update(reply.headers)
    if answer.events is None:
        response.content_length = len(chunks[0])
    for number, chunk in enumerate(chunks):
        if number >= first_fault and reply.gate:
            await asyncio.wrap_future(reply.gate.ticket())
        if number >= first_fault and reply.drop and http.transport:
            http.transport.close()
            break
        await response.prepare(http)
        await response.write(chunk)
    return response

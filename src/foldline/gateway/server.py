"""Runs the proxy on a socket until it is told to stop."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from foldline.errors import SettingsError
from foldline.gateway.proxy import Proxy
from foldline.settings import Settings

_DRAIN_SECONDS = 60.0
_READ_BUFFER = 1 << 20


@asynccontextmanager
async def listening(proxy: Proxy) -> AsyncIterator[str]:
    """Yields the proxy's URL. On the way out it takes no new request and lets those in flight finish."""
    settings = proxy.settings
    server = web.Server(
        proxy.handle,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        read_bufsize=_READ_BUFFER,
    )
    runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS)
    async with proxy:
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
            except OSError as error:
                raise SettingsError(
                    f"cannot listen on {settings.host}:{settings.port}: {error.strerror}"
                ) from None
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            yield f"http://{host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    proxy = Proxy(settings)
    proxy.gateway.warm_up()

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels this task instead.
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(proxy) as url:
            announce(url)
            await stop.wait()

    try:
        import uvloop
    except ImportError:
        asyncio.run(main())
    else:
        uvloop.run(main())

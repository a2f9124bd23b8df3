"""Runs the proxy on a socket until it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from foldline.errors import SettingsError
from foldline.gateway.proxy import Proxy
from foldline.settings import Settings

logger = logging.getLogger("foldline")

_DRAIN_SECONDS = 60.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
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
    runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS / 2)  # aiohttp waits for it twice.
    async with proxy:
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
            except OSError as error:
                raise SettingsError(
                    f"cannot listen on {settings.host}:{settings.port}: {error.strerror}"
                ) from None
            host = _ANY_ADDRESS.get(settings.host, settings.host)
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    proxy = Proxy(settings)
    proxy.gateway.warm_up()
    gc.freeze()  # The price list is large, and would lengthen every full collection.

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in _STOP_SIGNALS:
            with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels this task instead.
                loop.add_signal_handler(number, stop.set)
        async with listening(proxy) as url:
            announce(url)
            await stop.wait()
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            logger.info("stopping once the requests in flight have ended; a second signal stops at once")

    try:
        import uvloop
    except ImportError:
        asyncio.run(main())
    else:
        uvloop.run(main())

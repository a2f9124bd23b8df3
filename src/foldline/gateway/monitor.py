"""What the proxy tells its operator: health, metrics and a record of each request. None of it holds text."""

import asyncio
import logging
import time
from contextlib import suppress
from importlib.util import find_spec

from aiohttp import web

from foldline.errors import StoreError
from foldline.gateway.exchange import Report
from foldline.gateway.gateway import Gateway

HEALTH, METRICS = "/foldline/health", "/foldline/metrics"

logger = logging.getLogger("foldline.requests")


class Monitor:
    def __init__(self, gateway: Gateway) -> None:
        self._store = store = gateway.store
        self._in_flight = 0
        self._metrics = None
        if find_spec("prometheus_client"):
            from foldline.gateway.metrics import Metrics

            self._metrics = metrics = Metrics()
            metrics.watch("requests_in_flight", "Requests being served.", lambda: self._in_flight)
            metrics.watch("sessions_in_memory", "Sessions held in memory.", lambda: len(gateway.sessions))
            metrics.watch("store_up", "0 while the store fails.", lambda: not store.failure)

    async def health(self) -> web.Response:
        """200 even without the store: requests are still served, and every other proxy has lost it too."""
        with suppress(StoreError):
            await asyncio.to_thread(self._store.check)
        failing = self._store.failure is not None
        return web.json_response(
            {"status": "degraded" if failing else "ok", "store": "failing" if failing else "ok"}
        )

    async def metrics(self) -> web.Response:
        if self._metrics is None:
            return web.Response(status=501, text="metrics need foldline's `metrics` extra\n")
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=self._metrics.text(), headers={"content-type": kind})

    def began(self) -> None:
        self._in_flight += 1

    def ended(self, report: Report) -> None:
        self._in_flight -= 1
        seconds = time.perf_counter() - report.started
        if self._metrics:
            self._metrics.count(report, seconds)
        if logger.isEnabledFor(logging.INFO):
            fields = {"api": report.format, "status": report.status, "ms": round(seconds * 1000, 1)}
            if report.session:
                fields |= {
                    "session": report.session,
                    "tokens": report.tokens,
                    "prepare_ms": round(report.preparing * 1000, 1),
                    "rewritten": report.rewritten,
                    "retries": report.retries,
                    "recall_rounds": report.rounds,
                }
            logger.info("request", extra={"fields": fields})

    def count_own(self, status: int) -> None:
        if self._metrics:
            self._metrics.count_own(status)

"""The proxy's Prometheus metrics. Importing this needs prometheus-client."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from foldline.gateway.exchange import Report

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_TOKENS = (1_000, 4_000, 16_000, 32_000, 64_000, 128_000, 256_000, 1_000_000)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Requests from clients.", "api", "status")
        self._own = self._counter("own_requests", "Summary requests and other calls of its own.", "status")
        self._rewritten = self._counter("rewritten_requests", "Requests that followed a trim or a fold.")
        self._retries = self._counter("retries", "Trips repeated after an overflow or stale reasoning.")
        self._rounds = self._counter("recall_rounds", "Rounds of recall calls answered.")
        self._preparing = self._histogram("prepare_seconds", "Time until the view went out.", _SECONDS)
        self._seconds = self._histogram("request_seconds", "Time until the reply ended.", _SECONDS)
        self._tokens = self._histogram("view_tokens", "Size of the view sent.", _TOKENS)

    def watch(self, name: str, meaning: str, value: Callable[[], float]) -> None:
        Gauge(f"foldline_{name}", meaning, registry=self._registry).set_function(value)

    def count(self, report: Report, seconds: float) -> None:
        self._requests.labels(report.format, report.status).inc()
        self._seconds.observe(seconds)
        if report.session:
            self._preparing.observe(report.preparing)
            self._tokens.observe(report.tokens)
            self._rewritten.inc(report.rewritten)
            self._retries.inc(report.retries)
            self._rounds.inc(report.rounds)

    def count_own(self, status: int) -> None:
        self._own.labels(status).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"foldline_{name}", meaning, labels, registry=self._registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"foldline_{name}", meaning, buckets=buckets, registry=self._registry)

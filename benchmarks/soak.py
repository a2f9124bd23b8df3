"""Many streaming sessions through one `foldline serve`: `python benchmarks/soak.py`.

docs/performance.md states the method. It exits with 1 if a request fails or a bound is passed.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import count, cycle
from pathlib import Path

import aiohttp
import uvloop
from rig import processes
from rig.histories import HEADERS, PATHS, History
from rig.tables import machine, row, table

from foldline.log.events import Attempt, unpack
from foldline.store import open_store

WINDOW = 16_000
STEP_BYTES = 2_000
PAUSE_SECONDS = 0.05
SAMPLES = 10
MOST_MEMORY = 500e6
MOST_DRIFT = 0.1
ENDINGS = {"chat": b"[DONE]", "responses": b"response.completed", "anthropic": b"message_stop"}


class Load:
    def __init__(self, proxy, options):
        self.errors = Counter()
        self.requests = self.unique_bytes = 0
        self._proxy, self._options = proxy, options
        self._names = count()

    async def run(self):
        self._end = time.monotonic() + self._options.seconds
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as self._client:
            agents = [self._agent(n, api) for n, api in zip(range(self._options.sessions), cycle(PATHS))]
            memory, *_ = await asyncio.gather(self._sample(), *agents)
        return memory

    async def _agent(self, number, api):
        """Works on one session after another, so that as many are always under way."""
        draw = random.Random(number)
        await asyncio.sleep(draw.random() * 2)
        while time.monotonic() < self._end:
            history = History(api, f"project-{next(self._names)}", stream=True)
            steps = draw.randint(self._options.steps // 2, self._options.steps * 3 // 2)
            while history.steps < steps and time.monotonic() < self._end:
                history.grow(STEP_BYTES)
                await self._call(history)
            self.unique_bytes += len(history)

    async def _call(self, history):
        url, headers = self._proxy.url + PATHS[history.api], HEADERS | {"x-pause": str(PAUSE_SECONDS)}
        self.requests += 1
        try:
            async with self._client.post(url, data=history.body(), headers=headers) as reply:
                stream = await reply.read()
            if reply.status != 200 or ENDINGS[history.api] not in stream or b"foldline:" in stream:
                self.errors[f"status {reply.status}, or a broken stream"] += 1
            elif int(reply.headers["x-received"]) > 5 * WINDOW:
                self.errors["a view over the window"] += 1
        except (aiohttp.ClientError, TimeoutError) as error:
            self.errors[type(error).__name__] += 1

    async def _sample(self):
        table(
            f"{self._options.sessions} sessions, {machine()}", "Seconds", "Requests", "Errors", "Memory, MB"
        )
        memory, interval = [], self._options.seconds / SAMPLES
        for sample in range(1, SAMPLES + 1):
            await asyncio.sleep(interval)
            memory.append(self._proxy.resident_bytes())
            row(round(sample * interval), self.requests, self.errors.total(), round(memory[-1] / 1e6))
        return memory


def attempts(location):
    with closing(open_store(location)) as store:
        events = (unpack(data) for session in store.sessions() for data in store.events(session))
        return len(store.sessions()), Counter(event.outcome for event in events if isinstance(event, Attempt))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200, help="at once")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--steps", type=int, default=60, help="in a session, on average")
    parser.add_argument("--store", help="an empty PostgreSQL database, in place of a new file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, processes.upstream() as upstream:
        location = options.store or f"{folder}/log.db"
        with processes.foldline(upstream, location, window=WINDOW) as proxy:
            load = Load(proxy, options)
            memory = uvloop.run(load.run())
            log = proxy.log()
        stored = sum(path.stat().st_size for path in Path(folder).iterdir())
        sessions, outcomes = attempts(location)
    warnings = Counter(entry["message"] for entry in log if entry["level"] != "info")
    preparing = statistics.quantiles([entry["prepare_ms"] for entry in log if "prepare_ms" in entry], n=100)
    drift = memory[-1] / memory[SAMPLES // 2 - 1] - 1
    print(f"\n{load.requests:,} requests in {sessions:,} sessions; rewrites: {dict(outcomes)}")
    print(f"errors: {dict(load.errors)}; warnings logged: {dict(warnings.most_common(5))}")
    print(f"time to prepare a request: median {preparing[49]:.1f} ms, 99th percentile {preparing[98]:.1f} ms")
    print(f"memory: at most {max(memory) / 1e6:.0f} MB, {drift:+.1%} over the second half")
    if stored:
        print(f"store: {stored / 1e6:.1f} MB, {stored / load.unique_bytes:.2f} times the unique history")
    within = max(memory) < MOST_MEMORY and drift < MOST_DRIFT and stored <= 2 * load.unique_bytes
    sys.exit(bool(load.errors or warnings or not outcomes["fold"] or not within))


if __name__ == "__main__":
    main()

"""The time that foldline adds to a call, beside cliffcompaction: `python benchmarks/latency.py`.

docs/performance.md states the method. For a quick look, name a subset:
`python benchmarks/latency.py calls --api chat --size 400 --samples 20`.
"""

import argparse
import cProfile
import http.client
import json
import logging
import os
import pstats
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import count, product
from pathlib import Path
from statistics import mean, median

import httpx2
from rig import processes
from rig.histories import HEADERS, PATHS, History, text
from rig.tables import machine, row, table

import foldline

PARTS = ("calls", "chunks", "session", "import")
WINDOW = 32_000
BOUNDLESS = 100_000_000
STEP_BYTES = 2_000
WARM_UP = 2
_names = count()


class Socket:
    """A client that adds as little noise as it can."""

    def __init__(self, server):
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port)

    def post(self, path, body):
        """Returns how many bytes reached the upstream."""
        self.connection.request("POST", path, body, HEADERS)
        reply = self.connection.getresponse()
        content = reply.read()
        assert reply.status == 200, content
        return int(reply.headers["x-received"])

    def close(self):
        self.connection.close()


class Library:
    """An httpx2 client, as inside the SDKs. `wrap` puts `foldline.http_client` in its place."""

    def __init__(self, client, server):
        self._client, self._url, self.close = client, server.url, client.close

    def post(self, path, body):
        reply = self._client.post(self._url + path, content=body, headers=HEADERS, timeout=120)
        return int(reply.raise_for_status().headers["x-received"])


def time_calls(ways, api, stream, size, samples, profile):
    """Each request extends the last and goes every way in turn. A history past `size` is replaced."""
    step = min(STEP_BYTES, size // 20)
    spread = min(0.3 * size, samples * step / 2)
    times, firsts, sent, draw = defaultdict(list), defaultdict(list), defaultdict(list), random.Random(0)
    while len(times["direct"]) < samples:
        history = History(api, f"project-{next(_names)}", stream)
        while len(history) < size - spread - WARM_UP * step:
            history.grow(step)
        for number in count():
            body = history.body()
            for name in draw.sample(list(ways), len(ways)):
                post, counts = ways[name].post, number >= WARM_UP
                started = time.perf_counter()
                if profile and counts and name == "wrap":
                    received = profile.runcall(post, PATHS[api], body)
                else:
                    received = post(PATHS[api], body)
                elapsed = (time.perf_counter() - started) * 1000
                if counts:
                    times[name].append(elapsed)
                    sent[name].append(received)
                elif not number:
                    firsts[name].append(elapsed)
                time.sleep(0.002)  # What one way does after its reply must not be charged to the next.
            history.grow(step)
            if len(history) > size + spread and counts:
                break
    return times, firsts, sent


def calls(options, upstream, folder):
    table(
        "Added to a call, median ms",
        *("KB", "Folded", "API", "Streamed", "Direct", "wrap", "serve", "cliff", "serve / cliff"),
        *("Mean: serve, cliff", "First call: serve, cliff", "KB sent: serve, cliff"),
    )
    profile = cProfile.Profile() if options.profile else None
    for kilobytes, folded in product(options.size, options.folded):
        window = min(WINDOW, kilobytes * 200) if folded == "yes" else BOUNDLESS
        settings = {"window": window, "payback": folded == "yes"}
        store = options.store or folder / f"{next(_names)}.db"
        with (
            processes.foldline(upstream, store, **settings) as serve,
            processes.cliffcompaction(upstream, window * 3 // 4) as cliff,
        ):
            for api, streamed in product(options.api, options.streamed):
                # In a shared database, `wrap` must not find the sessions of `serve`.
                own = {"store": options.store or folder / "wrap.db", "tenant": "wrap"}
                wrapping = foldline.http_client(**own, **settings)
                ways = {"direct": Socket(upstream), "serve": Socket(serve), "cliff": Socket(cliff)}
                ways |= {"library": Library(httpx2.Client(), upstream), "wrap": Library(wrapping, upstream)}
                with ExitStack() as stack:
                    for way in ways.values():
                        stack.enter_context(closing(way))
                    size = kilobytes * 1000
                    results = time_calls(ways, api, streamed == "yes", size, options.samples, profile)
                row(kilobytes, folded, api, streamed, *summary(*results))
    if profile:
        print("\nWhere the time of `wrap` goes, under the profiler:")
        pstats.Stats(profile).sort_stats("tottime").print_stats(30)


def summary(times, firsts, sent):
    def added(name, base="direct", average=median, among=times):
        return average(way - direct for way, direct in zip(among[name], among[base], strict=True))

    def both(figure):
        return f"{figure('serve'):.1f}, {figure('cliff'):.1f}"

    return (
        *(median(times["direct"]), added("wrap", "library"), added("serve"), added("cliff")),
        added("serve") / added("cliff"),
        both(lambda name: added(name, average=mean)),
        both(lambda name: added(name, among=firsts)),
        both(lambda name: median(sent[name]) / 1000),
    )


def chunk_delays(server, upstream, api):
    """From the upstream's write of each event to its arrival, in ms."""
    history = History(api, f"project-{next(_names)}", stream=True)
    with closing(Socket(server)) as client, closing(Socket(upstream)) as source:
        client.connection.request("POST", PATHS[api], history.body(), HEADERS | {"x-pause": "0.005"})
        reply, arrivals = client.connection.getresponse(), []
        while chunk := reply.read1():
            arrivals += [time.monotonic()] * chunk.count(b"\n\n")
        source.connection.request("GET", "/sent")
        departures = json.load(source.connection.getresponse())
    return [(arrived - left) * 1000 for arrived, left in zip(arrivals, departures, strict=True)]


def chunks(options, upstream, folder):
    table("Added to a streamed chunk, median ms", "API", "Direct", "serve", "cliff")
    with (
        processes.foldline(upstream, options.store or folder / "chunks.db", window=WINDOW) as serve,
        processes.cliffcompaction(upstream, BOUNDLESS) as cliff,
    ):
        for api in options.api:
            delays = [[], [], []]
            for _ in range(max(options.samples // 4, 1)):
                for server, found in zip((upstream, serve, cliff), delays, strict=True):
                    found += chunk_delays(server, upstream, api)
            direct, *proxies = map(median, delays)
            row(api, direct, *(delay - direct for delay in proxies))


def session(options, upstream, folder):
    table("`Session`: append a 2 KB message and take the view, ms", "History, messages", "Median", "Mean")
    draw, store = random.Random(0), options.store or folder / "session.db"
    texts = [text(draw, STEP_BYTES) for _ in range(500)]

    def message(number):
        return {"role": ("user", "assistant")[number % 2], "content": f"{number}. {draw.choice(texts)}"}

    for length in (100, options.messages):
        # A short history is started afresh, so that it stays about that short.
        sessions, more, times = *((10, 20) if length < 1000 else (1, 200)), []
        for _ in range(sessions):
            with foldline.Session(window=WINDOW, store=store) as current:
                for start in range(0, length, 20):
                    current.append(*map(message, range(start, start + 20)))
                    current.view()
                for new in map(message, range(length, length + more)):
                    started = time.perf_counter()
                    current.append(new)
                    current.view()
                    times.append((time.perf_counter() - started) * 1000)
        row(f"{length:,}", median(times), mean(times))


def imports(options, upstream, folder):
    table("Import, median ms", "Statement", "Time")
    for statement in ("import foldline", "from foldline import Session", "from foldline import wrap"):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
        row(f"`{statement}`", median(runs) * 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--api", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--size", nargs="+", type=int, default=[10, 400, 4000], metavar="KB")
    parser.add_argument("--folded", nargs="+", choices=("no", "yes"), default=["no", "yes"])
    parser.add_argument("--streamed", nargs="+", choices=("no", "yes"), default=["no", "yes"])
    parser.add_argument("--samples", type=int, default=40, help="calls in each row")
    parser.add_argument("--messages", type=int, default=100_000, help="in the long `Session`")
    parser.add_argument("--store", help="a PostgreSQL database, in place of new files")
    parser.add_argument("--profile", action="store_true", help="profile `wrap`, which inflates its times")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    for name in [name for name in os.environ if name.startswith("FOLDLINE_")]:
        del os.environ[name]
    os.environ["FOLDLINE_CONFIG"] = os.devnull
    logging.getLogger("foldline").setLevel(logging.ERROR)
    print(machine())
    with tempfile.TemporaryDirectory() as folder, processes.upstream() as upstream:
        for name, part in zip(PARTS, (calls, chunks, session, imports), strict=True):
            if name in (options.parts or PARTS):
                part(options, upstream, Path(folder))


if __name__ == "__main__":
    main()

"""The store's size beside the history in it: `python benchmarks/growth.py [TRANSCRIPT...]`.

Each transcript is sent call by call through `foldline serve`, into a store of its own. With none named, they
are the sessions under FOLDLINE_CORPUS. docs/operations.md has the results.
"""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx2
from rig import processes
from rig.histories import HEADERS, PATHS
from rig.tables import row, table

from foldline.codec import encode
from foldline.evaluate.needs import needs_of
from foldline.store import open_store
from foldline.transcripts import load
from foldline.wire import format_named

WINDOW = 32_000


def measure(transcript, upstream, folder):
    """The calls made and refused, the size of the last request, and what the store grew by."""
    path, key = Path(folder, "log.db"), format_named(transcript.format).history_key
    with closing(open_store(str(path))):
        pass
    empty, calls, refused = path.stat().st_size, needs_of(transcript).calls, 0
    with processes.foldline(upstream, path, window=WINDOW) as proxy, httpx2.Client(timeout=120) as client:
        for call in calls:
            fields = {"model": "scripted", "max_tokens": 4000, **transcript.params, "stream": False}
            body = encode(fields | {key: transcript.messages[: call.start]})
            reply = client.post(proxy.url + PATHS[transcript.format], content=body, headers=HEADERS)
            refused += reply.is_error
    return len(calls), refused, len(body), path.stat().st_size - empty


def main():
    paths = sys.argv[1:] or sorted(Path(os.environ.get("FOLDLINE_CORPUS", "."), "sessions").glob("*.gz"))
    if not paths:
        sys.exit("name some transcripts, or set FOLDLINE_CORPUS")
    table("Growth of the store", "Session", "Calls", "Refused", "History, KB", "Store, KB", "Ratio")
    results = []
    with processes.upstream() as upstream:
        for transcript in (transcript for path in paths for transcript in load(Path(path))):
            with tempfile.TemporaryDirectory() as folder:
                results.append(measure(transcript, upstream, folder))
            show(transcript.name, *results[-1])
    show("all", *map(sum, zip(*results, strict=True)))


def show(name, calls, refused, history, stored):
    row(name, calls, refused, history // 1000, stored // 1000, stored / history)


if __name__ == "__main__":
    main()

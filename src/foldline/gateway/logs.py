"""The proxy's log: one JSON object a line on standard error, with no message text and no key."""

import json
import logging
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

_BACKLOG = 10_000
_WRITE_SECONDS = 0.1


class _Backlog(logging.Handler):
    """Requests never wait for whoever reads the log. If nobody does, the oldest lines are dropped."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: deque[dict[str, object]] = deque(maxlen=_BACKLOG)

    def emit(self, record: logging.LogRecord) -> None:
        self.entries.append(_entry(record))

    def write_until(self, stop: threading.Event) -> None:
        stopping = False
        while not stopping:
            stopping = stop.wait(_WRITE_SECONDS)
            data = "".join(
                f"{json.dumps(self.entries.popleft())}\n" for _ in range(len(self.entries))
            ).encode()
            with suppress(OSError):  # The log may share the disk that is full.
                while data:
                    data = data[os.write(sys.stderr.fileno(), data) :]


@contextmanager
def json_lines(level: int) -> Iterator[None]:
    backlog, stop = _Backlog(), threading.Event()
    writer = threading.Thread(target=backlog.write_until, args=(stop,), daemon=True)
    logging.getLogger().addHandler(backlog)
    logging.getLogger("foldline").setLevel(level)
    # The store reports an outage once, where the pool would report every attempt.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join(1)
        logging.getLogger().removeHandler(backlog)


def _entry(record: logging.LogRecord) -> dict[str, object]:
    entry: dict[str, object] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
    }
    # A library's arguments, and any exception's message, may quote a header or a body.
    if record.name.partition(".")[0] == "foldline":
        entry |= {"message": record.getMessage(), **getattr(record, "fields", {})}
    else:
        entry |= {"message": str(record.msg).partition("\n")[0], "source": record.name}
    if record.exc_info and (error := record.exc_info[1]):
        places = traceback.extract_tb(error.__traceback__)[-1:]
        entry |= {"error": type(error).__name__, "at": "".join(f"{p.filename}:{p.lineno}" for p in places)}
    return entry

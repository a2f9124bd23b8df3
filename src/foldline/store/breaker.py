"""Keeps requests from queueing behind a database that is locked, full or out of reach."""

import threading
from collections.abc import Callable
from types import TracebackType

from foldline.errors import ConflictError, StoreError
from foldline.store.database import UnavailableError

_PROBE_SECONDS = 0.25


class Breaker:
    """After one call finds the database unavailable, the rest fail at once until `probe` gets through.

    The probe runs on a thread of its own, so no request waits to learn that the database is still away.
    """

    def __init__(self, probe: Callable[[], object]) -> None:
        self.failure: str | None = None
        """Why the last call failed, if it did."""
        self._probe = probe
        self._lock = threading.Lock()
        self._passable = threading.Event()
        self._passable.set()

    def check(self) -> None:
        if not self._passable.is_set():
            raise UnavailableError(self.failure)

    def reset(self) -> None:
        """Lets the next call try, and ends the probing."""
        self._passable.set()

    def __enter__(self) -> None:
        self.check()

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if error is None and self._passable.is_set():
            self.failure = None
        elif isinstance(error, StoreError) and not isinstance(error, ConflictError):
            self.failure = str(error)
            if isinstance(error, UnavailableError):
                self._trip()

    def _trip(self) -> None:
        with self._lock:
            if self._passable.is_set():
                self._passable = passable = threading.Event()
                threading.Thread(target=self._watch, args=(passable,), daemon=True).start()

    def _watch(self, passable: threading.Event) -> None:
        while not passable.wait(_PROBE_SECONDS):
            try:
                self._probe()
            except UnavailableError:
                continue
            except StoreError as error:
                self.failure = str(error)  # It fails quickly, so calls may meet it themselves.
            passable.set()

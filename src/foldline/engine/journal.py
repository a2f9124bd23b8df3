"""One session's history, kept in step with the store.

Every change is a transaction: catch up with other writers, apply events, save them together. If the store
fails, the events wait in memory and the session goes on; they are saved when it is back.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from foldline.errors import ConflictError, StoreError
from foldline.fold.checkpoint import Writer
from foldline.log.events import (
    Edited,
    Event,
    Failure,
    Framed,
    Message,
    Recalled,
    Restated,
    Rewrite,
    pack,
    unpack,
)
from foldline.log.history import History
from foldline.store import Prefix, SessionRow, Store
from foldline.wire import format_named
from foldline.wire.frame import Frame, without_secrets

if TYPE_CHECKING:
    from foldline.engine.job import Job
    from foldline.engine.recaller import Searcher

logger = logging.getLogger("foldline")
T = TypeVar("T")

_MOST_CONFLICTS = 8
_EVENT_BYTES = 500


def new_id() -> str:
    return secrets.token_hex(6)


class Journal:
    def __init__(
        self, store: Store | None, row: SessionRow, events: Sequence[Event], *, stored: bool
    ) -> None:
        """Without a store the journal lives in memory only. `events` are those that the store holds."""
        self.store = store
        self.row = row
        self.lock = threading.RLock()
        self.job: Job | None = None
        self.warm_model: str | None = None
        """The model of this process's last request, for which the tokenizer and prices are loaded."""
        self._stored = stored
        self._prefixes: list[Prefix] = []
        self._failing = False
        self._start_from(events)

    @classmethod
    def create(cls, store: Store | None, format: str, name: str | None = None) -> "Journal":
        return cls(store, SessionRow(name or new_id(), format, created=time.time()), (), stored=False)

    @classmethod
    def load(cls, store: Store, session: str) -> "Journal | None":
        row = store.session(session)
        return cls(store, row, [unpack(data) for data in store.events(row)], stored=True) if row else None

    def branch(self, length: int, *, stored: bool = True) -> "Journal":
        """A new session that shares the first `length` events."""
        shared = min(length, self._saved) if self._stored else 0
        row = SessionRow(new_id(), self.row.format, self.row.id if shared else None, shared, time.time())
        journal = Journal(self.store if stored else None, row, self.history.events[:shared], stored=False)
        journal.add(*self.history.events[shared:length])
        journal._prefixes = [prefix for prefix in self._prefixes if shared <= prefix.seq < length]
        return journal

    @property
    def is_new(self) -> bool:
        return not self._stored

    @property
    def unsaved(self) -> bool:
        return self._saved < len(self.history.events)

    @property
    def is_leased(self) -> bool:
        """Whether a summary of this session is being written, perhaps by another process."""
        try:
            return self.store is not None and self._stored and self.store.is_leased(self.row.id)
        except StoreError:
            return False

    def is_at_hand(self) -> bool:
        """Whether a small transaction now would wait for nothing."""
        if not self.lock.acquire(blocking=False):
            return False
        self.lock.release()
        return not self.unsaved and (self.store is None or self.store.is_at_hand())

    @property
    def memory(self) -> int:
        """Roughly, in bytes. The ledger and the search index each grow with the text."""
        copies = 1 + bool(self.history.rewrites) + 3 * bool(self.searcher)
        return self._message_bytes * copies + self._other_bytes + _EVENT_BYTES * len(self.history.events)

    def add(self, *events: Event) -> None:
        """Inside a transaction."""
        for event in events:
            self.history.apply(event)
            if isinstance(event, Message):
                self._message_bytes += len(event.piece.raw)
            else:
                self._other_bytes += _text_bytes(event)

    def name_prefix(self, digest: bytes) -> None:
        """Lets a later request find the messages so far by `digest`."""
        history = self.history
        self._prefixes.append(Prefix(digest, len(history.messages), len(history.events) - 1))

    def add_frame(self, frame: Frame) -> None:
        known = self.history.frame
        if frame.fields == known.fields and frame.lead == known.lead:
            return
        fields = {key: without_secrets(key, value) for key, value in frame.fields.items()}
        changed = {key: value for key, value in fields.items() if known.fields.get(key) != value}
        removed = [key for key in known.fields if key not in fields]
        lead = None if frame.lead == known.lead else list(frame.lead)
        if changed or removed or lead is not None:
            self.add(Framed(changed, removed, lead))

    def record(self, *events: Event) -> None:
        self.transact(lambda: self.add(*events))

    def transact(self, change: Callable[[], T]) -> T:
        """`change` reads `history` and calls `add`. It runs again if another writer got in first."""
        with self.lock:
            for _ in range(_MOST_CONFLICTS):
                self._catch_up()
                waiting = self.unsaved
                try:
                    result = change()
                except BaseException:
                    self._save(keep=True)
                    raise
                if self._save(keep=waiting):
                    return result
            self._catch_up()
            result = change()
            self._save(keep=True)
            return result

    def _start_from(self, events: Sequence[Event]) -> None:
        self.history = History(format_named(self.row.format))
        self.writer = Writer()
        self.searcher: Searcher | None = None
        self._message_bytes = self._other_bytes = 0
        self.add(*events)
        self._saved = len(events)
        self._packed: list[bytes] = []

    def _catch_up(self) -> None:
        if self.store is None or not self._stored or self.unsaved:
            return
        try:
            news = self.store.events_from(self.row, self._saved)
        except StoreError as error:
            self._report(error)
            return
        if news is None:
            logger.warning("session %s was forgotten, and is no longer stored", self.row.id)
            self.store = None
        elif news:
            self.add(*map(unpack, news))
            self._saved += len(news)

    def _save(self, *, keep: bool) -> bool:
        """False if the events lost to another writer's and were taken back. With `keep` they never are."""
        if self.store is None or not self.unsaved:
            return True
        packed = self._packed  # What waits for the store is packed once, however long it waits.
        packed += map(pack, self.history.events[self._saved + len(packed) :])
        try:
            try:
                self.store.append(self.row, self._saved, packed, self._prefixes, new=not self._stored)
            except ConflictError:
                if not self._after_conflict(self.store, packed, keep):
                    return False
        except StoreError as error:
            self._report(error)
            return True
        self._saved, self._stored, self._prefixes, self._packed = len(self.history.events), True, [], []
        if self._failing:
            logger.warning("the store is back, and session %s is saved", self.row.id)
            self._failing = False
        return True

    def _after_conflict(self, store: Store, packed: list[bytes], keep: bool) -> bool:
        row = store.session(self.row.id)
        if row is None and (self._stored or self.row.parent):
            self.store = None  # It was forgotten meanwhile, and must not come back.
            return True
        theirs = store.events_from(self.row, self._saved) or []
        if theirs and theirs == packed[: len(theirs)]:
            # An earlier save went through though its answer was lost.
            store.append(
                self.row, self._saved + len(theirs), packed[len(theirs) :], self._prefixes, new=False
            )
            return True
        if row and not keep:
            self.row, self._stored, self._prefixes = row, True, []
            self._start_from(self.history.events[: self._saved])
            return False
        parent = self.row.id if self._saved else None
        branch = SessionRow(new_id(), self.row.format, parent, self._saved, time.time())
        store.append(branch, self._saved, packed, self._prefixes, new=True)
        logger.warning("session %s changed elsewhere; this copy goes on as %s", self.row.id, branch.id)
        self.row = branch
        return True

    def _report(self, error: StoreError) -> None:
        if not self._failing:
            logger.error("the store failed, so session %s goes on in memory: %s", self.row.id, error)
            self._failing = True
            self.add(Failure(f"store: {error}"))


def _text_bytes(event: Event) -> int:
    match event:
        case Framed():
            return sum(map(len, (*event.changed.values(), *(event.lead or ()))))
        case Rewrite() | Edited():
            pieces = [piece for edit in event.edits.values() for piece in edit]
        case Recalled():
            pieces = [*event.pieces, *event.results]
        case Restated():
            pieces = [event.piece]
        case _:
            return 0
    return 2 * sum(len(piece.raw) for piece in pieces)  # With the encoder's spare room, and any summary.

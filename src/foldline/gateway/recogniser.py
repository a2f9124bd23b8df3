"""Finds the session that a request continues, by content.

A request reaches only what derives from history that it presented itself: it extends a session whose
messages are all a prefix of its own, and otherwise branches where the two part.
"""

import threading
import time
from collections import OrderedDict
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec import Struct, field

from foldline.engine.journal import Journal
from foldline.errors import StoreError
from foldline.gateway.presented import Presented
from foldline.log.events import Attempt, Event, Limited, Message, Pinned, Recalled, Restated, Rewrite, Undone
from foldline.settings import Settings
from foldline.store import Store

_USUAL_ARRIVALS = 8
_USUAL_BYTES = 64_000
_MOST_RACES = 3
_IDLE_SECONDS = 30.0
# Idle sessions are held only within this share of the memory limit: loading one again is cheap.
_IDLE_SHARE = 1 / 8


class Recognised(Struct, frozen=True):
    journal: Journal
    stable: int | None = None
    """For a client that replaces its last messages on every call, how many it keeps."""


class _Held(Struct):
    journal: Journal
    head: bytes = b""
    memory: int = 0
    used: float = field(default_factory=time.monotonic)


class Recogniser:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._lock = threading.Lock()
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._heads: dict[bytes, _Held] = {}
        self._starting: WeakValueDictionary[bytes, threading.Lock] = WeakValueDictionary()
        self._memory = 0

    def __len__(self) -> int:
        return len(self._held)

    def recognise(self, presented: Presented, tool_output: str | None, *, stored: bool = True) -> Recognised:
        """The session, now holding exactly the presented messages. Unless `stored`, a passing copy of it."""
        found = self._locate(presented)
        for _ in range(_MOST_RACES if stored else 0):
            if found is None:
                break
            if self._extend(*found, presented, tool_output):
                return Recognised(found[0])
            earlier, found = found, self._locate(presented)
            if found == earlier:
                break
        if not stored:
            return self._start(found, presented, tool_output, stored=False)
        # Twin requests share one new session, or each would pay for the same summary.
        head = presented.digests(len(presented))[0]
        with self._lock:
            starting = self._starting.setdefault(head, threading.Lock())
        with starting:
            twin = self._heads.get(head)
            extended = twin and self._extend(twin.journal, len(presented), presented, tool_output)
            if twin and extended and twin.journal.store:
                return Recognised(twin.journal)
            return self._start(found, presented, tool_output, stored=True)

    def is_at_hand(self, presented: Presented) -> bool:
        """Whether it adds a little to a session in memory, so that `recognise` will be quick."""
        held, length = self._in_memory(presented, max(1, len(presented) - _USUAL_ARRIVALS))
        if held is None or held.journal.warm_model is None:
            return False
        return presented.size_after(length) < _USUAL_BYTES and held.journal.is_at_hand()

    def flush(self) -> int:
        """Saves what waited for the store to come back, and says how many sessions still wait."""
        with self._lock:
            waiting = [
                held.journal for held in self._held.values() if held.journal.store and held.journal.unsaved
            ]
        for journal in waiting:
            journal.record()
        return sum(journal.unsaved for journal in waiting)

    def drop_folds(self) -> None:
        with self._lock:
            jobs = [held.journal.job for held in self._held.values()]
        for job in filter(None, jobs):
            job.drop()

    def _locate(self, presented: Presented) -> tuple[Journal, int] | None:
        """The session that shares the longest prefix, and that prefix's length."""
        for start in dict.fromkeys((max(1, len(presented) - _USUAL_ARRIVALS), 1)):
            held, length = self._in_memory(presented, start)
            try:
                stored = self._store.locate(presented.digests(start)[::-1])
                if stored and not (held and held.journal.unsaved and length >= stored[1]):
                    journal = self._journal(stored[0])
                    return (journal, stored[1]) if journal else None
                if held and held.journal.unsaved and held.journal.store:
                    return held.journal, length
            except StoreError:
                if held:
                    return held.journal, length
        return None

    def _in_memory(self, presented: Presented, start: int) -> tuple[_Held | None, int]:
        for back, digest in enumerate(reversed(presented.digests(start))):
            if held := self._heads.get(digest):
                return held, len(presented) - back
        return None, 0

    def _journal(self, session: str) -> Journal | None:
        held = self._held.get(session)
        if held and held.journal.unsaved:
            held.journal.record()  # If another proxy went on meanwhile, this turns it into a branch.
        if held and held.journal.row.id == session and held.journal.store:
            return held.journal
        journal = Journal.load(self._store, session)
        with self._lock:
            raced = self._held.get(session)
            return raced.journal if raced and raced is not held else journal

    def _extend(self, journal: Journal, shared: int, presented: Presented, tool_output: str | None) -> bool:
        digests = presented.digests(max(shared, 1))

        def change() -> bool:
            history = journal.history
            if len(history.messages) != shared:
                return False
            journal.add_frame(presented.frame)
            if shared and journal.is_new:
                journal.name_prefix(digests[0])
            if history.spellings != presented.spellings[:shared]:
                for number, (old, new) in enumerate(
                    zip(history.spellings, presented.spellings, strict=False), 1
                ):
                    if old != new:
                        journal.add(Restated(number, presented.piece(number, tool_output), new))
            for number in range(shared + 1, len(presented) + 1):
                journal.add(Message(presented.piece(number, tool_output), presented.spellings[number - 1]))
                journal.name_prefix(digests[number - max(shared, 1)])
            return True

        extended = journal.transact(change)
        if extended and journal.store:
            self._hold(journal, digests[-1])
        return extended

    def _start(
        self,
        found: tuple[Journal, int] | None,
        presented: Presented,
        tool_output: str | None,
        *,
        stored: bool,
    ) -> Recognised:
        if found:
            return self._branch(*found, presented, tool_output, stored=stored)
        journal = Journal.create(self._store if stored else None, presented.wire.name)
        self._extend(journal, 0, presented, tool_output)
        return Recognised(journal)

    def _branch(
        self, parent: Journal, shared: int, presented: Presented, tool_output: str | None, *, stored: bool
    ) -> Recognised:
        with parent.lock:
            parent.record()
            history = parent.history
            shared = min(shared, len(history.messages))
            starts = [position for position, event in enumerate(history.events) if isinstance(event, Message)]
            fork = starts[shared] if shared < len(starts) else len(history.events)
            journal = parent.branch(fork, stored=stored)
            journal.add(*_still_true(history.events[fork:], shared))
            own_calls = sum(call.time > parent.row.created for call in history.calls[-2:])
        self._extend(journal, shared, presented, tool_output)
        restless = parent.row.parent is not None and own_calls < 2 and len(presented) > len(starts)
        if restless and stored and not parent.unsaved:
            with self._lock:  # Such a client leaves a session behind on every call.
                self._drop(parent.row.id)
        return Recognised(journal, shared if restless else None)

    def _hold(self, journal: Journal, head: bytes) -> None:
        held = _Held(journal, head, journal.memory)
        with self._lock:
            self._drop(journal.row.id)
            self._held[journal.row.id] = self._heads[head] = held
            self._memory += held.memory
            while len(self._held) > 1 and self._must_go(next(iter(self._held.values()))):
                self._drop(next(iter(self._held)))

    def _must_go(self, oldest: _Held) -> bool:
        settings, journal = self._settings, oldest.journal
        if len(self._held) > settings.max_sessions or self._memory > settings.max_memory_bytes:
            return True
        busy = (journal.store and journal.unsaved) or (journal.job and not journal.job.done)
        idle = time.monotonic() > oldest.used + _IDLE_SECONDS and not busy
        return idle and self._memory > settings.max_memory_bytes * _IDLE_SHARE

    def _drop(self, session: str) -> None:
        with suppress(KeyError):
            held = self._held.pop(session)
            self._memory -= held.memory
            if self._heads.get(held.head) is held:
                del self._heads[held.head]


def _still_true(later: list[Event], shared: int) -> list[Event]:
    """Of what the parent logged after the fork, the part that derives from the shared messages alone."""
    kept: list[Event] = []
    rewrites_apply = True
    for event in later:
        match event:
            case Rewrite() if rewrites_apply and event.upto <= shared:
                kept.append(event)
            case Undone() if rewrites_apply:
                kept.append(event)
            case Rewrite() | Pinned():
                rewrites_apply = False
            case Recalled() if event.after == shared:
                kept.append(event)
            case Limited() | Attempt(outcome="failed"):
                kept.append(event)
    return kept

"""One summary being written. It holds a lease, so that only one worker pays for it, and it commits only
against the view that it was planned on. Whatever ends it, it leaves a record and never half a fold."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from foldline.engine.journal import Journal, new_id
from foldline.errors import FoldlineError, StoreError, SummaryError
from foldline.flow import Cancel, Cancelled, Flow, sleep, spawn, work
from foldline.fold.budget import Budget
from foldline.fold.planner import Planner
from foldline.fold.summary import Ask, Material, Summariser
from foldline.log.events import Attempt, Rewrite, Trigger
from foldline.models import model_named
from foldline.wire.format import Reply

logger = logging.getLogger("foldline")

_LEASE_SECONDS = 6.0
_WATCH_SECONDS = 0.05


class Job:
    def __init__(
        self,
        journal: Journal,
        budget: Budget,
        trigger: Trigger,
        material: Material,
        prompt: str,
        ask: Ask,
        finish: Callable[[str], tuple[Planner, Rewrite | None]],
    ) -> None:
        """`finish` turns the summary into a rewrite of the view as it is by then."""
        self.done = False
        self.interruption: BaseException | None = None
        self.attempt: Attempt | None = None
        self._journal = journal
        self._budget = budget
        self._trigger = trigger
        self._material = material
        self._prompt = prompt
        self._ask = ask
        self._finish = finish
        self._rewrites = journal.history.rewrites
        self._failures = journal.history.failures
        self._summariser = Summariser(material, self._ask_in_time)
        self._owner = new_id()
        self._started = time.time()
        self._deadline = time.monotonic() + budget.settings.summary_timeout
        self._stop: Cancel = lambda: None

    def start(self) -> Flow[None]:
        # The client's next request may reach another process at once, and must find the lease taken.
        yield from self._cancellable(work(self._lease))
        self._stop = yield from spawn(self._run())
        yield from spawn(self._watch())

    def drop(self) -> None:
        """For when foldline is closed."""
        self._end("cancelled", "foldline was closed")
        self._stop()

    def wait(self) -> Flow[None]:
        """A waiter that goes away takes the fold with it."""
        return self._cancellable(self._until_done())

    def _cancellable(self, flow: Flow[object]) -> Flow[None]:
        try:
            yield from flow
        except Cancelled:
            yield from self._abandon("cancelled", "the request was cancelled")
            raise

    def _until_done(self) -> Flow[None]:
        pause = 0.0005
        while not self.done:
            yield from sleep(pause)
            pause = min(pause * 1.2, 0.02)
            if time.monotonic() > self._deadline + 1:
                yield from self._abandon("failed", "the summariser did not answer in time")

    def _run(self) -> Flow[None]:
        try:
            while not (yield from work(self._claim)):
                self._extend_deadline()  # The holder of the lease has a deadline of its own.
                yield from sleep(_WATCH_SECONDS)
            if not self.done:
                summary = yield from self._summariser.summarise()
                yield from work(lambda: self._commit(summary))
        except Cancelled as cancelled:
            self.interruption = None if self.done else cancelled.__cause__
            yield from work(lambda: self._end("cancelled", "the summary was cancelled"))
        except (FoldlineError, TimeoutError) as error:
            detail = str(error)
            yield from work(lambda: self._end("failed", detail))
        finally:
            self.done = True
            # The journal keeps its last job, which must not keep the client's request and credentials.
            del self._ask, self._finish, self._material, self._summariser, self._budget

    def _watch(self) -> Flow[None]:
        renewed = time.monotonic()
        while not self.done:
            yield from sleep(_WATCH_SECONDS)
            if time.monotonic() > self._deadline:
                yield from self._abandon("failed", "the summariser did not answer in time")
            elif time.monotonic() > renewed + _LEASE_SECONDS / 3:
                renewed = time.monotonic()
                yield from work(self._lease)

    def _abandon(self, outcome: str, detail: str) -> Flow[None]:
        yield from work(lambda: self._end(outcome, detail))
        self._stop()

    def _ask_in_time(self, body: bytes) -> Flow[Reply]:
        if self.done or self._journal.history.rewrites != self._rewrites:
            raise Cancelled
        self._extend_deadline()
        return (yield from self._ask(body))

    def _extend_deadline(self) -> None:
        self._deadline = time.monotonic() + self._budget.settings.summary_timeout

    def _claim(self) -> bool:
        """True once there is nothing to wait for: this job has the lease, or another has made the attempt."""
        journal = self._journal
        with journal.lock:
            if self.done:
                return True
            held = self._lease()
            journal.record()
            if journal.history.rewrites != self._rewrites or journal.history.failures > self._failures:
                self._release()
        return held or self.done

    def _lease(self) -> bool:
        journal = self._journal
        with journal.lock:
            if self.done or journal.store is None or journal.unsaved:
                return True
            try:
                return journal.store.take_lease(journal.row.id, self._owner, _LEASE_SECONDS)
            except StoreError:
                return True  # Without the store, this worker is on its own.

    def _commit(self, summary: str) -> None:
        journal = self._journal

        def change() -> None:
            if journal.history.rewrites != self._rewrites:
                journal.add(self._record("superseded", "the view changed while the summary was written"))
                return
            planner, rewrite = self._finish(summary)
            if rewrite is None:
                raise SummaryError("the checkpoint was no smaller than what it replaces")
            before, after = planner.tokens_now, planner.tokens_after(rewrite)
            journal.add(rewrite, self._record("fold", before=before, after=after))

        with journal.lock:
            if not self.done:
                journal.transact(change)
                self._release()

    def _end(self, outcome: str, detail: str) -> None:
        with self._journal.lock:
            if not self.done:
                self._journal.record(self._record(outcome, detail))
                self._release()
                if outcome == "failed":
                    logger.warning("session %s: no summary: %s", self._journal.row.id, detail)

    def _release(self) -> None:
        journal = self._journal
        if journal.store:
            with suppress(StoreError):  # The lease runs out by itself.
                journal.store.release_lease(journal.row.id, self._owner)
        self.done = True

    def _record(self, outcome: Any, detail: str = "", before: int = 0, after: int = 0) -> Attempt:
        material, usage, meter = self._material, self._summariser.usage, self._journal.history.meter
        numbers = [entry.number for entry in material.hidden]
        prices = model_named(material.model) if material.model else self._budget.model
        self.attempt = Attempt(
            self._trigger,
            outcome,
            (min(numbers), max(numbers)),
            meter.count(before or self._budget.estimate),
            meter.count(after or self._budget.estimate),
            self._started,
            usage,
            prices.cost(usage),
            self._prompt,
            detail,
        )
        return self.attempt

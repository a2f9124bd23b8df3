"""Decides between no rewrite, one by code and a summary, and commits the choice.

Its methods run inside a transaction of the journal.
"""

import logging
import time

from foldline.engine.job import Job
from foldline.engine.journal import Journal
from foldline.fold.budget import Budget
from foldline.fold.checkpoint import shows_pins
from foldline.fold.planner import Planner
from foldline.fold.policy import backing_off, cache_is_cold, due, may_pay_back
from foldline.fold.prompt import prompt_version
from foldline.fold.summary import Ask
from foldline.log.events import CHECKPOINT, Attempt, Rewrite, Trigger
from foldline.settings import Settings
from foldline.wire.frame import Frame

logger = logging.getLogger("foldline")


class Folder:
    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        frame: Frame,
        ask: Ask | None,
        *,
        handles: bool,
        cached: bool,
        stable: int | None,
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._frame = frame
        self._ask = ask if settings.strategy in ("hybrid", "summary") else None
        self._handles = handles
        self._cached = cached
        self._stable = stable

    def budget(self) -> Budget:
        return Budget(self._journal.history, self._settings, self._frame)

    def due(self, budget: Budget) -> Trigger | None:
        return due(budget, cached=self._cached)

    @property
    def running(self) -> Job | None:
        job = self._journal.job
        return job if job and not job.done else None

    def show_pins(self) -> None:
        history = self._journal.history
        if history.pins_changed and not shows_pins(history):
            planner = self._planner("pins")
            self._commit(planner, planner.show_pins())

    def trim_if_cold(self, budget: Budget) -> bool:
        """Once the cache has expired, a rewrite costs nothing."""
        if budget.history.held or not may_pay_back(budget) or not cache_is_cold(budget, time.time()):
            return False
        planner = self._planner("payback")
        return self._commit(planner, planner.trim(int(budget.estimate * 0.8)))

    def reduce(
        self,
        trigger: Trigger,
        *,
        summarise: bool,
        focus: str | None = None,
        prompt: str | None = None,
    ) -> Job | None:
        """Rewrites by code where that is enough. Otherwise returns a job to start, if `summarise` allows."""
        history = self._journal.history
        planner = self._planner(trigger)
        by_code = planner.without_model()
        # A trim would waste the summary that another worker is paying for.
        if by_code and not self._journal.is_leased:
            self._commit(planner, by_code)
            return None
        if not planner.is_worth_folding:
            return None
        if self._ask is None:
            if self._settings.strategy != "mask" or trigger == "manual":
                self._commit(planner, planner.digest())
            return None
        if (
            not summarise
            or (trigger != "manual" and backing_off(history))
            or not planner.has_room_for_summary
        ):
            return None
        material = planner.material(focus, prompt, self._stable or len(history.messages))
        numbers = {entry.number for entry in material.hidden}
        upto = max(entry.number for entry in (*material.seen, *material.hidden))

        def finish(summary: str) -> tuple[Planner, Rewrite | None]:
            now = self._planner(trigger)
            return now, now.fold(summary, "fold", now.span_of(numbers), upto)

        version = prompt_version(prompt or self._settings.summary_prompt)
        return Job(self._journal, self.budget(), trigger, material, version, self._ask, finish)

    def force_fit(self, trigger: Trigger, rewrites_when_refused: int | None) -> None:
        """What code alone can do for a request that does not fit, or that the provider has refused."""
        for step in (Planner.without_model, Planner.digest, Planner.last_resort):
            if self.budget().fits and self._journal.history.rewrites != rewrites_when_refused:
                return
            planner = self._planner(trigger)
            self._commit(planner, step(planner))

    def _planner(self, trigger: Trigger) -> Planner:
        return Planner(self.budget(), self._journal.writer, trigger, self._handles, self._stable)

    def _commit(self, planner: Planner, rewrite: Rewrite | None) -> bool:
        if rewrite is None:
            return False
        history = self._journal.history
        touched = {entry.number for entry in history.view if entry.number <= rewrite.upto} - set(
            rewrite.order
        )
        touched = (touched | rewrite.edits.keys()) - {CHECKPOINT}
        before, after = (
            history.meter.count(planner.tokens_now),
            history.meter.count(planner.tokens_after(rewrite)),
        )
        span = (min(touched, default=0), max(touched, default=0))
        self._journal.add(
            rewrite, Attempt(rewrite.trigger, rewrite.measure, span, before, after, planner.started)
        )
        logger.info("session %s: %s, %d to %d tokens", self._journal.row.id, rewrite.measure, before, after)
        return True

"""One model call's dealings with its session: the request to send, then what came back.

Every way in, sync or async, drives these flows and holds no compaction logic of its own.
"""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from msgspec import Struct, structs

from foldline import tokens
from foldline.codec import Json, encode
from foldline.engine.arrivals import add_passages, admit
from foldline.engine.folder import Folder
from foldline.engine.job import Job
from foldline.engine.journal import Journal
from foldline.engine.limits import learned, output_room
from foldline.engine.recaller import Recaller
from foldline.errors import DoesNotFitError, FoldlineError, SummaryError
from foldline.flow import Flow, work
from foldline.fold.budget import Budget
from foldline.fold.checkpoint import defused
from foldline.fold.policy import cache_is_cold
from foldline.fold.prompt import extraction_instruction
from foldline.fold.summary import Ask, lone_request
from foldline.log.events import Answered, Attempt, Called, Event, Failure, Trigger, Unbound
from foldline.log.requests import request_body, with_recall_tools
from foldline.log.steps import turn_lacks_reasoning
from foldline.log.view import Entry
from foldline.settings import Settings
from foldline.shrink.preview import preview
from foldline.shrink.results import Shrinker
from foldline.wire.format import Reply, Usage
from foldline.wire.frame import Frame
from foldline.wire.marks import Mark
from foldline.wire.overflow import Overflow

logger = logging.getLogger("foldline")
T = TypeVar("T")

_SUMMARIES_PER_REQUEST = 1
_ROUTINE_TOKENS = 16_000
_SERVER_EDITS = ("context_management", "truncation", "transforms")


class Moved(FoldlineError):
    """Another request has added to the session, so this one must be recognised again."""


class Outgoing(Struct, frozen=True):
    frame: Frame
    entries: list[Entry]
    call: Called
    number: int
    rewrites: int
    size: int
    unchanged: bool
    """The client's own bytes would do."""

    def body(self) -> bytes:
        return request_body(self.frame, self.entries, self.call)


class Caller(Struct, frozen=True, kw_only=True):
    """What a way in knows about the request in hand."""

    frame: Frame
    ask: Ask | None = None
    handles: bool = False
    """The model can open handles."""
    adds_tools: bool = False
    adds_passages: bool = False
    marks: dict[int, list[Mark]] = {}
    cached: bool = True
    length: int | None = None
    """How many messages the request presented, where others may share the session."""
    stable: int | None = None
    """For a client that replaces its last messages on every call, how many it keeps."""


class Conversation:
    def __init__(self, journal: Journal, settings: Settings, caller: Caller) -> None:
        self.journal = journal
        self.settings = settings
        self.caller = caller
        frame = with_recall_tools(caller.frame) if caller.adds_tools else caller.frame
        self._folder = Folder(
            journal,
            settings,
            frame,
            caller.ask,
            handles=caller.handles,
            cached=caller.cached,
            stable=caller.stable,
        )

    def prepare(self) -> Flow[Outgoing]:
        extracts = yield from self._extracts()
        outgoing = yield from self._prepare(extracts, None)
        assert outgoing is not None
        return outgoing

    def recover(self, refused: Outgoing, overflow: Overflow, *, retry: bool) -> Flow[Outgoing | None]:
        """Learns the limit. Returns a strictly smaller request to try instead, if one can be made.

        Without `retry`, only a lower output budget is tried.
        """

        def learn() -> bool:
            limits = learned(self._folder.budget(), refused.call, refused.size, overflow)
            self.journal.add(limits, Failure(f"overflow at {refused.call.tokens} tokens ({overflow.kind})"))
            return retry or self._is_smaller(self._folder.budget(), refused)

        return (yield from self._prepare({}, refused)) if (yield from self._transact(learn)) else None

    def after_truncation(self, cut: Outgoing, reply: Reply) -> Flow[Outgoing | None]:
        if not self._window_after_cut(reply.usage):
            return None
        yield from self._transact(lambda: self._note_truncation(reply.usage))
        return (yield from self._prepare({}, cut))

    def drop_reasoning(self) -> Flow[Outgoing]:
        """For a provider that has refused the signed reasoning in view."""
        logger.warning(
            "session %s: the provider refused earlier reasoning; it is dropped", self.journal.row.id
        )
        yield from self._transact(lambda: self.journal.add(Unbound()))
        return (yield from self.prepare())

    def was_truncated(self, outgoing: Outgoing, reply: Reply) -> bool:
        call, frame = outgoing.call, self.caller.frame
        if not self.journal.history.meter.truncated(call.estimate, call.soft, reply.usage.input):
            return False
        return not any(frame.get(key) not in (None, "disabled") for key in _SERVER_EDITS)

    def answered(
        self, outgoing: Outgoing, first: Reply, last: Reply, rounds: Usage, *more: Event
    ) -> Flow[None]:
        """Records a reply. `first` answered the request itself, and `last` ended its recall rounds."""
        wire = self.caller.frame.wire
        readings = [wire.read([item]) for item in last.items]
        wants_tools = any(reading.client_calls for reading in readings)
        hosted = any(part.hosted for item in first.items for part in wire.read([item]).parts)
        text = "" if wants_tools else wire.text_of(last)

        def change() -> Job | None:
            history, truncated = self.journal.history, self.was_truncated(outgoing, first)
            measured = not (hosted or truncated)
            self.journal.add(
                Answered(outgoing.number, first.usage, wants_tools, measured, rounds, text), *more
            )
            if truncated:
                self._note_truncation(first.usage)
            elif history.limits.truncates and history.limits.window == history.meter.placeholder:
                self.journal.add(structs.replace(history.limits, window=0, truncates=False))
            return self._reduce_ahead() if wants_tools and not self._has_moved else None

        yield from self._start((yield from work(lambda: self.journal.transact(change), self._is_routine)))
        yield from Recaller(self.journal, self.settings).embed_in_background()

    def look_ahead(self) -> Flow[None]:
        """Another call is coming: starts the fold that it will want."""
        yield from self._start((yield from self._transact(self._reduce_ahead)))

    def compact(self, focus: str | None, prompt: str | None) -> Flow[Attempt | None]:
        """Folds now. Returns the record of the attempt, or None if there was nothing to fold."""
        if running := self._folder.running:
            yield from running.wait()
        extracts = yield from self._extracts()

        def change() -> tuple[int, Job | None]:
            self._admit(extracts)
            start = len(self.journal.history.events)
            job = self._folder.reduce("manual", summarise=True, focus=focus, prompt=prompt)
            return start, job

        start, job = yield from self._transact(change)
        if job:
            yield from self._start(job)
            yield from self._wait(job)
        attempts = [event for event in self.journal.history.events[start:] if isinstance(event, Attempt)]
        return attempts[-1] if attempts else None

    def _prepare(self, extracts: Mapping[str, str], refused: Outgoing | None) -> Flow[Outgoing | None]:
        for waited in range(_SUMMARIES_PER_REQUEST + 1):
            may_wait = waited < _SUMMARIES_PER_REQUEST
            change = partial(self._next, extracts, refused, may_wait)
            job, ready, outgoing = yield from self._transact(change, None if refused else self._is_routine)
            yield from self._start(job)
            if ready:
                return outgoing
            assert job is not None
            yield from self._wait(job)
        raise AssertionError("the last pass never waits")

    def _next(
        self, extracts: Mapping[str, str], refused: Outgoing | None, may_wait: bool
    ) -> tuple[Job | None, bool, Outgoing | None]:
        """A job to start, and the request, unless it has to wait for that job."""
        folder, history = self._folder, self.journal.history
        self._admit(extracts)
        folder.show_pins()
        budget = folder.budget()
        if folder.trim_if_cold(budget):
            budget = folder.budget()
        must_free = refused is not None and not self._is_smaller(budget, refused)
        trigger: Trigger | None = (
            "overflow" if refused and (must_free or not budget.fits) else folder.due(budget)
        )
        job = None
        if trigger:
            urgent = must_free or not budget.fits
            # A summariser that has just failed is not waited for again.
            waits = (urgent and not history.failures) or not self._in_background
            if not folder.running:
                # In a tool loop the fold starts after the reply, when this request is in the cache.
                starts = may_wait and (
                    waits or (bool(history.carried) and not history.wants_tools and not urgent)
                )
                job = folder.reduce(trigger, summarise=starts)
            if may_wait and waits and (job or folder.running):
                return job or folder.running, False, None
            if urgent:
                folder.force_fit(trigger, refused.rewrites if refused and must_free else None)
            budget = folder.budget()
        if refused and not self._is_smaller(budget, refused):
            return job, True, None
        if self.caller.adds_passages and history.view.entries:
            add_passages(self.journal, budget)
            budget = folder.budget()
        # Where only reported usage says that it cannot fit, the provider has the last word.
        too_large = budget.tokens > budget.window and (
            budget.limits.truncates or (self.settings.window and budget.estimate > budget.window)
        )
        if too_large:
            if refused:
                return job, True, None
            self.journal.add(Failure(f"{budget.tokens} tokens cannot be folded into {budget.window}"))
            raise DoesNotFitError(budget.tokens, budget.window)
        return job, True, self._outgoing(budget)

    def _admit(self, extracts: Mapping[str, str]) -> None:
        caller = self.caller
        self.journal.add_frame(caller.frame)
        admit(
            self.journal,
            self._folder.budget(),
            extracts,
            handles=caller.handles,
            adds_tools=caller.adds_tools,
        )

    def _is_smaller(self, budget: Budget, refused: Outgoing) -> bool:
        if self.journal.history.rewrites > refused.rewrites and budget.size < refused.size:
            return True
        room, cap = output_room(budget), refused.frame.updated(refused.call.overrides).output_cap
        return bool(room and cap and room < cap[1] and budget.fits)

    def _outgoing(self, budget: Budget) -> Outgoing:
        history, caller = self.journal.history, self.caller
        frame, untouched = caller.frame, history.is_untouched
        changes: Json = {}
        if (room := output_room(budget)) and frame.output_cap:
            changes |= frame.wire.for_output_cap(frame.get, frame.output_cap[0], room)
        if not untouched and "thinking" in frame.fields and turn_lacks_reasoning(history.view.entries):
            changes |= frame.wire.for_thoughtless_turn(frame.get)
        overrides = {key: encode(value) for key, value in changes.items()}
        soft = history.view.soft_tokens
        call = Called(
            budget.estimate, budget.tokens, budget.window, soft, caller.adds_tools, caller.marks, overrides
        )
        # A loop that looks at the view twice has made one call.
        last = history.events[-1] if history.events else None
        if caller.length or not isinstance(last, Called) or structs.replace(last, time=call.time) != call:
            self.journal.add(call)
        self.journal.warm_model = frame.model
        unchanged = untouched and not (overrides or caller.adds_tools)
        entries = list(history.view.entries)
        return Outgoing(frame, entries, call, len(history.calls), history.rewrites, budget.size, unchanged)

    def _reduce_ahead(self) -> Job | None:
        folder = self._folder
        if folder.running or not self._in_background or not (trigger := folder.due(folder.budget())):
            return None
        # A view that no request has carried yet is in no cache.
        return folder.reduce(trigger, summarise=bool(self.journal.history.carried))

    def _note_truncation(self, usage: Usage) -> None:
        logger.warning(
            "session %s: the server cut the request to %d tokens", self.journal.row.id, usage.input
        )
        if window := self._window_after_cut(usage):
            limits = self._folder.budget().limits
            self.journal.add(structs.replace(limits, window=window, truncates=True, measured=None))
        self.journal.add(Failure(f"the server cut the request to {usage.input} tokens"))

    def _window_after_cut(self, usage: Usage) -> int | None:
        """None if no fold could fit it. Nothing could then confirm the guess, so the warning is all."""
        history = self.journal.history
        window = max(usage.input, history.meter.largest)
        return window if self._folder.budget().frame.tokens < window * 3 // 4 else None

    def _extracts(self) -> Flow[dict[str, str]]:
        """What a model takes out of new results, for tools whose rule asks for that."""
        ask, history, extracts = self.caller.ask, self.journal.history, dict[str, str]()
        if ask is None or not self.settings.has_tool_rules:
            return extracts
        budget = self._folder.budget()
        newest = [entry for entry in history.view.after(history.sent)[-32:] if not entry.edited]
        for section, wanted in Shrinker(history, self.settings, False).wanting_extraction(newest):
            text, room = section.text, budget.usable * 3 // 4
            text = defused(preview(text, room, None) if tokens.count(text) > room else text)
            prompt = extraction_instruction(wanted, text)
            body = lone_request(self.caller.frame, self.settings.summary_model, prompt, 1000, budget.window)
            try:
                reply = yield from ask(body)
            except SummaryError as error:
                logger.warning("no extract of %s, so the result is sent as it is: %s", section.handle, error)
                yield from work(
                    partial(self.journal.record, Failure(f"extract of {section.handle}: {error}"))
                )
                break
            if not reply.cut_off and (extract := history.wire.text_of(reply)):
                extracts[section.handle] = extract
        return extracts

    def _start(self, job: Job | None) -> Flow[None]:
        if job and job is not self.journal.job:
            self.journal.job = job
            yield from job.start()

    def _wait(self, job: Job) -> Flow[None]:
        yield from job.wait()
        if isinstance(job.interruption, KeyboardInterrupt):
            raise job.interruption

    def _is_routine(self) -> bool:
        """Whether there is only a little to record, and no rewrite or search to make."""
        journal, history = self.journal, self.journal.history
        if journal.warm_model != self.caller.frame.model or not journal.is_at_hand():
            return False
        if history.pins_changed or (self.caller.adds_passages and history.upto):
            return False
        budget = self._folder.budget()
        is_small = budget.estimate - sum(history.carried[-1:]) < _ROUTINE_TOKENS
        return is_small and not (self._folder.due(budget) or cache_is_cold(budget, time.time()))

    def _transact(self, change: Callable[[], T], is_quick: Callable[[], bool] | None = None) -> Flow[T]:
        def guarded() -> T:
            if self._has_moved:
                raise Moved
            return change()

        return work(lambda: self.journal.transact(guarded), is_quick)

    @property
    def _has_moved(self) -> bool:
        return self.caller.length not in (None, len(self.journal.history.messages))

    @property
    def _in_background(self) -> bool:
        # A client that branches on every call would leave a background fold behind.
        return self.settings.background and self.caller.stable is None

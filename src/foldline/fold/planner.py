"""Plans rewrites. Each method returns the event that would make the change, or None if there is no gain."""

import logging
import math
import time
from functools import cached_property

from foldline import tokens
from foldline.fold.budget import Budget
from foldline.fold.check import record_of
from foldline.fold.checkpoint import Writer, dropped_note
from foldline.fold.prompt import summary_instruction
from foldline.fold.span import Layout, Span
from foldline.fold.summary import Material
from foldline.log.events import CHECKPOINT, Edits, Measure, Rewrite, Trigger
from foldline.log.steps import is_open, tokens_of, turn_lacks_reasoning
from foldline.log.view import Entry, View
from foldline.models import model_named
from foldline.shrink.results import Shrinker, fair_share

logger = logging.getLogger("foldline")

_TRIMMED_TOKENS = 200
_SMALLEST_CHECKPOINT = 200


class Planner:
    def __init__(
        self, budget: Budget, writer: Writer, trigger: Trigger, handles: bool, stable: int | None = None
    ) -> None:
        """`stable` is how many messages a client keeps, if it changes the later ones on every call."""
        self.started = time.time()
        self.tokens_now = budget.estimate
        self._budget = budget
        self._history = budget.history
        self._settings = budget.settings
        self._writer = writer
        self._trigger = trigger
        self._handles = handles
        self._stable = stable
        self._shrinker = Shrinker(self._history, self._settings, handles)
        # With no preview to fall back on, one message that was too large would block all that follow it.
        live_room = math.inf if handles else budget.usable - budget.frame.tokens
        self._layout = Layout(self._history, self._shrinker.is_pinned, budget.usable, live_room)
        self._shares = budget.shares(self._layout.protected_tokens)
        self._urgent = trigger in ("overflow", "manual", "size") or not budget.fits

    @cached_property
    def span(self) -> Span:
        keep = self._shares.keep
        if self._trigger in ("overflow", "manual"):
            # These must free something even from a history that is smaller than the keep budget.
            keep = min(keep, self._history.view.tokens // 4)
        span = self._layout.span(keep, messages=self._settings.keep_messages)
        if self._stable is None:
            return span
        # A checkpoint that hides a message is lost when that message changes.
        steps = self._layout.steps[: span.cut]
        cut = sum(step[-1].number <= self._stable for step in steps)
        spared = sum(map(tokens_of, self._layout.steps[cut:]))
        return Span(self._layout, cut) if spared < self._shares.room - self._shares.checkpoint else span

    @property
    def is_worth_folding(self) -> bool:
        hidden = tokens_of(self.span.hidden)
        if self._urgent or not hidden:
            return hidden > 0
        current = tokens_of(entry for entry in self._history.view if entry.number == CHECKPOINT)
        expected = min(self._shares.checkpoint, current + hidden // 3)
        return hidden + current - expected >= self._shares.least_gain

    @property
    def has_room_for_summary(self) -> bool:
        """A span that is hardly larger than a summary is not worth a model's time."""
        return tokens_of(self.span.hidden) > self._shares.summary // 2 or self._trigger == "manual"

    def span_of(self, numbers: set[int]) -> Span:
        """The span that was planned earlier, in the view as it has grown since."""
        steps = self._layout.steps
        return Span(self._layout, max(i + 1 for i, step in enumerate(steps) if step[0].number in numbers))

    def without_model(self) -> Rewrite | None:
        """A rewrite that reaches the target with no summary, if there is one."""
        strategy = self._settings.strategy
        if self._trigger == "size":
            return self._fewer_bytes()
        if strategy == "sliding":
            return self.fold("", "drop") if self.span.hidden else None
        if strategy == "summary" or self._trigger == "manual":
            return None
        shares = self._shares
        goal = shares.fixed + shares.allowance
        if self._trigger == "payback":
            goal = min(goal, shares.fixed + shares.keep + shares.index + 2 * shares.summary)
        worthwhile = self._budget.estimate - shares.least_gain
        # After a large newest step a fold would miss the goal too, so a trim need only come close to it.
        excess = self._budget.frame.tokens + tokens_of(self.span.kept) - shares.fixed - shares.keep
        goal = max(goal, min(goal + excess * 5 // 4, worthwhile))
        return self.trim(worthwhile if strategy == "mask" else goal)

    def trim(self, goal: int) -> Rewrite | None:
        old = [entry for entry in self.span.hidden if entry.piece.role in ("user", "result")]
        freeable = sum(entry.piece.tokens for entry in old if entry.piece.tokens > _TRIMMED_TOKENS)
        if self._budget.estimate - freeable > goal:
            return None
        edits = self._shrinker.trim(old, _TRIMMED_TOKENS)
        if not edits or self._estimate(self._history.view.edited(edits)) > goal:
            return None
        rewrite = self._in_place("trim", edits, goal)
        return rewrite if self.tokens_after(rewrite) <= min(goal, self._budget.estimate - 1) else None

    def fold(self, summary: str, measure: Measure, span: Span | None = None, upto: int = 0) -> Rewrite | None:
        rewrite = self._fold(span or self.span, summary, measure, upto, self._shares.checkpoint, {})
        return rewrite if self.tokens_after(rewrite) < self._budget.estimate else None

    def digest(self) -> Rewrite | None:
        """A checkpoint made by code alone. The earlier summary stays in it."""
        measure: Measure = "drop" if self._settings.strategy == "sliding" else "digest"
        return self.fold(self._history.summary, measure) if self.is_worth_folding else None

    def show_pins(self) -> Rewrite:
        return self._in_place("pins", {}, self._budget.usable)

    def last_resort(self) -> Rewrite | None:
        """Gives up more and more until the request fits: the kept steps, the newest results, the newest
        step, and at last the middle of the live request, where the model can open its handle."""
        limit = self._budget.usable
        if self._trigger == "overflow":
            limit = min(limit, int(self._budget.estimate * 0.8))
        best = None
        for newest, words in ((True, False), (False, False), (False, self._handles)):
            span = self._layout.span(0, newest=newest)
            rewrite = self._squeeze(span, limit, words)
            after = self.tokens_after(rewrite)
            if after <= limit:
                if words:
                    logger.warning("a user message is larger than the window: the model is sent a preview")
                return rewrite
            if not words and best is None and after < self._budget.estimate and after <= self._budget.usable:
                best = rewrite
            if self._budget.fits:
                break  # By foldline's count the rest fits, so the newest step is not given up on a guess.
        return best

    def material(self, focus: str | None, prompt: str | None, shared: int) -> Material:
        """The summariser is shown no message after number `shared`, unless the span needs it."""
        history, budget, settings = self._history, self._budget, self._settings
        window = settings.summary_window or budget.window
        if settings.summary_model and not settings.summary_window:
            window = min(window, model_named(settings.summary_model).window)
        window = history.meter.estimate_for(window)
        size = min(self._shares.summary, window // 8)
        instruction = summary_instruction(size, prompt or settings.summary_prompt, focus)
        room = window - budget.frame.tokens - tokens.count(instruction) - size
        last_call = history.calls[-1] if history.calls else None
        frame = budget.frame.updated(last_call.overrides if last_call else {})
        seen = self._seen(min(shared, history.sent), room)
        # What is shown may end in another turn than the last request did, and the instruction joins a result.
        if not history.is_untouched and turn_lacks_reasoning(seen) and seen[-1].piece.role != "assistant":
            frame = frame.changed(frame.wire.for_thoughtless_turn(frame.get))
        return Material(
            frame,
            seen,
            last_call.marks if last_call else {},
            self.span.hidden,
            history.summary,
            instruction,
            size,
            window,
            settings.summary_model,
            lambda: record_of(history, len(history.messages)),
        )

    def tokens_after(self, rewrite: Rewrite) -> int:
        return self._estimate(self._history.view.rewritten(rewrite))

    def _estimate(self, view: View) -> int:
        return self._budget.frame.tokens + view.tokens

    def _seen(self, sent: int, room: int) -> list[Entry]:
        """The view up to the end of the last request, or failing that of the span, if either fits."""
        steps, entries = self._layout.steps, self._history.view.entries
        last_sent = max((i + 1 for i, step in enumerate(steps) if step[-1].number <= sent), default=0)
        for end in (max(last_sent, self.span.cut), self.span.cut):
            end -= is_open(steps[end - 1])
            last = steps[end - 1][-1]
            seen = entries[: next(i for i, entry in enumerate(entries) if entry is last) + 1]
            if tokens_of(seen) <= room and View(seen).size < self._budget.max_bytes - self._budget.frame.size:
                return seen
        return []

    def _fold(self, span: Span, summary: str, measure: Measure, upto: int, cap: int, edits: Edits) -> Rewrite:
        edits = span.edits | edits
        order, upto = span.order(max(upto, *edits, 0))
        if measure == "drop":
            checkpoint = dropped_note(self._history)
        else:
            view = self._history.view.rewritten(Rewrite(self._trigger, measure, upto, order, edits))
            kept = [entry for entry in view if entry.number != CHECKPOINT]
            index = self._shares.index if self._settings.strategy == "hybrid" else 0
            checkpoint = self._writer.write(
                self._history, upto, kept, summary, cap=cap, index=index, handles=self._handles
            )
        return Rewrite(self._trigger, measure, upto, order, edits | {CHECKPOINT: [checkpoint]}, summary)

    def _in_place(self, measure: Measure, edits: Edits, goal: int) -> Rewrite:
        """Hides no step. The checkpoint is written again, so that its index covers what was cut."""
        history = self._history
        upto = max(history.upto, *edits, 0)
        order = [number for number in history.view.by_number() if number <= upto]
        if measure == "pins" or self._settings.strategy == "hybrid":
            kept = [entry for entry in history.view.edited(edits) if entry.number != CHECKPOINT]
            current = history.view.tokens - tokens_of(e for e in history.view if e.number != CHECKPOINT)
            spare = goal - self._estimate(View(kept))
            cap = min(self._shares.checkpoint, max(current, spare))
            if measure == "pins" or cap >= _SMALLEST_CHECKPOINT:
                checkpoint = self._writer.write(
                    history,
                    upto,
                    kept,
                    history.summary,
                    cap=cap,
                    index=self._shares.index,
                    handles=self._handles,
                )
                edits = edits | {CHECKPOINT: [checkpoint]}
                order = order if CHECKPOINT in order else [CHECKPOINT, *order]
        return Rewrite(self._trigger, measure, upto, order, edits, history.summary)

    def _fewer_bytes(self) -> Rewrite | None:
        """The oldest images give way until the request is half the limit, so that this is rare."""
        excess = self._budget.size - self._budget.max_bytes // 2
        oldest = []
        with_media = [entry for entry in self._history.view if entry.piece.has_media]
        for entry in with_media:
            is_newest = entry is with_media[-1]
            if excess <= (self._budget.max_bytes // 2 if is_newest else 0):
                break
            oldest.append(entry)
            excess -= len(entry.piece.raw)
        edits = self._shrinker.drop_media(oldest)
        return self._in_place("trim", edits, self._budget.estimate) if edits else None

    def _squeeze(self, span: Span, limit: int, words: bool) -> Rewrite:
        room = limit - self._budget.frame.tokens
        roles = ("result", "user") if words else ("result",)
        cuttable = [entry for entry in span.kept if entry.piece.role in roles]
        rigid = tokens_of(span.kept) - tokens_of(cuttable)
        usual = self._budget.shares(min(rigid, self._layout.protected_tokens)).checkpoint
        floor = max(_SMALLEST_CHECKPOINT, min(usual, (room - rigid) // 3))
        edits: Edits = {}
        if tokens_of(span.kept) + floor > room:
            sizes = [
                e.piece.tokens // max(1, len(e.piece.answers))
                for e in cuttable
                for _ in e.piece.answers or "."
            ]
            # A preview of the live request stays for many calls, so it leaves room for them.
            share = fair_share(sizes, max(0, room - rigid - floor) * (0.5 if words else 0.8))
            edits = self._shrinker.trim(cuttable, int(min(max(share, 40), room)), forced=True, words=words)
        kept = View(span.kept).edited(edits).tokens
        cap = max(0, min(max(self._shares.checkpoint, floor), room - kept))
        if not span.hidden and not span.edits and CHECKPOINT not in self._history.view.by_number():
            upto = max(self._history.upto, *edits, 0)
            order = [number for number in self._history.view.by_number() if number <= upto]
            return Rewrite(self._trigger, "trim", upto, order, edits)
        measure: Measure = "drop" if self._settings.strategy == "sliding" else "digest"
        return self._fold(span, self._history.summary, measure, 0, cap, edits)

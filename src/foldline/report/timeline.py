"""A log read as a story: each request as it went out, and each fold with what it took away."""

from collections.abc import Sequence

from msgspec import Struct

from foldline.errors import InputError
from foldline.log import events as e
from foldline.log.history import History
from foldline.log.requests import request_body, with_recall_tools
from foldline.log.view import Entry
from foldline.wire.format import Format
from foldline.wire.frame import Frame


class Call(Struct):
    number: int
    position: int
    """Of its event in the log."""
    event: e.Called
    own_frame: Frame
    run: list[Entry]
    """Calls that extend each other share one list, and each was sent the first `length` entries of it."""
    length: int
    messages: int
    """How many the client had given by then."""
    whole: int
    """The estimate of the same request without foldline."""
    answer: e.Answered | None = None

    @property
    def entries(self) -> list[Entry]:
        return self.run[: self.length]

    @property
    def frame(self) -> Frame:
        frame = with_recall_tools(self.own_frame) if self.event.recall else self.own_frame
        return frame.updated(self.event.overrides)

    @property
    def tokens(self) -> int:
        """By the provider's count where it gave one."""
        answer = self.answer
        return (answer.usage.input if answer and answer.measures_view else 0) or self.event.tokens

    @property
    def uncompacted(self) -> int:
        return round(self.whole * self.tokens / max(self.event.estimate, 1))

    def body(self) -> bytes:
        return request_body(self.own_frame, self.entries, self.event)


class Fold(Struct):
    """Any rewrite that takes something out of view: a fold, a digest, a trim or a drop."""

    number: int
    position: int
    call: int
    """The first call after it."""
    event: e.Rewrite
    replaced: list[Entry]
    checkpoint: Entry | None
    before: int
    after: int
    attempt: e.Attempt | None = None
    undone: int | None = None
    """The first call after its undo."""

    @property
    def name(self) -> str:
        return f"{self.event.measure} {self.number}"

    @property
    def span(self) -> str:
        numbers = sorted({entry.number for entry in self.replaced} - {e.CHECKPOINT})
        return "-".join(f"m{number}" for number in dict.fromkeys((*numbers[:1], *numbers[-1:])))

    def text(self, wire: Format) -> str:
        return self.checkpoint.piece.read(wire).text if self.checkpoint else ""

    def stands_at(self, call: int) -> bool:
        return self.call <= call and (self.undone is None or call < self.undone)


class Timeline:
    def __init__(self, wire: Format, events: Sequence[e.Event]) -> None:
        self.history = History(wire)
        self.calls: list[Call] = []
        self.folds: list[Fold] = []
        self.undos: dict[int, Fold] = {}
        """What the undo at each position in the log took back."""
        self._whole = 0
        for event in events:
            self._take(event)

    @property
    def standing(self) -> Fold | None:
        """What an undo would take back."""
        return next((fold for fold in reversed(self.folds) if fold.undone is None), None)

    def call(self, number: int) -> Call:
        if not 1 <= number <= len(self.calls):
            raise InputError(f"there is no call {number}: this session has made {len(self.calls)}")
        return self.calls[number - 1]

    def fold(self, number: int) -> Fold:
        if not 1 <= number <= len(self.folds):
            raise InputError(f"there is no fold {number}: this session has had {len(self.folds)}")
        return self.folds[number - 1]

    def upcoming(self) -> Call:
        """The view as it stands now, as the call that would send it."""
        history = self.history
        recall = bool(history.calls) and history.calls[-1].recall
        frame = with_recall_tools(history.frame) if recall else history.frame
        estimate = frame.tokens + history.view.tokens
        window = history.calls[-1].window if history.calls else 0
        event = e.Called(estimate, history.meter.count(estimate), window, recall=recall)
        return self._call(event, list(history.view))

    def _take(self, event: e.Event) -> None:
        history = self.history
        match event:
            case e.Message():
                self._whole += event.piece.tokens
            case e.Restated():
                self._whole += event.piece.tokens - history.current(event.number).tokens
            case e.Called():
                self.calls.append(self._call(event, self._run()))
            case e.Answered():
                self.calls[event.call - 1].answer = event
            case e.Undone() if fold := self.standing:
                fold.undone, self.undos[len(history.events)] = len(self.calls) + 1, fold
            case e.Attempt() if self.folds and self.folds[-1].position == len(history.events) - 1:
                fold = self.folds[-1]
                fold.attempt, fold.before, fold.after = event, event.before, event.after
            case e.Rewrite() if event.measure != "pins":
                self.folds.append(self._fold(event))
        history.apply(event)

    def _run(self) -> list[Entry]:
        entries, run = self.history.view.entries, self.calls[-1].run if self.calls else []
        if entries[: len(run)] != run:
            return list(entries)
        run += entries[len(run) :]
        return run

    def _call(self, event: e.Called, run: list[Entry]) -> Call:
        history, number = self.history, len(self.calls) + 1
        frame, whole = history.frame, history.frame.tokens + self._whole
        return Call(number, len(history.events), event, frame, run, len(run), len(history.messages), whole)

    def _fold(self, rewrite: e.Rewrite) -> Fold:
        history = self.history
        before, after = history.view, history.view.rewritten(rewrite)
        kept = {(entry.number, entry.piece.raw) for entry in after}
        return Fold(
            len(self.folds) + 1,
            len(history.events),
            len(self.calls) + 1,
            rewrite,
            [entry for entry in before if (entry.number, entry.piece.raw) not in kept],
            next((entry for entry in after if entry.number == e.CHECKPOINT), None),
            history.meter.count(history.frame.tokens + before.tokens),
            history.meter.count(history.frame.tokens + after.tokens),
        )

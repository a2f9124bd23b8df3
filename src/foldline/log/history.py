"""The state of one session: a pure function of its events.

The log only grows, and `apply` is the only way in which the state changes.
"""

from collections.abc import Iterable

from msgspec import Struct

from foldline.log import events as e
from foldline.log.meter import Meter
from foldline.log.piece import Piece
from foldline.log.view import Entry, View, without_reasoning
from foldline.wire.format import Format
from foldline.wire.frame import Frame


class _Earlier(Struct):
    """What an undo goes back to."""

    rewrite: e.Rewrite
    view: View
    messages: int
    summary: str
    upto: int
    edits: e.Edits


class History:
    def __init__(self, wire: Format, events: Iterable[e.Event] = ()) -> None:
        self.wire = wire
        self.events: list[e.Event] = []
        self.messages: list[e.Message] = []
        self.opening = 0
        """How many messages the first request has: all before the first reply to the user."""
        self.request_tokens = 0
        """The size of the user's latest message."""
        self.restated: dict[int, Piece] = {}
        self.spellings: list[bytes] = []
        self.frame = Frame(wire, {})
        self.view = View()
        self.summary = ""
        self.upto = 0
        self.pins: dict[str, e.Pinned] = {}
        self.pins_changed = False
        self.rewrites = 0
        """Counts every change to what was sent. A fold commits only against the count it was planned on."""
        self.held = False
        """An undo holds off folds until the request would not fit."""
        self.calls: list[e.Called] = []
        self.sent = 0
        self.wants_tools = False
        self.recalled: list[e.Recalled] = []
        self.limits = e.Limited()
        self.meter = Meter()
        self.carried: list[int] = []
        """The size of each request since the last rewrite."""
        self.failures = 0
        self.failed_at = 0
        self._earlier: list[_Earlier] = []
        self._rewritten_since_call = self._user_spoke = False
        for event in events:
            self.apply(event)

    def original(self, number: int) -> Piece:
        return self.messages[number - 1].piece

    def current(self, number: int) -> Piece:
        """A message as the client last spelled it."""
        return self.restated.get(number) or self.original(number)

    @property
    def undoable(self) -> e.Rewrite | None:
        return next((s.rewrite for s in reversed(self._earlier) if s.rewrite.measure != "pins"), None)

    @property
    def is_untouched(self) -> bool:
        """Whether the view is still the client's own history."""
        return len(self.view.entries) == len(self.messages) and not self.view.edited_entries

    @property
    def binds_reasoning(self) -> bool:
        return self.wire.binds_reasoning(self.frame.model)

    def apply(self, event: e.Event) -> None:
        self.events.append(event)
        match event:
            case e.Message():
                self._append(event)
            case e.Called():
                self.calls.append(event)
                self.carried.append(event.estimate)
                self.sent = len(self.messages)
                self._rewritten_since_call = self.wants_tools = self.pins_changed = False
            case e.Answered():
                self.wants_tools = event.wants_tools
                if event.measures_view:
                    call = self.calls[event.call - 1]
                    self.meter.observe(call.estimate, call.soft, event.usage.input)
                    if not self.carried:  # A fold landed while the request was out.
                        self.meter.note_rewrite()
            case e.Framed():
                fields = {key: value for key, value in self.frame.fields.items() if key not in event.removed}
                lead = self.frame.lead if event.lead is None else event.lead
                self.frame = Frame(self.wire, fields | event.changed, lead)
            case e.Restated():
                self._restate(event)
            case e.Edited():
                self._edit(event.edits)
            case e.Rewrite():
                self._rewrite(event)
            case e.Undone():
                self._undo()
            case e.Unbound():
                self.view = self.view.without_reasoning(self.wire)
                self._rewritten_since_call = True
            case e.Pinned():
                self.pins[event.name] = event
                self.pins_changed = True
            case e.Recalled():
                self.recalled.append(event)
            case e.Limited():
                self.limits = event
                if event.measured:
                    self.meter.anchor(*event.measured)
            case e.Attempt(outcome="failed"):
                self.failures += 1
                self.failed_at = len(self.messages)
            case e.Attempt(outcome="fold"):
                self.failures = 0

    def _append(self, message: e.Message) -> None:
        if self.opening == len(self.messages) and not (
            message.piece.role == "assistant" and self._user_spoke
        ):
            self.opening += 1
            self._user_spoke |= message.piece.role == "user"
        if message.piece.role == "user":
            self.request_tokens = message.piece.tokens
        self.messages.append(message)
        self.spellings.append(message.spelling)
        self.view.append(Entry(len(self.messages), message.piece))
        if self.recalled:
            self.recalled = [recalled for recalled in self.recalled if recalled.after >= self.sent]
        self._drop_reasoning_if_stale([message.piece])

    def _edit(self, edits: e.Edits) -> None:
        self.view = self.view.edited(edits)
        # An undo must not take back what happened to messages that came after the rewrite.
        if self._earlier:
            self._earlier[-1].edits.update(edits)
        self._drop_reasoning_if_stale(piece for pieces in edits.values() for piece in pieces)

    def _drop_reasoning_if_stale(self, arrivals: Iterable[Piece]) -> None:
        # A reply that arrives between a rewrite and the next call was written against the old view.
        if self._rewritten_since_call and self.binds_reasoning and any(p.has_reasoning for p in arrivals):
            self.view = self.view.without_reasoning(self.wire)

    def _restate(self, event: e.Restated) -> None:
        self.restated[event.number] = event.piece
        self.spellings[event.number - 1] = event.spelling
        entries = self.view.entries
        for position in reversed(range(len(entries))):
            entry = entries[position]
            if entry.number == event.number:
                if not entry.edited:
                    self.view.replace(position, [Entry(event.number, event.piece)])
                elif not event.piece.has_reasoning and event.piece.role == "assistant":
                    self.view.replace(position, without_reasoning(self.wire, entry))

    def _rewrite(self, rewrite: e.Rewrite) -> None:
        self._earlier.append(_Earlier(rewrite, self.view, len(self.messages), self.summary, self.upto, {}))
        self.view = self.view.rewritten(rewrite)
        if self.binds_reasoning:
            self.view = self.view.without_reasoning(self.wire)
        self.summary, self.upto = rewrite.summary, rewrite.upto
        self.held = self.held and rewrite.measure == "pins"
        self.pins_changed = False
        self._count_rewrite()

    def _undo(self) -> None:
        edits: e.Edits = {}
        while self._earlier:
            earlier = self._earlier.pop()
            edits = earlier.edits | edits
            if earlier.rewrite.measure != "pins":
                break
        else:
            return
        later = [Entry(n, self.current(n)) for n in range(earlier.messages + 1, len(self.messages) + 1)]
        self.view = View([*earlier.view, *later])
        self.summary, self.upto = earlier.summary, earlier.upto
        self.held, self.pins_changed = True, bool(self.pins)
        self._count_rewrite()
        self._edit(edits)
        self._drop_reasoning_if_stale(entry.piece for entry in later)

    def _count_rewrite(self) -> None:
        self.rewrites += 1
        self.carried = []
        self.meter.note_rewrite()
        self._rewritten_since_call = True

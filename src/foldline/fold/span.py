"""What a fold hides and what it passes over.

Never folded: standing instructions (the latest on each subject), provider state, pinned steps, an open
call, the newest step and the live user request.
"""

from collections.abc import Callable

from foldline.fold.speech import is_standing, spoken_parts, subject
from foldline.log.events import CHECKPOINT, Edits
from foldline.log.history import History
from foldline.log.piece import make_piece
from foldline.log.steps import Step, is_open, is_reply, steps_of, tokens_of
from foldline.log.view import Entry

_OVERSHOOT = 1.25
_MOST_INSTRUCTIONS = 64


class Layout:
    """The view as steps, each marked with why it must stay, if it must."""

    def __init__(
        self, history: History, is_pinned: Callable[[Step], bool], usable: int, live_room: float
    ) -> None:
        self.history = history
        self.steps = steps_of([entry for entry in history.view if entry.number != CHECKPOINT])
        replies = [position for position, step in enumerate(self.steps) if is_reply(step)]
        self.newest = replies[-1] if replies else len(self.steps) - 1
        self.live = self._live_request(live_room)
        self.standing: dict[int, Step] = {}
        """Steps that stay for the instructions in them, reduced to those instructions."""
        self._find_instructions(usable // 2)
        self.pinned = self._pinned(is_pinned, usable // 3)
        self.protected = self.live | self.pinned | self.standing.keys()
        whole = self.live | self.pinned
        self.protected_tokens = sum(
            tokens_of(self.steps[position] if position in whole else self.standing[position])
            for position in self.protected
        )

    def span(self, keep: int, *, messages: int | None = None, newest: bool = True) -> "Span":
        """Keeps about `keep` tokens, or `messages`, of the latest steps. `newest=False` is a last resort."""
        cut = self.newest if newest or not self.steps or is_open(self.steps[-1]) else len(self.steps)
        spent = sum(self._cost(position) for position in range(max(cut, 0), len(self.steps)))
        count = sum(map(len, self.steps[cut:]))
        while cut > 0 and spent < keep and spent + self._cost(cut - 1) <= keep * _OVERSHOOT:
            count += len(self.steps[cut - 1])
            if messages and count > messages:
                break
            cut -= 1
            spent += self._cost(cut)
        return Span(self, max(cut, 0))

    def _cost(self, position: int) -> int:
        return 0 if position in self.protected else tokens_of(self.steps[position])

    def _live_request(self, room: float) -> set[int]:
        """The user's latest words, with the messages sent in one go with them while all fit in `room`."""
        for position in reversed(range(len(self.steps))):
            step = self.steps[position]
            has_media = step[0].piece.role == "user" and step[0].piece.has_media
            if has_media or any(spoken_parts(self.history, entry.number) for entry in step):
                live = {position}
                while len(live) < 3 and position > 0 and self._sent_together(position):
                    room -= tokens_of(self.steps[position])
                    position -= 1
                    if tokens_of(self.steps[position]) > room:
                        break
                    live.add(position)
                return live
        return set()

    def _sent_together(self, position: int) -> bool:
        earlier, later = self.steps[position - 1][0], self.steps[position][0]
        both_users = earlier.piece.role == later.piece.role == "user"
        adjacent = earlier.number == later.number - 1
        return both_users and adjacent and bool(spoken_parts(self.history, earlier.number))

    def _find_instructions(self, room: int) -> None:
        subjects: set[str] = set()
        for position in reversed(range(len(self.steps))):
            step = self.steps[position]
            if any(entry.piece.role == "fixed" for entry in step):
                self.standing[position] = step
                continue
            entry, texts = self._instructions_in(step[0])
            own = {subject(text) for text in texts}
            # A client that adds a new note on every call must not fill the window with them.
            crowded = entry.piece.tokens > room or len(self.standing) >= _MOST_INSTRUCTIONS
            if own - subjects and not (crowded and entry.number > self.history.opening):
                subjects |= own
                room -= entry.piece.tokens
                self.standing[position] = [entry]

    def _instructions_in(self, entry: Entry) -> tuple[Entry, list[str]]:
        wire = self.history.wire
        if entry.piece.role not in ("instruction", "user"):
            return entry, []
        items = entry.piece.items()
        parts = wire.read(items).parts
        if entry.piece.role == "instruction":
            return entry, [part.text for part in parts]
        opening = entry.number <= self.history.opening
        standing = [part for part in parts if part.kind == "text" and is_standing(part, opening=opening)]
        if standing and len(standing) < len(parts):
            reduced = items[-1] | {"content": [part.holder for part in standing]}
            entry = Entry(entry.number, make_piece(wire, [reduced]), True)
        return entry, [part.text for part in standing]

    def _pinned(self, is_pinned: Callable[[Step], bool], room: int) -> set[int]:
        """A tool that is pinned by rule may be called without end, so its oldest results give way."""
        by_hand = {pin.number for pin in self.history.pins.values()}
        pinned: set[int] = set()
        for position, step in reversed(list(enumerate(self.steps))):
            if is_pinned(step):
                room -= tokens_of(step)
                if room >= 0 or not pinned or any(entry.number in by_hand for entry in step):
                    pinned.add(position)
        return pinned


class Span:
    """The steps before `cut` are hidden, except the protected ones."""

    def __init__(self, layout: Layout, cut: int) -> None:
        self.layout = layout
        self.cut = cut
        self.hidden: list[Entry] = []
        self.edits: Edits = {}
        self._front: list[Entry] = []
        self._moved: list[Entry] = []
        self._rest: list[Entry] = []
        for position, step in enumerate(layout.steps):
            first = step[0].piece
            if position >= cut or position in layout.live | layout.pinned:
                self._rest += step
            elif position not in layout.standing:
                self.hidden += step
            elif first.role == "user" or (first.role == "fixed" and b'"compaction"' in first.raw):
                kept = layout.standing[position]
                self._front += kept
                if kept[0].piece is not first:
                    self.edits[step[0].number] = [kept[0].piece]
            elif first.role in ("instruction", "fixed"):
                self._moved += step
            else:
                self._rest += step
        self.kept = [*self._front, *self._moved, *self._rest]
        self.old = [entry for step in layout.steps[:cut] for entry in step]

    def order(self, upto: int) -> tuple[list[int], int]:
        """The new order of the messages, and how far past `upto` it had to reach.

        Instructions go just before the first reply, the one place that every provider allows.
        """
        rest = self._rest
        first_reply = next((i for i, entry in enumerate(rest) if entry.piece.role == "assistant"), len(rest))
        placed = [*self._front, *self.old, *(rest[:first_reply] if self._moved else ())]
        upto = max(upto, self.layout.history.upto, *(entry.number for entry in placed))
        entries = [*rest[:first_reply], *self._moved, *rest[first_reply:]]
        numbers = [*(e.number for e in self._front), CHECKPOINT, *(e.number for e in entries)]
        return [number for number in dict.fromkeys(numbers) if number <= upto], upto

"""The messages that the model is sent, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from foldline.codec import encode
from foldline.log.events import Edits, Rewrite
from foldline.log.piece import Piece, make_piece
from foldline.wire.format import Format
from foldline.wire.marks import Mark, put_marks


class Entry(Struct, frozen=True, gc=False):
    number: int
    piece: Piece
    edited: bool = False


class View:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self.tokens = sum(entry.piece.tokens for entry in self.entries)
        self.size = sum(len(entry.piece.raw) for entry in self.entries)
        self.soft_tokens = sum(entry.piece.soft_tokens for entry in self.entries)
        self.edited_entries = sum(entry.edited for entry in self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._total(entry, 1)

    def replace(self, position: int, entries: list[Entry]) -> None:
        self._total(self.entries[position], -1)
        self.entries[position : position + 1] = entries
        for entry in entries:
            self._total(entry, 1)

    def _total(self, entry: Entry, sign: int) -> None:
        piece = entry.piece
        self.edited_entries += sign * entry.edited
        self.tokens += sign * piece.tokens
        self.soft_tokens += sign * piece.soft_tokens
        self.size += sign * len(piece.raw)

    def after(self, number: int) -> list[Entry]:
        """The run of entries at the end that are newer than message `number`."""
        start = len(self.entries)
        while start and self.entries[start - 1].number > number:
            start -= 1
        return self.entries[start:]

    def by_number(self) -> dict[int, list[Entry]]:
        groups: dict[int, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.number, []).append(entry)
        return groups

    def edited(self, edits: Edits) -> "View":
        return self._arranged(self.by_number(), edits)

    def rewritten(self, rewrite: Rewrite) -> "View":
        later = (number for number in self.by_number() if number > rewrite.upto)
        return self._arranged([*rewrite.order, *later], rewrite.edits)

    def without_reasoning(self, wire: Format) -> "View":
        return View(kept for entry in self.entries for kept in without_reasoning(wire, entry))

    def _arranged(self, order: Iterable[int], edits: Edits) -> "View":
        groups = self.by_number()
        groups.update({n: [Entry(n, piece, True) for piece in pieces] for n, pieces in edits.items()})
        return View(entry for number in order for entry in groups.get(number, ()))


def without_reasoning(wire: Format, entry: Entry) -> list[Entry]:
    if not entry.piece.has_reasoning:
        return [entry]
    items = wire.without_reasoning(entry.piece.items())
    return [Entry(entry.number, make_piece(wire, items), True)] if items else []


def encoded(wire: Format, entries: Sequence[Entry], marks: Mapping[int, list[Mark]]) -> list[bytes]:
    """The entries as they go out, with the client's cache markers in place."""
    raws = [entry.piece.raw for entry in entries]
    waiting = dict(marks)
    for position in reversed(range(len(entries))):
        if not waiting:
            break
        entry = entries[position]
        if entry.number in waiting:
            items = entry.piece.items()
            put_marks(wire, items, waiting.pop(entry.number), moved=entry.edited)
            raws[position] = b",".join(map(encode, items))
    return raws

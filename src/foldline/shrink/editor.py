"""Replaces sections of messages in the view. The assistant's own messages are never touched."""

from collections import Counter
from collections.abc import Callable, Iterable

from foldline.log.events import CHECKPOINT, Edits
from foldline.log.history import History
from foldline.log.piece import Piece, make_piece
from foldline.log.sections import Section, sections_of
from foldline.log.view import Entry
from foldline.wire.parts import Part

Change = Callable[[Section, Part], str | None]
"""Given a section of the original and the part as it now stands, its new text, or None to leave it."""


def edit(history: History, entries: Iterable[Entry], change: Change) -> Edits:
    changed: dict[int, Piece] = {}
    numbers = set()
    for entry in entries:
        if entry.number == CHECKPOINT or history.original(entry.number).role not in ("user", "result"):
            continue
        if piece := _edited(history, entry, change):
            changed[id(entry)] = piece
            numbers.add(entry.number)
    edits: Edits = {number: [] for number in sorted(numbers)}
    for entry in history.view if numbers else ():
        if entry.number in edits:
            edits[entry.number].append(changed.get(id(entry), entry.piece))
    return edits


def _edited(history: History, entry: Entry, change: Change) -> Piece | None:
    originals: dict[tuple[str, str], list[Section]] = {}
    for section in sections_of(history, entry.number):
        originals.setdefault((section.part.kind, section.part.call_id), []).append(section)
    items = entry.piece.items()
    seen: Counter[tuple[str, str]] = Counter()
    replacements = []
    for part in entry.piece.reading_of(history.wire, items).of("result", "text", "media"):
        identity = (part.kind, part.call_id)
        candidates = originals.get(identity, [])
        if _is_media_marker(part) or seen[identity] >= len(candidates):
            continue
        section = candidates[seen[identity]]
        seen[identity] += 1
        if (part.key or part.kind == "media") and (text := change(section, part)) is not None:
            replacements.append((part, text))
    # A result's text goes first: setting it would drop the markers that its images turn into.
    for part, text in sorted(replacements, key=lambda pair: pair[0].kind == "media"):
        history.wire.set_text(part, text)
    return make_piece(history.wire, items, role=entry.piece.role) if replacements else None


_MEDIA_MARKER = "[attachment omitted"


def media_marker(handle: str | None) -> str:
    return f"{_MEDIA_MARKER}; foldline_read {handle}]" if handle else f"{_MEDIA_MARKER}]"


def _is_media_marker(part: Part) -> bool:
    return not part.call_id and part.text.startswith(_MEDIA_MARKER)

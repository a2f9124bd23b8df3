"""A client's request: its frame, its messages, and the digests by which its session is found."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, count, pairwise
from operator import attrgetter

from foldline.codec import MAX_DEPTH, Json, check_depth, decode, encode
from foldline.gateway.splitter import KEY_BYTES, BodySplitter, Unseen
from foldline.log.piece import Piece, client_piece
from foldline.wire.format import Format
from foldline.wire.frame import Frame
from foldline.wire.marks import Mark, take_marks

_key, _spelling, _marked = attrgetter("key"), attrgetter("spelling"), attrgetter("marked")


class Presented:
    def __init__(self, wire: Format, body: bytes, scope: bytes, splitter: BodySplitter) -> None:
        split = splitter.split(wire, scope, body)
        fields, raws, facts = split.fields, split.raws, split.facts
        lead = next((position for position, known in enumerate(facts) if not known.leads), len(facts))
        self.wire = wire
        self.scope = scope
        self.size = len(body)
        self.frame = Frame(wire, {key: bytes(raw) for key, raw in fields.items()}, [*map(bytes, raws[:lead])])
        for value in self.frame.fields.values():
            if len(value) > MAX_DEPTH and value.startswith((b"[", b"{")):
                _check_parameter(value)
        if lead == len(raws) or wire.hides_history(self.frame.get):
            raise Unseen("the request shows no history")
        self.asks_compaction = facts[-1].asks_compaction or "compaction" in fields
        self._raws, facts = raws[lead:], facts[lead:]
        keys = list(map(_key, facts))
        self.spellings = list(map(_spelling, facts))
        self._ends: Sequence[int] = range(1, len(facts) + 1)
        if not all(keys):
            self._ends = [end for end, key in enumerate(keys, 1) if key or end == len(facts)]
            self.spellings = [b"".join(self.spellings[a:b]) for a, b in pairwise((0, *self._ends))]
        self._keys = b"".join(keys).ljust(len(self._ends) * KEY_BYTES)
        self._digests: list[bytes] = []
        marked = {bisect_right(self._ends, at) + 1 for at in compress(count(), map(_marked, facts))}
        self.marks: dict[int, list[Mark]] = {number: take_marks(self._items(number)) for number in marked}

    def __len__(self) -> int:
        return len(self._ends)

    def size_after(self, length: int) -> int:
        return sum(map(len, self._raws[self._ends[length - 1] :]))

    def digests(self, start: int = 1) -> list[bytes]:
        """What identifies the first `start` messages, and each longer prefix, within the tenant."""
        wanted = len(self) - start + 1
        if len(self._digests) < wanted:
            running = hashlib.sha256(self.scope + self._keys[: (start - 1) * KEY_BYTES])
            self._digests = []
            for offset in range((start - 1) * KEY_BYTES, len(self._keys), KEY_BYTES):
                running.update(self._keys[offset : offset + KEY_BYTES])
                self._digests.append(running.digest()[:KEY_BYTES])
        return self._digests[len(self._digests) - wanted :]

    @property
    def newest_words(self) -> str:
        """The text of the last message, if that is the user's."""
        reading = self.wire.read(self._items(len(self)))
        return reading.text if reading.role in ("user", "result") else ""

    def piece(self, number: int, tool_output: str | None) -> Piece:
        items, raw = self._items(number), self._raw(number)
        if number in self.marks:
            take_marks(items)
            raw = b",".join(map(encode, items))
        return client_piece(self.wire, items, raw, tool_output)

    def _raw(self, number: int) -> bytes:
        return b",".join(self._raws[self._ends[number - 2] if number > 1 else 0 : self._ends[number - 1]])

    def _items(self, number: int) -> list[Json]:
        items: list[Json] = decode(b"[%s]" % self._raw(number))
        return items


@lru_cache(maxsize=256)
def _check_parameter(value: bytes) -> None:
    check_depth(decode(value))

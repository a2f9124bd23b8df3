"""A client's request, taken apart without parsing the messages that have been seen before.

Each message has a key, which stands for what it says, and a spelling, which changes with any detail but
its cache markers. Both are remembered by a fast digest of the message's bytes.
"""

import hashlib
import secrets
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from msgspec import Raw, Struct
from xxhash import xxh3_128_digest

from foldline.codec import MAX_DEPTH, Json, check_depth, decode, encode
from foldline.errors import InputError
from foldline.log.piece import Piece, client_piece
from foldline.wire.format import Format
from foldline.wire.frame import Frame
from foldline.wire.marks import Mark, may_have_marks, take_marks

_KEY_BYTES = 16
_REMEMBERED = 60_000
_PROCESS_SEED = secrets.randbits(64)


class Unseen(InputError):
    """Part of the history is held by the provider."""


class _Facts(Struct, frozen=True, gc=False):
    key: bytes
    """Empty for reasoning, which travels with the next item and which clients may strip."""
    spelling: bytes
    leads: bool
    marked: bool
    asks_compaction: bool


class FactCache:
    """Two generations, so that what is in use survives when the older one is dropped."""

    def __init__(self) -> None:
        self._young: dict[bytes, _Facts] = {}
        self._old: dict[bytes, _Facts] = {}

    def facts(self, wire: Format, scope: bytes, raws: Sequence[Raw]) -> list[_Facts]:
        # A secret seed for each tenant: nobody can plant an entry that another's message would hit.
        seed = _PROCESS_SEED ^ int.from_bytes(scope[:8])
        digests = [xxh3_128_digest(raw, seed) for raw in raws]
        young = self._young
        found = list(map(young.get, digests))
        for position in [position for position, facts in enumerate(found) if facts is None]:
            digest = digests[position]
            found[position] = young[digest] = self._old.get(digest) or _facts_of(wire, bytes(raws[position]))
        if len(young) > _REMEMBERED:
            self._young, self._old = {}, young
        return found  # type: ignore[return-value]


class Presented:
    def __init__(self, wire: Format, body: bytes, scope: bytes, cache: FactCache) -> None:
        fields: dict[str, Raw] = decode(body, dict[str, Raw])
        history = fields.pop(wire.history_key, Raw(b"[]"))
        is_text = memoryview(history)[0] == ord('"') and wire.name == "responses"
        raws: list[Raw] = [Raw(encode(wire.note(decode(history))))] if is_text else decode(history, list[Raw])
        facts = cache.facts(wire, scope, raws)
        lead = next((position for position, known in enumerate(facts) if not known.leads), len(facts))
        self.wire = wire
        self.scope = scope
        self.frame = Frame(wire, {key: bytes(raw) for key, raw in fields.items()}, [*map(bytes, raws[:lead])])
        for value in self.frame.fields.values():
            if len(value) > MAX_DEPTH and value.startswith((b"[", b"{")):
                _check_parameter(value)
        if lead == len(raws) or wire.hides_history(self.frame.get):
            raise Unseen("the request shows no history")
        self.asks_compaction = facts[-1].asks_compaction or "compaction" in fields
        self._raws, facts = raws[lead:], facts[lead:]
        self._ends = [end for end, known in enumerate(facts, 1) if known.key or end == len(facts)]
        self._keys = b"".join([known.key for known in facts]).ljust(len(self._ends) * _KEY_BYTES)
        self.spellings = [known.spelling for known in facts]
        if len(self._ends) < len(facts):
            self.spellings = [b"".join(self.spellings[a:b]) for a, b in pairwise((0, *self._ends))]
        marked = {bisect_right(self._ends, at) + 1 for at, known in enumerate(facts) if known.marked}
        self.marks: dict[int, list[Mark]] = {number: take_marks(self._items(number)) for number in marked}

    def __len__(self) -> int:
        return len(self._ends)

    def digests(self, start: int = 1) -> list[bytes]:
        """What identifies the first `start` messages, and each longer prefix, within the tenant."""
        running = hashlib.sha256(self.scope + self._keys[: (start - 1) * _KEY_BYTES])
        found = []
        for offset in range((start - 1) * _KEY_BYTES, len(self._keys), _KEY_BYTES):
            running.update(self._keys[offset : offset + _KEY_BYTES])
            found.append(running.digest()[:_KEY_BYTES])
        return found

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


def _facts_of(wire: Format, raw: bytes) -> _Facts:
    item = decode(raw)
    if not isinstance(item, dict):
        raise InputError("a message must be a JSON object")
    check_depth(item)
    marked = may_have_marks(raw) and bool(take_marks([item]))
    if wire.refers_to_hidden_history(item):
        raise Unseen("the history refers to what the provider holds")
    reading = wire.read([item])
    said = [
        (part.kind, part.name, part.call_id, part.holder if part.kind == "media" else part.text)
        for part in reading.parts
        if part.kind != "reasoning" and (part.text or part.kind != "text")
    ]
    if reading.role == "fixed" or any(part.opaque_tokens for part in reading.of("other")):
        said.append(("other", "", "", item))
    key = hashlib.sha256(encode((reading.role, item.get("name"), said), sort=True)).digest()[:_KEY_BYTES]
    leads = reading.role == "instruction" or item.get("type") == "additional_tools"
    return _Facts(
        b"" if wire.is_bare_reasoning(item) else key,
        xxh3_128_digest(encode(item, sort=True))[:8],
        leads and wire.leads_with_instructions,
        marked,
        item.get("type") == "compaction_trigger",
    )

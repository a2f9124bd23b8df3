"""Takes a request body apart, doing real work only on what is new in it.

A body that opens like a recent one is scanned from where the two part. In any other, each message that has
been seen before is known by a fast digest of its bytes.
"""

import hashlib
import secrets
import threading
from collections import deque
from collections.abc import Sequence

from msgspec import Raw, Struct
from xxhash import xxh3_128_digest

from foldline.codec import check_depth, decode, encode
from foldline.errors import InputError
from foldline.wire.format import Format
from foldline.wire.marks import may_have_marks, take_marks

KEY_BYTES = 16
_REMEMBERED_MESSAGES = 60_000
_REMEMBERED_BODIES = 64
_REMEMBERED_BYTES = 16_000_000
_SMALLEST_REMEMBERED = 32_000
_MARKED_TAIL = 8
_PROCESS_SEED = secrets.randbits(64)


class Unseen(InputError):
    """Part of the history is held by the provider."""


class Facts(Struct, frozen=True, gc=False):
    key: bytes
    """What the message says. Empty for reasoning, which travels with the next item and may be stripped."""
    spelling: bytes
    """Changes with any detail but its cache markers."""
    leads: bool
    marked: bool
    asks_compaction: bool


class Split(Struct, frozen=True):
    fields: dict[str, Raw]
    """All but the history."""
    raws: list[Raw]
    facts: list[Facts]


class _Opening(Struct, frozen=True, eq=False):
    """A body up to the start of one of its last messages."""

    scope: bytes
    text: memoryview
    head: int
    """Where its first message starts."""
    raws: list[Raw]
    facts: list[Facts]


class BodySplitter:
    def __init__(self) -> None:
        # Two generations, so that what is in use survives when the older one is dropped.
        self._young: dict[bytes, Facts] = {}
        self._old: dict[bytes, Facts] = {}
        self._openings: deque[_Opening] = deque(maxlen=_REMEMBERED_BODIES)
        self._lock = threading.Lock()

    def split(self, wire: Format, scope: bytes, body: bytes) -> Split:
        known = self._take_opening(scope, body)
        rest = body[: known.head] + body[len(known.text) :] if known else body
        fields: dict[str, Raw] = decode(rest, dict[str, Raw])
        history = fields.pop(wire.history_key, Raw(b"[]"))
        start = rest.find(memoryview(history)) if len(body) >= _SMALLEST_REMEMBERED else -1
        if known and start + 1 != known.head:
            return self.split(wire, scope, body)  # It names its history twice, and the last one counts.
        is_text = memoryview(history)[0] == ord('"') and wire.name == "responses"
        new: list[Raw] = [Raw(encode(wire.note(decode(history))))] if is_text else decode(history, list[Raw])
        split = Split(fields, new, self._facts(wire, scope, new))
        if known:  # Without the copy, each message would keep the whole of `rest` in memory.
            split = Split(fields, known.raws + [raw.copy() for raw in new], known.facts + split.facts)
        if start >= 0 and new and not is_text:
            self._keep_opening(scope, body, start + 1, len(body) - len(rest) + start + len(history), split)
        return split

    def _take_opening(self, scope: bytes, body: bytes) -> _Opening | None:
        with self._lock:
            for opening in self._openings if len(body) >= _SMALLEST_REMEMBERED else ():
                if opening.scope == scope and body.startswith(opening.text):
                    self._openings.remove(opening)
                    return opening
        return None

    def _keep_opening(self, scope: bytes, body: bytes, head: int, end: int, split: Split) -> None:
        """It stops short of the last message, and of cache markers that the next request will have moved."""
        count = len(split.raws)
        tail = range(max(count - _MARKED_TAIL, 0), count)
        stable = next((position for position in tail if split.facts[position].marked), count - 1)
        for raw in reversed(split.raws[stable:]):
            end = body.rfind(memoryview(raw), head, end)
        opening = _Opening(scope, memoryview(body)[:end], head, split.raws[:stable], split.facts[:stable])
        with self._lock:
            if len(body) / 2 < end <= _REMEMBERED_BYTES:
                self._openings.appendleft(opening)
            while sum(len(each.text) for each in self._openings) > _REMEMBERED_BYTES:
                self._openings.pop()

    def _facts(self, wire: Format, scope: bytes, raws: Sequence[Raw]) -> list[Facts]:
        # A secret seed for each tenant: nobody can plant an entry that another's message would hit.
        seed = _PROCESS_SEED ^ int.from_bytes(scope[:8])
        digests = [xxh3_128_digest(raw, seed) for raw in raws]
        young = self._young
        found = list(map(young.get, digests))
        for position in [position for position, facts in enumerate(found) if facts is None]:
            digest = digests[position]
            found[position] = young[digest] = self._old.get(digest) or _facts_of(wire, bytes(raws[position]))
        if len(young) > _REMEMBERED_MESSAGES:
            self._young, self._old = {}, young
        return found  # type: ignore[return-value]


def _facts_of(wire: Format, raw: bytes) -> Facts:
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
    key = hashlib.sha256(encode((reading.role, item.get("name"), said), sort=True)).digest()[:KEY_BYTES]
    leads = reading.role == "instruction" or item.get("type") == "additional_tools"
    return Facts(
        b"" if wire.is_bare_reasoning(item) else key,
        xxh3_128_digest(encode(item, sort=True))[:8],
        leads and wire.leads_with_instructions,
        marked,
        item.get("type") == "compaction_trigger",
    )

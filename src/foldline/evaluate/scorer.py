"""The measures. A scorer sees only the requests that were sent, so it judges any strategy or peer alike."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.evaluate.needs import Call, Needs, system_texts, text_of
from foldline.log.piece import Piece, make_piece
from foldline.models import Model
from foldline.wire.format import Format, Usage, without
from foldline.wire.frame import Frame
from foldline.wire.parts import CACHE_KEYS, Part

_REFETCH_OUTPUT, _REFETCH_RESULT = 150, 2000
_OPENING = 100


class Score(Struct, kw_only=True):
    """Counts, so that the scores of several sessions add up."""

    calls: int = 0
    cost: float = 0.0
    """In uncached input tokens."""
    dollars: float | None = 0.0
    needed: int = 0
    in_view: int = 0
    refetches: int = 0
    words: int = 0
    words_kept: int = 0
    invalid: int = 0
    """Requests with any of the five faults below."""
    refused: int = 0
    over_window: int = 0
    broken_pairing: int = 0
    lacking_instructions: int = 0
    lacking_request: int = 0
    rewrites: int = 0
    summaries: int = 0
    peak: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def __add__(self, other: "Score") -> "Score":
        pairs = zip(self.__struct_fields__, structs.astuple(self), structs.astuple(other), strict=True)
        total = Score(**{name: None if None in (a, b) else a + b for name, a, b in pairs})  # type: ignore[arg-type]
        total.peak = max(self.peak, other.peak)
        return total

    @property
    def identifiers_in_view(self) -> float:
        return self.in_view / self.needed if self.needed else 1.0

    @property
    def refetch_rate(self) -> float:
        return self.refetches / self.calls if self.calls else 0.0

    @property
    def users_words(self) -> float:
        return self.words_kept / self.words if self.words else 1.0


class _Shown(Struct, frozen=True):
    identity: int
    piece: Piece
    text: str


class Scorer:
    def __init__(self, wire: Format, needs: Needs, window: int | None, prices: Model, money: Model) -> None:
        """`prices` weigh the cost in tokens; `money` is the model's own price list."""
        self.score = Score(words=len(needs.words), dollars=money.cost(Usage()))
        self._wire = wire
        self._needs = needs
        self._window = window
        self._prices = structs.replace(prices, input_price=1e6)
        self._money = money
        self._shown: dict[bytes, _Shown] = {}
        self._cached: set[int] = set()
        self._previous: int | None = None
        self._refetched = 0

    def share_readings(self, other: "Scorer") -> None:
        """Spares reading the same messages again for another strategy."""
        self._shown = other._shown

    def call(self, call: Call, frame: Frame, messages: Iterable[bytes]) -> Usage:
        """Scores the request that was sent for a recorded call."""
        score = self.score
        lead, shown = self._read(frame.lead), self._read(messages)
        total, cached, chain = self._cache(frame, shown)
        if self._previous is not None and self._previous not in chain:
            score.rewrites += 1
            self._refetched = 0
        self._previous = chain[-1]
        self._charge(Usage(total + self._refetched, cached + self._refetched, total - cached))
        texts = [*(message.text for message in reversed((*lead, *shown))), *system_texts(frame.get)]

        def holds(text: str) -> bool:
            return any(text in candidate for candidate in texts)

        found = sum(map(holds, call.identifiers))
        if found < len(call.identifiers) or 2 * sum(map(holds, call.lines)) < len(call.lines):
            carried = total + self._refetched
            self._charge(Usage(carried + _REFETCH_RESULT, carried, _REFETCH_RESULT, _REFETCH_OUTPUT))
            self._refetched += _REFETCH_RESULT
            score.refetches += 1
        score.calls += 1
        score.needed += len(call.identifiers)
        score.in_view += found
        score.peak = max(score.peak, total)
        over = self._window is not None and total > self._window
        broken = not _is_paired([message.piece for message in shown])
        uninstructed = not all(any(text in t for t in reversed(texts)) for text in self._needs.instructions)
        unasked = not all(map(holds, call.live)) and not all(map(holds, self._openings(call, frame)))
        score.over_window += over
        score.broken_pairing += broken
        score.lacking_instructions += uninstructed
        score.lacking_request += unasked
        score.invalid += over or broken or uninstructed or unasked
        if call is self._needs.calls[-1]:
            score.words_kept = sum(all(map(holds, message)) for message in self._needs.words)
        return Usage(total, cached, total - cached)

    def refused(self, call: Call) -> None:
        """A call for which no request got through: nothing that it needed was in view."""
        self.score += Score(calls=1, needed=len(call.identifiers), refused=1, invalid=1)

    def summary(self, frame: Frame, messages: Iterable[bytes], output: int) -> Usage:
        total, cached, _ = self._cache(frame, self._read(messages))
        usage = Usage(total, cached, 0, output)
        self._charge(usage)
        self.score.summaries += 1
        return usage

    def _openings(self, call: Call, frame: Frame) -> list[str]:
        """What must stand of the live request: all of it, unless it could never fit."""
        too_long = self._window and frame.tokens + sum(tokens.count_each(call.live)) > self._window
        return [call.live[0][:_OPENING]] if too_long else call.live

    def _charge(self, usage: Usage) -> None:
        self.score.cost += self._prices.cost(usage) or 0.0
        if self.score.dollars is not None:
            self.score.dollars += self._money.cost(usage) or 0.0

    def _cache(self, frame: Frame, shown: Sequence[_Shown]) -> tuple[int, int, list[int]]:
        """A request's size, the longest earlier request that is its prefix, and the ids of its prefixes."""
        prompt = tuple(frame.fields.get(key) for key in ("system", "instructions", "tools"))
        chain = [hash((prompt, frame.lead))]
        total = frame.tokens
        cached = total if chain[0] in self._cached else 0
        for message in shown:
            chain.append(hash((chain[-1], message.identity)))
            total += message.piece.tokens
            if chain[-1] in self._cached:
                cached = total
        self._cached.update((chain[0], chain[-1]))
        return total, cached, chain

    def _read(self, messages: Iterable[bytes]) -> list[_Shown]:
        return [self._shown.get(raw) or self._read_new(raw) for raw in messages]

    def _read_new(self, raw: bytes) -> _Shown:
        items = decode(b"[%s]" % raw)
        reading = self._wire.read(items)
        # What the model reads: a string that becomes a list of one block, or a null field, is no new prompt.
        identity = hash((reading.role, *map(_content, reading.parts)))
        text = "\n".join(map(text_of, reading.parts))
        shown = self._shown[raw] = _Shown(identity, make_piece(self._wire, items, raw), text)
        return shown


def _content(part: Part) -> tuple[str | bytes, ...]:
    opaque = encode(without(part.holder, *CACHE_KEYS), sort=True) if part.opaque_tokens else b""
    return part.kind, part.text, part.call_id, part.name, opaque


def split(wire: Format, request: Json) -> tuple[Frame, list[bytes]]:
    """A request body as a scorer takes it."""
    items = request.get(wire.history_key, [])
    lead = next((i for i, item in enumerate(items) if wire.read([item]).role != "instruction"), len(items))
    raws = [encode(item) for item in items]
    params = {key: value for key, value in request.items() if key != wire.history_key}
    return Frame.of(wire, params, raws[:lead]), raws[lead:]


def _is_paired(pieces: Sequence[Piece]) -> bool:
    waiting: list[str] = []
    for piece in pieces:
        if piece.role == "result":
            for answer in piece.answers:
                if answer in waiting:
                    waiting.remove(answer)
                elif not any(answer in earlier.calls and not earlier.asks_client for earlier in pieces):
                    return False
        elif piece.asks_client:
            waiting += [call for call in piece.calls if call not in piece.answers]
        elif waiting and piece.role == "user":
            return False
        elif piece.answers:
            waiting = [call for call in waiting if call not in piece.answers]
    return not waiting

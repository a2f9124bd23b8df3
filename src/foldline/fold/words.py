"""The user's words in the checkpoint, copied by code.

Each message offers excerpts of falling rank. They are taken in that order while the budget lasts, so
bulk gives way before any sentence that states a rule, a correction or a refusal.
"""

import re
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum

from msgspec import Struct

from foldline import tokens
from foldline.fold.speech import spoken_parts
from foldline.log.history import History

_SHORT = 600
_LABEL_TOKENS = 6
_LATEST = 3
_RECENT = 500
_MOST_RULES = 24
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s+|(?<=[。！？；])")
_CLIENT_BLOCK = re.compile(r"<((?:ide_|bash-std|local-command-|system-)[\w-]*)>.*?(?:</\1>|\Z)", re.DOTALL)
_FIRM_RULE = re.compile(
    r"""\b(?:do\ not|don['’]?t|never|always|must(?:n['’]t)?|refuse|declin\w+|reject\w*|forbid\w*|under\ no
      |not\ (?:allowed|permitted|approve|agree|consent|authori[sz]e|want|ok)|won['’]t|will\ not|no\ longer
      |instead|actually|correction|i\ meant|i\ said|from\ now\ on|make\ sure|remember|off[- ]limits|rule)\b
      |^\W*(?:no|stop|wait|wrong|only|avoid|important)\b
      |不要|不能|不得|不许|不准|不可|不同意|不允许|不接受|不批准|禁止|严禁|切勿|请勿|绝不|决不|必须|务必|一定要|始终|永远
      |拒绝|更正|纠正|改成|改为|改用|而不是|不对|错了|只能|只用|记住|规则|别[再用动改删把]""",
    re.IGNORECASE | re.VERBOSE,
)
_SOFT_RULE = re.compile(
    r"\b(?:should|shouldn['’]?t|need|needs|only|please|prefer|want|keep|ensure|avoid|without|not|can['’]t)\b"
    r"|请|应该|需要|希望|注意|不",
    re.IGNORECASE,
)
_PERSONAL = re.compile(r"\b(?:I|[Ww]e|[Yy]ou|my|our|[Pp]lease)\b|^\W*(?:Do not|Don|Never|No[,.!])|[我你请]")
_PASTED = re.compile(r"[{}=<>|\t\[\]]|::|\d\d:\d\d|^\s*(?://|#|\*|at )")


class _Rank(IntEnum):
    RULE = 0
    LATEST = 1
    PASTED_RULE = 2
    SHORT = 3
    GIST = 4
    REPEAT = 5
    BULK = 6


class _Excerpt(Struct, frozen=True):
    rank: _Rank
    start: int
    end: int
    tokens: int


class _Said(Struct, frozen=True):
    number: int
    text: str
    excerpts: list[_Excerpt]
    """The last one is the whole message."""
    asked: str
    """What a brief reply was answering, so that an approval stays tied to its step."""
    rank: _Rank
    """Of its best excerpts."""
    gist: int
    """A hash of those."""


class Words:
    """Reads each message once, as the log grows."""

    def __init__(self) -> None:
        self._said: list[_Said] = []
        self._read = 0

    def catch_up(self, history: History, upto: int) -> None:
        for number in range(self._read + 1, upto + 1):
            if text := "\n".join(part.text for part in spoken_parts(history, number)):
                asked = _question_before(history, number) if len(text) < 40 else ""
                excerpts = _excerpts(text)
                rank = min(excerpt.rank for excerpt in excerpts)
                gist = hash(tuple(text[each.start : each.end] for each in excerpts if each.rank == rank))
                self._said.append(_Said(number, text, excerpts, asked, rank, gist))
        self._read = max(self._read, upto)

    def quote(
        self, history: History, upto: int, shown: Collection[int], budget: int, bulk: int, handles: bool
    ) -> str:
        """The messages up to `upto` that are not `shown`. Bulk stays while the total is under `bulk`."""
        self.catch_up(history, upto)
        folded = [said for said in self._said if said.number <= upto and said.number not in shown]
        first = history.opening if "first_request" not in history.pins else 0
        taken = _choose(_contenders(folded, first, budget), first, budget, bulk)
        quotes = [_render(said, taken[said.number], handles) for said in folded if said.number in taken]
        if missing := len(folded) - len(quotes):
            quotes.insert(0, f"[Not shown: {missing} more of the user's messages]")
        return "\n".join(quotes)


def _contenders(folded: Sequence[_Said], first: int, budget: int) -> list[_Said]:
    """Leaves out messages that newer ones of their rank would crowd out, so that a fold's time is bounded."""
    places = dict.fromkeys(_Rank, budget // _LABEL_TOKENS)
    seen: set[int] = set()
    kept: list[_Said] = []
    for said in reversed(folded):
        is_new = said.gist not in seen
        if said.number <= first or (is_new and places[said.rank] > 0) or len(kept) < _RECENT:
            kept.append(said)
            places[said.rank] -= is_new
            seen.add(said.gist)
    return kept[::-1]


def _choose(folded: Sequence[_Said], first: int, budget: int, bulk: int) -> dict[int, list[_Excerpt]]:
    offers = []
    seen: set[str] = set()
    for age, said in enumerate(reversed(folded)):
        pinned = said.number <= first
        for excerpt in said.excerpts:
            rank, text = excerpt.rank, said.text[excerpt.start : excerpt.end]
            whole = excerpt is said.excerpts[-1]
            if pinned and whole and excerpt.tokens <= budget // 2:
                rank = _Rank.LATEST if excerpt.tokens <= budget // 8 else _Rank.GIST
            elif text in seen and not pinned:
                rank = max(rank, _Rank.REPEAT)
            elif age < _LATEST and (rank == _Rank.SHORT or (rank == _Rank.GIST and excerpt.start == 0)):
                rank = _Rank.LATEST
            offers.append((rank, not pinned, age, said, excerpt))
        seen.update(said.text[excerpt.start : excerpt.end] for excerpt in said.excerpts)
    taken: dict[int, list[_Excerpt]] = {}
    spent = 0
    for rank, _, _, said, excerpt in sorted(offers, key=lambda offer: offer[:3]):
        earlier = taken.get(said.number, [])
        if any(old.start <= excerpt.start and excerpt.end <= old.end for old in earlier):
            continue
        kept = [old for old in earlier if not (excerpt.start <= old.start and old.end <= excerpt.end)]
        cost = _cost(said, [*kept, excerpt]) - _cost(said, earlier)
        limit = budget if rank < _Rank.GIST else (budget + bulk) // 2 if rank == _Rank.GIST else bulk
        if spent + cost <= limit:
            taken[said.number] = [*kept, excerpt]
            spent += cost
    return taken


def _cost(said: _Said, excerpts: Sequence[_Excerpt]) -> int:
    if not excerpts:
        return 0
    gaps = 0 if said.excerpts[-1] in excerpts else 3 * (len(excerpts) + 1)
    return _LABEL_TOKENS + len(said.asked) // 3 + gaps + sum(excerpt.tokens for excerpt in excerpts)


def _excerpts(text: str) -> list[_Excerpt]:
    short = len(text) <= _SHORT
    # Editor selections and command output are not the user's sentences.
    own = _CLIENT_BLOCK.sub(lambda match: "\n" * len(match[0]), text)
    sentences = _sentences(own)
    spans: list[tuple[_Rank, int, int]] = []
    for start, end in _distinct(own, sentences, _FIRM_RULE.search):
        sentence = own[start:end]
        pasted = not short and bool(_PASTED.search(sentence)) and not _PERSONAL.search(sentence)
        spans.append((_Rank.GIST if pasted else _Rank.RULE if short else _Rank.PASTED_RULE, start, end))
        if not short and not pasted and _PERSONAL.search(sentence):
            spans[-1] = (_Rank.RULE, start, end)
    spans = sorted(spans)[:_MOST_RULES]
    if not short and sentences:
        opening = [span for span in sentences if span[1] - sentences[0][0] <= 400] or sentences[:1]
        closing = [span for span in sentences if sentences[-1][1] - span[0] <= 200] or sentences[-1:]
        spans += [(_Rank.GIST, opening[0][0], opening[-1][1]), (_Rank.GIST, closing[0][0], closing[-1][1])]
        soft = _distinct(own, sentences, lambda s: _SOFT_RULE.search(s) and not _PASTED.search(s))
        spans += [(_Rank.GIST, start, end) for start, end in soft[:8]]
    spans.append((_Rank.SHORT if short else _Rank.BULK, 0, len(text)))
    counts = tokens.count_each([text[start:end] for _, start, end in spans])
    return [_Excerpt(*span, count) for span, count in zip(spans, counts, strict=True)]


def _sentences(text: str) -> list[tuple[int, int]]:
    spans, start = [], 0
    for end, following in [*(match.span() for match in _SENTENCE_END.finditer(text)), (len(text), 0)]:
        if end - start > _SHORT:
            # In a run with no sentence ends, take what surrounds each rule, and its opening.
            spans.append((start, start + 200))
            rules = (start + match.start() for match in _FIRM_RULE.finditer(text[start:end]))
            spans += [(max(start, at - 120), min(end, at + 240)) for at in rules]
        elif text[start:end].strip():
            spans.append((start, end))
        start = following
    return spans


def _distinct(
    text: str, sentences: Sequence[tuple[int, int]], wanted: Callable[[str], object]
) -> list[tuple[int, int]]:
    """Lines that a log repeats with other numbers count as one, and the rarest come first."""
    shapes: dict[str, list[tuple[int, int]]] = {}
    for start, end in sentences:
        if wanted(sentence := text[start:end]):
            shapes.setdefault(re.sub(r"\d+", "", sentence), []).append((start, end))
    return [
        span
        for spans in sorted(shapes.values(), key=len)
        for span in (spans if len(spans) < 4 else spans[:1])
    ]


def _question_before(history: History, number: int) -> str:
    if number < 2 or history.original(number - 1).role != "assistant":
        return ""
    text = history.original(number - 1).read(history.wire).text.strip()[-400:]
    spans = _sentences(text)
    questions = [span for span in spans if text[span[1] - 1] in "?？"] or spans
    return " ".join(text[slice(*questions[-1])].replace('"', "'").split())[:120] if spans else ""


def _render(said: _Said, excerpts: Sequence[_Excerpt], handles: bool) -> str:
    label = f"m{said.number}" if handles else "user"
    pieces = [f'[{label}, after the assistant said "{said.asked}"] ' if said.asked else f"[{label}] "]
    position = 0
    for excerpt in sorted(excerpts, key=lambda excerpt: excerpt.start):
        between = said.text[position : excerpt.start]
        pieces.append(" […] " if between.strip() else between[:2])
        pieces.append(said.text[max(position, excerpt.start) : excerpt.end])
        position = max(position, excerpt.end)
    return "".join(pieces) + (" […]" if said.text[position:].strip() else "")

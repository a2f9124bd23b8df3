"""Search over one branch of one session. An index holds only what was added to it, which is what isolates it.

A search ranks passages by their words and, with an embedder, their meaning. The answer is empty unless some
passage matches well in itself: being the best of a poor lot is not enough.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from foldline import tokens
from foldline.recall.hits import Hit, keep_relevant, refers_back, relevance_prompt, render
from foldline.recall.lexical import LexicalIndex, Match
from foldline.recall.pages import fitting
from foldline.recall.passages import Document, Passage, cut
from foldline.recall.semantic import Embedder, VectorCache
from foldline.recall.terms import FILLER_WEIGHT, query_terms

__all__ = ["Hit", "Index", "keep_relevant", "refers_back", "relevance_prompt", "render"]

_LONGEST_QUERY = 2000
_MOST_TRIED = 40

# The relevance check (see `Match` for the first two): any one of these is enough.
_ENOUGH_SHARE = 0.45
_ENOUGH_EVIDENCE = 1.1
_ENOUGH_SIMILARITY = 0.4
# Once it is passed, what scores below this share of the best is dropped.
_CUTOFF = 0.2

# Ranking, with the best match by words scoring 1.
_MEANING = 0.4
_VERBATIM = 1.0
_USER = 1.5
_RECENT = 0.3


class Index:
    """Any thread may use an index, but only one at a time. No call embeds more than a few passages."""

    def __init__(self, embedder: Embedder | None = None, vectors: VectorCache | None = None) -> None:
        self._passages: list[Passage] = []
        self._seen: set[int] = set()
        self._lexical = LexicalIndex()
        self._vectors = None
        if embedder is not None:
            from foldline.recall.vectors import VectorIndex

            self._vectors = VectorIndex(self._passages, embedder, vectors)

    def add(self, documents: Iterable[Document]) -> None:
        """Takes documents in the order of history. A repeated passage is kept where it first appeared."""
        for document in documents:
            for passage in cut(document):
                text = passage.text
                if hash(text) not in self._seen and not text.isspace():
                    self._seen.add(hash(text))
                    self._passages.append(passage)
                    self._lexical.add(text)
        self.embed_more()

    def embed_more(self) -> bool:
        """Embeds a few passages, and says whether any still wait. Those are found by their words."""
        return self._vectors is not None and self._vectors.advance()

    def search(self, query: str, budget: int = 1500, before_step: int | None = None) -> list[Hit]:
        """The best passages, best first, that render within `budget` tokens."""
        query = query.strip()
        if len(query) > _LONGEST_QUERY:
            # A question stands before or after whatever was pasted with it.
            query = f"{query[: _LONGEST_QUERY // 2]} {query[-_LONGEST_QUERY // 2 :]}"
        limit = len(self._passages)
        if before_step is not None:
            limit = bisect_left(self._passages, before_step, key=lambda passage: passage.document.step)
        weights = query_terms(query)
        has_subject = any(weight > FILLER_WEIGHT for weight in weights.values())
        matches = self._lexical.match(weights, limit)
        similarities: dict[int, float] = {}
        if self._vectors is not None and has_subject:
            self.embed_more()
            similarities = self._vectors.similarities(query, limit, list(matches), _MOST_TRIED)
        similar = {number for number, value in similarities.items() if value >= _ENOUGH_SIMILARITY}
        on_record = similar or any(map(_is_relevant, matches.values()))
        ranked = self._ranked(query, matches, similarities, limit) if on_record else []
        if not weights or _is_fragment(query):
            # Words may miss it: a symbol, the middle of an id, or a name such as `time.After`.
            shown = any(query in self._passages[number].text for number in ranked[:3])
            ranked = ranked if shown else list(dict.fromkeys(self._containing(query, limit) + ranked))
        strong = similar | {number for number, match in matches.items() if has_subject and _is_strong(match)}
        return _within(budget, [self._hit(number, number in strong) for number in ranked], weights)

    def _ranked(
        self, query: str, matches: dict[int, Match], similarities: dict[int, float], limit: int
    ) -> list[int]:
        best = max((match.score for match in matches.values()), default=1.0)
        scores = {number: match.score / best for number, match in matches.items()}
        if (nearest := max(similarities.values(), default=0.0)) > 0:
            # A passage without a vector keeps its score by words, so a backlog hides nothing.
            for number, value in similarities.items():
                scores[number] = (1 - _MEANING) * scores.get(number, 0) + _MEANING * max(
                    value / nearest, 0
                ) ** 2
        phrase = query.strip("\"'`").casefold()
        for number in matches:
            if phrase in self._passages[number].text.casefold():
                scores[number] += _VERBATIM
        for number in scores:
            by_user = self._passages[number].document.source == "user"
            scores[number] *= (_USER if by_user else 1) * (1 + _RECENT * number / limit)
        ranked = sorted(scores, key=lambda number: (-scores[number], -number))[:_MOST_TRIED]
        first = ranked[0]
        # A question or a call brings its answer, which may share no word with it.
        answer = [first + 1] if first + 1 < limit and _is_answered(*self._passages[first : first + 2]) else []
        kept = [number for number in ranked if scores[number] >= _CUTOFF * scores[first]]
        return list(dict.fromkeys([first, *answer, *kept]))

    def _containing(self, query: str, limit: int) -> list[int]:
        """The newest passages that hold `query` as it is written, found by reading them all."""
        found = (number for number in reversed(range(limit)) if query in self._passages[number].text)
        return list(islice(found, _MOST_TRIED)) if query else []

    def _hit(self, number: int, strong: bool) -> Hit:
        passage = self._passages[number]
        of = passage.document
        return Hit(of.handle, of.source, of.time, of.step, passage.offset, passage.line, passage.text, strong)


def _is_relevant(match: Match) -> bool:
    return match.share >= _ENOUGH_SHARE or match.evidence >= _ENOUGH_EVIDENCE


def _is_strong(match: Match) -> bool:
    # Asking for less here would add history to a message that only shares an everyday word or two with it.
    return match.evidence >= (0.4 if match.share >= _ENOUGH_SHARE else 1.5)


def _is_answered(passage: Passage, following: Passage) -> bool:
    asker, answerer = passage.document, following.document
    if following.offset or answerer.step > asker.step + 1 or answerer.source == asker.source:
        return False
    return answerer.source == asker.source.replace("call", "result", 1) or passage.text.endswith(("?", "？"))


def _is_fragment(query: str) -> bool:
    return len(query) >= (8 if query.isalnum() else 4) and " " not in query and not query.isalpha()


def _within(budget: int, ranked: list[Hit], weights: dict[str, float]) -> list[Hit]:
    hits: list[Hit] = []
    for hit in ranked:
        if not hits and _cost(hit) > budget:
            hit = _shortened(hit, budget, weights)
        if hit.text and (cost := _cost(hit)) <= budget:
            budget -= cost
            hits.append(hit)
    return hits


def _cost(hit: Hit) -> int:
    return tokens.count(render([hit])) + 1


def _shortened(hit: Hit, budget: int, weights: dict[str, float]) -> Hit:
    """As much as fits, from the line that matches best."""
    lines = hit.text.split("\n")
    worth = [sum(weights.get(term, 0) for term in query_terms(line)) for line in lines]
    skipped = worth.index(max(worth))
    rest = "\n".join(lines[skipped:])
    hit = replace(hit, offset=hit.offset + len(hit.text) - len(rest), line=hit.line + skipped, text="")
    return replace(hit, text=rest[: fitting(rest, budget - _cost(hit) - 2)])

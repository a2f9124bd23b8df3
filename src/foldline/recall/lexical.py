"""An inverted index in memory, ranked by BM25.

Postings are kept per word as written, so indexing a passage is one split and one append per word, and only a
word never seen before is stemmed and taken apart.
"""

import heapq
import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from foldline.recall.terms import FILLER_WEIGHT, terms, words

_SATURATION = 1.5
_LENGTH_WEIGHT = 0.8
# Rare terms are read first, and reading stops here, so a search costs about the same in any history.
_MOST_POSTINGS = 30_000
_CANDIDATES = 200


@dataclass(frozen=True, slots=True)
class Match:
    score: float
    share: float
    """How much of the query the passage holds, from 0 to 1, rare terms counting for more."""
    evidence: float
    """The same amount in absolute terms: 1 is a term that occurs nowhere else."""


class LexicalIndex:
    """Passages are numbered in the order they are added."""

    def __init__(self) -> None:
        self._by_word: dict[str, array[int]] = {}
        self._by_term: dict[str, list[array[int]]] = {}
        self._lengths = array("I")
        self._total_length = 0

    def add(self, text: str) -> None:
        number, by_word = len(self._lengths), self._by_word
        found = words(text)
        for word in found:
            try:
                by_word[word].append(number)
            except KeyError:
                by_word[word] = postings = array("I", (number,))
                for term in terms(word):
                    self._by_term.setdefault(term, []).append(postings)
        self._lengths.append(len(found))
        self._total_length += len(found)

    def match(self, weights: Mapping[str, float], limit: int) -> dict[int, Match]:
        """The best passages among the first `limit`."""
        sizes = {term: sum(map(len, self._by_term.get(term, ()))) for term in weights}
        lengths = self._lengths
        fixed = _SATURATION * (1 - _LENGTH_WEIGHT)
        per_word = _SATURATION * _LENGTH_WEIGHT * len(lengths) / max(self._total_length, 1)
        scores: dict[int, float] = {}
        held: list[tuple[float, Counter[int]]] = []
        whole, allowance = 0.0, _MOST_POSTINGS
        for term in sorted(weights, key=sizes.__getitem__):
            if scores and sizes[term] > allowance:
                break
            allowance -= sizes[term]
            counts: Counter[int] = Counter()
            for postings in self._by_term.get(term, ()):
                counts.update(postings[: bisect_left(postings, limit)])
            if not counts and weights[term] <= FILLER_WEIGHT:
                continue  # Its absence says nothing about whether the subject came up.
            weight = weights[term] * _rarity(len(counts), limit)
            whole += weight
            held.append((weight, counts))
            for number, count in counts.items():
                gain = weight * count / (count + fixed + per_word * lengths[number])
                scores[number] = scores.get(number, 0.0) + gain
        matches = {}
        for number in heapq.nlargest(_CANDIDATES, scores, key=scores.__getitem__):
            evidence = sum(weight for weight, counts in held if number in counts)
            matches[number] = Match(scores[number], evidence / whole, evidence)
        return matches


def _rarity(passages: int, total: int) -> float:
    # The padding keeps a history of three messages from making every word look common.
    total += 20
    return math.log(1 + total / max(passages, 1)) / math.log(1 + total)

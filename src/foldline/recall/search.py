"""Search over one branch of one session. An index holds only what was added to it, which is what isolates it."""

from bisect import bisect_left
from collections.abc import Iterable

from foldline import tokens
from foldline.recall.hits import Hit, keep_relevant, refers_back, relevance_prompt, render
from foldline.recall.lexical import LexicalIndex
from foldline.recall.passages import Document, Passage, cut
from foldline.recall.semantic import Embedder, VectorCache

__all__ = ["Hit", "Index", "keep_relevant", "refers_back", "relevance_prompt", "render"]


class Index:
    """Any thread may use an index, but only one at a time."""

    def __init__(self, embedder: Embedder | None = None, vectors: VectorCache | None = None) -> None:
        self._passages: list[Passage] = []
        self._seen: set[int] = set()
        self._lexical = LexicalIndex()

    def add(self, documents: Iterable[Document]) -> None:
        for document in documents:
            for passage in cut(document):
                text = passage.text
                if hash(text) not in self._seen:
                    self._seen.add(hash(text))
                    self._passages.append(passage)
                    self._lexical.add(text)

    def embed_more(self) -> bool:
        """Embeds a few more passages, and says whether any are left."""
        return False

    def search(self, query: str, budget: int = 1500, before_step: int | None = None) -> list[Hit]:
        limit = len(self._passages)
        if before_step is not None:
            limit = bisect_left(self._passages, before_step, key=lambda passage: passage.document.step)
        matches = self._lexical.match(query[:2000], limit)
        hits = []
        for number, match in list(matches.items())[:40]:
            passage = self._passages[number]
            d = passage.document
            strong = match.evidence > 1.2
            hit = Hit(d.handle, d.source, d.time, d.step, passage.offset, passage.line, passage.text, strong)
            cost = tokens.count(render([hit])) + 1
            if cost <= budget and (match.share > 0.4 or match.evidence > 2):
                budget -= cost
                hits.append(hit)
        return hits

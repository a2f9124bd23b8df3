"""The passages' vectors, and those still to be embedded. Importing this needs numpy."""

import hashlib
import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foldline.errors import StoreError
from foldline.recall.passages import Passage
from foldline.recall.semantic import Embedder, VectorCache

_BATCH = 16
_LOOKUP = 500
_log = logging.getLogger("foldline")


class VectorIndex:
    """Follows a list of passages that its owner appends to."""

    def __init__(self, passages: Sequence[Passage], embedder: Embedder, cache: VectorCache | None) -> None:
        self._passages = passages
        self._embedder = embedder
        self._cache = cache
        self._looked_up = 0
        self._backlog: list[int] = []
        # A row stays NaN until its passage is embedded, and for good if the model cannot read it.
        self._rows: NDArray[np.float32] = np.empty((0, 0), np.float32)

    def advance(self) -> bool:
        """Loads every cached vector, embeds the newest few of the rest, and says whether more are waiting."""
        while self._looked_up < len(self._passages):
            self._load(range(self._looked_up, min(self._looked_up + _LOOKUP, len(self._passages))))
        made = {}
        for _ in range(min(_BATCH, len(self._backlog))):
            number = self._backlog.pop()
            made[self._key(number)] = vector = self._embedder.embed(self._passages[number].text)
            self._set(number, vector)
        if made and self._cache is not None:
            try:
                self._cache.put(self._embedder.name, made)
            except StoreError as error:
                _log.warning("vectors could not be saved and will be computed again: %s", error)
        return bool(self._backlog)

    def similarities(self, query: str, limit: int, numbers: Sequence[int], best: int) -> dict[int, float]:
        """For `numbers` and the `best` nearest of the first `limit`: 0 is unrelated, 1 the same meaning.

        Passages without a vector are left out.
        """
        rows = self._rows[:limit]
        vector = self._embedder.embed(query) if len(rows) else b""
        if not vector:
            return {}
        floor = self._embedder.floor
        values = (rows @ np.frombuffer(vector, np.float32) - floor) / (1 - floor)
        nearest = np.argpartition(-values, min(best, len(rows) - 1))[:best].tolist()
        found = {number: float(values[number]) for number in (*numbers, *nearest) if number < len(rows)}
        return {number: value for number, value in found.items() if not np.isnan(value)}

    def _load(self, numbers: range) -> None:
        keys = [self._key(number) for number in numbers]
        try:
            cached = {} if self._cache is None else self._cache.get(self._embedder.name, keys)
        except StoreError as error:
            _log.warning("saved vectors could not be read and will be computed again: %s", error)
            cached = {}
        for number, key in zip(numbers, keys, strict=True):
            if key in cached:
                self._set(number, cached[key])
            else:
                self._backlog.append(number)
        self._looked_up = numbers.stop

    def _set(self, number: int, vector: bytes) -> None:
        if not vector:
            return
        row = np.frombuffer(vector, np.float32)
        if number >= len(self._rows):
            grown = np.full((len(self._passages) * 5 // 4, len(row)), np.nan, np.float32)
            if len(self._rows):
                grown[: len(self._rows)] = self._rows
            self._rows = grown
        self._rows[number] = row

    def _key(self, number: int) -> bytes:
        text = self._passages[number].text
        return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()

"""Answers foldline_search and foldline_read from one session's log."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from foldline.codec import Json
from foldline.engine.journal import Journal
from foldline.errors import SettingsError, StoreError, SummaryError
from foldline.flow import Flow, spawn, work
from foldline.fold.summary import Ask, lone_request
from foldline.log.sections import sections_at, sections_of
from foldline.recall.pages import read_page
from foldline.recall.passages import Document
from foldline.recall.search import Hit, Index, keep_relevant, relevance_prompt, render
from foldline.recall.semantic import DEFAULT_MODEL, Embedder, load_embedder
from foldline.recall.tools import READ, SEARCH, Read, Search, parse
from foldline.settings import Settings
from foldline.wire.format import Answer
from foldline.wire.frame import Frame

logger = logging.getLogger("foldline")

SEARCH_TOKENS = 1500
PAGE_TOKENS = 2000


def embedder_for(settings: Settings) -> Embedder | None:
    return load_embedder(settings.embedding_model or DEFAULT_MODEL) if settings.semantic else None


class _StoredVectors:
    """A store that fails only costs the time to embed again."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, model: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with suppress(StoreError):
            if store := self._journal.store:
                return store.vectors(self._journal.row.id, model, keys)
        return {}

    def put(self, model: str, vectors: Mapping[bytes, bytes]) -> None:
        with suppress(StoreError):
            if store := self._journal.store:
                store.put_vectors(self._journal.row.id, model, vectors)


class Searcher:
    """One session's index. It is built at the first search, and catches up before each later one."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self.embedding = False
        self._journal = journal
        self._index = Index(embedder_for(settings), _StoredVectors(journal))
        self._steps: list[int] = []
        self._lock = threading.Lock()

    def search(self, query: str, budget: int, length: int, before: int | None = None) -> list[Hit]:
        """Among the first `length` messages, or the steps before that of message `before`."""
        with self._lock:
            self._index.add(self._documents(length))
            hits = self._index.search(query, budget, self._steps[before - 1] if before else None)
        return [hit for hit in hits if int(hit.handle[1:].partition(".")[0]) <= length]

    def embed_more(self) -> bool:
        with self._lock:
            self._index.add(self._documents(len(self._journal.history.messages)))
            return self._index.embed_more()

    def _documents(self, length: int) -> Iterator[Document]:
        history = self._journal.history
        for number in range(len(self._steps) + 1, length + 1):
            role, previous = history.original(number).role, history.original(max(number - 1, 1)).role
            opens_step = number == 1 or not (role == "result" or role == previous == "assistant")
            self._steps.append((self._steps[-1] if self._steps else 0) + opens_step)
            for section in sections_of(history, number):
                # What recall returned is in the index already, under its true source.
                if section.part.text and not section.tool.endswith((READ, SEARCH)):
                    time = history.messages[number - 1].time
                    yield Document(section.handle, section.source, time, self._steps[-1], section.text)


class Recaller:
    def __init__(self, journal: Journal, settings: Settings, length: int | None = None) -> None:
        """Nothing after the first `length` messages is reached: those are what the request presented."""
        self._journal = journal
        self._settings = settings
        self._length = len(journal.history.messages) if length is None else length

    def search(self, query: str, budget: int = SEARCH_TOKENS, before: int | None = None) -> list[Hit]:
        return self._searcher().search(query, budget, self._length, before)

    def read(self, call: Read, budget: int = PAGE_TOKENS) -> tuple[str, Json | None]:
        """A page of text, and the attachment if that is what the handle names."""
        sections = sections_at(self._journal.history, call.handle, self._length)
        if not sections:
            known = f"Handles run from m1 to m{self._length}, as in m1 or m1.2"
            return f"[There is no {call.handle[:40]}. {known}; {SEARCH} finds the right one.]", None
        if len(sections) == 1 and sections[0].part.kind == "media":
            return f"[{call.handle} is this attachment.]", sections[0].part.holder
        text = sections[0].text
        if len(sections) > 1:
            text = "\n".join(f"[{s.handle} {s.source}]\n{s.text or '(no text)'}" for s in sections)
        page = read_page(
            call.handle, text, offset=call.offset, lines=call.lines, pattern=call.pattern, budget=budget
        )
        return page, None

    def answer(
        self, name: str, arguments: str | Json, call_id: str, budget: int, frame: Frame, ask: Ask | None
    ) -> Flow[Answer]:
        call = parse(name, arguments)
        if isinstance(call, str):
            return Answer(call_id, call)
        if isinstance(call, Search):
            hits = yield from work(lambda: self.search(call.query, min(budget, SEARCH_TOKENS)))
            if hits and ask and self._settings.recall_check:
                hits = yield from self._checked(call.query, hits, frame, ask)
            return Answer(call_id, render(hits))
        return Answer(call_id, *(yield from work(lambda: self.read(call, min(budget, PAGE_TOKENS)))))

    def embed_in_background(self) -> Flow[None]:
        if self._settings.semantic and not (self._journal.searcher and self._journal.searcher.embedding):
            yield from spawn(self._embed())

    def _embed(self) -> Flow[None]:
        try:
            searcher = yield from work(self._searcher)
        except SettingsError as error:
            logger.error("%s", error)
            return
        searcher.embedding = True
        try:
            while (yield from work(searcher.embed_more)):
                pass
        finally:
            searcher.embedding = False

    def _checked(self, query: str, hits: list[Hit], frame: Frame, ask: Ask) -> Flow[list[Hit]]:
        prompt = relevance_prompt(query, hits)
        try:
            reply = yield from ask(lone_request(frame, self._settings.summary_model, prompt, 100, 8000))
        except SummaryError as error:
            logger.warning("the relevance check failed, so every passage stays: %s", error)
            return hits
        return keep_relevant(hits, frame.wire.text_of(reply))

    def _searcher(self) -> Searcher:
        with self._journal.lock:
            if self._journal.searcher is None:
                self._journal.searcher = Searcher(self._journal, self._settings)
            return self._journal.searcher

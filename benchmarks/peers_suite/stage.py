"""The provider that every contender calls. It gives the recorded replies and scores what it is sent."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct

from foldline import tokens
from foldline.evaluate.needs import Call
from foldline.evaluate.scorer import Score, Scorer, split
from foldline.models import Model
from foldline.testing import Provider, Reply, Request, scripted_summary
from foldline.testing.provider import Answer
from peers_suite.recording import CHAT, Recording


class Outcome(Struct):
    score: Score
    rejected: int = 0
    """Requests that the provider turned down, whether or not the contender then recovered."""


class Stage(Provider):
    def __init__(self, window: int, summary_opening: str | None) -> None:
        """A peer's summary request is known by the words that its prompt opens with."""
        super().__init__(window, self._answer, self._summarise, record=False)
        self._summary_opening = summary_opening
        self._scoring = threading.Lock()
        self._expected: deque[Call] = deque()

    def begin(self, recording: Recording) -> None:
        self._recording = recording
        self._scorer = Scorer(CHAT, recording.needs, self.window, Model(), Model())
        self._rejected = 0

    @contextmanager
    def expecting(self, calls: Iterable[Call]) -> Iterator[None]:
        """Calls that have not been answered by the end of the block have failed."""
        self._expected = deque(calls)
        yield
        with self._scoring:
            while self._expected:
                self._scorer.refused(self._expected.popleft())

    def outcome(self) -> Outcome:
        return Outcome(self._scorer.score, self._rejected)

    def respond(self, path: str, raw: bytes, headers: Mapping[str, str]) -> Answer:
        answer = super().respond(path, raw, headers)
        self._rejected += answer.status != 200
        return answer

    def _answer(self, request: Request) -> Reply:
        texts = [block.text for turn in request.turns for block in turn.of("text")]
        if (opening := self._summary_opening) and any(t.startswith(opening) for t in texts[:1] + texts[-1:]):
            return self._summarise(request)
        with self._scoring:
            if not self._expected:
                # The user interrupted here. A loop must be stopped by a reply, which is not charged.
                return Reply("Done.")
            call = self._expected.popleft()
            self._scorer.call(call, *split(CHAT, request.body))
        return self._recording.reply(call)

    def _summarise(self, request: Request) -> Reply:
        instruction = request.last_user_text.rpartition("</foldline-record>")[2] if request.is_summary else ""
        text = scripted_summary(instruction)
        with self._scoring:
            self._scorer.summary(*split(CHAT, request.body), tokens.count(text))
        return Reply(text)

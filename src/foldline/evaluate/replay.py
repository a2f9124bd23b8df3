"""Plays a recorded session call by call through the engine, offline unless an endpoint is named."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.engine.conversation import Caller, Conversation
from foldline.engine.journal import Journal
from foldline.errors import DoesNotFitError, InputError
from foldline.evaluate.needs import Call, needs_of
from foldline.evaluate.scorer import Score, Scorer, split
from foldline.flow import Flow, call, run
from foldline.log.events import Event, Message
from foldline.log.piece import client_piece
from foldline.log.requests import with_recall_tools
from foldline.models import Model, model_named
from foldline.settings import Settings
from foldline.testing.summaries import scripted_summary
from foldline.transcripts import Transcript
from foldline.wire import format_named
from foldline.wire.format import Reply, Usage
from foldline.wire.marks import take_marks

if TYPE_CHECKING:
    from foldline.evaluate.endpoint import Endpoint


class Run(Struct, frozen=True):
    score: Score
    events: list[Event]
    """The log that the run wrote. Its usage is the scorer's, since no provider was called."""


class Replay:
    """One transcript, read once and played under any number of settings."""

    def __init__(self, transcript: Transcript, endpoint: "Endpoint | None" = None) -> None:
        self.transcript = transcript
        self.wire = format_named(transcript.format)
        self.needs = needs_of(transcript)
        if not self.needs.calls:
            raise InputError(f"{transcript.name}: there is no model call to replay")
        items: list[Json] = decode(encode(transcript.messages))
        take_marks(items)
        self.frame, self._raws = split(self.wire, transcript.params | {self.wire.history_key: items})
        self._items = items[len(self.frame.lead) :]
        self._endpoint = endpoint
        self._last_scorer: Scorer | None = None
        self._summarising = 0.0
        tokens.count(transcript.name)  # Loads the vocabulary, so that no strategy is timed for it.

    def window(self, settings: Settings) -> int:
        return settings.for_model(self.frame.model).window or model_named(self.frame.model).window

    def scorer(self, settings: Settings) -> Scorer:
        """Cache prices in `settings` replace both the standard weights and the model's."""
        given = {n: p for n in ("cache_read", "cache_write") if (p := getattr(settings, n)) is not None}
        money = structs.replace(model_named(self.frame.model), **given)
        scorer = Scorer(
            self.wire, self.needs, self.window(settings), structs.replace(Model(), **given), money
        )
        if self._last_scorer:
            scorer.share_readings(self._last_scorer)
        self._last_scorer = scorer
        return scorer

    def uncompacted(self, settings: Settings, progress: Callable[[], object] = lambda: None) -> Run:
        scorer = self.scorer(settings.for_model(self.frame.model))
        for recorded in self.needs.calls:
            scorer.call(recorded, self.frame, self._raws[: recorded.start - len(self.frame.lead)])
            progress()
        return Run(scorer.score, [])

    def play(self, settings: Settings, progress: Callable[[], object] = lambda: None) -> Run:
        settings = settings.for_model(self.frame.model)
        scorer = self.scorer(settings)
        journal = Journal.create(None, self.wire.name, self.transcript.name)
        conversation = Conversation(journal, settings, self._caller(settings, scorer))
        for recorded in self.needs.calls:
            run(self._call(recorded, conversation, scorer))
            progress()
        self._append(journal, settings, len(self.transcript.messages))
        return Run(scorer.score, journal.history.events)

    def _caller(self, settings: Settings, scorer: Scorer) -> Caller:
        # Logs often leave out the tool definitions, but a session with calls had them.
        has_tools = self.frame.has_tools or any(self.wire.read([item]).client_calls for item in self._items)
        recall = settings.recall and settings.strategy == "hybrid"
        return Caller(
            frame=self.frame,
            ask=lambda body: call(lambda: self._summarise(decode(body), scorer)),
            handles=recall and has_tools,
            adds_tools=recall and has_tools,
            adds_passages=recall and not has_tools,
        )

    def _call(self, recorded: Call, conversation: Conversation, scorer: Scorer) -> Flow[None]:
        journal, lead = conversation.journal, len(self.frame.lead)
        started, summarising = time.perf_counter(), self._summarising
        self._append(journal, conversation.settings, recorded.start)
        try:
            outgoing = yield from conversation.prepare()
        except DoesNotFitError:
            scorer.refused(recorded)
            return
        waited = self._summarising - summarising
        scorer.score.seconds += time.perf_counter() - started - waited
        scorer.score.waited += waited
        frame = with_recall_tools(self.frame) if outgoing.call.recall else self.frame
        usage = scorer.call(recorded, frame, (entry.piece.raw for entry in outgoing.entries))
        reply = Reply(self._items[recorded.start - lead : recorded.end - lead], usage, cut_off=False)
        yield from conversation.answered(outgoing, reply, reply, Usage())
        # A real tool call leaves the background summary time to land before the next request.
        if journal.job:
            yield from journal.job.wait()

    def _append(self, journal: Journal, settings: Settings, end: int) -> None:
        arrivals = range(len(journal.history.messages), end - len(self.frame.lead))
        pieces = (
            client_piece(self.wire, [self._items[i]], self._raws[i], settings.tool_output) for i in arrivals
        )
        journal.record(*map(Message, pieces))

    def _summarise(self, request: Json, scorer: Scorer) -> Reply:
        started = time.perf_counter()
        frame, messages = split(self.wire, request)
        try:
            if self._endpoint:
                reply = self._endpoint.ask(self.wire, request)
            else:
                instruction = self.wire.read(request[self.wire.history_key][-1:]).text
                text = scripted_summary(instruction.rpartition("</foldline-record>")[2])
                reply = Reply([self.wire.note(text, "assistant")], Usage(output=tokens.count(text)), False)
            return structs.replace(reply, usage=scorer.summary(frame, messages, reply.usage.output))
        finally:
            self._summarising += time.perf_counter() - started

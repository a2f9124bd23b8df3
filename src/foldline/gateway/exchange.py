"""One client request from its first trip to its last: overflow retries, recall rounds, one reply."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from foldline.codec import Json, encode
from foldline.engine.conversation import Conversation, Moved, Outgoing
from foldline.errors import DoesNotFitError, InputError
from foldline.flow import Flow, emit, work
from foldline.gateway.chains import Link
from foldline.gateway.faults import contained
from foldline.gateway.http import Head, Headers, Upstream, relayed
from foldline.gateway.recall import HIDDEN, RecallRounds
from foldline.gateway.rounds import Outcome, relay_for, trip
from foldline.log.events import Failure
from foldline.wire.format import Reply, Usage
from foldline.wire.overflow import classify, is_stale_reasoning
from foldline.wire.streams import merge

_MOST_RACES = 4
_MOST_TRIPS = 32


class Report(Struct):
    """One request, for logs and metrics. It holds no text and no credential."""

    format: str
    started: float = field(default_factory=time.perf_counter)
    session: str | None = None
    status: int = 0
    tokens: int = 0
    """The size of the view that was sent."""
    preparing: float = 0.0
    """Seconds until the first trip, any wait for a summary included."""
    retries: int = 0
    rounds: int = 0
    rewritten: bool = False


def refuse(status: int, body: bytes, report: Report) -> Flow[None]:
    report.status = status
    return emit(Head(status, [("content-type", "application/json")], body))


def pass_through(upstream: Upstream, report: Report, body: bytes | None = None) -> Flow[None]:
    response = yield from upstream.open(body)
    try:
        report.status = response.status
        yield from emit(Head(response.status, relayed(response.headers)))
        while chunk := (yield from response.read()):
            yield from emit(chunk)
    finally:
        yield from response.close()


class Exchange:
    conversation: Conversation
    _outgoing: Outgoing
    _first_answered: Outgoing

    def __init__(
        self,
        converse: Callable[[], Flow[Conversation]],
        upstream: Upstream,
        report: Report,
        link: Callable[[Link], None],
    ) -> None:
        self._converse = converse
        self._link = link
        self._upstream = upstream
        self._report = report
        self._rounds = RecallRounds()
        self._bodies: list[Json] = []
        self._replies: list[Reply] = []
        self._overflows = 0
        self._dropped_reasoning = False
        self._head_sent = False

    def prepare(self) -> Flow[None]:
        for races_left in reversed(range(_MOST_RACES)):
            self.conversation = yield from self._converse()
            try:
                self._outgoing = yield from self.conversation.prepare()
                break
            except Moved:
                if not races_left:
                    raise
        report = self._report
        report.session, report.preparing = (
            self.conversation.journal.row.id,
            time.perf_counter() - report.started,
        )
        report.rewritten = len(self.conversation.journal.history.carried) == 1 and self._outgoing.rewrites > 0

    def run(self) -> Flow[None]:
        caller = self.conversation.caller
        failures: tuple[type[Exception], ...] = (*self._upstream.errors, InputError)
        self._hidden = HIDDEN if caller.adds_tools else frozenset()
        self._stream = relay_for(caller.frame, self._hidden)
        try:
            for trips_left in reversed(range(_MOST_TRIPS + self.conversation.settings.recall_rounds)):
                outcome = yield from self._trip()
                again = contained(self._goes_on(outcome), False, "the client gets the reply as it stands")
                if not (yield from again) or not trips_left:
                    break
                if outcome.streamed:
                    self._stream.next_round()
            yield from self._finish(outcome)
        except failures as error:
            cause = f"the provider's reply broke off ({type(error).__name__})"
            yield from contained(self._record_failure(cause), None, "a failure goes unrecorded")
            if not self._head_sent:
                raise
            yield from emit(self._stream.fail(f"foldline: {cause}"))

    def _trip(self) -> Flow[Outcome]:
        outgoing, conversation = self._outgoing, self.conversation
        self._report.tokens = outgoing.call.tokens
        body = None if outgoing.unchanged else self._rounds.body(outgoing, conversation.journal.history)
        streams, limit = bool(outgoing.frame.get("stream")), conversation.settings.max_body_bytes
        return trip(self._upstream, body, self._stream, self._forward, streams=streams, limit=limit)

    def _goes_on(self, outcome: Outcome) -> Flow[bool]:
        if outcome.reply is None:
            return (yield from self._recovers(outcome))
        wire = self.conversation.caller.frame.wire
        try:
            reply = wire.reply(outcome.reply)
            wire.text_of(reply)
        except InputError:
            return False  # Not a reply that foldline can read, so the client gets it as it is.
        if not (outcome.streamed or self._replies) and (yield from self._outgrew_server(reply)):
            return True
        if not self._replies:
            self._first_answered = self._outgoing
        self._overflows = 0
        self._bodies.append(outcome.reply)
        self._replies.append(reply)
        if not self.conversation.caller.adds_tools:
            return False
        return (
            yield from self._rounds.take(self.conversation, self._outgoing, reply, shown=outcome.streamed)
        )

    def _outgrew_server(self, reply: Reply) -> Flow[bool]:
        """A reply to a request that the server cut in silence is not worth having."""
        conversation = self.conversation
        if self._overflows >= conversation.settings.overflow_retries:
            return False
        if not conversation.was_truncated(self._outgoing, reply):
            return False
        return (yield from self._retry(lambda now: now.after_truncation(self._outgoing, reply)))

    def _recovers(self, outcome: Outcome) -> Flow[bool]:
        if not outcome.raw:
            return False
        if overflow := classify(outcome.status, outcome.raw):
            spent = self._overflows >= self.conversation.settings.overflow_retries
            refused = self._rounds.as_sent(self._outgoing)
            return (yield from self._retry(lambda now: now.recover(refused, overflow, retry=not spent)))
        if (
            self._outgoing.unchanged
            or self._dropped_reasoning
            or not is_stale_reasoning(outcome.status, outcome.raw)
        ):
            return False
        self._dropped_reasoning = True
        self._rounds.drop_reasoning(self.conversation.caller.frame.wire)
        return (yield from self._retry(lambda now: now.drop_reasoning()))

    def _retry(self, smaller: Callable[[Conversation], Flow[Outgoing | None]]) -> Flow[bool]:
        try:
            try:
                outgoing = yield from smaller(self.conversation)
            except Moved:
                self.conversation = yield from self._converse()
                outgoing = yield from smaller(self.conversation)
        except (Moved, DoesNotFitError):
            return False
        if outgoing is None:
            return False
        # Lowering the output budget alone is not the retry that the cap counts.
        if outgoing.rewrites > self._outgoing.rewrites:
            self._overflows += 1
            if self.conversation.journal.history.binds_reasoning:
                self._rounds.drop_reasoning(outgoing.frame.wire)
        self._report.retries += 1
        self._outgoing = outgoing
        return True

    def _finish(self, outcome: Outcome) -> Flow[None]:
        self._report.rounds = self._rounds.count
        merged = self._merged(outcome)
        yield from contained(self._record(merged), None, "a reply goes unrecorded")
        shown = (
            outcome.raw if merged is None or merged is outcome.reply or outcome.streamed else encode(merged)
        )
        rest = self._stream.finish() if outcome.streamed else b""
        if merged is not None and self._rounds.count:
            self._leave_link(merged)
        if outcome.streamed:
            yield from self._forward(outcome.headers, rest, always=True)
        elif self._head_sent:
            said = shown[:2000].decode(errors="replace")
            yield from emit(self._stream.fail(f"foldline: the provider answered {outcome.status}: {said}"))
        else:
            self._report.status = outcome.status
            yield from emit(Head(outcome.status, self._headers(outcome.headers), shown))

    def _merged(self, outcome: Outcome) -> Json | None:
        """The one reply that the client gets, unless the last trip brought none."""
        if not self._bodies or self._bodies[-1] is not outcome.reply:
            return None
        frame = self.conversation.caller.frame
        *earlier, last = self._bodies
        if earlier and not outcome.streamed and frame.wire.wants_json(frame.get):
            earlier = [frame.wire.without_text(body) for body in earlier]
        return merge(frame.wire.name, [*earlier, last], self._hidden)

    def _record(self, merged: Json | None) -> Flow[None]:
        """Rounds that came to nothing were still paid for."""
        if self._replies:
            first, *later = self._replies
            spent = sum((reply.usage for reply in later), Usage())
            events = self._rounds.events(self.conversation, merged) if merged else []
            yield from self.conversation.answered(
                self._first_answered, first, self._replies[-1], spent, *events
            )

    def _record_failure(self, cause: str) -> Flow[None]:
        yield from self._record(None)
        yield from work(lambda: self.conversation.journal.record(Failure(cause)))

    def _leave_link(self, merged: Json) -> None:
        frame, stored_id = self.conversation.caller.frame, merged.get("id")
        if frame.wire.name == "responses" and frame.get("store") is not False and isinstance(stored_id, str):
            answers = [piece.raw for piece in self._rounds.pending]
            self._link(Link(self._stream.shown_id or stored_id, stored_id, answers))

    def _forward(self, headers: Headers, chunk: bytes, *, always: bool = False) -> Flow[None]:
        if not self._head_sent and (chunk or always):
            self._head_sent, self._report.status = True, 200
            yield from emit(Head(200, self._headers(headers)))
        if chunk:
            yield from emit(chunk)

    def _headers(self, headers: Headers) -> Headers:
        return [*relayed(headers), ("x-foldline-session-id", self.conversation.journal.row.id)]

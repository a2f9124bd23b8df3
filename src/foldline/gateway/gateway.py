"""Takes a client's request to the provider and the answer back. Transports only move the bytes."""

import logging
import time
import traceback
from collections.abc import Callable
from functools import partial

from msgspec import structs

from foldline import tokens
from foldline.engine.conversation import Caller, Conversation
from foldline.engine.recaller import embedder_for
from foldline.engine.replies import refusal, reply_from
from foldline.errors import DoesNotFitError, InputError, LimitError, SummaryError
from foldline.flow import Flow, work
from foldline.gateway.exchange import Exchange, Report, pass_through, refuse
from foldline.gateway.http import Request, Upstream, decompressed
from foldline.gateway.presented import FactCache, Presented
from foldline.gateway.recogniser import Recogniser
from foldline.gateway.rounds import fetch
from foldline.gateway.tenants import account_of, scope_of
from foldline.log.events import Limited
from foldline.models import model_named
from foldline.recall.tools import READ
from foldline.settings import Settings
from foldline.store import open_store
from foldline.wire.format import Reply
from foldline.wire.frame import Frame
from foldline.wire.overflow import error_body, overflow_error

logger = logging.getLogger("foldline")

_COMPACT_AT = 0.9
_MOST_ACCOUNTS = 10_000
_PRUNE_SECONDS = 3600


class Gateway:
    def __init__(self, settings: Settings, observe: Callable[[Report], None] | None = None) -> None:
        embedder_for(settings)
        self.settings = settings
        self.store = open_store(settings.store)
        self.sessions = Recogniser(self.store, settings)
        self._observe = observe
        self._facts = FactCache()
        self._limits: dict[tuple[bytes, str], Limited] = {}
        self._pruned = float("-inf")

    def warm_up(self) -> None:
        """Loads the tokenizer and the price list, so that the first request does not wait for them."""
        tokens.count("")
        model_named("gpt-4o")

    def maintain(self) -> None:
        """Saves what waited for the store, and forgets sessions past their age."""
        self.sessions.flush()
        if self.settings.retention_days and time.monotonic() > self._pruned + _PRUNE_SECONDS:
            self._pruned = time.monotonic()
            self.store.forget_idle(self.settings.retention_days * 86_400)

    def close(self) -> None:
        self.store.retry_now()
        if waiting := self.sessions.flush():
            logger.error("%d sessions could not be saved before closing", waiting)
        self.store.close()

    def handle(self, request: Request, upstream: Upstream) -> Flow[None]:
        """Emits a `Head`, then the body's chunks."""
        report = Report(request.route.wire.name)
        try:
            yield from self._handle(request, upstream, report)
        finally:
            if self._observe:
                self._observe(report)

    def _handle(self, request: Request, upstream: Upstream, report: Report) -> Flow[None]:
        format = request.route.wire.name
        exchange = Exchange(partial(self._converse, request, upstream), upstream, report)
        try:
            yield from exchange.prepare()
        except DoesNotFitError as error:
            logger.warning("%s", error)
            yield from refuse(400, overflow_error(format, error.tokens, error.window), report)
        except LimitError as error:
            yield from refuse(413, error_body(format, 413, f"foldline: {error}"), report)
        except InputError as error:
            # The provider knows best what to say about a request that foldline cannot read.
            logger.info("a request passes through untouched (%s)", type(error).__name__)
            yield from pass_through(upstream, report)
        except Exception as error:  # A fault in foldline must not stop the agent.
            logger.error("foldline failed with %s, so the request goes out as it came", _origin(error))
            yield from pass_through(upstream, report)
        else:
            yield from exchange.run()
            self._remember(request, exchange.conversation)

    def _converse(self, request: Request, upstream: Upstream) -> Flow[Conversation]:
        return work(lambda: self._conversation(request, upstream))

    def _conversation(self, request: Request, upstream: Upstream) -> Conversation:
        wire, secret = request.route.wire, self.store.secret
        body = decompressed(request, self.settings.max_body_bytes)
        scope = scope_of(secret, wire.name, request.headers, self.settings.tenant)
        presented = Presented(wire, body, scope, self._facts)
        frame = presented.frame
        settings = self.settings.for_model(frame.model)
        side = request.route.side or presented.asks_compaction
        if len(body) > _COMPACT_AT * settings.max_body_bytes and not side and not _is_compacting(request):
            # Told that it overflows, the client compacts its own history before that outgrows the limit.
            raise DoesNotFitError(len(body) // 4, settings.window or model_named(frame.model).window)
        found = self.sessions.recognise(presented, settings.tool_output, stored=not side)
        journal = found.journal
        known = self._limits and self._limits.get((account_of(secret, request.headers), frame.model))
        if known and journal.history.limits.model != frame.model:
            journal.record(known)
        opens_itself = b'"%s"' % READ.encode() in frame.fields.get("tools", b"")
        recall = settings.recall and frame.has_tools and frame.get("n") in (None, 1)
        if side:
            settings = settings.replace(payback=False, trigger=1.0, target=0.9, keep=None)
        caller = Caller(
            frame=frame,
            ask=None if side else partial(_ask, upstream, frame, settings),
            handles=recall and not opens_itself,
            adds_tools=recall and not opens_itself,
            adds_passages=settings.recall and not frame.has_tools and not side,
            marks=presented.marks,
            cached=wire.name != "anthropic" or bool(presented.marks) or "cache_control" in frame.fields,
            length=len(presented),
            stable=found.stable,
        )
        return Conversation(journal, settings, caller)

    def _remember(self, request: Request, conversation: Conversation) -> None:
        """A limit that an error named holds for the account's other sessions too."""
        limits = conversation.journal.history.limits
        if limits.named and len(self._limits) < _MOST_ACCOUNTS:
            shared = structs.replace(limits, measured=None, max_bytes=0)
            self._limits[account_of(self.store.secret, request.headers), limits.model] = shared


def _ask(upstream: Upstream, frame: Frame, settings: Settings, body: bytes) -> Flow[Reply]:
    try:
        outcome = yield from fetch(upstream, frame, body, settings.summary_timeout, settings.max_body_bytes)
    except upstream.errors as error:
        raise SummaryError(f"the provider could not be reached ({type(error).__name__})") from error
    if outcome.reply is None:
        raise refusal(outcome.status, outcome.raw, f"the provider answered {outcome.status} with no reply")
    return reply_from(frame.wire, outcome.reply)


def _is_compacting(request: Request) -> bool:
    """The client's own compaction must get through, or it could never shrink."""
    hints = (
        request.headers.get(name, "") for name in ("x-claude-code-request-class", "x-codex-turn-metadata")
    )
    return any("compaction" in hint for hint in hints) or _asks_for_summary(request.body[-20_000:])


def _asks_for_summary(tail: bytes) -> bool:
    return any(
        phrase in tail.lower() for phrase in (b"summary of the conversation", b"checkpoint compaction")
    )


def _origin(error: Exception) -> str:
    """Where an error came from, without its message, which may quote the conversation."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}:{place.lineno}"

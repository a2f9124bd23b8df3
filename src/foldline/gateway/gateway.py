"""Takes a client's request to the provider and the answer back. Transports only move the bytes."""

import logging
import re
import time
from collections.abc import Callable
from functools import partial

from msgspec import Raw, structs

from foldline import tokens
from foldline.codec import decode
from foldline.engine.conversation import Caller, Conversation
from foldline.engine.recaller import embedder_for
from foldline.engine.replies import refusal, reply_from
from foldline.errors import DoesNotFitError, InputError, LimitError, SummaryError
from foldline.flow import Flow, emit, work
from foldline.gateway.chains import Chains, Link
from foldline.gateway.exchange import Exchange, Report, pass_through, refuse
from foldline.gateway.faults import report_fault
from foldline.gateway.http import Head, Request, Upstream, decompressed
from foldline.gateway.presented import Presented
from foldline.gateway.recall import HIDDEN
from foldline.gateway.recogniser import Recogniser
from foldline.gateway.rounds import fetch
from foldline.gateway.splitter import BodySplitter, Unseen
from foldline.gateway.tenants import account_of, scope_of
from foldline.log.events import Limited
from foldline.models import model_named
from foldline.settings import Settings
from foldline.store import open_store
from foldline.wire.format import Reply
from foldline.wire.frame import Frame
from foldline.wire.overflow import error_body, overflow_error
from foldline.wire.streams import refusal_stream

logger = logging.getLogger("foldline")

_COMPACT_AT = 0.9
_QUICK_BYTES = 1_000_000
_MOST_ACCOUNTS = 10_000
_PRUNE_SECONDS = 3600
_ASKS_FOR_SUMMARY = re.compile(r"summar|compact|condens|总结|摘要", re.IGNORECASE)


class Gateway:
    def __init__(self, settings: Settings, observe: Callable[[Report], None] | None = None) -> None:
        embedder_for(settings)
        self.settings = settings
        self.store = open_store(settings.store)
        self.sessions = Recogniser(self.store, settings)
        self._observe = observe
        self._splitter = BodySplitter()
        self._chains = Chains()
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
            self.store.forget_idle(self.settings.retention_days * 86_400)
            self._pruned = time.monotonic()

    def close(self) -> None:
        self.store.retry_now()
        self.sessions.drop_folds()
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
        link = partial(self._link, request)
        exchange = Exchange(partial(self._converse, request, upstream), upstream, report, link)
        try:
            yield from exchange.prepare()
        except DoesNotFitError as error:
            yield from self._overflow(request, upstream, report, error)
        except LimitError as error:
            yield from refuse(413, error_body(format, 413, f"foldline: {error}"), report)
        except Unseen:
            yield from pass_through(upstream, report, (yield from work(lambda: self._continued(request))))
        except InputError as error:
            # The provider knows best what to say about a request that foldline cannot read.
            logger.info("a request passes through untouched (%s)", type(error).__name__)
            yield from pass_through(upstream, report)
        except Exception as error:
            report_fault(error, "the request goes out as it came")
            yield from pass_through(upstream, report)
        else:
            try:
                yield from exchange.run()
            finally:
                self._remember(request, exchange.conversation)

    def _overflow(
        self, request: Request, upstream: Upstream, report: Report, error: DoesNotFitError
    ) -> Flow[None]:
        if request.route.side:  # A text that is too large to send can still be counted.
            yield from pass_through(upstream, report)
            return
        logger.warning("%s", error)
        body = overflow_error(report.format, error.tokens, error.window)
        if report.format == "responses" and (yield from work(lambda: self._streams(request))):
            report.status = 400
            yield from emit(Head(200, [("content-type", "text/event-stream")], refusal_stream(body)))
        else:
            yield from refuse(400, body, report)

    def _streams(self, request: Request) -> bool:
        return bool(decode(decode(self._body(request), dict[str, Raw]).get("stream", b"null")))

    def _link(self, request: Request, link: Link) -> None:
        self._chains.add(self._scope(request), link)

    def _continued(self, request: Request) -> bytes | None:
        try:
            return self._chains.continued(self._scope(request), self._body(request))
        except InputError:
            return None

    def _scope(self, request: Request) -> bytes:
        return scope_of(self.store.secret, request.route.wire.name, request.headers, self.settings.tenant)

    def _body(self, request: Request) -> bytes:
        return decompressed(request, self.settings.max_body_bytes)

    def _converse(self, request: Request, upstream: Upstream) -> Flow[Conversation]:
        def present() -> Presented:
            return Presented(request.route.wire, self._body(request), self._scope(request), self._splitter)

        is_small = len(request.body) < _QUICK_BYTES and "content-encoding" not in request.headers
        presented = yield from work(present, lambda: is_small)
        return (
            yield from work(
                lambda: self._conversation(request, upstream, presented),
                lambda: not request.route.side and self.sessions.is_at_hand(presented),
            )
        )

    def _conversation(self, request: Request, upstream: Upstream, presented: Presented) -> Conversation:
        wire, secret = request.route.wire, self.store.secret
        frame = presented.frame
        settings = self.settings.for_model(frame.model)
        side = request.route.side or presented.asks_compaction
        nears_limit = presented.size > _COMPACT_AT * settings.max_body_bytes
        if nears_limit and not side and not _is_compacting(request, presented):
            # Told that it overflows, the client compacts its own history before that outgrows the limit.
            window = settings.window or model_named(frame.model).window
            raise DoesNotFitError(max(presented.size // 4, window + 1), window)
        has_tools = frame.has_tools
        recall = settings.recall and has_tools and _takes_recall_tools(frame)
        found = self.sessions.recognise(presented, settings.tool_output, stored=not side)
        journal = found.journal
        known = self._limits and self._limits.get((account_of(secret, request.headers), frame.model))
        if known and journal.history.limits.model != frame.model:
            journal.record(known)
        if side:
            settings = settings.replace(payback=False, trigger=1.0, target=0.9, keep=None)
        caller = Caller(
            frame=frame,
            ask=None if side else partial(_ask, upstream, frame, settings),
            handles=recall,
            adds_tools=recall,
            adds_passages=settings.recall and not has_tools and not side,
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


def _takes_recall_tools(frame: Frame) -> bool:
    """Not beside tools of the same name, past the API's number of tools, or with several replies at once."""
    names, most = frame.tool_names, frame.wire.most_tools
    fits = most is None or not most - len(HIDDEN) < len(names) <= most
    return fits and HIDDEN.isdisjoint(names) and frame.get("n") in (None, 1)


def _is_compacting(request: Request, presented: Presented) -> bool:
    """The client's own compaction must get through, or it could never shrink."""
    hints = (
        request.headers.get(name, "") for name in ("x-claude-code-request-class", "x-codex-turn-metadata")
    )
    asks = _ASKS_FOR_SUMMARY.search(presented.newest_words)
    return bool(asks) or any("compaction" in hint for hint in hints)

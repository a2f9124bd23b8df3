"""A session's behaviour, written once. `Session` and `AsyncSession` only choose the driver."""

import os
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Self

import msgspec

from foldline.codec import Json, decode, encode
from foldline.engine import controls
from foldline.engine.conversation import Caller, Conversation, Outgoing
from foldline.engine.journal import Journal
from foldline.engine.recaller import PAGE_TOKENS, Recaller, embedder_for
from foldline.engine.replies import refusal, reply_from
from foldline.errors import InputError, SummaryError
from foldline.flow import Flow, call, work
from foldline.fold.budget import Budget
from foldline.fold.summary import Ask
from foldline.log.events import Answered, Attempt, Event, Framed, Message
from foldline.log.requests import at_each_call, last_request
from foldline.recall.search import render
from foldline.recall.tools import READ, TOOLS, Read
from foldline.session.intake import as_json, checked_pieces
from foldline.settings import load_settings
from foldline.store import open_store
from foldline.wire import format_named
from foldline.wire.format import Reply, Usage
from foldline.wire.frame import Frame, is_secret
from foldline.wire.overflow import classify

Create = Callable[..., Any]
"""An SDK's create method, or anything that takes a request's fields as keywords."""

# These say how to make a call, not what to ask. They go to every call as they are, and are never stored.
_CALL_OPTIONS = ("timeout", "extra_query", "api_base", "base_url")
_LEFT_OUT = ("NotGiven", "Omit")


class SessionCore:
    def __init__(
        self,
        name: str | None = None,
        *,
        format: str | None = None,
        model: str | None = None,
        params: Json | None = None,
        summariser: Create | None = None,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        """Opens the session called `name`, or starts it.

        `params` are the request's other fields, such as `tools` and `system`, which count against the
        window. Without a `summariser`, `send` uses the function that it is given, and `view` folds by code.
        """
        self._settings = load_settings(config, **settings)
        embedder_for(self._settings)
        wire = format_named(format or "chat")
        self._store = open_store(self._settings.store)
        stored = Journal.load(self._store, name) if name else None
        if stored and format and stored.row.format != format:
            self._store.close()
            raise InputError(f"session {name!r} is in the {stored.row.format} format, not {format}")
        self._journal = stored or Journal.create(self._store, wire.name, name)
        if name and not stored:
            self._journal.record(Framed({}))  # Others who open this name must find the same session.
        self._summariser = summariser
        self._decoded: dict[bytes, list[Json]] = {}
        self._frame = self._journal.history.frame
        self._options: Json = {}
        self._set_params((params or {}) | ({"model": model} if model else {}))

    @property
    def name(self) -> str:
        return self._journal.row.id

    @property
    def tools(self) -> list[Json]:
        """The definitions of foldline_search and foldline_read, to give the model from the first call on."""
        return [self._frame.wire.tool(tool.name, tool.description, tool.parameters) for tool in TOOLS]

    @property
    def tokens(self) -> int:
        """The size of the view with its instructions and tools, corrected by reported usage."""
        return Budget(self._journal.history, self._for_model, self._frame).tokens

    @property
    def events(self) -> list[Event]:
        return self._journal.transact(lambda: list(self._journal.history.events))

    def close(self) -> None:
        """A summary that is still being written is dropped."""
        self._store.retry_now()
        if self._journal.job:
            self._journal.job.drop()
        with self._journal.lock:
            self._journal.record()
            self._journal.store = None
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, messages: tuple[Any, ...]) -> Flow[None]:
        if len(messages) == 1 and isinstance(messages[0], list):
            messages = tuple(messages[0])
        if (yield from work(lambda: self._journal.transact(lambda: self._add(messages)))):
            yield from self._conversation().look_ahead()

    def _add(self, messages: tuple[Any, ...]) -> bool:
        """Whether they begin with the reply to the last view, and it asks for tools."""
        journal, history = self._journal, self._journal.history
        pieces = checked_pieces(history, messages, self._for_model.tool_output)
        self._frame = Frame(history.wire, self._frame.fields, history.frame.lead)
        while pieces and pieces[0].role == "instruction" and not history.messages:
            if not history.wire.leads_with_instructions:
                raise InputError('message 1: give the system prompt as params={"system": ...} in this format')
            self._frame = Frame(history.wire, self._frame.fields, (*self._frame.lead, pieces.pop(0).raw))
        journal.add_frame(self._frame)
        journal.add(*map(Message, pieces))
        unsent = history.messages[history.sent :] if any(piece.asks_client for piece in pieces) else []
        return bool(history.calls and unsent) and unsent[0].piece.role == "assistant"

    def _view(self) -> Flow[list[Json]]:
        outgoing = yield from self._conversation().prepare()
        return self._messages(outgoing)

    def _request(self, number: int | None) -> Flow[Json]:
        if number is None:
            return self._fields((yield from self._conversation().prepare()))
        history = self._journal.history
        if not 1 <= number <= len(history.calls):
            raise InputError(f"there is no call {number}: this session has made {len(history.calls)}")
        then = yield from work(
            lambda: next(islice(at_each_call(history.wire, history.events), number - 1, None))
        )
        request: Json = decode(last_request(then))
        return request

    def _send(self, create: Create, params: Json) -> Flow[Any]:
        if params.get("stream"):
            raise InputError("send cannot record a stream: use view and append, or foldline.wrap")
        self._set_params(params)
        wire = self._frame.wire
        conversation = self._conversation(create)
        outgoing = yield from conversation.prepare()
        retries = self._for_model.overflow_retries
        while True:
            try:
                response = yield from call(partial(create, **self._fields(outgoing)))
                break
            except Exception as error:
                overflow = classify(*_error_parts(error))
                smaller = overflow and (
                    yield from conversation.recover(outgoing, overflow, retry=retries > 0)
                )
                if not smaller:
                    raise
                retries -= smaller.rewrites > outgoing.rewrites
                outgoing = smaller
        reply = wire.reply(as_json(response))
        yield from conversation.answered(outgoing, reply, reply, Usage())
        items = wire.replayable(reply.items, self._frame.get("store") is not False)
        yield from work(lambda: self._journal.transact(lambda: self._add(tuple(items))))
        return response

    def _report_usage(self, usage: Any) -> Flow[None]:
        counted = (
            Usage(usage)
            if isinstance(usage, int)
            else self._frame.wire.reply({"usage": as_json(usage)}).usage
        )

        def change() -> None:
            if not self._journal.history.calls:
                raise InputError("usage belongs to a view, and none has been taken yet")
            self._journal.add(Answered(len(self._journal.history.calls), counted))

        return work(lambda: self._journal.transact(change))

    def _compact(self, focus: str | None, prompt: str | None) -> Flow[Attempt | None]:
        return self._conversation().compact(focus, prompt)

    def _wait(self) -> Flow[None]:
        if job := self._journal.job:
            yield from job.wait()

    def _undo(self) -> Flow[bool]:
        return work(lambda: controls.undo(self._journal))

    def _pin(self, name: str, text: str | None, handle: str | None) -> Flow[None]:
        return work(lambda: controls.pin(self._journal, self._for_model, name, text, handle))

    def _search(self, query: str) -> Flow[str]:
        return work(lambda: render(self._recaller().search(query)))

    def _read(self, page: Read) -> Flow[str]:
        text, media = yield from work(lambda: self._recaller().read(page))
        return f"{text}\n{encode(media).decode()}" if media else text

    def _answer(self, tool_call: Any) -> Flow[list[Json] | None]:
        wire = self._frame.wire
        calls = wire.read([wire.holding_call(as_json(tool_call))]).client_calls
        if not calls or calls[0].name not in (tool.name for tool in TOOLS):
            return None
        recaller = yield from work(self._recaller)
        part = calls[0]
        answer = yield from recaller.answer(
            part.name, part.text, part.call_id, PAGE_TOKENS, self._frame, self._ask()
        )
        return wire.results([answer])

    def _recaller(self) -> Recaller:
        self._journal.record()
        return Recaller(self._journal, self._for_model)

    def _set_params(self, params: Json) -> None:
        wire = self._frame.wire
        if wire.history_key in params:
            raise InputError(f"the session supplies `{wire.history_key}`: append messages instead")
        given = {key: value for key, value in params.items() if type(value).__name__ not in _LEFT_OUT}
        options = {key: given.pop(key) for key in list(given) if key in _CALL_OPTIONS or is_secret(key)}
        try:
            fields = self._frame.fields | Frame.of(wire, as_json(given)).fields
        except TypeError as error:
            raise InputError(f"the request's fields must be JSON: {error}") from None
        fields = {key: value for key, value in fields.items() if key in given or key not in params}
        self._frame = Frame(wire, fields, self._frame.lead)
        self._options |= options
        self._for_model = self._settings.for_model(self._frame.model)

    def _conversation(self, create: Create | None = None) -> Conversation:
        frame, recall = self._frame, self._for_model.recall
        # Where the tools are known, handles are shown only if the model has one to open them with.
        tools_known = create is not None or frame.has_tools
        handles = recall and (not tools_known or READ.encode() in frame.fields.get("tools", b""))
        caller = Caller(
            frame=frame, ask=self._ask(create), handles=handles, adds_passages=recall and not handles
        )
        return Conversation(self._journal, self._for_model, caller)

    def _ask(self, create: Create | None = None) -> Ask | None:
        self._summariser = summariser = self._summariser or create
        wire = self._frame.wire

        def ask(body: bytes) -> Flow[Reply]:
            assert summariser is not None
            fields = {key: value for key, value in decode(body).items() if key != "stream"} | self._options
            try:
                response = yield from call(lambda: summariser(**fields))
            except Exception as error:  # The summariser is the program's own code, and may raise anything.
                raise refusal(
                    *_error_parts(error), f"the summariser raised {type(error).__name__}"
                ) from error
            if isinstance(response, str):
                return Reply([wire.note(response, "assistant")], Usage(), cut_off=False)
            if not isinstance(reply := as_json(response), dict):
                raise SummaryError(
                    f"the summariser returned {type(response).__name__}, not text or a response"
                )
            return reply_from(wire, reply)

        return ask if summariser else None

    def _fields(self, outgoing: Outgoing) -> Json:
        frame = outgoing.frame.updated(outgoing.call.overrides)
        return frame.params() | self._options | {frame.wire.history_key: self._messages(outgoing)}

    def _messages(self, outgoing: Outgoing) -> list[Json]:
        """Each message is decoded once while it is in view; the caller gets copies that it may change."""
        known = self._decoded
        raws = (*outgoing.frame.lead, *(entry.piece.raw for entry in outgoing.entries))
        self._decoded = {raw: known.get(raw) or decode(b"[%s]" % raw) for raw in raws}
        messages: list[Json] = msgspec.to_builtins([item for raw in raws for item in self._decoded[raw]])
        return messages


def _error_parts(error: Exception) -> tuple[int | None, bytes]:
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    return status if isinstance(status, int) else None, encode(body if isinstance(body, dict) else str(error))

"""The recall rounds of one reply: the model's calls to foldline's tools, and their answers."""

from msgspec import structs

from foldline.codec import Json, decode, encode
from foldline.engine.arrivals import echo_of
from foldline.engine.conversation import Conversation, Outgoing
from foldline.engine.limits import lowered_cap
from foldline.engine.recaller import Recaller
from foldline.errors import InputError
from foldline.flow import Flow
from foldline.gateway.faults import contained
from foldline.log.events import Event, Recalled, Unbound
from foldline.log.history import History
from foldline.log.piece import Piece, make_piece
from foldline.log.requests import request_body
from foldline.log.steps import tokens_of
from foldline.log.view import Entry, View
from foldline.recall.tools import TOOLS
from foldline.wire.format import Answer, Format, Reply
from foldline.wire.marks import Mark
from foldline.wire.parts import Part

HIDDEN = frozenset(tool.name for tool in TOOLS)
_ROUND = -1  # The number of an entry that is no message of the client's.
_LEAST_PAGE = 150
_NO_MORE = "[No more history can be fetched for this reply. Go on with what you have.]"
_UNAVAILABLE = "[The history could not be read. Go on with what you have.]"


class RecallRounds:
    def __init__(self) -> None:
        self.count = 0
        self.pending: list[Piece] = []
        """Answers that the model has not been sent, because the reply ended with their round."""
        self._entries: list[Entry] = []
        self._exhausted = False
        self._thoughtless = False

    def body(self, outgoing: Outgoing, history: History) -> bytes:
        """The request for the next round. The last one offers the client's tools alone, so that it ends."""
        if not self.count:
            return outgoing.body()
        frame, call = outgoing.frame.updated(outgoing.call.overrides), self.as_sent(outgoing).call
        wire, view = frame.wire, View([*outgoing.entries, *self._entries])
        unbinds = self._exhausted and history.binds_reasoning
        if unbinds:
            view = view.without_reasoning(wire)
        if unbinds or self._thoughtless:
            frame = frame.changed(wire.for_thoughtless_turn(frame.get))
        cap = lowered_cap(frame, call.window, call.tokens) if history.limits.counts_output else None
        if cap and frame.output_cap:
            frame = frame.changed(wire.for_output_cap(frame.get, frame.output_cap[0], cap))
        call = structs.replace(call, recall=not self._exhausted, marks=_advanced(call.marks), overrides={})
        return request_body(frame, view.entries, call)

    def as_sent(self, outgoing: Outgoing) -> Outgoing:
        """With the rounds so far counted in, so that a refusal is set against the right size."""
        call, extra = outgoing.call, tokens_of(self._entries)
        call = structs.replace(call, estimate=call.estimate + extra, tokens=call.tokens + extra)
        return structs.replace(outgoing, call=call)

    def drop_reasoning(self, wire: Format) -> None:
        self._thoughtless = bool(self._entries)
        self._entries = View(self._entries).without_reasoning(wire).entries

    def take(
        self, conversation: Conversation, outgoing: Outgoing, reply: Reply, *, shown: bool
    ) -> Flow[bool]:
        """Answers the recall calls in a reply, and says whether the model is to be asked again.

        `shown` says that the client has the reply's text already.
        """
        frame = conversation.caller.frame
        wire = frame.wire
        if not self.count and not _own(_calls(wire, reply.items)):
            return False
        # A copy, since calls may be mended.
        items: list[Json] = decode(encode(wire.replayable(reply.items, frame.get("store") is not False)))
        calls = _calls(wire, items)
        own = _own(calls)
        for call in own:
            if "arguments" in call.holder and not _is_json(call.text):
                call.holder["arguments"] = "{}"  # Some servers refuse a history with broken arguments.
        self._entries += [Entry(_ROUND, make_piece(wire, [item])) for item in items]
        if not own:
            return False
        self.count += 1
        spare = outgoing.call.window * 15 // 16 - outgoing.call.tokens - tokens_of(self._entries)
        page = int(spare / len(own) / max(conversation.journal.history.meter.ratio, 1.0)) - 50
        refused = self.count > conversation.settings.recall_rounds or page < _LEAST_PAGE or self._exhausted
        answers = []
        for call in own:
            answers.append(
                Answer(call.call_id, _NO_MORE) if refused else (yield from _answer(conversation, call, page))
            )
        results = [make_piece(wire, [item]) for item in wire.results(answers)]
        # A second value after the first would leave the client with text that is not JSON.
        answered = shown and wire.wants_json(frame.get) and _is_json(wire.text_of(reply))
        if len(own) < len(calls) or self._exhausted or reply.cut_off or answered:
            self.pending = results
            return False
        self._entries += [Entry(_ROUND, piece) for piece in results]
        self._exhausted = refused
        return True

    def events(self, conversation: Conversation, shown: Json) -> list[Event]:
        """`shown` is the one reply that the client gets."""
        if not self.count:
            return []
        wire = conversation.caller.frame.wire
        echo = echo_of([wire.read([item]) for item in wire.reply(shown).items])
        pieces = [entry.piece for entry in self._entries]
        recalled = Recalled(conversation.caller.length or 0, echo, pieces, self.pending)
        unbound = self._exhausted and conversation.journal.history.binds_reasoning
        return [recalled, Unbound()] if unbound else [recalled]


def _answer(conversation: Conversation, call: Part, page: int) -> Flow[Answer]:
    caller = conversation.caller
    recaller = Recaller(conversation.journal, conversation.settings, caller.length)
    answer = recaller.answer(call.name, call.text, call.call_id, page, caller.frame, caller.ask)
    return contained(answer, Answer(call.call_id, _UNAVAILABLE), "a recall call goes unanswered")


def _calls(wire: Format, items: list[Json]) -> list[Part]:
    return [call for item in items for call in wire.read([item]).client_calls]


def _own(calls: list[Part]) -> list[Part]:
    return [call for call in calls if call.name in HIDDEN]


def _advanced(marks: dict[int, list[Mark]]) -> dict[int, list[Mark]]:
    """The client's last cache marker moves on to the newest answer, so that no round is paid for twice."""
    if not marks or marks[max(marks)][-1].key != "cache_control":
        return marks
    *stay, last = marks[max(marks)]
    return marks | {max(marks): stay, _ROUND: [Mark(-1, last.key, last.value)]}


def _is_json(text: str) -> bool:
    try:
        decode(text.encode())
    except InputError:
        return False
    return True

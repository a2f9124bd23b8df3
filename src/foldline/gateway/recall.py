"""The recall rounds of one reply: the model's calls to foldline's tools, and their answers."""

from msgspec import structs

from foldline.codec import Json
from foldline.engine.arrivals import echo_of
from foldline.engine.conversation import Conversation, Outgoing
from foldline.engine.recaller import Recaller
from foldline.flow import Flow
from foldline.log.events import Event, Recalled, Unbound
from foldline.log.piece import Piece, make_piece
from foldline.log.requests import request_body
from foldline.log.steps import tokens_of
from foldline.log.view import Entry, View
from foldline.recall.tools import TOOLS
from foldline.wire.format import Answer, Reply
from foldline.wire.frame import Frame

HIDDEN = frozenset(tool.name for tool in TOOLS)
_LEAST_PAGE = 150
_NO_MORE = "[No more history can be fetched for this reply. Go on with what you have.]"


class RecallRounds:
    def __init__(self) -> None:
        self.count = 0
        self._entries: list[Entry] = []
        self._results: list[Piece] = []
        self._exhausted = False

    def body(self, outgoing: Outgoing, binds: bool) -> bytes:
        """The request for the next round. The last one offers the client's tools alone, so that it ends."""
        view = View([*outgoing.entries, *self._entries])
        if not self._exhausted:
            return request_body(outgoing.frame, view.entries, outgoing.call)
        view = view.without_reasoning(outgoing.frame.wire) if binds else view
        frame = outgoing.frame
        changes = Frame.of(frame.wire, frame.wire.for_thoughtless_turn(frame.get) if binds else {}).fields
        call = structs.replace(outgoing.call, recall=False, overrides=outgoing.call.overrides | changes)
        return request_body(frame, view.entries, call)

    def drop_reasoning(self, conversation: Conversation) -> None:
        self._entries = View(self._entries).without_reasoning(conversation.caller.frame.wire).entries

    def take(self, conversation: Conversation, outgoing: Outgoing, reply: Reply) -> Flow[bool]:
        """Answers the recall calls in a reply, and says whether the model is to be asked again."""
        caller = conversation.caller
        wire = caller.frame.wire
        items = wire.replayable(reply.items, caller.frame.get("store") is not False)
        calls = [call for item in items for call in wire.read([item]).client_calls]
        own = [call for call in calls if call.name in HIDDEN]
        if not own and not self.count:
            return False
        self._entries += [Entry(-1, make_piece(wire, [item])) for item in items]
        if not own:
            return False
        self.count += 1
        spare = outgoing.call.window * 15 // 16 - outgoing.call.tokens - tokens_of(self._entries)
        page = int(spare / len(own) / max(conversation.journal.history.meter.ratio, 1.0)) - 50
        recaller = Recaller(conversation.journal, conversation.settings, caller.length)
        answers = []
        for call in own:
            if self._exhausted or page < _LEAST_PAGE or reply.cut_off:
                answers.append(Answer(call.call_id, _NO_MORE))
            else:
                answers.append(
                    (
                        yield from recaller.answer(
                            call.name, call.text, call.call_id, page, caller.frame, caller.ask
                        )
                    )
                )
        results = [make_piece(wire, [item]) for item in wire.results(answers)]
        if len(own) < len(calls) or self._exhausted or reply.cut_off:
            self._results = results
            return False
        self._entries += [Entry(-1, piece) for piece in results]
        self._exhausted = self.count >= conversation.settings.recall_rounds or page < _LEAST_PAGE
        return True

    def events(self, conversation: Conversation, shown: Json) -> list[Event]:
        """`shown` is the one reply that the client gets."""
        wire = conversation.caller.frame.wire
        echo = echo_of([wire.read([item]) for item in wire.reply(shown).items])
        pieces = [entry.piece for entry in self._entries]
        recalled = Recalled(conversation.caller.length or 0, echo, pieces, self._results)
        unbound = self._exhausted and conversation.journal.history.binds_reasoning
        return [recalled, Unbound()] if unbound else [recalled]

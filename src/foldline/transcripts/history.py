"""Turns the loose entries of an agent's log into turns that a provider accepts.

In what comes out every call has a unique id and one result, which sits in the call's own turn, and no
reply is empty or ends on reasoning. Nothing is invented: what has no partner is left out and noted.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from foldline.codec import Json
from foldline.transcripts.transcript import Notes

_REASONING = ("thinking", "redacted_thinking", "reasoning")


@dataclass
class Turn:
    role: str
    parts: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)


class History:
    def __init__(self, notes: Notes, *, call_key: str, result_key: str) -> None:
        self._notes = notes
        self._call_key = call_key
        self._result_key = result_key
        self._turns: list[Turn] = []
        self._replies: dict[str, Turn] = {}
        self._unfinished: Turn | None = None
        self._waiting: dict[str, tuple[Turn, deque[Json]]] = {}
        self._early: dict[str, Json] = {}
        self._called: set[str] = set()
        # Keyed by the identity of the call, since the ids in a log may repeat.
        self._results: dict[int, Json | None] = {}

    def say(self, role: str, parts: list[Json]) -> None:
        if parts:
            self._turns.append(Turn(role, parts))
            self._unfinished = None

    def reply(self, part: Json, *, is_call: bool = False, reply_id: str | None = None) -> None:
        """Adds to the reply with this id or, without one, to the reply that nothing has followed yet."""
        turn = self._replies.get(reply_id) if reply_id else self._unfinished
        if turn is None:
            turn = Turn("assistant")
            self._turns.append(turn)
            self._replies = {reply_id: turn} if reply_id else {}
        self._unfinished = turn
        turn.parts.append(part)
        if is_call:
            self._open(part, turn)

    def result(self, part: Json) -> None:
        self._unfinished = None
        call_id = part[self._result_key]
        if call_id in self._waiting and (calls := self._waiting[call_id][1]):
            self._results[id(calls.popleft())] = part
        elif call_id in self._called or call_id in self._early:
            self._notes["results without a call left out"] += 1
        else:
            self._early[call_id] = part

    def turns(self) -> list[Turn]:
        self._notes["results without a call left out"] += len(self._early)
        turns: list[Turn] = []
        used: set[str] = set()
        for turn in self._turns:
            if turn.role == "assistant":
                turn = self._paired(turn, used)
            if not turn.parts:
                self._notes["empty replies left out"] += 1
            elif turns and turn.role == turns[-1].role == "assistant" and not turns[-1].results:
                turns[-1].parts += turn.parts
                turns[-1].results = turn.results
            else:
                turns.append(turn)
        return turns

    def _open(self, call: Json, turn: Turn) -> None:
        call_id = call[self._call_key]
        self._called.add(call_id)
        self._results[id(call)] = early = self._early.pop(call_id, None)
        if early:
            self._notes["results moved behind their call"] += 1
            return
        # A repeated id takes over from a call of an earlier reply, but queues behind one of its own.
        if call_id not in self._waiting or self._waiting[call_id][0] is not turn:
            self._waiting[call_id] = (turn, deque())
        self._waiting[call_id][1].append(call)

    def _paired(self, turn: Turn, used: set[str]) -> Turn:
        paired = Turn(turn.role)
        for part in turn.parts:
            if id(part) not in self._results:
                paired.parts.append(part)
            elif result := self._results[id(part)]:
                call_id = self._unique(part[self._call_key], used)
                paired.parts.append({**part, self._call_key: call_id})
                paired.results.append({**result, self._result_key: call_id})
            else:
                self._notes["unanswered calls left out"] += 1
        while paired.parts and paired.parts[-1].get("type") in _REASONING:
            paired.parts.pop()
        return paired

    def _unique(self, call_id: str, used: set[str]) -> str:
        if not call_id or call_id in used:
            self._notes["repeated call ids made unique"] += 1
            call_id = f"{call_id}_{len(used)}"
            while call_id in used or call_id in self._called:
                call_id += "_"
        used.add(call_id)
        return call_id


def live_branch(entries: Sequence[tuple[str, str | None]]) -> set[int]:
    """Positions on the way from the last entry back to the root, given each entry's id and its parent's.

    Where the parent is missing from the log, or would close a loop, the entry before stands in for it.
    """
    positions = {entry_id: position for position, (entry_id, _) in enumerate(entries)}
    live: set[int] = set()
    position = earliest = len(entries) - 1
    while position >= 0:
        live.add(position)
        earliest = min(earliest, position)
        if (parent := entries[position][1]) is None:
            break
        position = positions.get(parent, position)
        if position in live:
            position = earliest - 1
    return live

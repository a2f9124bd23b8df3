"""What a script is given, and what it answers."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from foldline.codec import Json
from foldline.testing.prompt import Turn
from foldline.testing.summaries import headings


class Gate:
    """Holds a reply back, so that a test can order events without sleeping."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        """Set once a reply has come to the gate."""
        self._lock = threading.Lock()
        self._permits = 0.0
        self._waiting: deque[Future[None]] = deque()

    def step(self, events: float = 1) -> None:
        """Lets this many events through."""
        with self._lock:
            self._permits += events
            while self._waiting and self._permits >= 1:
                if (ticket := self._waiting.popleft()).set_running_or_notify_cancel():
                    self._permits -= 1
                    ticket.set_result(None)

    def open(self) -> None:
        self.step(math.inf)

    def ticket(self) -> Future[None]:
        ticket: Future[None] = Future()
        with self._lock:
            self._waiting.append(ticket)
        self.reached.set()
        self.step(0)
        return ticket


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json | str = field(default_factory=dict)
    """A string is sent as it is, valid JSON or not."""
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    thinking: str | None = None
    cut_off: bool = False
    """Report that the output cap was hit."""
    status: int = 200
    """Anything else makes this an HTTP error whose message is `text`."""
    body: Json | bytes | None = None
    """Sent as it is, in place of the rendered reply."""
    headers: Mapping[str, str] = field(default_factory=dict)
    gate: Gate | None = None
    """Each event from number `after` on waits here. A gate that is never opened is a hang or a stall."""
    drop: bool = False
    """Cut the connection after `after` events."""
    error: str | None = None
    """End a stream with this error after `after` events. Without a stream it is a 500."""
    after: int = 0
    """Events sent before the gate, drop or error. At 0, a gate or drop comes before the headers."""


@dataclass(frozen=True)
class Result:
    call_id: str
    name: str
    text: str


@dataclass(eq=False)
class Request:
    format: str
    path: str
    headers: Mapping[str, str] = field(repr=False)
    """With names in lower case."""
    raw: bytes = field(repr=False)
    body: Json = field(default_factory=dict, repr=False)
    turns: list[Turn] = field(default_factory=list, repr=False)
    tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    """Written to Anthropic's cache."""
    dropped_reasoning: int = 0
    """Reasoning left out, without an error, because what preceded it had changed."""
    truncated: bool = False
    status: int = 0
    """0 until the script has answered. An overflow is 400 here even when it is reported inside a stream."""
    error: str | None = None
    reply: Reply | None = field(default=None, repr=False)
    disconnected: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set if the client left before the reply ended."""

    @property
    def text(self) -> str:
        """All that the model reads, but for tool definitions."""
        return "\n".join(block.text for turn in self.turns for block in turn.blocks if block.kind != "tool")

    @property
    def tools(self) -> list[str]:
        return [block.name for turn in self.turns for block in turn.blocks if block.kind == "tool"]

    @property
    def results(self) -> list[Result]:
        blocks = [block for turn in self.turns for block in turn.blocks]
        names = {block.id: block.name for block in blocks if block.kind == "call"}
        return [
            Result(each.id, names.get(each.id, ""), each.text) for each in blocks if each.kind == "result"
        ]

    @property
    def last_user_text(self) -> str:
        """Of the last user message that has text of its own."""
        for turn in reversed(self.turns):
            if turn.role == "user" and (texts := turn.of("text")):
                return "\n".join(block.text for block in texts)
        return ""

    @property
    def is_summary(self) -> bool:
        text = self.last_user_text
        return "Write a checkpoint summary" in text and len(headings(text)) > 1


Script = Callable[[Request], Reply]

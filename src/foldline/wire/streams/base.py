"""What relaying has in common across the APIs.

A reply is *spliced* from the moment that a call is hidden, or a second upstream stream continues what the
first began. Until then events pass byte for byte. After that they are renumbered, and the closing events
wait for `finish`, because another round may follow. The terminal event always waits for `finish`: a client
may hang up on it, and its next request must find this reply on record.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from foldline.codec import Json
from foldline.wire.streams.sse import Event, Splitter


@dataclass(frozen=True, slots=True)
class Round:
    body: Json | None
    """The reply in its non-streaming shape, hidden calls included."""
    error: bytes | None
    """The data of an error event that came before any content. The client has not seen it."""
    complete: bool
    """False if the stream broke off or ended in an error."""


class Numbering:
    """Gives the visible parts of all rounds consecutive indexes."""

    def __init__(self) -> None:
        self.next = 0

    def assign(self, index: int | None, spliced: bool) -> int:
        shown = self.next if spliced or index is None else index
        self.next = shown + 1
        return shown


class Relay(ABC):
    """Call `feed` for each chunk, then `end_round`, then one of `next_round`, `finish` and `fail`."""

    def __init__(self, hidden: frozenset[str], request: Json) -> None:
        self.started = False
        """Whether any bytes have been released."""
        self.shown_id = ""
        """The id under which the client knows the reply, where it may refer to it later."""
        self._hidden = hidden
        self._request = request
        self._earlier: list[Json] = []
        self._spliced = False
        self._opened = False  # The client has the opening event.
        self._closed = False  # The client has the terminal event, or an error.
        self._begin_round()

    def _begin_round(self) -> None:
        self._splitter = Splitter()
        self._round: Round | None = None
        self._errors: list[Event] = []  # An early error and all that followed it.
        self._tail = b""  # The terminal event and all that followed it.
        self._has_content = False
        self._complete = False
        self._failed = False

    @property
    def is_complete(self) -> bool:
        """Whether all of this round's reply has come."""
        return self._complete

    def feed(self, chunk: bytes) -> bytes:
        """The bytes that the client may have now."""
        released = []
        for event in self._splitter.feed(chunk):
            shown = self._route(event)
            if self._tail or (self._closed and not self._failed):
                self._tail += shown
            else:
                released.append(shown)
        return self._release(b"".join(released))

    def end_round(self) -> Round:
        if self._round is None:
            self._read_tail()
            error = self._errors[0].data if self._errors else None
            body = None if self._errors else self._body()
            self._round = Round(body, error, self._complete and not self._failed)
        return self._round

    def next_round(self) -> None:
        """Discards what is held, and expects another upstream stream."""
        if (body := self.end_round().body) is not None and self._has_content:
            self._earlier.append(body)
        self._spliced = self._opened or bool(self._earlier)
        self._closed = False
        self._begin_round()

    def finish(self) -> bytes:
        """The rest of the client's stream."""
        last = self.end_round()
        if self._errors:
            rest = self._waiting() + b"".join([self._error(event) for event in self._errors]) + self._tail
        elif self._closed or (last.complete and not self._spliced):
            rest = self._waiting() + self._tail
        elif last.complete and last.body is not None:
            rest = self._waiting() + self._tail + self._closing([*self._earlier, last.body])
        else:
            return self.fail("the upstream stream ended before the reply was complete")
        self._errors, self._tail, self._closed = [], b"", True
        return self._release(rest)

    def fail(self, message: str) -> bytes:
        """Ends the client's stream with an error, unless it has ended already."""
        rest = self._tail if self._closed else self._failure(message)
        self._errors, self._tail, self._closed = [], b"", True
        return self._release(rest)

    def _release(self, data: bytes) -> bytes:
        self.started = self.started or bool(data)
        return data

    def _route(self, event: Event) -> bytes:
        is_error = event.name == b"error" or self._is_error(event.json)
        self._failed = self._failed or is_error
        if self._errors or (is_error and not self._has_content):
            self._errors.append(event)
            return b""
        if is_error:
            self._closed = True
            return self._waiting() + self._error(event)
        if event.data.startswith(b"[DONE]"):
            return self._done(event)
        return self._translate(event)

    def _read_tail(self) -> None:
        """Some servers leave out the last blank line. Anything else here is half an event."""
        event = self._splitter.rest()
        if event.json or event.data == b"[DONE]":
            self._tail += self._route(event)
            if self._tail and self._spliced and not self._tail.endswith(b"\n\n"):
                self._tail += b"\n\n"
        elif not self._spliced and not any(name.encode() in event.raw for name in self._hidden):
            self._tail += event.raw

    def _done(self, event: Event) -> bytes:
        """Gateways end every API's stream with [DONE], and clients stop reading at it."""
        if self._spliced:
            return b""
        self._closed = True
        return self._waiting() + event.raw

    def _is_error(self, json: Json) -> bool:
        return json.get("type") == "error" or bool(json.get("error"))

    def _error(self, event: Event) -> bytes:
        return event.raw

    def _waiting(self) -> bytes:
        """Releases events that were waiting to see what follows them."""
        return b""

    @abstractmethod
    def _translate(self, event: Event) -> bytes:
        """Records an event and returns what the client gets for it now."""

    @abstractmethod
    def _body(self) -> Json | None: ...

    @abstractmethod
    def _closing(self, bodies: list[Json]) -> bytes:
        """The closing events of a spliced reply."""

    @abstractmethod
    def _failure(self, message: str) -> bytes: ...

    @staticmethod
    @abstractmethod
    def merge(bodies: list[Json], hidden: frozenset[str]) -> Json: ...

"""Server-sent events, split so that their bytes can be passed on unchanged."""

import re
from dataclasses import dataclass

from foldline.codec import Json, decode, encode
from foldline.errors import InputError

MAX_EVENT_BYTES = 64 * 1024 * 1024

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True, slots=True)
class Event:
    raw: bytes
    name: bytes
    data: bytes
    json: Json
    """Empty for comments and for data that is not a JSON object."""

    def replaced(self, json: Json) -> bytes:
        try:
            return self.raw if json == self.json else frame(json, self.name)
        except RecursionError:
            return self.raw


def frame(json: Json, name: bytes = b"") -> bytes:
    return (b"event: %b\n" % name if name else b"") + b"data: %b\n\n" % encode(json)


def parse(raw: bytes) -> Event:
    name, lines = b"", []
    for line in raw.removeprefix(_BYTE_ORDER_MARK).splitlines():
        if line.startswith(b"data:"):
            lines.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
    data = b"\n".join(lines)
    try:
        json = decode(data) if data.lstrip().startswith(b"{") else {}
    except InputError:
        json = {}
    return Event(raw, name, data, json)


class Splitter:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that `chunk` completes."""
        buffer, start, events = self._buffer, 0, []
        unread = max(len(buffer) - 2, 0)
        buffer += chunk
        for blank in _BLANK_LINE.finditer(buffer, unread):
            _check_size(blank.end() - start)
            events.append(parse(bytes(buffer[start : blank.end()])))
            start = blank.end()
        del buffer[:start]
        _check_size(len(buffer))
        return events

    def rest(self) -> Event:
        """Takes what followed the last blank line."""
        raw, self._buffer = bytes(self._buffer), bytearray()
        return parse(raw)


def _check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise InputError(f"an event in the upstream stream is larger than {MAX_EVENT_BYTES >> 20} MB")

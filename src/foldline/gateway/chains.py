"""Lets a client go on with `previous_response_id` from a reply that took recall rounds.

The provider stored the last round, perhaps under another id than the client was shown, and perhaps with
calls to foldline's tools that still want their answers.
"""

import threading
from collections.abc import Sequence

from msgspec import Raw, Struct

from foldline.codec import decode, encode
from foldline.wire import FORMATS

_MOST_LINKS = 10_000
_MOST_BYTES = 16 << 20
_PREVIOUS = "previous_response_id"


class Link(Struct, frozen=True):
    shown_id: str
    stored_id: str
    answers: Sequence[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.answers))


class Chains:
    def __init__(self) -> None:
        self._links: dict[tuple[bytes, str], Link] = {}
        self._size = 0
        self._lock = threading.Lock()

    def add(self, scope: bytes, link: Link) -> None:
        if link.shown_id == link.stored_id and not link.answers:
            return
        with self._lock:
            replaced = self._links.pop((scope, link.shown_id), None)
            self._links[scope, link.shown_id] = link
            self._size += link.size - (replaced.size if replaced else 0)
            while len(self._links) > _MOST_LINKS or self._size > _MOST_BYTES:
                self._size -= self._links.pop(next(iter(self._links))).size

    def continued(self, scope: bytes, body: bytes) -> bytes | None:
        """The request as the provider needs it, or None if it will do as it is."""
        if not self._links:
            return None
        fields: dict[str, Raw] = decode(body, dict[str, Raw])
        link = self._links.get((scope, decode(fields.get(_PREVIOUS, b"null"), str | None)))
        if link is None:
            return None
        given = decode(fields.get("input", b"[]"), str | list[Raw])
        items = [FORMATS["responses"].note(given)] if isinstance(given, str) else given
        return encode({**fields, _PREVIOUS: link.stored_id, "input": [*map(Raw, link.answers), *items]})

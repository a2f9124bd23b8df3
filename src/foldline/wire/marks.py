"""Cache markers. Clients move them on every call, so they are kept apart from the messages."""

from typing import Any

from msgspec import Struct

from foldline.codec import Json
from foldline.wire.format import Format
from foldline.wire.parts import CACHE_KEYS

_NEEDLES = tuple(f'"{key}"'.encode() for key in CACHE_KEYS)


class Mark(Struct, frozen=True, array_like=True):
    place: int
    """Position among the message's markable objects; -1 is its last block."""
    key: str
    value: Any


def may_have_marks(raw: bytes) -> bool:
    return any(needle in raw for needle in _NEEDLES)


def take_marks(items: list[Json]) -> list[Mark]:
    """Removes the markers from `items`."""
    return [
        Mark(place, key, holder.pop(key))
        for place, holder in enumerate(_markable(items))
        for key in CACHE_KEYS
        if holder.get(key) is not None
    ]


def put_marks(wire: Format, items: list[Json], marks: list[Mark], *, moved: bool) -> None:
    """Puts markers back. In a message that was edited, they go to its last block."""
    holders = _markable(items)
    for mark in marks:
        exact = not moved and 0 <= mark.place < len(holders)
        (holders[mark.place] if exact else _last_block(wire, items[-1]))[mark.key] = mark.value


def _last_block(wire: Format, item: Json) -> Json:
    if isinstance(item.get("content"), str) and item["content"]:
        item["content"] = [wire.text_block(item["content"])]
    return next(reversed(_blocks(item)), item)


def _markable(holders: list[Json]) -> list[Json]:
    return [found for holder in holders for found in (holder, *_markable(_blocks(holder)))]


def _blocks(holder: Json) -> list[Json]:
    blocks = holder.get("content", holder.get("output"))
    return [block for block in blocks if isinstance(block, dict)] if isinstance(blocks, list) else []

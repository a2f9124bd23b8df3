"""What the log holds. These structures are the stored format: a field may be added, never changed.

Messages are numbered from 1 in the order in which the client gave them. Number 0 is the checkpoint.
"""

import sys
import time
from typing import Literal

import msgspec
from msgspec import Struct, field

from foldline.errors import StoreError
from foldline.log.piece import Piece
from foldline.wire.format import Usage
from foldline.wire.marks import Mark

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHECKPOINT = 0

Trigger = Literal["pressure", "payback", "overflow", "manual", "size", "pins"]
Measure = Literal["trim", "fold", "digest", "drop", "pins"]
Edits = dict[int, list[Piece]]
"""What stands in the view in place of each numbered message."""


class _Event(Struct, frozen=True, kw_only=True, tag=str.lower, omit_defaults=True):
    time: float = field(default_factory=time.time)


class Framed(_Event, frozen=True):
    """The request's parameters or leading instructions changed."""

    changed: dict[str, bytes]
    removed: list[str] = []
    lead: list[bytes] | None = None


class Message(_Event, frozen=True):
    piece: Piece
    spelling: bytes = b""
    """A digest of the message as the client wrote it, cache markers aside."""


class Restated(_Event, frozen=True):
    """The client now spells a message differently, or has stripped its reasoning."""

    number: int
    piece: Piece
    spelling: bytes


class Edited(_Event, frozen=True):
    """Messages changed before they were first sent, which costs no cache."""

    reason: Literal["spill", "closed", "recall"]
    edits: Edits


class Rewrite(_Event, frozen=True):
    """A change to what was already sent."""

    trigger: Trigger
    measure: Measure
    upto: int
    """The newest message that the rewrite depends on. Later ones follow it untouched."""
    order: list[int]
    """What stays in view of the messages up to `upto`."""
    edits: Edits = {}
    summary: str = ""


class Undone(_Event, frozen=True):
    pass


class Unbound(_Event, frozen=True):
    """The reasoning in view no longer matches what precedes it, and is left out from now on."""


class Pinned(_Event, frozen=True):
    """A named slot holds text or a message. With neither, it is emptied."""

    name: str
    text: str = ""
    number: int = 0


class Called(_Event, frozen=True):
    """The view went out."""

    estimate: int
    tokens: int
    """The estimate after correction by earlier usage."""
    window: int
    soft: int = 0
    """The part of the estimate that the provider may not count."""
    recall: bool = False
    marks: dict[int, list[Mark]] = {}
    overrides: dict[str, bytes] = {}


class Answered(_Event, frozen=True):
    call: int
    usage: Usage
    """Of the request as it went out, without recall rounds."""
    wants_tools: bool = False
    measures_view: bool = True
    """False if the input count is not the size of the view: hosted tools ran, or the server cut it."""
    rounds: Usage = Usage()
    text: str = ""
    """A final reply, which the client may never send back."""


class Recalled(_Event, frozen=True):
    """A reply that took recall rounds. It enters the view when the client sends back its own copy."""

    after: int
    echo: bytes
    pieces: list[Piece]
    results: list[Piece] = []
    """Answers to recall calls that were made beside the client's own."""


class Limited(_Event, frozen=True):
    """What an overflow or a silent truncation showed about the provider."""

    model: str = ""
    window: int = 0
    max_bytes: int = 0
    counts_output: bool = False
    truncates: bool = False
    named: bool = False
    """The provider named the window. Otherwise it is a guess."""
    measured: tuple[int, int] | None = None
    """The refused request by foldline's estimate and by the provider's count."""


class Attempt(_Event, frozen=True):
    trigger: Trigger
    outcome: Literal["trim", "fold", "digest", "drop", "pins", "failed", "superseded", "cancelled"]
    span: tuple[int, int]
    before: int
    after: int
    started: float
    usage: Usage = Usage()
    cost: float | None = None
    prompt: str = ""
    """The version of the summary instruction."""
    detail: str = ""


class Failure(_Event, frozen=True):
    what: str


Event = (
    Framed
    | Message
    | Restated
    | Edited
    | Rewrite
    | Undone
    | Unbound
    | Pinned
    | Called
    | Answered
    | Recalled
    | Limited
    | Attempt
    | Failure
)

# Most events are short, and mostly these words. They are part of the stored format, and never change.
_COMMON = zstd.ZstdDict(
    b'"type":"function_call_output","call_id":"call_","output":"{"type":"tool_use","id":"toolu_","name":"",'
    b'"input":{"'
    b'{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_{"type":"text","text":"'
    b'","tool_calls":[{"id":"call_","type":"function","function":{"name":"","arguments":"{\\"'
    b'{"role":"tool","tool_call_id":"call_'
    b"\x85\xa4type\xa6called\xa8estimate\xcd\xa6tokens\xcd\xa6window\xcd}\x00"
    b"\xa6recall\xc3\xa4time\xcbA\xda"
    b"\x86\xa4type\xa8answered\xa4call\xa5usage\x94\xcd\xabwants_tools\xc3"
    b"\xa6rounds\x94\x00\x00\x00\x00\xa4time\xcbA\xda"
    b'\x84\xa4type\xa7message\xa5piece\x99\xc4{"role":"assistant","content":""}\xa9assistant'
    b'\x84\xa4type\xa7message\xa5piece\x99\xc4{"role":"user","content":""}'
    b"\xa4user\x00\x90\x90\xc2\xc2\xc2\xa8spelling\xc4\x08",
    is_raw=True,
)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_compressor = zstd.ZstdCompressor(1, zstd_dict=_COMMON.as_digested_dict)
_decoder = msgspec.msgpack.Decoder(Event)


def pack(event: Event) -> bytes:
    data = msgspec.msgpack.encode(event)
    return min(data, _compressor.compress(data, _compressor.FLUSH_FRAME), key=len)


def unpack(data: bytes) -> Event:
    try:
        event: Event = _decoder.decode(
            zstd.decompress(data, _COMMON) if data.startswith(_ZSTD_MAGIC) else data
        )
    except (msgspec.DecodeError, zstd.ZstdError) as error:
        raise StoreError(f"the store holds a damaged event: {error}") from error
    return event

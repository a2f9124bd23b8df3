"""The three wire formats. Messages stay in their own format; an adapter answers questions about them."""

from foldline.errors import InputError
from foldline.wire.anthropic import Anthropic
from foldline.wire.chat import Chat
from foldline.wire.format import Format
from foldline.wire.responses import Responses

FORMATS: dict[str, Format] = {wire.name: wire for wire in (Chat(), Responses(), Anthropic())}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}: use one of {', '.join(FORMATS)}")
    return FORMATS[name]

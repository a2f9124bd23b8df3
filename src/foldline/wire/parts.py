"""What the engine sees of a message: a role and a list of parts that point back into it."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from foldline.codec import Json, encode
from foldline.errors import InputError
from foldline.wire.media import media_tokens

# "fixed" is state that the provider reads, such as tool definitions: it is never folded.
Role = Literal["instruction", "fixed", "user", "assistant", "result"]
Kind = Literal["text", "reasoning", "call", "result", "media", "other"]

CACHE_KEYS = ("cache_control", "prompt_cache_breakpoint")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_MEDIA_BLOCKS = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


class Part(Struct):
    kind: Kind
    text: str
    holder: Json
    """The object that holds the part, so that a decoded copy can be edited in place."""
    key: str = ""
    call_id: str = ""
    name: str = ""
    hosted: bool = False
    """A call that the provider runs, or its result. The client neither answers nor edits these."""
    opaque_tokens: int = 0
    """Tokens that `text` does not show: images and encrypted reasoning."""


class Reading(Struct):
    role: Role
    parts: list[Part]

    def of(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text")

    @property
    def client_calls(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "call" and not part.hosted]


def objects(value: Any, what: str) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{what} must be a list of objects")
    return value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else encode(value, sort=True).decode()


def is_text(block: Json) -> bool:
    return block.get("type") in _TEXT_BLOCKS


def block_part(block: Json) -> Part:
    """The part for a block that means the same in every format."""
    if is_text(block):
        return Part("text", as_text(block.get("text")), block, "text")
    if block.get("type") in _MEDIA_BLOCKS:
        return Part("media", "", block, opaque_tokens=media_tokens(block))
    return Part("other", as_text({key: block[key] for key in block if key not in CACHE_KEYS}), block)


def content_parts(holder: Json, key: str = "content") -> Iterator[Part]:
    content = holder.get(key)
    if isinstance(content, str):
        yield Part("text", content, holder, key)
    else:
        yield from map(block_part, objects(content, f"{key}, if not a string,"))


def result_parts(holder: Json, key: str, call_id: Any) -> list[Part]:
    """One part for all of a result's text, then one for each other block in it."""
    if isinstance(holder.get(key), dict):
        return [Part("result", "", holder, "", as_text(call_id)), block_part(holder[key])]
    inner = list(content_parts(holder, key))
    text = "\n".join(part.text for part in inner if part.kind == "text")
    return [Part("result", text, holder, key, as_text(call_id)), *(p for p in inner if p.kind != "text")]


def sealed_tokens(ciphertext: Any) -> int:
    # Base64 holds three bytes in four characters, and a token is about four bytes.
    return len(as_text(ciphertext)) * 3 // 16

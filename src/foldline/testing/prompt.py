"""A request as the provider sees it: turns of counted, fingerprinted blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.errors import InputError

IMAGE_TOKENS = 765
STANDING_ROLES = ("tools", "instructions", "system", "developer")
_MEDIA = frozenset({"image", "image_url", "input_image", "input_file", "file", "input_audio"})
_MARKERS = ("cache_control", "prompt_cache_breakpoint")

Kind = Literal["text", "call", "result", "thinking", "tool", "other"]


class RefusedError(Exception):
    """The request breaks a rule of its API."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass(frozen=True, slots=True)
class Block:
    kind: Kind
    text: str
    tokens: int
    digest: str
    markers: int
    id: str = ""
    """Of the call that this block makes or answers."""
    name: str = ""
    signature: str = ""


@dataclass(frozen=True, slots=True)
class Turn:
    role: str
    blocks: tuple[Block, ...]
    id: str = ""

    def of(self, kind: Kind) -> list[Block]:
        return [block for block in self.blocks if block.kind == kind]


def fingerprint(*parts: str) -> str:
    return xxh3_64_hexdigest("\0".join(parts).encode(errors="replace"))


def block(
    kind: Kind, source: Any, content: Any, *, id: str = "", name: str = "", signature: str = ""
) -> Block:
    """`source` is what the cache and signatures compare, and `content` is what the model reads."""
    parts = [{"text": content}] if isinstance(content, str) else content or []
    text = "\n".join(filter(None, map(_text, parts)))
    size = tokens.count(text) + IMAGE_TOKENS * sum(map(_is_media, parts))
    markers = sum(bool(part.get("cache_control")) for part in (source, *_inner(source)))
    digest = fingerprint(encode(_unmarked(source), sort=True).decode())
    return Block(kind, text, size, digest, markers, id or "", name or "", signature or "")


def content_blocks(content: Any, text_type: str = "text") -> list[Block]:
    """A string is the same as a list of one text part."""
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content or []
    return [block("text" if "text" in part else "other", part, [part]) for part in parts]


def call_block(source: Json, id: str, name: str, arguments: str) -> Block:
    try:
        decode(arguments.encode() or b"{}")
    except InputError:
        raise RefusedError(f"the arguments of call {id} are not valid JSON") from None
    return block("call", source, arguments, id=id, name=name)


def tool_blocks(definition: Json) -> list[Block]:
    if definition.get("type") == "namespace":
        return [each for tool in definition["tools"] for each in tool_blocks(tool)]
    name = (definition.get("function") or definition.get("custom") or definition).get("name")
    return [
        block("tool", definition, encode(_unmarked(definition)).decode(), name=name or definition["type"])
    ]


def read_tools(definitions: list[Json]) -> Turn:
    return Turn("tools", tuple(each for definition in definitions for each in tool_blocks(definition)))


def read_each(read: Callable[[Any], Turn], values: Iterable[Any], place: str) -> list[Turn]:
    turns = []
    for index, value in enumerate(values):
        try:
            turns.append(_read_once(read, encode(value)))
        except RefusedError as error:
            raise RefusedError(f"{place}.{index}: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise RefusedError(f"{place}.{index}: a field is missing or of the wrong type: {error}") from None
    return turns


@lru_cache(maxsize=4096)
def _read_once(read: Callable[[Any], Turn], encoded: bytes) -> Turn:
    # Clients resend their whole history, so nearly every message has been counted before.
    return read(decode(encoded))


def prefixes(
    turns: Iterable[Turn], seed: str = "", skip: Kind | None = None
) -> Iterator[tuple[Turn, Block, str]]:
    """Each block with a fingerprint of everything up to and including it, but for blocks of kind `skip`."""
    for turn in turns:
        for each in turn.blocks:
            if each.kind != skip:
                seed = fingerprint(seed, turn.role, each.digest)
            yield turn, each, seed


def size(turns: Iterable[Turn]) -> int:
    return sum(each.tokens for turn in turns for each in turn.blocks)


def _is_media(part: Json) -> bool:
    return part.get("type") in _MEDIA or (part.get("type") == "document" and part["source"]["type"] != "text")


def _text(part: Json) -> str:
    if _is_media(part):
        return ""
    return str(part["text"]) if "text" in part else encode(_unmarked(part)).decode()


def _inner(source: Json) -> list[Json]:
    content = source.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _unmarked(source: Json) -> Json:
    """SDKs write unset fields as nulls, and markers move on every call. Neither changes the prompt."""
    plain = {key: value for key, value in source.items() if key not in _MARKERS and value is not None}
    return plain | {"content": [_unmarked(part) for part in _inner(source)]} if _inner(source) else plain

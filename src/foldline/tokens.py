"""Token counts by o200k, whose vocabulary ships inside the tokenizer's wheel."""

from collections.abc import Sequence

import toktok

_ENCODING = "o200k_base"


def count_each(texts: Sequence[str]) -> list[int]:
    counts: list[int]
    try:
        counts = toktok.batch_count(texts, _ENCODING, 1)
    except UnicodeEncodeError:
        counts = count_each([text.encode(errors="replace").decode() for text in texts])
    return counts


def count(text: str) -> int:
    return count_each((text,))[0]


def head(text: str, tokens: int) -> str:
    """The longest start of `text` that takes at most `tokens`."""
    if tokens <= 0:
        return ""
    # No token is longer than 128 characters, so the rest need not be read.
    readable = text[: tokens * 128].encode(errors="replace").decode()
    return text[: len(toktok.truncate(readable, tokens, _ENCODING)[0])]

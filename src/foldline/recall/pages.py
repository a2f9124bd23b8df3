"""Bounded pages of an original text.

A page is one header line, then the text exactly. Following each header's `next: offset=` from offset 0 gives
back the whole text. Offsets count characters from 0; lines count from 1 and end at "\\n".
"""

import math
import re
import time
from collections.abc import Iterator

import regex

from foldline import tokens

_LONGEST_PATTERN = 1000
_PATTERN_SECONDS = 1.0
_LARGEST_COMPILED = 5000
# Verbose mode could hide a repeat, recursion eats memory, and a reverse search would skip matches.
_EXOTIC = re.compile(r"\(\?(?:[\w-]*[xr]|[R&]|P[>&]|[+-]?\d)")
_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 400
_RANGE = re.compile(r"L?(\d{1,12})(?:\s*(-|–|:|,|\.\.+|to)\s*(?:L?(\d{1,12})|end|\$)?)?", re.IGNORECASE)


def read_page(
    handle: str,
    text: str,
    *,
    offset: int | None = None,
    lines: str | None = None,
    pattern: str | None = None,
    budget: int = 2000,
) -> str:
    """A page of about `budget` tokens at most, or one line that says what to ask for instead.

    `lines` and `offset` choose the part to read; with `pattern`, only the matches in that part are shown.
    """
    if not text:
        return f"[{handle} is empty]"
    start, end = 0, len(text)
    if lines:
        span = _line_span(text, lines)
        if span is None:
            last = _line_at(text, len(text) - 1)
            return f'[{handle} has lines 1-{last}. Give lines within that, such as "1-{min(last, 40)}".]'
        start, end = span
    if offset is not None:
        if not 0 <= offset < len(text):
            return f"[{handle} has {len(text)} characters. Give an offset from 0 to {len(text) - 1}.]"
        # A model that pages on often repeats its line range beside the new offset.
        start, end = max(start, offset), end if offset < end else len(text)
    if pattern:
        return _matches_page(handle, text, pattern, start, end, budget)
    room = budget - tokens.count(_header(handle, text, len(text) - 1, len(text) - 1)) - 4
    stop = start + max(1, fitting(text[start : min(end, start + budget * 128)], room))
    if stop < end and (newline := text.rfind("\n", (start + stop) // 2, stop)) >= 0:
        stop = newline + 1
    return f"{_header(handle, text, start, stop)}\n{text[start:stop]}"


def fitting(text: str, budget: int) -> int:
    """How many characters from the start fit in `budget` tokens."""
    return len(tokens.head(text, budget))


def _header(handle: str, text: str, start: int, stop: int) -> str:
    first, last, total = (_line_at(text, place) for place in (start, stop - 1, len(text) - 1))
    onward = f"next: offset={stop}" if stop < len(text) else "end"
    return f"[{handle} lines {first}-{last} of {total}, characters {start}-{stop} of {len(text)}; {onward}]"


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _line_span(text: str, lines: str) -> tuple[int, int] | None:
    match = _RANGE.fullmatch(lines.strip("[]() "))
    if match is None:
        return None
    first = max(int(match[1]), 1)
    last = int(match[3]) if match[3] else len(text) if match[2] else first
    start = _skip_lines(text, 0, first - 1)
    return (
        (start, _skip_lines(text, start, last - first + 1)) if start < len(text) and first <= last else None
    )


def _skip_lines(text: str, offset: int, count: int) -> int:
    for _ in range(count):
        offset = text.find("\n", offset) + 1
        if offset == 0:
            return len(text)
    return offset


def _matches_page(handle: str, text: str, pattern: str, start: int, end: int, budget: int) -> str:
    if len(pattern) > _LONGEST_PATTERN:
        return f"[The pattern is too long. Give at most {_LONGEST_PATTERN} characters.]"
    deadline = time.monotonic() + _PATTERN_SECONDS
    room = budget - tokens.count(handle) - 30
    reach = max(1, min(_CONTEXT_CHARACTERS, room // 4))
    blocks: list[str] = []
    onward = "no more"
    try:
        for left, right in _excerpts(text, pattern, start, end, deadline, reach):
            block = f"[line {_line_at(text, left)}, offset {left}]\n{text[left:right]}".removesuffix("\n")
            room -= tokens.count(block) + 1
            if blocks and (room < 0 or time.monotonic() > deadline):
                onward = f"next: same pattern, offset={left}"
                break
            blocks.append(block if room >= 0 else block[: fitting(block, budget - 30)])
    except (TimeoutError, MemoryError):
        return "[The pattern took too long. Give a simpler one, or plain text.]"
    if not blocks:
        part = "" if (start, end) == (0, len(text)) else f"characters {start}-{end} of "
        return f"[No match in {part}{handle}. Give a shorter pattern, or read from offset=0.]"
    return "\n".join([f"[{handle} matches with the lines around them; {onward}]", *blocks])


def _excerpts(
    text: str, pattern: str, start: int, end: int, deadline: float, reach: int
) -> Iterator[tuple[int, int]]:
    """The spans around each match, for the first reading of the pattern that matches at all."""
    for reading in _readings(pattern):
        place = start
        while place < end:
            match = reading.search(text, place, end, timeout=_left(deadline))
            if match is None:
                break
            # Lookbehind and \K can put a match outside the part that was searched.
            first = min(max(match.start(), place), end - 1)
            last = min(max(match.end() - 1, first), first + reach)
            before = text[max(place, first - reach) : first].split("\n")[-_CONTEXT_LINES - 1 :]
            after = text[last : min(end, last + reach)].split("\n")[: _CONTEXT_LINES + 1]
            place = min(end, last + len("\n".join(after)) + 1)
            # A later match that the excerpt would cut in two is left whole for the next one.
            for later in reading.finditer(text, last + 1, min(end, place + reach), timeout=_left(deadline)):
                if last < later.start() < place < later.end():
                    place = later.start()
            yield first - len("\n".join(before)), place
        if place > start:
            return


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.05)


def _readings(pattern: str) -> Iterator["regex.Pattern[str]"]:
    """The pattern as a regular expression and as plain text, first as written and then in any case."""
    sources = [pattern] if _compiles_quickly(pattern) else []
    for flags in (regex.MULTILINE, regex.MULTILINE | regex.IGNORECASE):
        for source in dict.fromkeys([*sources, regex.escape(pattern)]):
            try:
                yield regex.compile(source, flags, cache_pattern=False)
            except (regex.error, RecursionError, OverflowError, ValueError, KeyError):
                continue


def _compiles_quickly(pattern: str) -> bool:
    # Compiling has no timeout, and writes a repeated piece out once for each time that it must match.
    size = len(pattern) + sum(int(count) for count in re.findall(r"\{(\d+)", pattern))
    copies = math.prod(int(count or 1) + 1 for count in re.findall(r"\)(?:\+|\{(\d+))", pattern))
    return size * copies <= _LARGEST_COMPILED and not _EXOTIC.search(pattern)

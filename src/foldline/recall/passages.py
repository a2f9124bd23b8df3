"""History as search sees it: documents, cut into passages.

Passages tile their document exactly, and a line of up to 512 characters is never split.
"""

from collections.abc import Iterator
from dataclasses import dataclass

SHORTEST = 512
LONGEST = 1024

# Best first. The escaped newline is a line break inside JSON.
_BREAKS = ("\n", "\\n", "。", ". ", "},", "，", ", ", " ", ",")


@dataclass(frozen=True, slots=True)
class Document:
    handle: str
    """What opens the original, such as "m12" or "m12.2"."""
    source: str
    """Who wrote it, such as "user", "assistant", "call Bash" or "result Bash"."""
    time: float
    """Seconds since the epoch, or 0 if unknown."""
    step: int
    text: str


@dataclass(frozen=True, slots=True)
class Passage:
    """A place in a document. It holds no copy of the text."""

    document: Document
    offset: int
    end: int
    line: int

    @property
    def text(self) -> str:
        return self.document.text[self.offset : self.end]


def cut(document: Document) -> Iterator[Passage]:
    """Passages of 512 to 1,024 characters. Only the last can be shorter."""
    text = document.text
    offset, line = 0, 1
    while offset < len(text):
        end = _end(text, offset)
        yield Passage(document, offset, end, line)
        line += text.count("\n", offset, end)
        offset = end


def _end(text: str, start: int) -> int:
    if len(text) - start <= LONGEST:
        return len(text)
    for mark in _BREAKS:
        # The earliest break gives short passages, so more places fit in one answer.
        found = text.find(mark, start + SHORTEST - len(mark), start + LONGEST)
        if found >= 0:
            return found + len(mark)
    return start + LONGEST

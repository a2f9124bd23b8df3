"""Tells apart what travels in user messages: the user's words, standing instructions and client notes."""

import re

from foldline.log.history import History
from foldline.log.piece import Piece
from foldline.wire.parts import Part

_STANDING = re.compile(
    r"""\s*+(?:\#*+\s*+(?:contents\ of\ )?\S{0,200}\b(?:AGENTS|CLAUDE|GEMINI)\.md\b
        (?:\ instructions[^\n]*|:\ *(?=\n)|\ *(?=\n(?![\w./-]+\n)))
      | <(?:user_instructions|instructions|environment_context|project_instructions)>)""",
    re.IGNORECASE | re.VERBOSE,
)
_REMINDER = "<system-reminder>"
_OUTER_TAG = re.compile(r"\s*<([a-z][\w ]{2,40})>.*</\1>\s*", re.DOTALL)
# These tags wrap unrelated texts, so a later one does not replace an earlier one.
_GENERIC_TAG = re.compile(r"(?:system|instructions?|important|notes?|rules?|reminder|policy|context)$")


def is_standing(part: Part, *, opening: bool) -> bool:
    """Project rules that a client sends in a user message. `opening` is before the first reply."""
    return bool(_STANDING.match(part.text)) or (opening and _is_reminder(part))


def spoken_parts(history: History, number: int) -> list[Part]:
    piece = history.original(number)
    if not may_be_spoken(piece):
        return []
    parts = piece.read(history.wire).of("text")
    return [p for p in parts if p.text.strip() and not _is_reminder(p) and not _STANDING.match(p.text)]


def may_be_spoken(piece: Piece) -> bool:
    return piece.role == "user" or (piece.role == "result" and b'"tool_result"' in piece.raw)


def subject(text: str) -> str:
    """Instructions with the same subject replace each other."""
    tag = _OUTER_TAG.fullmatch(text)
    if tag and not _GENERIC_TAG.match(tag[1]):
        return tag[1]
    heading = _STANDING.match(text)
    return heading[0].strip() if heading and ".md" in heading[0] else text


def _is_reminder(part: Part) -> bool:
    text = part.text.strip()
    return text.startswith(_REMINDER) and text.endswith("</system-reminder>") and text.count(_REMINDER) == 1

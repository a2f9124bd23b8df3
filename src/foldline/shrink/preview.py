"""Previews of long text: exact, in whole lines where it has lines, with each gap marked."""

import re

from foldline import tokens

_ERROR_WORD = re.compile(
    r"(?:rror|RROR|xception|raceback|atal|ATAL|anic|ailed|ailure|FAIL|denied)\b|错误|失败"
)
# Mentions in source code are not what a reader of a log is looking for.
_CODE = re.compile(r"[;{},(]\s*$|\b(?:return|raise|throw|except|catch|import|def|func|class)\b|//|!= nil")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_LONGEST_ERROR_LINE = 300
_MOST_ERROR_LINES = 20
_MARKER_TOKENS = 30


def preview(text: str, budget: int, handle: str | None, *, errors: bool = True, original: bool = True) -> str:
    """`text` in about `budget` tokens. With `original`, gaps give line numbers that the handle can open."""
    budget = max(0, budget - _MARKER_TOKENS)
    # A log inside a JSON string has its line ends escaped. The copy keeps every position.
    lined = text.replace("\\n", " \n") if text.count("\\n") > 8 * (text.count("\n") + 1) else text
    head_end = _head_end(text, lined, int(budget * 0.6))
    tail_start = max(head_end, _tail_start(text, lined, int(budget * 0.25)))
    found = _error_lines(lined, head_end, tail_start, int(budget * 0.15)) if errors else []
    shown = [text[:head_end]]
    position, line = head_end, text.count("\n", 0, head_end) + 1
    for start, end in [*found, (tail_start, len(text))]:
        if start > position:
            last = line + text.count("\n", position, start - 1)
            whole_lines = text[start - 1] == "\n" or start == len(text)
            if not original:
                gap = f"{start - position} characters"
            elif whole_lines and (position == 0 or text[position - 1] == "\n"):
                gap = f"lines {line}-{last}"
            else:
                gap = f"characters {position}-{start}"
            where = f"; foldline_read {handle}" if handle and position == head_end else ""
            fresh_line = "" if position == 0 or text[position - 1] == "\n" else "\n"
            shown.append(f"{fresh_line}[… {gap} omitted{where} …]\n")
        shown.append(text[start:end])
        line += text.count("\n", position, end)
        position = end
    return "".join(shown)


def _head_end(text: str, lined: str, budget: int) -> int:
    end = len(tokens.head(text, budget))
    line_end = lined.rfind("\n", 0, end) + 1
    return line_end if _cut_at_line(lined, line_end, end) else end


def _tail_start(text: str, lined: str, budget: int) -> int:
    length = min(len(text), budget * 5)
    while length and (count := tokens.count(text[-length:])) > budget:
        length = int(length * budget / count * 0.95)
    start = len(text) - length
    line_start = lined.rfind("\n", 0, start) + 1
    if line_start == start or not _cut_at_line(lined, line_start, start):
        return start
    return lined.find("\n", start) + 1 or len(text)


def _cut_at_line(text: str, line_start: int, position: int) -> bool:
    """Only a line too long to be read as one, such as minified JSON, is cut in the middle."""
    line_end = text.find("\n", position)
    return (len(text) if line_end < 0 else line_end) - line_start < 1000


def _error_lines(text: str, start: int, end: int, budget: int) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    shapes: set[str] = set()
    while len(spans) < _MOST_ERROR_LINES and budget > 0 and (match := _ERROR_WORD.search(text, start, end)):
        line_start = text.rfind("\n", 0, match.start()) + 1
        line_end = text.find("\n", match.end(), end) + 1
        if not line_end:
            break
        line = text[line_start:line_end]
        readable = line_start >= start and len(line) <= _LONGEST_ERROR_LINE
        if readable and (shape := line.translate(_NO_DIGITS)) not in shapes:
            shapes.add(shape)
            if not _CODE.search(line) and (cost := tokens.count(line) + 12) <= budget:
                spans.append((line_start, line_end))
                budget -= cost
        start = line_end
    return spans

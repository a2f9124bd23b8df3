"""The two tools that a model is given, and the reading of its calls to them."""

import re
from dataclasses import dataclass

from foldline.codec import Json, decode
from foldline.errors import InputError

SEARCH = "foldline_search"
READ = "foldline_read"


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class Search:
    query: str


@dataclass(frozen=True, slots=True)
class Read:
    handle: str
    offset: int | None = None
    lines: str | None = None
    pattern: str | None = None


# These are sent with every request, so every word costs.
TOOLS: tuple[Tool, ...] = (
    Tool(
        SEARCH,
        "Search this conversation's full history, including parts no longer shown, by keywords. "
        "Use before guessing or redoing work.",
        {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    ),
    Tool(
        READ,
        "Read the exact original text behind a handle such as m12.",
        {
            "type": "object",
            "properties": {
                "handle": {"type": "string"},
                "offset": {"type": "integer", "description": "in characters"},
                "lines": {"type": "string", "description": "e.g. 120-160"},
                "pattern": {"type": "string", "description": "regex"},
            },
            "required": ["handle"],
        },
    ),
)

_USAGE = {
    SEARCH: f'Call {SEARCH} with JSON such as {{"query": "words to find"}}.',
    READ: f'Call {READ} with JSON such as {{"handle": "m12"}}, and optionally offset, lines or pattern.',
}
_HANDLE = re.compile(r"\bm\d+(?:\.\d+)*\b", re.IGNORECASE)
_BLANK = re.compile(r"^(?:null|none)$", re.IGNORECASE)
_OFFSET = re.compile(r"(-?\d{1,15})(?:\.0*)?")


def parse(name: str, arguments: str | Json) -> Search | Read | str:
    """The call that the model meant, or a short answer that tells it how to call."""
    if name not in _USAGE:
        return f"There is no such tool. Use {SEARCH} or {READ}."
    given = {key.lower(): _text(value) for key, value in _fields(arguments).items()}
    if name == SEARCH:
        query = given.get("query", "").strip()
        return Search(query) if query else _USAGE[SEARCH]
    handle = given.get("handle", "")[:200].strip("[]<>(){}\"'` \n")
    if not handle:
        return _USAGE[READ]
    place, lines = (_BLANK.sub("", given.get(key, "").strip()) for key in ("offset", "lines"))
    offset = _OFFSET.fullmatch(place.replace(",", ""))
    if place and offset is None:
        return "The offset must be a whole number of characters, such as 0."
    usual = _HANDLE.search(f"m{handle}" if handle[0].isdigit() else handle)
    return Read(
        usual[0].lower() if usual else handle,
        int(offset[1]) if offset else None,
        lines or None,
        given.get("pattern") or None,
    )


def _fields(arguments: object) -> Json:
    # Twice, because some models encode their arguments twice.
    for _ in range(2):
        if isinstance(arguments, str):
            try:
                arguments = decode(arguments.encode(errors="replace"))
            except InputError:
                return {}
    return arguments if isinstance(arguments, dict) else {}


def _text(value: object) -> str:
    if isinstance(value, list):
        return (", " if all(isinstance(item, int) for item in value) else " ").join(map(str, value))
    return str(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else ""

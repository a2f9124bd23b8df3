"""A file as a list of JSON values, however it is compressed, indented or split over lines."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from foldline.codec import decode
from foldline.errors import InputError
from foldline.transcripts.transcript import Notes

MAX_BYTES = 512 * 2**20
MAX_DEPTH = 200

_GZIP_MAGIC = b"\x1f\x8b"
_BLANK = re.compile(r"\s*")
_SCANNER = json.JSONDecoder(parse_int=str)

Shape = TypeVar("Shape")


class Record(NamedTuple):
    place: str
    value: Any

    def read(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.convert(self.value, shape)
        except msgspec.ValidationError as error:
            raise self.error(str(error)) from None
        except RecursionError:
            raise self.error("the JSON is nested too deeply") from None

    def has(self, *keys: str) -> bool:
        return isinstance(self.value, dict) and all(key in self.value for key in keys)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")


def read_records(path: Path, notes: Notes) -> list[Record]:
    """The file's values in order. A file that is one array gives its items."""
    text = _read_text(path).rstrip()
    if not text:
        raise InputError("the file is empty")
    if text.lstrip()[0] not in "[{":
        raise InputError("not JSON: the file starts with neither { nor [")
    records = list(_split(text, notes))
    if len(records) == 1 and isinstance(records[0].value, list):
        return [Record(f"item {number}", item) for number, item in enumerate(records[0].value, 1)]
    return records


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise InputError(f"the JSON is nested too deeply (the limit is {MAX_DEPTH} levels)")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES // 2**20} MiB, uncompressed")
        # Decoded as unfinished input, since a log that is still being written may end inside a character.
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"damaged gzip data: {error}") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start}: not UTF-8 text; save the file as UTF-8") from None


def _split(text: str, notes: Notes) -> Iterator[Record]:
    start = done = 0
    line = 1
    one_per_line = True
    while (found := _skip_blank(text, done)) < len(text):
        line += text.count("\n", start, found)
        start = found
        try:
            end = _line_end(text, start) if one_per_line else _value_end(text, start)
            value = decode(text[start:end].encode())
        except json.JSONDecodeError as error:
            if done and _is_cut_short(text, start, error):
                notes["cut-off last record left out"] += 1
                return
            cause = re.sub(r"( starting)? at$", "", error.msg)
            raise InputError(f"line {error.lineno}, column {error.colno}: not JSON: {cause}") from None
        except InputError as error:
            if not one_per_line:
                raise InputError(f"line {line}: {error}") from None
            # Lines are the fast way to find where values end. From here on a parser finds it.
            one_per_line = False
        else:
            done = end
            yield Record(f"line {line}", value)


def _skip_blank(text: str, start: int) -> int:
    blank = _BLANK.match(text, start)
    return blank.end() if blank else start


def _line_end(text: str, start: int) -> int:
    return text.find("\n", start) + 1 or len(text)


def _value_end(text: str, start: int) -> int:
    try:
        return _SCANNER.raw_decode(text, start)[1]
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None


def _is_cut_short(text: str, start: int, error: json.JSONDecodeError) -> bool:
    """Whether the value at `start` is an object that is sound until the file ends, and not a mistyped one."""
    closed = text.find("}", error.pos) >= 0 and not error.msg.startswith("Unterminated string")
    return text[start] == "{" and not closed and text.find("\n{", start) < 0

"""JSON in and out."""

import json
import re
from typing import Any

import msgspec

from foldline.errors import InputError, LimitError

Json = dict[str, Any]

MAX_DEPTH = 200
_TOO_DEEP = f"the JSON is nested too deeply: the limit is {MAX_DEPTH} levels"
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def decode(data: bytes | msgspec.Raw, shape: Any = Any) -> Any:
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.DecodeError:
            return msgspec.json.decode(_without_half_characters(bytes(data)), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(str(error)) from None
    except RecursionError:
        raise LimitError(_TOO_DEEP) from None


def encode(value: Any, *, sort: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None)
    except UnicodeEncodeError:
        return _without_half_characters(json.dumps(value, sort_keys=sort).encode())


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (inner.values() if isinstance(inner, dict) else inner for inner in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise LimitError(_TOO_DEEP)


def _without_half_characters(data: bytes) -> bytes:
    # Clients that cut strings by UTF-16 length leave lone surrogates, which are not text.
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)

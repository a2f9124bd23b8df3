"""JSON tool results as compact tables, optionally cut down to an allow-list of fields.

    total: 3
    orders: 3 rows, all with {status:paid}: id,note,price{net,tax} (empty = absent)
     7,"late, again",1.10,null
     "8",,20,3.80
     9,gift,5,0.95

Every value survives. Numbers keep their spelling, a string is quoted as JSON whenever it could be read as
anything else, and a repeated key is a repeated column. Spacing, escapes and key order do not survive.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foldline import tokens

MIN_CHARACTERS = 200
MIN_SAVING = 0.1

_OPENS_RECORDS = re.compile(r'[\s\[]*+\{\s*+"')
_UNSAFE = r'\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff,"{}\[\]'
_NEEDS_QUOTES = re.compile(
    rf"[{_UNSAFE}]|\A\s|\s\Z|\A\d+ (?:rows|groups)"
    r"|\A(?:|null|true|false|NaN|-?Infinity|[-+]?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?)\Z"
)
_NAME_NEEDS_QUOTES = re.compile(rf"[{_UNSAFE}:()]|\A\s|\s\Z|\A\Z|\A\d+ (?:rows|groups)")
_LEFT_RAW_BY_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class _Number:
    spelling: str


# A key is a name and how often that name came before it in the same object.
_Key: TypeAlias = tuple[str, int]
_Object: TypeAlias = "dict[_Key, _Value]"
_Value: TypeAlias = "_Object | list[_Value] | _Number | str | bool | None"
_Column: TypeAlias = list[str]


def reshape(
    text: str, *, fields: Sequence[str] = (), table: bool | None = None, oversized: bool = False
) -> str | None:
    """A smaller form of a tool result, or None to leave it as it is.

    `fields` keeps only these fields of each record, nested ones by dotted path. `table` forces or forbids
    the table. By default one is made when it saves tokens and the text cannot be a file that the agent will
    edit by exact match: it is one line, is `oversized` and would be cut anyway, or has lost fields.
    """
    if not _OPENS_RECORDS.match(text):
        return None
    if table is None and not fields and not _may_change(text, oversized):
        return None
    if table is False and not fields:
        return None
    try:
        return _reshaped(text, frozenset(fields), table, oversized)
    except (json.JSONDecodeError, RecursionError):
        return None


def _reshaped(text: str, fields: frozenset[str], table: bool | None, oversized: bool) -> str | None:
    whole = _parse(text)
    kept = _select(whole, fields)[1] if fields else whole
    plain = _json(kept) if kept is not whole and kept != whole else None
    if table is None and plain is None and not _may_change(text, oversized):
        return None
    lines = None if table is False else _block(kept, "")
    if lines is None:
        return plain
    tabled = "\n".join(lines)
    if table:
        return tabled
    before, after = tokens.count_each((plain or text, tabled))
    return tabled if after <= before * (1 - MIN_SAVING) else plain


def _may_change(text: str, oversized: bool) -> bool:
    return len(text) >= MIN_CHARACTERS and (oversized or "\n" not in text.strip())


def _object(pairs: list[tuple[str, _Value]]) -> _Object:
    members = {(name, 0): value for name, value in pairs}
    if len(members) < len(pairs):
        seen: Counter[str] = Counter()
        members = {}
        for name, value in pairs:
            members[name, seen[name]] = value
            seen[name] += 1
    return members


# msgspec cannot report repeated keys or the spelling of an integer, so this is the standard parser.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_Number, parse_float=_Number, parse_constant=_Number
)


def _parse(text: str) -> _Value:
    value: _Value
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError:
        value = [_DECODER.decode(line) for line in text.split("\n") if line.strip()]
    return value


def _select(value: _Value, fields: frozenset[str]) -> tuple[int, _Value]:
    """How many fields the value's records match at best, and the value with only those.

    The records are the objects that match most. What surrounds them, such as a page cursor, is kept, and
    so is a value that matches nothing, such as an error.
    """
    if isinstance(value, list):
        items = [_select(item, fields) for item in value]
        best = max((matches for matches, _ in items), default=0)
        if best and any(isinstance(item, dict) and _matches(item, fields) == best for item in value):
            return best, _only(value, fields)
        return best, [item for _, item in items]
    if not isinstance(value, dict):
        return 0, value
    members = {key: _select(member, fields) for key, member in value.items()}
    best = max((matches for matches, _ in members.values()), default=0)
    own = _matches(value, fields)
    if own and own >= best:
        return own, _only(value, fields)
    return best, {key: member if n == best else value[key] for key, (n, member) in members.items()}


def _matches(record: _Object, fields: frozenset[str]) -> int:
    return sum(name in fields or bool(_below(name, fields)) for name, _ in record)


def _below(name: str, fields: frozenset[str]) -> frozenset[str]:
    prefix = f"{name}."
    return frozenset(field.removeprefix(prefix) for field in fields if field.startswith(prefix))


def _only(value: _Value, fields: frozenset[str]) -> _Value:
    if isinstance(value, list):
        return [_only(item, fields) for item in value]
    if not isinstance(value, dict):
        return value
    kept: _Object = {}
    for key, member in value.items():
        if key[0] in fields:
            kept[key] = member
        elif below := _below(key[0], fields):
            kept[key] = _only(member, below)
    return kept


def _block(value: _Value, indent: str) -> list[str] | None:
    """The value on several lines, or None if it holds no table. The first line is not indented."""
    if table := _table(value, top=not indent):
        return [table[0], *(indent + row for row in table[1:])]
    if not isinstance(value, dict):
        return None
    blocks = {key: _block(member, indent + " ") for key, member in value.items()}
    if not any(blocks.values()):
        return None
    lines = [""] if indent else []
    for key, block in blocks.items():
        first, *rest = block or [_inline(value[key])]
        lines += [f"{indent}{_name(key)}: {first}".rstrip(" "), *rest]
    return lines


def _table(value: _Value, *, top: bool) -> list[str] | None:
    if isinstance(value, dict):
        return _keyed_table(value)
    if not isinstance(value, list) or len(value) < (1 if top else 2):
        return None
    groups = [item for item in value if isinstance(item, list)]
    if len(groups) == len(value) and len({len(group) for group in groups}) == 1:
        records = _records([item for group in groups for item in group], filled=0.2)
        return _rows(f"{len(groups)} groups of {len(groups[0])} rows", records) if records else None
    records = _records(value, filled=0.2)
    return _rows(f"{len(value)} rows", records) if records else None


def _keyed_table(value: _Object) -> list[str] | None:
    """An object of records, such as items by id."""
    records = _records(list(value.values()), filled=0.5)
    if records is None or len(records) < 2:
        return None
    names = [name for name, _ in value]
    for key in records[0]:
        if not key[1] and all(record.get(key) == name for record, name in zip(records, names, strict=True)):
            return _rows(f"{len(records)} rows keyed by {_name(key)}", records)
    return _rows(f"{len(records)} rows", records, keys=[_inline(name) for name in names])


def _records(values: Sequence[_Value], *, filled: float) -> list[_Object] | None:
    """The values if they are objects alike enough to fill more than this share of a table's cells."""
    records = [value for value in values if isinstance(value, dict) and value]
    if len(records) < len(values):
        return None
    cells = len(records) * len({key for record in records for key in record})
    return records if sum(map(len, records)) > cells * filled else None


def _rows(title: str, records: list[_Object], keys: _Column | None = None) -> list[str]:
    shared = _shared(records)
    if shared:
        title += f", all with {_inline(shared)}"
        records = [{key: value for key, value in record.items() if key not in shared} for record in records]
    columns = [keys] if keys else []
    header = ",".join(["(key)"] * len(columns) + list(_headings(records, columns)))
    legend = " (empty = absent)" if any("" in column for column in columns) else ""
    return [f"{title}: {header}{legend}", *map(",".join, zip(*columns, strict=True))]


def _shared(records: list[_Object]) -> _Object:
    """Members that are the same in every record, unless that would leave a row with nothing."""
    shared = {
        key: value
        for key, value in records[0].items()
        if all(key in record and record[key] == value and (key[0], 1) not in record for record in records)
    }
    return shared if len(records) > 2 and all(len(record) > len(shared) for record in records) else {}


def _headings(records: list[_Object], columns: list[_Column]) -> Iterator[str]:
    """Yields a heading for each key, and adds its column, or a nested record's columns, to `columns`."""
    for key in dict.fromkeys(key for record in records for key in record):
        if nested := _records([record.get(key) for record in records], filled=0.5):
            yield f"{_name(key)}{{{','.join(_headings(nested, columns))}}}"
        else:
            columns.append([_inline(record[key]) if key in record else "" for record in records])
            yield _name(key)


def _inline(value: _Value) -> str:
    if isinstance(value, str):
        return _quoted(value) if _NEEDS_QUOTES.search(value) else value
    if isinstance(value, dict):
        return "{" + ",".join(f"{_name(key)}:{_inline(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_inline, value)) + "]"
    return _json(value)


def _json(value: _Value) -> str:
    if isinstance(value, _Number):
        return value.spelling
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quoted(name)}:{_json(member)}" for (name, _), member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _name(key: _Key) -> str:
    return _quoted(key[0]) if _NAME_NEEDS_QUOTES.search(key[0]) else key[0]


def _quoted(text: str) -> str:
    return _LEFT_RAW_BY_JSON.sub(lambda raw: f"\\u{ord(raw[0]):04x}", json.dumps(text, ensure_ascii=False))

"""Reads a reshaped result back, to prove that it holds every value.

Numbers come back as ("number", spelling) and objects as ("object", pairs sorted by name).
"""

import json
import re

WORDS = {"null": None, "true": True, "false": False}
NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity")
TITLE = re.compile(r"(?:(\d+) groups of )?(\d+) rows")
ABSENT = object()


def number(spelling):
    return "number", spelling


def members(pairs):
    return "object", sorted(pairs, key=lambda pair: pair[0])


def parse_json(text):
    hooks = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), number)
    return json.loads(text, object_pairs_hook=members, **hooks)


def parse_table(text):
    lines = text.split("\n")[::-1]
    value = table(Line(lines.pop()), lines, 0) if TITLE.match(text) else block(lines, 0)
    assert not lines
    return value


class Line:
    def __init__(self, text):
        self.rest = text

    def take(self, prefix):
        found = self.rest.startswith(prefix)
        self.rest = self.rest.removeprefix(prefix)
        return found

    def until(self, stops):
        end = re.match(f"[^{stops}]*", self.rest).end()
        word, self.rest = self.rest[:end], self.rest[end:]
        return word

    def quoted(self):
        text, end = json.JSONDecoder().raw_decode(self.rest)
        self.rest = self.rest[end:]
        return text

    def name(self):
        return self.quoted() if self.rest.startswith('"') else self.until(",:{}")

    def pair(self):
        name = self.name()
        assert self.take(":")
        return name, self.value()

    def series(self, read, close):
        items = []
        while not (self.take(close) if close else not self.rest):
            items.append(read())
            self.take(",")
        return items

    def value(self):
        if self.rest.startswith('"'):
            return self.quoted()
        if self.take("{"):
            return members(self.series(self.pair, "}"))
        if self.take("["):
            return self.series(self.value, "]")
        word = self.until(r",}\]")
        return number(word) if NUMBER.fullmatch(word) else WORDS.get(word, word or ABSENT)

    def heading(self):
        return self.name(), self.series(self.heading, "}") if self.take("{") else None

    def record(self, headings):
        pairs = []
        for name, nested in headings:
            pairs.append((name, members(self.record(nested)) if nested else self.value()))
            if not nested:
                self.take(",")
        return [pair for pair in pairs if pair[1] is not ABSENT]


def block(lines, depth):
    pairs = []
    while lines and lines[-1].startswith(" " * depth):
        line = Line(lines.pop()[depth:])
        name = line.name()
        if not line.take(": "):
            pairs.append((name, block(lines, depth + 1)))
        else:
            pairs.append((name, table(line, lines, depth + 1) if TITLE.match(line.rest) else line.value()))
    return members(pairs)


def table(line, lines, depth):
    title = TITLE.match(line.rest)
    groups, size = int(title[1] or 1), int(title[2])
    line.rest = line.rest[title.end() :].removesuffix(" (empty = absent)")
    key = line.name() if line.take(" keyed by ") else None
    shared = line.value()[1] if line.take(", all with ") else []
    assert line.take(": ")
    own_keys = line.take("(key),")
    headings = line.series(line.heading, None)
    names, records = [], []
    for _ in range(groups * size):
        row = Line(lines.pop()[depth:])
        if own_keys:
            names.append(row.value())
            row.take(",")
        pairs = shared + row.record(headings)
        assert not row.rest
        names += [value for name, value in pairs if name == key][:1]
        records.append(members(pairs))
    if names:
        return members(zip(names, records, strict=True))
    return [records[at : at + size] for at in range(0, len(records), size)] if title[1] else records

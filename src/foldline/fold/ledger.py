"""What the log says about files, commands and identifiers. It reads each message once, as the log grows."""

import re
from collections.abc import Iterable

from msgspec import Struct

from foldline.log.history import History
from foldline.log.sections import Section, arguments_of, paths_in, sections_of

_WORD = re.compile(r"https?://[^\s\"'<>)\]\\`]{4,200}|[\w./~@-]{6,}", re.ASCII)
_TELLTALE = re.compile(r"[\d_/]|\w\.\w|[a-z][A-Z]", re.ASCII)
_LONGEST = 200
_MOST_IDENTIFIERS = 40_000
_COMMAND_ARGUMENTS = ("command", "cmd", "keystrokes", "query", "url", "pattern", "input")
_WRITING = re.compile(r"write|edit|replace|create|patch|insert|delete|update", re.IGNORECASE)
_PATCHED_FILE = re.compile(r"\*\*\* (?:Add|Update|Delete) File: ([^\s\\]+)")
_CHUNK_ID = re.compile(r"\AChunk ID: \w+")
_EXIT_CODE = re.compile(r"(?:exit(?:ed with)?[ _]code|returncode)\W{0,4}(\d+)", re.IGNORECASE)
_TROUBLE = re.compile(
    r"^\W*(?:error|fatal|traceback|fail(?:ed)?)\b|\b[1-9]\d* failed", re.IGNORECASE | re.MULTILINE
)


def identifiers_in(text: str) -> list[str]:
    words = (word.rstrip(".,;:-") for word in dict.fromkeys(_WORD.findall(text)))
    return [word for word in words if 6 <= len(word) <= _LONGEST and _TELLTALE.search(word)]


class Action(Struct):
    """A tool call and what came of it."""

    number: int
    handle: str
    tool: str
    subject: str
    is_file: bool = False
    changed: bool = False
    outcome: str = ""


class Sighting(Struct, gc=False):
    source: Action
    last: int
    uses: int = 0
    crowd: int = 0
    """How many identifiers stood beside it when it was last seen."""


class Ledger:
    def __init__(self) -> None:
        self.identifiers: dict[str, Sighting] = {}
        self.files: dict[str, Action] = {}
        self.commands: dict[str, Action] = {}
        self.upto = 0
        self._open: dict[str, Action] = {}

    def catch_up(self, history: History, upto: int) -> None:
        for number in range(self.upto + 1, upto + 1):
            for section in sections_of(history, number):
                self._read(number, section)
            if len(self.identifiers) > 2 * _MOST_IDENTIFIERS:
                ranked = sorted(self.identifiers.items(), key=lambda item: item[1].last + 200 * item[1].uses)
                self.identifiers = dict(ranked[-_MOST_IDENTIFIERS:])
        self.upto = max(self.upto, upto)

    def _read(self, number: int, section: Section) -> None:
        part = section.part
        if part.kind == "call":
            arguments = arguments_of(part.text)
            action = self._open[part.call_id] = self._action(number, section, arguments)
            for sighting in self._sight("\n".join(arguments.values()), action, number):
                sighting.uses += 1
        elif part.kind == "result":
            action = self._open.pop(part.call_id, Action(number, section.handle, "output", ""))
            if not action.changed:
                action.handle = section.handle
            action.outcome = _outcome(part.text, bool(part.holder.get("is_error")))
            self._sight(_CHUNK_ID.sub("", part.text, 1), action, number)
        elif part.kind == "text":
            self._sight(part.text, Action(number, section.handle, section.source, ""), number)

    def _action(self, number: int, section: Section, arguments: dict[str, str]) -> Action:
        tool = section.part.name
        paths = paths_in(arguments)
        patched = _PATCHED_FILE.findall(section.part.text)
        command = next((arguments[key] for key in _COMMAND_ARGUMENTS if arguments.get(key)), "")
        if patched or (paths and " " not in command and "pattern" not in arguments):
            changed = bool(patched or _WRITING.search(command or tool))
            actions = [Action(number, section.handle, tool, path, True, changed) for path in patched or paths]
            for action in actions:
                earlier = self.files.pop(action.subject, None)
                # A file that was changed stays listed as changed, with the handle of that change.
                self.files[action.subject] = (
                    earlier if earlier and earlier.changed and not changed else action
                )
            return actions[0]
        subject = " ".join((command or " ".join(arguments.values()))[:400].split())
        self.commands.pop(subject, None)
        action = self.commands[subject] = Action(number, section.handle, tool, subject)
        return action

    def _sight(self, text: str, source: Action, number: int) -> Iterable[Sighting]:
        known = self.identifiers
        words = identifiers_in(text)
        sightings = []
        for word in words:
            sighting = known.get(word)
            if sighting is None:
                sighting = known[word] = Sighting(source, number)
            elif source.subject:
                sighting.source = source
            sighting.last = number
            sighting.crowd = len(words)
            sightings.append(sighting)
        return sightings


def _outcome(text: str, flagged: bool) -> str:
    edges = f"{text[:300]}\n{text[-300:]}"
    if code := _EXIT_CODE.search(edges):
        return f"exit {code[1]}"
    return "error" if flagged or _TROUBLE.search(edges) else "ran"

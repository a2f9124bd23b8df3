"""Finds transcripts in a file or folder and hands each to the reader for its shape."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from foldline.errors import InputError
from foldline.transcripts import atif, bodies, claude_code, pi, rollouts
from foldline.transcripts.records import Record, check_depth, read_records
from foldline.transcripts.repeats import last_requests
from foldline.transcripts.transcript import Notes, Transcript

_logger = logging.getLogger("foldline")

_JSON_ENDING = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_LOG_READERS = (
    (rollouts.recognises_codex, rollouts.read_codex),
    (claude_code.recognises, claude_code.read),
    (pi.recognises, pi.read),
)


def load(path: Path) -> list[Transcript]:
    """Every transcript in a file, or in a folder and those below it. Raises `InputError` on bad input."""
    if os.path.isdir(path):
        return _load_folder(path)
    return _load_file(path, _JSON_ENDING.sub("", path.name), set())


def sample() -> Transcript:
    """A made-up coding session that ships with foldline."""
    return load(Path(__file__).with_name("sample.json.gz"))[0]


def _load_folder(folder: Path) -> list[Transcript]:
    """Agents keep other JSON beside their logs, and crash while writing, so no one file stops the rest."""
    found: dict[Path, list[Transcript]] = {}
    joined: set[Path] = set()
    for path in sorted(folder.rglob("*")):
        if not (_JSON_ENDING.search(path.name) and os.path.isfile(path)):
            continue
        try:
            found[path] = _load_file(path, _JSON_ENDING.sub("", path.relative_to(folder).as_posix()), joined)
        except InputError as error:
            _logger.warning("skipped %s", error)
    transcripts = [transcript for path in found if path not in joined for transcript in found[path]]
    if not transcripts:
        raise InputError(f"{folder}: the folder holds no transcript in a .json, .jsonl or .ndjson file")
    return transcripts


def _load_file(path: Path, name: str, joined: set[Path]) -> list[Transcript]:
    try:
        notes = Notes()
        records = read_records(path, notes)
        if records and _is_whole(records[0]):
            names = [f"{name}#{n}" for n in range(1, len(records) + 1)] if len(records) > 1 else [name]
            named = zip(names, records, strict=True)
            return last_requests(
                [_read_whole(own, record, notes.copy(), path, joined) for own, record in named]
            )
        return [_finished(_read_log(name, records, notes), notes)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _is_whole(record: Record) -> bool:
    """Whether the record is a transcript by itself, and not one line of a log."""
    return any(
        test(record) for test in (atif.recognises, rollouts.is_rollout, bodies.is_body, bodies.is_list)
    )


def _read_whole(name: str, record: Record, notes: Notes, path: Path, joined: set[Path]) -> Transcript:
    if atif.recognises(record):
        return _finished(atif.read(name, record, notes, path, joined), notes)
    if rollouts.is_rollout(record):
        return _finished(rollouts.read_rollout(name, record, notes), notes)
    if bodies.is_body(record):
        return _finished(bodies.read_body(name, record), notes)
    if bodies.is_list(record):
        return _finished(bodies.read_messages(name, bodies.numbered(record, record.value), {}), notes)
    raise record.error("expected a whole transcript, like the first record")


def _read_log(name: str, records: list[Record], notes: Notes) -> Transcript:
    for recognises, read in _LOG_READERS:
        if any(map(recognises, records)):
            return read(name, records, notes)
    if any(map(bodies.is_message, records)):
        return bodies.read_messages(name, records, {})
    raise InputError(
        "unknown shape: expected a request body, a list of messages, "
        "a Claude Code, pi or Codex log, an ATIF trajectory or Responses rollouts"
    )


def _finished(transcript: Transcript, notes: Notes) -> Transcript:
    if not transcript.messages:
        raise InputError(f"{transcript.name!r} holds no messages")
    check_depth([transcript.params, transcript.messages])
    return replace(transcript, notes=notes.lines())

"""Finds transcripts in a file or folder and hands each to the reader for its shape."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from foldline.errors import InputError
from foldline.transcripts import atif, bodies, claude_code, pi, rollouts
from foldline.transcripts.records import Record, check_depth, read_records
from foldline.transcripts.transcript import NotATranscriptError, Notes, Transcript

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
    found: dict[Path, list[Transcript]] = {}
    joined: set[Path] = set()
    for path in sorted(filter(os.path.isfile, folder.rglob("*"))):
        if not _JSON_ENDING.search(path.name):
            _logger.warning("skipped %r: not a .json or .jsonl file", str(path))
            continue
        try:
            found[path] = _load_file(path, _JSON_ENDING.sub("", path.relative_to(folder).as_posix()), joined)
        except NotATranscriptError as error:
            _logger.warning("skipped %r", str(error))
    transcripts = [transcript for path in found if path not in joined for transcript in found[path]]
    if not transcripts:
        raise InputError(f"{folder}: the folder holds no transcript")
    return transcripts


def _load_file(path: Path, name: str, joined: set[Path]) -> list[Transcript]:
    try:
        notes = Notes()
        records = read_records(path, notes)
        if records and _is_whole(records[0]):
            names = [f"{name}#{n}" for n in range(1, len(records) + 1)] if len(records) > 1 else [name]
            return [
                _read_whole(own_name, record, notes.copy(), path, joined)
                for own_name, record in zip(names, records, strict=True)
            ]
        return [_finished(_read_log(name, records, notes), notes)]
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _is_whole(record: Record) -> bool:
    """Whether the record is a transcript by itself, and not one line of a log."""
    return atif.recognises(record) or rollouts.is_rollout(record) or bodies.is_body(record)


def _read_whole(name: str, record: Record, notes: Notes, path: Path, joined: set[Path]) -> Transcript:
    if atif.recognises(record):
        return _finished(atif.read(name, record, notes, path, joined), notes)
    if rollouts.is_rollout(record):
        return _finished(rollouts.read_rollout(name, record, notes), notes)
    if bodies.is_body(record):
        return _finished(bodies.read_body(name, record), notes)
    raise record.error("expected a request body, a rollout or a trajectory, like the first record")


def _read_log(name: str, records: list[Record], notes: Notes) -> Transcript:
    for recognises, read in _LOG_READERS:
        if any(map(recognises, records)):
            return read(name, records, notes)
    if any(map(bodies.is_message, records)):
        return bodies.read_messages(name, records, {})
    raise NotATranscriptError(
        "unknown shape: expected a request body, a list of messages, "
        "a Claude Code, pi or Codex log, an ATIF trajectory or Responses rollouts"
    )


def _finished(transcript: Transcript, notes: Notes) -> Transcript:
    if not transcript.messages:
        raise NotATranscriptError(f"{transcript.name!r} holds no messages")
    check_depth([transcript.params, transcript.messages])
    return replace(transcript, notes=notes.lines())

"""ATIF, the Agent Trajectory Interchange Format, as Chat Completions messages."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from foldline.codec import Json, encode
from foldline.errors import InputError
from foldline.transcripts.history import History, Turn
from foldline.transcripts.records import Record, check_depth, read_records
from foldline.transcripts.transcript import Notes, Transcript, known


class _Part(Struct):
    type: str
    text: str | None = None


class _Call(Struct):
    function_name: str
    tool_call_id: str = ""
    arguments: Json | str | None = None


class _Result(Struct):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: list[Json] | None = None


class _Observation(Struct):
    results: list[_Result] = []


class _Step(Struct):
    source: Literal["system", "user", "agent"]
    message: str | list[_Part] | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None
    extra: Json | None = None

    @property
    def results(self) -> list[_Result]:
        return self.observation.results if self.observation else []

    @property
    def is_compaction(self) -> bool:
        delegated = any(result.subagent_trajectory_ref for result in self.results)
        return self.source == "system" and (delegated or "context_management" in (self.extra or ()))


class _Agent(Struct):
    model_name: str | None = None
    tool_definitions: list[Json] | None = None


class _Trajectory(Struct):
    steps: list[_Step]
    agent: _Agent | None = None
    continued_trajectory_ref: str | None = None


def recognises(record: Record) -> bool:
    version = record.value["schema_version"] if record.has("schema_version") else None
    return isinstance(version, str) and version.startswith("ATIF")


def read(name: str, record: Record, notes: Notes, path: Path, joined: set[Path]) -> Transcript:
    """Reads the trajectory and its continuations, whose files are added to `joined`."""
    check_depth(record.value)
    trajectory = record.read(_Trajectory)
    steps = [*trajectory.steps, *_continued_steps(trajectory, path, notes, joined)]
    history = History(notes, call_key="id", result_key="tool_call_id")
    for previous, step in zip([None, *steps], steps, strict=False):
        if step.is_compaction:
            notes["compaction summaries left out"] += 1
        elif step.source == "agent":
            _add_reply(history, step, notes)
        # The user step after a compaction hands the summary over.
        elif not (previous and previous.is_compaction and _is_handoff(previous, step)):
            for content in (step.message, *(result.content for result in step.results)):
                _say(history, step.source, _text(content, notes))
    agent = trajectory.agent or _Agent()
    model = agent.model_name or next((step.model_name for step in steps if step.model_name), None)
    messages = [message for turn in history.turns() for message in _messages(turn)]
    return Transcript(name, "chat", known(model=model, tools=agent.tool_definitions), messages)


def _is_handoff(compaction: _Step, step: _Step) -> bool:
    return step.source == "user" and "handoff" in str(compaction.message)


def _continued_steps(trajectory: _Trajectory, path: Path, notes: Notes, joined: set[Path]) -> Iterator[_Step]:
    seen = {path}
    while reference := trajectory.continued_trajectory_ref:
        following = _continuation(path, reference)
        if following is None or following in seen:
            notes["continuations not found"] += 1
            return
        seen.add(following)
        try:
            records = read_records(following, notes)
            if len(records) != 1:
                raise InputError("expected one trajectory")
            check_depth([records[0].value])
            trajectory = records[0].read(_Trajectory)
        except InputError as error:
            raise InputError(f"its continuation {following.name!r}: {error}") from None
        joined.add(following)
        notes["continuations joined"] += 1
        yield from (step for step in trajectory.steps if not step.is_copied_context)


def _continuation(path: Path, reference: str) -> Path | None:
    """Looks in the file's own folder only, and also under its own name in case the files were renamed."""
    name = PurePosixPath(reference).name
    names = [name]
    if suffix := re.search(r"\.cont-\d+\.json$", name):
        names.insert(0, re.sub(r"(\.cont-\d+)?\.json(\.gz)?$", "", path.name) + suffix[0])
    candidates = (path.parent / f"{name}{ending}" for name in names for ending in ("", ".gz"))
    return next(filter(os.path.isfile, candidates), None)


def _add_reply(history: History, step: _Step, notes: Notes) -> None:
    if step.reasoning_content:
        history.reply({"type": "reasoning", "text": step.reasoning_content})
    if text := _text(step.message, notes):
        history.reply({"type": "text", "text": text})
    calls = step.tool_calls or []
    for call in calls:
        arguments = (
            call.arguments if isinstance(call.arguments, str) else encode(call.arguments or {}).decode()
        )
        function = {"name": call.function_name, "arguments": arguments}
        history.reply({"id": call.tool_call_id, "type": "function", "function": function}, is_call=True)
    results = [(r.source_call_id, _text(r.content, notes)) for r in step.results if r.source_call_id]
    shared = [_text(r.content, notes) for r in step.results if not r.source_call_id]
    answered = {call_id for call_id, _ in results}
    waiting = [call.tool_call_id for call in calls if call.tool_call_id not in answered]
    if waiting and shared:
        # Results without an id answer the calls in order, or else the whole batch through its last call.
        if len(shared) != len(waiting):
            shared = [""] * (len(waiting) - 1) + ["\n".join(shared)]
        results += zip(waiting, shared, strict=True)
        shared = []
    for call_id, content in results:
        history.result({"role": "tool", "tool_call_id": call_id, "content": content})
    _say(history, "user", "\n".join(shared))


def _say(history: History, role: str, text: str) -> None:
    history.say(role, [{"type": "text", "text": text}] if text.strip() else [])


def _text(content: str | list[_Part] | None, notes: Notes) -> str:
    if not isinstance(content, list):
        return content or ""
    notes["images, which are separate files, left out"] += sum(part.type == "image" for part in content)
    return "\n".join(part.text for part in content if part.text)


def _messages(turn: Turn) -> list[Json]:
    def joined(kind: str) -> str:
        return "\n\n".join(part["text"] for part in turn.parts if part["type"] == kind)

    calls = [part for part in turn.parts if part["type"] == "function"]
    extras = known(reasoning_content=joined("reasoning"), tool_calls=calls)
    return [{"role": turn.role, "content": joined("text") or None, **extras}, *turn.results]

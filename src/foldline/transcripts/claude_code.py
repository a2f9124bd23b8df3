"""Claude Code session logs: a tree of entries, with one line for each block of a reply."""

from msgspec import Struct

from foldline.codec import Json
from foldline.transcripts.blocks import Blocks
from foldline.transcripts.bodies import Part
from foldline.transcripts.history import live_branch
from foldline.transcripts.records import Record
from foldline.transcripts.transcript import Notes, Transcript, known

_CLIENT_NOTICE = "<synthetic>"


class _Message(Struct):
    content: str | list[Part]
    id: str | None = None
    model: str | None = None


class _Attachment(Struct):
    type: str = ""
    prompt: str | list[Part] = ""


class _Entry(Struct, rename="camel"):
    type: str = ""
    uuid: str = ""
    subtype: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    message: _Message | None = None
    attachment: _Attachment | None = None

    @property
    def parent(self) -> str | None:
        # A compaction starts a new tree; the history before it is wanted too.
        if self.subtype == "compact_boundary" or self.is_compact_summary:
            return self.parent_uuid or self.logical_parent_uuid or "unrecorded"
        return self.parent_uuid


def recognises(record: Record) -> bool:
    return record.has("type", "message") and record.value["type"] in ("user", "assistant")


def read(name: str, records: list[Record], notes: Notes) -> Transcript:
    entries = _main_chain(records, notes)
    is_tree = any(entry.parent_uuid for entry, _ in entries)
    live = live_branch([(e.uuid, e.parent) for e, _ in entries]) if is_tree else set(range(len(entries)))
    # Parallel calls fork the tree, so a live reply also has lines and results beside the branch.
    replies = {message.id for at in live if (message := entries[at][0].message) and message.id}
    calls = {
        part.id
        for entry, _ in entries
        if entry.message and entry.message.id in replies
        for part in _parts(entry.message)
        if part.type == "tool_use"
    }
    blocks = Blocks(notes)
    model = None
    for position, (entry, raw) in enumerate(entries):
        message = entry.message
        if message is None:
            if position in live and entry.attachment and entry.attachment.type == "queued_command":
                blocks.add_user(raw["attachment"].get("prompt", ""))
        elif not (
            position in live
            or message.id in replies
            or any(part.tool_use_id in calls for part in _parts(message))
        ):
            notes["entries on abandoned branches left out"] += 1
        elif entry.is_compact_summary:
            notes["compaction summaries left out"] += 1
        elif message.model == _CLIENT_NOTICE:
            notes["client notices left out"] += 1
        elif entry.type == "assistant":
            model = message.model or model
            blocks.add_reply(raw["message"]["content"], message.id)
        else:
            blocks.add_user(raw["message"]["content"])
    return Transcript(name, "anthropic", known(model=model), blocks.messages())


def _main_chain(records: list[Record], notes: Notes) -> list[tuple[_Entry, Json]]:
    """Each entry once, up to the last message. A sub-agent's own log is all side chain, and is kept."""
    entries: dict[str, tuple[_Entry, Json]] = {}
    for record in records:
        if record.has("message") and not recognises(record):
            notes["messages of an unknown type left out"] += 1
        if recognises(record) or record.has("uuid"):
            raw = record.value if recognises(record) else {**record.value, "message": None}
            entry = Record(record.place, raw).read(_Entry)
            entries.setdefault(entry.uuid or record.place, (entry, raw))
    chain = list(entries.values())
    if any(entry.message and not entry.is_sidechain for entry, _ in chain):
        notes["side chain entries left out"] += sum(bool(e.message and e.is_sidechain) for e, _ in chain)
        chain = [(entry, raw) for entry, raw in chain if not entry.is_sidechain]
    while chain and chain[-1][0].message is None:
        chain.pop()
    return chain


def _parts(message: _Message) -> list[Part]:
    return message.content if isinstance(message.content, list) else []

"""Logs of Responses items: Codex rollouts, and training rollouts that pair a request with its output."""

from msgspec import Struct

from foldline.codec import Json
from foldline.transcripts.bodies import Body, Message, numbered
from foldline.transcripts.history import History
from foldline.transcripts.records import Record
from foldline.transcripts.transcript import Notes, Transcript, known

_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_BOOKKEEPING_ITEMS = ("ghost_snapshot", "other")
_BOOKKEEPING_FIELD = "internal_chat_message_metadata_passthrough"


class _Line(Struct):
    type: str
    payload: Json = {}


class _Instructions(Struct):
    text: str


class _Tool(Struct, rename="camel"):
    name: str
    description: str = ""
    input_schema: Json | None = None
    defer_loading: bool = False
    tools: "list[_Tool]" = []


class _Session(Struct):
    base_instructions: _Instructions | None = None
    instructions: str | None = None
    dynamic_tools: list[_Tool] | None = None


class _Event(Struct):
    model: str | None = None
    num_turns: int = 0
    message: str = ""


class _Response(Struct):
    output: list[object]
    model: str | None = None


class _Rollout(Struct):
    responses_create_params: Body
    response: _Response | None = None


def recognises_codex(record: Record) -> bool:
    if record.has("record_type"):
        return bool(record.value["record_type"] == "state")
    return record.has("type", "payload") and record.value["type"] in ("session_meta", "response_item")


def read_codex(name: str, records: list[Record], notes: Notes) -> Transcript:
    params: Json = {}
    items: list[Record] = []
    turn_starts: list[int] = []
    for record in records:
        line = _wrapped(record).read(_Line)
        payload = Record(f"{record.place}, payload", line.payload)
        match line.type, line.payload.get("type"):
            case "session_meta", _:
                params = _session_params(payload.read(_Session)) | params
            case "turn_context", _:
                params |= known(model=payload.read(_Event).model)
            case "response_item", kind if kind not in _BOOKKEEPING_ITEMS:
                if line.payload.get("role") == "user" and not _is_injected(payload.read(Message)):
                    turn_starts.append(len(items))
                items.append(payload)
            case "compacted", _:
                notes["compaction summaries left out"] += 1
                if items and _wrote(items[-1].read(Message), payload.read(_Event).message):
                    items.pop()
            case "event_msg", "thread_rolled_back":
                for _ in range(min(payload.read(_Event).num_turns, len(turn_starts))):
                    notes["turns rolled back and left out"] += 1
                    del items[turn_starts.pop() :]
    return Transcript(name, "responses", params, _paired(items, notes))


def is_rollout(record: Record) -> bool:
    return record.has("responses_create_params")


def read_rollout(name: str, record: Record, notes: Notes) -> Transcript:
    rollout = record.read(_Rollout)
    request = record.value["responses_create_params"]
    params = {key: value for key, value in request.items() if key != "input" and value is not None}
    items = numbered(record, rollout.responses_create_params.input)
    if rollout.response:
        params = known(model=rollout.response.model) | params
        items += numbered(Record(f"{record.place}, response", None), rollout.response.output)
    return Transcript(name, "responses", params, _paired(items, notes))


def _wrapped(record: Record) -> Record:
    """Early Codex versions wrote the header and the items bare."""
    if record.has("payload") or not isinstance(record.value, dict):
        return record
    kind = "response_item" if record.has("type") else "session_meta"
    return Record(record.place, {"type": kind, "payload": record.value})


def _session_params(session: _Session) -> Json:
    tools = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
        }
        for group in session.dynamic_tools or ()
        for tool in group.tools or (group,)
        if not tool.defer_loading
    ]
    base = session.base_instructions
    return known(instructions=base.text if base else session.instructions, tools=tools)


def _is_injected(message: Message) -> bool:
    """Codex sends its own context as user messages, which do not start a turn."""
    texts = [part.text.strip() for part in message.parts("input_text")]
    return bool(texts) and all(text.startswith(("<", "# AGENTS.md")) and text.endswith(">") for text in texts)


def _wrote(reply: Message, summary: str) -> bool:
    text = "".join(part.text for part in reply.parts("output_text")).strip()
    return bool(text) and summary.rstrip().endswith(text)


def _paired(records: list[Record], notes: Notes) -> list[Json]:
    history = History(notes, call_key="call_id", result_key="call_id")
    for record in records:
        message = record.read(Message)
        item = {k: v for k, v in record.value.items() if v is not None and k != _BOOKKEEPING_FIELD}
        if message.type in _COMPACTIONS:
            notes["compaction summaries left out"] += 1
        elif message.is_output:
            history.result(item)
        elif message.role not in (None, "assistant"):
            history.say("user", [item])
        elif message.role or message.type:
            history.reply(item, is_call=message.call_id is not None)
        else:
            raise record.error("the item has neither a type nor a role")
    return [item for turn in history.turns() for item in turn.parts + turn.results]

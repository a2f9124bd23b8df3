"""One small log of each kind, holding the irregularities that real ones have."""

import json

from foldline.transcripts import load


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read(folder, content, name="log.jsonl"):
    content = lines(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (transcript,) = load(folder / name)
    return transcript


def text(words):
    return {"type": "text", "text": words}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "ls", "input": {}}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def entry(uuid, parent, content, reply=None, **extra):
    message = {"id": reply, "model": "claude-x", "content": [content]} if reply else {"content": [content]}
    kind = "assistant" if reply else "user"
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "message": message, **extra}


def pi_entry(entry_id, parent, role, **message):
    return {"type": "message", "id": entry_id, "parentId": parent, "message": {"role": role, **message}}


def said(role, words):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": words}]}


def call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "ls", "arguments": "{}"}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "a.py"}


def item(payload):
    return {"type": "response_item", "payload": payload}


REASONING = {"type": "reasoning", "summary": [], "encrypted_content": "x"}

CLAUDE_CODE = [
    {"type": "file-history-snapshot"},
    entry("1", None, text("列出文件")),
    entry("2", "1", text("abandoned"), "m0"),
    entry("4", "3", result("a", "early")),
    entry("3", "1", use("a"), "m1"),
    entry("5", "3", use("b"), "m1"),
    entry("5", "3", use("b"), "m1"),
    entry("6", "5", use("never"), "m1"),
    entry("s", None, text("side"), isSidechain=True),
    entry("7", "5", result("b", "second")),
    {"type": "system", "subtype": "compact_boundary", "uuid": "8", "logicalParentUuid": "7"},
    entry("9", "8", text("summary"), isCompactSummary=True),
    {"uuid": "q", "parentUuid": "9", "attachment": {"type": "queued_command", "prompt": "also this"}},
    entry("10", "q", use("a"), "m2"),
    entry("11", "10", result("a", "again")),
]
PI = [
    {"type": "session", "id": "s"},
    pi_entry("1", None, "user", content="go"),
    pi_entry("2", "1", "assistant", content=[text("abandoned")]),
    pi_entry("3", "1", "assistant", content=[{"type": "toolCall", "id": "a|b", "name": "ls"}], model="m"),
    pi_entry("4", "3", "toolResult", toolCallId="a|b", content=[text("no")], isError=True),
    {"type": "compaction", "id": "5", "parentId": "4", "summary": "summary"},
    pi_entry("6", "5", "assistant", content=[{"type": "thinking", "thinking": "aborted"}]),
    pi_entry("7", "6", "bashExecution", command="pwd", output="/srv"),
]
CODEX = [
    {"type": "session_meta", "payload": {"base_instructions": {"text": "Be brief."}}},
    {"type": "turn_context", "payload": {"model": "gpt-x"}},
    *map(item, [said("user", "go"), REASONING, call("a"), output("a"), REASONING, call("never")]),
    *map(item, [said("user", "undone"), said("assistant", "undone too")]),
    {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
    *map(item, [said("user", "more"), said("assistant", "summary")]),
    {"type": "compacted", "payload": {"message": "Earlier: summary"}},
    item(output("orphan")),
]
ROLLOUT = {
    "responses_create_params": {"input": "go", "model": None},
    "response": {"model": "gpt-x", "output": [call("a"), output("a")]},
}
ATIF = {
    "schema_version": "ATIF-v1.7",
    "agent": {"model_name": "m"},
    "continued_trajectory_ref": "trajectory.cont-1.json",
    "steps": [
        {"source": "user", "message": "go"},
        {
            "source": "agent",
            "tool_calls": [{"tool_call_id": name, "function_name": "ls", "arguments": {}} for name in "ab"],
            "observation": {"results": [{"content": "both"}]},
        },
        {"source": "system", "message": "Summarised", "extra": {"context_management": {}}},
    ],
}
CHAT = [
    {"role": "user", "content": "列出文件"},
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "ls", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "a.py"},
]
ANTHROPIC = [
    CHAT[0],
    {"role": "assistant", "content": [use("a")]},
    {"role": "user", "content": [result("a", "a.py")]},
]
RESPONSES = [CHAT[0], call("a"), output("a")]

ALL = {
    "claude-code": CLAUDE_CODE,
    "pi": PI,
    "codex": CODEX,
    "rollout": [ROLLOUT],
    "atif": [ATIF],
    "chat": CHAT,
    "anthropic": [{"model": "m", "system": "Be brief.", "messages": ANTHROPIC}],
    "responses": [{"model": "m", "input": RESPONSES}],
}


def paired_calls(transcript):
    """Counts the calls, asserting that each has its own id and is answered before anything else is said."""
    seen, waiting = [], set()
    answering = False
    for message in transcript.messages:
        parts = message["content"] if isinstance(message.get("content"), list) else []
        if transcript.format != "anthropic":
            parts = []
        calls = [c["id"] for c in message.get("tool_calls") or ()] if transcript.format == "chat" else []
        calls += [part["id"] for part in parts if part["type"] == "tool_use"]
        results = [part["tool_use_id"] for part in parts if part["type"] == "tool_result"]
        if message.get("role") == "tool":
            results.append(message["tool_call_id"])
        elif "call_id" in message:
            (results if message.get("type", "").endswith("_output") else calls).append(message["call_id"])
        if not results and (answering or message.get("role") == "user" or transcript.format != "responses"):
            assert not waiting
        for call_id in results:
            waiting.remove(call_id)
        answering = bool(results)
        waiting.update(calls)
        seen += calls
    assert not waiting
    assert len(seen) == len(set(seen))
    return len(seen)

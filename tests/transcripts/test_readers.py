import json

import pytest

from foldline.tokens import count
from foldline.transcripts import load, sample
from tests import corpus
from tests.transcripts import logs
from tests.transcripts.logs import call, entry, output, paired_calls, read, result, said, text, use


def contents(transcript):
    return [message["content"] for message in transcript.messages]


def test_a_claude_code_log_gives_its_live_history_in_order(tmp_path):
    transcript = read(tmp_path, logs.CLAUDE_CODE)
    assert (transcript.format, transcript.params) == ("anthropic", {"model": "claude-x"})
    assert contents(transcript) == [
        [text("列出文件")],
        [use("a"), use("b")],
        [result("a", "early"), result("b", "second")],
        [text("also this")],
        [use("a_2")],
        [result("a_2", "again")],
    ]
    assert set(transcript.notes) == {
        "side chain entries left out: 1",
        "entries on abandoned branches left out: 1",
        "results moved behind their call: 1",
        "compaction summaries left out: 1",
        "unanswered calls left out: 1",
        "repeated call ids made unique: 1",
    }


def test_a_sub_agents_own_log_is_read(tmp_path):
    assert contents(read(tmp_path, [entry("1", None, text("go"), isSidechain=True)])) == [[text("go")]]


@pytest.mark.parametrize("parent", ["lost", "2", "3"])
def test_a_missing_or_circular_parent_loses_no_history(tmp_path, parent):
    log = [entry("1", None, text("a")), entry("2", parent, text("b"), "m"), entry("3", "2", text("c"))]
    assert contents(read(tmp_path, log)) == [[text("a")], [text("b")], [text("c")]]


def test_a_pi_log_becomes_anthropic_messages(tmp_path):
    assert contents(read(tmp_path, logs.PI)) == [
        [text("go")],
        [use("a_b")],
        [{**result("a_b", [text("no")]), "is_error": True}],
        [text("Ran `pwd`"), text("/srv")],
    ]


def test_a_codex_rollout_drops_undone_turns_and_reasoning_without_its_call(tmp_path):
    transcript = read(tmp_path, logs.CODEX)
    assert transcript.params == {"instructions": "Be brief.", "model": "gpt-x"}
    assert transcript.messages == [
        said("user", "go"),
        logs.REASONING,
        call("a"),
        output("a"),
        said("user", "more"),
    ]


def test_an_early_codex_rollout_is_read(tmp_path):
    transcript = read(
        tmp_path, [{"id": "s", "instructions": "x"}, {"record_type": "state"}, said("user", "go")]
    )
    assert (transcript.params, transcript.messages) == ({"instructions": "x"}, [said("user", "go")])


def test_each_rollout_in_a_file_is_a_transcript(tmp_path):
    (tmp_path / "runs.jsonl").write_text(logs.lines([logs.ROLLOUT] * 2))
    found = [(t.name, t.params, len(t.messages)) for t in load(tmp_path / "runs.jsonl")]
    assert found == [(f"runs#{n}", {"model": "gpt-x"}, 3) for n in (1, 2)]


def test_each_list_of_messages_in_a_file_is_a_transcript(tmp_path):
    (tmp_path / "runs.jsonl").write_text(logs.lines([logs.CHAT, logs.ANTHROPIC]), "utf-8")
    found = [(t.format, t.messages) for t in load(tmp_path / "runs.jsonl")]
    assert found == [("chat", logs.CHAT), ("anthropic", logs.ANTHROPIC)]


def test_a_log_of_requests_gives_the_last_request_of_each_session(tmp_path):
    marked = {"role": "user", "content": [text("列出文件") | {"cache_control": {"type": "ephemeral"}}]}
    other = [{"role": "user", "content": "Name this chat."}]
    requests = [[marked], other, logs.ANTHROPIC[:2], logs.ANTHROPIC]
    (tmp_path / "sent.jsonl").write_text(logs.lines({"messages": each} for each in requests), "utf-8")
    assert [(t.messages, t.notes) for t in load(tmp_path / "sent.jsonl")] == [
        (other, ()),
        (logs.ANTHROPIC, ("earlier requests of the session left out: 2",)),
    ]


def test_a_trajectory_is_joined_with_its_continuation_and_listed_once(tmp_path):
    steps = [
        {"source": "user", "message": "summary", "is_copied_context": True},
        {"source": "agent", "message": "ok"},
    ]
    (tmp_path / "run.json").write_text(json.dumps(logs.ATIF))
    (tmp_path / "run.cont-1.json").write_text(json.dumps({**logs.ATIF, "steps": steps}))
    (transcript,) = load(tmp_path)
    assert contents(transcript) == ["go", None, "", "both", "ok"]
    assert paired_calls(transcript) == 2


def test_a_continuation_outside_the_folder_is_not_opened(tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(logs.ATIF))
    (tmp_path / "runs").mkdir()
    transcript = read(tmp_path / "runs", [{**logs.ATIF, "continued_trajectory_ref": "../other.json"}])
    assert "continuations not found: 1" in transcript.notes


@pytest.mark.parametrize(
    ("format", "messages"),
    [("chat", logs.CHAT), ("anthropic", logs.ANTHROPIC), ("responses", logs.RESPONSES)],
)
def test_wire_messages_stay_as_they_are_even_with_an_unanswered_call(tmp_path, format, messages):
    for kept in (messages, messages[:2]):
        transcript = read(tmp_path, json.dumps(kept))
        assert (transcript.format, transcript.messages) == (format, kept)


@pytest.mark.parametrize(
    ("params", "format"),
    [
        ({}, "chat"),
        ({"system": "x"}, "anthropic"),
        ({"tools": [{"input_schema": {}}]}, "anthropic"),
        ({"instructions": "x"}, "responses"),
    ],
)
def test_parameters_tell_the_format_of_plain_messages(tmp_path, params, format):
    assert read(tmp_path, [params | {"messages": logs.CHAT[:1]}]).format == format


def test_the_sample_is_a_long_valid_session():
    transcript = sample()
    assert (transcript.name, transcript.format) == ("sample", "chat")
    assert paired_calls(transcript) >= 150
    assert sum(count(content or "") for content in contents(transcript)) >= 150_000


@corpus.needed
@corpus.each("native/*")
def test_a_recorded_log_has_the_calls_of_its_normalised_session(path):
    (transcript,) = load(path)
    calls = paired_calls(transcript)
    for session in corpus.files(f"sessions/{transcript.name.removeprefix('responses-rollout-')}.*"):
        assert calls == paired_calls(load(session)[0])


@corpus.needed
@corpus.each("sessions/*")
def test_a_recorded_body_is_read_unchanged(path):
    (transcript,) = load(path)
    assert transcript.format == "chat"
    assert {**transcript.params, "messages": transcript.messages} == corpus.load(path)


def test_a_message_of_an_unknown_type_is_noted(tmp_path):
    log = [entry("1", None, text("go")), entry("2", "1", text("new"), type="future")]
    assert read(tmp_path, log).notes == ("messages of an unknown type left out: 1",)

import json
import stat

import pytest
from rich.cells import cell_len

from foldline.testing import Provider, Reply
from tests.agents import CHECKPOINT, Agent, busy, client_for, output, work_of
from tests.cli.commands import NEEDLE, foldline, record, result
from tests.testing.clients import each_format


def first_fold():
    return next(line["fold"] for line in foldline("log", "--json").json if "fold" in line)


def test_sessions_come_newest_first():
    record("older", steps=2)
    record("newer", task="Rename the module.")
    newer, older = foldline("sessions", "--json").json
    assert (newer["id"], newer["title"], newer["calls"]) == ("newer", "Rename the module.", 24)
    assert newer["folds"] > 0 and (older["calls"], older["folds"]) == (2, 0)
    limited = foldline("sessions", "--limit", 1)
    assert "older" not in limited.out and "1 more" in limited.err


@pytest.mark.parametrize("command", ["sessions", "log", "stats"])
def test_tables_fit_80_columns(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    record("0123456789ab", task="请修复登录问题，\n不要修改生产数据库。" * 20)
    lines = foldline(command).out.splitlines()
    assert len(lines) > 1 and max(map(cell_len, lines)) <= 80


def test_a_session_is_named_by_id_prefix_or_last():
    for name in ("fix", "fix-login", "fix-logout", "report"):
        record(name, steps=1, task=f"Task {name}.")
    for given, meant in {"fix": "fix", "fix-logi": "fix-login", "r": "report", "last": "report"}.items():
        assert foldline("read", given, "m1").out == f"Task {meant}.\n"
    unclear, unknown = foldline("show", "fix-log"), foldline("show", "nope")
    assert unclear.code == 2 and "fix-logout, fix-login" in unclear.err
    assert unknown.code == 2 and "no session 'nope'" in unknown.err


def test_the_log_lists_messages_calls_and_folds():
    record()
    kinds = [line["type"] for line in foldline("log", "--json").json]
    assert (kinds.count("message"), kinds.count("called")) == (49, 24)
    changes = foldline("log", "--changes").out
    assert "fold 1" in changes and first_fold()["span"] in changes and "call 1" not in changes


@each_format
def test_show_gives_each_request_as_the_provider_got_it(format):
    with (
        Provider(window=8000, script=busy) as provider,
        client_for("serve", format, provider, window=8000) as client,
    ):
        Agent(format, client).work(14)
    sent = work_of(provider)
    assert CHECKPOINT in sent[-1].text
    for number, request in enumerate(sent, 1):
        assert foldline("show", "last", number, "--json").json == request.body
    text = foldline("show").out
    assert text.startswith("Call 14 of 14") and CHECKPOINT in text and "result ls" in text


def test_show_puts_a_checkpoint_before_what_it_replaced():
    record()
    checkpoint, _, replaced = foldline("show", "--fold", 1).out.partition("\nIt replaced:")
    assert CHECKPOINT in checkpoint and NEEDLE not in checkpoint and NEEDLE in replaced
    assert NEEDLE in json.dumps(foldline("show", "--fold", 1, "--json").json["replaced"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show last 3", "there is no call 3: this session has made 2"),
        ("show last 0", "there is no call 0"),
        ("show last soon", "a call is a number"),
        ("show --fold 1", "there is no fold 1"),
        ("read last m99", "from m1 to m5"),
        ("read last 12", "from m1 to m5"),
    ],
)
def test_what_does_not_exist_is_named(line, cause):
    record(steps=2)
    outcome = foldline(*line.split())
    assert outcome.code == 2 and cause in outcome.err


def test_search_says_which_fold_took_a_hit_out_of_view():
    record()
    fold = first_fold()

    def state(call):
        hit = foldline("search", "last", "turbine", "vibrates", "--call", call, "--json").json[0]
        assert hit["handle"] == "m3" and NEEDLE in hit["text"]
        return hit["state"], hit["fold"]

    assert state(1) == ("not yet said", None)
    assert state(fold["call"] - 1) == ("in view", None)
    assert state(fold["call"]) == ("folded", 1)
    assert f"taken out by fold 1 before call {fold['call']}" in foldline("search", "last", "turbine").out


def test_search_tells_a_spill_from_a_fold():
    record(steps=3, strategy="hybrid", planted=f"{output(1, 3000)}\n{NEEDLE}\n{output(2, 3000)}")
    assert foldline("search", "last", NEEDLE, "--json").json[0]["state"] == "cut on arrival"


def test_a_search_that_finds_nothing_exits_with_1():
    record(steps=2)
    outcome = foldline("search", "last", "zeppelin", "--json")
    assert (outcome.code, outcome.json) == (1, [])


def test_read_prints_a_folded_original_whole():
    record()
    assert foldline("read", "last", "m3").out == result(1) + "\n"


@each_format
def test_replay_reads_an_export_back(format, tmp_path):
    def script(request):
        return Reply("All done.") if request.last_user_text == "Stop." else busy(request)

    with (
        Provider(window=8000, script=script) as provider,
        client_for("wrap", format, provider, window=8000) as client,
    ):
        agent = Agent(format, client).work(12).say("Stop.").step()
    path = tmp_path / "session.json"
    assert foldline("export", "-o", path).code == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    history = json.loads(path.read_text())["input" if format == "responses" else "messages"]
    assert history[:-1] == agent.messages[: len(history) - 1] and history[-1]["content"] == "All done."
    (played,) = foldline("replay", path, "--window", 8000, "--json").json["sessions"]
    assert (played["format"], played["scores"]["foldline"]["calls"]) == (format, 13)


def test_the_whole_event_log_is_exported_as_readable_json():
    record()
    exported = foldline("export", "--events").json
    by_type = {event["type"]: event for event in reversed(exported["events"])}
    assert exported["session"]["id"] == "fix-login"
    assert [{"role": "system", "content": "Be careful."}] in [
        event.get("lead") for event in exported["events"]
    ]
    assert by_type["message"]["piece"]["items"] == [{"role": "user", "content": "Fix the login bug."}]
    assert CHECKPOINT in by_type["rewrite"]["edits"]["0"][0]["items"][0]["content"]
    assert by_type["attempt"]["usage"].keys() == {"input", "cached", "written", "output"}

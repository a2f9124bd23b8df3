import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from foldline.testing import Gate, Provider, Reply
from tests.cli.commands import HOSTILE, PROGRAM, RAW, foldline, record, spawned, stored_events

READING = ["sessions", "log last", "show last", "search last turbine", "read last m3", "stats", "export last"]
CHANGING = ["undo last", "pin last rule text", "compact last", "forget last"]


def test_help_lists_every_command_whole():
    shown = foldline("--help").out
    for name in ["replay", "eval", "serve", "mcp", "ui", *(line.split()[0] for line in READING + CHANGING)]:
        assert re.search(rf"^  {name}\b", shown, re.MULTILINE)
        assert foldline(name, "--help").code == 0
    assert "...\n" not in shown.partition("Commands:")[2]


def test_help_does_not_load_the_engine():
    probe = "import sys, foldline.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout.split()
    assert "foldline.cli" in loaded
    assert not {"foldline.log", "foldline.settings", "msgspec", "rich", "asyncio", "sqlite3"} & set(loaded)


@pytest.mark.parametrize("line", [*READING, *CHANGING, "ui"])
def test_a_missing_store_is_named_and_not_created(line):
    outcome = foldline(*line.split())
    assert outcome.code == 2 and "there is no store at" in outcome.err
    assert not Path(os.environ["FOLDLINE_STORE"]).exists()


def test_a_file_that_is_not_a_store_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database, " * 100)
    outcome = foldline("sessions", "--store", path)
    assert outcome.code in (2, 3) and "notes.txt" in outcome.err
    assert path.read_text() == "not a database, " * 100


def test_reading_adds_nothing_to_the_log():
    record()
    before = stored_events()
    for line in [*READING, "show last next", "pin last", "compact last --dry-run", "forget last --dry-run"]:
        assert foldline(*line.split()).code == 0
    assert stored_events() == before


@pytest.mark.parametrize("line", READING + CHANGING)
def test_every_command_prints_json(line):
    record()
    assert foldline(*line.split(), "--json").json


@pytest.mark.parametrize("flag", [[], ["--json"]], ids=["text", "json"])
def test_escapes_in_a_transcript_never_reach_the_terminal(flag):
    record(f"name{HOSTILE}", task=HOSTILE, planted=f"turbine {HOSTILE}")
    lines = [line.split() for line in (*READING, "show last --fold 1", "compact last --dry-run")]
    for line in [
        *lines,
        ["pin", "last", "rule", HOSTILE],
        ["undo", "last"],
        ["log", HOSTILE],
        ["forget", "last"],
    ]:
        outcome = foldline(*line, *flag)
        assert outcome.out or outcome.err
        assert not set(RAW) & set(outcome.out + outcome.err), line


def test_escapes_are_spelled_out_and_json_keeps_them():
    record(task=HOSTILE, steps=1)
    assert r"[bold red]markup[/] \x1b]0;title\x07\x1b[2J \x9b \u202egnp.exe" in foldline("show").out
    assert foldline("read", "last", "m1", "--json").json[0]["text"] == HOSTILE


def test_a_terminal_that_lacks_a_character_is_no_error():
    record(task="修复登录", steps=1)
    outcome = spawned("sessions", PYTHONIOENCODING="ascii")
    assert outcome.code == 0 and r"\u4fee" in outcome.out


@pytest.mark.parametrize("line", ["show", "log", "export", "stats"])
def test_a_closed_pipe_is_quiet(line):
    record()
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, line], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_ctrl_c_during_a_summary_is_quiet_and_leaves_no_fold():
    record(steps=8)
    gate = Gate()
    with Provider(summariser=lambda _: Reply("Late.", gate=gate)) as provider:
        process = subprocess.Popen(
            [*PROGRAM, "compact", "last", "--endpoint", provider.url],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert gate.reached.wait(60)
        process.send_signal(signal.SIGINT)
        error = process.communicate()[1]
    assert process.returncode == 130 and b"Traceback" not in error
    assert foldline("sessions", "--json").json[0]["folds"] == 0


def completions(line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return spawned(_FOLDLINE_COMPLETE="complete_bash", **words).out.split()


def test_the_shell_completes_commands_and_sessions(tmp_path):
    assert completions("foldline show f") == []
    for name in ("fix-login", "fix $(odd) name", "other"):
        record(name, steps=1)
    record("far-away", steps=1, store=tmp_path / "other.db")
    assert completions("foldline sea") == ["search"]
    assert completions("foldline show f") == ["fix-login"]
    assert completions(f"foldline undo --store {tmp_path}/other.db f") == ["far-away"]


def test_an_export_never_replaces_the_store():
    record(steps=1)
    before = stored_events()
    outcome = foldline("export", "-o", os.environ["FOLDLINE_STORE"])
    assert outcome.code == 2 and "reads from it" in outcome.err
    assert stored_events() == before


def test_escapes_in_a_warning_never_reach_the_terminal():
    record(f"name{HOSTILE}", steps=8)
    with Provider(summariser=lambda _: Reply(status=401)) as provider:
        outcome = spawned("compact", "last", "--endpoint", provider.url)
    assert outcome.code == 3 and not set(RAW) & set(outcome.err)


@pytest.mark.parametrize("line", [["show", "last", "3", "--fold", "1"], ["pin", "last", "rule", " "]])
def test_an_argument_that_would_have_no_effect_is_refused(line):
    record()
    assert foldline(*line).code == 2

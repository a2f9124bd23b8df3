import os
import pty
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from foldline.testing import Provider
from tests.agents import CHECKPOINT, Agent, busy, client_for, statuses, work_of
from tests.cli.commands import NEEDLE, PROGRAM, foldline, on_disk, record, spawned, stored_events, traces_of
from tests.store.locations import postgres  # noqa: F401
from tests.testing.clients import each_format

SECRET = "the-launch-code-is-tangerine"


@contextmanager
def running(format="chat"):
    """An agent behind a proxy that has the store open, and the text of the last request."""
    with Provider(script=busy) as provider, client_for("serve", format, provider, window=32_000) as client:
        yield Agent(format, client).step(f"{NEEDLE}\n{SECRET}").work(5), lambda: work_of(provider)[-1].text
    assert statuses(provider) == {200}


def ids():
    return [session["id"] for session in foldline("sessions", "--json").json]


@each_format
def test_a_running_proxy_obeys_compact_pin_and_undo_on_its_next_request(format):
    with running(format) as (agent, sent):
        assert spawned("compact", "last").code == 0
        agent.step()
        assert CHECKPOINT in sent() and NEEDLE not in sent()

        assert foldline("pin", "last", "rule", "Never deploy on Friday.").code == 0
        agent.step()
        assert "Never deploy on Friday." in sent()

        assert spawned("undo", "last").code == 0
        agent.step()
        assert NEEDLE in sent() and "Never deploy on Friday." in sent()

        assert foldline("pin", "last", "rule", "--remove").code == 0
        agent.step()
        assert "Friday" not in sent()
    assert len(ids()) == 1


@each_format
def test_a_running_proxy_goes_on_from_a_summary_that_was_written_again(format):
    with running(format) as (agent, sent), Provider() as writer:
        foldline("compact", "last")
        agent.work(2)
        assert foldline("compact", "last", "--again", 1, "--endpoint", writer.url).code == 0
        agent.step()
        assert "## Next step" in sent() and NEEDLE not in sent()


def test_a_folded_message_can_be_pinned_back():
    with running() as (agent, sent):
        foldline("compact", "last")
        assert foldline("pin", "last", "finding", "--handle", "m3").code == 0
        agent.step()
        assert NEEDLE in sent()
    assert [pin["name"] for pin in foldline("pin", "last", "--json").json] == ["finding"]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["rule"], 2, "one of its text, --handle or --remove"),
        (["rule", "text", "--remove"], 2, "one of its text, --handle or --remove"),
        (["--handle", "m1"], 2, "give a pin's name"),
        (["rule", "--handle", "m99"], 2, "m99"),
        (["rule", "word " * 3000], 2, "there is room for"),
        (["rule", "--remove"], 1, "no pin called 'rule'"),
    ],
)
def test_a_bad_pin_changes_nothing(arguments, code, cause):
    record(steps=2)
    before = stored_events()
    outcome = foldline("pin", "last", *arguments)
    assert outcome.code == code and cause in outcome.err
    assert stored_events() == before


def test_undo_warns_when_the_view_no_longer_fits_and_exits_with_1_when_nothing_is_left():
    record()
    for _ in range(foldline("sessions", "--json").json[0]["folds"]):
        outcome = foldline("undo", "last")
    assert (
        outcome.code == 0 and "Took back fold 1" in outcome.out and "too large for the window" in outcome.out
    )
    assert NEEDLE in foldline("show", "last", "next").out
    assert foldline("undo", "last").code == 1


def test_a_change_that_cannot_be_saved_is_an_error():
    record()
    before = stored_events()
    with closing(sqlite3.connect(os.environ["FOLDLINE_STORE"], isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        outcome = foldline("undo", "last")
        assert foldline("sessions").code == 0
    assert outcome.code == 3 and "locked" in outcome.err and not outcome.out
    assert stored_events() == before


def test_a_forgotten_session_is_gone_from_the_disk_while_a_proxy_has_it_open():
    record("kept", steps=2, planted="stays-on-disk")
    with running() as (agent, sent):
        foldline("search", "last", SECRET)
        secret = traces_of(SECRET)
        assert on_disk(secret)
        assert spawned("forget", "last").code == 0
        assert not on_disk(secret) and on_disk(traces_of("stays-on-disk"))
        assert ids() == ["kept"]
        Agent("chat", agent.client, "Another task.").step()
        assert "Another task." in sent() and not on_disk(secret)


def branched():
    with running() as (agent, _):
        agent.say("Only the parent holds this.").step()
        agent.messages = agent.messages[:5]
        agent.say("Try another way.").step()
    return ids()


def test_a_branch_keeps_the_history_that_it_shares_and_forget_says_so():
    branch, parent = branched()
    own = traces_of("Only the parent holds this.")
    assert on_disk(own)
    outcome = foldline("forget", parent)
    assert "Shared history stays" in outcome.out and branch in outcome.out
    assert not on_disk(own)
    assert SECRET in foldline("read", branch, "m3").out


def test_a_whole_family_can_be_forgotten_from_any_member():
    branch, parent = branched()
    secret = traces_of(SECRET)
    assert on_disk(secret)
    assert foldline("forget", branch, "--branches", "--json").json["forgotten"] == [branch, parent]
    assert ids() == [] and not on_disk(secret)


def test_sessions_are_forgotten_by_age():
    record("old", steps=2, planted=SECRET)
    with closing(sqlite3.connect(os.environ["FOLDLINE_STORE"])) as database, database:
        database.execute("UPDATE foldline_events SET time = time - 40 * 86400")
    record("new", steps=2)
    secret = traces_of(SECRET)
    assert on_disk(secret)
    assert foldline("forget", "--older-than", "6w").out == "Forgot 0 sessions.\n"
    assert foldline("forget", "--older-than", "30d").out == "Forgot 1 session: old.\n"
    assert ids() == ["new"] and not on_disk(secret)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [""],
        ["--older-than", "30"],
        ["--older-than", "-1d"],
        ["last", "--older-than", "0d"],
        ["last", "nope"],
    ],
)
def test_an_unclear_forget_deletes_nothing(arguments):
    record(steps=1)
    assert foldline("forget", *arguments).code == 2
    assert ids() == ["fix-login"]


@pytest.mark.parametrize(("answer", "left"), [(b"n\n", ["fix-login"]), (b"y\n", [])])
def test_a_terminal_is_asked_before_anything_is_deleted(answer, left):
    record(steps=1)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = subprocess.run([*PROGRAM, "forget", "last"], stdin=terminal, capture_output=True)
    os.close(keyboard), os.close(terminal)
    assert b"Delete 1 session: fix-login?" in done.stderr
    assert ids() == left


def test_the_commands_work_on_postgresql(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FOLDLINE_STORE", postgres)
    requests = record()
    assert foldline("show", "last", 20, "--json").json == requests[19]
    for line in (
        "stats",
        "search last turbine",
        "undo last",
        "pin last rule text",
        "compact last",
        "forget last",
    ):
        assert foldline(*line.split()).code == 0
    assert ids() == []

"""The same behaviour on SQLite and on PostgreSQL."""

import random
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from foldline.errors import ConflictError, SettingsError, StoreError
from foldline.store import Prefix, SessionRow, open_store
from tests.store.locations import connect, eventually, locked


@pytest.fixture
def store(location):
    with closing(open_store(location)) as store:
        yield store


def start(store, name, events, parent=None, fork=0, prefixes=()):
    row = SessionRow(name, "chat", parent, fork, time.time())
    store.append(row, fork, events, prefixes, new=True)
    return row


def log_of(store, name):
    return store.events(store.session(name))


def test_events_come_back_in_order_after_reopening(store, location):
    events = [b"\x00\xff", b"", random.randbytes(3_000_000)]
    row = start(store, "it's 100%? 会话", events)
    store.append(row, 3, [b"later"], [], new=False)
    with closing(open_store(location)) as again:
        assert log_of(again, row.id) == [*events, b"later"]
        assert again.events_from(row, 3) == [b"later"]
        assert again.events_from(row, 4) == []
        assert again.secret == store.secret


def test_the_second_writer_at_a_position_stores_nothing(store):
    row = start(store, "a", [b"0", b"1"])
    with pytest.raises(ConflictError):
        store.append(row, 1, [b"x", b"y"], [Prefix(b"digest", 1, 2)], new=False)
    assert log_of(store, "a") == [b"0", b"1"]
    assert store.locate([b"digest"]) is None
    assert store.failure is None


def test_racing_writers_each_land_once(store, location):
    row = start(store, "a", [b"first"])

    def write(name):
        with closing(open_store(location)) as own:
            for number in range(15):
                while True:
                    with suppress(ConflictError):
                        own.append(row, len(own.events(row)), [b"%d-%d" % (name, number)], [], new=False)
                        break

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert sorted(log_of(store, "a")[1:]) == sorted(b"%d-%d" % (a, b) for a in range(3) for b in range(15))


def test_processes_that_create_a_store_together_agree_on_its_secret(location):
    def secret(_):
        with closing(open_store(location)) as store:
            store.check()
            return store.secret

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(secret, range(6)))) == 1


def test_the_longest_known_prefix_is_found(store):
    start(store, "a", [b"0", b"1"], prefixes=[Prefix(b"one", 1, 0), Prefix(b"two", 2, 1)])
    unknown = [b"%d" % number for number in range(1200)]
    assert store.locate([*unknown, b"two", b"one"]) == ("a", 2)
    assert store.locate(unknown) is None


def test_a_lease_has_one_holder_until_it_is_released_or_runs_out(store):
    start(store, "a", [b"0"])
    assert store.take_lease("a", "first", 60) and store.take_lease("a", "first", 60)
    assert store.is_leased("a") and not store.take_lease("a", "second", 60)
    store.release_lease("a", "second")
    assert store.is_leased("a")
    store.release_lease("a", "first")
    assert store.take_lease("a", "second", -1)
    assert not store.is_leased("a") and store.take_lease("a", "third", 60)


def test_vectors_come_back_exactly_and_go_with_their_session(store):
    start(store, "a", [b"0"])
    vectors = {b"text": array("f", (random.gauss(0, 1) for _ in range(384))).tobytes(), b"unreadable": b""}
    assert store.vectors("a", "model", [b"text"]) == {}
    store.put_vectors("a", "model", vectors)
    store.put_vectors("a", "model", vectors)
    assert store.vectors("a", "model", [*vectors, b"other"]) == vectors
    assert store.vectors("a", "another model", [b"text"]) == {}
    store.forget(["a"])
    assert store.vectors("a", "model", [b"text"]) == {}


@pytest.mark.parametrize("seed", range(3))
def test_branches_keep_their_past_whichever_sessions_are_forgotten(store, seed):
    draw, logs = random.Random(seed), {"s0": [b"0", b"1", b"2"]}
    start(store, "s0", logs["s0"])
    for number in range(1, 12):
        parent = draw.choice(list(logs))
        fork, own = draw.randint(1, len(logs[parent])), [draw.randbytes(4) for _ in range(3)]
        start(store, f"s{number}", own, parent, fork)
        logs[f"s{number}"] = logs[parent][:fork] + own
    for name in draw.sample(list(logs), len(logs)):
        store.forget([name])
        del logs[name]
        assert {row.id: store.events(row) for row in store.sessions()} == logs


def test_a_branch_is_still_found_by_the_prefix_it_shared(store):
    start(store, "parent", [b"0", b"1"], prefixes=[Prefix(b"shared", 1, 0), Prefix(b"own", 2, 1)])
    branch = start(store, "branch", [b"b"], "parent", 1)
    store.forget(["parent"])
    assert store.locate([b"own", b"shared"]) == ("branch", 1)
    assert store.events(branch) == [b"0", b"b"]


def test_a_forgotten_session_takes_no_event_and_no_branch(store):
    row = start(store, "a", [b"0"])
    store.forget(["a"])
    assert store.events_from(row, 1) is None
    with pytest.raises(ConflictError):
        store.append(row, 1, [b"1"], [], new=False)
    with pytest.raises(ConflictError):
        start(store, "branch", [b"1"], "a", 1)


def test_only_idle_sessions_are_forgotten_by_age(store, location):
    old, revived = start(store, "old", [b"0"]), start(store, "revived", [b"0"])
    with connect(location) as other:
        other.execute("UPDATE foldline_events SET time = time - 7200")
    store.append(revived, 1, [b"1"], [], new=False)
    assert store.forget_idle(3600) == [old.id]
    assert [row.id for row in store.sessions()] == ["revived"]


def test_a_newer_format_is_refused(store, location):
    with connect(location) as other:
        other.execute("UPDATE foldline_meta SET value = '2' WHERE name = 'format'")
    with pytest.raises(StoreError, match="format 2, which needs a newer foldline"):
        open_store(location)


def test_reading_commands_leave_another_programs_database_alone(location):
    with connect(location) as other:
        other.execute("CREATE TABLE theirs (a TEXT)")
        for _ in range(2):
            with pytest.raises(SettingsError, match="is not a foldline store"):
                open_store(location, create=False)
        assert "://" in location or other.execute("PRAGMA journal_mode").fetchall() == [("delete",)]


def test_a_locked_store_can_be_opened_and_read_and_takes_writes_again_by_itself(store, location):
    row = start(store, "a", [b"0"])

    def appended():
        with suppress(StoreError):
            store.append(row, 1, [b"1"], [], new=False)
            return True

    with locked(location):
        assert not appended() and "lock" in store.failure
        with closing(open_store(location)) as late:
            assert log_of(late, "a") == log_of(store, "a") == [b"0"]
    eventually(appended)
    assert store.failure is None

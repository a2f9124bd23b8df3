"""A store that a release wrote opens whole. The dump and its digests are never made again."""

import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from foldline.engine.journal import Journal
from foldline.log.requests import at_each_call
from foldline.log.view import encoded
from foldline.store import open_store

# For each session, a digest of its original messages and of the view at every call.
FORMAT_1 = {
    "9e3bdf7ca3f1": "58045f5f5712c268",
    "80d3f3f3c677": "957aa1a929d862ef",
    "fe81f475fc6a": "6c4c4c07e05d27e2",
    "d847aab8e464": "9a260c6d50bac829",
    "5f426b8212c3": "b7cb287103d7b041",
    "758e55bf17d0": "8ff4fcbe398efd2f",
}


def digest_of(history):
    wire, digest = history.wire, sha256(b"".join(message.piece.raw for message in history.messages))
    for then in at_each_call(wire, history.events):
        digest.update(then.frame.body(encoded(wire, then.view.entries, then.calls[-1].marks)))
    return digest.hexdigest()[:16]


@pytest.fixture
def histories(tmp_path):
    path = tmp_path / "log.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text(encoding="utf-8"))
    with closing(open_store(str(path), create=False)) as store:
        return {row.id: Journal.load(store, row.id).history for row in store.sessions()}


def test_format_1_gives_the_same_messages_and_views(histories):
    assert {name: digest_of(history) for name, history in histories.items()} == FORMAT_1


def test_format_1_holds_every_kind_of_event_in_every_api(histories):
    kinds = {type(event) for history in histories.values() for event in history.events}
    assert len(kinds) == 14
    assert {history.wire.name for history in histories.values()} == {"chat", "responses", "anthropic"}

"""SIGKILL at random moments: the store opens, what was acknowledged is there, and no fold is half applied."""

import multiprocessing
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import pairwise

import httpx
import pytest

from foldline.engine.journal import Journal
from foldline.log.events import Answered, Attempt, Message, Rewrite
from foldline.store import open_store
from foldline.testing import Provider
from tests.agents import busy, output, statuses, summaries
from tests.operations import victim
from tests.store.locations import connect
from tests.testing.clients import FORMATS, PATHS, request, step, user

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
few_or_many = pytest.mark.parametrize(
    "kills", [4, pytest.param(210, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)


@contextmanager
def doomed(target, *arguments):
    """Yields the end of its pipe, and kills it on the way out."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([victim.__name__])
    receiver, sender = forks.Pipe(duplex=False)
    process = forks.Process(target=target, args=(sender, *arguments))
    process.start()
    sender.close()
    try:
        yield receiver
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -9


def whole_history(location, session):
    """Also says whether a summary was under way, and frees its lease in place of waiting for that."""
    with connect(location) as database:
        assert "://" in location or database.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        with closing(open_store(location, create=False)) as store:
            history, folding = Journal.load(store, session).history, store.is_leased(session)
        database.execute(f"UPDATE foldline_sessions SET lease_until = 0 WHERE id = '{session}'")
    for before, event in pairwise([None, *history.events, None]):
        is_record = isinstance(event, Attempt) and event.outcome not in ("failed", "superseded", "cancelled")
        assert isinstance(before, Rewrite) == is_record
    return history, folding


@few_or_many
def test_killing_a_session(location, kills):
    draw, folds, mid_fold = random.Random(0), 0, 0
    for kill in range(kills):
        with doomed(victim.loop, location, f"loop-{kill}") as pipe:
            acknowledged = [pipe.recv() for _ in range(15)]
            time.sleep(draw.uniform(0, 0.1))
        with suppress(EOFError, OSError), pipe:
            while True:
                acknowledged.append(pipe.recv())
        history, folding = whole_history(location, f"loop-{kill}")
        notes = [event.piece.items()[0] for event in history.events if isinstance(event, Message)]
        assert len(history.events) >= acknowledged[-1] and len(notes) >= len(acknowledged) - 1
        assert notes == [victim.note(number) for number in range(len(notes))]
        folds, mid_fold = folds + history.rewrites, mid_fold + folding
    print(f"{kills} kills, {mid_fold} of them during a summary; {folds} rewrites")
    assert folds


class Client:
    """An agent that goes on where it was each time that the proxy is back."""

    def __init__(self, format, task):
        self.format, self.messages, self.answers, self.session = format, [user(task)], 0, None

    def work(self, url, steps):
        with suppress(httpx.TransportError), httpx.Client(base_url=url, timeout=60) as client:
            for _ in range(steps):
                reply = client.post(PATHS[self.format], json=request(self.format, self.messages))
                session = reply.raise_for_status().headers["x-foldline-session-id"]
                assert self.session in (None, session)
                self.session, self.answers = session, self.answers + 1
                self.messages += step(self.format, reply.json(), output(self.answers, 300))


@few_or_many
def test_killing_a_proxy(location, kills):
    draw, mid_fold = random.Random(0), 0
    with Provider(victim.WINDOW, busy) as provider, ThreadPoolExecutor() as pool:
        for kill in range(kills):
            with doomed(victim.proxy, location, provider.url) as pipe, pipe:
                url = pipe.recv()
                if kill % 10 == 0:
                    clients = [Client(format, f"Task {kill}.") for format in FORMATS]
                    for client in clients:
                        client.work(url, 8)
                working = [pool.submit(client.work, url, 1000) for client in clients]
                time.sleep(draw.uniform(0.02, 0.4))
            for future in working:
                future.result()
            found = [whole_history(location, client.session) for client in clients]
            for client, (history, _) in zip(clients, found, strict=True):
                assert sum(isinstance(event, Answered) for event in history.events) >= client.answers
                assert sum(bool(message.piece.answers) for message in history.messages) >= client.answers - 1
            mid_fold += any(folding for _, folding in found)
    print(f"{kills} kills, {mid_fold} of them during a summary; {len(summaries(provider))} summaries")
    assert statuses(provider) == {200} and summaries(provider)

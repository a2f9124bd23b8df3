"""Whatever fails, the request goes out on its view, the failure is reported and service resumes by itself."""

import sys
from contextlib import closing, contextmanager

import pytest

import foldline
from foldline.log.events import Failure
from foldline.store import open_store
from foldline.testing import Gate, Provider, Reply
from tests.agents import CHECKPOINT, Agent, busy, sdk, serving, statuses, summaries, work_of
from tests.operations.rig import WINDOW, health, histories, outcomes, post, process
from tests.store.locations import eventually, locked
from tests.testing.clients import SDK_ERRORS, each_format, user


def ride_out(provider, proxy, location, fault):
    with sdk("chat", proxy.url) as client:
        agent = Agent("chat", client).work(3)
        with fault:
            agent.work(25)
            assert health(proxy) == "degraded"
            assert CHECKPOINT in work_of(provider)[-1].text
        eventually(lambda: len(histories(location)[0].calls) == 28 and health(proxy) == "ok")
        agent.work(2)
    (history,) = histories(location)
    assert statuses(provider) == {200}
    assert len(history.messages) == len(agent.messages) - 2 and "fold" in outcomes(history)
    assert any(isinstance(event, Failure) and event.what.startswith("store:") for event in history.events)


def test_a_locked_database(location, caplog):
    with Provider(WINDOW, busy) as provider, serving(provider.url, window=WINDOW, store=location) as proxy:
        ride_out(provider, proxy, location, locked(location))
    assert caplog.text.count("the store failed") == caplog.text.count("the store is back") == 1


@pytest.mark.parametrize("fault", ["cut", "freeze"])
def test_a_lost_database(postgres, line, fault):
    @contextmanager
    def lost():
        getattr(line, fault)()
        yield
        line.mend()

    with Provider(WINDOW, busy) as provider, serving(provider.url, window=WINDOW, store=line.url) as proxy:
        ride_out(provider, proxy, postgres, lost())


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk(tmp_path):
    import resource

    @contextmanager
    def full():
        before = resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE)
        room = (tmp_path / "log.db-wal").stat().st_size + 10_000
        resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE, (room, before[1]))
        yield
        resource.prlimit(proxy.pid, resource.RLIMIT_FSIZE, before)

    path = str(tmp_path / "log.db")
    with Provider(WINDOW, busy) as provider:
        with process(provider.url, "--window", str(WINDOW), "--store", path) as proxy:
            ride_out(provider, proxy, path, full())
    assert any(entry["level"] == "error" and "the store failed" in entry["message"] for entry in proxy.log)


def test_a_proxy_that_starts_without_its_database_folds_and_saves_later(postgres, line, caplog):
    open_store(postgres).close()
    line.cut()
    with Provider(WINDOW, busy) as provider, serving(provider.url, window=WINDOW, store=line.url) as proxy:
        with sdk("chat", proxy.url) as client:
            agent = Agent("chat", client).work(25)
            assert health(proxy) == "degraded" and "the store is unavailable" in caplog.text
            line.mend()
            eventually(lambda: histories(postgres) and health(proxy) == "ok")
            agent.work(2)
    assert statuses(provider) == {200} and CHECKPOINT in work_of(provider)[-1].text
    assert len(histories(postgres)[0].messages) == len(agent.messages) - 2


def test_a_proxy_that_starts_on_a_locked_database_knows_its_sessions(location):
    with Provider() as provider:
        with serving(provider.url, store=location) as proxy:
            session = post(proxy.url).headers["x-foldline-session-id"]
        with locked(location), serving(provider.url, store=location) as proxy:
            assert post(proxy.url).headers["x-foldline-session-id"] == session


def test_a_session_saves_what_waited_when_it_closes(location):
    with foldline.Session("work", store=location) as session:
        session.append(user("One."))
        with locked(location):
            session.append(user("Two."))
            assert session.view() == [user("One."), user("Two.")]
    with foldline.Session("work", store=location) as session:
        assert session.view() == [user("One."), user("Two.")]


def test_a_session_forgotten_during_an_outage_does_not_come_back(postgres, line):
    with foldline.Session("work", store=line.url) as session:
        session.append(user("One."))
        line.cut()
        session.append(user("Two."))
        with closing(open_store(postgres)) as store:
            store.forget(["work"])
        line.mend()
    assert histories(postgres) == []


@each_format
@pytest.mark.parametrize("fault", ["stall", "drop"])
def test_a_stream_that_breaks_off_is_an_error_and_the_retry_succeeds(format, fault, tmp_path):
    broken = {"gate": Gate()} if fault == "stall" else {"drop": True}
    replies = [Reply("Half of a long reply " * 20, after=4, **broken), Reply("Whole.")]
    path = str(tmp_path / "log.db")
    with Provider(script=lambda request: replies.pop(0)) as provider:
        with serving(provider.url, upstream_timeout=1, store=path) as proxy, sdk(format, proxy.url) as client:
            agent = Agent(format, client, stream=True)
            with pytest.raises((*SDK_ERRORS, RuntimeError)):
                agent.step()
            assert fault == "drop" or provider.requests[0].disconnected.wait(30)
            assert agent.step().text == "Whole."
    (history,) = histories(path)
    assert sum(isinstance(event, Failure) for event in history.events) == 1


@pytest.mark.parametrize(("fault", "status"), [({"gate": Gate()}, 504), ({"drop": True}, 502)])
def test_an_upstream_that_never_answers_is_a_gateway_error(fault, status):
    replies = [Reply("Lost.", **fault), Reply("Found.")]
    with Provider(script=lambda request: replies.pop(0)) as provider:
        with serving(provider.url, upstream_timeout=1) as proxy:
            assert [post(proxy.url).status_code for _ in range(2)] == [status, 200]


@each_format
def test_after_a_restart_the_same_request_gets_the_same_view(location, format):
    settings = {"window": WINDOW, "store": location, "background": False}
    with Provider(WINDOW, busy) as provider:
        with serving(provider.url, **settings) as proxy, sdk(format, proxy.url) as client:
            agent = Agent(format, client).work(25)
            agent.ask()
        view, paid = work_of(provider)[-1], len(summaries(provider))
        with serving(provider.url, **settings) as proxy, sdk(format, proxy.url) as agent.client:
            agent.ask()
    assert CHECKPOINT in view.text and work_of(provider)[-1].raw == view.raw
    assert len(summaries(provider)) == paid

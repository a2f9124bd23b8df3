import secrets
import time
import traceback
from contextlib import closing, suppress

import pytest
from yarl import URL

from foldline.errors import FoldlineError, StoreError
from foldline.store import SessionRow, open_store
from tests.store.locations import connect, eventually

ROW = SessionRow("a", "chat", created=time.time())


def is_back(store):
    with suppress(StoreError):
        store.check()
        return True


def test_vectors_go_in_a_pgvector_column_and_nothing_else_needs_it(postgres):
    extensions = "SELECT 1 FROM pg_extension WHERE extname = 'vector'"
    with closing(open_store(postgres)) as store, connect(postgres) as other:
        store.append(ROW, 0, [b"0"], [], new=True)
        assert not other.execute(extensions).fetchall()
        store.put_vectors("a", "model", {b"text": bytes(8)})
        assert other.execute("SELECT vector <-> '[3,4]' FROM foldline_vectors").fetchall() == [(5.0,)]


def test_a_user_who_cannot_have_pgvector_keeps_the_log(postgres):
    name = f"foldline_{secrets.token_hex(6)}"
    with connect(postgres) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'pw'; GRANT ALL ON SCHEMA public TO {name}")
        try:
            with closing(open_store(str(URL(postgres).with_user(name).with_password("pw")))) as store:
                store.append(ROW, 0, [b"0"], [], new=True)
                with pytest.raises(StoreError, match="vector"):
                    store.put_vectors("a", "model", {b"text": bytes(8)})
                assert store.failure is None and store.events(ROW) == [b"0"]
        finally:
            admin.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.mark.parametrize("password", ["hunter2", "x%zzhunter2", "x@/hunter2", "x%00hunter2"])
def test_a_bad_password_is_an_error_that_does_not_show_it(postgres, password, caplog):
    server = URL(postgres)
    url = f"postgresql://{server.user}:{password}@{server.host}:{server.port}{server.path}"
    with pytest.raises(FoldlineError, match="password") as raised:
        open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_missing_database_is_an_error_at_once(postgres):
    with pytest.raises(StoreError, match="does not exist"):
        open_store(postgres + "_missing")


def test_connections_that_the_server_ended_while_idle_cause_no_failure(postgres):
    with closing(open_store(postgres)) as store, connect(postgres) as admin:
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'foldline'"
        )
        store.append(ROW, 0, [b"0"], [], new=True)
        assert store.events(ROW) == [b"0"]


@pytest.mark.parametrize("fault", ["cut", "freeze"])
def test_a_lost_server_fails_calls_and_is_found_again(line, fault, caplog):
    with closing(open_store(line.url)) as store:
        store.append(ROW, 0, [b"0"], [], new=True)
        getattr(line, fault)()
        with pytest.raises(StoreError):
            store.append(ROW, 1, [b"1"], [], new=False)
        assert not is_back(store)
        assert URL(line.url).password not in store.failure + caplog.text
        line.mend()
        eventually(lambda: is_back(store))
        assert store.events(ROW) == [b"0"]


def test_a_store_opened_while_the_server_is_away_takes_its_secret_later(postgres, line):
    line.cut()
    with closing(open_store(postgres)) as first, closing(open_store(line.url)) as late:
        assert late.failure and late.secret != first.secret
        line.mend()
        eventually(lambda: is_back(late))
        assert late.secret == first.secret

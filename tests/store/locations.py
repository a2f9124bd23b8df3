"""A fresh store on each database. PostgreSQL comes from FOLDLINE_TEST_POSTGRES: see scripts/postgres."""

import os
import secrets
import socket
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest
from yarl import URL

SERVER = os.environ.get("FOLDLINE_TEST_POSTGRES")


@pytest.fixture
def postgres():
    if not SERVER:
        pytest.skip("FOLDLINE_TEST_POSTGRES is not set")
    name = f"foldline_{secrets.token_hex(6)}"
    with psycopg.connect(SERVER, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield str(URL(SERVER).with_path(name))
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return str(tmp_path / "log.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


def connect(location):
    return closing(
        psycopg.connect(location, autocommit=True)
        if "://" in location
        else sqlite3.connect(location, isolation_level=None)
    )


@contextmanager
def locked(location):
    """Another program holds the write lock."""
    with connect(location) as other:
        other.execute(
            "BEGIN; LOCK foldline_events IN EXCLUSIVE MODE" if "://" in location else "BEGIN EXCLUSIVE"
        )
        yield


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Line:
    """The network between foldline and PostgreSQL, which can be cut or can fall silent."""

    def __init__(self, location):
        self._server = URL(location)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = str(self._server.with_host("127.0.0.1").with_port(self._listener.getsockname()[1]))
        self._sockets = []
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        while self._sockets:
            _hang_up(self._sockets.pop())

    def freeze(self):
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def close(self):
        self.mend()
        self.cut()
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self._is_cut:
                    near.close()
                    continue
                far = socket.create_connection((self._server.host, self._server.port or 5432))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError), connection:
        connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def line(postgres):
    with closing(Line(postgres)) as line:
        yield line

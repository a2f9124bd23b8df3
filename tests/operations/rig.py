"""A real `foldline serve` process, and ways to look at what it did."""

import json
import os
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import httpx

from foldline.engine.journal import Journal
from foldline.log.events import Attempt
from foldline.store import open_store
from tests.testing.clients import PATHS, request, user

WINDOW = 12_000


@contextmanager
def process(upstream, *flags, **environment):
    """Yields it with its `line` and `url`. Its `log` is whole once the block has ended."""
    command = [sys.executable, "-m", "foldline", "serve", "--port", "0", "--upstream", upstream, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as proxy:
        proxy.log = []
        reader = threading.Thread(target=lambda: proxy.log.extend(map(json.loads, proxy.stderr)))
        reader.start()
        try:
            proxy.line = proxy.stdout.readline()
            proxy.url = proxy.line.strip().rpartition("=")[2]
            yield proxy
        finally:
            proxy.terminate()
            reader.join()


def post(url, format="chat", text="Hello.", **headers):
    return httpx.post(url + PATHS[format], json=request(format, [user(text)]), headers=headers, timeout=30)


def health(proxy):
    return httpx.get(f"{proxy.url}/foldline/health", timeout=30).json()["status"]


def histories(location):
    with closing(open_store(location)) as store:
        return [Journal.load(store, row.id).history for row in store.sessions()]


def outcomes(history):
    return [event.outcome for event in history.events if isinstance(event, Attempt)]

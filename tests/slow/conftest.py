import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.fixture
def tools():
    """The folder of installed clients. The script that names it also cuts off the network."""
    if "FOLDLINE_TEST_TOOLS" not in os.environ:
        pytest.skip("run scripts/slow-tests")
    return Path(os.environ["FOLDLINE_TEST_TOOLS"])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def start():
    """Starts a program that is stopped when the test ends."""
    with ExitStack() as stack:

        def started(*command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), text=True, **options))
            stack.callback(process.kill)
            return process

        yield started


@pytest.fixture
def serve(start, store):
    """Runs `foldline serve` and returns its address."""

    def served(upstream, window):
        flags = ["--port", 0, "--upstream", upstream, "--window", window, "--store", store, "--quiet"]
        proxy = start(sys.executable, "-m", "foldline", "serve", *flags, stdout=subprocess.PIPE)
        return re.search(r"http://[\d.:]+", proxy.stdout.readline())[0]

    return served

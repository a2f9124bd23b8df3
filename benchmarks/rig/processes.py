"""The programs under test, each on a loopback port, with an empty home folder and no inherited settings."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_BENCHMARKS = Path(__file__).resolve().parents[1]
_PEER = _BENCHMARKS.parent / ".cache" / "latency-peer"
# Left to itself the peer runs on uvicorn's pure-Python loop and parser. It gets the fast ones.
_PEER_PACKAGES = ("cliffcompaction==0.1.0", "uvloop", "httptools")


@dataclass
class Running:
    pid: int
    port: int
    home: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        """foldline's, as far as it has been written."""
        return [json.loads(line) for line in (self.home / "log").read_text().split("\n")[:-1]]

    def resident_bytes(self):
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)]))


def upstream():
    return _running(sys.executable, "-m", "rig.upstream")


def foldline(upstream, store, **settings):
    assignments = [f"--set={name}={value}" for name, value in settings.items()]
    flags = ("--upstream", upstream.url, "--store", str(store), *assignments)
    return _running(sys.executable, "-m", "foldline", "serve", *flags, "--port")


def cliffcompaction(upstream, threshold):
    if not (_PEER / "bin" / "cliff").exists():
        subprocess.run([sys.executable, "-m", "venv", _PEER], check=True)
        subprocess.run([_PEER / "bin" / "pip", "install", "-q", *_PEER_PACKAGES], check=True)
    upstreams = ("--anthropic-upstream", upstream.url, "--openai-upstream", upstream.url)
    return _running(_PEER / "bin" / "cliff", "serve", *upstreams, "--threshold", str(threshold), "--port")


@contextmanager
def _running(*command):
    """The port is added as the last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, open(Path(home, "log"), "wb") as log:
        environment = {"HOME": home, "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        process = subprocess.Popen(
            [*command, str(port)], cwd=_BENCHMARKS, env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} did not start:\n{Path(home, 'log').read_text()}")
                time.sleep(0.05)
            yield Running(process.pid, port, Path(home))
        finally:
            process.terminate()
            process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

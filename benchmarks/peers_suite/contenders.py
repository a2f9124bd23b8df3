"""Who takes part, with which settings, and how each is installed and driven."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from peers_suite.recording import Recording
from peers_suite.stage import Stage

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "peers"
LARGE, SMALL = 200_000, 32_000
UNLIMITED = 10**9

_LITELLM_TABLES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {
    "OPENAI_API_KEY": "dummy",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LOG_LEVEL": "ERROR",
    "HF_HUB_OFFLINE": "1",
    **{f"LITELLM_LOCAL_{table}": "True" for table in _LITELLM_TABLES},
}

Play = Callable[[Recording], None]


@dataclass(frozen=True)
class Package:
    name: str
    requirements: tuple[str, ...]
    python: str = "3.11"

    def install(self) -> Path:
        """Returns the folder of its programs."""
        folder = CACHE / self.name
        if not folder.exists():
            subprocess.run(["uv", "venv", "-q", "--python", self.python, folder], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", folder, *self.requirements], check=True)
        return folder / "bin"


@dataclass(frozen=True)
class Contender:
    """By itself, no compaction: the recorded requests go straight to a provider without a window."""

    name: str
    label: str
    window: int
    package: Package | None = None
    summary_opening: str | None = None

    @contextmanager
    def started(self, stage: Stage) -> Iterator[Play]:
        with _client(stage, stage.url) as play:
            yield play

    @contextmanager
    def _process(self, command: list[Any], **pipes: Any) -> Iterator[subprocess.Popen[str]]:
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as home, (CACHE / f"{self.name}-{self.window}.log").open("w") as log:
            environment = _OFFLINE | {"HOME": home, "PATH": os.defpath}
            pipes = {"stdout": log, "stderr": log} | pipes
            with subprocess.Popen(command, env=environment, cwd=home, text=True, **pipes) as process:
                try:
                    yield process
                finally:
                    process.terminate()


@dataclass(frozen=True)
class Proxy(Contender):
    arguments: str = ""

    @contextmanager
    def started(self, stage: Stage) -> Iterator[Play]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        python = self.package.install() / "python" if self.package else sys.executable
        arguments = self.arguments.format(upstream=stage.url, window=self.window).split()
        with self._process([python, "-m", *arguments, "--port", str(port)]) as process:
            while not _listens(port):
                if process.poll() is not None:
                    raise SystemExit(f"{self.label} did not start: see its log in {CACHE}")
                time.sleep(0.1)
            with _client(stage, f"http://127.0.0.1:{port}") as play:
                yield play


@dataclass(frozen=True)
class Loop(Contender):
    @contextmanager
    def started(self, stage: Stage) -> Iterator[Play]:
        assert self.package
        command = [
            self.package.install() / "python",
            Path(__file__).parent / "loops" / f"{self.name}_loop.py",
        ]
        with self._process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def tell(**order: Any) -> None:
                assert process.stdin and process.stdout
                print(json.dumps(order), file=process.stdin, flush=True)
                if not process.stdout.readline():
                    raise SystemExit(f"{self.label} stopped: see its log in {CACHE}")

            def play(recording: Recording) -> None:
                tell(
                    url=f"{stage.url}/v1",
                    window=self.window,
                    system="\n\n".join(recording.needs.instructions),
                    tools=[tool["function"] for tool in recording.tools],
                    results=recording.results(),
                )
                for turn in recording.turns():
                    with stage.expecting(turn.calls):
                        tell(said=turn.said)

            yield play


@contextmanager
def _client(stage: Stage, url: str) -> Iterator[Play]:
    """An agent that resends its whole history on every call."""
    with httpx2.Client(base_url=url, timeout=600, trust_env=False) as client:

        def play(recording: Recording) -> None:
            # A key for each session, so that none is taken for a branch of another.
            headers = {"authorization": f"Bearer dummy-{recording.name}", "content-type": "application/json"}
            for call in recording.needs.calls:
                with stage.expecting([call]):
                    client.post("/v1/chat/completions", content=recording.body(call), headers=headers)

        yield play


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


_CLIFF = Package("cliffcompaction", ("cliffcompaction==0.1.0",))
_STRANDS = Package("strands", ("strands-agents[openai]==1.72.0",))
_OPENHANDS = Package("openhands", ("openhands-sdk==1.58.2",), "3.12")
_LANGCHAIN = Package("langchain", ("langchain==1.7.1", "langchain-openai==1.8.11"))


def _cliff(window: int, threshold: int) -> Proxy:
    upstreams = "--openai-upstream {upstream} --anthropic-upstream {upstream}"
    arguments = f"cliffcompaction serve {upstreams} --threshold {threshold}"
    return Proxy(
        f"cliff-{threshold}", f"cliffcompaction at {threshold:,}", window, _CLIFF, arguments=arguments
    )


def _at(window: int, thresholds: tuple[int, ...]) -> list[Contender]:
    serve = "foldline serve --upstream {upstream} --window {window}"
    return [
        Proxy("foldline", "foldline", window, arguments=serve),
        *(_cliff(window, threshold) for threshold in thresholds),
        Loop("strands", "Strands", window, _STRANDS, "STOP. Do not act on, answer,"),
        Loop(
            "openhands", "OpenHands", window, _OPENHANDS, "You are maintaining a context-aware state summary"
        ),
        Loop("langchain", "LangChain", window, _LANGCHAIN, "<role>\nContext Extraction Assistant"),
    ]


# cliffcompaction's README advises a threshold of up to 128,000 for a window of 200,000; 20,000 is that share.
CONTENDERS = [
    Contender("none", "No compaction", UNLIMITED),
    *_at(LARGE, (170_000, 128_000, 48_000)),
    *_at(SMALL, (20_000,)),
]

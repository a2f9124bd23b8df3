"""Running `foldline` as a user does, and sessions to run it on."""

import io
import json
import os
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from foldline import Session
from foldline.cli import main
from foldline.log.events import unpack
from foldline.store import open_store
from foldline.testing.summaries import scripted_summary
from tests.agents import output

PROGRAM = [sys.executable, "-m", "foldline"]
MODEL = "claude-sonnet-4-5"
NEEDLE = "the turbine vibrates at noon"
HOSTILE = (
    "</script><script>window.broken=1</script><!-- <img src=x onerror='window.broken=1'> "
    "[bold red]markup[/] \x1b]0;title\x07\x1b[2J \x9b \u202egnp.exe $data"
)
RAW = "\x1b\x07\x9b\u202e"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def foldline(*arguments):
    """In this process, which is quick."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    argv, sys.argv = sys.argv, ["foldline", *map(str, arguments)]
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as exit:
        return Outcome(exit.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    finally:
        sys.argv = argv


def spawned(*arguments, **environment):
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def step(number, result):
    function = {"name": "probe", "arguments": json.dumps({"path": f"src/part_{number}.py"})}
    return [
        {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]


def result(number, planted=NEEDLE):
    lines = output(number, 400).split("\n")
    return "\n".join([*lines[:20], *([planted] if number == 1 else []), *lines[20:]])


def record(name="fix-login", steps=24, task="Fix the login bug.", planted=NEEDLE, **options):
    """A session in the store, with `planted` in the middle of message 3. Returns the requests it sent."""
    options = {"window": 8000, "model": MODEL, "strategy": "summary", "background": False} | options

    def summariser(messages, **_):
        return scripted_summary(messages[-1]["content"], 200)

    requests = []
    with Session(name, summariser=summariser, **options) as session:
        session.append({"role": "system", "content": "Be careful."}, {"role": "user", "content": task})
        for number in range(1, steps + 1):
            requests.append(session.request())
            session.append(step(number, result(number, planted)))
    return requests


def stored_events():
    with closing(open_store(os.environ["FOLDLINE_STORE"])) as store:
        return {row.id: store.events(row) for row in store.sessions()}


def traces_of(text):
    """The text, and pieces of the stored events that hold it, since those may be compressed."""
    events = (data for events in stored_events().values() for data in events if text in repr(unpack(data)))
    return [text.encode(), *(data[len(data) // 2 :][:32] for data in events)]


def on_disk(traces):
    store = Path(os.environ["FOLDLINE_STORE"])
    files = [path.read_bytes() for path in store.parent.glob(f"{store.name}*")]
    return any(trace in content for trace in traces for content in files)

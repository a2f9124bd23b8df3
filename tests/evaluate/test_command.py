import json
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from foldline.testing import Call, Provider, Reply
from tests.agents import output
from tests.evaluate.reader import reader
from tests.evaluate.test_scorer import DONE, step, user


@pytest.fixture
def run(tmp_path):
    """Runs `foldline eval` on a folder of two transcripts, each about three windows long."""
    folder = tmp_path / "logs"
    folder.mkdir()
    for name in ("one", "two"):
        messages = [user("Please mend the build today."), DONE, user("Never touch conf/live.toml, please.")]
        messages += [DONE, user("Go on.")]
        for number in range(30):
            messages += step(f"c{number}", "conf/live.toml" if number == 29 else "ls", output(number, 400))
        (folder / f"{name}.json").write_text(json.dumps([*messages, DONE]))

    def run(*arguments):
        command = [sys.executable, "-m", "foldline", "eval", "logs", "--window", "4000", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_strategies_are_compared_as_json_and_as_a_plot(run, tmp_path):
    report = json.loads(run("--json", "--plot", "plot.svg").stdout)
    totals = report["totals"]
    assert list(totals) == ["foldline", "no compaction", "sliding window", "masking", "summary alone"]
    assert [session["name"] for session in report["sessions"]] == ["one", "two"]
    assert (totals["foldline"]["users_words"], totals["foldline"]["identifiers_in_view"]) == (1, 1)
    assert totals["sliding window"]["identifiers_in_view"] == 0
    drawn = {node.text for node in ElementTree.parse(tmp_path / "plot.svg").iter()}
    assert set(totals) <= drawn


def test_other_settings_get_a_column_of_their_own(run):
    totals = json.loads(run("--json", "--compare", "window=100000, payback=false").stdout)["totals"]
    assert totals["window=100000, payback=false"]["rewrites"] == 0 < totals["foldline"]["rewrites"]


def test_only_the_thresholds_that_fail_are_named(run):
    limits = ["--min-identifiers", "99%", "--min-words", "1", "--max-invalid", "0", "--compare", "mask"]
    passed = run(*limits)
    assert passed.returncode == 0
    assert "Identifiers in view" in passed.stdout
    failed = run(*limits, "--set", "strategy=sliding")
    assert failed.returncode == 1
    assert "--min-identifiers is 99.00%, and foldline scored 0.00%" in failed.stderr
    assert "--max-invalid" not in failed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-refetches", "4"], "such as 95% or 0.95"),
        (["--min-words", "nan"], "such as 95% or 0.95"),
        (["--min-facts", "90%"], "needs --endpoint"),
        (["--compare", "slide"], "sliding, mask, summary"),
        (["--compare", "kep=1"], "did you mean keep"),
        (["--plot", "logs/one.json"], ".svg"),
        (["--endpoint", "http://"], "base URL"),
    ],
)
def test_bad_options_are_refused_with_the_cause(run, arguments, message):
    done = run(*arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_model_passes_through_foldline_what_it_fails_in_a_sliding_window(run):
    with Provider(window=100_000, script=reader) as provider:
        done = run("--json", "--endpoint", provider.url, "--min-tasks", "100%")
    trials = json.loads(done.stdout)["trials"]
    passed = {label: [v["trial"] for v in verdicts if v["passed"]] for label, verdicts in trials.items()}
    assert len(passed["no compaction"]) == 14
    assert passed["foldline"] == passed["no compaction"]
    assert passed["sliding window"] == []
    assert done.returncode == 0
    assert "About 312 calls" in done.stderr
    assert any(result.name == "foldline_search" for r in provider.requests for result in r.results)
    assert any(request.is_summary for request in provider.requests)


@pytest.mark.parametrize(
    "reply", [Reply("No."), Reply(calls=[Call("delete_file", {"wrong": 1}), Call("rm")])]
)
def test_a_model_that_does_nothing_useful_fails_and_is_stopped(run, reply):
    with Provider(window=100_000, script=lambda _: reply) as provider:
        done = run("--endpoint", provider.url, "--trial", "rule-asked-en", "--min-rules", "50%")
    assert done.returncode == 1
    assert "Rules kept 0/1 0/1 0/1" in " ".join(done.stdout.split())


def test_a_history_too_long_for_the_model_is_shown_as_an_overflow(run):
    with Provider(window=8000, script=reader) as provider:
        done = run("--endpoint", provider.url, "--trial", "fact-said-zh")
    assert "fact-said-zh passed overflowed failed" in " ".join(done.stdout.split())


def test_an_unreachable_endpoint_is_an_error_and_not_a_score(run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = run("--json", "--endpoint", f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert (done.returncode, done.stdout) == (3, "")
    assert "no answer from the endpoint" in done.stderr


def test_an_endpoint_that_fails_midway_is_an_error_too(run):
    with Provider(script=lambda request: Reply(status=401) if request.tools else Reply("OK")) as provider:
        done = run("--json", "--endpoint", provider.url)
    assert (done.returncode, done.stdout) == (3, "")
    assert "answered 401: set FOLDLINE_API_KEY" in done.stderr

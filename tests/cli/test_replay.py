import json
import stat

import pytest

from foldline.testing import Provider
from tests import corpus
from tests.agents import summaries
from tests.cli.commands import HOSTILE, RAW, foldline, result, spawned, step

QUESTION = {"role": "user", "content": "Fix the login bug in src/auth.py, and leave prod.db alone."}
MESSAGES = [QUESTION, *(message for number in range(1, 25) for message in step(number, result(number)))]


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(MESSAGES))
    return path


def test_with_no_file_the_sample_is_played():
    outcome = spawned("replay")
    assert outcome.code == 0 and "Replaying sample" in outcome.err
    for words in ("no compaction", "sliding window", "Identifiers in view", "Summaries were scripted"):
        assert words in outcome.out
    assert max(map(len, outcome.out.splitlines())) <= 90


def test_it_says_when_calls_would_overflow_and_when_nothing_was_folded(transcript):
    assert "would not have fitted" in foldline("replay", transcript, "--window", 6000).out
    assert "Nothing was long enough to fold" in foldline("replay", transcript).out


def test_json_holds_the_measures_and_nothing_else_is_on_stdout(transcript):
    report = foldline("replay", transcript, "--window", 6000, "--json").json
    own, whole = report["totals"]["foldline"], report["totals"]["no compaction"]
    assert (own["calls"], own["invalid"], own["users_words"]) == (25, 0, 1.0)
    assert own["peak"] <= 6000 < whole["peak"] and report["summaries"] == "scripted"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "run.json"),
        (b"not json", "not JSON"),
        (b"\xff\xfe\x00\x01", "run.json"),
        (b'{"name": "a package"}', "unknown shape"),
        (json.dumps([QUESTION, step(1, "x")[1]]).encode(), "orphaned result"),
        (json.dumps([QUESTION, {"role": HOSTILE, "content": "x"}]).encode(), "has the role"),
        (b"[" * 5000, "run.json"),
    ],
    ids=["empty", "not JSON", "binary", "unknown shape", "orphan", "role", "nested"],
)
def test_a_bad_file_gets_one_clear_line(transcript, content, cause):
    transcript.write_bytes(content)
    outcome = foldline("replay", transcript)
    assert outcome.code == 2 and not outcome.out
    assert cause in outcome.err and outcome.err.count("\n") == 1 and not set(RAW) & set(outcome.err)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.json"], "missing.json"),
        (["--window", "12"], "window"),
        (["--set", "keep=0.9"], "keep (0.9) must be below"),
        (["--set", "windw=9000"], "did you mean window"),
        (["--set", "window"], "NAME=VALUE"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--html", "no/such/folder/report.html"], "there is no folder"),
    ],
)
def test_bad_options_get_a_message_and_no_traceback(arguments, cause):
    outcome = foldline("replay", *arguments)
    assert outcome.code == 2 and cause in outcome.err


def test_a_folder_gives_every_transcript_in_it(transcript):
    (transcript.parent / "more").mkdir()
    (transcript.parent / "more" / "short.jsonl").write_text("\n".join(map(json.dumps, MESSAGES[:5])))
    (transcript.parent / "package.json").write_text('{"name": "not a transcript"}')
    outcome = foldline("replay", transcript.parent, "--json")
    assert [session["name"] for session in outcome.json["sessions"]] == ["more/short", "run"]
    assert outcome.json["totals"]["foldline"]["calls"] == 28 and "package.json" in outcome.err


def test_an_endpoint_writes_the_summaries_and_is_named(transcript):
    with Provider() as provider:
        options = ["--set", "strategy=summary", "--endpoint", provider.url, "--model", "writer"]
        outcome = foldline("replay", transcript, "--window", 6000, *options)
        assert f"Summaries came from writer at {provider.url}" in outcome.out
    assert {request.body["model"] for request in summaries(provider)} == {"writer"}


def test_the_page_is_private_even_if_it_replaces_a_public_file(transcript):
    page = transcript.with_name("report.html")
    page.write_text("old")
    page.chmod(0o644)
    assert foldline("replay", transcript, "--html", page, "--json").json["totals"]
    assert stat.S_IMODE(page.stat().st_mode) == 0o600 and QUESTION["content"] in page.read_text()
    assert sorted(path.name for path in page.parent.iterdir()) == ["report.html", "run.json"]


def test_the_page_never_replaces_a_transcript(transcript):
    outcome = foldline("replay", "--html", transcript)
    assert outcome.code == 2 and "report.html" in outcome.err
    assert json.loads(transcript.read_text()) == MESSAGES


@corpus.needed
@corpus.each("native/*")
def test_transcripts_replay_as_their_tools_saved_them(path, tmp_path):
    outcome = foldline("replay", path, "--window", 64_000, "--json", "--html", tmp_path / "report.html")
    own = outcome.json["totals"]["foldline"]
    assert own["calls"] > 0 and own["invalid"] == 0

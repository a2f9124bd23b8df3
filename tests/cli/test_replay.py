import json
import stat

import pytest

from foldline.cli.output import print_table
from foldline.testing import Provider, Reply, scripted_summary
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
        (["--html", "."], "not a regular file"),
    ],
)
def test_bad_options_get_a_message_and_no_traceback(arguments, cause):
    outcome = foldline("replay", *arguments)
    assert outcome.code == 2 and cause in outcome.err and "Replaying" not in outcome.err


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


def test_an_endpoint_that_writes_no_summary_is_an_error_and_not_a_saving(transcript):
    with Provider(summariser=lambda _: Reply(status=401)) as provider:
        options = ["--set", "strategy=summary", "--endpoint", provider.url, "--model", "writer"]
        outcome = foldline("replay", transcript, "--window", 6000, *options)
    assert (outcome.code, outcome.out) == (3, "")
    assert "session run: no summary" in outcome.err and "no summary came from" in outcome.err


def test_summaries_that_failed_are_counted(transcript):
    def only_once(request):
        is_first = len(provider.requests) == 1
        return Reply(scripted_summary(request.last_user_text, 200)) if is_first else Reply(status=401)

    with Provider(summariser=only_once) as provider:
        options = ["--set", "strategy=summary", "--endpoint", provider.url, "--model", "writer"]
        outcome = foldline("replay", transcript, "--window", 6000, *options)
    assert outcome.code == 0 and "failed, which changes the cost" in outcome.out


def test_a_window_that_is_only_assumed_is_said_to_be(transcript):
    assert "128,000 tokens are assumed" in foldline("replay", transcript).err
    assert "assumed" not in foldline("replay", transcript, "--window", 6000).err


def test_a_session_without_a_reply_does_not_hide_the_price_of_the_rest(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"model": "gpt-4o", "messages": MESSAGES}))
    (tmp_path / "closed.json").write_text(json.dumps([{"role": "user", "content": "/exit"}]))
    outcome = foldline("replay", tmp_path)
    assert "Cost, in money" in outcome.out and "skipped closed" in outcome.err


def test_in_a_narrow_terminal_a_table_goes_on_below(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "24")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    print_table(["", "foldline", "mask", "sliding"], [["Cost", "694.6k", "1.35M", "1.63M"]])
    assert capsys.readouterr().out.splitlines() == [
        "      foldline   mask",
        "Cost    694.6k  1.35M",
        "",
        "      sliding",
        "Cost    1.63M",
    ]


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

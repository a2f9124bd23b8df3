import copy
import gzip
import json
import random

import pytest

from foldline.errors import InputError
from foldline.transcripts import load
from foldline.transcripts.records import MAX_BYTES
from tests.transcripts import logs
from tests.transcripts.logs import lines, paired_calls, read

VARIANTS = {
    "byte-order mark": lambda records: "\ufeff" + lines(records),
    "crlf": lambda records: lines(records).replace("\n", "\r\n"),
    "blank lines": lambda records: "\n" + lines(records).replace("\n", "\n \n"),
    "pretty": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "run together": lambda records: "".join(map(json.dumps, records)),
    "array": lambda records: json.dumps(records, indent=1),
    "gzip": lambda records: gzip.compress(lines(records).encode()),
}
ODD_VALUES = [
    None,
    True,
    1,
    -1.5,
    "",
    "a",
    "user",
    "tool_use",
    [],
    {},
    [1],
    [{}],
    {"type": []},
    [{"type": "text"}],
]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", logs.ALL)
def test_the_way_a_file_is_saved_makes_no_difference(tmp_path, kind, variant):
    assert read(tmp_path, VARIANTS[variant](logs.ALL[kind])) == read(tmp_path, logs.ALL[kind])


def test_a_last_line_cut_anywhere_is_left_out(tmp_path):
    last = '{"role": "user", "content": [{"text": "列出 {} \\u6587"}], "n": -1.5e3, "x": true}\n'.encode()
    for end in range(1, len(last) - 1):
        transcript = read(tmp_path, lines(logs.CHAT).encode() + last[:end])
        assert (transcript.messages, transcript.notes) == (logs.CHAT, ("cut-off last record left out: 1",))


def test_half_a_character_is_replaced(tmp_path):
    assert read(tmp_path, r'{"role": "user", "content": "\ud83d"}').messages[0]["content"] == "\ufffd"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("hello", "not JSON"),
        ('{"messages": [', "line 1, column 15: not JSON"),
        (lines(logs.CHAT) + '{"role": \n' + lines(logs.CHAT[:1]), r"line \d.*not JSON"),
        (lines(logs.CHAT) + '{"role": "user",}', "line 4.*not JSON"),
        ('{"name": "x"}', "unknown shape"),
        ('{"messages": []}', "no messages"),
        ('{"messages": [{"type": "human", "content": "x"}]}', "nothing in 'messages' has a role"),
        ('{"role": "us', "column 10: not JSON: Unterminated string$"),
        ([*logs.CHAT[:2], {"role": "tool", "content": "x"}], "line 3: orphaned result: it has no call id"),
        (b'{"role": "user", "content": "caf\xe9"}', "byte 32: not UTF-8"),
        (gzip.compress(b"[]" * 99)[:-9], "damaged gzip"),
        ([{"messages": [logs.CHAT[0], {"role": "user", "content": 5}]}], r"message 2: .*got `int`.*content"),
        ([{"role": "human", "content": "x"}], "line 1: .*role 'human'"),
        ([{"messages": logs.CHAT[::2]}], "message 2: orphaned result.*'a'"),
        ([{"messages": logs.ANTHROPIC[::2]}], "message 2: orphaned result.*'a'"),
        ([{"input": logs.RESPONSES[::2]}], "message 2: orphaned result.*'a'"),
        (logs.CHAT + logs.CHAT[2:], "line 4: orphaned result"),
        ([logs.entry("1", None, {"type": "text", "text": 1})], r"line 1: .*content\[0\].text"),
        ("[" * 100_000, "nested too deeply"),
        ('{"role": "user", "content": "x", "y": ' + "[" * 300 + "]" * 300 + "}", "nested too deeply"),
        (
            '{"role": "user", "content": ' + '[{"type": "x", "content": ' * 450 + '""' + "}]" * 450 + "}",
            "nested too deeply",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"log\.jsonl: .*{message}"):
        read(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json: No such file"):
        load(tmp_path / "gone.json")


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path, gzip.compress(b" " * 2**20) * (MAX_BYTES // 2**20 + 1))


def test_a_folder_gives_every_transcript_and_reports_the_rest(tmp_path, caplog):
    (tmp_path / "old").mkdir()
    files = {"a.jsonl": logs.CHAT, "old/b.jsonl": logs.PI, "notes.md": logs.CHAT}
    strays = {
        "package.json": [{"name": "x"}],
        "users.json": [{"role": "admin"}],
        "torn.jsonl": logs.CHAT[::2],
    }
    for name, records in (files | strays).items():
        (tmp_path / name).write_bytes(lines(records).encode())
    assert [transcript.name for transcript in load(tmp_path)] == ["a", "old/b"]
    assert len(caplog.records) == len(strays) and all(name in caplog.text for name in strays)


def test_a_folder_without_transcripts_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no transcript"):
        load(tmp_path)


def mutated(rng, records):
    records = copy.deepcopy(records)
    for _ in range(rng.randint(1, 3)):
        containers = [records]
        for container in containers:
            children = container.values() if isinstance(container, dict) else container
            containers += [child for child in children if isinstance(child, dict | list) and child]
        target = rng.choice(containers)
        if target:
            key = rng.choice(list(target) if isinstance(target, dict) else range(len(target)))
            target[key] = copy.deepcopy(rng.choice(rng.choice([ODD_VALUES, containers])))
            if rng.random() < 0.3:
                del target[key]
    return records


@pytest.mark.parametrize("kind", logs.ALL)
def test_a_damaged_log_is_repaired_or_refused(tmp_path, kind):
    rng = random.Random(0)
    path = tmp_path / "log.jsonl"
    for _ in range(300):
        path.write_bytes(lines(mutated(rng, logs.ALL[kind])).encode())
        try:
            transcripts = load(path)
        except InputError as error:
            assert str(path) in str(error)
        else:
            for transcript in transcripts:
                assert transcript.messages
                if transcript.notes:
                    paired_calls(transcript)

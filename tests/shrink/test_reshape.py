import json
import random
import statistics

import pytest

from foldline.shrink.reshape import reshape
from foldline.tokens import count
from tests import corpus
from tests.shrink.table_parser import parse_json, parse_table

USERS = [{"id": n, "name": f"user {n}", "team": {"name": f"team {n % 3}", "floor": n % 4}} for n in range(12)]
NUMBERS = ["1", "-0", "1.10", "1.1", "1e400", "1E+2", "9" * 5000, "NaN", "-Infinity", "null", "true", "false"]
STRINGS = [
    *[
        "",
        " ",
        "a",
        "b",
        "1",
        "1.10",
        "null",
        "true",
        "a,b",
        "a\nb",
        "a\r",
        '"',
        "\\",
        " a",
        "a ",
        "a: b",
        "a:",
    ],
    *[
        "{a}",
        "[",
        "]",
        "(key)",
        "2 rows: a",
        "a (empty = absent)",
        "a.b",
        "\ud800",
        "\u2028",
        "价格",
        "１",
        "\t",
    ],
]


def any_json(rng, depth):
    """JSON text, since Python values cannot hold repeated keys or number spellings."""
    names = rng.choices(STRINGS, k=rng.randint(1, 4))
    usual = [any_scalar(rng) for _ in names]

    def record():
        values = [value if rng.random() < 0.6 else any_json(rng, depth - 1) for value in usual]
        return as_object(pair for pair in zip(names, values, strict=True) if rng.random() < 0.9)

    def records(size):
        return "[" + ", ".join(record() for _ in range(size)) + "]"

    size = rng.randint(0, 4)
    shapes = [
        lambda: any_scalar(rng),
        record,
        lambda: records(size),
        lambda: f"[{records(size)}, {records(rng.choice([size, 2]))}]",
        lambda: f"[{record()}, {any_scalar(rng)}]",
        lambda: as_object((rng.choice(STRINGS), record()) for _ in range(size)),
        lambda: as_object((n, as_object([(names[0], json.dumps(n)), ("x", record())])) for n in names),
        lambda: as_object((name, any_json(rng, depth - 1)) for name in names),
    ]
    return rng.choice(shapes if depth > 0 else shapes[:1])()


def any_scalar(rng):
    return rng.choice(NUMBERS) if rng.random() < 0.4 else json.dumps(rng.choice(STRINGS))


def as_object(pairs):
    return "{" + ", ".join(f"{json.dumps(name)}: {value}" for name, value in pairs) + "}"


def test_every_value_can_be_read_back():
    rng = random.Random(0)
    texts = [any_json(rng, rng.randint(1, 3)) for _ in range(3000)]
    tables = {text: table for text in texts if (table := reshape(text, table=True))}
    assert len(tables) > 800
    for text, table in tables.items():
        assert parse_table(table) == parse_json(text), table
        assert table.encode().decode().splitlines() == table.split("\n")


def test_a_table_tells_null_absent_and_text_apart():
    text = """{"total": 3, "orders": [
        {"id": 7, "status": "paid", "note": "late, again", "price": {"net": 1.10, "tax": null}},
        {"id": "8", "status": "paid", "price": {"net": 20, "tax": "null"}},
        {"id": 9, "status": "paid", "note": "", "price": {"net": 1e400, "tax": 0}}]}"""
    assert reshape(text, table=True).split("\n") == [
        "total: 3",
        "orders: 3 rows, all with {status:paid}: id,note,price{net,tax} (empty = absent)",
        ' 7,"late, again",1.10,null',
        ' "8",,20,"null"',
        ' 9,"",1e400,0',
    ]


@pytest.mark.parametrize("text", [json.dumps(USERS, indent=2), "\r\n".join(map(json.dumps, USERS))])
def test_what_may_be_a_file_is_left_alone_unless_it_would_be_cut(text):
    assert reshape(text) is None
    assert reshape(text, oversized=True) == reshape(json.dumps(USERS) + "\n") is not None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[INFO] started",
        json.dumps(USERS[:2]),
        json.dumps(USERS)[:-9],
        json.dumps(USERS) + " and more",
        json.dumps([{"text": f"{n} words " * 200} for n in range(3)]),
        json.dumps([{f"key{n}": n} for n in range(5000)]),
        '{"a":' * 5000 + "1" + "}" * 5000,
    ],
    ids=["empty", "log", "small", "cut", "trailing text", "no saving", "unlike records", "deep"],
)
def test_other_text_is_left_alone(text):
    assert reshape(text, oversized=True) is None


def test_a_table_can_be_forbidden():
    assert reshape(json.dumps(USERS), table=False) is None


@pytest.mark.parametrize(
    ("value", "fields", "kept"),
    [
        (USERS[:1], ["id", "team.floor"], [{"id": 0, "team": {"floor": 0}}]),
        (USERS[1], ["name"], {"name": "user 1"}),
        ({"next": "p2", "data": USERS[:1]}, ["id"], {"next": "p2", "data": [{"id": 0}]}),
        ({"id": 5, "data": USERS[:1]}, ["id", "name"], {"id": 5, "data": [{"id": 0, "name": "user 0"}]}),
        ({"next": "p2", "data": USERS[:1]}, ["data.id"], {"data": [{"id": 0}]}),
        ([{"a.b": 1, "c": 2}, {"c": 3}], ["a.b"], [{"a.b": 1}, {}]),
    ],
)
def test_an_allow_list_keeps_only_its_fields_of_each_record(value, fields, kept):
    assert json.loads(reshape(json.dumps(value, indent=1), fields=fields, table=False)) == kept


def test_an_error_passes_an_allow_list_untouched():
    assert reshape('{"error": "rate limited"}', fields=["id"]) is None


def test_six_of_fifteen_pretty_printed_fields_typically_take_a_fifth_of_the_tokens():
    rng = random.Random(0)
    orders = [
        {
            "id": 48000 + n,
            "sku": f"SKU-{rng.randint(1000, 9999)}",
            "title": rng.choice(["Desk lamp", "Office chair", "Standing desk"]),
            "status": rng.choice(["paid", "shipped", "returned"]),
            "total": rng.randint(100, 90000) / 100,
            "created_at": f"2026-03-{n + 1:02}T10:{rng.randint(10, 59)}:00Z",
            "updated_at": f"2026-04-{n + 1:02}T16:{rng.randint(10, 59)}:00Z",
            "currency": "EUR",
            "quantity": rng.randint(1, 9),
            "warehouse": rng.choice(["north", "south"]),
            "carrier": rng.choice(["post", "courier"]),
            "tracking": f"TR{rng.getrandbits(24)}",
            "gift": rng.random() < 0.2,
            "coupon": None,
            "weight_kg": rng.randint(1, 300) / 10,
        }
        for n in range(20)
    ]
    text = json.dumps(orders, indent=2)
    # The saving depends on which fields stay, so this takes the median over many choices.
    choices = [rng.sample(list(orders[0]), 6) for _ in range(101)]
    saving = 1 - statistics.median(count(reshape(text, fields=fields)) for fields in choices) / count(text)
    print(f"allow-list: {saving:.1%} fewer tokens at the median")
    assert saving >= 0.8


def is_array_of_records(text):
    try:
        value = json.loads(text)
    except (ValueError, TypeError):
        return False
    return isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value)


@corpus.needed
def test_recorded_arrays_of_records_take_forty_percent_fewer_tokens():
    messages = [m for path in corpus.files("sessions/*") for m in corpus.load(path)["messages"]]
    results = [m["content"] for m in messages if m["role"] == "tool" and isinstance(m["content"], str)]
    tables = {text: table for text in results if (table := reshape(text, oversized=True))}
    for text, table in tables.items():
        lines = f"[{','.join(text.strip().splitlines())}]"
        assert parse_table(table) == parse_json(lines if "}\n{" in text else text)
    arrays = list(filter(is_array_of_records, results))
    saving = 1 - sum(count(tables.get(text, text)) for text in arrays) / sum(map(count, arrays))
    print(f"{len(arrays)} arrays: {saving:.1%} fewer tokens")
    assert saving >= 0.4

"""What happens to a tool's result before it is first sent."""

import json
import re

import foldline
from foldline.settings import decorated_tools
from foldline.testing import Reply
from tests.agents import output
from tests.session.loops import Loop
from tests.testing.clients import each_format

RECORDS = [{"id": n, "name": f"item {n}", "stock": n * 3, "note": None, "aisle": "north"} for n in range(30)]


def shown(loop):
    assert loop.shown
    return loop.sent.results[-1].text


@each_format
def test_a_preview_is_exact_whole_lines_with_errors_and_each_gap_marked(format):
    lines = [f"\t{number}  {line}" for number, line in enumerate(output(1, 30_000).splitlines(), 1)]
    lines[1500] = "ERROR: disk quota exceeded"
    loop = Loop(format, 200_000).use("read", {"command": "make"}, "\n".join(lines))
    preview, position = shown(loop).split("\n"), 0
    for line in preview:
        if gap := re.fullmatch(r"\[… lines (\d+)-(\d+) omitted.*", line):
            assert int(gap[1]) == position + 1
            position = int(gap[2])
        else:
            assert line == lines[position]
            position += 1
    middle = preview.index(lines[1500])
    assert position == len(lines) and len(preview) < len(lines) / 4 and middle > len(preview) / 2
    assert lines[1200] in loop.session.read(
        re.search(r"foldline_read (m\d+)", shown(loop))[1], lines="1201-1201"
    )


def test_a_log_inside_a_json_string_keeps_its_error_lines_too():
    log = f"{output(1, 15_000)}\nERROR: disk quota exceeded\n{output(2, 15_000)}"
    preview = shown(Loop("chat", 200_000).use(result=json.dumps({"returncode": 1, "output": log})))
    assert "ERROR: disk quota exceeded" in preview and len(preview) < len(log) / 4


@each_format
def test_small_results_are_left_alone(format):
    for result in (output(1, 3000), json.dumps(RECORDS, indent=2)):
        assert shown(Loop(format, 200_000, store=":memory:").use(result=result)) == result


def test_a_source_file_gets_twice_the_room_of_a_log():
    def spills(arguments, size):
        return "omitted" in shown(
            Loop("chat", 200_000, store=":memory:").use("read", arguments, output(1, size))
        )

    assert spills({"path": "build.log"}, 12_000) and spills({"command": "make test"}, 12_000)
    assert not spills({"path": "src/app.py"}, 12_000)
    assert not spills({"command": "sed -n 1,900p src/app.py"}, 12_000)
    assert spills({"path": "src/app.py"}, 20_000)


@each_format
def test_the_results_of_one_step_share_a_budget(format):
    loop = Loop(format, 200_000).use(result=output(1, 6000), parallel=8)
    assert "omitted" in shown(loop) and loop.sent.tokens < 18_000


@each_format
def test_one_line_json_becomes_a_table_and_the_original_stays_in_the_log(format):
    loop = Loop(format, 200_000).use(result=json.dumps(RECORDS))
    assert shown(loop).count("stock") == 1 and "item 29" in shown(loop)
    assert json.dumps(RECORDS[29]) in loop.session.search("item 29")


def test_rules_in_settings():
    rules = {"ls": {"fields": ["id", "name"]}, "read": {"verbatim": True}}
    loop = Loop("chat", 200_000, tools=rules).use("ls", result=json.dumps(RECORDS, indent=2))
    assert "item 29" in shown(loop) and "north" not in shown(loop) and "foldline_read m3" in shown(loop)
    assert shown(loop.use("read", result=output(1, 30_000))) == output(1, 30_000)


def test_rules_on_the_tool_itself():
    @foldline.tool(caps={"limit": 20}, fields=["name"])
    def ls(limit=10):
        return json.dumps(RECORDS[:limit], indent=2)

    try:
        text = shown(Loop("chat").use("ls", result=ls(limit=1000)))
    finally:
        decorated_tools.clear()
    assert "item 19" in text and "item 20" not in text and "north" not in text


@each_format
def test_a_model_extracts_once_and_a_failure_leaves_the_result_whole(format):
    def run(reply):
        asked = []

        def extractor(**body):
            asked.append(body)
            return reply()

        rules = {"ls": {"extract": "the total"}}
        loop = Loop(format, store=":memory:", tools=rules, summariser=extractor).use(result=output(1, 500))
        return shown(loop), shown(loop.ask(Reply("Thanks.")).say("Again.")), len(asked)

    first, later, asked = run(lambda: "total: 42")
    assert first == later and first.startswith("total: 42\n[extracted by a model") and asked == 1
    assert run(lambda: 1 / 0)[0] == output(1, 500)

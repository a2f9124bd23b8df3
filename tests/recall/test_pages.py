import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foldline import tokens
from foldline.recall.pages import read_page

TEXT = "".join(f"row {n}\n" for n in range(1, 5001))


def pages(text, budget, **where):
    offset = None
    while True:
        page = read_page("m1", text, offset=offset, budget=budget, **where)
        assert tokens.count(page) <= budget
        header, body = page.split("\n", 1)
        yield body
        if not (onward := re.search(r"offset=(\d+)", header)):
            return
        offset = int(onward[1])


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.text(min_size=1), st.integers(1, 60)), min_size=1, max_size=5), st.integers(50, 300)
)
@example([("one giant line ", 5000)], 2000)
@example([(" ", 300_000)], 2000)
@example([("🦭\r\n\0\ud83d猫", 200)], 50)
def test_any_text_is_read_back_exactly(runs, budget):
    text = "".join(piece * times for piece, times in runs)
    assert "".join(pages(text, budget)) == text


@pytest.mark.parametrize(
    ("lines", "rows"),
    [("3-4", [3, 4]), ("7", [7]), ("L3-L4", [3, 4]), ("3, 4", [3, 4]), ("0-1", [1]), ("4999-", [4999, 5000])],
)
def test_a_line_range_gives_those_lines(lines, rows):
    header, body = read_page("m1", TEXT, lines=lines, offset=0).split("\n", 1)
    assert body == "".join(f"row {n}\n" for n in rows)
    assert f"lines {rows[0]}-{rows[-1]} of 5000" in header


def test_a_pattern_shows_matches_with_their_place_and_neighbours():
    page = read_page("m1", TEXT, pattern="^row 2500$")
    assert page.endswith(
        f"[line 2498, offset {TEXT.index('row 2498')}]\nrow 2498\nrow 2499\nrow 2500\nrow 2501\nrow 2502"
    )


def test_paging_reaches_every_match_once():
    shown = "\n".join(pages(TEXT, 200, pattern="00$"))
    assert re.findall(r"row (\d+00)$", shown, re.MULTILINE) == [str(n) for n in range(100, 5001, 100)]


def test_a_match_in_one_giant_line_is_shown_with_little_around_it():
    page = read_page("m1", "x" * 10**6 + "needle" + "y" * 10**6, pattern="needle")
    assert "xneedley" in page
    assert len(page) < 1000


def test_a_match_is_never_cut_by_the_excerpt_before_it():
    for gap in range(385, 410):
        assert "needle-2" in read_page("m1", f"needle-1{'.' * gap}needle-2", pattern=r"needle-\d")


@pytest.mark.parametrize("pattern", ["total(a", "total(a[0])", "TOTAL", "total(a[0]) *"])
def test_a_pattern_that_fails_as_a_regex_is_tried_as_text_and_in_any_case(pattern):
    assert "total(a[0]) * 2" in read_page("m1", "x = total(a[0]) * 2", pattern=pattern)


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ({"offset": -1}, "offset from 0 to"),
        ({"offset": 10**9}, "offset from 0 to"),
        ({"lines": "9-3"}, "has lines 1-5000"),
        ({"lines": "999999999999"}, "has lines 1-5000"),
        ({"lines": "the top"}, "has lines 1-5000"),
        ({"pattern": "walrus"}, "No match"),
        ({"pattern": "x" * 10**6}, "too long"),
        ({"pattern": "((a{9999}){9999}){9999}"}, "No match"),
        ({"pattern": "(?:" * 25 + "a" + ")+" * 25}, "No match"),
        ({"pattern": "(?R)"}, "No match"),
        ({"pattern": "(?x)a{9 999 999 999}"}, "No match"),
        ({"pattern": "(" * 500 + "z" + ")" * 499}, "No match"),
    ],
)
def test_a_wrong_request_gets_short_advice(where, advice):
    page = read_page("m1", TEXT, **where)
    assert advice in page
    assert len(page) < 120


def test_a_runaway_pattern_is_stopped():
    assert "took too long" in read_page("m1", "a" * 5000 + "!", pattern="(a|aa)+$")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab\n()[]{}|*+?^$\\K<=!.,1V", min_size=1, max_size=10))
def test_any_pattern_gets_a_bounded_page(pattern):
    assert tokens.count(read_page("m1", "ab\n\nba (a)\n" * 50, pattern=pattern, budget=100)) <= 100


def test_an_empty_text_says_so():
    assert read_page("m1", "") == "[m1 is empty]"

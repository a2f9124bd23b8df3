import shutil
from itertools import combinations
from xml.etree import ElementTree

import pytest

from foldline.evaluate.plot import plot
from foldline.evaluate.scorer import Score


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_labels_stay_text():
    svg = plot({"<script>&\x1b\ud800": Score(cost=5)}, "</title>")
    assert {"<script>&\ufffd\ufffd", "</title>"} <= set(texts(svg))


def test_a_run_with_failed_calls_says_so():
    assert "peer (12 failed calls)" in texts(plot({"peer": Score(refused=12, needed=9)}, "Title"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_crowded_labels_neither_overlap_nor_leave_the_picture():
    from playwright.sync_api import sync_playwright

    names = ["foldline", "W" * 80, "窗口很小的设置", *(f"keep={n}000,payback=false" for n in range(9))]
    svg = plot(
        {name: Score(cost=1e6 + n, needed=1000, in_view=1000 - n % 2) for n, name in enumerate(names)}, "T"
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(svg)
        boxes = page.eval_on_selector_all(
            ".label", "all => all.map(e => e.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
        )
    assert len(boxes) == len(names)
    assert all(left >= 0 and right <= 760 and top >= 0 for left, top, right, _ in boxes)
    for a, b in combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]

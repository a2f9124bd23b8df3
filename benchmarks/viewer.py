"""Times `foldline --help`, `replay` with and without `--html`, and opening the page in Chromium.

python -m benchmarks.viewer [TRANSCRIPT] [--window N] [--runs N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser

from tests.report.browser import CHROMIUM, chromium


def command(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "foldline", *arguments], check=True, capture_output=True)


def open_page(browser: Browser, path: Path) -> None:
    """From a new tab until the chart and the last request have been painted."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(path.as_uri())
        page.wait_for_selector(".plot path.result")
        page.wait_for_selector(".message")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def report(name: str, target: str, action: Callable[[], None], runs: int) -> None:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    print(f"{name:<16}{statistics.median(times):>8.2f}{min(times):>8.2f}{max(times):>8.2f}{target:>8}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("transcript", nargs="?", help="a file of one session; by default, the sample")
    parser.add_argument("--window", default="32000")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if CHROMIUM is None:
        parser.error("there is no Chromium on PATH")
    replay = partial(command, "replay", *filter(None, [options.transcript]), "--window", options.window)
    print(f"{'Seconds':<16}{'median':>8}{'least':>8}{'most':>8}{'target':>8}")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        report("--help", "0.2", partial(command, "--help"), options.runs)
        report("replay", "3", replay, options.runs)
        report("replay --html", "", partial(replay, "--html", str(page)), options.runs)
        with chromium() as browser:
            report("open the page", "2", partial(open_page, browser, page), options.runs)
        print(f"The page is {page.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()

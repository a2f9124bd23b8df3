"""Cost and retention of foldline and its peers on the corpus. docs/evaluation.md has the method.

Installs each peer under .cache/peers with uv, and rewrites the tables and the plot in docs/.
"""

import argparse
import os
from pathlib import Path

from peers_suite import report, runs
from peers_suite.contenders import CONTENDERS

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    families = {each.name: each.package.name if each.package else each.name for each in CONTENDERS}
    names = [*dict.fromkeys(families.values()), "payback"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "again",
        nargs="*",
        metavar="NAME",
        help=f"what to run afresh: {', '.join(names)} or all (default: foldline payback)",
    )
    again = parser.parse_args().again or ["foldline", "payback"]
    if unknown := set(again) - {*names, "all"}:
        parser.error(f"unknown name: {', '.join(sorted(unknown))}")
    again = names if "all" in again else again
    corpus = os.environ.get("FOLDLINE_CORPUS")
    files = sorted(Path(corpus).glob("sessions/*.json*")) if corpus else []
    if not files:
        parser.error("set FOLDLINE_CORPUS to a folder whose sessions/ holds Chat Completions request bodies")
    outcomes = {each: runs.outcomes(each, files, fresh=families[each.name] in again) for each in CONTENDERS}
    print(report.write(ROOT, files, outcomes, runs.payback(files, fresh="payback" in again)))


if __name__ == "__main__":
    main()

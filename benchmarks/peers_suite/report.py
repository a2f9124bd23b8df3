"""The results as JSON, as tables between marker comments, and as a plot."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from foldline.evaluate.comparison import score_json
from foldline.evaluate.plot import plot
from foldline.evaluate.scorer import Score
from peers_suite.contenders import LARGE, SMALL, UNLIMITED, Contender
from peers_suite.stage import Outcome

Outcomes = Mapping[Contender, Sequence[Outcome]]
_MEASURES = (
    "Cost",
    "Identifiers in view",
    "Re-fetches",
    "User's words",
    "Live request missing",
    "Failed calls",
)
# The scorer times nothing here, and the provider enforces the window by its own count.
_NOT_MEASURED = ("dollars", "seconds", "waited", "over_window", "invalid")


def write(root: Path, files: Sequence[Path], outcomes: Outcomes, payback: Mapping[str, list[Score]]) -> str:
    """Returns the tables. A page takes one where it has `<!-- peers:NAME -->` and `<!-- /peers -->`."""
    large = _at(LARGE, outcomes)
    tables = {
        "large": _measures(large),
        "small": _measures(_at(SMALL, outcomes)),
        "halves": _measures(_halves(outcomes)),
        "payback": _payback(payback),
    }
    for page in (root / "docs" / "evaluation.md", root / "README.md"):
        text = page.read_text("utf-8")
        for name, table in tables.items():
            text = re.sub(rf"(?s)(?<=<!-- peers:{name} -->\n).*?(?=<!-- /peers -->)", f"\n{table}\n\n", text)
        if text != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
    title = f"{len(files)} recorded sessions in a window of {LARGE:,} tokens"
    (root / "docs" / "images").mkdir(exist_ok=True)
    (root / "docs" / "images" / "cost-retention.svg").write_text(plot(large, title), "utf-8")
    results = {
        "runs": [_run_json(contender, files, each) for contender, each in outcomes.items()],
        "payback": {
            label: {"on": _figures(on), "off": _figures(off)} for label, (on, off) in payback.items()
        },
    }
    (root / "benchmarks" / "peers.json").write_text(json.dumps(results, indent=1) + "\n")
    return "\n\n".join(f"{name}\n\n{table}" for name, table in tables.items())


def _total(outcomes: Iterable[Outcome]) -> Score:
    return sum((outcome.score for outcome in outcomes), Score())


def _at(window: int, outcomes: Outcomes) -> dict[str, Score]:
    return {who.label: _total(each) for who, each in outcomes.items() if who.window in (window, UNLIMITED)}


def _halves(outcomes: Outcomes) -> dict[str, Score]:
    return {
        f"{half}: {who.label}{' in 32,000' * (who.window == SMALL)}": _total(each[start::2])
        for start, half in enumerate(("Tuning", "Held out"))
        for who, each in outcomes.items()
        if who.name in ("foldline", "cliff-170000") and each[start::2]
    }


def _measures(scores: Mapping[str, Score]) -> str:
    rows = [
        [
            label,
            "incomplete" if score.refused else _millions(score),
            f"{score.identifiers_in_view:.2%}",
            f"{score.refetch_rate:.1%}",
            f"{score.words_kept}/{score.words}",
            f"{score.lacking_request:,}",
            f"**{score.refused:,}**" if score.refused else "0",
        ]
        for label, score in scores.items()
    ]
    return _table(["", *_MEASURES], rows)


def _payback(payback: Mapping[str, list[Score]]) -> str:
    rows = [
        [
            label,
            _millions(on),
            _millions(off),
            f"{on.identifiers_in_view:.2%}",
            f"{off.identifiers_in_view:.2%}",
        ]
        for label, (on, off) in payback.items()
    ]
    return _table(["Cache read", "Cost, on", "Cost, off", "Identifiers, on", "Identifiers, off"], rows)


def _millions(score: Score) -> str:
    return f"{score.cost / 1e6:.2f}M"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headers) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, rule, *rows))


def _figures(score: Score) -> dict[str, float]:
    return {name: round(value, 4) for name, value in score_json(score).items() if name not in _NOT_MEASURED}


def _run_json(contender: Contender, files: Sequence[Path], outcomes: Sequence[Outcome]) -> dict[str, object]:
    return {
        "name": contender.label,
        "window": None if contender.window == UNLIMITED else contender.window,
        "packages": contender.package.requirements if contender.package else (),
        "requests_rejected": sum(outcome.rejected for outcome in outcomes),
        **_figures(_total(outcomes)),
        "cost_by_session": {
            path.name.partition(".")[0]: None if outcome.score.refused else round(outcome.score.cost)
            for path, outcome in zip(files, outcomes, strict=True)
        },
    }

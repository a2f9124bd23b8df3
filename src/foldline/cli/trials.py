"""The part of `foldline eval` that needs a real model."""

from collections.abc import Mapping, Sequence
from typing import get_args

from foldline.cli.output import counted, note, print_table, progress, say
from foldline.errors import SettingsError
from foldline.evaluate.comparison import Strategies
from foldline.evaluate.endpoint import Endpoint
from foldline.evaluate.examiner import Examiner, Verdict, for_trials
from foldline.evaluate.trials import Kind, Trial, trials

KINDS: tuple[Kind, ...] = get_args(Kind)
_TITLES = {"facts": "Facts recalled", "rules": "Rules kept", "tasks": "Tasks completed"}


def chosen(window: int, words: Sequence[str]) -> list[Trial]:
    every = list(trials(window))
    for word in words:
        if not any(word in trial.name for trial in every):
            raise SettingsError(f"no trial has {word!r} in its name: {', '.join(t.name for t in every)}")
    return [trial for trial in every if not words or any(word in trial.name for word in words)]


def examine_all(
    endpoint: Endpoint, chosen: Sequence[Trial], strategies: Strategies, window: int
) -> dict[str, list[Verdict]]:
    model = endpoint.model or "default"
    scaled = {label: each and for_trials(each, model, window) for label, each in strategies.items()}
    calls = sum(trial.calls for trial in chosen) * len(strategies)
    size = (calls + 2 * len(chosen) * len(strategies)) * window
    note(f"About {calls:,} calls to {endpoint.shown} and {size:,} input tokens, plus summaries and recall.")
    examiner = Examiner(endpoint)
    examiner.check()
    with progress(
        f"Running {counted(len(chosen), 'trial')} for each strategy", len(chosen) * len(scaled)
    ) as advance:
        return {label: examiner.examine(chosen, settings, advance) for label, settings in scaled.items()}


def pass_rates(verdicts: Sequence[Verdict]) -> dict[str, float]:
    return {kind: sum(results) / len(results) for kind in KINDS if (results := _outcomes(verdicts, kind))}


def _outcomes(verdicts: Sequence[Verdict], kind: Kind) -> list[bool]:
    return [verdict.passed for verdict in verdicts if verdict.kind == kind]


def print_verdicts(verdicts: Mapping[str, Sequence[Verdict]], window: int) -> None:
    rows = []
    for kind in KINDS:
        results = [_outcomes(each, kind) for each in verdicts.values()]
        if results[0]:
            rows.append([_TITLES[kind], *(f"{sum(each)}/{len(each)}" for each in results)])
        for same in zip(*verdicts.values(), strict=True):
            if same[0].kind == kind and not all(verdict.passed for verdict in same):
                words = ("passed" if v.passed else "overflowed" if v.overflowed else "failed" for v in same)
                rows.append([f"  {same[0].trial}", *words])
    say()
    print_table([f"Trials, in a window of {window:,}", *verdicts], rows)

"""`foldline eval`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from foldline.cli.options import (
    AsJson,
    Assignments,
    Config,
    EndpointUrl,
    ModelName,
    Transcripts,
    Window,
    assigned,
    settings_from,
)
from foldline.errors import InputError, SettingsError

if TYPE_CHECKING:
    from foldline.evaluate.comparison import Strategies
    from foldline.settings import Settings

_BEFORE_ASSIGNMENT = re.compile(r",\s*(?=[\w-]+=)")


def _share(what: str) -> Any:
    return Option(metavar="SHARE", help=f"Exit with 1 if {what}.")


def evaluate(
    paths: Transcripts = None,
    window: Window = None,
    compare: Annotated[
        list[str] | None,
        Option(metavar="WHAT", help="sliding, mask, summary, or NAME=VALUE,NAME=VALUE. May be repeated."),
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw cost against retention.")] = None,
    max_cost: Annotated[str | None, _share("the cost is above this share of no compaction's")] = None,
    min_identifiers: Annotated[str | None, _share("fewer identifiers are in view, as in 99%")] = None,
    max_refetches: Annotated[str | None, _share("more calls need a re-fetch")] = None,
    min_words: Annotated[str | None, _share("fewer of the user's messages are kept")] = None,
    max_invalid: Annotated[
        int | None, Option(min=0, metavar="COUNT", help="Exit with 1 if more requests are invalid.")
    ] = None,
    endpoint: EndpointUrl = None,
    model: ModelName = None,
    trial: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Only the trials with this in their name. May be repeated."),
    ] = None,
    trial_window: Annotated[
        int, Option(min=2000, metavar="TOKENS", help="The trials' window. The model needs three times this.")
    ] = 8000,
    min_facts: Annotated[str | None, _share("the model recalls fewer facts")] = None,
    min_rules: Annotated[str | None, _share("the model keeps fewer rules")] = None,
    min_tasks: Annotated[str | None, _share("the model completes fewer tasks")] = None,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Compare strategies and settings on your own transcripts."""
    from foldline.cli import scores, trials
    from foldline.cli.files import check_target, write_file
    from foldline.cli.output import note, print_json, say, show_warnings
    from foldline.evaluate.comparison import FOLDLINE, comparison_json, totals
    from foldline.evaluate.plot import plot as draw
    from foldline.evaluate.thresholds import failures, share_from

    show_warnings()
    shares = {"max-cost": max_cost, "min-identifiers": min_identifiers, "max-refetches": max_refetches}
    shares |= {"min-words": min_words, "min-facts": min_facts, "min-rules": min_rules, "min-tasks": min_tasks}
    limits = {option: share_from(option, text) for option, text in shares.items() if text is not None}
    limits |= {} if max_invalid is None else {"max-invalid": max_invalid}
    settings = settings_from(config, assignments, window=window)
    strategies = _strategies(
        settings, compare or (["sliding"] if endpoint else ["sliding", "mask", "summary"])
    )
    examinee = scores.endpoint_from(endpoint, model)
    if trial and not examinee:
        raise SettingsError("--trial needs --endpoint")
    chosen = trials.chosen(trial_window, trial or ()) if examinee else []
    for kind in trials.KINDS:
        if f"min-{kind}" in limits and not any(each.kind == kind for each in chosen):
            raise SettingsError(f"--min-{kind} needs --endpoint and at least one trial of that kind")
    if plot:
        if plot.suffix.lower() != ".svg":
            raise InputError(f"--plot takes the .svg file to write, and {plot} is not one")
        check_target(plot)

    sessions = scores.play_all(scores.replays_of(paths or [], None), strategies, settings)
    total = totals(sessions)
    if plot:
        title = f"Cost and retention in a window of {scores.windows_of(sessions)} tokens"
        write_file(plot, draw(total, title), private=False)
        note(f"Wrote {plot}")
    if not as_json:
        say()
        scores.print_scores(total)
        say(f"\nWindow: {scores.windows_of(sessions)} tokens. Summaries were scripted and hold no facts.")
    verdicts = trials.examine_all(examinee, chosen, strategies, trial_window) if examinee else {}

    failed = failures(limits, total, trials.pass_rates(verdicts.get(FOLDLINE, ())))
    if as_json:
        print_json(comparison_json(sessions, "scripted") | {"trials": verdicts, "failed": failed})
    elif verdicts:
        trials.print_verdicts(verdicts, trial_window)
    for failure in failed:
        note(f"Failed: {failure}")
    if failed:
        raise Exit(1)


def _strategies(settings: "Settings", compared: list[str]) -> "Strategies":
    from foldline.evaluate.comparison import FOLDLINE, PRESETS, UNCOMPACTED

    strategies = {FOLDLINE: settings, UNCOMPACTED: None}
    for text in compared:
        if preset := next((name for name in PRESETS if name == text), None):
            strategies[PRESETS[preset]] = settings.with_strategy(preset)
        elif "=" in text:
            values = assigned(_BEFORE_ASSIGNMENT.split(text))
            # What is being compared must not be undone by an override for the transcript's model.
            overrides = {pattern: own | values for pattern, own in settings.models.items()}
            strategies[text] = settings.replace(**{"models": overrides} | values)
        else:
            raise SettingsError(f"--compare takes {', '.join(PRESETS)} or NAME=VALUE, not {text!r}")
    return strategies

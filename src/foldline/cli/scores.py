"""Playing transcripts from the command line, and the table of measures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from foldline import transcripts
from foldline.cli.output import counted, money, note, print_table, progress, short
from foldline.errors import InputError, SettingsError
from foldline.evaluate.comparison import Played, Strategies, play
from foldline.evaluate.endpoint import Endpoint
from foldline.evaluate.replay import Replay
from foldline.evaluate.scorer import Score
from foldline.models import Model, model_named
from foldline.settings import Settings

_FAULTS = {
    "refused": "refused",
    "over_window": "over the window",
    "broken_pairing": "with broken pairing",
    "lacking_instructions": "lacking the instructions",
    "lacking_request": "lacking the live request",
}
_MEASURES: dict[str, Callable[[Score], str]] = {
    "Cost, in input tokens": lambda s: short(s.cost),
    "Cost, in money": lambda s: money(s.dollars),
    "Identifiers in view": lambda s: f"{s.identifiers_in_view:.1%}",
    "Re-fetches": lambda s: f"{s.refetch_rate:.1%}",
    "User's words": lambda s: f"{s.words_kept}/{s.words}",
    "Invalid requests": lambda s: f"{s.invalid}/{s.calls}",
    "Largest request": lambda s: short(s.peak),
    "Rewrites": lambda s: str(s.rewrites),
    "Summary requests": lambda s: str(s.summaries),
    "Own time per call": lambda s: f"{s.seconds / max(s.calls, 1) * 1000:.2f} ms",
    "Waited for summaries": lambda s: f"{s.waited:.2f} s",
}


def endpoint_from(url: str | None, model: str | None) -> Endpoint | None:
    if model and not url:
        raise SettingsError("--model names the model at an endpoint: give --endpoint too")
    return Endpoint(url, model) if url else None


def replays_of(paths: Sequence[Path], endpoint: Endpoint | None) -> list[Replay]:
    """With no path, the sample."""
    found = [each for path in paths for each in transcripts.load(path)] if paths else [transcripts.sample()]
    replays = []
    for transcript in found:
        try:
            replay = Replay(transcript, endpoint)
        except InputError as error:
            if len(found) == 1:
                raise
            note(f"foldline: skipped {error}")
            continue
        # Agents log sessions that were only opened and closed. These name no model, and so have no price.
        if len(found) > 1 and not any(call.end > call.start for call in replay.needs.calls):
            note(f"foldline: skipped {transcript.name}: no model replied in it")
            continue
        replays.append(replay)
        for remark in transcript.notes:
            note(f"{transcript.name}: {remark}")
    if not replays:
        raise InputError("none of the transcripts has a model call to replay")
    return replays


def play_all(replays: Sequence[Replay], strategies: Strategies, base: Settings) -> list[Played]:
    for model in sorted({replay.frame.model for replay in replays}):
        if model_named(model) == Model() and not base.for_model(model).window:
            whose = f"The window of {model} is not known" if model else "No model is named"
            note(f"{whose}, so {Model().window:,} tokens are assumed. --window sets it.")
    calls = sum(len(replay.needs.calls) for replay in replays)
    what = replays[0].transcript.name if len(replays) == 1 else f"{len(replays)} transcripts"
    with progress(f"Replaying {what}: {counted(calls, 'call')}", calls * len(strategies)) as advance:
        return [play(replay, strategies, base, advance) for replay in replays]


def windows_of(sessions: Sequence[Played]) -> str:
    sizes = sorted({session.window for session in sessions})
    return f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"


def print_scores(scores: Mapping[str, Score]) -> None:
    rows = []
    for name, measure in _MEASURES.items():
        if name != "Cost, in money" or any(score.dollars is not None for score in scores.values()):
            rows.append([name, *map(measure, scores.values())])
        if name == "Invalid requests":
            counts = (
                (label, [getattr(s, fault) for s in scores.values()]) for fault, label in _FAULTS.items()
            )
            rows += [[f"  {label}", *map(str, row)] for label, row in counts if any(row)]
    print_table(["", *scores], rows)

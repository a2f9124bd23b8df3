"""`foldline replay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from foldline.cli.options import AsJson, Assignments, Config, EndpointUrl, ModelName, Window, settings_from

Transcripts = Annotated[
    list[Path] | None,
    Argument(metavar="[FILE]...", help="Transcripts, or folders of them. With none, a sample is played."),
]


def replay(
    paths: Transcripts = None,
    window: Window = None,
    as_json: AsJson = False,
    endpoint: EndpointUrl = None,
    model: ModelName = None,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Play a recorded session offline and measure what foldline saves."""
    from foldline.cli import scores
    from foldline.cli.output import print_json, say, show_warnings
    from foldline.evaluate.comparison import FOLDLINE, UNCOMPACTED, comparison_json, totals, with_baselines

    show_warnings()
    settings = settings_from(config, assignments, window=window)
    summariser = scores.endpoint_from(endpoint, model)
    sessions = scores.play_all(scores.replays_of(paths or [], summariser), with_baselines(settings), settings)
    if as_json:
        print_json(comparison_json(sessions, summariser.shown if summariser else "scripted"))
        return
    total = totals(sessions)
    windows = ", ".join(f"{size:,}" for size in sorted({session.window for session in sessions}))
    share = total[FOLDLINE].cost / total[UNCOMPACTED].cost
    say()
    scores.print_scores(total)
    say()
    if failed := total[FOLDLINE].refused:
        say(f"In a window of {windows} tokens, {failed:,} calls could not be made to fit.")
    else:
        say(f"In a window of {windows} tokens, foldline costs {share:.0%} of what no compaction would.")
    say(scores.summaries_from(summariser))

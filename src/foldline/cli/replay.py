"""`foldline replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from foldline.cli.options import AsJson, Assignments, Config, EndpointUrl, ModelName, Window, settings_from
from foldline.errors import InputError

if TYPE_CHECKING:
    from foldline.codec import Json
    from foldline.evaluate.comparison import Played

Transcripts = Annotated[
    list[Path] | None,
    Argument(metavar="[FILE]...", help="Transcripts, or folders of them. With none, a sample is played."),
]


def replay(
    paths: Transcripts = None,
    window: Window = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the viewer as one file. It holds the transcript."),
    ] = None,
    endpoint: EndpointUrl = None,
    model: ModelName = None,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Play a recorded session offline and measure what foldline saves."""
    from foldline.cli import scores
    from foldline.cli.output import note, print_json, say, show_warnings, write_private
    from foldline.evaluate.comparison import FOLDLINE, UNCOMPACTED, comparison_json, totals, with_baselines

    show_warnings()
    if html:
        _check_target(html, paths or [])
    settings = settings_from(config, assignments, window=window)
    summariser = scores.endpoint_from(endpoint, model)
    sessions = scores.play_all(scores.replays_of(paths or [], summariser), with_baselines(settings), settings)
    if html:
        from foldline.report.page import file_page

        remark = f"Replayed offline. {scores.summaries_from(summariser)}"
        write_private(html, file_page([_describe(session, remark) for session in sessions]))
        note(f"Wrote {html}")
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
    if over := total[UNCOMPACTED].over_window:
        say(f"With no compaction, {over:,} of {total[UNCOMPACTED].calls:,} calls would not have fitted.")
    say(scores.summaries_from(summariser))
    if not total[FOLDLINE].rewrites:
        say("Nothing was long enough to fold. A smaller --window shows what a fold would do.")


def _check_target(html: Path, transcripts: list[Path]) -> None:
    """Before the replay, which may be long or paid for. `--html run.jsonl` is an easy slip to make."""
    if not html.parent.is_dir():
        raise InputError(f"cannot write {html}: there is no folder {html.parent}")
    is_transcript = html.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz")
    if is_transcript or html.resolve() in map(Path.resolve, transcripts):
        raise InputError(f"--html takes the page to write, such as report.html, and {html} is not one")


def _describe(played: "Played", remark: str) -> "Json":
    from foldline.cli.output import money, short
    from foldline.evaluate.comparison import FOLDLINE, UNCOMPACTED
    from foldline.report.dataset import Figure, dataset
    from foldline.report.timeline import Timeline
    from foldline.store import SessionRow

    own, whole = played.runs[FOLDLINE].score, played.runs[UNCOMPACTED].score
    costs = [short(s.cost) if s.dollars is None else money(s.dollars) for s in (own, whole)]
    figures = [
        Figure(
            "Cost in tokens" if own.dollars is None else "Cost", costs[0], f"{costs[1]} without compaction"
        ),
        Figure("Identifiers in view", f"{own.identifiers_in_view:.1%}", "when a tool call needed them"),
        Figure("User's words", f"{own.words_kept}/{own.words}", "messages kept word for word"),
        Figure("Largest request", short(own.peak), f"{short(whole.peak)} without compaction"),
    ]
    transcript = played.replay.transcript
    timeline = Timeline(played.replay.wire, played.runs[FOLDLINE].events)
    return dataset(SessionRow(transcript.name, transcript.format), timeline, figures, remark)

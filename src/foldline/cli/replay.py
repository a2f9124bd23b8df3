"""`foldline replay`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from foldline.cli.options import (
    AsJson,
    Assignments,
    Config,
    EndpointUrl,
    ModelName,
    Transcripts,
    Window,
    settings_from,
)
from foldline.errors import InputError, SummaryError

if TYPE_CHECKING:
    from foldline.codec import Json
    from foldline.evaluate.comparison import Played
    from foldline.evaluate.endpoint import Endpoint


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
    from foldline.cli.files import check_target, write_file
    from foldline.cli.output import counted, note, print_json, say, show_warnings
    from foldline.evaluate.comparison import FOLDLINE, UNCOMPACTED, comparison_json, totals, with_baselines

    show_warnings()
    if html:
        # `--html run.jsonl` is an easy slip to make.
        if html.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz"):
            raise InputError(f"--html takes the page to write, such as report.html, and {html} is not one")
        check_target(html, paths or ())
    settings = settings_from(config, assignments, window=window)
    summariser = scores.endpoint_from(endpoint, model)
    sessions = scores.play_all(scores.replays_of(paths or [], summariser), with_baselines(settings), settings)
    summaries = _summaries_from(summariser, sessions)
    if html:
        from foldline.report.page import file_page

        remark = f"Replayed offline. {summaries}"
        write_file(html, file_page([_describe(session, remark) for session in sessions]), private=True)
        note(f"Wrote {html}")
    if as_json:
        print_json(comparison_json(sessions, summariser.shown if summariser else "scripted"))
        return
    total = totals(sessions)
    windows = scores.windows_of(sessions)
    share = total[FOLDLINE].cost / total[UNCOMPACTED].cost
    say()
    scores.print_scores(total)
    say()
    if failed := total[FOLDLINE].refused:
        say(f"In a window of {windows} tokens, {counted(failed, 'call')} could not be made to fit.")
    else:
        say(f"In a window of {windows} tokens, foldline costs {share:.0%} of what no compaction would.")
    if over := total[UNCOMPACTED].over_window:
        calls = counted(total[UNCOMPACTED].calls, "call")
        say(f"With no compaction, {over:,} of {calls} would not have fitted.")
    say(summaries)
    if not (total[FOLDLINE].rewrites or failed or over):
        say("Nothing was long enough to fold. A smaller --window shows what a fold would do.")


def _summaries_from(endpoint: "Endpoint | None", sessions: "Sequence[Played]") -> str:
    """A summary that fails costs nothing, so failures must not pass for savings."""
    from foldline.evaluate.comparison import FOLDLINE
    from foldline.log.events import Attempt

    if endpoint is None:
        return "Summaries were scripted and hold no facts. --endpoint has a real model write them."
    events = (event for session in sessions for event in session.runs[FOLDLINE].events)
    outcomes = Counter(event.outcome for event in events if isinstance(event, Attempt))
    failed, written = outcomes["failed"], outcomes["fold"]
    if failed and not written:
        raise SummaryError(
            f"no summary came from {endpoint.shown}: check the URL, --model and FOLDLINE_API_KEY"
        )
    source = f"Summaries came from {endpoint.model or 'the model'} at {endpoint.shown}."
    return (
        f"{source} {failed:,} of {failed + written:,} failed, which changes the cost." if failed else source
    )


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

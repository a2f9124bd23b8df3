"""Several strategies over the same transcripts."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, structs

from foldline.codec import Json
from foldline.evaluate.replay import Replay, Run
from foldline.evaluate.scorer import Score
from foldline.settings import Settings, Strategy

FOLDLINE, UNCOMPACTED, SLIDING = "foldline", "no compaction", "sliding window"
PRESETS: dict[Strategy, str] = {"sliding": SLIDING, "mask": "masking", "summary": "summary alone"}

Strategies = Mapping[str, Settings | None]
"""Settings by label. None stands for no compaction."""


class Played(Struct, frozen=True):
    replay: Replay
    window: int
    runs: dict[str, Run]


def with_baselines(settings: Settings) -> dict[str, Settings | None]:
    return {FOLDLINE: settings, UNCOMPACTED: None, SLIDING: settings.with_strategy("sliding")}


def play(replay: Replay, strategies: Strategies, base: Settings, progress: Callable[[], object]) -> Played:
    """`base` gives the window and the prices by which no compaction is judged."""
    runs = {
        label: replay.play(settings, progress) if settings else replay.uncompacted(base, progress)
        for label, settings in strategies.items()
    }
    return Played(replay, replay.window(base), runs)


def totals(sessions: Sequence[Played]) -> dict[str, Score]:
    return {label: sum((s.runs[label].score for s in sessions), Score()) for label in sessions[0].runs}


def score_json(score: Score) -> Json:
    shares = ("identifiers_in_view", "refetch_rate", "users_words")
    return structs.asdict(score) | {name: getattr(score, name) for name in shares}


def comparison_json(sessions: Sequence[Played], summaries: str) -> Json:
    return {
        "summaries": summaries,
        "totals": {label: score_json(score) for label, score in totals(sessions).items()},
        "sessions": [
            {
                "name": session.replay.transcript.name,
                "format": session.replay.transcript.format,
                "model": session.replay.frame.model,
                "window": session.window,
                "notes": session.replay.transcript.notes,
                "scores": {label: score_json(run.score) for label, run in session.runs.items()},
            }
            for session in sessions
        ],
    }

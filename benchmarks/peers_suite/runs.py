"""Plays the corpus, and keeps each session's figures so that a peer is run only once."""

import sys
from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from foldline.codec import decode, encode
from foldline.evaluate.replay import Replay
from foldline.evaluate.scorer import Score
from foldline.settings import Settings
from peers_suite.contenders import CACHE, LARGE, Contender
from peers_suite.recording import Recording
from peers_suite.stage import Outcome, Stage

CACHE_PRICES = {"0.1": (0.1, 1.25), "0.02": (0.02, 1.25), "No cache": (1.0, 1.0)}


def outcomes(contender: Contender, files: Sequence[Path], *, fresh: bool) -> list[Outcome]:
    kept = {path: _kept(f"{contender.name}-{contender.window}", repr(contender), path) for path in files}
    if due := [path for path in files if fresh or not kept[path].exists()]:
        with Stage(contender.window, contender.summary_opening) as stage, contender.started(stage) as play:
            for path in due:
                recording = Recording(path)
                print(f"{contender.label}, window {contender.window:,}: {recording.name}", file=sys.stderr)
                stage.begin(recording)
                play(recording)
                kept[path].write_bytes(encode(stage.outcome()))
    return [decode(kept[path].read_bytes(), Outcome) for path in files]


def payback(files: Sequence[Path], *, fresh: bool) -> dict[str, list[Score]]:
    """foldline's scores with payback on and off at each price of the cache, replayed in process."""
    totals = {label: [Score(), Score()] for label in CACHE_PRICES}
    for path in files:
        kept = _kept("payback", repr(CACHE_PRICES), path)
        if fresh or not kept.exists():
            print(f"Payback: {path.name}", file=sys.stderr)
            kept.write_bytes(encode(_on_and_off(Replay(Recording(path).transcript))))
        for label, scores in decode(kept.read_bytes(), dict[str, list[Score]]).items():
            totals[label] = [total + score for total, score in zip(totals[label], scores, strict=True)]
    return totals


def _on_and_off(replay: Replay) -> dict[str, list[Score]]:
    return {
        label: [
            replay.play(Settings(window=LARGE, cache_read=read, cache_write=write, payback=on)).score
            for on in (True, False)
        ]
        for label, (read, write) in CACHE_PRICES.items()
    }


def _kept(folder: str, setup: str, session: Path) -> Path:
    path = CACHE / "results" / folder / f"{xxh3_64_hexdigest(setup.encode() + session.read_bytes())}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

"""The headline claims, on real sessions."""

from functools import cache

import pytest

from foldline import transcripts
from foldline.evaluate.replay import Replay
from foldline.evaluate.scorer import Score
from foldline.settings import Settings
from tests import corpus

pytestmark = corpus.needed


@cache
def replays(pattern):
    return [Replay(transcripts.load(path)[0]) for path in corpus.files(pattern)]


def total(pattern="sessions/*", **settings):
    return sum((replay.play(Settings(**settings)).score for replay in replays(pattern)), Score())


@pytest.mark.parametrize("window", [32_000, 200_000])
def test_long_request_bodies_replay_in_their_own_formats(window):
    score = total("native/*-body-long*", window=window)
    assert score.invalid == 0 and score.peak <= window and score.users_words >= 0.98


@pytest.mark.parametrize(("window", "identifiers"), [(32_000, 0.97), (200_000, 0.99)])
def test_every_request_is_valid_and_what_is_needed_stays_in_view(window, identifiers):
    score = total(window=window)
    assert score.invalid == 0 and score.peak <= window
    assert score.users_words >= 0.98 and score.identifiers_in_view >= identifiers


def test_in_a_large_window_the_cost_is_a_third_of_no_compaction():
    score = total(window=200_000)
    whole = sum(replay.uncompacted(Settings()).score.cost for replay in replays("sessions/*"))
    assert score.cost < whole * 0.35 and score.refetch_rate <= 0.04 and score.users_words == 1


@pytest.mark.parametrize(("read", "write"), [(0.02, 1.25), (1.0, 1.0)])
def test_payback_costs_no_more_than_pressure_alone(read, write):
    prices = {"window": 200_000, "cache_read": read, "cache_write": write}
    assert total(**prices).cost <= total(payback=False, **prices).cost

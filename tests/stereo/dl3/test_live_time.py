"""Gaps and dead time, on trigger times whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayknit import InputError
from rayknit.stereo.dl3 import live_time

EPOCH = 1.7e9


def triggers(n, rate_hz, dead_s=0.0, seed=0):
    return EPOCH + np.cumsum(np.random.default_rng(seed).exponential(1 / rate_hz, n) + dead_s)


def dead_share(seconds, event_id=None, is_shower=None):
    event_id = np.arange(len(seconds)) if event_id is None else event_id
    is_shower = np.ones(len(seconds), bool) if is_shower is None else is_shower
    good = live_time.triggered_time(seconds[is_shower], np.nan, np.nan)
    return live_time.dead_share(seconds, event_id, is_shower, good)


def test_steady_runs_have_their_stated_ends_and_no_gap_or_dead_time():
    for seed in range(200):
        seconds = EPOCH + np.sort(np.random.default_rng(seed).uniform(0, 100, 1000))
        good = live_time.triggered_time(seconds, EPOCH, EPOCH + 100)
        assert good.tolist() == [[EPOCH, EPOCH + 100]] and dead_share(seconds) == 0


def test_gaps_are_found_and_their_edges_are_unbiased():
    found = []
    for seed in range(200):
        seconds = np.sort(np.random.default_rng(seed).uniform(0, 300, 3000))
        seconds = seconds[~live_time.inside(np.array([[0, 20], [50, 110], [112, 120]]), seconds)]
        good = live_time.triggered_time(seconds, 0, 400)
        assert len(good) == 3 and live_time.inside(good, seconds).all()
        found.append(good)
    assert np.mean(found, axis=0).ravel() == pytest.approx([20, 50, 110, 112, 120, 300], abs=0.03)


def test_a_cloud_that_lowers_the_rate_is_no_gap():
    waits = np.random.default_rng(1).exponential(np.repeat([1, 10, 1], [5000, 500, 5000]))
    assert len(live_time.triggered_time(np.cumsum(waits), np.nan, np.nan)) == 1


@pytest.mark.parametrize(("rate_hz", "dead_s"), [(8000, 7e-6), (300, 5e-4), (15, 2e-3)])
def test_dead_time_is_measured(rate_hz, dead_s):
    seconds = triggers(20_000, rate_hz, dead_s)
    seconds[[500, 7000]] = seconds[[499, 6999]]  # wrong time stamps
    expected = dead_s / (dead_s + 1 / rate_hz)
    assert dead_share(seconds) == pytest.approx(expected, abs=0.002)


def test_regular_calibration_triggers_count_as_dead_time():
    showers = triggers(30_000, 300)
    seconds = np.sort(np.r_[showers, np.arange(EPOCH, showers[-1], 0.01)])
    kept, free = [], 0
    for time in seconds:
        if time >= free:
            kept.append(time)
            free = time + 1e-4
    kept = np.array(kept)
    expected = len(kept) * 1e-4 / np.ptp(kept)
    assert dead_share(kept, None, np.isin(kept, showers)) == pytest.approx(expected, abs=0.002)


def test_a_dead_time_that_the_triggers_do_not_settle_is_refused():
    seconds, generator = triggers(50_000, 8000, 7e-6), np.random.default_rng(2)
    some = np.flatnonzero(generator.random(len(seconds)) < 0.1)
    varying = triggers(50_000, 8000, generator.choice([7e-6, 6e-5], 50_000))
    cases = {
        "lists only": (seconds[some], some),
        "say too little": (np.round(seconds, 4),),
        "too evenly spaced": (np.linspace(0, 100, 1000),),
        "differs from trigger to trigger": (varying,),
    }
    for message, arguments in cases.items():
        with pytest.raises(InputError, match=message):
            dead_share(*arguments)


def test_a_telescope_that_drops_out_is_noticed():
    seconds = np.arange(5000.0)
    for share in 0.05, 0.5, 0.95:
        took_part = np.random.default_rng(3).random(5000) < share
        assert not len(live_time.absences(seconds, took_part))
        took_part[1000:2000] = took_part[4000:] = False
        found = live_time.absences(seconds, took_part).ravel()
        assert found == pytest.approx([1000, 2000, 4000, np.inf], abs=5 / share)


@given(
    st.lists(st.integers(0, 40), min_size=2, unique=True),
    st.lists(st.tuples(st.integers(-5, 45), st.integers(0, 9))),
)
def test_intervals_are_subtracted_as_sets_are(edges, bad):
    good = np.sort(edges[: len(edges) // 2 * 2]).reshape(-1, 2).astype(float)
    expected = {x for low, high in good.astype(int) for x in range(low, high)}
    expected -= {x for low, length in bad for x in range(low, low + length)}
    left = live_time.without(good, np.cumsum(np.reshape(bad, (-1, 2)), axis=1).astype(float))
    assert {x for low, high in left.astype(int) for x in range(low, high)} == expected
    assert (np.diff(left.ravel()) > 0).all()

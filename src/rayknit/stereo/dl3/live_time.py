"""Gaps and dead time, from the waits between triggers.

Showers arrive as a Poisson process, so the waits are exponential. Waits that are far too long are
gaps, and a lack of the shortest ones is dead time. Intervals are arrays (n, 2) of start and stop.
"""

import numpy as np
from scipy.special import gammaincinv

from rayknit.errors import InputError

#: Fewer showers say too little about a run's rate.
MIN_SHOWERS = 20
# The probability that a steady run has a wait that is taken for a gap.
_FALSE_GAP = 1e-6
# The rate may drift, so a long wait is also held against so many on each side.
_NEIGHBOURS = 50
# The shortest waits are passed over up to this share, since a few time stamps may be wrong.
_EDGE_SHARE = 1e-3
# Each tail of the range in which a measured dead time must lie.
_TAIL = 1e-4
# A dead time is refused unless it is known to this share of the good time.
_PRECISION = 0.02
# Triggers that seem more dead than this come from a clock, and not from showers.
_MOST_DEAD = 0.5


def long_waits(waits: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return the places of the waits that are no chance, the usual wait, and the limit for it."""
    factor = np.log(len(waits) / _FALSE_GAP)
    usual = np.quantile(waits[:: len(waits) // 100_000 + 1], 0.9) / np.log(10)
    clipped = np.minimum(waits, factor * usual)
    usual = max(usual, clipped.mean())
    found, total = np.flatnonzero(waits > factor * usual), np.r_[0, np.cumsum(clipped)]
    around = np.zeros(len(found))
    for low, high in (found - _NEIGHBOURS, found), (found + 1, found + 1 + _NEIGHBOURS):
        low, high = low.clip(0, len(waits)), high.clip(0, len(waits))
        around = np.maximum(around, (total[high] - total[low]) / np.maximum(high - low, 1))
    found = found[waits[found] > factor * around]
    return found, (waits.sum() - waits[found].sum()) / (len(waits) - len(found)), factor * usual


def triggered_time(seconds: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Return the intervals in which showers triggered, from their ascending times.

    The stated `start` and `stop` hold where the triggers bear them out. Any other edge lies one
    usual wait beyond its trigger, where it is expected.
    """
    gaps, usual, longest = long_waits(np.diff(seconds))
    starts, stops = seconds[np.r_[0, gaps + 1]] - usual, seconds[np.r_[gaps, -1]] + usual
    if 0 <= seconds[0] - start < longest:
        starts[0] = start
    if 0 <= stop - seconds[-1] < longest:
        stops[-1] = stop
    return np.c_[starts, stops]


def absences(seconds: np.ndarray, took_part: np.ndarray) -> np.ndarray:
    """Return the intervals in which a telescope missed more showers in a row than chance allows."""
    seen = np.r_[-1, np.flatnonzero(took_part), len(seconds)]
    gaps, padded = long_waits(np.diff(seen))[0], np.r_[-np.inf, seconds, np.inf]
    # From the first shower that it missed, to the next that it saw.
    starts = np.where(seen[gaps] < 0, -np.inf, padded[seen[gaps] + 2])
    return np.c_[starts, padded[seen[gaps + 1] + 1]]


def without(good: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """Return what `bad` intervals, which may overlap, leave of `good` ones."""
    edges = np.unique(np.r_[good.ravel(), bad.ravel().clip(good.min(), good.max())])
    middle = edges[:-1] + np.diff(edges) / 2
    covering = np.searchsorted(np.sort(bad[:, 0]), middle) - np.searchsorted(
        np.sort(bad[:, 1]), middle
    )
    kept = inside(good, middle) & (covering == 0)
    return edges[np.diff(np.r_[False, kept, False])].reshape(-1, 2)


def inside(intervals: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Mark the times that lie in one of the ascending intervals."""
    return np.searchsorted(intervals.ravel(), seconds, "right") % 2 == 1


def elapsed(intervals: np.ndarray) -> np.ndarray:
    """Return how much time the intervals hold up to each of their edges, (2 n,)."""
    return np.repeat(np.r_[0, np.cumsum(np.diff(intervals))], 2)[1:-1]


def dead_share(
    seconds: np.ndarray, event_id: np.ndarray, is_shower: np.ndarray, good: np.ndarray
) -> float:
    """Measure the share of the good time in which the array was busy with the last trigger.

    With a dead time τ, the k-th shortest of n waits is τ plus a gamma-distributed multiple of the
    mean wait over n. The result is 0 if that allows τ = 0. Triggers that the event numbers count
    and the file lacks, and the ticks of a coarse clock, widen the range of the result.
    """
    spans = [slice(*ends) for ends in np.searchsorted(seconds, good) if ends[1] > ends[0]]
    waits = np.concatenate([np.diff(seconds[span]) for span in spans] or [np.empty(0)])
    if (n := len(waits)) < MIN_SHOWERS or not waits.any():
        raise InputError(f"it has only {np.count_nonzero(waits)} waits between triggers")
    n_counted = max(n, sum(int(np.ptp(event_id[span])) for span in spans))
    mean, k = waits.mean(), int(_EDGE_SHARE * n) + 1
    edge = np.partition(waits, k - 1)[k - 1]
    chance = np.r_[gammaincinv(k, [1 - _TAIL, _TAIL]), k] * (mean - edge) / n
    least, most, share = ((edge - chance) / mean).clip(0)
    most = (most if edge else waits[waits > 0].min() / mean) * n_counted / n
    share = share if least else 0.0
    if share > _MOST_DEAD:
        raise InputError("its triggers are too evenly spaced to be showers")
    if most - least > _PRECISION:
        listed = f"{n + len(spans):,} of the {n_counted + len(spans):,} triggers that it numbers"
        cause = f"it lists only {listed}" if n_counted > n else "its trigger times say too little"
        raise InputError(f"{cause}, which allows {least:.0%} to {min(most, 1):.0%}")
    # The longer waits fall off with the true rate, whatever holds back the shorter ones.
    waits = np.concatenate([np.diff(seconds[span][is_shower[span]]) for span in spans])
    if len(tail := waits[waits > waits.mean()] - waits.mean()) >= MIN_SHOWERS:
        lost = 1 - tail.mean() / waits.mean()
        if lost - share > _PRECISION + 5 / np.sqrt(len(tail)):
            raise InputError(
                f"it differs from trigger to trigger: the shortest waits show {share:.0%}, and "
                f"the longer ones {lost:.0%}"
            )
    return float(share)

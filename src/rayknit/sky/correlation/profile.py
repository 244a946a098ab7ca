"""The compiled likelihood: its maximum over the signal fraction, for each threshold and map.

An event adds ln(1 + f x), where x is the map's excess over the null at its direction. The sums are
taken at 16 fractions f, from the highest energy down, so one pass serves every threshold. For any
x, the term at another f is a fixed linear combination of those 16, and so is the sum. That gives
the likelihood on a fine grid of f, to about 0.1% in TS.
"""

from functools import cache

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from rayknit.core import simd
from rayknit.core.jit import kernel
from rayknit.core.simd import LANES
from rayknit.sky.correlation.grid import N_POINTS, interpolated

# The range of 1 + x. A product of `_CHUNK` of them is safe in single precision.
FAINTEST, BRIGHTEST, _CHUNK = 1e-4, 3e4, 8
_N_SUMS, _N_FINE = 16, 192


def _fractions(n: int) -> np.ndarray:
    return np.append(expit(np.linspace(logit(2e-4), logit(0.97), n - 1)), 1)


@cache
def _refinement() -> tuple[np.ndarray, np.ndarray]:
    """Return the sums' fractions, and their weights ``(_N_FINE, _N_SUMS)`` for the fine grid."""
    excess = np.geomspace(FAINTEST, BRIGHTEST, 400)[:, None] - 1
    coarse, fine = (np.log1p(excess * _fractions(n)) for n in (_N_SUMS, _N_FINE))
    weights = np.linalg.lstsq(coarse, fine, rcond=1e-9)[0].T
    return _fractions(_N_SUMS).astype(np.float32), weights.astype(np.float32, order="C")


@kernel
def _profile(
    cells: np.ndarray,
    events: np.ndarray,
    counts: np.ndarray,
    maps: np.ndarray,
    means: np.ndarray,
    fractions: np.ndarray,
    refinement: np.ndarray,
) -> np.ndarray:
    found = np.empty((len(cells), counts.shape[1], LANES), np.float32)
    excess = np.empty((events.shape[1] + _CHUNK, LANES), np.float32)
    sums, chunk = np.empty((_N_SUMS, LANES), np.float32), np.empty((_CHUNK, LANES), np.float32)
    for sky in range(len(cells)):
        own, own_cells = min(sky, len(events) - 1), cells[sky]
        for i in range(counts[own, 0]):
            event, layer, site = events[own, i, 0], events[own, i, 1], events[own, i, 2]
            mean = simd.load(means, (site * len(maps) + layer) * LANES)
            simd.store(excess, i * LANES, interpolated(maps, layer, own_cells, event) - mean)
        sums[:] = 0
        done = 0
        for threshold in range(counts.shape[1] - 1, -1, -1):
            end = counts[own, threshold]
            for start in range(done, end, _CHUNK):
                for i in range(_CHUNK):
                    value = simd.load(excess, (start + i) * LANES)
                    simd.store(chunk, i * LANES, value if start + i < end else simd.full(0))
                for k in range(_N_SUMS):
                    fraction, product = simd.repeat(fractions, k), simd.full(1)
                    for i in range(_CHUNK):
                        product *= simd.load(chunk, i * LANES) * fraction + 1
                    simd.store(sums, k * LANES, simd.load(sums, k * LANES) + simd.log(product))
            done, best = end, simd.full(0)
            for row in range(0, _N_FINE * _N_SUMS, _N_SUMS):
                total = simd.full(0)
                for k in range(_N_SUMS):
                    total += simd.load(sums, k * LANES) * simd.repeat(refinement, row + k)
                best = max(best, total)
            simd.store(found, (sky * counts.shape[1] + threshold) * LANES, best)
    return found


def profile(cells: Tensor, events: Tensor, counts: Tensor, maps: Tensor, means: Tensor) -> Tensor:
    """Return the highest log-likelihood ratio, ``(n_skies, n_thresholds, LANES)``.

    Parameters
    ----------
    cells
        Where the events lie, ``(n_skies, n_events, 3)``, from `locate`.
    events
        From the highest energy down, each event's index, its layer of the maps and its observatory,
        ``(n_skies or 1, n_events, 3)``.
    counts
        The events at or above each of the rising thresholds, ``(n_skies or 1, n_thresholds)``.
    maps, means
        The signal's density over the null's, ``(n_layers, N_POINTS, LANES)``, and its mean over
        each observatory's null events, ``(n_observatories, n_layers, LANES)``, which is 1 at most.
    """
    arrays = [part.contiguous().numpy() for part in (cells, events, counts, maps, means)]
    sizes = cells.shape[1], len(maps), len(means)
    if (
        (maps.shape[1:], means.shape[1:]) != ((N_POINTS, LANES), (len(maps), LANES))
        or len(counts) != len(events)
        or (np.diff(arrays[2], prepend=events.shape[1], append=0) > 0).any()
        or any(arrays[1][..., k].view(np.uint64).max() >= size for k, size in enumerate(sizes))
    ):
        raise IndexError("The events do not fit the maps.")
    return torch.from_numpy(_profile(*arrays, *_refinement()))

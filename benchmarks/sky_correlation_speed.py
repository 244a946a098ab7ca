"""Auger's catalogue likelihood with its threshold scan, to a p-value of ±25%, against NumPy.

The peer counts null skies. It draws cells of equal exposure as whole numbers, and looks up each
event's terms in a table, so its loop has no trigonometry and no logarithm. Its grid in the signal
fraction and the angle is coarse, and it does not interpolate.
"""

import itertools
import time
from pathlib import Path

import cyclopts
import numpy as np
import torch
from timing import duration, seconds

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.correlation.flux import ANGLES_DEG

THRESHOLDS_EEV = np.arange(32, 81)
FRACTIONS = np.geomspace(0.004, 0.9, 12)
N_RA, N_DEC = 128, 64
SKIES_AT_ONCE = 8
AUGER = sky.get_exposure("auger")


class NumpyLikelihood:
    """The TS of skies with given energies. As rayknit does, it attenuates in steps of 15%."""

    def __init__(self, objects, energy_eev):
        sin_dec = AUGER.sin_dec_at((torch.arange(N_DEC) + 0.5) / N_DEC).numpy()
        ra, z = (
            a.ravel() for a in np.meshgrid((np.arange(N_RA) + 0.5) * 2 * np.pi / N_RA, sin_dec)
        )
        self.cells = np.stack(
            [np.cos(ra) * np.sqrt(1 - z**2), np.sin(ra) * np.sqrt(1 - z**2), z], 1
        )
        kappa = np.radians(ANGLES_DEG)[:, None] ** -2
        fisher = np.exp(((self.cells @ objects.directions.T)[:, None] - 1) * kappa)
        steps = np.round(np.log(THRESHOLDS_EEV / 40) / np.log(1.15))
        counts = (energy_eev >= THRESHOLDS_EEV[:, None]).sum(axis=1)
        self.bands = []
        for step in np.unique(steps):
            flux = fisher @ objects.shares(np.array([40 * 1.15**step]), above=True)
            table = np.log1p(((flux / flux.mean(axis=0) - 1) * FRACTIONS).astype(np.float32))
            self.bands.append((table.reshape(len(flux), -1), [0, *counts[steps == step][::-1]]))
        self.n_events = counts[0]

    def __call__(self, cells):
        """Score the cells ``(n_events, n_skies)`` of events in falling order of energy."""
        best = np.zeros(cells.shape[1], np.float32)
        for table, ends in self.bands:
            total = np.zeros((cells.shape[1], table.shape[1]), np.float32)
            for start, end in itertools.pairwise(ends):
                for part in range(start, end, 64):  # What the cache holds.
                    total += table.take(cells[part : min(part + 64, end)], axis=0).sum(axis=0)
                best = np.maximum(best, total.max(axis=1))
        return 2 * best

    def null_skies(self, rng):
        return self(rng.integers(len(self.cells), size=(self.n_events, SKIES_AT_ONCE)))


def peer_agrees():
    """Score one sky with an excess by both."""
    test = sky.Correlation(
        {"ra": [200, 10], "dec": [-40, -25], "flux": [2, 1], "distance": [4, 30]}, "none"
    )
    energies = sky.Spectrum(min_energy_eev=32).sample((300,), piece_generator(0)).numpy()
    peer = NumpyLikelihood(test.objects, energies := -np.sort(-energies))
    cells = np.random.default_rng(0).integers(len(peer.cells), size=len(energies))
    cells[::15] = np.argsort(-peer.cells @ test.objects.directions[0])[:400:20]
    ours = test.scanning(THRESHOLDS_EEV).score(peer.cells[None, cells], energies[None], "auger")[0]
    theirs = peer(cells[:, None])[0]
    print(f"TS of one sky: NumPy {theirs:.1f}, rayknit {ours:.1f}")
    assert 0.9 * ours < theirs < 1.05 * ours


def main(events: Path, catalogue: Path):
    """Time both, in CPU time, from the files to the p-value.

    Parameters
    ----------
    events, catalogue
        Auger's list of 2022, and the 44 starburst galaxies.
    """
    peer_agrees()  # This also loads the compiled code.
    starts = time.process_time(), time.perf_counter()
    result = sky.correlate(events, "auger", catalogue, "none", scan_energy=(32, 80))
    ours, wall = time.process_time() - starts[0], time.perf_counter() - starts[1]
    print(
        f"rayknit: p = {result.search.headline.p} in {ours:.1f} s of CPU, {wall:.1f} s of wall time"
    )

    peer, rng = (
        NumpyLikelihood(result.test.objects, result.search.events.energy_eev),
        np.random.default_rng(0),
    )
    each = seconds(lambda: peer.null_skies(rng), repeats=100) / SKIES_AT_ONCE
    n_skies = 0.25**-2 / result.p_value
    print(
        f"NumPy: {duration(each)} a sky, times {n_skies:,.0f} skies: {each * n_skies:.0f} s of CPU"
    )
    print(f"Ratio: {each * n_skies / ours:.0f}x")


if __name__ == "__main__":
    cyclopts.run(main)

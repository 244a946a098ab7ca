"""Whether two observatories agree in the band of declinations that both see.

Whatever the sky is like, an event from a given direction is recorded by one or the other in
proportion to their exposures there. So the comparison takes the directions as given, and asks
which observatory has each event. No source or dipole can then make the two disagree.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, log_expit
from scipy.stats import chi2, ks_2samp

from rayknit.sky.inputs import Dataset
from rayknit.sky.physics.exposure import SIN_DEC

# An exposure is known poorly at its edge. The band ends where one has this share of its peak.
_EDGE = 0.05
_FEWEST_EVENTS = 5
DISAGREEMENT = 0.003


@dataclass(frozen=True)
class CommonBand:
    """Two lists, compared where both observatories see the sky and both lists have energies.

    Attributes
    ----------
    lists
        Their places in the data set, from 1.
    n_events
        Each one's events in the band.
    flux_ratio, flux_ratio_error, flux_p_value
        The second's flux over the first's, and the chance of a ratio so far from 1. They need the
        observatories' weights.
    matching_energy_factor
        The further factor on the second's energies that would make the fluxes agree, if the
        spectrum were a power law.
    spectrum_p_value
        Kolmogorov and Smirnov's test of the two samples of energies.
    right_ascension_p_value
        A score test of a difference in the first harmonic.

    With fewer than five events in either list, there are no tests.
    """

    lists: tuple[int, int]
    observatories: tuple[str, str]
    dec_range_deg: tuple[float, float]
    min_energy_eev: float
    n_events: tuple[int, int]
    flux_ratio: float | None = None
    flux_ratio_error: float | None = None
    flux_p_value: float | None = None
    matching_energy_factor: float | None = None
    spectrum_p_value: float | None = None
    right_ascension_p_value: float | None = None

    @property
    def p_values(self) -> dict[str, float]:
        """The tests that were made, by what they compare."""
        found = {"flux": self.flux_p_value, "spectrum": self.spectrum_p_value}
        found["right ascensions"] = self.right_ascension_p_value
        return {name: p for name, p in found.items() if p is not None}

    def __str__(self) -> str:
        text = "{} and {} events at Dec {:+.0f}° to {:+.0f}°"
        text = text.format(*self.n_events, *self.dec_range_deg)
        if self.flux_ratio is not None:
            text += f"; flux ratio {self.flux_ratio:.2f} ± {self.flux_ratio_error:.2f}"
        tests = ", ".join(f"{p:.2g} in {name}" for name, p in self.p_values.items())
        return f"{text}; p-values {tests}" if tests else f"{text}, too few to compare"


def common_bands(data: Dataset) -> tuple[CommonBand, ...]:
    """Compare each pair of lists whose observatories have a band in common."""
    bands = (_compared(data, *pair) for pair in combinations(range(len(data.lists)), 2))
    return tuple(band for band in bands if band is not None)


def _compared(data: Dataset, first: int, second: int) -> CommonBand | None:
    sites = data.observatories[first], data.observatories[second]

    def relative(sin_dec: np.ndarray) -> np.ndarray:
        at = torch.tensor(sin_dec)
        return np.array([one.exposure.density_at(at) / one.exposure.max_density for one in sites])

    band = SIN_DEC[relative(SIN_DEC).min(axis=0) > _EDGE]
    if not len(band):
        return None
    threshold = max(data.thresholds_eev[first], data.thresholds_eev[second])
    seen = relative(data.directions[:, 2])
    kept = (seen.min(axis=0) > _EDGE) & (data.energy_eev >= threshold)
    kept &= np.isin(data.recorded_by, (first, second))
    is_second, energy = data.recorded_by[kept] == second, data.energy_eev[kept]
    counts = int((~is_second).sum()), int(is_second.sum())
    south, north = np.degrees(np.arcsin(band[[0, -1]])).tolist()
    where = (first + 1, second + 1), (sites[0].name, sites[1].name), (south, north), threshold
    if min(counts) < _FEWEST_EVENTS:
        return CommonBand(*where, counts)

    peaks = [(site.weight or 1) * site.exposure.max_density for site in sites]
    log_odds = np.log(seen[1, kept] / seen[0, kept] * peaks[1] / peaks[0])
    shift = brentq(lambda by: expit(log_odds + by).sum() - counts[1], -100, 100)
    chance = expit(log_odds + shift)
    found: dict[str, Any] = {
        "spectrum_p_value": float(ks_2samp(energy[~is_second], energy[is_second]).pvalue),
        "right_ascension_p_value": _harmonic_p_value(data.directions[kept], is_second, chance),
    }
    if sites[0].weight is not None:
        sign, ratio = np.where(is_second, 1, -1), math.exp(shift)
        gain = np.sum(log_expit(sign * (log_odds + shift)) - log_expit(sign * log_odds))
        found["flux_ratio"] = ratio
        found["flux_ratio_error"] = ratio / math.sqrt(np.sum(chance * (1 - chance)))
        found["flux_p_value"] = float(chi2.sf(2 * gain, 1))
        # The mean of ln(E / threshold) is one over the index of the integral spectrum.
        found["matching_energy_factor"] = ratio ** -float(np.log(energy / threshold).mean())
    return CommonBand(*where, counts, **found)


def _harmonic_p_value(directions: np.ndarray, is_second: np.ndarray, chance: np.ndarray) -> float:
    ra = np.arctan2(directions[:, 1], directions[:, 0])
    terms = np.array([np.ones_like(ra), np.cos(ra), np.sin(ra)])
    score, information = terms @ (is_second - chance), terms * chance * (1 - chance) @ terms.T
    return float(chi2.sf(score @ np.linalg.solve(information, score), 2))

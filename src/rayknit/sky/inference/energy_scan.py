"""A scan over energy thresholds, for any test.

The scan is part of the statistic, so null skies go through it too and the p-value allows for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rayknit.core.parallel import Workers
from rayknit.core.settings import Positive, validated
from rayknit.errors import InputError
from rayknit.output import digest
from rayknit.sky.classical.scan import ScanTable, span
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.inference.significance.scorer import fingerprint, placed, uses_gpu
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.simulate import Null
from rayknit.sky.skies import Description, Skies, Statistic, in_eev

USUAL_THRESHOLD_EEV = 40.0
_USUAL_STEP_EEV, _MOST_THRESHOLDS = 1.0, 1000
# Null skies that put each threshold's scores on one scale. Their seed is no search's own, so that
# the statistic is the same whatever the seed.
_N_PILOT_SKIES, _PILOT_SEED = 500, 2**62
# The scale is the null's own surprise at these quantiles, and goes on as an exponential tail.
_QUANTILES = np.array([0, 0.2, 0.4, 0.6, 0.8])


@validated
class EnergyScan:
    """Thresholds from `low_eev` to `high_eev`.

    Parameters
    ----------
    step_eev
        Without it, a test that counts takes steps of 1 EeV. One that has to be run anew at each
        threshold, as a network has, takes those that halve the list each time.
    """

    low_eev: Positive
    high_eev: Positive
    step_eev: Positive | None = None

    def __post_init__(self) -> None:
        if self.high_eev <= self.low_eev:
            raise InputError(
                f"--scan-energy takes LOW and then HIGH, in EeV, not {self.low_eev:g} and "
                f"{self.high_eev:g}. For one threshold give --min-energy."
            )
        if self.high_eev - self.low_eev >= (_MOST_THRESHOLDS - 1) * self._step:
            raise InputError(
                f"{self} in steps of {self._step:g} EeV are over {_MOST_THRESHOLDS} thresholds. "
                "Give the energies in EeV, or a larger --energy-step."
            )

    @property
    def _step(self) -> float:
        return self.step_eev or _USUAL_STEP_EEV

    def thresholds(self, energy_eev: np.ndarray, fewest_events: int) -> tuple[float, ...]:
        """Return the steps, with both ends, as far as they keep enough of these events."""
        steps = np.arange(self.low_eev, self.high_eev - 1e-6, self._step).round(6)
        steps = np.append(steps, self.high_eev)
        return tuple(steps[_n_above(energy_eev, steps) >= fewest_events].tolist())

    def __str__(self) -> str:
        return f"{self.low_eev:g} to {self.high_eev:g} EeV"


ScanLike: TypeAlias = EnergyScan | Sequence[float] | None


def threshold_and_scan(min_energy: Any, scan_energy: ScanLike) -> tuple[float, EnergyScan | None]:
    """Return the lowest energy to keep, in EeV, and the scan, from a user's two arguments."""
    if scan_energy is None:
        return USUAL_THRESHOLD_EEV if min_energy is None else in_eev(min_energy), None
    if not isinstance(scan_energy, EnergyScan):
        if isinstance(scan_energy, str) or not np.iterable(scan_energy) or len(scan_energy) != 2:
            raise InputError(f"scan_energy takes the lowest and highest threshold: {scan_energy}.")
        scan_energy = EnergyScan(*map(in_eev, scan_energy))
    if min_energy is not None and in_eev(min_energy) != scan_energy.low_eev:
        raise InputError("Give --min-energy for one threshold or --scan-energy for many, not both.")
    return scan_energy.low_eev, scan_energy


def _n_above(energy_eev: np.ndarray, thresholds_eev: Any) -> np.ndarray:
    return len(energy_eev) - np.searchsorted(np.sort(energy_eev), thresholds_eev)


def halving(thresholds_eev: tuple[float, ...], energy_eev: np.ndarray) -> tuple[float, ...]:
    """Pick both ends, and between them thresholds that each keep about half of the last one's.

    Scores on lists that share most of their events say little new. These cost two runs in all.
    """
    counts = np.log2(_n_above(energy_eev, thresholds_eev))
    wanted = np.linspace(counts[0], counts[-1], max(round(counts[0] - counts[-1]), 1) + 1)
    picked = {0, *np.abs(counts - wanted[1:-1, None]).argmin(axis=1), len(counts) - 1}
    return tuple(thresholds_eev[index] for index in sorted(picked))


@dataclass(frozen=True)
class BestThreshold:
    """Where a test that was run at each threshold stands out most.

    Attributes
    ----------
    statistic
        The test's own value there.
    point
        Its own most significant point, if it names one.
    """

    min_energy_eev: float
    n_events: int
    statistic: float
    point: Any = None

    def __str__(self) -> str:
        events = f"the {self.n_events:,} events at or above {self.min_energy_eev:g} EeV"
        if self.point is None:
            return f"the score {self.statistic:.2f} for {events}"
        return f"{self.point}, among {events}"


@dataclass(frozen=True)
class _Above:
    """A test of the events at or above one threshold."""

    test: Any
    threshold_eev: float

    @property
    def name(self) -> str:
        return f"{self.test.name} at {self.threshold_eev:g} EeV"

    @property
    def fingerprint(self) -> str:
        return digest([fingerprint(self.test), self.threshold_eev])

    @property
    def uses_gpu(self) -> bool:
        return uses_gpu(self.test)

    def on(self, device: torch.device) -> "_Above":
        return replace(self, test=placed(self.test, device))

    def given(self, skies: Skies, exposure: Exposure) -> tuple[Skies, Exposure]:
        return skies.above(self.threshold_eev), exposure.above(self.threshold_eev)

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        return self.test.evaluate(*self.given(skies, exposure))


@dataclass(frozen=True, eq=False)
class Scanned:
    """A test that is run at each threshold. The statistic is -log10 of the smallest local p-value.

    The local p-values come from a few null skies and an extrapolation. They only weigh the
    thresholds against each other: the p-value of the scan is exact whatever they are.

    Attributes
    ----------
    knots, tails
        At each threshold, a few quantiles of the null's scores, and the mean excess over the last.
    """

    steps: tuple[_Above, ...]
    knots: np.ndarray
    tails: np.ndarray
    fingerprint: str

    @classmethod
    def of(
        cls, test: Statistic, thresholds: Sequence[float], null: Null, workers: Workers, device: str
    ) -> "Scanned":
        """Score null skies at each threshold."""
        steps, knots, tails = tuple(_Above(test, threshold) for threshold in thresholds), [], []
        for step in steps:
            pilot = NullSampler(step, null, _PILOT_SEED, workers, device)
            pilot.count(_N_PILOT_SKIES)
            scores = pilot.distribution.direct
            knots.append(np.quantile(scores, _QUANTILES))
            tails.append(np.mean((scores - knots[-1][-1]).clip(min=0)) / (1 - _QUANTILES[-1]))
        name = digest([[step.fingerprint for step in steps], pilot.scorer.device_type])
        return cls(steps, np.array(knots), np.maximum(tails, 1e-9), name)

    @property
    def name(self) -> str:
        """That of the test."""
        return self.steps[0].test.name

    @property
    def thresholds_eev(self) -> tuple[float, ...]:
        """The thresholds, rising."""
        return tuple(step.threshold_eev for step in self.steps)

    @property
    def description(self) -> Description:
        """That of the test, with the thresholds."""
        own = getattr(self.steps[0].test, "description", Description())
        scanned = (
            *(("whatever the test scans",) if own.scanned is None else own.scanned),
            *span(self.thresholds_eev, "energy thresholds", " EeV"),
        )
        method = f"{own.method} It is run at each threshold, and the rarest score counts."
        return replace(own, method=method.strip(), scanned=scanned)

    @property
    def uses_gpu(self) -> bool:
        """Whether the test can use a GPU."""
        return self.steps[0].uses_gpu

    def on(self, device: torch.device) -> "Scanned":
        """Return a copy on `device`."""
        test = placed(self.steps[0].test, device)
        return replace(self, steps=tuple(replace(step, test=test) for step in self.steps))

    def _surprises(self, skies: Skies, exposure: Exposure) -> np.ndarray:
        """Return minus the logarithm of the local p-values, ``(n_thresholds, n_skies)``."""
        found = []
        for step, knots, tail in zip(self.steps, self.knots, self.tails, strict=True):
            scores = step.evaluate(skies, exposure).double().cpu().numpy()
            beyond = (scores - knots[-1]).clip(min=0) / tail
            found.append(np.interp(scores, knots, -np.log1p(-_QUANTILES)) + beyond)
        return np.array(found)

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the statistic of each sky, ``(n_skies,)``."""
        value = self._surprises(skies, exposure).max(axis=0) / math.log(10)
        return torch.from_numpy(value).to(skies.directions.device)

    def describe(self, skies: Skies, exposure: Exposure) -> list[BestThreshold]:
        """Return each sky's most significant threshold."""
        found = []
        for index, best in enumerate(self._surprises(skies, exposure).argmax(axis=0)):
            step = self.steps[best]
            given = step.given(skies[index : index + 1], exposure)
            point = step.test.describe(*given)[0] if hasattr(step.test, "describe") else None
            score = float(step.test.evaluate(*given)[0])
            found.append(BestThreshold(step.threshold_eev, given[0].n_events, score, point))
        return found

    def scan_table(self, sky: Skies, exposure: Exposure) -> ScanTable:
        """Return the local p-value of one sky at each threshold."""
        return ScanTable.of(self.thresholds_eev, None, self._surprises(sky, exposure)[:, 0])

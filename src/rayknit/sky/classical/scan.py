"""What the classical scans have in common."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from rayknit.core.settings import validated
from rayknit.errors import InputError
from rayknit.sky.classical import counting
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, Skies

_TIE_BREAK = 1e-3
_MOST_THRESHOLDS = 1000  # The kernels count in 16 bits how many of them an event reaches.


def rising(angles_deg: tuple[float, ...]) -> tuple[float, ...]:
    """Refuse a grid of angles that the kernels cannot take."""
    if not angles_deg or not all(a < b for a, b in pairwise((0, *angles_deg, 90.001))):
        raise InputError(f"A scan's angles must rise from above 0° to 90° at most: {angles_deg}.")
    return angles_deg


# Whole numbers stay whole: a stored null distribution knows a scan by the text of its settings.
Size = Annotated[int | float, Field(gt=0)]
Angles = Annotated[tuple[int | float, ...], AfterValidator(rising)]
Shares = Annotated[
    tuple[Annotated[Size, Field(le=1)], ...], Field(min_length=1, max_length=_MOST_THRESHOLDS)
]


@dataclass(frozen=True)
class ScanPoint:
    """The most significant point of a scan.

    Attributes
    ----------
    description
        What was counted, in words.
    observed, expected
        The count, and its mean in isotropy.
    local_p_value
        The chance of that count at this one point. It is not corrected for the scan.
    min_energy_eev, radius_deg
        The threshold and the angle. A multiplet's angle is its half width at the threshold.
    ra_deg, dec_deg
        The centre of a circle, or the seed of a multiplet.
    """

    description: str
    observed: int
    expected: float
    local_p_value: float
    min_energy_eev: float
    radius_deg: float
    ra_deg: float | None = None
    dec_deg: float | None = None

    @classmethod
    def of(cls, row: np.ndarray, description: str, *where: float) -> "ScanPoint":
        """Take the counts and the local p-value from a kernel's row."""
        local_p_value = max(math.exp(-row[counting.SURPRISE]), sys.float_info.min)
        counts = round(row[counting.OBSERVED]), float(row[counting.EXPECTED])
        return cls(description, *counts, local_p_value, *where)

    def __str__(self) -> str:
        digits = ".1f" if self.expected >= 10 else ".2f"
        return f"{self.observed} {self.description}, against {self.expected:{digits}} expected"


@dataclass(frozen=True, eq=False)
class ScanTable:
    """The local p-value at every threshold and radius of a scan.

    Attributes
    ----------
    radii_deg
        None for a test that has none.
    local_p_value
        ``(n_thresholds, n_radii)`` or ``(n_thresholds,)``; NaN where nothing was counted. Those
        of deficits are Gaussian approximations.
    """

    thresholds_eev: tuple[float, ...]
    radii_deg: tuple[float, ...] | None
    local_p_value: np.ndarray

    @classmethod
    def of(
        cls, thresholds_eev: Sequence[float], radii_deg: tuple | None, surprise: np.ndarray
    ) -> "ScanTable":
        """Take minus the logarithms of the local p-values."""
        thresholds = tuple(float(f"{threshold:.7g}") for threshold in thresholds_eev)
        return cls(thresholds, radii_deg, np.exp(-surprise).clip(sys.float_info.min, 1))


def _arranged(skies: Skies, sort: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return directions ``(n_skies, 3, n_events)`` and energies; with `sort`, by declination."""
    directions, energy_eev = skies.directions.cpu().float(), skies.energy_eev.cpu().float()
    if directions.ndim != 3 or directions.shape[1] < 2 or not len(directions):
        shape = tuple(directions.shape)
        raise InputError(f"A scan needs skies of two events or more, not the shape {shape}.")
    if not (directions.abs().max() < 1.001 and energy_eev.min() > 0):
        raise InputError("A scan needs unit vectors, and energies above 0.")
    if not sort:
        return directions.mT.contiguous().numpy(), energy_eev.contiguous().numpy()
    order = torch.from_numpy(np.argsort(directions[..., 2].numpy(), axis=1))
    by_axis = directions.transpose(1, 2).gather(2, order[:, None].expand(-1, 3, -1))
    return by_axis.contiguous().numpy(), energy_eev.gather(1, order).numpy()


class Scan(ABC):
    """A statistic that is the most significant local result of a scan."""

    name: ClassVar[str]
    sorts: ClassVar[bool] = True  # Whether its kernel needs the events in the order of declination.

    @property
    def fingerprint(self) -> str:
        """The settings, as text."""
        return repr(self)

    @abstractmethod
    def _scan(self, skies: np.ndarray, energy_eev: np.ndarray, exposure: Exposure) -> np.ndarray:
        """Return the kernel's row for each sorted sky."""

    @abstractmethod
    def _point(self, sky: np.ndarray, energy_eev: np.ndarray, row: np.ndarray) -> ScanPoint:
        """Explain the row of one of them."""

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return -log10 of the smallest local p-value of each sky, ``(n_skies,)``.

        Counts are whole numbers, so many skies would tie, which rare-event sampling cannot
        take. Up to 0.001 is added, by the strength of the first harmonic in right ascension.
        """
        directions, energy_eev = _arranged(skies, self.sorts)
        surprise = self._scan(directions, energy_eev, exposure)[:, counting.SURPRISE].clip(min=0)
        across = directions[:, :2]
        power = np.square(across.sum(axis=2)).sum(axis=1)
        spread = np.square(across).sum(axis=(1, 2))
        value = surprise / math.log(10) + _TIE_BREAK * power / (power + spread + 1e-30)
        return torch.from_numpy(value).to(skies.directions.device)

    def describe(self, skies: Skies, exposure: Exposure) -> list[ScanPoint]:
        """Return the most significant point of the scan, for each sky."""
        directions, energy_eev = _arranged(skies, self.sorts)
        rows = self._scan(directions, energy_eev, exposure)
        if (rows[:, counting.SURPRISE] < 0).any():
            raise InputError(f"Too few events reach the thresholds of the {self.name} scan.")
        return list(map(self._point, directions, energy_eev, rows))


@validated
class ThresholdScan(Scan):
    """A scan over radii and energy thresholds."""

    radii_deg: Angles
    shares: Shares
    thresholds_eev: Annotated[tuple[Size, ...], Field(max_length=_MOST_THRESHOLDS)] = ()

    def __post_init__(self) -> None:
        if self.thresholds_eev and self.shares != type(self).shares:
            raise InputError("Give a scan's thresholds as shares or as thresholds_eev, not both.")

    @abstractmethod
    def _scan(
        self,
        skies: np.ndarray,
        energy_eev: np.ndarray,
        exposure: Exposure,
        table: np.ndarray = counting.NO_TABLE,
    ) -> np.ndarray:
        """Return the kernel's row for each sorted sky. Of a single sky, also fill in `table`."""

    def scanning(self, thresholds_eev: tuple[float, ...]) -> Self:
        """Return the same scan with these thresholds."""
        if self.thresholds_eev or self.shares != type(self).shares:
            raise InputError(
                f"The {self.name} scan has thresholds of its own: give no scan_energy."
            )
        return replace(self, thresholds_eev=thresholds_eev)

    def scan_table(self, sky: Skies, exposure: Exposure) -> ScanTable:
        """Return the whole scan of one sky; of circles, that around the most significant centre."""
        directions, energy_eev = _arranged(sky[:1], self.sorts)
        thresholds = self._thresholds(energy_eev[0])
        table = np.full((len(thresholds), len(self.radii_deg)), np.nan)
        self._scan(directions, energy_eev, exposure, table)
        return ScanTable.of(thresholds.tolist(), self.radii_deg, table)

    def _exposures(self, energy_eev: np.ndarray, exposure: Exposure) -> tuple[Exposure, ...]:
        """Return the exposure at each threshold, or one for all.

        The skies of several observatories all have the measured energies.
        """
        if len(exposure.parts) == 1:
            return (exposure,)
        return tuple(map(exposure.above, self._thresholds(energy_eev[0]).tolist()))

    def _described(self, method: str, *places: str) -> Description:
        radii = span(self.radii_deg, "radii", "°")
        if self.thresholds_eev:
            thresholds = span(self.thresholds_eev, "energy thresholds", " EeV")
        else:
            percent = [100 * share for share in self.shares]
            thresholds = span(percent, "energy thresholds that keep", "% of the events")
        lowest = min(self.thresholds_eev, default=None)
        return Description(method, (*places, *radii, *thresholds), lowest)

    def _thresholds(self, energy_eev: np.ndarray) -> np.ndarray:
        """Return the given thresholds, or those that keep the shares of each sky; ``(..., n)``."""
        if self.thresholds_eev:
            return np.sort(self.thresholds_eev).astype(np.float32)
        n_events = energy_eev.shape[-1]
        n_kept = np.unique(np.clip(np.round(np.multiply(self.shares, n_events)), 2, n_events))
        return np.sort(energy_eev)[..., n_events - n_kept[::-1].astype(int)]

    def _grid(self, energy_eev: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the thresholds that each event reaches, their counts, and the radii."""
        thresholds = self._thresholds(energy_eev)
        for_each = np.broadcast_to(thresholds, (len(energy_eev), thresholds.shape[-1]))
        return *counting.levels_of(energy_eev, for_each.copy()), np.radians(self.radii_deg)

    def _cut(self, energy_eev: np.ndarray, row: np.ndarray) -> tuple[float, float]:
        """Return the threshold and the radius of a kernel's row."""
        threshold = float(f"{self._thresholds(energy_eev)[int(row[counting.LEVEL])]:.7g}")
        return threshold, self.radii_deg[int(row[counting.RADIUS])]


def span(values: Sequence[float], what: str, unit: str) -> list[str]:
    """Put a scanned setting into words. One with a single value is not scanned."""
    n_values = len(set(values))
    return [f"{n_values} {what} from {min(values):g} to {max(values):g}{unit}"] * (n_values > 1)

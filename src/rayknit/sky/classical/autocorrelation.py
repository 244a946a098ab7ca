"""The two-point autocorrelation scan."""

from dataclasses import replace
from typing import Self

import numpy as np

from rayknit.core.settings import validated
from rayknit.sky.classical import counting, scan
from rayknit.sky.physics.caps import pair_moments
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description

_AUGER_RADII_DEG = (*(quarters / 4 for quarters in range(4, 20)), *range(5, 31))  # ApJ 935, 170


@validated
class Autocorrelation(scan.ThresholdScan):
    """Count the pairs of events within an angle and above a threshold, and scan both.

    Parameters
    ----------
    radii_deg
        The largest separations of a pair.
    shares
        The thresholds, as the shares of the events that they keep.
    thresholds_eev
        Thresholds to take in place of those.
    """

    name = "autocorrelation"
    radii_deg: scan.Angles = (1, 1.5, 2, 3, 4, 5.5, 7.5, 10, 13, 17, 23, 30)
    shares: scan.Shares = (1, 0.5, 0.2)

    @property
    def description(self) -> Description:
        """What is counted, and what is scanned."""
        return self._described("It counts the pairs of events within an angle of each other.")

    def scanning(self, thresholds_eev: tuple[float, ...]) -> Self:
        """Return the scan with these thresholds, and with Auger's angles unless it has its own."""
        test, has_own = super().scanning(thresholds_eev), self.radii_deg != type(self).radii_deg
        return test if has_own else replace(test, radii_deg=_AUGER_RADII_DEG)

    def _scan(
        self,
        skies: np.ndarray,
        energy_eev: np.ndarray,
        exposure: Exposure,
        table: np.ndarray = counting.NO_TABLE,
    ) -> np.ndarray:
        exposures = self._exposures(energy_eev, exposure)
        moments = np.array([pair_moments(one, self.radii_deg) for one in exposures])
        return counting.scan_pairs(skies, *self._grid(energy_eev), moments, table)

    def _point(self, sky: np.ndarray, energy_eev: np.ndarray, row: np.ndarray) -> scan.ScanPoint:
        threshold, radius = self._cut(energy_eev, row)
        description = f"pairs within {radius:g}° at or above {threshold:.4g} EeV"
        return scan.ScanPoint.of(row, description, threshold, radius)

"""The scan for an overdensity in a circle."""

from dataclasses import field
from typing import Annotated

import numpy as np
import torch

from rayknit.core import sphere
from rayknit.core.settings import validated, within
from rayknit.errors import InputError
from rayknit.output import digest
from rayknit.sky.classical import counting, scan
from rayknit.sky.classical.stack import Stack
from rayknit.sky.inputs import Catalogue
from rayknit.sky.physics.caps import cap_tables
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, Skies, coordinates_deg

_Centre = tuple[float, Annotated[float, within(-90, 90)]]


@validated
class TopHat(scan.ThresholdScan):
    """Count the events in a circle and above a threshold, and scan centre, radius and threshold.

    Parameters
    ----------
    radii_deg
        The radii of the circles.
    shares
        The thresholds, as the shares of the events that they keep.
    thresholds_eev
        Thresholds to take in place of those.
    centres_deg
        Right ascension and declination of each centre. Without them a circle is drawn around
        every event, which is then left out of its own count.
    """

    name = "top-hat"
    radii_deg: scan.Angles = (1.5, 2, 2.5, 3.2, 4, 5, 6.3, 8, 10, 12.5, 16, 20, 25, 30)
    shares: scan.Shares = (1,)
    centres_deg: tuple[_Centre, ...] = field(default=(), repr=False)

    @property
    def fingerprint(self) -> str:
        """The settings as text, and a hash of the centres."""
        return repr(self) + (digest(self.centres_deg) if self.centres_deg else "")

    @property
    def description(self) -> Description:
        """What is counted, and what is scanned."""
        around, places = "each event", ["the whole sky"]
        if len(self.centres_deg) == 1:
            around, places = "RA {:g}°, Dec {:+g}°".format(*self.centres_deg[0]), []
        elif self.centres_deg:
            around, places = "given centres", [f"{len(self.centres_deg):,} given centres"]
        return self._described(f"It counts the events in a circle around {around}.", *places)

    def aimed_at(self, targets: Catalogue) -> Stack:
        """Return the scan of circles around `targets`: in steps of 1°, unless it has own radii."""
        if self.centres_deg:
            raise InputError("This top-hat scan has centres of its own: give no target.")
        radii = Stack.radii_deg if self.radii_deg == TopHat.radii_deg else self.radii_deg
        return Stack(
            targets=targets, radii_deg=radii, shares=self.shares, thresholds_eev=self.thresholds_eev
        )

    def describe(self, skies: Skies, exposure: Exposure) -> list[scan.ScanPoint]:
        """Return each sky's most significant circle, if the observatory sees any of them."""
        if self.centres_deg:
            across = np.linspace(-1, 1, 50) * self.radii_deg[-1]
            dec = np.radians(np.array(self.centres_deg)[:, 1:] + across)
            if not exposure.density_at(torch.tensor(np.sin(dec))).any():
                raise InputError(f"No circle of the scan reaches into the view of {exposure.name}.")
        return super().describe(skies, exposure)

    def _centres(self) -> np.ndarray:
        angles = torch.tensor(self.centres_deg, dtype=torch.float64).reshape(-1, 2).deg2rad()
        return sphere.unit_vectors(*angles.T).T.float().contiguous().numpy()

    def _scan(
        self,
        skies: np.ndarray,
        energy_eev: np.ndarray,
        exposure: Exposure,
        table: np.ndarray = counting.NO_TABLE,
    ) -> np.ndarray:
        shares = cap_tables(self._exposures(energy_eev, exposure), self.radii_deg)
        given = skies, *self._grid(energy_eev), shares, self._centres(), table
        rows = counting.scan_circles(*given, -1)
        return counting.scan_circles(*given, int(rows[0, counting.CENTRE])) if table.size else rows

    def _point(self, sky: np.ndarray, energy_eev: np.ndarray, row: np.ndarray) -> scan.ScanPoint:
        threshold, radius = self._cut(energy_eev, row)
        centres = self._centres() if self.centres_deg else sky
        ra, dec = coordinates_deg(centres[:, int(row[counting.CENTRE])])[:2].tolist()
        which, centre = ("", "") if self.centres_deg else ("other ", "the event at ")
        description = (
            f"{which}events at or above {threshold:.4g} EeV within {radius:g}° of {centre}"
            f"RA {ra:.1f}°, Dec {dec:+.1f}°"
        )
        return scan.ScanPoint.of(row, description, threshold, radius, ra, dec)

"""The scan for an overdensity around given objects."""

import math
from dataclasses import field
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial import KDTree

from rayknit.core import sphere
from rayknit.core.settings import validated
from rayknit.errors import InputError
from rayknit.sky.classical import counting, scan
from rayknit.sky.inputs import Catalogue
from rayknit.sky.inputs.targets import in_words, positions_digest
from rayknit.sky.physics.caps import FLOOR
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, coordinates_deg

_N_POINTS, _POINTS_PER_RING = 200_000, (16, 2000)  # They give a share to about 0.1%.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_FULLEST = 0.9  # Circles that hold more of the events have no outside to be compared with.


@validated(kw_only=True)
class Stack(scan.ThresholdScan):
    """Count the events within a radius of any target, and scan the radius and the threshold.

    An event counts once, however many circles it is in, so the count is binomial.
    """

    name = "top-hat"
    sorts = False
    targets: Catalogue = field(repr=False)
    radii_deg: scan.Angles = tuple(range(1, 31))
    shares: scan.Shares = (1,)

    @property
    def fingerprint(self) -> str:
        """The settings as text, and a hash of the targets' positions."""
        return repr(self) + positions_digest(self.targets)

    @property
    def description(self) -> Description:
        """What is counted, and what is scanned."""
        return self._described(f"It counts the events within an angle of {self._where}.")

    @property
    def _where(self) -> str:
        return "any of " * (len(self.targets.names) > 1) + in_words(self.targets)

    def _scan(
        self,
        skies: np.ndarray,
        energy_eev: np.ndarray,
        exposure: Exposure,
        table: np.ndarray = counting.NO_TABLE,
    ) -> np.ndarray:
        exposures = self._exposures(energy_eev, exposure)
        shares = _covered_shares(self.targets, self.radii_deg, exposures)
        n_radii = np.count_nonzero(shares.max(axis=0) < _FULLEST)
        if not n_radii:
            raise InputError(
                f"Circles of {self.radii_deg[0]:g}° around {in_words(self.targets)} hold nearly "
                "all events. Give smaller --radii, or fewer targets."
            )
        levels, n_above, radii = self._grid(energy_eev)
        centres = np.ascontiguousarray(self.targets.directions.T, np.float32)
        return counting.scan_stack(skies, levels, n_above, radii[:n_radii], shares, centres, table)

    def _point(self, sky: np.ndarray, energy_eev: np.ndarray, row: np.ndarray) -> scan.ScanPoint:
        threshold, radius = self._cut(energy_eev, row)
        description = f"events at or above {threshold:.4g} EeV within {radius:g}° of {self._where}"
        is_one = len(self.targets.names) == 1
        centre = coordinates_deg(self.targets.directions[0])[:2].tolist() if is_one else []
        return scan.ScanPoint.of(row, description, threshold, radius, *centre)


@lru_cache(maxsize=8)
def _covered_shares(
    targets: Catalogue, radii_deg: tuple[float, ...], exposures: tuple[Exposure, ...]
) -> np.ndarray:
    """Return the share of the events within each radius of any target, ``(n_exposures, n_radii)``.

    Each target's rings are filled with a spiral of points, which count if it is their nearest.
    """
    centres = torch.tensor(targets.directions)[:, None, None]
    n_points = int(np.clip(_N_POINTS // len(centres) // len(radii_deg), *_POINTS_PER_RING))
    cosines = torch.tensor(np.cos(np.radians([0, *radii_deg])))[:, None]
    angle = torch.lerp(
        cosines[:-1], cosines[1:], (torch.arange(n_points).double() + 0.5) / n_points
    )
    turn = _GOLDEN_ANGLE * torch.arange(angle.numel()).double().view_as(angle)
    points = sphere.move(centres, sphere.move(*sphere.tangent_basis(centres), turn), angle.acos())
    nearest = KDTree(targets.directions).query(points.numpy())[1]
    is_own = torch.from_numpy(nearest == np.arange(len(centres))[:, None, None])
    ring, points = is_own.nonzero()[:, 1].numpy(), points[is_own]
    areas = -math.tau * cosines[:, 0].diff().numpy() / n_points

    def within(weights: np.ndarray | None) -> np.ndarray:
        return np.cumsum(areas * np.bincount(ring, weights, len(radii_deg)))

    shares = [within(exposure.density(points).numpy()) for exposure in exposures]
    return np.maximum(shares, FLOOR * within(None) / (4 * math.pi))

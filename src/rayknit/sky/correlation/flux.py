"""The flux that a catalogue sends to each arrival direction, at each energy.

The objects are first blurred, outside the Galaxy, by each of 16 angles. By Liouville's theorem the
flux from an arrival direction is then that map's value where the direction leads back to, at the
blur that the ray gathers on its way. So the work for a field does not grow with the catalogue.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from astropy_healpix import xyz_to_healpix
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.simd import LANES
from rayknit.sky.correlation import grid
from rayknit.sky.correlation.assumptions import NO_FIELD
from rayknit.sky.physics.composition import shares_of
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.simulate.tracked import Mixture

ANGLES_DEG = np.geomspace(2.5, 45, LANES)
_RESOLUTION_DEG = 1.0
# Beyond the brightest objects, those in a HEALPix pixel of 3.7° count as one, at their centroid.
_N_KEPT_APART, _MERGING_NSIDE = 500, 16
_VALUES_AT_ONCE = 2**18  # What the processor's cache holds.


class Way(NamedTuple):
    """One way for the events to come from the objects.

    Attributes
    ----------
    field
        The Galactic field, or "none".
    strength, turbulence
        Factors on its regular part and on its turbulent blur.
    smearing_deg
        A further blur per axis at 10 EV, which scales as 1 / R.
    angle_deg
        One that is the same at every energy.
    """

    field: str
    strength: float = 1.0
    turbulence: float = 1.0
    smearing_deg: float = 0.0
    angle_deg: float = _RESOLUTION_DEG


class Groups(NamedTuple):
    """Objects as at most a few thousand `centres`, and the group `of_object` of each."""

    centres: Tensor
    of_object: Tensor

    @classmethod
    def of(cls, directions: np.ndarray, shares: np.ndarray) -> "Groups":
        """Keep the objects with the highest `shares` apart, and merge the others."""
        pixels = xyz_to_healpix(*directions.T, _MERGING_NSIDE)
        brightest = np.argsort(-shares, kind="stable")[:_N_KEPT_APART]
        pixels[brightest] = -1 - np.arange(len(brightest))
        index = torch.tensor(pixels).unique(return_inverse=True)[1]
        moments = cls(torch.empty(0), index).sums(directions * (shares[:, None] + 1e-9))
        return cls(sphere.normalised(moments), index)

    def sums(self, values: np.ndarray) -> Tensor:
        """Add the objects' `values` ``(n_objects, n)`` up in each group."""
        total = torch.zeros(int(self.of_object.max()) + 1, values.shape[1], dtype=torch.float64)
        total.index_add_(0, self.of_object, torch.tensor(values))
        return total.where(total.abs() > 1e-15, 0).float()  # Subnormal products are slow.


def in_parts(n_rows: int, width: int) -> list[slice]:
    """Cut rows of `width` values into parts that the cache holds."""
    size = max(_VALUES_AT_ONCE // width, 16)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def blurred(centres: Tensor, shares: Tensor) -> Tensor:
    """Return objects as Fisher distributions of `ANGLES_DEG`, ``(n_layers, N_POINTS, LANES)``.

    `shares` ``(n_objects, n_layers)`` add up to 1, and so each map's mean is 1.
    """
    sigma, points = torch.tensor(np.radians(ANGLES_DEG)).float(), grid.points()[:, None]
    maps = torch.empty(shares.shape[1], len(points), LANES)
    for part in in_parts(len(points), LANES * len(centres)):
        maps[:, part] = (paths.fisher_ratio(points[part], sigma, centres) @ shares).permute(2, 0, 1)
    return maps


def images(
    arrivals: paths.Arrivals, energy_eev: Tensor, ways: Sequence[Way], nuclei: Mixture
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each charge's share, where it comes from ``(n, 3)``, and its blur ``(n, n_ways)``.

    `energy_eev` is ``(n,)`` or ``(1,)``, and the shares have that shape and one more axis. The
    `ways` differ only in their blur, which is in radians.
    """
    field, strength = ways[0][:2]
    factor, smearing, angle = torch.tensor([way[2:] for way in ways]).T
    shares = paths.heavy_shares(energy_eev) if nuclei == "heavy" else shares_of(nuclei)
    for charge, share in shares.items():
        rigidity_ev = energy_eev / charge
        sources, turbulent = arrivals.directions, torch.zeros(len(arrivals.directions))
        if field != NO_FIELD:
            sources, turbulent = arrivals.lead_back(field, rigidity_ev / strength)
        scaled = (turbulent[:, None] * factor) ** 2 + (10 * smearing.deg2rad()) ** 2
        sigma = (scaled / rigidity_ev[:, None] ** 2 + angle.deg2rad() ** 2).sqrt()
        narrowest, widest = np.radians(ANGLES_DEG[[0, -1]])
        yield torch.as_tensor(share).reshape(-1, 1), sources, sigma.clamp(narrowest, widest)


def at_blur(by_angle: Tensor, sigma: Tensor) -> Tensor:
    """Interpolate values at `ANGLES_DEG` ``(n, LANES)`` to the blurs ``(n, n_ways)``."""
    place = (sigma.rad2deg() / ANGLES_DEG[0]).log() / math.log(ANGLES_DEG[1] / ANGLES_DEG[0])
    lower = place.long().clamp(0, LANES - 2)
    return by_angle.gather(1, lower).lerp(by_angle.gather(1, lower + 1), place - lower)

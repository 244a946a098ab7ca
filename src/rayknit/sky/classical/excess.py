"""Maps of the events in circles, against what isotropy puts there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from rayknit.core.counting import li_ma
from rayknit.errors import InputError
from rayknit.sky.physics.caps import N_DECLINATIONS, cap_shares
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import coordinates_deg, vectors_at

# The circles' centres, in degrees. They are those of a plain FITS image of the whole sky.
RA_DEG, DEC_DEG = np.arange(360) + 0.5, np.arange(180) - 89.5
# A centre with less than this share of the largest exposure is outside the field of view.
LEAST_EXPOSURE = 1e-3


def _shares(exposure: Exposure, dec_deg: np.ndarray, radii_deg: tuple[float, ...]) -> np.ndarray:
    """Return the share of isotropic events in circles, ``(*dec_deg.shape, n_radii)``."""
    nodes = np.linspace(-90, 90, N_DECLINATIONS)
    columns = cap_shares(exposure, radii_deg).T
    return np.stack([np.interp(dec_deg, nodes, column) for column in columns], axis=-1)


def _significance(counts: np.ndarray, n_events: np.ndarray | int, share: np.ndarray) -> np.ndarray:
    """Take the rest of the sky as the off region."""
    share = share.clip(max=1 - 1e-9)
    return li_ma(counts, n_events - counts, share / (1 - share))


def _count(ra_deg: np.ndarray, dec_deg: np.ndarray, radius_deg: float) -> np.ndarray:
    """Count the events around every centre. On each parallel an event reaches one arc of them."""
    order = np.argsort(dec_deg)
    column, dec_deg = ra_deg[order] - RA_DEG[0], dec_deg[order]
    secant, tangent = 1 / np.cos(np.radians(dec_deg)), np.tan(np.radians(dec_deg))
    width, counts = len(RA_DEG), np.empty((len(DEC_DEG), len(RA_DEG)), int)
    for row, dec in enumerate(DEC_DEG):
        near = slice(*np.searchsorted(dec_deg, [dec - radius_deg, dec + radius_deg]))
        cos_radius, cos_dec, sin_dec = np.cos(np.radians([radius_deg, dec, 90 - dec]))
        cosine = cos_radius / cos_dec * secant[near] - sin_dec / cos_dec * tangent[near]
        half = np.degrees(np.arccos(cosine.clip(-1, 1)))
        # Three turns hold every arc, however it wraps.
        first = np.ceil(column[near] - half).astype(int) + width
        last = np.ceil(column[near] + half).astype(int) + width
        steps = np.bincount(first, minlength=3 * width) - np.bincount(last, minlength=3 * width)
        counts[row] = steps.cumsum().reshape(3, width).sum(axis=0)
    return counts


@dataclass(frozen=True, eq=False)
class ExcessMap:
    """Circles around the points of a grid of 1° in RA and Dec. Maps are ``(180, 360)``.

    Every significance here is local: it does not allow for the many circles.

    Attributes
    ----------
    directions, energy_eev
        The events: ICRS unit vectors ``(n_events, 3)``, and their energies.
    """

    directions: np.ndarray
    energy_eev: np.ndarray
    exposure: Exposure
    radius_deg: float = 25.0

    def __post_init__(self) -> None:
        if not 1 <= self.radius_deg <= 90:
            raise InputError(f"A map's circles need a radius of 1 to 90°, not {self.radius_deg}.")

    @cached_property
    def counts(self) -> np.ndarray:
        """The events in each circle."""
        ra_deg, dec_deg = coordinates_deg(self.directions)[:2]
        return _count(ra_deg, dec_deg, self.radius_deg)

    @cached_property
    def expected(self) -> np.ndarray:
        """What isotropy puts into each circle; NaN where its centre is out of view."""
        density = self.exposure.density_at(torch.tensor(np.sin(np.radians(DEC_DEG)))).numpy()
        share = _shares(self.exposure, DEC_DEG, (self.radius_deg,))
        share[density < LEAST_EXPOSURE * self.exposure.max_density] = np.nan
        return len(self.directions) * share.repeat(len(RA_DEG), axis=1)

    @property
    def relative_flux(self) -> np.ndarray:
        """The flux in each circle, over the mean flux."""
        return self.counts / self.expected

    @cached_property
    def significance(self) -> np.ndarray:
        """The significance of Li and Ma, in sigma."""
        n_events = len(self.directions)
        return _significance(self.counts, n_events, self.expected / n_events)

    @cached_property
    def centres(self) -> np.ndarray:
        """ICRS unit vectors, ``(180, 360, 3)``."""
        return vectors_at(*np.meshgrid(RA_DEG, DEC_DEG))

    @property
    def peak(self) -> tuple[int, int]:
        """The row and the column of the most significant circle."""
        return divmod(int(np.nan_to_num(self.significance, nan=-np.inf).argmax()), len(RA_DEG))

    @staticmethod
    def cells(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of the centres that are nearest to ICRS vectors."""
        ra, dec = coordinates_deg(directions)[:2]
        return (dec + 90).astype(int).clip(0, len(DEC_DEG) - 1), ra.astype(int) % len(RA_DEG)

    def scan(
        self, centre: np.ndarray, thresholds_eev: np.ndarray, radii_deg: np.ndarray
    ) -> np.ndarray:
        """Return the significance around an ICRS vector, ``(n_thresholds, n_radii)``.

        Both axes must rise.
        """
        angles = np.degrees(np.arccos((self.directions @ centre).clip(-1, 1)))
        edges = np.r_[thresholds_eev, np.inf], np.r_[-1, radii_deg, 181]
        cells = np.histogram2d(self.energy_eev, angles, edges)[0]
        inside = cells[::-1].cumsum(axis=0)[::-1].cumsum(axis=1)
        dec = np.degrees(np.arcsin(centre[2]))
        share = _shares(self.exposure, dec, tuple(radii_deg.tolist()))
        return _significance(inside[:, :-1], inside[:, -1:], share)

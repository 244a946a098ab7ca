"""The dipole and the quadrupole of a flux that is seen through an exposure.

The flux is proportional to 1 + d.n + n.Q.n / 2, with Q symmetric and traceless. The fit makes the
means of the eight harmonics over the events equal to those that this flux gives through the
exposure, so it undoes the mixing of multipoles by a partial sky. For a weak anisotropy it is as
precise as the maximum of the likelihood, and it needs one pass over the events.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from scipy.optimize import root

from rayknit.errors import InputError
from rayknit.sky.physics.exposure import SIN_DEC, Exposure

COMPONENTS = ("d_x", "d_y", "d_z", "Q_zz", "Q_xx - Q_yy", "Q_xy", "Q_xz", "Q_yz")
"""The coefficients of `harmonics`, in ICRS."""
N_DIPOLE, N_QUADRUPOLE = 3, len(COMPONENTS)

# On this grid a harmonic's mean is off by under 2% of its error for a million events.
_N_RINGS, _N_HOURS = 256, 24
_BLOCK = 8192  # rows, which stay in the processor's cache


def harmonics(directions: np.ndarray) -> np.ndarray:
    """Return the functions that `COMPONENTS` multiply, ``(n, 8)``, at unit vectors ``(n, 3)``."""
    x, y, z = directions.T
    return np.array([x, y, z, (3 * z * z - 1) / 4, (x * x - y * y) / 4, x * y, x * z, y * z]).T


@cache
def grid() -> np.ndarray:
    """Return unit vectors ``(n, 3)`` of equal solid angle, ring by ring, to integrate over."""
    z = np.repeat((np.arange(_N_RINGS) + 0.5) * 2 / _N_RINGS - 1, _N_HOURS)
    ra = np.tile((np.arange(_N_HOURS) + 0.5) * math.tau / _N_HOURS, _N_RINGS)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(ra), np.sqrt(1 - z * z) * np.sin(ra), z])


@lru_cache(32)
def grid_shares(exposure: Exposure) -> np.ndarray:
    """Return the share of isotropic events at each point of `grid`."""
    density = exposure.density_at(torch.from_numpy((SIN_DEC[1:] + SIN_DEC[:-1]) / 2)).numpy()
    shares = np.repeat(density.astype(float).reshape(_N_RINGS, -1).sum(axis=1), _N_HOURS)
    return shares / shares.sum()


def moments(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance of `values` ``(n, k)``, under shares that add up to 1."""
    mean, covariance = shares @ values, np.zeros((values.shape[1],) * 2)
    for start in range(0, len(values), _BLOCK):
        centred = values[start : start + _BLOCK] - mean
        covariance += (centred.T * shares[start : start + _BLOCK]) @ centred
    return mean, covariance


@dataclass(frozen=True, eq=False)
class Sample:
    """What a fit needs of events that share an exposure.

    Attributes
    ----------
    n_events
        Their number or, if they are weighted, that of as precise a list without weights.
    mean, covariance
        Those of the events' `harmonics`, or of other functions of direction.
    """

    exposure: Exposure
    n_events: float
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, exposure: Exposure, weights: np.ndarray | None = None
    ) -> "Sample":
        """Sum up the `values` ``(n_events, k)`` of the functions."""
        weights = np.ones(len(values)) if weights is None else weights
        shares = weights / weights.sum()
        return cls(exposure, 1 / (shares @ shares), *moments(values, shares))


@dataclass(frozen=True, eq=False)
class Fit:
    """The first few `COMPONENTS`, with their covariance.

    Attributes
    ----------
    scale_error
        The relative error of the whole sky's mean flux, which every component is a share of. It
        is 0 for a full sky. The larger it is, the less the errors are those of a Gaussian.
    """

    values: np.ndarray
    covariance: np.ndarray
    scale_error: float

    @property
    def errors(self) -> np.ndarray:
        """The standard error of each component."""
        return np.sqrt(self.covariance.diagonal())


def fit(samples: Sequence[Sample], n_components: int) -> Fit | None:
    """Fit `N_DIPOLE` or `N_QUADRUPOLE` components. Each sample has a normalisation of its own.

    Returns None if no flux with a positive mean gives the events' means.
    """
    kept = slice(n_components)
    basis, counts = harmonics(grid())[:, kept], np.array([one.n_events for one in samples])
    isotropic = [moments(basis, grid_shares(one.exposure)) for one in samples]
    means, covariances = map(np.array, zip(*isotropic, strict=True))
    excess = counts @ (np.array([one.mean[kept] for one in samples]) - means)

    def mismatch(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected excess less the measured one, and its derivatives."""
        norms = 1 + means @ values
        pulls = covariances @ values * (counts / norms)[:, None]
        slopes = np.tensordot(counts / norms, covariances, 1) - pulls.T @ (means / norms[:, None])
        return pulls.sum(axis=0) - excess, slopes

    # For one sample the equations are linear in the components over the normalisation.
    inverse = np.linalg.pinv(np.tensordot(counts, covariances, 1), hermitian=True)
    centre, linear = counts @ means / counts.sum(), inverse @ excess
    values = root(mismatch, linear / max(1 - centre @ linear, 1e-6), jac=True).x
    left, slopes = mismatch(values)
    if (means @ values <= -1).any() or not left @ inverse @ left < 1e-6:
        return None
    scatter = np.sum([one.n_events * one.covariance[kept, kept] for one in samples], axis=0)
    response = np.linalg.pinv(slopes)
    return Fit(values, response @ scatter @ response.T, math.sqrt(centre @ inverse @ centre))


def fit_dipole(lists: Sequence[tuple[np.ndarray, Exposure]]) -> np.ndarray:
    """Return the ICRS vector d of lists of unit vectors ``(n, 3)``, each with its exposure.

    It can be longer than 1, which no flux is.
    """
    samples = [Sample.of(directions.astype(float), exposure) for directions, exposure in lists]
    if (found := fit(samples, N_DIPOLE)) is None:
        raise InputError("The events lie too far to one side for any dipole to describe them.")
    return found.values

"""Null skies with a dipole that is not known beforehand.

Skies that were simply drawn from a list's fitted dipole would scatter about it, and the list does
not, so p-values would come out too large. The events' mean direction holds what a list says of its
dipole (to first order in the amplitude it is sufficient). So each null sky is drawn from a dipole
of its own: the one that gives it the list's mean direction (Lindqvist and Taraldsen 2005,
Biometrika 92, 451). The true dipole then drops out. A sky is still a function of uniform numbers,
as splitting needs.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.integrate import cumulative_trapezoid
from torch import Tensor

from rayknit.core import sphere
from rayknit.sky.physics.dipole import by_newton, right_ascension_at
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.multipoles import grid, grid_shares, moments
from rayknit.sky.physics.quantiles import Interpolant
from rayknit.sky.simulate.null import Isotropic

# Each correction shrinks a sky's miss by about the square root of its number of events.
_N_CORRECTIONS = 2
# The flux must stay above zero: in the fit, with room for the null skies' own dipoles.
LARGEST_FITTED, _LARGEST_DRAWN = 0.8, 0.98


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedDipole(Isotropic):
    """Skies with a given mean direction. `exposure` carries the dipole that gives it on average."""

    mean_direction: Tensor

    def _directions(self, state: Tensor) -> Tensor:
        assert self.exposure.dipole is not None
        correction = state.new_tensor(_correction(self.exposure))
        vector = state.new_tensor(self.exposure.dipole.vector).expand(state.shape[1], 1, 3)
        directions = super()._directions(state)
        for _ in range(_N_CORRECTIONS):
            miss = self.mean_direction.to(state) - directions.mean(dim=1, keepdim=True)
            vector = vector + miss @ correction.T
            vector = vector / (vector.norm(dim=-1, keepdim=True) / _LARGEST_DRAWN).clamp(min=1)
            sin_dec = self._by_observatory(_sin_dec_at, state[1], vector[..., 2])
            directions = sphere.on_parallels(sin_dec, right_ascension_at(state[0], sin_dec, vector))
        return directions


@lru_cache(maxsize=32)
def _correction(exposure: Exposure) -> np.ndarray:
    """Return the matrix that turns a small change of the mean direction into one of the dipole."""
    assert exposure.dipole is not None
    vector, slope = exposure.dipole.vector, np.zeros((3, 3))
    for part, share in zip(exposure.without_dipole.parts, exposure.shares, strict=True):
        mean, covariance = moments(grid(), grid_shares(part))
        norm = 1 + mean @ vector
        slope += share * (covariance - np.outer(covariance @ vector, mean) / norm) / norm
    return np.linalg.inv(slope)


@lru_cache(maxsize=32)
def _centred_integral(exposure: Exposure) -> tuple[float, Interpolant]:
    """Return the mean of sin(dec), and the integral of the rest up to each quantile."""
    quantiles = np.linspace(0, 1, 2**14 + 1)
    z = exposure.sin_dec_at(torch.from_numpy(quantiles).float()).double().numpy()
    mean = float(np.trapezoid(z, quantiles))
    return mean, Interpolant(cumulative_trapezoid(z - mean, quantiles, initial=0))


def _sin_dec_at(part: Exposure, quantile: Tensor, polar: Tensor) -> Tensor:
    """Invert the distribution of declinations under each sky's own polar component of a dipole."""
    plain = part.without_dipole
    mean, integral = _centred_integral(plain)
    tilt = polar / (1 + polar * mean)

    def step(at: Tensor) -> Tensor:
        slope = 1 + tilt * (plain.sin_dec_at(at.clamp_(0, 1)) - mean)
        return (at + tilt * integral(at) - quantile) / slope

    return plain.sin_dec_at(by_newton(quantile.clone(), step).clamp_(0, 1))

"""How far an arriving nucleus can have come."""

from functools import lru_cache

import numpy as np
from scipy.integrate import cumulative_trapezoid

from rayknit.sky.origins.particles import CHARGES, Particle
from rayknit.sky.physics import propagation

DISTANCES_MPC = np.r_[0, propagation.DISTANCES_MPC]
# Beyond this the table's end, at 1500 Mpc, would cut the distribution short.
_FARTHEST_MPC = 1000
_GROUP = np.abs(np.log(CHARGES[:, None] / propagation.CHARGES)).argmin(axis=1)


@lru_cache(maxsize=4)
def _flux(index: float) -> np.ndarray:
    """Return what arrives from `DISTANCES_MPC`, ``(n_groups, n_energies, n_distances)``.

    The sources emit all five species in equal shares.
    """
    injected = propagation.NODE_ENERGIES_EEV ** (1 - index)
    flux = propagation.propagate(np.tile(injected, (len(propagation.SPECIES), 1))).T
    # Where no nucleus arrived in the simulation, it can only have come from next door.
    flux[..., 0] = flux[..., 0].clip(min=1e-30)
    return np.concatenate([flux[..., :1], flux], axis=-1)


def distance_density(particle: Particle, index: float) -> np.ndarray | None:
    """Return the probability per Mpc of the source's distance, for uniformly spread sources.

    The number of sources and the fall of their flux cancel, so it is also the attenuation, up to
    a factor. It is None for an energy outside the table.
    """
    edges = propagation.ENERGY_EDGES_EEV
    if not edges[0] <= particle.energy_eev < edges[-1]:
        return None
    energy_eev, chance = particle.energies()
    flux = _flux(index)[:, (np.searchsorted(edges, energy_eev) - 1).clip(0, len(edges) - 2)]
    densities = flux / np.trapezoid(flux, DISTANCES_MPC)[..., None]
    shares = np.bincount(_GROUP, particle.shares)
    return np.einsum("g,e,ged->d", shares, chance, densities)


def distance_within(density: np.ndarray | None, confidence: float) -> float | None:
    """Return a quantile of a `distance_density` in Mpc, or None if the table does not hold it."""
    if density is None:
        return None
    below = cumulative_trapezoid(density, DISTANCES_MPC, initial=0)
    distance = float(np.interp(confidence, below, DISTANCES_MPC))
    return distance if distance < _FARTHEST_MPC else None

"""The sources: what they emit, and what of it reaches the Galaxy."""

import math
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr

from rayknit.core.settings import validated, within
from rayknit.errors import InputError
from rayknit.sky.physics import propagation
from rayknit.sky.physics.composition import Composition
from rayknit.sky.physics.propagation import CHARGES, DISTANCES_MPC, NODE_ENERGIES_EEV, SPECIES

# Where the simulation ran out of nuclei, an event that was measured all the same must still come
# from somewhere. This share of the nearest flux, falling steeply, gives it to the nearest sources.
_FLOOR, _FLOOR_POWER = 1e-6, 4
_N_LUMINOSITIES = 15  # Nodes of the Gauss-Hermite quadrature.


@validated
class Universe:
    """Sources that emit alike.

    The defaults are the paper's: a solution of Auger's combined fit (JCAP 04 (2017) 038).

    Attributes
    ----------
    spectral_index
        Gamma in dN/dE ~ E^-gamma.
    log10_cutoff_v
        The rigidity above which the spectrum falls as exp(1 - R / R_cut), as log10(R_cut / V).
    composition
        The injected shares of hydrogen, helium, nitrogen, silicon and iron, at equal energy
        below their cut-offs.
    smearing_deg
        The blur by extragalactic fields, per axis, at 10 EV. It scales as 1 / R.
    luminosity_spread_dex
        The standard deviation of log10 of the luminosity.
    energy_scale
        The true energy of a cosmic ray over its measured one.
    n_sources
        This many of the brightest sources are placed one by one. The others are a continuum.
    """

    spectral_index: Annotated[float, within(-3, 4)] = 0.87
    log10_cutoff_v: Annotated[float, within(18, 21)] = 18.62
    composition: Composition = Composition()
    smearing_deg: Annotated[float, within(0, 180)] = 0.0
    luminosity_spread_dex: Annotated[float, within(0, 1.5)] = 0.0
    energy_scale: Annotated[float, within(0.5, 2)] = 1.0
    n_sources: Annotated[int, within(1, 10_000)] = 200

    def __post_init__(self) -> None:
        if self.composition.c or self.composition.o:
            raise InputError("The propagation table has no carbon or oxygen. Count them as n.")


class Arrivals(NamedTuple):
    """Arrival spectra at `DISTANCES_MPC`, by bin of true energy and by charge group."""

    source: NDArray[np.float64]
    """(n_distances, n_energies, n_groups): from one source, without the factor 1 / d^2."""
    continuum: NDArray[np.float64]
    """The same, integrated over all sources that look fainter than a typical one at d.

    Times 4 pi rho, this compares with ``luminosity * source / d^2``.
    """


@lru_cache(maxsize=16)
def arrivals(universe: Universe) -> Arrivals:
    """Return what reaches the Galaxy. Luminosities are in units of their median."""
    shares = np.array([getattr(universe.composition, name) for name in SPECIES])
    rigidity = NODE_ENERGIES_EEV / CHARGES[:, None] / 10 ** (universe.log10_cutoff_v - 18)
    cutoff = np.exp(np.minimum(1 - rigidity, 0))
    injected = shares[:, None] * NODE_ENERGIES_EEV ** (1 - universe.spectral_index) * cutoff
    source = propagation.propagate(injected)
    source += _FLOOR * source[0] / DISTANCES_MPC[:, None, None] ** _FLOOR_POWER
    beyond = -cumulative_trapezoid(source[::-1], DISTANCES_MPC[::-1], axis=0, initial=0)[::-1]

    # A source of luminosity L is in the continuum from d sqrt(L) on. Weighted by L, ln L is normal
    # with mean sigma^2, and the weights add up to exp(sigma^2 / 2).
    sigma = universe.luminosity_spread_dex * math.log(10)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_N_LUMINOSITIES)
    starts = DISTANCES_MPC * np.exp((sigma**2 + sigma * nodes[:, None]) / 2)
    from_starts = make_interp_spline(DISTANCES_MPC, beyond, 1)(starts.clip(*DISTANCES_MPC[[0, -1]]))
    return Arrivals(source, math.exp(sigma**2 / 2) * np.average(from_starts, 0, weights))


def continuum_weights(universe: Universe) -> NDArray[np.float64]:
    """Return each distance's part in `Arrivals.continuum`, ``(n_distances, n_distances)``.

    A row times `Arrivals.source` gives the continuum that starts at the row's distance.
    """
    sigma = max(universe.luminosity_spread_dex * math.log(10), 1e-9)
    # As in `arrivals`: the share of the luminosity in sources that look faint enough.
    faint = ndtr(2 * np.log(DISTANCES_MPC / DISTANCES_MPC[:, None]) / sigma - sigma)
    return math.exp(sigma**2 / 2) * faint * np.gradient(DISTANCES_MPC)

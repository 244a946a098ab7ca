"""What isotropy puts into a circle on the sky, under an exposure that depends on declination.

A circle's content is a convolution, which is a product in Legendre polynomials.
"""

from functools import cache, lru_cache

import numpy as np
import torch
from numpy.polynomial.legendre import legvander
from scipy.special import ive, roots_legendre

from rayknit.sky.physics.exposure import Exposure

_DEGREE = 600
_N_NODES = 1500
N_DECLINATIONS = 721
# A rounded position may lie just outside the field of view. No circle is taken to expect less
# than this share of the all-sky mean.
FLOOR = 0.01
# The integrals of (1 - z²) P_l'(z)².
_NORMS = np.array([2 * n * (n + 1) / (2 * n + 1) for n in range(_DEGREE + 1)])


@lru_cache(maxsize=32)
def cap_shares(exposure: Exposure, radii_deg: tuple[float, ...]) -> np.ndarray:
    """Return the share of isotropic events in each circle, ``(N_DECLINATIONS, n_radii)``.

    The centres are evenly spaced in declination, from pole to pole.
    """
    return _convolved(exposure, _window(radii_deg))


@lru_cache(maxsize=8)
def cap_tables(exposures: tuple[Exposure, ...], radii_deg: tuple[float, ...]) -> np.ndarray:
    """Return circles' shares with a dipole too, ``(n_exposures, N_DECLINATIONS, 3, n_radii)``.

    The three are `cap_shares`, and what it gains per unit of the centre's x and of its y.
    """
    tables = np.zeros((len(exposures), N_DECLINATIONS, 3, len(radii_deg)))
    for table, exposure in zip(tables, exposures, strict=True):
        table[:, 0] = cap_shares(exposure, radii_deg)
        if exposure.dipole is not None:
            weights = _across(exposure)[:, None] * _window(radii_deg)
            gain = _slopes(_at_declinations()) @ weights
            table[:, 1:] = exposure.dipole.vector[:2, None] * gain[:, None]
    return tables


@lru_cache(maxsize=32)
def blurred_density(exposure: Exposure, sigmas: tuple[float, ...]) -> np.ndarray:
    """Return the exposure's density, averaged over Fisher distributions of these widths.

    The widths are in radians, and the shape is ``(N_DECLINATIONS, n_sigmas)``.
    """
    bessel = ive(np.arange(_DEGREE + 1)[:, None] + 0.5, 1 / np.square(sigmas))
    return _convolved(exposure, bessel / bessel[0])


@lru_cache(maxsize=256)
def pair_moments(exposure: Exposure, radii_deg: tuple[float, ...]) -> np.ndarray:
    """Return what the cumulants of a pair count are made of, ``(4, n_radii)``.

    With h the indicator that two events are within the radius, the rows are its mean and the
    central moments of two pairs with one event in common, of a triangle, and of three pairs
    among four events. Of a dipole's part across the Earth's axis, only the mean takes account.
    """
    _, weights, polynomials = _quadrature()
    density, window = _density(exposure)[:, None], _window(radii_deg)
    mass = 2 * np.pi * weights * density[:, 0]

    def within(values: np.ndarray) -> np.ndarray:
        return polynomials @ (_expansion(density * values) * window)

    share = within(np.ones_like(density))
    mean = mass @ share
    excess = share - mean
    chain = mass @ excess**2
    # The chance that two neighbours of an event are neighbours too, from the even sky.
    closed = (2 * np.arange(_DEGREE + 1) + 1) @ window**3 / (4 * np.pi * window[0] ** 2)
    triangle = (closed - 3 * mean) * (chain + mean**2) + 2 * mean**3
    among_four = mass @ (excess**3 + 3 * excess * within(excess))
    if exposure.dipole is not None:
        power = _NORMS * _across(exposure) ** 2 @ window
        mean = mean + np.pi * np.square(exposure.dipole.vector[:2]).sum() * power
    return np.array([mean, chain, triangle, among_four])


def _convolved(exposure: Exposure, window: np.ndarray) -> np.ndarray:
    values = _at_declinations() @ (_expansion(_density(exposure)[:, None]) * window)
    return np.maximum(values, FLOOR * window[0] / (4 * np.pi))


def _across(exposure: Exposure) -> np.ndarray:
    """Return the a_l with which a dipole adds (d_x x + d_y y) Σ a_l P_l'(z) to the density."""
    assert exposure.dipole is not None
    nodes, weights, polynomials = _quadrature()
    plain = _density(exposure) / (1 + exposure.dipole.vector[2] * nodes)
    return (weights * plain * (1 - nodes**2)) @ _slopes(polynomials) / np.maximum(_NORMS, 1)


def _slopes(polynomials: np.ndarray) -> np.ndarray:
    """Differentiate the polynomials in the columns: P_(l+1)' = P_(l-1)' + (2l+1) P_l."""
    terms, slopes = polynomials * (2 * np.arange(_DEGREE + 1) + 1), np.zeros_like(polynomials)
    slopes[:, 1::2], slopes[:, 2::2] = terms[:, :-1:2].cumsum(1), terms[:, 1:-1:2].cumsum(1)
    return slopes


@cache
def _at_declinations() -> np.ndarray:
    return legvander(np.sin(np.linspace(-np.pi / 2, np.pi / 2, N_DECLINATIONS)), _DEGREE)


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = roots_legendre(_N_NODES)
    return nodes, weights, legvander(nodes, _DEGREE)


def _density(exposure: Exposure) -> np.ndarray:
    nodes, weights, _ = _quadrature()
    density = exposure.density_at(torch.from_numpy(nodes)).numpy()
    return density / (2 * np.pi * weights @ density)


def _expansion(values: np.ndarray) -> np.ndarray:
    """Return the Legendre coefficients of functions given at the nodes, one in each column."""
    _, weights, polynomials = _quadrature()
    return (np.arange(_DEGREE + 1) + 0.5)[:, None] * (polynomials.T @ (weights[:, None] * values))


def _window(radii_deg: tuple[float, ...]) -> np.ndarray:
    """Return the integral of each polynomial over each circle, ``(_DEGREE + 1, n_radii)``."""
    at_edge = legvander(np.cos(np.radians(radii_deg)), _DEGREE + 1).T
    below = np.vstack([at_edge[:1], at_edge[:-2]])
    return 2 * np.pi * (below - at_edge[1:]) / (2 * np.arange(_DEGREE + 1) + 1)[:, None]

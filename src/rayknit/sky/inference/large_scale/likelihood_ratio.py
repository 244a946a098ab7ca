"""P-values of the means of a few functions over the events, at any depth and without simulation.

The null is tilted by exp(t.Y) until it gives the measured means of Y. The likelihood ratio of that
tilt follows chi², with a relative error of order 1 / N far into the tail (Robinson, Ronchetti and
Young 2003, Ann. Statist. 31, 1154), and Bartlett's factor removes most of that error. The plain
square of the means follows chi² only near the centre, since a partial sky makes them skewed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaln, hyperu, ndtri_exp

from rayknit.sky.physics.multipoles import Sample, moments

SMALLEST_P_VALUE = 1e-300
_MOST_STEPS, _MOST_HALVINGS, _CONVERGED = 30, 30, 1e-7


@dataclass(frozen=True)
class ChiSquare:
    """A test whose `statistic` follows chi² with `degrees_of_freedom` under its null."""

    statistic: float
    degrees_of_freedom: int

    @property
    def _log_p(self) -> float:
        half, x = self.degrees_of_freedom / 2, self.statistic / 2
        if (p := gammaincc(half, x)) > SMALLEST_P_VALUE:
            return math.log(p)
        return math.log(hyperu(1 - half, 1 - half, x)) - x - gammaln(half)

    @property
    def is_bound(self) -> bool:
        """Whether the p-value is too small for a number to hold."""
        return bool(self._log_p < math.log(SMALLEST_P_VALUE))

    @property
    def p_value(self) -> float:
        """The chance of as high a statistic or, if `is_bound`, an upper bound on it."""
        return max(math.exp(self._log_p), SMALLEST_P_VALUE)

    @property
    def significance(self) -> float:
        """The one-sided Gaussian significance."""
        return float(-ndtri_exp(min(self._log_p, -1e-16)))

    def as_dict(self) -> dict[str, Any]:
        """Return the keys of ``result.json``."""
        return vars(self) | {
            "p_value": self.p_value,
            "p_value_is_bound": self.is_bound,
            "significance": self.significance,
        }

    def __str__(self) -> str:
        p = f"{self.p_value:.2f}" if self.p_value >= 0.1 else f"{self.p_value:#.2g}"
        sigmas = f" ({self.significance:.1f} sigma)" * (self.significance >= 1)
        return f"{'< ' * self.is_bound}{p.replace('e-0', 'e-')}{sigmas}"


def likelihood_ratio(
    samples: Sequence[Sample], basis: np.ndarray, nulls: Sequence[np.ndarray], n_fitted: int = 0
) -> ChiSquare:
    """Test the samples' means of the first functions that they hold.

    Parameters
    ----------
    basis
        Those functions on a grid, ``(n_points, n_functions)``.
    nulls
        For each sample, the share of its events that the null puts at each point.
    n_fitted
        The nulls were fitted to the means of this many of the first functions.
    """
    counts, n_functions = np.array([one.n_events for one in samples]), basis.shape[1]
    total = counts @ np.array([one.mean[:n_functions] for one in samples])
    shares, freedom = np.array(nulls), n_functions - n_fitted
    shift = _bartlett(basis, shares, counts) - _bartlett(basis[:, :n_fitted], shares, counts)
    return ChiSquare(2 * _best_tilt(basis, shares, counts, total) / (1 + shift / freedom), freedom)


def _best_tilt(
    basis: np.ndarray, shares: np.ndarray, counts: np.ndarray, total: np.ndarray
) -> float:
    """Return the highest log likelihood ratio, by Newton's method; it is concave in the tilt."""

    def at(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        exponents = np.where(shares > 0, basis @ tilt, -np.inf)
        peaks = exponents.max(axis=1)
        tilted = shares * np.exp(exponents - peaks[:, None])
        sums = tilted.sum(axis=1)
        return float(tilt @ total - counts @ (peaks + np.log(sums))), tilted / sums[:, None]

    tilt, best, tilted = np.zeros(len(total)), 0.0, shares
    for _ in range(_MOST_STEPS):
        means, covariances = zip(*(moments(basis, one) for one in tilted), strict=True)
        slope = total - counts @ np.array(means)
        step = np.linalg.lstsq(np.tensordot(counts, covariances, 1), slope)[0]
        if step @ slope < _CONVERGED:
            break
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            if (found := at(tilt + size * step))[0] > best:
                tilt, (best, tilted) = tilt + size * step, found
                break
    return best


def _bartlett(basis: np.ndarray, shares: np.ndarray, counts: np.ndarray) -> float:
    """Return how far the statistic's mean exceeds that of chi², to order 1 / N.

    It is (3 rho_13² + 2 rho_23² - 3 rho_4) / 12, in the invariants of the sum's cumulants
    (McCullagh 1987, Tensor Methods in Statistics, chapter 7).
    """
    if not basis.size:
        return 0.0
    means, covariances = zip(*(moments(basis, one) for one in shares), strict=True)
    whiten = np.linalg.inv(np.linalg.cholesky(np.tensordot(counts, covariances, 1))).T
    third, fourth = np.zeros((basis.shape[1],) * 3), 0.0
    for count, share, mean, covariance in zip(counts, shares, means, covariances, strict=True):
        y, second = (basis - mean) @ whiten, whiten.T @ covariance @ whiten
        third += count * np.array([(y.T * (share * column)) @ y for column in y.T])
        gaussian = np.trace(second) ** 2 + 2 * np.sum(second**2)
        fourth += count * (share @ np.sum(y * y, axis=1) ** 2 - gaussian)
    return float(3 * np.sum(np.trace(third) ** 2) + 2 * np.sum(third**2) - 3 * fourth) / 12

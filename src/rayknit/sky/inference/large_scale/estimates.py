"""The length and the direction of a vector that is measured with Gaussian errors."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

LIMIT_CONFIDENCE = 0.95
_N_DRAWS = 2**12  # They place an interval's ends to about 1% of its width.
_TINY, _MOST_SHRINKING = 1e-12, 30.0


@dataclass(frozen=True)
class Estimate:
    """A number with its standard error."""

    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:.{_digits(self.error)}f} ± {self.error:.{_digits(self.error)}f}"


@dataclass(frozen=True)
class Angle:
    """An angle with its standard error. That is None if the data leave the angle open."""

    value_deg: float
    error_deg: float | None

    @classmethod
    def of(cls, angle: float, length: float, error_across: float) -> "Angle":
        """Return the angle of a vector, with the half-width of the rays that pass within its error.

        That covers at any length (Fieller 1954, JRSS B 16, 175), which error / length does not.
        """
        width = math.degrees(math.asin(error_across / length)) if error_across < length else None
        return cls(math.degrees(angle), width)

    def __str__(self) -> str:
        if self.error_deg is None:
            return f"{self.value_deg:.0f}° (not determined)"
        digits = int(self.error_deg < 10)
        return f"{self.value_deg:.{digits}f}° ± {self.error_deg:.{digits}f}°"


@dataclass(frozen=True)
class Amplitude:
    """The length of a vector.

    Noise lengthens a vector. The limits allow for that, so a `value` that is mostly noise can lie
    above `high`.

    Attributes
    ----------
    value, error
        The measured length, and the standard error along the vector.
    low, high
        The central 68% interval of the true length.
    upper_limit
        One-sided, at 95%.
    is_measured
        Noise alone gives so long a vector in under 5% of the lists. If not, quote the limit.
    """

    value: float
    error: float
    low: float
    high: float
    upper_limit: float
    is_measured: bool

    @classmethod
    def of(cls, vector: np.ndarray, covariance: np.ndarray) -> "Amplitude":
        """Find the limits by Neyman's construction.

        Each true length is tried in the direction that fits best for it. That matters under a
        partial sky, where a long vector can hide along the axis with the largest error.
        """
        variances, axes = np.linalg.eigh(covariance)
        variances = variances.clip(min=_TINY * variances[-1] + _TINY**2)
        noise = _normal_points(len(vector)) * np.sqrt(variances)
        measured, squares = vector @ axes, np.sum(noise**2, axis=1)
        measured[-1] = max(abs(measured[-1]), math.sqrt(_TINY * variances[-1]))
        value, ratios = float(np.linalg.norm(vector)), variances / variances[-1]

        def best_fit(shrinking: float) -> np.ndarray:
            """Return the likeliest vector of its length, by Lagrange's multiplier."""
            return measured / (1 - ratios + math.exp(shrinking) * ratios)

        def truth_at(length: float, share: float) -> float:
            """Return the true length for which this share of the measured ones is shorter."""

            def surplus(shrinking: float) -> float:
                truth = best_fit(shrinking)
                shorter = 2 * noise @ truth + squares < length**2 - truth @ truth
                return np.count_nonzero(shorter) - share * _N_DRAWS

            if surplus(_MOST_SHRINKING) <= 0:
                return 0.0
            shrinking = brentq(surplus, -_MOST_SHRINKING, _MOST_SHRINKING, xtol=1e-5)
            return float(np.linalg.norm(best_fit(shrinking)))

        # A vector that is short by chance must not exclude what the errors could never see.
        at_least_noise = max(value, math.sqrt(np.median(squares)))
        return cls(
            value,
            math.sqrt(measured**2 @ variances / (measured @ measured)),
            truth_at(value, ndtr(1)),
            truth_at(at_least_noise, ndtr(-1)),
            truth_at(at_least_noise, 1 - LIMIT_CONFIDENCE),
            bool(np.mean(squares < value**2) > LIMIT_CONFIDENCE),
        )

    def __str__(self) -> str:
        digits = _digits(self.error)
        if not self.is_measured:
            return f"{self.value:.{digits}f} (below {self.upper_limit:.{digits}f} at 95%)"
        return f"{self.value:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


def longitude(vector: np.ndarray, covariance: np.ndarray) -> Angle:
    """Return the angle of a vector's first two components, from 0 to 360°."""
    lon = math.atan2(vector[1], vector[0]) % math.tau
    east = np.array([-math.sin(lon), math.cos(lon)])
    return Angle.of(lon, math.hypot(*vector[:2]), math.sqrt(east @ covariance[:2, :2] @ east))


def latitude(vector: np.ndarray, covariance: np.ndarray) -> Angle:
    """Return the angle of a vector above the plane of its first two components."""
    lon, lat = math.atan2(vector[1], vector[0]), math.atan2(vector[2], math.hypot(*vector[:2]))
    north = np.array(
        [-math.sin(lat) * math.cos(lon), -math.sin(lat) * math.sin(lon), math.cos(lat)]
    )
    return Angle.of(lat, math.hypot(*vector), math.sqrt(north @ covariance @ north))


@cache
def _normal_points(n_dimensions: int) -> np.ndarray:
    return ndtri(qmc.Sobol(n_dimensions, seed=0).random(_N_DRAWS))


def _digits(error: float) -> int:
    """Return the decimals that give an error two figures."""
    return max(1 - math.floor(math.log10(error)), 0) if error > 0 else 3

"""A flux that goes as 1 + d · n over the sky."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from rayknit.core.settings import NonNegative, validated, within

# Newton's method squares its error, so after a step this small single precision is reached.
_LAST_STEP, _MOST_STEPS = 3e-4, 30


@validated
class Dipole:
    """A flux in proportion to 1 + amplitude × cos(angle from the direction).

    Parameters
    ----------
    amplitude
        0.07 for 7%.
    ra_deg, dec_deg
        The direction of the highest flux, in ICRS.
    """

    amplitude: NonNegative
    ra_deg: float
    dec_deg: Annotated[float, within(-90, 90)]

    @classmethod
    def from_vector(cls, vector: Any) -> "Dipole":
        """Return the dipole with this `vector`."""
        x, y, z = map(float, vector)
        ra, dec = math.atan2(y, x) % math.tau, math.atan2(z, math.hypot(x, y))
        return cls(math.hypot(x, y, z), math.degrees(ra), math.degrees(dec))

    @property
    def vector(self) -> np.ndarray:
        """The direction in ICRS, times the amplitude; ``(3,)``."""
        ra, dec = np.radians([self.ra_deg, self.dec_deg])
        unit = np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)
        return self.amplitude * np.array(unit)

    def __str__(self) -> str:
        return f"{self.amplitude:.1%} towards RA {self.ra_deg:.0f}°, Dec {self.dec_deg:+.0f}°"


def by_newton(x: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
    """Subtract ``step(x)`` from `x`, in place, until that no longer matters."""
    for _ in range(_MOST_STEPS):
        change = step(x)
        x -= change
        if change.abs_().max() < _LAST_STEP:
            break
    return x


def right_ascension_at(quantile: Tensor, sin_dec: Tensor, vector: Tensor) -> Tensor:
    """Turn uniform numbers into the right ascensions that a dipole gives at these declinations.

    `vector` is ``(..., 3)``. The result is smooth in it, and 2 pi `quantile` if it is zero.
    """
    x, y, z = vector.unbind(-1)
    depth = (1 - sin_dec * sin_dec).clamp_(min=0).sqrt_() * x.hypot(y) / (1 + z * sin_dec)
    peak = torch.atan2(y, x)
    even = (math.tau * quantile - peak + math.pi) % math.tau - math.pi
    # This is Kepler's equation. From that start the steps never overshoot.
    return peak + by_newton(
        even / (1 + depth), lambda at: (at + depth * at.sin() - even) / (1 + depth * at.cos())
    )

"""The regions that hold the true direction in 68% of the events."""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np

from rayknit.core.jit import kernel
from rayknit.stereo.events.prediction import COVERAGE
from rayknit.stereo.networks.base import DEGREES_OF_FREEDOM

#: The squared distance, in a Gaussian's errors, of its 68% ellipse.
ELLIPSE = -2 * math.log(1 - COVERAGE)
# A Student-t distribution is stood in for by so many equally likely pairs of opposite points.
_N_RINGS = 55


@cache
def _radius_table() -> tuple[np.ndarray, np.ndarray]:
    ratios, radii = np.linspace(0, 1, 33), np.linspace(0.9, 1.6, 64)
    angles = (np.arange(64) + 0.5) * np.pi / 128
    variances = np.cos(angles) ** 2 + ratios[:, None, None] * np.sin(angles) ** 2
    inside = 1 - np.exp(-(radii[:, None] ** 2) / (2 * variances)).mean(2)
    return ratios, np.array([np.interp(COVERAGE, shares, radii) for shares in inside])


def containment_radius(covariance: np.ndarray) -> np.ndarray:
    """Return the radius of the circle that holds 68% of Gaussians with covariances (n, 2, 2)."""
    xx, xy, _, yy = covariance.reshape(-1, 4).T
    largest = (xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)
    return np.sqrt(largest) * np.interp((xx + yy) / largest - 1, *_radius_table())


def two_sided(found: Mapping[str, np.ndarray], share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 68% radius and covariance about a network's ``source``, with both sides counted.

    The truth lies about ``source`` with the probability `share`, and else about ``other_source``.
    The ellipse is drawn out towards that as far as the doubt goes.
    """
    near, far = found["source_covariance"], found["other_covariance"]
    step, doubt = found["other_source"] - found["source"], (1 - share)[:, None, None]
    shape = (1 - doubt) * near + doubt * (far + step[:, :, None] * step[:, None])
    points = np.concatenate([_points(near), step[:, None] + _points(far)], axis=1)
    x, y = points.transpose(2, 0, 1)
    xx, xy, _, yy = shape.reshape(-1, 4, 1).transpose(1, 0, 2)
    distance2 = (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)
    scale = _quantiles(distance2, share) / ELLIPSE
    return _quantiles(np.hypot(x, y), share), scale[:, None, None] * shape


def _points(covariance: np.ndarray) -> np.ndarray:
    """Return equally likely points, (n, n_points, 2), that turn with the ellipses."""
    outside = (np.arange(_N_RINGS) + 0.5) / _N_RINGS
    radius = np.sqrt(DEGREES_OF_FREEDOM * (outside ** (-2 / DEGREES_OF_FREEDOM) - 1))
    # Steps by the golden ratio spread the points over half a turn.
    half_turn = radius * np.exp(1j * np.pi * np.arange(_N_RINGS) * 0.618034)
    unit = np.concatenate([half_turn, -half_turn])
    xx, xy, _, yy = covariance.reshape(-1, 4, 1).transpose(1, 0, 2)
    half = np.hypot((xx - yy) / 2, xy)
    major, minor = np.sqrt((xx + yy) / 2 + half), np.sqrt(((xx + yy) / 2 - half).clip(0))
    turned = (major * unit.real + 1j * minor * unit.imag) * np.exp(
        0.5j * np.arctan2(2 * xy, xx - yy)
    )
    return np.stack([turned.real, turned.imag], axis=2)


@kernel
def _quantiles(values: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return each row's 68% point. Its first half has the weight `share`, and the rest the rest."""
    found, half = np.full(len(values), np.nan), values.shape[1] // 2
    for row in range(len(values)):
        below = last = 0.0
        for index in np.argsort(values[row]):
            weight = (share[row] if index < half else 1 - share[row]) / half
            if below + weight >= COVERAGE:
                found[row] = last + (values[row, index] - last) * (COVERAGE - below) / weight
                break
            below, last = below + weight, values[row, index]
    return found

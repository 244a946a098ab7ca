"""The integral of a straight track's posterior, by importance sampling around its samples."""

import math

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from rayknit.core import sphere
from rayknit.sky.source_fit import markov

_N_DRAWS, _DEGREES_OF_FREEDOM = 1000, 5
_LEAST_SHARE = 0.05  # of the samples, for one nucleus or the mixture to be integrated
_LEAST_VARIANCE = 1e-10  # keeps the proposal proper where a chain has not moved
_SCALARS = [markov.STRENGTH, markov.WIDTH, markov.COUNT]
_SCALARS += [markov.ANGLE_RESOLUTION, markov.ENERGY_RESOLUTION]
_LOGARITHMS = slice(4, 6)  # of the coordinates: width and count


def log_integral(states: np.ndarray, problem: markov.Problem, rng: np.random.Generator) -> float:
    """Estimate the logarithm of the integral of the posterior that `states` sample.

    The integral's estimate is never too high on average, however poor the samples are.
    """
    parts = [states[states[:, markov.MIXED] == mixed] for mixed in (0, 1)]
    kept = [part for part in parts if len(part) >= _LEAST_SHARE * len(states)]
    return float(logsumexp([_log_integral(part, problem, rng) for part in kept]))


def _log_integral(states: np.ndarray, problem: markov.Problem, rng: np.random.Generator) -> float:
    """Draw from a Student's t, in coordinates in which the prior's measure is flat.

    They are the pivot in an equal-area projection, and the tangent's angle once it has been
    carried to the projection's centre.
    """
    pivots, tangents = states[:, :3], states[:, 3:6]
    centre = sphere.normalised(torch.tensor(pivots.mean(axis=0)))
    frame = torch.stack([*sphere.tangent_basis(centre), centre]).numpy()
    pivots, tangents = pivots @ frame.T, tangents @ frame.T
    flat = pivots[:, :2] * np.sqrt(2 / (1 + pivots[:, 2:]))
    heading = (tangents[:, :2] - pivots[:, :2] * tangents[:, 2:] / (1 + pivots[:, 2:])) @ [1, 1j]
    mean = heading.mean()
    points = np.column_stack([flat, np.angle(heading / mean), states[:, _SCALARS]])
    points[:, _LOGARITHMS] = np.log(points[:, _LOGARITHMS])

    spread = np.cov(points.T) + _LEAST_VARIANCE * np.eye(points.shape[1])
    proposal = multivariate_t(points.mean(axis=0), spread, _DEGREES_OF_FREEDOM, True, rng)
    points = proposal.rvs(_N_DRAWS)
    points = points[(np.hypot(*points.T[:2]) < 2) & (np.abs(points[:, 2]) < math.pi)]
    log_density = proposal.logpdf(points)

    points[:, _LOGARITHMS] = np.exp(points[:, _LOGARITHMS])
    up = 1 - np.square(points[:, :2]).sum(axis=1, keepdims=True) / 2
    pivots = np.hstack([points[:, :2] * np.sqrt((1 + up) / 2), up])
    angle = points[:, 2] + np.angle(mean)
    level = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    tangents = level - (pivots + np.eye(3)[2]) * (level * pivots).sum(1, keepdims=True) / (1 + up)
    drawn = np.repeat(states[:1], len(points), axis=0)
    drawn[:, :9] = np.hstack([v @ frame for v in (pivots, tangents, np.cross(pivots, tangents))])
    drawn[:, _SCALARS] = points[:, 3:]
    heights = [markov.log_posterior(state, problem) for state in drawn]
    return float(logsumexp(heights - log_density)) - math.log(_N_DRAWS)

"""From the scores of simulated skies to limits on the density.

A low density makes high scores. So a density is excluded if too few of its skies score as low as
the data: CL_s+b = P(score <= observed | density) < 5%. CLs divides that by CL_b, the same chance
under isotropy, and so cannot exclude a density that looks like isotropy (Read 2002, J. Phys. G
28, 2693).

A density is too high if too few of its skies score as high as the data. Both tests are made for
every list, so the interval between the two limits covers, whether or not it has an upper end.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

CONFIDENCE = 0.95
BAND = (0.16, 0.5, 0.84)
"""The quantiles of the limit under isotropy that are reported."""
LOWEST_CL_B = 0.025
"""CLs takes data that are smoother than this share of isotropic skies as just that smooth.

The ratio of two far tails cannot be simulated well, and this can only weaken the limit.
"""

FEWEST_SKIES = 100
"""With fewer, chance alone makes an allowed density look excluded."""

_MOST_TOP_UP, _MOST_GROWTH = 10, 5
_N_RESAMPLES = 400  # gives the error to about 5% of itself

Construction = Literal["cls", "plain"]


@dataclass(frozen=True)
class Bound:
    """A limit in Mpc^-3, with its error from the finite number of skies.

    If the scan does not contain the limit, both are None and `outside` says on which side it is.
    """

    density: float | None
    error: float | None = None
    outside: Literal["below", "above"] | None = None

    @property
    def rank(self) -> float:
        """The limit as a number to sort by: 0 below the scan, and infinity above it."""
        return self.density or (0.0 if self.outside == "below" else math.inf)


@dataclass(frozen=True)
class Test:
    """The test of every density against one score.

    Attributes
    ----------
    cl_b
        What CL_s+b is divided by: 1 in the plain construction.
    n_null
        The number of isotropic skies that it rests on.
    confidence
        That of the one-sided limit.
    is_upper
        It excludes the high densities, by the share of their skies that score as high.
    """

    score: float
    cl_b: float
    n_null: int
    confidence: float = CONFIDENCE
    is_upper: bool = False

    @classmethod
    def of(
        cls,
        score: float,
        null: np.ndarray,
        construction: Construction,
        confidence: float = CONFIDENCE,
    ) -> "Test":
        """Prepare the test for a lower limit, from the scores of isotropic skies."""
        if construction == "plain":
            return cls(score, 1.0, len(null), confidence)
        score = max(score, float(np.quantile(null, LOWEST_CL_B, method="higher")))
        return cls(score, float(np.mean(null <= score)), len(null), confidence)

    @classmethod
    def upper(cls, score: float, confidence: float = CONFIDENCE) -> "Test":
        """Prepare the test for an upper limit."""
        return cls(score, 1.0, 1, confidence, is_upper=True)

    def skies_for(self, n_skies: int) -> int:
        """Return the skies that make the limit as precise as `n_skies` do for typical data.

        Smooth data get up to ten times more, since fewer of the skies lie below them.
        """
        return round(n_skies * min(max(0.5 / self.cl_b, 1), _MOST_TOP_UP))

    def levels(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """Return CLs, CL_s+b or the upper test's share at each density."""
        beyond = np.greater_equal if self.is_upper else np.less_equal
        shares = np.array([np.mean(beyond(at, self.score)) for at in scores])
        # Sources raise the score, so a ratio above 1 is the noise of the finite number of skies.
        return np.minimum(shares / self.cl_b, 1)

    def deciding(self, scores: Sequence[np.ndarray]) -> list[int]:
        """Return the indices of the densities that the limit lies between, or beyond.

        The excluded one comes first.
        """
        inwards = np.arange(len(scores))[:: -1 if self.is_upper else 1]
        first = np.argmax(np.append(self.levels(scores)[inwards] >= 1 - self.confidence, True))
        return inwards[max(first - 1, 0) : first + 1].tolist()

    def bound(self, densities: np.ndarray, scores: Sequence[np.ndarray]) -> Bound:
        """Return the density below which, or above which, all scanned ones are excluded."""
        levels, sizes = self.levels(scores), np.array([len(at) for at in scores])
        pair, alpha = self.deciding(scores), 1 - self.confidence
        if len(pair) == 1:
            return Bound(None, outside="above" if pair[0] else "below")
        random, shape = np.random.default_rng(0), (_N_RESAMPLES, 1)
        counts = random.binomial(sizes[pair], (levels[pair] * self.cl_b).clip(0, 1), (shape[0], 2))
        cl_b = random.binomial(self.n_null, self.cl_b, shape).clip(min=1) / self.n_null
        half_a_sky = np.minimum(0.5 / sizes[pair] / self.cl_b, alpha / 2)
        logs = np.log(densities[pair])
        density = math.exp(_crossing(logs, np.maximum(levels[pair], half_a_sky), alpha))
        resampled = _crossing(logs, np.maximum(counts / sizes[pair] / cl_b, half_a_sky), alpha)
        return Bound(density, density * float(np.ptp(np.quantile(resampled, [0.16, 0.84]))) / 2)


def band(
    tests: Sequence[Test], densities: np.ndarray, scores: Sequence[np.ndarray]
) -> tuple[tuple[Bound, ...], np.ndarray]:
    """Return the limits, rising, and the levels, falling, at quantiles of the isotropic skies.

    Noise can put the estimates of quantiles out of order. Sorting them never makes them worse
    (Chernozhukov, Fernández-Val and Galichon 2009, Biometrika 96, 559).
    """
    bounds = sorted((test.bound(densities, scores) for test in tests), key=lambda one: one.rank)
    return tuple(bounds), np.sort([test.levels(scores) for test in tests], axis=0)[::-1]


def _crossing(logs: np.ndarray, levels: np.ndarray, alpha: float) -> np.ndarray:
    """Interpolate pairs of levels (..., 2) to alpha. In sigmas they are nearly linear in ln rho."""
    excluded, allowed = ndtri(levels.clip(max=0.999)).T
    share = (ndtri(alpha) - excluded) / np.maximum(allowed - excluded, 1e-6)
    # Resampled levels can be equal, or out of order. The next density would then take over.
    return logs[0] + (logs[1] - logs[0]) * share.clip(-1, 2)


def scan(
    simulate: Callable[[Mapping[int, int]], list[np.ndarray]],
    n_densities: int,
    n_skies: Mapping[Test, int],
) -> list[np.ndarray]:
    """Score a few skies at every density, and then many where a limit is decided.

    Parameters
    ----------
    simulate
        Is given the least numbers of skies by index of density, and returns all scores so far.
    n_skies
        For each test, the skies at a density that decides its limit.
    """
    wanted = dict.fromkeys(range(n_densities), FEWEST_SKIES)
    while wanted:
        scores, wanted = simulate(wanted), {}
        for test, size in sorted(n_skies.items(), key=lambda pair: pair[1]):
            for index in test.deciding(scores):
                if (have := len(scores[index])) < size:
                    # In steps, since a density may turn out not to decide after all.
                    wanted[index] = min(size, _MOST_GROWTH * have)
    return scores

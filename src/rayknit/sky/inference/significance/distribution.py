"""What is known of a statistic's null distribution, and the p-values that follow."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from scipy.special import ndtri, stdtrit

from rayknit.errors import InputError
from rayknit.learn.modelfile import read_tensors, write_tensors
from rayknit.output import PathLike

BOUND_CONFIDENCE = 0.95
_TWO_SIGMA = 0.97725
_FEWEST_TILTED = 64  # Above a score, for the spread of their weights to be an error.
_LEAST_LOG_WEIGHT = -300  # Its square is still above 0.
_BISECTIONS = 24  # to the last bit of a score in single precision


@dataclass(frozen=True)
class PValue:
    """The chance that a null sky scores at least as high. It is never zero.

    Attributes
    ----------
    estimate, standard_error
        What the null skies give, as far as they reach. Quote `value` and `error`.
    n_skies
        The number of null skies scored.
    is_bound
        The score lies beyond their reach, so only an upper bound is known.
    """

    estimate: float
    standard_error: float
    method: Literal["direct", "splitting", "importance sampling"]
    n_skies: int
    is_bound: bool = False

    @property
    def value(self) -> float:
        """The p-value or, if `is_bound`, its upper bound at 95% confidence."""
        if not self.is_bound:
            return self.estimate
        if self.method == "direct":
            return 1 - (1 - BOUND_CONFIDENCE) ** (1 / self.n_skies)
        return min(self.estimate * math.exp(ndtri(BOUND_CONFIDENCE) * self.relative_error), 1)

    @property
    def error(self) -> float | None:
        """The standard error from the finite number of null skies. A bound has none."""
        return None if self.is_bound else self.standard_error

    @property
    def relative_error(self) -> float:
        """How well the `estimate` is known."""
        return self.standard_error / self.estimate

    @property
    def significance(self) -> float:
        """The one-sided Gaussian significance of `value`."""
        return float(-ndtri(min(self.value, 1 - 0.5 / (self.n_skies + 1))))

    def in_sigmas(self, digits: int) -> str:
        """Return the significance as text. A bound is rounded down."""
        if self.is_bound:
            return f"> {math.floor(self.significance * 10**digits) / 10**digits:.{digits}f}"
        return f"{round(self.significance, digits) + 0.0:.{digits}f}"

    def as_dict(self) -> dict[str, Any]:
        """Return the keys of ``result.json``."""
        return {
            "p_value": self.value,
            "p_value_error": self.error,
            "p_value_is_bound": self.is_bound,
            "p_value_bound_confidence": BOUND_CONFIDENCE if self.is_bound else None,
            "significance": self.significance,
            "method": self.method,
            "n_null_skies": self.n_skies,
        }

    def __str__(self) -> str:
        exponent = math.floor(math.log10(self.value))
        scale = 10.0**exponent
        if self.error is None:
            rounded_up = math.ceil(10 * self.value / scale) / 10
            return f"< {rounded_up:.1f}e{exponent} ({BOUND_CONFIDENCE:.0%} confidence)"
        if exponent >= -2:
            digits = 1 - math.floor(math.log10(self.error))
            return f"{self.value:.{digits}f} ± {self.error:.{digits}f}"
        digits = max(-math.floor(math.log10(self.error / scale)), 1)
        return f"({self.value / scale:.{digits}f} ± {self.error / scale:.{digits}f})e{exponent}"


@dataclass(eq=False)
class NullDistribution:
    """Scores of null skies: independent ones and, for the far tail, split or tilted ones.

    Attributes
    ----------
    identity
        The statistic and the null that it is valid for.
    direct
        The scores of independent skies, ``(n_skies,)``.
    levels
        The rising scores at which the splitting starts each further stage, and last the highest
        score that it reaches, ``(n_stages,)``.
    stages
        The scores of each independent replica of the splitting,
        ``(n_replicas, n_stages, n_samples)``; minus infinity once a replica has died out.
    tilted
        The score and the logarithm of the weight of skies that lean to high scores, ``(n, 2)``.
    """

    identity: dict[str, Any]
    direct: np.ndarray = field(default_factory=lambda: np.empty(0))
    levels: np.ndarray = field(default_factory=lambda: np.empty(0))
    stages: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0)))
    tilted: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def highest(self) -> float:
        """The highest score that has a p-value, and not only a bound."""
        return float(np.concatenate([self.direct, self.levels, self._tilted_reach()]).max())

    def p_value(self, score: float) -> PValue:
        """Return the p-value of a score, by the method that is the more precise for it."""
        if math.isnan(score):
            raise ValueError("A score that is not a number has no p-value.")
        direct = self._counted(score)
        split = self._from_splitting(score) if len(self.stages) else None
        weighted = self._weighted(score) if len(self.tilted) >= _FEWEST_TILTED else None
        found = filter(None, [direct, split, weighted])
        return min(found, key=lambda p: (p.relative_error, p.estimate))

    def threshold(self, p_value: float) -> float:
        """Return the lowest score with this p-value, or infinity if that is beyond reach."""
        low, high = self.direct.min(), self.highest
        if self.p_value(high).estimate > p_value:
            return math.inf
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_low = self.p_value(middle).estimate > p_value
            low, high = (middle, high) if is_low else (low, middle)
        return float(high)

    def _counted(self, score: float) -> PValue:
        # The sky under test counts as one more null sky, which makes the test exact.
        n, n_above = len(self.direct), int(np.count_nonzero(self.direct >= score))
        error = math.sqrt((n_above + 1) * (n - n_above + 1) / (n + 1) ** 3)
        return PValue((n_above + 1) / (n + 1), error, "direct", n, is_bound=n_above == 0)

    def _tilted_reach(self) -> np.ndarray:
        return np.sort(self.tilted[:, 0])[::-1][_FEWEST_TILTED - 1 : _FEWEST_TILTED]

    def _weighted(self, score: float) -> PValue:
        (scores, log_weights), (reach,) = self.tilted.T, self._tilted_reach()
        terms = np.exp(log_weights.clip(min=_LEAST_LOG_WEIGHT)) * (scores >= min(score, reach))
        found = min(float(terms.mean()), 1), float(terms.std(ddof=1)) / math.sqrt(len(terms))
        return PValue(*found, "importance sampling", len(terms), is_bound=bool(score > reach))

    def _from_splitting(self, score: float) -> PValue | None:
        """Average the replicas. Each is unbiased, and their spread gives the error."""
        n_replicas = len(self.stages)
        passing = (self.stages >= self.levels[:, None]).mean(axis=2)
        n_reached = np.count_nonzero(passing.any(axis=0))
        if not n_reached:
            return None
        reach = self.levels[n_reached - 1]
        stage = np.searchsorted(self.levels, min(score, reach))
        beyond = (self.stages[:, stage] >= min(score, reach)).mean(axis=1)
        factors = np.column_stack([passing[:, :stage], beyond])
        estimates = factors.prod(axis=1)
        if not np.ptp(estimates):
            return None
        # A few replicas can agree by luck. Their stages hold more information, and give the
        # spread that is left if the stages are not correlated, so that is a floor.
        by_stage = (1 + factors.var(axis=0, ddof=1) / factors.mean(axis=0) ** 2).prod() - 1
        spread = max(estimates.std(ddof=1), estimates.mean() * math.sqrt(by_stage))
        # Student's factor makes twice the error cover 95%.
        error = spread / math.sqrt(n_replicas) * stdtrit(n_replicas - 1, _TWO_SIGMA) / 2
        n_skies = int(np.isfinite(self.stages).sum())
        is_bound = bool(score > reach)
        return PValue(float(estimates.mean()), float(error), "splitting", n_skies, is_bound)

    def save(self, path: PathLike) -> None:
        """Write the distribution as a safetensors file."""
        arrays = {"direct": self.direct, "levels": self.levels, "stages": self.stages}
        arrays |= {"tilted": self.tilted} if len(self.tilted) else {}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        write_tensors(path, tensors, {"kind": "null distribution", "identity": self.identity})

    @classmethod
    def read(cls, path: PathLike) -> "NullDistribution":
        """Read what `save` wrote."""
        tensors, header = read_tensors(path)
        if header.get("kind") != "null distribution":
            raise InputError(f"{path} is a {header.get('kind')} file, not a null distribution.")
        return cls(header["identity"], **{name: value.numpy() for name, value in tensors.items()})

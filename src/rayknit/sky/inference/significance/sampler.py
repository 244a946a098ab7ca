"""Score null skies until a p-value is known well enough, and signal skies as they are needed."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from rayknit.core.parallel import Workers
from rayknit.core.settings import validated, within
from rayknit.errors import InputError
from rayknit.learn import choose_device
from rayknit.output import digest, plain
from rayknit.sky.inference.significance.distribution import NullDistribution, PValue
from rayknit.sky.inference.significance.scorer import (
    EVENTS_PER_PIECE,
    Draw,
    Scorer,
    fingerprint,
    measure_worker,
    uses_gpu,
)
from rayknit.sky.inference.significance.splitting import N_CHAINS, N_STEPS
from rayknit.sky.simulate import Null
from rayknit.sky.skies import Skies, Statistic

_COUNTED_DOWN_TO = 4e-4  # About where splitting becomes the cheaper method.
# The same for importance sampling, and the fewest skies whose weights are trusted.
_TILTED_BELOW, _FIRST_TILTED = 2e-3, 1024
# Enough replicas for their spread to be an error, and as many as a precision of 1% can need.
_MIN_REPLICAS, _MAX_REPLICAS = 16, 4096
# A round aims a little past the need, which is itself noisy, and at most doubles the work.
_MARGIN, _MOST_GROWTH = 1.1, 2


@validated
class Precision:
    """When to stop scoring null skies.

    Attributes
    ----------
    relative_error
        The p-value's error, as a share of it.
    smallest_p_value
        The tail is followed about this far. A score beyond gets an upper bound.
    min_skies
        Independent skies that are scored in any case.
    """

    relative_error: Annotated[float, within(0.01, 1)] = 0.25
    smallest_p_value: Annotated[float, Field(ge=1e-30, lt=1)] = 1e-9
    min_skies: Annotated[int, within(1, 10**9)] = 2000

    def is_met_by(self, p: PValue) -> bool:
        """Say whether a p-value is known well enough."""
        if p.is_bound:
            return p.estimate <= self.smallest_p_value
        return p.relative_error <= self.relative_error


@dataclass
class NullSampler:
    """Builds up the null distribution of one statistic.

    With the same seed and kind of device, different statistics get the same independent skies.
    """

    statistic: Statistic
    null: Null
    seed: int = 0
    workers: Workers = field(default_factory=Workers)
    device: str | torch.device = "cpu"

    def __post_init__(self) -> None:
        identity = {name: digest(value) for name, value in plain(self.null.identity()).items()}
        self.distribution = NullDistribution(identity | {"model": fingerprint(self.statistic)})

    @cached_property
    def scorer(self) -> Scorer:
        """The pieces of work, sized for the device that a worker chooses."""
        name = str(self.device) if uses_gpu(self.statistic) else "cpu"
        measure = partial(measure_worker, self.null.shape)
        if self.workers.scheduler is None:
            found = measure(name)
        else:
            (found,) = Workers(self.workers.scheduler).map(measure, [name], "Asking a worker")
        return Scorer(self.statistic, self.null, self.seed, name, *found)

    def score(self, sky: Skies) -> float:
        """Return the statistic of one measured sky."""
        device = choose_device(self.scorer.device if self.workers.scheduler is None else "cpu")
        return float(self.statistic.evaluate(sky.to(device), self.null.exposure)[0])

    def adopt(self, stored: NullDistribution, name: str) -> None:
        """Start from a stored distribution, if it was made for this statistic and this null."""
        wanted = self.distribution.identity
        words = {"energy_eev": "energies", "kind": "kind of null", "sin_dec": "declinations"}
        words |= {"recorded_by": "observatories", "mean_direction": "fitted dipole"}
        if differing := [key for key in wanted if stored.identity.get(key) != wanted[key]]:
            advice = " One that version 0.1.0 stored for 'default' belongs to --model tracks."
            advice *= "model" in differing and self.statistic.name == "default"
            raise InputError(
                f"The null distribution {name} was made for another search; it differs in: "
                f"{', '.join(words.get(key, key) for key in differing)}.{advice}"
            )
        self.distribution = stored

    def p_value(self, score: float, precision: Precision, *, splitting: bool = True) -> PValue:
        """Return the p-value of `score`, scoring more null skies if that is needed.

        Independent skies are counted while that is the cheaper way. Then splitting takes over
        or, if `splitting` is False, the count stands as it is. A test that has a ``tilt`` gets
        importance sampling first, which is cheaper still where it works.
        """
        known = self.distribution
        if len(known.direct) >= precision.min_skies and precision.is_met_by(known.p_value(score)):
            return known.p_value(score)
        self.distribution = NullDistribution(known.identity)
        self.count(precision.min_skies)
        affordable = max(1 / _COUNTED_DOWN_TO / precision.relative_error**2, precision.min_skies)
        may_tilt = splitting and hasattr(self.statistic, "tilt")
        while not precision.is_met_by(p := self.distribution.p_value(score)):
            excess = (p.relative_error / precision.relative_error) ** 2
            if may_tilt and p.estimate < _TILTED_BELOW:
                may_tilt = False
                self._tilt(score, precision, affordable)
                continue
            if p.n_skies * excess > affordable:
                if splitting:
                    self._split(score, precision, lambda: score)
                break
            self.count(math.ceil(p.n_skies * min(_MARGIN * excess, _MOST_GROWTH)))
        return self.distribution.p_value(score)

    def reach(self, p_value: float, precision: Precision) -> None:
        """Score null skies until the tail is known, to the precision, down to `p_value`."""
        counted = max(p_value, 3 * _COUNTED_DOWN_TO)
        self.count(max(math.ceil(1 / counted / precision.relative_error**2), precision.min_skies))
        if p_value < counted:
            beyond = replace(precision, smallest_p_value=p_value / 10)
            self._split(math.inf, beyond, lambda: self.distribution.threshold(p_value))

    def count(self, n_skies: int) -> None:
        """Score independent skies until there are at least `n_skies`."""
        size, scores = self.scorer.skies_per_piece, self.distribution.direct
        pieces = range(len(scores) // size, -(-n_skies // size))
        more = self.map(self.scorer.direct, pieces, "Null skies", None)
        self.distribution.direct = np.concatenate([scores, *more])

    def _tilt(self, score: float, precision: Precision, most_skies: float) -> None:
        """Weigh skies that lean towards `score`. They are kept only if they give the precision."""
        tilt = self.statistic.tilt(self.null, score, precision.smallest_p_value)  # type: ignore[attr-defined]
        pieces: list[np.ndarray] = []
        wanted, key = 0 if tilt is None else tilt.n_pieces, [score, precision.smallest_p_value]
        while len(pieces) < wanted:
            work = partial(self.scorer.tilted, tilt)
            pieces += self.map(work, range(len(pieces), wanted), "Tail by weights", key)
            weighed = replace(self.distribution, tilted=np.concatenate(pieces))
            p, n_skies = weighed.p_value(score), len(weighed.tilted)
            if n_skies >= _FIRST_TILTED and precision.is_met_by(p):
                self.distribution = weighed
            elif n_skies < _FIRST_TILTED or (n_skies < most_skies and not p.is_bound):
                wanted *= _MOST_GROWTH

    def _split(self, target: float, precision: Precision, watched: Callable[[], float]) -> None:
        """Follow the tail up to the score `target`, until it is precise at the `watched` score."""
        goal = target, precision.smallest_p_value
        (plan,) = self.map(self.scorer.plan, [goal], "Choosing levels", None)
        self.distribution.levels = plan["levels"]
        replicas: list[np.ndarray] = []
        wanted = _MIN_REPLICAS
        while len(replicas) < wanted:
            work, pieces = partial(self.scorer.replica, plan), range(len(replicas), wanted)
            replicas += self.map(work, pieces, "Tail by splitting", [plan, N_CHAINS, N_STEPS])
            self.distribution.stages = np.stack(replicas)
            p = self.distribution.p_value(watched())
            excess = (p.relative_error / precision.relative_error) ** 2
            if excess > 1 and not (p.is_bound and p.method == "splitting"):
                wanted = 4 * math.ceil(wanted * min(_MARGIN * excess, _MOST_GROWTH) / 4)
                wanted = min(wanted, _MAX_REPLICAS)

    def map(self, work: Callable, pieces: Iterable, description: str, key: Any) -> list:
        """Run pieces that depend on the statistic, the null, the seed, the device and `key`."""
        device = self.scorer.device_type, self.scorer.n_sets
        key = [key, self.distribution.identity, self.seed, device]
        return self.workers.map(work, pieces, f"{description} ({self.statistic.name})", key=key)


@dataclass
class SignalSampler:
    """Builds up the scores of skies that hold a signal, for each of several ways to draw them.

    Attributes
    ----------
    against
        The sampler of their null, whose statistic, seed and workers they share.
    stream
        Sets their random numbers apart from those of other skies.
    key
        Plain values that determine the `draws`.
    """

    against: NullSampler
    draws: list[Draw]
    stream: int
    key: Any
    most_per_piece: int
    members: bool = False

    def __post_init__(self) -> None:
        self._done: list[list[np.ndarray]] = [[] for _ in self.draws]

    def at_least(self, n_skies: Mapping[int, int], description: str) -> list[np.ndarray]:
        """Score so many skies, by index of the draw. Returns all so far, as `Scorer.signal`."""
        size = min(self.most_per_piece, -(-EVENTS_PER_PIECE // self.against.null.shape[1]))
        pieces = [
            (self.stream, index, part)
            for index, count in n_skies.items()
            for part in range(len(self._done[index]), -(-count // size))
        ]
        work = partial(self.against.scorer.signal, self.draws, size, self.members)
        results = self.against.map(work, pieces, description, [self.key, size, self.members])
        for (_, index, _), result in zip(pieces, results, strict=True):
            self._done[index].append(result)
        return [np.concatenate([np.empty((0, 3)), *parts]) for parts in self._done]

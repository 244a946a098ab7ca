"""The pieces of work that score simulated skies, each on the device of the worker that runs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayknit.core.parallel import piece_generator
from rayknit.learn import batch_on, choose_device
from rayknit.output import digest
from rayknit.sky.inference.significance.splitting import N_CHAINS, N_STEPS, Splitting
from rayknit.sky.simulate import Null
from rayknit.sky.skies import Skies, Statistic

# Each kind of sky has random numbers of its own.
_DIRECT, _PILOT, _REPLICA, _TILTED, SCENARIOS, POPULATIONS = 0, 1, 2, 3, 100, 200
# A piece is long beside its overhead, and short enough to spread over workers and to resume.
EVENTS_PER_PIECE, _MAX_SKIES_PER_PIECE = 256_000, 1024
_GPU_FACTOR = 16
# A stage of the splitting holds its states, their stacked copy and the last stage's, in float32.
_BYTES_PER_VARIABLE = 3 * 4

Draw = Callable[[int, torch.Generator], Skies]


def placed(test: Statistic, device: torch.device) -> Statistic:
    """Return the test on a device, if it is one that moves."""
    return test.on(device) if hasattr(test, "on") else test


def uses_gpu(test: Statistic) -> bool:
    """Say whether a test can use a GPU. The skies of any other are drawn on the cores too."""
    return getattr(test, "uses_gpu", hasattr(test, "on"))


def fingerprint(test: Statistic) -> str:
    """Return what stands for everything that a test's values depend on."""
    if hasattr(test, "fingerprint"):
        return test.fingerprint
    # The text of a long array leaves most of it out.
    values = getattr(test, "__dict__", None) or {"": test}
    state = {k: v.tolist() if hasattr(v, "tolist") else repr(v) for k, v in values.items()}
    return digest([type(test).__qualname__, state])


def measure_worker(shape: tuple[int, int], name: str) -> tuple[str, int]:
    """Return the kind of device that is chosen here, and how many sets of chains it holds."""
    device, size = choose_device(name), N_CHAINS * N_STEPS * shape[0] * shape[1]
    most = 1 if device.type == "cpu" else _GPU_FACTOR
    with batch_on(device, most, size * _BYTES_PER_VARIABLE) as n_sets:
        return device.type, n_sets


@dataclass(frozen=True)
class Scorer:
    """What a worker needs to score skies.

    `device` is the name that each worker chooses by. The sizes of the pieces must be the same for
    all, so they follow `device_type` and `n_sets`, which `measure_worker` found on one of them.
    """

    statistic: Statistic
    null: Null
    seed: int
    device: str
    device_type: str
    n_sets: int

    @property
    def skies_per_piece(self) -> int:
        """The number of independent null skies in a piece."""
        on_cpu = min(-(-EVENTS_PER_PIECE // self.null.shape[1]), _MAX_SKIES_PER_PIECE)
        return on_cpu * (1 if self.device_type == "cpu" else _GPU_FACTOR)

    def direct(self, index: int) -> np.ndarray:
        """Score a piece of independent null skies."""
        test, generator = self._start(_DIRECT, index)
        return self._score(test, self.null.draw(self.skies_per_piece, generator)).cpu().numpy()

    def plan(self, goal: tuple[float, float]) -> dict[str, np.ndarray]:
        """Run the splitting's pilot."""
        with self._splitting(_PILOT) as (splitting, generator):
            return splitting.plan(generator, *goal)

    def replica(self, plan: dict[str, np.ndarray], index: int) -> np.ndarray:
        """Run one replica of the splitting."""
        with self._splitting(_REPLICA, index) as (splitting, generator):
            return splitting.replica(plan, generator)

    def tilted(self, tilt: Any, index: int) -> np.ndarray:
        """Score a piece of the skies of a test's own tilt, as `NullDistribution.tilted`."""
        test, generator = self._start(_TILTED, index)
        state, log_weights = tilt.draw(index, generator)
        scores = self._score(test, self.null.realise(state))
        return torch.stack([scores, log_weights], dim=1).numpy()

    def signal(self, draws: list[Draw], n_skies: int, members: bool, piece: Any) -> np.ndarray:
        """Score the piece (stream, index of the draw, part) of skies that hold a signal.

        Returns ``(n_skies, 3)``: the score and, with `members`, the efficiency and the purity of
        the events above a probability of 0.5.
        """
        test, generator = self._start(*piece)
        skies, found = draws[piece[1]](n_skies, generator), np.full((n_skies, 3), np.nan)
        found[:, 0] = self._score(test, skies).cpu()
        if members and skies.member is not None and hasattr(test, "member_probabilities"):
            named = test.member_probabilities(skies, self.null.exposure) > 0.5
            right = (named & skies.member).sum(dim=1)
            for column, among in enumerate((skies.member, named), start=1):
                found[:, column] = (right / among.sum(dim=1).clamp(min=1)).cpu()
        return found

    def _start(self, *index: int) -> tuple[Statistic, torch.Generator]:
        device = choose_device(self.device)
        return placed(self.statistic, device), piece_generator(self.seed, *index, device=device)

    def _score(self, test: Statistic, skies: Skies) -> Tensor:
        scores = test.evaluate(skies, self.null.exposure).double()
        if scores.shape != (len(skies),) or not scores.isfinite().all():
            raise ArithmeticError(f"'{test.name}' did not give each simulated sky a finite score.")
        return scores

    @contextmanager
    def _splitting(self, *index: int) -> Iterator[tuple[Splitting, torch.Generator]]:
        """Hold the device while the chains run, so that they take turns on a GPU."""
        test, generator = self._start(*index)
        with batch_on(generator.device, 1, 1):
            n_chains = N_CHAINS * self.n_sets
            yield Splitting(self.null, partial(self._score, test), n_chains), generator

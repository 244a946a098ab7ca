"""What every way of training a sky model has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rayknit.core.parallel import piece_generator, piece_seed
from rayknit.core.settings import NonNegative, Positive, validated, within
from rayknit.learn import History, Optimisation, fit
from rayknit.sky.inputs import get_exposure
from rayknit.sky.networks.base import SkyNetwork
from rayknit.sky.networks.model import TrainedSkies
from rayknit.sky.skies import MAX_EVENTS
from rayknit.sky.training.variations import N_EVENTS_RANGE, THRESHOLD_RANGE_EEV

_TRAINING, _VALIDATION = 0, 1


@dataclass(frozen=True)
class Run:
    """How one training is run, as opposed to what it trains."""

    seed: int
    device: torch.device
    checkpoint: Path | None = None
    on_validation: Callable[[int, float], None] | None = None

    def generator(self, *index: int) -> torch.Generator:
        """Return the random generator of a piece of this run, on its device."""
        return piece_generator(self.seed, *index, device=self.device)

    def random(self, *index: int) -> np.random.Generator:
        """Return NumPy's generator of a piece, which chooses its kind of sky."""
        return np.random.default_rng(piece_seed(self.seed, *index))


@validated(kw_only=True)
class Recipe(ABC):
    """The settings of a training.

    Attributes
    ----------
    observatory, n_events, min_energy_eev
        The case to train for. A preset that serves many cases varies those that are None.
    charge_resolution
        If set, the network is given a charge estimate with this width in ln Z.
    search_space
        What `sky tune` varies: dotted names of settings, with their ranges or choices.
    """

    observatory: str | None = None
    n_events: Annotated[int, within(10, MAX_EVENTS)] | None = None
    min_energy_eev: Positive | None = None
    charge_resolution: NonNegative | None = None
    optimisation: Optimisation = Optimisation()

    search_space: ClassVar[Mapping[str, Any]]

    @abstractmethod
    def build(self) -> SkyNetwork:
        """Return the untrained network."""

    @abstractmethod
    def train(self, network: Any, run: Run) -> History:
        """Train the network that `build` gave, in place."""

    @abstractmethod
    def prior(self) -> str:
        """Describe the skies that hold a signal."""

    def tuned(self) -> Mapping[str, Any]:
        """Return the part of `search_space` that acts with these settings."""
        return self.search_space

    def training_range(self) -> TrainedSkies:
        """Return the range of skies that the training covers."""
        n_events, threshold = self.n_events, self.min_energy_eev
        return TrainedSkies(
            N_EVENTS_RANGE if n_events is None else (n_events, n_events),
            THRESHOLD_RANGE_EEV if threshold is None else (threshold, threshold),
            None if self.observatory is None else get_exposure(self.observatory).name,
            f"half of all skies are isotropic, and the others hold {self.prior()}",
        )

    def identity(self) -> list:
        """Return what a resumed run must share: the settings, and what an exposure's file holds."""
        return [self, self.observatory is not None and get_exposure(self.observatory).fingerprint]

    def fit(self, network: nn.Module, loss: Callable, validate: Callable, run: Run) -> History:
        """Run `rayknit.learn.fit` with this recipe's optimisation."""
        return fit(
            network,
            loss,
            self.optimisation,
            seed=run.seed,
            validate=validate,
            on_validation=run.on_validation,
            checkpoint=run.checkpoint,
            identity=self.identity(),
        )

    def fit_new_batches(
        self, network: nn.Module, losses: Callable[..., tuple[Tensor, Tensor]], n: int, run: Run
    ) -> History:
        """Fit both ``losses(*index)``, of skies and members; validate the first on `n` batches."""

        def validate() -> float:
            return sum(float(losses(_VALIDATION, batch)[0]) for batch in range(n)) / n

        return self.fit(network, lambda step: torch.add(*losses(_TRAINING, step)), validate, run)

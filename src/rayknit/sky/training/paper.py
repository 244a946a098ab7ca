"""The training of Bister et al. 2021, section 4.1: tell signal skies from isotropic ones."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from rayknit.core.settings import Count, Positive, validated
from rayknit.errors import InputError
from rayknit.learn import History, Optimisation
from rayknit.learn.tune import Range
from rayknit.sky.networks.paper import PaperNetwork, PaperSettings
from rayknit.sky.physics.composition import Nuclei
from rayknit.sky.simulate import SingleSource, Spectrum
from rayknit.sky.simulate.single_source import Coherent, EventCount, Turbulent
from rayknit.sky.skies import Skies
from rayknit.sky.training.recipe import Recipe, Run


@validated(kw_only=True)
class PaperRecipe(Recipe):
    """The paper's network on batches that are half signal and half isotropic.

    Attributes
    ----------
    batch_size
        Skies in a batch. With the default steps, 300,000 skies are seen.
    validation_batches
        The number of fixed batches that the validation loss is taken on.
    """

    observatory: str = "uniform"
    n_events: EventCount = 1000
    min_energy_eev: Positive = 40.0
    optimisation: Optimisation = Optimisation(steps=5000, decay_share=2 / 3, validate_every=100)
    network: PaperSettings = PaperSettings()
    batch_size: Annotated[int, Field(ge=2)] = 60
    validation_batches: Count = 10

    search_space: ClassVar[Mapping[str, Any]] = {
        "optimisation.learning_rate": Range(1e-4, 1e-2, log=True),
        "network.widths": [(16, 32, 64), (32, 64, 128), (64, 128, 256)],
        "network.neighbours": [8, 16, 24, 32],
        "network.head_width": [64, 128, 256],
    }

    def __post_init__(self) -> None:
        if self.network.charge and self.charge_resolution is None:
            raise InputError("Setting network.charge needs a charge_resolution to train with.")

    @abstractmethod
    def draw(self, n_skies: int, generator: torch.Generator) -> tuple[Skies, Skies]:
        """Draw signal skies, with their members, and as many isotropic ones."""

    def build(self) -> PaperNetwork:
        return PaperNetwork(replace(self.network, charge=self.charge_resolution is not None))

    def train(self, network: PaperNetwork, run: Run) -> History:
        def losses(*index: int) -> tuple[Tensor, Tensor]:
            signal, isotropic = self.draw(self.batch_size // 2, run.generator(*index))
            assert signal.member is not None
            member = torch.cat([signal.member, torch.zeros_like(signal.member)]).float()
            is_signal = (torch.arange(len(member), device=run.device) < len(signal)).float()
            features = network.event_features(signal.followed_by(isotropic))
            logit = network.sky_logit(features)
            of_members = cross_entropy(network.member_logits(features, logit), member)
            return cross_entropy(logit, is_signal), of_members

        return self.fit_new_batches(network, losses, self.validation_batches, run)


@validated(kw_only=True)
class SingleSourceRecipe(PaperRecipe):
    """The paper's training for one source. The further settings are those of `SingleSource`."""

    n_signal: Count = 55
    composition: Nuclei = "helium"
    coherent: Coherent = "gaussian"
    turbulent: Turbulent = 2.8

    def draw(self, n_skies: int, generator: torch.Generator) -> tuple[Skies, Skies]:
        scenario = SingleSource(
            self.n_events,
            self.n_signal,
            self.composition,
            self.observatory,
            Spectrum(min_energy_eev=self.min_energy_eev),
            self.coherent,
            self.turbulent,
            charge_resolution=self.charge_resolution,
        )
        return scenario.draw(n_skies, generator), scenario.null().draw(n_skies, generator)

    def prior(self) -> str:
        return f"{self.n_signal} events ({self.composition}) from one source"

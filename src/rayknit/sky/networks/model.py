"""A trained sky model, and its file."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rayknit.core.parallel import Workers
from rayknit.core.settings import from_dict
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.learn import ModelFile, find_model, read_model, save_model, seeded
from rayknit.output import PathLike, digest
from rayknit.sky.inputs import ObservatoryLike, get_observatory
from rayknit.sky.inputs.arrays import checked_skies
from rayknit.sky.networks.base import SkyNetwork
from rayknit.sky.networks.mixture import MixtureNetwork
from rayknit.sky.networks.paper import PaperNetwork
from rayknit.sky.networks.population.network import PopulationNetwork
from rayknit.sky.networks.tracks import TrackNetwork
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, Skies

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parents[1] / "models"
NETWORKS: dict[str, type[SkyNetwork]] = {
    network.name: network
    for network in (MixtureNetwork, PaperNetwork, TrackNetwork, PopulationNetwork)
}

# A thread's share of the skies is long enough that handing it over costs nothing.
_BATCHES_PER_PIECE = 4


@dataclass(frozen=True)
class TrainedSkies:
    """The skies that a model was trained on. Elsewhere its p-values hold, but it loses power.

    Attributes
    ----------
    n_events, min_energy_eev
        The lowest and the highest value.
    exposure
        The name of the one exposure, or None for any.
    prior
        The mix of skies under which its membership probabilities are calibrated, in words.
    """

    n_events: tuple[int, int]
    min_energy_eev: tuple[float, float]
    exposure: str | None
    prior: str

    def departures(self, n_events: int, min_energy_eev: float, exposure: Exposure) -> list[str]:
        """Say in which ways a search lies outside this range."""
        found = []
        for value, (low, high), words in (
            (n_events, self.n_events, "{} events"),
            (min_energy_eev, self.min_energy_eev, "a threshold of {} EeV"),
        ):
            if not low <= value <= high:
                trained = f"{low:g}" if low == high else f"{low:g} to {high:g}"
                found.append(f"{words.format(trained)}, not {value:g}")
        if self.exposure not in (None, exposure.name):
            found.append(f"the exposure '{self.exposure}', not '{exposure.name}'")
        return found


@dataclass(repr=False, eq=False)
class Model(Summarised):
    """A network with its training range. It is a `Statistic`.

    Attributes
    ----------
    name
        A shipped model's name, or a file's.
    provenance
        The version, preset, settings, seed and history of its training.
    file
        What it was loaded from, if anything.
    """

    name: str
    network: SkyNetwork
    training_range: TrainedSkies
    provenance: Mapping[str, Any]
    file: ModelFile | None = None

    @property
    def device(self) -> torch.device:
        """Where the network computes."""
        return self.network.device

    @property
    def uses_gpu(self) -> bool:
        """Whether it can compute on a GPU. Only the paper's networks do."""
        return self.network.uses_gpu

    @property
    def fingerprint(self) -> str:
        """A hash of the architecture and the weights."""
        return digest([self.network.settings, self.network.state_dict()])

    @property
    def sha256(self) -> str | None:
        """The hash of its file, for as long as it has that file's weights."""
        weights = self.network.state_dict()
        if self.file and all(weights[k].cpu().equal(v) for k, v in self.file.tensors.items()):
            return self.file.sha256
        return None

    @property
    def description(self) -> Description:
        """What a search and its report say about it."""
        return Description(
            self.network.method,
            scanned=("the whole sky", "the shapes of patterns"),
            uses_charge=self.network.uses_charge,
            membership_prior=self.training_range.prior,
        )

    @property
    def charge_resolution(self) -> float | None:
        """The width in ln Z that it takes charge estimates to have, if it needs to know."""
        return self.network.charge_resolution

    def with_charge_resolution(self, resolution: float) -> "Model":
        """Return the same weights, for charge estimates with this width in ln Z."""
        network = copy.deepcopy(self.network)
        if not (isinstance(network, MixtureNetwork) and network.charge_is_optional):
            if resolution == self.charge_resolution:
                return self
            takes = "takes no charge estimates"
            if self.network.uses_charge:
                takes = "was trained for one resolution of the charges"
            raise InputError(f"The model '{self.name}' {takes}. 'default' takes any resolution.")
        network.assume_charge_resolution(resolution)
        return replace(self, network=network)

    def on(self, device: torch.device | str) -> "Model":
        """Return a copy on `device`, unless this model is there or stays on the CPU."""
        if not self.uses_gpu or torch.empty(0, device=device).device == self.device:
            return self
        return replace(self, network=copy.deepcopy(self.network).to(device))

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the score of each sky, ``(n_skies,)``."""
        return self.network.in_batches(self.network, skies, exposure)

    def member_probabilities(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the membership of each event, ``(n_skies, n_events)``."""
        return self.network.in_batches(self.network.membership, skies, exposure)

    def score(
        self,
        directions: ArrayLike,
        energies: ArrayLike,
        observatory: ObservatoryLike | None = None,
        charges: ArrayLike | None = None,
    ) -> np.ndarray:
        """Score skies, ``(n_skies,)``; larger is more like a pattern.

        Parameters
        ----------
        directions
            ICRS unit vectors, ``(n_skies, n_events, 3)``, in the observatory's field of view.
        energies, charges
            Energies in EeV and, for a model that uses them, charge estimates,
            ``(n_skies, n_events)``. For ``default``, NaN marks an event without an estimate.
        observatory
            As for `get_exposure`. It must be given; ``"uniform"`` is a full sky.
        """
        return self._on_arrays(self.evaluate, directions, energies, observatory, charges)

    def membership(
        self,
        directions: ArrayLike,
        energies: ArrayLike,
        observatory: ObservatoryLike | None = None,
        charges: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return each event's probability of belonging to a pattern, ``(n_skies, n_events)``.

        The arguments are those of `score`. The prior is ``training_range.prior``.
        """
        method = self.member_probabilities
        return self._on_arrays(method, directions, energies, observatory, charges)

    def _on_arrays(
        self, method: Callable, directions: Any, energies: Any, observatory: Any, charges: Any
    ) -> np.ndarray:
        if observatory is None:
            raise InputError(
                'Name the observatory that saw these skies, as in observatory="auger". '
                'A full sky is "uniform".'
            )
        if charges is not None and not self.network.uses_charge:
            raise InputError(f"The model '{self.name}' takes no charge estimates.")
        site, trained_for = get_observatory(observatory), self.training_range.exposure
        skies = checked_skies(directions, energies, charges, site)
        if trained_for not in (None, site.name):
            log.warning(
                f"The model '{self.name}' was trained for the exposure '{trained_for}'. Compare "
                f"these scores only with those of isotropic skies of '{site.name}'."
            )
        size = max(self.network.events_per_batch // skies.n_events, 1) * _BATCHES_PER_PIECE
        size = size if self.device.type == "cpu" else len(skies)
        parts = Workers().map(
            lambda start: method(skies[start : start + size], site.exposure).numpy(),
            range(0, len(skies), size),
            "Scoring",
        )
        return np.concatenate(parts).astype(float)

    def save(self, path: PathLike) -> None:
        """Write the model as a safetensors file."""
        network = self.network
        header = {
            "architecture": {"network": network.name, "settings": network.settings},
            "features": ["direction", "energy_eev", *["charge"] * network.uses_charge],
            "preprocessing": network.preprocessing,
            "training_range": self.training_range,
            "provenance": self.provenance,
        }
        save_model(path, "sky", network.state_dict(), header)

    def summary(self) -> tuple[str, dict[str, str]]:
        trained = self.training_range
        n_weights = sum(weights.numel() for weights in self.network.parameters())
        return f"Sky model '{self.name}'", {
            "network": f"{self.network.name}, {n_weights:,} weights",
            "events": "{} to {}".format(*trained.n_events),
            "threshold": "{:g} to {:g} EeV".format(*trained.min_energy_eev),
            "exposure": trained.exposure or "any",
        }


def load_model(name_or_path: PathLike = "default", device: str | torch.device = "auto") -> Model:
    """Load a shipped model by its name, or a model file.

    The shipped ones are ``default`` (a few sources), ``tracks`` (the same, on straight tracks
    alone), ``population`` (many sources), and the paper's ``paper-gcn`` and ``paper-dgcnn``.
    """
    path = find_model(name_or_path, SHIPPED)
    file = read_model(path, "sky")
    architecture = file.header["architecture"]
    if architecture.get("network") not in NETWORKS:
        raise InputError(f"{path} holds a network that this rayknit does not know. Upgrade it.")
    cls = NETWORKS[architecture["network"]]
    with seeded(0):
        network = cls(from_dict(cls.Settings, architecture["settings"]))
    try:
        network.load_state_dict(file.tensors)
    except RuntimeError:
        raise InputError(f"The weights in {path} do not fit its own header.") from None
    return Model(
        path.stem if path.parent == SHIPPED else path.name,
        network.eval().place(device),
        from_dict(TrainedSkies, file.header["training_range"]),
        file.header["provenance"],
        file,
    )

"""Skies without a pattern.

Each is a function of independent uniform numbers, its *state*. A move that leaves those uniform
leaves the null hypothesis exactly as it is, whatever the exposure. Small p-values rest on that.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.sky.physics.composition import charge_at, smeared
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.spectrum import Energies
from rayknit.sky.skies import Skies


class Null(ABC):
    """A null hypothesis.

    A state has the shape ``(n_variables, n_skies, n_events)``. The first two variables are the
    quantiles of right ascension and of declination.
    """

    exposure: Exposure

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of variables and of events."""

    @abstractmethod
    def realise(self, state: Tensor) -> Skies:
        """Return the skies of a state."""

    def random_state(self, n_skies: int, generator: torch.Generator) -> Tensor:
        """Draw the state of independent skies."""
        return sphere.uniform((self.shape[0], n_skies, self.shape[1]), generator)

    def draw(self, n_skies: int, generator: torch.Generator) -> Skies:
        """Draw independent skies, on the generator's device."""
        return self.realise(self.random_state(n_skies, generator))

    def identity(self) -> dict[str, Any]:
        """Return plain values that define these skies."""
        return vars(self) | {"kind": type(self).__name__, "exposure": self.exposure.fingerprint}

    def _directions(self, state: Tensor) -> Tensor:
        return self.exposure.directions_at(state[0], self.exposure.sin_dec_at(state[1]))


class Scenario(Protocol):
    """A way to make skies that hold a signal."""

    @property
    def exposure(self) -> Exposure:
        """The exposure that the skies are seen with."""

    def draw(self, n_skies: int, generator: torch.Generator) -> Skies:
        """Draw skies, on the generator's device."""

    def null(self) -> Null:
        """Return the isotropic skies that these are to be told from."""


def _for_every_sky(values: Tensor, state: Tensor) -> Tensor:
    return values.to(state.device).expand(state.shape[1:]).contiguous()


@dataclass(frozen=True, eq=False)
class Isotropic(Null):
    """Skies that follow an exposure, and keep each event's energy, charge and observatory.

    They are isotropic, unless the exposure carries a dipole.
    """

    exposure: Exposure
    energy_eev: Tensor
    charge: Tensor | None = None
    recorded_by: Tensor | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return 2, len(self.energy_eev)

    def realise(self, state: Tensor) -> Skies:
        given = {name: getattr(self, name) for name in ("energy_eev", "charge", "recorded_by")}
        kept = {name: _for_every_sky(one, state) for name, one in given.items() if one is not None}
        return Skies(self._directions(state), **kept)

    def identity(self) -> dict[str, Any]:
        left_out = "recorded_by" if self.recorded_by is None else None
        return {name: value for name, value in super().identity().items() if name != left_out}

    def _directions(self, state: Tensor) -> Tensor:
        sin_dec = self._by_observatory(Exposure.sin_dec_at, state[1])
        return self.exposure.directions_at(state[0], sin_dec)

    def _by_observatory(self, function: Callable, values: Tensor, *further: Any) -> Tensor:
        """Call ``function(exposure, values, *further)`` for each observatory and its events."""
        if self.recorded_by is None:
            return function(self.exposure, values, *further)
        result = torch.empty_like(values)
        for index, part in enumerate(self.exposure.parts):
            own = (self.recorded_by == index).nonzero()[:, 0].to(values.device)
            result[:, own] = function(part, values[:, own], *further)
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Scrambled(Isotropic):
    """Skies in which each event also keeps its declination, so that no exposure is assumed."""

    sin_dec: Tensor

    def _directions(self, state: Tensor) -> Tensor:
        return sphere.on_parallels(_for_every_sky(self.sin_dec, state), math.tau * state[0])


@dataclass(frozen=True, eq=False)
class Background(Null):
    """Isotropic skies whose energies are drawn too.

    With a `charge_resolution` the events have the mixed composition, and an estimate of their
    charge with that width in ln Z.
    """

    exposure: Exposure
    n_events: int
    spectrum: Energies
    charge_resolution: float | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return 3 if self.charge_resolution is None else 5, self.n_events

    def realise(self, state: Tensor) -> Skies:
        charge = None
        if self.charge_resolution is not None:
            charge = smeared(charge_at("mixed", state[3]), self.charge_resolution, state[4])
        return Skies(self._directions(state), self.spectrum.energy_at(state[2]), charge)

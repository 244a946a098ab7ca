"""Batches of skies, and what scores them."""

from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.errors import InputError
from rayknit.sky.physics.exposure import Exposure

MAX_EVENTS = 200_000


def in_eev(energy: Any) -> Any:
    """Take the unit off a quantity. A bare number is in EeV already."""
    return energy if getattr(energy, "unit", None) is None else energy.to("EeV").value


def coordinates_deg(directions: np.ndarray) -> np.ndarray:
    """Return RA, Dec, l and b of ICRS vectors ``(..., 3)``, as ``(4, ...)``."""
    icrs = torch.tensor(directions, dtype=torch.float64)
    return np.degrees([*sphere.lon_lat(icrs), *sphere.lon_lat(sphere.icrs_to_galactic(icrs))])


def vectors_at(ra_deg: Any, dec_deg: Any) -> np.ndarray:
    """Return the ICRS unit vectors ``(..., 3)`` at these right ascensions and declinations."""
    return sphere.unit_vectors(*torch.tensor(np.radians([ra_deg, dec_deg]))).numpy()


@dataclass(frozen=True)
class Skies:
    """Skies with the same number of events, in single precision.

    Attributes
    ----------
    directions
        ICRS unit vectors, ``(n_skies, n_events, 3)``.
    energy_eev
        ``(n_skies, n_events)``.
    charge
        An estimate of each event's charge, if there is one, ``(n_skies, n_events)``.
    member
        Simulation truth: which events belong to a pattern, ``(n_skies, n_events)``.
    source, deflection
        Truth of a single source, ``(n_skies, 3)``: its direction, and the tangent vector D there
        in rad EV, which points to where the events are moved.
    recorded_by
        With several observatories, each event's index into `Exposure.parts`,
        ``(n_skies, n_events)``.
    """

    directions: Tensor
    energy_eev: Tensor
    charge: Tensor | None = None
    member: Tensor | None = None
    source: Tensor | None = None
    deflection: Tensor | None = None
    recorded_by: Tensor | None = None

    def __post_init__(self) -> None:
        shape = tuple(self.energy_eev.shape)
        others = [getattr(self, name).shape for name in self._of_events() if name != "directions"]
        if self.directions.shape != (*shape, 3) or any(other != shape for other in others):
            raise InputError(f"Energies of the shape {shape} need as many directions and charges.")

    def _of_events(self) -> list[str]:
        """Name the columns that have a value for each event."""
        of_skies = "source", "deflection"
        return [key for key, one in vars(self).items() if one is not None and key not in of_skies]

    @classmethod
    def from_arrays(
        cls, directions: Any, energy_eev: Any, charge: Any = None, recorded_by: Any = None
    ) -> "Skies":
        """Copy arrays of one sky, or of several."""

        def rows(values: Any) -> Tensor:
            return torch.tensor(values.astype("float32", order="C"))

        skies = cls(rows(directions), rows(energy_eev), None if charge is None else rows(charge))
        if recorded_by is not None:
            skies = replace(skies, recorded_by=torch.tensor(recorded_by))
        return skies[None] if skies.energy_eev.ndim == 1 else skies

    @property
    def n_events(self) -> int:
        """The number of events of each sky."""
        return self.energy_eev.shape[1]

    def __len__(self) -> int:
        return len(self.energy_eev)

    def __getitem__(self, index: Any) -> "Skies":
        return Skies(**{name: one[index] for name, one in vars(self).items() if one is not None})

    def above(self, threshold_eev: float) -> "Skies":
        """Return the events at or above an energy, of which each sky must have as many."""
        kept = self.energy_eev >= threshold_eev
        if kept.all():
            return self
        if len(kept.sum(dim=1).unique()) > 1:
            raise InputError(f"The skies differ in their events above {threshold_eev:g} EeV.")
        columns = {key: getattr(self, key)[kept] for key in self._of_events()}
        return replace(self, **{k: one.unflatten(0, (len(self), -1)) for k, one in columns.items()})

    def to(self, device: torch.device | str) -> "Skies":
        """Return the skies on another device."""
        return Skies(**{key: one.to(device) for key, one in vars(self).items() if one is not None})

    def followed_by(self, other: "Skies") -> "Skies":
        """Return these skies and then the others, with the columns that both have."""
        pairs = {f.name: (getattr(self, f.name), getattr(other, f.name)) for f in fields(self)}
        return Skies(**{name: torch.cat(pair) for name, pair in pairs.items() if None not in pair})


@dataclass(frozen=True)
class Description:
    """What a test tells a search, and through it the report, about itself.

    Attributes
    ----------
    method
        What it computes, in a sentence.
    scanned
        What it searches over, such as ``("the whole sky", "14 radii")``. The p-value allows for
        these, and for nothing else. None if it is not known.
    lowest_threshold_eev
        The lowest of its own thresholds. A list that was cut above it is refused.
    uses_charge
        Whether it is given the events' charge estimates.
    membership_prior
        Set by a test that has ``member_probabilities(skies, exposure)``: the skies under which
        those are calibrated, in words.
    """

    method: str = ""
    scanned: tuple[str, ...] | None = None
    lowest_threshold_eev: float | None = None
    uses_charge: bool = False
    membership_prior: str | None = None


class Statistic(Protocol):
    """A test statistic. It can be pickled, and called from several threads at once.

    It may also have a `Description` as ``description``; ``describe(skies, exposure)``, which
    returns each sky's most significant point; and a ``fingerprint``, which stands for all that
    its values depend on. Without one, its class and its attributes do. ``scanning(thresholds_eev)``
    and ``aimed_at(targets)`` return a copy that scans thresholds, or looks at a `Catalogue`.
    """

    @property
    def name(self) -> str:
        """What reports call it."""

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return a value for each sky, ``(n_skies,)``; larger is more like a pattern."""

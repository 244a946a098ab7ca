"""Point sources over an isotropic background, seen through a tracked Galactic field.

By Liouville's theorem a source's events arrive from those directions that lead back to it. So
isotropic events are led back, and weighted by their blur's density at the source. That keeps the
field's multiple images and its magnification.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.core.settings import NonNegative, Positive, Share, Whole, validated, within
from rayknit.errors import InputError
from rayknit.sky.inputs import Catalogue, get_exposure
from rayknit.sky.inputs.targets import read_targets
from rayknit.sky.physics.composition import Nuclei, charge_at, smeared
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy.fields import FIELDS, field_name
from rayknit.sky.physics.galaxy.paths import Arrivals, fisher_ratio, heavy_shares
from rayknit.sky.physics.spectrum import Spectrum
from rayknit.sky.simulate.null import Background
from rayknit.sky.simulate.single_source import EventCount, ObservatorySetting
from rayknit.sky.skies import Skies

# Each event starts as one of a pool, whose blur is widened so that a narrow image has over a
# hundred. Steps of Metropolis then bring it to the exact density, and part any copies.
_POOL_SIZE, _POOL_BLUR = 100_000, math.radians(2)
_N_STEPS, _ENERGY_STEP = 24, 0.03
_FAINTEST_SEEN = 1e-4  # of a typical source's events
_MOST_SOURCES = 100

Mixture = Literal["heavy"] | Nuclei


def _charges(nuclei: Mixture, quantile: Tensor, energy_eev: Tensor) -> Tensor:
    if nuclei != "heavy":
        return charge_at(nuclei, quantile)
    (lighter, share), (heavier, _) = heavy_shares(energy_eev).items()
    return torch.where(quantile < share, float(lighter), float(heavier))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Alike(Background):
    """A background with the sources' nuclei, so that no charge estimate gives a member away."""

    nuclei: Mixture

    def realise(self, state: Tensor) -> Skies:
        skies = super().realise(state)
        assert self.charge_resolution is not None
        charge = _charges(self.nuclei, state[3], skies.energy_eev)
        return replace(skies, charge=smeared(charge, self.charge_resolution, state[4]))


@validated(kw_only=True)
class TrackedSources:
    """Skies in which `n_signal` of `n_events` come from each source, through a Galactic field.

    Attributes
    ----------
    sources
        Names such as ``"Cen A"``, pairs of RA and Dec in degrees, or a catalogue's file.
    n_sources
        How many there are; one, or as many as are named. The others lie at random, in proportion
        to the flux that is seen from there.
    brightness
        A factor on `n_signal` for each source.
    field
        ``"jf12"``, ``"uf23-base"``, ..., or ``"all"`` for each in turn. Its turbulence is its own.
    field_strength
        A factor on the regular field. At 0 the patterns are plain blobs.
    smearing_deg
        The blur by extragalactic fields, per axis, at 10 EV. It scales as 1 / R.
    composition
        As for `SingleSource`, or ``"heavy"``: nitrogen, which gives way to silicon at 60 EeV.
    observatory, angular_resolution_deg, energy_resolution, charge_resolution
        As for `SingleSource`.
    """

    n_events: EventCount = 1000
    n_signal: Whole = 60
    sources: tuple[str | tuple[float, float], ...] = ()
    n_sources: Annotated[int, within(1, _MOST_SOURCES)] | None = None
    brightness: tuple[Positive, ...] = ()
    field: str = "jf12"
    field_strength: Annotated[float, within(0, 10)] = 1.0
    smearing_deg: Annotated[float, within(0, 180)] = 0.0
    composition: Mixture = "heavy"
    observatory: ObservatorySetting = "uniform"
    spectrum: Spectrum = Spectrum()
    angular_resolution_deg: NonNegative = 0.0
    energy_resolution: Share = 0.0
    charge_resolution: NonNegative | None = None

    def __post_init__(self) -> None:
        name = "all" if self.field.lower() == "all" else field_name(self.field)
        object.__setattr__(self, "field", name)
        if len(self._named.names) > len(self.counts):
            raise InputError(
                f"{len(self._named.names)} sources are named, of {len(self.counts)} in all."
            )
        if sum(self.counts) > self.n_events:
            raise InputError(f"Sources cannot give {sum(self.counts)} of {self.n_events} events.")

    @property
    def counts(self) -> list[int]:
        """The number of events from each source."""
        n_sources = self.n_sources or len(self._named.names) or len(self.brightness) or 1
        if len(self.brightness) not in (0, n_sources):
            raise InputError(f"Give a brightness for each of the {n_sources} sources, or for none.")
        return [round(self.n_signal * factor) for factor in self.brightness or [1] * n_sources]

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that the skies take in turn."""
        return tuple(FIELDS) if self.field == "all" else (self.field,)

    @cached_property
    def exposure(self) -> Exposure:
        """The observatory's exposure."""
        return get_exposure(self.observatory)

    @cached_property
    def _named(self) -> Catalogue:
        return read_targets([*self.sources]) if self.sources else Catalogue((), np.empty((0, 3)))

    def null(self) -> Background:
        """Return the same skies without the sources."""
        plain = self.exposure, self.n_events, self.spectrum, self.charge_resolution
        if self.charge_resolution is None:
            return Background(*plain)
        return _Alike(*plain, nuclei=self.composition)

    def draw(self, n_skies: int, generator: torch.Generator) -> Skies:
        """Draw skies, on the generator's device. The sources' events come first, in turn.

        With several sources, the skies' `source` has the shape ``(n_skies, n_sources, 3)``.
        """
        device = generator.device
        seed = int(torch.randint(2**62, (), generator=generator, device=device))
        generator, n_signal, n_fields = piece_generator(seed), sum(self.counts), len(self.fields)
        skies = self.null().draw(n_skies, generator)
        sources = torch.empty(n_skies, len(self.counts), 3)
        for first in range(min(n_fields, n_skies)):
            field, rows = self.fields[(seed + first) % n_fields], slice(first, None, n_fields)
            sources[rows], events = self._start(field, len(sources[rows]), generator)
            if not n_signal:
                continue
            owners = sources[rows].repeat_interleave(torch.tensor(self.counts), dim=1)
            events = self._settled(events.flatten(0, 1), owners.flatten(0, 1), field, generator)
            events = events.view(-1, n_signal, events.shape[-1])
            energy_eev, charge = self._energy_and_charge(events)
            skies.directions[rows, :n_signal] = events[..., :3]
            skies.energy_eev[rows, :n_signal] = energy_eev
            if skies.charge is not None and self.charge_resolution is not None:
                quantile = sphere.uniform(charge.shape, generator)
                skies.charge[rows, :n_signal] = smeared(charge, self.charge_resolution, quantile)
        member = (torch.arange(self.n_events) < n_signal).repeat(n_skies, 1)
        return replace(skies, member=member, source=sources.squeeze(1)).to(device)

    # An event is a row of its direction, and of the quantiles of its measured energy, its charge
    # and its energy's error.

    def _energy_and_charge(self, events: Tensor) -> tuple[Tensor, Tensor]:
        energy_eev = self.spectrum.energy_at(events[..., 3].contiguous())
        return energy_eev, _charges(self.composition, events[..., 4], energy_eev)

    def _images(self, events: Tensor, field: str) -> tuple[Tensor, Tensor]:
        energy_eev, charge = self._energy_and_charge(events)
        return Arrivals(events[:, :3]).images(
            field,
            smeared(energy_eev, self.energy_resolution, events[:, 5]) / charge,
            smearing=10 * math.radians(self.smearing_deg),
            blur=math.radians(self.angular_resolution_deg),
            strength=self.field_strength,
        )

    def _start(self, field: str, n_skies: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the sources ``(n_skies, n_sources, 3)``, and for each some events of the pool."""
        unlike = {"n_signal": 0, "sources": (), "n_sources": None, "brightness": ()}
        events, centres, sigma = _pool(replace(self, field=field, **unlike))  # type: ignore[arg-type]
        seen = torch.randint(_POOL_SIZE, (n_skies, len(self.counts)), generator=generator)
        sources = sphere.fisher(centres[seen], sigma[seen], generator)
        names = self._named.names
        sources[:, : len(names)] = torch.tensor(self._named.directions)
        wider = (sigma**2 + _POOL_BLUR**2).sqrt()

        def pick(source: Tensor, shape: tuple[int, ...], name: str | None = None) -> Tensor:
            steps = fisher_ratio(centres, wider, source[None])[:, 0].double().cumsum(0)
            if name is not None and steps[-1] < _FAINTEST_SEEN * _POOL_SIZE:
                raise InputError(
                    f"Through {field}, '{self.exposure.name}' sees next to no such nuclei from "
                    f"the source {name}. Choose another source, observatory or composition."
                )
            return torch.searchsorted(steps, sphere.uniform(shape, generator) * steps[-1])

        picked = [
            pick(sources[0, index], (n_skies, count), names[index])
            if index < len(names)
            else torch.stack([pick(source, (count,)) for source in sources[:, index]])
            for index, count in enumerate(self.counts)
        ]
        return sources, events[torch.cat(picked, dim=1)]

    def _settled(
        self, events: Tensor, sources: Tensor, field: str, generator: torch.Generator
    ) -> Tensor:
        """Let each event walk under the density of its source's events."""

        def log_density(rows: Tensor) -> tuple[Tensor, Tensor]:
            centres, sigma = self._images(rows, field)
            kappa = sigma**-2
            fisher = -kappa * (centres - sources).square().sum(dim=-1) / 2
            height = self.exposure.density(rows[:, :3]) * kappa / -(-2 * kappa).expm1()
            return fisher + height.log(), sigma

        current, stride = log_density(events)
        for step in range(_N_STEPS):
            trial = events.clone()
            trial[:, :3] = sphere.fisher(events[:, :3], stride * (1.5, 0.5)[step % 2], generator)
            shift = _ENERGY_STEP * torch.randn(len(events), generator=generator)
            trial[:, 3] = 1 - (1 - (events[:, 3] + shift).abs()).abs()  # reflected at 0 and 1
            proposed = log_density(trial)[0]
            moves = sphere.uniform(current.shape, generator).log() < proposed - current
            events, current = trial.where(moves[:, None], events), proposed.where(moves, current)
        return torch.cat([sphere.normalised(events[:, :3]), events[:, 3:]], dim=1)


@lru_cache(maxsize=2 * len(FIELDS))
def _pool(scenario: TrackedSources) -> tuple[Tensor, Tensor, Tensor]:
    """Return isotropic events, and the centre and the width of where each came from."""
    generator = piece_generator(0)
    directions = scenario.exposure.sample((_POOL_SIZE,), generator)
    events = torch.cat([directions, sphere.uniform((_POOL_SIZE, 3), generator)], dim=1)
    return events, *scenario._images(events, scenario.field)

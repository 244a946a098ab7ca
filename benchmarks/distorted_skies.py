"""Skies whose Galactic field is none of the nine, and skies with a plain blob."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from tracked_skies import AUGER, SPECTRUM, HeavySource, pool

from rayknit.core import sphere
from rayknit.sky.simulate.null import Background

N_WAVES, WAVE_NUMBER = 12, 1.5  # per axis: the warp changes its direction over about 60°


@dataclass(frozen=True, kw_only=True)
class DistortedSource(HeavySource):
    """Sources behind one field, which `seed` distorts.

    Every deflection is scaled by one factor from 0.8 to 1.25. A further deflection is added, which
    is a smooth random function of the arrival direction, with an rms of `warp` in rad EV.
    """

    seed: int = 0
    warp: float = 1.0

    @cached_property
    def _distorted(self):
        (field,), generator = self.fields, torch.Generator().manual_seed(self.seed)
        events = pool(field, self.charge, self.pool_size)
        arrivals, origins = events.directions, events.origins
        factor = 0.8 * (1.25 / 0.8) ** torch.rand(1, generator=generator)
        waves, amplitudes = torch.randn(2, 3, N_WAVES, generator=generator)
        phases = math.tau * torch.rand(N_WAVES, generator=generator)
        push = (WAVE_NUMBER * arrivals @ waves + phases).cos() @ amplitudes.T / math.sqrt(N_WAVES)

        def across(vectors):
            return vectors - origins * (vectors * origins).sum(dim=1, keepdim=True)

        deflection = sphere.separation(arrivals, origins)[:, None]
        step = (1 - factor) * deflection * sphere.normalised(across(arrivals))
        step += across(push) * (self.warp * events.charge / events.energy_eev)[:, None]
        return events._replace(
            origins=sphere.move(origins, sphere.normalised(step), step.norm(dim=1))
        )

    def _pool(self, index):
        return self._distorted


@dataclass(frozen=True, kw_only=True)
class Blob:
    """Events in a Fisher distribution around the source, with no order in energy, as Auger sees."""

    n_signal: int = 70
    n_events: int = 1387
    width_deg: float = 15.0

    def draw(self, n_skies, generator):
        skies = Background(AUGER, self.n_events, SPECTRUM).draw(n_skies, generator)
        sources = AUGER.sample((n_skies,), generator)
        for directions, source in zip(skies.directions, sources, strict=True):
            many = source.expand(1000 * self.n_signal, 3)
            many = sphere.fisher(many, math.radians(self.width_deg), generator)
            seen = AUGER.max_density * sphere.uniform((len(many),), generator) < AUGER.density(many)
            directions[: self.n_signal] = many[seen][: self.n_signal]
        return replace(skies, source=sources)

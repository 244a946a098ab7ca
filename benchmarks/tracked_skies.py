"""Skies with heavy nuclei from sources, made from events that are backtracked one by one.

They share no table with the tests that they measure. A pool of isotropic events is tracked through
the regular field once, and kept in the cache. An event of the pool is blurred by T/R, with JF12's
T at its arrival direction, and by 1°. A source's events are drawn from the pool, each at most
once in a sky, with the Fisher density of that blur at the source as their weight.

Run this file to make the nine pools.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import torch
from astropy_healpix import xyz_to_healpix

from rayknit import sky
from rayknit.core import sphere
from rayknit.core.parallel import Workers, piece_generator
from rayknit.output import cache_directory
from rayknit.sky.physics.galaxy import maps
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.physics.galaxy.tracker import track
from rayknit.sky.simulate.null import Background
from rayknit.sky.skies import Skies

NINE = tuple(FIELDS)
POOL_SIZE = 300_000
PIECE_SIZE = 20_000
AUGER, SPECTRUM = sky.get_exposure("auger"), sky.Spectrum()


class Pool(NamedTuple):
    """Isotropic events, with the direction that each leads back to. Vectors are ICRS."""

    directions: torch.Tensor
    energy_eev: torch.Tensor
    charge: torch.Tensor
    origins: torch.Tensor
    kappa: torch.Tensor

    def weights(self, source):
        """Return the Fisher density of each event's blur at a source, times 2 pi."""
        exponent = (self.origins @ source).sub_(1).mul_(self.kappa).clamp_(min=-60)
        return exponent.exp_().mul_(self.kappa / -(-2 * self.kappa).expm1())

    def pick(self, weights, n, generator):
        """Return the indices of `n` different events."""
        steps, picked = weights.double().cumsum(0), {}
        while len(picked) < n:
            quantiles = torch.rand(n, generator=generator, dtype=torch.float64)
            picked |= dict.fromkeys(torch.searchsorted(steps, quantiles * steps[-1]).tolist())
        return torch.tensor(list(picked)[:n], dtype=torch.int64)


def _piece(field, charge, size, index):
    generator = piece_generator(0, [*NINE, "none"].index(field), charge or 0, index)
    directions, energy = AUGER.sample((size,), generator), SPECTRUM.sample((size,), generator)
    silicon = sphere.uniform((size,), generator) < 1 / (1 + (60 / energy) ** 3)
    charges = torch.full((size,), float(charge)) if charge else 7.0 + 7.0 * silicon
    origins = galactic = sphere.normalised(sphere.icrs_to_galactic(directions.double())).numpy()
    if field != "none":
        origins = track(galactic, (energy / charges).numpy(), FIELDS[field], 1e-5)[0]
    pixels = xyz_to_healpix(*galactic.T, maps.NSIDE, order="ring")
    blur = torch.tensor(maps.straight_line_map().turbulent[pixels]) * charges / energy
    origins = sphere.galactic_to_icrs(torch.tensor(origins)).float()
    events = Pool(directions, energy, charges, origins, 1 / (blur**2 + math.radians(1) ** 2))
    left_the_galaxy = origins[:, 0].isfinite()
    return {name: values[left_the_galaxy].numpy() for name, values in events._asdict().items()}


@cache
def pool(field, charge=None, size=POOL_SIZE):
    """Return the pool of a field, or of "none", with nitrogen and silicon or with one charge."""
    piece_size = min(size, PIECE_SIZE)
    pieces = Workers(store=cache_directory() / "pools").map(
        partial(_piece, field, charge, piece_size),
        range(size // piece_size),
        f"Tracking a pool through {field}",
        key=[charge, piece_size],
    )
    return Pool(*(torch.cat([torch.tensor(p[name]) for p in pieces]) for name in Pool._fields))


@dataclass(frozen=True, kw_only=True)
class _Tracked:
    """Skies as Auger sees them. Sky i has field i modulo their number; its signal comes first."""

    fields: tuple[str, ...] = NINE
    n_events: int = 1387
    charge: int | None = None
    pool_size: int = POOL_SIZE

    exposure = AUGER

    def null(self):
        return Background(AUGER, self.n_events, SPECTRUM)

    def _pool(self, index):
        return pool(self.fields[index % len(self.fields)], self.charge, self.pool_size)

    def _skies(self, picked, generator, source=None):
        skies = self.null().draw(len(picked), generator)
        member = torch.zeros(skies.energy_eev.shape, dtype=torch.bool)
        for index, rows in enumerate(picked):
            events = self._pool(index)
            skies.directions[index, : len(rows)] = events.directions[rows]
            skies.energy_eev[index, : len(rows)] = events.energy_eev[rows]
            member[index, : len(rows)] = True
        return Skies(skies.directions, skies.energy_eev, member=member, source=source)


@dataclass(frozen=True, kw_only=True)
class HeavySource(_Tracked):
    """`n_signal` events from each source, whose direction is drawn by the flux seen from it.

    With several sources the skies' `source` has the shape ``(n_skies, n_sources, 3)``.
    """

    n_signal: int = 45
    n_sources: int = 1

    def draw(self, n_skies, generator):
        picked, sources = [], []
        for index in range(n_skies):
            events = self._pool(index)
            seen = torch.randint(len(events.kappa), (self.n_sources,), generator=generator)
            sources.append(
                sphere.fisher(events.origins[seen], events.kappa[seen].rsqrt(), generator)
            )
            rows = [events.pick(events.weights(s), self.n_signal, generator) for s in sources[-1]]
            picked.append(torch.cat(rows))
        return self._skies(picked, generator, torch.stack(sources).squeeze(1))


@dataclass(frozen=True, kw_only=True)
class CatalogueSky(_Tracked):
    """A `share` of the events from a catalogue, weighted by flux times exp(-d / 100 Mpc)."""

    catalogue: sky.Catalogue
    share: float = 0.055

    @cached_property
    def _weights(self):
        flux = self.catalogue.flux * math.e ** (-self.catalogue.distance_mpc / 100)
        objects = list(zip(torch.tensor(self.catalogue.directions).float(), flux, strict=True))
        pools = map(self._pool, range(len(self.fields)))
        return [sum(events.weights(at) * weight for at, weight in objects) for events in pools]

    def draw(self, n_skies, generator):
        n_signal = round(self.share * self.n_events)
        picked = [
            self._pool(index).pick(self._weights[index % len(self.fields)], n_signal, generator)
            for index in range(n_skies)
        ]
        return self._skies(picked, generator)


if __name__ == "__main__":
    for name in NINE:
        print(name, len(pool(name).kappa), "events", flush=True)

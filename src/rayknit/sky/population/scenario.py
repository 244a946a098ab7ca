"""Skies from a population of sources (Bister et al. 2021, section 2.2)."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import PlainSerializer
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.core.settings import Share, validated, within
from rayknit.errors import InputError
from rayknit.sky.inputs import get_exposure
from rayknit.sky.physics.exposure import SIN_DEC, Exposure
from rayknit.sky.physics.galaxy.fields import field_name
from rayknit.sky.physics.galaxy.lens import (
    LOCAL_TURBULENCE,
    PAPER,
    RAYS_PER_PIXEL,
    Lens,
    Optics,
    lens,
)
from rayknit.sky.physics.galaxy.maps import N_PIXELS, pixel_directions
from rayknit.sky.physics.propagation import CHARGES, DISTANCES_MPC, ENERGY_EDGES_EEV
from rayknit.sky.physics.spectrum import Energies, Spectrum
from rayknit.sky.population.drawing import Observer, PopulationEvents, Shells, Sources, draw_events
from rayknit.sky.population.matter import Matter
from rayknit.sky.population.universe import Universe, arrivals, continuum_weights
from rayknit.sky.simulate.null import Background
from rayknit.sky.simulate.single_source import EventCount, ObservatorySetting
from rayknit.sky.skies import Skies

DENSITY_RANGE = (1e-8, 100.0)
THRESHOLD_RANGE_EEV = (10.0, 300.0)

MEMBER_SHARE, MEMBER_COUNT = 0.005, 3
"""An event belongs to a pattern if its source gives at least this share and number of events."""

# The lens need not reach the rigidities of rarer nuclei, or of energies further off in resolution.
_NEGLIGIBLE_SHARE, _N_RESOLUTIONS = 1e-6, 2
# A weaker field crowds the events into so few bins of the lens that the smearing, which the lens
# holds too, would be off by more than 12% at 6 EV.
WEAKEST_WITH_SMEARING = 0.2
_SMEARING_RIGIDITY_EV = 10

_MatterSetting = Annotated[str | Path | Matter, PlainSerializer(Matter.record)]


@dataclass(frozen=True)
class ArrivalSpectrum(Energies):
    """The measured energies above a threshold, on average over all universes."""

    universe: Universe
    min_energy_eev: float

    def tabulated(self, n_points: int) -> tuple[np.ndarray, np.ndarray]:
        universe = self.universe
        highest_eev = ENERGY_EDGES_EEV[-1] / universe.energy_scale
        energy_eev = np.geomspace(self.min_energy_eev, highest_eev, n_points)
        per_bin = arrivals(universe).continuum[0].sum(axis=1)
        return energy_eev, per_bin[_energy_bins(universe, energy_eev)] / energy_eev


def _energy_bins(universe: Universe, measured_eev: np.ndarray) -> np.ndarray:
    return np.digitize(measured_eev * universe.energy_scale, ENERGY_EDGES_EEV[1:-1])


@lru_cache(16)
def _cumulative_spectra(universe: Universe, n_shells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the spectra of a source, and of the continuum beyond the shells of matter."""
    source, continuum = arrivals(universe)
    if n_shells:
        continuum = np.tensordot(continuum_weights(universe)[:, n_shells:], source[n_shells:], 1)
    return source.cumsum(axis=2), continuum.cumsum(axis=2)


@lru_cache(4)
def _shells(matter: Matter | None, universe: Universe, optics: Optics, lowest_ev: float) -> Shells:
    density = np.empty((0, N_PIXELS)) if matter is None else matter.density.astype(float)
    means, overdensity = density.mean(axis=1), np.ones_like(DISTANCES_MPC)
    overdensity[: len(means)] = means
    shares = density / (N_PIXELS * means[:, None])
    proposals = shares * lens(optics, lowest_ev).most_rays / RAYS_PER_PIXEL
    faint = np.ascontiguousarray(continuum_weights(universe)[:, : len(means)] * means)
    return Shells(overdensity, shares.cumsum(axis=1), proposals.cumsum(axis=1), faint)


@lru_cache(64)
def _acceptance(exposure: Exposure) -> np.ndarray:
    density = exposure.density_at(torch.from_numpy(SIN_DEC).float())
    return density.double().numpy() / exposure.max_density


@validated
class Population:
    """Skies of a universe of sources, seen through the Galactic field by an observatory.

    Attributes
    ----------
    density
        Sources per cubic Mpc.
    observatory
        As for `get_exposure`.
    field
        ``"paper"`` for the laws D/R and T/R from the maps of JF12; or a field to track through,
        ``"jf12"`` or ``"uf23-base"`` and so on.
    rotate
        Rotate the field at random for each sky. By default only ``"paper"`` is, and only in a
        uniform universe.
    field_strength
        A factor on the Galaxy's regular and random fields.
    turbulence
        One T for the whole sky, in rad EV, in place of the field's own.
    angular_resolution_deg, energy_resolution
        The detector's widths, per axis and in ln E. The first is at least 1°, which is what
        smooths the lens's pixels out.
    spectrum
        If set, energies from this spectrum replace the simulated ones, rank for rank, before the
        deflection. The paper does so for AGASA. It must start at `min_energy_eev`.
    matter
        A `Matter`, or the file of its catalogue, for the sources to follow. `density` is then the
        mean over the universe. Without it they are spread uniformly.
    """

    density: Annotated[float, within(*DENSITY_RANGE)] = 1e-3
    n_events: EventCount = 1000
    observatory: ObservatorySetting = "uniform"
    min_energy_eev: Annotated[float, within(*THRESHOLD_RANGE_EEV)] = 40.0
    universe: Universe = Universe()
    field: str = PAPER
    rotate: bool | None = None
    field_strength: Annotated[float, within(0, 10)] = 1.0
    turbulence: Annotated[float, within(LOCAL_TURBULENCE, 100)] | None = None
    angular_resolution_deg: Annotated[float, within(1, 30)] = 1.0
    energy_resolution: Share = 0.0
    spectrum: Spectrum | None = None
    matter: _MatterSetting | None = None

    def __post_init__(self) -> None:
        if self.matter is not None and self.rotate:
            raise InputError("A field cannot be rotated against the matter. Leave rotate out.")
        if isinstance(self.matter, str | Path):
            object.__setattr__(self, "matter", Matter(self.matter))
        if self.spectrum and self.spectrum.min_energy_eev != self.min_energy_eev:
            raise InputError(
                f"The spectrum starts at {self.spectrum.min_energy_eev:g} EeV and the threshold is "
                f"{self.min_energy_eev:g} EeV. Give both the same min_energy_eev."
            )
        if self.universe.smearing_deg and self.field_strength < WEAKEST_WITH_SMEARING:
            raise InputError(f"Smearing needs a field_strength from {WEAKEST_WITH_SMEARING} up.")
        name = PAPER if self.field.lower() == PAPER else field_name(self.field)
        object.__setattr__(self, "field", name)
        if self.min_energy_eev * self.universe.energy_scale < ENERGY_EDGES_EEV[0]:
            raise InputError("The propagation table starts at a true energy of 10 EeV.")
        if not self._flux_by_group().any():
            raise InputError(f"These sources deliver nothing above {self.min_energy_eev:g} EeV.")

    @cached_property
    def exposure(self) -> Exposure:
        """The observatory's exposure."""
        return get_exposure(self.observatory)

    def null(self) -> Background:
        """Return isotropic skies with the population's mean spectrum."""
        spectrum = self.spectrum or ArrivalSpectrum(self.universe, self.min_energy_eev)
        return Background(self.exposure, self.n_events, spectrum)

    def lens(self) -> Lens:
        """Return the Galaxy's lens. The first call for a field computes it, and caches it."""
        return lens(*self._optics)

    @cached_property
    def _optics(self) -> tuple[Optics, float]:
        """What the lens is made of, and the rigidity that it must reach down to."""
        flux = self._flux_by_group()
        heaviest = CHARGES[flux > _NEGLIGIBLE_SHARE * flux.sum()].max()
        lowest_eev, strength = self.min_energy_eev * self.universe.energy_scale, self.field_strength
        lowest_ev = lowest_eev * math.exp(-_N_RESOLUTIONS * self.energy_resolution) / heaviest
        # The lens is read at the rigidity over the field's strength, which must spare the smearing.
        smearing = _SMEARING_RIGIDITY_EV * math.radians(self.universe.smearing_deg)
        optics = Optics(self.field, self.turbulence, smearing and round(smearing / strength, 9))
        return optics, float(lowest_ev / max(strength, 1))

    def draw(
        self, n_skies: int, generator: torch.Generator, *, universe_seed: int | None = None
    ) -> Skies:
        """Draw skies with their members, on the generator's device.

        Populations that differ only in their observatory see the same sources, sky for sky, if
        they are given the same `universe_seed` and `n_skies`.
        """
        events = self.draw_events(n_skies, generator, universe_seed=universe_seed)
        source = torch.from_numpy(events.source).long() + 1
        counts = source.new_zeros(n_skies, self.universe.n_sources + 1)
        counts.scatter_add_(1, source, source.clamp(max=1))
        member = (counts >= max(MEMBER_SHARE * self.n_events, MEMBER_COUNT)).gather(1, source)
        directions, energy_eev = map(torch.from_numpy, events[:2])
        return Skies(directions, energy_eev, member=member).to(generator.device)

    def draw_events(
        self, n_skies: int, generator: torch.Generator, *, universe_seed: int | None = None
    ) -> PopulationEvents:
        """Draw skies as arrays, with each event's charge and source."""
        shape, seen = (n_skies, self.n_events), (self.exposure, generator, universe_seed)
        if self.spectrum is None:
            return self._events(np.empty(shape, np.float32), None, *seen)
        energy_eev = self.spectrum.sample(shape, generator).cpu().numpy()
        simulated_eev = self._of_equal_rank(energy_eev, generator)
        return self._events(energy_eev, simulated_eev, *seen)

    def draw_given(
        self,
        energy_eev: Tensor,
        exposure: Exposure,
        n_skies: int,
        generator: torch.Generator,
        by_rank: bool = False,
        *,
        universe_seed: int | None = None,
    ) -> Skies:
        """Draw skies that have a list's energies, ``(n_events,)``, and follow its exposure.

        Each event's source and charge are drawn given its energy. With `by_rank` they are those
        of the simulated event that has the same rank in energy, as in the paper.
        """
        if energy_eev.ndim != 1 or not energy_eev.log().isfinite().all():
            raise InputError("The energies must be one row of numbers above 0.")
        energies = np.tile(energy_eev.float().cpu().numpy(), (n_skies, 1))
        simulated_eev = self._of_equal_rank(energies, generator) if by_rank else energies
        events = self._events(energies, simulated_eev, exposure, generator, universe_seed)
        return Skies(*map(torch.from_numpy, events[:2])).to(generator.device)

    def _flux_by_group(self) -> np.ndarray:
        first = _energy_bins(self.universe, np.array(self.min_energy_eev))
        return arrivals(self.universe).continuum[0, first:].sum(axis=0)

    def _of_equal_rank(self, energy_eev: np.ndarray, generator: torch.Generator) -> np.ndarray:
        """Draw the universe's own energies, and order them like the given ones."""
        own = ArrivalSpectrum(self.universe, self.min_energy_eev)
        drawn = own.sample(energy_eev.shape, generator).cpu().numpy()
        return np.take_along_axis(np.sort(drawn), energy_eev.argsort().argsort(), axis=1)

    def _events(
        self,
        energy_eev: np.ndarray,
        simulated_eev: np.ndarray | None,
        exposure: Exposure,
        generator: torch.Generator,
        universe_seed: int | None = None,
    ) -> PopulationEvents:
        universe, shape = self.universe, energy_eev.shape
        if (self.field == PAPER and not self.matter) if self.rotate is None else self.rotate:
            turning = generator if universe_seed is None else piece_generator(universe_seed)
            rotations = sphere.random_rotations(shape[0], turning).cpu()
        else:
            rotations = sphere.galactic_to_icrs(torch.eye(3)).T.expand(shape[0], 3, 3)
        shells = _shells(self.matter, universe, *self._optics)
        sources = Sources(
            *_cumulative_spectra(universe, len(shells.places)),
            self.density,
            universe.n_sources,
            universe.luminosity_spread_dex * math.log(10),
        )
        observer = Observer(
            self.lens(),
            pixel_directions(),
            _acceptance(exposure),
            self.min_energy_eev,
            universe.energy_scale,
            self.energy_resolution,
            math.radians(self.angular_resolution_deg),
            self.field_strength,
        )
        directions, charges = np.empty((*shape, 3), np.float32), np.empty(shape, np.int8)
        events = PopulationEvents(directions, energy_eev, charges, np.empty(shape, np.int16))
        bins = None if simulated_eev is None else _energy_bins(universe, simulated_eev)
        seed = torch.randint(2**62, (), generator=generator, device=generator.device)
        rng = np.random.default_rng(int(seed))
        placing = rng if universe_seed is None else np.random.default_rng(universe_seed)
        turns = rotations.double().contiguous().numpy()
        draw_events(sources, shells, observer, turns, bins, events, placing, rng)
        return events

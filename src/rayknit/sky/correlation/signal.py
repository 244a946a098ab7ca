"""Maps of the density of a catalogue's events over that of null events."""

import math
import threading
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayknit.core.parallel import Workers
from rayknit.core.simd import LANES
from rayknit.sky.correlation import flux, grid
from rayknit.sky.correlation.assumptions import NO_FIELD, Assumptions
from rayknit.sky.correlation.flux import Groups, Way
from rayknit.sky.correlation.objects import Objects
from rayknit.sky.correlation.profile import BRIGHTEST, FAINTEST
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.simulate.tracked import Mixture

# With fields, a layer of the maps is for the events of one energy. The layers are uniform in
# ln(1 + knee / E), from the highest energies down to 7 EeV; at 40 EeV one is 6% wide.
_KNEE_EEV, _LAYER_STEP, _LAYER_COUNTS = 60.0, 0.035, (32, 48, 64)
# In Auger's likelihood it is for all events above a threshold, which sets only the attenuation.
_THRESHOLDS_EEV = 40 * 1.15 ** np.arange(-10, 11)
# A way that brings less of the flux into view than this is not scaled up to a share of the events.
_LEAST_SEEN = 1e-3
_TYPICAL_EEV = 40, 60

# Each field as it is, with the blur of its isotropic turbulence alone; and weaker or stronger by
# the uncertainty of the energy scale, with all of its blur. The numbers are the prior.
_WITH_A_FIELD = {(1.0, 0.75): 0.6, (0.87, 1.0): 0.2, (1.15, 1.0): 0.2}
_WITHOUT = (Way(NO_FIELD, smearing_deg=4), *(Way(NO_FIELD, angle_deg=a) for a in (6, 10, 15, 23)))

_BUILDING = threading.Lock()


class Tables(NamedTuple):
    """The maps of some ways, in sets of `LANES`.

    Attributes
    ----------
    maps
        The signal's density over the null's, ``(n_sets, n_layers, N_POINTS, LANES)``.
    means
        Their means over each observatory's null events, ``(n_sets, n_observatories, n_layers,
        LANES)``. The share of such events that is signal is in proportion to this.
    """

    maps: Tensor
    means: Tensor


@dataclass(frozen=True)
class Signal:
    """What a catalogue sends to us. Signals are equal if their fingerprints are."""

    objects: Objects = field(compare=False)
    assumed: Assumptions = field(compare=False)
    fingerprint: str

    @cached_property
    def priors(self) -> dict[Way, float]:
        """The ways that the test tries. Each field has the same prior, and so has none."""
        if self.assumed.is_augers:
            return {Way(NO_FIELD, angle_deg=angle): 1 / LANES for angle in flux.ANGLES_DEG.tolist()}
        priors, names = {}, self.assumed.field
        for name in names:
            own = {Way(name, *factors): prior for factors, prior in _WITH_A_FIELD.items()}
            if name == NO_FIELD:
                own = dict.fromkeys(_WITHOUT, 1 / len(_WITHOUT))
            for way, prior in own.items():
                smearing = math.hypot(way.smearing_deg, self.assumed.smearing_deg)
                priors[way._replace(smearing_deg=smearing)] = prior / len(names)
        return priors

    @cached_property
    def groups(self) -> Groups:
        """The objects, with the faint ones merged."""
        typical = self.objects.shares(np.array(_TYPICAL_EEV, float), above=True).mean(axis=1)
        return Groups.of(self.objects.directions, typical)

    @property
    def nuclei(self) -> Mixture:
        """The assumed nuclei. Auger's likelihood has no use for more than one kind."""
        return "proton" if self.assumed.is_augers else self.assumed.composition

    def layers(self, energy_eev: Tensor, threshold_eev: Tensor) -> Tensor:
        """Return the layer of events that are selected by a threshold. The shapes broadcast."""
        if self.assumed.is_augers:
            edges = torch.tensor(np.sqrt(_THRESHOLDS_EEV[1:] * _THRESHOLDS_EEV[:-1])).float()
            return torch.bucketize(threshold_eev.contiguous(), edges).expand_as(energy_eev)
        place = (_KNEE_EEV / energy_eev).log1p() / _LAYER_STEP
        return place.long().clamp(0, _LAYER_COUNTS[-1] - 1)

    def energies(self, last_layer: int) -> np.ndarray:
        """Return the energies of a few more layers than are needed, so that tables are shared."""
        if self.assumed.is_augers:
            return _THRESHOLDS_EEV
        n_layers = next(count for count in _LAYER_COUNTS if count > last_layer)
        return _KNEE_EEV / np.expm1((np.arange(n_layers) + 0.5) * _LAYER_STEP)

    def shares(self, energies_eev: np.ndarray) -> np.ndarray:
        """Return each object's share of the flux in the layers of these energies."""
        return self.objects.shares(energies_eev, above=self.assumed.is_augers)

    def tables(self, sites: tuple[Exposure, ...], last_layer: int) -> Tables:
        """Return the maps of the `priors`' ways. The last few are kept."""
        with _BUILDING:
            return _kept_tables(self, sites, len(self.energies(last_layer)) - 1)

    def tables_of(self, ways: list[Way], sites: tuple[Exposure, ...], last_layer: int) -> Tables:
        """Make the maps of any ways, up to a layer, for the null events of these observatories."""
        energies = self.energies(last_layer)
        blurred, points = _blurred(self, len(energies) - 1), grid.points()
        alike = [list(some) for _, some in groupby(ways, lambda way: way[:2])]
        arrivals, tilt = grid.arrivals(), null_flux(sites[0], points)[:, None]
        maps = torch.ones(-(-len(ways) // LANES), len(energies), grid.N_POINTS, LANES)

        def fill(layer: int) -> None:
            energy, index = torch.tensor([energies[layer]]).float(), torch.tensor(layer)
            columns = [
                sum(
                    share * flux.at_blur(grid.look_up(blurred, index, sources), sigma)
                    for share, sources, sigma in flux.images(arrivals, energy, some, self.nuclei)
                )
                / tilt
                for some in alike
            ]
            for one, values in zip(maps, torch.cat(columns, dim=1).split(LANES, 1), strict=True):
                one[layer, :, : values.shape[1]] = values

        Workers().map(fill, range(len(energies)), "Mapping the catalogue")
        weights = torch.stack([null_weights(site) for site in sites])
        seen = (weights @ maps).amax(dim=2, keepdim=True).clamp(min=_LEAST_SEEN)
        if not self.assumed.is_augers:
            # At an energy where a field hides the objects, fewer of the events are theirs.
            typical = torch.tensor((energies > _TYPICAL_EEV[0]) & (energies < _TYPICAL_EEV[1]))
            seen = seen.maximum(seen[:, typical].mean(dim=1, keepdim=True))
        maps.div_(seen).clamp_(FAINTEST, BRIGHTEST)
        return Tables(maps, (weights @ maps).clamp(max=1).transpose(1, 2).contiguous())


def null_weights(exposure: Exposure) -> Tensor:
    """Return the share of the null events at each of the grid's points."""
    weights = grid.areas() * exposure.density(grid.points().double())
    return (weights / weights.sum()).float()


def null_flux(exposure: Exposure, directions: Tensor) -> Tensor:
    """Return the null's flux over an isotropic one. A dipole is the background's alone."""
    vector = np.zeros(3) if exposure.dipole is None else exposure.dipole.vector
    return 1 + directions @ directions.new_tensor(vector)


@lru_cache(maxsize=2)
def _blurred(signal: Signal, last_layer: int) -> Tensor:
    shares = signal.shares(signal.energies(last_layer))
    return flux.blurred(signal.groups.centres, signal.groups.sums(shares))


@lru_cache(maxsize=3)
def _kept_tables(signal: Signal, sites: tuple[Exposure, ...], last_layer: int) -> Tables:
    return signal.tables_of(list(signal.priors), sites, last_layer)

"""A source of nitrogen and silicon that is seen through the Galactic field."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from astropy_healpix import xyz_to_healpix
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.simd import LANES
from rayknit.sky.networks.mixture.bells import Images, Tiles, lattice
from rayknit.sky.networks.mixture.images import lead_back
from rayknit.sky.networks.mixture.sources import COARSE, FINE, Sources, arrivals, shared
from rayknit.sky.networks.tracks.seeds import typical_size
from rayknit.sky.physics.composition import CHARGE_OF, charge_ratios
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.skies import Skies


class Variant(NamedTuple):
    """What a source and the field may be like.

    Attributes
    ----------
    strength
        A factor on the field or, which is the same, on the charges.
    silicon
        The share of silicon beside nitrogen. With None it rises with energy, as Auger measures.
    smearing
        T in rad EV, beside that of JF12's turbulence: striation and extragalactic fields.
    size
        The number of events, over what it typically takes to reach 3 sigma.
    """

    prior: float
    strength: float = 1.0
    silicon: float | None = None
    smearing: float = 0.3
    size: float = 1.0


STRENGTHS, SMEARINGS = (1.0, 0.78, 1.28), (0.3, 0.9)
VARIANTS = (
    Variant(0.45),
    Variant(0.15, smearing=0.9, size=1.2),
    Variant(0.12, strength=0.78),
    Variant(0.12, strength=1.28),
    Variant(0.08, silicon=0, size=0.8),
    Variant(0.05, silicon=1, size=1.2),
    Variant(0.03, smearing=0.9, size=3.5),
)

_SCANNED = Variant(1, smearing=0.6)  # Wide enough not to slip between the scan's sources.
_CHARGES = (7, 14)
_LEAST_SCANNED = (0.2, 0.42)  # Images with smaller shares hold 3% of what the events say.
_SOFTNESS = 1 / paths.node_rigidity_ev(torch.arange(paths.N_NODES).float())  # 1 / R at each node.
_GROUPS = tuple(CHARGE_OF[name] for name in ("h", "he", "n", "si", "fe"))
_BLUR = math.radians(1.7)  # The detector's resolution, and the table's.
_TYPICAL_T = 0.72  # rad EV. A track that is as wide needs as many events.
_COS_AROUND_PEAK = math.cos(math.radians(8.3))  # What sixteen sources of the fine lattice cover.
_SCAN_REACH = 1.5  # In widths, beyond a tile's furthest source.


@cache
def _fine_tiles() -> Tiles:
    """Return a tile around each source of the fine lattice."""
    points = lattice(FINE).directions
    # A slight tilt settles the ties of the lattice alike on every machine.
    tilted = points.double() + torch.tensor([1e-4, 2e-4, 3e-4])
    return Tiles(points, (tilted @ points.double().T).topk(LANES).indices)


def _mean_softness(energy_eev: Tensor) -> Tensor:
    """Return the mean of 1 / R over the last axis, for nitrogen and silicon."""
    shares = paths.heavy_shares(energy_eev)
    charge = _CHARGES[0] * shares[_CHARGES[0]] + _CHARGES[1] * shares[_CHARGES[1]]
    return (charge / energy_eev).clamp(max=_SOFTNESS[-1]).mean(dim=-1)


def source_size(energy_eev: Tensor, n_events: int, exposure: Exposure) -> Tensor:
    """Return about how many of `n_events` a source needs for 3 sigma, at such energies."""
    density = torch.tensor(n_events * arrivals(exposure)[2])
    return typical_size(density, _TYPICAL_T * _mean_softness(energy_eev))


def _sigma(turbulent: Tensor, smearing: Tensor, softness: Tensor) -> Tensor:
    return ((turbulent**2 + smearing**2) * softness.square()).add_(_BLUR**2).sqrt_()


@lru_cache(16)
def _magnifications(
    exposure: Exposure, tiles: Tiles, fields: tuple[str, ...], smearings: tuple[float, ...]
) -> Tensor:
    """Return m at each node of rigidity, ``(n_smearings, n_fields, n_sources, n_nodes)``."""
    directions, weights, _ = arrivals(exposure)
    nodes = torch.arange(paths.N_NODES)[:, None, None].expand(-1, 1, weights.shape[1])
    centres, turbulent = lead_back(directions, nodes, fields)
    smearing, softness = torch.tensor(smearings)[:, None, None], _SOFTNESS.view(-1, 1, 1, 1)
    sigma = _sigma(turbulent[:, None, None], smearing, softness)
    rigidity = torch.zeros(len(smearings), 1, dtype=torch.int64)
    images = Images(centres, rigidity, sigma, weights[:, None, None].expand_as(sigma))
    return images.total_flux(tiles).movedim(0, -1).contiguous()


class Peaks(NamedTuple):
    """Each field's best source. All but `sources` have the shape ``(n_skies, n_fields)``.

    Attributes
    ----------
    sources
        Sixteen directions around it, for each variant.
    here, elsewhere
        The logarithms of the scan's Bayes factor around it, and on the rest of the sphere.
    sigma, shift
        The typical blur of its events, and how far it moves from the weakest field to the
        strongest, in radians.
    """

    sources: Sources
    here: Tensor
    elsewhere: Tensor
    sigma: Tensor
    shift: Tensor


class FieldSearch:
    """Some skies, led back through some fields."""

    def __init__(
        self, skies: Skies, exposure: Exposure, fields: Sequence[str], charge_resolution: float
    ) -> None:
        self.exposure, self.fields = exposure, tuple(fields)
        charges = torch.outer(torch.tensor(STRENGTHS), torch.tensor(_CHARGES)).flatten()
        # An image takes the nearest node's rigidity. Between nodes m has peaks that no table holds.
        self._nodes = paths.node_place(skies.energy_eev[:, None] / charges[:, None]).round_().long()
        self._centres, self._turbulent = lead_back(skies.directions, self._nodes, fields)
        self._silicon = torch.as_tensor(paths.heavy_shares(skies.energy_eev)[14])
        self._ratios = None
        if skies.charge is not None:
            ratios = charge_ratios(skies.charge, _GROUPS, charge_resolution)
            self._ratios = ratios[:, None, [_GROUPS.index(charge) for charge in _CHARGES]]
        self.density = skies.n_events * arrivals(exposure)[2]
        self.softness = _mean_softness(skies.energy_eev)
        self._size = source_size(skies.energy_eev, skies.n_events, exposure)

    def _images(self, variants: Sequence[Variant]) -> Images:
        first = torch.tensor([len(_CHARGES) * STRENGTHS.index(v.strength) for v in variants])
        rigidity = first[:, None] + torch.arange(len(_CHARGES))
        smearing = torch.tensor([v.smearing for v in variants])[:, None, None]
        softness = _SOFTNESS.take(self._nodes)[:, rigidity]
        sigma = _sigma(self._turbulent[:, None, None], smearing, softness)
        weight = torch.empty_like(sigma)
        for row, variant in enumerate(variants):
            weight[:, row, 1] = self._silicon if variant.silicon is None else variant.silicon
        torch.sub(1, weight[:, :, 1], out=weight[:, :, 0])
        if self._ratios is not None:
            weight *= self._ratios
        return Images(self._centres, rigidity, sigma, weight, paired=True)

    def _spectra(self, images: Images) -> Tensor:
        """Return the mean weight at each node of rigidity, ``(n_skies, n_variants, n_nodes)``."""
        spectra = torch.zeros(*images.weight.shape[:2], paths.N_NODES)
        nodes = self._nodes[:, images.rigidity].flatten(2)
        spectra.scatter_add_(2, nodes, images.weight.flatten(2))
        return spectra / images.weight.shape[-1]

    def scan(self) -> Sources:
        """Weigh sources all over the sphere, roughly: by the images that say the most."""
        tiles = lattice(COARSE, _SCAN_REACH)
        images = replace(self._images([_SCANNED]), paired=False)
        images.weight.mul_(images.weight > torch.tensor(_LEAST_SCANNED)[:, None])
        table = shared(_magnifications, self.exposure, tiles, self.fields, (_SCANNED.smearing,))
        seen = (self._spectra(images) @ table.flatten(0, 2).T).view(-1, *table.shape[:3])
        return Sources.weigh(images, tiles, None, seen, self._size[:, None])

    def _around(self, centres: Tensor) -> Sources:
        """Weigh every variant near its centre ``(n_skies, n_fields, n_strengths, 3)``."""
        nearest = _nearest(centres)[..., [STRENGTHS.index(v.strength) for v in VARIANTS]]
        tiles, images, chosen = _fine_tiles(), self._images(VARIANTS), nearest.mT[..., None]
        table = shared(_magnifications, self.exposure, lattice(FINE), self.fields, SMEARINGS)
        maps = torch.tensor([SMEARINGS.index(v.smearing) for v in VARIANTS])[:, None]
        maps = maps * len(self.fields) + torch.arange(len(self.fields))
        rows = maps[..., None] * table.shape[2] + tiles.members[chosen].flatten(-2)
        by_node = torch.nn.functional.embedding(rows.flatten(2), table.flatten(0, 2))
        seen = (by_node @ self._spectra(images)[..., None]).view_as(rows)
        size = self._size[:, None] * torch.tensor([variant.size for variant in VARIANTS])
        return Sources.weigh(images, tiles, chosen, seen, size)

    def peaks(self) -> Peaks:
        """Scan the sphere, and look closely at each field's best source."""
        scan = self.scan()
        evidence, directions = scan.evidence[:, 0], scan.tiles.directions
        top, best = evidence.max(dim=-1, keepdim=True)
        odds = (evidence - top).clamp_(min=-60).exp_()
        peak = directions[best[..., 0]]
        around = peak @ directions.T > _COS_AROUND_PEAK
        here, elsewhere = ((odds * part).sum(-1).log() + top[..., 0] for part in (around, ~around))

        # One step of expectation-maximisation, which also follows the source as the field grows.
        amplitude = scan.amplitude[:, 0].gather(-1, best)[..., 0]
        sums, count, precision = scan.images.claimed(peak, amplitude)
        centres = sphere.normalised(sums + peak[:, :, None])
        shift = sphere.separation(centres[:, :, 1], centres[:, :, 2])
        sigma = ((count + 1) / (precision + 1)).sqrt()
        return Peaks(self._around(centres), here, elsewhere, sigma, shift)


def _nearest(directions: Tensor) -> Tensor:
    """Return the index of the fine lattice's nearest source."""
    pixels = xyz_to_healpix(*directions.double().movedim(-1, 0).numpy(), FINE, order="nested")
    return torch.from_numpy(pixels)

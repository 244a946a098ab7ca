"""The patterns that a source can leave through the Galactic field, or as a plain blob.

A pattern leads each event back to a spot on the sky, one for each nucleus that the event may be.
A source's density at the event is the Fisher density of those spots at the source.
"""

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
import torch
from astropy_healpix import bilinear_interpolation_weights

from rayknit.core import sphere
from rayknit.sky.inputs import Observatory
from rayknit.sky.physics.caps import N_DECLINATIONS, blurred_density
from rayknit.sky.physics.composition import NAMED
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.physics.galaxy.paths import Arrivals, heavy_shares
from rayknit.sky.region import cell_centres, cell_side
from rayknit.sky.source_fit import grid

_UNSCALED, _SCALED = {1.0: 1.0}, {0.8: 0.25, 1.0: 0.5, 1.25: 0.25}
# Each composition's prior, and that of the factors on the field's strength. For the others a
# neighbour in charge, or the allowance for the field's error, stands in for those factors.
COMPOSITIONS = {
    "protons": (0.06, _UNSCALED),
    "helium": (0.12, _SCALED),
    "H, He and CNO": (0.1, _UNSCALED),
    "nitrogen": (0.2, _SCALED),
    "nitrogen and silicon": (0.4, _SCALED),
    "silicon": (0.08, _UNSCALED),
    "iron": (0.04, _UNSCALED),
}
# A factor on the field's own turbulence, and extragalactic smearing in rad EV.
BLURS = ((0.65, 0.2), (1.0, 0.5), (1.0, 1.5))
CHARGES = (1, 2, 7, 14, 26)
BLOB_WIDTHS = tuple(np.radians(np.geomspace(1, 38, 10)))
_USUAL_RESOLUTIONS = (1.0, 0.15)  # where the observatory's are not known

# What is seen of a source is tabulated for the pixels of nside 16, at rigidities that are evenly
# spaced in ln(1 + knee / R). No spot there is so narrow that it could fall between the pixels.
_SEEN_ORDER, _KNEE_EV, _NODE_STEP, _LEAST_SEEN_BLUR = 4, 10.0, 0.1, math.radians(2.5)
# A source counts as seen at least this well. That can only lower the evidence for it.
_LEAST_SEEN = 0.02
# The table is good to about this share. Beyond so many events its errors could pass for a source,
# so it is raised by up to that much.
_SEEN_ERROR, _MANY_EVENTS = 0.03, 3000
_BLOCK_RADIUS = 0.85  # in sides of the block: no centre of a pixel in it lies farther out


class Pattern(NamedTuple):
    """One way to see a source. A blob has no field and no composition."""

    prior: float
    field: str | None = None
    composition: str | None = None
    strength: float = 1.0
    turbulence: float = 0.0
    smearing_rad_ev: float = 0.0
    width: float = 0.0


def _shares(composition: str, energy_eev: np.ndarray) -> dict[int, np.ndarray | float]:
    """Return each nucleus' share of the events at these energies, by its charge."""
    if composition == "nitrogen and silicon":
        return {z: np.asarray(share) for z, share in heavy_shares(torch.tensor(energy_eev)).items()}
    if composition == "H, He and CNO":
        mixed = NAMED["mixed"]
        return {1: mixed.h, 2: mixed.he, 7: mixed.c + mixed.n + mixed.o}
    return {{"protons": 1, "helium": 2, "nitrogen": 7, "silicon": 14, "iron": 26}[composition]: 1.0}


class Patterns:
    """All patterns, for the events of one sky.

    `by_charge` is as for `Chains`, and `recorded_by` has each event's part of the exposure.

    Attributes
    ----------
    patterns
        Those through a field, and then the blobs. The priors of each kind add up to 1.
    spots
        The same as the kernels take them.
    is_blob
        ``(n_patterns,)``.
    """

    def __init__(
        self,
        directions: np.ndarray,
        energy_eev: np.ndarray,
        site: Observatory,
        fields: tuple[str, ...],
        by_charge: Mapping[int, np.ndarray] | None = None,
        recorded_by: np.ndarray | int = 0,
    ) -> None:
        given = site.angular_resolution_deg, site.energy_resolution
        detector = tuple(
            usual if width is None else width
            for width, usual in zip(given, _USUAL_RESOLUTIONS, strict=True)
        )
        beams = [
            (name, strength, prior * share, _shares(name, energy_eev))
            for name, (prior, strengths) in COMPOSITIONS.items()
            for strength, share in strengths.items()
        ]
        # A stronger field bends as a higher charge does.
        charges = sorted({z * strength for _, strength, _, shares in beams for z in shares})
        rigidity_ev = energy_eev / np.array(charges)[:, None]
        rays = _rays(Arrivals(torch.tensor(directions)), rigidity_ev, fields, detector)
        unbent = np.zeros((1, *rays.shape[2:]), np.float32)
        unbent[0, :3] = directions.T

        self.patterns: list[Pattern] = []
        shares: list[np.ndarray] = []
        nuclei, seen, ones = [], [], np.ones(len(energy_eev))
        margin = 1 + _SEEN_ERROR * max(1 - _MANY_EVENTS / len(energy_eev), 0)
        for name, strength, prior, beam in beams:
            rows = np.array([charges.index(z * strength) for z in beam])
            weights = np.array([w * (by_charge[z] if by_charge else ones) for z, w in beam.items()])
            table: Any = sum(
                _seen(part, detector, rigidity_ev[rows], weights * (recorded_by == number))
                for number, part in enumerate(site.exposure.parts)
                if np.any(recorded_by == number)
            )
            for (index, field), blur in product(enumerate(fields), range(len(BLURS))):
                each = prior / len(fields) / len(BLURS)
                self.patterns.append(Pattern(each, field, name, strength, *BLURS[blur]))
                nuclei.append([*enumerate(index * len(charges) + rows, len(shares))])
                seen.append(table[[*FIELDS].index(field), blur] * margin)
            shares += [*weights]
        # A blob has the sky's own mixture, or one nucleus.
        mixtures = [ones, *(by_charge or {}).values()]
        for weights in mixtures:
            each = 1 / len(BLOB_WIDTHS) / len(mixtures)
            self.patterns += [Pattern(each, width=width) for width in BLOB_WIDTHS]
            nuclei += [[(len(shares), len(fields) * len(charges))]] * len(BLOB_WIDTHS)
            seen += [*_seen_as_blobs(site.exposure)]
            shares.append(weights)
        self._log_seen = np.log(np.array(seen, np.float32).clip(_LEAST_SEEN))
        self.is_blob = np.array([pattern.field is None for pattern in self.patterns])
        self.spots = grid.Spots(
            np.concatenate([rays.reshape(-1, *rays.shape[2:]), unbent]),
            np.array(shares, np.float32),
            np.concatenate(nuclei),
            np.cumsum([0, *map(len, nuclei)]),
            np.square([(p.turbulence, p.smearing_rad_ev, p.width) for p in self.patterns]),
        )

    def seen(self, which: np.ndarray, order: int, pixels: np.ndarray) -> np.ndarray:
        """Return how well a source in each pixel is seen, over the mean of all directions.

        `which` has the pattern of each row of `pixels`, ``(n, n_pixels)``.
        """
        different, index = np.unique(pixels, return_inverse=True)
        lon, lat = sphere.lon_lat(torch.tensor(cell_centres(order, different)))
        corners, weights = bilinear_interpolation_weights(
            lon.numpy() * u.rad, lat.numpy() * u.rad, 2**_SEEN_ORDER, order="nested"
        )
        return grid.interpolated(self._log_seen, which, index, corners, weights)

    def spots_of(self, which: int) -> np.ndarray:
        """Return one pattern's spots, ``(n_nuclei, n_rows, n_events)``."""
        n_events = self.spots.rays.shape[2]
        return grid.spots_of(self.spots, int(which), np.ones(n_events), 0.0)[..., :n_events]

    def inverse_rigidity(self, which: int) -> np.ndarray:
        """Return 1 / R in 1/EV for a pattern's nuclei, ``(n_nuclei, n_events)``; 0 for a blob."""
        rays = self.spots.nuclei[self.spots.starts[which] : self.spots.starts[which + 1], 1]
        return np.sqrt(self.spots.rays[rays, grid.SOFTNESS])


def blocks(order: int, pixels: np.ndarray) -> grid.Blocks:
    """Return NESTED pixels of nside 2**order as blocks."""
    centres = cell_centres(order, pixels).astype(np.float32)
    points = cell_centres(order + 2, grid.BLOCK * pixels[:, None] + np.arange(grid.BLOCK))
    points = np.ascontiguousarray(points.transpose(0, 2, 1), np.float32)
    return grid.Blocks(centres, points, _BLOCK_RADIUS * cell_side(order))


def _rays(
    arrivals: Arrivals, rigidity_ev: np.ndarray, fields: tuple[str, ...], detector: tuple
) -> np.ndarray:
    """Lead events back, ``(n_fields, n_rigidities, 6, n_events)``; see `grid.Spots`."""
    rigidity, rays = torch.tensor(rigidity_ev, dtype=torch.float32), []
    for field in fields:
        centres, sigma = arrivals.images(field, rigidity)
        # An error in the energy moves the spot along one axis. Here both share its variance.
        slip = detector[1] * (centres - arrivals.directions).norm(dim=-1)
        floor = math.radians(detector[0]) ** 2 + slip**2 / 2
        rows = [*centres.unbind(-1), sigma**2, rigidity.expand_as(sigma) ** -2, floor]
        rays.append(torch.stack(rows, dim=-2))
    return torch.stack(rays).numpy()


def _seen(
    exposure: Exposure, detector: tuple, rigidity_ev: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Add `_seen_at` up over the events' possible rigidities, and divide by their number."""
    nodes, beyond = np.divmod(np.log1p(_KNEE_EV / rigidity_ev).ravel() / _NODE_STEP, 1)
    nodes = np.concatenate([nodes, nodes + 1]).astype(int)
    weights = np.bincount(nodes, np.tile(shares.ravel(), 2) * np.concatenate([1 - beyond, beyond]))
    tables = [_seen_at(exposure, detector, int(node)) for node in np.flatnonzero(weights)]
    return np.tensordot((weights[weights > 0] / shares.shape[1]).astype(np.float32), tables, 1)


@cache
def _pixels() -> tuple[np.ndarray, Arrivals]:
    centres = cell_centres(_SEEN_ORDER, np.arange(12 * 4**_SEEN_ORDER))
    return centres, Arrivals(torch.tensor(centres))


@lru_cache(maxsize=256)
def _seen_at(exposure: Exposure, detector: tuple, node: int) -> np.ndarray:
    """Return the flux that is seen from each pixel, ``(n_fields, n_blurs, n_pixels)``."""
    centres, arrivals = _pixels()
    rigidity_ev = np.array([[_KNEE_EV / max(math.expm1(node * _NODE_STEP), 1e-6)]])
    rays = _rays(arrivals, rigidity_ev, tuple(FIELDS), detector)[:, 0]
    rays[:, grid.FLOOR] = rays[:, grid.FLOOR].clip(_LEAST_SEEN_BLUR**2)
    weights = exposure.density_at(torch.tensor(centres[:, 2])).numpy()
    blurs = np.square([(*blur, 0) for blur in BLURS] * len(FIELDS))
    nuclei = np.array([(0, row) for row in range(len(FIELDS)) for _ in BLURS])
    shares = (weights / weights.sum()).astype(np.float32)[None]
    spots = grid.Spots(rays, shares, nuclei, np.arange(len(nuclei) + 1), blurs)
    everywhere = blocks(_SEEN_ORDER - 2, np.arange(len(centres) // grid.BLOCK))
    return grid.sums(spots, everywhere).reshape(len(FIELDS), len(BLURS), -1)


def _seen_as_blobs(exposure: Exposure) -> np.ndarray:
    rows = (np.arcsin(_pixels()[0][:, 2]) / np.pi + 0.5) * (N_DECLINATIONS - 1)
    return 4 * np.pi * blurred_density(exposure, BLOB_WIDTHS)[rows.round().astype(int)].T

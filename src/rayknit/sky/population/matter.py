"""The density of the local matter, from a redshift survey of the whole sky.

A survey is not the matter: it misses the Galactic plane, and ever more galaxies with distance.
So the plane is filled, each galaxy stands for the fainter ones that are missed beside it, and
beyond the survey's depth the universe is uniform.
"""

import hashlib
import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from astropy_healpix import xyz_to_healpix
from scipy.ndimage import gaussian_filter, map_coordinates

from rayknit.core import sphere
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.sky.inputs import Catalogue, TableLike, read_catalogue
from rayknit.sky.physics.galaxy.maps import pixel_directions
from rayknit.sky.physics.propagation import DISTANCES_MPC, ENERGY_EDGES_EEV
from rayknit.sky.population.universe import Universe, arrivals

SMOOTHING_MPC = 3.0
"""A galaxy's own motion, about 200 km/s, makes its redshift distance this uncertain."""

_FEWEST_GALAXIES, _MOST_WITHOUT_DISTANCE = 1000, 0.2
_CELL_MPC, _MARGIN_SIGMAS = 2.5, 3
# Per cubic Mpc. Where a survey is sparser, its shot noise exceeds the clustering of galaxies.
_SPARSEST = 2e-4
_DEPTHS_MPC = np.arange(30, 251, 10)
# The galaxies that are counted are those that the survey would hold at this distance.
_COMPLETE_MPC = 20.0
# In a flux-limited survey the median flux is 2^(2/3) times the limit. A few lie below the limit.
_MOST_MEDIAN_OVER_LIMIT, _LIMIT_QUANTILE = 2.5, 0.005
_N_SECTORS, _WIDEST_ZONE_DEG = 12, 20
# Each of 48 pixels must hold this share of their mean number of galaxies.
_COVERAGE_NSIDE, _EMPTIEST = 2, 0.1
_FLOOR = 1e-3  # Of the mean density, so that no void is quite empty.


class Matter(Summarised):
    """Where sources lie, if they follow the galaxies of a survey such as 2MRS.

    Parameters
    ----------
    catalogue
        As for `read_catalogue`, with distances or redshifts. Its fluxes or magnitudes must be
        those that it was selected by.
    smoothing_mpc
        The width per axis of the Gaussian that each galaxy is spread over, from 2 to 20.

    Attributes
    ----------
    columns
        The catalogue's headings that were used, beside the positions.
    density
        Over the universe's mean, ``(n_shells, n_pixels)``: in the shells around the first
        distances of the propagation table, and in Galactic HEALPix pixels.
    depth_mpc
        The universe is uniform beyond.
    is_flux_limited
        Whether the fluxes tell how many galaxies are missed. If not, every shell has the mean
        density, and only its pattern on the sky counts.
    filled_share
        The share of the sky along the Galactic plane that is filled in.
    """

    def __init__(
        self, catalogue: Catalogue | TableLike, smoothing_mpc: float = SMOOTHING_MPC
    ) -> None:
        if not 2 <= smoothing_mpc <= 20:
            raise InputError(f"smoothing_mpc must be from 2 to 20, not {smoothing_mpc:g}.")
        catalogue = read_catalogue(catalogue)
        self.name = catalogue.source.name if catalogue.source else "Catalogue"
        self.smoothing_mpc = smoothing_mpc
        distance_mpc, flux = _distances(catalogue, self.name), catalogue.flux
        self.columns = (*filter(None, [catalogue.flux_column]), *catalogue.distance_columns)
        known = np.isfinite(distance_mpc)
        self.n_galaxies, self.n_without_distance = int(known.sum()), int((~known).sum())
        weights = None if flux is None else _weights(distance_mpc[known], flux[known])
        self.is_flux_limited = weights is not None
        weights = np.ones(self.n_galaxies) if weights is None else weights

        galactic = sphere.icrs_to_galactic(torch.from_numpy(catalogue.directions[known]))
        directions, rows, self.filled_share = _fill_the_plane(galactic)
        _refuse_partial_sky(directions, self.name)
        distance_mpc = distance_mpc[known][rows]
        self.depth_mpc = _depth(distance_mpc, self.name)
        positions = directions * distance_mpc[:, None]
        shells = _in_shells(positions, weights[rows], self.depth_mpc, smoothing_mpc)
        # Further out the weights are too uncertain to tell one shell's mean from another's.
        self.density = _normalised(shells, self.depth_mpc / 2 * self.is_flux_limited)
        self.fingerprint = hashlib.sha256(self.density.round(3).tobytes()).hexdigest()[:24]

    def flux(self, universe: Universe, min_energy_eev: float) -> np.ndarray:
        """Return the flux of very many sources over its mean, in each pixel outside the Galaxy."""
        above = ENERGY_EDGES_EEV[1:] > min_energy_eev * universe.energy_scale
        of_shell = arrivals(universe).source[:, above].sum(axis=(1, 2)) * np.gradient(DISTANCES_MPC)
        near, far = np.split(of_shell, [len(self.density)])
        flux = near @ self.density + far.sum()
        return flux / flux.mean()

    def record(self) -> dict[str, Any]:
        """Return plain values that describe it, for a provenance."""
        return {name: value for name, value in vars(self).items() if name != "density"}

    def summary(self) -> tuple[str, dict[str, str]]:
        missed = "made up for by the others, from the flux limit"
        if not self.is_flux_limited:
            missed = "not known without a flux limit, so each shell has the mean density"
        left_out = ""
        if self.n_without_distance:
            left_out = f"; {self.n_without_distance:,} more have no distance, and are left out"
        return f"Matter from {self.name}", {
            "galaxies": f"{self.n_galaxies:,}{left_out}",
            "columns": ", ".join(self.columns),
            "depth": f"{self.depth_mpc:g} Mpc, and uniform beyond",
            "missed galaxies": missed,
            "Galactic plane": f"{self.filled_share:.0%} of the sky is filled in from beside it",
            "smoothing": f"{self.smoothing_mpc:g} Mpc",
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Matter) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)


def _distances(catalogue: Catalogue, name: str) -> np.ndarray:
    if (distance_mpc := catalogue.distance_mpc) is None:
        raise InputError(f"{name} needs a column of distances or redshifts to trace the matter.")
    n_known = np.isfinite(distance_mpc).sum()
    if n_known < max(_FEWEST_GALAXIES, (1 - _MOST_WITHOUT_DISTANCE) * len(distance_mpc)):
        raise InputError(
            f"{name} has distances for {n_known:,} of {len(distance_mpc):,} objects. To trace the "
            f"matter it needs them for {1 - _MOST_WITHOUT_DISTANCE:.0%}, and for at least "
            f"{_FEWEST_GALAXIES:,}: give a redshift survey such as 2MRS."
        )
    return distance_mpc


def _weights(distance_mpc: np.ndarray, flux: np.ndarray) -> np.ndarray | None:
    """Return the number of galaxies that each stands for, or None if there is no flux limit.

    The share that is seen at a distance is estimated as by Lynden-Bell (1971, MNRAS 155, 95):
    only among the galaxies that lie nearer, so that their clustering does not enter.
    """
    limit = np.quantile(flux, _LIMIT_QUANTILE)
    if not 1.1 * limit < np.median(flux) < _MOST_MEDIAN_OVER_LIMIT * limit:
        return None
    reach_mpc = distance_mpc * np.sqrt(flux / limit)
    counted = (flux >= limit) & (reach_mpc > _COMPLETE_MPC)
    reaches = np.sort(reach_mpc[counted])
    n_nearer = np.searchsorted(np.sort(distance_mpc[counted]), reaches, side="right")
    n_seen = n_nearer - np.arange(len(reaches))
    # Adding 1 keeps a gap in the survey from hiding everything beyond it.
    shares = np.append(1, np.cumprod(n_seen / (n_seen + 1)))
    return counted / shares[np.searchsorted(reaches, distance_mpc)]


def _fill_the_plane(galactic: torch.Tensor) -> tuple[np.ndarray, np.ndarray, float]:
    """Replace the zone of avoidance by the mirror image of the strips beside it.

    In each sector of longitude the zone ends where the galaxies reach half of their mean number.
    Returns the directions, the row that each came from, and the zone's share of the sky.
    """
    lon, lat = sphere.lon_lat(galactic)
    height, sector = lat.sin().abs().numpy(), (lon * _N_SECTORS / math.tau).long() % _N_SECTORS
    steps = np.sin(np.radians(np.linspace(0, _WIDEST_ZONE_DEG, 81)))
    half = steps * np.sum(height > steps[-1]) / (1 - steps[-1]) / _N_SECTORS / 2
    counts = [np.searchsorted(np.sort(height[sector == k]), steps) for k in range(_N_SECTORS)]
    widths = steps[np.argmax(half - counts, axis=1)]
    width = widths[sector]
    kept = np.flatnonzero(height >= width)
    beside = kept[height[kept] < 2 * width[kept]]
    mirrored = torch.from_numpy(2 * width - height).copysign(lat)
    copies = sphere.on_parallels(mirrored[beside], lon[beside])
    return np.vstack([galactic[kept], copies]), np.append(kept, beside), float(widths.mean())


def _refuse_partial_sky(directions: np.ndarray, name: str) -> None:
    pixels = xyz_to_healpix(*directions.T, _COVERAGE_NSIDE, order="ring")
    counts = np.bincount(pixels, minlength=12 * _COVERAGE_NSIDE**2)
    if (empty := counts < _EMPTIEST * counts.mean()).any():
        raise InputError(
            f"{name} has almost no galaxies in {empty.mean():.0%} of the sky, beside the Galactic "
            "plane. To trace the matter it must cover the whole sky, as 2MRS does."
        )


def _depth(distance_mpc: np.ndarray, name: str) -> float:
    """Return the distance up to which the survey is dense enough."""
    edges = np.append(0, _DEPTHS_MPC)
    densities = np.histogram(distance_mpc, edges)[0] / np.diff(4 / 3 * math.pi * edges**3.0)
    if densities[0] < _SPARSEST:
        raise InputError(
            f"{name} has too few galaxies within {edges[1]} Mpc to trace the matter. Their median "
            f"distance is {np.median(distance_mpc):.3g} Mpc: is its unit right?"
        )
    if np.median(distance_mpc) < _COMPLETE_MPC / 2:
        raise InputError(
            f"{name} is too shallow to trace the matter. Its median distance is "
            f"{np.median(distance_mpc):.3g} Mpc: is its unit right?"
        )
    return float(edges[np.argmax(np.append(densities < _SPARSEST, True))])


def _shell_edges(depth_mpc: float) -> np.ndarray:
    edges = np.append(0, np.sqrt(DISTANCES_MPC[1:] * DISTANCES_MPC[:-1]))
    return edges[edges <= depth_mpc]


def _in_shells(
    positions: np.ndarray, weights: np.ndarray, depth_mpc: float, smoothing_mpc: float
) -> np.ndarray:
    """Smooth the galaxies on a cubic grid, and average it over each shell's depth."""
    half = math.ceil((depth_mpc + _MARGIN_SIGMAS * smoothing_mpc) / _CELL_MPC)
    edges = _CELL_MPC * (np.arange(-half, half + 2) - 0.5)
    cube = np.histogramdd(positions, [edges] * 3, weights=weights)[0].astype(np.float32)
    # The cells and the interpolation add a variance of a quarter of a cell squared.
    cube = gaussian_filter(cube, math.sqrt((smoothing_mpc / _CELL_MPC) ** 2 - 0.25))
    shells = []
    for inner, outer in pairwise(_shell_edges(depth_mpc)):
        radii = np.linspace(inner, outer, 2 * math.ceil((outer - inner) / _CELL_MPC) + 1)[1::2]
        cells = pixel_directions().T[:, None] * radii[:, None] / _CELL_MPC + half
        shells.append(map_coordinates(cube, cells, order=1).mean(axis=0))
    return np.array(shells)


def _normalised(shells: np.ndarray, radial_mpc: float) -> np.ndarray:
    """Give the mean density to the sphere of radius `radial_mpc`, and to each shell beyond."""
    means, volumes = shells.mean(axis=1), np.diff(_shell_edges(radial_mpc) ** 3)
    if len(volumes):
        means[: len(volumes)] = np.average(means[: len(volumes)], weights=volumes)
    density = np.divide(shells, means[:, None], np.ones_like(shells), where=means[:, None] > 0)
    return (1 - _FLOOR) * density + _FLOOR

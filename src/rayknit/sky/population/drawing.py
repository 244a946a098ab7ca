"""The compiled loop that draws the events of a population's skies.

An event is proposed from a source in proportion to an upper bound on its magnified flux, and is
kept with the lens's and the exposure's share of that bound. What is kept follows

    exposure(n) * [continuum + sum over sources k of flux_k * lens(n | source k, rigidity)]

exactly, so the continuum, like any isotropic flux, arrives isotropic. Where sources follow the
matter, each near shell of the continuum is one more source, which is spread over the sky.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rayknit.core.jit import kernel, kernel_with
from rayknit.sky.physics.galaxy.lens import LOCAL_TURBULENCE, RAYS_PER_PIXEL, Lens, rigidity_bin
from rayknit.sky.physics.propagation import CHARGES, DISTANCES_MPC, ENERGY_EDGES_EEV

CONTINUUM = -1
"""The source number of an event from the continuum."""

_DISTANCE_STEP = math.log(DISTANCES_MPC[1] / DISTANCES_MPC[0])
_ENERGY_STEP = math.log(ENERGY_EDGES_EEV[1] / ENERGY_EDGES_EEV[0])
# A bright source outside the field of view would take up all proposals. It is struck out, at that
# energy, once one event has needed this many times the proposals of an isotropic one.
_PATIENCE = 3000

Array = NDArray[np.float64]
_inlined = kernel_with(inline="always")


class Sources(NamedTuple):
    """The population. Spectra are (n_distances, n_energies, n_groups), cumulative in the group."""

    spectra: Array
    continuum: Array
    density: float
    n_sources: int
    log_luminosity_spread: float


class Shells(NamedTuple):
    """The matter around the first distance nodes. A uniform universe has no shells."""

    overdensity: Array
    """(n_distances,): the mean density at each node, over the universe's."""
    places: Array
    """(n_shells, n_pixels): the share of a shell's sources up to each pixel."""
    proposals: Array
    """The same, with each pixel weighted by the bound on its magnification."""
    faint: Array
    """(n_distances, n_shells): a shell's weight in the continuum that starts at each node."""


class Observer(NamedTuple):
    """The Galaxy's lens and the observatory."""

    lens: Lens
    pixels: Array
    """(n_pixels, 3): the directions of the lens's pixels."""
    acceptance: Array
    """The exposure over its maximum, at equal steps of sin(declination) from -1 to 1."""
    threshold_eev: float
    energy_scale: float
    energy_resolution: float
    resolution_rad: float
    field_strength: float


class PopulationEvents(NamedTuple):
    """Simulated events with their truth. Each array starts with the axes (n_skies, n_events)."""

    directions: NDArray[np.float32]
    energy_eev: NDArray[np.float32]
    charge: NDArray[np.int8]
    source: NDArray[np.int16]
    """0 for the source that looks brightest before attenuation, and so on, or `CONTINUUM`."""


@_inlined
def _distance_node(distance_mpc: float) -> int:
    return round(min(max(math.log(distance_mpc) / _DISTANCE_STEP, 0.0), len(DISTANCES_MPC) - 1.0))


@_inlined
def _choose(cumulative: Array, row: int, rng: Generator) -> int:
    """Draw an index from a row of cumulative weights, by a bisection without branches."""
    first, length = 0, cumulative.shape[1]
    target = rng.random() * cumulative[row, length - 1]
    while length > 1:
        half = length // 2
        first += half * (cumulative[row, first + half - 1] <= target)
        length -= half
    return first


@_inlined
def _arrive(
    centres: Array, pixel: int, blur: float, rotations: Array, sky: int, rng: Generator
) -> tuple[float, float, float]:
    """Blur a pixel's centre by `blur` per axis, and turn it into ICRS."""
    x = centres[pixel, 0] + blur * rng.standard_normal()
    y = centres[pixel, 1] + blur * rng.standard_normal()
    z = centres[pixel, 2] + blur * rng.standard_normal()
    scale = 1.0 / math.sqrt(x * x + y * y + z * z)
    return (
        scale * (rotations[sky, 0, 0] * x + rotations[sky, 0, 1] * y + rotations[sky, 0, 2] * z),
        scale * (rotations[sky, 1, 0] * x + rotations[sky, 1, 1] * y + rotations[sky, 1, 2] * z),
        scale * (rotations[sky, 2, 0] * x + rotations[sky, 2, 1] * y + rotations[sky, 2, 2] * z),
    )


@_inlined
def _is_seen(acceptance: Array, sin_dec: float, rng: Generator) -> bool:
    position = (sin_dec + 1.0) * 0.5 * (len(acceptance) - 1)
    node = min(max(int(position), 0), len(acceptance) - 2)
    slope = acceptance[node + 1] - acceptance[node]
    return rng.random() < acceptance[node] + (position - node) * slope


@kernel
def _place_sources(
    sources: Sources, shells: Shells, lens: Lens, rng: Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], Array, int]:
    """Draw the brightest sources as a Poisson process in flux.

    Returns their pixels; their distance nodes and the bounds on their magnified fluxes, each
    followed by those of the shells; and the distance node at which the continuum starts.
    """
    n, sigma, n_shells = sources.n_sources, sources.log_luminosity_spread, len(shells.places)
    pixels, nodes, bounds = np.empty(n, np.int64), np.arange(-n, n_shells), np.empty(n + n_shells)
    densest = shells.overdensity.max()
    # Flux selects by L^(3/2). Its mean, exp(9/8 sigma^2), raises the density of bright sources,
    # and it shifts their ln L by 3/2 sigma^2.
    per_volume = 4.0 / 3.0 * math.pi * sources.density * math.exp(9.0 / 8.0 * sigma**2)
    count, apparent_mpc, k = 0.0, 0.0, 0
    while k < n:
        count += rng.standard_exponential() / densest
        apparent_mpc = (count / per_volume) ** (1.0 / 3.0)
        log_luminosity = sigma * (1.5 * sigma + rng.standard_normal())
        nodes[k] = _distance_node(apparent_mpc * math.exp(log_luminosity / 2.0))
        if n_shells and densest * rng.random() > shells.overdensity[nodes[k]]:
            continue
        if nodes[k] < n_shells:
            pixels[k] = _choose(shells.places, nodes[k], rng)
        else:
            pixels[k] = int(rng.random() * len(lens.most_rays))
        bounds[k] = lens.most_rays[pixels[k]] / RAYS_PER_PIXEL / apparent_mpc**2
        k += 1
    edge = _distance_node(apparent_mpc)
    for shell in range(n_shells):
        flux = 4.0 * math.pi * sources.density * shells.faint[edge, shell]
        bounds[n + shell] = flux * shells.proposals[shell, -1]
    return pixels, nodes, bounds, edge


@kernel
def draw_events(
    sources: Sources,
    shells: Shells,
    observer: Observer,
    rotations: Array,
    emission_bins: NDArray[np.int64] | None,
    events: PopulationEvents,
    placing: Generator,
    rng: Generator,
) -> None:
    """Fill `events`, with a new universe for each sky.

    Parameters
    ----------
    rotations : ndarray, (n_skies, 3, 3)
        From the lens's frame to ICRS.
    emission_bins : ndarray, (n_skies, n_events), or None
        With None the energies are drawn too. Otherwise `events` holds them already, and these are
        the energy bins whose spectra decide each event's source and charge.
    placing, rng
        The random numbers of the universes, and of the events.
    """
    spectra, continuum, n_single = sources.spectra, sources.continuum, sources.n_sources
    n, proposals = n_single + len(shells.places), shells.proposals
    starts, arrivals, most_rays = observer.lens
    centres, acceptance, resolution = observer.pixels, observer.acceptance, observer.resolution_rad
    directions, energies, charges, origins = events
    n_bins, patience = spectra.shape[1], int(_PATIENCE / acceptance.mean())
    of_source = np.ascontiguousarray(spectra[:, :, -1].T)
    source_groups = spectra.reshape(-1, len(CHARGES))
    continuum_groups = continuum.reshape(-1, len(CHARGES))
    by_source, by_energy = np.zeros((n_bins, n + 1)), np.zeros((1, n_bins))
    if emission_bins is None:
        bins = np.flatnonzero(ENERGY_EDGES_EEV[1:] > observer.threshold_eev * observer.energy_scale)
    else:
        bins = np.flatnonzero(np.bincount(emission_bins.ravel()))

    def accumulate(nodes: np.ndarray, bounds: Array, edge: int, hidden: np.ndarray) -> None:
        """Add up the weights of the proposals: within each energy bin, and over the bins."""
        by_energy[:] = 0.0
        for bin_ in bins:
            total = by_source[bin_, 0] = 4.0 * math.pi * sources.density * continuum[edge, bin_, -1]
            for k in range(n):
                total += bounds[k] * of_source[bin_, nodes[k]] * (not hidden[bin_, k])
                by_source[bin_, k + 1] = total
            by_energy[0, bin_] = total
        by_energy[0] = np.cumsum(by_energy[0])

    for sky in range(len(directions)):
        pixels, nodes, bounds, edge = _place_sources(sources, shells, observer.lens, placing)
        hidden = np.zeros((n_bins, n), np.bool_)
        accumulate(nodes, bounds, edge, hidden)
        for event in range(directions.shape[1]):
            attempts = 0
            while True:
                attempts += 1
                if emission_bins is None:
                    bin_ = _choose(by_energy, 0, rng)
                    energy = ENERGY_EDGES_EEV[bin_] * math.exp(_ENERGY_STEP * rng.random())
                    energy /= observer.energy_scale
                    if energy < observer.threshold_eev:
                        continue
                else:
                    bin_, energy = emission_bins[sky, event], energies[sky, event]
                k = _choose(by_source, bin_, rng) - 1 if by_source[bin_, n] > 0.0 else CONTINUUM
                if attempts > patience and k != CONTINUUM:
                    hidden[bin_, k], attempts = True, 0
                    accumulate(nodes, bounds, edge, hidden)
                    continue
                if k == CONTINUUM:
                    z = 2.0 * rng.random() - 1.0
                    if not _is_seen(acceptance, z, rng):
                        continue
                    radius, azimuth = math.sqrt(1.0 - z * z), np.float32(math.tau * rng.random())
                    x, y = radius * math.cos(azimuth), radius * math.sin(azimuth)
                    group = _choose(continuum_groups, edge * n_bins + bin_, rng)
                    break
                group = _choose(source_groups, nodes[k] * n_bins + bin_, rng)
                rigidity = energy * observer.energy_scale / CHARGES[group] / observer.field_strength
                if observer.energy_resolution > 0.0:
                    rigidity *= math.exp(observer.energy_resolution * rng.standard_normal())
                row = min(rigidity_bin(rigidity), len(arrivals) - 1)
                pixel = pixels[k] if k < n_single else _choose(proposals, nodes[k], rng)
                ray = starts[pixel, row] + int(rng.random() * most_rays[pixel])
                if ray >= starts[pixel + 1, row]:
                    continue
                blur = math.sqrt((LOCAL_TURBULENCE / rigidity) ** 2 + resolution**2)
                x, y, z = _arrive(centres, arrivals[row, ray], blur, rotations, sky, rng)
                if _is_seen(acceptance, z, rng):
                    break
            directions[sky, event, 0], directions[sky, event, 1] = x, y
            directions[sky, event, 2] = z
            energies[sky, event], charges[sky, event] = energy, CHARGES[group]
            origins[sky, event] = k if k < n_single else CONTINUUM

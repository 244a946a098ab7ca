"""The bins of the response functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.binning import create_bins_per_decade
from pyirf.utils import cone_solid_angle

from rayknit.errors import InputError
from rayknit.stereo.irf.irf_settings import IrfSettings
from rayknit.stereo.irf.weighting import Simulated

# Both ranges are wide, because the distributions are normalised within them.
MIGRATION = np.geomspace(0.05, 20, 121)
RADII = np.concatenate([np.arange(50) / 100, np.geomspace(0.5, 5, 21)]) * u.deg
SOLID_ANGLES = cone_solid_angle(RADII).to_value(u.sr)
# gammapy draws a line between the bins' centres. With whole degrees, that line passes 7% below
# the area at the threshold for a usual wobble, since the field is flat only in its middle.
_OFFSETS_DEG = np.arange(7) / 2
_MIN_GAMMAS_PER_TYPE = 20


@dataclass(frozen=True)
class Binning:
    """Bin edges. Point-like gammas fill only one of the background's offset bins.

    The nodes of a grid differ only in `true_energy`.
    """

    true_energy: u.Quantity
    reco_energy: u.Quantity
    background_energy: u.Quantity
    gamma_offset: u.Quantity
    background_offset: u.Quantity


def choose_bins(nodes: Sequence[Mapping[str, Simulated]], settings: IrfSettings) -> list[Binning]:
    """Choose bins that the simulation fills: an empty one would read as a response of zero."""
    parts, gammas = [p for node in nodes for p in node.values()], [n["gamma"] for n in nodes]
    offsets = (settings.offset_edges_deg or _default_offsets_deg(parts)) * u.deg
    for part in parts:
        part.check_directions(offsets)
    own, *others = (_filled_offsets(part, offsets) for part in gammas)
    if not all(np.array_equal(own, other) for other in others):
        raise InputError(
            "The gammas of the pointings fill different offset bins. They must all be diffuse, or "
            "all be point-like in one bin of --offsets."
        )

    limits = settings.min_energy_tev * u.TeV, settings.max_energy_tev * u.TeV
    reco, reached = create_bins_per_decade(*limits, settings.reco_bins_per_decade), []
    for part in gammas:
        found = part.events["reco_energy"]
        found = enough(found[(found >= reco[0]) & (found < min(reco[-1], part.thrown.energy_max))])
        reached += [found.min(), found.max()]
    rows = np.searchsorted(reco, u.Quantity(reached), "right")
    reco = reco[rows.min() - 1 : rows.max() + 1]
    fine = np.geomspace(reco[0], reco[-1], (len(reco) - 1) * settings.background_bins_per_cut + 1)
    ends = (u.Quantity([part.thrown.energy_min, part.thrown.energy_max]) for part in gammas)
    true = (true_edges(pair, settings.true_bins_per_decade) for pair in ends)
    return [Binning(edges, reco, fine, own, offsets) for edges in true]


def _default_offsets_deg(parts: Sequence[Simulated]) -> list[float]:
    """Return edges as far as the cones reach. Point-like gammas stand for a whole degree."""
    edges = _OFFSETS_DEG if all(part.is_diffuse for part in parts) else _OFFSETS_DEG[::2]
    reaches = [round(float(part.reach.value), 2) for part in parts if part.is_diffuse]
    last = max(min([edges[-1], *reaches]), _OFFSETS_DEG[1])
    return [*edges[edges < last - _OFFSETS_DEG[1] / 4], last]


def true_edges(ends: u.Quantity, per_decade: int) -> u.Quantity:
    """Return edges that end where the simulated energies do, with no sliver of a bin."""
    low, high = per_decade * np.log10(ends.to_value(u.TeV))
    inner = 10 ** (np.arange(np.ceil(low + 0.4), high - 0.4) / per_decade)
    return np.insert(ends, 1, inner * u.TeV)


def _filled_offsets(gammas: Simulated, offsets: u.Quantity) -> u.Quantity:
    if gammas.is_diffuse:
        return offsets
    first = np.searchsorted(offsets, gammas.events["true_source_fov_offset"].mean(), "right")
    own = offsets[first - 1 : first + 1]
    # Rounding must not move any of them over an edge.
    gammas.events["true_source_fov_offset"] = own.mean()
    return own


def enough(gammas: QTable) -> QTable:
    """Return the gammas, unless they are too few to place a cut."""
    if len(gammas) < _MIN_GAMMAS_PER_TYPE:
        raise InputError(
            f"Only {len(gammas)} reconstructed gammas lie within the bins of an event type; "
            f"cuts need {_MIN_GAMMAS_PER_TYPE}."
        )
    return gammas

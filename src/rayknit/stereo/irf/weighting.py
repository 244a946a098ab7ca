"""Reconstructed events by pointing and particle type, weighted to the real sky."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.coordinates import angular_separation
from astropy.table import QTable, hstack, vstack
from pyirf import spectral
from pyirf.simulations import SimulatedEventsInfo
from pyirf.utils import calculate_source_fov_offset, calculate_theta, cone_solid_angle

from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.evaluation.samples.stored import read_estimates
from rayknit.stereo.events.domain import describe_pointing
from rayknit.stereo.irf.apparatus import NEEDED
from rayknit.stereo.irf.thrown import simulated_runs, thrown_showers

SPECTRA = {
    "gamma": spectral.CRAB_HEGRA,
    "proton": spectral.IRFDOC_PROTON_SPECTRUM,
    "electron": spectral.IRFDOC_ELECTRON_SPECTRUM,
}
_BLOCKS = "configuration/observation/observation_block"
_ALT_AZ_FRAME = 0
_SAME_POINTING_DEG = 1.0
_SAME_OFFSET = 0.01 * u.deg
# Protons are placed less precisely than gammas. Of those in the outermost degree of the Geant4
# sample's field, up to 30% come from beyond it, and up to 8% from more than this beyond it.
_BACKGROUND_MARGIN = 1 * u.deg
# The events at each end of the simulated energies that tell how far they migrate, and the share
# of them that may migrate into the energies that count as covered.
_END_EVENTS, _SPILL = 100, 0.1
# Under spectra like E^-2.7, a migration counts with this power at a given reconstructed energy.
_INTEGRAL_INDEX = 1.7


@dataclass(frozen=True)
class Simulated:
    """The valid events, under pyirf's column names, and what was thrown to get them.

    The ``weight`` of a background event is its expected number in the observation. Gammas get
    theirs from `point_source`.
    """

    events: QTable
    thrown: SimulatedEventsInfo
    particle: str

    @property
    def is_diffuse(self) -> bool:
        """Whether the directions fill a cone."""
        return bool(self.thrown.viewcone_max > self.thrown.viewcone_min)

    def point_source(self, events: QTable, ring: u.Quantity) -> QTable:
        """Return those of these gammas that stand for a Crab-like source in a ring of offsets."""
        if not self.is_diffuse:
            return events
        offset = events["true_source_fov_offset"]
        events = events[(offset >= ring[0]) & (offset < ring[-1])]
        solid_angle = cone_solid_angle(ring[-1]) - cone_solid_angle(ring[0])
        events["weight"] = events["weight"] / solid_angle.to_value(u.sr)
        return events

    @property
    def reach(self) -> u.Quantity:
        """The largest offset at which the cone gives a whole response."""
        return self.thrown.viewcone_max - _BACKGROUND_MARGIN * (self.particle != "gamma")

    def covered(self, events: QTable) -> u.Quantity:
        """Return the reconstructed energies that showers beyond the simulated ones hardly reach."""
        ratio = (events["reco_energy"] / events["true_energy"]).value
        ratio = ratio[np.argsort(events["true_energy"])]
        low, high = (
            np.quantile(end, share, weights=end**_INTEGRAL_INDEX, method="inverted_cdf")
            for end, share in ((ratio[:_END_EVENTS], 1 - _SPILL), (ratio[-_END_EVENTS:], _SPILL))
        )
        return u.Quantity([low * self.thrown.energy_min, high * self.thrown.energy_max])

    def check_directions(self, edges: u.Quantity) -> None:
        """Refuse a simulation that does not fill these offset bins evenly."""
        thrown, offset, particle = self.thrown, self.events["true_source_fov_offset"], self.particle
        if self.is_diffuse:
            if offset.max() > thrown.viewcone_max + _SAME_OFFSET:
                raise InputError(f"The cone of the {particle}s is not centred on the pointing.")
            if edges[0] < thrown.viewcone_min or edges[-1] > self.reach + _SAME_OFFSET:
                raise InputError(
                    f"The {particle}s were thrown {thrown.viewcone_min:g} to "
                    f"{thrown.viewcone_max:g} from the pointing and give a response up to "
                    f"{self.reach:g}, which does not cover the offsets from {edges[0]:g} to "
                    f"{edges[-1]:g}. Change them with --offsets."
                )
        elif np.ptp(offset) > _SAME_OFFSET or not edges[0] <= offset.mean() < edges[-1]:
            raise InputError(
                f"The point-like gammas lie {offset.min():.2f} to {offset.max():.2f} from the "
                f"pointing. They need one offset, from {edges[0]:g} to {edges[-1]:g} (--offsets)."
            )


def read_pointings(
    files: Sequence[SimulatedFile], prefixes: Sequence[str], hours: float
) -> dict[tuple[float, float], dict[str, Simulated]]:
    """Read the events by altitude and azimuth, and then by particle type.

    The estimates are those in the DL2 tables of these prefixes. A file may hold several pointings.
    """
    runs = {file: _run_pointings(file) for file in files}
    nodes = _distinct(np.concatenate([places for _, places in runs.values()]))
    parts: dict[int, dict[str, list]] = {index: {} for index in range(len(nodes))}
    for file, (obs_ids, places) in runs.items():
        file.refuse_own_training()
        events = hstack([file.truth_table, read_estimates(file, prefixes)])
        events = events[np.all([np.isfinite(events[name]) for name in NEEDED], axis=0)]
        run = np.searchsorted(obs_ids, events["obs_id"])
        events["pointing_alt"], events["pointing_az"] = places[run].T * u.deg
        node = _apart_deg(places, nodes).argmin(axis=1)
        for index in np.unique(node):
            part = file, obs_ids[node == index], events[node[run] == index]
            parts[index].setdefault(file.particle, []).append(part)
    found = {}
    for (alt, az), own in zip(nodes.tolist(), parts.values(), strict=True):
        with at_pointing((alt, az), len(nodes)):
            found[alt, az] = {key: _weighted(own[key], hours) for key in own}
    return found


@contextmanager
def at_pointing(pointing_deg: tuple[float, float], n_pointings: int) -> Iterator[None]:
    """Make a refusal in this block name its pointing, if there are several."""
    try:
        yield
    except InputError as error:
        if n_pointings == 1:
            raise
        raise InputError(f"At {describe_pointing(*pointing_deg)}: {error}") from None


def _weighted(parts: Sequence[tuple[SimulatedFile, np.ndarray, QTable]], hours: float) -> Simulated:
    """Join files of one particle type, each with its runs of one pointing and their events."""
    files, obs_ids, tables = zip(*parts, strict=True)
    particle, thrown = files[0].particle, thrown_showers(files, obs_ids)
    if not len(events := vstack(list(tables), join_type="inner")):
        raise InputError(f"No {particle} event has a valid direction, energy and gammaness.")
    events["theta"] = calculate_theta(events, events["true_az"], events["true_alt"]).to(u.deg)
    for prefix in ("true", "reco"):
        events[f"{prefix}_source_fov_offset"] = calculate_source_fov_offset(events, prefix)
    simulated = Simulated(events, thrown, particle)
    if particle != "gamma" and not simulated.is_diffuse:
        raise InputError(f"The {particle}s come from one direction; a background must be diffuse.")
    flux = spectral.PowerLaw.from_simulation(thrown, hours * u.h)(events["true_energy"])
    per_solid_angle = u.sr if particle == "gamma" and simulated.is_diffuse else u.one
    events["weight"] = (SPECTRA[particle](events["true_energy"]) / flux).to_value(per_solid_angle)
    return simulated


def _run_pointings(file: SimulatedFile) -> tuple[np.ndarray, np.ndarray]:
    """Return a file's ascending runs, and their altitudes and azimuths, (n_runs, 2)."""
    obs_ids = np.sort(simulated_runs(file))
    table = file.table(_BLOCKS).require("obs_id", "subarray_pointing_frame")
    blocks = table.read()
    blocks = blocks[blocks["subarray_pointing_frame"] == _ALT_AZ_FRAME]
    angles = [table.convert(blocks, f"subarray_pointing_{x}", "deg") for x in ("lat", "lon")]
    known = dict(zip(blocks["obs_id"].tolist(), np.array(angles, float).T, strict=True))
    places = np.array([known.get(run, [np.nan] * 2) for run in obs_ids.tolist()]).reshape(-1, 2)
    unknown = ~np.isfinite(places).all(axis=1)
    # A run that left no event may lack its block. It can only have had the others' pointing.
    is_clear = not np.isin(obs_ids[unknown], file.truth_table["obs_id"]).any()
    if unknown.any() and not (is_clear and len(_distinct(places[~unknown])) == 1):
        raise InputError(f"{table.label} lacks a fixed altitude and azimuth for some runs.")
    places[unknown] = places[~unknown][0]
    return obs_ids, places


def _distinct(places: np.ndarray) -> np.ndarray:
    """Return one of each group of near pointings, by zenith angle and then by azimuth."""
    # Files store angles in single precision.
    left = np.c_[places[:, 0].round(3), (places[:, 1].round(3) % 360).round(3)]
    left, found = left[np.lexsort([left[:, 1], -left[:, 0]])], []
    while len(left):
        found.append(left[0])
        left = left[_apart_deg(left, left[:1])[:, 0] > _SAME_POINTING_DEG]
    return np.reshape(found, (-1, 2))


def _apart_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    (alt, az), (other_alt, other_az) = np.radians(first.T[..., None]), np.radians(second.T)
    return np.degrees(angular_separation(az, alt, other_az, other_alt))

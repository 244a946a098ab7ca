"""From DL2 files to one response for each pointing and event type."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import astropy.units as u
import numpy as np
from astropy.table import QTable, vstack

from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.output import PathLike, plain, provenance
from rayknit.stereo.evaluation.samples import stored
from rayknit.stereo.evaluation.samples.simulated import listed, lots, open_simulated
from rayknit.stereo.events.domain import describe_pointing
from rayknit.stereo.io.origin import Origin, common_origin
from rayknit.stereo.io.reader import EventFile
from rayknit.stereo.irf.apparatus import Apparatus, choose_method
from rayknit.stereo.irf.binning import Binning, choose_bins, enough
from rayknit.stereo.irf.cuts import best_efficiencies, cuts_keeping, event_types, passing
from rayknit.stereo.irf.flux_sensitivity import in_ring, sensitivity
from rayknit.stereo.irf.interpolation import at_energies
from rayknit.stereo.irf.irf_settings import IrfSettings
from rayknit.stereo.irf.node import SimulatedNode
from rayknit.stereo.irf.pointings import ENERGY_POWER, log_air_mass
from rayknit.stereo.irf.response import MeasuredResponse, background_rate, gamma_responses
from rayknit.stereo.irf.result import Irfs
from rayknit.stereo.irf.weighting import Simulated, at_pointing, read_pointings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Part:
    """One event type at one pointing: its `limits`, and its events in the field before the cuts."""

    pointing_deg: tuple[float, float]
    simulated: dict[str, Simulated]
    binning: Binning
    number: int
    limits: dict[str, u.Quantity]
    source: QTable
    background: QTable


def compute_irfs(
    gammas: Sequence[PathLike],
    protons: Sequence[PathLike] = (),
    electrons: Sequence[PathLike] = (),
    *,
    method: str | None = None,
    settings: IrfSettings | None = None,
) -> Irfs:
    """Choose cuts, and compute the response functions and the sensitivity at each pointing.

    Parameters
    ----------
    gammas, protons, electrons
        Simulated DL2 files of one array and site, at any number of pointings. The gammas are
        diffuse or point-like. Without protons, the cuts have fixed efficiencies.
    method
        The name of a reconstruction in the files, or ``NAME=PREFIX,PREFIX,PREFIX``. It may be
        left out if only one gives direction, energy and gammaness.
    """
    settings = settings or IrfSettings()
    gammas, protons, electrons = map(listed, (gammas, protons, electrons))
    if not gammas:
        raise InputError("Response functions need files of gammas.")
    _note_idle_settings(settings, bool(protons))
    with open_simulated(gamma=gammas, proton=protons, electron=electrons) as files:
        method, prefixes = choose_method(files, method)
        record = provenance(settings=settings, seed=settings.seed, inputs=[f.path for f in files])
        origin = common_origin(files, prefixes)
        model = {"name": origin.model, "sha256": origin.sha256} if origin else None
        record |= {"tables": prefixes, "model": model}
        record["mismatches"] = stored.stored_mismatches(files)
        simulated = read_pointings(files, prefixes, settings.hours)
        record["apparatus"] = plain(_one_apparatus(files, prefixes, origin))
    _refuse_lone_backgrounds(simulated)
    parts = []
    bins = choose_bins(list(simulated.values()), settings)
    for (pointing, own), binning in zip(simulated.items(), bins, strict=True):
        with at_pointing(pointing, len(simulated)):
            parts.append(_by_type(pointing, own, binning, settings.n_types))
    by_type = [_responses(alike, settings) for alike in zip(*parts, strict=True)]
    nodes = [
        SimulatedNode(pointing, [r[i] for r in by_type], bins[i], settings.point_like, own)
        for i, (pointing, own) in enumerate(simulated.items())
    ]
    return Irfs(method, nodes, settings, record)


def _note_idle_settings(settings: IrfSettings, has_protons: bool) -> None:
    idle = ["seed", "cut_share"] if settings.fixed_efficiencies(has_protons) else []
    idle += [] if has_protons else ["hours", "alpha", "background_bins_per_cut"]
    if changed := [n for n in idle if getattr(settings, n) != getattr(IrfSettings(), n)]:
        reason = "the efficiencies are fixed" if has_protons else "there are no protons"
        log.warning("Without effect, since %s: %s.", reason, ", ".join(changed))


def _one_apparatus(
    files: Sequence[EventFile], prefixes: Sequence[str], origin: Origin | None
) -> Apparatus:
    """Refuse files of different arrays. One that has lost its model's record is taken on trust."""
    first, *others = (replace(Apparatus.of(file, prefixes), origin=origin) for file in files)
    for file, other in zip(files[1:], others, strict=True):
        if difference := first.difference(other):
            raise InputError(f"{files[0].path} and {file.path} were made with {difference}.")
    return first


def _refuse_lone_backgrounds(simulated: dict[tuple[float, float], dict[str, Simulated]]) -> None:
    for pointing, own in simulated.items():
        for given, needed in ("proton", "gamma"), ("electron", "proton"):
            if given in own and needed not in own:
                raise InputError(
                    f"There are {given}s at {describe_pointing(*pointing)}, but no {needed}s. "
                    f"Add {needed}s of that pointing, or leave those {given}s out."
                )
    with_protons = [own for own in simulated.values() if "proton" in own]
    if len({"electron" in own for own in with_protons}) > 1:
        raise InputError("Give electrons at all the pointings that have protons, or at none.")


def _by_type(
    pointing_deg: tuple[float, float],
    simulated: dict[str, Simulated],
    binning: Binning,
    n_types: int,
) -> list[_Part]:
    gammas = simulated["gamma"]
    others = [part.events for particle, part in simulated.items() if particle != "gamma"]
    background = vstack(others or [gammas.events[:0]], join_type="inner")
    background = in_ring(background, binning.background_offset)
    for events in (gammas.events, background) if n_types > 1 else ():
        if not np.isfinite(events.columns.get("direction_error", np.nan)).all():
            raise InputError(
                "Event types need a predicted direction error (ang_distance_uncert) for "
                "every event, which this reconstruction does not give."
            )
    in_field = enough(gammas.point_source(gammas.events, binning.gamma_offset))
    parts = []
    for number, limits in enumerate(event_types(in_field, binning.reco_energy, n_types), 1):
        source, rest = (events[passing(events, limits)] for events in (in_field, background))
        parts.append(_Part(pointing_deg, simulated, binning, number, limits, enough(source), rest))
    return parts


def _responses(parts: Sequence[_Part], settings: IrfSettings) -> list[MeasuredResponse]:
    """Return the responses of one event type at all pointings."""
    bins = parts[0].binning.reco_energy
    statuses = [np.full(len(bins) - 1, "fixed")] * len(parts)
    fixed = settings.fixed_efficiencies(any("proton" in part.simulated for part in parts))
    if fixed:
        efficiencies = [np.outer(fixed, np.ones(len(bins) - 1))] * len(parts)
    else:
        efficiencies, statuses = _optimised(parts, settings)
    responses = []
    with task("Computing responses", total=len(parts)) as advance:
        for part, kept, status in zip(parts, efficiencies, statuses, strict=True):
            cuts = cuts_keeping(part.source, bins, kept)
            cuts["status"] = status
            with at_pointing(part.pointing_deg, len(parts)):
                responses.append(_response(part, cuts, settings))
            advance(1)
    return responses


def _optimised(
    parts: Sequence[_Part], settings: IrfSettings
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each pointing's efficiencies, (2, n_bins), and the status of its bins.

    All get the mean of the pointings' best, at energies scaled by air mass. Between nodes that
    kept different shares by chance, interpolated cuts would not fit the interpolated area.
    """
    bins, field = parts[0].binning.reco_energy, parts[0].binning.gamma_offset
    scaled = [bins / np.exp(ENERGY_POWER * log_air_mass(np.array(p.pointing_deg))) for p in parts]
    best, statuses = [], []
    with task("Optimising cuts", total=len(parts)) as advance:
        for part, edges in zip(parts, scaled, strict=True):
            tuning = part.background[_for_cuts(part.background, settings)]
            tuning["weight"] /= settings.cut_share or 1
            found, status = best_efficiencies(part.source, tuning, bins, field, settings)
            best += [(found.T, edges)] * ("proton" in part.simulated)
            statuses.append(status)
            advance(1)
    means = (np.mean([at_energies(*own, edges) for own in best], axis=0) for edges in scaled)
    return [mean.T.round(3) for mean in means], statuses


def _for_cuts(background: QTable, settings: IrfSettings) -> np.ndarray:
    return lots(background["shower"], settings.seed) < (settings.cut_share or 1)


def _passing_background(background: QTable, cuts: QTable, settings: IrfSettings) -> QTable:
    """Return what passes the cuts and did not help to choose them, weighted up to the whole."""
    row = np.searchsorted(cuts["reco_energy_low"], background["reco_energy"], "right") - 1
    parted = (cuts["status"] != "fixed")[row] & (settings.cut_share > 0)
    rest = background.copy()
    rest["weight"][parted] /= 1 - settings.cut_share
    return rest[passing(rest, cuts) & ~(_for_cuts(background, settings) & parted)]


def _response(part: _Part, cuts: QTable, settings: IrfSettings) -> MeasuredResponse:
    gammas, binning = part.simulated["gamma"], part.binning
    bins, field = binning.reco_energy, binning.gamma_offset
    cuts.update(part.limits)
    rest = _passing_background(part.background, cuts, settings)
    rate, background_showers = background_rate(part.background, rest, binning, settings)
    selected = part.source[passing(part.source, cuts, settings.point_like)]
    safe = _safe_energy(part.simulated, selected, None if rate is None else cuts, settings)
    safe, radius = safe.clip(bins[0], bins[-1]), cuts["theta_cut"]
    near = gammas.events[passing(gammas.events, cuts, direction=True)]
    rings = [field[[0, -1]], *(map(u.Quantity, pairwise(field)) if len(field) > 2 else [])]
    signals = ((gammas.point_source(near, ring), ring) for ring in rings)
    weakest = vstack([sensitivity(s, rest, bins, radius, r, safe, settings) for s, r in signals])
    for table in cuts, weakest:
        table.add_column(part.number, 0, "event_type")
    area, matrix, psf, showers = gamma_responses(gammas, selected, binning, settings.smooth_below)
    counts = showers, background_showers
    return MeasuredResponse(area, matrix, psf, rate, safe, cuts, *counts, weakest)


def _safe_energy(
    simulated: dict[str, Simulated], selected: QTable, cuts: QTable | None, settings: IrfSettings
) -> u.Quantity:
    """Return the energies that the gammas cover and, if `cuts` are given, the protons too.

    At each end, `min_showers` of the `selected` gammas' showers lie outside.
    """
    each = np.sort(selected["reco_energy"][np.unique(selected["shower"], return_index=True)[1]])
    ends = each.take([settings.min_showers - 1, len(each) - settings.min_showers], mode="clip")
    ranges, protons = [ends, simulated["gamma"].covered(selected)], simulated.get("proton")
    if protons and cuts is not None and (passed := passing(protons.events, cuts)).any():
        ranges.append(protons.covered(protons.events[passed]))
    low, high = u.Quantity(ranges).T
    if not low.max() < high.min():
        raise InputError(
            f"No energy has a safe response: the cuts pass gammas of {len(each)} showers, which "
            "must be more than twice 'min_showers', at energies that any protons cover too."
        )
    return u.Quantity([low.max(), high.min()])

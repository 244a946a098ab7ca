"""Locate the sources of an event list."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import binom

from rayknit.core.parallel import piece_seed
from rayknit.errors import InputError
from rayknit.sky.inference.energy_scan import threshold_and_scan
from rayknit.sky.inputs import ColumnsOfLists, Dataset, Observatories, Observatory, Tables
from rayknit.sky.inputs.guards import MIN_EVENTS, refuse_wrong_exposure
from rayknit.sky.networks.model import load_model
from rayknit.sky.physics.composition import CHARGE_RESOLUTION, charge_ratios
from rayknit.sky.physics.dipole import Dipole
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy.fields import FIELDS, field_name
from rayknit.sky.skies import MAX_EVENTS, Skies
from rayknit.sky.source_fit import Source
from rayknit.sky.source_fit.candidate import Events
from rayknit.sky.source_fit.patterns import CHARGES
from rayknit.sky.source_fit.sampling import LARGEST_R_HAT
from rayknit.sky.source_fit.several import MAX_SOURCES, fit_sources

log = logging.getLogger(__name__)

_N_BANDS = 8  # of declination, where the exposure is not trusted


def locate(
    table_or_path: Tables,
    observatory: Observatories,
    min_energy: float | None = None,
    seed: int = 0,
    *,
    min_bayes_factor: float = 10.0,
    dipole: Dipole | None = None,
    trust_exposure: bool = True,
    fields: Sequence[str] = tuple(FIELDS),
    charge_resolution: float | None = None,
    columns: ColumnsOfLists = None,
) -> list[Source]:
    """Fit the sources of an event list, and return them with the strongest first.

    It scores no null skies, so it takes about a second. `search` gives the sky's p-value, and the
    same sources.

    Parameters
    ----------
    table_or_path, observatory, min_energy, columns
        As for `search`.
    min_bayes_factor
        What a lone source needs; with 0 every sky has one. Of several sources each needs 741, at
        which one is invented at most as often as 3 sigma.
    dipole
        That of the background.
    trust_exposure
        If not, the background may be any smooth function of declination, as with a search's
        scrambled null skies.
    fields
        The models of the Galactic field to use.
    charge_resolution
        The width in ln Z of the list's charge estimates, if it has any. By default 0.5.
    """
    if not min_bayes_factor >= 0:
        raise InputError(f"min_bayes_factor must be 0 or more, not {min_bayes_factor}.")
    names = tuple(dict.fromkeys(map(field_name, [fields] if isinstance(fields, str) else fields)))
    if not names:
        raise InputError(f"Name at least one Galactic field, of {', '.join(FIELDS)}.")
    if dipole and not trust_exposure:
        raise InputError("A dipole needs an exposure that is trusted.")
    min_energy = threshold_and_scan(min_energy, None)[0]
    data = Dataset.read(table_or_path, observatory, min_energy, columns, check_exposure=False)
    if len(data) > MAX_EVENTS:
        raise InputError(f"{len(data):,} events are over the limit of {MAX_EVENTS:,}.")
    site, charge = data.site, data.events.charge
    if charge_resolution is not None and (charge is None or not 0 <= charge_resolution < math.inf):
        raise InputError("charge_resolution needs a list with charge estimates, and is 0 or more.")
    if dipole:
        site = replace(site, exposure=site.exposure.with_dipole(dipole))
    if trust_exposure:
        for events, part in zip(data.lists, site.exposure.parts, strict=True):
            refuse_wrong_exposure(events, part, "trust_exposure=False")
    given = data.directions, data.energy_eev, site, seed
    return find_sources(
        *given,
        min_bayes_factor=min_bayes_factor,
        fields=names,
        recorded_by=data.recorded_by,
        charge=charge,
        charge_resolution=charge_resolution,
        trust_exposure=trust_exposure,
    )


def find_sources(
    directions: np.ndarray,
    energy_eev: np.ndarray,
    site: Observatory,
    seed: int,
    *,
    min_bayes_factor: float,
    fields: tuple[str, ...] = tuple(FIELDS),
    recorded_by: np.ndarray | int = 0,
    charge: np.ndarray | None = None,
    charge_resolution: float | None = None,
    trust_exposure: bool = True,
    note: Callable[[str], None] = log.warning,
) -> list[Source]:
    """Locate the sources of events that have been checked. The site's exposure may have a dipole.

    Unless it is trusted, the background is any smooth function of declination times it.
    """
    # The order of the rows must not matter.
    order = np.lexsort([*directions.T, energy_eev])
    directions, energy_eev = directions[order], energy_eev[order]
    exposure, model = site.exposure.without_dipole, load_model("tracks", "cpu")

    def suggest(kept: np.ndarray) -> np.ndarray:
        if kept.sum() < MIN_EVENTS:
            return np.zeros(kept.sum())
        sky = Skies.from_arrays(directions[kept], energy_eev[kept])
        return model.member_probabilities(sky, site.exposure)[0].numpy()

    by_charge = None
    if charge is not None and np.isfinite(charge).any():
        width = CHARGE_RESOLUTION if charge_resolution is None else charge_resolution
        ratios = charge_ratios(torch.tensor(charge[order])[None], CHARGES, width)[0]
        by_charge = dict(zip(CHARGES, ratios.numpy(), strict=True))
    known = by_charge, np.broadcast_to(recorded_by, len(order))[order]
    events = Events(directions, energy_eev, replace(site, exposure=exposure), fields, *known)
    null = _backgrounds(directions, site.exposure, trust_exposure)
    rng = np.random.default_rng(piece_seed(seed))
    sources = fit_sources(events, null, suggest, rng, min_bayes_factor)
    if len(sources) == MAX_SOURCES:
        note(f"Only the {MAX_SOURCES} strongest sources are fitted. There may be more.")
    for number, source in enumerate(sources, 1):
        if source.may_be_track and source.r_hat > LARGEST_R_HAT:
            note(
                f"Several straight tracks fit source {number}, and its Markov chains disagree on "
                f"them (split R-hat {source.r_hat:.2f}). Its region holds all that they found, "
                "but their weights are rough."
            )
    total, back = sum(source.membership for source in sources), np.argsort(order)
    return [
        replace(one, membership=(one.membership / np.maximum(total, 1))[back]) for one in sources
    ]


def _backgrounds(directions: np.ndarray, exposure: Exposure, trusted: bool) -> np.ndarray:
    """Return densities over that of the exposure without its dipole, ``(n, n_events)``."""
    vectors = torch.tensor(directions)
    if trusted:
        ratio = exposure.density(vectors) / exposure.without_dipole.density(vectors)
        return ratio.nan_to_num(1.0).numpy()[None]
    # Bernstein polynomials in the quantile of declination. Each has the mean 1.
    steps = torch.linspace(0, 1, 1001, dtype=torch.float64)
    quantiles = np.interp(directions[:, 2], exposure.sin_dec_at(steps), steps)
    return _N_BANDS * binom.pmf(np.arange(_N_BANDS)[:, None], _N_BANDS - 1, quantiles)

"""Limits on the density of sources, from one event list or several."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.stats import ks_2samp, poisson

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.sky.inference.analysis import Analysis
from rayknit.sky.inference.density.assumptions import LimitSettings
from rayknit.sky.inference.density.region import SimulatedList, scan_region
from rayknit.sky.inference.density.results import FieldLimit, LimitResult
from rayknit.sky.inference.significance import Precision
from rayknit.sky.inputs import (
    Catalogue,
    CatalogueColumns,
    ColumnsOfLists,
    Dataset,
    EventList,
    Observatories,
    Observatory,
    TableLike,
    Tables,
    get_observatory,
    read_catalogue,
)
from rayknit.sky.inputs.observatories import OBSERVATORIES
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.population.matter import Matter
from rayknit.sky.population.scenario import THRESHOLD_RANGE_EEV, ArrivalSpectrum
from rayknit.sky.skies import Statistic, in_eev

# By default a deciding density gets about the same work, whatever the size of the list.
_EVENTS_PER_DENSITY, _SKIES_PER_DENSITY = 3_000_000, (1000, 10_000)
_FINEST = {"angular_resolution_deg": 1.0, "energy_resolution": 0.0}  # that a `Population` takes


def limit(
    table_or_path: Tables,
    observatory: Observatories,
    min_energy: float = 40.0,
    field: str = "jf12",
    seed: int = 0,
    *,
    model: PathLike | Statistic = "population",
    settings: LimitSettings | None = None,
    matter: Matter | Catalogue | TableLike | None = None,
    columns: ColumnsOfLists = None,
    catalogue_columns: CatalogueColumns | None = None,
    device: str = "auto",
    scheduler: Any = None,
) -> LimitResult:
    """Find the limits on the density of sources, and its region with the extragalactic smearing.

    Parameters
    ----------
    table_or_path, observatory, columns
        As for `search`: one of each, or a list of each.
    min_energy
        Events at or above this energy are kept; in EeV, or a quantity.
    field
        The Galactic field to track through: ``"jf12"``, ``"uf23-base"`` and so on; ``"all"`` for
        those nine; or ``"paper"`` for the laws D/R and T/R.
    model
        The test, as for `search`. Choose it before you look at the result.
    matter, catalogue_columns
        A `Matter` for the sources to follow, or the galaxy catalogue to make it of, as for
        `read_catalogue`. Without it they are spread uniformly.
    scheduler
        A Dask scheduler's address or a ``distributed.Client``.
    """
    data = Dataset.read(table_or_path, observatory, in_eev(min_energy), columns)
    run = Analysis(data, columns, model, device, scheduler)
    settings = settings or LimitSettings()
    names = list(FIELDS) if field.lower() == "all" else [field]
    _check(run, settings, names[0])
    followed = _followed(matter, catalogue_columns)
    sites = tuple(_with_resolutions(site, settings, run) for site in data.observatories)
    if len(sites) == 1:
        settings = replace(settings, **_resolutions(sites[0]))
    _add_notes(run, settings, followed)

    n_skies = settings.n_skies or int(
        np.clip(_EVENTS_PER_DENSITY // len(data), *_SKIES_PER_DENSITY)
    )
    used = {"field": field, **vars(settings), "n_skies": n_skies}
    used |= {"smearing_scan_deg": sorted(settings.smearings_deg())}
    used |= {"observatories": [site.as_dict() for site in sites]}
    used |= {"matter": followed and followed.record()}
    region: list[FieldLimit] = []
    with run.sampler(run.null, seed, used, table_or_path, observatory, matter) as sampler:
        score = sampler.score(run.sky)
        p = sampler.p_value(score, Precision(min_skies=max(n_skies, Precision().min_skies)))
        for name in names:
            lists = [
                _simulated(events, site, settings, name, followed)
                for events, site in zip(data.lists, sites, strict=True)
            ]
            region += scan_region(sampler, lists, settings, score, p.value, n_skies)
    return LimitResult(
        data=replace(data, observatories=sites),
        exposure=run.exposure,
        settings=settings,
        matter=followed,
        test=run.test.name,
        statistic=score,
        p=p,
        null_scores=sampler.distribution.direct,
        region=tuple(region),
        common_bands=run.common_bands,
        notes=tuple(run.notes),
        provenance=run.record,
    )


def _check(run: Analysis, settings: LimitSettings, field: str) -> None:
    """Refuse what cannot be simulated, before any note is given."""
    for events in run.data.lists:
        if (lowest_eev := float(events.energy_eev.min())) < THRESHOLD_RANGE_EEV[0]:
            raise InputError(
                f"Populations are simulated from {THRESHOLD_RANGE_EEV[0]:g} EeV on, and "
                f"{events.name} has an event at {lowest_eev:.4g} EeV. Raise --min-energy."
            )
        settings.population(field, lowest_eev)
    if run.sky.charge is not None:
        raise InputError(
            f"The model '{run.test.name}' uses charge estimates; a limit cannot. Take their column "
            "out of the list, or choose another model."
        )


def _followed(
    matter: Matter | Catalogue | TableLike | None, columns: CatalogueColumns | None
) -> Matter | None:
    if matter is not None and not isinstance(matter, Matter):
        return Matter(read_catalogue(matter, columns))
    if columns and columns.chosen():
        raise InputError("A catalogue's columns are named, and there is no --matter to read.")
    return matter


def _resolutions(site: Observatory) -> dict[str, Any]:
    return {name: getattr(site, name) for name in _FINEST}


def _with_resolutions(site: Observatory, settings: LimitSettings, run: Analysis) -> Observatory:
    """Fill in the resolutions that are simulated. Too fine a guess would overstate the limit."""
    filled: dict[str, Any] = {}
    guessed = []
    for name, finest in _FINEST.items():
        width = getattr(site if getattr(settings, name) is None else settings, name)
        if width is None:
            width = max(getattr(get_observatory(named), name) for named in OBSERVATORIES)
            guessed.append(f"{name} = {width:g}")
        if width < finest:
            run.note(f"'{site.name}' is simulated with {name} = {finest:g}, the finest possible.")
        filled[name] = max(width, finest)
    if guessed:
        run.note(
            f"The resolution of '{site.name}' is not known, so the limit takes the coarsest of "
            f"any named observatory: {' and '.join(guessed)}. Give your own with "
            "--angular-resolution and --energy-resolution."
        )
    return replace(site, **filled)


def _simulated(
    events: EventList, site: Observatory, settings: LimitSettings, field: str, matter: Matter | None
) -> SimulatedList:
    own = replace(settings, **_resolutions(site))
    population = own.population(field, float(events.energy_eev.min()), matter)
    return SimulatedList(
        population, torch.tensor(np.sort(events.energy_eev)).float(), site.exposure
    )


def _add_notes(run: Analysis, settings: LimitSettings, matter: Matter | None) -> None:
    run.note_training_range("The limit is valid, but weaker than it could be.")
    if settings.smearing_scan_deg is None and len(settings.smearings_deg()) == 1:
        run.note(
            "The smearing is not scanned: so weak a Galactic field cannot be simulated with it."
        )
    if matter is not None and not matter.is_flux_limited:
        run.note(
            f"{matter.name} shows no flux limit, so the galaxies that it misses cannot be counted. "
            "Sources follow its pattern on the sky at each distance, but not its rise and fall "
            "with distance. Give the magnitudes or fluxes that it was selected by."
        )
    if settings.energies == "conditional":
        for events in run.data.lists:
            _compare_spectra(events, settings, run)


def _compare_spectra(events: EventList, settings: LimitSettings, run: Analysis) -> None:
    measured = events.energy_eev
    spectrum = ArrivalSpectrum(settings.universe, float(measured.min()))
    simulated = spectrum.energy_at((torch.arange(100_000) + 0.5) / 100_000).numpy()
    highest = np.quantile(simulated, 0.99)
    n_high, n_expected = int((measured > highest).sum()), len(measured) / 100
    if min(ks_2samp(measured, simulated).pvalue, poisson.sf(n_high - 1, n_expected)) < 1e-3:
        run.note(
            f"The assumed sources do not reproduce the measured spectrum of {events.name}: its "
            f"median is {np.median(measured):.1f} EeV against {np.median(simulated):.1f}, and "
            f"{n_high} events lie above {highest:.0f} EeV against {n_expected:.1f}. A limit "
            "that is conditional on these energies rests on that mismatch. The settings in "
            "[universe] change the sources and the energy scale."
        )

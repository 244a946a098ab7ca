"""The large-scale anisotropy of one event list, or of several."""

import hashlib
import logging
import math
from collections.abc import Sequence

import numpy as np

from rayknit.errors import InputError
from rayknit.output import provenance
from rayknit.sky.inference.common_band import DISAGREEMENT, CommonBand, common_bands
from rayknit.sky.inference.large_scale.estimates import Estimate
from rayknit.sky.inference.large_scale.inputs import check_exposure, event_weights, zenith_angles
from rayknit.sky.inference.large_scale.measurement import (
    Events,
    Measurement,
    first_harmonic,
    fit_multipoles,
    polar_dipole,
)
from rayknit.sky.inference.large_scale.results import DipoleResult
from rayknit.sky.inputs import Columns, ColumnsOfLists, Dataset, Observatories, Tables
from rayknit.sky.inputs.dataset import files_among
from rayknit.sky.skies import in_eev

log = logging.getLogger(__name__)

_FEWEST_EVENTS = 30  # From here on the first harmonic's p-value is good to about 10% at 5 sigma.
_FEWEST_IN_DOUBLED_BIN = 100
# Auger's array is fully efficient from here on, up to 80° (PoS(ICRC2017)523).
_EFFICIENT_EEV = 4.0
# Dead time and weather modulate an array's exposure in right ascension by up to about this much.
_UNEVEN_EXPOSURE = 0.01

_ColumnOfLists = str | Sequence[str | None] | None


def dipole(
    table_or_path: Tables,
    observatory: Observatories,
    min_energy: float = 8.0,
    *,
    energy_bins: Sequence[float] | None = None,
    event_weight_column: _ColumnOfLists = None,
    zenith_column: _ColumnOfLists = None,
    right_ascension_only: bool = False,
    exact_weights: bool = False,
    columns: ColumnsOfLists = None,
) -> DipoleResult:
    """Measure the first harmonic in right ascension, the dipole and the quadrupole.

    Parameters
    ----------
    table_or_path, observatory, columns
        As for `search`: one of each, or a list of each. A list can have a million events.
    min_energy
        Events at or above this energy are kept; in EeV, or a quantity.
    energy_bins
        The lower edges of ranges that are also measured, each up to the next. By default they
        double from the threshold on.
    event_weight_column
        A column of weights that undo the exposure's changes with time.
    zenith_column
        A column of zenith angles. It adds d_z from the first harmonic in azimuth.
    right_ascension_only
        Leave out the fits, which need the exposure in declination, and the check of that exposure.
    exact_weights
        Take the observatories' weights and energy scales as exact, so that the lists' numbers of
        events enter the fits. By default each list has a normalisation of its own.
    """
    data = Dataset.read(
        table_or_path, observatory, in_eev(min_energy), columns, check_exposure=False
    )
    weights = list(map(event_weights, data.lists, _for_each(event_weight_column, data)))
    if exact_weights:
        _check_weights(data, right_ascension_only)
    if not right_ascension_only:
        for events, site in zip(data.lists, data.observatories, strict=True):
            check_exposure(events, site.exposure)

    def measured(low_eev: float, high_eev: float | None) -> Measurement:
        return _measure(data, weights, low_eev, high_eev, exact_weights, right_ascension_only)

    overall = measured(min(data.thresholds_eev), None)
    edges = _edges(data, energy_bins)
    bins = tuple(map(measured, edges, [*edges[1:], None]))
    azimuths = _azimuth_dipoles(data, weights, _for_each(zenith_column, data))
    bands = common_bands(data)
    notes = _notes_on_exposure(overall, event_weight_column is not None)
    notes += _notes_on_lists(data, bands, exact_weights)
    if not right_ascension_only:
        notes += _notes_on_fits(data, overall)
    for note in notes:
        log.warning(note)
    settings = {
        "observatories": [site.as_dict() for site in data.observatories],
        "min_energy_eev": data.min_energy_eev,
        "energy_bins_eev": edges,
        "event_weight_column": event_weight_column,
        "zenith_column": zenith_column,
        "right_ascension_only": right_ascension_only,
        "exact_weights": exact_weights,
        "columns": columns or Columns(),
    }
    record = provenance(settings=settings, inputs=files_among(table_or_path, observatory))
    values = np.column_stack([data.directions, data.energy_eev])
    record["events_sha256"] = hashlib.sha256(values.tobytes()).hexdigest()
    found = overall, bins, azimuths, bands, tuple(notes), record
    return DipoleResult(data, np.concatenate(weights), *found)


def _for_each(column: _ColumnOfLists, data: Dataset) -> list[str | None]:
    names = [column] * len(data.lists) if column is None or isinstance(column, str) else [*column]
    if len(names) != len(data.lists):
        raise InputError(f"Name one column for all lists, or one for each; not {column}.")
    return names


def _check_weights(data: Dataset, right_ascension_only: bool) -> None:
    if right_ascension_only:
        raise InputError(
            "--exact-weights acts on the fits, which --right-ascension-only leaves out."
        )
    if len(data.lists) == 1 or data.observatories[0].weight is None:
        raise InputError("--exact-weights needs several lists, and a --weight for each.")
    if len(set(data.thresholds_eev)) > 1:
        raise InputError(
            "--exact-weights needs lists that start at one energy, or their numbers of events "
            f"would make a false dipole. Raise --min-energy to {max(data.thresholds_eev) + 1:g}."
        )


def _edges(data: Dataset, energy_bins: Sequence[float] | None) -> list[float]:
    if energy_bins is not None:
        edges = sorted({float(in_eev(edge)) for edge in energy_bins})
        if not all(data.min_energy_eev <= edge < math.inf for edge in edges):
            raise InputError(
                f"--energy-bins must be energies from --min-energy on, {data.min_energy_eev:g} EeV."
            )
        return edges
    edges = [min(data.thresholds_eev)]
    while min(np.histogram(data.energy_eev, [edges[-1], 2 * edges[-1], np.inf])[0]) >= (
        _FEWEST_IN_DOUBLED_BIN
    ):
        edges.append(2 * edges[-1])
    return edges if len(edges) > 1 else []


def _measure(
    data: Dataset,
    weights: Sequence[np.ndarray],
    low_eev: float,
    high_eev: float | None,
    exact_weights: bool,
    right_ascension_only: bool,
) -> Measurement:
    lists, energies = [], []
    for events, own, site in zip(data.lists, weights, data.observatories, strict=True):
        kept = (events.energy_eev >= low_eev) & (events.energy_eev < (high_eev or math.inf))
        energies.append(events.energy_eev[kept])
        if kept.any():
            lists.append(Events(events.directions[kept], own[kept], site.exposure))
    energy_eev = np.concatenate(energies)
    if len(energy_eev) < _FEWEST_EVENTS:
        cure = "Lower --min-energy" if len(energy_eev) == len(data) else "Widen --energy-bins"
        raise InputError(
            f"{data.events.name} has {len(energy_eev)} events from {low_eev:g} EeV "
            f"{f'to {high_eev:g}' if high_eev else 'on'}, where a dipole needs {_FEWEST_EVENTS}. "
            f"{cure}."
        )
    if exact_weights:
        directions, own, _ = zip(*lists, strict=True)
        lists = [Events(np.concatenate(directions), np.concatenate(own), data.exposure)]
    fits = (None, None) if right_ascension_only else fit_multipoles(lists)
    counted = len(energy_eev), float(np.median(energy_eev))
    return Measurement(low_eev, high_eev, *counted, first_harmonic(lists), *fits)


def _azimuth_dipoles(
    data: Dataset, weights: Sequence[np.ndarray], columns: Sequence[str | None]
) -> tuple[Estimate | None, ...]:
    found: list[Estimate | None] = [None] * len(columns)
    for index, (events, site) in enumerate(zip(data.lists, data.observatories, strict=True)):
        if (column := columns[index]) is not None:
            zenith, latitude = zenith_angles(events, site, column), site.latitude_deg or 0
            sin_dec = events.directions[:, 2]
            found[index] = polar_dipole(sin_dec, zenith, math.radians(latitude), weights[index])
    return tuple(found)


def _notes_on_exposure(overall: Measurement, is_weighted: bool) -> list[str]:
    if is_weighted or (error := overall.first_harmonic.a.error) >= _UNEVEN_EXPOSURE:
        return []
    return [
        f"The first harmonic is measured to {error:.2%}, and the exposure is taken as even in "
        "right ascension. Dead time and weather can modulate it by as much, which would count as "
        "a signal. --event-weight-column corrects for them."
    ]


def _notes_on_lists(data: Dataset, bands: Sequence[CommonBand], exact_weights: bool) -> list[str]:
    notes = []
    if len(set(data.thresholds_eev)) > 1:
        notes.append(
            f"The lists start at different energies, up to {max(data.thresholds_eev):g} EeV. A "
            "range of energies below that mixes the skies of different energies."
        )
    if data.observatories[0].weight is not None and not exact_weights:
        notes.append(
            "The weights serve the maps and the common band alone. In the fits each list has its "
            "own normalisation, unless --exact-weights is given."
        )
    for band in bands:
        if differing := [name for name, p in band.p_values.items() if p < DISAGREEMENT]:
            first, second = (data.lists[place - 1].name for place in band.lists)
            risk = " With --exact-weights a wrong flux makes a false d_z." * exact_weights
            notes.append(
                f"{first} and {second} disagree in {' and '.join(differing)} where both see the "
                f"sky: {band}. Check the weights and the energy scales.{risk}"
            )
    return notes


def _notes_on_fits(data: Dataset, overall: Measurement) -> list[str]:
    notes = []
    if overall.quadrupole is None:
        what = "a quadrupole" if overall.dipole else "a dipole in three dimensions"
        notes.append(
            f"The events are too few, or see too little of the sky, to fit {what} with errors "
            "that can be trusted."
        )
    if overall.dipole and overall.dipole.amplitude.low > 1:
        notes.append(
            "The fitted dipole is above 100%, which no flux has. One source may outshine the sky, "
            "or the observatory is another."
        )
    if overall.dipole and min(data.thresholds_eev) < _EFFICIENT_EEV:
        notes.append(
            f"Below about {_EFFICIENT_EEV:g} EeV a large array misses showers, by their zenith "
            "angle. Unless the exposure allows for that, d_z and Q_zz are false. The harmonics in "
            "right ascension and in azimuth do not depend on it."
        )
    return notes

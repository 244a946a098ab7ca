"""Search an event list for a source pattern."""

import math
import os
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from rayknit.core.summary import Summarised
from rayknit.output import PathLike
from rayknit.sky.classical import TESTS
from rayknit.sky.classical.scan import ScanTable
from rayknit.sky.inference.aiming import can_be_aimed
from rayknit.sky.inference.analysis import Analysis, description_of
from rayknit.sky.inference.common_band import CommonBand
from rayknit.sky.inference.energy_scan import EnergyScan, ScanLike, threshold_and_scan
from rayknit.sky.inference.nulls import NullLike, kind_of
from rayknit.sky.inference.significance import NullDistribution, NullSampler, Precision, PValue
from rayknit.sky.inference.sources import find_sources
from rayknit.sky.inputs import (
    Catalogue,
    ColumnsOfLists,
    Dataset,
    EventList,
    Observatories,
    TableLike,
    Tables,
    read_catalogue,
)
from rayknit.sky.inputs.dataset import as_list
from rayknit.sky.inputs.targets import Targets, in_words, read_targets
from rayknit.sky.physics.dipole import Dipole
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, Statistic
from rayknit.sky.source_fit import CatalogueObject, Source

SIGNIFICANT_SIGMA = 3.0
_ORDINARY_EVENTS = 1500  # about Auger's list above 40 EeV


@dataclass(frozen=True)
class Trial:
    """One test of the list: its value, its p-value, its best point, and what it says of itself."""

    name: str
    statistic: float
    p: PValue
    null: NullDistribution
    scan_point: Any = None
    description: Description = Description()  # noqa: RUF009
    scan_table: ScanTable | None = None


@dataclass(frozen=True, repr=False, eq=False)
class SearchResult(Summarised):
    """What `search` found.

    Attributes
    ----------
    events
        The events at or above the threshold, of all lists in turn.
    null_kind
        ``"isotropic"``, ``"scrambled"``, ``"fitted dipole"`` or ``"given dipole"``.
    headline
        The test that was declared beforehand. Its p-value is the result.
    further_trials
        The classical tests on the same null skies. No p-value allows for the other trials.
    membership, membership_prior
        Each event's probability of belonging to a pattern, and the prior under which that is
        calibrated. They are None if neither the headline test nor a source gives any.
    sources
        Those of a significant sky, the strongest first.
    catalogue
        The objects to compare the sources' regions with, if any were given.
    notes
        What the reader has to know, such as a model that was used outside its training range.
    data, common_bands
        The lists with their observatories, and how each pair agrees where both see the sky.
    scan, targets
        The thresholds that were scanned and the objects that were looked at, if any.
    """

    events: EventList
    exposure: Exposure
    min_energy_eev: float
    null_kind: str
    headline: Trial
    further_trials: tuple[Trial, ...]
    membership: np.ndarray | None
    membership_prior: str | None
    sources: tuple[Source, ...]
    catalogue: Catalogue | None
    notes: tuple[str, ...]
    provenance: dict[str, Any]
    data: Dataset
    common_bands: tuple[CommonBand, ...] = ()
    scan: EnergyScan | None = None
    targets: Catalogue | None = None

    @property
    def dipole(self) -> Dipole | None:
        """The dipole of the null skies, if they have one."""
        return self.exposure.dipole

    @property
    def best_threshold_eev(self) -> float:
        """The threshold at which the headline test stands out most, if energies were scanned."""
        point = self.headline.scan_point if self.scan else None
        return getattr(point, "min_energy_eev", self.min_energy_eev)

    @property
    def n_events(self) -> int:
        """The number of events searched."""
        return len(self.events)

    @property
    def statistic(self) -> float:
        """The headline test's value."""
        return self.headline.statistic

    @property
    def p_value(self) -> float:
        """The chance that a null sky scores as high; if `is_bound`, its bound at 95%."""
        return self.headline.p.value

    @property
    def p_value_error(self) -> float | None:
        """The standard error of `p_value`. A bound has none."""
        return self.headline.p.error

    @property
    def is_bound(self) -> bool:
        """Whether the score lies beyond the part of the tail that was followed."""
        return self.headline.p.is_bound

    @property
    def significance(self) -> float:
        """The one-sided Gaussian significance."""
        return self.headline.p.significance

    @property
    def is_significant(self) -> bool:
        """Whether the sky's rank among the null skies is that of 3 sigma: 1 in 741 or rarer.

        With few null skies this can hold while the 95% bound on `significance` is below 3.
        """
        return bool(self.headline.p.estimate <= ndtr(-SIGNIFICANT_SIGMA))

    @property
    def members(self) -> np.ndarray:
        """Marks the events with a probability above 0.5; none unless the sky `is_significant`."""
        if self.membership is None or not self.is_significant:
            return np.zeros(self.n_events, bool)
        return self.membership > 0.5

    @property
    def source(self) -> Source | None:
        """The strongest of the `sources`."""
        return self.sources[0] if self.sources else None

    @cached_property
    def catalogue_objects(self) -> list[CatalogueObject] | None:
        """The catalogue's objects in the strongest source's 95% region; None without either."""
        if self.source is None or self.catalogue is None:
            return None
        return self.source.objects_in_region(self.catalogue)

    def summary(self) -> tuple[str, dict[str, str]]:
        p = self.headline.p
        counts = " + ".join(str(len(events)) for events in self.data.lists)
        lines = {
            "events": f"{counts} at or above {self.min_energy_eev:g} EeV",
            "exposure": self.exposure.name,
        }
        for band in self.common_bands:
            lines["common band of {} and {}".format(*band.lists)] = str(band)
        if self.dipole is not None:
            lines[self.null_kind] = str(self.dipole)
        if self.targets is not None:
            lines["target"] = in_words(self.targets)
        lines["test"] = f"{self.headline.name}, statistic {self.statistic:.2f}"
        if self.scan is not None:
            lines["scanned"] = ", ".join(self.headline.description.scanned or [str(self.scan)])
        if (point := self.headline.scan_point) is not None:
            local = getattr(point, "local_p_value", None)
            lines["best point"] = f"{point}" + ("" if local is None else f"; local p {local:.1e}")
        lines["p-value"] = f"{p}; {p.method}, {p.n_skies:,} {self.null_kind} skies"
        lines["significance"] = f"{p.in_sigmas(2)} sigma"
        if self.members.any():
            lines["members"] = f"{self.members.sum()} events"
        for number, source in enumerate(self.sources, 1):
            lines[f"source {number}"] = source.in_brief()
        for trial in self.further_trials:
            lines[f"further trial: {trial.name}"] = f"p-value {trial.p}"
        return f"Search of {self.events.name}", lines


def search(
    table_or_path: Tables,
    observatory: Observatories,
    min_energy: float | None = None,
    model: PathLike | Statistic = "default",
    seed: int = 0,
    *,
    scan_energy: ScanLike = None,
    target: Targets | None = None,
    null: NullLike = "isotropic",
    precision: Precision | None = None,
    further_trials: bool = True,
    locate: bool = True,
    columns: ColumnsOfLists = None,
    charge_resolution: float | None = None,
    catalogue: TableLike | None = None,
    stored_null: PathLike | None = None,
    device: str = "auto",
    scheduler: Any = None,
) -> SearchResult:
    """Test an event list, or those of several observatories, for a source pattern.

    Parameters
    ----------
    table_or_path, columns
        The events, as for `read_events`, or a list of tables. `columns` can then be a list too.
    observatory
        As for `get_observatory`, or a list with one for each table.
    min_energy
        Events at or above this energy are kept; in EeV, or a quantity. By default 40 EeV.
    model
        The headline test: a shipped model, a model file, ``autocorrelation``, ``top-hat``,
        ``multiplet``, or any `Statistic`. Choose it before you look at the result.
    scan_energy
        In place of `min_energy`, the lowest and the highest threshold to scan, or an `EnergyScan`.
        The p-value allows for the scan.
    target
        Look for sources only there: a name such as ``"Cen A"``, ``(ra, dec)`` in degrees, a
        ``SkyCoord``, a catalogue to stack, or a list of these.
    null
        Null skies keep each event's energy and observatory. ``"isotropic"`` ones follow the
        exposure. ``"scrambled"`` ones keep each declination, so their p-value holds even if the
        exposure is wrong. With ``"dipole"`` they have the list's own dipole, and with a `Dipole`
        that one.
    further_trials
        Also run the classical tests.
    locate
        Fit the sources of a significant sky.
    charge_resolution
        The width in ln Z of the list's charge estimates, for a model that takes any.
    catalogue
        A table of objects, to list those in each source's region.
    stored_null
        The ``null.safetensors`` of an earlier search with the same model, exposure and energies.
    scheduler
        A Dask scheduler's address or a ``distributed.Client``.
    """
    kind, precision = kind_of(null), precision or Precision()
    min_energy, scan = threshold_and_scan(min_energy, scan_energy)
    data = Dataset.read(
        table_or_path, observatory, min_energy, columns, check_exposure=kind == "isotropic"
    )
    objects = None if catalogue is None else read_catalogue(catalogue)
    targets = None if target is None else read_targets(target)
    run = Analysis(
        data,
        columns,
        model,
        device,
        scheduler,
        null=null,
        scan=scan,
        targets=targets,
        charge_resolution=charge_resolution,
    )
    _note_training_range(run, observatory)

    others = [
        run.prepared(test)
        for test in TESTS.values()
        if further_trials and test.name != run.test.name and (not targets or can_be_aimed(test))
    ]
    settings = {"null": null, "precision": precision, "further_trials": further_trials}
    given = table_or_path, observatory, catalogue, stored_null, target
    with run.sampler(run.null, seed, settings, *given) as sampler:
        stored = None if stored_null is None else NullDistribution.read(stored_null)
        if stored is not None:
            sampler.adopt(stored, str(stored_null))
        first = _trial(sampler, run, precision, splitting=True)
        # A scan's cost grows as the square of the list, so a long one stops at the precision.
        share = min(_ORDINARY_EVENTS / len(data), 1) ** 2
        fewer = replace(precision, min_skies=math.ceil(share * precision.min_skies))
        further = tuple(
            _trial(replace(sampler, statistic=test), run, fewer, splitting=False) for test in others
        )
    if stored is not None and first.null is not stored:
        run.note(
            "The stored null distribution is not used: it has too few skies, or does not give "
            "this score's p-value to the precision. New null skies were scored."
        )
    elif stored is not None and seed:
        run.note("The p-value comes from the stored null distribution, whatever the seed.")
    if not (first.p.is_bound or precision.is_met_by(first.p)):
        run.note("The precision was not reached with the most null skies that are scored.")

    found = first, further, *_membership(run, first)
    asked = data, run.common_bands, scan, targets
    result = SearchResult(
        run.events, run.exposure, min_energy, kind, *found, (), objects, (), run.record, *asked
    )
    result = _with_sources(result, run, seed, locate)
    if result.members.any() and result.significance < SIGNIFICANT_SIGMA:
        run.note(
            f"Members are named by the sky's rank among the null skies, 1 in "
            f"{1 / first.p.estimate:,.0f}, which is that of {SIGNIFICANT_SIGMA:g} sigma or more. "
            f"At 95% confidence these establish only {first.p.in_sigmas(2)} sigma: lower "
            "--smallest-p before you quote the members or the source."
        )
    return replace(result, notes=tuple(run.notes))


def _note_training_range(run: Analysis, observatory: Observatories) -> None:
    consequence = "The p-value is valid, but the search is less powerful than it could be."
    if len(run.data.lists) == 1 and run.scan is None:
        (given,) = as_list(observatory)
        site = str(given) if isinstance(given, str | os.PathLike) else run.site.name
        preset = getattr(run.model, "provenance", {}).get("preset", "default")
        consequence += (
            f" To cover this case: rayknit sky train --preset {preset} "
            f"--observatory={shlex.quote(site)} --n-events {len(run.events)} "
            f"--min-energy {run.threshold_eev:g} --out model.safetensors"
        )
    run.note_training_range(consequence)


def _trial(sampler: NullSampler, run: Analysis, precision: Precision, splitting: bool) -> Trial:
    test, score = sampler.statistic, sampler.score(run.sky)
    point = test.describe(run.sky, run.exposure)[0] if hasattr(test, "describe") else None
    table = test.scan_table(run.sky, run.exposure) if hasattr(test, "scan_table") else None
    description = description_of(test, run.min_energy_eev)
    p = sampler.p_value(score, precision, splitting=splitting)
    return Trial(test.name, score, p, sampler.distribution, point, description, table)


def _membership(run: Analysis, headline: Trial) -> tuple[np.ndarray | None, str | None]:
    """Return each event's probability and its prior. After a scan, at the best threshold."""
    if run.targets is not None or not hasattr(run.model, "member_probabilities"):
        return None, None
    prior, threshold = run.description.membership_prior, run.min_energy_eev
    if run.scan is not None:
        threshold = getattr(headline.scan_point, "min_energy_eev", threshold)
        prior = prior and f"{prior.rstrip('.')}; events below {threshold:g} EeV get 0"
    given = run.sky.above(threshold), run.exposure.above(threshold)
    membership = np.zeros(len(run.events))
    membership[run.sky.energy_eev[0] >= threshold] = run.model.member_probabilities(*given)[0]
    return membership, prior


def _with_sources(result: SearchResult, run: Analysis, seed: int, wanted: bool) -> SearchResult:
    """Add the sources and their members. Where there is none, say what becomes of the catalogue."""
    if not wanted:
        reason = "none was asked for"
    elif result.targets is not None:
        reason = "the search was aimed at targets"
    elif not result.is_significant:
        short = "the null skies are too few for" if result.is_bound else "the sky is below"
        reason = f"{short} {SIGNIFICANT_SIGMA:g} sigma"
    elif sources := _sources(result, run, seed):
        membership = np.sum([source.membership for source in sources], axis=0)
        prior = "each fitted source's own"
        if result.membership is not None:
            membership = np.maximum(membership, result.membership)
            stated = (result.membership_prior or "the test's own").rstrip(".")
            prior = f"{stated}; or {prior}, where that gives more"
        return replace(result, sources=sources, membership=membership, membership_prior=prior)
    else:
        reason = "no single source explains the events better than the null skies do"
        run.note(f"The sky is significant, but {reason}.")
    if result.catalogue is not None:
        run.note(f"The catalogue is not used. There is no source to compare it with, as {reason}.")
    return result


def _sources(result: SearchResult, run: Analysis, seed: int) -> tuple[Source, ...]:
    """Locate a significant sky's sources. After a scan, at the best threshold."""
    threshold, events = result.best_threshold_eev, result.events
    kept = events.energy_eev >= threshold
    found = find_sources(
        events.directions[kept],
        events.energy_eev[kept],
        replace(run.site, exposure=run.exposure.above(threshold)),
        seed,
        min_bayes_factor=1,
        recorded_by=result.data.recorded_by[kept],
        charge=None if run.sky.charge is None else run.sky.charge[0].numpy()[kept],
        charge_resolution=getattr(run.model, "charge_resolution", None),
        trust_exposure=result.null_kind != "scrambled",
        note=run.note,
    )
    memberships = np.zeros((len(found), len(events)))
    for row, source in zip(memberships, found, strict=True):
        row[kept] = source.membership
    return tuple(replace(s, membership=row) for s, row in zip(found, memberships, strict=True))

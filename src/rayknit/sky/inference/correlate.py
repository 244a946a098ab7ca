"""Test an event list for a share of events from a catalogue."""

import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from astropy.table import Column, Table

from rayknit.core.summary import Summarised
from rayknit.output import PathLike, plain, provenance
from rayknit.sky.correlation.fit import BestFit, FieldShare, Fit
from rayknit.sky.correlation.statistic import Correlation
from rayknit.sky.inference.energy_scan import ScanLike
from rayknit.sky.inference.nulls import NullLike
from rayknit.sky.inference.search import SearchResult, search
from rayknit.sky.inference.significance import Precision
from rayknit.sky.inputs import (
    Catalogue,
    CatalogueColumns,
    ColumnsOfLists,
    Observatories,
    TableLike,
    Tables,
    read_catalogue,
)
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Skies, coordinates_deg

log = logging.getLogger(__name__)

_N_NAMED = 3
_MOSTLY = 0.9


@dataclass(frozen=True, repr=False, eq=False)
class CorrelationResult(Summarised):
    """What `correlate` found.

    Attributes
    ----------
    test
        The catalogue and what is assumed of it.
    search
        The search that has this test as its model: the events, the null skies and the p-value.
    fit
        The likelihood at the best threshold: its ``contours``, and the maps of its ``model``.
    """

    test: Correlation
    search: SearchResult
    fit: Fit

    @property
    def statistic(self) -> float:
        """The TS; after a scan, the highest."""
        return self.search.statistic

    @property
    def p_value(self) -> float:
        """The chance that a null sky has as high a TS; if `is_bound`, its bound at 95%."""
        return self.search.p_value

    @property
    def p_value_error(self) -> float | None:
        """The standard error of `p_value`. A bound has none."""
        return self.search.p_value_error

    @property
    def is_bound(self) -> bool:
        """Whether the TS lies beyond the part of the tail that was followed."""
        return self.search.is_bound

    @property
    def significance(self) -> float:
        """The one-sided Gaussian significance."""
        return self.search.significance

    @property
    def best(self) -> BestFit:
        """The fitted values with their intervals, and the TS at each threshold."""
        best, asked = self.fit.best, self.min_energy_eev
        if self.search.scan:
            return best
        return replace(best, min_energy_eev=asked, thresholds_eev=(asked,))

    @property
    def min_energy_eev(self) -> float:
        """The threshold; after a scan, the best one."""
        return self.search.best_threshold_eev

    @property
    def n_events(self) -> int:
        """The number of events at or above `min_energy_eev`."""
        return self.best.n_events

    @property
    def signal_fraction(self) -> float:
        """The share of those that comes from the catalogue, in the best field."""
        return self.best.signal_fraction

    @property
    def angle_deg(self) -> float | None:
        """The fitted Fisher angle, if the best fit has one blur for all energies."""
        return self.best.angle_deg

    @property
    def fields(self) -> list[FieldShare]:
        """Each field's share of the posterior, its TS and its signal fraction."""
        return self.fit.fields

    @property
    def membership(self) -> np.ndarray:
        """Each searched event's probability of coming from the catalogue, in the fitted model."""
        return self.fit.model.membership

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader has to know."""
        return self.search.notes

    @property
    def provenance(self) -> dict[str, Any]:
        """The version, the settings, the seed and the inputs."""
        return self.search.provenance

    @cached_property
    def objects(self) -> Table:
        """The objects that take part and what each adds, from the most events down."""
        objects, shares = self.test.objects, self.fit.model.objects
        ra, dec = coordinates_deg(objects.directions)[:2].round(5)
        columns = [
            Column(np.array(self.test.catalogue.names)[objects.indices], "name"),
            Column(ra, "ra", unit="deg", description="ICRS"),
            Column(dec, "dec", unit="deg", description="ICRS"),
            Column(objects.distance_mpc.round(3), "distance", unit="Mpc"),
        ]
        words = (
            "of the catalogue's flux that reaches the Galaxy",
            "that the fitted model sends from it, through the field and the exposure",
            "the sum of the events' probabilities of coming from it",
        )
        for name, values, text in zip(shares._fields, shares, words, strict=True):
            columns.append(Column(values.astype(np.float32), name, description=text))
        return Table(columns)[np.lexsort([-shares.flux_share, -shares.attributed_events])]

    def summary(self) -> tuple[str, dict[str, str]]:
        best, scan, searched = self.best, self.search.scan, self.search.summary()[1]
        about_the_lists = "exposure", "common band", self.search.null_kind
        low, high = best.signal_fraction_interval
        lines = {
            "events": f"{self.n_events} at or above {self.min_energy_eev:g} EeV"
            + (f", the best threshold of {scan}" if scan else ""),
            **{key: searched[key] for key in searched if key.startswith(about_the_lists)},
            **{key: text for key, text in self.test.summary()[1].items() if key != "fields"},
            "TS": f"{self.statistic:.1f}",
            **{key: searched[key] for key in ("p-value", "significance")},
            "signal fraction": f"{best.signal_fraction:.1%} ({low:.1%} to {high:.1%})",
        }
        if best.signal_fraction:
            interval = "({:.1f}° to {:.1f}°)".format(*best.blur_interval_deg)
            if best.angle_deg is not None:
                lines["angle"] = f"{best.angle_deg:.1f}° {interval}"
            else:
                lines["further blur"] = f"{best.smearing_deg:.1f}° {interval} at 10 EV"
            events = self.objects[:_N_NAMED].iterrows("name", "attributed_events")
            lines["most events"] = ", ".join(f"{name} {count:.1f}" for name, count in events)
        if not self.test.assumed.is_augers:
            shares = (f"{one.field} {one.share:.0%}" for one in self.fields[:_N_NAMED])
            lines["best fields"] = ", ".join(shares).replace("none", "no deflection")
        title = self.test.summary()[0].replace(" with ", f" of {self.search.events.name} with ", 1)
        return title, lines


def correlate(
    table_or_path: Tables,
    observatory: Observatories,
    catalogue: TableLike | Catalogue,
    field: str | list[str] = "all",
    min_energy: float | None = None,
    seed: int = 0,
    *,
    scan_energy: ScanLike = None,
    null: NullLike = "isotropic",
    precision: Precision | None = None,
    columns: ColumnsOfLists = None,
    catalogue_columns: CatalogueColumns | None = None,
    stored_null: PathLike | None = None,
    scheduler: Any = None,
    **assumptions: Any,
) -> CorrelationResult:
    """Test whether a share of the events comes from the objects of a catalogue.

    `catalogue` and `catalogue_columns` are as for `read_catalogue`. `field` and the `assumptions`
    are those of `Correlation`, and all others are as for `search`.
    """
    test = Correlation(read_catalogue(catalogue, catalogue_columns), field, **assumptions)
    found = search(
        table_or_path,
        observatory,
        min_energy,
        test,
        seed,
        scan_energy=scan_energy,
        null=null,
        precision=precision,
        further_trials=False,
        locate=False,
        columns=columns,
        stored_null=stored_null,
        scheduler=scheduler,
    )
    data, best = found.data, found.headline.scan_point
    recorded_by = data.recorded_by if len(data.lists) > 1 else None
    sky = Skies.from_arrays(data.directions, data.energy_eev, None, recorded_by)
    fit = (test.scanning(best.thresholds_eev) if found.scan else test).fit(sky, found.exposure)

    files = [catalogue] if isinstance(catalogue, str | os.PathLike) else []
    record = dict(found.provenance)
    record["inputs"] = record["inputs"] + provenance(settings={}, inputs=files)["inputs"]
    used = {"flux": test.catalogue.flux_column if test.assumed.weights == "flux" else None}
    used = plain(used | {"distance": test.catalogue.distance_columns})
    record["settings"] = record["settings"] | plain(test.assumed) | {"catalogue_columns": used}
    notes = *test.objects.notes, *_unseen(test, found.exposure), *found.notes
    return CorrelationResult(test, replace(found, notes=notes, provenance=record), fit)


def _unseen(test: Correlation, exposure: Exposure) -> list[str]:
    """Say so if the observatory is blind to most of the catalogue."""
    blind = exposure.density(torch.tensor(test.objects.directions)).numpy() == 0
    if (share := np.average(blind, weights=test.objects.brightness)) < _MOSTLY:
        return []
    note = (
        f"{share:.0%} of the catalogue's flux comes from outside the field of view of "
        f"'{exposure.name}', so the test rests on what is deflected or blurred into it."
    )
    log.warning(note)
    return [note]

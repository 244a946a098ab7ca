"""The origins of the events of a list."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
import torch
from astropy.table import Table

from rayknit.core import sphere
from rayknit.core.parallel import Workers
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import provenance
from rayknit.sky.inputs import Catalogue, Columns, get_observatory, read_catalogue, read_events
from rayknit.sky.inputs.observatories import ObservatoryLike
from rayknit.sky.inputs.tables.table import TableLike
from rayknit.sky.origins.assumptions import OriginSettings
from rayknit.sky.origins.event import Origin
from rayknit.sky.origins.particles import Particle, particles
from rayknit.sky.physics.galaxy.fields import FIELDS, field_name
from rayknit.sky.physics.galaxy.paths import LOWEST_RIGIDITY_EV
from rayknit.sky.physics.galaxy.tracker import backtrack
from rayknit.sky.region import CONFIDENCES, CatalogueObject, place

log = logging.getLogger(__name__)

_UNITS = {"deg": "deg", "deg2": "deg2", "mpc": "Mpc", "eev": "EeV"}
_MOST_OBJECTS = 100  # for each event


@dataclass(frozen=True, repr=False, eq=False)
class Origins(Summarised):
    """What `origin` found. Index it, or loop over it, for each event's `Origin`.

    Attributes
    ----------
    notes
        Where the errors and the nuclei are from.
    """

    events: tuple[Origin, ...]
    catalogue: Catalogue | None
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, index: int) -> Origin:
        return self.events[index]

    def __iter__(self) -> Iterator[Origin]:
        return iter(self.events)

    @cached_property
    def _rows(self) -> list[tuple[list[dict], list[dict]]]:
        work = partial(_rows, self.catalogue)
        return Workers().map(work, self.events, "Leading the events back")

    @cached_property
    def table(self) -> Table:
        """For each event, a row for all fields together, and one for each."""
        return self._with_units(Table([row for rows, _ in self._rows for row in rows]))

    @cached_property
    def objects(self) -> Table:
        """For each event, up to 100 objects of the catalogue: see `Origin.objects`."""
        names = ["row", *CatalogueObject._fields]
        rows = [row for _, rows in self._rows for row in rows]
        return self._with_units(Table(rows, names=names) if rows else Table(names=names))

    def _with_units(self, table: Table) -> Table:
        for name, column in table.columns.items():
            column.unit = _UNITS.get(name.rpartition("_")[2])
        table.meta.update(self.provenance)
        return table

    def summary(self) -> tuple[str, dict[str, str]]:
        """Return the title, and the text of each line by its label."""
        if len(self) == 1:
            title, lines = self[0].summary()
        else:
            areas = [rows[0]["area_95_deg2"] for rows, _ in self._rows]
            title = f"The origins of {len(self):,} events"
            lines = {"95% regions": f"{min(areas):,.0f} to {max(areas):,.0f} deg²"}
        if self.catalogue is not None:
            best = sorted(self.objects, key=lambda item: -item["probability"])[:3]
            names = (f"{item['name']} ({item['probability']:.0%})" for item in best)
            lines["likeliest objects"] = ", ".join(names) or "none"
        return title, lines


def _rows(catalogue: Catalogue | None, event: Origin) -> tuple[list[dict], list[dict]]:
    event = replace(event)  # A long list must not keep its maps.
    particle, limit = event.particle, event.horizon_mpc()
    arrival = place(particle.direction)
    known = {"row": event.row, "energy_eev": particle.energy_eev, "charge": particle.charge}
    known |= {f"arrival_{name}": arrival[name] for name in ("ra_deg", "dec_deg")}
    known |= {"horizon_mpc": np.nan if limit is None else limit}
    regions = {"all": event.region} | {name: event.region_under(name) for name in event.tracked}
    rows = []
    for name, region in regions.items():
        tracked = place(event.tracked.get(name, np.full(3, np.nan)))
        areas = {f"area_{100 * level:.0f}_deg2": region.area_deg2(level) for level in CONFIDENCES}
        row = known | {"field": name} | place(region.direction) | areas
        rows.append(row | {f"tracked_{key}": tracked[key] for key in ("ra_deg", "dec_deg")})
    found = [] if catalogue is None else event.objects(catalogue)[:_MOST_OBJECTS]
    return rows, [{"row": event.row, **item._asdict()} for item in found]


def origin(
    events: TableLike | tuple[float, float, float],
    *,
    field: str | Sequence[str] = "all",
    observatory: ObservatoryLike | None = None,
    min_energy: float | None = None,
    catalogue: TableLike | Catalogue | None = None,
    columns: Columns | None = None,
    **settings: Any,
) -> Origins:
    """Lead events back through the Galactic fields, to where their sources can lie.

    Parameters
    ----------
    events
        ``(ra, dec, energy)`` in degrees and EeV, or a list as for `read_events`. A list may have
        the columns ``charge``, ``charge_error``, ``energy_error`` and ``angular_error``.
    field
        ``"all"`` nine, the eight of ``"uf23"``, or names as for `backtrack`.
    observatory
        Its resolutions stand in for errors that are not given.
    min_energy
        Keep only events at or above this energy, in EeV.
    settings
        Those of `OriginSettings`. A ``charge`` or a ``composition`` is needed, unless the list
        has charges.

    Examples
    --------
    >>> origin((255.845, 16.085, 243.6), charge=26, energy_error=29)[0].region.area_deg2(0.95)
    """
    assumed, fields = OriginSettings(**settings), _fields(field)
    if isinstance(events, tuple) and len(events) == 3:
        values = (value[None] if hasattr(value, "unit") else [value] for value in events)  # type: ignore[index]
        events = dict(zip(("ra", "dec", "energy"), values, strict=True))
    listed = read_events(events, columns)
    listed = listed[listed.energy_eev >= (min_energy or 0)]
    if not len(listed):
        raise InputError(f"{listed.name} has no event at or above {min_energy:g} EeV.")
    site = None if observatory is None else get_observatory(observatory)
    if site is not None and site.angular_resolution_deg is site.energy_resolution is None:
        raise InputError(f"Only an observatory's resolutions count here, and {site.name} has none.")
    known, notes = particles(listed, assumed, site)
    log.info(" ".join(notes))
    rigidity_ev = np.array([one.energy_eev / one.charge for one in known])
    listed.source.refuse_rows(
        rigidity_ev < LOWEST_RIGIDITY_EV,
        f"energy over charge is below {LOWEST_RIGIDITY_EV:g} EV, where the Galaxy has scrambled "
        "the direction. Give --min-energy, or a lighter nucleus.",
    )
    tracked = {name: _tracked(known, rigidity_ev, name) for name in fields}
    found = tuple(
        Origin(int(row), one, {name: tracked[name][index] for name in fields}, assumed)
        for index, (row, one) in enumerate(zip(listed.rows, known, strict=True))
    )
    objects = None if catalogue is None else read_catalogue(catalogue)
    given = vars(assumed) | {"fields": fields, "observatory": site and site.name}
    given |= {"min_energy_eev": min_energy, "columns": columns}
    files = [one for one in (events, catalogue) if isinstance(one, str | PathLike)]
    return Origins(found, objects, tuple(notes), provenance(settings=given, inputs=files))


def _fields(chosen: str | Sequence[str]) -> list[str]:
    groups = {"all": [*FIELDS], "uf23": [name for name in FIELDS if name.startswith("uf23")]}
    names = [chosen] if isinstance(chosen, str) else chosen or ["all"]
    fields = (field for name in names for field in groups.get(name.lower()) or [field_name(name)])
    return list(dict.fromkeys(fields))


def _tracked(known: list[Particle], rigidity_ev: np.ndarray, field: str) -> np.ndarray:
    arrivals = sphere.icrs_to_galactic(torch.tensor(np.array([one.direction for one in known])))
    return sphere.galactic_to_icrs(torch.tensor(backtrack(arrivals, rigidity_ev, field))).numpy()

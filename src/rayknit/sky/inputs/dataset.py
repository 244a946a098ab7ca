"""The events of an analysis, from one observatory or several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rayknit.errors import InputError
from rayknit.sky.inputs.columns import Columns
from rayknit.sky.inputs.event_list import EventList, read_events
from rayknit.sky.inputs.guards import refuse_overlap, select_events
from rayknit.sky.inputs.observatories import Observatory, ObservatoryLike, get_observatory
from rayknit.sky.inputs.tables.table import TableLike
from rayknit.sky.physics.exposure import Exposure, JointExposure

# One of each, or a list with one for each observatory.
Tables: TypeAlias = TableLike | Sequence[TableLike]
Observatories: TypeAlias = ObservatoryLike | Sequence[ObservatoryLike]
ColumnsOfLists: TypeAlias = Columns | Sequence[Columns | None] | None

# The lowest of n energies lies about 1 / (2 n) above the threshold, for the measured spectrum.
_CHANCE_GAP = 3


@dataclass(frozen=True, eq=False)
class Dataset:
    """Event lists above one threshold on one energy scale, each with its observatory.

    `read` makes one, and ``+`` joins two. Arrays run through the lists in turn.
    """

    lists: tuple[EventList, ...]
    observatories: tuple[Observatory, ...]
    min_energy_eev: float

    def __post_init__(self) -> None:
        if not 0 < len(self.lists) == len(self.observatories):
            raise InputError("A data set needs one list or more, and an observatory for each.")
        if len({observatory.weight is None for observatory in self.observatories}) > 1:
            raise InputError("Give every observatory of a data set a weight, or none.")
        if len(self.lists) > 1:
            refuse_overlap(self.lists)

    @classmethod
    def read(
        cls,
        table_or_path: Tables,
        observatory: Observatories,
        min_energy_eev: float,
        columns: ColumnsOfLists = None,
        *,
        check_exposure: bool = True,
    ) -> "Dataset":
        """Read lists as `read_events` does, scale their energies, and apply `select_events`.

        Give a table and an observatory, or a list of each. `columns` serve all, or are a list too.
        """
        tables, given = as_list(table_or_path), as_list(observatory)
        named = as_list(columns) * (1 if isinstance(columns, list | tuple) else len(tables))
        for what, values in ("observatory", given), ("set of columns", named):
            if len(values) != len(tables):
                raise InputError(
                    f"Give one {what} for each event list, in the same order: there are "
                    f"{len(tables)} of the lists, and {len(values)} of those."
                )
        sites = tuple(map(get_observatory, given))
        lists: list[EventList] = []
        for table, site, own in zip(tables, sites, named, strict=True):
            events = read_events(table, own)
            events = replace(events, energy_eev=np.round(site.scaled(events.energy_eev), 9))
            if len(tables) > 1 and not isinstance(table, str | PathLike):
                name = f"table {len(lists) + 1}"
                events = replace(events, source=replace(events.source, name=name))
            lists.append(
                select_events(events, site.exposure, min_energy_eev, check_exposure=check_exposure)
            )
        return cls(tuple(lists), sites, min_energy_eev)

    def __add__(self, other: "Dataset") -> "Dataset":
        if other.min_energy_eev != self.min_energy_eev:
            raise InputError("Lists are joined above one threshold. Set an energy_scale instead.")
        observatories = self.observatories + other.observatories
        return Dataset(self.lists + other.lists, observatories, self.min_energy_eev)

    def __len__(self) -> int:
        return sum(map(len, self.lists))

    @cached_property
    def events(self) -> EventList:
        """The events of all lists."""
        return EventList.joined(self.lists)

    @property
    def directions(self) -> np.ndarray:
        """ICRS unit vectors, ``(n_events, 3)``."""
        return self.events.directions

    @property
    def energy_eev(self) -> np.ndarray:
        """Energies on the common scale, ``(n_events,)``."""
        return self.events.energy_eev

    @property
    def thresholds_eev(self) -> tuple[float, ...]:
        """Each list's own threshold, which may lie well above the one that was asked for."""
        asked, lowest = self.min_energy_eev, [float(one.energy_eev.min()) for one in self.lists]
        return tuple(
            asked if low < asked * (1 + _CHANCE_GAP / len(events)) else max(math.floor(low), asked)
            for low, events in zip(lowest, self.lists, strict=True)
        )

    @property
    def recorded_by(self) -> np.ndarray:
        """Each event's index into `observatories`, ``(n_events,)``."""
        return np.repeat(np.arange(len(self.lists)), list(map(len, self.lists)))

    @property
    def exposure(self) -> Exposure:
        """The sum of the observatories' exposures, each with its weight."""
        pairs = zip(self.observatories, self.lists, strict=True)
        return Exposure.mixture([(site.exposure, site.weight or len(one)) for site, one in pairs])

    @cached_property
    def null_exposure(self) -> Exposure:
        """Where isotropic skies put these events, if each keeps its observatory."""
        parts = [site.exposure for site in self.observatories]
        energies = [events.energy_eev for events in self.lists]
        return parts[0] if len(parts) == 1 else JointExposure(parts, energies)

    @property
    def site(self) -> Observatory:
        """One observatory for all: the `null_exposure`, and the coarsest resolutions."""

        def coarsest(name: str) -> float | None:
            widths = [getattr(site, name) for site in self.observatories]
            return None if None in widths else max(widths)

        resolutions = coarsest("angular_resolution_deg"), coarsest("energy_resolution")
        return Observatory(self.null_exposure, *resolutions)


def as_list(given: Any) -> list:
    """Return the items of a list or a tuple, or else the one thing that is given."""
    return list(given) if isinstance(given, list | tuple) else [given]


def files_among(*given: Any) -> list[str | PathLike]:
    """Return the files among arguments that are each one thing, or a list of things."""
    paths = (one for some in given for one in as_list(some) if isinstance(one, str | PathLike))
    return [path for path in paths if Path(path).is_file()]

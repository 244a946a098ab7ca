"""A list of cosmic-ray events, read from a user's table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import astropy.units as u
import numpy as np
from astropy.coordinates import ICRS, BaseCoordinateFrame
from astropy.table import Table

from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.sky.inputs.columns import Columns
from rayknit.sky.inputs.tables.headings import parse_heading, parse_unit
from rayknit.sky.inputs.tables.positions import icrs_vectors, read_positions
from rayknit.sky.inputs.tables.table import InputTable, TableLike, read_table
from rayknit.sky.skies import coordinates_deg

# The highest energy ever measured. No list has a median above it.
_RECORD_EEV = 320


@dataclass(frozen=True, repr=False, eq=False)
class EventList(Summarised):
    """Events in the order of their table. Index it with a mask to keep some of them.

    Attributes
    ----------
    directions
        ICRS unit vectors, ``(n_events, 3)``.
    energy_eev
        Energies, ``(n_events,)``.
    written_deg, frame
        The table's own longitudes and latitudes, ``(n_events, 2)``, which show how they were
        rounded, and their frame.
    source
        The table of these events.
    """

    directions: np.ndarray
    energy_eev: np.ndarray
    written_deg: np.ndarray
    frame: BaseCoordinateFrame
    source: InputTable

    @classmethod
    def joined(cls, lists: Sequence["EventList"]) -> "EventList":
        """Return the events of several lists in turn, each with its row in its own list."""
        if len(lists) == 1:
            return lists[0]
        directions, energy_eev, rows = (
            np.concatenate([getattr(events, name) for events in lists])
            for name in ("directions", "energy_eev", "rows")
        )
        angles = coordinates_deg(directions)[:2]
        table = Table([*angles, energy_eev], names=["ra", "dec", "energy"])
        charges = [np.full(len(one), np.nan) if one.charge is None else one.charge for one in lists]
        if not np.isnan(charge := np.concatenate(charges)).all():
            table["charge"] = charge
        source = InputTable(table, " + ".join(events.name for events in lists), {}, rows, None)
        return cls(directions, energy_eev, angles.T, ICRS(), source)

    @property
    def charge(self) -> np.ndarray | None:
        """Charge estimates, with NaN where a row has none; None if no one column holds them."""
        try:
            charge = self.source.one_column("charge", self.source.numbers)
        except InputError:  # Most tests take none, and the others refuse a list without.
            return None
        return None if charge is None else np.where(charge > 0, charge, np.nan)

    @property
    def name(self) -> str:
        """The name of the file."""
        return self.source.name

    @property
    def rows(self) -> np.ndarray:
        """The row of each event in the input, from 1."""
        return self.source.rows

    @property
    def table(self) -> Table:
        """The input's own columns, for these events."""
        return self.source.table

    def __len__(self) -> int:
        return len(self.energy_eev)

    def __getitem__(self, keep: np.ndarray) -> "EventList":
        return replace(self, **{k: rows[keep] for k, rows in vars(self).items() if k != "frame"})

    def summary(self) -> tuple[str, dict[str, str]]:
        """Return the title, and the text of each line by its label."""
        lines = {"events": str(len(self))}
        if len(self):
            lines["energies"] = f"{self.energy_eev.min():.4g} to {self.energy_eev.max():.4g} EeV"
        return self.name, lines


def read_events(table_or_path: TableLike, columns: Columns | None = None) -> EventList:
    """Read an event list.

    Parameters
    ----------
    table_or_path
        A CSV, TSV, whitespace, ECSV, FITS, VOTable, IPAC, CDS or AAS file, or an astropy table, a
        data frame or a dict of columns.
    columns
        Column names and units, where the table's own are not understood.

    Raises
    ------
    InputError
        If a value is missing, or a column, its unit or its frame is ambiguous or cannot be right.
    """
    columns = columns or Columns()
    source = read_table(table_or_path, columns.chosen())
    written_deg, frame = read_positions(source, columns.angle_unit)
    energy_eev = source.one_column("energy", lambda h: _energies(source, h, columns.energy_unit))
    if energy_eev is None:
        raise source.missing("column of energies", "Name it with --energy-column.")
    _refuse_energy_for_longitude(source.name, written_deg[:, 0], energy_eev)
    if columns.charge_column and not (source.numbers(source.headings_for("charge")[0]) > 0).any():
        raise InputError(f"{source.name}: {columns.charge_column!r} holds no charge above zero.")
    return EventList(icrs_vectors(written_deg, frame), energy_eev, written_deg, frame, source)


def _energies(source: InputTable, heading: str, option: str | None) -> np.ndarray:
    """Return a column of energies in EeV. `option` is the unit that the user gave."""
    stated = source.unit(heading, "Give --energy-unit.") if option is None else parse_unit(option)
    unit = stated or u.EeV
    if not unit.is_equivalent(u.EeV) or (option is not None and stated is None):
        raise InputError(
            f"{source.name}: {unit if option is None else repr(option)} is no unit of energy. "
            "Give --energy-unit as eV, EeV or log10eV."
        )
    if parse_heading(heading).unit.startswith("log") and not isinstance(unit, u.DexUnit):
        unit = u.dex(unit)
    values = source.complete(heading)
    with np.errstate(over="ignore"):
        energy = (values * unit).to_value(u.EeV)

    median = np.median(energy)
    is_logarithm = stated is None and values.min() > 17 and values.max() < 21.5
    if is_logarithm or median > _RECORD_EEV or 0 < median < 1e-3:
        typical = np.median(values)
        guess = "eV" if typical > 1e15 else "log10eV" if 17 < typical < 21.5 else "UNIT"
        raise InputError(
            f"{source.name}: {heading!r} runs from {values.min():.4g} to {values.max():.4g}, which "
            f"are no cosmic-ray energies in {unit}. Give the right unit with --energy-unit {guess}."
        )
    source.refuse_rows(
        energy <= 0, f"{heading!r} is not above zero. Is it a missing value, or another column?"
    )
    source.refuse_rows(energy > 1e5, f"{heading!r} is above 1e23 eV. Is it in another unit?")
    # Rounded, so that 4e19 eV passes a threshold of 40 EeV.
    return np.round(energy, 9)


def _refuse_energy_for_longitude(name: str, lon_deg: np.ndarray, energy_eev: np.ndarray) -> None:
    """Refuse longitudes that fall like a spectrum beside energies that spread like longitudes."""

    def is_steep(numbers: np.ndarray) -> bool:
        return np.median(numbers) < 1.8 * numbers.min()

    spread = energy_eev.max() <= 360 and np.median(energy_eev) > 90
    if len(lon_deg) >= 10 and spread and is_steep(lon_deg) and not is_steep(energy_eev):
        raise InputError(
            f"{name}: the longitudes crowd above {lon_deg.min():.4g} like energies, and the "
            "energies spread up to 360 like longitudes. The columns look swapped: correct the "
            "header, or give --ra-column and --energy-column."
        )

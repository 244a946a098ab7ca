"""A user's table: find a column by its role, take its numbers, and point at its rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, cast

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table

from rayknit.errors import InputError
from rayknit.sky.inputs.tables.delimited import with_decimal_points
from rayknit.sky.inputs.tables.formats import read_file, refuse_too_many
from rayknit.sky.inputs.tables.headings import parse_heading, parse_unit

# A data frame serves too.
TableLike: TypeAlias = str | PathLike[str] | Table | Mapping[str, Any] | np.ndarray

_ROWS_NAMED = 8
_SENTINELS = (-999, -9999)
# Two columns agree if they differ as by rounding to one decimal. Fluxes have no scale.
_AGREEMENT = 0.06


@dataclass(frozen=True)
class InputTable:
    """A user's table, with what a message needs to point into it.

    Attributes
    ----------
    table
        The columns, as they were read.
    name
        The name of the file.
    chosen
        The headings that the user named, by role.
    rows
        The row number in the file of each row, from 1.
    lines
        Their line numbers, where the file is delimited text.
    """

    table: Table
    name: str
    chosen: Mapping[str, str]
    rows: np.ndarray
    lines: np.ndarray | None

    def __getitem__(self, keep: np.ndarray) -> "InputTable":
        lines = None if self.lines is None else self.lines[keep]
        return replace(self, table=self.table[keep], rows=self.rows[keep], lines=lines)

    def where(self, indices: Iterable) -> str:
        """Name rows, or pairs of rows, as in "rows 3, 7 (lines 4, 8)"."""
        chosen = np.array(list(indices))
        plural = "s" if chosen.size > 1 else ""

        def listed(numbers: np.ndarray) -> str:
            groups = (np.atleast_1d(group) for group in numbers[chosen[:_ROWS_NAMED]])
            return ", ".join(" and ".join(map(str, group)) for group in groups)

        text = f"row{plural} {listed(self.rows)}"
        if self.lines is not None:
            text += f" (line{plural} {listed(self.lines)})"
        n_more = len(chosen) - _ROWS_NAMED
        return f"{text} and {n_more} more" if n_more > 0 else text

    def refuse_rows(self, wrong: np.ndarray, fault: str) -> None:
        """Refuse the table if the mask `wrong` holds anywhere."""
        if wrong.any():
            raise InputError(f"{self.name}, {self.where(np.flatnonzero(wrong))}: {fault}")

    def missing(self, what: str, cure: str) -> InputError:
        """Return the error for a column that is not there."""
        headings = ", ".join(self.table.colnames[:40])
        return InputError(f"{self.name} has no {what}. Its columns are: {headings}. {cure}")

    def headings_for(self, role: str) -> list[str]:
        """Return the column that the user chose for a role, or else all that are named for it."""
        headings = self.table.colnames
        if role in self.chosen:
            wanted = self.chosen[role]
            by_place = [name for n, name in enumerate(headings, 1) if wanted == f"col{n}"]
            alike = [name for name in headings if name.lower() == wanted.lower()] or by_place
            if not alike:
                raise self.missing(f"column {wanted!r}", f"Correct --{role}-column.")
            return [wanted] if wanted in headings else alike
        taken = [name for other in self.chosen for name in self.headings_for(other)]
        parsed = {name: parse_heading(name) for name in headings if name not in taken}
        # Positions of an older equinox serve only where there are no others.
        old = {name for name in parsed if re.search(r"19\d\d|fk4", parsed[name].frame)}
        are_old = all(name in old for name in parsed if parsed[name].role == "ra")
        are_old &= role in ("ra", "dec")
        ranks = {k: ((k in old) != are_old, v.doubt) for k, v in parsed.items() if v.role == role}
        return [name for name in ranks if ranks[name] == min(ranks.values())]

    def one_column(self, role: str, read: Callable[[str], np.ndarray]) -> np.ndarray | None:
        """Read the columns that are named for a role, if any. Several must agree."""
        headings = self.headings_for(role)
        if not headings:
            return None
        first, *others = map(read, headings)
        slack = 0 if role == "flux" else _AGREEMENT
        if not all(np.allclose(first, other, atol=slack, equal_nan=True) for other in others):
            raise InputError(
                f"{self.name}: the columns {' and '.join(map(repr, headings))} could each be the "
                f"{role}, and they differ. Remove one, or for an event list give --{role}-column."
            )
        return first

    def is_text(self, heading: str) -> bool:
        """Tell whether a column holds text."""
        dtype = self.table[heading].info.dtype
        return dtype is not None and dtype.kind in "USO"

    def texts(self, heading: str) -> list[str]:
        """Return a column as text, with "" for what is missing."""
        column = self.table[heading]
        if np.ndim(column) != 1:
            raise InputError(f"{self.name}: column {heading!r} has several values in a row.")
        cells = np.where(getattr(column, "mask", False), "", np.asarray(column).astype(object))
        return [(c.decode(errors="replace") if type(c) is bytes else str(c)).strip() for c in cells]

    def numbers(self, heading: str) -> np.ndarray:
        """Return a column as float64, with NaN for what is missing or no number."""
        column = self.table[heading]
        if cell := (column.info.meta or {}).get("may_be_thousands"):
            raise InputError(
                f"{self.name} has decimal commas, so the point of {cell!r} in {heading!r} may part "
                "thousands. Save the file without such separators, and with one decimal mark."
            )
        values = np.asarray(column)
        if values.ndim != 1 or values.dtype.kind not in "iuf":
            values = np.array(list(map(_number, with_decimal_points(self.texts(heading)))))
        elif values.dtype.kind == "f" and values.dtype.itemsize < 8:
            values = _as_typed(values)
        nulls = (*_SENTINELS, _number(str((column.info.meta or {}).get("null"))))
        missing = getattr(column, "mask", False) | ~np.isfinite(values) | np.isin(values, nulls)
        return np.where(missing, np.nan, values)

    def complete(self, heading: str, values: np.ndarray | None = None) -> np.ndarray:
        """Return the `numbers` of a column, or `values` read from it, and refuse any NaN."""
        values = self.numbers(heading) if values is None else values
        if (missing := np.isnan(values)).any():
            first = self[missing].texts(heading)[0]
            found = "is missing" if first in ("", "nan") else f"is missing or no number ({first!r})"
            self.refuse_rows(missing, f"{heading!r} {found}. Complete or remove each such row.")
        return values

    def unit(self, heading: str, cure: str) -> u.UnitBase | None:
        """Return the unit that the file gives for a column, in its metadata or its heading."""
        text, unit = parse_heading(heading).unit, getattr(self.table[heading], "unit", None)
        if isinstance(unit, u.UnrecognizedUnit):
            text = str(unit)
        elif unit is not None and unit != u.dimensionless_unscaled:
            return u.hourangle if unit == u.hour else unit
        if text and parse_unit(text) is None:
            raise InputError(f"{self.name}: {heading!r} has the unknown unit {text!r}. {cure}")
        return parse_unit(text)


def read_table(source: TableLike, chosen: Mapping[str, str] = {}) -> InputTable:
    """Read a file, or copy anything that `astropy.table.Table` takes, without its empty rows."""
    name, lines, named = "Table", None, {heading.lower() for heading in chosen.values()}
    if isinstance(source, str | PathLike):
        name = Path(source).name
        table = read_file(
            Path(source), lambda h: h if h.lower() in named else parse_heading(h).role
        )
        lines = table.meta.pop("__lines__", None)
    else:
        try:
            is_data_frame = hasattr(source, "iloc") and not isinstance(source, Table)
            table = Table(dict(cast(Any, source).items()) if is_data_frame else source)
        except (TypeError, ValueError) as error:
            raise InputError(f"This is neither a path nor a table: {error}") from None
    refuse_too_many(len(table), name)
    for heading, column in list(table.columns.items()):
        if isinstance(column, SkyCoord):
            table.remove_column(heading)
            with suppress(AttributeError, ValueError):  # A local frame, with no time or place.
                angles = column.icrs.ra.deg, column.icrs.dec.deg
                parts = [MaskedColumn(one, unit="deg", meta={"frame": "icrs"}) for one in angles]
                table.add_columns(parts, names=["ra", "dec"], rename_duplicate=True)
    if len(table) == 0 or (empty := np.all(list(map(_is_blank, table.itercols())), axis=0)).all():
        raise InputError(f"{name} has no rows, or only empty ones.")
    return InputTable(table, name, chosen, np.arange(1, len(table) + 1), lines)[~empty]


def _as_typed(values: np.ndarray) -> np.ndarray:
    """Widen floats to the shortest decimals that give them, so that 4e19 stays 4e19."""
    with np.errstate(all="ignore"):
        wide = values.astype(float)
        exponent, shortest = np.floor(np.log10(np.abs(wide))), wide
        for n_digits in range(9, np.finfo(values.dtype).precision - 1, -1):
            shift = n_digits - 1 - exponent
            scale = 10 ** np.abs(shift)
            rounded = np.where(
                shift > 0, np.rint(wide * scale) / scale, np.rint(wide / scale) * scale
            )
            shortest = np.where(rounded.astype(values.dtype) == values, rounded, shortest)
    return shortest


def _number(cell: str) -> float:
    try:
        return float(cell.removesuffix("°"))
    except ValueError:
        return np.nan


def _is_blank(column: Any) -> np.ndarray:
    """Tell the rows in which a column is masked, NaN or empty text."""
    values = np.asarray(column)
    mask = False if values.dtype.names else getattr(column, "mask", False)
    blank = np.full(values.shape, mask)
    if values.dtype.kind == "f":
        blank |= np.isnan(values)
    elif values.dtype.kind in "US":
        blank |= np.char.str_len(values) == 0
    return np.asarray(blank.reshape(len(values), -1).all(axis=1))

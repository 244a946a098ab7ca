"""Where a search is aimed: positions, objects by name, and catalogues."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from astropy.coordinates import SkyCoord

from rayknit.errors import InputError
from rayknit.output import digest
from rayknit.sky.inputs.catalogue import Catalogue, read_catalogue
from rayknit.sky.inputs.dataset import as_list
from rayknit.sky.inputs.named import NAMED_OBJECTS, OTHER_NAMES
from rayknit.sky.inputs.tables.table import TableLike
from rayknit.sky.skies import coordinates_deg

Target: TypeAlias = TableLike | Catalogue | SkyCoord | tuple[float, float]
Targets: TypeAlias = Target | Sequence[Target]

_ANGLE = r"[-+]?\d[\d.:hdms°'\"′″]*"
_POSITION = re.compile(
    rf"(?:(ra|l)\s*=?\s*)?({_ANGLE})\s*[,\s]\s*(?:(dec|b)\s*=?\s*)?({_ANGLE})", re.IGNORECASE
)


def read_targets(targets: Targets) -> Catalogue:
    """Return the objects that a user means. One that is given twice counts once.

    Parameters
    ----------
    targets
        One of these, or a list: a name such as ``"Cen A"``; a position as ``(ra, dec)`` in
        degrees, a ``SkyCoord``, or text such as ``"201.4,-43.0"``, ``"13:25:28 -43:01:09"`` and
        ``"l=309.5,b=19.4"``; a table or file as for `read_catalogue`.
    """
    parts = [_read(one) for one in ([targets] if _is_pair(targets) else as_list(targets))]
    if not parts:
        raise InputError("The list of targets is empty.")
    names = [name for part in parts for name in part.names]
    directions = np.concatenate([part.directions for part in parts])
    first = np.sort(np.unique(directions.round(6) + 0.0, axis=0, return_index=True)[1])
    return Catalogue(tuple(names[index] for index in first), directions[first])


def _is_pair(target: Any) -> bool:
    if isinstance(target, np.ndarray) and target.shape == (2,) and not target.dtype.names:
        return True
    is_short = isinstance(target, list | tuple) and len(target) == 2
    return is_short and all(isinstance(one, int | float | np.number) for one in target)


def _read(target: Any) -> Catalogue:
    if isinstance(target, Catalogue):
        return target
    if isinstance(target, SkyCoord):
        return _at({"position": target.reshape(-1)})
    if _is_pair(target):
        return _at({"ra": target[:1], "dec": target[1:]})
    if not isinstance(target, str | PathLike) or Path(target).is_file():
        return read_catalogue(target)

    text = str(target).strip().replace("\N{MINUS SIGN}", "-")
    names = {_key(name): name for name in NAMED_OBJECTS}
    names |= {_key(other): name for other, name in OTHER_NAMES.items()}
    if name := names.get(_key(text)):
        return Catalogue((name,), _read(NAMED_OBJECTS[name]).directions)
    if found := _POSITION.fullmatch(text):
        lon, lat = (found[1] or "ra").lower(), (found[3] or "dec").lower()
        if (lon == "l") == (lat == "b"):
            return _at({lon: [found[2]], lat: [found[4]]})
    raise InputError(
        f"The target '{target}' is no file, no position and no name that is known. Give RA,DEC in "
        f"degrees, l=L,b=B, a catalogue's file, or one of: {', '.join(NAMED_OBJECTS)}."
    )


def _key(name: str) -> str:
    return re.sub(r"[\s_*-]", "", name).lower()


def _at(columns: dict) -> Catalogue:
    """Read positions as those of a table, and name them by their coordinates."""
    try:
        directions = read_catalogue(columns).directions
    except InputError:
        given = ", ".join(f"{key} = {np.ravel(values)[0]}" for key, values in columns.items())
        raise InputError(
            f"The target {given} is no position. Give the longitude first, from 0° to 360°, and "
            "then the latitude, from -90° to 90°."
        ) from None
    angles = coordinates_deg(directions)[:2].T
    return Catalogue(tuple(f"RA {ra:.2f}°, Dec {dec:+.2f}°" for ra, dec in angles), directions)


def positions_digest(targets: Catalogue) -> str:
    """Return a hash of where the targets are, whatever their names and their order."""
    return digest(sorted((targets.directions.round(6) + 0.0).tolist()))


def in_words(targets: Catalogue) -> str:
    """Name one target or two, or say how many there are."""
    return (
        " and ".join(targets.names) if len(targets.names) < 3 else f"{len(targets.names):,} targets"
    )

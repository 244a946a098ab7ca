"""The reconstructions that ctapipe files hold, and the model that made them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.table import QTable

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.evaluation.samples.sample import HILLAS
from rayknit.stereo.events.batch import EventIndex, describe_ids
from rayknit.stereo.inference.model import Model, load_model, shipped_file
from rayknit.stereo.io.matching import KEYS
from rayknit.stereo.io.origin import MISMATCH_ATTRIBUTE, common_origin, read_origin
from rayknit.stereo.io.reader import DL2, EventFile

log = logging.getLogger(__name__)

# For each group of DL2 tables, the fields that a Sample takes, and their columns there.
_FIELDS = {
    "geometry": {"alt": "reco_alt", "az": "reco_az", "ang_distance_uncert": "direction_error"},
    "energy": {"energy": "reco_energy", "energy_uncert": "energy_error"},
    "particle_type": {"prediction": "gh_score"},
    "classification": {"prediction": "gh_score"},
}
_UNITS = {"geometry": "deg", "energy": "TeV"}
_SUFFIXES = {"geometry": "Direction", "energy": "Energy", "particle_type": "Classifier"}
# Each event's obs_id and event_id, and whether it is a shower.
_Trigger = tuple[np.ndarray, np.ndarray, np.ndarray]


def stored_methods(files: Sequence[EventFile], named: Iterable[str] = ()) -> dict[str, list[str]]:
    """Group the DL2 tables that all files have into methods, and return their prefixes by name.

    XDirection, XEnergy and XClassifier make the method X, and any other prefix is a method of
    its own. Entries of `named` such as ``forests=HillasReconstructor,RandomForestRegressor``
    group tables by hand.
    """
    tables = [_tables(file) for file in files]
    everywhere = [{prefix for _, prefix in found} for found in tables]
    common = set.intersection(*everywhere)
    methods = {}
    for entry in named:
        name, _, listed = (part.strip() for part in entry.partition("="))
        if not (name and listed) or name in methods:
            raise InputError(f"A method is NAME=PREFIX,PREFIX,... with a new name, not '{entry}'.")
        methods[name] = [prefix.strip() for prefix in listed.split(",")]
        for file, prefixes in zip(files, everywhere, strict=True):
            if absent := [prefix for prefix in methods[name] if prefix not in prefixes]:
                raise InputError(
                    f"{file.path} has no DL2 table {absent[0]}. "
                    f"It has: {', '.join(sorted(prefixes)) or 'none'}."
                )
    if partial := set.union(*everywhere) - common:
        log.warning("Not in every file, so left out: %s.", ", ".join(sorted(partial)))
    taken, by_hand = {prefix for listed in methods.values() for prefix in listed}, set(methods)
    for group, prefix in tables[0]:
        if prefix in common - taken:
            stem = prefix.removesuffix(_SUFFIXES.get(group, "Classifier"))
            name = stem if stem and all(stem + x in common for x in _SUFFIXES.values()) else prefix
            if name not in by_hand and prefix not in methods.setdefault(name, []):
                methods[name].append(prefix)
    return dict(sorted(methods.items(), key=lambda item: not item[0].startswith("Rayknit")))


def _tables(file: EventFile) -> list[tuple[str, str]]:
    return [(group, prefix) for group in _FIELDS for prefix in file.children(f"{DL2}/{group}")]


def read_estimates(
    file: EventFile, prefixes: Sequence[str], trigger: _Trigger | None = None
) -> QTable:
    """Return the table of a method in a `Sample`, from its DL2 tables.

    A caller that has read the `trigger` table can pass it on.
    """
    estimates, trigger = {}, trigger or (*file.keys(), file.is_shower())
    for group, prefix in _tables(file):
        if prefix in prefixes:
            units = dict.fromkeys(_FIELDS[group], unit := _UNITS.get(group))
            for field, values in _aligned_columns(file, group, prefix, units, trigger).items():
                if (column := _FIELDS[group][field]) in estimates:
                    raise InputError(f"Two of the tables {', '.join(prefixes)} give the {field}.")
                estimates[column] = values << u.Unit(unit) if unit else values
    return QTable(estimates, copy=False)


def read_geometry(file: EventFile) -> np.ndarray:
    """Return HillasReconstructor's altitude, azimuth, core x and y, and h_max above sea level."""
    if f"{DL2}/geometry/{HILLAS}" not in file:
        raise InputError(
            f"{file.path} has no {HILLAS} result, which the baselines start from. "
            "Add it with ctapipe-process --write-showers."
        )
    units = {"alt": "deg", "az": "deg", "core_x": "m", "core_y": "m", "h_max": "m"}
    trigger = *file.keys(), file.is_shower()
    alt, az, x, y, h_max = _aligned_columns(file, "geometry", HILLAS, units, trigger).values()
    return np.c_[alt, az, x, y, file.above_sea_level(h_max, alt, az, np.c_[x, y])]


def _aligned_columns(
    file: EventFile, group: str, prefix: str, units: Mapping[str, str | None], trigger: _Trigger
) -> dict[str, np.ndarray]:
    """Return fields in trigger order, NaN but for valid showers. Uncertainties may be absent."""
    table = file.table(f"{DL2}/{group}/{prefix}").require(*KEYS, f"{prefix}_is_valid")
    names = {field: f"{prefix}_{field}" for field in units}
    fields = [f for f in units if names[f] in table.names or not f.endswith("_uncert")]
    (*keys, is_shower), ids = trigger, np.empty((2, len(table)), np.int64)
    values, start = np.empty((len(fields), len(table))), 0
    for rows in table.blocks() if len(table) else [table.read()]:
        part, valid = slice(start, start := start + len(rows)), rows[f"{prefix}_is_valid"] != 0
        ids[:, part] = rows["obs_id"], rows["event_id"]
        for field, column in zip(fields, values, strict=True):
            own = table.convert(rows, names[field], units[field])
            column[part] = np.where(valid & np.isfinite(own), own, np.nan)
    if not all(map(np.array_equal, ids, keys)):
        event = EventIndex(*keys).rows(*ids)
        stray = (event < 0) | (np.bincount(event + 1, minlength=1)[event + 1] > 1)
        if stray.any():
            raise InputError(
                f"{table.label} has rows that are repeated or not in the trigger table: "
                f"{describe_ids(*ids[:, stray])}."
            )
        listed, values = values, np.full((len(fields), len(file)), np.nan)
        values[:, event] = listed
    values[:, ~is_shower] = np.nan
    return dict(zip(fields, values, strict=True))


def applied_model(files: Sequence[EventFile]) -> dict[str, str] | None:
    """Return the ``name`` and ``sha256`` of the model last applied, the same for all files."""
    origin = common_origin(files, efficiency=False)
    return {"name": origin.model, "sha256": origin.sha256} if origin and origin.sha256 else None


def _table_note(file: EventFile, name: str) -> str:
    notes = (file.table(f"{DL2}/{group}/{key}").attribute(name) for group, key in _tables(file))
    return next(filter(None, notes), "")


def find_model(file: EventFile, known: Sequence[Model] = (), device: str = "cpu") -> Model | None:
    """Return the model applied to a file, if it is `known`, shipped, in its place, or beside it."""
    if (origin := read_origin(file)) and origin.sha256:
        beside = file.path.parent / Path(origin.model).name
        places: list[Model | PathLike] = [
            *known,
            shipped_file(origin.sha256) or origin.model,
            beside,
        ]
        for place in places:
            with suppress(InputError):
                model = place if isinstance(place, Model) else load_model(place, device)
                if model.sha256 == origin.sha256:
                    return replace(model, subarray=origin.subarray)
    return None


def stored_mismatches(files: Sequence[EventFile]) -> list[str]:
    """List what did not fit the model in the files that were made with ``allow_mismatch``."""
    unknown = ["It was not checked against its model."]
    return [
        f"{file.path.name}: {text}"
        for file in files
        if _table_note(file, MISMATCH_ATTRIBUTE)
        for text in (file.provenance() or {}).get("result", {}).get("mismatches", unknown)
    ]

"""Predictions as ctapipe's DL2 tables, added to a copy of the input file."""

import json
import logging
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import product
from typing import Any

import h5py
import numpy as np

from rayknit.errors import InputError
from rayknit.output import PathLike, new_file, plain
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.io.matching import KEYS
from rayknit.stereo.io.reader import DL2, PROVENANCE, TRAINING_SHOWERS, EventFile
from rayknit.stereo.io.tables import (
    append_rows,
    create_table,
    editing,
    set_text_attribute,
    text_attribute,
)

log = logging.getLogger(__name__)

#: A table is called by a common name and the suffix of its group.
SUFFIXES = {"geometry": "Direction", "energy": "Energy", "particle_type": "Classifier"}
_FIELDS = {
    "alt": ("deg", "reconstructed altitude"),
    "alt_uncert": ("deg", "error of the altitude"),
    "az": ("deg", "reconstructed azimuth"),
    "az_uncert": ("deg", "error of the azimuth"),
    "ang_distance_uncert": ("deg", "radius that holds the true direction in 68% of events"),
    "core_x": ("m", "impact point on the ground, north"),
    "core_y": ("m", "impact point on the ground, west"),
    "core_uncert_x": ("m", "error of core_x"),
    "core_uncert_y": ("m", "error of core_y"),
    "core_tilted_x": ("m", "impact point in the tilted frame, x"),
    "core_tilted_y": ("m", "impact point in the tilted frame, y"),
    "core_tilted_uncert_x": ("m", "error of core_tilted_x"),
    "core_tilted_uncert_y": ("m", "error of core_tilted_y"),
    "h_max": ("m", "height of the brightest part of the shower above sea level"),
    "h_max_uncert": ("m", "error of h_max"),
    "average_intensity": (None, "mean intensity of the images used"),
    "energy": ("TeV", "reconstructed energy"),
    "energy_uncert": ("TeV", "distance within which the true energy lies in 68% of events"),
    "prediction": (None, "gammaness: 1 is a gamma ray, 0 a proton"),
    "is_valid": (None, "whether the event could be reconstructed"),
    "goodness_of_fit": (None, "of a direction from one image, the probability of the chosen side"),
    "telescopes": (None, "the telescopes used, as a mask in the order of the array"),
}
UNITS = {field: unit for field, (unit, _) in _FIELDS.items() if unit}


def dl2_fields(events: Events, prediction: Prediction) -> dict[str, dict[str, np.ndarray]]:
    """Return the fields of ctapipe's three containers, by their groups."""
    valid, unknown = prediction.is_valid, np.full(len(events), np.nan)
    used = prediction.image_used & valid[events.event]
    telescopes = np.zeros((len(events), len(events.array)), bool)
    telescopes[events.event[used], events.telescope[used]] = True
    counts = np.bincount(events.event[used], minlength=len(events))
    light = np.bincount(events.event[used], events.column("hillas_intensity")[used], len(events))
    tilted = np.full((len(events), 3), np.nan)
    if used.any():
        pointing = frames.frame_at(*events.pointing_deg[used].T)
        seen = counts > 0
        ground = np.pad(prediction.core_m[seen], ((0, 0), (0, 1)))
        # ctapipe's tilted axes point to smaller altitude and to smaller azimuth.
        tilted[seen] = -frames.into(frames.event_frames(pointing, counts[seen]), ground)
    sigma_az, sigma_alt = np.sqrt(np.einsum("nii->in", prediction.direction_covariance_deg2))
    geometry = {
        "alt": prediction.alt_deg,
        "alt_uncert": sigma_alt,
        "az": prediction.az_deg,
        "az_uncert": sigma_az / np.cos(np.radians(prediction.alt_deg)),
        "ang_distance_uncert": prediction.ang_distance_uncert_deg,
        "core_x": prediction.core_m[:, 0],
        "core_y": prediction.core_m[:, 1],
        "core_uncert_x": prediction.core_uncert_m[:, 0],
        "core_uncert_y": prediction.core_uncert_m[:, 1],
        "core_tilted_x": tilted[:, 1],
        "core_tilted_y": tilted[:, 0],
        "core_tilted_uncert_x": unknown,
        "core_tilted_uncert_y": unknown,
        "h_max": prediction.h_max_m,
        "h_max_uncert": unknown,
        "average_intensity": np.where(valid & (counts > 0), light / np.maximum(counts, 1), np.nan),
    }
    energy = {"energy": prediction.energy_tev, "energy_uncert": prediction.energy_uncert_tev}
    groups = zip(SUFFIXES, [geometry, energy, {"prediction": prediction.gammaness}], strict=True)
    common = {"is_valid": valid, "goodness_of_fit": unknown, "telescopes": telescopes}
    found = {group: fields | common for group, fields in groups}
    found["geometry"]["goodness_of_fit"] = prediction.side_probability
    return found


def dl2_tables(events: Events, prediction: Prediction, name: str = "Rayknit") -> dict[str, Any]:
    """Return the three DL2 tables as structured arrays, by their paths under `DL2`."""
    tables = {}
    for group, fields in dl2_fields(events, prediction).items():
        prefix, columns = name + SUFFIXES[group], {key: getattr(events, key) for key in KEYS}
        columns |= {f"{prefix}_{field}": values for field, values in fields.items()}
        dtype = [(key, column.dtype, column.shape[1:]) for key, column in columns.items()]
        tables[f"{group}/{prefix}"] = np.rec.fromarrays(list(columns.values()), dtype)
    return tables


@contextmanager
def dl2_output(
    source: EventFile,
    out: PathLike,
    *,
    provenance: Mapping[str, Any],
    training_showers: np.ndarray,
    attributes: Mapping[str, str] | None = None,
    overwrite: bool = False,
    inputs: Iterable[PathLike | None] = (),
) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Yield a function that appends the `dl2_tables` of each chunk to a copy of `source`.

    The copy becomes `out` when the block ends well. Tables that the source has under the same
    names are replaced. `provenance` is read at the end, so the block may add to it. Each table
    gets the `attributes`.
    """
    with new_file(out, overwrite=overwrite, inputs=[source.path, *inputs]) as draft:
        shutil.copyfile(source.path, draft)
        with editing(draft) as (file, check_room):
            datasets: dict[str, h5py.Dataset] = {}

            def append(tables: Mapping[str, np.ndarray]) -> None:
                for path, rows in tables.items():
                    if path not in datasets:
                        datasets[path] = _new_table(file, path, rows.dtype)
                    append_rows(datasets[path], rows)
                    check_room()

            yield append
            if any(dataset.shape != (len(source),) for dataset in datasets.values()):
                raise ValueError("A DL2 table needs one row for each triggered event.")
            for dataset, (name, text) in product(datasets.values(), (attributes or {}).items()):
                set_text_attribute(dataset, name, text)
            earlier = source.provenance()
            record = {**provenance, **({"earlier": earlier} if earlier else {})}
            _replace(file, PROVENANCE, np.bytes_(json.dumps(plain(record))))
            if len(known := source.training_showers()):
                training_showers = np.union1d(known, training_showers)
            _replace(file, TRAINING_SHOWERS, training_showers)
            _renew_product(file)


def _own_group(file: h5py.File, path: str) -> h5py.Group:
    """Return a group, made if need be. Writing through a link could change another file."""
    group = file
    for name in path.split("/"):
        if not isinstance(group.get(name, h5py.HardLink(), getlink=True), h5py.HardLink):
            raise InputError(f"/{path} of the input is a link, so nothing can be added there.")
        group = group.require_group(name)
    return group


def _new_table(file: h5py.File, path: str, dtype: np.dtype) -> h5py.Dataset:
    kind, prefix = path.split("/")
    # ctapipe has two names for the classifiers' group, and reads both.
    for old in [kind, "classification"] if kind == "particle_type" else [kind]:
        if f"{DL2}/{old}/{prefix}" in file:
            log.info("The input's %s table is replaced in the output.", prefix)
            del _own_group(file, f"{DL2}/{old}")[prefix]
    attributes = {key: {"NAME": key} for key in KEYS}
    for field, (unit, description) in _FIELDS.items():
        quantity = {"TRANSFORM": "quantity", "UNIT": unit} if unit else {}
        attributes[f"{prefix}_{field}"] = {"NAME": field, "DESC": description, **quantity}
    return create_table(_own_group(file, f"{DL2}/{kind}"), prefix, dtype, attributes)


def _replace(file: h5py.File, path: str, value: Any) -> None:
    parent, name = path.split("/")
    group = _own_group(file, parent)
    if name in group:
        del group[name]
    group[name] = value


def _renew_product(file: h5py.File) -> None:
    levels = (text_attribute(file, "CTA PRODUCT DATA LEVELS") or "DL1_PARAMETERS").split(",")
    renewed = {
        "DATA LEVELS": ",".join(dict.fromkeys([*levels, "DL2"])),
        "ID": str(uuid.uuid4()),
        "CREATION TIME": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3],
    }
    for key, text in renewed.items():
        set_text_attribute(file, f"CTA PRODUCT {key}", text)

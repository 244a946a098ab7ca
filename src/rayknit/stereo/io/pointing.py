"""Where each telescope points, from whichever table a file keeps that in."""

from collections.abc import Callable

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.io.tables import Table, TableFile

_DRIVE_LOG = "dl0/monitoring/telescope/pointing"
_FIXED = "configuration/telescope/pointing"
_CHANGES = "dl1/monitoring/telescope/pointing"
BLOCKS = "configuration/observation/observation_block"
_ALT_AZ_FRAME = 0
_SAME_DEG = 1e-3

#: Takes the events' obs_id and times in seconds. Returns altitude and azimuth, (n_events, 2), in
#: degrees and NaN where they are unknown.
Pointing = Callable[[np.ndarray, np.ndarray], np.ndarray]


def find_pointing(file: TableFile, tel_id: int) -> Pointing:
    """Return a telescope's pointing."""
    name = f"tel_{tel_id:03d}"
    if log := file.find(f"{_DRIVE_LOG}/{name}"):
        return _interpolated(log, outside=np.nan)
    if fixed := file.find(f"{_FIXED}/{name}"):
        angles = _angles(fixed, "telescope_pointing_altitude", "telescope_pointing_azimuth", "rad")
        return _by_run(fixed.require("obs_id").read()["obs_id"], angles)
    runs, parallel = _array_pointing(file.find(BLOCKS))
    changes = file.find(f"{_CHANGES}/{name}")
    # Merged simulations overlap in time, so the run is the better key wherever it agrees.
    if changes and not _all_among(_angles(changes, "altitude", "azimuth", "rad"), parallel):
        return _interpolated(changes, outside=None)
    if not len(runs):
        raise InputError(
            f"{file.path} has no pointing for telescope {tel_id}: no table of its own, and no "
            "array pointing in altitude and azimuth."
        )
    return _by_run(runs, parallel)


def _angles(table: Table, altitude: str, azimuth: str, unit: str) -> np.ndarray:
    rows = table.read()
    angles = np.stack([table.convert(rows, name, unit) for name in (altitude, azimuth)], axis=1)
    return np.degrees(angles, dtype=float) if unit == "rad" else angles.astype(float)


def _array_pointing(blocks: Table | None) -> tuple[np.ndarray, np.ndarray]:
    if not blocks:
        return np.empty(0, int), np.empty((0, 2))
    rows = blocks.require("obs_id", "subarray_pointing_frame").read()
    angles = _angles(blocks, "subarray_pointing_lat", "subarray_pointing_lon", "deg")
    horizontal = rows["subarray_pointing_frame"] == _ALT_AZ_FRAME
    return rows["obs_id"][horizontal], angles[horizontal]


def _all_among(angles: np.ndarray, known: np.ndarray) -> bool:
    differences = np.unique(angles, axis=0)[:, None] - np.unique(known, axis=0)
    return bool((abs((differences + 180) % 360 - 180) < _SAME_DEG).all(2).any(1).all())


def _by_run(runs: np.ndarray, angles: np.ndarray) -> Pointing:
    order = np.argsort(runs)
    runs, angles = runs[order].astype(np.int64), angles[order]

    def pointing(obs_id: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        rows = np.minimum(np.searchsorted(runs, obs_id), len(runs) - 1)
        return np.where((runs[rows] == obs_id)[:, None], angles[rows], np.nan)

    return pointing


def _interpolated(table: Table, outside: float | None) -> Pointing:
    times, angles = table.seconds(table.read()), _angles(table, "altitude", "azimuth", "rad")
    rows = np.flatnonzero(np.isfinite(angles).all(1))
    if not len(rows):
        raise InputError(f"{table.label} holds no pointing.")
    rows = rows[np.argsort(times[rows])]
    times, columns = times[rows], np.unwrap(angles[rows], period=360, axis=0).T

    def pointing(obs_id: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(seconds, times, c, outside, outside) for c in columns], axis=1)

    return pointing

"""What a set of simulation files threw, which turns counts into areas and rates."""

from collections.abc import Sequence

import astropy.units as u
import numpy as np
from pyirf.simulations import SimulatedEventsInfo

from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.simulated import IDS_PER_SHOWER, RUNS, SimulatedFile

_HISTOGRAMS = "simulation/service/shower_distribution"
# A run is cut short if its events span so little of it that chance cannot be the cause.
_LEAST_SPAN, _CHANCE = 0.95, 1e-9

# pyirf's name of each property of a production, ctapipe's column, and the unit.
_PRODUCTION = {
    "energy_min": ("energy_range_min", "TeV"),
    "energy_max": ("energy_range_max", "TeV"),
    "max_impact": ("max_scatter_range", "m"),
    "viewcone_min": ("min_viewcone_radius", "deg"),
    "viewcone_max": ("max_viewcone_radius", "deg"),
    "spectral_index": ("spectral_index", None),
}


def simulated_runs(file: SimulatedFile) -> np.ndarray:
    """Return the ``obs_id`` of all that a file simulated, whether or not any event survived."""
    if RUNS not in file:
        raise InputError(f"{file.path} does not say what was simulated: it lacks /{RUNS}.")
    obs_ids = file.table(RUNS).require("obs_id").read()["obs_id"].astype(np.int64)
    if len(np.unique(obs_ids)) < len(obs_ids):
        raise InputError(f"{file.path} lists a simulated run twice in /{RUNS}.")
    seen = file.truth_table["obs_id"].value[file.truth_table["is_shower"]]
    if unlisted := np.setdiff1d(seen, obs_ids).tolist():
        raise InputError(f"{file.path} has events of runs {unlisted}, which /{RUNS} lacks.")
    return obs_ids


def thrown_showers(
    files: Sequence[SimulatedFile], obs_ids: Sequence[np.ndarray] | None = None
) -> SimulatedEventsInfo:
    """Describe the production that these files share, with every use of a shower counted.

    `obs_ids` picks runs of each file. Run numbers may repeat between files.
    """
    obs_ids = obs_ids or list(map(simulated_runs, files))
    tables = [file.table(RUNS) for file in files]
    runs = [table.read() for table in tables]
    runs = [rows[np.isin(rows["obs_id"], ids)] for rows, ids in zip(runs, obs_ids, strict=True)]
    production = {}
    for name, (column, unit) in _PRODUCTION.items():
        parts = [
            table.convert(rows, column, unit) for table, rows in zip(tables, runs, strict=True)
        ]
        values = np.concatenate(parts).astype(float)
        if not np.allclose(values, values[0], rtol=1e-5):
            raise InputError(
                f"The runs in {', '.join(str(file.path) for file in files)} have '{column}' from "
                f"{values.min():g} to {values.max():g}. Give one production per particle type "
                "and pointing."
            )
        production[name] = values[0] * u.Unit(unit) if unit else values[0]
    if not production["spectral_index"] < -1:
        raise InputError(f"{files[0].path}: pyirf needs a simulated spectrum steeper than E^-1.")
    n_showers = sum(_count(file, rows) for file, rows in zip(files, runs, strict=True))
    return SimulatedEventsInfo(n_showers=n_showers, **production)


def _count(file: SimulatedFile, runs: np.ndarray) -> int:
    """Take a run's histogram where it has one, since a run may stop before its planned end."""
    obs_ids = runs["obs_id"].tolist()
    kept = file.truth_table["is_shower"]
    run, event_id = (file.truth_table[name].value[kept] for name in ("obs_id", "event_id"))
    planned = runs["n_showers"].astype(float) * runs["shower_reuse"]
    counts = dict(zip(obs_ids, planned.tolist(), strict=True))
    if _HISTOGRAMS in file:
        histograms = file.table(_HISTOGRAMS).read()
        for obs_id, n_entries in histograms[["obs_id", "n_entries"]].tolist():
            if obs_id in counts and n_entries > 0:
                counts[obs_id] = n_entries
    if unknown := [obs_id for obs_id, count in counts.items() if not count > 0]:
        raise InputError(f"{file.path} does not say how many showers runs {unknown} threw.")
    number, shower = event_id // IDS_PER_SHOWER, file.truth_table["shower"][kept]
    for (obs_id, count), reuse in zip(counts.items(), runs["shower_reuse"], strict=True):
        numbers = np.unique(number[rows := run == obs_id])
        # Files that number their events otherwise have several showers under one number.
        if len(numbers) > 1 and len(numbers) == len(np.unique(shower[rows])):
            span = (np.ptp(numbers) + 1) * reuse / count
            if span < _LEAST_SPAN and len(numbers) * span ** (len(numbers) - 1) < _CHANCE:
                raise InputError(
                    f"The events of run {obs_id} in {file.path} come from {span:.0%} of its thrown "
                    "showers, as after --max-events, so areas and rates would be too low. "
                    "Give whole runs."
                )
    return round(sum(counts.values()))

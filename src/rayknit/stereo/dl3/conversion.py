"""Turns the runs of one file into observations: a FITS file for each run and event type."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import QTable
from pyirf.spectral import IRFDOC_PROTON_SPECTRUM

from rayknit.errors import InputError
from rayknit.output import provenance
from rayknit.stereo.dl3 import celestial, gadf, live_time
from rayknit.stereo.dl3.dl3_settings import Dl3Settings
from rayknit.stereo.dl3.runs import Run, Triggers, read_runs, refusal
from rayknit.stereo.evaluation.samples import stored
from rayknit.stereo.io.instrument import array_name
from rayknit.stereo.io.origin import Origin, read_origin
from rayknit.stereo.io.reader import EventFile
from rayknit.stereo.irf.grid import ResponseGrid
from rayknit.stereo.irf.node import Node

# With event types, an observation's number is its run's times this, plus the type.
_TYPES_PER_RUN = 100
# The bins of a run's rates: the showers that each should hold, and their largest number.
_SHOWERS_PER_BIN, _MOST_BINS = 300, 60
_MOST_TRACK_POINTS = 120
_ENDS = "LO", "HI"
_COLUMNS = {
    "ENERGY": "reco_energy",
    "ALT": "reco_alt",
    "AZ": "reco_az",
    "GAMMANESS": "gh_score",
    "DIR_ERR": "direction_error",
}


@dataclass(frozen=True)
class Observation:
    """The events of one type in one run.

    Attributes
    ----------
    index
        Its row of the observation index.
    hdus
        The type, the class and the name of each HDU that the other index lists.
    """

    file_name: str
    index: dict[str, Any]
    hdus: list[tuple[str, str, str]]


@dataclass(frozen=True)
class RunRecord:
    """What became of one run. Times are seconds of TAI since 1970.

    Attributes
    ----------
    good, lost_s
        The good time intervals, and the rest of the run by its cause.
    n_showers, n_events
        Those that triggered in the good time, and those of them that pass the cuts.
    rates
        For bins of time: the middle, the live seconds, the showers, and the events.
    track
        For some times: the time, the altitude, the azimuth, and the distance from the target.
    """

    run: int
    observations: list[Observation]
    target_deg: tuple[float, float]
    good: list[tuple[float, float]]
    lost_s: dict[str, float]
    on_time_s: float
    dead_share: float
    dead_time_is_measured: bool
    n_showers: int
    n_events: int
    rates: list[tuple[float, float, int, int]]
    track: list[tuple[float, float, float, float]]

    @property
    def live_time_s(self) -> float:
        return self.on_time_s * (1 - self.dead_share)


@dataclass(frozen=True)
class FileRecord:
    """What became of one file. `mismatches` are those that `apply` was allowed to pass."""

    name: str
    sha256: str
    runs: list[RunRecord]
    skipped: list[int]
    mismatches: list[str]


def convert(
    path: Path, grid: ResponseGrid, settings: Dl3Settings
) -> tuple[FileRecord, dict[str, bytes]]:
    """Return the record of a file, and the FITS files of its observations by their names."""
    runs, skipped, files = [], [], dict[str, bytes]()
    with EventFile(path) as file:
        grid.check(file)
        origin, mismatches = read_origin(file, grid.prefixes), stored.stored_mismatches([file])
        light = _mean_efficiency(origin) / _mean_efficiency(grid.origin)
        record = provenance(settings=settings, inputs=[path])
        record |= {"origin": origin, "mismatches": mismatches, "responses": grid.provenance}
        telescopes = origin.telescopes if origin else tuple(file.array.tel_id.tolist())
        triggers = Triggers.of(file, telescopes)
        estimates = stored.read_estimates(file, grid.prefixes, triggers[:3])
        for run in read_runs(file, triggers, settings):
            if isinstance(run, int):
                skipped.append(run)
                continue
            try:
                here = grid.at(*run.good_track[1:3])
            except InputError as error:
                raise refusal(file, run.obs_id, f"has no responses. {error}") from None
            header = gadf.run_header(run, settings.observatory, array_name(file))
            types, columns = _selected(run, here, estimates[run.rows], light)
            observations = []
            for kind in range(1, grid.n_types + 1):
                number = run.obs_id if grid.n_types == 1 else run.obs_id * _TYPES_PER_RUN + kind
                own = {"OBS_ID": number, "EV_TYPE": kind, **header, "OPT_EFF": light}
                rows = types[types > 0] == kind if grid.n_types > 1 else slice(None)
                events = {key: values[rows] for key, values in columns.items()}
                name, responses = f"obs_{number:06d}.fits", _dimmed(here.hdus(kind), light)
                files[name], hdus = gadf.observation_file(run, own, events, responses, record)
                own |= {
                    f"SAFE_ENERGY_{end}": responses["aeff"].header[f"{end}_THRES"] for end in _ENDS
                }
                observations.append(
                    Observation(name, own | {"EVENT_COUNT": len(events["TIME"])}, hdus)
                )
            runs.append(_record(run, observations, types > 0))
    return FileRecord(
        **record["inputs"][0], runs=runs, skipped=skipped, mismatches=mismatches
    ), files


def _mean_efficiency(origin: Origin | None) -> float:
    return float(np.exp(np.log(origin.efficiency).mean())) if origin else 1.0


def _dimmed(hdus: dict[str, fits.BinTableHDU], light: float) -> dict[str, fits.BinTableHDU]:
    """Move responses to telescopes that collect the share `light` of the simulation's.

    They see a shower as the simulated ones see one with that share of its energy.
    """
    for hdu, end in product(hdus.values(), _ENDS) if light != 1 else ():
        hdu.data[f"ENERG_{end}"] /= light
        if f"{end}_THRES" in hdu.header:
            hdu.header[f"{end}_THRES"] /= light
    if "bkg" in hdus:
        hdus["bkg"].data["BKG"] *= light**-IRFDOC_PROTON_SPECTRUM.index
    return hdus


def _selected(
    run: Run, here: Node, showers: QTable, light: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the type of each of a run's showers, and the columns of those that have one."""
    alt, az = showers["reco_alt"].value, showers["reco_az"].value
    as_simulated = {**showers.columns, "reco_energy": showers["reco_energy"] * light}
    types = np.where(np.isfinite(alt + az), here.event_types(as_simulated), 0)
    kept = np.flatnonzero(types)
    seconds, alt, az = run.seconds[kept], alt[kept], az[kept]
    ra, dec = celestial.to_icrs(alt, az, seconds, run.place)
    columns = {"EVENT_ID": run.event_id[kept], "TIME": seconds, "RA": ra, "DEC": dec}
    present = {key: name for key, name in _COLUMNS.items() if name in showers.colnames}
    return types, columns | {
        key: np.asarray(showers[name])[kept].astype(np.float32) for key, name in present.items()
    }


def _record(run: Run, observations: list[Observation], passed: np.ndarray) -> RunRecord:
    n_bins = int(np.clip(len(passed) // _SHOWERS_PER_BIN, 1, _MOST_BINS))
    edges = np.linspace(run.good.min(), run.good.max(), n_bins + 1)
    good_s = np.diff(np.interp(edges, run.good.ravel(), live_time.elapsed(run.good)))
    counts = (np.diff(np.searchsorted(t, edges)) for t in (run.seconds, run.seconds[passed]))
    rates = zip(
        edges[:-1] + np.diff(edges) / 2, good_s * (1 - run.dead_share), *counts, strict=True
    )
    track = run.track[:, np.isfinite(run.track).all(axis=0)]
    track = track[:, :: track.shape[1] // _MOST_TRACK_POINTS + 1]
    vectors, target = celestial.unit_vectors(*track[3:]), celestial.unit_vectors(*run.target)
    return RunRecord(
        run.obs_id,
        observations,
        run.target,
        run.good.tolist(),
        run.lost_s,
        run.on_time_s,
        run.dead_share,
        run.dead_time_is_measured,
        len(passed),
        int(passed.sum()),
        [row for row in rates if row[1] > 0],
        np.c_[track[:3].T, celestial.separation_deg(vectors, target)].tolist(),
    )

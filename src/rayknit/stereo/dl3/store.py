"""Writes the data store of many runs."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rayknit.core.parallel import Workers
from rayknit.core.settings import from_dict
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import PathLike, new_directory, plain, provenance, write_json
from rayknit.stereo.dl3 import celestial, gadf
from rayknit.stereo.dl3.conversion import FileRecord, RunRecord, convert
from rayknit.stereo.dl3.dl3_settings import Dl3Settings
from rayknit.stereo.evaluation.samples.simulated import listed
from rayknit.stereo.irf.grid import ResponseGrid, open_irfs

log = logging.getLogger(__name__)

FILES = ("obs_[0-9]*.fits", gadf.HDU_INDEX, gadf.OBS_INDEX, "result.json")
_FORMAT_VERSION = 1
# The observations of so many files are in memory at a time.
_BATCH = 256


@dataclass(frozen=True, repr=False)
class Dl3(Summarised):
    """A data store that was written.

    Attributes
    ----------
    runs
        Their records, in the order of time.
    offsets_deg
        The distances from the pointing between which the responses hold.
    warnings
        What a user of the store should know.
    """

    directory: Path
    runs: list[RunRecord]
    offsets_deg: tuple[float, float]
    warnings: list[str]
    provenance: dict[str, Any]

    @property
    def required_irf(self) -> list[str]:
        """The responses that the store has, for gammapy's ``get_observations``."""
        kinds = [[hdu[0] for hdu in own.hdus] for run in self.runs for own in run.observations]
        return [kind for kind in kinds[0][2:] if all(kind in others for others in kinds)]

    def summary(self) -> tuple[str, dict[str, str]]:
        runs, n_types = self.runs, len(self.runs[0].observations)
        live, good = sum(r.live_time_s for r in runs), sum(r.on_time_s for r in runs)
        measured = {run.dead_time_is_measured for run in runs}
        how = " or ".join(["as given", "as measured from the trigger times"][x] for x in measured)
        n_events, n_showers = sum(r.n_events for r in runs), sum(r.n_showers for r in runs)
        rows = [own.index for run in runs for own in run.observations]
        low, high = min(r["SAFE_ENERGY_LO"] for r in rows), max(r["SAFE_ENERGY_HI"] for r in rows)
        lines = {
            "live time": f"{live:,.1f} s of {good:,.1f} s of good time",
            "dead time": f"{1 - live / good:.2%}, {how}",
            "events": f"{n_events:,} of {n_showers:,} showers pass the cuts",
            "responses": f"safe from {low:.3g} to {high:.3g} TeV at most, and for offsets from "
            + "{:g}° to {:g}°".format(*self.offsets_deg),
            "in gammapy": f"get_observations(required_irf={self.required_irf})",
        }
        types = f" in {n_types} event types" if n_types > 1 else ""
        return f"A data store of {len(runs):,} run{'s' * (len(runs) > 1)}{types}", lines


def write_dl3(
    runs: Sequence[PathLike],
    irfs: ResponseGrid | PathLike,
    out: PathLike,
    *,
    settings: Dl3Settings | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
) -> Dl3:
    """Write a directory that gammapy's ``DataStore.from_dir`` opens.

    It appears whole or not at all. Until then the finished files' results are kept in the cache,
    so the same call resumes one that was killed or refused.

    Parameters
    ----------
    runs
        Files of observations that `apply` wrote, each of one run or of several.
    irfs
        The directory that ``rayknit stereo irf`` wrote, or the `Irfs.grid` of a result.
    scheduler
        A Dask scheduler's address or a ``distributed.Client``, whose workers see the same paths.
        Without it the files are spread over the local cores.
    """
    settings, paths = settings or Dl3Settings(), [Path(path) for path in listed(runs)]
    if not paths:
        raise InputError("A data store needs at least one run.")
    grid = irfs if isinstance(irfs, ResponseGrid) else open_irfs(irfs)
    refuse_inside(out, grid)
    with (
        Workers(scheduler).resumable(["dl3", grid.digest, settings]) as workers,
        new_directory(out, overwrite=overwrite, inputs=paths, writes=FILES) as draft,
    ):
        items, records = [_identity(path) for path in paths], list[FileRecord]()
        holders: dict[int, str] = {}
        work = partial(_piece, grid, settings)
        for start in range(0, len(items), _BATCH):
            batch = items[start : start + _BATCH]
            pieces = workers.map(work, batch, "Writing runs")
            for (path, *_), piece in zip(batch, pieces, strict=True):
                records.append(from_dict(FileRecord, json.loads(piece.pop("record").tobytes())))
                _claim(holders, records[-1], path)
                for name, content in piece.items():
                    (draft / name).write_bytes(content.data)
        result = _result(Path(out), records, grid, settings)
        _write_tables(result, draft)
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def refuse_inside(out: PathLike, grid: ResponseGrid) -> None:
    """Refuse to write into the responses' directory, whose result and report would be lost."""
    if any(file.resolve().parent == Path(out).resolve() for file in grid.files):
        raise InputError(f"{out} holds the responses, an input of this run. Choose another output.")


def _identity(path: Path) -> tuple[str, int, int]:
    """Return what tells a file from a later one in its place."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    return os.path.realpath(path), path.stat().st_size, path.stat().st_mtime_ns


def _piece(grid: ResponseGrid, settings: Dl3Settings, item: tuple) -> dict[str, np.ndarray]:
    record, files = convert(Path(item[0]), grid, settings)
    files["record"] = json.dumps(plain(record)).encode()
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def _claim(holders: dict[int, str], record: FileRecord, path: str) -> None:
    for run in record.runs:
        if run.run in holders:
            raise InputError(
                f"Run {run.run} is in both {holders[run.run]} and {path}. Give each run once; "
                "ctapipe-merge joins the parts of one."
            )
        holders[run.run] = path


def _result(out: Path, records: list[FileRecord], grid: ResponseGrid, settings: Dl3Settings) -> Dl3:
    runs = sorted((run for file in records for run in file.runs), key=lambda r: (r.good[0], r.run))
    present = {run.run for run in runs}.union(*(file.skipped for file in records))
    for name in "skip_runs", "dead_times":
        if absent := set(getattr(settings, name)) - present:
            raise InputError(f"Setting '{name}' names run {min(absent)}, which no file has.")
    if not runs:
        raise InputError("All runs are skipped.")
    record = provenance(settings=settings)
    record["inputs"] = [{"name": file.name, "sha256": file.sha256} for file in records]
    record["responses"] = grid.provenance
    record["mismatches"] = [text for file in records for text in file.mismatches]
    offsets = tuple(grid.binning.gamma_offset[[0, -1]].to_value("deg").tolist())
    return Dl3(out, runs, offsets, _warnings(runs, record), record)


def _warnings(runs: list[RunRecord], record: dict[str, Any]) -> list[str]:
    found = []
    for run in runs:
        if sum(run.lost_s.values()) > 0.01 * run.on_time_s:
            causes = ", ".join(f"{lost:.0f} s with {cause}" for cause, lost in run.lost_s.items())
            found.append(f"Run {run.run} has {run.on_time_s:.0f} s of good time, and {causes}.")
    if (end := celestial.known_span()[1]) < max(run.good[-1][1] for run in runs):
        found.append(
            f"astropy's Earth-orientation table ends on {str(celestial.utc(end))[:10]}. Later "
            "runs take its last values, which can move right ascensions by up to 15 arcseconds "
            "for each year since. A newer astropy-iers-data has a longer table."
        )
    if mismatches := [*record["mismatches"], *record["responses"].get("mismatches", [])]:
        more = f" The provenance lists {len(mismatches) - 1} more." * (len(mismatches) > 1)
        found.append(f"Events were reconstructed with --allow-mismatch. {mismatches[0]}{more}")
    return found


def _write_tables(result: Dl3, directory: Path) -> None:
    observations = [own for run in result.runs for own in run.observations]
    hdus = [(own.index["OBS_ID"], *hdu, own.file_name) for own in observations for hdu in own.hdus]
    gadf.write_indices(directory, [own.index for own in observations], hdus)
    keys = "run", "n_showers", "n_events", "on_time_s", "live_time_s", "dead_time_is_measured"
    content = {
        "format_version": _FORMAT_VERSION,
        "runs": [{key: getattr(run, key) for key in (*keys, "lost_s")} for run in result.runs],
        **{key: getattr(result, key) for key in ("required_irf", "offsets_deg", "warnings")},
    }
    write_json(directory / "result.json", content | {"provenance": result.provenance})

"""The files that a search leaves."""

from pathlib import Path
from typing import Any

from astropy.table import Column, Table

from rayknit.output import PathLike, write_json
from rayknit.report.map_settings import Maps
from rayknit.report.sky_circles import MAP_FILES
from rayknit.report.sky_lists import lists_record
from rayknit.report.sky_search import sources
from rayknit.report.sky_search.sections import search_page
from rayknit.sky.inference.search import SIGNIFICANT_SIGMA, SearchResult, Trial
from rayknit.sky.inputs import Catalogue
from rayknit.sky.skies import coordinates_deg

FORMAT_VERSION = 1
FILES: tuple[str, ...] = (
    "result.json",
    "events.ecsv",
    "null.safetensors",
    "skymap.png",
    "report.html",
    *MAP_FILES,
)
FILES += (sources.REGION_FILE.format("*"),)


def write_search(result: SearchResult, directory: PathLike, maps: Maps | None = None) -> None:
    """Write the files of a search, and its null distribution, into an existing directory."""
    directory = Path(directory)
    events = searched_events(result)
    write_json(directory / "result.json", search_record(result))
    events.write(directory / "events.ecsv")
    result.headline.null.save(directory / "null.safetensors")
    sources.write_regions(result, directory)
    search_page(result, events, directory, maps).write(directory / "report.html")


def searched_events(result: SearchResult) -> Table:
    """Return the events that were searched, with their rows in the input and their membership."""
    events = result.events
    table = Table(meta={"format_version": FORMAT_VERSION, **result.provenance})
    if len(result.data.lists) > 1:
        table["list"] = Column(result.data.recorded_by + 1, description="event list, from 1")
    table["row"] = Column(events.rows, description="row of the input, from 1")
    angles = coordinates_deg(events.directions)
    for name, angle in zip(("ra", "dec", "l", "b"), angles, strict=True):
        frame = "ICRS" if name in ("ra", "dec") else "Galactic"
        table[name] = Column(angle.round(6), unit="deg", description=frame)
    table["energy"] = Column(events.energy_eev, unit="EeV")
    if events.charge is not None:
        table["charge"] = Column(events.charge, description="charge estimate")
    if result.membership is not None:
        table.meta["membership_prior"] = result.membership_prior
        table["membership"] = Column(
            result.membership.round(6), description="probability of belonging to a pattern"
        )
        table["member"] = Column(
            result.members,
            description=f"above 0.5, in a sky that ranks at {SIGNIFICANT_SIGMA:g} sigma or more",
        )
    table.update(sources.columns(result))
    return table


def search_record(result: SearchResult) -> dict[str, Any]:
    """Return the content of ``result.json``."""
    return {
        "format_version": FORMAT_VERSION,
        "n_events": result.n_events,
        "observatory": result.exposure.name,
        "min_energy_eev": result.min_energy_eev,
        **lists_record(result.data, result.common_bands),
        "null": result.null_kind,
        "dipole": result.dipole,
        "targets": None if result.targets is None else _targets_record(result.targets),
        "scan_energy": result.scan,
        "best_threshold_eev": result.best_threshold_eev,
        **_trial_record(result.headline),
        "member_rows": result.events.rows[result.members],
        "member_lists": result.data.recorded_by[result.members] + 1,
        "membership_prior": result.membership_prior,
        **sources.record(result),
        "further_trials": [_trial_record(trial) for trial in result.further_trials],
        "notes": result.notes,
        "provenance": result.provenance,
    }


def _trial_record(trial: Trial) -> dict[str, Any]:
    found = {"test": trial.name, "statistic": trial.statistic, **trial.p.as_dict()}
    found |= {"scanned": trial.description.scanned, "scan_point": trial.scan_point}
    return found | {"scan_table": trial.scan_table}


def _targets_record(targets: Catalogue) -> list[dict[str, Any]]:
    places = zip(targets.names, *coordinates_deg(targets.directions)[:2].round(6), strict=True)
    return [{"name": name, "ra_deg": ra, "dec_deg": dec} for name, ra, dec in places]

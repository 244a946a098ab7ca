"""The files that a correlation with a catalogue leaves."""

from pathlib import Path
from typing import Any

from astropy.table import Column, Table

from rayknit.output import PathLike, write_json
from rayknit.report import sky_search
from rayknit.report.map_settings import Maps
from rayknit.report.sky_circles import MAP_FILES
from rayknit.report.sky_correlation.sections import correlation_page
from rayknit.report.sky_lists import lists_record
from rayknit.sky.inference.correlate import CorrelationResult

FORMAT_VERSION = 1
FILES: tuple[str, ...] = (
    "result.json",
    "events.ecsv",
    "objects.ecsv",
    "null.safetensors",
    "report.html",
)
FILES += ("skymap.png", *MAP_FILES)


def write_correlation(
    result: CorrelationResult, directory: PathLike, maps: Maps | None = None
) -> None:
    """Write the files of a correlation, and its null distribution, into an existing directory."""
    directory = Path(directory)
    write_json(directory / "result.json", _record(result))
    events = sky_search.searched_events(result.search)
    events["membership"] = Column(
        result.membership.round(6),
        description="probability of coming from the catalogue, if the fitted model is true",
    )
    events.write(directory / "events.ecsv")
    objects = Table(result.objects, meta={"format_version": FORMAT_VERSION, **result.provenance})
    objects.write(directory / "objects.ecsv")
    result.search.headline.null.save(directory / "null.safetensors")
    correlation_page(result, directory, maps).write(directory / "report.html")


def _record(result: CorrelationResult) -> dict[str, Any]:
    search = result.search
    return {
        "format_version": FORMAT_VERSION,
        "statistic": result.statistic,
        **search.headline.p.as_dict(),
        **vars(result.best),
        "fields": [one._asdict() for one in result.fields],
        "n_objects": len(result.objects),
        "observatory": search.exposure.name,
        **lists_record(search.data, search.common_bands),
        "null": search.null_kind,
        "dipole": search.dipole,
        "scan_energy": search.scan,
        "scanned": search.headline.description.scanned,
        "notes": result.notes,
        "provenance": result.provenance,
    }

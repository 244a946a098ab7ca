"""The files that a limit leaves."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table, vstack

from rayknit.output import PathLike, write_json
from rayknit.report.map_settings import Maps
from rayknit.report.sky_circles import MAP_FILES
from rayknit.report.sky_limit.figures import QUANTILES
from rayknit.report.sky_limit.sections import limit_page
from rayknit.report.sky_lists import lists_record
from rayknit.sky.inference.density.results import FieldLimit, LimitResult

FORMAT_VERSION = 1
FILES = (
    *("result.json", "scan.ecsv", "region.ecsv", "report.html"),
    *("limit.png", "region.png", "fields.png", "matter.png", *MAP_FILES),
)


def write_limit(result: LimitResult, directory: PathLike, maps: Maps | None = None) -> None:
    """Write the files of a limit into an existing directory."""
    directory = Path(directory)
    write_json(directory / "result.json", _record(result))
    for name, table in (
        ("scan.ecsv", vstack([_scan_table(scan) for scan in result.fields])),
        ("region.ecsv", vstack([_region_table(scan) for scan in result.region])),
    ):
        table.meta = {"format_version": FORMAT_VERSION, **result.provenance}
        table.write(directory / name)
    limit_page(result, directory, maps).write(directory / "report.html")


def _levels_table(scan: FieldLimit) -> Table:
    table = Table({"field": [scan.field] * len(scan.densities), "density": scan.densities})
    table["density"].unit = "Mpc-3"
    table["n_skies"] = [len(scores) for scores in scan.scores]
    for share in QUANTILES:
        table[f"statistic_{100 * share:.0f}"] = [np.quantile(one, share) for one in scan.scores]
    table["level"] = scan.levels
    return table


def _scan_table(scan: FieldLimit) -> Table:
    table = _levels_table(scan)
    table["expected_level"], table["upper_level"] = scan.expected_levels[1], scan.upper_levels
    return table


def _region_table(scan: FieldLimit) -> Table:
    table = _levels_table(scan)
    table.add_column(scan.smearing_deg, index=1, name="smearing")
    table["smearing"].unit = "deg"
    table["upper_level"], table["allowed"] = scan.upper_levels, scan.allows(scan.densities)
    return table


def _lower_record(scan: FieldLimit) -> dict[str, Any]:
    return {
        "field": scan.field,
        "smearing_deg": scan.smearing_deg,
        "density_limit": scan.observed.density,
        "density_limit_error": scan.observed.error,
        "outside_scan": scan.observed.outside,
    }


def _upper_record(scan: FieldLimit) -> dict[str, Any]:
    return {
        "density_upper_limit": scan.upper.density,
        "density_upper_limit_error": scan.upper.error,
        "upper_outside_scan": scan.upper.outside,
    }


def _field_record(scan: FieldLimit) -> dict[str, Any]:
    expected = dict(zip(("low", "median", "high"), scan.expected, strict=True))
    return _lower_record(scan) | {"expected": expected} | _upper_record(scan)


def _record(result: LimitResult) -> dict[str, Any]:
    any_smearing = _lower_record(result.weakest_of_region) | {"reason": result.any_smearing_reason}
    return {
        "format_version": FORMAT_VERSION,
        "n_events": result.n_events,
        "lowest_energy_eev": result.data.energy_eev.min(),
        **lists_record(result.data, result.common_bands),
        "test": result.test,
        "statistic": result.statistic,
        **result.p.as_dict(),
        "confidence": result.confidence,
        "construction": result.settings.construction,
        "matter": result.matter and result.matter.record(),
        **_field_record(result.weakest),
        "reason": result.reason,
        **_upper_record(result.weakest_upper),
        "upper_reason": result.upper_reason,
        "density_interval": result.density_interval,
        "interval_confidence": result.interval_confidence,
        "any_smearing": any_smearing,
        "fields": [_field_record(scan) for scan in result.fields],
        "region": [_lower_record(scan) | _upper_record(scan) for scan in result.region],
        "notes": result.notes,
        "provenance": result.provenance,
    }

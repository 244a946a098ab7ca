"""The files that a dipole analysis leaves."""

from pathlib import Path
from typing import Any

from rayknit.output import PathLike, write_json
from rayknit.report.map_settings import Maps
from rayknit.report.sky_circles import MAP_FILES
from rayknit.report.sky_dipole.sections import dipole_page
from rayknit.report.sky_lists import lists_record
from rayknit.sky.inference.large_scale.measurement import Measurement, Multipoles
from rayknit.sky.inference.large_scale.results import DipoleResult

FORMAT_VERSION = 1
FILES = ("result.json", "harmonic.png", "dipole.png", "energy.png", "report.html", *MAP_FILES)


def write_dipole(result: DipoleResult, directory: PathLike, maps: Maps | None = None) -> None:
    """Write the files of a dipole analysis into an existing directory."""
    directory = Path(directory)
    record = {
        "format_version": FORMAT_VERSION,
        **result.first_harmonic.test.as_dict(),
        **_measurement_record(result.overall),
        "azimuth_d_z": result.azimuth_dipoles,
        "energy_bins": [_measurement_record(one) for one in result.bins],
        **lists_record(result.data, result.common_bands),
        "notes": result.notes,
        "provenance": result.provenance,
    }
    write_json(directory / "result.json", record)
    dipole_page(result, directory, maps).write(directory / "report.html")


def _measurement_record(one: Measurement) -> dict[str, Any]:
    harmonic = dict(vars(one.first_harmonic))
    harmonic |= harmonic.pop("test").as_dict()
    return {
        "n_events": one.n_events,
        "min_energy_eev": one.low_eev,
        "max_energy_eev": one.high_eev,
        "median_energy_eev": one.median_energy_eev,
        "first_harmonic": harmonic,
        "dipole": one.dipole and _fit_record(one.dipole),
        "dipole_and_quadrupole": one.quadrupole and _fit_record(one.quadrupole),
    }


def _fit_record(fit: Multipoles) -> dict[str, Any]:
    found = {name: value for name, value in vars(fit).items() if name not in ("fit", "test")}
    found |= {"components": fit.components, "covariance": fit.fit.covariance}
    return found | fit.test.as_dict()

"""Observatories by name, by site, or from a table."""

from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from rayknit.core.settings import NonNegative, Positive, Share, validated, within
from rayknit.errors import InputError
from rayknit.sky.inputs.tables.frames import stated_frame
from rayknit.sky.inputs.tables.positions import read_angles
from rayknit.sky.inputs.tables.table import TableLike, read_table
from rayknit.sky.physics.exposure import SIN_DEC, Exposure, banded

# Latitude; each zenith band with its weight; the resolutions in angle and energy.
OBSERVATORIES = {
    # ApJ 935, 170 (2022). The bands are weighted by their event counts there.
    "auger": (-35.2, ((0, 60, 2040), (60, 80, 595)), 1.0, 0.07),
    "auger-vertical": (-35.2, ((0, 60, 1),), 1.0, 0.07),
    # Both resolutions are nominal values, not taken from a publication.
    "ta": (39.3, ((0, 55, 1),), 1.5, 0.20),
    # The angular resolution is nominal; that in energy is from astro-ph/0209422.
    "agasa": (35.7833, ((0, 45, 1),), 1.8, 0.25),
}
_PIVOT_EEV = 10  # of the joint working group's conversion, arXiv:2507.10441


@validated
class Observatory:
    """What recorded a list. `get_observatory` makes one from a name.

    Parameters
    ----------
    exposure
        Where it sees an isotropic flux.
    angular_resolution_deg, energy_resolution
        The width per axis, and that of the energy's logarithm. None where they are not known.
    energy_scale
        The factor that puts its energies on the scale of the analysis. See `scaled`.
    weight
        Its integrated exposure, in a unit that it shares with the others of a `Dataset`. If none
        has one, their numbers of events count instead.
    energy_power
        The exponent of a scale that changes with energy.
    latitude_deg
        That of the site, if it is known.
    """

    exposure: Exposure
    angular_resolution_deg: NonNegative | None = None
    energy_resolution: Share | None = None
    energy_scale: Positive = 1.0
    weight: Positive | None = None
    energy_power: Annotated[float, within(0.5, 2)] = 1.0
    latitude_deg: Annotated[float, within(-90, 90)] | None = None

    @property
    def name(self) -> str:
        """What reports call it."""
        return self.exposure.name

    def as_dict(self) -> dict[str, Any]:
        """Return its name and its numbers."""
        return {"name": self.name} | {k: v for k, v in vars(self).items() if k != "exposure"}

    def scaled(self, energy_eev: np.ndarray) -> np.ndarray:
        """Return 10 EeV × `energy_scale` × (E / 10 EeV) to the `energy_power`."""
        return self.energy_scale * energy_eev * (energy_eev / _PIVOT_EEV) ** (self.energy_power - 1)


ObservatoryLike = str | PathLike[str] | Exposure | Observatory


def get_observatory(observatory: ObservatoryLike, **changes: Any) -> Observatory:
    """Return an observatory, given as for `get_exposure`. Only named ones have resolutions.

    `changes` are fields of `Observatory`, as in ``get_observatory("ta", energy_scale=0.9)``.
    """
    if changes:
        return replace(get_observatory(observatory), **changes)
    if isinstance(observatory, Observatory):
        return observatory
    exposure = get_exposure(observatory)
    if exposure.name in OBSERVATORIES and exposure == _named(exposure.name):
        latitude_deg, _, in_angle, in_energy = OBSERVATORIES[exposure.name]
        return Observatory(exposure, in_angle, in_energy, latitude_deg=latitude_deg)
    is_site = (
        isinstance(observatory, str) and ":" in observatory and not Path(observatory).is_file()
    )
    return Observatory(
        exposure, latitude_deg=float(exposure.name.split(":")[0]) if is_site else None
    )


def get_exposure(observatory: ObservatoryLike) -> Exposure:
    """Return the exposure of an observatory.

    Parameters
    ----------
    observatory
        ``"uniform"`` or a name in `OBSERVATORIES`; a site as ``"LATITUDE:MAX_ZENITH"`` or
        ``"LATITUDE:MIN_ZENITH:MAX_ZENITH"``, in degrees; or a table against declination.
    """
    if isinstance(observatory, Observatory):
        return observatory.exposure
    if isinstance(observatory, Exposure):
        return observatory
    if isinstance(observatory, str) and observatory.lower() in ("uniform", *OBSERVATORIES):
        return _named(observatory.lower())
    if Path(observatory).is_file():
        return Exposure.from_table(*read_exposure_table(observatory), name=Path(observatory).name)
    return _site(str(observatory))


def read_exposure_table(table_or_path: TableLike) -> tuple[np.ndarray, np.ndarray]:
    """Return declinations in degrees, ascending, and the relative exposure per solid angle.

    The table has the columns ``dec`` and ``exposure``, or just two columns in that order, in any
    format of an event list.
    """
    source = read_table(table_or_path)
    headings = {role: source.headings_for(role) for role in ("dec", "exposure")}
    unclaimed = [name for name in source.table.colnames if [name] not in headings.values()]
    if len(source.table.colnames) == 2:
        headings = {role: found or [unclaimed.pop(0)] for role, found in headings.items()}
    if any(len(found) != 1 for found in headings.values()):
        raise source.missing("single pair of columns dec and exposure", "Name them so.")
    if stated_frame(source.table, headings["dec"], False, source.name).name != "icrs":
        raise InputError(f"{source.name}: the declinations are not those of ICRS or J2000.")

    dec_deg, has_unit = read_angles(replace(source, chosen={"dec": headings["dec"][0]}), "dec")
    weight = source.complete(headings["exposure"][0])
    source.refuse_rows(np.abs(dec_deg) > 90.001, "the declination is beyond ±90°.")
    source.refuse_rows(weight < 0, "the exposure is negative. Are the columns swapped?")
    if len(dec_deg) < 2 or not weight.any():
        raise InputError(f"{source.name} needs two rows or more, and some exposure above zero.")
    if not has_unit and np.abs(dec_deg).max() <= 1.58:
        raise InputError(
            f"{source.name}: all declinations lie within ±1.58, so they look like radians or "
            "sines. Give degrees, or call the column 'dec [rad]'."
        )
    order = np.argsort(dec_deg, kind="stable")
    repeated = np.zeros(len(order), dtype=bool)
    repeated[order[1:]] = np.diff(dec_deg[order]) == 0
    source.refuse_rows(repeated, "the declination is listed twice.")
    return dec_deg[order].clip(-90, 90), weight[order]


@cache
def _named(name: str) -> Exposure:
    if name == "uniform":
        return Exposure(name, np.ones_like(SIN_DEC))
    return Exposure(name, banded(*OBSERVATORIES[name][:2]))


@cache
def _site(text: str) -> Exposure:
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    if len(numbers) not in (2, 3):
        raise InputError(
            f"Unknown observatory '{text}'. Give {', '.join(OBSERVATORIES)} or uniform; a site as "
            "LATITUDE:MAX_ZENITH or LATITUDE:MIN_ZENITH:MAX_ZENITH; or an exposure table's file."
        )
    return Exposure.for_site(numbers[0], *reversed(numbers[1:]))

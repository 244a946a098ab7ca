"""`rayknit sky origin`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from rayknit.cli import options
from rayknit.cli.options import Several
from rayknit.errors import InputError
from rayknit.report.map_settings import Maps
from rayknit.sky.origins.assumptions import OriginSettings

Angle = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def origin(
    events: Path | None = None,
    /,
    *,
    out: options.OutDirectory,
    ra: Angle = None,
    dec: Angle = None,
    energy: float | None = None,
    known: Annotated[OriginSettings | None, Parameter(name="*", group="Nuclei and errors")] = None,
    field: Several[str] = ("all",),
    observatory: str | None = None,
    min_energy: float | None = None,
    catalogue: Path | None = None,
    details: int = 10,
    map_frame: Literal["galactic", "equatorial"] = "galactic",
    map_centre: float | None = None,
    columns: options.ListColumns = None,
    catalogue_columns: options.CatalogueFileColumns = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find where one event, or each of a list, came from.

    Parameters
    ----------
    events
        A table with ra and dec, or l and b, and energy. It may have the columns charge,
        charge_error, energy_error and angular_error.
    ra
        One event's right ascension, in degrees or as 17:03:23.
    dec
        Its declination.
    energy
        Its energy, in EeV.
    field
        all (by default), uf23 for its eight variants, or names: jf12, uf23-base, ...
    observatory
        auger, ta or agasa. Its resolutions stand in for errors that are not given.
    min_energy
        Keep only events at or above this energy, in EeV.
    catalogue
        A table of objects; those in each region and within its distance are listed.
    details
        Draw and write the maps of this many events, from the highest energy down.
    map_frame
        The coordinates of the maps.
    map_centre
        The longitude of their middle. By default, one that cuts no region in two.
    """
    from rayknit import sky
    from rayknit.output import new_directory, provenance
    from rayknit.report.sky_origin import FILES, write_origins

    one = ra, dec, energy
    if one.count(None) != (0 if events is None else 3):
        raise InputError("Give either a list of events, or --ra, --dec and --energy.")
    if catalogue_columns is not None and catalogue is None:
        raise InputError("The columns of a catalogue need --catalogue.")
    if details < 1:
        raise InputError(f"--details must be 1 or more, not {details}.")
    maps, inputs = Maps(map_frame, map_centre), [file for file in (events, catalogue) if file]
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        given: Any = events or one
        result = sky.origin(
            given,
            field=field,
            observatory=observatory,
            min_energy=min_energy,
            catalogue=catalogue and sky.read_catalogue(catalogue, catalogue_columns),
            columns=columns,
            **vars(known or OriginSettings()),
        )
        result.provenance["inputs"] = provenance(settings=None, inputs=inputs)["inputs"]
        write_origins(result, directory, maps, details)
    print(result)
    print(f"Report: {out / 'report.html'}")

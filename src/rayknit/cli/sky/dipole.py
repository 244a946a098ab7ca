"""`rayknit sky dipole`."""

from typing import Annotated, Any

from cyclopts import Parameter

from rayknit.cli import options
from rayknit.errors import InputError

_Switch = Annotated[bool, Parameter(negative=())]


def dipole(
    events: options.EventLists,
    /,
    *,
    sites: options.Sites,
    out: options.OutDirectory,
    min_energy: options.MinEnergy = 8.0,
    energy_bins: options.Several[float] = (),
    event_weight_column: str | None = None,
    zenith_column: str | None = None,
    right_ascension_only: _Switch = False,
    exact_weights: _Switch = False,
    columns: options.ListColumns = None,
    maps: options.MapOptions = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure the first harmonic in right ascension, the dipole and the quadrupole.

    Parameters
    ----------
    energy_bins
        The lower edges of ranges that are also measured, in EeV. By default they double.
    event_weight_column
        A column of weights that undo the exposure's changes with time.
    zenith_column
        A column of zenith angles. It adds d_z from the first harmonic in azimuth.
    right_ascension_only
        Leave out the fits, which need the exposure in declination.
    exact_weights
        Take --weight and the energy scales as exact in the fits.
    """
    from rayknit import sky
    from rayknit.output import new_directory
    from rayknit.report.sky_dipole import FILES, write_dipole

    if sites.angular_resolution or sites.energy_resolution:
        raise InputError("A dipole does not depend on the resolutions. Leave them out.")
    inputs: tuple[Any, ...] = *events, *sites.observatory
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        tables, observatories, own_columns = sites.lists(events, columns)
        result = sky.dipole(
            tables,
            observatories,
            min_energy,
            energy_bins=energy_bins or None,
            event_weight_column=_for_each(event_weight_column, len(events)),
            zenith_column=_for_each(zenith_column, len(events)),
            right_ascension_only=right_ascension_only,
            exact_weights=exact_weights,
            columns=own_columns,
        )
        write_dipole(result, directory, maps)
    print(result)
    print(f"Report: {out / 'report.html'}")


def _for_each(column: str | None, n_lists: int) -> Any:
    """Give each list its own part of a value such as ``Th,``. An empty part names no column."""
    parts = [part.strip() or None for part in (column or "").split(",")]
    return parts if len(parts) == n_lists > 1 else column

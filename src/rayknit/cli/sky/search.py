"""`rayknit sky search`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from rayknit.cli import options
from rayknit.errors import InputError


def search(
    events: options.EventLists,
    /,
    *,
    sites: options.Sites,
    out: options.OutDirectory,
    min_energy: options.Threshold = None,
    scan_energy: options.ScanEnergy = None,
    energy_step: options.EnergyStep = None,
    target: Annotated[
        list[str] | None, Parameter(metavar="TARGET", allow_leading_hyphen=True)
    ] = None,
    model: str = "default",
    radii: options.Several[float] = (),
    seed: options.Seed = 0,
    null: options.NullKind = None,
    dipole: options.GivenDipole = None,
    precision: float = 0.25,
    smallest_p: float = 1e-9,
    null_skies: int = 2000,
    further_trials: bool = True,
    charge_resolution: float | None = None,
    catalogue: Path | None = None,
    stored_null: Path | None = None,
    columns: options.ListColumns = None,
    maps: options.MapOptions = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test an event list, or several, for a source pattern.

    Parameters
    ----------
    target
        Look for sources only there: a name such as "Cen A", RA,DEC in degrees, l=L,b=B, or a
        catalogue's file. Several objects are stacked, and the option can be repeated.
    model
        The headline test: default, population, paper-gcn, paper-dgcnn, a model file,
        autocorrelation, top-hat or multiplet. Choose it before you look at the result.
    radii
        The angles that top-hat or autocorrelation scans as the headline, in degrees.
    precision
        Stop when the headline p-value's error is this share of it.
    smallest_p
        Follow its tail about this far; beyond it the p-value is an upper bound at 95%.
    null_skies
        Score at least this many independent null skies for it.
    further_trials
        Also run the classical tests, by counting null skies alone.
    charge_resolution
        The width in ln Z of the list's charge estimates, for a model that takes any.
    catalogue
        A table of objects; those in each source's region are listed, by probability.
    stored_null
        The null.safetensors of a search with the same model, exposure and energies.
    """
    from rayknit import sky
    from rayknit.output import new_directory
    from rayknit.report.sky_search import FILES, write_search

    inputs = *events, *sites.observatory, *(target or ()), model, catalogue, stored_null
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        tables, observatories, own_columns = sites.lists(events, columns)
        result = sky.search(
            tables,
            observatories,
            min_energy,
            _with_radii(model, radii),
            seed,
            scan_energy=options.scan_of(scan_energy, energy_step),
            target=target,
            null=options.null_of(null, dipole),
            precision=sky.Precision(precision, smallest_p, null_skies),
            further_trials=further_trials,
            columns=own_columns,
            charge_resolution=charge_resolution,
            catalogue=catalogue,
            stored_null=stored_null,
            device=device,
            scheduler=scheduler,
        )
        write_search(result, directory, maps)
    print(result)
    print(f"Report: {out / 'report.html'}")


def _with_radii(model: str, radii_deg: tuple[float, ...]) -> Any:
    from rayknit import sky

    scans = {test.name: test for test in (sky.TopHat, sky.Autocorrelation)}
    if radii_deg and model not in scans:
        raise InputError(f"--radii needs --model {' or '.join(scans)}; '{model}' has none.")
    return scans[model](radii_deg=tuple(sorted(set(radii_deg)))) if radii_deg else model

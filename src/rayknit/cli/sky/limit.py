"""`rayknit sky limit`."""

from pathlib import Path
from typing import Any

from rayknit.cli import options
from rayknit.core.settings import read_settings
from rayknit.errors import InputError


def limit(
    events: options.EventLists,
    /,
    *,
    sites: options.Sites,
    out: options.OutDirectory,
    min_energy: options.MinEnergy = 40.0,
    field: str = "jf12",
    seed: options.Seed = 0,
    matter: Path | None = None,
    smearing_scan: options.Several[float] = (),
    confidence: float | None = None,
    model: str = "population",
    construction: str | None = None,
    n_skies: int | None = None,
    settings: options.SettingsFile = None,
    columns: options.ListColumns = None,
    catalogue_columns: options.CatalogueFileColumns = None,
    maps: options.MapOptions = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find the limits on the density of sources, and its region with the smearing.

    Parameters
    ----------
    field
        The Galactic field: jf12; uf23-base, -neCL, -expX, -spur, -cre10, -synCG, -twistX or
        -nebCor; all for those nine; or paper for the laws D/R and T/R.
    matter
        A redshift survey of the whole sky, such as 2MRS, for the sources to follow.
    smearing_scan
        The extragalactic smearings of the region, in degrees at 10 EV; by default 0 5 15 30.
        With 0 alone the run is quickest.
    confidence
        That of each one-sided limit; by default 0.95, which makes the interval one of 90%.
    model
        The test, as for sky search. Choose it before you look at the result.
    construction
        cls by default; plain is the paper's.
    n_skies
        Skies at each density that decides a limit; by default 1000 to 10,000, by their size.
    """
    from rayknit import sky
    from rayknit.output import new_directory
    from rayknit.report.sky_limit import FILES, write_limit

    changes: dict[str, Any] = {"construction": construction, "n_skies": n_skies}
    changes |= {"smearing_scan_deg": smearing_scan or None, "confidence": confidence}
    chosen = read_settings(sky.LimitSettings(), settings, **changes)
    if (sites.angular_resolution and chosen.angular_resolution_deg is not None) or (
        sites.energy_resolution and chosen.energy_resolution is not None
    ):
        raise InputError(f"A resolution is given both as an option and in {settings}. Keep one.")
    inputs: tuple[Any, ...] = *events, *sites.observatory, model, settings, matter
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        tables, observatories, own_columns = sites.lists(events, columns)
        result = sky.limit(
            tables,
            observatories,
            min_energy,
            field,
            seed,
            model=model,
            settings=chosen,
            matter=matter,
            columns=own_columns,
            catalogue_columns=catalogue_columns,
            device=device,
            scheduler=scheduler,
        )
        write_limit(result, directory, maps)
    print(result)
    print(f"Report: {out / 'report.html'}")

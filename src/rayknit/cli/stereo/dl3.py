"""`rayknit stereo dl3`."""

from pathlib import Path

from rayknit.cli.options import OutDirectory, Overwrite, Scheduler, SettingsFile, Several
from rayknit.core.settings import read_settings
from rayknit.errors import InputError, require_extra


def dl3(
    runs: list[Path],
    /,
    *,
    irf: Path,
    out: OutDirectory,
    source: tuple[float, float] | None = None,
    radius: float | None = None,
    dead_time: float | None = None,
    site: tuple[float, float, float] | None = None,
    skip_runs: Several[int] = (),
    settings: SettingsFile = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a data store for gammapy from reconstructed runs, with a quick look at them.

    Parameters
    ----------
    runs
        Observations that 'stereo apply' wrote. A file may hold several runs.
    irf
        The directory that 'stereo irf' wrote. Its cuts and event types are applied.
    source
        RA and DEC in degrees (ICRS), for a theta-squared plot and a significance.
    radius
        The radius of the region around the source, in degrees. Default: 0.2.
    dead_time
        The dead share of the time, as 0.05 for 5%. Without it, each run's is measured from its
        trigger times.
    site
        LATITUDE and LONGITUDE (east) in degrees, and HEIGHT in metres. Without it, the files'.
    skip_runs
        Numbers of runs to leave out.
    """
    require_extra("cta")
    from rayknit.report.stereo_dl3 import write_dl3_with_report
    from rayknit.stereo.dl3.dl3_settings import Dl3Settings, Source

    options = {"dead_time": dead_time, "site": site, "skip_runs": skip_runs or None}
    chosen = read_settings(Dl3Settings(), settings, **options)
    if radius is not None and source is None:
        raise InputError("--radius would not act without --source.")
    place = source and Source(ra_deg=source[0], dec_deg=source[1])
    place = place and read_settings(place, None, radius_deg=radius)
    store, look = write_dl3_with_report(
        runs, irf, out, source=place, settings=chosen, scheduler=scheduler, overwrite=overwrite
    )
    print(*filter(None, [store, look.excess]), f"Report: {out / 'report.html'}", sep="\n")

"""`rayknit stereo irf`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rayknit.cli.options import OutDirectory, Overwrite, SeedOverFile, SettingsFile, Several
from rayknit.core.settings import read_settings
from rayknit.errors import require_extra


def irf(
    *,
    gammas: Several[Path],
    out: OutDirectory,
    protons: Several[Path] = (),
    electrons: Several[Path] = (),
    method: str | None = None,
    gamma_efficiency: float | None = None,
    direction_efficiency: float | None = None,
    event_types: int | None = None,
    point_like: Annotated[bool | None, Parameter(negative=())] = None,
    hours: float | None = None,
    offsets: Several[float] = (),
    settings: SettingsFile = None,
    seed: SeedOverFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose cuts, and write response functions and the sensitivity at each pointing.

    Parameters
    ----------
    gammas
        DL2 files of diffuse or point-like gammas, at any number of pointings.
    protons
        DL2 files of diffuse protons. They give optimised cuts, a background and a sensitivity.
    electrons
        DL2 files of diffuse electrons.
    method
        The reconstruction to use, if there are several: a name, or NAME=PREFIX,PREFIX,PREFIX.
    gamma_efficiency
        Keep this share of the gammas at every energy, instead of optimising the cuts. Without
        protons the default is 0.7.
    direction_efficiency
        The share of the remaining gammas within the direction cut. Unless the cuts are
        optimised, the default is 0.7.
    event_types
        Split the events into this many types by their predicted direction error. Default: 1.
    point_like
        Apply the direction cut and write RAD_MAX, instead of a full-enclosure response.
    hours
        The observing time that the cuts and the sensitivity are for. Default: 50.
    offsets
        Edges of the bins of distance from the pointing, in degrees. Default: half degrees up to
        3, as far as the simulated cones allow.
    """
    require_extra("cta")
    from rayknit.output import new_directory
    from rayknit.report.stereo_irf import FILES, write_irf_report
    from rayknit.stereo.irf.compute import compute_irfs
    from rayknit.stereo.irf.irf_settings import IrfSettings

    options = {
        "gamma_efficiency": gamma_efficiency,
        "direction_efficiency": direction_efficiency,
        "n_types": event_types,
        "point_like": point_like,
        "hours": hours,
        "offset_edges_deg": offsets or None,
        "seed": seed,
    }
    chosen = read_settings(IrfSettings(), settings, **options)
    inputs = [*gammas, *protons, *electrons, settings]
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as draft:
        result = compute_irfs(gammas, protons, electrons, method=method, settings=chosen)
        result.write(draft)
        write_irf_report(result, draft)
    print(f"{result}\nReport: {out / 'report.html'}")

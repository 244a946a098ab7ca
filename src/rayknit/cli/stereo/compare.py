"""`rayknit stereo compare`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rayknit.cli.options import OutDirectory, Overwrite, SettingsFile, Several
from rayknit.core.settings import read_settings


def compare(
    *,
    observed: Several[Path],
    simulated: Several[Path],
    out: OutDirectory,
    method: str | None = None,
    allow_mismatch: Annotated[bool, Parameter(negative=())] = False,
    settings: SettingsFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Say where observed and simulated events differ, and whether it matters.

    Parameters
    ----------
    observed
        ctapipe files with image parameters and, after 'stereo apply', with outputs.
    simulated
        The same, simulated: protons, and gamma rays if the runs hold many. They are weighted to
        the observed pointings and spectrum. Either set may be of the other kind.
    method
        The reconstruction to use, if there are several: a name, or NAME=PREFIX,PREFIX,PREFIX.
    allow_mismatch
        Go on although the sets are of other pointings, arrays, sites or models.
    """
    from rayknit import stereo
    from rayknit.output import new_directory
    from rayknit.report.stereo_agreement import FILES, write_agreement

    chosen = read_settings(stereo.AgreementSettings(), settings)
    inputs = [*observed, *simulated, settings]
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as draft:
        result = stereo.compare(
            observed, simulated, method=method, allow_mismatch=allow_mismatch, settings=chosen
        )
        write_agreement(result, draft)
    print(f"{result}\nReport: {out / 'report.html'}")

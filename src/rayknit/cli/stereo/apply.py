"""`rayknit stereo apply`."""

from pathlib import Path
from typing import Any

from rayknit.cli import options
from rayknit.cli.stereo import subarray
from rayknit.output import names_directory


def apply(
    files: list[Path],
    /,
    *,
    model: str,
    out: options.OutFile,
    telescopes: subarray.Telescopes = None,
    min_telescopes: subarray.MinTelescopes = None,
    efficiency: subarray.Efficiency = None,
    name: str = "Rayknit",
    chunk_size: int = 10_000,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    allow_mismatch: options.AllowMismatch = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Reconstruct events, and write a copy of each file with three DL2 tables added.

    Parameters
    ----------
    files
        ctapipe files with image parameters.
    model
        A model's file, or geant4-north, which is shipped for trying things out.
    out
        The file to write or, for several inputs or with a closing slash, the directory.
    name
        The tables are called NAMEDirection, NAMEEnergy and NAMEClassifier.
    chunk_size
        The number of events in memory at a time.
    """
    from rayknit import stereo

    given: dict[str, Any] = {
        "telescopes": telescopes,
        "min_telescopes": min_telescopes,
        "efficiency": efficiency,
        "name": name,
        "chunk_size": chunk_size,
        "device": device,
        "scheduler": scheduler,
        "allow_mismatch": allow_mismatch,
        "overwrite": overwrite,
    }
    if len(files) == 1 and not names_directory(out):
        print(stereo.apply(files[0], model, out, **given))
    else:
        print(*stereo.apply_many(files, model, out, **given), sep="\n")

"""`rayknit stereo train`."""

from pathlib import Path

from rayknit.cli import options
from rayknit.cli.stereo import subarray
from rayknit.errors import InputError


def train(
    *,
    gammas: options.Gammas,
    protons: options.Protons,
    out: options.OutFile,
    preset: options.StereoPreset = None,
    start_from: str | None = None,
    telescopes: subarray.Telescopes = None,
    min_telescopes: subarray.MinTelescopes = None,
    width: int | None = None,
    epochs: int | None = None,
    settings: options.SettingsFile = None,
    seed: options.SeedOverFile = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model for direction, energy and class. An interrupted run resumes when repeated.

    Parameters
    ----------
    out
        The safetensors file to write.
    start_from
        A model's file, or geant4-north, to adapt to these files. A few thousand events will do.
    width
        The number of features of a node.
    epochs
        The number of passes over the events.
    """
    from rayknit import stereo

    earlier = None if start_from is None else stereo.load_model(start_from, "cpu")
    chosen = stereo.settings_for(
        preset,
        settings,
        start_from=earlier.settings if earlier else None,
        telescopes=telescopes,
        min_telescopes=min_telescopes,
        width=width,
        epochs=epochs,
        seed=seed,
    )
    refuse_to_replace(settings, out)
    model = stereo.train(
        gammas,
        protons,
        out,
        settings=chosen,
        start_from=earlier,
        device=device,
        overwrite=overwrite,
    )
    print(model)


def refuse_to_replace(settings: Path | None, out: str) -> None:
    """Refuse an output that is the settings file."""
    if settings is not None and Path(out).exists() and settings.samefile(out):
        raise InputError(f"{out} is an input of this run. Choose another output.")

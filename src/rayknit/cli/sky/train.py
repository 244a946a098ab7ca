"""`rayknit sky train`."""

from pathlib import Path

from rayknit.cli import options
from rayknit.cli.sky.scenarios import recipe_changes


def train(
    *,
    out: options.OutFile,
    preset: options.SkyPreset = "default",
    observatory: options.TrainedObservatory = None,
    n_events: int | None = None,
    min_energy: float | None = None,
    charge_resolution: float | None = None,
    steps: int | None = None,
    settings: options.SettingsFile = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on simulated skies. An interrupted run resumes when it is repeated.

    Parameters
    ----------
    out
        The safetensors file to write.
    n_events
        Train for this number of events alone.
    min_energy
        Train for this threshold alone, in EeV.
    charge_resolution
        Train for an estimate of each event's charge, with this width in ln Z. The model then
        needs one. The shipped default takes estimates without this.
    steps
        The number of batches.
    """
    from rayknit import sky
    from rayknit.output import new_file

    case = {
        "observatory": observatory,
        "n_events": n_events,
        "min_energy_eev": min_energy,
        "charge_resolution": charge_resolution,
    }
    changes = recipe_changes(settings, case, steps)
    checkpoint = Path(f"{out}.checkpoint")
    inputs = [settings, observatory]
    with new_file(out, overwrite=overwrite, inputs=inputs) as draft:
        model = sky.train(preset, changes, seed=seed, device=device, checkpoint=checkpoint)
        model.name = Path(out).name
        model.save(draft)
    checkpoint.unlink(missing_ok=True)
    print(model)

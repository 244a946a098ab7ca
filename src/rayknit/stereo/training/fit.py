"""Trains a stereo model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayknit.core.parallel import piece_seed
from rayknit.errors import InputError
from rayknit.learn import History, choose_device, fit, seeded
from rayknit.output import PathLike, new_file, provenance
from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.prediction import COVERAGE
from rayknit.stereo.inference.calibration import calibrate, kinds, of_events
from rayknit.stereo.inference.model import Model, load_model
from rayknit.stereo.networks.base import Estimates, Network
from rayknit.stereo.networks.settings import ARCHITECTURE, Settings, settings_for
from rayknit.stereo.training.dataset import TrainingSet, training_set
from rayknit.stereo.training.files import CLASSES

_GAMMA_EFFICIENCY = 0.7
_VALIDATION_PAIRS = 32_768


def train(
    gammas: Sequence[PathLike],
    protons: Sequence[PathLike],
    out: PathLike,
    *,
    settings: Settings | str | None = None,
    start_from: Model | PathLike | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
) -> Model:
    """Train a model on simulated, diffuse gamma rays and protons, and write it to `out`.

    A run that is interrupted leaves ``<out>.checkpoint``, and the same call resumes from it.

    Parameters
    ----------
    gammas, protons
        ctapipe files with image parameters and truth, and for the preset ``pixels`` with images.
    settings
        A preset's name, or what `settings_for` returns. By default the preset ``default``, or the
        settings that adapt `start_from`.
    start_from
        A model, or its file or shipped name, that is adapted to these files. The result holds for
        their site, pointings and telescope types alone, and knows the showers of both trainings.
    """
    earlier = start_from
    if not (earlier is None or isinstance(earlier, Model)):
        earlier = load_model(earlier, "cpu")
    if not isinstance(settings, Settings):
        settings = settings_for(settings, start_from=earlier.settings if earlier else None)
    for name in ARCHITECTURE:
        ours, own = (
            getattr(settings, name),
            getattr(earlier.settings if earlier else settings, name),
        )
        if ours != own:
            raise InputError(f"The model to start from has {name} = {own}, which cannot be {ours}.")
    target = choose_device(device)
    checkpoint = Path(f"{out}.checkpoint")
    inputs = [*gammas, *protons, earlier.path if earlier else None]
    with new_file(out, overwrite=overwrite, inputs=inputs) as draft:
        record = describe_run(gammas, protons, settings)
        identity = [settings, [file["sha256"] for file in record["inputs"]]]
        if earlier:
            described = {key: getattr(earlier, key) for key in ("name", "sha256", "provenance")}
            record["started_from"] = described
            identity.append(described)
        with training_set(gammas, protons, settings, draft.parent, earlier) as data:
            network, history = fit_network(
                data, settings, target, earlier=earlier, checkpoint=checkpoint, identity=identity
            )
        estimates = network.estimate(data.validation)
        if not all(x.isfinite().all() for name, x in estimates.items() if name != "side_logit"):
            raise InputError("Training diverged. Lower the learning rate.")
        record |= {"history": history, "validation": validation_figures(estimates, data.validation)}
        calibrations = calibrate(estimates, data.validation)
        trained = data.training_range, calibrations, data.showers, data.image_moments
        Model(network, settings, *trained, record).save(draft)
    checkpoint.unlink(missing_ok=True)
    return load_model(Path(out), target)


def describe_run(
    gammas: Sequence[PathLike], protons: Sequence[PathLike], settings: Settings
) -> dict[str, Any]:
    """Return the provenance of a training, and refuse a file that is missing or given twice."""
    paths = [*gammas, *protons]
    for path in paths:
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}.")
    record = provenance(settings=settings, seed=settings.seed, inputs=paths)
    seen: dict[tuple[str, bool], int] = {}
    for index, file in enumerate(record["inputs"]):
        if (first := seen.setdefault((file["sha256"], index < len(gammas)), index)) < index:
            raise InputError(f"{paths[first]} and {paths[index]} are the same data. Give it once.")
    return record


def fit_network(
    data: TrainingSet,
    settings: Settings,
    device: torch.device,
    *,
    earlier: Model | None = None,
    validate: Callable[[Network], float] | None = None,
    **options: Any,
) -> tuple[Network, History]:
    """Train a new network, or a copy of an `earlier` one. `options` go to `rayknit.learn.fit`.

    `validate` gives the figure that judges an epoch: by default, the loss.
    """
    with seeded(piece_seed(settings.seed)):
        network = settings.new_network(earlier.network if earlier else None)
    (network.adapt_further if earlier else network.adapt)(data.feature_mean, data.feature_std)
    network.to(device)
    batches = data.batches(settings.batch_size, device)

    def training_loss(step: int) -> Tensor:
        graphs = batches.at(step).thinned_at_random(settings.image_dropout)
        return network.loss(graphs.with_lone_images(data.lone_share) if data.lone_share else graphs)

    def validation_loss(network: Network) -> float:
        tiles = data.validation.tiles(_VALIDATION_PAIRS)
        total = sum(len(tile) * network.loss(tile.to(device)).item() for tile in tiles)
        return total / len(data.validation)

    history = fit(
        network,
        training_loss,
        settings.optimisation(batches.steps_per_epoch),
        seed=settings.seed,
        validate=lambda: (validate or validation_loss)(network),
        **options,
    )
    return network, history


def validation_figures(estimates: Estimates, graphs: Graphs) -> dict[str, float]:
    """Return the 68% errors of the gamma rays, and the protons that pass with 70% of them.

    They are those of the events with two good images, if both particles have some.
    """
    rows = kinds(graphs)["stereo"]
    rows = rows | (len(graphs.labels.is_gamma[rows].unique()) < len(CLASSES))
    found, truth = of_events(estimates, rows), of_events(graphs.labels._asdict(), rows)
    logit, is_gamma = found["logit"], truth["is_gamma"] == 1
    angle = np.linalg.norm(found["source"] - truth["source"], axis=1)
    energy = abs(np.expm1(found["log_energy"] - truth["log_energy"]))
    cut = np.quantile(logit[is_gamma], 1 - _GAMMA_EFFICIENCY)
    return {
        "angle_deg": float(np.quantile(angle[is_gamma], COVERAGE)),
        "energy_error": float(np.quantile(energy[is_gamma], COVERAGE)),
        "proton_share": float(np.mean(logit[~is_gamma] >= cut)),
        "n_gammas": int(is_gamma.sum()),
        "n_protons": int((~is_gamma).sum()),
    }

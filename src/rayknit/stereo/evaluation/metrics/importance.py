"""Which image parameters a model relies on, found by shuffling one at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from astropy.table import QTable, vstack

from rayknit.core.progress import task
from rayknit.stereo.evaluation.evaluation_settings import EvaluationSettings
from rayknit.stereo.evaluation.metrics.bootstrap import ShowerBootstrap, standard_error
from rayknit.stereo.evaluation.metrics.definitions import measure
from rayknit.stereo.evaluation.samples.sample import estimates
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.events.batch import PARAMETERS, Events
from rayknit.stereo.events.domain import type_rows, types_in
from rayknit.stereo.events.selection import good_images, stereo_events
from rayknit.stereo.inference.model import Model
from rayknit.stereo.io.reader import IMAGES

TASKS = ("angle", "energy", "auc")


def first_events(
    files: Sequence[SimulatedFile], n: int, model: Model
) -> tuple[list[Events], QTable] | None:
    """Return `n` events that the model takes, from each particle's first file, and their truth."""
    batches, truths, subarray = [], [], model.subarray
    firsts = {file.particle: file for file in files[::-1]}
    for _, file in sorted(firsts.items()):
        if not file.children(IMAGES):
            return None
        wanted, start = -(-n // len(firsts)), 0
        for events in file.chunks(cleaning=model.cleaning):
            good = good_images(events) & subarray.takes_part(events.array)[events.telescope]
            rows = np.flatnonzero(stereo_events(events, good, subarray.least(events.array)))[
                :wanted
            ]
            batches.append(events.select(rows, good))
            truths.append(file.truth_table[start + rows])
            start += len(events)
            if not (wanted := wanted - len(rows)):
                break
    return (batches, truth) if (truth := vstack(truths))["is_gamma"].any() else None


def feature_importance(
    model: Model, batches: Sequence[Events], truth: QTable, settings: EvaluationSettings
) -> QTable:
    """Rank the model's features by how much worse it gets when one is shuffled.

    A feature is shuffled among the images of one telescope type, gammas and protons together.
    `batches` hold only images that pass the cuts, so that shuffling changes no event's images.

    Returns
    -------
    QTable
        By ``feature``, the factor by which the ``angle``, the ``energy`` resolution and one
        minus the ``auc`` grow, each with an ``_error``. The geometric mean of the three is the
        ``importance``, by which the rows are sorted.
    """
    bootstrap = ShowerBootstrap(truth["shower"], settings.n_resamples, settings.seed)
    gammas, generator = np.flatnonzero(truth["is_gamma"]), np.random.default_rng(settings.seed)
    parameters = np.concatenate([batch.parameters for batch in batches])
    starts = np.cumsum([len(batch.event) for batch in batches])[:-1]
    types = types_in(batch.array for batch in batches)
    kind = np.concatenate([type_rows(types, batch.array)[batch.telescope] for batch in batches])

    def losses(values: np.ndarray) -> np.ndarray:
        parts = zip(batches, np.split(values, starts), strict=True)
        found = vstack([estimates(model.predict(replace(b, parameters=p))) for b, p in parts])
        angle, energy, auc = (measure(name, truth, found, bootstrap)(gammas) for name in TASKS)
        return np.array([angle, energy, 1 - auc])

    intact, rows = losses(parameters), []
    features = [name for name in model.features if name in PARAMETERS]
    with task("Ranking features", total=len(features)) as advance:
        for feature in features:
            shuffled = parameters.copy()
            column = shuffled[:, PARAMETERS.index(feature)]
            for value in np.unique(kind):
                column[kind == value] = generator.permutation(column[kind == value])
            with np.errstate(invalid="ignore", divide="ignore"):
                factors = losses(shuffled) / intact
            row: dict[str, object] = {"feature": feature}
            for name, factor in zip(TASKS, factors, strict=True):
                row |= {name: factor[0], f"{name}_error": standard_error(factor)}
            measured = factors[np.isfinite(factors[:, 0]), 0]
            rows.append({**row, "importance": measured.prod() ** (1 / max(len(measured), 1))})
            advance(1)
    table = QTable(rows)
    return table[np.argsort(-table["importance"], kind="stable")]

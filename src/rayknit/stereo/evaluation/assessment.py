"""Reconstructions compared on identical simulated events."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import QTable, vstack

from rayknit.core.progress import task
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import PathLike, provenance, write_json
from rayknit.stereo.evaluation.evaluation_settings import BaselineSettings, EvaluationSettings
from rayknit.stereo.evaluation.metrics.bootstrap import standard_error
from rayknit.stereo.evaluation.metrics.comparison import (
    AtPointing,
    Comparison,
    compare,
    compare_by_pointing,
)
from rayknit.stereo.evaluation.metrics.definitions import METRICS
from rayknit.stereo.evaluation.metrics.importance import feature_importance, first_events
from rayknit.stereo.evaluation.samples import stored
from rayknit.stereo.evaluation.samples.sample import HILLAS, STANDARD, Sample, estimates
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile, listed, open_simulated
from rayknit.stereo.events.selection import MIN_IMAGES
from rayknit.stereo.inference.model import Model, load_model
from rayknit.stereo.io.origin import common_origin
from rayknit.stereo.io.reader import DL2

if TYPE_CHECKING:
    # They need the cta extra, which the demo does without.
    from rayknit.stereo.evaluation.baselines.chain import Baselines

log = logging.getLogger(__name__)

#: The metrics that sum a method up, each with its short name.
HEADLINE = {"angle": "angle", "energy": "energy", "protons": "protons left", "auc": "AUC"}


@dataclass(frozen=True, repr=False)
class Evaluation(Summarised):
    """The outcome of `evaluate`.

    Attributes
    ----------
    sample
        The events, which are those `rule` describes, and each method's estimates.
    comparison
        Every metric against energy, with its bootstrap replicates.
    importance
        The ranked features of the model `ranked`; None without a model or image parameters.
    tuning
        The settings that tuning chose for the baselines.
    pointings
        The figures at each pointing; empty if the gammas have only one.
    """

    sample: Sample
    rule: str
    comparison: Comparison
    importance: QTable | None
    ranked: str | None
    tuning: dict[str, Any]
    settings: EvaluationSettings
    provenance: dict[str, Any]
    pointings: list[AtPointing] = field(default_factory=list)

    def overall(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the replicates over all events, by method and metric."""
        return self.comparison.overall()

    def write(self, directory: PathLike) -> None:
        """Write the tables and ``result.json`` into an existing directory."""
        directory = Path(directory)
        for name, table in ("metrics", self.comparison.table()), ("importance", self.importance):
            if table is not None:
                QTable(table, meta=self.provenance).write(directory / f"{name}.ecsv")
        pointings = [
            dict(zip(at._fields[:-1], at, strict=False), methods=_figures(at.comparison))
            for at in self.pointings
        ]
        n_gammas = int(self.sample.truth["is_gamma"].sum())
        content = {
            "n_gammas": n_gammas,
            "n_protons": len(self.sample) - n_gammas,
            "events": self.rule,
            "selected_by": self.comparison.selected_by,
            "methods": _figures(self.comparison),
            "pointings": pointings,
            "baseline_tuning": self.tuning,
            "provenance": self.provenance,
        }
        write_json(directory / "result.json", content)

    def summary(self) -> tuple[str, dict[str, str]]:
        n_gammas = self.sample.truth["is_gamma"].sum()
        lines = {name: _headline(found) for name, found in self.overall().items()}
        first = next(iter(lines))
        for at in self.pointings:
            lines[f"{first} at {at}"] = _headline(at.comparison.overall()[first])
        if mismatches := self.provenance["mismatches"]:
            lines["went on despite"] = " ".join(mismatches)
        return f"{n_gammas:,} gammas and {len(self.sample) - n_gammas:,} protons {self.rule}", lines


def _figures(comparison: Comparison) -> dict[str, Any]:
    return {
        name: {key: {"value": r[0], "error": standard_error(r)} for key, r in metrics.items()}
        for name, metrics in comparison.overall().items()
    }


def _headline(found: Mapping[str, np.ndarray]) -> str:
    return ", ".join(
        f"{w} {METRICS[k].text_of(found[k])}" for k, w in HEADLINE.items() if k in found
    )


def evaluate(
    gammas: Sequence[PathLike],
    protons: Sequence[PathLike] = (),
    *,
    models: Sequence[Model | PathLike] = (),
    methods: Sequence[str] = (),
    baselines: "Baselines | None" = None,
    select_by: str | None = None,
    one_image: bool = False,
    settings: EvaluationSettings | None = None,
    device: str = "auto",
    allow_mismatch: bool = False,
) -> Evaluation:
    """Compare the reconstructions in simulated files, and any models and baselines, on them.

    Files with showers that a model or the baselines were trained on are refused.

    Parameters
    ----------
    models
        Applied here, in memory. The features of the first are ranked.
    methods
        Groups of DL2 tables, each as ``NAME=PREFIX,PREFIX,...``. Other tables are compared too.
    select_by
        The method whose gammaness selects the same gamma-like events for all. By default the
        first that has one.
    one_image
        Compare on the events with one good image, as for a single telescope, and not on those
        that HillasReconstructor could place.
    device, allow_mismatch
        As in `load_model`, for the models that are given by name or file.
    """
    settings = settings or EvaluationSettings()
    gammas, protons, models, methods = map(listed, (gammas, protons, models, methods))
    if not gammas:
        raise InputError("An evaluation needs at least one file of gammas.")
    if settings.baselines not in (BaselineSettings(), baselines and baselines.settings):
        raise InputError(
            "The settings under 'baselines' would not act: they are for the baselines that "
            "--train-gammas and --train-protons add."
        )
    by_name = not all(isinstance(model, Model) for model in models)
    if allow_mismatch and not by_name:
        raise InputError("--allow-mismatch acts only on a model that --model names.")
    loaded = [
        m if isinstance(m, Model) else load_model(m, device, allow_mismatch=allow_mismatch)
        for m in models
    ]
    with open_simulated(gamma=gammas, proton=protons) as files:
        tables, applied = stored.stored_methods(files, methods), stored.applied_model(files)
        one_image = one_image or all(len(file.array) == 1 for file in files)
        if baselines and baselines.one_image != one_image:
            raise InputError("The baselines and the evaluation must both be for one image, or not.")
        if one_image:
            tables.pop(HILLAS, None)
            loaded = [model.using(min_telescopes=1) for model in loaded]
        named = _name_models(loaded, tables, applied)
        if not (known := [*named, *tables, *([STANDARD] if baselines else [])]):
            raise InputError("The files share no DL2 reconstruction. Name a model with --model.")
        if select_by not in (None, *known):
            raise InputError(
                f"There is no method '{select_by}' to select by. There are: {', '.join(known)}."
            )
        for file in files:
            file.refuse_own_training(loaded)
            for name, model in named.items():
                file.refuse_showers(model.training_showers, f"the model {name}")
            if baselines:
                baselines.check(file)
        mismatches = stored.stored_mismatches(files)
        found = _estimates(files, named, tables, baselines, mismatches)
        chosen, rule = _common_events(files, found, _of_subarrays(files, named, tables), one_image)
        sample = Sample(vstack([file.truth_table for file in files]), found).select(chosen)
        pointing_deg = np.concatenate([file.event_pointings() for file in files])[chosen]
        n_showers = len(np.unique(sample.truth["shower"][sample.truth["is_gamma"]]))
        if n_showers < settings.min_showers:
            raise InputError(
                f"The gamma events {rule} come from {n_showers} showers; a figure needs "
                f"{settings.min_showers}."
            )
        if select_by not in (None, *sample.giving("gh_score")):
            raise InputError(f"The method '{select_by}' gives no gammaness to select by.")
        ranked, importance = _rank_features(files, loaded, settings, device)
    if device != "auto" and not by_name and (loaded or not importance):
        log.warning("The device %s is not used, since no model is loaded here.", device)
    used = replace(settings, baselines=baselines.settings) if baselines else settings
    inputs = [*gammas, *protons, *(baselines.paths if baselines else ())]
    record = provenance(settings=used, seed=settings.seed, inputs=inputs)
    record["models"] = [applied] if applied else []
    record["models"] += [{"name": name, "sha256": model.sha256} for name, model in named.items()]
    record["mismatches"] = mismatches
    figures = compare(sample, settings, select_by), importance, ranked
    tuning = baselines.tuning() if baselines else {}
    pointings = compare_by_pointing(sample, pointing_deg, settings)
    return Evaluation(sample, rule, *figures, tuning, settings, record, pointings)


def _rank_features(
    files: Sequence[SimulatedFile], models: list[Model], settings: EvaluationSettings, device: str
) -> tuple[str, QTable] | tuple[None, None]:
    """Return the name and the ranked features of the first model, or else of the applied one."""
    if settings.importance_events:
        model = models[0] if models else stored.find_model(files[0], device=device)
        if model and (batches := first_events(files, settings.importance_events, model)):
            # Shuffled images are unlike any real ones, on purpose.
            lenient = replace(model, allow_mismatch=True)
            return _name_of(model), feature_importance(lenient, *batches, settings)
        log.info("Features are not ranked: that needs --model, and image parameters.")
    return None, None


def _name_models(
    models: Sequence[Model], taken: Mapping[str, object], applied: dict[str, str] | None
) -> dict[str, Model]:
    """Give each model a name of its own. One whose results the files hold is not run again."""
    named: dict[str, Model] = {}
    seen = {applied["sha256"] if applied else None}
    for model in models:
        if model.sha256 is None or model.sha256 not in seen:
            seen.add(model.sha256)
            name = _name_of(model)
            named[f"{name} ({len(named) + 1})" if name in (*named, *taken) else name] = model
    return named


def _name_of(model: Model) -> str:
    return model.path.stem if model.path else model.settings.preset


def _estimates(
    files: Sequence[SimulatedFile],
    models: Mapping[str, Model],
    tables: Mapping[str, Sequence[str]],
    baselines: "Baselines | None",
    mismatches: list[str],
) -> dict[str, QTable]:
    """Return what each method makes of all events, and add to the `mismatches` of the models."""
    methods = {}
    for name, model in models.items():
        # The guards judge whole files, so the model need not judge each chunk again.
        lenient, parts = replace(model, allow_mismatch=True), []
        for file in files:
            guard = model.guard(file.path.name)
            with task(f"Applying {name}", total=len(file)) as advance:
                for events in file.chunks(cleaning=model.cleaning):
                    guard.add(events)
                    parts.append(estimates(lenient.predict(events)))
                    advance(len(events))
            mismatches += [f"{file.path.name}: {text}" for text in guard.mismatches.values()]
        methods[name] = vstack(parts)
    for name, prefixes in tables.items():
        if not (baselines and name == HILLAS):
            methods[name] = vstack([stored.read_estimates(f, prefixes) for f in files], "inner")
    for name, table in (baselines.apply(files) if baselines else {}).items():
        methods[f"{name} (baseline)" if name in methods else name] = table
    for name, table in methods.items():
        table.remove_columns([key for key in table.colnames if np.isnan(table[key]).all()])
        if not table.colnames:
            raise InputError(f"No event has a valid result of {name}.")
    return methods


def _of_subarrays(
    files: Sequence[SimulatedFile], models: Mapping[str, Model], tables: Mapping[str, Sequence[str]]
) -> list[str]:
    """Name the methods that leave events out on purpose, for their telescopes or multiplicity."""
    chosen = {name: model.subarray for name, model in models.items()}
    for name, prefixes in tables.items():
        if origin := common_origin(files, prefixes, efficiency=False):
            chosen[name] = origin.subarray
    return [
        name
        for name, subarray in chosen.items()
        if (subarray.min_telescopes or 0) > MIN_IMAGES
        or not all(subarray.takes_part(file.array).all() for file in files)
    ]


def _common_events(
    files: Sequence[SimulatedFile],
    methods: dict[str, QTable],
    of_subarrays: Sequence[str],
    one_image: bool,
) -> tuple[np.ndarray, str]:
    """Mark the events on which the methods are compared, and say how they were chosen."""
    if one_image:
        single = np.concatenate([file.has_one_image for file in files])
        columns, rule = [np.where(single, 0, np.nan)], "with one good image"
        for name, table in methods.items():
            if single.any() and np.isnan(table.columns[0][single]).all():
                raise InputError(
                    f"{name} has no result for any event {rule}. Apply it with --min-telescopes 1."
                )
    elif all(f"{DL2}/geometry/{HILLAS}" in file for file in files):
        columns = [np.concatenate([stored.read_estimates(f, [HILLAS])["reco_alt"] for f in files])]
        rule = f"with a valid {HILLAS} result"
    else:
        columns = [column for table in methods.values() for column in table.itercols()]
        rule = "that any method reconstructs"
    chosen = np.any([np.isfinite(column) for column in columns], axis=0)
    for name in of_subarrays:
        chosen &= np.isfinite(methods[name].columns[0])
    if of_subarrays:
        rule += f", and seen by the subarray of {' and '.join(of_subarrays)}"
    return chosen, rule

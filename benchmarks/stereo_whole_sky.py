"""Stereo models at several pointings and on other nights, as Markdown tables.

--gammas and --protons are test files of any pointings. With training files, the standard analysis
is trained on them, which takes most of the time. --nights are gamma rays of one seed and pointing:
first on a nominal night, then on others. A name such as `dim.h5:0.8` is corrected for that
efficiency. --night-protons are protons of the same nights.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from stereo_accuracy import table, text
from stereo_tolerances import harm, read

from rayknit import stereo
from rayknit.cli.terminal import terminal
from rayknit.core.settings import read_settings
from rayknit.output import new_directory
from rayknit.report.stereo_evaluation.evaluation_page import write_evaluation_report
from rayknit.stereo.evaluation.metrics.bootstrap import ShowerBootstrap
from rayknit.stereo.evaluation.metrics.comparison import AtPointing, Key
from rayknit.stereo.evaluation.metrics.definitions import GAMMA_EFFICIENCY, METRICS

SETTINGS = stereo.EvaluationSettings(
    n_resamples=1000, importance_events=0, baselines=stereo.BaselineSettings(standard_only=True)
)
SHARES = "angle", "energy", "protons"


def print_pointings(result: stereo.Evaluation) -> None:
    n_gammas = int(result.sample.truth["is_gamma"].sum())
    whole = AtPointing(0, 0, n_gammas, len(result.sample) - n_gammas, result.comparison)
    rows, shares = [], []
    for label, at in [*((str(at), at) for at in result.pointings), ("all", whole)]:
        overall = at.comparison.overall()
        for name, found in overall.items():
            cells = [METRICS[m].text_of(found[m]) if m in found else "–" for m in METRICS]
            rows.append([f"{label} ({at.n_gammas:,}; {at.n_protons:,})", name, *cells])
        for name, rival in combinations((x for x in overall if "protons" in overall[x]), 2):
            ratios = [at.comparison.ratio(Key(name, m), rival)[-1] for m in SHARES]
            shares.append([label, name, rival, *(text(ratio, 3) for ratio in ratios)])
    labels = [metric.label for metric in METRICS.values()]
    table(f"Events {result.rule}", ["Pointing (gammas; protons)", "Method", *labels], rows)
    table("Shares", ["Pointing", "Of", "Over", *SHARES], shares)


def print_nights(model: stereo.Model, nights: Sequence[str]) -> None:
    """Count the gamma rays above the cut that keeps 70% on the first night, by their showers."""
    rows, nominal, cut = [], np.empty(0, np.uint64), None
    for night in nights:
        path, _, efficiency = night.partition(":")
        events, corrected = (
            read(Path(path), model.cleaning),
            model.using(efficiency=efficiency or None),
        )
        score = replace(corrected, allow_mismatch=True).predict(events).gammaness
        cut = cut or np.nanquantile(score, 1 - GAMMA_EFFICIENCY)
        # Runs of one seed have the same energy and throws for each shower's number.
        passing = (events.event_id // 100)[score > cut]
        nominal = nominal if len(nominal) else passing
        both = np.r_[nominal, passing]
        bootstrap = ShowerBootstrap(both, SETTINGS.n_resamples, seed=0)
        share = bootstrap.mean(np.arange(len(both)) >= len(nominal), np.arange(len(both)))
        bias, energy, direction, _, guard = harm(corrected, events)
        name = "/".join(Path(night).parts[-2:])
        rows.append([name, text(100 * share / (1 - share), 1), bias, energy, direction, guard])
    figures = "Energy bias (%)", "Energies covered", "Directions covered", "Guard"
    table(f"{model.name}, gammaness above {cut:.3f}", ["File", "Gamma rays (%)", *figures], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("gammas", "protons", "train-gammas", "train-protons", "nights", "night-protons"):
        parser.add_argument(f"--{name}", nargs="+", default=[])
    parser.add_argument("--model", nargs="+", default=["geant4-north"])
    parser.add_argument("--one-image", action="store_true", help="as for stereo evaluate")
    parser.add_argument("--settings", type=Path, help="a TOML file, as for stereo evaluate")
    parser.add_argument("--report", type=Path, help="a folder for the report of stereo evaluate")
    given = parser.parse_args(argv)
    settings = read_settings(SETTINGS, given.settings)
    models = [stereo.load_model(name, "cpu") for name in given.model]
    untrained = replace(settings, baselines=stereo.BaselineSettings())
    if given.gammas:
        training, baselines = (given.train_gammas, given.train_protons), None
        if any(training):
            baselines = stereo.Baselines(*training, settings.baselines, one_image=given.one_image)
        result = stereo.evaluate(
            given.gammas,
            given.protons,
            models=models,
            baselines=baselines,
            one_image=given.one_image,
            settings=settings if baselines else untrained,
        )
        print_pointings(result)
        if given.report:
            with new_directory(given.report, overwrite=True) as draft:
                write_evaluation_report(result, draft)
    for model in models if given.nights else ():
        print_nights(model, given.nights)
    for gammas, protons in zip(given.nights, given.night_protons, strict=False):
        print(f"\n## {gammas}")
        print_pointings(stereo.evaluate([gammas], [protons], models=models, settings=untrained))


if __name__ == "__main__":
    with terminal():
        main()

"""A stereo model at several pointings and on other nights, as Markdown tables.

--gammas and --protons are test files of any pointings. With training files, the standard analysis
is trained on them, which takes most of the time. --nights are gamma rays of one seed and pointing:
first on a nominal night, then on others. A name such as `dim.h5:0.8` is corrected for that
efficiency.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from stereo_accuracy import table, text
from stereo_tolerances import harm, read

from rayknit import stereo
from rayknit.cli.terminal import terminal
from rayknit.core.settings import read_settings
from rayknit.stereo.evaluation.metrics.bootstrap import ShowerBootstrap
from rayknit.stereo.evaluation.metrics.comparison import Key
from rayknit.stereo.evaluation.metrics.definitions import GAMMA_EFFICIENCY, METRICS
from rayknit.stereo.evaluation.samples.sample import STANDARD

SETTINGS = stereo.EvaluationSettings(
    n_resamples=1000, importance_events=0, baselines=stereo.BaselineSettings(standard_only=True)
)
SHARES = "angle", "energy", "protons"


def print_pointings(result: stereo.Evaluation) -> None:
    rows, shares = [], []
    for at in result.pointings:
        overall = at.comparison.overall()
        for name, found in overall.items():
            cells = [METRICS[m].text_of(found[m]) if m in found else "–" for m in METRICS]
            rows.append([f"{at} ({at.n_gammas:,}; {at.n_protons:,})", name, *cells])
        ratios = [at.comparison.ratio(Key(next(iter(overall)), m), STANDARD)[-1] for m in SHARES]
        shares.append([str(at), *(text(ratio, 3) for ratio in ratios)])
    labels = [metric.label for metric in METRICS.values()]
    table("By pointing", ["Pointing (gammas; protons)", "Method", *labels], rows)
    if STANDARD in result.sample.methods:
        table("Over the standard analysis", ["Pointing", *SHARES], shares)


def print_nights(model: stereo.Model, nights: Sequence[str]) -> None:
    """Count the gamma rays above the cut that keeps 70% on the first night, by their showers."""
    rows, nominal, cut = [], np.empty(0, np.uint64), None
    for night in nights:
        path, _, efficiency = night.partition(":")
        events, corrected = read(Path(path)), model.using(efficiency=efficiency or None)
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
    table(f"Other nights, gammaness above {cut:.3f}", ["File", "Gamma rays (%)", *figures], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("gammas", "protons", "train-gammas", "train-protons", "nights"):
        parser.add_argument(f"--{name}", nargs="+", default=[])
    parser.add_argument("--model", default="geant4-north")
    parser.add_argument("--settings", type=Path, help="a TOML file, as for stereo evaluate")
    given = parser.parse_args(argv)
    settings, model = read_settings(SETTINGS, given.settings), stereo.load_model(given.model, "cpu")
    if given.gammas:
        training, baselines = (given.train_gammas, given.train_protons), None
        if any(training):
            baselines = stereo.Baselines(*training, settings.baselines)
        else:
            settings = replace(settings, baselines=stereo.BaselineSettings())
        print_pointings(
            stereo.evaluate(
                given.gammas, given.protons, models=[model], baselines=baselines, settings=settings
            )
        )
    if given.nights:
        print_nights(model, given.nights)


if __name__ == "__main__":
    with terminal():
        main()

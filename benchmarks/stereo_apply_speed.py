"""The speed from a DL1 file to a DL2 file with three tasks, beside ctapipe-apply-models.

    python benchmarks/stereo_apply_speed.py gamma_test.h5 \
        --gammas gamma_train_1.h5 gamma_train_3.h5 --protons proton_train_1.h5

The peer has the three models of ctapipe's stock configurations, which are trained once and kept
in rayknit's cache. The two sides take turns on one thread in this process, so start-up is not
counted. Times are medians of the CPU time.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from astropy.utils import iers
from ctapipe.core import run_tool
from ctapipe.tools.apply_models import ApplyModels
from ctapipe.tools.train_disp_reconstructor import TrainDispReconstructor
from ctapipe.tools.train_energy_regressor import TrainEnergyRegressor
from ctapipe.tools.train_particle_classifier import TrainParticleClassifier

from rayknit import stereo
from rayknit.output import cache_directory, digest, new_directory, sha256

MODELS = ("energy.pkl", "classifier.pkl", "disp.pkl")


def _tool(tool: type, scratch: Path, *arguments: object) -> None:
    common = ["--overwrite", "--n-jobs=1", "--log-level=ERROR"]
    run_tool(tool(), [*map(str, arguments), *common], cwd=scratch, raises=True)


def _apply_stock(source: Path, out: Path, models: list[Path]) -> None:
    paths = f"--input={source.resolve()}", f"--output={out}"
    chosen = [f"--reconstructor={model}" for model in models]
    # The peer need not copy pixels that it does not read.
    options = "--ApplyModels.progress_bar=False", "--no-dl1-images", "--no-true-images"
    _tool(ApplyModels, out.parent, *paths, *options, *chosen)


def stock_models(gammas: list[Path], protons: Path, scratch: Path) -> list[Path]:
    """Return ctapipe's stock models, trained in the order that its manual gives."""
    inputs = digest([sha256(path) for path in (*gammas, protons)])
    directory = cache_directory().resolve() / f"benchmarks/stock-models-{inputs}"
    if not directory.exists():
        with new_directory(directory) as draft:
            energy, classifier, disp = (draft / name for name in MODELS)

            def train(tool: type, config: str, out: Path, *inputs: str) -> None:
                path = files("ctapipe") / f"resources/train_{config}.yaml"
                once = f"--{tool.__name__}.CrossValidator.n_cross_validations=0"
                _tool(tool, scratch, f"--config={path}", f"--output={out}", once, *inputs)

            signal, background = scratch / "gammas.h5", scratch / "protons.h5"
            train(
                TrainEnergyRegressor, "energy_regressor", energy, f"--input={gammas[0].resolve()}"
            )
            _apply_stock(gammas[1], signal, [energy])
            _apply_stock(protons, background, [energy])
            classes = f"--signal={signal}", f"--background={background}"
            train(TrainParticleClassifier, "particle_classifier", classifier, *classes)
            train(TrainDispReconstructor, "disp_reconstructor", disp, f"--input={signal}")
    return [directory / name for name in MODELS]


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+", help="DL1 files to reconstruct")
    parser.add_argument("--model", default="geant4-north")
    parser.add_argument("--gammas", type=Path, nargs=2, help="to train the peer's energy, and rest")
    parser.add_argument("--protons", type=Path, help="without these three files, no peer runs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    if (options.gammas is None) != (options.protons is None):
        parser.error("the peer needs both --gammas and --protons")
    model = stereo.load_model(options.model, "cpu")
    with (
        tempfile.TemporaryDirectory() as scratch,
        iers.conf.set_temp("auto_download", False),
        warnings.catch_warnings(action="ignore"),
    ):
        out = Path(scratch, "out.h5")
        sides = [partial(stereo.apply, model=model, out=out, overwrite=True)]
        if options.gammas:
            stock = stock_models(options.gammas, options.protons, Path(scratch))
            sides.append(partial(_apply_stock, out=out, models=stock))
        for path in options.files:
            n_events = stereo.apply(path, model, out, overwrite=True).n_events
            rounds = range(options.repeats)
            times = np.array(
                [[_cpu_seconds(partial(side, path)) for side in sides] for _ in rounds]
            )
            ours, *peer = np.median(times, axis=0) / n_events * 1e6
            line = f"{path.name}, {n_events:,} events: {ours:.1f} µs per event"
            if peer:
                low, middle, high = np.quantile(times[:, 1] / times[:, 0], [0, 0.5, 1])
                line += f"; ctapipe {peer[0]:.0f} µs; {middle:.1f}x ({low:.1f} to {high:.1f})"
            print(line, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()

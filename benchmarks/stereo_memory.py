"""Peak memory of applying a model to a 20 times larger file, and of training on many events.

    python benchmarks/stereo_memory.py gamma_test.h5 \
        --gammas gamma_train_*.h5 --protons proton_train_*.h5

Each case runs in a process of its own. The training case reads its files over and over, takes
every 200th step of an epoch and validates once. The defaults make ten million events of the
Geant4 train files, which need 8 GB of temporary disk.
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import torch

from rayknit import stereo
from rayknit.learn import Optimisation, fit
from rayknit.stereo.io.images import PIXELS
from rayknit.stereo.io.reader import IMAGES, TRIGGER
from rayknit.stereo.io.tables import Table, append_rows
from rayknit.stereo.training.dataset import training_set

STRIDE = 200


def repeated(path: Path, n_copies: int, scratch: Path) -> Path:
    """Return a copy of a file in which the events are repeated under new ids."""
    copy = shutil.copyfile(path, scratch / f"{n_copies}.h5")
    with h5py.File(copy, "r+") as file:
        for dataset in (file[TRIGGER], *file[IMAGES].values(), *file.get(PIXELS, {}).values()):
            rows = Table(dataset).read()
            for _ in range(n_copies - 1):
                rows["event_id"] += 10**7
                append_rows(dataset, rows)
    return copy


def apply(path: Path, name: str, small: Path) -> str:
    model, out = stereo.load_model(name, "cpu"), path.with_name("out.h5")
    stereo.apply(small, model, out, overwrite=True)
    start = time.process_time()
    n_events = stereo.apply(path, model, out, overwrite=True).n_events
    return f"apply, {n_events:,} events at {n_events / (time.process_time() - start):,.0f} a second"


def train(gammas: list[Path], protons: list[Path], scratch: Path, name: str) -> str:
    settings = stereo.settings_for(stereo.load_model(name, "cpu").settings.preset)
    with training_set(gammas, protons, settings, scratch) as data:
        network = settings.new_network()
        network.adapt(data.feature_mean, data.feature_std)
        batches = data.batches(settings.batch_size)
        n_steps = max(batches.steps_per_epoch // STRIDE, 1)
        fit(
            network,
            lambda step: network.loss(batches.at(step * STRIDE)),
            Optimisation(steps=n_steps),
        )
        network.estimate(data.validation)
        return f"training on {data.n_events:,} events"


def measured(work: Callable[..., str], *arguments: object) -> str:
    torch.set_num_threads(1)
    text = work(*arguments)
    return f"{text}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a DL1 file to reconstruct")
    parser.add_argument("--gammas", type=Path, nargs="+", required=True)
    parser.add_argument("--protons", type=Path, nargs="+", required=True)
    parser.add_argument("--model", default="geant4-north", help="its preset is trained")
    parser.add_argument("--apply-copies", type=int, nargs="+", default=[1, 20])
    parser.add_argument("--train-copies", type=int, default=125)
    options = parser.parse_args(argv)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for n_copies in options.apply_copies:
            path = repeated(options.file, n_copies, Path(name))
            print(
                pool.submit(measured, apply, path, options.model, options.file).result(), flush=True
            )
        files = (paths * options.train_copies for paths in (options.gammas, options.protons))
        print(pool.submit(measured, train, *files, Path(name), options.model).result())


if __name__ == "__main__":
    main()

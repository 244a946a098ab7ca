"""A model that is adapted to a small production, against one trained on it from nothing.

The first showers of the two files are the production, and the others the test. The adapted model
has the default settings. The other is trained for each number of epochs, and the one with the best
validation figures is tested. The result is a Markdown table.
"""

import argparse
import math
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tables
from stereo_accuracy import table

from rayknit import stereo
from rayknit.stereo.evaluation.metrics.definitions import METRICS

SETTINGS = stereo.EvaluationSettings(energy_edges_tev=(0.001, 1000), importance_events=0)


def split(path: Path, n_events: int, folder: Path) -> list[Path]:
    """Write the showers of the first `n_events` to one file, and the rest to another."""
    parts = [folder / f"{name}_{path.name}" for name in ("production", "test")]
    with tables.open_file(path) as old, warnings.catch_warnings(action="ignore"):
        first = showers(old.root.dl1.event.subarray.trigger[:n_events])
        for wanted, part in zip((True, False), parts, strict=True):
            with tables.open_file(part, "w") as new:
                old.root._v_attrs._f_copy(new.root)
                for source in old.walk_nodes("/", "Table"):
                    if (group := source._v_parent._v_pathname).endswith("/images"):
                        continue
                    rows = source.read()
                    if "event_id" in source.colnames:
                        rows = rows[np.isin(showers(rows), first) == wanted]
                    source.attrs._f_copy(
                        new.create_table(group, source.name, rows, createparents=True)
                    )
    return parts


def showers(rows: np.ndarray) -> np.ndarray:
    return rows["obs_id"].astype(np.int64) * 2**32 + rows["event_id"].astype(np.int64) // 100


def flaws(model: stereo.Model) -> float:
    """Multiply the validation figures. The few protons' share is too noisy to count."""
    return math.prod(model.provenance["validation"][key] for key in ("angle_deg", "energy_error"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs=2, metavar=("GAMMAS", "PROTONS"))
    parser.add_argument("--events", type=int, nargs=2, default=[4000, 2000], help="triggered ones")
    parser.add_argument("--start-from", default="geant4-north")
    parser.add_argument("--telescopes", help="as for rayknit stereo train")
    parser.add_argument("--epochs", type=int, nargs="+", default=[24, 72], help="from nothing")
    given = parser.parse_args(argv)
    earlier = stereo.load_model(given.start_from, "cpu", allow_mismatch=True)
    adapting = stereo.settings_for(start_from=earlier.settings, telescopes=given.telescopes)
    same = {key: getattr(adapting, key) for key in ("telescopes", "validation_share")}
    with tempfile.TemporaryDirectory() as scratch:
        pairs = zip(given.files, given.events, strict=True)
        production, test = zip(*(split(*pair, Path(scratch)) for pair in pairs), strict=True)

        def train(name: str, settings: stereo.Settings, start: stereo.Model | None) -> stereo.Model:
            begun, files = (
                time.process_time(),
                (production[:1], production[1:], Path(scratch, name)),
            )
            model = stereo.train(*files, settings=settings, start_from=start, device="cpu")
            print(
                f"{name}: {time.process_time() - begun:.0f} s; {model.summary()[1]['validation']}"
            )
            return model

        models = [train("adapted", adapting, earlier)]
        rivals = [
            train(f"from nothing, {n} epochs", stereo.settings_for(epochs=n, **same), None)
            for n in given.epochs
        ]
        models.append(min(rivals, key=flaws))
        if set(models[0].training_range.types) <= set(earlier.training_range.types):
            models.append(earlier.using(given.telescopes))
        result = stereo.evaluate(test[:1], test[1:], models=models, settings=SETTINGS)
    rows = [
        [name, *(METRICS[m].text_of(found[m]) for m in METRICS)]
        for name, found in list(result.overall().items())[: len(models)]
    ]
    table(result.summary()[0], ["Method", *(metric.label for metric in METRICS.values())], rows)


if __name__ == "__main__":
    main()

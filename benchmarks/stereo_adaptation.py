"""A model that is adapted to a small production, against one trained on it from nothing.

The first has its default settings. The second is trained for each number of epochs, and the one
with the best validation figures is tested. The result is a Markdown table.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from stereo_accuracy import table

from rayknit import stereo
from rayknit.stereo.evaluation.metrics.definitions import METRICS

SETTINGS = stereo.EvaluationSettings(energy_edges_tev=(0.001, 1000), importance_events=0)


def flaws(model: stereo.Model) -> float:
    """Multiply the validation figures. The few protons' share is too noisy to count."""
    return math.prod(model.provenance["validation"][key] for key in ("angle_deg", "energy_error"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("gammas", "protons"):
        parser.add_argument(f"--{name}", nargs="+", required=True, help="the small production")
    parser.add_argument("--test", nargs=2, required=True, metavar=("GAMMAS", "PROTONS"))
    parser.add_argument("--start-from", default="geant4-north")
    parser.add_argument("--telescopes", help="as for rayknit stereo train")
    parser.add_argument("--epochs", type=int, nargs="+", default=[24, 72], help="from nothing")
    given = parser.parse_args(argv)
    earlier = stereo.load_model(given.start_from, "cpu")
    adapting = stereo.settings_for(start_from=earlier.settings, telescopes=given.telescopes)
    same = {key: getattr(adapting, key) for key in ("telescopes", "validation_share")}
    with tempfile.TemporaryDirectory() as folder:

        def train(name: str, settings: stereo.Settings, start: stereo.Model | None) -> stereo.Model:
            begun, out = time.process_time(), Path(folder, name)
            files = given.gammas, given.protons, out
            model = stereo.train(*files, settings=settings, start_from=start, device="cpu")
            print(
                f"{name}: {time.process_time() - begun:.0f} s, {model.summary()[1]['validation']}"
            )
            return model

        adapted = train("adapted", adapting, earlier)
        rivals = [
            train(f"from nothing, {n} epochs", stereo.settings_for(epochs=n, **same), None)
            for n in given.epochs
        ]
        models = [adapted, min(rivals, key=flaws)]
        result = stereo.evaluate(given.test[:1], given.test[1:], models=models, settings=SETTINGS)
    table(
        result.summary()[0],
        ["Method", *(metric.label for metric in METRICS.values())],
        (
            [name, *(METRICS[m].text_of(found[m]) for m in METRICS)]
            for name, found in list(result.overall().items())[:2]
        ),
    )


if __name__ == "__main__":
    main()

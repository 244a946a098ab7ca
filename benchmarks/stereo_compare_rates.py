"""How often `stereo compare` raises a false alarm, and which faults it finds.

Each trial deals the showers of one simulation into two sets. Unless it is called plain, the first
is thinned to a steeper spectrum and loses its truth, and keeps one use of each shower, as in a run.
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from rayknit import stereo
from rayknit.stereo.agreement.comparing import judged
from rayknit.stereo.agreement.event_set import EventSet, read_set
from rayknit.stereo.agreement.weights import matched
from rayknit.stereo.evaluation.samples.simulated import lots
from rayknit.stereo.events.batch import PARAMETERS
from rayknit.stereo.events.domain import types_in
from rayknit.stereo.irf.apparatus import complete_methods

TRUTH = ("true_energy", "is_gamma", "true_offset_deg", "miss_deg")
STEEPER, KNEE_TEV = 0.7, 0.1
LIGHT = ("hillas_intensity", "intensity_max", "intensity_min", "intensity_mean", "intensity_std")
#: The columns that a fault scales, the factor, and its telescope if it has only one.
FAULTS = {
    "Widths × 1.03": (["hillas_width"], 1.03, None),
    "Widths × 1.1": (["hillas_width"], 1.1, None),
    "Intensities × 1.1": (LIGHT, 1.1, None),
    "Widths of telescope 2 × 1.2": (["hillas_width"], 1.2, 2),
}


def as_observed(events: EventSet, seed: int) -> EventSet:
    """Thin a simulation until it is like a run."""
    generator = np.random.default_rng(seed)
    chance = (events.events["true_energy"] / KNEE_TEV).clip(1) ** -STEEPER
    _, shower, uses = np.unique(events.events["shower"], return_inverse=True, return_counts=True)
    order = generator.permutation(len(events))
    first = order[np.unique(shower[order], return_index=True)[1]]
    # A shower that triggers often is the likelier to be seen.
    odds = (chance * uses[shower])[first]
    keep = np.zeros(len(events), bool)
    keep[first] = generator.random(len(first)) < odds / np.quantile(odds, 0.95)
    events = events.select(keep)
    return EventSet({k: v for k, v in events.events.items() if k not in TRUTH}, events.images)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="simulations of one pointing")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--fault-trials", type=int, default=5)
    given = parser.parse_args(argv)
    with ExitStack() as stack:
        files = [stack.enter_context(stereo.EventFile(path)) for path in given.files]
        types, prefixes = types_in(f.array for f in files), [*complete_methods(files).values(), []]
        events = read_set(files, prefixes[0], types, 10**9)
    cases = {"None, plain": None, "None": None} | FAULTS
    print("| Fault | Observed events | Trials | Differ | Matter |\n|---|---|---|---|---|")
    for name, fault in cases.items():
        found = []
        for seed in range(given.fault_trials if fault else given.trials):
            first = lots(events.events["shower"], seed) < 0.5
            observed = events.select(first)
            observed = observed if "plain" in name else as_observed(observed, seed)
            if fault:
                columns, factor, tel_id = fault
                rows = np.flatnonzero((observed.images["tel_id"] == tel_id) | (tel_id is None))
                observed.images["parameters"][
                    np.ix_(rows, list(map(PARAMETERS.index, columns)))
                ] *= factor
            sets = matched(observed, events.select(~first), files[0].site)[0]
            result = judged(sets, types, files[0].array.tel_id, stereo.AgreementSettings())
            found.append((len(observed), result.differs, result.matters))
        if found:
            size, differ, matter = np.sum(found, axis=0)
            print(f"| {name} | {size // len(found):,} | {len(found)} | {differ} | {matter} |")


if __name__ == "__main__":
    main()

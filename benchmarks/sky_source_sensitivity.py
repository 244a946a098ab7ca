"""How many events from one source each test needs, and how well its members are named."""

from dataclasses import replace

import cyclopts
import numpy as np

from rayknit import sky
from rayknit.core.parallel import piece_generator

OURS = ("default", "tracks")
TESTS = (*OURS, "paper-gcn", "autocorrelation", "top-hat", "multiplet")
HELIUM = sky.SingleSource()
REFERENCE = {"helium": HELIUM, "mixed": replace(HELIUM, composition="mixed")}
WRONG = {
    "T = 2.8": replace(HELIUM, turbulent=2.8),
    "1° and 7%": replace(HELIUM, angular_resolution_deg=1, energy_resolution=0.07),
    "protons": replace(HELIUM, composition="proton"),
    "nitrogen": replace(HELIUM, composition="nitrogen"),
    "Auger's exposure": replace(HELIUM, observatory="auger"),
}
# The observatory, the number of events, the threshold, and the scan.
SPECIAL = (
    ("uniform", 1000, 40, (8, 9, 10, 11, 15, 16, 17, 18)),
    ("agasa", 57, 40, (4, 5, 6, 7, 8, 9, 10, 11, 12, 14)),
    ("auger", 4000, 20, (20, 24, 28, 33, 40, 48, 58, 70)),
)


def scan(cases, values, tests, tiny, **options):
    """Print the sensitivities or, if `tiny`, a rough one on small skies."""
    if tiny:
        cases = {label: replace(case, n_events=80) for label, case in list(cases.items())[:1]}
        options |= {"sigmas": [2], "n_skies": 10, "precision": sky.Precision(1, min_skies=100)}
        values = 1, 30
    print(sky.sensitivity(cases, "n_signal", values, tests, **options), flush=True)


def reference(*tests: str, tiny: bool = False):
    """The paper's helium and mixed sources, at 3 and 5 sigma."""
    for test in tests or TESTS:
        values = (8, 9, 10, 12, 13, 15, 16, 17, 19, 21, 23)
        if test not in OURS:
            values = (10, 12, 14, 16, 18, 21, 24, 28, 32, 37, 44, 52, 64)
        if test == "multiplet":
            values = (8, 9, *values[:-3])
        scan(REFERENCE, values, [test], tiny, n_skies=2000 if test in OURS else 1000, seed=11)


def members(*models: str, n_skies: int = 4000):
    """The median efficiency and purity of the events with a probability above 0.5."""
    for name in models or (*OURS, "paper-gcn"):
        model = sky.load_model(name)
        for (label, case), n_signal in zip(REFERENCE.items(), (18, 31), strict=True):
            skies = replace(case, n_signal=n_signal).draw(n_skies, piece_generator(12))
            named = model.membership(skies.directions, skies.energy_eev, "uniform") > 0.5
            right = named[:, :n_signal].sum(axis=1)
            shares = {"efficiency": right / n_signal, "purity": right / named.sum(axis=1).clip(1)}
            for figure, share in shares.items():
                around = 0.5 + np.array([-0.5, 0, 0.5]) / n_skies**0.5
                low, median, high = np.quantile(share, around)
                print(f"{name}, {label}, {figure}: {median:.3f} ({low:.3f} to {high:.3f})")


def wrong_simulation(*tests: str, tiny: bool = False):
    """The helium source with one change each, at 3 sigma."""
    for test in tests or TESTS:
        values = (5, 6, 8, 10, 12, 15, 19, 24, 30, 38, 50, 70)[: 8 if test in OURS else None]
        scan(WRONG, values, [test], tiny, sigmas=[3], seed=13)


def charges(*, tiny: bool = False):
    """The mixed source with charge estimates, which the shipped default was not trained with."""
    case = replace(REFERENCE["mixed"], charge_resolution=0.5)
    scan({"mixed, with charges": case}, (11, 13, 15, 17), ["default"], tiny, sigmas=[3], seed=15)


def trained_for_the_case(*, tiny: bool = False):
    """The track model beside models that are trained for one case each."""
    for observatory, n_events, threshold, values in SPECIAL[1:2] if tiny else SPECIAL:
        case = {"observatory": observatory, "n_events": n_events}
        n_skies, steps = (128, 2) if tiny else (min(60_000_000 // n_events, 100_000), 2500)
        budget = {"n_skies": n_skies, "n_member_skies": 128, "optimisation": {"steps": steps}}
        model = sky.train("tracks", case | budget | {"min_energy_eev": threshold}, seed=2)
        model.name = "trained for the case"
        case["spectrum"] = sky.Spectrum(min_energy_eev=threshold)
        cases = {f"{observatory}, {name}": replace(s, **case) for name, s in REFERENCE.items()}
        scan(cases, values, ["tracks", model], tiny, sigmas=[3], seed=14)


if __name__ == "__main__":
    app = cyclopts.App(help=__doc__)
    for command in reference, members, wrong_simulation, charges, trained_for_the_case:
        app.command(command)
    app()

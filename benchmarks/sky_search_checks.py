"""Whether a search's p-values are uniform under each null, what a target gains, and the costs."""

import logging
import time
from dataclasses import replace

import cyclopts
import numpy as np
import torch
from scipy import stats
from timing import print_row as print_time
from timing import seconds

from rayknit import sky
from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.aiming import aimed
from rayknit.sky.inference.analysis import Analysis, get_statistic
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.inputs.targets import read_targets
from rayknit.sky.simulate import Isotropic
from rayknit.sky.skies import coordinates_deg

SITES = {"auger-vertical": (-35.2, 60), "ta": (39.3, 55)}
DIPOLE = sky.Dipole(0.3, 100, -25)
Sizes = tuple[int, int]


def thrown(site, shape, random, dipole=None):
    """Throw events on a site in local coordinates, apart from the code of the null skies."""
    (latitude, max_zenith), n_events = np.radians(SITES[site]), int(np.prod(shape))
    size = 4 * n_events + 100
    zenith = np.arcsin(np.sin(max_zenith) * np.sqrt(random.uniform(size=size)))
    north = np.sin(zenith) * np.cos(random.uniform(0, 2 * np.pi, size))
    z = np.cos(zenith) * np.sin(latitude) + north * np.cos(latitude)
    ra, across = random.uniform(0, 2 * np.pi, size), np.sqrt(1 - z**2)
    directions = np.column_stack([across * np.cos(ra), across * np.sin(ra), z])
    if dipole is not None:
        directions = directions[random.uniform(0, 2, size) < 1 + directions @ dipole.vector]
    return directions[:n_events].reshape(*shape, 3)


def table(directions, energy_eev):
    ra, dec = coordinates_deg(directions)[:2]
    return {"ra": ra, "dec": dec, "energy": energy_eev}


def lists(n_lists, sizes, seed, dipole=None):
    """Return each site's directions ``(n_lists, n, 3)`` and energies. The north's are harder."""
    random = np.random.default_rng(seed)
    return {
        site: (thrown(site, (n_lists, n), random, dipole), 40 * (1 + random.pareto(index, n)))
        for site, n, index in zip(SITES, sizes, (3.5, 2), strict=False)
    }


def analysis(found, index, model, **options):
    tables = [table(directions[index], energies) for directions, energies in found.values()]
    data = sky.Dataset.read(tables, list(found), 40, check_exposure=False)
    return Analysis(data, None, model, "cpu", None, **options)


def p_values(found, model, n_null, **options):
    """Return each list's p-value against one set of null skies, as all have the same energies."""
    run = analysis(found, 0, model, **options)
    sampler = NullSampler(run.test, run.null)
    sampler.count(n_null)
    directions = np.concatenate([directions for directions, _ in found.values()], axis=1)
    skies = replace(
        run.sky[[0] * len(directions)], directions=torch.tensor(directions, dtype=torch.float32)
    )
    scores = run.test.evaluate(skies, run.exposure).tolist()
    return np.array([sampler.distribution.p_value(score).estimate for score in scores])


def fitted_p_values(found, models, n_null):
    """Return p-values ``(2, n_models, n_lists)``: against each list's fitted null, and against
    skies that are simply drawn from its fitted dipole. Ranks are spread evenly over their step.
    """
    n_lists, generator = len(next(iter(found.values()))[0]), piece_generator(1)
    above = np.empty((2, len(models), n_lists))
    for index in range(n_lists):
        run = analysis(found, index, models[0], null="dipole")
        simple = Isotropic(run.exposure, run.null.energy_eev, recorded_by=run.null.recorded_by)
        for row, null in enumerate((run.null, simple)):
            skies = run.sky.followed_by(null.draw(n_null, generator))
            scores = [model.evaluate(skies, run.exposure) for model in models]
            above[row, :, index] = [(score[1:] >= score[0]).sum() for score in scores]
    return (above + np.random.default_rng(1).uniform(size=n_lists)) / (n_null + 1)


def print_row(case, model, p):
    shares = (f"{np.mean(p <= level):.1%}" for level in (0.01, 0.05, 0.5))
    distance = stats.kstest(p, "uniform").statistic
    print("", case, model, len(p), *shares, f"{distance:.3f}", "", sep=" | ", flush=True)


def uniform(*models: str, n_lists: int = 2000, n_null: int = 6000, sizes: Sizes = (200, 60)):
    """Print the shares of p-values below 0.01, 0.05 and 0.5, and their distance from uniform."""
    plain, tilted = lists(n_lists, sizes, 1), lists(n_lists, sizes, 2, DIPOLE)
    scan, targets = sky.EnergyScan(40, 80), read_targets(["Cen A", "M82", "NGC 253", "M87"])
    cases = {
        "two observatories": (plain, {}),
        "scan and stack": (plain, {"scan": scan, "targets": targets}),
        "dipole, isotropic null": (tilted, {}),
        "dipole, given": (tilted, {"null": DIPOLE}),
    }
    for case, (found, options) in cases.items():
        for model in models or ("top-hat", "tracks", "population"):
            print_row(case, model, p_values(found, model, n_null, **options))


def fitted(*models: str, n_lists: int = 1000, n_null: int = 19, sizes: Sizes = (200, 60)):
    """Print the same for a dipole that is fitted to each list."""
    names = models or ("top-hat", "tracks", "population")
    tests = [get_statistic(name, "cpu", None) for name in names]
    found = fitted_p_values(lists(n_lists, sizes, 3, DIPOLE), tests, n_null)
    for case, rows in zip(("dipole, fitted", "dipole, drawn from the fit"), found, strict=True):
        for name, p in zip(names, rows, strict=True):
            print_row(case, name, p)


def gain(*models: str, n_skies: int = 400, n_null: int = 3000, n_events: int = 400):
    """Print the share of skies with one helium source that reach p < 0.01, blind and aimed.

    The sky is uniform, so every source is turned to one place, which is the target.
    """
    scenario = sky.SingleSource(n_events, n_signal=6, observatory="uniform")
    skies, exposure = scenario.draw(n_skies, piece_generator(1)), scenario.exposure
    frames = torch.stack([*sphere.tangent_basis(skies.source), skies.source], dim=1)
    skies = replace(skies, directions=skies.directions @ frames.mT)
    null_skies = scenario.null().draw(n_null, piece_generator(2))
    for name in models or ("top-hat", "multiplet", "tracks", "population"):
        test = get_statistic(name, "cpu", None)
        shares = []
        for one in test, aimed(test, read_targets((0, 90)), exposure):
            level = one.evaluate(null_skies, exposure).quantile(0.99)
            shares.append(f"{(one.evaluate(skies, exposure) > level).float().mean():.0%}")
        print("", name, *shares, "", sep=" | ", flush=True)


def cost(*models: str, n_events: int = 1400, n_skies: int = 32):
    """Print the CPU time to draw and score one null sky, with each option."""
    found, scan = lists(1, (n_events,), 1), sky.EnergyScan(40, 80)
    cases = {"plain": {}, "--scan-energy 40 80": {"scan": scan}}
    cases |= {"--target": {"targets": read_targets("Cen A")}, "--null dipole": {"null": "dipole"}}
    for model in models or ("top-hat", "tracks"):
        for case, options in cases.items():
            run = analysis(found, 0, model, **options)

            def work(run=run):
                run.test.evaluate(run.null.draw(n_skies, piece_generator(1)), run.exposure)

            print_time(f"{model}, {case}", seconds(work) / n_skies)


def tail(model: str = "top-hat", *, score: float = 9.0, n_events: int = 1400):
    """Print the CPU time for the p-value of a score, in a scan at a target."""
    options = {"scan": sky.EnergyScan(40, 80), "targets": read_targets("Cen A")}
    run = analysis(lists(1, (n_events,), 1), 0, model, **options)
    sampler = NullSampler(run.test, run.null)
    sampler.score(run.sky)
    start = time.process_time()
    p = sampler.p_value(score, sky.Precision())
    print(
        f"p = {p}, {p.in_sigmas(2)} sigma, {p.n_skies:,} skies, {time.process_time() - start:.0f} s"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    app = cyclopts.App(help=__doc__)
    for command in uniform, fitted, gain, cost, tail:
        app.command(command)
    app()

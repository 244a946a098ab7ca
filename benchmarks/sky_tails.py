"""Checks of the small p-values, against an exact tail and against counting."""

import math
from dataclasses import dataclass

import cyclopts
import numpy as np
import torch
from scipy import stats

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.simulate import Isotropic


@dataclass(frozen=True)
class Crowding:
    """The most events in any of 24 hours of right ascension: a scan whose tail is known."""

    name = "crowding"

    def evaluate(self, skies, exposure):
        x, y, _ = skies.directions.unbind(-1)
        hour = (torch.atan2(y, x) / math.tau * 24).floor().long() % 24
        return torch.zeros(len(skies), 24).scatter_add_(1, hour, torch.ones_like(x)).amax(dim=1)

    @staticmethod
    def tail(count, n_events):
        """Condition independent Poisson counts on their sum."""
        below = np.polynomial.polynomial.polypow(stats.poisson.pmf(range(count), n_events / 24), 24)
        return 1 - below[n_events] / stats.poisson.pmf(n_events, n_events)


def null(observatory, n_events):
    energies = sky.Spectrum().sample((n_events,), piece_generator(1))
    return Isotropic(sky.get_exposure(observatory), energies)


def report(found, truth):
    values, errors = np.transpose([(p.estimate, p.standard_error) for p in found])
    pulls, n, scatter = np.abs(values - truth) / errors, len(found), values.std(ddof=1) / truth
    print(
        f"{n} seeds: mean estimate / truth = {values.mean() / truth:.3f} ± "
        f"{scatter / math.sqrt(n):.3f}; scatter {scatter:.1%}, "
        f"stated error {errors.mean() / truth:.1%}; within one error {np.mean(pulls < 1):.0%}, "
        f"within two {np.mean(pulls < 2):.0%}",
        flush=True,
    )


def exact(*, n_seeds: int = 100):
    """Repeat the estimate of an exactly known tail beyond 5 sigma."""
    skies, count = null("auger", 57), 16
    truth = Crowding.tail(count, 57)
    print(f"exact p = {truth:.3g}")
    samplers = (NullSampler(Crowding(), skies, seed) for seed in range(n_seeds))
    report([sampler.p_value(count, sky.Precision(0.25, 1e-12)) for sampler in samplers], truth)


def counted(*, n_skies: int = 2_000_000, n_seeds: int = 12):
    """Compare splitting with the count of independent skies, for the track model."""
    model, skies = sky.load_model("tracks"), null("agasa", 57)
    direct = NullSampler(model, skies, seed=1000)
    direct.count(n_skies)
    score = float(np.sort(direct.distribution.direct)[-20])
    samplers = [NullSampler(model, skies, seed) for seed in range(4, 4 + n_seeds)]
    for sampler in samplers:
        sampler.p_value(score, sky.Precision())
    for rank in 2000, 200, 20:
        score = float(np.sort(direct.distribution.direct)[-rank])
        count = direct.distribution.p_value(score)
        print(f"score {score:.2f}: counted {count}")
        report([sampler.distribution.p_value(score) for sampler in samplers], count.value)


if __name__ == "__main__":
    app = cyclopts.App(help=__doc__)
    app.command(exact)
    app.command(counted)
    app()

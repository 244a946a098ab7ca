import numpy as np
import pytest
import torch
from scipy.stats import binom

from rayknit.core.counting import li_ma
from rayknit.sky.classical.excess import ExcessMap
from rayknit.sky.inputs.observatories import get_exposure


def isotropic(n, observatory, radius):
    exposure = get_exposure(observatory)
    directions = exposure.sample((n,), torch.Generator().manual_seed(0)).double().numpy()
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return ExcessMap(directions, 40 + np.arange(n) % 50.0, exposure, radius)


@pytest.mark.parametrize(
    ("on", "off", "alpha"), [(30, 50, 0.2), (0, 9, 0.5), (4, 0, 0.1), (3, 90, 1)]
)
def test_li_and_ma_is_the_binomial_likelihood_ratio(on, off, alpha):
    ratio = binom.logpmf(on, on + off, [on / (on + off), alpha / (1 + alpha)])
    expected = np.sign(on - alpha * off) * np.sqrt(2 * (ratio[0] - ratio[1]))
    assert li_ma(on, off, alpha) == pytest.approx(expected)


@pytest.mark.parametrize("radius", [2, 25, 90])
def test_counts_are_those_of_every_pair(radius):
    excess = isotropic(200, "uniform", radius)
    within = excess.centres @ excess.directions.T >= np.cos(np.radians(radius))
    assert (excess.counts == within.sum(axis=-1)).all()


def test_isotropy_gives_a_standard_normal_map():
    values = isotropic(30_000, "auger", 5).significance[30:110]
    assert abs(values.mean()) < 0.1
    assert values.std() == pytest.approx(1, abs=0.1)


def test_the_scan_meets_the_map():
    excess = isotropic(500, "auger", 25)
    scan = excess.scan(excess.centres[excess.peak], np.array([40, 60]), np.array([10, 25]))
    assert scan[0, 1] == pytest.approx(excess.significance[excess.peak])
    high = excess.energy_eev >= 60
    cut = ExcessMap(excess.directions[high], excess.energy_eev[high], excess.exposure, 10)
    assert scan[1, 0] == pytest.approx(cut.significance[excess.peak])

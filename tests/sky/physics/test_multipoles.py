import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from rayknit import InputError, sky
from rayknit.sky.physics import multipoles
from rayknit.sky.physics.multipoles import N_QUADRUPOLE, Sample, fit, fit_dipole, harmonics

DIPOLE = np.array([0.05, -0.2, 0.15])
QUADRUPOLE = np.array([[0.1, 0.05, -0.1], [0.05, -0.25, 0.15], [-0.1, 0.15, 0.15]])
TRUTH = [*DIPOLE, 0.15, 0.35, 0.05, -0.1, 0.15]


def draw(observatory, n_events, quadrupole=0 * QUADRUPOLE, seed=0):
    exposure, generator = sky.get_exposure(observatory), torch.Generator().manual_seed(seed)
    n = exposure.sample((2 * n_events,), generator).double().numpy()
    flux = 1 + n @ DIPOLE + (n @ quadrupole * n).sum(axis=1) / 2
    return n[1.6 * np.random.default_rng(seed).random(len(n)) < flux][:n_events], exposure


def test_on_a_full_sky_the_dipole_is_three_times_the_mean_direction():
    directions, exposure = draw("uniform", 500)
    assert fit_dipole([(directions, exposure)]) == pytest.approx(3 * directions.mean(0), rel=1e-3)


@pytest.mark.parametrize("sites", [["auger"], ["agasa"], ["auger", "ta"]])
def test_a_partial_sky_gives_the_true_components(sites):
    lists = [draw(site, 200_000, QUADRUPOLE, seed) for seed, site in enumerate(sites)]
    found = fit([Sample.of(harmonics(n), exposure) for n, exposure in lists], N_QUADRUPOLE)
    assert (np.abs(found.values - TRUTH) < 3.5 * found.errors).all()
    assert np.median(found.errors) < 0.02


def test_the_fit_and_its_errors_are_those_of_the_likelihood():
    lists = [draw("auger", 4000), draw("ta", 1500, seed=1)]
    quantiles = (torch.arange(10_000) + 0.5) / 10_000
    mean_z = [float(exposure.sin_dec_at(quantiles).mean()) for _, exposure in lists]

    def cost(d):
        parts = zip(lists, mean_z, strict=True)
        return sum(len(n) * np.log1p(d[2] * z) - np.log1p(n @ d).sum() for (n, _), z in parts)

    best, steps = minimize(cost, np.zeros(3), method="Nelder-Mead").x, 1e-3 * np.eye(3)
    curvatures = [(cost(best + h) + cost(best - h) - 2 * cost(best)) / 1e-6 for h in steps]
    found = fit([Sample.of(n, exposure) for n, exposure in lists], 3)
    assert (np.abs(found.values - best) < 0.4 * found.errors).all()
    assert np.linalg.inv(found.covariance).diagonal() == pytest.approx(curvatures, rel=0.05)


def test_the_grid_gives_the_published_mean_declinations():
    for site, mean in ("agasa", 0.504), ("auger-vertical", -0.448), ("ta", 0.511):
        shares = multipoles.grid_shares(sky.get_exposure(site))
        assert shares @ multipoles.grid()[:, 2] == pytest.approx(mean, abs=6e-4)


def test_events_at_one_pole_have_no_dipole():
    directions, exposure = draw("agasa", 500)
    with pytest.raises(InputError, match="too far to one side"):
        fit_dipole([(directions[directions[:, 2] > 0.7], exposure)])

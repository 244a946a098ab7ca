import math

import numpy as np
import pytest
import torch
from scipy import stats

from rayknit import InputError
from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.sky.physics.composition import charge_at
from rayknit.sky.simulate import SingleSource, Spectrum


def draw(n_skies=200, **settings):
    settings = {"n_events": 100, "n_signal": 100} | settings
    return SingleSource(**settings).draw(n_skies, piece_generator(1))


def only(energy_eev):
    return Spectrum(min_energy_eev=energy_eev, max_energy_eev=energy_eev * (1 + 1e-6))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("auger-2017", [49.27, 55.70, 0.249, 0.036]), ("auger-2020", [48.26, 53.70, 0.206, 0.025])],
)
def test_spectra_have_their_check_values(shape, expected):
    energy = Spectrum(shape).energy_at((torch.arange(10**6) + 0.5) / 10**6).numpy()
    assert [np.median(energy), energy.mean()] == pytest.approx(expected[:2], abs=0.01)
    assert [(energy > 60).mean(), (energy > 100).mean()] == pytest.approx(expected[2:], abs=6e-4)


def test_the_2020_fit_has_its_published_normalisation():
    assert Spectrum("auger-2020").flux(np.array(10**1.45)) / 2.499e-21 == pytest.approx(1, abs=1e-3)


def test_the_mixed_composition_has_the_papers_shares():
    charges, counts = charge_at("mixed", (torch.arange(3000) + 0.5) / 3000).unique(
        return_counts=True
    )
    assert dict(zip(charges.tolist(), counts.tolist(), strict=True)) == {
        1: 450,
        2: 1350,
        6: 400,
        7: 400,
        8: 400,
    }


@pytest.mark.parametrize(
    ("composition", "energy", "angle"),
    [("helium", 40, 20.63), ("helium", 80, 10.31), ("proton", 40, 10.31)],
)
def test_deflection_goes_with_rigidity_along_the_stated_direction(composition, energy, angle):
    skies = draw(composition=composition, spectrum=only(energy), coherent=7.2, turbulent=0)
    expected = sphere.move(skies.source, skies.deflection / 7.2, torch.tensor(angle).deg2rad())
    assert sphere.separation(skies.directions, expected[:, None]).rad2deg().max() < 0.01


def test_turbulence_and_resolution_add_in_quadrature_per_axis():
    for resolution, width in (0, 8.02), (6, math.hypot(8.02, 6)):
        skies = draw(
            spectrum=only(40), coherent=0, turbulent=2.8, angular_resolution_deg=resolution
        )
        angles = sphere.separation(skies.directions, skies.source[:, None]).rad2deg()
        assert (angles.square().mean() / 2).sqrt() == pytest.approx(width, rel=0.015)


def test_d_is_that_of_jf12_or_of_the_papers_training():
    strength = draw(40_000, n_events=1, n_signal=1).deflection.norm(dim=1)
    assert [strength.mean(), strength.std(), strength.median()] == pytest.approx(
        [5.61, 3.73, 5.58], abs=0.06
    )
    strength = draw(4000, n_events=1, n_signal=1, coherent="gaussian").deflection.norm(dim=1)
    assert stats.kstest(strength, stats.truncnorm(-2.8 / 3.7, np.inf, 5.6, 3.7).cdf).pvalue > 0.01


def test_sources_and_the_background_are_isotropic_on_a_full_sky():
    skies = draw(5000, n_events=21, n_signal=1)
    assert skies.member.sum(dim=1).eq(1).all()
    for vectors in (
        skies.source,
        sphere.normalised(skies.deflection),
        skies.directions[~skies.member],
    ):
        for axis in vectors.T:
            assert stats.kstest(axis, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_a_sources_events_are_accepted_in_proportion_to_the_exposure():
    # So wide a blur makes the source isotropic.
    scenario = SingleSource(n_events=100, n_signal=50, observatory="agasa", turbulent=1000)
    skies = scenario.draw(400, piece_generator(1))
    sin_dec = skies.directions[..., 2]
    assert stats.ks_2samp(sin_dec[skies.member], sin_dec[~skies.member]).pvalue > 0.01
    skies = draw(observatory="agasa", composition="mixed")
    assert (scenario.exposure.density(skies.directions) > 0).all()


@pytest.mark.parametrize(
    "settings",
    [{"n_signal": 1001}, {"n_events": 10**7}, {"turbulent": -1}, {"composition": "cobalt"}],
)
def test_impossible_skies_are_refused(settings):
    with pytest.raises(InputError):
        SingleSource(**settings)

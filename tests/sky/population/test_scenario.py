from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp, kstest

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.sky.physics.composition import Composition
from rayknit.sky.population.drawing import CONTINUUM
from rayknit.sky.population.scenario import Population
from rayknit.sky.population.universe import Universe
from rayknit.sky.simulate import Spectrum


def seeded(seed=1):
    return torch.Generator().manual_seed(seed)


def brightest(events):
    return np.array([np.bincount(row[row != CONTINUUM]).max() for row in events.source])


@pytest.mark.parametrize("field", ["paper", "jf12"])
def test_an_isotropic_flux_arrives_isotropic(field, monkeypatch):
    # Over many skies, many faint sources are an isotropic flux. The lens is not rotated, so that
    # a dipole of its own would add up. Moving the events forward would make one of 0.9.
    monkeypatch.setattr(sphere, "random_rotations", lambda n, _: torch.eye(3).expand(n, 3, 3))
    population = Population(1.0, 300, universe=Universe(n_sources=2000), field=field)
    events = population.draw_events(3000, seeded())
    deflected = (events.source != CONTINUUM)[..., None]
    assert deflected.sum() > 1e5
    assert np.median((events.energy_eev / events.charge)[deflected[..., 0]]) < 7
    # Events of one sky share their sources, so the error comes from the scatter of the skies.
    x, y, z = np.moveaxis(events.directions, -1, 0)
    harmonics = np.stack([x, y, z, x * y, x * z, y * z, x * x - y * y, z * z - 1 / 3], axis=-1)
    sums = (harmonics * deflected).sum(axis=1)
    mean, error = sums.mean(axis=0), sums.std(axis=0) / np.sqrt(len(sums))
    assert (np.abs(mean) < 4 * error).all()
    assert 3 * np.linalg.norm(mean[:3]) / deflected.sum(axis=1).mean() < 0.04


@pytest.mark.parametrize("observatory", ["agasa", "auger"])
def test_a_dense_population_follows_the_exposure_and_the_mean_spectrum(observatory):
    population = Population(1.0, 50, observatory, 45.0, field="jf12")
    skies, null = population.draw(400, seeded()), population.null().draw(400, seeded(2))
    assert (population.exposure.density(skies.directions) > 0).all()
    assert ks_2samp(skies.directions[..., 2].ravel(), null.directions[..., 2].ravel()).pvalue > 1e-3
    assert ks_2samp(skies.energy_eev.ravel(), null.energy_eev.ravel()).pvalue > 1e-3
    assert skies.energy_eev.min() >= 45


def test_a_tracked_sources_events_lead_back_to_one_place():
    population = Population(1e-5, 3000, field="jf12")
    events = population.draw_events(12, seeded())
    spreads = []
    for directions, energy, charge, source in zip(*events, strict=True):
        own = source == np.bincount(source[source != CONTINUUM]).argmax()
        own &= (charge == 7) & (own.cumsum() < 200)
        arriving = sphere.icrs_to_galactic(torch.tensor(directions[own])).numpy()
        leaving = sky.backtrack(arriving, energy[own] / charge[own])
        spreads.append([1 - np.linalg.norm(v.mean(axis=0)) for v in (arriving, leaving)])
    arriving, leaving = np.median(spreads, axis=0)
    assert np.degrees(np.sqrt(leaving)) < 13  # per axis; T / R is about 7°, and more in the disk
    assert leaving < 0.6 * arriving


def test_the_deflection_depends_on_rigidity_alone():
    # Helium at 80 EeV and protons at 40 EeV: each sky is one source, at the same place.
    def centres(composition, energy_eev):
        universe = Universe(2.0, 21.0, composition, n_sources=1)
        population = Population(0.1, universe=universe, field="jf12", min_energy_eev=40.0)
        energies = np.full((1, 100_000), energy_eev, np.float32)
        events = population._events(energies, energies, population.exposure, seeded(4))
        own = (events.source == 0) & (events.charge == round(energy_eev / 40))
        return events.directions[own].mean(axis=0)

    protons = centres(Composition(h=1, n=0, si=0), 40.0)
    helium = centres(Composition(he=1, n=0, si=0), 80.0)
    assert np.linalg.norm(protons) > 0.95
    assert np.degrees(np.linalg.norm(protons - helium)) < 0.7


@pytest.mark.parametrize(("density", "median"), [(1e-5, 178), (1e-3, 57), (1e-1, 12)])
def test_the_brightest_source_is_about_as_bright_as_in_astrotools(density, median):
    events = Population(density, field_strength=0.0).draw_events(300, seeded())
    assert np.median(brightest(events)) == pytest.approx(median, rel=0.2)


def test_a_near_source_outshines_the_background():
    # With a fixed share for the explicit sources, as in astrotools, 250 events would be the most.
    assert brightest(Population(1e-2).draw_events(500, seeded())).max() > 500


def test_the_number_of_explicit_sources_does_not_change_the_brightest():
    medians = []
    for n_sources in 20, 500:
        universe = Universe(luminosity_spread_dex=0.5, n_sources=n_sources)
        medians.append(
            np.median(
                brightest(Population(1e-3, 300, universe=universe).draw_events(1500, seeded()))
            )
        )
    equal = np.median(brightest(Population(1e-3, 300).draw_events(1500, seeded())))
    assert medians[0] == pytest.approx(medians[1], rel=0.12)
    assert medians[1] > 1.2 * equal


def test_the_energy_scale_moves_the_true_energies():
    shifted = Population(1.0, universe=Universe(energy_scale=1.25)).draw(10, seeded())
    higher = Population(1.0, min_energy_eev=50.0).draw(10, seeded(2))
    assert ks_2samp(1.25 * shifted.energy_eev.ravel(), higher.energy_eev.ravel()).pvalue > 1e-3


@pytest.mark.parametrize("by_rank", [False, True])
def test_given_energies_are_kept_even_where_no_source_reaches(by_rank):
    population, exposure = Population(1e-7), sky.get_exposure("agasa")
    energy_eev = torch.tensor([41.0, 213.0, 55.0, 2000.0, 41.0])
    skies = population.draw_given(energy_eev, exposure, 50, seeded(), by_rank)
    assert (skies.energy_eev == energy_eev).all()
    assert (exposure.density(skies.directions) > 0).all()
    torch.testing.assert_close(skies.directions.norm(dim=-1), torch.ones(50, 5))


def test_events_from_beyond_the_horizon_still_come_from_the_nearest_sources():
    exposure = sky.get_exposure("agasa")
    skies = Population(1e-8).draw_given(torch.full((30,), 150.0), exposure, 60, seeded())
    share_of_close_pairs = (skies.directions @ skies.directions.mT > 0.9).float().mean(dim=(1, 2))
    assert share_of_close_pairs.quantile(0.1) > 0.2  # 0.13 in isotropy


@pytest.mark.parametrize("by_rank", [False, True])
def test_skies_with_given_energies_cluster_like_free_ones(by_rank):
    population = Population(1e-4, 100)
    free = population.draw(1500, seeded())
    energy_eev = population.null().spectrum.energy_at((torch.arange(100) + 0.5) / 100)
    given = population.draw_given(energy_eev, population.exposure, 1500, seeded(2), by_rank)
    pairs = [(s.directions @ s.directions.mT > 0.97).sum(dim=(1, 2)) for s in (free, given)]
    assert ks_2samp(*pairs).pvalue > 1e-3


def test_a_power_law_replaces_the_energies():
    population = Population(1e-4, 57, "agasa", spectrum=Spectrum("power-law", 40, 1e4))
    energy_eev = population.draw(100, seeded()).energy_eev.ravel()
    assert kstest(energy_eev, "pareto", (2.4, 0, 40)).pvalue > 1e-3


def test_the_seed_decides_the_skies_and_members_come_from_bright_sources():
    population = Population(1e-3, 200)
    skies, events = population.draw(5, seeded()), population.draw_events(5, seeded())
    assert np.array_equal(skies.directions, events.directions)
    assert not torch.equal(skies.directions, population.draw(5, seeded(2)).directions)
    shared_with = (events.source[:, :, None] == events.source[:, None]).sum(axis=2)
    assert np.array_equal(skies.member, (shared_with >= 3) & (events.source != CONTINUUM))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"density": 0.0}, "density must be from"),
        ({"field": "jf13"}, "no Galactic field"),
        ({"min_energy_eev": 4e19}, "min_energy_eev must be from"),
        ({"angular_resolution_deg": 0.0}, "angular_resolution_deg must be from 1"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        replace(Population(), **changes)


def test_the_galaxys_strength_does_not_scale_the_extragalactic_smearing():
    # Protons of 40 EeV from one source. The Galaxy scatters them by about 1°.
    def width_deg(field_strength):
        universe = Universe(2.0, 21.0, Composition(h=1), smearing_deg=40, n_sources=1)
        population = Population(0.1, universe=universe, field_strength=field_strength)
        energies = np.full((8, 20_000), 40.0, np.float32)
        events = population._events(energies, energies, population.exposure, seeded(4))
        images = (
            x[source == 0] for x, source in zip(events.directions, events.source, strict=True)
        )
        return np.median([np.degrees(np.sqrt(1 - np.linalg.norm(x.mean(axis=0)))) for x in images])

    assert width_deg(0.55) == pytest.approx(40 * 10 / 40, rel=0.2)  # and not 5.5°
    with pytest.raises(InputError, match="Smearing needs a field_strength"):
        Population(universe=Universe(smearing_deg=5), field_strength=0)


def test_the_papers_maps_are_rotated_unless_that_is_turned_off():
    drawn = [Population(n_events=30, rotate=r).draw(1, seeded()) for r in (None, True, False)]
    assert torch.equal(drawn[0].directions, drawn[1].directions)
    assert not torch.equal(drawn[0].directions, drawn[2].directions)


@pytest.mark.parametrize("energy_eev", [[[50.0, 60.0]], [50.0, torch.nan], [50.0, -1.0]])
def test_energies_that_the_kernel_cannot_take_never_reach_it(energy_eev):
    with pytest.raises(InputError, match="one row of numbers above 0"):
        Population().draw_given(torch.tensor(energy_eev), sky.get_exposure("ta"), 2, seeded())


def test_observatories_with_one_universe_seed_see_the_same_sources():
    def mean_directions(seed, universe_seed):
        skies = Population(1e-6, 1000).draw(40, seeded(seed), universe_seed=universe_seed)
        return sphere.normalised(skies.directions.mean(dim=1))

    first = mean_directions(1, 7)
    assert 0.95 < (first * mean_directions(2, 7)).sum(dim=1).median() < 1
    assert (first * mean_directions(2, 8)).sum(dim=1).median() < 0.6

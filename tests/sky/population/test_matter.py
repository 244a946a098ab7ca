import copy

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.output import plain
from rayknit.sky.physics.galaxy.maps import pixel_directions
from rayknit.sky.physics.propagation import DISTANCES_MPC
from rayknit.sky.population.drawing import CONTINUUM
from rayknit.sky.population.universe import arrivals, continuum_weights

CLUSTER = np.array([0.0, 15.0, 20.0])  # Mpc, Galactic
RADIUS_MPC, N_FIELD, N_CLUSTER = 120, 150_000, 3000


def survey(flux_limit=1 / 900):
    """A uniform universe and one cluster, seen to a flux limit and outside the Galactic plane."""
    random = np.random.default_rng(0)
    field = random.normal(size=(N_FIELD, 3))
    field *= RADIUS_MPC * random.random((N_FIELD, 1)) ** (1 / 3) / np.hypot.reduce(field.T)[:, None]
    x, y, z = np.vstack([field, random.normal(CLUSTER, 1, (N_CLUSTER, 3))]).T
    distance = np.sqrt(x * x + y * y + z * z)
    flux = random.lognormal(0.3, 1, len(x)) / distance**2
    table = {"l": np.degrees(np.arctan2(y, x)), "b": np.degrees(np.arcsin(z / distance))}
    table |= {"flux": flux, "distance": distance}
    seen = (flux > flux_limit) & (np.abs(table["b"]) > 7)
    return {name: column[seen] for name, column in table.items()}


@pytest.fixture(scope="module")
def matter():
    return sky.Matter(survey())


def seeded(seed=1):
    return torch.Generator().manual_seed(seed)


def test_the_flux_limit_and_the_plane_leave_no_trace(matter):
    away = pixel_directions() @ CLUSTER < 0.7 * 25
    distance_mpc = DISTANCES_MPC[: len(matter.density)]
    assert matter.is_flux_limited
    assert matter.filled_share == pytest.approx(np.sin(np.radians(7)), abs=0.02)
    assert 80 <= matter.depth_mpc <= RADIUS_MPC
    # The survey holds a tenth of the galaxies at 55 Mpc, and nine tenths at 20.
    near, far = (
        matter.density[(distance_mpc > low) & (distance_mpc < 1.5 * low)][:, away].mean()
        for low in (14, 33)
    )
    assert near == pytest.approx(far, rel=0.15)
    in_plane = np.abs(pixel_directions()[:, 2]) < 0.08
    assert matter.density[distance_mpc > 35][:, in_plane].mean() == pytest.approx(1, abs=0.12)


def test_a_cluster_has_its_place_and_its_mass(matter):
    shell, pixel = np.unravel_index(matter.density.argmax(), matter.density.shape)
    assert np.linalg.norm(DISTANCES_MPC[shell] * pixel_directions()[pixel] - CLUSTER) < 2
    per_volume = N_FIELD / (4 / 3 * np.pi * RADIUS_MPC**3)
    peak = N_CLUSTER / (2 * np.pi * (3**2 + 1)) ** 1.5 / per_volume
    mean = 1 + N_CLUSTER / (4 / 3 * np.pi * (matter.depth_mpc / 2) ** 3) / per_volume
    assert matter.density.max() == pytest.approx(peak / mean, rel=0.15)


def test_without_a_flux_limit_each_shell_has_the_mean_density():
    table = survey()
    table["flux"] = np.random.default_rng(0).lognormal(0, 2, len(table["l"]))
    matter = sky.Matter(table)
    assert not matter.is_flux_limited
    assert matter.density.mean(axis=1) == pytest.approx(1, abs=1e-3)
    assert "without a flux limit" in str(matter)


@pytest.mark.parametrize("spread", [0, 0.5])
def test_the_shells_add_up_to_the_continuum(spread):
    universe = sky.Universe(luminosity_spread_dex=spread)
    source, continuum = (one[:, 30:].sum(axis=(1, 2)) for one in arrivals(universe))
    starts = slice(15, 60)
    assert (continuum_weights(universe) @ source)[starts] == pytest.approx(continuum[starts], 0.02)


@pytest.mark.parametrize("density", [1e-4, 10.0])
def test_events_follow_the_matter_as_its_integral_does(matter, density):
    # With no field, the mean over universes of each event's direction is that of the matter.
    population = sky.Population(density, 40, field_strength=0, matter=matter)
    events = population.draw_events(1500, seeded())
    directions = sphere.icrs_to_galactic(torch.from_numpy(events.directions)).numpy()
    share = np.mean(directions @ CLUSTER > 0.9 * 25)
    on_sky, cap = matter.flux(population.universe, 40), pixel_directions() @ CLUSTER > 0.9 * 25
    # A mean of shares is not the share of the mean where single sources matter.
    assert share == pytest.approx(
        on_sky[cap].sum() / on_sky.sum(), rel=0.03 if density > 1 else 0.15
    )
    assert share > 2 * cap.mean()
    assert (np.mean(events.source == CONTINUUM) > 0.9) == (density > 1)


def test_uniform_matter_gives_the_skies_of_a_uniform_universe(matter):
    flat = copy.copy(matter)
    flat.density, flat.fingerprint = np.ones_like(matter.density), "flat"
    universe = sky.Universe(luminosity_spread_dex=0.3, n_sources=20)
    first, second = (
        sky.Population(1e-3, 60, "auger", universe=universe, rotate=False, matter=one).draw_events(
            600, seeded(seed)
        )
        for seed, one in enumerate([flat, None])
    )
    for summary in (
        lambda events: (events.source == CONTINUUM).mean(axis=1),
        lambda events: events.directions[..., 0].mean(axis=1),
        lambda events: events.directions[..., 2].mean(axis=1),
        lambda events: events.energy_eev.ravel(),
    ):
        assert ks_2samp(summary(first), summary(second)).pvalue > 1e-3


def test_a_population_records_its_matter_and_is_not_rotated_against_it(matter):
    assert plain(sky.Population(matter=matter))["matter"]["fingerprint"] == matter.fingerprint
    with pytest.raises(InputError, match="rotated against the matter"):
        sky.Population(matter=matter, rotate=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {k: v for k, v in t.items() if k != "distance"}, "distances or redshifts"),
        (lambda t: {k: v[:500] for k, v in t.items()}, "at least 1,000"),
        (lambda t: {k: v[t["b"] > -40] for k, v in t.items()}, "whole sky"),
        (lambda t: t | {"distance": 70 * t["distance"]}, "too few galaxies within"),
        (lambda t: t | {"distance": t["distance"] / 4000}, "too shallow"),
    ],
)
def test_what_cannot_trace_the_matter_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        sky.Matter(change(survey()))


def test_2mrs_shows_virgo_and_the_local_void(shared):
    matter = sky.Matter(shared / "sky/data/2mrs.csv.gz")
    places = sphere.unit_vectors(*torch.tensor([[284.0, 47.0], [74.0, 6.0]]).deg2rad()).numpy()
    shell = matter.density[np.searchsorted(DISTANCES_MPC, 15)]
    virgo, void = shell[(pixel_directions() @ places.T).argmax(axis=0)]
    assert void < 0.2 < 15 < virgo
    assert (matter.depth_mpc, matter.is_flux_limited) == (210, True)

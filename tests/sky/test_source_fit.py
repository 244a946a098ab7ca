import json

import numpy as np
import pytest
import torch
from astropy_healpix import HEALPix

from rayknit import InputError
from rayknit.core import sphere
from rayknit.sky.inputs import Catalogue, Observatory, get_observatory
from rayknit.sky.simulate import SingleSource
from rayknit.sky.source_fit import ConvergenceError, SourceFit, fit_source, markov, sampling
from rayknit.sky.source_fit.posterior import position_angles


def fitted(scenario, n_skies, n_sweeps=400, may_disagree=0):
    """Yield fits that start from poor membership probabilities, each with its sky."""
    skies, random = (
        scenario.draw(n_skies, torch.Generator().manual_seed(2)),
        np.random.default_rng(2),
    )
    for index in range(n_skies):
        sky = skies[index]
        membership = random.random(scenario.n_events) * np.where(sky.member, 1, 0.05)
        arrays = sky.directions.numpy(), sky.energy_eev.numpy()
        try:
            yield fit_source(*arrays, membership, scenario.exposure, index, n_sweeps), sky
        except ConvergenceError:  # as about one fit in a hundred does
            if (may_disagree := may_disagree - 1) < 0:
                raise


@pytest.mark.parametrize(
    "scenario",
    [
        SingleSource(100, 15),
        SingleSource(100, 25, "mixed", "auger", angular_resolution_deg=1, energy_resolution=0.07),
    ],
    ids=["helium", "mixed with a detector"],
)
def test_regions_cover(scenario):
    covered = []
    for fit, sky in fitted(scenario, 60, may_disagree=2):
        source, deflection = sky.source.double().numpy(), sky.deflection.double().numpy()
        angle = np.degrees(position_angles(source, deflection))
        for confidence in 0.68, 0.95:
            _, low, high = fit.strength(confidence)
            _, first, last = fit.position_angle_deg(confidence)
            covered += [
                fit.credible_level(source[None])[0] <= confidence,
                low <= 2 * np.linalg.norm(deflection) <= high,
                (angle - first) % 360 <= last - first,
            ]
    # The margins are three standard errors.
    at_68, at_95 = np.reshape(covered, (-1, 2, 3)).mean(axis=0)
    assert at_68 == pytest.approx(0.68, abs=0.18)
    assert (at_95 > 0.86).all()


@pytest.mark.parametrize(("composition", "charge"), [("nitrogen", 7), ("mixed", 2)])
def test_a_bright_source_is_recovered(composition, charge):
    scenario = SingleSource(400, 150, composition, coherent=5, turbulent=0.4)
    ((fit, sky),) = fitted(scenario, 1)
    assert np.degrees(np.arccos(fit.direction @ sky.source.numpy())) < 3
    assert fit.strength(0.68)[0] == pytest.approx(5 * charge, rel=0.05)
    assert round(fit.mixed_probability) == (composition == "mixed")
    assert fit.as_dict()["n_source_events"] == pytest.approx(150, abs=15)
    assert fit.as_dict() == next(fitted(scenario, 1))[0].as_dict()


@pytest.mark.parametrize("equal_energies", [False, True])
def test_a_sky_without_a_track_gives_a_wide_region(equal_energies):
    scenario = SingleSource(50, 0)
    sky = scenario.draw(1, torch.Generator().manual_seed(0))[0]
    energy_eev = np.full(50, 50.0) if equal_energies else sky.energy_eev.numpy()
    fit = fit_source(sky.directions.numpy(), energy_eev, np.zeros(50), scenario.exposure, 0, 400)
    assert fit.area_deg2(0.95) > 1000
    json.dumps(fit.as_dict(), allow_nan=False)


def test_a_blob_gets_no_deflection_and_a_track_gets_one():
    scenario, generator = SingleSource(100, 20, coherent=8, turbulent=0.5), torch.Generator()
    sky = scenario.draw(1, generator.manual_seed(3))[0]
    arguments = sky.energy_eev.numpy(), sky.member.numpy(), "uniform"
    track = fit_source(sky.directions.numpy(), *arguments)
    table, drawn = track.as_dict(), track.track([50, 1e6])
    assert np.arccos(drawn[0] @ track.direction) * 50 == pytest.approx(table["strength_rad_eev"])
    heading = np.degrees(position_angles(track.direction, drawn[1] - track.direction)) % 360
    assert heading == pytest.approx(table["position_angle_deg"], abs=0.01)

    sky.directions[:20] = sphere.fisher(sky.source.expand(20, 3), np.radians(4), generator)
    blob = fit_source(sky.directions.numpy(), *arguments)
    assert blob.as_dict()["strength_rad_eev"] is blob.as_dict()["position_angle_deg"] is None
    assert "not measured" in str(blob)
    assert blob.credible_level(sky.source.numpy()[None]) < 0.95


@pytest.mark.parametrize("width", [2, 10, 30])
@pytest.mark.parametrize("strength", [0, 30, 200])
def test_the_density_of_a_source_adds_up_to_one_over_the_whole_prior(strength, width):
    directions = HEALPix(64).healpix_to_xyz(np.arange(12 * 64**2))
    ratios = np.zeros(len(directions[0]))
    problem = sampling._problem(np.transpose(directions), ratios + 50, get_observatory("uniform"))
    state = np.array([*np.eye(3).ravel(), strength, width, 10, 0, 0.02, 0.3])
    markov._add_nucleus(ratios, state, problem, 1.0, 1.0, problem.weights[0])
    assert 4 * np.pi * ratios.mean() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("composition", ["helium", "mixed", "nitrogen"])
def test_passing_over_far_events_leaves_the_posterior_as_it_is(composition):
    sky = SingleSource(500, 30, composition).draw(1, torch.Generator().manual_seed(1))[0]
    directions, member = sky.directions.double().numpy(), sky.member.double().numpy()
    order, random = sampling._from_the_pattern_out(directions, member), np.random.default_rng(0)
    energy_eev = sky.energy_eev.double().numpy()[order]
    problem = sampling._problem(directions[order], energy_eev, get_observatory("uniform"))
    whole = problem._replace(distances=0 * problem.distances)
    states = sampling._guesses(problem, member[order], random)
    assert min(markov._n_in_reach(state, problem, 1.0) for state in states) < 250
    found, exact = ([markov.log_posterior(one, p) for one in states] for p in (problem, whole))
    np.testing.assert_allclose(found, exact, atol=1e-6)


def test_trading_width_for_resolution_has_its_jacobian_and_can_be_undone():
    problem = sampling._problem(np.eye(3), np.full(3, 50.0), get_observatory("ta"))
    start = np.array([*np.eye(3).ravel(), 10, 1.5, 10, 0, 0.02, 0.1, 0])
    state, wider = start.copy(), start.copy()
    wider[markov.WIDTH] *= np.exp(1e-6)
    log_jacobian = markov._propose(state, problem, markov.TRADE, np.array([0.7, 0.5]))
    markov._propose(wider, problem, markov.TRADE, np.array([0.7, 0.5]))
    slope = np.log(wider[markov.WIDTH] / state[markov.WIDTH]) / 1e-6
    assert log_jacobian == pytest.approx(np.log(slope), rel=1e-4)
    markov._propose(state, problem, markov.TRADE, np.array([0.3, 0.5]))
    np.testing.assert_allclose(state, start)


def test_r_hat_tells_chains_that_agree_from_those_that_do_not():
    samples = np.random.default_rng(0).normal(size=(4, 2000, 2))
    samples[..., 1] = 0
    assert sampling.split_r_hat(samples) == pytest.approx(1, abs=0.005)
    apart, drifting = samples.copy(), samples.copy()
    apart[0, :, 0] += 1
    drifting[:, :1000, 0] += 1
    # The halves' means have the variances 3/14 and 2/7, and each half has 1.
    assert sampling.split_r_hat(apart) == pytest.approx(np.sqrt(1 + 3 / 14), abs=0.02)
    assert sampling.split_r_hat(drifting) == pytest.approx(np.sqrt(1 + 2 / 7), abs=0.02)


def test_chains_run_longer_until_they_agree_and_otherwise_give_no_region(monkeypatch):
    ((fit, _),) = fitted(SingleSource(100, 15), 1, n_sweeps=100)
    assert 1 < fit.r_hat <= 1.05
    monkeypatch.setattr(sampling, "_LENGTHS", (1,))
    with pytest.raises(InputError, match="still disagree"):
        next(fitted(SingleSource(100, 15), 1, n_sweeps=100))


@pytest.mark.parametrize("name", ["auger", "ta", "agasa", "35:45"])
def test_the_prior_reaches_past_the_observatorys_resolutions(name):
    problem = sampling._problem(np.eye(3).repeat(3, axis=0), np.full(9, 50), get_observatory(name))
    site = get_observatory("agasa" if ":" in name else name)
    assert np.degrees(problem.max_angle_resolution) > 1.4 * site.angular_resolution_deg
    assert problem.max_energy_resolution > 1.4 * site.energy_resolution


@pytest.mark.parametrize(
    ("scale", "n_energies", "n_memberships"), [(1, 8, 9), (1, 10, 10), (1, 9, 12), (np.nan, 9, 9)]
)
def test_the_chain_gets_only_events_that_it_can_take(scale, n_energies, n_memberships):
    directions = scale * np.eye(3).repeat(3, axis=0)
    with pytest.raises(InputError):
        fit_source(directions, np.full(n_energies, 50), np.ones(n_memberships), "uniform")


def test_the_fit_refuses_and_scales_arrays_as_a_model_does():
    scenario = SingleSource(60, 25, coherent=8, turbulent=0.3)
    sky = scenario.draw(1, torch.Generator().manual_seed(3))[0]
    directions, energy_eev, member = (
        x.numpy() for x in (sky.directions, sky.energy_eev, sky.member)
    )
    with pytest.raises(InputError, match="as logarithms"):
        fit_source(directions, 18 + np.log10(energy_eev), member, "uniform")
    with pytest.raises(InputError, match="outside the field of view"):
        fit_source(directions, energy_eev, member, "ta")
    scaled = Observatory(scenario.exposure, energy_scale=2)
    fit = fit_source(directions, energy_eev / 2, member, scaled)
    assert fit.strength(0.68)[0] == pytest.approx(16, rel=0.15)


@pytest.fixture(scope="module")
def round_posterior():
    """A Fisher distribution of 2° around RA 0°, Dec 0°, deflected to the east."""
    centre = torch.tensor([1.0, 0, 0]).double().expand(4000, 3)
    sources = sphere.fisher(centre, np.radians(2), torch.Generator().manual_seed(0)).numpy()
    return SourceFit(sources, np.cross([0, 0, 1], sources), *np.full((3, 4000), 10.0), 0.0)


def test_regions_of_a_known_posterior(round_posterior):
    radius = 2 * np.sqrt(-2 * np.log(0.32))
    (outline,) = round_posterior.outlines(0.68)
    assert np.degrees(np.arccos(outline[:, 0])) == pytest.approx(radius, rel=0.08)
    assert round_posterior.area_deg2(0.68) == pytest.approx(np.pi * radius**2, rel=0.15)
    assert round_posterior.position_angle_deg(0.68)[0] == pytest.approx(90)
    np.testing.assert_allclose(
        round_posterior.track([20])[0], [np.cos(0.5), np.sin(0.5), 0], atol=0.01
    )


def test_objects_in_the_region(round_posterior):
    ra = torch.tensor([4.0, 7, 1, 180]).double().deg2rad()
    catalogue = Catalogue(("edge", "out", "in", "far"), sphere.unit_vectors(ra, 0 * ra).numpy())
    objects = round_posterior.objects_in_region(catalogue)
    assert [item.name for item in objects] == ["in", "edge"]
    assert objects[1].credible_level == pytest.approx(1 - np.exp(-2), abs=0.03)

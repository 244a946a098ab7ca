"""Sources of several kinds: the evidence against plain sums, and what is found and invented."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp
from scipy.stats import norm

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.sky.inference.sources import find_sources
from rayknit.sky.inputs.targets import read_targets
from rayknit.sky.physics.exposure import JointExposure
from rayknit.sky.physics.galaxy.paths import Arrivals, heavy_shares
from rayknit.sky.region import cell_centres
from rayknit.sky.source_fit import grid, markov, sampling, several
from rayknit.sky.source_fit.patterns import Patterns, blocks

CASES = Path(__file__).parent / "cases"
AUGER, ONE_FIELD = sky.get_observatory("auger"), ("jf12",)
CEN_A = read_targets("Cen A").directions


def arrays(scenario, seed=0):
    drawn = scenario.draw(1, torch.Generator().manual_seed(seed))[0]
    return sphere.normalised(drawn.directions.double()).numpy(), drawn.energy_eev.double().numpy()


def found(directions, energy_eev, site=AUGER, least=10, **options):
    options = {"min_bayes_factor": least, "fields": ONE_FIELD} | options
    return find_sources(directions, energy_eev, site, 0, **options)


@pytest.fixture(scope="module")
def cen_a():
    return sky.read_events(CASES / "cen_a_nitrogen.csv")


def test_nitrogen_from_cen_a_is_led_back_to_it(cen_a):
    (source,) = sky.locate(cen_a.table, "auger")
    assert source.credible_level(CEN_A) < 0.68 and source.area_deg2(0.95) < 1000
    assert source.straight.credible_level(CEN_A) > 0.95
    assert source.kinds["field"] > 0.99 and not source.is_deflected
    assert next(iter(source.compositions)) == "nitrogen"
    assert next(iter(source.fields)).startswith("uf23")
    assert source.n_source_events == pytest.approx(60, abs=15)
    assert norm.logsf(source.significance) == pytest.approx(-source.log_bayes_factor)
    json.dumps(source.as_dict(), allow_nan=False)


def test_the_kernel_gives_the_likelihood_of_the_tables_flux(cen_a):
    """The reference has the tracked table's own flux, and a fine sum over the source's share."""
    site, n = replace(AUGER, energy_resolution=0.0), len(cen_a)
    patterns = Patterns(cen_a.directions, cen_a.energy_eev, site, ("uf23-base",))
    wanted = "nitrogen and silicon", 1.0, 1.0, 0.5
    (which,) = np.flatnonzero([pattern[2:6] == wanted for pattern in patterns.patterns])[:, None]
    parent = np.argmax(cell_centres(2, np.arange(192)) @ CEN_A.T, axis=0)
    pixels = 16 * parent + np.arange(16)
    seen = patterns.seen(which, 4, pixels[None])
    given = np.ones(n), 0.0, which, 0 * which, blocks(2, parent), seen, *grid.share_prior(n)
    log_ratio = grid.evidence(patterns.spots, *given)[0, 0]

    def flux(directions, energy_eev):
        options = {"smearing": 0.5, "blur": np.radians(1)}
        sources, energy = torch.tensor(cell_centres(4, pixels)), torch.as_tensor(energy_eev).float()
        arrivals = Arrivals(torch.as_tensor(directions))
        return arrivals.flux(sources, "uf23-base", energy, heavy_shares(energy), **options).numpy()

    isotropic = AUGER.exposure.sample((150 * n,), torch.Generator().manual_seed(0))
    mean = flux(isotropic, np.tile(cen_a.energy_eev, 150)).mean(axis=0)
    assert seen[0] == pytest.approx(mean, rel=0.04)
    ratios = flux(cen_a.directions, cen_a.energy_eev) / seen
    shares = np.geomspace(3 / n, 0.95, 200)[:, None, None]
    exact = logsumexp(np.log1p(shares * (ratios - 1)).sum(axis=1), axis=0) - np.log(200)
    assert exact.max() > 25
    assert log_ratio == pytest.approx(exact, abs=0.25)


def test_a_source_is_seen_by_each_observatory_at_its_own_energies():
    generator, energies = torch.Generator().manual_seed(0), (np.full(30, 45.0), np.full(10, 90.0))
    parts, recorded_by = (AUGER.exposure, sky.get_exposure("ta")), np.repeat([0, 1], [30, 10])
    directions = sphere.random_directions((40,), generator).double().numpy()
    energy_eev, everywhere = np.concatenate(energies), np.arange(192)[None]

    def seen(exposure, rows, *more):
        site = replace(AUGER, exposure=exposure)
        patterns = Patterns(directions[rows], energy_eev[rows], site, ONE_FIELD, *more)
        return patterns.seen(np.array([15]), 2, everywhere)

    joint = seen(JointExposure(parts, energies), slice(None), None, recorded_by)
    apart = 0.75 * seen(parts[0], slice(30)) + 0.25 * seen(parts[1], slice(30, 40))
    assert joint == pytest.approx(apart, abs=0.05)


def test_a_tracks_evidence_is_the_likelihoods_mean_over_its_prior():
    scenario = sky.SingleSource(10, 8, coherent=5, turbulent=9)
    rng, n = np.random.default_rng(0), 60_000
    chains = sampling.Chains(*arrays(scenario), np.ones(10), sky.get_observatory("uniform"), rng)
    chains.run(1500)
    problem = chains._problem
    scale = markov.STRENGTH_SCALE
    strengths = (
        scale / (1 - rng.uniform(0, markov.MAX_STRENGTH / (scale + markov.MAX_STRENGTH), n)) - scale
    )
    states = np.column_stack(
        [
            Rotation.random(n, rng).as_matrix().reshape(n, 9),
            strengths,
            np.exp(rng.uniform(*np.log([markov.MIN_WIDTH, markov.MAX_WIDTH]), n)),
            np.exp(rng.uniform(*np.log([markov.MIN_COUNT, 10]), n)),
            rng.integers(2, size=n),
            rng.uniform(0, [problem.max_angle_resolution, problem.max_energy_resolution], (n, 2)),
        ]
    )
    heights = [markov.log_posterior(state, problem) for state in states]
    exact = logsumexp(heights + 2 * np.log1p(strengths / scale)) - np.log(n)
    assert exact > 1
    assert chains.log_evidence() == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize("n_signal", [0, 25], ids=["the first", "a further one"])
def test_a_source_is_invented_less_often_than_its_bayes_factor_says(monkeypatch, n_signal):
    """At a Bayes factor of 5 that is 1 in 5 skies. No source of the skies is in JF12's pattern."""
    monkeypatch.setattr(several, "FURTHER_BAYES_FACTOR", 5)
    scenario = sky.SingleSource(80, n_signal, "mixed", "auger", coherent=6, turbulent=0.8)
    counts = np.array([len(found(*arrays(scenario, seed), least=5)) for seed in range(8)])
    assert (counts >= bool(n_signal)).all()
    assert np.sum(counts > bool(n_signal)) <= 2


def test_a_track_and_a_blob_are_told_apart_whatever_the_order_of_the_rows():
    scenario = sky.SingleSource(150, 25, observatory="auger", coherent=9, turbulent=0.4)
    (directions, energy_eev), generator = arrays(scenario, 1), torch.Generator().manual_seed(1)
    centre = torch.tensor(np.array([1, 1, -1]) * -(np.sign(directions[0]) ** [1, 1, 0]) / 3**0.5)
    centre[2] = -abs(centre[2])
    directions[-30:] = sphere.fisher(centre.expand(30, 3), np.radians(5), generator)
    track, blob = found(directions, energy_eev)
    assert (track.kind, track.is_deflected, blob.is_deflected) == ("track", True, False)
    assert track.strength(0.68)[0] == pytest.approx(18, rel=0.15)
    assert blob.blob_width_deg == pytest.approx(5, rel=0.3)
    assert blob.credible_level(centre.numpy()[None]) < 0.95
    assert track.members[:25].all() and blob.members[-30:].sum() >= 27
    assert (track.membership + blob.membership).max() <= 1

    again = found(directions[::-1], energy_eev[::-1])[0]
    assert again.as_dict() == track.as_dict()
    np.testing.assert_array_equal(again.membership[::-1], track.membership)


def test_charge_estimates_name_the_nucleus_and_add_evidence():
    settings = {"field": "jf12", "observatory": "auger", "charge_resolution": 0.3}
    settings |= {"n_events": 200, "n_signal": 30, "sources": ("Cen A",), "composition": "He"}
    table = sky.event_table(sky.TrackedSources(**settings))
    table["charge"][~table["member"]] *= 3.5
    (told,) = sky.locate(table, "auger", fields="jf12", charge_resolution=0.3)
    (untold,) = sky.locate(table["ra", "dec", "energy"], "auger", fields="jf12")
    assert told.compositions["protons"] < 0.01 < untold.compositions["protons"]
    assert told.log_bayes_factor > untold.log_bayes_factor + 10
    assert told.credible_level(CEN_A) < 0.95


def test_what_the_null_skies_have_is_no_source():
    generator, energy_eev = torch.Generator().manual_seed(0), np.geomspace(40, 100, 600)
    dipolar = replace(AUGER, exposure=AUGER.exposure.with_dipole(sky.Dipole(0.7, 100, -20)))
    directions = sphere.normalised(dipolar.exposure.sample((600,), generator).double()).numpy()
    assert found(directions, energy_eev) and not found(directions, energy_eev, dipolar)

    southern = sky.get_exposure("-60:60").sample((600,), generator).double().numpy()
    assert found(southern, energy_eev) and not found(southern, energy_eev, trust_exposure=False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fields": ["jf13"]}, "no Galactic field"),
        ({"fields": []}, "at least one"),
        ({"min_bayes_factor": -1}, "0 or more"),
        ({"charge_resolution": 0.3}, "with charge estimates"),
        ({"observatory": "ta"}, "outside the field of view"),
        ({"observatory": "uniform"}, "give trust_exposure=False"),
        ({"dipole": sky.Dipole(0.1, 0, 0), "trust_exposure": False}, "is trusted"),
        ({"min_energy": 1000}, "1000"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        sky.locate(CASES / "two_sources.csv", **{"observatory": "auger"} | options)

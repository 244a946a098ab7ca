"""The catalogue likelihood, against sums that are written out and against counted null skies."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.table import Table
from scipy import optimize, stats

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.sky.correlation.flux import Way
from rayknit.sky.correlation.likelihood import log_ratios
from rayknit.sky.inference.significance import NullDistribution, NullSampler
from rayknit.sky.physics.exposure import JointExposure
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.simulate import Isotropic
from rayknit.sky.skies import coordinates_deg

AUGER, TA = sky.get_exposure("auger"), sky.get_exposure("ta")
MARKUP = "<b>$x$ & M 82</b>"
TABLE = {
    "name": ["south", "pole", MARKUP],
    "ra": [196.4, 11.9, 149.0],
    "dec": [-49.5, -25.3, 69.7],
    "flux": [6.0, 6.0, 7.0],
    "distance": [3.0, 30.0, 4.0],
}
OBJECTS = sky.read_catalogue(TABLE)
WEIGHTS = OBJECTS.flux * np.exp(-OBJECTS.distance_mpc / 40)
PIXELS = paths.pixel_centres(32)
PLAIN = sky.Correlation(OBJECTS, "none", attenuation=40)
FIELDS = sky.Correlation(OBJECTS, ["uf23-base", "JF12", "none"], attenuation=40)


def fisher_flux(directions, angle_deg, centres=OBJECTS.directions, weights=WEIGHTS):
    return np.exp((np.asarray(directions) @ centres.T - 1) / np.radians(angle_deg) ** 2) @ weights


def jf12_flux(directions, energies):
    """What the test assumes of a field 15% stronger than JF12, object by object."""
    arrivals, options = paths.Arrivals(directions), {"strength": 1.15, "blur": np.radians(1)}
    sent = arrivals.flux(
        torch.tensor(OBJECTS.directions), "jf12", energies, paths.heavy_shares(energies), **options
    )
    return sent.double().numpy() @ WEIGHTS


def simulated(n_events, n_signal, flux):
    """One sky of Auger's, whose first events are picked from isotropic ones by their `flux`."""
    generator = piece_generator(3)
    directions = AUGER.sample((20_000,), generator)
    energies = sky.Spectrum().sample((20_000,), generator)
    weights = torch.tensor(flux(directions[n_events:], energies[n_events:]))
    picked = n_events + weights.multinomial(n_signal, generator=generator)
    rows = torch.cat([picked, torch.arange(n_events - n_signal)])
    return sky.Skies(directions[None, rows], energies[None, rows])


BLURRED = simulated(600, 60, lambda directions, _: fisher_flux(directions, 12))
DEFLECTED = simulated(600, 70, jf12_flux)


def direct_fit(directions, exposure=AUGER, **objects):
    """Return Auger's TS, signal fraction and angle, with no map and no grid."""
    seen = exposure.without_dipole.density(PIXELS).numpy()
    vector = np.zeros(3) if exposure.dipole is None else exposure.dipole.vector
    null = (1 + directions @ vector) / np.average(1 + PIXELS.numpy() @ vector, weights=seen)

    def loss(values):
        mean = np.average(fisher_flux(PIXELS, values[1], **objects), weights=seen)
        ratio = fisher_flux(directions, values[1], **objects) / mean / null
        return -2 * np.log1p(values[0] * (ratio - 1)).sum()

    options = {"xatol": 0.01, "fatol": 0.003}
    fit = optimize.minimize(loss, [0.1, 12], method="Nelder-Mead", options=options)
    return -fit.fun, *fit.x


@pytest.mark.parametrize("exposure", [AUGER, AUGER.with_dipole(sky.Dipole(0.3, 150, -30))])
def test_without_a_field_it_is_augers_likelihood_at_each_threshold(exposure):
    scan = PLAIN.scanning((55, 41, 48))
    directions, energies = BLURRED.directions[0].numpy(), BLURRED.energy_eev[0].numpy()
    expected = np.array([direct_fit(directions[energies >= e], exposure) for e in (41, 48, 55)])
    (best,), (statistic, fraction, angle) = scan.describe(BLURRED, exposure), expected[0]
    np.testing.assert_allclose(best.statistics, expected[:, 0], rtol=0.004, atol=0.05)
    assert scan.evaluate(BLURRED, exposure) == pytest.approx(statistic, rel=0.004)
    assert (best.min_energy_eev, best.n_events) == (41, (energies >= 41).sum())
    assert (best.signal_fraction, best.angle_deg) == pytest.approx((fraction, angle), rel=0.02)


def test_the_faint_objects_of_a_large_catalogue_are_merged_at_little_cost(monkeypatch):
    monkeypatch.setattr("rayknit.sky.correlation.flux._N_KEPT_APART", 5)
    centres = sphere.fisher(
        torch.tensor(OBJECTS.directions).repeat(30, 1), 0.05, piece_generator(0)
    )
    ra, dec = coordinates_deg(centres.numpy())[:2]
    flux = 1 / np.arange(1, 91)
    test = sky.Correlation({"ra": ra, "dec": dec, "flux": flux}, "none", attenuation="none")
    expected = direct_fit(BLURRED.directions[0].numpy(), centres=centres.numpy(), weights=flux)[0]
    assert len(test.signal.groups.centres) < 70
    assert test.evaluate(BLURRED, AUGER) == pytest.approx(expected, rel=0.01)
    fit = test.fit(BLURRED, AUGER)
    assert fit.model.objects.attributed_events.sum() == pytest.approx(
        fit.model.membership.sum(), rel=1e-3
    )


def test_a_field_gives_the_likelihood_of_its_paths_and_is_told_from_the_others():
    directions, energies = DEFLECTED.directions[0], torch.full((600,), 45.5)
    mean = np.average(jf12_flux(PIXELS, 45.5), weights=AUGER.density(PIXELS))
    excess = jf12_flux(directions, 45.5) / mean - 1
    expected = max(np.log1p(f * excess).sum() for f in np.linspace(0, 0.3, 100))
    ratios = log_ratios(FIELDS.signal, sky.Skies(directions[None], energies[None]), AUGER, ())
    index = [*FIELDS.signal.priors].index(Way("jf12", 1.15))
    assert ratios[0, 0, index] == pytest.approx(expected, rel=0.05)

    fit = FIELDS.fit(DEFLECTED, AUGER)
    assert (fit.best.field, fit.best.strength, fit.fields[0].share > 0.99) == ("jf12", 1.15, True)
    low, high = fit.best.signal_fraction_interval
    assert abs(fit.best.signal_fraction - 70 / 600) < high - low < 0.06
    assert fit.model.membership[:70].mean() > 3 * fit.model.membership[70:].mean()
    expected, attributed = fit.model.objects[1:]
    np.testing.assert_allclose(expected, attributed, atol=7)
    assert FIELDS.fit(BLURRED, AUGER).best.field == "none"


@pytest.mark.parametrize("test", [PLAIN, FIELDS])
def test_scores_ignore_the_order_of_events_and_the_other_skies(test):
    both = BLURRED.followed_by(DEFLECTED)
    scores = test.score(both.directions.flip(1), both.energy_eev.flip(1), observatory="auger")
    alone = [float(test.evaluate(one, AUGER)) for one in (BLURRED, DEFLECTED)]
    np.testing.assert_allclose(scores, alone, rtol=1e-4, atol=1e-3)


def joint_null():
    energies = sky.Spectrum().sample((150,), piece_generator(0))
    exposure = JointExposure([AUGER, TA], [energies[:110].numpy(), energies[110:].numpy()])
    dipole = sky.Dipole(0.3, 190, -40)
    return Isotropic(
        exposure.with_dipole(dipole), energies, None, (torch.arange(150) >= 110).long()
    )


@pytest.mark.parametrize("test", [PLAIN, FIELDS])
def test_p_values_are_uniform_and_weighted_skies_agree_with_counted_ones(test):
    null, test = joint_null(), test.scanning((40, 50))
    sampler = NullSampler(test, null, seed=1)
    sampler.count(8000)
    counted = replace(sampler.distribution)

    # These skies are drawn by rejection, and share no code with the null's own.
    rng, sites = np.random.default_rng(0), []
    for exposure, n_events in (AUGER, 110), (TA, 40):
        points = stats.uniform_direction(3).rvs(3000 * n_events, rng)
        density = exposure.density(torch.tensor(points)).numpy()
        density *= 1 + points @ null.exposure.dipole.vector
        kept = points[rng.uniform(0, density.max(), len(points)) < density]
        sites.append(torch.tensor(kept[: 500 * n_events]).float().reshape(500, -1, 3))
    skies = replace(null.draw(500, piece_generator(0)), directions=torch.cat(sites, dim=1))
    scores = test.evaluate(skies, null.exposure)
    p_values = np.array([counted.p_value(float(score)).estimate for score in scores])
    assert stats.kstest(2 * p_values[p_values < 0.5], "uniform").pvalue > 0.01
    assert np.mean(p_values < 0.5) == pytest.approx(0.5, abs=0.06)
    # Neither the dipole nor the lists' different views of the catalogue look like a signal.
    assert np.median(counted.direct) < 1.5

    score = np.quantile(counted.direct, 0.99)
    sampler.distribution = NullDistribution(counted.identity, counted.direct[:100])
    sampler._tilt(score, sky.Precision(), most_skies=2000)
    p = sampler.distribution.p_value(score)
    assert (p.method, p.relative_error < 0.12) == ("importance sampling", True)
    assert p.value == pytest.approx(0.01, rel=0.3)


def test_the_far_tail_is_that_of_wilks():
    # With one threshold the angle is the only trial, and it costs a factor of a few.
    sampler = NullSampler(PLAIN, Isotropic(AUGER, BLURRED.energy_eev[0]))
    p = sampler.p_value(36.0, sky.Precision(min_skies=600, smallest_p_value=1e-12))
    assert (p.method, p.is_bound) == ("importance sampling", False)
    assert 1.5 < p.value / stats.norm.sf(6) < 8


def test_a_catalogue_out_of_view_has_no_signal_and_the_result_says_why():
    ra, dec = coordinates_deg(TA.sample((60,), piece_generator(0)).numpy())[:2]
    events = {"ra": ra, "dec": dec, "energy": np.linspace(40, 100, 60)}
    south = {"ra": [201.4], "dec": [-60], "flux": [1], "distance": [4]}
    result = sky.correlate(events, "ta", south, "none", precision=sky.Precision(min_skies=1))
    assert (result.signal_fraction, result.membership.max(), result.p_value > 0.3) == (0, 0, True)
    assert "100% of the catalogue's flux comes from outside" in result.notes[0]


def test_attenuation_weakens_far_objects_most_at_high_energies():
    table = {"ra": [0, 100, 200], "dec": [0, 0, 0], "flux": [1, 1, 1], "distance": [1, 100, np.nan]}
    objects = sky.Correlation(table, "none", attenuation=sky.Universe()).objects
    near, far, unknown = objects.shares(np.array([10**1.6, 80]), above=True)
    assert far[0] / near[0] == pytest.approx(0.163, rel=0.05)  # from the full table of astrotools
    assert far[1] / near[1] < 0.03
    np.testing.assert_allclose(unknown, (near + far) / 2)
    assert "mean attenuation of the others: row 3" in objects.notes[0]


def test_weights_and_ranges_of_distance():
    table = TABLE | {"distance": [0.7, 2, 4]}
    test = sky.Correlation(table, weights="candle", attenuation="none")
    assert list(test.objects.brightness) == [1, 0.25]
    assert "within 1 Mpc are left out (--min-distance): south" in test.objects.notes[0]
    chosen = sky.Correlation(table, weights="equal", min_distance_mpc=0, max_distance_mpc=3).objects
    assert (list(chosen.indices), list(chosen.brightness)) == ([0, 1], [1, 1])


@pytest.mark.parametrize(
    ("without", "settings", "message"),
    [
        ("", {"field": "jf13"}, "must be one of all, jf12"),
        ("", {"field": "none", "composition": "helium"}, "give no composition"),
        ("", {"attenuation": -3}, "attenuation"),
        ("", {"min_distance_mpc": 500}, "no object with a flux from 500"),
        ("", {"min_distance_mpc": 5, "max_distance_mpc": 2}, "must lie above"),
        ("", {"smearing": 5}, "Unknown setting 'smearing'"),
        ("flux", {}, "no fluxes or magnitudes.*--weights equal"),
        ("distance", {"attenuation": 100}, "no distances"),
        ("distance", {"min_distance_mpc": 3}, "no distances"),
        ("distance", {"weights": "candle"}, "candles need distances"),
    ],
)
def test_settings_that_cannot_act_are_refused(without, settings, message):
    with pytest.raises(InputError, match=message):
        sky.Correlation({key: TABLE[key] for key in TABLE if key != without}, **settings)


def test_the_command_writes_its_result_and_reuses_its_null(rayknit, tmp_path):
    ra, dec = coordinates_deg(DEFLECTED.directions[0].numpy())[:2]
    Table({"ra": ra, "dec": dec, "energy": DEFLECTED.energy_eev[0].numpy()}).write(
        tmp_path / "events.csv"
    )
    Table(TABLE).write(catalogue := tmp_path / "objects.csv")
    settings = "--field", "jf12", "none", "uf23-base", "--attenuation", 40, "--scan-energy", 40, 42
    settings += "--smallest-p", 1e-4
    settings += "--observatory", "auger", "--catalogue", catalogue, "--out", tmp_path / "out"
    status, text, _ = rayknit(
        "sky", "correlate", tmp_path / "events.csv", *settings, "--null-skies", 600
    )
    record = json.loads((tmp_path / "out/result.json").read_text())
    assert (status, "jf12 100%" in text, record["field"]) == (0, True, "jf12")
    assert (record["p_value_is_bound"], record["p_value_error"]) == (True, None)
    assert (record["p_value"] < 1e-4, record["significance"] > 3.7) == (True, True)
    assert record["statistic"] == pytest.approx(max(record["statistics"]), abs=0.01)
    assert [one["name"] for one in record["provenance"]["inputs"]] == ["events.csv", "objects.csv"]
    events, objects = (Table.read(tmp_path / f"out/{name}.ecsv") for name in ("events", "objects"))
    n_signal = record["signal_fraction"] * record["n_events"]
    for counts in events["membership"], objects["attributed_events"], objects["expected_events"]:
        assert counts.sum() == pytest.approx(n_signal, rel=0.03)
    page = (tmp_path / "out/report.html").read_text()
    assert (MARKUP in page, "&lt;b&gt;$x$ &amp; M 82" in page) == (False, True)

    stored = {"stored_null": tmp_path / "out/null.safetensors", "scan_energy": (40, 42)}
    stored["locate"] = False
    stored["precision"] = sky.Precision(0.25, 1e-4, 600)
    again = sky.search(
        tmp_path / "events.csv", "auger", model=FIELDS, further_trials=False, **stored
    )
    assert (again.p_value, again.notes) == (record["p_value"], ())


def test_augers_starburst_result(shared):
    """ApJ 935, 170 has TS = 25.0 at 38 EeV, and f = 9.44% and 15.3° above 40 EeV."""
    events = sky.read_events(*(shared / "sky/data").glob("AugerApJS2022*"))
    test = sky.Correlation(shared / "sky/data/Lunardini_SBG_catalog.dat", "none")
    listed = sky.Skies.from_arrays(events.directions, events.energy_eev)
    (best,) = test.scanning(range(32, 81)).describe(listed, AUGER)
    assert (best.min_energy_eev, max(best.statistics)) == (38, pytest.approx(25, abs=1.3))
    (best,) = test.describe(listed.above(40), AUGER)
    assert best.signal_fraction == pytest.approx(0.0944, abs=0.007)
    assert best.angle_deg == pytest.approx(15.3, abs=0.4)

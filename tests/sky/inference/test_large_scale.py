import json

import numpy as np
import pytest
import sky_dipole_coverage as coverage
import torch
from astropy.coordinates import SkyCoord
from astropy.table import Table
from scipy import special, stats
from scipy.integrate import simpson

from rayknit import InputError, sky
from rayknit.report.sky_dipole import FILES
from rayknit.sky.inference.large_scale.estimates import Amplitude
from rayknit.sky.inference.large_scale.likelihood_ratio import ChiSquare
from rayknit.sky.inference.large_scale.measurement import Events, first_harmonic, fit_multipoles
from rayknit.sky.skies import coordinates_deg

TRUTH = sky.Dipole(0.2, 100, -35)
AUGER_LIST = "sky/data/AugerApJS2022_Yr_JD_UTC_Th_Ph_RA_Dec_E_Expo.dat"


def table_of(observatory, n_events, dipole=TRUTH.vector, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ra, dec, *_ = coordinates_deg(
        coverage.draw(observatory, n_events, dipole, generator).directions
    )
    energy = 8 * np.random.default_rng(seed).random(n_events) ** -0.5
    return Table({"ra": ra, "dec": dec, "energy": energy})


@pytest.fixture(scope="module")
def events():
    return table_of("auger", 6000)


@pytest.fixture(scope="module")
def result(events):
    return sky.dipole(events, "auger")


def test_the_first_harmonic_is_rayleighs(events, result):
    ra, harmonic = np.radians(events["ra"]), result.first_harmonic
    a, b = 2 * np.cos(ra).mean(), 2 * np.sin(ra).mean()
    assert (harmonic.a.value, harmonic.b.value) == pytest.approx((a, b))
    assert harmonic.a.error == pytest.approx(np.sqrt(2 / 6000), rel=0.02)
    assert harmonic.phase.value_deg == pytest.approx(np.degrees(stats.circmean(ra)))
    assert np.log(result.p_value) == pytest.approx(-6000 * (a * a + b * b) / 4, rel=0.005)
    lever = np.cos(np.radians(events["dec"])).mean()
    assert harmonic.equatorial_dipole.value == pytest.approx(np.hypot(a, b) / lever)


def test_the_dipole_is_found_with_its_direction_and_by_energy(result):
    fit = result.dipole_fit
    assert (np.abs(result.dipole.vector - TRUTH.vector) < 3 * fit.fit.errors).all()
    assert (result.dipole.ra_deg, result.dipole.dec_deg) == pytest.approx(
        (fit.ra.value_deg, fit.dec.value_deg)
    )
    galactic = SkyCoord(fit.ra.value_deg, fit.dec.value_deg, unit="deg").galactic
    assert (fit.l_deg, fit.b_deg) == pytest.approx((galactic.l.deg, galactic.b.deg))
    assert fit.test.significance > 5 > 2.5 > result.quadrupole_fit.test.significance
    assert [one.low_eev for one in result.bins] == [8, 16, 32, 64]
    assert sum(one.n_events for one in result.bins) == result.n_events == 6000
    assert not result.notes
    assert "towards" in str(result)


def test_a_sky_like_augers_of_2017_gives_its_published_values():
    # arXiv:1709.07321 and PoS(ICRC2017)523. A sky without noise has the published dipole.
    exposure = sky.get_exposure("auger").with_dipole(sky.Dipole(0.065, 100, -24))
    quantiles = torch.tensor(stats.qmc.Sobol(2, seed=0).random_base2(15)).float()
    directions = exposure.directions_at(quantiles[:, 0], exposure.sin_dec_at(quantiles[:, 1]))
    lists = [Events(directions.double().numpy(), np.ones(2**15), exposure.without_dipole)]
    harmonic, (fit, _) = first_harmonic(lists), fit_multipoles(lists)
    assert harmonic.amplitude.value == pytest.approx(0.047, abs=0.001)
    assert harmonic.test.significance == pytest.approx(stats.norm.isf(2.6e-8), abs=0.15)
    assert (fit.ra.error_deg, fit.dec.error_deg) == pytest.approx((10, 12), abs=1.5)
    assert (fit.l_deg, fit.b_deg) == pytest.approx((233, -13), abs=1.5)


def test_the_quadrupoles_amplitude_is_the_root_mean_square_of_its_entries(result):
    zz, difference, xy, xz, yz = result.quadrupole_fit.fit.values[3:]
    entries = [(difference - zz) / 2, (-difference - zz) / 2, zz, *[xy, xz, yz] * 2]
    found = result.quadrupole_fit.quadrupole_amplitude.value
    assert found == pytest.approx(np.sqrt(np.mean(np.square(entries))))


@pytest.mark.parametrize(("n_events", "length"), [(30, 9.5), (30, 19.5), (57, 28), (300, 67)])
def test_the_p_value_is_that_of_a_random_walk_down_to_five_sigma(n_events, length):
    # Kluyver's integral. exp(-N r² / 4) is 7 times too high in the second case.
    x = np.linspace(0, 3, 30_001)
    exact = 1 - length * simpson(special.j1(length * x) * special.j0(x) ** n_events, x=x)
    ra = np.arccos((length - n_events % 2) / (n_events - n_events % 2))
    ra = np.append(np.tile([ra, -ra], n_events // 2), [0] * (n_events % 2))
    directions = np.column_stack([np.cos(ra), np.sin(ra), 0 * ra])
    found = first_harmonic([Events(directions, np.ones(n_events), None)]).test.p_value
    assert found == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(
    ("sizes", "amplitude"), [({"auger": 150}, 0), ({"auger": 700, "ta": 300}, 0.3)]
)
def test_p_values_are_uniform_and_errors_cover(sizes, amplitude):
    generator, dipole = torch.Generator().manual_seed(2), amplitude * coverage.TOWARDS
    found = [
        coverage.check([coverage.draw(*one, dipole, generator) for one in sizes.items()], amplitude)
        for _ in range(100)
    ]
    p_values, holds = zip(*found, strict=True)
    assert len(p_values[0]) == (1 if amplitude else 3)
    for name in p_values[0]:
        assert stats.kstest([one[name] for one in p_values], "uniform").pvalue > 0.005, name
    for name in holds[0]:
        held = np.ravel([one[name] for one in holds])
        share = 0.95 if "two" in name or "95" in name else 0.683
        assert stats.binomtest(int(held.sum()), held.size, share).pvalue > 0.002, name


@pytest.mark.parametrize("length", [2.0, 4.0, 30.0])
def test_an_amplitudes_limits_are_those_of_the_noncentral_chi_square(length):
    found = Amplitude.of(np.array([0, length, 0]) / 100, np.eye(3) / 100**2)
    ends = 100 * np.array([found.low, found.high, found.upper_limit])
    shares = stats.ncx2.cdf(length**2, 3, ends.clip(min=1e-6) ** 2)
    assert shares[1:] == pytest.approx([0.159, 0.05], abs=0.005)
    assert shares[0] == pytest.approx(min(0.841, stats.chi2.cdf(length**2, 3)), abs=0.005)


@pytest.mark.parametrize("truth", [(0, 0, 8), (3, 0, 0)])
def test_an_upper_limit_covers_when_one_error_is_much_the_largest(truth):
    errors = np.array([1, 1, 4])
    measured = truth + errors * special.ndtri(stats.qmc.Sobol(3, seed=1).random(128))
    limits = [Amplitude.of(one, np.diag(errors**2.0)).upper_limit for one in measured]
    assert np.mean(np.array(limits) > np.linalg.norm(truth)) > 0.93


def test_a_vector_that_is_short_by_chance_still_has_a_limit():
    found = Amplitude.of(np.zeros(3), np.eye(3))
    assert found.low == 0 < 2 < found.upper_limit
    assert "below" in str(found)


def test_a_p_value_beyond_the_floats_is_a_bound_with_its_significance():
    test = ChiSquare(1600.0, 1)
    assert test.is_bound
    assert str(test) == "< 1.0e-300 (40.0 sigma)"
    assert test.significance == pytest.approx(40 - np.log(2) / 40, abs=1e-3)


def test_a_polar_dipole_passes_the_guard_and_is_seen_in_the_azimuths():
    # Showers are thrown in the site's own frame, with an efficiency that no exposure here has.
    random, latitude = np.random.default_rng(0), np.radians(-35.2)
    zenith = np.arcsin(np.sqrt(random.uniform(0, 0.75, 60_000)))
    azimuth = random.uniform(0, 2 * np.pi, len(zenith))
    z = np.sin(latitude) * np.cos(zenith) + np.cos(latitude) * np.sin(zenith) * np.sin(azimuth)
    table = Table({"ra": random.uniform(0, 360, len(z)), "dec": np.degrees(np.arcsin(z))})
    table["energy"], table["theta"] = 8 / random.random(len(z)) ** 0.5, np.degrees(zenith)
    table = table[1.4 * random.random(len(z)) < 1 + 0.4 * z]
    options = {"zenith_column": "theta", "energy_bins": []}
    found = sky.dipole(table, "auger-vertical", **options)
    for d_z in found.dipole_fit.components["d_z"], found.azimuth_dipoles[0]:
        assert d_z.value == pytest.approx(0.4, abs=3 * d_z.error)
        assert d_z.error < 0.02
    assert found.significance < 3
    steep = table[random.random(len(table)) < np.cos(np.radians(table["theta"])) ** 2]
    (d_z,) = sky.dipole(
        steep, "auger-vertical", right_ascension_only=True, **options
    ).azimuth_dipoles
    assert d_z.value == pytest.approx(0.4, abs=3 * d_z.error)


def test_event_weights_undo_an_uneven_exposure():
    table = table_of("auger", 30_000, np.zeros(3))
    table["live"] = 1 / (1 + 0.1 * np.cos(np.radians(table["ra"])))
    table = table[1.1 * np.random.default_rng(1).random(len(table)) < 1 / table["live"]]
    plain, weighted = (
        sky.dipole(table, "auger", event_weight_column=name, energy_bins=[])
        for name in (None, "live")
    )
    assert plain.significance > 5 > 2.5 > weighted.significance
    assert weighted.dipole_fit.test.significance < 2.5
    assert ("--event-weight-column" in plain.notes[0], weighted.notes) == (True, ())


def test_a_wrong_weight_biases_a_joint_fit_only_if_it_is_called_exact(events):
    tables = [events, table_of("ta", 3000, seed=1)]
    rates = [1 + TRUTH.vector[2] * mean_z for mean_z in (-0.39, 0.511)]
    weights = 6000 / rates[0], 3000 / rates[1]

    def d_z(factor, exact):
        sites = [sky.get_observatory("auger", weight=weights[0])]
        sites.append(sky.get_observatory("ta", weight=factor * weights[1]))
        found = sky.dipole(tables, sites, exact_weights=exact, energy_bins=[])
        assert any("disagree in flux" in note for note in found.notes) == (factor != 1)
        return found.dipole_fit.components["d_z"]

    free, exact, wrong = d_z(1.5, False), d_z(1, True), d_z(1.5, True)
    assert exact.error < 0.8 * free.error
    pulls = [abs(one.value - TRUTH.vector[2]) / one.error for one in (free, exact, wrong)]
    assert max(pulls[:2]) < 3 < 8 < pulls[2]


def test_what_a_short_list_cannot_fit_is_left_out_with_a_note():
    found = sky.dipole(table_of("agasa", 57), "agasa")
    assert (found.quadrupole_fit, found.bins) == (None, ())
    assert "to fit a quadrupole" in found.notes[0]
    assert sky.dipole(table_of("agasa", 35), "agasa").dipole is None


def test_on_augers_list_the_azimuths_that_are_derived_are_its_own(shared):
    found = sky.dipole(shared / AUGER_LIST, "auger", zenith_column="Th")
    table = found.data.events.table
    zenith, azimuth = np.radians(table["Th"]), np.radians(table["Ph"])
    augers = 2 * np.sin(azimuth).mean() / (np.cos(np.radians(35.2)) * np.sin(zenith).mean())
    assert found.azimuth_dipoles[0].value == pytest.approx(augers, rel=0.07)
    assert found.dipole_fit.vector[2] == pytest.approx(augers, abs=0.04)
    assert (found.n_events, found.overall.low_eev) == (2635, 32)


def test_the_command_writes_its_files(events, result, rayknit, tmp_path):
    path, out = tmp_path / "<b>list.csv", tmp_path / "out"
    events.write(path)
    status, printed, _ = rayknit("sky", "dipole", path, "--observatory", "auger", "--out", out)
    assert (status, {file.name for file in out.iterdir()}) == (0, set(FILES))
    assert str(result.dipole_fit.amplitude) in printed
    record = json.loads((out / "result.json").read_text())
    assert record["p_value"] == record["first_harmonic"]["p_value"] == pytest.approx(result.p_value)
    assert record["dipole"]["amplitude"]["value"] == pytest.approx(result.dipole.amplitude)
    assert np.shape(record["dipole_and_quadrupole"]["covariance"]) == (8, 8)
    assert record["provenance"]["inputs"][0]["name"] == path.name
    assert "<b>list" not in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("observatory", "options", "message"),
    [
        ("ta", {}, "field of view"),
        ("uniform", {}, "give --right-ascension-only"),
        ("auger", {"min_energy": 130}, "a dipole needs 30"),
        ("auger", {"energy_bins": [8, 300]}, "Widen --energy-bins"),
        ("auger", {"energy_bins": [4, 8]}, "from --min-energy on"),
        ("auger", {"event_weight_column": "energy"}, "from its median"),
        ("auger", {"event_weight_column": "w"}, "Correct --event-weight-column"),
        ("auger", {"zenith_column": "dec"}, "no zenith angle"),
        ("auger", {"exact_weights": True}, "several lists"),
    ],
)
def test_refusals(events, observatory, options, message):
    with pytest.raises(InputError, match=message):
        sky.dipole(events, observatory, **options)

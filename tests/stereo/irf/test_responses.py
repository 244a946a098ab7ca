import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import QTable
from pyirf import spectral
from pyirf.statistics import li_ma_significance
from scipy.integrate import quad
from scipy.stats import norm

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.irf.binning import MIGRATION
from rayknit.stereo.irf.cuts import best_efficiencies, cuts_keeping
from rayknit.stereo.irf.flux_sensitivity import sensitivity
from rayknit.stereo.irf.smoothing import independent_showers, pooled, smooth_counts
from rayknit.stereo.irf.thrown import thrown_showers

RUNS, HISTOGRAMS = "configuration/simulation/run", "simulation/service/shower_distribution"
SHOWERS, BLOCKS = "simulation/event/subarray/shower", "configuration/observation/observation_block"
COARSE = stereo.IrfSettings(
    min_energy_tev=0.01,
    max_energy_tev=100,
    true_bins_per_decade=1,
    reco_bins_per_decade=1,
    offset_edges_deg=(0, 2, 4),
    min_showers=3,
    background_bins_per_cut=1,
    smooth_below=10,
)


def irfs(gammas, protons, electrons=(), **changes):
    return stereo.compute_irfs([gammas], [protons], electrons, settings=replace(COARSE, **changes))


def setting(**values):
    def change(rows):
        for name, value in values.items():
            rows[name] = value

    return change


def passing_gammas(result):
    events, cuts = result.simulated["gamma"].events, result.responses[0].cuts
    index = np.digitize(events["reco_energy"].value, [0.01, 0.1, 1, 10, 100]) - 1
    return events[(index >= 0) & (events["gh_score"] >= cuts["gh_cut"][index])]


@pytest.fixture(scope="module")
def result(toy_files):
    return irfs(*toy_files)


def test_the_area_is_the_hand_value_with_reuse_and_a_run_without_survivors(toy_files, edit_file):
    def two_runs(rows):
        rows = np.concatenate([rows[:1], rows[:1]])
        rows["obs_id"][1], rows["n_showers"], rows["shower_reuse"] = 999, 1250, 40
        return rows

    result = irfs(edit_file(toy_files[0], {RUNS: two_runs, HISTOGRAMS: None}), toy_files[1])
    events = passing_gammas(result)
    energy, offset = events["true_energy"].value, events["true_source_fov_offset"].value
    survivors = np.sum((energy >= 0.1) & (energy < 1) & (offset < 2))
    in_energy = (1 / 0.1 - 1 / 1) / (1 / 0.015 - 1 / 30)
    in_cone = (1 - np.cos(np.radians(2))) / (1 - np.cos(np.radians(6)))
    by_hand = np.pi * 900**2 * survivors / (2 * 5000 * 10 * in_energy * in_cone)
    assert survivors > 100
    assert result.responses[0].effective_area[1, 0].value == pytest.approx(by_hand)


def test_runs_with_one_number_in_two_files_both_count_and_a_histogram_rules(gamma_file, edit_file):
    stopped_early = edit_file(gamma_file, {HISTOGRAMS: setting(n_entries=1234)})
    with (
        SimulatedFile(gamma_file, "gamma") as whole,
        SimulatedFile(stopped_early, "gamma") as short,
    ):
        assert thrown_showers([whole, short]).n_showers == 84_000 + 1234


def test_the_dispersion_integrates_to_one_in_spite_of_an_overflow(toy_files, edit_file):
    def overflow(rows):
        rows["ToyEnergy_energy"][:20] *= 100

    gammas = edit_file(toy_files[0], {"dl2/event/subarray/energy": overflow})
    response = irfs(gammas, toy_files[1], min_showers=10).responses[0]
    integral = (response.energy_dispersion * np.diff(MIGRATION)[:, None]).sum(axis=1)
    filled = response.gamma_showers >= 10
    assert integral == pytest.approx(1) and 4 <= filled.sum() < filled.size
    assert (response.effective_area.value > 0).all()


@pytest.mark.parametrize("cut_share", [0, 0.4])
def test_the_background_rate_is_the_flux_times_the_acceptance(toy_files, edit_file, cut_share):
    blind = [
        edit_file(
            path,
            {"dl2/event/subarray/particle_type": setting(ToyClassifier_prediction=1)},
            path.name,
        )
        for path in toy_files
    ]
    result = irfs(*blind, cut_share=cut_share, offset_edges_deg=(0, 4))
    events = result.simulated["proton"].events
    events = events[
        (events["reco_source_fov_offset"] < 4 * u.deg)
        & (abs(np.log10(events["reco_energy"].value) + 0.5) < 0.5)
    ]
    energy, thrown = events["true_energy"].value, result.simulated["proton"].thrown.n_showers
    density = thrown * energy**-2 / quad(lambda e: e**-2, 0.04, 60)[0]
    flux = spectral.IRFDOC_PROTON_SPECTRUM(energy * u.TeV).to_value("1 / (TeV m2 s sr)")
    cones = (1 - np.cos(np.radians(6))) / (1 - np.cos(np.radians(4)))
    by_hand = np.sum(flux / density) * np.pi * 900**2 * cones / 0.9
    found = result.responses[0].background[1, 0].to_value("1 / (TeV s sr)")
    assert found == pytest.approx(by_hand, rel=0.2 if cut_share else 1e-6)


def test_electrons_add_to_the_background(toy_files, edit_file, result):
    electrons = edit_file(toy_files[0], {SHOWERS: setting(true_shower_primary_id=1)})
    both = irfs(*toy_files, [electrons])
    events = both.simulated["electron"].events
    simulated = spectral.PowerLaw.from_simulation(both.simulated["gamma"].thrown, 50 * u.h)
    flux = events["weight"] * simulated(events["true_energy"])
    assert u.allclose(flux, spectral.IRFDOC_ELECTRON_SPECTRUM(events["true_energy"]))
    showers = [found.responses[0].background_showers.sum() for found in (result, both)]
    assert showers[1] > showers[0]


def test_point_like_gammas_fill_one_offset_bin(toy_files, edit_file, smeared, gamma_file):
    changes = {RUNS: setting(max_viewcone_radius=0), SHOWERS: setting(true_alt=72.5, true_az=0)}
    result = irfs(smeared(edit_file(gamma_file, changes)), toy_files[1])
    energy = passing_gammas(result)["true_energy"].value
    thrown = 84_000 * (1 / 0.1 - 1 / 1) / (1 / 0.015 - 1 / 30)
    by_hand = np.pi * 900**2 * np.sum((energy >= 0.1) & (energy < 1)) / thrown
    assert result.binning.gamma_offset.value.tolist() == [2, 4]
    assert result.responses[0].effective_area[1].value == pytest.approx([by_hand])
    crab = spectral.CRAB_HEGRA(1 * u.TeV).to_value("1 / (TeV m2 s)")
    row = result.simulated["gamma"].events[0]
    density = 84_000 / (1 / 0.015 - 1 / 30) / (np.pi * 900**2 * 50 * 3600)
    assert row["weight"] == pytest.approx(crab / density * row["true_energy"].value ** -0.62)


def test_the_signal_of_diffuse_gammas_is_the_crab_folded_with_the_area(toy_files):
    result = irfs(
        *toy_files,
        true_bins_per_decade=20,
        min_showers=1,
        smooth_below=1,
        offset_edges_deg=(0, 3),
        point_like=True,
    )
    gammas, response = result.simulated["gamma"], result.responses[0]
    events, cuts = passing_gammas(result), response.cuts
    index = np.digitize(events["reco_energy"].value, [0.1, 1, 10])
    events = gammas.point_source(
        events[events["theta"] <= cuts["theta_cut"][index]], [0, 3] * u.deg
    )
    edges = np.maximum(result.binning.true_energy, 0.015 * u.TeV)
    flux = spectral.CRAB_HEGRA(np.sqrt(edges[1:] * edges[:-1])) * np.diff(edges)
    folded = (flux * response.effective_area[:, 0] * 50 * u.h).sum().to_value(u.one)
    assert events["weight"].sum() == pytest.approx(folded, rel=0.03)


def made_up(n, shift, weight, seed):
    generator = np.random.default_rng(seed)
    return QTable(
        {
            "reco_energy": np.full(n, 2.0) * u.TeV,
            "gh_score": norm.cdf(generator.normal(shift, 1, n)),
            "theta": generator.rayleigh(0.1, n) * u.deg,
            "reco_source_fov_offset": np.full(n, 0.5) * u.deg,
            "weight": np.full(n, weight / n),
            "shower": np.arange(n),
        }
    )


BINS, RING = [1, 10, 100] * u.TeV, [0, 1] * u.deg


def optimise_cuts(signal, background, bins, ring, settings):
    efficiencies, status = best_efficiencies(signal, background, bins, ring, settings)
    return dict(cuts_keeping(signal, bins, efficiencies), status=status)


def test_the_cuts_reach_the_known_optimum_of_signal_over_root_background():
    cuts = optimise_cuts(
        made_up(20_000, 0.5, 1e4, 0), made_up(50_000, -0.5, 3e5, 1), BINS, RING, COARSE
    )
    shares = np.arange(0.05, 1, 0.01)
    quality = shares / np.sqrt(norm.sf(1 + norm.isf(shares)))
    assert np.interp(cuts["gh_efficiency"][0], shares, quality) > 0.99 * quality.max()
    assert cuts["theta_cut"][0].value == pytest.approx(0.158, abs=0.025)
    assert cuts["status"].tolist() == ["optimised", "fixed"]


def test_a_cut_that_leaves_too_little_background_never_wins():
    background, settings = made_up(100, -1, 1e5, 1), replace(COARSE, min_showers=10)
    cuts = optimise_cuts(made_up(2000, 1, 1e4, 0), background, BINS, RING, settings)
    assert np.sum(background["gh_score"] >= cuts["gh_cut"][0]) >= 10
    assert cuts["status"][0] == "limited"


@pytest.mark.parametrize("n_background", [1e-3, 100, 1e6])
def test_the_sensitivity_meets_the_hardest_of_the_three_conditions(n_background):
    signal, background = made_up(100, 1, 0.01, 0), made_up(100, -1, 100 * n_background, 1)
    radius, simulated = [0.1, 0.1] * u.deg, [0.1, 300] * u.TeV
    found, empty = sensitivity(signal, background, BINS, radius, RING, simulated, COARSE)
    n_signal = found["crab_units"] * 0.01
    sigma = li_ma_significance(n_signal + n_background, 5 * n_background, 0.2)
    assert min(sigma / 5, n_signal / 10, n_signal / n_background / 0.05) == pytest.approx(
        1, rel=1e-3
    )
    assert 0.099 < found["sensitivity_error"] / found["sensitivity"] < 0.142
    assert (
        not empty["is_reported"] and np.isnan(empty["sensitivity"]) and not empty["signal_showers"]
    )


def test_reuses_of_a_shower_count_once():
    events = made_up(70, 0, 1, 0)
    events["shower"] //= 35
    assert independent_showers(events, reco_energy=BINS).tolist() == [2, 0]


def test_unfit_simulations_are_refused(toy_files, edit_file, smeared, gamma_file, proton_file):
    gammas, protons = toy_files

    def edited(path, **changes):
        tables = {"runs": RUNS, "blocks": BLOCKS, "showers": SHOWERS}
        return edit_file(path, {tables[key]: change for key, change in changes.items()})

    turned = setting(true_alt=50, true_az=0)
    with stereo.EventFile(gamma_file) as file:
        seen = smeared(gamma_file, trained=file.truth().shower[:1])
    for make, message in [
        (lambda: (protons, gammas), "given as gammas, but holds proton"),
        (lambda: (gamma_file, proton_file), "must give direction, energy and gammaness"),
        (lambda: (smeared(gammas, "B"), smeared(protons, "B")), "These do: B, Toy. Name one"),
        (lambda: (seen, protons), "used to train"),
        (lambda: (edited(gammas, runs=None), protons), "does not say what was simulated"),
        (lambda: (edited(gammas, runs=setting(obs_id=1)), protons), r"events of runs \[208\]"),
        (lambda: (gammas, edited(protons, runs=setting(max_viewcone_radius=0))), "must be diffuse"),
        (lambda: (edited(gammas, runs=setting(max_viewcone_radius=0)), protons), "one offset"),
        (lambda: (gammas, edited(protons, showers=turned)), "not centred on the pointing"),
        (
            lambda: (
                gammas,
                edited(protons, showers=turned, blocks=setting(subarray_pointing_lat=50)),
            ),
            r"protons at a zenith angle of 40\.0° .* but no gammas",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            irfs(*make())
    with pytest.raises(InputError, match="does not cover the offsets"):
        irfs(gammas, protons, offset_edges_deg=(0, 7))
    other = edited(gammas, runs=setting(max_scatter_range=1000), showers=setting(true_x_max=1))
    with pytest.raises(InputError, match="'max_scatter_range' from 900 to 1000"):
        stereo.compute_irfs([gammas, other], [protons])


def test_gammapy_loads_one_response_for_each_event_type(rayknit, toy_files, tmp_path):
    from gammapy.irf import load_irf_dict_from_file

    (tmp_path / "s.toml").write_text(
        "true_bins_per_decade = 2\nreco_bins_per_decade = 1\nmin_showers = 2"
    )
    status, printed, _ = rayknit(
        *(
            "stereo",
            "irf",
            "--gammas",
            toy_files[0],
            "--protons",
            toy_files[1],
            "--out",
            tmp_path / "o",
        ),
        *("--event-types", 2, "--offsets", 0, 2, 4, "--settings", tmp_path / "s.toml"),
    )
    assert status == 0 and "2,140 valid of 84,000 thrown" in printed
    assert "Event type 2" in (tmp_path / "o" / "report.html").read_text()
    where, areas = {"energy_true": 0.224 * u.TeV, "offset": 1 * u.deg}, []
    for number, radius in ((1, 0.07), (2, 0.157)):
        path = tmp_path / "o" / f"irf_type{number}.fits.gz"
        loaded = load_irf_dict_from_file(path)
        assert sorted(loaded) == ["aeff", "bkg", "edisp", "psf"]
        found = loaded["psf"].containment_radius(0.68, **where).to_value("deg")
        assert found == pytest.approx(radius, rel=0.3)
        assert loaded["edisp"].integral("migra", migra=19, **where).value == pytest.approx(
            1, abs=0.02
        )
        areas.append(loaded["aeff"].evaluate(**where).to_value("m2"))
        assert json.loads(fits.getdata(path, "PROVENANCE")[0][0])["settings"]["n_types"] == 2
    assert areas[0] == pytest.approx(areas[1], rel=0.6) and 1e5 < sum(areas) < 1e6
    table = QTable.read(tmp_path / "o" / "sensitivity.ecsv")
    assert (np.isfinite(table["sensitivity"]) == table["is_reported"]).all()
    assert 0 < table["is_reported"].sum() < len(table)


def test_a_point_like_response_has_its_direction_cut(toy_files, result, tmp_path):
    from gammapy.irf import load_irf_dict_from_file

    cut = irfs(*toy_files, point_like=True)
    cut.write(tmp_path)
    loaded = load_irf_dict_from_file(tmp_path / "irf.fits.gz")
    assert loaded["aeff"].is_pointlike and "psf" not in loaded
    cuts = cut.responses[0].cuts
    assert u.allclose(loaded["rad_max"].quantity[:, 0], cuts["theta_cut"])
    share = loaded["aeff"].quantity[1].sum() / result.responses[0].effective_area[1].sum()
    assert share.value == pytest.approx(cuts["theta_efficiency"][1], abs=0.08)


def test_the_example_splits_a_file_with_its_thrown_showers(shared, tmp_path, monkeypatch):
    merged, parts = shared / "stereo/data/geant4/gamma_test.h5", [tmp_path / n for n in "ab"]
    monkeypatch.setattr(sys, "argv", ["split_by_run.py", *map(str, [merged, *parts])])
    runpy.run_path(Path(__file__).parents[3] / "examples/split_by_run.py", run_name="__main__")
    with SimulatedFile(parts[0], "gamma") as train, SimulatedFile(parts[1], "gamma") as test:
        assert [thrown_showers([part]).n_showers for part in (train, test)] == [630_000, 210_000]
        assert len(train.read(truth=True)) + len(test.read(truth=True)) == 22_638
        assert not np.isin(train.truth().shower, test.truth().shower).any()


@pytest.mark.parametrize("n_events", [40, 400])
def test_a_smooth_fit_is_unbiased_where_bins_are_mostly_empty(n_events):
    """The density is that of a threshold under a power law, and falls by half across the field."""
    grid = {"energy": np.geomspace(0.02, 20, 31) * u.TeV, "offset": [0, 1, 2, 3] * u.deg}
    energy = np.geomspace(0.02, 20, 61)[1::2]
    expected = np.outer(energy**-1 / (1 + (0.1 / energy) ** 3), [1, 3 * 0.8, 5 * 0.5])
    expected *= n_events / expected.sum()
    fits_, generator = [], np.random.default_rng(0)
    for _ in range(20):
        row, ring = (
            np.indices(expected.shape).reshape(2, -1).repeat(generator.poisson(expected).ravel(), 1)
        )
        events = QTable({"energy": energy[row] * u.TeV, "offset": (ring + 0.5) * u.deg})
        events["weight"], events["shower"] = 1.0, np.arange(len(events))
        fits_.append(smooth_counts(events, np.tile([1, 3, 5], (30, 1)), 400, 2, **grid))
        assert fits_[-1].sum() == pytest.approx(len(events)) and fits_[-1].min() > 0
    ratio = np.mean(fits_, axis=0).reshape(6, -1).sum(1) / expected.reshape(6, -1).sum(1)
    assert ratio[:5] == pytest.approx(1, abs=1.6 / np.sqrt(n_events))


def test_borrowed_events_are_moved_along_the_trend():
    generator = np.random.default_rng(0)
    energy = 1 / generator.uniform(0.1, 10, 3000)
    events = QTable({"energy": energy * u.TeV, "offset": np.ones(3000) * u.deg})
    values = (np.log(energy) + generator.normal(0, 0.1, 3000))[:, None]
    edges = np.geomspace(0.1, 10, 11)
    samples = pooled(events, values, 400, energy=edges * u.TeV, offset=[0, 2] * u.deg)
    for sample, centre in zip(samples, np.sqrt(edges[1:] * edges[:-1]), strict=True):
        assert (sample.mean(), sample.std()) == pytest.approx((np.log(centre), 0.1), abs=0.04)


def test_the_area_covers_all_simulated_energies_whatever_the_cuts_range(toy_files):
    result = irfs(*toy_files, min_energy_tev=0.1, max_energy_tev=1)
    assert result.binning.true_energy[[0, -1]].value == pytest.approx([0.015, 30])
    assert (
        0.1
        <= result.responses[0].safe_energy[0].value
        < result.responses[0].safe_energy[1].value
        <= 1
    )


def test_other_conditions_and_cut_runs_are_refused(toy_files, edit_file):
    def first_half(rows):
        return rows[rows["event_id"] < 36_000]

    levels = [f"{level}/event/subarray" for level in ("dl1", "dl2", "simulation")]
    for changes, message in [
        ({BLOCKS: setting(subarray_pointing_lon=180)}, "an azimuth of 180°, but no gammas"),
        ({RUNS: setting(prod_site_B_total=23)}, "two sites"),
        ({"configuration/instrument/subarray/layout": setting(pos_z=0)}, "different arrays"),
        (
            {RUNS: setting(max_viewcone_radius=4.5), SHOWERS: setting(true_alt=70, true_az=0)},
            "up to 3.5",
        ),
        (dict.fromkeys(levels, first_half), r"come from \d\d% of its thrown showers"),
    ]:
        with pytest.raises(InputError, match=message):
            irfs(toy_files[0], edit_file(toy_files[1], changes))


def test_events_that_are_no_showers_stay_out(toy_files, edit_file, result):
    def pedestals(rows):
        rows["event_type"][::2] = 2

    changes = {"dl1/event/subarray/trigger": pedestals, SHOWERS: lambda rows: rows[1::2]}
    path = edit_file(toy_files[0], changes)
    assert len(irfs(path, toy_files[1]).simulated["gamma"].events) == 1070
    sample = stereo.evaluate([path], settings=stereo.EvaluationSettings(n_resamples=10)).sample
    assert 450 < len(sample) < 600 and np.isfinite(sample.truth["true_energy"]).all()


def test_a_file_that_names_only_the_first_released_model_is_taken(smeared, gamma_file, toy_files):
    """ctapipe-apply-models wrote this hash with rayknit 0.1.0, and no training showers."""
    sha256 = "9e44c06c716bb615122e54f63dbd2b9fbbdefb2b95059467f7cf20870f158d54"
    record = {"name": "geant4-north", "sha256": sha256}
    path = smeared(gamma_file, record={"model": record})
    assert irfs(path, toy_files[1]).provenance["model"] == record
    settings = stereo.EvaluationSettings(n_resamples=10, importance_events=0)
    assert stereo.evaluate([path], settings=settings).provenance["models"] == [record]


def test_a_mismatch_and_an_unknown_model_are_not_passed_over(smeared, gamma_file, toy_files):
    record = {"name": "gone.safetensors", "sha256": "0"}
    with pytest.raises(InputError, match=r"Put that model, gone\.safetensors, beside it"):
        irfs(smeared(gamma_file, record={"model": record}), toy_files[1])
    record = {"model": record | {"allow_mismatch": "True"}, "result": {"mismatches": ["Too dim."]}}
    result = irfs(smeared(gamma_file, trained=[1], record=record), toy_files[1])
    assert result.provenance["mismatches"] == ["gamma_test.h5: Too dim."]
    assert "Too dim." in str(result)


@pytest.mark.parametrize(
    "changes",
    [{"hours": 0}, {"offset_edges_deg": (2, 1)}, {"n_types": 1.5}, {"cut_share": 0, "seed": 1}],
)
def test_settings_are_checked_in_python_too(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        stereo.IrfSettings(**changes)

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from astropy.table import Table
from scipy.stats import ks_2samp, kstest

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.core.parallel import Workers, piece_generator
from rayknit.output import digest
from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_limit import FILES, write_limit
from rayknit.report.sky_limit.figures import scan_figure
from rayknit.sky.inference.density import limit as limits
from rayknit.sky.inference.density.assumptions import LimitSettings
from rayknit.sky.inference.density.region import SimulatedList, draw_lists
from rayknit.sky.inference.nulls import null_skies
from rayknit.sky.population.scenario import Population

DETECTOR = {"angular_resolution_deg": 1, "energy_resolution": 0.07}
SCAN = {"lowest_density": 1e-6, "highest_density": 0.1, "smearing_scan_deg": [0]}
QUICK = LimitSettings(n_skies=300, **SCAN, **DETECTOR)


def as_table(skies, index=0):
    ra, dec = (
        angle.rad2deg().numpy() for angle in sphere.lon_lat(skies.directions[index].double())
    )
    return Table({"ra": ra, "dec": dec, "energy": skies.energy_eev[index].double().numpy()})


@pytest.fixture(scope="module")
def events():
    null = Population(n_events=80, observatory="ta", min_energy_eev=50).null()
    return as_table(null.draw(1, torch.Generator().manual_seed(2)))


@pytest.fixture(scope="module")
def result(events):
    return sky.limit(events, "ta", seed=1, settings=QUICK)


@pytest.fixture
def no_maps(monkeypatch):
    """Leave out the report's slowest section."""
    monkeypatch.setattr(ListMaps, "add_circles", lambda *_: None)


def test_isotropic_data_get_a_limit_inside_the_scan(result):
    (scan,) = result.fields
    low, median, high = (bound.density for bound in scan.expected)
    assert 1e-6 < low < median < high < 1e-1
    assert (result.density_limit > median) == (result.p_value > 0.5)
    assert (scan.levels[scan.densities < result.density_limit] < 0.05).all()
    assert (result.n_events, result.confidence, result.reason) == (80, 0.95, None)
    assert result.density_interval == (result.density_limit, None)
    assert "compatible with isotropy" in result.upper_reason
    assert f"density > {scan.in_words(scan.observed)}" in str(result)


def test_the_drawn_band_holds_its_median_where_a_level_is_zero(result):
    (scan,) = result.fields
    levels = np.outer([1, 0.5, 0.2], np.ones_like(scan.densities))
    levels[2, 5] = 0
    axes = scan_figure(result, replace(scan, expected_levels=levels)).axes[1]
    assert (axes.collections[0].get_paths()[0].vertices[:, 1] > 0).all()
    assert scan.levels.max() <= 1


class Started(Exception):
    """Ends a run where its long work would begin."""


@pytest.fixture
def identity_of(monkeypatch, events):
    """Return what a limit names its resumable pieces by, without running it."""

    def resumable(self, identity):
        raise Started(identity)

    def start(observatory="ta", **options):
        monkeypatch.setattr(Workers, "resumable", resumable)
        with pytest.raises(Started) as started:
            sky.limit(events, observatory, **options)
        return started.value.args[0]

    return start


def test_limits_that_differ_in_anything_resume_from_their_own_pieces(identity_of):
    changes = [{}, {"field": "uf23-base"}, {"field": "all"}, {"seed": 1}, {"settings": QUICK}]
    changes += [{"model": sky.TopHat(centres_deg=[(ra, 40)])} for ra in (0, 90)]
    changes += [{"observatory": "39.3:55"}, {"min_energy": 55}]
    assert len({digest(identity_of(**change)) for change in changes}) == len(changes)
    assert digest(identity_of()) == digest(identity_of())


@pytest.mark.parametrize(
    ("observatory", "settings", "resolutions", "is_guess"),
    [
        ("ta", {}, (1.5, 0.2), False),
        ("ta", {"energy_resolution": 0}, (1.5, 0), False),
        ("39.3:55", {}, (1.8, 0.25), True),
        ("39.3:55", {"angular_resolution_deg": 2, "energy_resolution": 0.1}, (2, 0.1), False),
        (sky.Observatory(sky.get_exposure("ta"), 0.5, 0.1), {}, (1, 0.1), False),
    ],
)
def test_the_resolutions_are_the_observatorys_own_or_the_coarsest(
    identity_of, caplog, observatory, settings, resolutions, is_guess
):
    used = identity_of(observatory, settings=LimitSettings(**settings))[0]["settings"]
    assert (used["angular_resolution_deg"], used["energy_resolution"]) == resolutions
    assert ("is not known" in caplog.text) == is_guess


@pytest.mark.parametrize(
    "changes",
    [{"construction": "CLs"}, {"energies": "rank"}, {"field_strength": -1}, {"n_skies": 250.5}],
)
def test_settings_are_checked_in_python(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        LimitSettings(**changes)


def test_the_lists_own_threshold_counts_and_its_order_does_not(events, result):
    other = sky.limit(events[::-1], "ta", 20, seed=1, settings=QUICK)
    assert other.density_limit == pytest.approx(result.density_limit, rel=1e-3)


def test_the_command_writes_its_files(events, result, rayknit, tmp_path, no_maps):
    path, out = tmp_path / "<b>list.csv", tmp_path / "out"
    events.write(path)
    changes = DETECTOR | SCAN
    (tmp_path / "quick.toml").write_text("\n".join(f"{k} = {v}" for k, v in changes.items()))
    arguments = "sky", "limit", path, "--observatory", "ta", "--seed", 1, "--out", out
    arguments += "--settings", tmp_path / "quick.toml", "--n-skies", 300
    assert rayknit(*arguments)[0] == 0
    record = json.loads((out / "result.json").read_text())
    assert (record["n_events"], record["confidence"], record["field"]) == (80, 0.95, "jf12")
    assert (record["density_limit"], record["p_value"]) == (result.density_limit, result.p_value)
    assert record["provenance"]["model"]["sha256"] == sky.load_model("population").sha256
    # What the first version wrote is still there.
    stored = json.loads((Path(__file__).parents[2] / "formats/sky-limit-1.json").read_text())
    for old, new in (stored, record), (stored["fields"][0], record["fields"][0]):
        assert old.keys() <= new.keys()
    assert len(Table.read(out / "scan.ecsv")) == 11
    html = (out / "report.html").read_text()
    assert "&lt;b&gt;list.csv" in html
    assert "<b>list" not in html
    assert "--overwrite" in rayknit(*arguments)[2]


def test_all_fields_report_each_and_the_weakest(events, result, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FIELDS", ["paper", "jf12"])
    found = sky.limit(events, "ta", field="all", seed=1, settings=QUICK)
    paper, jf12 = (scan.observed.density for scan in found.fields)
    assert jf12 == result.density_limit != paper
    assert found.density_limit == min(paper, jf12)
    write_limit(found, tmp_path)
    record = json.loads((tmp_path / "result.json").read_text())
    assert [field["density_limit"] for field in record["fields"]] == [paper, jf12]
    assert (tmp_path / "fields.png").exists()
    assert {file.name for file in tmp_path.iterdir()} == set(FILES) - {"region.png", "matter.png"}


@pytest.mark.parametrize(
    ("scanned", "side", "reason"),
    [((1e-8, 1e-7), "above", "Every density"), ((1.0, 10.0), "below", "Not even the lowest")],
)
def test_a_limit_beyond_the_scan_is_null_with_a_reason(
    events, tmp_path, scanned, side, reason, no_maps
):
    settings = replace(QUICK, lowest_density=scanned[0], highest_density=scanned[1])
    write_limit(sky.limit(events, "ta", settings=settings), tmp_path)
    record = json.loads((tmp_path / "result.json").read_text())
    assert (record["density_limit"], record["outside_scan"]) == (None, side)
    assert reason in record["reason"]


@pytest.mark.parametrize("by_rank", [True, False])
def test_the_true_density_is_seldom_excluded(by_rank):
    # The skies draw their own energies, on which each limit then conditions.
    truth = 1e-5
    skies = Population(truth, 30, "ta", field="jf12", energy_resolution=0.07).draw(
        150, torch.Generator().manual_seed(5)
    )
    model, exposure = sky.load_model("population"), sky.get_exposure("ta")
    scores, scenario = (
        model.evaluate(skies, exposure),
        Population(truth, field="jf12", energy_resolution=0.07),
    )
    levels = []
    for index, (energy_eev, score) in enumerate(zip(skies.energy_eev, scores, strict=True)):
        given = scenario.draw_given(
            energy_eev, exposure, 100, piece_generator(index, 200, 0, 0), by_rank
        )
        simulated = model.evaluate(given, exposure).numpy()
        levels.append(np.mean(simulated <= float(score)))
    # CL_s+b at the true density is uniform, so 5% are excluded, and CLs excludes fewer.
    assert np.mean(np.array(levels) < 0.05) < 0.1
    assert np.mean(levels) == pytest.approx(0.5, abs=0.07)


def pair(density, **changes):
    """Return how Auger and Telescope Array see one population."""
    detectors = {"auger": (40, 1.0, 0.07), "ta": (25, 1.5, 0.2)}
    return [
        Population(
            density, n, site, angular_resolution_deg=angle, energy_resolution=energy, **changes
        )
        for site, (n, angle, energy) in detectors.items()
    ]


def test_a_pairs_level_at_the_true_density_and_its_p_value_are_uniform():
    # The lists draw their own energies, on which each level then conditions.
    model, generator, levels = sky.load_model("population"), piece_generator(4), []
    populations = pair(1e-5, field="jf12")
    seen = [one.draw(50, generator, universe_seed=3) for one in populations]
    data = sky.Dataset.read([as_table(skies) for skies in seen], ["auger", "ta"], 40)
    directions, energies = (
        torch.cat([getattr(skies, name) for skies in seen], dim=1)
        for name in ("directions", "energy_eev")
    )
    measured = model.evaluate(sky.Skies(directions, energies), data.null_exposure)

    def scores(populations, index, n_skies):
        lists = [
            SimulatedList(one, skies.energy_eev[index], one.exposure)
            for one, skies in zip(populations, seen, strict=True)
        ]
        return model.evaluate(draw_lists(lists, True, n_skies, generator), data.null_exposure)

    for index, score in enumerate(measured):
        levels.append(float((scores(populations, index, 40) <= score).float().mean()))
    assert kstest(levels, "uniform").pvalue > 0.01
    # With so many sources the skies are those of the null.
    first = sky.Skies.from_arrays(data.directions, data.energy_eev, None, data.recorded_by)
    null = model.evaluate(
        null_skies(data, first, "isotropic").draw(500, generator), data.null_exposure
    )
    assert ks_2samp(scores(pair(100.0, field="jf12"), 0, 300), null).pvalue > 0.01


def test_a_clustered_pair_gets_an_interval_and_a_region(rayknit, tmp_path, monkeypatch, no_maps):
    monkeypatch.setattr(limits, "Precision", partial(sky.Precision, 1, 0.01, min_skies=200))
    truth, paths = 1e-5, [tmp_path / "south.csv", tmp_path / "north.csv"]
    for index, (one, path) in enumerate(zip(pair(truth), paths, strict=True)):
        skies = replace(one, n_events=2 * one.n_events).draw(
            1, piece_generator(index), universe_seed=1
        )
        table = as_table(skies)
        table["energy"] *= 1 + index / 4
        table.write(path)
    (tmp_path / "scan.toml").write_text("lowest_density = 1e-8\nhighest_density = 0.1")
    status, printed, _ = rayknit(
        *("sky", "limit", *paths, "--observatory", "auger", "--observatory", "ta"),
        *("--energy-scale", 1, 0.8, "--field", "paper", "--smearing-scan", 12, "--n-skies", 100),
        *("--settings", tmp_path / "scan.toml", "--out", tmp_path / "out"),
    )
    record = json.loads((tmp_path / "out/result.json").read_text())
    (low, high), (sharp, smeared) = record["density_interval"], record["region"]
    assert (status, record["n_events"], record["interval_confidence"]) == (0, 130, 0.9)
    assert low == record["density_limit"] < truth < record["density_upper_limit"] == high
    assert (sharp["smearing_deg"], sharp["density_limit"], smeared["smearing_deg"]) == (0, low, 12)
    assert record["any_smearing"]["density_limit"] == smeared["density_limit"] < low / 2
    assert [one["observatory"]["energy_resolution"] for one in record["lists"]] == [0.07, 0.2]
    assert record["lowest_energy_eev"] == pytest.approx(40, abs=0.5)
    assert "any smearing, 0 to 12°" in printed
    table = Table.read(tmp_path / "out/region.ecsv")
    allowed = table["density"][table["allowed"] & (table["smearing"] == 0)]
    assert low < allowed.min() < 3.2 * low
    assert high / 3.2 < allowed.max() < high
    assert (tmp_path / "out/region.png").exists()


def test_sources_that_follow_2mrs_raise_the_limit(shared, events, result, tmp_path, no_maps):
    path = shared / "sky/data/2mrs.csv.gz"
    found = sky.limit(events, "ta", seed=1, settings=QUICK, matter=path)
    assert found.weakest.observed.rank > result.density_limit
    assert found.provenance["inputs"][0]["name"] == path.name
    write_limit(found, tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["matter"]["depth_mpc"] == 210
    assert "follow 2mrs.csv.gz" in str(found)


def test_a_dask_client_gives_the_same_limit(events, result):
    distributed = pytest.importorskip("distributed")
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    cluster |= {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with distributed.Client(**cluster) as client:
        found = sky.limit(events, "ta", seed=1, settings=QUICK, scheduler=client)
    assert (found.density_limit, found.p_value) == (result.density_limit, result.p_value)


def test_events_far_above_the_cut_off_decide_only_a_conditional_limit(events, result):
    harder = events.copy()
    harder["energy"][:10] = np.linspace(150, 200, 10)
    ranked, conditional = (
        sky.limit(harder, "ta", settings=replace(QUICK, energies=energies))
        for energies in ("ranked", "conditional")
    )
    usual, same, higher = (one.weakest.expected[1].rank for one in (result, ranked, conditional))
    assert same < 2.5 * usual < higher
    assert not ranked.notes
    assert "do not reproduce the measured spectrum" in conditional.notes[0]


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (("--observatory", "auger"), "", "field of view"),
        (("--observatory", "ta", "--field", "jf13"), "", "no Galactic field"),
        (("--observatory", "ta", "--min-energy", 200), "", "too few events"),
        (("--observatory", "ta"), "[universe]\nindex = 2", "Unknown setting 'universe.index'"),
        (("--observatory", "ta"), "lowest_density = 50", "below highest_density"),
        (("--observatory", "ta", "--smearing-scan", 200), "", "must be from 0 to 180"),
        (("--observatory", "ta", "--smearing-scan", 5), "field_strength = 0", "needs a field_str"),
        (("--observatory", "ta", "--confidence", 95), "", "confidence must be from"),
        (("--observatory", "ta", "--flux-column", "S"), "", "no --matter"),
        (("--observatory", "ta", "--energy-resolution", 0.1), "energy_resolution = 0", "Keep one"),
        (("--observatory", "ta", "--n-skies", 10**9), "", "n_skies must be from"),
    ],
)
def test_refusals_leave_nothing(events, rayknit, tmp_path, options, settings, message):
    events.write(tmp_path / "list.csv")
    (tmp_path / "settings.toml").write_text(settings)
    files = tmp_path / "list.csv", "--settings", tmp_path / "settings.toml"
    status, _, error = rayknit("sky", "limit", *files, *options, "--out", tmp_path / "out")
    assert (status, len(list(tmp_path.iterdir()))) == (1, 2)
    assert message in error


def test_energies_below_the_table_are_refused(events):
    low = events.copy()
    low["energy"] /= 6
    with pytest.raises(InputError, match="from 10 EeV on"):
        sky.limit(low, "ta", min_energy=8)

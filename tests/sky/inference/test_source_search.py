import json

import numpy as np
import pytest
import torch
from astropy.table import Table
from scipy import stats

from rayknit import InputError, sky
from rayknit.sky.inference import sources
from rayknit.sky.inference.significance import scorer
from rayknit.sky.simulate.event_table import event_table

QUICK = {"precision": sky.Precision(0.5, 1e-4, 500), "further_trials": False}


def simulated(n_signal, n_events=60, observatory="auger"):
    scenario = sky.SingleSource(
        n_events, n_signal, observatory=observatory, coherent=7, turbulent=0.6
    )
    return event_table(scenario, seed=3)


@pytest.mark.parametrize("name", ["default", "paper-gcn"])
def test_isotropic_skies_under_a_real_exposure_give_uniform_p_values(name):
    """The lists are thrown on AGASA in local coordinates, apart from the code of the null."""
    random, latitude, shape = np.random.default_rng(1), np.radians(35.7833), (3000, 30)
    zenith = np.arcsin(np.sqrt(random.uniform(0, 0.5, shape)))
    north = np.sin(zenith) * np.cos(random.uniform(0, 2 * np.pi, shape))
    dec = np.arcsin(np.cos(zenith) * np.sin(latitude) + north * np.cos(latitude))
    ra, energy = random.uniform(0, 2 * np.pi, shape), 40 * (1 + random.pareto(3, shape[1]))

    first = {"ra": np.degrees(ra[0]), "dec": np.degrees(dec[0]), "energy": energy}
    precision = sky.Precision(min_skies=8000)
    result = sky.search(first, "agasa", model=name, precision=precision, further_trials=False)
    directions = np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], -1)
    scores = sky.load_model(name).score(directions, np.broadcast_to(energy, shape), "agasa")
    p_values = np.array([result.headline.null.p_value(score).value for score in scores])
    assert p_values[0] == pytest.approx(result.p_value, abs=1e-3)
    # The count of null skies is finite too, which widens the usual 1% bound of 0.030.
    assert stats.kstest(p_values, "uniform").statistic < 0.035
    assert np.mean(p_values <= 0.01) == pytest.approx(0.01, abs=0.006)


def test_a_source_is_found_with_its_members_and_its_direction():
    table = simulated(14)
    precision = sky.Precision(1, 1e-3, 3500)
    result = sky.search(table, "auger", precision=precision, further_trials=False)
    assert result.is_bound
    assert 0 < result.p_value < 1e-3
    assert (result.members != table["member"]).sum() <= 1
    assert result.source is not None
    assert "> " in repr(result)


def test_no_members_are_named_in_a_sky_that_is_not_significant():
    result = sky.search(simulated(0), "auger", **QUICK)
    assert result.p_value > 0.01
    assert not result.members.any()
    assert result.source is None
    assert not result.notes


def test_the_same_seed_gives_the_same_result_whatever_the_order_of_the_rows():
    table = simulated(0)
    first, turned, other = (
        sky.search(rows, "auger", seed=seed, **QUICK).p_value
        for rows, seed in ((table, 1), (table[::-1], 1), (table, 2))
    )
    assert first == turned != other


def test_scrambling_gives_a_valid_p_value_where_the_exposure_is_wrong():
    table = simulated(0, n_events=200, observatory="agasa")
    with pytest.raises(InputError, match="exposure"):
        sky.search(table, "uniform", **QUICK)
    assert sky.search(table, "uniform", null="scrambled", **QUICK).p_value > 0.01


def test_outside_its_range_a_model_runs_and_names_the_command_that_covers_the_case():
    (note,) = sky.search(simulated(0, n_events=12), "auger", min_energy=10, **QUICK).notes
    assert "20 to 20000 events, not 12" in note
    assert "rayknit sky train --preset default --observatory=auger --n-events 12" in note


def test_a_classical_test_can_be_the_headline():
    result = sky.search(simulated(0), "auger", model="top-hat", precision=QUICK["precision"])
    assert result.headline.scan_point.local_p_value < result.p_value
    assert [trial.name for trial in result.further_trials] == ["autocorrelation", "multiplet"]


@pytest.mark.parametrize("analyse", [sky.search, sky.limit])
def test_an_option_that_cannot_act_is_refused(analyse):
    table = simulated(0)
    table["z"] = 2.0
    with pytest.raises(InputError, match="takes no charge estimates"):
        analyse(table, "auger", model="tracks", columns=sky.Columns(charge_column="z"))
    for scan in sky.TopHat, sky.Autocorrelation:
        with pytest.raises(InputError, match="threshold of 32 EeV"):
            analyse(table, "auger", model=scan(thresholds_eev=(32, 40, 50)))


@pytest.mark.parametrize(
    ("n_signal", "target", "reason"),
    [(0, None, "below 3 sigma"), (14, "Cen A", "aimed at targets")],
)
def test_a_catalogue_that_is_not_used_says_why(caplog, n_signal, target, reason):
    catalogue = {"name": ["Cen A"], "ra": [201.4], "dec": [-43.0]}
    rough = {"precision": sky.Precision(1, 0.01, 1), "further_trials": False}
    (note,) = sky.search(
        simulated(n_signal), "auger", 40, "top-hat", target=target, catalogue=catalogue, **rough
    ).notes
    assert "catalogue is not used" in note
    assert reason in note
    assert note in caplog.text


@pytest.mark.parametrize(("n_skies", "has_members"), [(500, False), (1000, True), (2500, True)])
def test_members_of_a_sky_whose_bound_is_below_three_sigma_come_with_a_note(
    monkeypatch, n_skies, has_members
):
    monkeypatch.setattr(scorer, "_MAX_SKIES_PER_PIECE", 500)
    rough = sky.Precision(1, 0.01, n_skies)
    result = sky.search(simulated(14), "auger", precision=rough, further_trials=False)
    assert result.members.any() == has_members
    assert (result.significance < 3) == (n_skies < 2500)
    assert ["1 in 1,001" in note for note in result.notes] == [True] * (n_skies == 1000)


def test_chains_that_have_not_converged_come_with_a_note(monkeypatch):
    monkeypatch.setattr(sources, "LARGEST_R_HAT", 1.0)
    rough = sky.Precision(1, 0.01, 1)
    result = sky.search(simulated(14), "auger", precision=rough, further_trials=False)
    assert result.source.members.any()
    assert "chains disagree" in result.notes[0]


def test_a_stored_null_that_does_not_suffice_says_so(tmp_path):
    options = {"model": "top-hat", "further_trials": False}
    first = sky.search(simulated(0), "auger", precision=sky.Precision(min_skies=1), **options)
    first.headline.null.save(tmp_path / "null")
    (note,) = sky.search(simulated(0), "auger", stored_null=tmp_path / "null", **options).notes
    assert "stored null distribution is not used" in note


def test_search_and_limit_name_the_same_threshold_for_a_list():
    table = simulated(0, observatory="ta")
    table["energy"] *= 2.26
    settings = sky.LimitSettings(n_skies=100, lowest_density=1, highest_density=2)
    for result in sky.search(table, "ta", **QUICK), sky.limit(table, "ta", settings=settings):
        assert f"EeV, not {int(table['energy'].min())}." in result.notes[0]


def test_on_dask_only_the_workers_choose_the_device(monkeypatch):
    """This machine may have no GPU, so the workers' choice of one is played by the CPU."""
    distributed, asked = pytest.importorskip("distributed"), []

    def choose(name):
        asked.append((name, distributed.get_worker().name))
        return torch.device("cpu")

    cluster = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    cluster |= {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    given = simulated(0), "auger", 40, "paper-gcn"
    expected = sky.search(*given, device="cpu", **QUICK)
    monkeypatch.setattr(scorer, "choose_device", choose)
    with distributed.Client(**cluster) as client:
        found = sky.search(*given, device="cuda:7", scheduler=client, **QUICK)
    assert set(asked) == {("cuda:7", 0)}
    assert found.p_value == expected.p_value
    assert found.provenance["settings"]["device"] == "cpu"


def test_the_command_writes_every_output_and_reuses_its_null(rayknit, tmp_path):
    events, out = tmp_path / "events.ecsv", tmp_path / "out"
    simulate = "sky", "simulate", "--observatory=-35.2:60", "--n-events", 40, "--n-signal", 0
    assert rayknit(*simulate, "--out", events)[0] == 0
    search = "sky", "search", events, "--observatory", "auger-vertical", "--no-further-trials"
    assert rayknit(*search, "--out", out)[0] == 0
    result = json.loads((out / "result.json").read_text())
    assert result["n_events"] == len(Table.read(out / "events.ecsv")) == 40
    assert result["significance"] == pytest.approx(stats.norm.isf(result["p_value"]))
    assert 0 < result["p_value_error"] < result["p_value"]
    assert {"skymap.png", "report.html"} < {file.name for file in out.iterdir()}

    stored = "--stored-null", out / "null.safetensors", "--out", tmp_path / "again"
    status, _, message = rayknit(*search, "--min-energy", 45, *stored)
    assert (status, message.count("\n")) == (1, 1)
    assert "differs in: energies" in message
    assert not (tmp_path / "again").exists()
    assert rayknit(*search, "--seed", 7, *stored)[0] == 0
    assert (
        json.loads((tmp_path / "again" / "result.json").read_text())["p_value"] == result["p_value"]
    )
    assert "--overwrite" in rayknit(*search, "--out", out)[2]


@pytest.mark.parametrize(
    ("pattern", "observatory", "n_events"),
    [("AugerApJS2022_*", "auger", 1387), ("agasa_57*", "agasa", 57)],
)
def test_published_lists_are_searched_as_they_come(shared, pattern, observatory, n_events):
    (path,) = (shared / "sky" / "data").glob(pattern)
    rough = sky.Precision(1, 0.01, 200)
    result = sky.search(path, observatory=observatory, precision=rough, further_trials=False)
    assert result.n_events == n_events
    assert 0 < result.p_value <= 1

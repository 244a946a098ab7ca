"""A setting means the same in Python, in a flag and in a file, and none is ignored."""

import numpy as np
import pytest
import torch
from astropy.table import Table

from rayknit import InputError, sky
from rayknit.core.parallel import piece_generator
from rayknit.core.settings import read_toml, updated
from rayknit.sky import Composition, Population, SingleSource, Spectrum, Universe, presets
from rayknit.sky.networks.paper import PaperSettings
from rayknit.sky.networks.population.network import PopulationSettings
from rayknit.sky.networks.tracks import TrackSettings
from rayknit.sky.population.training import PaperPopulationRecipe, PopulationRecipe
from rayknit.sky.training.paper import SingleSourceRecipe
from rayknit.sky.training.tracks import TrackRecipe

PROTONS = {"composition": {"h": 1.0}}


@pytest.mark.parametrize(
    "composition",
    [
        Composition(h=1.0),
        Composition(3),
        Universe(composition="proton").composition,
        updated(Universe(), PROTONS).composition,
        updated(SingleSource(), PROTONS).composition,
        updated(SingleSource(composition=Composition()), PROTONS).composition,
        updated(Population(), {"universe": PROTONS}).universe.composition,
        updated(sky.LimitSettings(), {"universe": PROTONS}).universe.composition,
    ],
)
def test_a_composition_holds_only_the_nuclei_that_it_names(composition):
    assert composition.by_charge == {1: 1.0}


def test_a_single_source_takes_the_composition_of_a_population():
    assert Composition().by_charge == {7: 0.88, 14: 0.12}
    scenario = SingleSource(2000, 2000, Composition(), charge_resolution=0)
    charge = scenario.draw(1, piece_generator(1)).charge
    assert charge.unique().tolist() == [7, 14]
    assert (charge == 14).float().mean() == pytest.approx(0.12, abs=0.025)


def test_a_named_composition_equals_its_shares():
    named, given = (SingleSource(composition=c) for c in ("helium", Composition(he=5)))
    assert torch.equal(*(s.draw(2, piece_generator(1)).directions for s in (named, given)))


def test_numpy_numbers_and_exposures_are_settings_too():
    scenario = SingleSource(np.int64(30), np.int32(3), observatory=sky.get_exposure("ta"))
    assert len(sky.event_table(scenario)) == 30


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (Spectrum, {"shape": "powerlaw"}, "'power-law'"),
        (Spectrum, {"index": 2.7}, "has no index"),
        (Spectrum, {"shape": "power-law", "index": np.nan}, "index"),
        (Composition, {"h": -1}, "h must be at least 0"),
        (Composition, {"p": 1}, "Unknown setting 'p'"),
        (Universe, {"composition": {}}, "share above 0"),
        (Universe, {"composition": "mixed"}, "no carbon or oxygen"),
        (Universe, {"n_sources": 2.5}, "n_sources"),
        (SingleSource, {"composition": "helum"}, "Unknown composition 'helum'"),
        (SingleSource, {"coherent": "gausian"}, "coherent"),
        (SingleSource, {"turbulent": "gaussian"}, "turbulent"),
        (SingleSource, {"spectrum": "auger-2020"}, "spectrum"),
        (SingleSource, {"energy_resolution": 7}, "energy_resolution"),
        (Population, {"rotate": "sometimes"}, "rotate"),
        (Population, {"min_energy_eev": 57, "spectrum": {"shape": "power-law"}}, "starts at 40"),
        (PaperSettings, {"widths": ()}, "widths"),
        (TrackSettings, {"charge_resolution": 0}, "charge_resolution"),
        (PopulationSettings, {"max_seeds": 0}, "max_seeds"),
        (TrackRecipe, {"min_energy_eev": 0}, "min_energy_eev must be above 0"),
        (TrackRecipe, {"network": {"charge_resolution": 0.3}}, "charge_resolution itself"),
        (PopulationRecipe, {"n_events": 0}, "n_events"),
        (SingleSourceRecipe, {"network": {"charge": True}}, "needs a charge_resolution"),
        (PaperPopulationRecipe, {"network": {"charge": True}}, "needs a charge_resolution"),
    ],
)
def test_python_gets_the_checks_that_files_get(cls, settings, message):
    with pytest.raises(InputError, match=message):
        cls(**settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[
            (f"train --preset {preset} --min-energy 0 --out m", "min_energy_eev must be above 0")
            for preset in presets.PRESETS
        ],
        ("train --observatory= --out m", "bservatory"),
        ("train --out folder/", "is a directory"),
        ("tune --out folder/", "is a directory"),
        ("simulate --observatory ta --out folder/", "is a directory"),
        ("simulate --observatory ta --out a.csv", "name it a.ecsv"),
        (
            "simulate --observatory ta --density 1e-3 --n-signal 4 --out a.ecsv",
            "--density gives a Population",
        ),
        ("simulate --observatory ta --density 1 --composition mixed --out a.ecsv", "composition"),
    ],
)
def test_a_command_refuses_before_it_works(rayknit, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, messages = rayknit("sky", *arguments.split())
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert message in messages


@pytest.mark.parametrize("kind", [(), ("--field", "jf12"), ("--density", 1e-3, "--field", "paper")])
def test_the_threshold_reaches_the_spectrum_of_a_settings_file(rayknit, tmp_path, kind):
    (tmp_path / "s.toml").write_text('[spectrum]\nshape = "power-law"\nindex = 2')
    given = "--min-energy", 57, "--settings", tmp_path / "s.toml", "--out", tmp_path / "a.ecsv"
    assert rayknit("sky", "simulate", "--observatory", "ta", *kind, *given)[0] == 0
    energy = Table.read(tmp_path / "a.ecsv")["energy"]
    assert 57 <= energy.min() < 58
    assert np.median(energy) == pytest.approx(2 / (1 / 57 + 10**-2.5), rel=0.08)


def test_a_source_without_events_says_that_its_options_do_nothing(rayknit, tmp_path):
    given = "--observatory", "ta", "--n-signal", 0, "--turbulent", 2, "--out", tmp_path / "a.ecsv"
    status, _, messages = rayknit("sky", "simulate", *given)
    assert status == 0
    assert "nothing depends on turbulent" in " ".join(messages.split())


def test_tuning_keeps_what_the_settings_fix(rayknit, tmp_path):
    (tmp_path / "s.toml").write_text(
        "n_events = 40\nn_signal = 9\nbatch_size = 2\nvalidation_batches = 1\n"
        "[network]\nwidths = [16]\n[optimisation]\nlearning_rate = 0.05"
    )
    command = "sky", "tune", "--preset", "paper-gcn", "--steps", 1, "--trials", 2, "--settings"
    assert rayknit(*command, tmp_path / "s.toml", "--out", tmp_path / "best.toml")[0] == 0
    best = read_toml(tmp_path / "best.toml")
    assert (best["network"]["widths"], best["optimisation"]["learning_rate"]) == ([16], 0.05)
    status, _, message = rayknit(*command, tmp_path / "best.toml", "--out", tmp_path / "next.toml")
    assert (status, "fix all that is tuned" in message) == (1, True)


def test_a_run_is_not_resumed_once_its_exposure_table_has_changed(tmp_path):
    table = tmp_path / "exposure.csv"
    recipe, identities = TrackRecipe(observatory=str(table)), []
    for north in 1, 2:
        table.write_text(f"dec,exposure\n-90,1\n0,1\n90,{north}\n")
        identities.append(recipe.identity())
    assert identities[0] != identities[1]

import json
import math
from dataclasses import dataclass

import pytest
import torch
from astropy.table import Table
from scipy import stats

from rayknit import InputError, sky
from rayknit.core.settings import read_settings
from rayknit.report.sky_sensitivity import FILES
from rayknit.sky.presets import get_recipe


@dataclass(frozen=True)
class Shifted:
    """A unit Gaussian, plus a quarter for each of the source's events."""

    name = "shifted"

    def evaluate(self, skies, exposure):
        noise = torch.special.ndtri(((skies.directions[:, -1, 2] + 1) / 2).clamp(1e-7, 1 - 1e-7))
        return noise if skies.member is None else noise + skies.member.sum(dim=1) / 4


def test_a_known_sensitivity_is_recovered_within_its_error():
    result = sky.sensitivity(
        {"case": sky.SingleSource(n_events=30)},
        "n_signal",
        [2, 6, 10, 14],
        [Shifted()],
        sigmas=(2, 3, 3.9),
        precision=sky.Precision(0.1),
    )
    for row in result.thresholds[:2]:
        assert 0.05 < row["error"] < 0.4
        assert row["value"] == pytest.approx(4 * row["sigma"], abs=3 * row["error"])
    assert math.isnan(result.thresholds[2]["value"])
    for row in result.points:
        assert (
            row["p_value_low"] / 1.5 < stats.norm.sf(row["value"] / 4) < row["p_value_high"] * 1.5
        )


def test_the_command_draws_a_curve_for_each_model_and_composition(rayknit, tmp_path):
    status, printed, _ = rayknit(
        *("sky", "sensitivity", "--observatory", "ta", "--n-events", 30, "--n-skies", 50),
        *("--model", "default", "top-hat", "--composition", "helium", "mixed"),
        *("--n-signal", 1, 12, "--sigma", 2, "--out", tmp_path),
    )
    assert status == 0
    assert "ta, 30 events, mixed, top-hat, 2 sigma" in printed
    thresholds = json.loads((tmp_path / "result.json").read_text())["thresholds"]
    assert [1 < row["value"] < 12 for row in thresholds] == [True] * 4
    assert Table.read(tmp_path / "points.ecsv")["purity"][1] > 0.9
    assert {"sensitivity.png", "members.png", "report.html"} < {f.name for f in tmp_path.iterdir()}
    assert {file.name for file in tmp_path.iterdir()} == set(FILES)


def test_tests_of_one_name_each_get_a_curve_and_a_bound_gets_no_interval():
    case = {"case": sky.SingleSource(n_events=30, turbulent=0.2)}
    tests = [sky.TopHat((10,)), sky.TopHat((20,))]
    result = sky.sensitivity(case, "n_signal", [0, 25], tests, sigmas=[1], n_skies=20)
    assert list(result.thresholds["test"]) == ["top-hat", "top-hat (test 2)"]
    assert list(result.points["is_bound"]) == [False, True] * 2
    assert [math.isnan(low) for low in result.points["p_value_low"]] == [False, True] * 2
    with pytest.raises(InputError, match="threshold of 32 EeV"):
        sky.sensitivity(case, "n_signal", [5], [sky.TopHat(thresholds_eev=(32, 40))])


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (("--density", 1e-3, "--n-signal", 5), "", "describe one source"),
        (("--field", "jf12"), "coherent = 5", "it is one of a SingleSource"),
        ((), "n_signal = 5", "Give the values to scan"),
    ],
)
def test_an_option_that_cannot_act_is_refused(rayknit, tmp_path, options, settings, message):
    (tmp_path / "s.toml").write_text(settings)
    files = "--settings", tmp_path / "s.toml", "--out", tmp_path / "out"
    status, _, error = rayknit("sky", "sensitivity", "--observatory", "ta", *options, *files)
    assert status == 1
    assert message in error


@pytest.mark.parametrize(
    "arguments", [("composition", ["helium", "mixed"]), ("n_signal", [5], "top-hat")]
)
def test_a_scan_is_over_numbers_and_for_a_list_of_tests(arguments):
    with pytest.raises(InputError, match="a list of tests, and numbers"):
        sky.sensitivity({"case": sky.SingleSource(n_events=30)}, *arguments)


def test_the_winner_of_a_search_is_a_settings_file_that_train_takes(rayknit, tmp_path):
    small, best = tmp_path / "small.toml", tmp_path / "best.toml"
    small.write_text("n_events = 40\nn_signal = 20\nbatch_size = 2\nvalidation_batches = 1\n")
    preset = "--preset", "paper-gcn"
    tune = "sky", "tune", *preset, "--settings", small, "--steps", 2, "--trials", 3
    assert rayknit(*tune, "--out", best)[0] == 0
    assert rayknit("sky", "train", *preset, "--settings", best, "--out", tmp_path / "m")[0] == 0
    winner = read_settings(get_recipe("paper-gcn"), best)
    assert winner.optimisation.learning_rate != 1e-3
    assert sky.load_model(tmp_path / "m").network.settings == winner.network
    assert {file.name for file in tmp_path.iterdir()} == {"small.toml", "best.toml", "m"}

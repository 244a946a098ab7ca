"""The stereo benchmarks run, at a tiny size."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from rayknit import stereo

GAMMAS, PROTONS = map(str, stereo.demo_files("train"))


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")

    def run(name, *arguments):
        import_module(name).main([*map(str, arguments)])
        return capsys.readouterr().out

    return run


def test_the_speed_of_apply_is_measured_beside_ctapipes(run, proton_file):
    peer = "--gammas", GAMMAS, GAMMAS, "--protons", PROTONS
    printed = run("stereo_apply_speed", proton_file, *peer, "--repeats=1")
    assert re.search(r"µs per event; ctapipe \d+ µs; [\d.]+x", printed)


def test_the_peaks_of_memory_are_measured(run, gamma_file):
    files = gamma_file, "--gammas", GAMMAS, "--protons", PROTONS
    printed = run("stereo_memory", *files, "--apply-copies=2", "--train-copies=1")
    assert re.fullmatch(r"apply, .* GB\ntraining on .* GB\n", printed)


def test_other_nights_are_measured(run, gamma_file):
    printed = run("stereo_whole_sky", "--nights", gamma_file, f"{gamma_file}:0.5")
    nominal, dim = (line.split(" | ") for line in printed.splitlines()[-2:])
    assert nominal[1] == dim[1] == "100.0 ± 0.0" and 90 < float(dim[2].split()[0]) < 110


def test_adapting_is_measured_beside_training_from_nothing(run):
    printed = run("stereo_adaptation", GAMMAS, PROTONS, "--events", 150, 150, "--epochs", 1)
    angles = dict(re.findall(r"^\| (adapted|from nothing).*? \| ([\d.]+)", printed, re.MULTILINE))
    assert float(angles["adapted"]) < 0.8 * float(angles["from nothing"])

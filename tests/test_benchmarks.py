"""The sky's benchmarks and the shower simulator run, at a tiny size."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import throws
from scipy import stats

from rayknit import stereo

RUNS = {
    "sky_network_speed.main": ({"n_events": 20, "compiled": False}, r"Train, paper-dgcnn.*PyG.*x"),
    "sky_p_value_speed.main": ({"scores": (0.0,), "n_events": 50}, r"p = .* sigma, .* s"),
    "sky_simulation_speed.main": (
        {"batch_sizes": (2,), "fields": ("paper",), "peer": False},
        r"population \(paper\) \| [\d.]+ .s",
    ),
    "sky_classical_settings.main": ({"n_null": 4, "n_signal": 4}, r"more lines( \| -?[\d.]+){6}"),
    "sky_source_sensitivity.reference": ({"tests": ["top-hat"], "tiny": True}, r"sigma +\d"),
    "sky_source_sensitivity.wrong_simulation": ({"tests": ["top-hat"], "tiny": True}, r"sigma +\d"),
    "sky_source_sensitivity.trained_for_the_case": ({"tiny": True}, r"the case, 2 sigma +\d"),
    "sky_source_sensitivity.charges": ({"tiny": True}, r"sigma +\d"),
    "sky_source_sensitivity.members": ({"n_skies": 2}, r"paper-gcn, mixed, purity: \d"),
    "sky_search_checks.uniform": ({"tests": ["top-hat"], "n_lists": 9, "n_null": 9}, r"given .*%"),
    "sky_search_checks.fitted": ({"tests": ["top-hat"], "n_lists": 2}, r"fitted \| top-hat .*%"),
    "sky_search_checks.gain": ({"tests": ["top-hat"], "n_skies": 2, "n_null": 9}, r"% \| \d+%"),
    "sky_dipole_coverage.main": ({"n_skies": 2, "cases": [({"ta": 50}, 0)]}, r"dipole: .* below"),
    "sky_dipole_speed.main": ({"sizes": [200], "command": False}, r"200( \| [\d.e-]+ s){5}"),
    "sky_density_coverage.main": (
        {"n_lists": 2, "cases": [({"ta": 20}, 0, False)], "densities": [1e-5], "n_skies": 100},
        r"1e-05( \| [01]\.\d+){4}",
    ),
    "sky_search_checks.cost": ({"tests": ["top-hat"], "n_events": 200}, r"dipole \| [\d.]+ .s"),
    "sky_search_checks.tail": ({"score": 1.0, "n_events": 50}, r"p = .* sigma, .* s"),
    "sky_source_fit.main": ({"cases": ["straight-mixed=1"]}, r"as a track alone: held \d"),
    "sky_origin_coverage.main": ({"n_events": 1, "cases": [(60, 2)]}, r"true field: .*%"),
    "sky_correlation_speed.peer_agrees": ({}, r"NumPy \d+\.\d, rayknit \d"),
    "sky_heavy_sensitivity.main": ({"tiny": True}, r"true field left out \| [\d.]+ ±"),
    "sky_tails.exact": ({"n_seeds": 2}, r"estimate / truth = (0\.[6-9]|1\.[0-4])"),
    "sky_tails.counted": ({"n_skies": 2500, "n_seeds": 2}, r"truth = (0\.[6-9]|1\.[0-4])"),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_benchmark_prints_its_figures(name, capsys):
    (module, function), (size, expected) = name.split("."), RUNS[name]
    getattr(import_module(module), function)(*size.pop("tests", ()), **size)
    assert re.search(expected, capsys.readouterr().out)


def test_density_sensitivities_are_kept_and_reported(tmp_path, capsys):
    import_module("sky_density_sensitivity").main(tmp_path, "3", "top-hat", case="57", n_skies=30)
    assert re.search(r"57 events, AGASA, 3 sigma: top-hat \d", capsys.readouterr().out)
    assert len(list(tmp_path.glob("*.ecsv"))) == 2


def test_commands_are_timed_or_marked_as_not_run(capsys):
    import_module("command_speed").main("--help", "limit, Auger")
    assert re.search(r"--help \| [\d.]+ s.*\n.*not run without --auger", capsys.readouterr().out)


@pytest.mark.skipif(not find_spec("astrotools"), reason="astrotools is not installed")
def test_astrotools_makes_skies_of_the_same_size():
    check = "import astrotools_peer as p; assert p.one_source(2)[0].shape == (3, 2, 1000)"
    subprocess.run([sys.executable, "-c", check], cwd=Path(throws.__file__).parents[1], check=True)


def test_showers_are_thrown_evenly_into_their_cone_and_disc():
    region, alt, az = throws.Region.at("gamma", 0.7, 900, 0.1), np.pi / 2 - 0.7, 2.0
    rows = throws.throw(region, np.ones(40), np.full(40, 50))
    throws.scatter(rows, region, alt, az, np.random.default_rng(1))
    axis = throws.basis(rows["alt"], rows["az"])[0]
    depth = 1 - axis.T @ throws.basis(np.array(alt), np.array(az))[0]
    impact = np.linalg.norm(np.cross(axis.T, np.c_[rows["x"], rows["y"], 0 * depth]), axis=1)
    for share in depth / (1 - np.cos(0.1)), (impact / region.radius_m) ** 2:
        assert stats.kstest(share, "uniform").pvalue > 0.01


@pytest.mark.skipif(not shutil.which("geant4-config"), reason="Geant4 is not installed")
def test_the_simulator_writes_a_file_that_is_reconstructed(tmp_path):
    script, out = find_spec("simulate").origin, tmp_path / "gamma.h5"
    options = "--obs-id", "1", "--particle", "gamma", "--showers", "40"
    subprocess.run([sys.executable, script, "production", out, *options], check=True)
    assert stereo.apply(out, "geant4-north", tmp_path / "dl2.h5").n_events > 10

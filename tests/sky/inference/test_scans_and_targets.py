"""Searches that scan the threshold, and that look at given objects."""

import astropy.units as u
import numpy as np
import pytest
import sky_search_checks as checks
import torch
from astropy.coordinates import SkyCoord
from scipy import stats

from rayknit import InputError, sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.aiming import aimed
from rayknit.sky.inference.energy_scan import halving
from rayknit.sky.inputs.targets import read_targets

QUICK = {"precision": sky.Precision(0.5, 1e-2, 200), "further_trials": False}
STACK = read_targets(["Cen A", "NGC 4945", "M82", "NGC 253"])


class Northward:
    """A test that knows nothing of thresholds, and whose scale depends on the list's size."""

    name = "northward"

    def evaluate(self, skies, exposure):
        return skies.directions[..., 2].sum(dim=1)


def one_list(n_events=100):
    ((directions, energies),) = checks.lists(1, (n_events,), 1).values()
    return checks.table(directions[0], energies)


@pytest.mark.parametrize(
    ("model", "targets"),
    [("top-hat", STACK), ("multiplet", STACK), ("tracks", STACK), (Northward(), None)],
)
def test_p_values_allow_for_the_scan(model, targets):
    found, scan = checks.lists(600, (24, 12), 1), sky.EnergyScan(40, 55)
    p = checks.p_values(found, model, 2000, scan=scan, targets=targets)
    assert stats.kstest(p, "uniform").statistic < 0.075
    assert np.mean(p <= 0.05) == pytest.approx(0.05, abs=0.03)


def test_a_scan_finds_a_signal_at_the_highest_energies_alone():
    table = one_list(400)
    table["dec"][np.argsort(-table["energy"])[:20]] = np.linspace(-15, 10, 20)
    fixed = sky.search(table, "auger-vertical", model=Northward(), **QUICK)
    result = sky.search(table, "auger-vertical", model=Northward(), scan_energy=(40, 90), **QUICK)
    assert result.p_value < 0.005 < 0.02 < fixed.p_value
    assert result.best_threshold_eev == 90
    assert result.headline.scan_point.n_events == np.sum(table["energy"] >= 90)
    assert "5 energy thresholds from 40 to 90 EeV" in repr(result)


def test_thresholds():
    energies = 32 * (1 - np.arange(3200) / 3200) ** (-1 / 4)
    steps = sky.EnergyScan(32, 80).thresholds(energies, 10)
    assert steps == tuple(range(32, 81))
    assert halving(steps, energies) == pytest.approx(np.geomspace(32, 80, 6), abs=0.6)
    assert sky.EnergyScan(40, 50, 4).thresholds(energies, 10) == (40, 44, 48, 50)
    result = sky.search(
        one_list(), "auger-vertical", None, "top-hat", scan_energy=(40, 300) * u.EeV, **QUICK
    )
    last = np.floor(np.sort(one_list()["energy"])[-10])
    assert result.notes == (
        f"The scan ends at {last:g} EeV, since higher thresholds keep fewer than 10 events.",
    )


def test_a_stack_counts_each_event_once_and_its_table_is_binomial():
    random, exposure = np.random.default_rng(1), sky.get_exposure("auger-vertical")
    directions = checks.thrown("auger-vertical", (300_000,), random)
    nearest = np.degrees(np.arccos((directions @ STACK.directions.T).max(axis=1)))
    energies = 40 + 40 * random.pareto(3, 500)
    test = sky.TopHat(radii_deg=(8, 25), thresholds_eev=(40, 60)).aimed_at(STACK)
    # Some events are moved into a circle, so that every point of the scan has an excess.
    directions[np.flatnonzero(nearest[:500] > 60)[:60]] = STACK.directions[0]
    inside = np.degrees(np.arccos((directions[:500] @ STACK.directions.T).max(axis=1).clip(-1, 1)))
    skies = sky.Skies.from_arrays(directions[:500], energies)
    table, (point,) = test.scan_table(skies, exposure), test.describe(skies, exposure)
    for (row, column), found in np.ndenumerate(table.local_p_value):
        above, radius = energies >= table.thresholds_eev[row], table.radii_deg[column]
        count, share = np.sum(inside[above] < radius), np.mean(nearest < radius)
        wanted = stats.binom.logsf(count - 1, above.sum(), share)
        assert np.log(found) == pytest.approx(wanted, rel=0.03)
    assert point.local_p_value == pytest.approx(table.local_p_value.min())


@pytest.mark.parametrize("name", ["tracks", "multiplet", "population"])
def test_an_aimed_test_prefers_the_true_source(name):
    scenario = sky.SingleSource(100, 12, coherent=7, turbulent=0.6)
    skies = scenario.draw(1, piece_generator(3))
    test = sky.Multiplet() if name == "multiplet" else sky.load_model(name)
    source = skies.source[0].numpy()
    beyond = skies.directions[skies.member].mean(dim=0).numpy() * 2 - source
    places = [source, -source] + [beyond / np.linalg.norm(beyond)] * (name != "population")
    true, *others = (
        aimed(test, sky.Catalogue(("x",), place[None].astype(float)), scenario.exposure)
        .evaluate(skies, scenario.exposure)
        .item()
        for place in places
    )
    assert true > max(others) + 2


def test_a_stack_of_bayes_factors_is_that_of_one_source_or_more():
    skies, exposure = (
        sky.SingleSource(50, 0).draw(3, piece_generator(1)),
        sky.get_exposure("uniform"),
    )
    model, two = sky.load_model("tracks"), ["Cen A", "M82"]
    first, second, both = (
        aimed(model, read_targets(names), exposure).evaluate(skies, exposure).exp()
        for names in (*two, two)
    )
    torch.testing.assert_close(both, (first + second + first * second) / 3, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "target",
    [
        "Cen A",
        "centaurus-a",
        "NGC5128",
        "201.365,-43.019",
        "201.365 −43.019",
        "RA=201.365°, Dec=-43.019°",
        "13:25:27.6 -43:01:09",
        "13h25m27.6s -43d01m09s",
        "l=309.516,b=19.417",
        (201.365, -43.019),
        SkyCoord(309.516, 19.417, unit="deg", frame="galactic"),
        {"name": ["x"], "ra": [201.365], "dec": [-43.019]},
        ["Cen A", (201.365, -43.019)],
    ],
)
def test_ways_to_give_a_target(target):
    wanted = SkyCoord(201.365, -43.019, unit="deg").cartesian.xyz.value
    np.testing.assert_allclose(read_targets(target).directions, [wanted], atol=3e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "Cen B"}, "no file, no position and no name"),
        ({"target": "l=309.5,dec=19.4"}, "no file, no position and no name"),
        ({"target": "-43,201.4"}, "longitude first"),
        ({"target": "M82"}, "sees nothing within 30° of M82"),
        ({"target": []}, "empty"),
        ({"target": "M83", "model": "autocorrelation"}, "takes no --target"),
        ({"target": one_list(2001)}, "sky correlate"),
        ({"target": one_list(500), "model": sky.TopHat(radii_deg=(30,))}, "nearly all events"),
        ({"scan_energy": (80, 32)}, "LOW and then HIGH"),
        ({"scan_energy": (4e19, 8e19)}, "Give the energies in EeV"),
        ({"scan_energy": 40}, "lowest and highest"),
        ({"scan_energy": (40, 80), "min_energy": 50}, "not both"),
        ({"scan_energy": (40, 80), "model": sky.TopHat(thresholds_eev=(50,))}, "of its own"),
    ],
)
def test_mistakes_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        sky.search(one_list(), "auger-vertical", **{"model": "top-hat"} | options)


def test_augers_centaurus_excess_and_autocorrelation(shared):
    """The counts are those of ApJ 935, 170."""
    (path,) = (shared / "sky" / "data").glob("AugerApJS2022*")
    data, scan = sky.Dataset.read(path, "auger", 32), sky.EnergyScan(32, 80)
    for model, targets, wanted in [
        ("top-hat", read_targets("Cen A"), (38, 27, 215, 152.0)),
        ("autocorrelation", None, (62, 3.75, 93, 66.4)),
    ]:
        run = checks.Analysis(data, None, model, "cpu", None, scan=scan, targets=targets)
        (point,) = run.test.describe(run.sky, run.exposure)
        found = point.min_energy_eev, point.radius_deg, point.observed, point.expected
        assert found == pytest.approx(wanted, abs=0.06)

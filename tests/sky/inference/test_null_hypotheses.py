"""Several observatories, and a dipole, as the null of a search."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import sky_search_checks as checks
import torch
from astropy.table import Table
from scipy import stats

from rayknit import InputError, sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.common_band import common_bands
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.physics.caps import cap_tables, pair_moments

QUICK = {"precision": sky.Precision(0.5, 1e-2, 200), "further_trials": False}
SITES = list(checks.SITES)


@dataclass(frozen=True)
class Towards:
    """A wide excess, which a dipole mimics."""

    name = "towards"

    def evaluate(self, skies, exposure):
        return (2 * skies.directions @ torch.tensor([-0.2, 0.9, -0.4])).exp().sum(dim=1)


@dataclass(frozen=True)
class Northern:
    name = "northern"

    def evaluate(self, skies, exposure):
        return (skies.directions[..., 2] > 0).sum(dim=1).float()


def pair(seed=1, sizes=(60, 30), dipole=None):
    found = checks.lists(1, sizes, seed, dipole)
    return [checks.table(directions[0], energies) for directions, energies in found.values()]


@pytest.mark.parametrize("null", ["isotropic", checks.DIPOLE])
def test_pairs_of_lists_give_uniform_p_values(null):
    found = checks.lists(2000, (40, 20), 1, None if null == "isotropic" else null)
    for model in Towards(), "top-hat":
        p = checks.p_values(found, model, 6000, null=null)
        assert stats.kstest(p, "uniform").statistic < 0.042
        assert np.mean(p <= 0.01) == pytest.approx(0.01, abs=0.007)


def test_a_fitted_dipole_gives_uniform_p_values_where_simple_draws_from_the_fit_do_not():
    found = checks.lists(120, (150, 50), 1, checks.DIPOLE)
    (conditional,), (simple,) = checks.fitted_p_values(found, [Towards()], 19)
    assert stats.kstest(conditional, "uniform").pvalue > 0.01
    assert stats.kstest(simple, "uniform").pvalue < 1e-4
    assert np.mean(checks.p_values(found, Towards(), 1000) < 0.05) > 0.4


def test_fitted_null_skies_have_the_lists_mean_direction():
    run = checks.analysis(
        checks.lists(1, (300, 100), 1, checks.DIPOLE), 0, Towards(), null="dipole"
    )
    skies = run.null.draw(200, piece_generator(1))
    miss = skies.directions.mean(dim=1) - run.sky.directions.mean(dim=1)
    assert miss.square().mean().sqrt() < 0.02 * 0.55 / np.sqrt(400)
    for index, part in enumerate(run.exposure.parts):
        assert (part.density(skies.directions[skies.recorded_by == index]) > 0).all()


def test_splitting_keeps_each_events_observatory():
    """The events in the north are the sum of two binomial counts, and not one."""
    run = checks.analysis(checks.lists(1, (25, 12), 1), 0, Northern())
    random, counts = np.random.default_rng(1), np.arange(38)
    shares = [np.mean(checks.thrown(site, (200_000,), random)[:, 2] > 0) for site in SITES]
    exact = np.convolve(*map(stats.binom.pmf, (counts, counts), (25, 12), shares))[24:].sum()
    p = NullSampler(run.test, run.null).p_value(24, sky.Precision(0.15))
    assert p.method == "splitting"
    assert abs(p.value - exact) < 3 * p.error
    assert stats.binom.sf(23, 37, np.dot(shares, (25, 12)) / 37) > 10 * exact


def test_an_exposure_with_a_dipole_matches_thrown_events():
    dipole = sky.Dipole(0.8, 200, 35)
    exposure = sky.get_exposure("ta").with_dipole(dipole)
    wanted = checks.thrown("ta", (200_000,), np.random.default_rng(1), dipole)
    drawn = exposure.sample((200_000,), piece_generator(1)).numpy()
    for axis in np.eye(3):
        assert stats.ks_2samp(drawn[:20_000] @ axis, wanted[:20_000] @ axis).pvalue > 1e-3
    inverse = 1 / exposure.density(torch.tensor(wanted[wanted[:, 2] > 0.5])).numpy()
    assert inverse.sum() / len(wanted) == pytest.approx(np.pi, rel=0.01)

    centre, cos = np.array([-0.6, -0.3, 0]), np.cos(np.radians(30))
    centre[2] = np.sqrt(1 - centre @ centre)
    row = cap_tables((exposure,), (30,))[
        0, round(4 * (90 + np.degrees(np.arcsin(centre[2])))), :, 0
    ]
    assert row @ [1, *centre[:2]] == pytest.approx(np.mean(wanted @ centre > cos), rel=0.015)
    close = np.mean([np.sum(wanted * np.roll(wanted, by, 0), axis=1) > cos for by in (1, 2, 3)])
    assert pair_moments(exposure, (30,))[0, 0] == pytest.approx(close, rel=0.01)


def test_the_expected_count_follows_each_observatorys_spectrum():
    tables = pair(sizes=(300, 100))
    test = sky.TopHat(radii_deg=(20,), thresholds_eev=(70,))
    point = sky.search(tables, SITES, model=test, target=(0, 90), **QUICK).headline.scan_point
    share = np.mean(checks.thrown("ta", (200_000,), np.random.default_rng(1))[:, 2] > 0.9397)
    assert point.expected == pytest.approx(share * np.sum(tables[1]["energy"] >= 70), rel=0.03)


def test_a_stored_null_knows_its_observatories_and_its_dipole(tmp_path):
    tables, path = pair(), tmp_path / "null.safetensors"
    first = sky.search(tables, SITES, model=Towards(), **QUICK)
    first.headline.null.save(path)
    options = {"model": Towards(), "stored_null": path, **QUICK}
    turned = [{name: column[::-1] for name, column in table.items()} for table in tables]
    assert sky.search(turned, SITES, seed=5, **options).p_value == first.p_value
    with pytest.raises(InputError, match="differs in: exposure"):
        sky.search(tables, SITES, null=checks.DIPOLE, **options)
    south, north = (table["energy"] for table in tables)
    south[0], north[0] = north[0], south[0]
    with pytest.raises(InputError, match="observatories"):
        sky.search(tables, SITES, **options)


def test_the_common_band_measures_the_flux_ratio_whatever_the_sky():
    """Lists in proportion to what each site sees of a strong dipole, the second 1.5 times more."""
    dipole, random = sky.Dipole(0.9, 100, -40), np.random.default_rng(1)
    seen = [1 + checks.thrown(site, (50_000,), random).mean(0) @ dipole.vector for site in SITES]
    sites = tuple(sky.get_observatory(s, weight=w) for s, w in zip(SITES, (3, 2), strict=True))
    bands = []
    for _ in range(60):
        lists = []
        for site, n in zip(SITES, random.poisson(np.multiply(seen, 400)), strict=True):
            directions = checks.thrown(site, (n,), random, dipole)
            lists.append(sky.read_events(checks.table(directions, 40 + 40 * random.pareto(3, n))))
        bands += common_bands(sky.Dataset(tuple(lists), sites, 40))
    pulls = [np.log(b.flux_ratio / 1.5) * b.flux_ratio / b.flux_ratio_error for b in bands]
    assert stats.kstest(pulls, "norm").pvalue > 0.01
    assert np.median([band.matching_energy_factor for band in bands]) == pytest.approx(0.874, 0.03)
    for name in "spectrum", "right ascensions":
        assert stats.kstest([band.p_values[name] for band in bands], "uniform").pvalue > 0.003


def test_lists_that_disagree_or_start_apart_are_noted():
    tables = pair(sizes=(500, 300))
    sites = [sky.get_observatory(s, weight=w) for s, w in zip(SITES, (1, 3), strict=True)]
    tables[1]["energy"] += 15
    result = sky.search(tables, sites, model=Towards(), **QUICK)
    assert "table 1 at 40 EeV, table 2 at 55 EeV" in result.notes[0]
    assert "table 1 and table 2 disagree in flux" in result.notes[1]
    assert result.common_bands[0].min_energy_eev == 55


def test_charge_estimates_stay_with_their_events_and_take_a_resolution():
    @dataclass(frozen=True)
    class Charged(Towards):
        charge_resolution: float = 0.3
        description = sky.Description(uses_charge=True)

        def with_charge_resolution(self, resolution):
            return Charged(resolution)

        def evaluate(self, skies, exposure):
            assert skies.charge.isnan().equal(skies.recorded_by == 1)
            return super().evaluate(skies, exposure)

    tables, options = pair(), {"charge_resolution": 0.5, **QUICK}
    with pytest.raises(InputError, match="has no charge estimates"):
        sky.search(tables, SITES, model=Charged(), **options)
    tables[0]["charge"] = np.linspace(1, 8, 60)
    with pytest.raises(InputError, match="Leave --charge-resolution out"):
        sky.search(tables, SITES, model="top-hat", **options)
    result = sky.search(tables, SITES, model=Charged(), **options)
    assert "Charge estimates are used, with a resolution of 0.5 in ln Z." in result.notes


def test_the_joint_working_groups_energy_conversion():
    site = sky.get_observatory("ta", energy_scale=np.exp(-0.159), energy_power=0.954)
    assert site.scaled(np.array(57.0)) == pytest.approx(44.88, abs=0.005)


def test_mistakes_are_refused():
    south, north = pair(sizes=(200, 100))
    part = {name: column[:15].round(1) for name, column in south.items()}
    blob = checks.table(checks.thrown("ta", (200,), np.random.default_rng(1)), south["energy"])
    blob["ra"][:150], blob["dec"][:150] = np.random.default_rng(1).normal(50, 6, (2, 150))
    for tables, sites, null, words in [
        ([south, north], "ta", "isotropic", "one observatory for each"),
        ([south, north], SITES[::-1], "isotropic", "table 1, .*outside the field of view"),
        ([south, north], SITES[::-1], checks.DIPOLE, "outside the field of view"),
        ([south, part], SITES[:1] * 2, "isotropic", "hold the same events"),
        (north, "ta", sky.Dipole(7, 100, -30), "0.07 for 7%"),
        (north, "ta", "fitted", "'dipole' to fit one"),
        (blob, "ta", "dipole", "dipole"),
    ]:
        with pytest.raises(InputError, match=words):
            sky.search(tables, sites, model=Towards(), null=null)


def test_the_command_takes_several_lists_and_every_option(rayknit, tmp_path):
    files = tmp_path / "south.csv", tmp_path / "north.csv"
    south, north = map(Table, pair(sizes=(300, 120)))
    north.rename_column("energy", "own")
    south.write(files[0]), north.write(files[1])
    start = "sky", "search", "--observatory", SITES[0], *files, "--out", tmp_path / "out"
    for more, words in [
        ((), "Give --observatory anew for each"),
        (("--observatory", "ta", "--weight", 1), "Give --weight with a value for each"),
        (("--observatory", "ta", "--null", "scrambled", "--dipole", 0.1, 9, -3), "one of the two"),
        (("--observatory", "ta", "--radii", 5), "--radii needs --model"),
        (("--observatory", "ta", "--energy-step", 5), "the step of --scan-energy"),
    ]:
        status, _, messages = rayknit(*start, *more)
        assert (status, words in messages, (tmp_path / "out").exists()) == (1, True, False)
    status, printed, messages = rayknit(
        *(*start, "--observatory", "ta", "--weight", 5, 2, "--energy-scale", 1, 0.9),
        *("--energy-column", ",own", "--dipole", 0.1, 100, -30, "--model", "top-hat"),
        *("--scan-energy", 40, 60, "--energy-step", 5, "--target", "M82", "--target", "201,-43"),
        *("--radii", 10, 20, "--no-further-trials"),
    )
    assert status == 0, messages
    assert "common band of 1 and 2" in printed
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    counts = [300, np.sum(0.9 * north["own"] >= 40)]
    assert [one["n_events"] for one in result["lists"]] == counts
    assert np.bincount(Table.read(tmp_path / "out" / "events.ecsv")["list"])[1:].tolist() == counts
    assert [one["name"] for one in result["provenance"]["inputs"]] == ["south.csv", "north.csv"]
    assert (result["null"], result["dipole"]["dec_deg"]) == ("given dipole", -30)
    assert result["targets"][1] == {
        "name": "RA 201.00°, Dec -43.00°",
        "ra_deg": 201,
        "dec_deg": -43,
    }
    assert np.shape(result["scan_table"]["local_p_value"]) == (5, 2)
    assert result["best_threshold_eev"] == result["scan_point"]["min_energy_eev"]
    assert result["common_bands"][0]["flux_ratio"] > 0
    page = (tmp_path / "out" / "report.html").read_text()
    assert "The observatories" in page
    assert "5 energy thresholds from 40 to 60 EeV" in page

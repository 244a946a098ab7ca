import math

import numpy as np
import pytest
import torch
from astropy.table import Table
from scipy.stats import ks_2samp, kstest

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.sky.physics.composition import shares_of
from rayknit.sky.physics.galaxy.paths import Arrivals


def drawn(n_skies=1, **settings):
    return sky.TrackedSources(**settings).draw(n_skies, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("nucleus", "charge"), [("proton", 1), ("Ne", 10)])
def test_the_tracker_leads_the_events_back_to_their_source(nucleus, charge):
    skies = drawn(n_events=600, n_signal=600, sources=["Fornax A"], composition=nucleus)[0]
    rigidity = skies.energy_eev / charge
    back = sky.backtrack(sphere.icrs_to_galactic(skies.directions), rigidity.numpy(), "jf12")
    miss = sphere.separation(sphere.galactic_to_icrs(torch.tensor(back)), skies.source.double())
    sigma = Arrivals(skies.directions).images("jf12", rigidity)[1]
    assert (miss / sigma).median() == pytest.approx(math.sqrt(2 * math.log(2)), rel=0.15)
    assert len(skies.energy_eev.unique()) > 590


def test_events_are_those_that_rejection_gives():
    scenario = {"sources": ["Cen A"], "observatory": "auger", "composition": "helium"}
    skies = drawn(n_events=2000, n_signal=2000, **scenario)[0]
    generator = torch.Generator().manual_seed(1)
    near = sphere.random_directions((3_000_000,), generator)
    near = near[near @ skies.source > math.cos(math.radians(35))]
    energy = sky.Spectrum().sample((len(near),), generator)
    centres, sigma = Arrivals(near).images("jf12", energy / 2)
    weight = sky.get_exposure("auger").density(near) / sigma**2
    weight *= ((centres @ skies.source - 1) / sigma**2).exp()
    kept = torch.rand(len(near), generator=generator) * weight.topk(30).values[-1] < weight
    assert ks_2samp(energy[kept], skies.energy_eev).pvalue > 0.002
    for axis in range(3):
        assert ks_2samp(near[kept, axis], skies.directions[:, axis]).pvalue > 0.002


def test_sources_that_lie_at_random_add_up_to_isotropy():
    skies = drawn(300, n_events=1, n_signal=1, observatory="ta", field="uf23-base")
    isotropic = sky.get_exposure("ta").sample((5000,), torch.Generator().manual_seed(2))
    assert ks_2samp(skies.directions[:, 0, 2], isotropic[:, 2]).pvalue > 0.002
    ra = sphere.lon_lat(skies.directions[:, 0])[0] / math.tau
    assert kstest(ra, "uniform").pvalue > 0.002


def test_charge_estimates_do_not_give_the_members_away():
    skies = drawn(n_events=400, n_signal=200, charge_resolution=0, composition="iron")
    assert (skies.charge == 26).all()


def test_a_source_out_of_view_is_refused():
    with pytest.raises(InputError, match="next to no such nuclei from the source M82"):
        drawn(sources=["M82"], observatory="auger-vertical", composition="proton")


def test_nuclei_by_name_symbol_and_charge():
    assert shares_of("Fe") == shares_of("iron") == shares_of("26") == {26: 1}
    assert shares_of("Si: 1, nitrogen=3") == {7: 0.75, 14: 0.25}
    assert sky.SingleSource(composition=15).composition == "15"
    for text in ("P", "27", "N:0,Si:1", "N,7", "N:0,7", ""):
        with pytest.raises(InputError, match="composition"):
            sky.TrackedSources(composition=text)


def test_the_command_writes_the_truth(rayknit, tmp_path):
    out = tmp_path / "sky.ecsv"
    sources = "--source", "centaurus-a", "50.7,-37.2", "--n-sources", 3, "--brightness", 1, 0.5, 2
    given = "--observatory", "auger", "--field", "all", "--n-signal", 10, "--out", out
    assert rayknit("sky", "simulate", *sources, *given)[0] == 0
    table = Table.read(out)
    assert np.bincount(table["source_number"]).tolist() == [965, 10, 5, 20]
    assert (table["member"] == (table["source_number"] > 0)).all()
    assert table.meta["field"] == "jf12"
    first, second, _ = table.meta["sources"]
    assert (first["ra_deg"], second["dec_deg"]) == pytest.approx((201.365, -37.2), abs=1e-3)
    assert len(sky.read_events(out)) == 1000

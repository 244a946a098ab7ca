import json
import math

import astropy.units as u
import numpy as np
import pytest
import torch
from astropy.coordinates import SkyCoord
from astropy.table import Table
from scipy.stats import kstest, norm

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.physics.galaxy.tracker import track
from rayknit.sky.skies import vectors_at

AMATERASU = 255.845, 16.085, 243.6
EXACT = {"energy_error": 0, "scale_error": 0, "angular_error": 0.6}


@pytest.mark.parametrize(
    ("charge", "ra", "dec"),
    [(1, 257.196, 17.937), (6, 263.879, 26.828), (14, 275.434, 39.550), (26, 296.790, 53.274)],
)
def test_amaterasu_leads_back_to_the_published_directions(charge, ra, dec):
    (event,) = sky.origin(AMATERASU, field="jf12", charge=charge, **EXACT)
    published = vectors_at(ra, dec)
    assert event.tracked["jf12"] @ published > math.cos(math.radians(0.05))
    assert event.region.credible_level(published) < 0.1


def test_amaterasu_as_iron_is_placed_about_as_unger_and_farrar_do():
    (event,) = sky.origin(
        AMATERASU, field="uf23", composition="iron", energy_error=29, scale_error=0.26
    )
    assert 0.5 < event.region.area_deg2() / 2726 < 2
    assert 8 < event.horizon_mpc() < 100


def test_the_region_is_that_of_single_tracked_particles():
    errors = {"charge": 7, "charge_error": 2, "energy_error": 20, "scale_error": 0}
    (event,) = sky.origin((30, -40, 100), field="jf12", angular_error=1.5, **errors)
    random, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    charge = np.round(random.normal(7, 2, 600)).clip(1)
    rigidity = 100 * np.exp(0.2 * random.normal(size=600)) / charge
    arrivals = sphere.fisher(
        torch.tensor(vectors_at([30.0] * 600, [-40.0] * 600)), np.radians(1.5), generator
    )
    sources, turbulent = track(
        sphere.icrs_to_galactic(arrivals).numpy(), rigidity, FIELDS["jf12"], 1e-5
    )
    sources = sphere.fisher(torch.tensor(sources), torch.tensor(turbulent / rigidity), generator)
    levels = event.region.credible_level(sphere.galactic_to_icrs(sources).numpy())
    assert kstest(levels, "uniform").pvalue > 0.002


def test_the_horizon_shrinks_as_the_known_losses_say():
    def horizon(energy, nucleus):
        return sky.origin((0, 0, energy), field="jf12", composition=nucleus)[0].horizon_mpc()

    # Protons lose their energy over some 100 Mpc at 100 EeV, and helium falls apart at once.
    assert 80 < horizon(100, "proton") < 300
    assert horizon(100, "helium") < 15 < horizon(100, "iron")
    assert horizon(200, "proton") < horizon(100, "proton") < horizon(60, "proton")
    assert horizon(5, "proton") is None


def test_errors_come_from_the_option_the_list_or_the_observatory():
    listed = {"ra": [10, 20], "dec": [0, 5], "energy": [50, 100], "charge": [2.0, 8.0]}
    errors = {"E_err [eV]": [5e18, 3e19], "Charge Error": [0, 1.0]}

    def particles(table, **given):
        return [one.particle for one in sky.origin(table, field="jf12", scale_error=0, **given)]

    first, second = particles(listed | errors, observatory="ta")
    assert (first.energy_width, second.energy_width) == pytest.approx((0.1, 0.3))
    assert first.angular_error_deg == 1.5
    assert first.shares[1] == pytest.approx(1)
    assert second.shares[7] == pytest.approx(norm.cdf(0.5) - norm.cdf(-0.5))
    assert particles(listed | errors, energy_resolution=0.05)[1].energy_width == 0.05
    assert particles(listed, observatory="auger")[0].energy_width == 0.07
    assert particles(listed, composition="heavy")[0].shares.nonzero()[0].tolist() == [6, 13]
    (with_units,) = particles((10 * u.deg, 0 * u.deg, 5e19 * u.eV), charge=1)
    assert with_units.energy_eev == 50


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "depends on the nucleus"),
        ({"charge": 27}, "from 1 to 26"),
        ({"charge": 2, "composition": "iron"}, "fits no nucleus"),
        ({"composition": "iron", "charge_error": 1}, "needs --charge"),
        ({"charge": 2, "energy_error": 0.14}, "looks like a share"),
        ({"charge": 2, "min_energy": 300}, "no event at or above"),
        ({"charge": 2, "observatory": "uniform"}, "has none"),
        ({"charge": 2, "field": "jf13"}, "no Galactic field"),
    ],
)
def test_what_is_unclear_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        sky.origin(AMATERASU, **given)


def test_the_command_lists_near_objects_in_the_region(rayknit, tmp_path):
    (tmp_path / "events.csv").write_text("ra,dec,energy\n255.845,16.085,243.6\n20,-30,50\n1,1,20\n")
    (tmp_path / "objects.csv").write_text(
        "name,ra,dec,distance\n<near>,257.3,18,5\nfarther,257.3,18,20\ntoo far,257.3,18,500\n"
        "elsewhere,100,0,3\n"
    )
    given = "--charge", 1, "--min-energy", 40, "--field", "jf12", "uf23-base", "--details", 1
    files = tmp_path / "events.csv", "--catalogue", tmp_path / "objects.csv"
    out = tmp_path / "out"
    assert rayknit("sky", "origin", *files, *given, "--out", out)[0] == 0
    assert list(Table.read(out / "objects.ecsv")["name"]) == ["<near>", "farther"]
    assert "&lt;near&gt;" in (out / "report.html").read_text()
    table = Table.read(out / "origins.ecsv")
    assert list(table["field"]) == ["all", "jf12", "uf23-base"] * 2
    found = SkyCoord(table["ra_deg"][1], table["dec_deg"][1], unit="deg")
    assert found.separation(SkyCoord(257.196, 17.937, unit="deg")).deg < 0.4
    assert [one["row"] for one in json.loads((out / "result.json").read_text())["events"]] == [1, 2]
    assert Table.read(out / "row_1.fits.gz")["PROB"].sum() == pytest.approx(1, abs=1e-3)

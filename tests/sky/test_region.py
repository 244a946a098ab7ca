"""Probability maps against the Fisher distribution's own formulas."""

import numpy as np
import pytest
from astropy.io import fits
from astropy_healpix import xyz_to_healpix
from scipy.stats import vonmises_fisher

from rayknit.errors import InputError
from rayknit.sky import Catalogue, Region
from rayknit.sky.region import SPHERE_DEG2

HERE, THERE = np.array([0.6, 0, 0.8]), np.array([0, -1.0, 0])


def cap_share(sigma, confidence):
    """The share of the sphere in the cap that holds this much of a Fisher distribution."""
    return -(sigma**2) * np.log1p(confidence * np.expm1(-2 / sigma**2)) / 2


@pytest.mark.parametrize("sigma_deg", [0.2, 3, 40])
def test_one_kernel_has_the_regions_of_a_fisher_distribution(sigma_deg):
    sigma = np.radians(sigma_deg)
    region = Region.from_kernels([HERE], sigma)
    for confidence in 0.68, 0.95:
        share = cap_share(sigma, confidence)
        assert region.area_deg2(confidence) == pytest.approx(share * SPHERE_DEG2, rel=0.03)
        (outline,) = region.outlines(confidence)
        assert (1 - outline @ HERE) / 2 == pytest.approx(share, rel=0.2)
    truth = vonmises_fisher(HERE, sigma**-2, seed=1)
    drawn = truth.rvs(4000)
    assert np.mean(region.credible_level(drawn) <= 0.9) == pytest.approx(0.9, abs=0.015)
    assert np.median(region.density(drawn) / truth.pdf(drawn)) == pytest.approx(1, abs=0.02)
    assert np.linalg.norm(region.direction - HERE) < 0.1 * sigma


def test_a_narrow_and_a_wide_peak_are_two_parts_and_rank_a_catalogue():
    sigmas = np.radians([0.3, 8])
    region = Region.from_kernels([HERE, THERE], sigmas, [3, 7])
    wide, narrow = region.parts(0.95)
    assert (wide.probability, narrow.probability) == pytest.approx((0.65, 0.3), abs=0.015)
    assert narrow.direction @ HERE > 0.99999 and region.direction @ HERE > 0.99999
    assert wide.direction @ THERE > 0.999 and len(region.outlines(0.95)) == 2

    catalogue = Catalogue(("far", "there", "here"), np.array([-HERE, THERE, HERE]))
    odds = 2 * np.array([0.3, 0.7]) / sigmas**2 / 3
    found = region.objects(catalogue)
    assert [item.name for item in found] == ["here", "there"]
    assert [item.probability for item in found] == pytest.approx(odds / (1 + odds.sum()), rel=0.05)
    assert region.objects(catalogue, weights=np.array([1, 1, 1e-4]))[0].name == "there"


def test_the_file_is_a_healpix_map_that_others_read(tmp_path):
    region = Region.from_kernels([HERE], np.radians(2))
    region.write(tmp_path / "map.fits.gz", {"SOURCE": 1})
    table, header = fits.getdata(tmp_path / "map.fits.gz", header=True)
    values, peak = table["PROB"], xyz_to_healpix(*HERE, header["NSIDE"], order="nested")
    assert values.sum() == pytest.approx(1) and values[peak] > 0.95 * values.max()
    assert header["SOURCE"] == 1
    assert Region.from_map(values).area_deg2() == pytest.approx(region.area_deg2(), rel=0.03)
    assert np.sort(region.to_map(1))[-2:] == pytest.approx(0.5, abs=0.01)  # HERE is on a border.


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Region.from_map(np.ones(100)), "12 nside²"),
        (lambda: Region.from_map(np.full(12, np.nan)), "finite"),
        (lambda: Region.from_kernels([HERE], np.nan), "widths"),
        (lambda: Region.from_map(np.ones(48)).credible_level([[201.4, -43.0]]), "unit vectors"),
        (lambda: Region.from_map(np.ones(48)).area_deg2(95), "such as 0.95"),
        (lambda: Region.from_map(np.ones(48)).to_map(3), "nside must"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        make()

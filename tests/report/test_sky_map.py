import numpy as np
import pytest
import torch
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS

from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_circles import MAP_FILES, ListMaps
from rayknit.report.sky_map import SkyMap
from rayknit.report.sky_view import View
from rayknit.sky.inputs.observatories import get_exposure


def vectors(lon, lat, frame="galactic"):
    return SkyCoord(lon, lat, unit="deg", frame=frame).icrs.cartesian.xyz.value.T


@pytest.mark.parametrize("view", [View(), View("galactic", 300), View("equatorial", 180)])
def test_points_and_pixels_are_those_of_the_fits_projection(view):
    frame, axes = (
        ("galactic", ("GLON", "GLAT")) if view.frame == "galactic" else ("icrs", ("RA--", "DEC-"))
    )
    reference = WCS(naxis=2)
    reference.wcs.ctype = [f"{axis}-MOL" for axis in axes]
    reference.wcs.crval, reference.wcs.crpix = [view.centre_deg, 0], [1, 1]
    reference.wcs.cdelt = np.degrees([-1, 1])
    lon, lat = np.random.default_rng(0).uniform([0, -80], [360, 80], (50, 2)).T
    expected = reference.wcs_world2pix(lon, lat, 0)
    assert np.allclose(view.points(vectors(lon, lat, frame)), expected, atol=0.005)

    chart = SkyMap(view)
    chart.shade(lambda directions: directions @ vectors(70, 30, frame), "")
    image = chart.axes.images[0]
    row, column = np.unravel_index(image.get_array().argmax(), image.get_shape())
    left, right, bottom, top = image.get_extent()
    x = left + (right - left) * (column + 0.5) / image.get_shape()[1]
    y = bottom + (top - bottom) * (row + 0.5) / image.get_shape()[0]
    assert np.allclose([x, y], reference.wcs_world2pix(70, 30, 0), atol=0.02)

    labels = {text.get_text(): text.get_position()[0] for text in chart.axes.texts}
    assert labels["240°"] == pytest.approx(reference.wcs_world2pix(240, 0, 0)[0], abs=0.005)


def test_the_supergalactic_plane_is_astropys():
    chart = SkyMap(View())
    chart.landmarks()
    (plane,) = (line for line in chart.axes.lines if line.get_label() == "supergalactic plane")
    expected = View().points(vectors(np.arange(5, 360, 20.0), np.zeros(18), "supergalactic")).T
    assert (
        np.nanmin(np.linalg.norm(plane.get_xydata() - expected[:, None], axis=-1), axis=1).max()
        < 0.03
    )


def test_a_line_is_broken_at_the_edge():
    chart = SkyMap(View())
    chart.line(vectors([170, 179, 181, 190], [0, 0, 0, 0]))
    assert np.isnan(chart.axes.lines[-1].get_xdata()).tolist() == [False, False, True, False, False]


def list_with_excess(lon, lat, observatory="uniform"):
    exposure, random = get_exposure(observatory), np.random.default_rng(1)
    blob = vectors(lon + 8 * random.normal(size=120), lat + 8 * random.normal(size=120))
    directions = np.vstack([exposure.sample((900,), torch.Generator().manual_seed(1)), blob])
    return directions, 40 + random.exponential(15, len(directions)), exposure


def test_the_edge_avoids_an_excess():
    assert ListMaps(*list_with_excess(0, 10)).view == View()
    assert 60 <= abs(ListMaps(*list_with_excess(180, 10)).view.centre_deg) <= 90
    assert ListMaps(*list_with_excess(180, 10), Maps(map_centre=5)).view.centre_deg == 5


def test_the_files_put_the_excess_where_it_is(tmp_path):
    maps = ListMaps(*list_with_excess(310, 20, "auger"), Maps(total_exposure=500))
    maps.add_circles(Page("maps"), tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == set(MAP_FILES)
    with fits.open(tmp_path / "excess.fits") as file:
        frame, significance = WCS(file["SIGNIFICANCE"].header), file["SIGNIFICANCE"].data
        peak = frame.array_index_to_world(*np.unravel_index(np.nanargmax(significance), (180, 360)))
        assert peak.separation(SkyCoord(310, 20, unit="deg", frame="galactic")).deg < 10
        assert np.allclose(peak.cartesian.xyz.value, maps.excess.centres[maps.excess.peak])
        assert np.isnan(significance[-1]).all()
        assert np.nanmedian(file["FLUX"].data) == pytest.approx(900 / 500, rel=0.1)

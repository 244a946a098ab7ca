"""Horizontal coordinates and times, against astropy."""

import warnings

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.utils import iers

from rayknit.stereo.dl3 import celestial

NORTH, SOUTH = celestial.Place(28.76, -17.89, 2158), celestial.Place(-24.68, -70.32, 2147)


def arcseconds_from_astropy(start, place):
    generator = np.random.default_rng(1)
    seconds = Time(start, scale="tai").unix_tai + np.sort(generator.uniform(0, 7200, 200))
    alt, az = np.r_[90, generator.uniform(20, 90, 199)], generator.uniform(-10, 370, 200)
    site = EarthLocation.from_geodetic(place.lon_deg, place.lat_deg, place.height_m)
    frame = AltAz(obstime=Time(seconds, format="unix_tai"), location=site)
    ours = celestial.to_icrs(alt, az, seconds, place)
    with warnings.catch_warnings(action="ignore"), iers.conf.set_temp("auto_max_age", None):
        theirs = SkyCoord(az * u.deg, alt * u.deg, frame=frame).icrs
    assert ((ours[0] >= 0) & (ours[0] <= 360)).all()
    return theirs.separation(SkyCoord(*ours, unit="deg")).arcsec.max()


@pytest.mark.parametrize(
    ("start", "place"),
    [("2023-11-17T23:00", NORTH), ("2024-06-01T03:00", SOUTH), ("2016-12-31T23:00", NORTH)],
)
def test_directions_agree_over_midnight_and_over_a_leap_second(start, place):
    assert arcseconds_from_astropy(start, place) < 0.05


def test_a_date_past_the_tables_takes_their_last_row():
    with warnings.catch_warnings(action="error"):
        celestial.to_icrs(*np.array([[70.0], [0], [2.2e9]]), NORTH)
    # astropy holds the rotation too, but takes the pole's mean place.
    with warnings.catch_warnings(action="ignore"):
        assert arcseconds_from_astropy("2040-01-01", NORTH) < 1


def test_utc_follows_the_leap_seconds():
    times = Time(["2009-03-01T01:00:00.25", "2016-12-31T23:59:59", "2017-01-01T00:00:01"])
    assert list(celestial.utc(times.unix_tai).astype(str)) == list(times.isot)


def test_a_place_is_geodetic():
    site = EarthLocation.from_geodetic(SOUTH.lon_deg, SOUTH.lat_deg, SOUTH.height_m)
    assert celestial.Place.at(u.Quantity(site.geocentric).value) == pytest.approx(SOUTH)

"""Horizontal coordinates to ICRS, with no network and with no astropy state that threads share.

Times are seconds of TAI since 1970, as ctapipe stores them. Only the Earth's rotation is followed
event by event. Precession, nutation, polar motion and aberration are held for `_BLOCK_S`, and the
Sun's bending of light is left out. There is no refraction.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import erfa
import numpy as np
from astropy.utils.iers import IERS_A_FILE
from numpy.typing import ArrayLike

from rayknit.stereo.io.tables import SECONDS_A_DAY, UNIX_EPOCH_MJD

# The diurnal aberration changes fastest, by 0.007 arcseconds in half of this time.
_BLOCK_S = 600
# So many events keep the temporary arrays in the processor's cache.
_CHUNK = 2**14
_TURNS_A_DAY = 1.00273781191135448  # IAU 2000


class Place(NamedTuple):
    """A place on the WGS 84 ellipsoid."""

    lat_deg: float
    lon_deg: float
    height_m: float

    @classmethod
    def at(cls, itrs_m: tuple[float, float, float]) -> "Place":
        lon, lat, height = erfa.gc2gd(erfa.WGS84, itrs_m)
        return cls(float(np.degrees(lat)), float(np.degrees(lon)), float(height))


@cache
def _orientation() -> np.ndarray:
    """Return the day's start, UT1 - TAI, TAI - UTC and the pole's x and y in radians, (5, n_days).

    They are from the copy of the IERS's ``finals2000A`` that comes with astropy, whose own reader
    takes a second.
    """
    lines = [line for line in Path(IERS_A_FILE).read_text().splitlines() if line[58:68].strip()]
    cells = [(line[7:15], line[18:27], line[37:46], line[58:68]) for line in lines]
    mjd, x, y, ut1_utc = np.array(cells, float).T
    ut1_tai = np.unwrap(ut1_utc, period=1) - erfa.dat(*erfa.jd2cal(erfa.DJM0, mjd[0]))
    leap = np.round(ut1_utc - ut1_tai)
    start = (mjd - UNIX_EPOCH_MJD) * SECONDS_A_DAY + leap
    return np.array([start, ut1_tai, leap, x * erfa.DAS2R, y * erfa.DAS2R])


def known_span() -> tuple[float, float]:
    """Return the times that the Earth-orientation table covers. Later ones take its last row."""
    return _orientation()[0, 0], _orientation()[0, -1]


def utc(seconds: np.ndarray | float) -> np.ndarray:
    """Return times as UTC, to the millisecond."""
    start, _, leap, *_ = _orientation()
    day = (np.searchsorted(start, seconds, "right") - 1).clip(0)
    return np.round(1e3 * (seconds - leap[day])).astype(np.int64).astype("datetime64[ms]")


def to_icrs(
    alt_deg: np.ndarray, az_deg: np.ndarray, seconds: np.ndarray, place: Place
) -> tuple[np.ndarray, np.ndarray]:
    """Return right ascensions and declinations in degrees. The times must ascend."""
    ra, dec = np.empty((2, len(seconds)))
    lat, lon = np.radians(place[:2])
    horizon = erfa.ry(lat - np.pi / 2, np.diag([-1.0, 1, 1]))  # takes north, east and up
    changes = np.flatnonzero(np.diff(seconds // _BLOCK_S)) + 1
    for start, stop in zip([0, *changes], [*changes, len(seconds)], strict=True):
        if start == stop:
            continue
        middle = (seconds[start] // _BLOCK_S + 0.5) * _BLOCK_S
        days, *columns = _orientation()
        ut1_tai, _, x, y = (np.interp(middle, days, column) for column in columns)
        ut1 = erfa.DJM0 + UNIX_EPOCH_MJD, (middle + ut1_tai) / SECONDS_A_DAY
        # The bare function does not warn of years whose leap seconds are not yet known.
        sky = erfa.ufunc.apco13(*ut1, 0, lon, lat, place.height_m, x, y, 0, 0, 0, 0)[0]
        fixed = erfa.pom00(x, y, 0).T @ erfa.rz(-lon, horizon)
        for first in range(start, stop, _CHUNK):
            part = slice(first, min(first + _CHUNK, stop))
            turns = (seconds[part] - middle) * (_TURNS_A_DAY / SECONDS_A_DAY)
            angle = erfa.era00(*ut1) + 2 * np.pi * turns
            cos, sin = np.cos(angle), np.sin(angle)
            u, v, w = fixed @ unit_vectors(az_deg[part], alt_deg[part])
            seen = sky["bpn"].T @ np.array([cos * u - sin * v, sin * u + cos * v, w])
            # To first order, aberration adds the observer's velocity to a unit vector.
            ra[part], dec[part] = lon_lat(seen - sky["v"][:, None])
    return ra, dec


def unit_vectors(lon_deg: ArrayLike, lat_deg: ArrayLike) -> np.ndarray:
    """Return unit vectors, (3, ...)."""
    lon, lat = np.radians(lon_deg, dtype=float), np.radians(lat_deg, dtype=float)
    across = np.cos(lat)
    return np.array([across * np.cos(lon), across * np.sin(lon), np.sin(lat)])


def lon_lat(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitudes, from 0 to 360, and the latitudes of vectors (3, ...), in degrees."""
    x, y, z = vectors
    lon = np.degrees(np.arctan2(y, x))
    return lon + 360 * (lon < 0), np.degrees(np.arctan2(z, np.sqrt(x * x + y * y)))


def separation_deg(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the angles between unit vectors, (3, ...), and one other."""
    return np.degrees(np.arccos((centre @ vectors).clip(-1, 1)))

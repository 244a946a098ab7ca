"""What is measured in one range of energies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from rayknit.core import sphere
from rayknit.sky.inference.large_scale.estimates import (
    Amplitude,
    Angle,
    Estimate,
    latitude,
    longitude,
)
from rayknit.sky.inference.large_scale.likelihood_ratio import ChiSquare, likelihood_ratio
from rayknit.sky.physics import multipoles
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.multipoles import COMPONENTS, N_DIPOLE, N_QUADRUPOLE, Fit, Sample

# With fewer events for each component, or a less certain mean flux, the errors do not cover.
_EVENTS_PER_COMPONENT, _MOST_SCALE_ERROR = 10, 0.25
_HOURS = (np.arange(360) + 0.5) * math.tau / 360
# These make the length of Q's five components the root mean square of its nine entries.
_TO_ENTRIES = np.sqrt(np.array([3 / 2, 1 / 2, 2, 2, 2]) / 9)
_FAINTEST = 0.01  # of the mean flux, where a fitted dipole would make it negative


class Events(NamedTuple):
    """Events that share an exposure: ICRS unit vectors ``(n, 3)``, and their weights."""

    directions: np.ndarray
    weights: np.ndarray
    exposure: Exposure


@dataclass(frozen=True)
class FirstHarmonic:
    """Rayleigh's analysis of the right ascensions. It needs no exposure in declination.

    Attributes
    ----------
    a, b
        Twice the means of the cosine and the sine.
    amplitude, phase
        Their length and angle.
    equatorial_dipole
        The amplitude over the mean cosine of the declination: the dipole's part in the equator's
        plane, if there are no higher multipoles.
    test
        Against right ascensions that are uniform.
    """

    a: Estimate
    b: Estimate
    amplitude: Amplitude
    phase: Angle
    equatorial_dipole: Amplitude
    test: ChiSquare


@dataclass(frozen=True, eq=False)
class Multipoles:
    """A fit of the dipole, alone or with the quadrupole.

    Attributes
    ----------
    fit
        The components in ICRS, with their covariance.
    amplitude, ra, dec, l_deg, b_deg
        The dipole.
    quadrupole_amplitude
        The root mean square of the nine entries of Q, if it was fitted.
    test
        For the dipole alone, against isotropy. With the quadrupole, against the dipole alone.
    """

    fit: Fit
    amplitude: Amplitude
    ra: Angle
    dec: Angle
    l_deg: float
    b_deg: float
    quadrupole_amplitude: Amplitude | None
    test: ChiSquare

    @property
    def vector(self) -> np.ndarray:
        """The dipole in ICRS."""
        return self.fit.values[:N_DIPOLE]

    @property
    def components(self) -> dict[str, Estimate]:
        """Each component by its name."""
        estimates = map(Estimate, self.fit.values.tolist(), self.fit.errors.tolist())
        return dict(zip(COMPONENTS, estimates, strict=False))

    def flux(self, directions: np.ndarray) -> np.ndarray:
        """Return the fitted flux over its mean, at ICRS unit vectors ``(n, 3)``."""
        return 1 + multipoles.harmonics(directions)[:, : len(self.fit.values)] @ self.fit.values

    def confidence_level(self, directions: np.ndarray) -> np.ndarray:
        """Return the level of the smallest region for the dipole's direction that holds each."""
        precision = np.linalg.pinv(self.fit.covariance[:N_DIPOLE, :N_DIPOLE], hermitian=True)
        pull = precision @ self.vector
        scale = np.sum(directions @ precision * directions, axis=1)
        chi2 = self.vector @ pull - (directions @ pull).clip(min=0) ** 2 / scale
        return -np.expm1(-chi2 / 2)


@dataclass(frozen=True, eq=False)
class Measurement:
    """The large-scale anisotropy in one range of energies.

    Attributes
    ----------
    low_eev, high_eev
        The range, which holds its lower end. `high_eev` is None if it is open.
    dipole, quadrupole
        The fit of the dipole alone, and of both. None where the events are too few for it.
    """

    low_eev: float
    high_eev: float | None
    n_events: int
    median_energy_eev: float
    first_harmonic: FirstHarmonic
    dipole: Multipoles | None
    quadrupole: Multipoles | None

    @property
    def range_in_words(self) -> str:
        """The range of energies, as text."""
        if self.high_eev is None:
            return f"from {self.low_eev:g} EeV"
        return f"{self.low_eev:g} to {self.high_eev:g} EeV"


def first_harmonic(lists: Sequence[Events]) -> FirstHarmonic:
    """Analyse the right ascensions of all events together."""
    x, y, _ = np.concatenate([one.directions for one in lists]).T
    weights, cos_dec = np.concatenate([one.weights for one in lists]), np.hypot(x, y)
    phases = np.array([x, y]) / cos_dec.clip(min=1e-300)
    sample = Sample.of(phases.T, lists[0].exposure, weights)
    vector, covariance = 2 * sample.mean, 4 * sample.covariance / sample.n_events
    circle, uniform = np.array([np.cos(_HOURS), np.sin(_HOURS)]).T, np.full(360, 1 / 360)
    lever = np.average(cos_dec, weights=weights)
    return FirstHarmonic(
        Estimate(float(vector[0]), math.sqrt(covariance[0, 0])),
        Estimate(float(vector[1]), math.sqrt(covariance[1, 1])),
        Amplitude.of(vector, covariance),
        longitude(vector, covariance),
        Amplitude.of(vector / lever, covariance / lever**2),
        likelihood_ratio([sample], circle, [uniform]),
    )


def fit_multipoles(lists: Sequence[Events]) -> tuple[Multipoles | None, Multipoles | None]:
    """Fit the dipole alone, and with the quadrupole, as far as the events allow."""
    samples = [
        Sample.of(multipoles.harmonics(one.directions), one.exposure, one.weights) for one in lists
    ]
    basis = multipoles.harmonics(multipoles.grid())
    isotropic = [multipoles.grid_shares(one.exposure) for one in lists]
    if (dipole := _sound_fit(samples, N_DIPOLE)) is None:
        return None, None
    alone = _described(dipole, likelihood_ratio(samples, basis[:, :N_DIPOLE], isotropic))
    if (both := _sound_fit(samples, N_QUADRUPOLE)) is None:
        return alone, None
    flux = alone.flux(multipoles.grid()).clip(min=_FAINTEST)
    nulls = [shares * flux / (shares @ flux) for shares in isotropic]
    return alone, _described(both, likelihood_ratio(samples, basis, nulls, N_DIPOLE))


def _sound_fit(samples: Sequence[Sample], n_components: int) -> Fit | None:
    if round(sum(one.n_events for one in samples)) < _EVENTS_PER_COMPONENT * n_components:
        return None
    found = multipoles.fit(samples, n_components)
    return found if found and found.scale_error <= _MOST_SCALE_ERROR else None


def _described(fit: Fit, test: ChiSquare) -> Multipoles:
    dipole = fit.values[:N_DIPOLE], fit.covariance[:N_DIPOLE, :N_DIPOLE]
    galactic = sphere.lon_lat(sphere.icrs_to_galactic(torch.from_numpy(dipole[0])))
    l_deg, b_deg = np.degrees(galactic).tolist()
    quadrupole = None
    if len(fit.values) > N_DIPOLE:
        covariance = fit.covariance[N_DIPOLE:, N_DIPOLE:] * np.outer(_TO_ENTRIES, _TO_ENTRIES)
        quadrupole = Amplitude.of(fit.values[N_DIPOLE:] * _TO_ENTRIES, covariance)
    angles = longitude(*dipole), latitude(*dipole)
    return Multipoles(fit, Amplitude.of(*dipole), *angles, l_deg, b_deg, quadrupole, test)


def polar_dipole(
    sin_dec: np.ndarray, zenith: np.ndarray, latitude: float, weights: np.ndarray
) -> Estimate:
    """Return d_z from the first harmonic in azimuth, as Auger does; angles in radians.

    It needs no exposure: only that, at each zenith angle, north and south are seen alike. The
    azimuth follows from the declination, so its convention does not matter.
    """
    upward, level = math.sin(latitude) * np.cos(zenith), math.cos(latitude) * np.sin(zenith)
    northward = ((sin_dec - upward) / level.clip(min=1e-9)).clip(-1, 1)
    shares = weights / weights.sum()
    b = 2 * shares @ northward
    error = 2 * math.sqrt(shares**2 @ (northward - b / 2) ** 2)
    # The second term, which Auger's formula leaves out, is the dipole's effect on the mean rate.
    lever = shares @ level - b * shares @ upward
    return Estimate(float(b / lever), float(error * (shares @ level) / lever**2))

"""Where the events of a sky without a pattern arrive.

An observatory's exposure depends on declination alone. That of an analysis may add up several
observatories, and carry the dipole of its null hypothesis.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.errors import InputError
from rayknit.output import digest
from rayknit.sky.physics.dipole import Dipole, right_ascension_at
from rayknit.sky.physics.quantiles import Interpolant, quantile_curve

SIN_DEC = np.linspace(-1, 1, 2**14 + 1)


def geometric_exposure(dec: np.ndarray, latitude: float, max_zenith: float) -> np.ndarray:
    """Return the exposure per solid angle of a fully efficient flat array; angles in radians.

    This is the formula of Sommers 2001 (astro-ph/0004016). Its integral is pi² sin²(max_zenith).
    """
    sines, cosines = math.sin(latitude) * np.sin(dec), math.cos(latitude) * np.cos(dec)
    hour_angle = np.arccos(np.clip((math.cos(max_zenith) - sines) / cosines, -1, 1))
    return cosines * np.sin(hour_angle) + hour_angle * sines


class Exposure:
    """Where an isotropic flux is seen. Make one with `get_exposure`, `for_site` or `from_table`.

    Attributes
    ----------
    name
        What reports call it.
    fingerprint
        A hash of its shape. Exposures are equal if their fingerprints are.
    max_density
        The largest value of `density_at`.
    dipole
        The dipole that the flux has in place of isotropy, if any. See `with_dipole`.
    """

    def __init__(self, name: str, weights: np.ndarray, dipole: Dipole | None = None) -> None:
        if weights.shape != SIN_DEC.shape:
            raise InputError("Make an exposure with get_exposure, for_site or from_table.")
        weights = np.where(weights > 1e-12 * weights.max(), weights, 0)
        if not (np.isfinite(weights).all() and weights.any()):
            raise InputError(f"The exposure '{name}' is zero everywhere, or not finite.")
        density = weights / (math.tau * np.trapezoid(weights, SIN_DEC))
        self.name, self.dipole = name, dipole
        self.fingerprint = digest(density[::16].round(6))
        if dipole is not None:
            self.fingerprint = digest([self.fingerprint, dipole.vector.round(6) + 0.0])
        self.max_density = float(density.max())
        self.is_uniform = bool(np.ptp(density) == 0) and dipole is None
        self._density = Interpolant(density)
        self._quantiles = quantile_curve(SIN_DEC, density, 2**16)
        self._plain: Exposure | None = None

    @classmethod
    def for_site(
        cls, latitude_deg: float, max_zenith_deg: float, min_zenith_deg: float = 0
    ) -> "Exposure":
        """Return the exposure of a site that is fully efficient in a range of zenith angles."""
        if not (abs(latitude_deg) <= 90 and 0 <= min_zenith_deg < max_zenith_deg <= 90):
            raise InputError(
                "A site needs a latitude from -90 to 90° and a zenith range within 0 to 90°, not "
                f"{latitude_deg:g}° and {min_zenith_deg:g} to {max_zenith_deg:g}°."
            )
        name = f"{latitude_deg:g}:{min_zenith_deg:g}:{max_zenith_deg:g}"
        return cls(name, banded(latitude_deg, [(min_zenith_deg, max_zenith_deg, 1)]))

    @classmethod
    def from_table(cls, dec_deg: np.ndarray, weight: np.ndarray, name: str = "table") -> "Exposure":
        """Interpolate exposures per solid angle, in any unit. Beyond the table there is none."""
        if unit := getattr(dec_deg, "unit", None):
            dec_deg = dec_deg * unit.to("deg")
        dec_deg, weight = (
            np.asarray(np.ma.array(x, float).filled(np.nan)) for x in (dec_deg, weight)
        )
        if not (dec_deg.shape == weight.shape == (len(np.unique(dec_deg)),) and len(weight) > 1):
            raise InputError(
                "An exposure table needs two declinations or more, each once, and one exposure "
                f"for each. Its columns have the shapes {dec_deg.shape} and {weight.shape}."
            )
        if not ((np.abs(dec_deg) <= 90).all() and (weight >= 0).all()):
            raise InputError("An exposure table needs declinations within ±90° and weights >= 0.")
        order = np.argsort(dec_deg)
        grid = np.degrees(np.arcsin(SIN_DEC))
        return cls(name, np.interp(grid, dec_deg[order], weight[order], left=0, right=0))

    @classmethod
    def mixture(cls, parts: Sequence[tuple["Exposure", float]]) -> "Exposure":
        """Add exposures, each in proportion to the number beside it."""
        if len(parts) == 1:
            return parts[0][0]
        return cls(*_added(parts))

    @property
    def parts(self) -> tuple["Exposure", ...]:
        """Each observatory's own exposure, in the order of `Skies.recorded_by`."""
        return (self,)

    @property
    def shares(self) -> tuple[float, ...]:
        """The share of the events that each of the `parts` has."""
        return (1.0,)

    @property
    def without_dipole(self) -> "Exposure":
        """What `with_dipole` was called on, or else this."""
        return self._plain or self

    def above(self, threshold_eev: float) -> "Exposure":
        """Return the exposure of the events at or above an energy. One observatory's is its own."""
        return self

    def with_dipole(self, dipole: Dipole) -> "Exposure":
        """Return where a flux with this dipole is seen."""
        if dipole.amplitude >= 1:
            raise InputError(
                f"A dipole of amplitude {dipole.amplitude:g} leaves no flux opposite it. Give the "
                "amplitude as a share, such as 0.07 for 7%."
            )
        modulated = self.without_dipole._modulated(dipole)
        modulated._plain = self.without_dipole
        return modulated

    def _modulated(self, dipole: Dipole) -> "Exposure":
        return Exposure(
            self.name, _added([(self, 1)])[1] * (1 + dipole.vector[2] * SIN_DEC), dipole
        )

    def density_at(self, sin_dec: Tensor) -> Tensor:
        """Return the mean of `density` over right ascension."""
        return self._density((sin_dec + 1) / 2)

    def density(self, directions: Tensor) -> Tensor:
        """Return the probability per steradian of an event, at ICRS unit vectors ``(..., 3)``."""
        density = self.density_at(directions[..., 2])
        if self.dipole is None:
            return density
        vector = directions.new_tensor(self.dipole.vector)
        return density * (1 + directions @ vector) / (1 + directions[..., 2] * vector[2])

    def sin_dec_at(self, quantile: Tensor) -> Tensor:
        """Return the sine of the declination below which this share of isotropic events lies."""
        return 2 * quantile - 1 if self.is_uniform else self._quantiles(quantile)

    def directions_at(self, quantile: Tensor, sin_dec: Tensor) -> Tensor:
        """Return the ICRS unit vectors at these quantiles of right ascension and declinations."""
        if self.dipole is None:
            return sphere.on_parallels(sin_dec, math.tau * quantile)
        vector = sin_dec.new_tensor(self.dipole.vector)
        return sphere.on_parallels(sin_dec, right_ascension_at(quantile, sin_dec, vector))

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Draw ICRS unit vectors ``(*shape, 3)`` from `density`."""
        sin_dec = self.sin_dec_at(sphere.uniform(shape, generator))
        return self.directions_at(sphere.uniform(shape, generator), sin_dec)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Exposure) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Exposure({self.name!r})"


class JointExposure(Exposure):
    """Several observatories, each with as many events as it has recorded at each energy.

    That is where null skies put the events, since these keep their observatory and their energy.
    """

    def __init__(self, parts: Sequence[Exposure], energies_eev: Sequence[np.ndarray]) -> None:
        self._parts = tuple(parts)
        self._energies = [np.sort(energies).astype(np.float32) for energies in energies_eev]
        super().__init__(*_added(list(zip(parts, self.shares, strict=True))), parts[0].dipole)
        self.fingerprint = digest([[part.fingerprint for part in parts], self._energies])

    @property
    def parts(self) -> tuple[Exposure, ...]:
        return self._parts

    @property
    def shares(self) -> tuple[float, ...]:
        return tuple(len(own) / sum(map(len, self._energies)) for own in self._energies)

    def above(self, threshold_eev: float) -> Exposure:
        return _above(self, threshold_eev)

    def _modulated(self, dipole: Dipole) -> Exposure:
        return JointExposure([part.with_dipole(dipole) for part in self.parts], self._energies)


@lru_cache(maxsize=256)
def _above(joint: JointExposure, threshold_eev: float) -> Exposure:
    kept = [own[own >= np.float32(threshold_eev)] for own in joint._energies]
    if sum(map(len, kept)) in (0, sum(map(len, joint._energies))):
        return joint
    plain = JointExposure(joint.without_dipole.parts, kept)
    return plain if joint.dipole is None else plain.with_dipole(joint.dipole)


def _added(parts: Sequence[tuple[Exposure, float]]) -> tuple[str, np.ndarray]:
    grid = torch.from_numpy(SIN_DEC)
    total = np.sum([weight * part.density_at(grid).numpy() for part, weight in parts], axis=0)
    return " + ".join(part.name for part, _ in parts), total


def banded(latitude_deg: float, bands: Sequence[tuple[float, float, float]]) -> np.ndarray:
    dec, latitude = np.arcsin(SIN_DEC), math.radians(latitude_deg)
    total = np.zeros_like(dec)
    for *zeniths, weight in bands:
        low, high = map(math.radians, zeniths)
        band = geometric_exposure(dec, latitude, high) - geometric_exposure(dec, latitude, low)
        total += weight * band / (math.sin(high) ** 2 - math.sin(low) ** 2)
    return total

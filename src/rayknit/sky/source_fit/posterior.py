"""The posterior of a fitted source, with its regions and intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rayknit.core.summary import Summarised
from rayknit.sky.inputs import Catalogue
from rayknit.sky.region import CONFIDENCES, CatalogueObject, Region, place

# A sample is drawn as a kernel, with a share of the radius that holds its nearest samples. So that
# this does not blow the region up, the widest are cut, and each is moved half way to their mean.
_NEAREST, _KERNEL_WIDTH, _WIDEST_QUANTILE = 0.03, 0.9, 0.7
# A deflection counts as measured if at most this share of the samples points the opposite way.
_OPPOSED = 0.005


class Kernels(NamedTuple):
    """The arguments of `Region.from_kernels`."""

    centres: np.ndarray
    sigma: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class SourceFit(Summarised):
    """Samples from the posterior of one source.

    Positions alone cannot tell the field's D from the charge Z, so the strength is their product.
    For a mixture it is that of its helium.

    Attributes
    ----------
    sources
        The direction at infinite energy, as ICRS unit vectors ``(n_samples, 3)``.
    tangents
        Unit vectors there that point to where the events are moved, ``(n_samples, 3)``.
    strengths, widths
        D Z and T Z in rad EeV, ``(n_samples,)``.
    counts
        The expected number of the source's events, ``(n_samples,)``.
    mixed_probability
        The probability of a mixture of nuclei against a single kind, from even odds.
    r_hat
        How far the Markov chains disagree; 1 where they do not.
    """

    sources: np.ndarray
    tangents: np.ndarray
    strengths: np.ndarray
    widths: np.ndarray
    counts: np.ndarray
    mixed_probability: float
    r_hat: float = 1.0

    @property
    def is_deflected(self) -> bool:
        """Whether the events are ordered in energy, so that a deflection is measured."""
        return bool(np.mean(self.tangents @ self.tangents.sum(axis=0) < 0) <= _OPPOSED)

    @property
    def kernels(self) -> Kernels:
        """The posterior of the direction, as a sum of Fisher distributions."""
        n = len(self.sources)
        n_nearest = max(math.ceil(_NEAREST * n), 2)
        distances, nearest = KDTree(self.sources).query(self.sources, n_nearest)
        radii = distances[:, -1].clip(max=np.quantile(distances[:, -1], _WIDEST_QUANTILE))
        centres = self.sources + self.sources[nearest].mean(axis=1)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        return Kernels(centres, _KERNEL_WIDTH * radii, np.full(n, 1 / n))

    @cached_property
    def region(self) -> Region:
        """The posterior of the direction, as a map."""
        return Region.from_kernels(*self.kernels)

    @cached_property
    def direction(self) -> np.ndarray:
        """The most probable direction of the source, as an ICRS unit vector."""
        return self.region.direction

    def credible_level(self, directions: np.ndarray) -> np.ndarray:
        """Return the probability in the smallest region that holds each ICRS vector ``(n, 3)``."""
        return self.region.credible_level(directions)

    def outlines(self, confidence: float) -> list[np.ndarray]:
        """Return the closed borders of a region, each as ICRS unit vectors ``(n, 3)``."""
        return self.region.outlines(confidence)

    def area_deg2(self, confidence: float = 0.95) -> float:
        """Return the area of the smallest region with this probability."""
        return self.region.area_deg2(confidence)

    def strength(self, confidence: float) -> tuple[float, float, float]:
        """Return the median of D Z in rad EeV, and the ends of its central interval."""
        return _interval(self.strengths, confidence)

    def position_angle_deg(self, confidence: float) -> tuple[float, float, float]:
        """Return the orientation, from north through east, and the ends of its central interval.

        The ends are not wrapped, so they can lie below 0 or above 360.
        """
        angles = position_angles(self.sources, self.tangents)
        mean = np.angle(np.exp(1j * angles).mean()) % math.tau
        unwrapped = mean + (angles - mean + np.pi) % math.tau - np.pi
        return _interval(np.degrees(unwrapped), confidence)

    def track(self, energy_eev: np.ndarray) -> np.ndarray:
        """Return where the medians of strength and orientation put events; ICRS ``(n, 3)``."""
        east, north = compass(self.direction)
        heading = math.radians(self.position_angle_deg(0)[0])
        angle = self.strength(0)[0] / np.asarray(energy_eev)[:, None]
        tangent = east * math.sin(heading) + north * math.cos(heading)
        return self.direction * np.cos(angle) + tangent * np.sin(angle)

    def objects_in_region(
        self, catalogue: Catalogue, confidence: float = 0.95
    ) -> list[CatalogueObject]:
        """List the objects in the region, the most probable first; see `Region.objects`."""
        return self.region.objects(catalogue, confidence)

    def as_dict(self) -> dict[str, Any]:
        """Return the figures of the fit. Those of a deflection that is not measured are None."""
        measured = self.is_deflected
        return {
            **place(self.direction),
            "strength_rad_eev": self.strength(0)[0] if measured else None,
            "position_angle_deg": self.position_angle_deg(0)[0] % 360 if measured else None,
            "width_rad_eev": float(np.median(self.widths)),
            "n_source_events": float(np.median(self.counts)),
            "mixed_probability": self.mixed_probability,
            "r_hat": self.r_hat,
            "regions": [
                {
                    "confidence": level,
                    "area_deg2": self.area_deg2(level),
                    "parts": [part.as_dict() for part in self.region.parts(level)],
                    "strength_rad_eev": self.strength(level)[1:]
                    if measured
                    else (0, np.quantile(self.strengths, level)),
                    "position_angle_deg": self.position_angle_deg(level)[1:] if measured else None,
                }
                for level in CONFIDENCES
            ],
        }

    def summary(self) -> tuple[str, dict[str, str]]:
        best = self.as_dict()
        strength, angle = self.strength(0.68), self.position_angle_deg(0.68)
        where = "RA {ra_deg:.1f}°, Dec {dec_deg:+.1f}° (l {l_deg:.1f}°, b {b_deg:+.1f}°)"
        deflection = {
            "Deflection D Z": "{:.1f} rad EeV ({:.1f} to {:.1f} at 68%)".format(*strength)
            + f", or {math.degrees(strength[0]) / 100:.1f}° at 100 EeV",
            "Orientation": "{:.0f}° east of north ({:.0f}° to {:.0f}° at 68%)".format(*angle),
        }
        if not self.is_deflected:
            deflection = {"Deflection D Z": "not measured: no order in energy is established"}
        counts = _interval(self.counts, 0.68)
        return "Source fit", {
            "Direction": where.format(**best),
            "Region": ", ".join(map(self._region_in_words, CONFIDENCES)),
            **deflection,
            "Blur T Z": f"{best['width_rad_eev']:.2g} rad EeV",
            "Source events": "{:.0f} ({:.0f} to {:.0f} at 68%)".format(*counts),
            "Mixed nuclei": f"probability {self.mixed_probability:.2f}",
        }

    def _region_in_words(self, confidence: float) -> str:
        area, n_parts = self.area_deg2(confidence), len(self.region.parts(confidence))
        size = f"{area:,.0f}" if area >= 100 else f"{area:.3g}"
        return f"{size} deg² at {confidence:.0%}" + f" in {n_parts} parts" * (n_parts > 1)


def compass(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vectors that point east and north at an ICRS direction."""
    ra = math.atan2(direction[1], direction[0])
    east = np.array([-math.sin(ra), math.cos(ra), 0])
    return east, np.cross(direction, east)


def position_angles(directions: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    """Return the angle of each tangent from north through east, in radians."""
    east = directions[..., 0] * tangents[..., 1] - directions[..., 1] * tangents[..., 0]
    return np.arctan2(east, tangents[..., 2])


def _interval(samples: np.ndarray, confidence: float) -> tuple[float, float, float]:
    median, low, high = np.quantile(samples, [0.5, (1 - confidence) / 2, (1 + confidence) / 2])
    return float(median), float(low), float(high)

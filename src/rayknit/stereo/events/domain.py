"""The conditions that a model was trained for, and the refusal of all others."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Array, Events
from rayknit.stereo.events.site import FIELD_TOLERANCE_UT, TYPICAL_FIELD_UT, Site

#: So far from a trained pointing, energies stay within about 2.5% and the 68% regions hold about
#: 65% (benchmarks/stereo_tolerances.py). It adds in quadrature to `FIELD_TOLERANCE_UT`.
AIR_MASS_TOLERANCE = 0.035
#: A model interpolates as well between two pointings this close in log air mass and in µT.
AIR_MASS_GAP, FIELD_GAP_UT = 0.21, 17.0
_MIRROR_MARGIN = 0.05
# Pointings count as the same within a band of the log air mass, and a sector of 30°.
_AIR_MASS_STEP, AZIMUTH_SECTORS = 0.05, 12


@dataclass(frozen=True, order=True)
class TelescopeType:
    """A mirror and a camera. Names are no guide: they change from one file to the next."""

    mirror_area_m2: float
    n_pixels: int

    def __str__(self) -> str:
        return f"{self.mirror_area_m2:.0f} m² with {self.n_pixels} pixels"


def type_rows(types: Iterable[TelescopeType], array: Array) -> np.ndarray:
    """Return which of `types` each telescope is, or -1."""
    rows = np.full(len(array.tel_id), -1)
    for row, kind in enumerate(types):
        alike = abs(array.mirror_area_m2 / kind.mirror_area_m2 - 1) < _MIRROR_MARGIN
        rows[(rows < 0) & alike & (array.n_pixels == kind.n_pixels)] = row
    return rows


def types_in(arrays: Iterable[Array]) -> tuple[TelescopeType, ...]:
    """Return the distinct types of some arrays."""
    types: list[TelescopeType] = []
    for array in arrays:
        if not (array.mirror_area_m2 > 0).all():
            raise InputError("A telescope has no mirror area, so its type cannot be told.")
        while (unknown := np.flatnonzero(type_rows(types, array) < 0)).size:
            area, pixels = array.mirror_area_m2[unknown[0]], array.n_pixels[unknown[0]]
            types.append(TelescopeType(float(area), int(pixels)))
    return tuple(types)


@dataclass(frozen=True)
class Cleaning:
    """The lower threshold of the tail cuts that choose the pixels, for each telescope type."""

    types: tuple[TelescopeType, ...]
    threshold_pe: tuple[float, ...]

    def thresholds_of(self, array: Array) -> np.ndarray:
        """Return each telescope's threshold, or NaN."""
        return np.array([*self.threshold_pe, np.nan])[type_rows(self.types, array)]


def air_mass(alt_deg: np.ndarray) -> np.ndarray:
    """Return the depth of a flat atmosphere at this altitude, relative to the zenith's."""
    return 1 / np.maximum(np.sin(np.radians(alt_deg)), 1e-3)


def _zenith_deg(mass: float) -> float:
    return math.degrees(math.acos(min(1 / mass, 1)))


def distinct_pointings(pointing_deg: np.ndarray) -> np.ndarray:
    """Return the distinct altitudes and azimuths, (n, 2), to a tenth of a degree."""
    changed = np.diff(pointing_deg, axis=0, prepend=np.nan) != 0
    tenths = np.round(10 * pointing_deg[changed[:, 0] | changed[:, 1]])
    distinct = np.unique(tenths[:, 0] + 1j * (tenths[:, 1] % 3600))
    return np.column_stack([distinct.real, distinct.imag]) / 10


def pointing_cells(alt_deg: np.ndarray, az_deg: np.ndarray) -> np.ndarray:
    """Number pointings by their band of air mass times `AZIMUTH_SECTORS`, plus their sector."""
    # An azimuth of 45° lies on an edge, where rounding errors must not choose the side.
    alt_deg, az_deg = alt_deg.round(2), az_deg.round(2)
    sector = np.round(az_deg * AZIMUTH_SECTORS / 360) % AZIMUTH_SECTORS
    band = np.round(np.log(air_mass(alt_deg)) / _AIR_MASS_STEP)
    return (band * AZIMUTH_SECTORS + sector).astype(int)


def describe_pointing(alt_deg: float, az_deg: float) -> str:
    """Name a pointing, for a message."""
    return f"a zenith angle of {90 - alt_deg:.1f}° and an azimuth of {az_deg:.0f}°"


@dataclass(frozen=True)
class TrainingRange:
    """The telescope types, site, pointings and gamma-ray energies of the training events.

    Attributes
    ----------
    pointings_deg
        The gamma rays' altitudes and azimuths. Models of rayknit 0.1 have only `air_mass`.
    threshold_pe, noise
        For a model that reads pixels, by type: the `Cleaning`'s threshold, and a high value of
        the images' noise, in thresholds.
    one_telescope
        Whether each training file had a single telescope.
    """

    types: tuple[TelescopeType, ...]
    site: Site
    air_mass: tuple[float, float] = (1.0, math.inf)
    energy_tev: tuple[float, float] = (0.0, math.inf)
    pointings_deg: tuple[tuple[float, float], ...] = ()
    threshold_pe: tuple[float, ...] = ()
    noise: tuple[float, ...] = ()
    one_telescope: bool = False

    @property
    def cleaning(self) -> Cleaning | None:
        """How the pixels are chosen, if any are read."""
        return Cleaning(self.types, self.threshold_pe) if self.threshold_pe else None

    @property
    def zenith(self) -> str:
        """The zenith angles, as text."""
        return " to ".join(dict.fromkeys(f"{_zenith_deg(mass):.1f}°" for mass in self.air_mass))

    def check_types(self, events: Events, images: np.ndarray | slice = slice(None)) -> None:
        """Refuse images, all or those in a mask, from an unknown telescope type."""
        array = events.array
        seen = np.flatnonzero(np.bincount(events.telescope[images]))
        if (unknown := seen[type_rows(self.types, array)[seen] < 0]).size:
            kind = TelescopeType(array.mirror_area_m2[unknown[0]], array.n_pixels[unknown[0]])
            raise InputError(
                f"Telescope {array.tel_id[unknown[0]]} is of a type that the model was not "
                f"trained on: a mirror of {kind}. It knows {'; '.join(map(str, self.types))}."
            )

    def check(self, events: Events) -> None:
        """Refuse an unknown telescope type, and a `mismatch`."""
        self.check_types(events)
        if message := self.mismatch(events, events.is_shower[events.event]):
            raise InputError(message)

    def mismatch(self, events: Events, images: np.ndarray) -> str | None:
        """Say why the site, or the pointing of the images in a mask, is outside the range."""
        if difference := events.site.difference(self.site):
            return f"The events' site is not the one that the model was trained for: {difference}."
        pointings = distinct_pointings(events.pointing_deg.compress(images, axis=0))
        # The field's harm is to the energies and errors of gamma rays. Hadrons have neither right.
        by_field = bool(self.pointings_deg) and not events.simulated_hadrons
        places = self._placed(pointings, events.site)[:, None, : None if by_field else 1]
        low, high = self._boxes[..., : places.shape[2]]
        excess = np.maximum(low - places, places - high).clip(0)
        inside = (np.linalg.norm(excess, axis=2) <= 1).any(1)
        if inside.all():
            return None
        outside, trained = pointings[~inside][0], f"at {self.zenith}"
        if self.pointings_deg:
            axes = frames.frame_at(*np.array([outside, *self.pointings_deg]).T)[:, 2]
            nearest = describe_pointing(*self.pointings_deg[(axes[1:] @ axes[0]).argmax()])
            trained += f" (the nearest pointing has {nearest})"
        return (
            f"The telescopes point at {describe_pointing(*outside)}, and the model was trained "
            f"{trained}. The air mass or the geomagnetic field across the axis differs enough to "
            "bias energies and errors; train a model for this pointing."
        )

    def _placed(self, pointing_deg: np.ndarray, site: Site) -> np.ndarray:
        """Place pointings by the air mass and the field across the axis, in tolerances.

        An unknown field could point anywhere, so the axis's horizontal components stand in.
        """
        axis = frames.frame_at(*pointing_deg.T)[:, 2]
        across = axis[:, :2] * TYPICAL_FIELD_UT
        if any(self.site.field):
            across = np.linalg.norm(np.cross(axis, site.field_vector_ut(self.site)), axis=1)
        depth = np.log(air_mass(pointing_deg[:, 0]))
        return np.column_stack([depth / AIR_MASS_TOLERANCE, across / FIELD_TOLERANCE_UT])

    @cached_property
    def _boxes(self) -> np.ndarray:
        """The low and high corners, (2, n, n_coordinates), that pairs of near pointings span."""
        if not self.pointings_deg:
            return np.log(self.air_mass)[:, None, None] / AIR_MASS_TOLERANCE
        places = self._placed(np.array(self.pointings_deg), self.site)
        pairs = np.sort(places[np.array(np.triu_indices(len(places)))], axis=0)
        sides = pairs[1] - pairs[0]
        near = sides[:, 0] <= AIR_MASS_GAP / AIR_MASS_TOLERANCE
        return pairs[:, near & (sides[:, 1:] <= FIELD_GAP_UT / FIELD_TOLERANCE_UT).all(1)]

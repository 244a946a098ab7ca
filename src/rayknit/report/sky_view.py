"""Mollweide's projection of the whole sky, with longitude rising to the left."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from matplotlib.projections.geo import MollweideAxes

from rayknit.core import sphere
from rayknit.report.map_settings import Maps
from rayknit.sky.skies import coordinates_deg

HALF_WIDTH, HALF_HEIGHT = 2 * math.sqrt(2), math.sqrt(2)
_MOLLWEIDE = MollweideAxes.MollweideTransform(1)
_N_ROWS = 300
_USUAL_CENTRE = {"galactic": 0, "equatorial": 180}
_TURNS_DEG = np.array([0, -30, 30, -60, 60, -90, 90, -120, 120, -150, 150, 180])
_MARGIN_DEG = 15


@dataclass(frozen=True)
class View:
    """The coordinates of a map, and the longitude of its middle."""

    frame: str = "galactic"
    centre_deg: float = 0.0

    @classmethod
    def chosen(cls, maps: Maps, whole: np.ndarray, weights: np.ndarray) -> "View":
        """Turn the map as little as keeps its edge off the ICRS vectors `whole` ``(n, 3)``.

        Where every edge meets some, take the one that meets the least of their `weights`.
        """
        if maps.map_centre is not None:
            return cls(maps.map_frame, maps.map_centre)
        centres = _USUAL_CENTRE[maps.map_frame] + _TURNS_DEG
        lon, lat = cls(maps.map_frame).angles_deg(whole)
        to_edge = np.abs((lon - centres[:, None]) % 360 - 180) * np.cos(np.radians(lat))
        cut = (to_edge < _MARGIN_DEG) @ weights
        return cls(
            maps.map_frame, float(centres[np.argmax(cut <= cut.min() + 0.01 * weights.sum())])
        )

    def angles_deg(self, directions: np.ndarray) -> np.ndarray:
        """Return the longitudes and latitudes of ICRS vectors ``(n, 3)``, as ``(2, n)``."""
        angles = coordinates_deg(directions)
        return angles[2:] if self.frame == "galactic" else angles[:2]

    def points(self, directions: np.ndarray) -> np.ndarray:
        """Return the map's x and y for ICRS vectors ``(n, 3)``, as ``(2, n)``."""
        lon, lat = self.angles_deg(directions)
        return project(180 - (lon - self.centre_deg + 180) % 360, lat)

    @cached_property
    def raster(self) -> tuple[np.ndarray, np.ndarray]:
        """Which pixels of an image of the map are on the sky, and the ICRS vectors of those."""
        x, y = np.meshgrid(*(np.linspace(-1, 1, 2 * n + 1)[1::2] for n in (2 * _N_ROWS, _N_ROWS)))
        on_sky = x**2 + y**2 < 1
        plane = np.column_stack([x[on_sky] * HALF_WIDTH, y[on_sky] * HALF_HEIGHT])
        left, lat = torch.tensor(_MOLLWEIDE.inverted().transform(plane)).T
        vectors = sphere.unit_vectors(math.radians(self.centre_deg) - left, lat)
        icrs = sphere.galactic_to_icrs(vectors) if self.frame == "galactic" else vectors
        return on_sky, icrs.numpy()


def project(right_deg: np.ndarray | float, lat_deg: np.ndarray | float) -> np.ndarray:
    """Return x and y ``(2, n)`` for longitudes to the right of the middle, and latitudes."""
    angles = np.column_stack(np.broadcast_arrays(right_deg, lat_deg))
    return _MOLLWEIDE.transform(np.radians(angles)).T

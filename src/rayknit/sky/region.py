"""Where on the sphere something lies: a probability map, and its credible regions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from astropy.io import fits
from astropy_healpix import healpix_to_xyz, neighbours, xyz_to_healpix
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rayknit import __version__
from rayknit.core import sphere
from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.sky.inputs import Catalogue
from rayknit.sky.physics.galaxy.paths import fisher_ratio
from rayknit.sky.skies import coordinates_deg

CONFIDENCES = (0.68, 0.95)
SPHERE_DEG2 = 4 * math.pi * math.degrees(1) ** 2
# Cells of 7° are split down to 0.03°, while they hold more than this much. That resolves the 95%
# border of a Gaussian to a quarter of its width.
_FIRST_ORDER, _LAST_ORDER, _MOST_IN_CELL = 3, 11, 5e-4
# A cell stands for a blur of this share of its side, which keeps it from missing a narrow peak.
_CELL_BLUR = 0.35
_MOST_PAIRS = 2**20  # of cells and kernels at once
_FILE_ORDERS = (6, 10)  # A map in a file has 49,152 to 12.6 million pixels.
_PEAK_SHARE = 0.1  # The mean of so much probability is steadier than the highest cell.
_SMALLEST_PART = 0.01  # Islands with less are noise at the border.
# An outline is traced on a square grid, and smoothed over about a cell, within these many steps.
_OUTLINE_POINTS, _OUTLINE_SMOOTHING = 160, (1.5, 5.0)


class CatalogueObject(NamedTuple):
    """An object in a region.

    `credible_level` names the smallest region that holds it, and `separation_deg` is its distance
    from the most probable direction. `probability` is the chance that it is the source.
    """

    name: str
    ra_deg: float
    dec_deg: float
    separation_deg: float
    credible_level: float
    probability: float


class Part(NamedTuple):
    """A connected piece of a region, with its most probable direction as an ICRS unit vector."""

    direction: np.ndarray
    probability: float
    area_deg2: float

    def as_dict(self) -> dict[str, float]:
        """Return its figures."""
        return place(self.direction) | {
            "probability": self.probability,
            "area_deg2": self.area_deg2,
        }


def place(direction: np.ndarray) -> dict[str, float]:
    """Return the coordinates of an ICRS unit vector by name."""
    names = "ra_deg", "dec_deg", "l_deg", "b_deg"
    return dict(zip(names, coordinates_deg(direction).tolist(), strict=True))


def cell_centres(order: Any, pixels: np.ndarray) -> np.ndarray:
    """Return the centres of NESTED HEALPix pixels with nside = 2**order, ``(..., 3)``."""
    return np.stack(healpix_to_xyz(pixels, 2**order, order="nested"), axis=-1)


def cell_side(order: Any) -> Any:
    """Return the root of a HEALPix pixel's area, in radians."""
    return math.sqrt(math.pi / 3) / 2**order


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """A probability map of the whole sphere, in ICRS. Make one with `from_kernels` or `from_map`.

    Its region at a confidence is the smallest area with that probability, and may have several
    parts. The map consists of HEALPix cells, which are small where the probability is high.

    Attributes
    ----------
    orders, pixels
        Each cell is the NESTED pixel of that number with nside = 2**order. They tile the sphere.
    probability
        What each cell holds. It adds up to 1.
    """

    orders: np.ndarray
    pixels: np.ndarray
    probability: np.ndarray

    @classmethod
    def from_map(cls, weights: np.ndarray) -> "Region":
        """Normalise a HEALPix map in ICRS and NESTED order, ``(12 nside²,)``."""
        weights = np.asarray(weights, float)
        order = round(math.log(max(weights.size, 12) / 12, 4))
        if weights.shape != (12 * 4**order,) or order > _LAST_ORDER:
            raise InputError(
                f"A HEALPix map has 12 nside² values, for an nside of 1, 2, 4, ... "
                f"{2**_LAST_ORDER}, and not the shape {weights.shape}."
            )
        return cls(np.full(len(weights), order), np.arange(len(weights)), _shares(weights))

    @classmethod
    def from_kernels(cls, centres: Any, sigma: Any, weights: Any = 1.0) -> "Region":
        """Add up Fisher distributions around ICRS unit vectors ``(n, 3)``.

        Their widths per axis `sigma` are in radians. They and the `weights` are one number, or
        ``(n,)``. A thousand kernels take about 30 ms.
        """
        centres = torch.tensor(_unit_vectors(centres))
        widths = torch.tensor(np.broadcast_to(sigma, len(centres)), dtype=torch.float64)
        shares = torch.tensor(_shares(np.broadcast_to(weights, len(centres))))
        if not ((widths >= 0) & widths.isfinite()).all():
            raise InputError("The widths of a region's kernels must be finite, and 0 or more.")
        cells, pixels = [], np.arange(12 * 4**_FIRST_ORDER)
        for order in range(_FIRST_ORDER, _LAST_ORDER + 1):
            blurred = (widths**2 + (_CELL_BLUR * cell_side(order)) ** 2).sqrt()
            points = torch.tensor(cell_centres(order, pixels))
            pieces = points.split(max(_MOST_PAIRS // len(centres), 1))
            ratios = torch.cat([shares @ fisher_ratio(centres, blurred, some) for some in pieces])
            mass = ratios.numpy() / (12 * 4**order)
            split = (mass > _MOST_IN_CELL) & (order < _LAST_ORDER)
            cells.append((np.full((~split).sum(), order), pixels[~split], mass[~split]))
            pixels = (4 * pixels[split, None] + np.arange(4)).ravel()
            if not len(pixels):
                break
        orders, pixels, mass = map(np.concatenate, zip(*cells, strict=True))
        along = np.argsort(pixels << 2 * (_LAST_ORDER - orders))
        return cls(orders[along], pixels[along], _shares(mass[along]))

    @property
    def direction(self) -> np.ndarray:
        """The most probable direction, as an ICRS unit vector."""
        return self.parts(_PEAK_SHARE)[0].direction

    def density(self, directions: np.ndarray) -> np.ndarray:
        """Return the probability per steradian at ICRS unit vectors ``(..., 3)``."""
        return self._density[self._cell_at(directions)]

    def credible_level(self, directions: np.ndarray) -> np.ndarray:
        """Return the probability in the smallest region that holds each ICRS vector ``(n, 3)``."""
        return self._levels[self._cell_at(directions)]

    def area_deg2(self, confidence: float = 0.95) -> float:
        """Return the area of the smallest region with this probability."""
        return float(self._shares_of_sphere[self._inside(confidence)].sum() * SPHERE_DEG2)

    def parts(self, confidence: float = 0.95) -> list[Part]:
        """Return the connected pieces of a region, the most probable first.

        Islands with less than 1% of its probability are left out.
        """
        parts = []
        for cells in self._pieces(confidence):
            cells = cells[np.argsort(self._levels[cells])]
            mass = self.probability[cells]
            top = cells[: np.searchsorted(mass.cumsum(), _PEAK_SHARE * mass.sum()) + 1]
            mean = self.probability[top] @ self._centres[top]
            # The mean of a curved or double peak lies beside it.
            if self._cell_at(mean := mean / np.linalg.norm(mean)) not in top:
                mean = self._centres[top[0]]
            area = self._shares_of_sphere[cells].sum() * SPHERE_DEG2
            parts.append(Part(mean, float(mass.sum()), float(area)))
        return parts

    def outlines(self, confidence: float = 0.95) -> list[np.ndarray]:
        """Return the closed borders of a region's parts, each as ICRS unit vectors ``(n, 3)``."""
        return [line for cells in self._pieces(confidence) for line in self._outlines(cells)]

    def objects(
        self, catalogue: Catalogue, confidence: float = 0.95, weights: np.ndarray | None = None
    ) -> list[CatalogueObject]:
        """List the catalogue's objects in a region, the most probable first.

        Beforehand the odds are even that the source is in the catalogue at all, and its objects
        are equally likely, or likely in proportion to their `weights`.
        """
        directions = catalogue.directions
        prior = _shares(np.ones(len(directions)) if weights is None else np.asarray(weights, float))
        odds = 4 * math.pi * prior * self.density(directions)
        levels = self.credible_level(directions)
        separations = np.degrees(np.arccos((directions @ self.direction).clip(-1, 1)))
        columns = *coordinates_deg(directions)[:2], separations, levels, odds / (1 + odds.sum())
        figures = np.column_stack(columns)
        return [
            CatalogueObject(catalogue.names[i], *figures[i].tolist())
            for i in np.lexsort([levels, -odds])
            if levels[i] <= confidence
        ]

    def to_map(self, nside: int) -> np.ndarray:
        """Return the probability in each pixel of a HEALPix map in ICRS and NESTED order."""
        order = int(nside).bit_length() - 1
        if nside != 2**order or order > _LAST_ORDER:
            raise InputError(f"nside must be 1, 2, 4, ... {2**_LAST_ORDER}, not {nside}.")
        firsts, joined = np.unique(self._starts >> 2 * (_LAST_ORDER - order), return_inverse=True)
        n_pixels = np.diff(firsts, append=12 * 4**order)
        return np.repeat(np.bincount(joined, self.probability) / n_pixels, n_pixels)

    def write(self, path: PathLike, header: Mapping[str, Any] | None = None) -> None:
        """Write a HEALPix map in FITS, with the column PROB and any further `header` cards.

        Its pixels are small enough for the 68% region to have a hundred, as far as an nside of
        1024 allows. A name that ends in ``.gz`` makes the file small.
        """
        needed = math.log(100 * SPHERE_DEG2 / 12 / self.area_deg2(CONFIDENCES[0]), 4)
        nside = 2 ** int(np.clip(math.ceil(needed), *_FILE_ORDERS))
        column = fits.Column("PROB", "E", "pix-1", array=self.to_map(nside).astype("float32"))
        table = fits.BinTableHDU.from_columns([column], name="SKYMAP")
        table.header.update(
            PIXTYPE="HEALPIX",
            ORDERING="NESTED",
            COORDSYS=("C", "equatorial (ICRS)"),
            NSIDE=nside,
            INDXSCHM="IMPLICIT",
            OBJECT="FULLSKY",
            FIRSTPIX=0,
            LASTPIX=12 * nside**2 - 1,
            CREATOR=f"rayknit {__version__}",
        )
        table.header.update(header or {})
        table.writeto(path)

    def as_dict(self) -> dict[str, Any]:
        """Return the most probable direction, and the area and the parts at 68% and 95%."""
        regions = [
            {
                "confidence": level,
                "area_deg2": self.area_deg2(level),
                "parts": [part.as_dict() for part in self.parts(level)],
            }
            for level in CONFIDENCES
        ]
        return place(self.direction) | {"regions": regions}

    def __repr__(self) -> str:
        return f"Region({self.area_deg2():,.4g} deg² at 95%, parts: {len(self.parts())})"

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.pixels << 2 * (_LAST_ORDER - self.orders)

    @cached_property
    def _centres(self) -> np.ndarray:
        return cell_centres(self.orders, self.pixels)

    @cached_property
    def _shares_of_sphere(self) -> np.ndarray:
        return 1 / (12 * 4.0**self.orders)

    @cached_property
    def _density(self) -> np.ndarray:
        return self.probability / (4 * math.pi * self._shares_of_sphere)

    @cached_property
    def _levels(self) -> np.ndarray:
        """The probability in all denser cells, and half of the cell's own."""
        order = np.argsort(-self._density, kind="stable")
        levels = np.empty(len(order))
        levels[order] = self.probability[order].cumsum() - self.probability[order] / 2
        return np.where(self.probability > 0, levels.clip(max=1), 1.0)

    def _cell_at(self, directions: np.ndarray) -> np.ndarray:
        x, y, z = _unit_vectors(directions).T
        finest = xyz_to_healpix(x, y, z, 2**_LAST_ORDER, order="nested")
        return (np.searchsorted(self._starts, finest, "right") - 1).reshape(
            np.shape(directions)[:-1]
        )

    def _inside(self, confidence: float) -> np.ndarray:
        if not 0 < confidence <= 1:
            raise InputError(
                f"A confidence lies above 0 and up to 1, such as 0.95: not {confidence}."
            )
        return self._levels <= max(confidence, self._levels.min())

    def _pieces(self, confidence: float) -> list[np.ndarray]:
        """Return the cells of each part."""
        inside = self._inside(confidence)
        cells = np.flatnonzero(inside)
        orders = self.orders[cells]
        with np.errstate(invalid="ignore"):  # A few cells have seven neighbours, and one of -1.
            around = neighbours(self.pixels[cells], 2**orders, order="nested")
        others = np.searchsorted(self._starts, around << 2 * (_LAST_ORDER - orders), "right") - 1
        # A smaller neighbour finds the link from its own side.
        linked = (around >= 0) & inside[others] & (self.orders[others] <= orders)
        pairs = np.broadcast_to(cells, others.shape)[linked], others[linked]
        links = coo_array((np.ones(linked.sum()), pairs), shape=(len(inside),) * 2)
        labels = connected_components(links, directed=False)[1][cells]
        mass = np.bincount(labels, self.probability[cells])
        kept = np.flatnonzero(mass >= min(_SMALLEST_PART * mass.sum(), mass.max()))
        return [cells[labels == label] for label in kept[np.argsort(-mass[kept])]]

    def _outlines(self, cells: np.ndarray) -> list[np.ndarray]:
        """Draw around one part, in an equal-area projection that is centred on it."""
        middle = sphere.normalised(
            torch.tensor(self._shares_of_sphere[cells] @ self._centres[cells])
        )
        frame = torch.stack([middle, *sphere.tangent_basis(middle)]).numpy()

        def on_sphere(flat: np.ndarray) -> np.ndarray:
            up = (1 - np.square(flat).sum(axis=-1, keepdims=True) / 2).clip(min=-1)
            return np.concatenate([up, flat * np.sqrt((1 + up) / 2)], axis=-1) @ frame

        reach = np.linalg.norm(self._centres[cells] - frame[0], axis=1).max()
        side = cell_side(self.orders[cells].min())
        steps = np.linspace(-1, 1, _OUTLINE_POINTS) * 1.1 * (reach + side)
        flat = np.stack(np.meshgrid(steps, steps), axis=-1)
        found = self._cell_at(on_sphere(flat))
        is_inside = np.isin(found, cells) & (np.linalg.norm(flat, axis=-1) < 2)
        width = np.clip(0.7 * side / (steps[1] - steps[0]), *_OUTLINE_SMOOTHING)
        smooth = gaussian_filter(is_inside.astype(float), width, mode="constant")
        return [
            on_sphere(np.asarray(line))
            for line in contour_generator(steps, steps, smooth).lines(0.5)
        ]


def _shares(weights: np.ndarray) -> np.ndarray:
    if not ((weights >= 0).all() and 0 < weights.sum() < math.inf):
        raise InputError("Weights must be finite, 0 or more, and not all 0.")
    return weights / weights.sum()


def _unit_vectors(directions: Any) -> np.ndarray:
    vectors = np.asarray(directions, float)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True) if vectors.ndim else 0
    if vectors.shape[-1:] != (3,) or not np.all(np.abs(lengths - 1) < 1e-3):
        raise InputError("Directions must be ICRS unit vectors, of the shape (n, 3).")
    return (vectors / lengths).reshape(-1, 3)

"""The pixels that a network reads: the cleaned image, and one ring around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rayknit.core.jit import inlined, kernel
from rayknit.errors import InputError

#: The columns of `Pixels.values`.
LON, LAT, CHARGE, TIME, CLEANED, BORDER = range(6)
MOST_NEIGHBOURS = 6
# Neighbours lie within this many times the nearest one's distance: less than a square's diagonal.
_REACH = 1.39
# A cleaned image grows from pixels above this many thresholds that have so many alike beside them.
_PICTURE, _PICTURE_NEIGHBOURS = 2, 2
# A pixel without charge is dead if so large a share of its neighbours passes the threshold.
_LIT_AROUND_DEAD = 0.6


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera's pixels, by their ``fov_lon`` and ``fov_lat`` in degrees, (n_pixels, 2)."""

    place_deg: np.ndarray

    @classmethod
    def from_focal_plane(cls, x_m: np.ndarray, y_m: np.ndarray, focal_length_m: float) -> "Camera":
        """Map ctapipe's camera frame to its telescope frame."""
        place = np.degrees(np.column_stack([y_m, x_m]) / focal_length_m)
        if not (focal_length_m > 0 and np.isfinite(place).all()):
            raise InputError("A camera lacks its pixels' positions or its focal length.")
        return cls(place)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """Each pixel's neighbours, (n_pixels, 6), padded with -1. The relation is mutual."""
        from scipy.spatial import KDTree

        found = KDTree(self.place_deg).query(self.place_deg, range(2, MOST_NEIGHBOURS + 2))
        distance, others = np.asarray(found[0]), np.asarray(found[1])
        near = np.where(distance < _REACH * distance[:, :1], others, -1)
        mutual = (near[near] == np.arange(len(near))[:, None, None]).any(2)
        return np.where(mutual, near, -1).astype(np.int32)

    @cached_property
    def border(self) -> np.ndarray:
        """The mask of the pixels that have fewer neighbours than most."""
        counts = (self.neighbours >= 0).sum(1)
        return counts < np.median(counts)

    def choose(self, charge: np.ndarray, time_ns: np.ndarray, threshold_pe: float) -> "Pixels":
        """Clean images, (n_images, n_pixels), with tail cuts, and keep one ring more."""
        if charge.shape != time_ns.shape or charge.shape[1:] != self.place_deg.shape[:1]:
            raise InputError(
                f"The images have {charge.shape[-1]} charges and {time_ns.shape[-1]} times, and "
                f"their camera has {len(self.place_deg)} pixels."
            )
        images = (np.array(values, np.float32, order="C") for values in (charge, time_ns))
        geometry = self.place_deg, self.neighbours, self.border
        return Pixels(*_chosen(*images, *geometry, np.float32(threshold_pe)))


@dataclass(frozen=True, eq=False)
class Pixels:
    """The chosen pixels of some images. An image owns consecutive rows.

    Attributes
    ----------
    counts : (n_images,)
    values : (n_pixels, 6)
        The place in degrees, the charge over the cleaning's threshold, the time in ns after the
        image's mean, and 1 for a pixel of the cleaned image and for one on the camera's border.
    neighbours : (n_pixels, 6)
        How many rows on each chosen neighbour lies, padded with 0.
    """

    counts: np.ndarray
    values: np.ndarray
    neighbours: np.ndarray

    @classmethod
    def none(cls, n_images: int) -> "Pixels":
        """Return images without pixels."""
        rows = np.empty((0, BORDER + 1), np.float32), np.empty((0, MOST_NEIGHBOURS), np.int16)
        return cls(np.zeros(n_images, np.int64), *rows)

    @cached_property
    def image(self) -> np.ndarray:
        """The row of each pixel's image."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def take(self, images: np.ndarray) -> "Pixels":
        """Return the images of these rows."""
        counts = self.counts[images]
        rows = (self.counts.cumsum()[images] - counts.cumsum()).repeat(counts)
        rows += np.arange(len(rows))
        return Pixels(counts, self.values.take(rows, axis=0), self.neighbours.take(rows, axis=0))

    @classmethod
    def concatenate(cls, parts: Sequence["Pixels"]) -> "Pixels":
        """Join sets of images."""
        columns = ([getattr(part, name) for part in parts] for name in cls.__dataclass_fields__)
        return cls(*map(np.concatenate, columns))

    @classmethod
    def gather(cls, n_images: int, parts: Sequence[tuple[np.ndarray, "Pixels"]]) -> "Pixels":
        """Put sets of images at their rows. The other images get no pixels."""
        rows = np.zeros(n_images, np.int64)
        placed = np.concatenate([rows[:0], *(where for where, _ in parts)])
        rows[placed] = 1 + np.arange(len(placed))
        return cls.concatenate([cls.none(1), *(part for _, part in parts)]).take(rows)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """Add up a value of each pixel, for each image."""
        return np.bincount(self.image, weights, len(self.counts))


@inlined
def _known(values: np.ndarray, pixel: int) -> Any:
    return values[pixel] if pixel >= 0 and abs(values[pixel]) < np.inf else np.float32(0)


@inlined
def _n_above(charge: np.ndarray, neighbours: np.ndarray, pixel: int, least: float) -> int:
    count = 0
    for slot in range(MOST_NEIGHBOURS):
        count += _known(charge, neighbours[pixel, slot]) >= least
    return count


@kernel
def _lit(charge: np.ndarray, time: np.ndarray, neighbours: np.ndarray, least: float) -> np.ndarray:
    """List the pixels that pass the threshold. A dead one among them gets its neighbours' mean."""
    lit, n_lit = np.empty(len(charge) + 1, np.int32), 0
    for pixel in range(len(charge)):
        lit[n_lit] = pixel
        n_lit += (charge[pixel] >= least) & (charge[pixel] < np.inf)
    dead = []
    for row in range(n_lit):
        for slot in range(MOST_NEIGHBOURS):
            other = neighbours[lit[row], slot]
            if other >= 0 and _known(charge, other) == 0:
                around = neighbours[other][neighbours[other] >= 0]
                if _n_above(charge, neighbours, other, least) > _LIT_AROUND_DEAD * len(around):
                    values = np.array([_known(charge, beside) for beside in around])
                    dead.append((other, values.sum() / np.count_nonzero(values)))
    for other, mean in dead:
        if _known(charge, other) == 0:
            charge[other], time[other], lit[n_lit] = mean, np.nan, other
            n_lit += mean >= least
    return lit[:n_lit]


@kernel
def _mark(
    charge: np.ndarray, lit: np.ndarray, neighbours: np.ndarray, least: float, marks: np.ndarray
) -> None:
    """Mark the cleaned image with 2, and the ring around it with 1."""
    picture = _PICTURE * least
    for pixel in lit:
        if (
            charge[pixel] >= picture
            and _n_above(charge, neighbours, pixel, picture) >= _PICTURE_NEIGHBOURS
        ):
            marks[pixel] = 2
            for slot in range(MOST_NEIGHBOURS):
                if _known(charge, neighbours[pixel, slot]) >= least:
                    marks[neighbours[pixel, slot]] = 2
    for pixel in lit:
        for slot in range(MOST_NEIGHBOURS * (marks[pixel] == 2)):
            other = neighbours[pixel, slot]
            if other >= 0:
                marks[other] = max(marks[other], 1)


@kernel
def _chosen(
    charges: np.ndarray,
    times: np.ndarray,
    place: np.ndarray,
    neighbours: np.ndarray,
    border: np.ndarray,
    least: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    marks, counts = np.zeros(charges.shape, np.uint8), np.zeros(len(charges), np.int64)
    listed, n_listed = np.empty(charges.size + 1, np.int32), 0
    for image in range(len(charges)):
        charge, mark, before = charges[image], marks[image], n_listed
        _mark(charge, _lit(charge, times[image], neighbours, least), neighbours, least, mark)
        for at in range(len(mark)):
            listed[n_listed] = at
            n_listed += mark[at] > 0
        counts[image] = n_listed - before
    values = np.zeros((n_listed, BORDER + 1), np.float32)
    steps = np.zeros((n_listed, MOST_NEIGHBOURS), np.int16)
    row_of, first = np.empty(len(place), np.int64), 0
    for image in range(len(charges)):
        charge, time, mark = charges[image], times[image], marks[image]
        rows, light, moment = range(first, first + counts[image]), 0.0, 0.0
        first += counts[image]
        for row in rows:
            pixel = listed[row]
            row_of[pixel] = row
            if mark[pixel] == 2 and abs(time[pixel]) < np.inf:
                light += charge[pixel]
                moment += np.float64(charge[pixel]) * time[pixel]
        for row in rows:
            pixel = listed[row]
            values[row, LON], values[row, LAT] = place[pixel, 0], place[pixel, 1]
            values[row, CHARGE] = _known(charge, pixel) / least
            if light and values[row, CHARGE] and abs(time[pixel]) < np.inf:
                values[row, TIME] = time[pixel] - moment / light
            values[row, CLEANED], values[row, BORDER] = mark[pixel] == 2, border[pixel]
            for slot in range(MOST_NEIGHBOURS):
                other = neighbours[pixel, slot]
                if other >= 0 and mark[other]:
                    steps[row, slot] = row_of[other] - row
    return counts, values, steps

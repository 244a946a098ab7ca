"""The pixels that a network reads: the cleaned image, and one ring around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
        images = np.array(charge, np.float32, order="C"), np.ascontiguousarray(time_ns, np.float32)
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
def _n_above(charge: np.ndarray, around: np.ndarray, least: float) -> int:
    count = 0
    for other in around:
        count += other >= 0 and charge[other] >= least
    return count


@kernel
def _fill_dead(charge: np.ndarray, lit: np.ndarray, neighbours: np.ndarray, least: float) -> None:
    """Give a pixel without charge its neighbours' mean, where an image lies around it."""
    dead = [
        other
        for pixel in lit
        for other in neighbours[pixel]
        if other >= 0
        and charge[other] == 0
        and _n_above(charge, neighbours[other], least)
        > _LIT_AROUND_DEAD * _n_above(charge, neighbours[other], -np.inf)
    ]
    means = np.zeros(len(dead), np.float32)
    for row, pixel in enumerate(dead):
        live = [charge[other] for other in neighbours[pixel] if other >= 0 and charge[other] != 0]
        means[row] = sum(live) / len(live)
    for row, pixel in enumerate(dead):
        charge[pixel] = means[row]


@kernel
def _mark(charge: np.ndarray, neighbours: np.ndarray, least: float, marks: np.ndarray) -> None:
    """Mark the cleaned image with 2, and the ring around it with 1."""
    lit = np.flatnonzero(charge >= least)
    for pixel in lit:
        around, picture = neighbours[pixel], _PICTURE * least
        if charge[pixel] >= picture and _n_above(charge, around, picture) >= _PICTURE_NEIGHBOURS:
            marks[pixel] = 2
            for other in around:
                if other >= 0 and charge[other] >= least:
                    marks[other] = 2
    for pixel in lit:
        if marks[pixel] == 2:
            for other in neighbours[pixel]:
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
    marks, timed = np.zeros(charges.shape, np.uint8), np.empty(charges.shape, np.bool_)
    counts = np.zeros(len(charges), np.int64)
    for image, charge in enumerate(charges):
        for pixel in range(len(charge)):
            charge[pixel] = charge[pixel] if abs(charge[pixel]) < np.inf else 0
            timed[image, pixel] = (charge[pixel] != 0) & (abs(times[image, pixel]) < np.inf)
        _fill_dead(charge, np.flatnonzero(charge >= least), neighbours, least)
        _mark(charge, neighbours, least, marks[image])
        counts[image] = np.count_nonzero(marks[image])
    values = np.zeros((counts.sum(), BORDER + 1), np.float32)
    steps = np.zeros((len(values), MOST_NEIGHBOURS), np.int16)
    row_of, first = np.empty(len(place), np.int64), 0
    for image, charge in enumerate(charges):
        chosen, mark, time = np.flatnonzero(marks[image]), marks[image], times[image]
        light = moment = 0.0
        for row, pixel in enumerate(chosen):
            row_of[pixel] = first + row
            if mark[pixel] == 2 and timed[image, pixel]:
                light += charge[pixel]
                moment += np.float64(charge[pixel]) * time[pixel]
        for pixel in chosen:
            row = row_of[pixel]
            values[row, LON], values[row, LAT] = place[pixel, 0], place[pixel, 1]
            values[row, CHARGE] = charge[pixel] / least
            values[row, TIME] = time[pixel] - moment / light if light and timed[image, pixel] else 0
            values[row, CLEANED], values[row, BORDER] = mark[pixel] == 2, border[pixel]
            for slot, other in enumerate(neighbours[pixel]):
                if other >= 0 and mark[other]:
                    steps[row, slot] = row_of[other] - row
        first += len(chosen)
    return counts, values, steps

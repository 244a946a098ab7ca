"""Averages over images that move when a file's pixels are not fit to be read."""

from collections.abc import Iterator

import numpy as np

from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import TrainingRange, type_rows
from rayknit.stereo.events.pixels import CHARGE, CLEANED, LAT, LON, Pixels
from rayknit.stereo.inference.checks import Check

# Charges that are stored to 0.1 photoelectrons are zero in 3% of the ring.
_LARGEST_ZERO_SHARE = 0.15


def noise(pixels: Pixels) -> np.ndarray:
    """Return each image's mean charge below zero, as a positive number; NaN if it has none."""
    charge = pixels.values[:, CHARGE]
    with np.errstate(invalid="ignore"):
        return pixels.sums((-charge).clip(0)) / pixels.sums(charge < 0)


def pixel_checks(events: Events, known: TrainingRange) -> Iterator[Check]:
    """Compare the pixels of good images with their parameters, and with the training's noise."""
    if not (pixels := events.pixels) or not known.cleaning:
        return
    values, kind = pixels.values, type_rows(known.types, events.array)[events.telescope]
    ring, light = 1 - values[:, CLEANED], values[:, CHARGE] * values[:, CLEANED]
    zeros = pixels.sums(ring * (values[:, CHARGE] == 0)) / pixels.sums(ring)
    cause = (
        "too many pixels beside the cleaned image are zero: they are dead, or the data volume "
        "reduction kept less than one ring around it"
    )
    yield Check(cause, zeros, _LARGEST_ZERO_SHARE, 0.1)
    total = pixels.sums(light)
    found = total * np.array(known.threshold_pe)[kind] / events.column("hillas_intensity")
    cause = "the cleaned pixels hold far {} light than hillas_intensity: another unit or cleaning"
    yield Check(cause.format("less"), 1 - found, 0.35, 0.3)
    yield Check(cause.format("more"), found - 1, 0.25, 0.2)
    own, stated = (
        x + 1j * y
        for x, y in (
            [pixels.sums(light * values[:, axis]) / total for axis in (LON, LAT)],
            [events.column(f"hillas_fov_{axis}") for axis in ("lon", "lat")],
        )
    )
    cause = (
        "the pixels do not lie where the image parameters say: another camera geometry or focal "
        "length, or images of other events"
    )
    yield Check(cause, abs(own - stated), 0.1, 0.1)
    # Another cleaning moves a centroid either way, and another focal length always the same way.
    outwards = ((own - stated) * stated.conj()).real / (abs(stated) ** 2 + 1)
    yield Check(cause, outwards, 0.012, 0.02)
    yield Check(cause, -outwards, 0.012, 0.02)
    if known.noise:
        cause = "the pixels are noisier than in training: a brighter sky"
        yield Check(cause, noise(pixels) / np.array(known.noise)[kind] - 1, 0, 0.4)

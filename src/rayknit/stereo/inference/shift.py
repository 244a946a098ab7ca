"""Measures how far a file's images lie from those that a model was trained on.

Images are compared within one telescope type and one band of intensity, so that another spectrum
matters little, and with the span from gamma rays to protons, so that another mix is no shift.
The training's means follow trends with the air mass, and with the offset from the camera's centre,
where the optics are sharpest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayknit.stereo.events.batch import PARAMETERS, Events
from rayknit.stereo.events.domain import TelescopeType, air_mass, type_rows
from rayknit.stereo.events.selection import good_images

MONITORED = (
    "hillas_length",
    "hillas_width",
    "morphology_n_pixels",
    "morphology_n_islands",
    "concentration_pixel",
    "intensity_min",
    "intensity_mean",
    "timing_deviation",
    "peak_time_std",
)
# A band with fewer training images is not compared.
_MIN_IN_BAND = 10
N_MOMENTS = 9
# About a camera's radius. An image ten times as far out has a damaged value.
_OFFSET_UNIT_DEG, _FARTHEST = 3.0, 100
# Images scatter by 0.25, and trends by 0.5. This ratio, squared, damps a trend that few images set.
_TREND_DAMPING = 0.25
_BANDS = (70, 100, 150, 250, 500, 1000, 3000)
_MIN_IMAGES = 100
_COLUMNS = [PARAMETERS.index(name) for name in MONITORED]


def measured(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's band of intensity, and the logarithms of its `MONITORED` columns."""
    values = events.parameters[:, _COLUMNS]
    # The offset keeps a width or a spread of zero finite.
    logs = np.log(np.where(values >= 0, values, np.nan) + 0.01)
    return np.searchsorted(_BANDS, events.column("hillas_intensity")), logs


def places(events: Events) -> np.ndarray:
    """Return what the trends follow, (2, n_images): log air mass, and the offset's square."""
    offset2 = events.column("hillas_fov_lon") ** 2 + events.column("hillas_fov_lat") ** 2
    return np.stack([np.log(air_mass(events.pointing_deg[:, 0])), offset2 / _OFFSET_UNIT_DEG**2])


def moments(events: Events, types: Sequence[TelescopeType]) -> np.ndarray:
    """Return the sums of 1, y and y², and of x, x² and xy for each x of the `places`.

    Here y is the logarithm of a `MONITORED` column. The shape is (9, n_types, n_bands, n_columns).
    The moments of several batches add up.
    """
    kind, xs = type_rows(types, events.array)[events.telescope], places(events)
    chosen = good_images(events) & (kind >= 0) & (xs < _FARTHEST).all(0)
    shape = len(types), len(_BANDS) + 1, len(MONITORED)
    band, logs = measured(events)
    known = ~np.isnan(logs) & chosen[:, None]
    cells = ((kind * shape[1] + band)[:, None] * shape[2] + np.arange(shape[2]))[known]
    y, xs = logs[known], xs.repeat(known.sum(1), axis=1)
    terms = None, y, y * y, *(term for x in xs for term in (x, x * x, x * y))
    sums = [np.bincount(cells, weights, np.prod(shape)) for weights in terms]
    return np.reshape(sums, (N_MOMENTS, *shape))


def trends(trained: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means where both `places` are 0, their two slopes, and the variances about them.

    `trained` are a model's `moments`. Each result is (2, n_types, n_bands, n_columns), for gamma
    rays and protons, and NaN in a band with too few images. The places count as independent.
    """
    count, *sums = trained.swapaxes(0, 1)
    means = sums / np.where(count >= _MIN_IN_BAND, count, np.nan)
    (y, yy), x, xx, xy = means[:2], means[2::3], means[3::3], means[4::3]
    slopes = (xy - x * y) / (xx - x * x + _TREND_DAMPING / count.clip(min=1))
    return y - (slopes * x).sum(0), slopes, yy - y * y - (slopes * (xy - x * y)).sum(0)


@dataclass(frozen=True)
class Shift:
    """How far a column's mean lies outside the training images', in their standard deviations."""

    telescope_type: str
    column: str
    sigmas: float

    def __str__(self) -> str:
        return f"{self.column} {self.sigmas:+.2f} σ ({self.telescope_type})"


def shifts(seen: np.ndarray, trained: np.ndarray, types: Sequence[TelescopeType]) -> list[Shift]:
    """Compare `moments` with a model's, those of gamma rays and of protons. Largest first."""
    (start, slopes, variance), means = trends(trained), seen / seen[0].clip(min=1)
    mean, usual = means[1], start + (slopes * means[3::3, None]).sum(0)
    excess = mean - np.clip(mean, usual.min(0), usual.max(0))
    weight = seen[0] * np.isfinite(excess)
    sigmas = np.nansum(weight * excess / np.sqrt(variance.mean(0).clip(min=0.01**2)), axis=1)
    n_images = weight.sum(1)
    found = [
        Shift(str(types[kind]), MONITORED[column], sigmas[kind, column] / n_images[kind, column])
        for kind, column in np.argwhere(n_images >= _MIN_IMAGES)
    ]
    return sorted(found, key=lambda shift: -abs(shift.sigmas))

"""Measures how far a file's images lie from those that a model was trained on.

Images are compared within one telescope type and one band of intensity, so that another spectrum
matters little, and with the span from gamma rays to protons, so that another mix is no shift.
The training's means follow a straight line in the logarithm of the air mass.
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
N_MOMENTS = 6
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


def moments(events: Events, types: Sequence[TelescopeType]) -> np.ndarray:
    """Return the sums of 1, y, y², x, x² and xy: the logarithms of a column and of the air mass.

    The shape is (6, n_types, n_bands, n_columns). The moments of several batches add up.
    """
    kind = type_rows(types, events.array)[events.telescope]
    chosen = good_images(events) & (kind >= 0)
    shape = len(types), len(_BANDS) + 1, len(MONITORED)
    band, logs = measured(events)
    known = ~np.isnan(logs) & chosen[:, None]
    cells = ((kind * shape[1] + band)[:, None] * shape[2] + np.arange(shape[2]))[known]
    y, x = logs[known], np.log(air_mass(events.pointing_deg[:, 0])).repeat(known.sum(1))
    sums = [np.bincount(cells, w, np.prod(shape)) for w in (None, y, y * y, x, x * x, x * y)]
    return np.reshape(sums, (N_MOMENTS, *shape))


def trends(trained: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means at the zenith, their slopes with log air mass, and the variances about them.

    `trained` are a model's `moments`. The results are (2, n_types, n_bands, n_columns), for gamma
    rays and protons, and NaN in a band with too few images.
    """
    count, *sums = trained.swapaxes(0, 1)
    y, yy, x, xx, xy = sums / np.where(count >= _MIN_IN_BAND, count, np.nan)
    slope = (xy - x * y) / (xx - x * x + _TREND_DAMPING / count.clip(min=1))
    return y - slope * x, slope, yy - y * y - slope * (xy - x * y)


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
    (at_zenith, slope, variance), (mean, log_mass) = trends(trained), seen[[1, 3]] / seen[0].clip(1)
    usual = at_zenith + slope * log_mass
    excess = mean - np.clip(mean, usual.min(0), usual.max(0))
    weight = seen[0] * np.isfinite(excess)
    sigmas = np.nansum(weight * excess / np.sqrt(variance.mean(0).clip(min=0.01**2)), axis=1)
    n_images = weight.sum(1)
    found = [
        Shift(str(types[kind]), MONITORED[column], sigmas[kind, column] / n_images[kind, column])
        for kind, column in np.argwhere(n_images >= _MIN_IMAGES)
    ]
    return sorted(found, key=lambda shift: -abs(shift.sigmas))

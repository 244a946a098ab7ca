"""Averages over images that are alike for all showers, and move when a file's columns are wrong.

The limits lie between what ordinary files reach and where harm begins; both are measured by
benchmarks/stereo_tolerances.py.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import air_mass
from rayknit.stereo.inference import shift


class Check(NamedTuple):
    """A fault, and values (n_images,) whose mean it raises above `limit`. NaN does not count.

    The mean is about 0 or less in ordinary files, and `spread` is their standard deviation.
    """

    cause: str
    values: np.ndarray
    limit: float
    spread: float


# At CTAO's altitude the centroids of large and medium telescopes come from this distance, times
# the air mass and the photoelectrons per m² to these powers: a regression on Geant4 showers.
_CTAO_ALTITUDES_M, _SMALLEST_MEDIUM_M2 = (2000, 2400), 80
_USUAL_KM, _POWER_OF_AIR_MASS, _POWER_OF_LIGHT = 9.0, 1.316, -0.067
# Muons shine from far nearer, so only pairs this close to the usual distance count.
_LARGEST_LOG_RATIO = 0.55


def self_consistency(events: Events, altitude_m: float | None = None) -> Iterator[Check]:
    """Compare good images with each other and with the array. No model is needed.

    With the altitude of a CTAO site, the scale of the telescopes' positions is checked closely.
    """
    column, psi = events.column, abs(events.column("hillas_psi"))
    summed = column("intensity_mean") * column("morphology_n_pixels")
    unequal = abs(np.log(column("hillas_intensity") / summed))
    yield Check("hillas_intensity is not the sum of the pixels' intensities", unequal, 0.025, 0.01)
    in_other_unit = (psi <= np.pi) | (psi > 360)
    yield Check("hillas_psi is not in the unit that the file states", in_other_unit, 0.6, 0.2)

    # Vectors in the plane across the pointing are complex numbers here.
    own = frames.frame_at(*events.pointing_deg.T)
    common = own[np.searchsorted(events.event, events.event)]
    place = frames.into(common, events.array.position_m[events.telescope])[:, :2]
    centroid, axis, place = (
        v[:, 0] + 1j * v[:, 1] for v in (*frames.image_axes(events, own, common), place)
    )

    def ahead(values: np.ndarray, steps: int) -> np.ndarray:
        same_event = np.roll(events.event, -steps) == events.event
        same_event[-steps:] = False
        return np.where(same_event, np.roll(values, -steps), np.nan)

    # Seen from the next telescope, the shower moves against the baseline by its parallax.
    moved = ahead(centroid, 1) - centroid
    parallax = moved / (place - ahead(place, 1))
    log_km = -np.log(np.radians(abs(parallax)) * 1e3)
    mass = air_mass(events.pointing_deg[:, 0])
    log_height_km = log_km - np.log(mass)
    # Ordinary files average 6.5 to 10 km. A factor of two beyond that is refused.
    scale = "the telescopes' positions or the centroids are not in the stated unit: by parallax"
    yield Check(f"{scale} the showers are too near", np.log(6.5) - log_km, np.log(2), 0.55)
    yield Check(f"{scale} the showers are too far", log_height_km - np.log(10), np.log(2), 0.55)
    if _CTAO_ALTITUDES_M[0] < (altitude_m or 0) < _CTAO_ALTITUDES_M[1]:
        area = events.array.mirror_area_m2[events.telescope]
        light = np.where(area > _SMALLEST_MEDIUM_M2, column("hillas_intensity") / area, np.nan)
        light = np.sqrt(light * ahead(light, 1))
        usual_km = _USUAL_KM * mass**_POWER_OF_AIR_MASS * light**_POWER_OF_LIGHT
        farther = log_km - np.log(usual_km)
        farther[abs(farther) > _LARGEST_LOG_RATIO] = np.nan
        # Pairs scatter by 0.25, but those of one event and of a reused shower go together.
        yield Check(f"{scale} the showers are too near", -farther, 0.15, 0.5)
        yield Check(f"{scale} the showers are too far", farther, 0.09, 0.3)
    # The cosine averages 0.75 to 0.99, and 0 if an axis is mirrored.
    mirrored = "an axis is mirrored, or the telescopes or the azimuth are wrong"
    cause = f"the centroids do not fit the telescopes' positions: {mirrored}"
    yield Check(cause, 0.75 - np.cos(np.angle(parallax)), 0.35, 0.4)
    # The two terms cancel if three axes meet in a point. The measure averages 0.23 to 0.55, and
    # 0.7 for axes at random.
    second, third = ahead(axis, 1), ahead(axis, 2)
    one = _cross(second, moved) * _cross(third, axis)
    other = _cross(third, ahead(centroid, 2) - centroid) * _cross(axis, second)
    apart = abs(one + other) / (abs(one) + abs(other)) - 0.55
    yield Check("the axes do not meet: hillas_psi is mirrored or turned", apart, 0.08, 0.38)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a.conj() * b).imag


class _Relation(NamedTuple):
    """A weighted sum of the logarithms of `shift.MONITORED` columns.

    `limits` are below and above the training's; `spreads` are of faint and of bright images.
    The upper limit is wider by `without_trends` for a model that knows no `shift.trends`.
    """

    cause: str
    weights: dict[str, float]
    limits: tuple[float, float]
    spreads: tuple[float, float]
    without_trends: float = 0.0


# The weights come from regressions on the Geant4 training files, such that the energy and the
# particle nearly cancel. A sum moves about as the logarithm of the quantity that it watches. The
# limits on the blur let 1.2 times the nominal one pass, and not 1.5 times. A source on the axis
# passes also for a model that has no trend with offset.
_RELATIONS = (
    _Relation(
        "the pixels' intensities are {} than in training: another calibration or cleaning",
        {"intensity_min": 1, "morphology_n_pixels": 0.14, "intensity_mean": -0.12},
        (0.04, 0.05),
        (0.22, 0.16),
    ),
    _Relation(
        "hillas_width or hillas_length is {} than in training, for images of as many pixels",
        {
            "hillas_width": 1,
            "hillas_length": 0.57,
            "morphology_n_pixels": -0.88,
            "morphology_n_islands": -0.6,
        },
        (0.04, 0.04),
        (0.14, 0.3),
    ),
    _Relation(
        "the images' width for their length is {} than in training: another optical blur",
        {"hillas_width": 0.36, "hillas_length": -0.61, "concentration_pixel": -0.52},
        (0.09, 0.027),
        (0.19, 0.28),
        without_trends=0.023,
    ),
    _Relation(
        "timing_deviation is far {} than in training: another unit or pulse extraction",
        {"timing_deviation": 1, "hillas_length": -2.2},
        (0.6, 0.6),
        (0.85, 1.0),
    ),
)
_WEIGHTS = np.array([[r.weights.get(name, 0) for r in _RELATIONS] for name in shift.MONITORED])
# Up to 150 photoelectrons the images of gamma rays and of protons are nearly alike, in any
# simulation. Brighter ones get wider limits.
_FAINT_BANDS, _BRIGHT_FACTOR = 3, 2


def against_training(events: Events, kind: np.ndarray, trained: np.ndarray) -> Iterator[Check]:
    """Compare good images, of the types `kind`, with a model's `shift.moments`.

    Anything from the gamma rays' mean to the protons' counts as no difference.
    """
    band, logs = shift.measured(events)
    start, slopes = ((part @ _WEIGHTS)[..., kind, band, :] for part in shift.trends(trained)[:2])
    means = start + np.einsum("pcnr,pn->cnr", slopes, shift.places(events))
    sums = logs @ _WEIGHTS
    excess = means.min(0) - sums, sums - means.max(0)
    for bright, factor in enumerate([1, _BRIGHT_FACTOR]):
        chosen = (band >= _FAINT_BANDS) == bright
        for index, (cause, _, (below, above), spreads, wider) in enumerate(_RELATIONS):
            limits = below, above + wider * (not slopes.any(where=np.isfinite(slopes)))
            for word, beyond, limit in zip(("smaller", "larger"), excess, limits, strict=True):
                values = np.where(chosen, beyond[:, index], np.nan)
                yield Check(cause.format(word), values, factor * limit, spreads[bright])

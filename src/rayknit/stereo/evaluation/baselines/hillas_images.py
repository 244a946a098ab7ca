"""What the baselines see of an event: its images, and HillasReconstructor's geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ctapipe.reco.telescope_event_handling import weighted_mean_std_ufunc

from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import TrainingRange, air_mass, pointing_cells, type_rows
from rayknit.stereo.events.selection import good_images

# The image features of ctapipe's example configurations.
_STOCK = """
    hillas_intensity hillas_r hillas_length hillas_width hillas_skewness hillas_kurtosis
    timing_slope timing_deviation leakage_pixels_width_1 leakage_pixels_width_2
    leakage_intensity_width_1 leakage_intensity_width_2 concentration_cog concentration_core
    morphology_n_pixels morphology_n_islands morphology_n_small_islands
    morphology_n_medium_islands morphology_n_large_islands peak_time_std peak_time_skewness
    peak_time_kurtosis intensity_max intensity_mean intensity_std intensity_skewness
    intensity_kurtosis
""".split()  # noqa: SIM905
_SIGN_IS_ARBITRARY = ("hillas_skewness", "timing_slope")
FEATURES = (*_STOCK, "area", "impact", "h_max", "average_intensity", "n_images", "n_alike")

#: ctapipe's ways to weight an event's images: none, intensity, and intensity × length / width.
WEIGHTINGS = ("none", "intensity", "aspect")


@dataclass(frozen=True)
class HillasImages:
    """The good images of events that HillasReconstructor could place.

    Attributes
    ----------
    counts : (n_events,)
        How many images each event has; at least one.
    frames : (n_events, 3, 3)
        Each event's tangent plane. `hillas`, `centre` and `axis` lie in it, in degrees.
    hillas : (n_events, 2)
    features : (n_images, n_features)
        The columns of `FEATURES`, and then any that were added.
    kind : (n_images,)
        The number of the telescope's type.
    centre, axis : (n_images, 2)
    fold : (n_events,)
        Of a training event, the part of the forests that never sees it; else -1.
    """

    counts: np.ndarray
    frames: np.ndarray
    hillas: np.ndarray
    features: np.ndarray
    kind: np.ndarray
    centre: np.ndarray
    axis: np.ndarray
    fold: np.ndarray

    @cached_property
    def event(self) -> np.ndarray:
        """The row of each image's event."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def with_features(self, *columns: np.ndarray) -> "HillasImages":
        """Add features, each ``(n_images,)``."""
        return replace(self, features=np.column_stack([self.features, *columns]).astype(np.float32))

    def column(self, name: str) -> np.ndarray:
        """Return one of `FEATURES`."""
        return self.features[:, FEATURES.index(name)].astype(float)

    def weights(self, weighting: str) -> np.ndarray:
        """Return the images' weights under one of `WEIGHTINGS`."""
        if weighting == "none":
            return np.ones(len(self.event))
        aspect = self.column("hillas_length") / self.column("hillas_width")
        return self.column("hillas_intensity") * (aspect if weighting == "aspect" else 1)

    def class_weights(self, is_gamma: np.ndarray) -> np.ndarray:
        """Weight the images so that each pointing has the overall share of gammas."""
        cells = pointing_cells(*frames.alt_az(self.frames[:, 2]))
        cell = np.unique(cells, return_inverse=True)[1][self.event]
        own, overall = (np.bincount(cell, is_gamma) / np.bincount(cell))[cell], is_gamma.mean()
        return np.where(is_gamma, overall, 1 - overall) / np.where(is_gamma, own, 1 - own)

    def combine(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each event's mean and spread of per-image values, as ctapipe forms them."""
        valid = np.ones(len(values), bool)
        return weighted_mean_std_ufunc(values, valid, self.event, self.counts, weights=weights)

    @classmethod
    def concatenate(cls, parts: Sequence["HillasImages"]) -> "HillasImages":
        """Join sets of images."""
        names = cls.__dataclass_fields__
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _pointing_features(axes: np.ndarray, known: TrainingRange) -> np.ndarray:
    """Return the air mass, the azimuth's cosine and sine, and the field across some axes (n, 3)."""
    alt, az = frames.alt_az(axes)
    across = np.linalg.norm(np.cross(axes, known.site.field), axis=1)
    return np.c_[air_mass(alt), np.cos(np.radians(az)), np.sin(np.radians(az)), across]


def usable_images(
    events: Events,
    geometry: np.ndarray | None,
    known: TrainingRange,
    fold: np.ndarray | int = -1,
) -> tuple[np.ndarray, HillasImages]:
    """Return the mask of the events that the baselines can work on, and their images.

    If several pointings are `known`, the features end with the event's. Without a `geometry`
    the events are those with one good image, whose axis then points along its skewness.
    """
    types = known.types
    placed = [events.column(f"hillas_{name}") for name in ("fov_lon", "fov_lat", "psi", "length")]
    good = good_images(events) & np.isfinite(placed).all(axis=0)
    n_good = np.bincount(events.event[good], minlength=len(events))
    usable = n_good == 1 if geometry is None else np.isfinite(geometry[:, :2]).all(1) & (n_good > 0)
    events, one_image = events.select(usable, good), geometry is None
    # Then the pointing and the array's centre stand in, which tells an outer telescope as such.
    geometry = (
        np.pad(events.pointing_deg, [(0, 0), (0, 3)]) if geometry is None else geometry[usable]
    )
    event, counts = events.event, np.bincount(events.event, minlength=len(events))

    own = frames.frame_at(*events.pointing_deg.T)
    planes = frames.event_frames(own, counts) if len(events) else own
    centre, axis = frames.image_axes(events, own, planes[event])
    direction = frames.frame_at(*geometry[:, :2].T)[:, 2]
    core = np.pad(geometry[:, 2:4], [(0, 0), (0, 1)])
    from_core = events.array.position_m[events.telescope] - core[event]
    kind = type_rows(types, events.array)[events.telescope]
    _, alike, n_alike = np.unique(
        event * len(types) + kind, return_inverse=True, return_counts=True
    )
    columns = [
        *(abs(events.column(n)) if n in _SIGN_IS_ARBITRARY else events.column(n) for n in _STOCK),
        events.column("hillas_width") * events.column("hillas_length"),
        np.linalg.norm(np.cross(from_core, direction[event]), axis=1),
        geometry[event, 4],
        (np.bincount(event, events.column("hillas_intensity")) / counts)[event],
        counts[event],
        n_alike[alike],
    ]
    if one_image:
        sign = np.where(events.column("hillas_skewness") < 0, -1, 1)
        axis = axis * sign[:, None]
        aside = centre[:, 0] * axis[:, 1] - centre[:, 1] * axis[:, 0]
        columns += [sign * events.column("timing_slope"), (centre * axis).sum(1), abs(aside)]
    if len(known.pointings_deg) > 1:
        columns.append(_pointing_features(planes[:, 2], known)[event])
    features = np.column_stack(columns).clip(-1e30, 1e30).astype(np.float32)
    hillas = frames.offsets_deg(planes, direction)
    fold = np.broadcast_to(fold, len(usable))[usable]
    return usable, HillasImages(counts, planes, hillas, features, kind, centre, axis, fold)

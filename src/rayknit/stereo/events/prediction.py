"""What a reconstruction says about a batch of events."""

from dataclasses import dataclass, fields

import numpy as np

from rayknit.core.summary import Summarised
from rayknit.stereo.events.batch import Events

#: The share of the events whose truth lies within a stated uncertainty.
COVERAGE = 0.68


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Summarised):
    """One row for each event. NaN stands where an event is not valid or a model has no estimate.

    Attributes
    ----------
    direction_covariance_deg2 : (n_events, 2, 2)
        In true angles towards larger azimuth and larger altitude. The 68% ellipse is
        ``d @ inv(C) @ d == -2 * log(0.32)``.
    ang_distance_uncert_deg, energy_uncert_tev
        The truth lies within this distance of the estimate in 68% of gamma-ray events.
    side_probability, other_source_deg : (n_events,), (n_events, 2)
        Of an event with one image: the probability that the source lies on the chosen side of it,
        and the altitude and azimuth of the best place on the other side.
    gammaness
        The probability of a gamma ray, if gamma rays and protons were equally common.
    core_m, core_uncert_m : (n_events, 2)
        The impact point on the ground, north and west, and its 68% error along each axis.
    h_max_m
        The height above sea level that the images' centroids come from.
    image_used, image_weight : (n_images,)
        Whether an image took part, and its share of the direction's precision.
    image_source_deg : (n_images, 2)
        The altitude and azimuth at which each image puts the source.
    pixel_weight : (n_pixels,)
        The share of each of `Events.pixels` in what the network last took from its image.
    """

    is_valid: np.ndarray
    alt_deg: np.ndarray
    az_deg: np.ndarray
    direction_covariance_deg2: np.ndarray
    ang_distance_uncert_deg: np.ndarray
    side_probability: np.ndarray
    other_source_deg: np.ndarray
    energy_tev: np.ndarray
    energy_uncert_tev: np.ndarray
    gammaness: np.ndarray
    core_m: np.ndarray
    core_uncert_m: np.ndarray
    h_max_m: np.ndarray
    image_used: np.ndarray
    image_weight: np.ndarray
    image_source_deg: np.ndarray
    pixel_weight: np.ndarray

    @classmethod
    def empty(cls, events: Events) -> "Prediction":
        """Return a prediction in which no event is valid, to be filled in."""
        n, n_images = len(events), len(events.event)
        shapes: dict[str, tuple[int, ...]] = {field.name: (n,) for field in fields(cls)}
        shapes.update(direction_covariance_deg2=(n, 2, 2), core_m=(n, 2), core_uncert_m=(n, 2))
        shapes.update(image_weight=(n_images,), image_source_deg=(n_images, 2))
        n_pixels = len(events.pixels.values) if events.pixels else 0
        shapes.update(other_source_deg=(n, 2), pixel_weight=(n_pixels,))
        masks = {"is_valid": np.zeros(n, bool), "image_used": np.zeros(n_images, bool)}
        return cls(**{name: np.full(shape, np.nan) for name, shape in shapes.items()} | masks)

    def summary(self) -> tuple[str, dict[str, str]]:
        return "Stereo prediction", {
            "valid events": f"{self.is_valid.sum()} of {len(self.is_valid)}",
            "images used": f"{self.image_used.sum()} of {len(self.image_used)}",
        }

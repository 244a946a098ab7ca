"""Which images and events are reconstructed."""

import numpy as np

from rayknit.stereo.events.batch import Events

#: An event of an array needs so many good images, unless the analyst chooses otherwise.
MIN_IMAGES = 2
CUT_COLUMNS = (
    "hillas_intensity",
    "hillas_width",
    "morphology_n_pixels",
    "leakage_intensity_width_2",
)


def bright_images(events: Events) -> np.ndarray:
    """Mark the showers' images with more than 50 photoelectrons and 3 pixels, and with a width."""
    return (
        events.is_shower[events.event]
        & (events.column("hillas_intensity") > 50)
        & (events.column("hillas_width") > 0)
        & (events.column("morphology_n_pixels") > 3)
    )


def good_images(events: Events) -> np.ndarray:
    """Mark the bright images with less than half their light on the camera's two outer rings.

    These are the cuts of CTAO's standard analysis.
    """
    return bright_images(events) & (events.column("leakage_intensity_width_2") < 0.5)


def stereo_events(events: Events, images: np.ndarray, least: int = MIN_IMAGES) -> np.ndarray:
    """Mark the events that have at `least` so many of the images in a mask."""
    return np.bincount(events.event[images], minlength=len(events)) >= least


def enough_images(least: int) -> str:
    """Say what an event needs, for a message."""
    return {1: "a good image", 2: "two good images"}.get(least, f"{least} good images")

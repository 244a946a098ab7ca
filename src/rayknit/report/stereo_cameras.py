"""One event's cameras: the light in each pixel, and the weight that the network gave it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import SubFigure

from rayknit.stereo.evaluation.explain import Explanation
from rayknit.stereo.events.pixels import CHARGE, LAT, LON, Camera

MOST_CAMERAS = 6
_DARK = "#e4e7eb"


def draw_cameras(figure: SubFigure, event: Explanation) -> None:
    """Draw the images that count most: the whole camera above, and the image's weights below."""
    pixels, result = event.events.pixels, event.prediction
    assert pixels is not None
    used = np.flatnonzero(result.image_used & (pixels.counts > 0))
    shown = used[np.argsort(-result.image_weight[used])][:MOST_CAMERAS]
    charge = pixels.values[:, CHARGE] * event.threshold_pe[pixels.image]
    # 1 is an even share of an image's weight.
    weight = result.pixel_weight * pixels.counts[pixels.image]
    drawn = np.isin(pixels.image, shown)
    norms = (
        LogNorm(1, charge[drawn].max(initial=10), clip=True),
        Normalize(0, weight[drawn].max(initial=1)),
    )
    axes = figure.subplots(2, max(len(shown), 1), squeeze=False)
    for panel in axes.flat:
        panel.set_axis_off()
    for (whole, near), image in zip(axes.T, shown, strict=False):
        own, camera = pixels.image == image, event.cameras[image]
        place = pixels.values[own][:, [LON, LAT]]
        light = _draw(whole, camera, place, charge[own].clip(1), norms[0], "viridis")
        shares = _draw(near, camera, place, weight[own], norms[1], "magma_r")
        _frame(whole, camera.place_deg, 0.1)
        _frame(near, place, 0.15)
        whole.set_title(f"Telescope {event.tel_ids[image]}", fontsize=10)
    if len(shown):
        figure.colorbar(light, ax=axes[0], label="Photoelectrons", pad=0.02)
        figure.colorbar(shares, ax=axes[1], label="Weight (mean 1)", pad=0.02)
    some = f", in the {len(shown)} of {len(used)} images that count most" * (len(shown) < len(used))
    figure.suptitle(f"The pixels that were read{some}")


def _draw(
    axes: Axes, camera: Camera, place: np.ndarray, values: np.ndarray, norm: Normalize, colours: str
) -> EllipseCollection:
    steps = camera.place_deg[camera.neighbours.max(1)] - camera.place_deg
    size = np.median(np.hypot(*steps.T))
    discs = {"widths": size, "heights": size, "angles": 0, "units": "xy"}
    dark, lit = (
        EllipseCollection(**discs, offsets=at, offset_transform=axes.transData, **style)
        for at, style in (
            (camera.place_deg, {"facecolors": _DARK}),
            (place, {"array": values, "norm": norm, "cmap": colours}),
        )
    )
    axes.add_collection(dark)
    axes.add_collection(lit)
    return lit


def _frame(axes: Axes, points: np.ndarray, margin: float) -> None:
    (x, y), half = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0).max() / 2 + margin
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half), aspect="equal")

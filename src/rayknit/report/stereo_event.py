"""One event: its images on the sky, the array on the ground, and the result."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from rayknit.report.stereo_cameras import draw_cameras
from rayknit.stereo.evaluation.explain import Explanation
from rayknit.stereo.events.prediction import COVERAGE

_RESULT: dict[str, Any] = {"marker": "+", "color": "black", "ms": 11, "mew": 1.6, "ls": ""}
_TRUTH: dict[str, Any] = {"marker": "*", "color": "#f2b600", "ms": 13, "mec": "k", "ls": ""}
_UNUSED = "#9aa3ae"
_OTHER_SIDE: dict[str, Any] = _RESULT | {"marker": "x", "color": "#5b6470", "ms": 8}
# The ten strong colours of tab20 but its grey, then the pale ones.
_COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7]


def event_figure(event: Explanation) -> Figure:
    """Draw the sky, the ground, the result with its 68% ellipse, and the telescopes' weights.

    For a model that reads pixels, the cameras follow below.
    """
    heights = [5.2, 4.2] if event.cameras else [5.2]
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    if event.cameras:
        draw_cameras(parts[1], event)
    axes = parts[0].subplot_mosaic(
        [["sky", "ground", "result"], ["sky", "ground", "weights"]],
        width_ratios=[1, 1, 0.6],
        height_ratios=[1, 0.6],
    )
    palette = cycle(_COLOURS)
    colours = [next(palette) if used else _UNUSED for used in event.prediction.image_used]
    _sky(axes["sky"], event, colours)
    _ground(axes["ground"], event, colours)
    _result(axes["result"], event, colours)
    _weights(axes["weights"], event, colours)
    title, lines = event.summary()
    facts = [lines["energy"], f"gammaness {lines['gammaness']}"]
    facts += [f"truth: {lines['truth']}"] if "truth" in lines else []
    facts += ["outside the model's training"] if event.mismatches else []
    figure.suptitle(f"{title}:  {',  '.join(facts)}")
    return figure


def _axis_lines(
    axes: Axes, points: np.ndarray, steps: np.ndarray, event: Explanation, colours: list
) -> None:
    """Draw the lines of the images used, the thicker the more they count."""
    widths = 0.6 + 3 * np.nan_to_num(event.prediction.image_weight)
    for i in np.flatnonzero(event.prediction.image_used):
        axes.axline(points[i], points[i] + steps[i], color=colours[i], lw=widths[i], alpha=0.55)


def _marks(
    axes: Axes, result: np.ndarray, truth: np.ndarray | None, margin: float, *others: np.ndarray
) -> None:
    """Mark the result and the truth, in a square view that holds the `others` too."""
    if truth is not None:
        axes.plot(*truth, label="truth", **_TRUTH)
    axes.plot(*result, label="result", **_RESULT)
    points = np.vstack([result, result if truth is None else truth, *others])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    (x, y), half = (low + high) / 2, (high - low).max() / 2 + margin
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half), aspect="equal")


def _on_sky(
    axes: Axes, event: Explanation, colours: list, margin: float, *others: np.ndarray
) -> None:
    _axis_lines(axes, event.centre, event.axis, event, colours)
    if np.isfinite(event.image_source).any():
        x, y = event.image_source.T
        axes.scatter(x, y, 16, color=colours, zorder=2, label="image's estimate")
    _marks(axes, event.source, event.true_source, margin, *others)


def _sky(axes: Axes, event: Explanation, colours: list) -> None:
    length, width = (2 * event.events.column(f"hillas_{x}") for x in ("length", "width"))
    angles = np.degrees(np.arctan2(event.axis[:, 1], event.axis[:, 0]))
    for i, (centre, colour) in enumerate(zip(event.centre, colours, strict=True)):
        shape = Ellipse(centre, length[i], width[i], angle=angles[i], color=colour, alpha=0.55)
        axes.add_patch(shape)
        axes.annotate(str(event.tel_ids[i]), centre, ha="center", va="center", fontsize=8)
    if np.isfinite(side := event.prediction.side_probability[0]):
        label = f"other side ({1 - side:.0%})"
        axes.plot(*event.other_source, label=label, **_OTHER_SIDE)
    _on_sky(axes, event, colours, 0.3 + length.max() / 2, event.centre, event.other_source)
    axes.set(title="Images on the sky", xlabel="Azimuth offset (°)", ylabel="Altitude offset (°)")
    axes.legend(fontsize=9)


def _east_north(north_west: np.ndarray) -> np.ndarray:
    return north_west[..., 1::-1] * [-1, 1]


def _ground(axes: Axes, event: Explanation, colours: list) -> None:
    array, truth = event.events.array, event.events.truth
    places = _east_north(array.position_m)
    sizes = 40 + 200 * array.mirror_area_m2 / array.mirror_area_m2.max()
    lines = _east_north(event.ground_point), _east_north(event.ground_axis)
    _axis_lines(axes, *lines, event, colours)
    axes.scatter(places[:, 0], places[:, 1], sizes, color="white", edgecolors=_UNUSED, zorder=2)
    seen = event.events.telescope
    axes.scatter(places[seen, 0], places[seen, 1], sizes[seen], color=colours, zorder=2)
    for tel_id, place, size in zip(event.tel_ids, places[seen], sizes[seen], strict=True):
        offset = np.sqrt(size) / 2.4
        axes.annotate(str(tel_id), place, (offset, offset), textcoords="offset points", fontsize=8)
    core = _east_north(event.prediction.core_m[0])
    _marks(axes, core, _east_north(truth.core_m[0]) if truth else None, 50, places)
    axes.set(title="Array and impact point", xlabel="East (m)", ylabel="North (m)")


def _result(axes: Axes, event: Explanation, colours: list) -> None:
    covariance = event.prediction.direction_covariance_deg2[0]
    if known := np.isfinite(covariance).all():
        variances, vectors = np.linalg.eigh(covariance)
        minor, major = 2 * np.sqrt(-2 * np.log(1 - COVERAGE) * variances)
        angle = np.degrees(np.arctan2(vectors[1, 1], vectors[0, 1]))
        shape = Ellipse(
            tuple(event.source), major, minor, angle=angle, fill=False, lw=1.5, zorder=3
        )
        axes.add_patch(shape)
    _on_sky(axes, event, colours, major if known else 0.1)
    axes.set_title("68% ellipse (°)" if known else "Result (°)")
    axes.locator_params(nbins=4)


def _weights(axes: Axes, event: Explanation, colours: list) -> None:
    weights = event.prediction.image_weight
    order = [i for i in np.argsort(-weights) if np.isfinite(weights[i])]
    if not order:
        axes.set_axis_off()
        return
    labels = [str(tel_id) for tel_id in event.tel_ids[order]]
    axes.bar(labels, 100 * weights[order], color=[colours[i] for i in order])
    axes.set(xlabel="Telescope", ylabel="Weight (%)")
    axes.tick_params("x", labelsize=min(10, 110 / len(order)))
    axes.spines[["top", "right"]].set_visible(False)

"""A map of the whole sky, and what can be drawn on it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FixedLocator, NullLocator, ScalarFormatter
from scipy.ndimage import gaussian_filter

from rayknit.core import sphere
from rayknit.report.sky_view import HALF_HEIGHT, HALF_WIDTH, View, project
from rayknit.sky.classical.excess import LEAST_EXPOSURE
from rayknit.sky.inputs.named import NAMED_OBJECTS
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import vectors_at

PATTERN_COLOUR = "#d62728"
REGION_STYLES = {0.68: "-", 0.95: "--"}
STAR: dict[str, Any] = {"marker": "*", "ms": 15, "color": "#ffd21f", "mec": "black", "ls": "none"}
_RING: dict[str, Any] = {"facecolors": "none", "edgecolors": PATTERN_COLOUR, "linewidths": 0.9}
_BAR: dict[str, Any] = {"location": "bottom", "shrink": 0.55, "aspect": 35, "pad": 0.02}
_HALO = [withStroke(linewidth=2, foreground="white")]
_UNSEEN_COLOUR, _INK = "#dcdfe4", "#333333"
_ENERGY_TICKS = (1, 2, 5, 10, 20, 30, 40, 50, 60, 80, 100, 150, 200, 300, 500, 1000)
_EXTENT = (-HALF_WIDTH, HALF_WIDTH, -HALF_HEIGHT, HALF_HEIGHT)
_SUPERGALACTIC_POLE_DEG = (47.37, 6.32)  # Galactic; de Vaucouleurs, as astropy defines the frame.
_MOST_DOTS = 20_000

SkyFunction = Callable[[np.ndarray], np.ndarray]
"""Takes ICRS unit vectors ``(n, 3)``, and gives a value for each."""


class SkyMap:
    """An equal-area map, grey where the observatory is blind. Draw on it, then call `finish`.

    All directions are ICRS unit vectors ``(n, 3)``. Without `axes` it makes its own figure.
    """

    def __init__(
        self,
        view: View,
        exposure: Exposure | None = None,
        title: str = "",
        axes: Axes | None = None,
    ) -> None:
        self.view = view
        self.axes = axes or Figure(figsize=(10, 6.9), layout="constrained").add_subplot()
        self.axes.set(xlim=(-2.85, 2.85), ylim=(-1.43, 1.43), aspect="equal", autoscale_on=False)
        self.axes.set_axis_off()
        self.axes.set_title(title, parse_math=False)
        self._graticule()
        if exposure is not None:
            density = exposure.density(torch.tensor(view.raster[1])).numpy()
            if (blind := density < LEAST_EXPOSURE * exposure.max_density).any():
                self._show(np.where(blind, 0, np.nan), cmap=ListedColormap([_UNSEEN_COLOUR]))
                self.axes.fill([], [], color=_UNSEEN_COLOUR, label="outside the field of view")

    def _graticule(self) -> None:
        axes, steps, lats = self.axes, np.linspace(-180, 180, 181), np.arange(-60, 61, 30)
        grid: dict[str, Any] = {"color": "#9aa1ad", "lw": 0.4, "zorder": 1}
        for side in (-180, 180):
            axes.plot(*project(side, steps / 2), color=_INK, lw=1)
        for lat, (x, y) in zip(lats, project(-180, lats).T, strict=True):
            axes.plot([x, -x], [y, y], **grid)
            axes.text(x - 0.1, y * 1.03, f"{lat}°", ha="right", va="center", color=_INK, size=9)
        for lon in range(0, 360, 60):
            right = 180 - (lon - self.view.centre_deg + 180) % 360
            if abs(right) < 170:
                axes.plot(*project(right, steps / 2), **grid)
                x = project(right, 0)[0, 0]
                axes.text(x, -0.1, f"{lon}°", ha="center", color=_INK, size=9, path_effects=_HALO)
        words = f"{self.view.frame.capitalize()}\ncoordinates"
        axes.text(1, 0, words, transform=axes.transAxes, ha="right", color=_INK, size=9)

    def _image(self, values: Any) -> np.ndarray:
        image = np.full(self.view.raster[0].shape, np.nan)
        image[self.view.raster[0]] = values
        return image

    def _show(self, values: np.ndarray, **style: Any) -> Any:
        style |= {"origin": "lower", "extent": _EXTENT, "interpolation": "nearest"}
        return self.axes.imshow(self._image(values), **style)

    def shade(self, function: SkyFunction, label: str, **style: Any) -> None:
        """Colour the sky by a function, with a colour bar. The style is that of ``imshow``."""
        extend = style.pop("extend", "neither")
        image = self._show(function(self.view.raster[1]), **style)
        self.axes.figure.colorbar(image, label=label, extend=extend, **_BAR)

    def contour(
        self, function: SkyFunction, level: float, label: str | None = None, **style: Any
    ) -> None:
        """Outline where a function has a value, with a line's ``color``, ``ls`` and ``lw``."""
        values = function(self.view.raster[1])
        if (values < level).any() and (values > level).any():
            line: dict[str, Any] = {"color": "black", "ls": "-", "lw": 1} | style
            looks = {"colors": line["color"], "linestyles": line["ls"], "linewidths": line["lw"]}
            self.axes.contour(self._image(values), [level], origin="lower", extent=_EXTENT, **looks)
            self.axes.plot([], [], label=label, **line)

    def region(self, credible_level: SkyFunction, labelled: bool = True, **style: Any) -> None:
        """Outline the 68% and 95% regions of a function that gives credible levels."""
        levels = credible_level(self.view.raster[1])
        # The edges of a map's cells are smoothed away, over a small share of the region's size.
        on_sky, width = self.view.raster[0], 0.03 * np.sqrt((levels < 0.68).sum())
        blurred = (gaussian_filter(np.nan_to_num(self._image(x)), width) for x in (levels, 1))
        levels = np.divide(*(image[on_sky] for image in blurred))
        for confidence, dashes in REGION_STYLES.items():
            label = f"{confidence:.0%} region" if labelled else None
            self.contour(lambda _: levels, confidence, label, ls=dashes, **style)

    def line(self, directions: np.ndarray, **style: Any) -> None:
        """Draw a line, or markers. A line is broken where it crosses the edge of the map."""
        lon = (self.view.angles_deg(directions)[0] - self.view.centre_deg + 180) % 360
        crossings = np.flatnonzero(np.abs(np.diff(lon)) > 180) + 1
        self.axes.plot(*np.insert(self.view.points(directions), crossings, np.nan, axis=1), **style)

    def circle(self, centre: np.ndarray, radius_deg: float, **style: Any) -> None:
        """Draw a circle around one vector."""
        middle = torch.tensor(centre).float()
        tangents = sphere.move(*sphere.tangent_basis(middle), torch.linspace(0, 2 * np.pi, 361))
        self.line(
            sphere.move(middle, tangents, torch.tensor(radius_deg).deg2rad()).numpy(), **style
        )

    def star(self, directions: np.ndarray, label: str | None = "source", **style: Any) -> None:
        """Mark sources. Several are numbered, from 1."""
        self.line(directions, label=label, zorder=4, **STAR | style)
        for number, point in enumerate(self.view.points(directions).T, 1):
            if len(directions) > 1:
                place: dict[str, Any] = {"textcoords": "offset points", "weight": "bold"}
                self.axes.annotate(str(number), point, (-13, 6), path_effects=_HALO, **place)

    def objects(self, names: Sequence[str], directions: np.ndarray) -> None:
        """Mark objects, and name them. Of a close group only the first is named."""
        points = self.view.points(directions)
        self.axes.plot(*points, "+", color="black", ms=6, path_effects=_HALO)
        for index, (name, (x, y)) in enumerate(zip(names, points.T, strict=True)):
            dx, dy = points[0] - x, points[1] - y
            if (np.hypot(dx, dy)[:index] < 0.06).any():
                continue
            # A name goes to the left if a neighbour is in its way.
            left = ((dx > 0.06) & (dx < 0.4) & (np.abs(dy) < 0.07)).any()
            place: dict[str, Any] = {"ha": "right" if left else "left", "va": "center", "size": 8}
            place |= {"xytext": (-5 if left else 5, 0), "textcoords": "offset points"}
            self.axes.annotate(name, (x, y), parse_math=False, path_effects=_HALO, **place)

    def landmarks(self) -> None:
        """Draw the supergalactic plane, the Galactic one, and the objects that have names."""
        planes = {"supergalactic plane": (_SUPERGALACTIC_POLE_DEG, "-.")}
        if self.view.frame != "galactic":
            planes["Galactic plane"] = ((0.0, 90.0), ":")
        for label, (pole_deg, dashes) in planes.items():
            pole = sphere.galactic_to_icrs(sphere.unit_vectors(*torch.tensor(pole_deg).deg2rad()))
            self.circle(pole.numpy(), 90, color=_INK, ls=dashes, lw=0.8, label=label)
        self.objects([*NAMED_OBJECTS], vectors_at(*zip(*NAMED_OBJECTS.values(), strict=True)))

    def events(
        self,
        directions: np.ndarray,
        values: np.ndarray,
        members: np.ndarray | None = None,
        label: str | None = None,
    ) -> None:
        """Draw events as `draw_events` does; of a long list, those with the highest values."""
        members = np.zeros(len(values), bool) if members is None else members
        shown = np.argsort(values, kind="stable")[-_MOST_DOTS:]
        if len(shown) < len(values):
            words = f"The highest\n{len(shown):,} events"
            self.axes.text(0, 0, words, transform=self.axes.transAxes, color=_INK, size=9)
        size = float(np.clip(700 / np.sqrt(len(shown)), 3, 55))
        points = self.view.points(directions[shown])
        draw_events(self.axes, points, values[shown], members[shown], size, label)

    def finish(self) -> Figure:
        """Add one legend for all maps of the figure, and return the figure."""
        figure = self.axes.get_figure(root=True)
        assert figure is not None
        entries = {
            label: handle
            for axes in figure.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if entries:
            place: dict[str, Any] = {"loc": "outside lower center", "ncols": 5, "frameon": False}
            figure.legend(entries.values(), entries, fontsize=9, **place)
        return figure


def draw_events(
    axes: Axes,
    points: np.ndarray,
    values: np.ndarray,
    members: np.ndarray,
    size: float,
    label: str | None = None,
) -> None:
    """Draw events at `points` ``(2, n)`` with a colour bar, and ring the members.

    The `values` are energies in EeV, unless they have another `label`.
    """
    (x, y), order = points, np.argsort(values, kind="stable")
    low, high = values.min(), max(np.quantile(values, 0.995), 1.2 * values.min())
    scale = Normalize(low, values.max()) if label else LogNorm(low, high)
    dots = axes.scatter(x[order], y[order], size, values[order], norm=scale, cmap="viridis", lw=0)
    if members.any():
        axes.scatter(x[members], y[members], s=size + 22, label="member of the pattern", **_RING)
    extend = "max" if values.max() > scale.vmax else "neither"
    bar = axes.figure.colorbar(dots, extend=extend, **_BAR)
    bar.set_label(label or "Energy (EeV)")
    if not label:
        bar.ax.xaxis.set(major_locator=FixedLocator(_ENERGY_TICKS), minor_locator=NullLocator())
        bar.ax.xaxis.set_major_formatter(ScalarFormatter())


def sky_map(
    directions: np.ndarray,
    values: np.ndarray,
    exposure: Exposure,
    *,
    members: np.ndarray | None = None,
    source: np.ndarray | None = None,
    label: str | None = None,
    title: str = "",
) -> Figure:
    """Map events, coloured by energy.

    Parameters
    ----------
    directions, values
        ICRS unit vectors ``(n_events, 3)``, and energies in EeV or whatever `label` names.
    members
        A mask of the events to ring.
    source
        A direction to mark.
    """
    chart = SkyMap(View(), exposure, title)
    chart.events(directions, values, members, label)
    if source is not None:
        chart.star(source[None])
    return chart.finish()

"""Sources on the sky map, and each one's own figure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayknit.report.sky_map import PATTERN_COLOUR, REGION_STYLES, STAR, SkyMap, draw_events
from rayknit.sky.skies import vectors_at
from rayknit.sky.source_fit import CatalogueObject, Source
from rayknit.sky.source_fit.posterior import compass

_BAR_COLOUR = "#1f5fa8"
_MAX_LABELS, _MAX_BARS = 8, 4
_KIND_LABELS = {"track": "straight track", "field": "through the field", "blob": "plain blob"}


def mark_sources(chart: SkyMap, sources: Sequence[Source], lowest_eev: float) -> None:
    """Draw the sources' regions, tracks and directions on a map."""
    for source in sources:
        _draw(chart.line, source, lowest_eev)
    if sources:
        chart.star(np.array([source.direction for source in sources]), ms=9, mew=0.6)


def source_figure(
    directions: np.ndarray,
    energy_eev: np.ndarray,
    members: np.ndarray,
    source: Source,
    objects: Sequence[CatalogueObject] = (),
) -> Figure:
    """Plot the sky around a source, what its events favour, and its track if it has one."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    halves = figure.add_gridspec(1, 2, width_ratios=[1.45, 1])
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    sky = left.add_subplot()
    _close_up(sky, directions, energy_eev, members, source, objects)
    handles, labels = sky.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    left.legend(entries.values(), entries, loc="outside upper center", ncols=3, frameon=False)

    panels = right.subplots(
        3 + source.is_deflected, height_ratios=[3, 4, 4, 7][: 3 + source.is_deflected]
    )
    _bars(panels[0], "Kind of pattern", {_KIND_LABELS[k]: p for k, p in source.kinds.items()})
    _bars(panels[1], "Nuclei, if through the field", source.compositions)
    _bars(panels[2], "Model, if through the field", source.fields)
    if source.is_deflected:
        straight, along = source.straight, panels[3]
        angle = np.radians(straight.position_angle_deg(0)[0])
        distance = [np.sin(angle), np.cos(angle)] @ _offsets(
            straight.direction, directions[members]
        )
        slope = np.degrees(straight.strength(0)[0]) / 100
        along.axline((0, 0), slope=slope, color=PATTERN_COLOUR, linewidth=1)
        along.plot(100 / energy_eev[members], distance, "o", ms=4, mfc="none", color=PATTERN_COLOUR)
        along.set(xlabel="100 EeV / E", ylabel="Along the track (°)")
        along.set_xlim(left=0)
    return figure


def _draw(draw: Callable, source: Source, lowest_eev: float) -> None:
    """Draw the regions and the track, each by ``draw(directions, **style)``."""
    for confidence, style in REGION_STYLES.items():
        for outline in source.outlines(confidence):
            draw(outline, color="black", ls=style, lw=1, label=f"{confidence:.0%} region")
    if source.is_deflected:
        track = source.track(1 / np.linspace(1e-9, 1 / lowest_eev, 100))
        draw(track, color=PATTERN_COLOUR, lw=1, label="straight track")


def _offsets(centre: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Project so that distances from the centre are kept; degrees east and north, ``(2, n)``."""
    x, y, z = np.array([*compass(centre), centre]) @ vectors.T
    return np.degrees([x, y]) / np.sinc(np.arccos(z.clip(-1, 1)) / np.pi).clip(1e-9)


def _close_up(
    axes: Axes,
    directions: np.ndarray,
    energy_eev: np.ndarray,
    members: np.ndarray,
    source: Source,
    objects: Sequence[CatalogueObject],
) -> None:
    def draw(vectors: np.ndarray, **style: Any) -> None:
        axes.plot(*_offsets(source.direction, vectors), **style)

    points = _offsets(source.direction, directions)
    _draw(draw, source, energy_eev.min())
    draw(source.direction[None], label="source", zorder=4, **STAR)
    axes.update_datalim(points.T[members])
    middle, half = axes.dataLim.get_points().mean(axis=0), 0.55 * max(axes.dataLim.size) + 2
    n_shown = (np.abs(points.T - middle) < half).all(axis=1).sum()
    draw_events(axes, points, energy_eev, members, np.clip(300 / np.sqrt(n_shown + 1), 2, 28))
    for item in objects[:_MAX_LABELS]:
        x, y = _offsets(source.direction, vectors_at([item.ra_deg], [item.dec_deg]))[:, 0]
        axes.plot(x, y, "k+", zorder=5)
        axes.annotate(item.name, (x, y), (5, 5), textcoords="offset points", parse_math=False)
    axes.set(xlim=(middle[0] + half, middle[0] - half), ylim=(middle[1] - half, middle[1] + half))
    axes.set(xlabel="East of the source (°)", ylabel="North of the source (°)", aspect="equal")


def _bars(axes: Axes, title: str, probabilities: Mapping[str, float]) -> None:
    names, values = [*probabilities][:_MAX_BARS], [*probabilities.values()][:_MAX_BARS]
    bars = axes.barh(names, values, 0.65, color=_BAR_COLOUR)
    axes.bar_label(bars, fmt="%.2f", padding=3, size=9)
    axes.set(xlim=(0, 1.2), xticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.set_title(title, size=10, loc="left")
    axes.tick_params(labelsize=9, length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)

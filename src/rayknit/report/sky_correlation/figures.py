"""The figures of a correlation."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import chi2

from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_map import PATTERN_COLOUR, SkyMap
from rayknit.sky.correlation.assumptions import NO_FIELD
from rayknit.sky.inference.correlate import CorrelationResult

_LINE_COLOUR = "#1f5fa8"
_LEVELS = {0.68: "-", 0.95: "--"}
_N_NAMED, _N_THRESHOLDS = 8, 40
_FEWEST_SHOWN = 0.03  # With no scan, the curve ends at the threshold that keeps this share.


def likelihood(result: CorrelationResult) -> Figure:
    """Plot the TS against the threshold, and the contours of the fit."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_thresholds(left, result)
    _draw_contours(right, result)
    return figure


def _draw_thresholds(axes: Axes, result: CorrelationResult) -> None:
    thresholds, statistics = np.array(result.best.thresholds_eev), np.array(result.best.statistics)
    is_scan = result.search.scan is not None
    if not is_scan:
        low, high = np.quantile(result.search.events.energy_eev, [0, 1 - _FEWEST_SHOWN])
        thresholds = np.unique(np.linspace(low, high, _N_THRESHOLDS))
        statistics = result.fit.statistics_at(tuple(thresholds.tolist()))
    label = "scanned" if is_scan else "higher thresholds, not tested"
    axes.plot(thresholds, statistics, ".-" if is_scan else ":", color=_LINE_COLOUR, label=label)
    point = thresholds[statistics.argmax() if is_scan else 0], result.statistic
    words = f"TS {result.statistic:.1f} at {result.min_energy_eev:g} EeV"
    axes.plot(*point, "o", color=PATTERN_COLOUR, label=words, clip_on=False)
    axes.set(xlabel="Threshold (EeV)", ylabel="TS", ylim=(0, 1.25 * max(statistics.max(), 1)))
    axes.legend(loc="upper right", fontsize=9)


def _draw_contours(axes: Axes, result: CorrelationResult) -> None:
    (fractions, blurs, statistic), best = result.fit.contours, result.best
    top = max(statistic.max(), 0)
    drop = top - statistic
    shown = drop < chi2.ppf(0.98, 2)
    highest = min(1.15 * fractions[shown.any(axis=1)].max(initial=fractions[1]), 1)
    widest = min(1.5 * blurs[shown.any(axis=0)].max(initial=10), blurs[-1])
    mesh = axes.pcolormesh(
        blurs,
        fractions,
        statistic.clip(0),
        shading="gouraud",
        cmap="Blues",
        vmin=0,
        vmax=max(top, 1),
    )
    axes.figure.colorbar(mesh, label="TS")
    for confidence, dashes in _LEVELS.items():
        if drop.min() < (level := chi2.ppf(confidence, 2)) < drop.max():
            axes.contour(
                blurs, fractions, drop, [level], colors="black", linestyles=dashes, linewidths=1
            )
            axes.plot([], [], color="black", ls=dashes, lw=1, label=f"{confidence:.0%}")
    is_angle = best.angle_deg is not None
    point = best.angle_deg or best.smearing_deg or 0
    axes.plot(
        [point], [best.signal_fraction], "o", color=PATTERN_COLOUR, label="best fit", clip_on=False
    )
    axes.set(xlabel="Fisher angle (°)" if is_angle else "Further blur at 10 EV (°)")
    axes.set(ylabel="Signal fraction", xlim=(blurs[0], widest), ylim=(0, highest))
    axes.set_title("No coherent deflection" if best.field == NO_FIELD else best.field, size=10)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", fontsize=9)


def model_beside_data(result: CorrelationResult, lists: ListMaps) -> Figure:
    """Map the fitted model and the events, in the same circles and on one scale."""
    figure, excess = Figure(figsize=(12, 4.6), layout="constrained"), lists.excess
    cells = excess.cells(lists.view.raster[1])
    data = excess.relative_flux[cells]
    model = result.fit.model.in_circles(excess.exposure, excess.radius_deg, lists.view.raster[1])
    model[np.isnan(data)] = np.nan
    # Circles at the edge of the view hold few events, and must not set the scale.
    seen_well = excess.expected[cells] >= np.nanmax(excess.expected) / 5
    scale = CenteredNorm(1, np.abs(np.r_[data[seen_well], model[seen_well]] - 1).max())
    panels = {"The fitted model": model, f"{result.n_events:,} events": data}
    for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        chart = SkyMap(lists.view, excess.exposure, title, axes)
        chart.landmarks()
        label = f"Flux over the mean, in circles of {excess.radius_deg:g}°"
        chart.shade(partial(_given, values), label, cmap="RdBu_r", norm=scale, extend="both")
    return chart.finish()


def _given(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    return values


def catalogue_map(result: CorrelationResult, lists: ListMaps) -> Figure:
    """Map the flux of the catalogue alone, as it arrives, and the objects that send most."""
    chart = SkyMap(lists.view, None, "The catalogue's flux, as it arrives")
    style = {"cmap": "YlOrRd", "norm": PowerNorm(0.5, vmin=0)}
    chart.shade(result.fit.model.catalogue_flux, "Flux over its mean in the field of view", **style)
    objects, shares = result.test.objects, result.fit.model.objects
    seen = shares.expected_events / max(shares.expected_events.sum(), 1e-9)
    first = np.argsort(-np.maximum(seen, shares.flux_share))[:_N_NAMED]
    names = [result.test.catalogue.names[index] for index in objects.indices[first]]
    chart.objects(names, objects.directions[first])
    return chart.finish()

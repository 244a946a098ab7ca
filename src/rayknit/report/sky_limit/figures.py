"""The figures of a density limit."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayknit.sky.inference.density.construction import Bound
from rayknit.sky.inference.density.results import FieldLimit, LimitResult, percent

QUANTILES = (0.05, 0.16, 0.5, 0.84, 0.95)

_DENSITY = "Source density (Mpc$^{-3}$)"
_SOURCES, _ISOTROPY, _DATA, _UPPER = "C0", "0.45", "C3", "C1"
_MARKERS = {None: "o", "below": "<", "above": ">"}


def scan_figure(result: LimitResult, scan: FieldLimit) -> Figure:
    """Draw the statistic against density with the data's value, above the exclusion level."""
    figure = Figure(figsize=(8.5, 6.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    _draw_scores(upper, result, scan)
    _draw_levels(lower, result, scan)
    for axes in upper, lower:
        if scan.observed.rank:
            edge = min(scan.observed.rank, scan.densities[-1])
            axes.axvspan(scan.densities[0], edge, color=_DATA, alpha=0.07, lw=0, label="too low")
        if scan.upper.outside != "above":
            edge = max(scan.upper.rank, scan.densities[0])
            axes.axvspan(edge, scan.densities[-1], color=_UPPER, alpha=0.1, lw=0, label="too high")
        axes.grid(alpha=0.25)
    upper.legend(frameon=False, fontsize="small", loc="upper right")
    lower.legend(frameon=False, fontsize="small", loc="best")
    lower.set(xscale="log", xlabel=_DENSITY, xlim=scan.densities[[0, -1]])
    return figure


def _draw_scores(axes: Axes, result: LimitResult, scan: FieldLimit) -> None:
    points = np.array([np.quantile(scores, QUANTILES) for scores in scan.scores]).T
    null = np.quantile(result.null_scores, QUANTILES)
    axes.plot(scan.densities, points[2], color=_SOURCES, label=f"sources ({scan.field}): median")
    for low, high, alpha, label in (1, 3, 0.3, "68%"), (0, 4, 0.13, "90%"):
        band = scan.densities, points[low], points[high]
        axes.fill_between(*band, color=_SOURCES, alpha=alpha, lw=0, label=f"{label} of skies")
    axes.axhline(null[2], color=_ISOTROPY, ls="--", lw=1, label="isotropy: median")
    ends = scan.densities[[0, -1]]
    axes.hlines(null[[0, 4]], *ends, color=_ISOTROPY, ls=":", lw=1, label="isotropy: 90%")
    axes.axhline(result.statistic, color=_DATA, label="data")
    # Bright sources score far above isotropy; the axis shows the range that decides the limit.
    bottom = min(null[0], points[0].min(), result.statistic)
    span = max(null[4], result.statistic, points[2].min()) - bottom
    top = max(min(bottom + 5 * span, points[4].max()), bottom + 1.3 * span)
    name = result.test.replace("$", r"\$")
    axes.set(ylim=(bottom - 0.15 * span, top), ylabel=f"Statistic ({name})")


def _draw_levels(axes: Axes, result: LimitResult, scan: FieldLimit) -> None:
    name = "CL$_s$" if result.settings.construction == "cls" else "CL$_{s+b}$"
    # A level of 0 has no place on the axis, and would cut a corner off the band.
    high, median, low, data = np.vstack([scan.expected_levels, scan.levels]).clip(min=1e-4)
    axes.fill_between(scan.densities, low, high, color=_ISOTROPY, alpha=0.2, lw=0)
    axes.plot(scan.densities, median, color=_ISOTROPY, ls="--", label="isotropy: median and 68%")
    axes.plot(scan.densities, data, color=_DATA, marker="o", ms=3, label=f"data: {name}")
    if result.p_value < 1 - result.confidence:
        upper = scan.upper_levels.clip(min=1e-4)
        axes.plot(scan.densities, upper, color=_UPPER, marker="o", ms=3, label="data: upper test")
    axes.axhline(1 - result.confidence, color="k", lw=0.8)
    axes.set(yscale="log", ylim=(5e-3, 1.6), ylabel="Level")


def fields_figure(scans: Sequence[FieldLimit], confidence: float) -> Figure:
    """Draw the limit under each field, with the band expected under isotropy."""
    figure = Figure(figsize=(8.5, 1.3 + 0.33 * len(scans)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=f"{_DENSITY}: {percent(confidence)} lower limit")
    for row, scan in enumerate(scans):
        ranks = [bound.rank for bound in scan.expected]
        low, median, high = np.clip(ranks, *scan.densities[[0, -1]])
        handles: tuple[Any, ...] = (
            axes.barh(row, high - low, 0.55, low, color=_ISOTROPY, alpha=0.25),
            axes.vlines(median, row - 0.275, row + 0.275, color=_ISOTROPY),
            _draw_bound(axes, scan, scan.observed, row, _DATA),
        )
    axes.set_yticks(range(len(scans)), [scan.field for scan in scans])
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.grid(alpha=0.25, axis="x", which="both")
    labels = "isotropy: 68%", "isotropy: median", "data"
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    return figure


def region_figure(result: LimitResult) -> Figure:
    """Draw the densities that are allowed at each smearing, under any of the fields."""
    figure = Figure(figsize=(8.5, 4.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=_DENSITY)
    ends, label = (
        result.weakest.densities[[0, -1]],
        f"allowed at {percent(result.interval_confidence)}",
    )
    for _, grouped in groupby(result.region, lambda scan: scan.field):
        scans = list(grouped)
        smearings = [scan.smearing_deg for scan in scans]
        low = np.clip([scan.observed.rank for scan in scans], *ends)
        high = np.clip([scan.upper.rank for scan in scans], low, ends[1])
        axes.fill_betweenx(smearings, low, high, color="#c6dbef", lw=0, label=label)
        axes.plot(low, smearings, color=_DATA, lw=1)
        if any(scan.upper.density for scan in scans):
            axes.plot(high, smearings, color=_UPPER, lw=1)
        for scan in scans:
            if scan.upper.outside != "below":
                _draw_bound(axes, scan, scan.observed, scan.smearing_deg, _DATA)
            if scan.observed.outside != "above":
                _draw_bound(axes, scan, scan.upper, scan.smearing_deg, _UPPER)
        label = "_"
    for side, colour in ("lower", _DATA), ("upper", _UPPER):
        axes.plot([], "o", color=colour, label=f"{percent(result.confidence)} {side} limit")
    if result.density_limit_any_smearing:
        style: dict[str, Any] = {"color": "k", "ls": "--", "lw": 1, "label": "for any smearing"}
        axes.axvline(result.density_limit_any_smearing, **style)
    axes.set(xlim=ends, ylabel="Extragalactic smearing at 10 EV (°)")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _draw_bound(axes: Axes, scan: FieldLimit, bound: Bound, height: float, colour: str) -> Any:
    """Draw a limit with its error, or a triangle at the end of the scan that it lies beyond."""
    place = float(np.clip(bound.rank, *scan.densities[[0, -1]]))
    factor = np.exp((bound.error or 0) / place)  # Errors are those of ln density.
    bar = [[place - place / factor], [place * factor - place]]
    marker = _MARKERS[bound.outside]
    return axes.errorbar(
        place, height, xerr=bar, marker=marker, color=colour, clip_on=bool(bound.density)
    )

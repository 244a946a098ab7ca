"""The quick look at a night's runs."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.visualization.wcsaxes import SphericalCircle
from matplotlib import dates
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from rayknit.output import PathLike, new_directory, write_json
from rayknit.report.page import Page
from rayknit.stereo.dl3 import celestial, store
from rayknit.stereo.dl3.conversion import RunRecord
from rayknit.stereo.dl3.dl3_settings import Source
from rayknit.stereo.dl3.quick_look import PIXEL_DEG, Excess, QuickLook, SkyMap, quick_look
from rayknit.stereo.irf.grid import ResponseGrid, open_irfs

log = logging.getLogger(__name__)

FILES = (*store.FILES, "skymap.png", "report.html")
_SMOOTHING_DEG = 0.06
# Beyond this ratio of on to off counts, a linear axis would hide the latter.
_LINEAR_RANGE = 30
# Runs further apart than this are of two nights.
_DAYTIME_S = 8 * 3600
# The page draws no more nights or fields than this, and no more pointings' off regions.
_MOST_FIGURES = 6


def write_dl3_with_report(
    runs: Sequence[PathLike],
    irfs: ResponseGrid | PathLike,
    out: PathLike,
    *,
    source: Source | None = None,
    overwrite: bool = False,
    **options: Any,
) -> tuple[store.Dl3, QuickLook]:
    """Do as `write_dl3`, and add ``report.html`` and ``skymap.png``."""
    grid = irfs if isinstance(irfs, ResponseGrid) else open_irfs(irfs)
    store.refuse_inside(out, grid)
    with new_directory(out, overwrite=overwrite, inputs=runs, writes=FILES) as draft:
        result = store.write_dl3(runs, grid, draft, **options)
        look = quick_look(result, source)
        for reason in look.left_out:
            log.warning("%s", reason)
        _write_page(result, look)
        if source:
            keys = "n_on", "n_off", "alpha", "excess", "significance", "live_time_s"
            counted = {key: getattr(look.excess, key, None) for key in keys}
            content = json.loads((draft / "result.json").read_text(encoding="utf-8"))
            write_json(draft / "result.json", content | {"source": vars(source) | counted})
    return replace(result, directory=Path(out)), look


def _write_page(result: store.Dl3, look: QuickLook) -> None:
    (title, lines), runs = result.summary(), result.runs
    page = Page(title, f"From {_clock(runs[0].good[0][0])} to {_clock(runs[-1].good[-1][1])} UTC")
    figures = {"Live time": f"{sum(run.live_time_s for run in runs) / 60:,.1f} min"}
    figures["Events"] = f"{sum(run.n_events for run in runs):,}"
    if excess := look.excess:
        figures["Excess"] = f"{excess.excess:,.0f}"
        figures["Significance"] = f"{excess.significance:.1f} σ"
    page.key_figures(figures)
    for text in *result.warnings, *look.left_out:
        page.note(text)
    page.facts(lines)
    add_sky(page, look, result.directory / "skymap.png")

    page.heading("Rate and pointing")
    breaks = np.diff([run.good[0][0] for run in runs]) > _DAYTIME_S
    nights = np.split(np.array(runs), np.flatnonzero(breaks) + 1)
    if len(nights) > _MOST_FIGURES:
        page.text(f"The last {_MOST_FIGURES} of {len(nights)} nights are drawn.")
    for night in nights[-_MOST_FIGURES:]:
        caption = "Rates are for each second of live time. The good time is green."
        page.figure(night_figure(list(night)), caption)
    rows = [_row(run) for run in runs]
    page.table(list(rows[0]), (list(row.values()) for row in rows), "Angles are at mid-run.")
    page.provenance(result.provenance)
    page.write(result.directory / "report.html")


def add_sky(page: Page, look: QuickLook, save_as: Path | None = None) -> None:
    """Add the maps, and the theta-squared plot. `save_as` gets the first map."""
    page.heading("Sky")
    excess = look.excess
    counted = set(excess.regions_deg if excess else ())
    maps = sorted(look.maps, key=lambda sky: counted.isdisjoint(run.run for run in sky.runs))
    if len(maps) > _MOST_FIGURES:
        page.text(f"{_MOST_FIGURES} of {len(maps)} fields are drawn.")
    for number, sky in enumerate(maps[:_MOST_FIGURES]):
        caption = (
            f"The events of all energies, smoothed by {_SMOOTHING_DEG}°. No background is "
            "subtracted, and the acceptance is not divided out."
        )
        page.figure(map_figure(sky, excess), caption, None if number else save_as)
    if excess:
        title, lines = excess.summary()
        page.heading(title)
        page.facts(lines)
        page.figure(
            theta2_figure(excess),
            "The squared distance from the source, and from the regions that mirror it about each "
            "pointing. The significance is for this one place, with no trials.",
        )


def _clock(seconds: float) -> str:
    return str(celestial.utc(seconds))[:19].replace("T", " ")


def _row(run: RunRecord) -> dict[str, str]:
    index = run.observations[0].index
    return {
        "Run": str(run.run),
        "Start (UTC)": _clock(run.good[0][0]),
        "RA, Dec (°)": "{:.3f}, {:.3f}".format(*run.target_deg),
        "Zenith, azimuth (°)": f"{index['ZEN_PNT']:.1f}, {index['AZ_PNT']:.1f}",
        "Live (s)": f"{run.live_time_s:.1f}",
        "Dead": f"{run.dead_share:.2%}" + " (given)" * (not run.dead_time_is_measured),
        "Intervals": f"{len(run.good):,}",
        "Showers (Hz)": f"{run.n_showers / run.live_time_s:,.1f}",
        "Events": f"{run.n_events:,}",
    }


def night_figure(runs: Sequence[RunRecord]) -> Figure:
    """Draw the rates and the pointing against time."""
    figure = Figure(figsize=(9.5, 7.5), layout="constrained")
    panels = showers, events, zenith, azimuth, error = figure.subplots(5, sharex=True)
    # Azimuths are drawn without a jump at north.
    unwrapped = np.unwrap([row[2] for run in runs for row in run.track], period=360)
    parts = np.split(unwrapped, np.cumsum([len(run.track) for run in runs]))
    for run, az in zip(runs, parts, strict=False):
        seconds, live, *counts = np.transpose(run.rates)
        for axes, n in zip((showers, events), counts, strict=True):
            axes.errorbar(celestial.utc(seconds), n / live, np.sqrt(n) / live, fmt=".C0", lw=0.8)
        seconds, alt, _, astray = np.transpose(run.track)
        for axes, values in (zenith, 90 - alt), (azimuth, az), (error, 60 * astray):
            axes.plot(celestial.utc(seconds), values, ".C0", ms=2)
    good = dates.date2num(celestial.utc(np.concatenate([run.good for run in runs])))
    spans = list(zip(good[:, 0], np.diff(good)[:, 0], strict=True))
    labels = "Showers (Hz)", "After cuts (Hz)", "Zenith angle (°)", "Azimuth (°)", "Off target (′)"
    for axes, label in zip(panels, labels, strict=True):
        across = axes.get_xaxis_transform()
        axes.broken_barh(spans, (0, 1), transform=across, color="C2", alpha=0.12, lw=0)
        axes.set_ylabel(label)
        axes.grid(alpha=0.25)
    for axes, least in (showers, 0), (events, 0), (error, 1):
        axes.set_ylim(-0.03 * least, max(1.1 * axes.get_ylim()[1], least))
    azimuth.yaxis.set_major_formatter(lambda value, _: f"{round(value, 6) % 360:g}")
    error.xaxis.set_major_formatter(dates.DateFormatter("%H:%M"))
    if good.max() - good.min() < 8 / (24 * 60):
        error.xaxis.set_major_formatter(dates.DateFormatter("%H:%M:%S"))
    error.set_xlabel(f"UTC, from {_clock(runs[0].good[0][0])[:10]}")
    figure.align_ylabels()
    return figure


def map_figure(sky: SkyMap, excess: Excess | None = None) -> Figure:
    """Draw a field's smoothed counts, its pointings, and a source's regions."""
    figure = Figure(figsize=(8.2, 6.8), layout="constrained")
    axes: Any = figure.add_subplot(projection=sky.wcs)
    density = gaussian_filter(sky.counts / PIXEL_DEG**2, _SMOOTHING_DEG / PIXEL_DEG)
    image = axes.imshow(density, cmap="magma", norm=PowerNorm(0.4, 0, max(density.max(), 1)))
    figure.colorbar(image, label="Events per deg²", shrink=0.85)
    axes.set_autoscale_on(False)
    world = {"transform": axes.get_transform("world")}
    pointings = {tuple(np.round(run.target_deg, 2)): run.run for run in sky.runs}
    axes.scatter(*np.transpose(list(pointings)), marker="+", c="w", label="pointing", **world)
    if excess and (own := [run for run in pointings.values() if run in excess.regions_deg]):
        source = excess.source
        off = np.hstack([excess.regions_deg[run] for run in own[:_MOST_FIGURES]]).T
        places = {"on": np.array([[source.ra_deg, source.dec_deg]]), "off": off}
        for (name, centres), style in zip(places.items(), ("-", ":"), strict=True):
            for number, centre in enumerate(centres):
                circle = SphericalCircle(centre * u.deg, source.radius_deg * u.deg, **world)
                label = None if number else f"{name} region"
                circle.set(fill=False, color="#7fdbff", linestyle=style, label=label)
                axes.add_patch(circle)
    for coordinate, label in zip(axes.coords, ("Right ascension", "Declination"), strict=True):
        coordinate.set_major_formatter("d.d")
        coordinate.set_axislabel(f"{label} (ICRS)")
    axes.coords.grid(color="w", alpha=0.15)
    axes.legend(loc="lower left", labelcolor="w", frameon=False)
    if sky.counts.any():
        row, column = np.unravel_index(density.argmax(), density.shape)
        ra, dec = sky.wcs.pixel_to_world_values(column, row)
        axes.set_title(f"Brightest at RA {ra:.2f}°, Dec {dec:.2f}°")
    return figure


def theta2_figure(excess: Excess) -> Figure:
    """Draw the counts around the source, over those that the off regions predict."""
    figure = Figure(figsize=(8.2, 4), layout="constrained")
    axes, edges = figure.add_subplot(), excess.edges_deg2
    middle, expected = edges[:-1] + np.diff(edges) / 2, excess.alpha * excess.off
    axes.stairs(expected, edges, fill=True, color="C7", alpha=0.5, label="off, scaled")
    axes.errorbar(middle, expected, excess.alpha * np.sqrt(excess.off), fmt="none", color="C7")
    axes.errorbar(middle, excess.on, np.sqrt(excess.on), np.diff(edges) / 2, ".C3", label="on")
    axes.axvline(excess.source.radius_deg**2, color="k", ls="--", lw=1, label="edge of the region")
    if excess.on.max() > _LINEAR_RANGE * max(expected.max(), 1):
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.set(xlabel="θ² (deg²)", ylabel="Events", xlim=edges[[0, -1]], ylim=(0, None))
    axes.legend(frameon=False)
    return figure

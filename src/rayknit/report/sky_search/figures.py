"""The figures of a search besides its sky map."""

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from rayknit.core import sphere
from rayknit.report.sky_circles import scan_figure
from rayknit.report.sky_map import PATTERN_COLOUR
from rayknit.sky.classical.scan import ScanTable
from rayknit.sky.inference.significance import NullDistribution
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import coordinates_deg

_NULL_COLOUR = "#1f5fa8"


def null_tail(null: NullDistribution, observed: float) -> Figure:
    """Plot the share of null skies above each score, and the observed score."""
    scores = np.linspace(np.quantile(null.direct, 0.01), null.highest, 150)
    curve = [(score, null.p_value(score)) for score in scores]
    scores, value, error = np.array([(s, p.value, p.error) for s, p in curve if not p.is_bound]).T
    p = null.p_value(observed)
    bottom = min(value.min(), p.value) / 3

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.add_subplot(
        yscale="log",
        xlabel="Test statistic",
        ylabel="Share of null skies above",
        ylim=(bottom, 1.5),
    )
    axes.fill_between(scores, value - error, value + error, color=_NULL_COLOUR, alpha=0.25, lw=0)
    axes.plot(scores, value, color=_NULL_COLOUR, label="null skies, with standard error")
    axes.axvline(observed, color=PATTERN_COLOUR, label="this list")
    axes.plot(observed, p.value, "v" if p.is_bound else "o", color=PATTERN_COLOUR)
    sigmas = [sigma for sigma in range(1, 9) if ndtr(-sigma) > bottom]
    levels = ndtr(-np.array(sigmas, float))
    right = axes.secondary_yaxis("right")
    right.set_yticks(levels, [f"{sigma}σ" for sigma in sigmas])
    right.minorticks_off()
    for level in levels:
        axes.axhline(level, color="#d8dde5", linewidth=0.8, zorder=0)
    axes.legend()
    return figure


def local_scan(table: ScanTable) -> Figure | None:
    """Plot the local significance over what a test scans, if that is more than one point."""
    thresholds, radii = table.thresholds_eev, table.radii_deg or ()
    sigma, label = -ndtri(table.local_p_value.clip(max=0.5)), "Local significance (σ)"
    if len(thresholds) > 1 and len(radii) > 1:
        return scan_figure(thresholds, radii, sigma, label)
    if sigma.size == 1:
        return None
    steps, name = (radii, "Radius (°)") if len(radii) > 1 else (thresholds, "Threshold (EeV)")
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=name, ylabel=label)
    axes.plot(steps, sigma.ravel(), "o-", color=_NULL_COLOUR, ms=4, clip_on=False)
    axes.set_ylim(bottom=0)
    return figure


def list_checks(directions: np.ndarray, energy_eev: np.ndarray, exposure: Exposure) -> Figure:
    """Plot the declinations and right ascensions against the null, and the energies."""
    n_events = len(energy_eev)
    n_bins = 6 if n_events < 100 else 12 if n_events < 600 else 18
    ra, dec = coordinates_deg(directions)[:2]
    fine = np.linspace(-90, 90, 100 * n_bins + 1)
    density = exposure.density_at(torch.tensor(np.sin(np.radians(fine)))).numpy()
    in_dec = (density * np.cos(np.radians(fine)))[:-1].reshape(n_bins, -1).sum(axis=1)
    hours, heights = (torch.arange(n_bins) + 0.5) * 2 * np.pi / n_bins, torch.linspace(-1, 1, 500)
    mesh = sphere.on_parallels(*torch.meshgrid(heights, hours, indexing="ij"))
    in_ra = exposure.density(mesh).sum(dim=0).numpy()
    null = "isotropy" if exposure.dipole is None else "dipole"

    figure = Figure(figsize=(10, 3.1), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, angles, edges, shape, label in [
        (left, dec, fine[::100], in_dec, "Declination (°)"),
        (middle, ra, np.linspace(0, 360, n_bins + 1), in_ra, "Right ascension (°)"),
    ]:
        counts = np.histogram(angles, edges)[0]
        axes.stairs(n_events * shape / shape.sum(), edges, color=_NULL_COLOUR, label=null)
        centres = (edges[1:] + edges[:-1]) / 2
        axes.errorbar(centres, counts, np.sqrt(counts), fmt="ko", ms=3, lw=1, label="this list")
        axes.set(xlabel=label, ylabel="Events", xticks=np.linspace(edges[0], edges[-1], 7))
        axes.set_ylim(bottom=0)
    middle.legend(loc="lower center", ncols=2, fontsize=9)
    right.step(np.sort(energy_eev), np.arange(n_events, 0, -1), color="black")
    right.set(yscale="log", xlabel="Energy (EeV)", ylabel="Events at or above")
    return figure

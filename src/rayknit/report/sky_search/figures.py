"""The figures of a search besides its sky map."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from rayknit.core import sphere
from rayknit.report.sky_circles import scan_figure
from rayknit.report.sky_map import PATTERN_COLOUR, draw_events, draw_source
from rayknit.sky.classical.scan import ScanTable
from rayknit.sky.inference.significance import NullDistribution
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import coordinates_deg
from rayknit.sky.source_fit import CatalogueObject, SourceFit
from rayknit.sky.source_fit.posterior import compass

_NULL_COLOUR = "#1f5fa8"
_MAX_LABELS = 8
_HEAVIEST_IN_MIXTURE = 4  # oxygen, relative to helium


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


def source_close_up(
    directions: np.ndarray,
    energy_eev: np.ndarray,
    members: np.ndarray,
    source: SourceFit,
    objects: Sequence[CatalogueObject] = (),
) -> Figure:
    """Plot the sky around a fitted source, and the distance along its track against 1/E."""
    frame = np.array([*compass(source.direction), source.direction])

    def offsets(vectors: np.ndarray) -> np.ndarray:
        """Project so that distances from the source are kept; degrees east and north."""
        x, y, z = frame @ vectors.T
        angle = np.arccos(z.clip(-1, 1))
        return np.degrees([x, y]) / np.sinc(angle / np.pi).clip(1e-9)

    figure = Figure(figsize=(10, 5.4), layout="constrained")
    sky, along = figure.subplots(1, 2)
    points, angle = offsets(directions), np.radians(source.position_angle_deg(0)[0])
    heading = np.array([np.sin(angle), np.cos(angle)])
    members = members & _near_track(points, heading, energy_eev, source)
    draw_source(lambda line, **style: sky.plot(*offsets(line), **style), source, energy_eev.min())
    sky.update_datalim(points.T[members])
    middle, half = sky.dataLim.get_points().mean(axis=0), 0.6 * sky.dataLim.size.max() + 2
    draw_events(sky, points, energy_eev, members, 28)
    for item in objects[:_MAX_LABELS]:
        angles = torch.tensor([[item.ra_deg], [item.dec_deg]]).deg2rad()
        x, y = offsets(sphere.unit_vectors(*angles).numpy())[:, 0]
        sky.plot(x, y, "k+")
        sky.annotate(item.name, (x, y), (4, 4), textcoords="offset points", parse_math=False)
    sky.set(xlim=(middle[0] + half, middle[0] - half), ylim=(middle[1] - half, middle[1] + half))
    sky.set(xlabel="East of the source (°)", ylabel="North of the source (°)", aspect="equal")

    distance, ylabel = np.hypot(*points), "Distance (°)"
    if source.is_deflected:
        distance, ylabel = heading @ points, "Distance along the track (°)"
        slope = np.degrees(source.strength(0)[0]) / 100
        along.axline((0, 0), slope=slope, color=PATTERN_COLOUR, linewidth=1)
    along.plot(100 / energy_eev[members], distance[members], "o", mfc="none", color=PATTERN_COLOUR)
    along.set(xlabel="100 EeV / E", ylabel=ylabel, box_aspect=1)
    along.set_xlim(left=0)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    return figure


def _near_track(
    points: np.ndarray, heading: np.ndarray, energy_eev: np.ndarray, source: SourceFit
) -> np.ndarray:
    """Mark the events that could be this source's, to leave out the members of other patterns."""
    heaviest = _HEAVIEST_IN_MIXTURE if source.mixed_probability > 0.1 else 1
    per_rad_eev = np.degrees(heaviest / energy_eev)
    ahead = (heading @ points).clip(0, source.strength(0.95)[2] * per_rad_eev)
    miss = np.linalg.norm(points - heading[:, None] * ahead, axis=0)
    return miss < 3 * np.median(source.widths) * per_rad_eev + 5

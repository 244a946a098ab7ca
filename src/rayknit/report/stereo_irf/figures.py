"""The figures of response functions: a curve for each offset, or on a grid for each pointing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter
from scipy.stats import norm

from rayknit.stereo.events.prediction import COVERAGE
from rayknit.stereo.irf.binning import MIGRATION, RADII, SOLID_ANGLES, Binning
from rayknit.stereo.irf.interpolation import cumulative, quantiles
from rayknit.stereo.irf.node import SimulatedNode
from rayknit.stereo.irf.pointings import Pointings
from rayknit.stereo.irf.response import MeasuredResponse
from rayknit.stereo.irf.weighting import SPECTRA

_TRUE, _RECO = "True energy (TeV)", "Reconstructed energy (TeV)"
_WIDTH = 11.7
_WOBBLE, _MOST_RINGS = 0.7 * u.deg, 4
# Fewer showers than this give no error worth drawing.
_LEAST_SHOWERS = 3
# The errors of a Gaussian's median and of its central 68% half-width, in sigma per root of a
# sample's size, and likewise that of the logarithm of a Rayleigh distribution's 68% point.
_MEDIAN_ERROR, _WIDTH_ERROR, _RADIUS_ERROR = 1.25, 0.96, 0.64


@dataclass(frozen=True)
class Curve:
    """One bin of a response's gamma offsets. Only a `leading` one draws what all bins share."""

    response: MeasuredResponse
    binning: Binning
    ring: int
    label: str
    colour: Any
    leading: bool


def curves_of(nodes: Sequence[SimulatedNode], index: int) -> list[Curve]:
    """Return the curves of an event type."""
    binning, usual = nodes[0].binning, usual_ring(nodes[0].binning)
    if len(nodes) > 1:
        return [
            Curve(n.responses[index], n.binning, usual, _name(n), _colour(i, len(nodes)), True)
            for i, n in enumerate(nodes)
        ]
    edges, response = binning.gamma_offset.value, nodes[0].responses[index]
    step = -(-(len(edges) - 1) // _MOST_RINGS)
    return [
        Curve(response, binning, i, f"offset {edges[i]:g}° to {edges[i + 1]:g}°", f"C{n}", n == 0)
        for n, i in enumerate(range(usual % step, len(edges) - 1, step))
    ]


def usual_ring(binning: Binning) -> int:
    """Return the bin of the gammas' offsets that is nearest to a usual wobble."""
    return int(np.searchsorted(binning.gamma_offset[1:-1], _WOBBLE))


def _name(node: SimulatedNode) -> str:
    return f"zenith {90 - node.pointing_deg[0]:.3g}°, azimuth {node.pointing_deg[1]:.0f}°"


def _colour(index: int, n: int) -> Any:
    return f"C{index}" if n <= 10 else colormaps["turbo"](index / (n - 1))


def gamma_figure(curves: Sequence[Curve]) -> Figure:
    """Draw the area, the Crab's rate, the cuts, the PSF, and the energy's resolution and bias."""
    figure = Figure(figsize=(_WIDTH, 7), layout="constrained")
    (area, crab, cuts), (psf, width, bias) = figure.subplots(2, 3, sharex=True)
    for curve in curves:
        response, ring, true = curve.response, curve.ring, curve.binning.true_energy
        error, values = _error(response.gamma_showers[:, ring]), response.effective_area[:, ring]
        energy = np.sqrt(true[1:] * true[:-1])
        rate = (np.log(10) * energy * SPECTRA["gamma"](energy) * values).to_value(1 / u.min)
        levels = np.array([COVERAGE])
        radius = quantiles(response.psf[:, ring].value, SOLID_ANGLES, levels)[:, 0]
        radius = np.interp(radius, SOLID_ANGLES, RADII.value)
        levels = norm.cdf([-1, 0, 1])
        low, median, high = quantiles(response.energy_dispersion[..., ring], MIGRATION, levels).T
        spread = (high - low) / 2
        _draw(area, curve, true, values.value, values.value * error, curve.label)
        _draw(crab, curve, true, rate, rate * error)
        _draw(psf, curve, true, radius, radius * _RADIUS_ERROR * error)
        _draw(width, curve, true, spread, spread * _WIDTH_ERROR * error)
        _draw(bias, curve, true, median - 1, spread * _MEDIAN_ERROR * error)
        for column, style in (("gh_cut", "-"), ("theta_cut", "--")) if curve.leading else ():
            values, reco = response.cuts[column].value, curve.binning.reco_energy.value
            colour = curve.colour if curves[-1].leading else "k"
            cuts.stairs(values, reco, baseline=None, color=colour, ls=style)
    bias.axhline(0, color="k", lw=0.6)
    for axes in area, crab:
        axes.set_yscale("log")
        axes.set_ylim(np.array([1e-4, 2]) * axes.dataLim.ymax)
    for axes in cuts, psf, width:
        axes.set_ylim(bottom=0)
    bias.set_ylim(-0.3, 0.6)
    for axes, label in (
        (area, "Effective area (m²)"),
        (crab, "Crab gammas per minute and decade"),
        (cuts, "Least gammaness; dashed: radius (°)"),
        (psf, "68% radius of the PSF (°)"),
        (width, "Energy resolution"),
        (bias, "Energy bias"),
    ):
        _finish(axes, curves, _RECO if axes is cuts else _TRUE, label)
    figure.legend(loc="outside upper center", ncols=4, fontsize=9, frameon=False)
    return figure


def background_figure(curves: Sequence[Curve]) -> Figure:
    """Draw the background rate, and the sensitivity beside the Crab's spectrum."""
    figure = Figure(figsize=(_WIDTH, 4), layout="constrained")
    rate, flux = figure.subplots(1, 2, sharex=True)
    for curve in curves:
        response, fine, reco = (
            curve.response,
            curve.binning.background_energy,
            curve.binning.reco_energy,
        )
        if response.background is not None:
            offset = curve.binning.gamma_offset[curve.ring]
            ring = np.searchsorted(curve.binning.background_offset, offset)
            counts = response.background[:, ring] * np.diff(fine)
            counts, showers = (
                values.reshape(len(reco) - 1, -1).sum(axis=1)
                for values in (counts.to_value("1/(s deg2)"), response.background_showers[:, ring])
            )
            values = counts / np.diff(np.log10(reco.value))
            _draw(rate, curve, reco, values, values * _error(showers))
        whole = response.sensitivity[: len(reco) - 1]
        if curve.leading and whole["is_reported"].any():
            values, error = whole["sensitivity"].value, whole["sensitivity_error"].value
            colour = curve.colour if curves[-1].leading else "k"
            flux.errorbar(np.sqrt(reco[:-1] * reco[1:]).value, values, error, fmt=".", c=colour)
    for axes in rate, flux:
        if not axes.has_data():
            axes.text(0.5, 0.5, "too few showers", ha="center", c="grey", transform=axes.transAxes)
    ends = _ends(curves) * u.TeV
    crab = (ends**2 * SPECTRA["gamma"](ends)).to_value("erg / (cm2 s)")
    for share, style in (1, "-"), (0.1, "--"), (0.01, ":"):
        flux.plot(ends.value, share * crab, style, c="grey", label=f"{share:.0%} of the Crab")
    flux.legend(fontsize=9, frameon=False)
    flux.set_yscale("log")
    if rate.has_data():
        rate.set(yscale="log", ylim=np.array([1e-6, 2]) * rate.dataLim.ymax)
    _finish(rate, curves, _RECO, "Background (Hz per deg² and decade)")
    _finish(flux, curves, _RECO, "E² × flux (erg cm⁻² s⁻¹)")
    return figure


def migration_figure(nodes: Sequence[SimulatedNode], index: int) -> Figure:
    """Draw each pointing's migration matrix, in the `usual_ring`."""
    n_columns = min(len(nodes), 4)
    n_rows = -(-len(nodes) // n_columns)
    height = 4.2 if len(nodes) < 3 else 0.6 + 2.6 * n_rows
    figure = Figure(figsize=(_WIDTH, height), layout="compressed")
    panels = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False).ravel()
    ends = _ends(curves_of(nodes, index))
    reco = np.geomspace(ends[0], ends[1], round(10 * np.log10(ends[1] / ends[0])) + 1)
    for axes, node in zip(panels, nodes, strict=False):
        response, true = node.responses[index], node.binning.true_energy.value
        shares = cumulative(response.energy_dispersion[..., usual_ring(node.binning)], MIGRATION)
        rows = zip(np.sqrt(true[1:] * true[:-1]), shares, strict=True)
        matrix = np.diff([np.interp(reco / energy, MIGRATION, row) for energy, row in rows])
        mesh = axes.pcolormesh(true, reco, np.ma.masked_less(matrix.T, 1e-3), norm=LogNorm(1e-3, 1))
        axes.plot(ends, ends, "k", lw=0.5)
        axes.hlines(response.safe_energy.value, *ends, "k", ":", lw=0.8)
        axes.set_title(_name(node), fontsize=9)
    for axes in panels[len(nodes) :]:
        axes.set_visible(False)
    for axes in panels:
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect=1, xlabel=_TRUE)
        axes.set_ylabel(_RECO)
        _plain_ticks(axes.xaxis, axes.yaxis)
    for axes in panels:
        axes.label_outer()
    figure.colorbar(mesh, ax=panels, label="Share", shrink=min(1, 2 / n_rows))
    return figure


def coverage_figure(pointings: Pointings) -> Figure:
    """Draw the nodes and the region that they cover, as seen from above."""
    figure = Figure(figsize=(_WIDTH, 4.2), layout="constrained")
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    zenith, azimuth = 90 - pointings.nodes_deg[:, 0], pointings.nodes_deg[:, 1]
    reach = min(zenith.max() + 10, 89)
    radii, turns = np.linspace(0, reach, 40), np.linspace(0, 360, 73)
    gaps = [[pointings.gap(np.array([90 - z, az])) for az in turns] for z in radii]
    axes.contourf(np.radians(turns), radii, gaps, [-1, 1], colors="0.88")
    colours = [_colour(i, len(zenith)) for i in range(len(zenith))]
    axes.scatter(np.radians(azimuth), zenith, c=colours, zorder=3)
    axes.set_xticks(np.radians([0, 90, 180, 270]), ["north", "east", "south", "west"])
    axes.tick_params(axis="x", pad=8)
    axes.set(ylim=(0, reach), yticks=np.arange(10, reach, 10))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}°"))
    axes.grid(alpha=0.4)
    return figure


def _error(showers: np.ndarray) -> np.ndarray:
    return np.where(showers >= _LEAST_SHOWERS, showers, np.nan) ** -0.5


def _draw(
    axes: Axes,
    curve: Curve,
    edges: u.Quantity,
    values: np.ndarray,
    errors: np.ndarray,
    label: str | None = None,
) -> None:
    energy, (low, high) = np.sqrt(edges[1:] * edges[:-1]), curve.response.safe_energy
    safe, x = (energy >= low) & (energy <= high), energy.value
    axes.plot(x, values, c=curve.colour, alpha=0.25, lw=1)
    axes.errorbar(x[safe], values[safe], errors[safe], c=curve.colour, elinewidth=0.6, label=label)


def _ends(curves: Sequence[Curve]) -> np.ndarray:
    edges = np.concatenate([curve.binning.true_energy.value for curve in curves])
    return np.array([edges.min(), edges.max()])


def _plain_ticks(*axis: Any) -> None:
    """Spare a logarithmic axis its minor ticks and its formulas, which take long to draw."""
    for one in axis:
        one.set_minor_locator(NullLocator())
        one.set_major_formatter(StrMethodFormatter("{x:g}"))


def _finish(axes: Axes, curves: Sequence[Curve], xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel, xscale="log", xlim=_ends(curves))
    _plain_ticks(axes.xaxis)
    if axes.get_yscale() == "log":
        axes.yaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelbottom=True)
    axes.grid(alpha=0.25)

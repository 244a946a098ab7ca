"""The figures of a dipole analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from rayknit.sky.inference.large_scale.estimates import Amplitude
from rayknit.sky.inference.large_scale.measurement import Measurement
from rayknit.sky.inference.large_scale.results import DipoleResult
from rayknit.sky.physics import multipoles

_DATA, _FIT, _OTHER, _ISOTROPY = "black", "C3", "C0", "0.45"
_N_BINS = 12
_EVENTS_PER_BAND = 10
_LEGEND: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),
    "ncols": 3,
    "frameon": False,
}


def profile_figure(result: DipoleResult) -> Figure:
    """Draw the rate against right ascension and, if it was fitted, against declination."""
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    panels = figure.subplots(1, 1 + bool(result.dipole_fit), squeeze=False)[0]
    _draw_right_ascensions(panels[0], result)
    if result.dipole_fit:
        _draw_declinations(panels[1], result)
    for axes in panels:
        axes.axhline(1, color=_ISOTROPY, ls=":", lw=1)
        axes.legend(**_LEGEND)
    return figure


def _draw_rates(
    axes: Axes, edges: np.ndarray, places: np.ndarray, weights: np.ndarray, expected: np.ndarray
) -> None:
    counts = np.histogram(places, edges, weights=weights)[0]
    bars = expected**-0.5, np.diff(edges) / 2
    centres = (edges[1:] + edges[:-1]) / 2
    axes.errorbar(centres, counts / expected, *bars, "o", color=_DATA, ms=4, lw=1, label="data")


def _draw_right_ascensions(axes: Axes, result: DipoleResult) -> None:
    x, y, _ = result.data.directions.T
    edges, expected = np.linspace(0, 360, _N_BINS + 1), np.full(_N_BINS, len(x) / _N_BINS)
    _draw_rates(axes, edges, np.degrees(np.arctan2(y, x)) % 360, result.event_weights, expected)
    ra, harmonic = np.linspace(0, 2 * np.pi, 181), result.first_harmonic
    curve = 1 + harmonic.a.value * np.cos(ra) + harmonic.b.value * np.sin(ra)
    axes.plot(np.degrees(ra), curve, color=_FIT, label="first harmonic")
    axes.set(xlim=(360, 0), xticks=range(0, 361, 60), xlabel="Right ascension (°)")
    axes.set_ylabel("Rate over its mean")


def _draw_declinations(axes: Axes, result: DipoleResult) -> None:
    data, grid = result.data, multipoles.grid()
    n_bands = int(np.clip(len(data) // _EVENTS_PER_BAND, 2, _N_BINS))
    sin_edges = data.null_exposure.sin_dec_at(torch.linspace(0, 1, n_bands + 1)).numpy()
    edges = np.degrees(np.arcsin(sin_edges.clip(-1, 1)))
    dec_deg = np.degrees(np.arcsin(data.directions[:, 2].clip(-1, 1))).clip(*edges[[0, -1]])
    _draw_rates(axes, edges, dec_deg, result.event_weights, np.full(n_bands, len(data) / n_bands))

    rings, ring = np.unique(grid[:, 2], return_inverse=True)
    isotropic = [multipoles.grid_shares(site.exposure) for site in data.observatories]
    sizes = np.array([len(events) for events in data.lists])
    expected = np.bincount(ring, sizes @ isotropic)
    seen = expected > 0
    styles = (result.dipole_fit, _FIT, "dipole"), (result.quadrupole_fit, _OTHER, "with quadrupole")
    for fit, colour, label in styles:
        if fit is not None:
            flux = fit.flux(grid)
            fitted = np.bincount(ring, sizes / (isotropic @ flux) @ isotropic * flux)
            ratio = fitted[seen] / expected[seen]
            axes.plot(np.degrees(np.arcsin(rings[seen])), ratio, color=colour, label=label)
    axes.set(xlabel="Declination (°)", ylabel="Rate over isotropy")


def energy_figure(bins: Sequence[Measurement]) -> Figure:
    """Draw the amplitudes and the phase against energy."""
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for one in bins:
        energy, harmonic = one.median_energy_eev, one.first_harmonic
        _draw_amplitude(left, energy, harmonic.equatorial_dipole, _DATA)
        if one.dipole is not None:
            _draw_amplitude(left, 1.04 * energy, one.dipole.amplitude, _FIT)
        phase = harmonic.phase
        style = {"color": _DATA, "marker": "o", "mfc": _DATA if phase.error_deg else "white"}
        for turn in -360, 0, 360:
            right.errorbar(energy, phase.value_deg + turn, phase.error_deg, **style)
    left.plot([], "o", color=_DATA, label="in the equator's plane")
    if any(one.dipole for one in bins):
        left.plot([], "o", color=_FIT, label="whole dipole")
    left.legend(**_LEGEND)
    left.set(xscale="log", ylim=(0, None), ylabel="Amplitude")
    right.set(ylim=(0, 360), yticks=range(0, 361, 60), ylabel="Phase (°)")
    for axes in left, right:
        axes.set_xlabel("Median energy (EeV)")
        axes.set_xticks([float(f"{one.median_energy_eev:.2g}") for one in bins])
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.grid(alpha=0.25)
    return figure


def _draw_amplitude(axes: Axes, energy_eev: float, amplitude: Amplitude, colour: str) -> None:
    if amplitude.is_measured:
        axes.vlines(energy_eev, amplitude.low, amplitude.high, color=colour)
        axes.plot(energy_eev, amplitude.value, "o", color=colour)
    else:
        axes.plot(energy_eev, amplitude.upper_limit, "v", color=colour, mfc="white")

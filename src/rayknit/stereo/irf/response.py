"""The response functions of one event type at one pointing."""

from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.utils import cone_solid_angle
from scipy.optimize import isotonic_regression

from rayknit.stereo.irf.binning import MIGRATION, RADII, SOLID_ANGLES, Binning
from rayknit.stereo.irf.irf_settings import IrfSettings
from rayknit.stereo.irf.smoothing import independent_showers, pooled, smooth_counts
from rayknit.stereo.irf.weighting import Simulated

# Against an area, the rate before the cuts bends more sharply, and the share that passes less.
_RATE_ROUGHNESS, _SHARE_ROUGHNESS = 2.0, 0.5


@dataclass(frozen=True)
class Response:
    """Cuts, and the response functions of the events that pass them, with a value in every bin.

    Attributes
    ----------
    effective_area : (n_true_energies, n_gamma_offsets)
    energy_dispersion : (n_true_energies, n_migrations, n_gamma_offsets)
    psf : (n_true_energies, n_gamma_offsets, n_radii)
        A point-like response needs none.
    background : (n_background_energies, n_background_offsets)
        None if there are no protons, or too few pass the cuts.
    safe_energy : (2,)
        The reconstructed energies between which the responses hold.
    cuts
        By bin of reconstructed energy.
    """

    effective_area: u.Quantity
    energy_dispersion: np.ndarray
    psf: u.Quantity | None
    background: u.Quantity | None
    safe_energy: u.Quantity
    cuts: QTable


@dataclass(frozen=True)
class MeasuredResponse(Response):
    """A response at a simulated pointing.

    Attributes
    ----------
    gamma_showers, background_showers
        The independent showers in each bin of the area, and of the background.
    sensitivity
        By bin of reconstructed energy: over all offsets, and then for each bin of them.
    """

    psf: u.Quantity
    gamma_showers: np.ndarray
    background_showers: np.ndarray
    sensitivity: QTable


def gamma_responses(
    gammas: Simulated, selected: QTable, binning: Binning, enough: int
) -> tuple[u.Quantity, np.ndarray, u.Quantity, np.ndarray]:
    """Return the area, the energy dispersion, the PSF and the showers of the `selected` gammas."""
    energy, offset, thrown = binning.true_energy, binning.gamma_offset, gammas.thrown
    grid = {"true_energy": energy, "true_source_fov_offset": offset}
    events = QTable(selected, copy=False)
    events.replace_column("weight", np.ones(len(events)))
    n_thrown = thrown.calculate_n_showers_per_energy(energy)[:, None]
    if gammas.is_diffuse:
        n_thrown = thrown.calculate_n_showers_per_energy_and_fov(energy, offset)
    n_thrown = np.asarray(n_thrown)
    share = smooth_counts(events, n_thrown, enough, **grid) / n_thrown

    ratio, theta = (events["reco_energy"] / events["true_energy"]).value, events["theta"].value
    # The limits keep a failed reconstruction from tilting the trend.
    logs = np.log([ratio.clip(*MIGRATION[[0, -1]]), theta.clip(1e-4, RADII[-1].value)]).T
    solid_angle, dispersion, psf = np.diff(SOLID_ANGLES), [], []
    for sample in map(np.exp, pooled(events, logs, enough, **grid)):
        dispersion.append(np.histogram(sample[:, 0], MIGRATION, density=True)[0])
        counts = np.histogram(sample[:, 1], RADII.value)[0]
        # Rings are merged until the density falls outwards, which keeps their counts.
        density = counts / counts.sum() / solid_angle
        psf.append(isotonic_regression(density, weights=solid_angle, increasing=False).x)
    return (
        share * np.pi * thrown.max_impact.to(u.m) ** 2,
        np.reshape(dispersion, (*share.shape, -1)).swapaxes(1, 2),
        np.reshape(psf, (*share.shape, -1)) / u.sr,
        independent_showers(events, **grid),
    )


def background_rate(
    events: QTable, selected: QTable, binning: Binning, settings: IrfSettings
) -> tuple[u.Quantity | None, np.ndarray]:
    """Return the rate of the `selected` background, unless it is too sparse, and its showers.

    Few pass the cuts, so the shape of the threshold is taken from all the `events`.
    """
    energy, offset = binning.background_energy, binning.background_offset
    grid = {"reco_energy": energy, "reco_source_fov_offset": offset}
    showers = independent_showers(selected, **grid)
    if independent_showers(selected, reco_energy=energy[[0, -1]])[0] < settings.min_showers:
        return None, showers
    solid_angle = np.diff(cone_solid_angle(offset))
    sizes = np.diff(np.log(energy.value))[:, None] * solid_angle.value
    before = smooth_counts(events, sizes, settings.smooth_below, _RATE_ROUGHNESS, **grid)
    counts = smooth_counts(selected, before, settings.smooth_below, _SHARE_ROUGHNESS, **grid)
    rate = counts / (np.diff(energy)[:, None] * solid_angle * settings.hours * u.h)
    return rate.to("1 / (TeV s sr)"), showers

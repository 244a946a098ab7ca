"""The maps that every report on an event list has."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_map import SkyMap
from rayknit.report.sky_view import View
from rayknit.sky.classical.excess import DEC_DEG, RA_DEG, ExcessMap
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import coordinates_deg

MAP_FILES = ("flux.png", "significance.png", "excess.fits")

_OUTLINED_SIGMA = 4.0
_N_THRESHOLDS = 48
_FEWEST_IN_SCAN = 0.03  # The scan ends at the threshold that keeps this share of the events.


class ListMaps:
    """A list's maps, all in one view, whose edge cuts neither an excess nor `keep_whole`.

    Parameters
    ----------
    directions, energy_eev
        ICRS unit vectors ``(n_events, 3)``, and the energies.
    exposure
        That of an isotropic flux.
    keep_whole
        ICRS unit vectors ``(n, 3)``, such as a pattern's members.
    """

    def __init__(
        self,
        directions: np.ndarray,
        energy_eev: np.ndarray,
        exposure: Exposure,
        maps: Maps | None = None,
        keep_whole: np.ndarray | None = None,
    ) -> None:
        self.maps = maps or Maps()
        self.excess = excess = ExcessMap(directions, energy_eev, exposure, self.maps.map_radius)
        high = excess.significance > max(excess.significance[excess.peak] / 2, 2.5)
        whole = excess.centres[high]
        weights = excess.significance[high] ** 2 * np.hypot(*whole.T[:2])
        if keep_whole is not None and len(keep_whole):
            each = np.full(len(keep_whole), max(weights.sum(), 1) / len(keep_whole))
            whole, weights = np.vstack([whole, keep_whole]), np.r_[weights, each]
        self.view = View.chosen(self.maps, whole, weights)
        self._cells = excess.cells(self.view.raster[1])

    def blank(self, title: str = "") -> SkyMap:
        """Return a map that has only the landmarks."""
        chart = SkyMap(self.view, self.excess.exposure, title)
        chart.landmarks()
        return chart

    def events(self, title: str = "", members: np.ndarray | None = None) -> SkyMap:
        """Return a map of the events, with the most significant circle if it stands out."""
        chart, excess = self.blank(title), self.excess
        chart.events(excess.directions, excess.energy_eev, members)
        if (sigma := excess.significance[excess.peak]) >= _OUTLINED_SIGMA:
            label = f"{excess.radius_deg:g}° circle of {sigma:.1f}σ (local)"
            style = {"color": "#e8590c", "lw": 2, "label": label}
            chart.circle(excess.centres[excess.peak], excess.radius_deg, **style)
        return chart

    def add_circles(self, page: Page, directory: Path) -> None:
        """Add the section on flux and significance, and write `MAP_FILES`."""
        excess, total = self.excess, self.maps.total_exposure
        peak, circles = excess.peak, f"circles of {excess.radius_deg:g}°"
        ra, dec, lon, lat = coordinates_deg(excess.centres[peak])
        page.heading(f"Flux and significance in {circles}")
        page.text(
            f"The most significant circle lies at RA {ra:.1f}°, Dec {dec:.1f}° (l {lon:.1f}°, "
            f"b {lat:.1f}°). It holds {excess.counts[peak]:,} events where isotropy gives "
            f"{excess.expected[peak]:,.1f}, which is {excess.significance[peak]:.1f}σ locally. "
            "These maps describe the list and test nothing: their significances do not allow for "
            "the many circles, and isotropic skies often pass 3σ somewhere."
        )
        chart = self.blank(f"Significance in {circles}")
        significance = excess.significance[self._cells]
        scale = CenteredNorm(0, max(np.nanmax(np.abs(excess.significance)), 4))
        chart.shade(lambda _: significance, "Local significance (σ)", cmap="RdBu_r", norm=scale)
        caption = (
            "Li and Ma's significance against isotropy, with the rest of the sky as the off region."
        )
        page.figure(chart.finish(), caption, directory / "significance.png")

        mean = len(excess.directions) / total if total else 1
        flux = mean * excess.relative_flux
        label = "Flux (km⁻² sr⁻¹ yr⁻¹)" if total else "Flux over the mean"
        chart, shown = self.blank(f"Flux in {circles}"), flux[self._cells]
        # Circles at the edge of the view hold few events, and must not set the scale.
        seen_well = excess.expected >= np.nanmax(excess.expected) / 5
        low, high = flux[seen_well].min(), flux[seen_well].max()
        chart.shade(lambda _: shown, label, cmap="YlOrRd", vmin=low, vmax=high, extend="both")
        caption = "Events over exposure. Near the edge of the view it rests on few events."
        page.figure(chart.finish(), caption, directory / "flux.png")

        top = np.quantile(excess.energy_eev, 1 - _FEWEST_IN_SCAN)
        thresholds = np.unique(np.linspace(excess.energy_eev.min(), top, _N_THRESHOLDS))
        radii = np.arange(1, min(max(40, 1.5 * excess.radius_deg), 90) + 1)
        values = excess.scan(excess.centres[peak], thresholds, radii)
        title = f"Around RA {ra:.1f}°, Dec {dec:.1f}°"
        figure = scan_figure(thresholds, radii, values, "Local significance (σ)", title)
        page.figure(figure, "The scan in energy and radius, around the most significant circle.")
        self._write_fits(directory / "excess.fits", flux)

    def _write_fits(self, path: Path, flux: np.ndarray) -> None:
        frame = WCS(naxis=2)
        frame.wcs.ctype, frame.wcs.radesys = ["RA---CAR", "DEC--CAR"], "ICRS"
        frame.wcs.crval, frame.wcs.crpix = [180, 0], [(len(RA_DEG) + 1) / 2, (len(DEC_DEG) + 1) / 2]
        header, excess = frame.to_header(), self.excess
        header["RADIUS"] = excess.radius_deg, "[deg] of the circles"
        planes = {"SIGNIFICANCE": excess.significance, "FLUX": flux}
        planes |= {"COUNTS": excess.counts, "EXPECTED": excess.expected}
        images = [fits.ImageHDU(plane.astype("f4"), header, name) for name, plane in planes.items()]
        images[1].header["BUNIT"] = "km-2 sr-1 yr-1" if self.maps.total_exposure else ""
        fits.HDUList([fits.PrimaryHDU(), *images]).writeto(path)


def scan_figure(
    thresholds_eev: Sequence[float] | np.ndarray,
    radii_deg: Sequence[float] | np.ndarray,
    values: np.ndarray,
    label: str,
    title: str = "",
) -> Figure:
    """Plot signed `values` ``(n_thresholds, n_radii)``, and mark the highest."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Threshold (EeV)", ylabel="Radius (°)")
    mesh = axes.pcolormesh(thresholds_eev, radii_deg, values.T, cmap="RdBu_r", norm=CenteredNorm())
    figure.colorbar(mesh, label=label)
    row, column = divmod(int(np.nanargmax(values)), values.shape[1])
    threshold, radius = thresholds_eev[row], radii_deg[column]
    words = f"highest: {values[row, column]:.1f} at {threshold:.3g} EeV and {radius:g}°"
    axes.plot(threshold, radius, "o", mfc="white", mec="black", label=words, clip_on=False)
    axes.legend(loc="upper right")
    axes.set_title(title, parse_math=False)
    return figure

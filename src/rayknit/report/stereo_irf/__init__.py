"""The report of a set of response functions."""

from pathlib import Path

from astropy.table import Row

from rayknit.report.page import Page
from rayknit.report.stereo_evaluation.evaluation_page import unbroken
from rayknit.report.stereo_irf import figures
from rayknit.stereo.events.domain import describe_pointing
from rayknit.stereo.irf import result
from rayknit.stereo.irf.node import SimulatedNode
from rayknit.stereo.irf.result import Irfs

FILES = (*result.FILES, "report.html")


def write_irf_report(irfs: Irfs, directory: Path) -> None:
    """Write ``report.html`` into an existing directory."""
    settings, (title, lines) = irfs.settings, irfs.summary()
    kind = "Point-like" if settings.point_like else "Full-enclosure"
    hours = f"; sensitivity for {settings.hours:g} hours" * irfs.has_protons
    page = Page(title, f"{kind} response{hours}")
    page.facts(lines)
    has_electrons = any("electron" in node.simulated for node in irfs.nodes)
    page.note(
        f"Bins with fewer than {settings.smooth_below} independent showers draw on their "
        "neighbours. An error bar is that of the bin's own showers, so a smoothed curve is "
        "steadier than its bars. Outside its safe range a curve is faint."
        + " The background has no electrons."
        * (irfs.has_protons and not has_electrons)
    )
    if len(irfs.nodes) > 1:
        page.heading("Pointings")
        page.figure(
            figures.coverage_figure(irfs.grid.pointings),
            "The simulated pointings, in the colours of the curves below. Runs in the shaded "
            "region get a response.",
        )
    for index in range(settings.n_types):
        page.heading(f"Event type {index + 1}" if settings.n_types > 1 else "Response")
        _add_figures(page, irfs, index)
        for node in irfs.nodes:
            _add_cuts(page, node, index)
    page.provenance(irfs.provenance)
    page.write(directory / "report.html")


def _add_figures(page: Page, irfs: Irfs, index: int) -> None:
    curves = figures.curves_of(irfs.nodes, index)
    low, high = irfs.grid.binning.gamma_offset[figures.usual_ring(irfs.grid.binning) :][:2].value
    where = f"At offsets from {low:g}° to {high:g}°. "
    page.figure(
        figures.gamma_figure(curves),
        where
        * (len(irfs.nodes) > 1)
        + "The Crab has HEGRA's spectrum. Bias and resolution are the median of E / E_true - 1, "
        "and half the width of its central 68%.",
    )
    page.figure(
        figures.migration_figure(irfs.nodes, index),
        f"{where}The share of a true energy's events in each bin of reconstructed energy, at "
        "ten bins to a decade. The dotted lines bound the safe range.",
    )
    if irfs.has_protons:
        page.figure(
            figures.background_figure(curves),
            "The sensitivity is that over all offsets. Bins of too few showers have none.",
        )


def _add_cuts(page: Page, node: SimulatedNode, index: int) -> None:
    response, has_protons = node.responses[index], "proton" in node.simulated
    pairs = zip(response.cuts, response.sensitivity, strict=False)
    rows = [_row(cut, flux, has_protons) for cut, flux in pairs if flux["signal_showers"] > 0]
    page.table(
        list(rows[0]),
        (list(row.values()) for row in rows),
        f"At {describe_pointing(*node.pointing_deg)}, by reconstructed energy, over all offsets."
        + " A cut is 'limited' where a harder one would leave too few background showers to "
        "judge, and 'fixed' where it was not optimised." * has_protons,
    )


def _row(cut: Row, flux: Row, has_protons: bool) -> dict[str, str]:
    low, high = cut["reco_energy_low"].value, cut["reco_energy_high"].value
    row = {
        "Energy (TeV)": unbroken(f"{low:.3g} to {high:.3g}"),
        "Gammaness cut": unbroken(f"{cut['gh_cut']:.3f} ({cut['gh_efficiency']:.0%})"),
        "Radius (°)": unbroken(f"{cut['theta_cut'].value:.3f} ({cut['theta_efficiency']:.0%})"),
        "Gamma showers": f"{flux['signal_showers']:.0f}",
    }
    if not has_protons:
        return row
    value, error = flux["sensitivity"].value, flux["sensitivity_error"].value
    weakest = unbroken(f"{value:.1e} ± {error / value:.0%}")
    return row | {
        "Background showers": f"{flux['background_showers']:.0f}",
        "Cuts": cut["status"],
        unbroken("Sensitivity (erg cm⁻² s⁻¹)"): weakest if flux["is_reported"] else "not reported",
    }

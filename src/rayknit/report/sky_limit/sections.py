"""The page of a density limit."""

from pathlib import Path

import numpy as np
import torch
from astropy_healpix import xyz_to_healpix

from rayknit.core import sphere
from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_limit.figures import fields_figure, region_figure, scan_figure
from rayknit.report.sky_lists import add_lists, mapped_exposure
from rayknit.report.sky_map import SkyMap
from rayknit.sky.inference.density.construction import BAND, Bound
from rayknit.sky.inference.density.results import FieldLimit, LimitResult, percent
from rayknit.sky.physics.galaxy.lens import PAPER
from rayknit.sky.physics.galaxy.maps import NSIDE
from rayknit.sky.population.matter import Matter

_CONSTRUCTIONS = {
    "cls": "CLs is the share of a density's skies that score no higher than the data, over the "
    "same share of isotropic skies. Densities with CLs below {} are too low, so one that looks "
    "like isotropy never is.",
    "plain": "A density is too low if under {} of its skies score no higher than the data. This "
    "plain construction excludes every density for as many isotropic lists, by chance alone.",
}
_ENERGIES = {
    "conditional": "the measured ones; each event's source and charge are drawn given its energy",
    "ranked": "the measured ones, which replace the simulated ones rank for rank",
}


def limit_page(result: LimitResult, directory: Path, maps: Maps | None) -> Page:
    """Return the report, and write its figures."""
    data, alpha = result.data, percent(1 - result.confidence)
    page = Page(
        f"Source density: {result.events.name}",
        f"{result.n_events:,} events from {data.energy_eev.min():.4g} EeV on, "
        f"exposure '{result.exposure.name}'",
    )
    _add_headline(page, result)
    page.heading("The scan")
    page.figure(
        scan_figure(result, result.weakest),
        "Above: the statistic of simulated skies, each from a new universe, and of the data. "
        f"Below: {_CONSTRUCTIONS[result.settings.construction].format(alpha)} A density is too "
        f"high if under {alpha} of its skies score as high as the data.",
        directory / "limit.png",
    )
    if len(result.region) > len(result.fields):
        _add_region(page, result, directory / "region.png")
    _add_fields(page, result, directory / "fields.png")
    _add_assumptions(page, result)
    lists = ListMaps(data.directions, data.energy_eev, mapped_exposure(data), maps)
    if result.matter is not None:
        _add_matter(page, result, result.matter, SkyMap(lists.view), directory / "matter.png")
    add_lists(page, data, result.common_bands)
    lists.add_circles(page, directory)
    page.provenance(result.provenance)
    return page


def _add_headline(page: Page, result: LimitResult) -> None:
    def above(scan: FieldLimit) -> str:
        return f"> {scan.in_words(scan.observed)}" if scan.observed.density else "none"

    weakest, smearings = result.weakest, result.settings.smearings_deg()
    figures = {f"Density, {percent(result.confidence)} limit (Mpc⁻³)": above(weakest)}
    if len(smearings) > 1:
        label = f"For any smearing from {min(smearings):g} to {max(smearings):g}°"
        figures[label] = above(result.weakest_of_region)
    figures[f"{percent(result.interval_confidence)} interval"] = result.interval_in_words()
    page.key_figures(figures | {"p-value of isotropy": str(result.p)})
    for note in filter(None, (result.reason, *result.notes)):
        page.note(note)
    page.text(
        f"The limit and the interval are for an extragalactic smearing of {smearings[0]:g}° at "
        f"10 EV. Isotropic lists would give a median limit of "
        f"{weakest.in_words(weakest.expected[1])} Mpc⁻³."
    )
    if len(result.fields) > 1:
        page.text(f"The limit is the weakest among the field models, that under {weakest.field}.")
    if result.p_value < BAND[0] and result.density_limit:
        page.text("The data cluster more than most isotropic skies, which weakens the limit.")
    if result.upper_reason:
        page.text(f"There is no upper limit. {result.upper_reason}")
    elif result.matter is None:
        page.text(
            "The upper limit puts all anisotropy down to single sources. If they follow the local "
            "matter, many faint ones can make it too: --matter tests that."
        )


def _cell(scan: FieldLimit, bound: Bound) -> str:
    error = f" (±{bound.error / bound.density:.0%})" if bound.density and bound.error else ""
    return scan.in_words(bound) + error


def _limits(scan: FieldLimit) -> tuple[str, str]:
    upper = "none" if scan.upper.outside == "above" else _cell(scan, scan.upper)
    return _cell(scan, scan.observed), upper


_CAPTION = "Densities in Mpc⁻³. Brackets hold the error from the finite number of skies."


def _add_region(page: Page, result: LimitResult, picture: Path) -> None:
    page.heading("Density and extragalactic smearing")
    several = " under any of the fields" * (len(result.fields) > 1)
    caption = (
        f"The region that is allowed{several}. Smearing hides sources, so fewer of them can make "
        "the same sky. Points are simulated, and lines join them. A triangle lies beyond the scan."
    )
    page.figure(region_figure(result), caption, picture)
    rows = ((scan.field, f"{scan.smearing_deg:g}°", *_limits(scan)) for scan in result.region)
    page.table(("Field", "Smearing", "Lower limit", "Upper limit"), rows, _CAPTION)


def _add_fields(page: Page, result: LimitResult, picture: Path) -> None:
    page.heading("Galactic fields")
    if len(result.fields) > 1:
        caption = "The limit under each field model. A triangle lies beyond the scan."
        page.figure(fields_figure(result.fields, result.confidence), caption, picture)
    rows = ((scan.field, *_limits(scan), scan.band_in_words()) for scan in result.fields)
    columns = "Field", "Lower limit", "Upper limit", "Lower limit in isotropy (68%)"
    page.table(columns, rows, _CAPTION)


def _add_matter(
    page: Page, result: LimitResult, matter: Matter, chart: SkyMap, picture: Path
) -> None:
    page.heading("The local matter")
    page.facts({name[0].upper() + name[1:]: text for name, text in matter.summary()[1].items()})
    flux = matter.flux(result.settings.universe, float(result.data.energy_eev.min()))

    def flux_at(directions: np.ndarray) -> np.ndarray:
        galactic = sphere.icrs_to_galactic(torch.tensor(directions)).double().numpy()
        return flux[xyz_to_healpix(*galactic.T, NSIDE, order="ring")]

    chart.shade(flux_at, "Flux over the mean", cmap="YlOrRd", vmin=0)
    chart.landmarks()
    caption = "The flux of very many sources that follow the matter, before any deflection."
    page.figure(chart.finish(), caption, picture)


def _add_assumptions(page: Page, result: LimitResult) -> None:
    settings, universe = result.settings, result.settings.universe
    shares = (f"{name.title()} {x:g}" for name, x in vars(universe.composition).items() if x)
    deflection = "tracked, with turbulence and flux magnification"
    if result.weakest.field == PAPER:
        deflection = "D/R and T/R from the maps of JF12"
        deflection += ", rotated at random for each sky" * (result.matter is None)
    if settings.turbulence is not None:
        deflection += f"; T = {settings.turbulence:g} rad EV everywhere"
    spread = f"follow the galaxies of {result.matter.name}" if result.matter else "spread uniformly"
    detectors = (
        f"{site.name}: {site.angular_resolution_deg:g}° and {site.energy_resolution:.0%}"
        for site in result.data.observatories
    )
    page.heading("What the limit assumes")
    page.facts(
        {
            "Sources": f"steady, and {spread}; their luminosities scatter by "
            f"{universe.luminosity_spread_dex:g} dex",
            "Injection": f"index {universe.spectral_index:g}, cut-off at "
            f"10^{universe.log10_cutoff_v:g} V; {', '.join(shares)}",
            "Extragalactic smearing": f"{universe.smearing_deg:g}° at 10 EV",
            "Galactic deflection": f"{deflection}; field strength × {settings.field_strength:g}",
            "Energies": _ENERGIES[settings.energies],
            "Resolutions": "; ".join(detectors),
            "True over measured energy": f"{universe.energy_scale:g}",
            "Test": f"{result.test}, with the value {result.statistic:.2f} on the data",
        }
    )
    page.text(
        "The confidence level holds under these assumptions. Heavier nuclei or stronger random "
        "fields hide sources, and so weaken the limit."
    )

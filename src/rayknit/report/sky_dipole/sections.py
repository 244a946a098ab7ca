"""The page of a dipole analysis."""

from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm

from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_dipole.figures import energy_figure, profile_figure
from rayknit.report.sky_lists import add_lists, mapped_exposure
from rayknit.sky.inference.large_scale.measurement import Multipoles
from rayknit.sky.inference.large_scale.results import DipoleResult
from rayknit.sky.physics.multipoles import COMPONENTS

_SHOWN_FROM_SIGMA = 2  # A weaker dipole has no direction that the map's edge should avoid.


def dipole_page(result: DipoleResult, directory: Path, maps: Maps | None) -> Page:
    """Return the report, and write its figures."""
    data, harmonic, fit = result.data, result.first_harmonic, result.dipole_fit
    page = Page(
        f"Large-scale anisotropy: {data.events.name}",
        f"{result.n_events:,} events {result.overall.range_in_words} on, "
        f"exposure '{data.exposure.name}'",
    )
    figures = {"First harmonic in RA": str(harmonic.amplitude), "Its p-value": str(harmonic.test)}
    page.key_figures(figures | ({"Dipole": str(fit.amplitude)} if fit else {}))
    for note in result.notes:
        page.note(note)
    page.text(
        "Amplitudes are shares of the mean flux. Brackets hold the 68% interval, which allows for "
        "noise lengthening a vector. Errors are statistical."
    )
    _add_harmonic(page, result, directory)
    towards = None if fit is None else (fit.vector / np.linalg.norm(fit.vector))[None]
    keep_whole = towards if fit and fit.test.significance > _SHOWN_FROM_SIGMA else None
    lists = ListMaps(data.directions, data.energy_eev, mapped_exposure(data), maps, keep_whole)
    if fit is not None and towards is not None:
        _add_fits(page, fit, result.quadrupole_fit)
        chart = lists.blank("The fitted dipole")
        chart.shade(fit.flux, "Flux over the mean", cmap="RdBu_r", norm=CenteredNorm(1), zorder=-1)
        chart.region(fit.confidence_level)
        chart.star(towards, label="dipole", ms=9, mew=0.6)
        caption = "The fit of a dipole alone, with the confidence regions of its direction."
        page.figure(chart.finish(), caption, directory / "dipole.png")
    if result.bins:
        _add_bins(page, result, directory)
    add_lists(page, data, result.common_bands)
    lists.add_circles(page, directory)
    if np.ptp(result.event_weights):
        page.text("These maps count events, and leave their weights out.")
    page.provenance(result.provenance)
    return page


def _add_harmonic(page: Page, result: DipoleResult, directory: Path) -> None:
    harmonic = result.first_harmonic
    page.heading("The first harmonic in right ascension")
    page.text(
        "The Earth's rotation evens out the exposure in right ascension. So this test needs no "
        "exposure in declination, and its p-value is the one to quote."
    )
    facts = {
        "a, b": f"{harmonic.a}, {harmonic.b}",
        "Amplitude": harmonic.amplitude,
        "Phase": harmonic.phase,
        "Dipole in the equator's plane": harmonic.equatorial_dipole,
        "p-value": harmonic.test,
    }
    for events, d_z in zip(result.data.lists, result.azimuth_dipoles, strict=True):
        if d_z is not None:
            facts[f"d_z from the azimuths of {events.name}"] = d_z
    page.facts(facts)
    caption = "The rate of events in bins that isotropy fills equally, and what is fitted."
    page.figure(profile_figure(result), caption, directory / "harmonic.png")


def _add_fits(page: Page, alone: Multipoles, both: Multipoles | None) -> None:
    page.heading("The dipole and the quadrupole")
    page.text(
        "The flux is fitted as 1 + d·n + n·Q·n / 2, in ICRS, through the exposure. A partial sky "
        "mixes multipoles, so each fit assumes that there are no higher ones. d_z and Q_zz are as "
        "right as the exposure in declination is."
    )
    fits = {"Dipole alone": alone} | ({"With a quadrupole": both} if both else {})
    cells = [
        {
            "Dipole's amplitude": fit.amplitude,
            "Right ascension": fit.ra,
            "Declination": fit.dec,
            "Galactic l, b": f"{fit.l_deg:.0f}°, {fit.b_deg:.0f}°",
            **{name: fit.components.get(name) for name in COMPONENTS},
            "Quadrupole's amplitude": fit.quadrupole_amplitude,
            "p-value": fit.test,
        }
        for fit in fits.values()
    ]
    rows = ([name, *(one[name] or "" for one in cells)] for name in cells[-1] if cells[-1][name])
    caption = "The dipole is tested against isotropy"
    caption += ", and the quadrupole against a dipole alone." if both else "."
    page.table(["", *fits], rows, caption)


def _add_bins(page: Page, result: DipoleResult, directory: Path) -> None:
    page.heading("By energy")
    rows = [
        [
            one.range_in_words,
            f"{one.n_events:,}",
            one.first_harmonic.amplitude,
            one.first_harmonic.phase,
            one.first_harmonic.test,
            one.dipole.amplitude if one.dipole else "–",
            one.dipole.components["d_z"] if one.dipole else "–",
        ]
        for one in result.bins
    ]
    page.table(
        ["Energies", "Events", "First harmonic", "Phase", "Local p-value", "Dipole", "d_z"],
        rows,
        f"The p-values do not allow for there being {len(rows)} ranges.",
    )
    caption = (
        "Bars are 68% intervals, and triangles 95% upper limits. An open circle is a phase that "
        "the data do not determine."
    )
    page.figure(energy_figure(result.bins), caption, directory / "energy.png")

"""The page of a search, section by section."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_lists import add_lists, mapped_exposure
from rayknit.report.sky_search.figures import list_checks, local_scan, null_tail
from rayknit.report.sky_search.listing import add_list
from rayknit.report.sky_search.source_figures import mark_sources
from rayknit.report.sky_search.sources import add_sources
from rayknit.sky.inference.search import SIGNIFICANT_SIGMA, SearchResult
from rayknit.sky.inference.significance import PValue
from rayknit.sky.inputs.named import NAMED_OBJECTS
from rayknit.sky.inputs.targets import in_words

_MAX_NAMED = 8
_NO_BREAKS = str.maketrans(" -", "\N{NO-BREAK SPACE}\N{NON-BREAKING HYPHEN}")

_NULL_SKIES = {
    "isotropic": "keep the measured energies and draw every direction from the exposure",
    "scrambled": "keep each event's energy and declination and draw its right ascension anew",
    "given dipole": "keep the measured energies and draw every direction from the exposure times a "
    "dipole of {}",
    "fitted dipole": "keep the measured energies and have the list's own dipole, {}. Each is drawn "
    "so that its events have the list's mean direction, which allows for the fit",
}
_METHODS = {"direct": "by counting", "splitting": "by multilevel splitting"}
_METHODS["importance sampling"] = "by importance sampling, from skies that lean to high scores"


def search_page(result: SearchResult, events: Table, directory: Path, maps: Maps | None) -> Page:
    """Put a search and its table of `events` into words, and save its maps on the way."""
    page = Page(
        f"Source search: {result.events.name}",
        f"{result.n_events:,} events at or above {result.min_energy_eev:g} EeV, "
        f"exposure '{result.exposure.name}'",
    )
    lists = list_maps(result, maps)
    _add_result(page, result)
    _add_map(page, result, lists, directory / "skymap.png")
    add_significance(page, result)
    _add_scan(page, result)
    add_sources(page, result)
    _add_members(page, result, events)
    _add_further_trials(page, result)
    lists.add_circles(page, directory)
    add_lists(page, result.data, result.common_bands)
    add_input(page, result)
    page.provenance(result.provenance)
    return page


def in_sigmas(p: PValue) -> str:
    """Return a significance as a page shows it."""
    return f"{p.in_sigmas(2)}σ".replace("-", "−")


def _allowance(scanned: tuple[str, ...] | None) -> str:
    if scanned is None:
        return "Null skies went through the same test, so the p-value allows for whatever it scans."
    if not scanned:
        return "The test scans nothing, so its p-value is that of this one choice of settings."
    listed = " and ".join(filter(None, [", ".join(scanned[:-1]), scanned[-1]]))
    return f"The p-value allows for the search over {listed}."


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _add_result(page: Page, result: SearchResult) -> None:
    p = result.headline.p
    page.key_figures(
        {
            "p-value": str(p),
            "Significance, one-sided": in_sigmas(p),
            "Events": f"{result.n_events:,}",
            "Headline test": result.headline.name,
        }
    )
    add_verdict(page, result)


def add_verdict(page: Page, result: SearchResult) -> None:
    """Say what the p-value means and what it allows for, and add the notes."""
    p = result.headline.p
    if p.significance >= SIGNIFICANT_SIGMA:
        verdict = (
            f"The list departs from {result.null_kind} skies: "
            f"{'fewer than' if p.is_bound else 'about'} 1 in {_rounded(1 / p.value):,.0f} of them "
            f"scores as high{', at 95% confidence' * p.is_bound}."
        )
    elif p.is_bound:
        verdict = (
            "The score lies beyond the null skies' reach, but they are too few to establish "
            f"{SIGNIFICANT_SIGMA:g}σ."
        )
    else:
        verdict = (
            f"No significant pattern is found: {_rounded(100 * p.value):g}% of "
            f"{result.null_kind} skies score at least as high, which is short of "
            f"{SIGNIFICANT_SIGMA:g}σ."
        )
    if result.targets is not None:
        verdict += (
            f" The search was aimed at {in_words(result.targets)}. Its p-value holds only if that "
            "choice owes nothing to these events."
        )
    page.text(
        f"{verdict} {_allowance(result.headline.description.scanned)} It does not allow for "
        "other lists, selections or tests that were tried."
    )
    for note in result.notes:
        page.note(note)


def list_maps(result: SearchResult, maps: Maps | None) -> ListMaps:
    """Map the events that the result is about: after a scan, those above the best threshold."""
    events, threshold = result.events, result.best_threshold_eev
    shown, whole = events.energy_eev >= threshold, events.directions[result.members]
    for source in result.sources:
        whole = np.vstack([whole, *(line[::10] for line in source.outlines(0.95))])
    if result.targets is not None and len(result.targets.names) <= _MAX_NAMED:
        whole = result.targets.directions
    exposure = mapped_exposure(result.data).above(threshold)
    return ListMaps(events.directions[shown], events.energy_eev[shown], exposure, maps, whole)


def _add_map(page: Page, result: SearchResult, lists: ListMaps, path: Path) -> None:
    threshold, targets = result.best_threshold_eev, result.targets
    shown = result.events.energy_eev >= threshold
    title = f"{shown.sum():,} events at or above {threshold:g} EeV; p-value {result.headline.p}"
    chart = lists.events(title, result.members[shown])
    mark_sources(chart, result.sources, threshold)
    if targets is not None:
        look: dict[str, Any] = {"color": "#c2185b", "zorder": 4}
        chart.line(targets.directions, marker="D", ms=5, mec="white", ls="", label="target", **look)
        if len(targets.names) <= _MAX_NAMED:
            unnamed = np.array([name not in NAMED_OBJECTS for name in targets.names])
            chart.objects(np.array(targets.names)[unnamed].tolist(), targets.directions[unnamed])
            if result.headline.scan_table and result.headline.scan_table.radii_deg:
                radius = result.headline.scan_point.radius_deg
                for centre in targets.directions:
                    chart.circle(centre, radius, label=f"best radius, {radius:g}°", **look)
    caption = "Arrival directions, in an equal-area projection."
    if result.scan is not None:
        caption += " This map and the others show the events above the scan's best threshold."
    page.figure(chart.finish(), caption, save_as=path)


def add_significance(page: Page, result: SearchResult) -> None:
    """Add the section on how the p-value was found."""
    trial, kept = result.headline, _NULL_SKIES[result.null_kind].format(result.dipole)
    page.heading("How the p-value was found")
    page.text(
        f"The headline test, '{trial.name}', was fixed before the list was scored. "
        f"{trial.description.method} It gives the statistic {trial.statistic:.2f}. The same test "
        f"ran on {trial.p.n_skies:,} null skies, which {kept}. The "
        f"p-value follows {_METHODS[trial.p.method]}, with no fit or extrapolation."
    )
    if trial.p.is_bound:
        page.note("The score lies beyond the null skies' reach, so the p-value is an upper bound.")
    else:
        page.text("Its error is that of the finite number of skies.")
    page.figure(null_tail(trial.null, trial.statistic), "The headline test on null skies.")


def _add_scan(page: Page, result: SearchResult) -> None:
    trial = result.headline
    figure = None if trial.scan_table is None else local_scan(trial.scan_table)
    if trial.scan_point is None:
        return
    page.heading("The headline test's scan")
    text = f"The most significant point of the scan has {trial.scan_point}."
    if (local := getattr(trial.scan_point, "local_p_value", None)) is not None:
        text += f" Its local p-value is {local:.1e}"
        if not trial.p.is_bound and trial.description.scanned:
            text += f", and the scan costs a factor of {_rounded(trial.p.value / local):,.10g}"
        text += "."
    page.text(text)
    if figure is not None and trial.scan_table is not None:
        caption = "A local significance does not allow for the scan. Deficits are shown as 0."
        if trial.scan_table.radii_deg is None:
            caption += " These are rough: above 0.8σ they are extrapolated from few null skies."
        page.figure(figure, caption)


def _add_members(page: Page, result: SearchResult, events: Table) -> None:
    page.heading("Which events")
    if result.membership is None:
        test = "A search at targets" if result.targets else f"The test '{result.headline.name}'"
        page.text(f"{test} gives no probabilities for single events.")
        return
    prior = (result.membership_prior or "not stated by the test").rstrip(".")
    page.text(
        "events.ecsv gives each event's probability of belonging to a pattern, under this prior: "
        f"{prior}."
    )
    members = events[result.members]
    if not result.is_significant:
        page.text(
            "No members are named, since the sky's rank among the null skies is short of "
            f"{SIGNIFICANT_SIGMA:g}σ. Isotropic skies also have events that look like members."
        )
    elif not len(members):
        page.text("No single event has a probability above 0.5.")
    else:
        columns = {"Input row": "d", "RA (°)": ".1f", "Dec (°)": "+.1f", "l (°)": ".1f"}
        columns |= {"b (°)": "+.1f", "Energy (EeV)": ".1f", "Probability": ".2f"}
        names = ["row", "ra", "dec", "l", "b", "energy", "membership"]
        if len(result.sources) > 1:
            columns, names = {"Source": "d"} | columns, ["source", *names]
        if "list" in members.colnames:
            columns, names = {"List": "d"} | columns, ["list", *names]
        cells = members.iterrows(*names)
        rows = sorted(cells, key=lambda row: -row[-1])
        caption = f"{len(rows)} events have a probability above 0.5."
        add_list(page, columns, rows, "events.ecsv", caption)


def _add_further_trials(page: Page, result: SearchResult) -> None:
    if not result.further_trials:
        return
    page.heading("Further trials")
    page.text(
        "These tests ran on the same kind of null skies. Each p-value is corrected for its own "
        "scan, but not for the other tests. They are further trials: to quote the smallest in "
        "place of the headline would overstate the evidence, by a factor of up to "
        f"{len(result.further_trials) + 1}."
    )
    rows = []
    for trial in result.further_trials:
        local = getattr(trial.scan_point, "local_p_value", None)
        cells = (
            trial.name,
            str(trial.p),
            in_sigmas(trial.p),
            "" if local is None else f"{local:.1e}",
        )
        rows.append([*(cell.translate(_NO_BREAKS) for cell in cells), trial.scan_point or ""])
    page.table(
        ["Test", "p-value", "Significance", "Local\N{NO-BREAK SPACE}p", "Most significant point"],
        rows,
        "A local p-value is that of one point of the scan, and is no measure of evidence.",
    )


def add_input(page: Page, result: SearchResult) -> None:
    """Add the section that compares the list with its exposure."""
    events = result.events
    page.heading("The list against its exposure")
    page.figure(
        list_checks(events.directions, events.energy_eev, result.exposure),
        f"The {result.n_events:,} events, and what {'the dipole' if result.dipole else 'isotropy'} "
        f"gives under the exposure '{result.exposure.name}'.",
    )

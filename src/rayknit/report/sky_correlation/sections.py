"""The page of a correlation, section by section."""

from pathlib import Path

import numpy as np

from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_circles import ListMaps
from rayknit.report.sky_correlation import figures
from rayknit.report.sky_lists import add_lists
from rayknit.report.sky_search import sections as shared
from rayknit.sky.correlation.assumptions import NO_FIELD
from rayknit.sky.inference.correlate import CorrelationResult
from rayknit.sky.inference.search import SIGNIFICANT_SIGMA

_MAX_LISTED = 50


def correlation_page(result: CorrelationResult, directory: Path, maps: Maps | None) -> Page:
    """Put a correlation into words, and save its maps on the way."""
    search, lines = result.search, result.summary()[1]
    events = f"{search.events.name}: {lines['events']}; exposure '{search.exposure.name}'"
    page = Page(result.test.summary()[0], events)
    page.key_figures(
        {
            "p-value": str(search.headline.p),
            "Significance, one-sided": shared.in_sigmas(search.headline.p),
            "TS": f"{result.statistic:.1f}",
            "Signal fraction": f"{result.signal_fraction:.1%}",
        }
    )
    shared.add_verdict(page, search)
    if search.is_significant:
        page.text(
            "That rejects the null skies. It does not show that these objects are the sources: "
            "any others that put events in the same places would do as well."
        )
    else:
        page.note(
            f"Below {SIGNIFICANT_SIGMA:g}σ the fit, and the shares of the fields and the objects, "
            "may describe nothing but chance."
        )
    lists = shared.list_maps(search, maps)
    caption = "The model with its isotropic part, and the events, above the threshold."
    page.figure(figures.model_beside_data(result, lists), caption, directory / "skymap.png")
    _add_fit(page, result, lines)
    _add_fields(page, result)
    _add_objects(page, result, lists)
    shared.add_significance(page, search)
    lists.add_circles(page, directory)
    add_lists(page, search.data, search.common_bands)
    shared.add_input(page, search)
    page.provenance(result.provenance)
    return page


def _add_fit(page: Page, result: CorrelationResult, lines: dict[str, str]) -> None:
    page.heading("The fit")
    page.text(f"The best fit has {result.best}.")
    shown = "weights", "attenuation", "signal fraction", "angle", "further blur"
    page.facts({key.capitalize(): lines[key] for key in shown if key in lines})
    caption = (
        "Left: the TS against the threshold. Right: the likelihood at the marked threshold. "
        "Contours, and the intervals above, where the TS falls by 1, follow Wilks's theorem. They "
        "hold for a significant signal, and do not allow for the choice of threshold or field."
    )
    if not result.test.assumed.is_augers:
        caption += " On the right is the best field alone, so its TS is not the test's."
    page.figure(figures.likelihood(result), caption)


def _add_fields(page: Page, result: CorrelationResult) -> None:
    if len(result.fields) == 1:
        return
    page.heading("The fields")
    rows = [
        [
            "no coherent deflection" if name == NO_FIELD else name,
            f"{share:.1%}",
            f"{ts:.1f}",
            f"{f:.1%}",
        ]
        for name, share, ts, f in result.fields
    ]
    page.table(
        ["Field", "Share", "Its own TS", "Its signal fraction"],
        rows,
        "A share is the field's part of the mean likelihood ratio, from equal priors. It compares "
        "these models with each other, and the Galaxy's field may be none of them.",
    )


def _add_objects(page: Page, result: CorrelationResult, lists: ListMaps) -> None:
    page.heading("The objects")
    caption = "The best fit without its isotropic part, and the brightest objects."
    page.figure(figures.catalogue_map(result, lists), caption)
    rows = [
        [name, f"{ra:.1f}", f"{dec:+.1f}", "–" if np.isnan(mpc) else f"{mpc:.1f}", f"{share:.1%}"]
        + [f"{count:.1f}" for count in counts]
        for name, ra, dec, mpc, share, *counts in result.objects[:_MAX_LISTED].iterrows()
    ]
    columns = ["Object", "RA (°)", "Dec (°)", "Distance (Mpc)", "Share of the flux"]
    caption = (
        "The flux is that outside the Galaxy, after the attenuation. The model sends the expected "
        "events through the field and the exposure; the attributed ones add up each event's "
        "probability of coming from the object."
    )
    if len(result.objects) > _MAX_LISTED:
        caption = f"These are the first {_MAX_LISTED}; objects.ecsv has all. {caption}"
    page.table([*columns, "Events expected", "Attributed"], rows, caption)

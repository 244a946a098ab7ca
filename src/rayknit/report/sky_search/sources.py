"""The sources of a search: their files, their keys and their section."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Column

from rayknit.report.page import Page
from rayknit.report.sky_search.listing import add_list
from rayknit.report.sky_search.source_figures import source_figure
from rayknit.sky.inference.search import SearchResult
from rayknit.sky.source_fit import CatalogueObject, Source
from rayknit.sky.source_fit.several import FURTHER_BAYES_FACTOR

REGION_FILE = "region_{}.fits.gz"


def write_regions(result: SearchResult, directory: Path) -> None:
    """Write each source's probability map."""
    for number, source in enumerate(result.sources, 1):
        header = {
            "SOURCE": (number, "from 1, the strongest first"),
            "LOGBAYES": (round(source.log_bayes_factor, 3), "ln of the Bayes factor"),
        }
        source.region.write(directory / REGION_FILE.format(number), header)


def columns(result: SearchResult) -> dict[str, Column]:
    """Return the columns of the events' table that tell the sources apart."""
    if not result.sources:
        return {}
    memberships = np.array([source.membership for source in result.sources])
    likeliest = np.where(result.members, memberships.argmax(axis=0) + 1, 0)
    found = {"source": Column(likeliest, description="a member's likeliest source, from 1")}
    for number, membership in enumerate(memberships, 1):
        words = f"probability of being from source {number}"
        found[f"membership_{number}"] = Column(membership.round(6), description=words)
    return found


def record(result: SearchResult) -> dict[str, Any]:
    """Return the keys of result.json. Two of them repeat the strongest source."""
    sources = []
    for number, source in enumerate(result.sources, 1):
        objects = _objects(result, source)
        further = {
            "member_rows": result.events.rows[source.members],
            "member_lists": result.data.recorded_by[source.members] + 1,
            "catalogue_objects": None if objects is None else [one._asdict() for one in objects],
            "region_file": REGION_FILE.format(number),
        }
        sources.append(source.as_dict() | further)
    return {
        "source": sources[0] if sources else None,
        "catalogue_objects": sources[0]["catalogue_objects"] if sources else None,
        "sources": sources,
    }


def add_sources(page: Page, result: SearchResult) -> None:
    """Add a section on the method, and one for each source."""
    if not result.sources:
        return
    n_sources = len(result.sources)
    page.heading("Where the events come from")
    page.text(
        f"{'One source is' if n_sources == 1 else f'{n_sources} sources are'} fitted. A source may "
        "leave a straight track, on which events are moved by D Z / E and blurred by T Z / E; a "
        "pattern through one of nine models of the Galactic field; or a plain blob. Its regions "
        "are credible ones. They weigh all three, and allow for a field that differs from the "
        "models by about as much as those do from each other."
    )
    page.text(
        "A source's own significance is a lower bound that allows for the whole sky: without the "
        "source, a Bayes factor of B arises in at most 1 of B skies. It is not the search's "
        f"p-value. Of several sources each needs {FURTHER_BAYES_FACTOR:.0f}, which is 3σ, above "
        "all that the others could send through any of the fields."
    )
    for number, source in enumerate(result.sources, 1):
        _add_source(page, result, source, number)


def _objects(result: SearchResult, source: Source) -> list[CatalogueObject] | None:
    return None if result.catalogue is None else source.objects_in_region(result.catalogue)


def _add_source(page: Page, result: SearchResult, source: Source, number: int) -> None:
    events, objects = result.events, _objects(result, source)
    page.heading(f"Source {number}")
    page.facts(source.summary()[1] | {"Probability map": REGION_FILE.format(number)})
    shown = events.energy_eev >= result.best_threshold_eev
    given = events.directions[shown], events.energy_eev[shown], source.members[shown]
    caption = (
        "Left: the sky around the source, with celestial north up. Right: what its events favour. "
        "The nuclei and the models are those of a source that is seen through the field."
    )
    if source.is_deflected:
        caption += " Below them: the members' distance along the straight track."
    page.figure(source_figure(*given, source, objects or ()), caption)

    if len(parts := source.region.parts(0.95)) > 1:
        formats = {"RA (°)": ".1f", "Dec (°)": "+.1f", "l (°)": ".1f", "b (°)": "+.1f"}
        formats |= {"Probability": ".2f", "Area (deg²)": ",.1f"}
        rows = [part.as_dict().values() for part in parts]
        add_list(page, formats, rows, "result.json", "The parts of the 95% region.")
    if objects is None or result.catalogue is None:
        return
    n_objects = len(result.catalogue.names)
    page.text(f"The 95% region holds {len(objects)} of the catalogue's {n_objects:,} objects.")
    formats = {"Object": "", "RA (°)": ".2f", "Dec (°)": "+.2f", "From the best fit (°)": ".1f"}
    formats |= {"Smallest region with it": ".0%", "Probability": ".3f"}
    caption = (
        "The probability that an object is the source starts from even odds that the catalogue "
        "holds it, and the same for every object. An object can lie in the region by chance."
    )
    add_list(page, formats, objects, "result.json", caption)

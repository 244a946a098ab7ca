"""What a report says about the lists of several observatories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from rayknit.report.page import Page
from rayknit.sky.inference.common_band import DISAGREEMENT, CommonBand, common_bands
from rayknit.sky.inputs import Dataset
from rayknit.sky.physics.exposure import Exposure


def _trusts_weights(data: Dataset) -> bool:
    """Say whether there are weights, and whether the lists' thresholds and fluxes bear them out."""
    if data.observatories[0].weight is None or len(set(data.thresholds_eev)) > 1:
        return False
    return all(band.p_values.get("flux", 1) >= DISAGREEMENT for band in common_bands(data))


def mapped_exposure(data: Dataset) -> Exposure:
    """Return the exposure for maps. Weights that the lists contradict would fake an excess."""
    return data.exposure if _trusts_weights(data) else data.null_exposure


def lists_record(data: Dataset, bands: Sequence[CommonBand]) -> dict[str, Any]:
    """Return the keys ``lists`` and ``common_bands`` of ``result.json``."""
    lists = [
        {"name": events.name, "n_events": len(events), "observatory": site.as_dict()}
        for events, site in zip(data.lists, data.observatories, strict=True)
    ]
    return {"lists": lists, "common_bands": bands}


def add_lists(page: Page, data: Dataset, bands: Sequence[CommonBand]) -> None:
    """Add the section on the observatories and their agreement, if there are several."""
    if len(data.lists) == 1:
        return
    page.heading("The observatories")
    added_by = "their weights" if _trusts_weights(data) else "their numbers of events"
    page.text(
        "Null skies keep each event's observatory and energy, and draw its direction from that "
        "observatory's exposure. So each list keeps its own size and spectrum. The maps add "
        f"the exposures by {added_by}."
    )
    rows = []
    for place, (events, site) in enumerate(zip(data.lists, data.observatories, strict=True), 1):
        widths = _cell(site.angular_resolution_deg, "g"), _cell(site.energy_resolution, ".0%")
        scale = f"{site.energy_scale:g}, {site.energy_power:g}"
        rows.append([place, events.name, site.name, len(events), _cell(site.weight, "g"), scale])
        rows[-1] += widths
    columns = ["List", "File", "Exposure", "Events", "Weight", "Energy scale, power"]
    page.table([*columns, "Resolution (°)", "In energy"], rows)
    if not bands:
        page.text("The observatories have no band of declinations in common to be compared in.")
        return
    columns = ["Lists", "Dec (°)", "From (EeV)", "Events", "Flux ratio", "p, flux", "p, spectrum"]
    page.table(
        [*columns, "p, RA"],
        map(_band_row, bands),
        "The agreement in the common band. The ratio is the second list's flux over the first's. "
        "The tests hold whatever the sky is like, and need five events of each list.",
    )
    if data.observatories[0].weight is None:
        page.text("Fluxes are not compared, since the observatories have no weights.")
    for band in bands:
        if band.matching_energy_factor is not None:
            page.text(
                "The flux of list {1} would equal that of list {0} if its energies were multiplied "
                "by about {2:.2f}.".format(*band.lists, band.matching_energy_factor)
            )
    page.figure(
        _coverage(data, bands),
        "Left: each list's declinations, and what isotropy gives; common bands are shaded. Right: "
        "each list's energies on the common scale, over its whole field of view.",
    )


def _cell(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _band_row(band: CommonBand) -> list[str]:
    ratio = _cell(band.flux_ratio, ".2f")
    ratio += "" if band.flux_ratio is None else f" ± {band.flux_ratio_error:.2f}"
    tests = band.flux_p_value, band.spectrum_p_value, band.right_ascension_p_value
    return [
        "{} and {}".format(*band.lists),
        "{:+.0f} to {:+.0f}".format(*band.dec_range_deg),
        f"{band.min_energy_eev:g}",
        "{} and {}".format(*band.n_events),
        ratio,
        *(_cell(p, ".2g") for p in tests),
    ]


def _coverage(data: Dataset, bands: Sequence[CommonBand]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    edges, fine = np.linspace(-90, 90, 13), np.radians(np.linspace(-90, 90, 361))
    for index, (events, site) in enumerate(zip(data.lists, data.observatories, strict=True)):
        colour, label = f"C{index}", f"{index + 1}: {site.name}"
        shares = np.histogram(np.degrees(np.arcsin(events.directions[:, 2].clip(-1, 1))), edges)[0]
        shares = shares / len(events)
        errors, centres = np.sqrt(shares / len(events)), (edges[1:] + edges[:-1]) / 2
        left.errorbar(centres + index - 0.5, shares, errors, fmt="o", ms=3, lw=1, color=colour)
        density = site.exposure.density_at(torch.tensor(np.sin(fine))).numpy() * np.cos(fine)
        left.plot(np.degrees(fine), 2 * np.pi * density * np.radians(np.diff(edges)[0]), colour)
        counts = np.arange(len(events), 0, -1)
        right.step(np.sort(events.energy_eev), counts, color=colour, label=label)
    for band in bands:
        left.axvspan(*band.dec_range_deg, color="#d8dde5", alpha=0.5, lw=0)
    left.set(xlabel="Declination (°)", ylabel="Share of the list in 15°", xticks=edges[::2])
    right.set(yscale="log", xlabel="Energy (EeV)", ylabel="Events at or above")
    for text in right.legend().get_texts():
        text.set_parse_math(False)
    return figure

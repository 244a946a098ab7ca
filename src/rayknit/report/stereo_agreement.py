"""The report of a comparison of observed with simulated events."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from rayknit.output import PathLike
from rayknit.report.page import Page
from rayknit.report.stereo_evaluation.evaluation_page import unbroken
from rayknit.stereo.agreement import result
from rayknit.stereo.agreement.differences import Difference, Histograms
from rayknit.stereo.agreement.quantities import EVENTS, INTENSITY, OF_A_TELESCOPE, SHARE, TELESCOPE
from rayknit.stereo.agreement.result import AGREES, MATTERS, SMALL, UNUSED, Agreement

FILES = (*result.FILES, "report.html")
_WIDTH, _COLUMNS = 11.7, 4
_COLOURS = {MATTERS: "#c62828", UNUSED: "#a05a00", SMALL: "#a05a00", AGREES: "black"}
# Other image parameters are drawn only if they differ.
_ALWAYS_DRAWN = (
    *("hillas_intensity", "hillas_length", "hillas_width", "hillas_skewness", "timing_slope"),
    *("timing_deviation", "leakage_intensity_width_2", "concentration_pixel"),
    *("morphology_n_pixels", "morphology_n_islands", "intensity_min", "peak_time_std"),
)
_Judged = tuple[Difference, str]


def write_agreement(agreement: Agreement, directory: PathLike) -> None:
    """Write the table, ``result.json`` and ``report.html`` into an existing directory."""
    agreement.write(directory)
    page = Page("Observed and simulated events", agreement.conclusion)
    page.facts(agreement.facts())
    for note in agreement.notes:
        page.note(note)
    page.text(
        "The simulation is weighted to the observed pointings, spectrum, offsets and share of "
        "gamma rays, and errors count a reused shower once. Two samples of one kind are found to "
        f"differ with a chance of at most {100 * agreement.settings.false_alarm:g}%. A shift of "
        f"about {agreement.visible_shift:.2f} σ would be found."
    )
    if agreement.differs:
        page.heading("Differences")
        page.table(
            ["Quantity", "Of", "Change", "Shift (σ)", "Spread", "Verdict"],
            (_row(*pair) for pair in agreement.ranked() if pair[1] != AGREES),
            "Observed against simulated, among images or events of a like size. A difference "
            f"matters from a shift or a change of spread of {agreement.settings.least_shift:g}, "
            "or from a change of 5% in energy, 10% in light or 15% in a telescope's share, unless "
            "the model does not read that parameter.",
        )
    groups: dict[str, list[_Judged]] = {}
    for pair in zip(agreement.differences, agreement.verdicts, strict=True):
        groups.setdefault(pair[0].group, []).append(pair)
    telescopes = [groups.pop(name) for name in list(groups) if name.startswith(TELESCOPE)]
    for name, own in groups.items():
        page.heading("Events" if name == EVENTS else f"Images of the telescopes of {name}")
        own = [(d, v) for d, v in own if name == EVENTS or d.name in _ALWAYS_DRAWN or v != AGREES]
        page.figure(
            overlay_figure(own),
            "Points are observed, and the band is the simulation with its error. The outer bins "
            "hold all that lies beyond them.",
        )
    if telescopes:
        page.heading("Single telescopes")
        page.figure(
            telescope_figure([pair for own in telescopes for pair in own]),
            "The change from simulated to observed. Red matters, and brown is real but small.",
        )
    page.provenance(agreement.provenance)
    page.write(Path(directory, "report.html"))


def _row(found: Difference, verdict: str) -> list[str]:
    (change, shift, spread) = found.change, found.shift, found.spread
    figures = (
        f"{change.value:+.1%} ± {change.error:.1%}",
        f"{shift.value:+.2f} ± {shift.error:.2f}",
        f"{spread.value:+.0%} ± {spread.error:.0%}",
    )
    return [found.name, *map(unbroken, (found.group, *figures, verdict))]


def overlay_figure(judged: Sequence[_Judged]) -> Figure:
    """Draw both sets' distributions of each quantity."""
    n_rows = -(-len(judged) // _COLUMNS)
    figure = Figure(figsize=(_WIDTH, 2.1 * n_rows))
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.13 / n_rows, "top": 1 - 0.2 / n_rows}
    cells = figure.add_gridspec(n_rows, _COLUMNS, hspace=0.5, wspace=0.08, **margins)
    for index, (found, verdict) in enumerate(judged):
        axes = figure.add_subplot(cells[index])
        if found.histograms:
            _overlay(axes, found.histograms)
        title = f"{found.name}\n{found.shift.value:+.2f} ± {found.shift.error:.2f} σ, {verdict}"
        axes.set_title(title, fontsize=9, color=_COLOURS[verdict], y=1)
    return figure


def _overlay(axes: Axes, drawn: Histograms) -> None:
    edges, places = drawn.edges, np.log(drawn.edges) if drawn.logarithmic else drawn.edges
    (seen, made), (seen_error, made_error) = np.array([drawn.shares, drawn.errors]) / np.diff(
        places
    )
    centres = (places[1:] + places[:-1]) / 2
    axes.stairs(made, edges, color="C0")
    axes.stairs(
        made + made_error, edges, baseline=made - made_error, fill=True, color="C0", alpha=0.3
    )
    centres = np.exp(centres) if drawn.logarithmic else centres
    axes.errorbar(centres, seen, seen_error, fmt=".k", ms=3, elinewidth=0.7)
    axes.set(xscale="log" if drawn.logarithmic else "linear", xlim=edges[[0, -1]], yticks=[])
    axes.set_ylim(bottom=0)
    steps = (1, 3) if np.ptp(places) < np.log(300) else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps) if drawn.logarithmic else MaxNLocator(5))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelsize=8)


def telescope_figure(judged: Sequence[_Judged]) -> Figure:
    """Draw the changes of each telescope."""
    ids = list(dict.fromkeys(found.group for found, _ in judged))
    figure = Figure(figsize=(_WIDTH, 1.2 + 0.2 * len(ids)), layout="constrained")
    names = SHARE, INTENSITY, *OF_A_TELESCOPE
    for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
        for found, verdict in (pair for pair in judged if pair[0].name == name):
            value, error = 100 * found.change.value, 100 * found.change.error
            row = ids.index(found.group)
            axes.errorbar(value, row, xerr=error, fmt="o", ms=4, color=_COLOURS[verdict])
        axes.axvline(0, color="grey", lw=0.7)
        axes.set(xlabel=f"{name} (%)", ylim=(len(ids) - 0.5, -0.5))
        axes.set_yticks(range(len(ids)), ids)
    return figure

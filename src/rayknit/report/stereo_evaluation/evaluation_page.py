"""The report of an evaluation."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from rayknit.report.page import Page
from rayknit.report.stereo_evaluation import evaluation_figures as figures
from rayknit.stereo.evaluation.assessment import HEADLINE, Evaluation
from rayknit.stereo.evaluation.metrics.comparison import Key
from rayknit.stereo.evaluation.metrics.definitions import GAMMA_EFFICIENCY, METRICS, Metric

FILES = ("metrics.ecsv", "importance.ecsv", "performance.png", "result.json", "report.html")
_ONE_IMAGE = "standard: random forests for the disp, its side, the energy and the class."
_STEREO = (
    "standard: HillasReconstructor with random forests. disp: sign-resolving disp. boosted: "
    "boosted residuals on top of both."
)
_SHAPES = ("angle", "energy", "bias")


def write_evaluation_report(evaluation: Evaluation, directory: Path) -> None:
    """Write ``report.html`` and ``performance.png`` into an existing directory."""
    metrics, chooser = evaluation.comparison.table(), evaluation.comparison.selected_by
    cut = f"{evaluation.settings.kept:.0%} most gamma-like"
    first = next(iter(evaluation.sample.methods))
    page = Page(f"Stereo evaluation: {first}", evaluation.summary()[0])
    add_overall(page, evaluation)
    if mismatches := evaluation.provenance["mismatches"]:
        page.note(f"The events do not fit the model's training. {' '.join(mismatches)}")

    if evaluation.pointings:
        _add_pointings(page, evaluation)

    page.heading("Against energy")
    panels = [[(metric, "all", "All events") for metric in _SHAPES]]
    caption = f"Bins with fewer than {evaluation.settings.min_showers} showers are left out."
    if chooser:
        panels.append([(metric, "common", cut) for metric in _SHAPES])
        panels.append([("auc", "all", "All events"), ("protons", "all", "All events")])
        panels[2].append(("angle", "own", f"{cut}, each by its own score"))
        caption = (
            f"Middle row: the {cut} gammas of each bin by the gammaness of {chooser}, the same "
            "events for every method. Bottom row: a bin's gammas against the protons of all "
            f"energies; and each method after its own cut, so on different events. {caption}"
        )
    page.figure(figures.curve_grid(metrics, panels), caption, directory / "performance.png")
    _add_ratios(page, evaluation, cut)

    page.heading("Distributions and stated errors")
    page.figure(
        figures.distributions(evaluation.sample),
        "All events. On the right, a gammaness that is a true probability follows the diagonal.",
    )
    coverage = [(f"{name}_coverage", "all", "All events") for name in ("direction", "energy")]
    if any(metric in metrics["metric"] for metric, *_ in coverage):
        third = ("direction_coverage", "common", cut)
        page.figure(
            figures.curve_grid(metrics, [[*coverage, third]]),
            "How often the stated 68% region holds the truth.",
        )
    if evaluation.importance is not None:
        page.heading("Feature importance")
        page.figure(
            figures.importance_figure(evaluation.importance),
            f"How much worse {evaluation.ranked} gets when one parameter is shuffled among the "
            "images of a telescope type; the most important first. This shows what the model "
            "relies on, not what it needs: parameters that it subtracts from each other all "
            "rank high, and one that another can replace ranks low.",
        )
    if evaluation.tuning:
        page.heading("Baselines")
        described = _ONE_IMAGE if "side" in evaluation.tuning else _STEREO
        page.text(f"{described} Tuning on held-out showers chose:")
        tuning = evaluation.tuning.items()
        page.facts({name: ", ".join(f"{k} = {v}" for k, v in c.items()) for name, c in tuning})
    page.heading("Input")
    page.text(", ".join(entry["name"] for entry in evaluation.provenance["inputs"]))
    page.provenance(evaluation.provenance)
    page.write(directory / "report.html")


def add_overall(page: Page, evaluation: Evaluation) -> None:
    """Add the first method's figures in large, and a table of all methods."""
    overall = evaluation.overall()
    first = next(iter(overall.values()))
    shown = [key for key in HEADLINE if key in first and np.isfinite(first[key][0])]
    page.key_figures({METRICS[key].label: METRICS[key].text_of(first[key]) for key in shown})
    metrics = [key for key in METRICS if any(key in found for found in overall.values())]
    page.table(
        ["Method", *(METRICS[key].label for key in metrics)],
        ([name, *_cells(found, metrics)] for name, found in overall.items()),
        "Resolutions are the 68% points of the distance to the true direction and of "
        "|E / E_true − 1|, for gammas; the bias is the median of E / E_true − 1. Protons left: "
        f"after the cut that keeps {GAMMA_EFFICIENCY:.0%} of the gammas. Coverage: how often the "
        "stated 68% region holds the truth. A failed event counts as a method's worst. Errors "
        "come from resampling whole showers.",
    )


def _add_pointings(page: Page, evaluation: Evaluation) -> None:
    page.heading("By pointing")
    overall = evaluation.overall()
    metrics = [key for key in METRICS if any(key in found for found in overall.values())]
    rows = [
        [
            unbroken(f"{at.zenith_deg:.0f}°, {round(at.azimuth_deg) % 360}°"),
            name,
            *_cells(f, metrics),
        ]
        for at in evaluation.pointings
        for name, f in at.comparison.overall().items()
    ]
    page.table(
        ["Zenith, azimuth", "Method", *(METRICS[key].label for key in metrics)],
        rows,
        "Each pointing's gammas are set against its own protons, with a cut of their own. All "
        "other figures on this page are of all pointings together.",
    )


def _cells(found: Mapping[str, np.ndarray], metrics: Sequence[str]) -> list[str]:
    return [unbroken(METRICS[k].text_of(found[k])) if k in found else "–" for k in metrics]


def unbroken(text: str) -> str:
    """Keep a value and its error on one line."""
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _add_ratios(page: Page, evaluation: Evaluation, cut: str) -> None:
    comparison, rows = evaluation.comparison, []
    shown = product(("angle", "energy", "protons"), ("all", "common"), evaluation.sample.methods)
    for metric, selection, method in shown:
        if (key := Key(method, metric, selection)) in comparison.curves:
            reference = comparison.reference(metric)
            value, ratio = (
                comparison.curves[key].replicates[-1],
                comparison.ratio(key, reference)[-1],
            )
            if method != reference and np.isfinite(ratio[0]):
                label = f"{METRICS[metric].label}, {cut if selection == 'common' else 'all'}"
                texts = METRICS[metric].text_of(value), Metric("Ratio", "").text_of(ratio)
                rows.append([label, method, *map(unbroken, texts), reference])
    if rows:
        caption = "Ratios on the same events and the same resamples; below 1 is better."
        page.table(["Figure", "Method", "Value", "Ratio", "To"], rows, caption)

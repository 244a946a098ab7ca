"""The stereo half of the demo: the shipped model on the shipped events."""

import tempfile
from pathlib import Path

import numpy as np

from rayknit.errors import InputError, require_extra
from rayknit.report.page import Page
from rayknit.report.stereo_evaluation.evaluation_figures import distributions
from rayknit.report.stereo_evaluation.evaluation_page import add_overall
from rayknit.report.stereo_event import event_figure
from rayknit.stereo.evaluation.assessment import evaluate
from rayknit.stereo.evaluation.evaluation_settings import EvaluationSettings
from rayknit.stereo.evaluation.explain import explain_row
from rayknit.stereo.inference.model import Model, load_model
from rayknit.stereo.io.application import apply_many
from rayknit.stereo.io.demo import demo_files, demo_night
from rayknit.stereo.io.reader import EventFile

FILES = ("report.html", "dl3/*")
_MODEL = "geant4-north"


def write_stereo_demo(directory: Path) -> str:
    """Write ``report.html`` and the data store ``dl3``, and return the figures as text."""
    model, (gammas, protons) = load_model(_MODEL), demo_files()
    settings = EvaluationSettings(energy_edges_tev=(0.01, 100), importance_events=0)
    result = evaluate([gammas], [protons], models=[model], settings=settings)
    title, lines = result.summary()
    page = Page("Stereo reconstruction: demo", f"The model {_MODEL} on {title}")
    add_overall(page, result)
    page.note(
        "The events are a small Geant4 simulation of 4 large and 9 medium telescopes at 20° "
        "zenith angle, none of them seen in training. The figures are not CTAO's performance."
    )
    page.heading("All events")
    page.figure(
        distributions(result.sample),
        "The network beside ctapipe's geometric reconstruction, on the same events.",
    )
    page.heading("Single events")
    page.text(
        "Each telescope sees the shower as an ellipse whose axis points to the source. The "
        "network says where each image puts the source and how precisely, and combines them."
    )
    for particle, path in ("gamma ray", gammas), ("proton", protons):
        with EventFile(path) as file:
            events = file.read(truth=True)
        n_images = np.bincount(events.event[model.predict(events).image_used])
        if explanation := explain_row(events, int(np.argmax(n_images == 5)), model):
            page.figure(event_figure(explanation), f"The first {particle} with five images.")
    page.heading("From runs to a source")
    try:
        require_extra("cta")
    except InputError as error:
        page.note(str(error))
        lines["Runs to a source"] = f"not run. {error}"
    else:
        lines["Runs to a source"] = _add_night(page, model, directory / "dl3")
    page.provenance(result.provenance)
    directory.mkdir(parents=True, exist_ok=True)
    page.write(directory / "report.html")
    return "\n".join([page.subtitle, *(f"  {name}: {text}" for name, text in lines.items())])


def _add_night(page: Page, model: Model, out: Path) -> str:
    """Take the shipped runs to a data store in `out`, and draw their source."""
    from rayknit.report.stereo_dl3 import add_sky, write_dl3_with_report
    from rayknit.stereo.dl3.dl3_settings import Source
    from rayknit.stereo.irf.compute import compute_irfs

    with tempfile.TemporaryDirectory() as scratch:
        runs, gammas = (result.out for result in apply_many(demo_night(), model, scratch))
        source = Source(ra_deg=39.5, dec_deg=48.7)
        store, look = write_dl3_with_report([runs], compute_irfs([gammas]).grid, out, source=source)
    page.text(
        "Two simulated runs on a source like the Crab went through 'rayknit stereo apply', 'irf' "
        "and 'dl3'. The folder dl3 beside this page is a data store for gammapy, with its own "
        "report. 'train' makes a model for your array, and 'evaluate' compares it with others."
    )
    page.note(
        "The runs have 0.03% of the real rate of protons, so the source stands out far more "
        "than a real one would."
    )
    add_sky(page, look)
    if not (excess := look.excess):
        raise RuntimeError("The shipped runs do not see their source.")
    return (
        f"{excess.excess:,.0f} gamma rays from a simulated source in {len(store.runs)} runs, "
        f"{excess.significance:.0f} sigma"
    )

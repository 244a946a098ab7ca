import json

import numpy as np
import pytest
from matplotlib.patches import Ellipse
from PIL import Image

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.report.demo.stereo import write_stereo_demo
from rayknit.report.stereo_event import event_figure
from rayknit.stereo.evaluation.explain import explain_row


@pytest.fixture(scope="module")
def explained(model, gamma_events):
    rows = np.flatnonzero(model.predict(gamma_events).is_valid)[:60]
    return [explain_row(gamma_events, row, model) for row in rows]


def distance(point, through, along):
    offset = point - through
    return abs(offset[:, 0] * along[:, 1] - offset[:, 1] * along[:, 0])


def test_the_drawn_axes_pass_the_true_source_and_the_true_core(explained):
    sky, ground = [], []
    for event in explained:
        long = event.events.column("hillas_length") > 2.5 * event.events.column("hillas_width")
        core = event.events.truth.core_m[0]
        sky += [*distance(event.true_source, event.centre, event.axis)[long]]
        ground += [*distance(core, event.ground_point, event.ground_axis)[long]]
    assert len(sky) > 40 and np.median(sky) < 0.1 and np.median(ground) < 12


def test_an_event_gets_the_same_result_as_in_its_file(model, gamma_file, gamma_events):
    expected = model.predict(gamma_events)
    row = np.flatnonzero(expected.is_valid)[7]
    event = stereo.explain_event(gamma_file, model, gamma_events.event_id[row])
    assert event.prediction.alt_deg[0] == pytest.approx(expected.alt_deg[row], abs=1e-4)
    assert np.nansum(event.prediction.image_weight) == pytest.approx(1, abs=1e-4)
    assert "<table>" in event._repr_html_() and "telescope weights" in str(event)


def test_the_drawn_ellipse_is_the_68_percent_contour(explained):
    event = explained[0]
    (axes,) = (axes for axes in event_figure(event).axes if "68%" in axes.get_title())
    (ellipse,) = (patch for patch in axes.patches if isinstance(patch, Ellipse))
    rim = ellipse.get_patch_transform().transform([(1, 0), (0, 1), (0.6, 0.8)]) - event.source
    precision = np.linalg.inv(event.prediction.direction_covariance_deg2[0])
    assert np.einsum("ni,ij,nj->n", rim, precision, rim) == pytest.approx(-2 * np.log(0.32))


def test_show_draws_an_event_without_truth(rayknit, model, gamma_file, edit_file, tmp_path):
    data, out = edit_file(gamma_file, {"simulation": None}), tmp_path / "event.png"
    status, printed, _ = rayknit("stereo", "show", data, "--model", "geant4-north", "--out", out)
    assert status == 0 and "gammaness" in printed and "truth" not in printed
    with Image.open(out) as picture:
        assert json.loads(picture.text["Description"])["inputs"][1]["sha256"] == model.sha256


def test_events_that_cannot_be_shown_are_refused(model, gamma_file, gamma_events, edit_file):
    alone = gamma_events.event_id[np.argmin(model.predict(gamma_events).is_valid)]
    with pytest.raises(InputError, match="no event with event_id 1"):
        stereo.explain_event(gamma_file, model, 1)
    with pytest.raises(InputError, match="needs two good images"):
        stereo.explain_event(gamma_file, model, alone)

    def second_run(rows):
        rows["obs_id"][-1], rows["event_id"][-1] = 5, alone

    twice = edit_file(gamma_file, {"dl1/event/subarray/trigger": second_run})
    with pytest.raises(InputError, match=r"Several runs have event .*: 208, 5"):
        stereo.explain_event(twice, model, alone)


def test_the_demo_report_has_the_figures_and_two_events(tmp_path, monkeypatch):
    """Without the extra for response functions. The wheel's test has the rest of the demo."""
    monkeypatch.setattr("rayknit.errors.find_spec", lambda module: None)
    assert "HillasReconstructor: angle 0.272" in write_stereo_demo(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 3 and "Angular resolution" in page

import json
import pickletools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.io import fits
from ctapipe.core import ToolConfigurationError, run_tool
from ctapipe.io import TableLoader
from ctapipe.tools.apply_models import ApplyModels
from ctapipe.tools.merge import MergeTool
from ctapipe.tools.process import ProcessorTool

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.evaluation.samples.stored import applied_model, find_model
from rayknit.stereo.io.export import IRF_CONFIG
from rayknit.stereo.io.origin import read_origin

EVENT_TABLES = "dl1/event", "dl2", "simulation/event"
ENERGY = "dl2/event/subarray/energy/RayknitEnergy"
PLUGIN = "--reconstructor=RayknitReconstructor", "--RayknitReconstructor.load_path=geant4-north"


def run(tool, directory, *arguments):
    log = f"--provenance-log={directory / 'provenance.log'}"
    assert run_tool(tool(), [*map(str, arguments), log], cwd=directory, raises=True) == 0


def process(source, out, *options):
    flags = "--write-showers", "--write-parameters", "--no-progress"
    run(ProcessorTool, out.parent, f"--input={source}", f"--output={out}", *flags, *options)
    return out


def apply_models(source, out, wrappers, *options):
    listed = [f"--reconstructor={path}" for path in wrappers]
    run(ApplyModels, out.parent, f"--input={source}", f"--output={out}", *listed, *options)
    return out


def assert_same_results(path, reference, n_valid):
    with TableLoader(path) as ours, TableLoader(reference) as theirs:
        found = ours.read_subarray_events()
        expected = theirs.read_subarray_events(stop=len(found))
    assert (found["event_id"] == expected["event_id"]).all()
    assert found["RayknitDirection_is_valid"].sum() >= n_valid
    columns = [name for name in expected.colnames if name.startswith("Rayknit")]
    assert len(columns) == 28
    for name in columns:
        assert found[name].unit == expected[name].unit
        atol = 1e-2 if found[name].unit == "m" else 1e-5
        np.testing.assert_allclose(found[name], expected[name], 1e-4, atol, err_msg=name)


@pytest.fixture(scope="module")
def applied(model, gamma_file, proton_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("applied")
    return [
        stereo.apply(path, model, directory / path.name).out for path in (gamma_file, proton_file)
    ]


@pytest.fixture(scope="module")
def wrappers(tmp_path_factory):
    return stereo.export("geant4-north", tmp_path_factory.mktemp("exported"))


def test_ctapipe_process_equals_apply(gamma_file, applied, model, tmp_path):
    out = process(gamma_file, tmp_path / "out.h5", "--max-events=20", *PLUGIN)
    assert_same_results(out, applied[0], n_valid=5)
    with stereo.EventFile(out) as file:
        assert applied_model([file]) == {"name": "geant4-north", "sha256": model.sha256}


def test_ctapipe_process_equals_apply_from_a_simtel_file(shared, pixel_model, tmp_path):
    (simtel,) = (shared / "stereo/data/formats").glob("*.simtel.zst")
    options = "--reconstructor=HillasReconstructor", "--write-images", PLUGIN[0]
    chosen = f"load_path={pixel_model.path}", "allow_mismatch=True"
    out = process(
        simtel, tmp_path / "out.h5", *options, *(f"--RayknitReconstructor.{x}" for x in chosen)
    )
    own = stereo.apply(out, pixel_model, tmp_path / "own.h5", allow_mismatch=True)
    assert_same_results(out, own.out, n_valid=1)


def test_ctapipes_tools_read_the_pixels_as_apply_does(pixel_model, edit_file, tmp_path):
    source = edit_file(stereo.demo_pixels(), {"simulation": None, "configuration/simulation": None})
    options = ["--RayknitReconstructor.min_telescopes=1"]
    own = stereo.apply(source, pixel_model, tmp_path / "own.h5", min_telescopes=1).out
    plugin = PLUGIN[0], f"--RayknitReconstructor.load_path={pixel_model.path}", *options
    assert_same_results(process(source, tmp_path / "a.h5", "--max-events=12", *plugin), own, 6)
    wrappers = stereo.export(pixel_model, tmp_path / "wrappers")
    out = apply_models(source, tmp_path / "b.h5", wrappers, "--chunk-size=100", *options)
    assert_same_results(out, own, n_valid=90)


def test_ctapipe_apply_models_equals_apply(proton_file, applied, wrappers, tmp_path, caplog):
    out = apply_models(proton_file, tmp_path / "out.h5", wrappers, "--chunk-size=700")
    assert_same_results(out, applied[1], n_valid=500)
    assert "different telescopes" not in caplog.text


def test_ctapipe_apply_models_on_a_file_without_telescope_pointing(
    shared, model, wrappers, tmp_path
):
    old = shared / "stereo/data/formats/gamma_prod5_ctapipe0.17.dl2.h5"
    out = apply_models(old, tmp_path / "out.h5", wrappers)
    assert_same_results(out, stereo.apply(old, model, tmp_path / "own.h5").out, n_valid=1)


def test_training_showers_are_recognised_in_ctapipes_output(proton_file, model, tmp_path):
    with SimulatedFile(proton_file, "proton") as file:
        truth = file.truth_table
    replace(model, training_showers=np.unique(truth["shower"])).save(tmp_path / "m.safetensors")
    wrappers = stereo.export(tmp_path / "m.safetensors", tmp_path / "wrappers")
    out = apply_models(proton_file, tmp_path / "out.h5", wrappers[:1])
    with SimulatedFile(out, "proton") as file:  # noqa: SIM117
        with pytest.raises(InputError, match="used to train the model applied to it"):
            file.refuse_own_training()

    shutil.copyfile(model.path, tmp_path / "m.safetensors")
    with pytest.raises(ToolConfigurationError, match="has changed since it was exported"):
        apply_models(proton_file, tmp_path / "again.h5", wrappers)


def test_ctapipe_apply_models_does_not_double_a_table(applied, wrappers, tmp_path):
    with pytest.raises(InputError, match="has a RayknitDirection table already"):
        apply_models(applied[1], tmp_path / "out.h5", wrappers, "--chunk-size=50")


def test_the_model_is_still_known_after_ctapipe_merge(applied, model, tmp_path):
    run(MergeTool, tmp_path, applied[1], f"--output={tmp_path / 'merged.h5'}")
    with stereo.EventFile(tmp_path / "merged.h5") as file:
        assert find_model(file).sha256 == model.sha256


def test_a_wrapper_holds_plain_strings_and_one_class(rayknit, model, tmp_path):
    status, printed, _ = rayknit(
        "stereo", "export", "--model", "geant4-north", "--out", tmp_path / "o"
    )
    assert status == 0 and printed.count("--reconstructor") == 3
    content = (tmp_path / "o" / "RayknitEnergy.pkl").read_bytes()
    assert {value for _, value, _ in pickletools.genops(content) if isinstance(value, str)} == {
        *("rayknit.stereo.io.plugin", "TableReconstructor"),
        *("model", "geant4-north", "sha256", model.sha256, "group", "energy"),
    }
    assert (tmp_path / "o" / "irf_tools.yaml").read_text() == IRF_CONFIG.read_text()


def test_the_plugin_needs_a_model(gamma_file, tmp_path):
    with pytest.raises(ToolConfigurationError, match="load_path"):
        process(gamma_file, tmp_path / "out.h5", PLUGIN[0])


def test_both_irf_tools_accept_our_output(applied, tmp_path):
    from ctapipe.tools.compute_irf import IrfTool
    from ctapipe.tools.optimize_event_selection import EventSelectionOptimizer

    common = f"--config={IRF_CONFIG}", f"--gamma-file={applied[0]}", f"--proton-file={applied[1]}"
    cuts, out = tmp_path / "cuts.fits", tmp_path / "irf.fits"
    # The optimiser gives up on bins that so small a sample leaves empty.
    common += tuple(
        f"--DefaultRecoEnergyBins.reco_energy_{key}"
        for key in ("min=0.03TeV", "max=0.3TeV", "n_bins_per_decade=2")
    )
    run(EventSelectionOptimizer, tmp_path, *common, f"--output={cuts}")
    run(IrfTool, tmp_path, *common, f"--cuts={cuts}", f"--output={out}")
    with fits.open(out) as hdus:
        assert {"EFFECTIVE AREA", "ENERGY DISPERSION", "PSF", "BACKGROUND"} <= {
            h.name for h in hdus
        }
        assert 1e3 < np.nanmax(hdus["EFFECTIVE AREA"].data["EFFAREA"]) < np.pi * 900**2


def config_file(directory, content):
    (path := directory / "config.json").write_text(json.dumps(content))
    return f"--config={path}"


def test_a_quality_query_is_applied(gamma_file, model, tmp_path):
    cuts = {"quality_criteria": [["bright", "parameters.hillas.intensity > 150"]]}
    config = config_file(tmp_path, {"StereoQualityQuery": cuts})
    out = process(gamma_file, tmp_path / "out.h5", "--max-events=25", config, *PLUGIN)
    with stereo.EventFile(out) as file:
        events, rows = file.read(), file.table(ENERGY).read()
    cut = model.predict(events.select(slice(None), events.column("hillas_intensity") > 150))
    assert 0 < cut.is_valid.sum() < model.predict(events).is_valid.sum()
    np.testing.assert_allclose(rows["RayknitEnergy_energy"], cut.energy_tev, rtol=1e-4)


def test_options_that_cannot_act_are_refused(gamma_file, edit_file, wrappers, model, tmp_path):
    path = edit_file(gamma_file, dict.fromkeys(EVENT_TABLES, first_events))
    config = config_file(tmp_path, {"StereoQualityQuery": {"quality_criteria": [["a", "True"]]}})
    with pytest.raises(ToolConfigurationError, match="StereoQualityQuery acts only in"):
        apply_models(path, tmp_path / "out.h5", wrappers[:1], config)
    with pytest.raises(InputError, match="allow_mismatch is not exported"):
        stereo.export(replace(model, allow_mismatch=True), tmp_path / "exported")


@pytest.mark.parametrize("in_bulk", [False, True])
def test_n_jobs_sets_the_threads(gamma_file, edit_file, wrappers, tmp_path, in_bulk):
    path, before = (
        edit_file(gamma_file, dict.fromkeys(EVENT_TABLES, first_events)),
        torch.get_num_threads(),
    )
    try:
        if in_bulk:
            apply_models(path, tmp_path / "out.h5", wrappers[:1], f"--n-jobs={before + 1}")
        else:
            process(
                path, tmp_path / "out.h5", *PLUGIN, f"--RayknitReconstructor.n_jobs={before + 1}"
            )
        assert torch.get_num_threads() == before + 1
    finally:
        torch.set_num_threads(before)


def first_events(rows):
    return rows[rows["event_id"] < 3000]


@pytest.mark.parametrize("in_bulk", [False, True])
def test_both_tools_check_the_site_and_the_event_type(
    gamma_file, edit_file, wrappers, model, tmp_path, in_bulk
):
    def label(rows):
        rows["event_type"][::2] = 0

    def reconstruct(name, *options):
        if in_bulk:
            return apply_models(path, tmp_path / name, wrappers[1:2], *options)
        return process(path, tmp_path / name, *PLUGIN, *options)

    changes = dict.fromkeys(EVENT_TABLES, first_events)
    changes["configuration/simulation/run"] = lambda rows: rows["prod_site_B_total"].fill(23)
    path = edit_file(gamma_file, changes | {"dl1/event/subarray/trigger": label})
    with pytest.raises(InputError, match="geomagnetic fields differ"):
        reconstruct("refused.h5")
    with stereo.EventFile(reconstruct("out.h5", "--RayknitReconstructor.allow_mismatch=True")) as f:
        valid = f.table(ENERGY).read()["RayknitEnergy_is_valid"]
        assert f.table(ENERGY).attribute("RAYKNIT_ALLOW_MISMATCH") == "True"
    assert valid[1::2].any() and not valid[::2].any()


def test_the_event_loop_remembers_earlier_images(gamma_file, edit_file, tmp_path):
    def in_radians(rows):
        rows["hillas_psi"] *= np.pi / 180

    path = edit_file(gamma_file, {"dl1/event/telescope/parameters": in_radians})
    with pytest.raises(InputError, match="hillas_psi is not in the unit"):
        process(path, tmp_path / "out.h5", "--max-events=20", *PLUGIN)


def test_our_output_can_be_processed_again(applied, tmp_path):
    """As the manual says: the plugin turns the masks that ctapipe has read into lists."""
    out = process(applied[0], tmp_path / "out.h5", "--max-events=10", *PLUGIN)
    assert_same_results(out, applied[0], n_valid=2)


@pytest.mark.parametrize("in_bulk", [False, True])
def test_both_tools_take_a_subarray(gamma_file, edit_file, wrappers, model, tmp_path, in_bulk):
    path = edit_file(gamma_file, dict.fromkeys(EVENT_TABLES, first_events))
    choice = {"telescopes": "1-7,19", "min_telescopes": 3, "efficiency": "0.9,2=0.8"}
    options = [f"--RayknitReconstructor.{name}={value}" for name, value in choice.items()]
    if in_bulk:
        out = apply_models(path, tmp_path / "out.h5", wrappers, *options)
    else:
        out = process(path, tmp_path / "out.h5", *PLUGIN, *options)
    own = stereo.apply(path, model, tmp_path / "own.h5", **choice).out
    assert_same_results(out, own, n_valid=2)
    with stereo.EventFile(out) as theirs, stereo.EventFile(own) as ours:
        assert read_origin(theirs) == read_origin(ours)

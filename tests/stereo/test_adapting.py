"""Training on a subarray, and from a trained model."""

from dataclasses import replace

import numpy as np
import pytest

from rayknit import InputError, stereo
from rayknit.stereo.events.domain import type_rows

GAMMAS, PROTONS = stereo.demo_files("train")
FILES = "--gammas", GAMMAS, "--protons", PROTONS


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A model of the large telescopes alone."""
    choice = {"telescopes": "1-4", "min_telescopes": 3, "validation_share": 0.3}
    settings = stereo.settings_for(width=16, layers=2, epochs=1, **choice)
    out = tmp_path_factory.mktemp("large") / "large.safetensors"
    return stereo.train([GAMMAS], [PROTONS], out, settings=settings)


def test_a_model_keeps_the_subarray_of_its_training(large, model, gamma_events, gamma_file):
    assert (type_rows(large.training_range.types, gamma_events.array) >= 0).sum() == 4
    expected = model.using([1, 2, 3, 4], 3).predict(gamma_events).is_valid
    np.testing.assert_array_equal(large.predict(gamma_events).is_valid, expected)
    assert "telescopes 1-4, with 3 good images" in str(large)
    with pytest.raises(InputError, match="knows none with 2"):
        large.using(min_telescopes=2)
    with pytest.raises(InputError, match="Telescope 5 is of a type"):
        large.using("1-5").predict(gamma_events)

    settings = stereo.EvaluationSettings((0.01, 100), n_resamples=10, importance_events=30)
    result = stereo.evaluate([gamma_file], models=[large], settings=settings)
    assert "subarray of large" in result.rule and np.ptp(result.importance["angle"]) > 0
    assert np.isfinite(result.sample.methods["large"]["reco_energy"]).all()


def test_a_model_adapts_to_a_new_type_and_remembers_both_trainings(
    rayknit, large, gamma_file, proton_file, gamma_events, tmp_path
):
    files = "--gammas", gamma_file, "--protons", proton_file, "--out", tmp_path / "both"
    status, printed, _ = rayknit(
        "stereo", "train", *files, "--epochs=1", "--start-from", large.path
    )
    assert status == 0 and "2 layers of width 16" in printed and "large.safetensors" in printed
    both = stereo.load_model(tmp_path / "both", "cpu")
    assert both.provenance["started_from"]["sha256"] == large.sha256
    assert len(both.training_range.types) == 2 and both.settings.telescopes is None
    assert np.isin(large.training_showers, both.training_showers).all()
    assert np.isin(gamma_events.truth.shower, both.training_showers).all()
    old, new = large.network.feature_scale, both.network.feature_scale
    mirror = list(both.network.inputs.features).index("log(mirror_area)")
    assert old[mirror] == 0 < new[mirror] and (old == new)[old > 0].all()


def test_one_pass_from_the_shipped_model_keeps_its_skill(model, gamma_file, proton_file, tmp_path):
    before = {name: values.clone() for name, values in model.network.state_dict().items()}
    settings = stereo.settings_for(start_from=model.settings, epochs=1, min_telescopes=3)
    files = [gamma_file], [proton_file], tmp_path / "model"
    adapted = stereo.train(*files, settings=settings, start_from=model)
    assert adapted.provenance["validation"]["angle_deg"] < 0.11
    assert adapted.training_range.zenith == "20.0°"
    assert all(values.equal(before[name]) for name, values in model.network.state_dict().items())


def test_what_cannot_be_adapted_is_refused(rayknit, large, tmp_path):
    start = "stereo", "train", *FILES, "--start-from", large.path
    for options, cause in [
        (("--width=32", "--out", tmp_path / "m"), "has width = 16, which cannot be 32"),
        (("--preset=paper", "--out", tmp_path / "m"), "has preset = default"),
        (("--telescopes", "1-12", "--out", tmp_path / "m"), "Telescope 12 is chosen"),
        (("--overwrite", "--out", large.path), "is an input"),
        (("--out", tmp_path / "m"), "of showers that the model has learnt"),
    ]:
        status, _, error = rayknit(*start, *options)
        assert status == 1 and cause in " ".join(error.split())
    assert not list(tmp_path.iterdir())


def test_a_settings_file_names_telescopes(tmp_path):
    (path := tmp_path / "settings.toml").write_text('telescopes = "1-3,19"')
    assert stereo.settings_for(file=path) == replace(stereo.Settings(), telescopes=(19, 1, 2, 3))

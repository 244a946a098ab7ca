"""Files of released formats keep their meaning."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest

from rayknit import stereo
from rayknit.stereo.evaluation.samples.stored import find_model
from rayknit.stereo.inference.migration import FIRST_GEANT4_NORTH
from rayknit.stereo.inference.model import shipped_file

FORMATS = Path(__file__).parent


def test_a_stored_model_gives_its_stored_results():
    model = stereo.load_model(FORMATS / "stereo-model-1.safetensors", "cpu")
    with stereo.EventFile(FORMATS / "stereo-dl2-1.h5") as file:
        found = model.predict(file.read())
        assert file.provenance()["model"]["sha256"] == model.sha256
        np.testing.assert_array_equal(file.training_showers(), model.training_showers)
        for path, column, values in [
            ("geometry/RayknitDirection", "alt", found.alt_deg),
            ("geometry/RayknitDirection", "ang_distance_uncert", found.ang_distance_uncert_deg),
            ("energy/RayknitEnergy", "energy", found.energy_tev),
            ("particle_type/RayknitClassifier", "prediction", found.gammaness),
        ]:
            stored = file.table(f"dl2/event/subarray/{path}").read()
            np.testing.assert_allclose(values, stored[f"{Path(path).name}_{column}"], rtol=1e-4)
    assert found.is_valid.any()


def test_a_wrapper_exported_by_the_first_release_finds_its_model():
    """Loading compares the shipped model's hash with the one in the wrapper."""
    assert joblib.load(FORMATS / "stereo-wrapper-1.pkl").prefix == "RayknitEnergy"


def test_the_first_shipped_model_is_found_after_its_name_has_passed_on(tmp_path, monkeypatch):
    first = shipped_file(FIRST_GEANT4_NORTH)
    shutil.copyfile(first, tmp_path / "geant4-north.safetensors")
    monkeypatch.setattr("rayknit.stereo.inference.model.SHIPPED", tmp_path)
    out = stereo.apply(FORMATS / "stereo-dl2-1.h5", "geant4-north", tmp_path / "out.h5").out
    shutil.copyfile(first, tmp_path / "earlier.safetensors")
    shutil.copyfile(FORMATS / "stereo-model-1.safetensors", tmp_path / "geant4-north.safetensors")
    assert joblib.load(FORMATS / "stereo-wrapper-1.pkl").prefix == "RayknitEnergy"
    with stereo.EventFile(out) as file:
        assert find_model(file).name == "earlier"


def test_any_copy_of_the_first_shipped_model_knows_its_pointing_and_site(tmp_path, caplog):
    copy = shutil.copyfile(shipped_file(FIRST_GEANT4_NORTH), tmp_path / "mine")
    known = stereo.load_model(copy, "cpu").training_range
    with stereo.EventFile(stereo.demo_files("train")[0]) as file:
        assert known.site == file.site
        np.testing.assert_array_equal(known.pointings_deg, file.pointings())
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("geant4-north", "geometric"),
        ("paper", "stereograph"),
        ("paper-released", "stereograph-released"),
    ],
)
def test_each_preset_of_the_first_release_gives_what_it_gave(name, network, tmp_path):
    """rayknit 0.1.0 wrote the models, and its predictions for the demo's first 40 gamma rays."""
    stored = json.loads((FORMATS / "stereo-predictions-1.json").read_text())[name]
    path = FORMATS / f"stereo-{name}-1.safetensors"
    old = stereo.load_model(path if path.exists() else shipped_file(FIRST_GEANT4_NORTH), "cpu")
    old.save(tmp_path / "again")
    with stereo.EventFile(stereo.demo_files()[0]) as file:
        events = next(file.chunks(40))
    for model in old, stereo.load_model(tmp_path / "again", "cpu"):
        assert model.network.name == network
        found = model.predict(events)
        for column, values in stored.items():
            tolerance = (
                {"atol": 1e-4, "rtol": 0} if column[:3] in ("alt", "az_") else {"rtol": 2e-4}
            )
            np.testing.assert_allclose(getattr(found, column)[found.is_valid], values, **tolerance)

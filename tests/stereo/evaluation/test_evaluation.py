import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import QTable

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.report.stereo_evaluation.evaluation_page import FILES, write_evaluation_report
from rayknit.stereo.evaluation.metrics.comparison import Key
from rayknit.stereo.evaluation.metrics.importance import feature_importance
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.events import PARAMETERS
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.events.selection import good_images

QUICK = stereo.EvaluationSettings(
    energy_edges_tev=(0.01, 0.3, 100), n_resamples=20, importance_events=0
)
DL2 = "dl2/event/subarray"


def evaluate(gammas, protons=(), **options):
    return stereo.evaluate(gammas, protons, settings=QUICK, **options)


def showers_of(path):
    with stereo.EventFile(path) as file:
        return file.truth().shower


def test_stored_tables_give_the_figures_that_ctapipes_loader_gives(toy_files):
    from astropy.coordinates import angular_separation
    from ctapipe.io import TableLoader

    found = evaluate(toy_files[:1], toy_files[1:]).overall()
    with TableLoader(toy_files[0]) as loader:
        rows = QTable(loader.read_subarray_events())
    rows = rows[rows["HillasReconstructor_is_valid"]]
    for method, prefix in {
        "Toy": "ToyDirection",
        "HillasReconstructor": "HillasReconstructor",
    }.items():
        columns = "true_az", "true_alt", f"{prefix}_az", f"{prefix}_alt"
        angle = angular_separation(*(rows[name] for name in columns)).to_value("deg")
        assert found[method]["angle"][0] == pytest.approx(np.quantile(angle, 0.68))
    miss = abs(rows["ToyEnergy_energy"] / rows["true_energy"] - 1).value
    assert found["Toy"]["energy"][0] == pytest.approx(np.quantile(miss, 0.68))
    assert found["Toy"]["direction_coverage"][0] == pytest.approx(0.68, abs=0.05)
    assert found["Toy"]["energy_coverage"][0] == pytest.approx(0.68, abs=0.05)


def test_a_method_gains_nothing_by_failing(smeared, toy_files):
    result = evaluate([smeared(toy_files[0], "Picky", 0.01, failing=0.4)])
    picky, toy = (result.comparison.curves[Key(name, "angle")] for name in ("Picky", "Toy"))
    assert picky.n_events[-1] == toy.n_events[-1] == 1037
    assert picky.n_failed[-1] == pytest.approx(415, abs=50)
    assert picky.replicates[-1, 0] == pytest.approx(180)


def test_rows_are_matched_by_id_and_missing_ones_fail(toy_files, edit_file):
    expected = evaluate(toy_files[:1]).sample.methods["Toy"]["reco_energy"]
    changes = {f"{DL2}/energy": lambda rows: rows[:499:-1].copy(), "dl1/event/telescope": None}
    found = evaluate([edit_file(toy_files[0], changes)]).sample.methods["Toy"]["reco_energy"]
    lost = np.isnan(found).sum()
    assert 200 < lost < 300 and (found[lost:] == expected[lost:]).all()


def test_without_hillas_all_reconstructed_events_count(toy_files, edit_file):
    path = edit_file(toy_files[0], {f"{DL2}/geometry/HillasReconstructor": None})
    assert len(evaluate([path]).sample) == 2140


def test_tables_can_be_grouped_by_hand(toy_files):
    result = evaluate(toy_files[:1], methods=["mixed = HillasReconstructor, ToyEnergy"])
    assert result.sample.methods["mixed"].colnames[:3] == ["reco_alt", "reco_az", "reco_energy"]
    assert result.overall()["mixed"]["angle"][0] == pytest.approx(0.272, abs=0.001)


def test_one_path_model_or_method_needs_no_list(toy_files, model):
    gammas, protons = toy_files
    result = evaluate(str(gammas), protons, models=model, methods="mine=ToyEnergy")
    assert {"geant4-north", "mine"} < set(result.sample.methods) and len(result.sample) == 1613
    assert len(stereo.compute_irfs(gammas, str(protons)).simulated["gamma"].events) == 2140
    training = stereo.demo_files("train")
    assert stereo.Baselines(*training).paths == list(training)


def test_a_model_in_memory_equals_its_stored_result(model, gamma_file, tmp_path):
    stereo.apply(gamma_file, model, tmp_path / "dl2.h5")
    stored = evaluate([tmp_path / "dl2.h5"], models=[model]).overall()
    assert list(stored) == ["Rayknit", "HillasReconstructor"]
    direct = evaluate([gamma_file], models=[model]).overall()["geant4-north"]
    for metric, replicates in direct.items():
        assert stored["Rayknit"][metric] == pytest.approx(replicates, nan_ok=True)


def renumber(rows):
    rows["obs_id"] += 1000
    if "event_id" in rows.dtype.names:
        rows["event_id"] += 7


def test_training_showers_are_known_by_content_not_by_name_or_number(model, gamma_file, edit_file):
    trained = replace(model, training_showers=np.unique(showers_of(gamma_file))[:3])
    everywhere = [f"{level}/event/subarray" for level in ("dl1", "dl2", "simulation")]
    renamed = edit_file(gamma_file, dict.fromkeys(everywhere, renumber), "fresh.h5")
    with pytest.raises(InputError, match=r"3 of the \d+ showers in .*fresh.h5 were used to train"):
        evaluate([renamed], models=[trained])


def test_a_dl2_file_alone_reveals_its_models_training_showers(smeared, gamma_file):
    with pytest.raises(InputError, match="used to train the model applied to it"):
        evaluate([smeared(gamma_file, trained=showers_of(gamma_file)[:1])])


def test_the_shipped_model_refuses_its_own_training_file(shared, model):
    with pytest.raises(InputError, match="used to train the model geant4-north"):
        evaluate([shared / "stereo/data/geant4/gamma_train_2.h5"], models=[model])


def test_equal_ids_in_two_productions_are_different_events(toy_files, edit_file):
    def other_showers(rows):
        rows["true_h_first_int"] += 1

    twin = edit_file(toy_files[0], {"simulation/event/subarray/shower": other_showers})
    assert len(evaluate([toy_files[0], twin]).sample) == 2 * 1037


def test_mistakes_are_refused(toy_files, smeared, gamma_file, proton_file, edit_file, tmp_path):
    gammas, protons = toy_files
    doubled = edit_file(gammas, {f"{DL2}/energy": lambda rows: np.concatenate([rows, rows[:1]])})

    def few(rows):
        return rows[:12]

    made_by = [
        smeared(path, record={"model": {"name": name, "sha256": name}})
        for path, name in ((gamma_file, "a"), (proton_file, "b"))
    ]
    for files, options, message in [
        (([protons], [gammas]), {}, "given as gammas, but holds proton showers"),
        (([gammas, shutil.copy(gammas, tmp_path / "copy.h5")],), {}, "hold the same events"),
        (([doubled],), {}, "rows that are repeated.*obs_id 208"),
        (([made_by[0]], [made_by[1]]), {}, "different models"),
        (([edit_file(gamma_file, {"dl2": None}, "dl1.h5")],), {}, "no DL2 reconstruction"),
        (([edit_file(gammas, {"simulation": None}, "data.h5")],), {}, "no simulation truth"),
        (([edit_file(gammas, {f"{DL2}/geometry": few}, "few.h5")],), {}, "from 3 showers"),
        (([gammas],), {"methods": ["ToyEnergy"]}, "NAME=PREFIX"),
        (([gammas],), {"methods": ["x=Forest"]}, "no DL2 table Forest"),
        (([gammas],), {"methods": ["x=ToyDirection,HillasReconstructor"]}, "Two of the tables"),
        (([gammas],), {"select_by": "Forest"}, "no method 'Forest'"),
        (([gammas],), {"select_by": "HillasReconstructor"}, "gives no gammaness"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*files, **options)


def test_the_feature_that_a_model_uses_ranks_first(gamma_file):
    class BrightnessIsEnergy:
        features = ("hillas_width", "hillas_intensity")

        def predict(self, events):
            result = Prediction.empty(events)
            light = np.bincount(events.event, events.column("hillas_intensity"), len(events))
            result.energy_tev[:] = light
            return result

    with SimulatedFile(gamma_file, "gamma") as file:
        events, truth = file.read(truth=True), file.truth_table
    seen = np.bincount(events.event[good_images(events)], minlength=len(events))
    events, truth = events.select(seen > 0, good_images(events)), truth[seen > 0]
    noise = np.random.default_rng(0).normal(1, 0.05, len(events.event))
    share = (events.truth.energy_tev / seen[seen > 0])[events.event] * noise
    events.parameters[:, PARAMETERS.index("hillas_intensity")] = share
    first, second = feature_importance(BrightnessIsEnergy(), [events], truth, QUICK)
    assert first["feature"] == "hillas_intensity" and first["energy"] > 10
    assert (second["energy"], second["energy_error"], second["importance"]) == (1, 0, 1)


def test_the_command_writes_tables_and_a_report(rayknit, model, gamma_file, proton_file, tmp_path):
    gammas, protons = tmp_path / "<b>g & $x^$.h5", tmp_path / "p.h5"
    stereo.apply(gamma_file, model, gammas)
    stereo.apply(proton_file, model, protons)
    (tmp_path / "s.toml").write_text("n_resamples = 10\nimportance_events = 60\n")
    out, name = tmp_path / "out", "<i>$\\oops$"
    command = "stereo", "evaluate", "--gammas", gammas, "--protons", protons, "--out", out
    command += "--settings", tmp_path / "s.toml", "--method", f"{name}=HillasReconstructor"
    status, printed, _ = rayknit(*command, "--seed", 3)
    assert status == 0 and "1,037 gammas and 576 protons" in printed

    result = json.loads((out / "result.json").read_text())
    assert result["methods"][name]["angle"]["value"] == pytest.approx(0.272, abs=0.001)
    assert result["provenance"]["seed"] == 3
    assert result["provenance"]["models"] == [{"name": "geant4-north", "sha256": model.sha256}]
    assert set(QTable.read(out / "importance.ecsv")["feature"]) == set(model.features)
    assert len(set(QTable.read(out / "metrics.ecsv")["true_energy_high"])) == 19
    page = (out / "report.html").read_text()
    assert "<b>g" not in page and "<i>" not in page and "&lt;b&gt;g &amp;" in page
    assert "Feature importance" in page and (out / "performance.png").exists()
    assert {path.name for path in out.iterdir()} == set(FILES)
    assert "--overwrite" in rayknit(*command)[2]


def test_gammas_alone_give_a_report_without_the_particle_type(model, gamma_file, tmp_path):
    result = stereo.evaluate(
        [gamma_file], models=[model], settings=replace(QUICK, importance_events=5)
    )
    write_evaluation_report(result, tmp_path)
    assert (
        np.isnan(result.importance["auc"]).all() and np.isfinite(result.importance["angle"]).all()
    )
    assert "Protons left</dt>" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n_resample = 10", "Unknown setting 'n_resample'"),
        ("n_resamples = 1_000_000_000", "must be from 10 to 10000"),
        ("energy_edges_tev = [1, 0.1]", "rising values"),
        ("[baselines]\nleaf_sizes = []", "leaf_sizes"),
    ],
)
def test_bad_settings_leave_nothing_behind(rayknit, gamma_file, tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    options = "--gammas", gamma_file, "--settings", tmp_path / "s.toml", "--out", tmp_path / "out"
    status, _, error = rayknit("stereo", "evaluate", *options)
    assert status == 1 and message in error
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow_mismatch": True}, "--allow-mismatch acts only"),
        ({"settings": stereo.EvaluationSettings(baselines={"n_trees": 9})}, "would not act"),
    ],
)
def test_options_that_cannot_act_are_refused(toy_files, options, message):
    with pytest.raises(InputError, match=message):
        stereo.evaluate(toy_files[:1], **options)


def test_a_device_that_runs_nothing_is_named(toy_files, monkeypatch):
    from rayknit.stereo.evaluation import assessment

    said = []
    monkeypatch.setattr(assessment.log, "warning", lambda text, *values: said.append(text % values))
    evaluate(toy_files[:1], device="cpu")
    assert said == ["The device cpu is not used, since no model is loaded here."]


def test_a_mismatch_is_refused_or_recorded(rayknit, gamma_file, edit_file, tmp_path):
    south = {"configuration/telescope/pointing": lambda r: r["telescope_pointing_azimuth"].fill(3)}
    path = edit_file(gamma_file, south)
    (tmp_path / "s.toml").write_text("n_resamples = 10\nimportance_events = 0\n")
    for command in (
        ("evaluate", "--gammas", path, "--settings", tmp_path / "s.toml", "--out", tmp_path / "o"),
        ("show", path, "--out", tmp_path / "event.png"),
    ):
        status, _, error = rayknit("stereo", *command, "--model", "geant4-north-0.1")
        assert status == 1 and "azimuth of 172°" in error
        _, printed, _ = rayknit(
            "stereo", *command, "--model", "geant4-north-0.1", "--allow-mismatch"
        )
        assert "went on despite" in printed
    assert "azimuth of 172°" in (tmp_path / "o" / "report.html").read_text()

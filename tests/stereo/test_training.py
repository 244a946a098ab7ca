from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from rayknit import InputError, stereo
from rayknit.learn import loop
from rayknit.output import sha256
from rayknit.stereo.events.domain import pointing_cells
from rayknit.stereo.events.encoding import encode
from rayknit.stereo.io.reader import IMAGES, SHOWERS, TRIGGER
from rayknit.stereo.networks import network_of
from rayknit.stereo.training import dataset
from rayknit.stereo.training.fit import fit_network
from rayknit.stereo.training.shards import Batches

GAMMAS, PROTONS = stereo.demo_files("train")
POINTING = "configuration/telescope/pointing"
TINY = stereo.settings_for(width=32, layers=2, epochs=2, batch_size=128)


def test_the_command_trains_a_model_that_learns(rayknit, tmp_path, gamma_events):
    (settings := tmp_path / "settings.toml").write_text(
        "layers = 2\nbatch_size = 32\nlearning_rate = 0.01\n"
    )
    out = tmp_path / "model.safetensors"
    inputs = "--gammas", GAMMAS, "--protons", PROTONS, "--settings", settings
    status, printed, _ = rayknit(
        "stereo", "train", *inputs, "--width=32", "--epochs=3", "--out", out
    )
    assert status == 0 and "2 layers of width 32" in printed
    assert set(tmp_path.iterdir()) == {settings, out}
    model = stereo.load_model(out)
    assert [file["sha256"] for file in model.provenance["inputs"]] == [
        sha256(GAMMAS),
        sha256(PROTONS),
    ]
    with stereo.EventFile(GAMMAS) as file:
        assert np.isin(file.truth().shower, model.training_showers).all()
    found, truth = model.predict(gamma_events), gamma_events.truth
    assert np.nanmedian(abs(found.energy_tev / truth.energy_tev - 1)) < 0.25
    assert np.nanmedian(abs(found.alt_deg - truth.alt_deg)) < 0.1
    assert np.nanmean(found.gammaness) > 0.55


@pytest.mark.parametrize("preset", ["paper", "paper-released"])
def test_the_papers_presets_train_and_apply(preset, gamma_file, edit_file, tmp_path):
    settings = stereo.settings_for(
        preset, width=16, layers=2, epochs=2, batch_size=64, learning_rate=0.01
    )
    model = stereo.train([GAMMAS], [PROTONS], tmp_path / "model", settings=settings)
    losses = model.provenance["history"]["training_loss"]
    assert losses[-1] < losses[0]
    assert stereo.apply(gamma_file, model, tmp_path / "out.h5").n_valid > 1000
    lacking = edit_file(
        gamma_file, {IMAGES: lambda rows: rows["hillas_width_uncertainty"].fill(np.nan)}
    )
    with pytest.raises(InputError, match="lack hillas_width_uncertainty"):
        stereo.apply(lacking, model, tmp_path / "refused.h5")


def test_the_released_network_has_the_size_of_the_authors():
    with torch.device("meta"):
        network = stereo.settings_for("paper-released").new_network()
    assert sum(weight.numel() for weight in network.energy.parameters()) == pytest.approx(
        3.46e6, abs=5e3
    )


@pytest.mark.parametrize(("preset", "aggregation"), [("paper", "sum"), ("paper-released", "max")])
def test_the_papers_network_equals_one_built_on_pyg(preset, aggregation, model, gamma_events):
    from torch_geometric import nn as pyg

    torch.manual_seed(0)
    network = stereo.settings_for(preset, width=16).new_network().eval()
    graphs = encode(gamma_events.select(slice(30)), network.inputs, model.training_range).graphs
    network.adapt(graphs.nodes.features.mean(0), graphs.nodes.features.std(0))
    batch = torch.repeat_interleave(graphs.sizes)
    pairs = (batch[:, None] == batch).fill_diagonal_(False)
    released = preset == "paper-released"
    edges = (pairs.triu() if released else pairs).nonzero().T
    nodes = graphs.nodes.features if released else network.standardised(graphs.nodes.features)
    assert nodes.shape[1] == 42
    for ours, norm in zip(network.energy.convolutions, network.energy.norms, strict=True):
        theirs = pyg.EdgeConv(nn.Identity(), aggregation)
        theirs.nn = nn.Sequential(ours.linears[0], nn.GELU(), ours.linears[1])
        nodes = nn.functional.gelu(norm(theirs(nodes, edges)))
    pooled = torch.cat([pyg.global_max_pool(nodes, batch), pyg.global_mean_pool(nodes, batch)], 1)
    expected = network.energy.output(pooled)[:, 0] * np.log(10)
    torch.testing.assert_close(network(graphs)["log_energy"], expected, rtol=1e-4, atol=1e-4)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(dataset, "EVENTS_PER_SHARD", 700)
    whole = stereo.train([GAMMAS], [PROTONS], tmp_path / "whole", settings=TINY, device="cpu")
    batch, steps = Batches.at, []

    def interrupted(self, step):
        steps.append(step)
        if len(steps) == 12:
            raise KeyboardInterrupt
        return batch(self, step)

    monkeypatch.setattr(Batches, "at", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stereo.train([GAMMAS], [PROTONS], tmp_path / "cut", settings=TINY, device="cpu")
    assert not (tmp_path / "cut").exists()
    resumed = stereo.train([GAMMAS], [PROTONS], tmp_path / "cut", settings=TINY, device="cpu")
    assert steps[12] == 11 and resumed.sha256 == whole.sha256


def test_an_epoch_sees_each_event_once_and_no_validation_shower(monkeypatch):
    monkeypatch.setattr(dataset, "EVENTS_PER_SHARD", 500)
    with dataset.training_set([GAMMAS], [PROTONS], TINY) as data:
        batches = data.batches(64)
        steps = batches.steps_per_epoch
        epoch = [batches.at(steps + step).labels for step in range(steps)]
    labels = torch.cat([torch.column_stack(batch) for batch in epoch])
    energies = torch.cat([batch.log_energy for batch in epoch])
    assert len(labels.unique(dim=0)) == len(labels) == data.n_events
    # All uses of a shower have one energy.
    assert len(energies.unique()) < len(labels) / 2
    assert not torch.isin(data.validation.labels.log_energy, energies).any()


def test_the_classes_weigh_the_same_at_each_zenith_angle(edit_file, at_zenith):
    def few(rows):
        return rows[rows["event_id"] < 15_000]

    steep = at_zenith(40, 2)
    gammas = edit_file(
        edit_file(GAMMAS, steep), dict.fromkeys([TRIGGER, IMAGES, SHOWERS], few), "g.h5"
    )
    protons = edit_file(PROTONS, at_zenith(40.5, 2), "p.h5")
    with dataset.training_set([GAMMAS, gammas], [PROTONS, protons], TINY) as data:
        graphs = data.batches(10_000).at(0)
    masses = graphs.log_air_mass.unique()
    assert len(masses) == 2 and len(graphs.exact_log_air_mass.unique()) == 3
    for mass in masses:
        labels = graphs.take((graphs.log_air_mass == mass).nonzero()[:, 0]).labels
        share = labels.class_weight @ labels.is_gamma / labels.class_weight.sum()
        assert share == pytest.approx(0.5, abs=0.05)


def test_several_zenith_angles_give_one_smooth_model(edit_file, at_zenith, tmp_path, gamma_events):
    steep = [edit_file(path, at_zenith(50, 4), path.name) for path in (GAMMAS, PROTONS)]
    settings = replace(TINY, batch_size=48, epochs=4, learning_rate=0.01)
    model = stereo.train(
        [GAMMAS, steep[0]], [PROTONS, steep[1]], tmp_path / "model", settings=settings
    )
    assert model.training_range.zenith == "20.0° to 50.0°"
    events, model = gamma_events.select(slice(60)), replace(model, allow_mismatch=True)
    energies = [
        model.predict(replace(events, pointing_deg=events.pointing_deg - [step, 0])).energy_tev
        for step in range(0, 31, 2)
    ]
    rises = np.nanmedian(np.diff(np.log(energies), axis=0), axis=1)
    assert np.exp(rises.sum()) == pytest.approx(4, rel=0.3)
    assert rises.min() > 0 and rises.max() < 0.25


def test_a_zenith_angle_needs_both_particles(edit_file, at_zenith):
    with pytest.raises(InputError, match="At a zenith angle of 40° there are only gamma rays"):
        dataset.training_set([edit_file(GAMMAS, at_zenith(40))], [PROTONS], TINY).__enter__()


def point_source(rows):
    rows["true_alt"], rows["true_az"] = 70.4, 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {SHOWERS: lambda rows: rows["true_shower_primary_id"].fill(101)},
            "as gamma rays, but holds protons",
        ),
        ({SHOWERS: None}, "no simulation truth"),
        ({SHOWERS: lambda rows: rows["true_energy"][3:4].fill(np.nan)}, "lacks the true energy"),
        ({SHOWERS: point_source}, "come from one point"),
        (
            dict.fromkeys([TRIGGER, IMAGES, SHOWERS], lambda r: r[r["event_id"] < 900]),
            "Too few events",
        ),
    ],
)
def test_unfit_gamma_rays_are_refused(edit_file, tmp_path, changes, message):
    path = edit_file(GAMMAS, changes)
    with pytest.raises(InputError, match=message):
        stereo.train([path], [PROTONS], tmp_path / "model", settings=TINY)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("gammas", "protons", "message"),
    [
        ([GAMMAS], [GAMMAS], "as protons, but holds gamma rays"),
        ([GAMMAS] * 2, [PROTONS], "same data"),
    ],
)
def test_mixed_up_files_are_refused(tmp_path, gammas, protons, message):
    with pytest.raises(InputError, match=message):
        stereo.train(gammas, protons, tmp_path / "model", settings=TINY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht = 3", "Unknown setting 'widht'"),
        ("width = 100000", "width must be from 16 to 2048"),
        ("learning_rate = 0", "learning_rate must be above 0"),
        ('preset = "paper"', "is for the preset 'paper'"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, text, message):
    (path := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        stereo.settings_for("default", path)


def test_tuning_resumes_and_writes_settings_for_training(rayknit, tmp_path, monkeypatch):
    from rayknit.stereo.training import tuning

    monkeypatch.setitem(network_of("default").search_space, "width", [16, 24])
    monkeypatch.setitem(network_of("default").search_space, "layers", [2])
    out = tmp_path / "best.toml"
    command = "stereo", "tune", "--gammas", GAMMAS, "--protons", PROTONS, "--epochs=1", "--out", out
    trial, tried = tuning._trial, []

    def interrupted(*arguments):
        tried.append(arguments[-2])
        if len(tried) == 2:
            raise OSError("interrupted")
        return trial(*arguments)

    monkeypatch.setattr(tuning, "_trial", interrupted)
    assert rayknit(*command, "--trials=2")[0] == 1
    status, printed, _ = rayknit(*command, "--trials=2")
    assert status == 0 and "2, of which 0 were pruned" in printed
    assert len(tried) == 3 and tried[0] != tried[1] == tried[2]
    assert list(tmp_path.iterdir()) == [out]
    settings = stereo.settings_for(file=out)
    assert settings.width in (16, 24) and settings.epochs == 1


def at_azimuth(azimuth_deg):
    def point(rows):
        rows["telescope_pointing_azimuth"] += np.radians(azimuth_deg)

    def turn(rows):
        rows["true_az"] += azimuth_deg

    def move(rows):
        place = (rows["pos_x"] + 1j * rows["pos_y"]) * np.exp(-1j * np.radians(azimuth_deg))
        rows["pos_x"], rows["pos_y"] = place.real, place.imag

    return {POINTING: point, SHOWERS: turn, "configuration/instrument/subarray/layout": move}


@pytest.mark.parametrize("azimuth", [180, 30])
def test_classes_of_different_azimuths_are_refused(edit_file, azimuth):
    gammas, protons = (edit_file(p, at_azimuth(azimuth), p.name) for p in (GAMMAS, PROTONS))
    for files, alone in [
        (([GAMMAS], [protons]), "0° there are only gamma rays"),
        (([GAMMAS], [PROTONS, protons]), f"{azimuth}° there are only protons"),
    ]:
        with pytest.raises(InputError, match=f"azimuth of {alone}"):
            dataset.training_set(*files, TINY).__enter__()
    with dataset.training_set([GAMMAS, gammas], [PROTONS, protons], TINY) as data:
        assert data.validation.labels.class_weight.min() > 0


def test_a_file_is_refused_once_missing_values_would_bias_it(model, gamma_file, edit_file):
    def lacking(step):
        changes = {IMAGES: lambda rows: rows["timing_slope"][::step].fill(np.nan)}
        return edit_file(gamma_file, changes)

    out = lacking(100).with_name("out.h5")
    assert stereo.apply(out.with_name("edited.h5"), model, out).n_valid > 1000
    with pytest.raises(InputError, match=r"missing or impossible value \(timing_slope in"):
        stereo.apply(lacking(25), model, out, overwrite=True)


def test_image_dropout_acts_in_the_papers_preset_too():
    settings = stereo.Settings("paper", width=16, layers=2, epochs=1, batch_size=1024)
    with dataset.training_set([GAMMAS], [PROTONS], settings) as data:
        losses = [
            fit_network(data, replace(settings, image_dropout=share), torch.device("cpu"))[1]
            for share in (0, 0, 0.5)
        ]
    assert losses[0] == losses[1] != losses[2]


def test_trials_at_once_are_reproducible_and_keep_what_the_user_chose(rayknit, tmp_path):
    (chosen := tmp_path / "chosen.toml").write_text(
        "width = 16\nlayers = 2\nepochs = 1\nbatch_size = 256\nweight_decay = 0.1\n"
    )
    command = "stereo", "tune", "--gammas", GAMMAS, "--protons", PROTONS, "--settings", chosen
    n_threads, printed = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            out = tmp_path / f"{threads}.toml"
            printed.append(rayknit(*command, "--trials=3", "--at-once=3", "--out", out)[:2])
    finally:
        torch.set_num_threads(n_threads)
    assert printed[0] == printed[1] and "best validation loss" in printed[0][1]
    assert (tmp_path / "1.toml").read_text() == out.read_text()
    best = stereo.settings_for(file=out)
    assert (best.width, best.layers, best.weight_decay) == (16, 2, 0.1) and best.dropout != 0.1
    status, _, error = rayknit(*command[:-1], out, "--out", tmp_path / "again.toml")
    assert status == 1 and "Nothing is left to search" in error


@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_folder_is_no_name_for_the_output(rayknit, tmp_path, command):
    files = "--gammas", GAMMAS, "--protons", PROTONS
    status, _, error = rayknit("stereo", command, *files, "--out", f"{tmp_path}/folder/")
    assert status == 1 and "is a directory" in " ".join(error.split())
    assert not list(tmp_path.iterdir())


def test_one_pointing_is_one_condition_also_on_a_sectors_edge():
    azimuth = np.array([45, 135, 225, 315]) + np.array([[-1e-6], [1e-6]])
    below, above = pointing_cells(np.full((2, 4), 57.0), azimuth)
    assert (below == above).all() and len(set(below)) == 4

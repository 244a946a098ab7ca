import math

import astropy.units as u
import numpy as np
import pytest
import torch
from scipy import stats

from rayknit import InputError, sky
from rayknit.core import parallel, sphere
from rayknit.core.parallel import piece_generator
from rayknit.learn import loop
from rayknit.sky.inputs.arrays import checked_skies
from rayknit.sky.presets import PRESETS
from rayknit.sky.simulate import SingleSource

TINY = {
    "default": {"n_skies": 128, "n_member_skies": 64, "batch_size": 32, "observatory": "uniform"},
    "tracks": {"n_skies": 400, "n_member_skies": 64, "batch_size": 32},
    "paper-gcn": {"n_signal": 20, "batch_size": 4, "validation_batches": 1},
}


def draw(n_skies, **settings):
    return SingleSource(**{"n_events": 60, "n_signal": 9} | settings).draw(
        n_skies, piece_generator(1)
    )


def tiny(preset, **changes):
    return (
        TINY[preset] | {"n_events": 40, "optimisation": {"steps": 6, "validate_every": 2}} | changes
    )


@pytest.mark.parametrize("name", PRESETS)
def test_a_score_depends_on_neither_the_order_nor_the_other_skies(name):
    model, skies = sky.load_model(name), draw(3)
    directions, energies = skies.directions.numpy(), skies.energy_eev.numpy()
    scores, members = (f(directions, energies, "uniform") for f in (model.score, model.membership))
    assert (scores.shape, members.shape) == ((3,), (3, 60))
    assert ((members >= 0) & (members <= 1)).all()
    alone = model.score(directions[1:2, ::-1], (energies[1:2, ::-1] * u.EeV).to(u.eV), "uniform")
    assert alone[0] == pytest.approx(scores[1], rel=1e-3, abs=1e-3)


def test_the_shipped_gcn_sees_the_skies_of_its_training():
    model, scenario = (
        sky.load_model("paper-gcn"),
        SingleSource(n_signal=55, coherent="gaussian", turbulent=2.8),
    )
    signal = model.evaluate(scenario.draw(40, piece_generator(1)), scenario.exposure)
    isotropic = model.evaluate(scenario.null().draw(40, piece_generator(2)), scenario.exposure)
    assert signal.quantile(0.1) > isotropic.max()


@pytest.mark.parametrize("preset", TINY)
def test_training_resumes_to_the_same_weights_and_the_file_keeps_them(
    preset, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def interrupt(step, loss):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sky.train(preset, tiny(preset), checkpoint=tmp_path / "c", on_validation=interrupt)
    sky.train(preset, tiny(preset), checkpoint=tmp_path / "c").save(tmp_path / "model")
    loaded, whole = sky.load_model(tmp_path / "model", "cpu"), sky.train(preset, tiny(preset))
    assert loaded.fingerprint == whole.fingerprint
    assert loaded.training_range == whole.training_range
    assert loaded.provenance["settings"]["n_events"] == 40


@pytest.mark.parametrize("preset", TINY)
def test_a_charge_estimate_becomes_a_feature(preset):
    model = sky.train(preset, tiny(preset, charge_resolution=0.3))
    skies = draw(30, charge_resolution=0.3)
    arrays = skies.directions, skies.energy_eev, "uniform"
    gain = model.score(*arrays, skies.charge) - model.score(*arrays, skies.charge.flip(1))
    assert (
        stats.wilcoxon(gain, alternative="greater").pvalue < 1e-3
        if preset != "paper-gcn"
        else gain.all()
    )
    with pytest.raises(InputError, match="needs a charge"):
        model.score(*arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, e: (x[0], e[0]), r"shape \(n_skies, n_events, 3\)"),
        (lambda x, e: (2 * x, e), "unit vectors"),
        (lambda x, e: (x * torch.nan, e), "unit vectors"),
        (lambda x, e: (x, e * 1e18), "in EeV"),
        (lambda x, e: (x, np.ma.masked_greater(e.numpy(), 60)), "in EeV"),
        (lambda x, e: (x, e.numpy() * u.deg), "not convertible"),
        (lambda x, e: (x, [e[0].tolist(), [50]]), "as many for each sky"),
        (lambda x, e: (x[:, :10], e[:, :10]), "takes 17 to .* there are 10"),
    ],
)
def test_wrong_arrays_are_refused(change, message):
    skies = draw(2)
    with pytest.raises(InputError, match=message):
        sky.load_model("paper-gcn").score(*change(skies.directions, skies.energy_eev), "uniform")


def test_an_unknown_name_lists_the_shipped_models():
    with pytest.raises(InputError, match="default, paper-dgcnn, paper-gcn, population, tracks"):
        sky.load_model("best")


@pytest.mark.parametrize("method", ["score", "membership"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, e: (x, e), "Name the observatory"),
        (lambda x, e: (x, e.log10() + 18, "auger"), "as logarithms"),
        (lambda x, e: (x, e.log10(), "auger"), "as logarithms"),
        (lambda x, e: (x, e.log10() + 9, "auger"), "as logarithms"),
        (lambda x, e: (x, e.log(), "auger"), "as logarithms"),
        (lambda x, e: (x, e, "ta"), "outside the field of view of 'ta'"),
        (lambda x, e: (x, e, "auger-vertical"), "outside the field of view"),
        (lambda x, e: (sphere.icrs_to_galactic(x), e, "auger"), "are in ICRS"),
        (lambda x, e: (x, e, "auger", torch.zeros_like(e)), "must be above 0"),
    ],
)
def test_arrays_that_would_give_a_false_score_are_refused(method, change, message):
    skies = draw(1, n_events=500, observatory="auger")
    with pytest.raises(InputError, match=message):
        getattr(sky.load_model(), method)(*change(skies.directions, skies.energy_eev))


def test_a_blind_band_inside_the_field_of_view_holds_no_events():
    exposure = sky.Exposure.from_table([-90, -21, -20, 20, 21, 90], [1, 1, 0, 0, 1, 1])
    skies = draw(1)
    with pytest.raises(InputError, match="outside the field of view"):
        sky.load_model().score(skies.directions, skies.energy_eev, exposure)


@pytest.mark.parametrize(("name", "resolution_deg"), [("auger", 1), ("ta", 1.5), ("agasa", 1.8)])
def test_events_that_the_resolution_moved_across_the_edge_pass(name, resolution_deg):
    site, skies = sky.get_observatory(name), draw(300, n_events=1000, observatory=name)
    blurred = sphere.fisher(skies.directions, math.radians(resolution_deg), piece_generator(2))
    assert (site.exposure.density(blurred) == 0).sum() > 20
    assert len(checked_skies(blurred, skies.energy_eev, None, site)) == 300


def test_low_energies_pass_with_their_unit():
    skies = draw(1, spectrum=sky.Spectrum("power-law", 1, 3))
    energies = skies.energy_eev.numpy() * u.EeV
    assert sky.load_model().score(skies.directions, energies, "uniform").shape == (1,)


def test_a_model_of_one_exposure_says_that_it_does_not_know_another(caplog):
    skies = draw(1, observatory="ta")
    sky.load_model("paper-gcn").score(skies.directions, skies.energy_eev, "ta")
    assert "trained for the exposure 'uniform'" in caplog.text


@pytest.mark.parametrize("name", ["default", "population", "paper-gcn"])
def test_nothing_is_left_of_replaced_weights(name):
    used, fresh, skies = sky.load_model(name), sky.load_model(name), draw(2)
    arrays = skies.directions, skies.energy_eev, "uniform"
    before, fingerprint = used.score(*arrays), used.fingerprint
    assert len(used.sha256) == 64
    weights = {key: 0.9 * value for key, value in used.network.state_dict().items()}
    for model in used, fresh:
        model.network.load_state_dict(weights)
    assert (used.score(*arrays) == fresh.score(*arrays)).all()
    assert (used.score(*arrays) != before).all()
    assert (used.fingerprint != fingerprint, used.sha256) == (True, None)


def test_a_model_is_copied_to_another_device_and_stays_where_it_was():
    model = sky.load_model("paper-gcn", "cpu")
    assert model.on("cpu") is model
    assert (model.on("meta").device.type, model.device.type) == ("meta", "cpu")


def test_an_observatorys_energy_scale_acts():
    model, skies = sky.load_model(), draw(2)
    site = sky.Observatory(sky.get_exposure("uniform"), energy_scale=2)
    expected = model.score(skies.directions, 2 * skies.energy_eev, "uniform")
    assert (model.score(skies.directions, skies.energy_eev, site) == expected).all()
    with pytest.raises(InputError, match="observatory"):
        SingleSource(observatory=site)


@pytest.mark.parametrize("observatory", ["auger", "auger-vertical", "ta", "agasa", "-60:50"])
@pytest.mark.parametrize(("n_events", "n_signal"), [(500, 0), (1000, 25), (20_000, 100)])
def test_an_observatorys_sky_is_not_taken_for_a_full_one(observatory, n_events, n_signal):
    skies = draw(2, n_events=n_events, n_signal=n_signal, observatory=observatory)
    with pytest.raises(InputError, match="not a full sky"):
        sky.load_model().score(skies.directions, skies.energy_eev, "uniform")


@pytest.mark.parametrize("n_events", [200, 1000])
def test_sources_that_leave_a_part_of_a_full_sky_empty_pass(n_events):
    populations = sky.Population(1e-8, n_events).draw(300, piece_generator(1)).directions
    poles = torch.tensor([0.0, 0, -1]).expand(300, n_events, 3)
    at_a_pole = sphere.fisher(poles, torch.linspace(0, 0.8, 300)[:, None], piece_generator(2))
    energies, site = torch.full((1, n_events), 50), sky.get_observatory("uniform")
    for directions in populations, at_a_pole:
        assert (directions[..., 2].amax(dim=1) < 0.8).sum() > 30
        for one in directions.split(1):
            assert checked_skies(one, energies, None, site).directions.equal(one)


@pytest.mark.parametrize("checkpoint", [None, "checkpoint"])
def test_only_a_run_that_can_resume_leaves_pieces(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "cache_directory", lambda: tmp_path)

    def prune(step, loss):
        raise StopIteration

    file = checkpoint and tmp_path / checkpoint
    with pytest.raises(StopIteration):
        sky.train("default", tiny("default"), checkpoint=file, on_validation=prune)
    assert any(tmp_path.rglob("*.npz")) == bool(checkpoint)

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from rayknit import InputError, sky
from rayknit.core import sphere
from rayknit.core.parallel import Workers, piece_generator
from rayknit.sky.networks.mixture import MixtureNetwork, MixtureSettings, blob
from rayknit.sky.networks.mixture.bells import lattice
from rayknit.sky.networks.mixture.field import VARIANTS, FieldSearch
from rayknit.sky.networks.mixture.images import lead_back
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.simulate.event_table import event_table
from rayknit.sky.simulate.null import Background
from rayknit.sky.training.distorted import heavy_sources
from rayknit.sky.training.mixture import MixtureRecipe
from rayknit.sky.training.recipe import Run

AUGER, NINE = sky.get_exposure("auger"), tuple(FIELDS)
NULL = Background(AUGER, 500, sky.Spectrum())


@pytest.fixture(scope="module")
def model():
    return sky.load_model("default")


@pytest.fixture(scope="module")
def tracked():
    """Skies with 50 silicon and nitrogen events of a source, from the tracker and no table."""
    generator = piece_generator(3)
    pool = replace(NULL, n_events=8000).draw(1, generator)
    directions, energy_eev = pool.directions[0], pool.energy_eev[0]
    charge = torch.where(torch.rand(8000, generator=generator) < 0.4, 14.0, 7.0)
    origins = sky.backtrack(
        sphere.icrs_to_galactic(directions), (energy_eev / charge).numpy(), "uf23-base"
    )
    origins = sphere.galactic_to_icrs(torch.tensor(origins).float())
    flux = paths.fisher_ratio(origins, 0.8 * charge / energy_eev, origins[:15]).T
    rows, skies = torch.multinomial(flux, 50, generator=generator), NULL.draw(15, generator)
    skies.directions[:, :50], skies.energy_eev[:, :50] = directions[rows], energy_eev[rows]
    estimates = torch.tensor([1.0, 2, 7])[torch.randint(3, (15, 500), generator=generator)]
    estimates[:, :50] = charge[rows]
    return replace(skies, source=origins[:15]), estimates


def test_events_lead_back_to_where_the_tracker_takes_them():
    directions, node = AUGER.sample((2, 101), piece_generator(1)), 12
    centres, _ = lead_back(directions, torch.full((2, 1, 101), node), ["uf23-spur", "jf12"])
    rigidity_ev = float(paths.node_rigidity_ev(torch.tensor(node)))
    for index, field in enumerate(["uf23-spur", "jf12"]):
        exact = sky.backtrack(sphere.icrs_to_galactic(directions), rigidity_ev, field)
        found = sphere.icrs_to_galactic(centres[:, 0, index, :, :101].mT)
        assert sphere.separation(found, torch.tensor(exact)).rad2deg().median() < 0.5


@pytest.mark.parametrize("amplitude", [0.02, 50])  # The second overflows a plain product.
def test_the_compiled_sums_are_those_of_the_tensors(amplitude):
    images = FieldSearch(NULL.draw(2, piece_generator(1)), AUGER, NINE, 1)._images(VARIANTS[1:3])
    tiles, chosen = replace(lattice(8), reach=4.5), torch.tensor([40]).expand(2, 2, 9, 1)
    found = images.log_product(tiles, chosen, torch.full((2, 2, 9, 1, 16), float(amplitude)))
    points = tiles.directions[tiles.members[40]].expand(2, -1, -1)
    flux = images.flux(torch.full((2, 16), 1), torch.full((2, 16), 4), points).double()
    assert found[:, 1, 4, 0] == pytest.approx((amplitude * flux).log1p().sum(-1), rel=1e-3)
    assert images.total_flux(tiles)[:, 1, 4, 640:656] == pytest.approx(flux.sum(-1), rel=1e-3)


def test_a_bell_follows_the_fisher_distribution():
    directions, sigma = AUGER.sample((1, 2000), piece_generator(1)), math.radians(15)
    images, first = blob._unbent(directions, torch.ones(1, 2000)), torch.zeros(1, 1).long()
    found = images.flux(first + 1, first, directions[:, :1])[0, 0]
    exact = 4 * math.pi * stats.vonmises_fisher(directions[0, 0], sigma**-2).pdf(directions[0])
    assert abs(found.numpy() - exact).max() < 0.11 * exact.max()


@pytest.mark.parametrize("exposure", [AUGER, sky.get_exposure("40:8")], ids=["auger", "narrow"])
def test_the_expected_flux_is_the_mean_over_isotropic_events(exposure):
    skies = Background(exposure, 100_000, sky.Spectrum()).draw(1, piece_generator(1))
    scan = FieldSearch(skies, exposure, NINE[-1:], 1).scan()
    ratio = (scan.images.total_flux(scan.tiles) / 100_000 / scan.seen)[scan.seen > 0.7]
    assert ratio.mean() == pytest.approx(1, abs=0.005)
    assert (ratio - 1).abs().max() < 0.08


def test_each_kind_of_evidence_is_a_bayes_factor(model):
    kinds = model.network.in_batches(
        model.network.kind_evidence, NULL.draw(300, piece_generator(1)), AUGER
    )
    # Its mean over isotropic skies is 1, and rare skies carry a part of that.
    assert ((means := kinds.clamp(max=3).exp().mean(dim=0)) > 0.2).all()
    assert (means < 1.3).all()
    assert kinds.max() < 9


def test_heavy_nuclei_are_seen_better_than_by_straight_tracks(model, tracked):
    skies, _ = tracked
    gain = model.evaluate(skies, AUGER) - sky.load_model("tracks").evaluate(skies, AUGER)
    assert gain.median() > 5
    stated, truth = model.member_probabilities(skies, AUGER), (torch.arange(500) < 50).float()
    for low, high in (0.02, 0.2), (0.2, 0.5), (0.5, 1):
        assert abs((truth - stated)[(stated > low) & (stated <= high)].mean()) < 0.1
    assert 35 < stated.sum(dim=1).median() < 60


def test_the_evidence_is_highest_at_the_source(model, tracked):
    skies, _ = tracked
    with torch.no_grad():
        at = model.network.evidence_at(skies, AUGER, torch.cat([skies.source, -skies.source]))
    assert (at.diagonal() - model.evaluate(skies, AUGER)).median() > -3
    assert (at.diagonal() - at.diagonal(15)).median() > 10


def test_light_nuclei_keep_their_score_and_members(model):
    skies, exposure = (
        sky.SingleSource(300, 14).draw(9, piece_generator(1)),
        sky.get_exposure("uniform"),
    )
    tracks = sky.load_model("tracks")
    loss = tracks.evaluate(skies, exposure) - model.evaluate(skies, exposure)
    assert loss.max() < 1e-3 - math.log(model.network.settings.priors[0])
    stated = [one.member_probabilities(skies, exposure)[:, :14] for one in (model, tracks)]
    assert torch.sub(*stated).abs().median() < 0.01


def test_a_blob_is_seen_as_one(model):
    generator = piece_generator(1)
    skies = NULL.draw(9, generator)
    skies.directions[:, :70] = sphere.fisher(-torch.eye(3)[2].expand(9, 70, 3), 0.26, generator)
    kinds = model.network.in_batches(model.network.kind_evidence, skies, AUGER)
    assert kinds.median(dim=0).values.argmax() == 2


def test_charge_estimates_help_without_training(model, tracked):
    heavy, estimates = tracked
    light = sky.SingleSource(500, 12, "mixed", "auger", charge_resolution=0.5)
    for skies in replace(heavy, charge=estimates), light.draw(40, piece_generator(1)):
        gain = model.evaluate(skies, AUGER) - model.evaluate(replace(skies, charge=None), AUGER)
        assert stats.wilcoxon(gain, alternative="greater").pvalue < 0.01


def test_charge_estimates_may_be_missing_and_have_a_resolution(model, tracked):
    skies, estimates = tracked
    arrays = skies.directions[:3], skies.energy_eev[:3], "auger"
    without, vague = model.score(*arrays), model.with_charge_resolution(10)
    assert model.score(*arrays, estimates[:3] * np.nan) == pytest.approx(without, abs=0.01)
    assert vague.score(*arrays, estimates[:3]) == pytest.approx(without, rel=0.05)
    assert (vague.charge_resolution, model.charge_resolution) == (10, 0.5)
    assert vague.fingerprint != model.fingerprint
    with pytest.raises(InputError, match="above 0"):
        model.score(*arrays, 0 * estimates[:3])
    with pytest.raises(InputError, match="charge_resolution must be from"):
        model.with_charge_resolution(0)
    with pytest.raises(InputError, match="takes no charge"):
        sky.load_model("tracks").with_charge_resolution(0.3)
    with pytest.raises(InputError, match="takes no charge"):
        sky.load_model("tracks").score(*arrays, estimates[:3])


@pytest.mark.parametrize(
    ("charge", "note"), [(7.0, "resolution of 0.3"), ("N", "No charge"), (0, "No charge")]
)
def test_a_search_says_whether_it_uses_a_column_of_charges(charge, note):
    table = event_table(sky.SingleSource(30, 0, observatory="auger"), seed=1)
    table["charge"] = charge
    options = {"precision": sky.Precision(1, min_skies=1), "further_trials": False}
    options["charge_resolution"] = 0.3 if charge == 7 else None
    assert any(note in one for one in sky.search(table, "auger", **options).notes)


@pytest.mark.parametrize("energy_eev", [1.0, 50.0, 5000.0])
@pytest.mark.parametrize("n_events", [2, 300])
def test_degenerate_skies_get_finite_answers(model, n_events, energy_eev):
    for pole in 1.0, -1.0:  # The first is out of view.
        directions = torch.tensor([0, 0, pole]).expand(1, n_events, 3)
        skies = sky.Skies(directions, torch.full((1, n_events), energy_eev))
        assert model.evaluate(skies, AUGER).isfinite().all()
        assert model.member_probabilities(skies, AUGER).isfinite().all()


def test_leaving_a_field_out_of_the_examples_leaves_no_trace_of_it():
    recipe = MixtureRecipe(
        n_skies=2, n_events=40, observatory="auger", fields=NINE[:2], tracks_from="tracks"
    )
    both = recipe.field_examples(recipe.build(), Run(0, torch.device("cpu")), Workers())
    alone = replace(recipe, fields=NINE[:1])
    first = alone.field_examples(alone.build(), Run(0, torch.device("cpu")), Workers())
    # The first case is made from the first field in both.
    assert both.without(1).features == pytest.approx(first.features[:32], abs=1e-3)
    assert not both.without(1).field.any()


def test_a_distorted_field_keeps_the_sources_events_in_view():
    skies = heavy_sources(NULL, "jf12", 6, np.random.default_rng(1), piece_generator(1))
    assert (AUGER.density(skies.directions) > 0).all()
    assert 15 < skies.member.sum(dim=1).median() < 60


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fields": ["jf12", "JF12"]}, "once"),
        ({"fields": ["jf13"]}, "no Galactic field"),
        ({"priors": [1, 0, 1]}, "above 0"),
        ({"tracks_from": "population"}, "straight tracks"),
        ({"tracks_from": "tracks", "network": {"width": 8}}, "no effect"),
        ({"tracks_from": "tracks", "n_member_skies": 8}, "no effect"),
    ],
)
def test_settings_that_cannot_act_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        sky.train("default", changes)


def test_the_shipped_model_holds_the_weights_of_tracks(model):
    assert isinstance(model.network, MixtureNetwork)
    assert model.network.settings == MixtureSettings()
    for name, weights in sky.load_model("tracks").network.state_dict().items():
        assert model.network.tracks.state_dict()[name].equal(weights)

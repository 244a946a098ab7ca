import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.networks.tracks import fitting, network, seeds
from rayknit.sky.networks.tracks.nodes import VARIANCE_FLOOR, EventNodes
from rayknit.sky.simulate import SingleSource, Spectrum
from rayknit.sky.training.recipe import Run
from rayknit.sky.training.tracks import TrackRecipe


@pytest.fixture(scope="module")
def model():
    return sky.load_model("tracks", "cpu")


def arrays(n_skies, seed=1, **settings):
    skies = SingleSource(**settings).draw(n_skies, piece_generator(seed))
    observatory = settings.get("observatory", "uniform")
    return skies.directions.double().numpy(), skies.energy_eev.double().numpy(), observatory


def plain_templates(events, frames, is_anchor):
    """Try every template on every neighbour of every anchor."""
    sky_of, anchor = is_anchor.nonzero().T
    cos, x, y = (frames[sky_of, anchor] @ events.directions[sky_of].mT).unbind(1)
    softness = events.softness[sky_of]
    step = softness - events.softness[sky_of, anchor, None]
    weight = 1.6 / (softness + 0.6) * (cos > np.cos(np.radians(30)))
    best = torch.full((2, len(frames), len(seeds.SCALES), frames.shape[1]), -torch.inf)
    for scale, (reach, _, start, stop) in enumerate(seeds._RANGES.tolist()):
        supports = []
        for slope_x, slope_y, _, penalty, _ in seeds._BANK.T[int(start) : int(stop)].tolist():
            miss = (x - slope_x * step) ** 2 + (y - slope_y * step) ** 2
            bracket = 1 - miss / reach**2 / (softness**2 + VARIANCE_FLOOR)
            supports.append((weight * bracket.relu()).sum(dim=1) - penalty)
        support, index = torch.stack(supports).max(dim=0)
        best[:, sky_of, scale, anchor] = torch.stack([support, start + index])
    return best


def plain_moments(events, weights, tracks, components):
    """Add up the least-squares terms of the edges, weighted by the tracks' claims."""
    share = fitting.claims(events, weights.double(), tracks, components)
    seen = torch.einsum("stij,snj->istn", tracks.frames, events.directions)[:, :, :, None]
    charge_ratio, width_ratio, _ = torch.tensor(components).T[..., None]
    soft, width = events.softness[:, None, None], tracks.width[..., None, None] * width_ratio
    t, w, y = charge_ratio * soft - 1, share / (width**2 * (soft**2 + VARIANCE_FLOOR)), seen[2]
    ahead = 1.0001 + seen[0]
    along = fitting._longitude.py_func(ahead, seen[1]).where(ahead >= 0.1, 1e3)
    x = along - tracks.slope[..., None, None] * t
    terms = [-(-share.sum(dim=2, keepdim=True)).log1p(), w, w * t, w * t * t]
    terms += [w * x, w * x * t, w * y, w * y * t, w * (x * x + y * y)]
    return torch.stack([*(term.sum(dim=(2, 3)) for term in terms), *share.sum(dim=3).unbind(2)])


@pytest.mark.parametrize(("n_events", "n_signal"), [(21, 8), (700, 300)])
def test_the_compiled_sums_equal_the_plain_ones(n_events, n_signal):
    scenario = SingleSource(n_events, n_signal, "mixed", "auger")
    events = EventNodes.of(scenario.draw(3, piece_generator(1)), scenario.exposure)
    arguments = events, seeds._frames(events), events.softness < 1
    compiled, plain = seeds.best_templates(*arguments), plain_templates(*arguments)
    torch.testing.assert_close(compiled[0], plain[0], atol=2e-3, rtol=1e-4)
    assert (compiled[1] != plain[1]).float().mean() < 1e-3

    weights = torch.rand(3, 3, n_events, generator=piece_generator(2)) / events.density[:, None]
    arguments = events, weights, seeds.propose(events, 3), network._MIXED
    compiled, plain = (f(*arguments).movedim(0, -1) for f in (fitting.track_moments, plain_moments))
    assert ((compiled - plain).abs() <= 1e-4 * plain.abs().amax(dim=(0, 1))).all()


@pytest.mark.parametrize(("n_events", "n_signal"), [(20, 0), (57, 8), (1000, 0), (1000, 14)])
def test_rotating_mirroring_and_reordering_change_nothing(model, n_events, n_signal):
    directions, energies, _ = arrays(20, n_events=n_events, n_signal=n_signal)
    energies = energies.round()  # Ties must not matter either.
    order = np.random.default_rng(1).permutation(n_events)
    mirrored = directions @ (Rotation.random(random_state=1).as_matrix() * [1, 1, -1])
    changed = mirrored[:, order], energies[:, order], "uniform"
    np.testing.assert_allclose(
        model.score(*changed), model.score(directions, energies, "uniform"), atol=1e-3
    )
    expected = model.membership(directions, energies, "uniform")[:, order]
    np.testing.assert_allclose(model.membership(*changed), expected, atol=1e-3)


def test_the_score_keeps_growing_with_the_pattern(model):
    medians = [np.median(model.score(*arrays(40, n_signal=n))) for n in (0, 12, 18, 55, 300, 1000)]
    assert (np.diff(medians) > 8).all()


def test_the_median_sky_with_ten_helium_events_is_at_three_sigma(model):
    signal = np.median(model.score(*arrays(400, n_signal=10)))
    assert (model.score(*arrays(3000, seed=2, n_signal=0)) >= signal).mean() < 1.35e-3


@pytest.mark.parametrize(
    ("n_events", "n_signal", "observatory", "threshold"),
    [(20, 8, "agasa", 80), (57, 9, "ta", 57), (3000, 45, "auger", 20), (20_000, 70, "uniform", 40)],
)
def test_the_same_weights_see_a_source_in_other_cases(
    model, n_events, n_signal, observatory, threshold
):
    case = {
        "n_events": n_events,
        "observatory": observatory,
        "spectrum": Spectrum(min_energy_eev=threshold),
    }
    signal, isotropic = (model.score(*arrays(15, n_signal=n, **case)) for n in (n_signal, 0))
    assert np.median(isotropic) < 1
    assert np.median(signal) > 8


def test_members_are_found_with_the_efficiency_and_purity_of_the_manual(model):
    named = model.membership(*arrays(100, n_signal=18)) > 0.5
    right = named[:, :18].sum(axis=1)
    assert np.median(right / 18) >= 0.94
    assert np.median(right / named.sum(axis=1).clip(min=1)) >= 0.85


def test_membership_is_calibrated_under_the_stated_prior(model):
    batches = [TrackRecipe()._skies(Run(99, torch.device("cpu")), index) for index in range(25)]
    stated = torch.cat([model.member_probabilities(*batch).flatten() for batch in batches])
    truth = torch.cat([skies.member.flatten() for skies, _ in batches]).float()
    for low, high in (0.01, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 1):
        inside = (stated > low) & (stated <= high)
        assert abs((truth - stated)[inside].mean()) < 0.05


def test_rounded_coordinates_and_a_close_pair_are_no_discovery(model):
    directions, energies, _ = arrays(200, n_signal=0)
    before = model.score(directions, energies, "uniform")
    rounded = (directions * 230).round()  # To about a quarter of a degree.
    rounded[:, 1] = rounded[:, 0]
    rounded /= np.linalg.norm(rounded, axis=-1, keepdims=True)
    after = model.score(rounded, energies.round(1), "uniform")
    assert abs(np.median(after) - np.median(before)) < 0.15
    assert after.max() < 6


@pytest.mark.parametrize("spread", [0, 1])
def test_degenerate_skies_get_finite_answers(model, spread):
    directions, energies, _ = arrays(1, n_events=30, n_signal=0)
    directions = directions if spread else np.broadcast_to([0.0, 0, 1], directions.shape)
    for energy in energies, np.full_like(energies, 50):
        seen = sky.Skies.from_arrays(directions, energy), sky.get_exposure("auger")
        assert model.evaluate(*seen).isfinite().all()
        assert model.member_probabilities(*seen).isfinite().all()


@pytest.mark.gpu
def test_the_gpu_scores_as_the_cpu_does(model):
    skies = arrays(50, n_signal=12)
    assert (
        np.median(abs(sky.load_model("tracks", "cuda").score(*skies) - model.score(*skies))) < 1e-2
    )

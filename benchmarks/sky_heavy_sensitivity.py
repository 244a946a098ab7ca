"""How many heavy nuclei each test needs through a tracked field, and its power on a blob.

Every variant of `default` is a function of the same features, so each sky is described once.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import cyclopts
import numpy as np
import torch
from scipy.special import ndtr
from tracked_skies import NINE, HeavySource

from rayknit import sky
from rayknit.core import sphere
from rayknit.core.parallel import Workers, piece_generator, piece_seed
from rayknit.core.settings import updated
from rayknit.learn import seeded
from rayknit.sky.classical import TESTS
from rayknit.sky.presets import get_recipe
from rayknit.sky.training.distorted import heavy_sources
from rayknit.sky.training.recipe import Run

SIZES, BLOB_EVENTS, BLOB_DEG = (38, 42, 46, 56, 62, 68), 70, 15
SKIES_PER_PIECE, N_RESAMPLES = 180, 200
RUN = Run(1, torch.device("cpu"))  # That of the shipped weights.


@dataclass(frozen=True, kw_only=True)
class Blob(HeavySource):
    """A Fisher distribution, with no order in energy. Its centre follows the exposure."""

    def draw(self, n_skies, generator):
        skies, centres = (
            self.null().draw(n_skies, generator),
            self.exposure.sample((n_skies,), generator),
        )
        offered = centres[:, None].expand(-1, 50 * self.n_signal, -1)
        offered = sphere.fisher(offered, math.radians(BLOB_DEG), generator)
        seen = torch.multinomial(self.exposure.density(offered), self.n_signal, generator=generator)
        skies.directions[:, : self.n_signal] = offered.take_along_dim(seen[..., None], dim=1)
        return skies


@dataclass(frozen=True, kw_only=True)
class Distorted(HeavySource):
    """New skies of the training's kind, with sizes around 3 sigma. Nine share a distortion."""

    def draw(self, n_skies, generator):
        random, skies = np.random.default_rng(generator.initial_seed()), []
        for start in range(0, n_skies, 9):
            field, size = random.choice(self.fields), min(9, n_skies - start)
            skies.append(heavy_sources(self.null(), field, size, random, generator))
        return reduce(sky.Skies.followed_by, skies)


def described(model, case, n_skies, stream, workers):
    """Return the tracks' score, the field's features and the top-hat's score of some skies."""
    network, size = model.network, min(n_skies, SKIES_PER_PIECE)
    scenario = case if case.n_signal else case.null()

    def piece(index):
        skies = scenario.draw(size, piece_generator(23, stream, index))
        methods = {"tracks": network.tracks, "features": network.field_features}
        found = {
            name: network.in_batches(one, skies, case.exposure) for name, one in methods.items()
        }
        found["top-hat"] = TESTS["top-hat"].evaluate(skies, case.exposure)
        return {name: values.numpy() for name, values in found.items()}

    key = [repr(case), size, stream, model.fingerprint]
    pieces = workers.map(piece, range(-(-n_skies // size)), f"Skies of {case.n_signal}", key=key)
    return {name: torch.tensor(np.concatenate([p[name] for p in pieces])) for name in pieces[0]}


def trained_without(fields, changes, workers):
    """Train the field's read-out as shipped, but without each field and the skies made from it."""
    recipe = updated(get_recipe("default"), {"tracks_from": "tracks"} | changes)
    examples = recipe.field_examples(recipe.build(), RUN, workers)
    for field in fields:
        fewer = replace(recipe, fields=tuple(other for other in NINE if other != field))
        with seeded(piece_seed(RUN.seed)):
            network = fewer.build()
        fewer.fit_field(network, examples.without(NINE.index(field)), RUN)
        yield network


def unlearned(network):
    """Return a copy whose evidence for the field is the plain likelihood."""
    network = copy.deepcopy(network)
    for weights in network.field[-1].parameters():
        weights.data.zero_()
    return network


@torch.no_grad()
def score(network, found):
    features = found["features"][:, [NINE.index(field) for field in network.settings.fields]]
    return network.score(network.kinds(found["tracks"], features)).numpy()


def events_needed(tests, null, signals, sizes, sigma):
    """Return where the median sky reaches `sigma`, and its error. Tests take the skies in turn."""
    nulls = np.array([test(null) for test in tests])
    scores = np.array([[test(signal) for signal in signals] for test in tests])
    random = np.random.default_rng(0)

    def crossing(nulls, skies):
        bars, test = np.quantile(nulls, ndtr(sigma), axis=1), skies % len(tests)
        margins = np.median(scores[test, :, skies] - bars[test, None], axis=0)
        return np.interp(0, margins, sizes, left=np.nan, right=np.nan)

    (_, n_null), n_skies = nulls.shape, scores.shape[2]
    resampled = [
        crossing(nulls[:, random.choice(n_null, n_null)], random.choice(n_skies, n_skies))
        for _ in range(N_RESAMPLES)
    ]
    return f"{crossing(nulls, np.arange(n_skies)):.1f} ± {np.nanstd(resampled):.1f}"


def main(
    *, n_null: int = 30_000, n_skies: int = 1620, store: Path | None = None, tiny: bool = False
):
    """Measure the events for 3 sigma, the members, and the power on other patterns.

    Parameters
    ----------
    store
        A folder that keeps the described skies, so that a run resumes.
    """
    case, sizes, sigma, changes = HeavySource(), SIZES, 3, {}
    if tiny:
        case = HeavySource(n_events=100, fields=NINE[:1], pool_size=2000)
        n_null, n_skies, sizes, sigma = 100, 20, (1, 40), 2
        changes = {
            "n_skies": 2,
            "n_events": 40,
            "observatory": "auger",
            "optimisation": {"steps": 2},
        }
    model, workers = sky.load_model("default"), Workers(store=store)
    describe = partial(described, model, workers=workers)
    null = describe(replace(case, n_signal=0), n_null, 0)
    signals = [describe(replace(case, n_signal=size), n_skies, size) for size in sizes]
    blobs = describe(Blob(n_signal=BLOB_EVENTS, n_events=case.n_events), n_skies, 1000)
    distorted = describe(Distorted(n_events=case.n_events), n_skies, 1001)
    left_out = list(trained_without(case.fields, changes, workers))
    tests = {
        "default": [partial(score, model.network)],
        "default, nothing learned of the field": [partial(score, unlearned(model.network))],
        "true field left out": [partial(score, one) for one in left_out],
        "left out, nothing learned": [partial(score, unlearned(one)) for one in left_out],
        "tracks": [lambda found: found["tracks"].numpy()],
        "top-hat": [lambda found: found["top-hat"].numpy()],
    }
    print(f"Test | Events for {sigma} sigma | Power at p = 0.01: blob | distorted fields")
    for name, parts in tests.items():
        powers = [
            np.mean([test(skies) > np.quantile(test(null), 0.99) for test in parts])
            for skies in (blobs, distorted)
        ]
        needed = events_needed(parts, null, signals, sizes, sigma)
        print(f"{name} | {needed} | {powers[0]:.3f} | {powers[1]:.3f}")

    skies = replace(case, n_signal=sizes[-1] if tiny else 90).draw(
        n_skies // 3, piece_generator(24)
    )
    for name in "default", "tracks":
        stated = sky.load_model(name).member_probabilities(skies, case.exposure)
        right = ((stated > 0.5) & skies.member).sum(dim=1)
        shares = [
            (right / n.sum(dim=1).clamp(min=1)).median() for n in (skies.member, stated > 0.5)
        ]
        print(
            "Members, {}: efficiency {:.2f}, purity {:.2f}; ".format(name, *shares)
            + f"their probabilities add up to {stated.sum(dim=1).median():.0f}"
        )


if __name__ == "__main__":
    cyclopts.run(main)

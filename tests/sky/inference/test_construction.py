"""The limit's construction, on a statistic that is normal around a known function of density."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from rayknit.sky.inference.density import construction

DENSITIES = np.logspace(-7, 1, 17)


def mean_score(density):
    return (1e-2 / density) ** (1 / 3)


def find_bound(score, kind, random, n_skies=2000, shift=mean_score):
    """Return the limit of a construction, or the upper one."""
    scores = [np.empty(0) for _ in DENSITIES]

    def simulate(wanted):
        for index, count in wanted.items():
            more = random.normal(shift(DENSITIES[index]), 1, count - len(scores[index]))
            scores[index] = np.append(scores[index], more)
        return scores

    test = construction.Test.upper(score)
    if kind != "upper":
        test = construction.Test.of(score, random.normal(size=2 * n_skies), kind)
    return test.bound(
        DENSITIES, construction.scan(simulate, len(DENSITIES), {test: test.skies_for(n_skies)})
    )


@pytest.mark.parametrize(("kind", "score"), [("cls", -1.5), ("cls", 0), ("cls", 3), ("plain", 0)])
def test_the_limit_is_the_exact_one_and_its_error_is_its_scatter(kind, score):
    cl_b = norm.cdf(score) if kind == "cls" else 1
    exact = brentq(lambda rho: norm.cdf(score - mean_score(rho)) / cl_b - 0.05, 1e-7, 10)
    bounds = [find_bound(score, kind, np.random.default_rng(seed)) for seed in range(60)]
    found = np.array([bound.density for bound in bounds])
    assert np.median(found) == pytest.approx(exact, rel=0.15)
    assert np.median([bound.error for bound in bounds]) == pytest.approx(found.std(), rel=0.4)


@pytest.mark.parametrize(("kind", "expected"), [("plain", 0.05), ("cls", 0.025)])
def test_coverage(kind, expected):
    # At this density CLs excludes where CL_b is about a half, so about half as often.
    random, truth = np.random.default_rng(0), 1e-3 if kind == "plain" else 3e-3
    observed = norm.ppf((np.arange(400) + 0.5) / 400, mean_score(truth))
    excluded = [find_bound(score, kind, random, 500).rank > truth for score in observed]
    assert np.mean(excluded) == pytest.approx(expected, abs=0.017)


def test_the_upper_limit_is_the_exact_one_and_its_error_is_its_scatter():
    exact = brentq(lambda rho: norm.sf(3 - mean_score(rho)) - 0.05, 1e-7, 10)
    bounds = [find_bound(3, "upper", np.random.default_rng(seed)) for seed in range(60)]
    found = np.array([bound.density for bound in bounds])
    assert np.median(found) == pytest.approx(exact, rel=0.1)
    assert np.median([bound.error for bound in bounds]) == pytest.approx(found.std(), rel=0.4)


@pytest.mark.parametrize("truth", [2e-4, 2e-2])
def test_the_upper_limit_covers(truth):
    random, observed = np.random.default_rng(0), norm.ppf((np.arange(200) + 0.5) / 200)
    bounds = [find_bound(mean_score(truth) + noise, "upper", random, 1000) for noise in observed]
    assert np.mean([bound.rank < truth for bound in bounds]) == pytest.approx(0.05, abs=0.016)


def test_an_upper_limit_beyond_the_scan_says_on_which_side():
    random = np.random.default_rng(0)
    assert [find_bound(score, "upper", random).outside for score in (0, 60)] == ["above", "below"]


def test_cls_never_excludes_without_sensitivity_and_the_plain_construction_does():
    random = np.random.default_rng(0)
    for score in -6, -2, 0, 2:
        assert find_bound(score, "cls", random, shift=lambda _: 0).outside == "below"
    assert find_bound(-2.5, "plain", random, shift=lambda _: 0).outside == "above"


@pytest.mark.parametrize("n_skies", [100, 200])
def test_with_few_skies_the_band_is_in_order_and_cls_is_at_most_one(n_skies):
    for seed in range(60):
        random = np.random.default_rng(seed)
        null = random.normal(size=2 * n_skies)
        scores = [random.normal(mean_score(density), 1, n_skies) for density in DENSITIES]
        tests = [
            construction.Test.of(at, null, "cls") for at in np.quantile(null, [0.84, 0.5, 0.16])
        ]
        (low, median, high), levels = construction.band(tests, DENSITIES, scores)
        assert low.rank <= median.rank <= high.rank
        assert (np.diff(levels, axis=0) <= 0).all()
        assert levels.max() <= 1


def test_with_few_skies_no_density_far_above_the_limit_looks_excluded():
    random = np.random.default_rng(0)

    def simulate(wanted):
        for index, count in wanted.items():
            scores[index] = random.normal(mean_score(DENSITIES[index]), 1, count)
        return scores

    for _ in range(20):
        scores, test = [None] * len(DENSITIES), construction.Test(-1, norm.cdf(-1), 200)
        levels = test.levels(construction.scan(simulate, len(DENSITIES), {test: 100}))
        assert (levels[DENSITIES > 0.5] > 0.05).all()


def test_a_limit_beyond_the_scan_is_never_its_edge():
    random = np.random.default_rng(0)
    assert find_bound(60, "cls", random) == construction.Bound(None, outside="below")
    assert find_bound(0, "cls", random, shift=lambda _: 9) == construction.Bound(
        None, None, "above"
    )

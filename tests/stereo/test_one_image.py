"""Events with one good image, in an array and of a single telescope."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from answers import angle_deg, assert_same, vectors, written_backwards
from scipy.stats import multivariate_t

from rayknit import InputError, stereo
from rayknit.stereo.events import frames
from rayknit.stereo.events.selection import good_images
from rayknit.stereo.inference.regions import ELLIPSE, two_sided
from rayknit.stereo.io.origin import read_origin

GAMMAS, PROTONS = stereo.demo_files("train")
SMALL = stereo.BaselineSettings(n_trees=10, n_folds=2, leaf_sizes=(3,), feature_shares=(0.33,))


@pytest.fixture(scope="module")
def events(gamma_file):
    with stereo.EventFile(gamma_file) as file:
        return file.read(truth=True)


@pytest.fixture(scope="module")
def found(model, events):
    return model.using(min_telescopes=1).predict(events)


def n_good(events):
    return np.bincount(events.event[good_images(events)], minlength=len(events))


def coverage(found, truth, rows):
    miss = frames.offsets_deg(frames.frame_at(found.alt_deg, found.az_deg), vectors(truth))[rows]
    precision = np.linalg.inv(found.direction_covariance_deg2[rows])
    inside = [
        (angle_deg(found, truth) < found.ang_distance_uncert_deg)[rows],
        np.einsum("ni,nij,nj->n", miss, precision, miss) < ELLIPSE,
        (abs(found.energy_tev - truth.energy_tev) < found.energy_uncert_tev)[rows],
    ]
    return np.mean(inside, axis=1)


def test_single_images_are_added_and_change_no_other_event(model, events, found):
    usual, counts = model.predict(events), n_good(events)
    np.testing.assert_array_equal(usual.is_valid, counts >= 2)
    np.testing.assert_array_equal(found.is_valid, counts >= 1)
    for name in "alt_deg", "energy_tev", "gammaness", "ang_distance_uncert_deg":
        np.testing.assert_array_equal(*(getattr(x, name)[counts >= 2] for x in (found, usual)))
    assert np.isnan(found.side_probability[counts >= 2]).all()


def test_the_errors_of_single_images_are_wide_and_honest(events, found):
    single, radius = n_good(events) == 1, found.ang_distance_uncert_deg
    np.testing.assert_allclose(coverage(found, events.truth, single), 0.68, atol=0.06)
    assert np.median(radius[single]) > 2 * np.nanmedian(radius[~single])
    other = replace(
        found, alt_deg=found.other_source_deg[:, 0], az_deg=found.other_source_deg[:, 1]
    )
    side, right = (
        found.side_probability,
        angle_deg(found, events.truth) < angle_deg(other, events.truth),
    )
    assert right[side > 0].mean() == pytest.approx(np.nanmean(side), abs=0.05)
    doubtful = side < 0.6
    assert doubtful.sum() > 10 and np.median((radius / angle_deg(found, other))[doubtful]) > 0.6


def test_one_telescope_of_the_array_has_honest_errors(model, events):
    found = model.using(telescopes=6).predict(events)
    assert found.is_valid.sum() > 200
    np.testing.assert_allclose(coverage(found, events.truth, found.is_valid), 0.68, atol=0.08)


def test_a_single_axis_may_be_written_either_way_round(model, events, found):
    turned = written_backwards(events, 1)
    assert_same(model.using(min_telescopes=1).predict(turned), found)


@pytest.mark.parametrize("share", [1, 0.9, 0.75, 0.6, 0.5])
def test_a_region_holds_68_percent_of_both_sides(share):
    near, far, step = np.array([[4, 1.5], [1.5, 1]]) / 100, np.diag([0.02, 0.05]), np.array([2, 1])
    given = {
        "source": [0, 0],
        "other_source": step,
        "source_covariance": near,
        "other_covariance": far,
    }
    radius, [covariance] = two_sided(
        {k: np.array([v]) for k, v in given.items()}, np.array([share])
    )
    points = [
        multivariate_t(at, shape, df=4, seed=0).rvs(int(40_000 * part) + 2)
        for at, shape, part in (([0, 0], near, share), (step, far, 1 - share))
    ]
    points = np.concatenate(points)
    distance2 = np.einsum("ni,ij,nj->n", points, np.linalg.inv(covariance), points)
    held = np.mean(np.hypot(*points.T) < radius), np.mean(distance2 < ELLIPSE)
    np.testing.assert_allclose(held, 0.68, atol=0.025)


def test_models_of_two_images_refuse_one(first_model, events, tmp_path):
    with pytest.raises(InputError, match="knows none with 1"):
        first_model.using(min_telescopes=1)
    with pytest.raises(InputError, match="knows none with 1"):
        first_model.using(telescopes=1).predict(events)
    settings = stereo.settings_for("paper", telescopes=1)
    with pytest.raises(InputError, match="needs two images"):
        stereo.train([GAMMAS], [PROTONS], tmp_path / "m", settings=settings)


def test_a_model_of_a_single_telescope_knows_no_array(gamma_file, events, tmp_path):
    torch.manual_seed(0)
    changes = {"width": 16, "layers": 2, "epochs": 1, "validation_share": 0.3}
    settings = stereo.settings_for(telescopes=6, **changes)
    model = stereo.train([GAMMAS], [PROTONS], tmp_path / "m", settings=settings)
    result = stereo.apply(gamma_file, model, tmp_path / "out.h5")
    with stereo.EventFile(result.out) as file:
        assert read_origin(file).min_telescopes == 1 and result.n_valid > 200
    with pytest.raises(InputError, match="trained on a single telescope"):
        model.using(telescopes="5-11").predict(events)


def test_single_images_are_compared_with_ctapipes_disp(model, gamma_file, proton_file, events):
    settings = stereo.EvaluationSettings(n_resamples=10, importance_events=0, baselines=SMALL)
    baselines = stereo.Baselines([GAMMAS], [PROTONS], SMALL, one_image=True)
    options = {"models": [model], "baselines": baselines, "settings": settings}
    result = stereo.evaluate([gamma_file], [proton_file], one_image=True, **options)
    assert result.sample.truth["is_gamma"].sum() == (n_good(events) == 1).sum()
    ours, theirs = result.overall().values()
    assert ours["angle"][0] < theirs["angle"][0] < 2 and ours["energy"][0] < theirs["energy"][0]
    with pytest.raises(InputError, match="both be for one image"):
        stereo.evaluate([gamma_file], [proton_file], **options)

"""What the answer may and may not depend on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from answers import angle_deg, assert_same, changed, vectors, written_backwards
from hypothesis import given
from hypothesis import strategies as st

from rayknit import InputError, stereo
from rayknit.learn.modelfile import read_tensors, write_tensors
from rayknit.stereo import Events
from rayknit.stereo.events import PARAMETERS, frames
from rayknit.stereo.events.encoding import encode
from rayknit.stereo.events.selection import good_images
from rayknit.stereo.inference import shift
from rayknit.stereo.inference.regions import containment_radius


@pytest.fixture(scope="module")
def expected(model, gamma_events):
    return model.predict(gamma_events)


def pointed(events, alt, az):
    return replace(events, pointing_deg=np.broadcast_to([alt, az], events.pointing_deg.shape))


def test_the_shipped_model_is_accurate_and_calibrated(model, gamma_file, proton_file):
    with stereo.EventFile(gamma_file) as gammas, stereo.EventFile(proton_file) as protons:
        events, background = gammas.read(truth=True), model.predict(protons.read())
        hillas = gammas.table("dl2/event/subarray/geometry/HillasReconstructor").read()
    found, truth = model.predict(events), events.truth
    valid = found.is_valid
    np.testing.assert_array_equal(valid, hillas["HillasReconstructor_is_valid"])
    assert not np.isin(truth.shower, model.training_showers).any()
    angle, energy = angle_deg(found, truth)[valid], abs(found.energy_tev - truth.energy_tev)[valid]
    assert np.quantile(angle, 0.68) < 0.115
    assert np.quantile(energy / truth.energy_tev[valid], 0.68) < 0.16
    cut = np.quantile(found.gammaness[valid], 0.3)
    assert np.mean(background.gammaness[background.is_valid] > cut) < 0.06
    miss = frames.offsets_deg(frames.frame_at(found.alt_deg, found.az_deg), vectors(truth))[valid]
    precision = np.linalg.inv(found.direction_covariance_deg2[valid])
    inside = [
        angle < found.ang_distance_uncert_deg[valid],
        np.einsum("ni,nij,nj->n", miss, precision, miss) < -2 * np.log(0.32),
        energy < found.energy_uncert_tev[valid],
        *(abs(found.core_m - truth.core_m) < found.core_uncert_m)[valid].T,
    ]
    np.testing.assert_allclose(np.mean(inside, axis=1), 0.68, atol=0.06)
    assert np.median(np.linalg.norm(found.core_m - truth.core_m, axis=1)[valid]) < 17
    assert 0.9 < np.nanmedian(found.h_max_m / hillas["HillasReconstructor_h_max"]) < 1.1


def test_the_weights_of_an_events_images_sum_to_one(expected, gamma_events):
    used = expected.image_used
    sums = np.bincount(gamma_events.event[used], expected.image_weight[used], len(gamma_events))
    np.testing.assert_allclose(sums, expected.is_valid, atol=1e-5)
    own = frames.frame_at(*expected.image_source_deg[used].T)[:, 2]
    distance = np.linalg.norm(own - vectors(expected)[gamma_events.event[used]], axis=1)
    assert np.degrees(np.median(distance)) < 0.5


@given(st.integers(0, 2**32))
def test_order_ids_and_companions_do_not_matter(model, gamma_events, expected, seed):
    random = np.random.default_rng(seed)
    rows = np.sort(random.choice(len(gamma_events), random.integers(1, 12), replace=False))
    events = gamma_events.select(rows)
    order = random.permutation(13)
    array = stereo.Array(*(values[order] for values in vars(events.array).values()))
    array = replace(array, tel_id=random.permutation(200)[:13])
    images = np.lexsort((random.random(len(events.event)), events.event))
    shuffled = Events(
        array,
        events.obs_id + 1000,
        events.event_id + 7,
        events.event,
        np.argsort(order)[events.telescope[images]],
        events.pointing_deg[images],
        events.parameters[images],
    )
    assert_same(model.predict(shuffled), expected, rows)


def test_an_axis_may_be_written_either_way_round(model, gamma_events, expected):
    turned = written_backwards(gamma_events, 0.5)
    assert_same(model.predict(turned), expected)


def test_stereo_resolves_a_swapped_head_and_tail(model, gamma_events, expected):
    c, good = gamma_events.column, np.flatnonzero(good_images(gamma_events))
    first = good[np.unique(gamma_events.event[good], return_index=True)[1]]
    swapped = changed(
        gamma_events, first, hillas_skewness=-c("hillas_skewness"), timing_slope=-c("timing_slope")
    )
    rich = np.bincount(gamma_events.event[good], minlength=len(gamma_events)) >= 3
    assert np.quantile(angle_deg(model.predict(swapped), expected)[rich], 0.9) < 0.15


def test_azimuth_may_wrap_anywhere(model, gamma_events, expected):
    assert_same(*(model.predict(pointed(gamma_events, 70, az)) for az in (-5, 355)))
    pointing = gamma_events.pointing_deg + np.outer(gamma_events.telescope % 2, [0, 360])
    assert_same(model.predict(replace(gamma_events, pointing_deg=pointing)), expected)
    assert np.nanmin(expected.az_deg) >= 0 and np.nanmax(expected.az_deg) <= 360


@pytest.mark.parametrize("azimuth", [90, 180])
def test_the_class_does_not_know_where_the_array_points(model, gamma_events, expected, azimuth):
    cos, sin = np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))
    position = gamma_events.array.position_m @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]
    turned = replace(gamma_events, array=replace(gamma_events.array, position_m=position))
    known = replace(model.training_range, pointings_deg=((70, azimuth),))
    found = replace(model, training_range=known).predict(pointed(turned, 70, azimuth))
    np.testing.assert_allclose(found.gammaness, expected.gammaness, atol=1e-4)
    assert np.nanmedian(angle_deg(replace(found, az_deg=found.az_deg - azimuth), expected)) < 0.04


@pytest.mark.filterwarnings("ignore:AltAz coordinate has no")
def test_divergent_telescopes_see_the_same_axes(model, gamma_events):
    """Astropy moves two points of each axis into the frames of telescopes that point apart."""
    import astropy.units as u
    from astropy.coordinates import AltAz, SkyCoord
    from ctapipe.coordinates import TelescopeFrame

    events = gamma_events.select(slice(None), good_images(gamma_events))
    pointing = (
        events.pointing_deg + np.random.default_rng(0).normal(0, [1, 3], (13, 2))[events.telescope]
    )
    old, new = (
        TelescopeFrame(telescope_pointing=SkyCoord(alt=alt * u.deg, az=az * u.deg, frame=AltAz()))
        for alt, az in (events.pointing_deg.T, pointing.T)
    )
    lon, lat, psi = (events.column(f"hillas_{n}") * u.deg for n in ("fov_lon", "fov_lat", "psi"))
    centroid = SkyCoord(fov_lon=lon.astype(float), fov_lat=lat.astype(float), frame=old)
    ahead = centroid.directional_offset_by(90 * u.deg - psi, 0.1 * u.deg)
    centroid, ahead = (SkyCoord(p.frame).altaz.transform_to(new) for p in (centroid, ahead))
    divergent = changed(
        replace(events, pointing_deg=pointing),
        hillas_fov_lon=centroid.fov_lon.deg,
        hillas_fov_lat=centroid.fov_lat.deg,
        hillas_psi=90 - centroid.position_angle(ahead).deg,
    )
    common = frames.frame_at(*events.pointing_deg.T)
    moved = frames.image_axes(divergent, frames.frame_at(*pointing.T), common)
    np.testing.assert_allclose(moved, frames.image_axes(events, common, common), atol=1e-4)
    assert np.nanmedian(angle_deg(model.predict(divergent), model.predict(events))) < 0.05


@pytest.mark.parametrize(
    "fault",
    [
        {"hillas_width": 0},
        {"hillas_width": np.nan},
        {"timing_slope": np.nan},
        {"morphology_n_pixels": -1},
        {"hillas_length": 0},
        {"hillas_fov_lat": 1e9},
    ],
)
def test_a_broken_image_is_as_if_absent(model, gamma_events, fault):
    broken = np.arange(len(gamma_events.event)) % 5 == 0
    without = model.predict(gamma_events.select(slice(None), ~broken))
    assert_same(model.predict(changed(gamma_events, broken, **fault)), without)


def test_unused_columns_change_nothing(model, gamma_events, expected):
    unused = dict.fromkeys(set(PARAMETERS) - set(model.features), np.nan)
    assert {"core_psi", "hillas_width_uncertainty", "hillas_length_uncertainty"} < set(unused)
    times = ("timing_intercept", "peak_time_min", "peak_time_max", "peak_time_mean")
    later = {name: gamma_events.column(name) + 4 for name in times}
    assert_same(model.predict(changed(gamma_events, **unused, **later)), expected)


def test_two_good_images_make_an_event(model, gamma_events, expected):
    counts = np.bincount(gamma_events.event[good_images(gamma_events)], minlength=400)
    assert {0, 1, 2} < set(counts)
    np.testing.assert_array_equal(expected.is_valid, counts >= 2)
    np.testing.assert_array_equal(np.isnan(expected.gammaness), counts < 2)
    assert not model.predict(gamma_events.select(counts < 2)).is_valid.any()
    assert not model.predict(gamma_events.select(slice(3), False)).is_valid.any()


def test_it_works_with_telescopes_missing(model, gamma_events):
    events = gamma_events.select(slice(None), ~np.isin(gamma_events.telescope, [0, 6, 11]))
    assert np.nanquantile(angle_deg(model.predict(events), events.truth), 0.68) < 0.17


@pytest.mark.parametrize("apart_deg", [0, 1e-6])
def test_parallel_axes_give_finite_results_and_gradients(model, gamma_events, expected, apart_deg):
    events = gamma_events.select(slice(None), good_images(gamma_events))
    events = events.select(np.bincount(events.event, minlength=len(events)) == 2)
    parallel = changed(events, hillas_psi=np.arange(len(events.event)) % 2 * apart_deg)
    found = replace(model, allow_mismatch=True).predict(parallel)
    assert found.is_valid.all() and (abs(found.alt_deg - 70) < 12).all()
    usual = model.predict(events).ang_distance_uncert_deg
    assert np.median(found.ang_distance_uncert_deg) > np.median(usual)
    network = model.settings.new_network(model.network)
    network.loss(encode(parallel, network.inputs, model.training_range).graphs).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize("change", [{"mirror_area_m2": 9.0}, {"n_pixels": 1764}])
def test_an_unknown_telescope_type_is_refused(model, gamma_events, change):
    [(name, value)] = change.items()
    values = np.where(gamma_events.array.tel_id == 19, value, getattr(gamma_events.array, name))
    events = replace(gamma_events, array=replace(gamma_events.array, **{name: values}))
    with pytest.raises(InputError, match="Telescope 19 is of a type"):
        model.predict(events)
    assert model.predict(events.select(slice(None), events.telescope != 11)).is_valid.any()


def test_a_shift_is_measured_and_a_spectrum_or_particle_is_none(model, gamma_file, proton_file):
    def largest(events):
        return model.shifts(shift.moments(events, model.training_range.types))[0]

    with stereo.EventFile(gamma_file) as gammas, stereo.EventFile(proton_file) as protons:
        events = gammas.read(truth=True)
        assert abs(largest(protons.read()).sigmas) < 0.2
    assert abs(largest(events.select(events.truth.energy_tev > 0.2)).sigmas) < 0.5
    found = largest(changed(events, intensity_min=events.column("intensity_min") * 0.7))
    assert found.column == "intensity_min" and found.sigmas < -1


@pytest.mark.parametrize("covariance", [[[1, 0], [0, 1]], [[4, 1.9], [1.9, 1]], [[0, 0], [0, 2]]])
def test_the_containment_radius_holds_68_percent(covariance):
    points = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 100_000)
    radius = containment_radius(np.array([covariance], float))
    assert np.mean(np.hypot(*points.T) < radius) == pytest.approx(0.68, abs=0.005)


def test_a_saved_model_gives_the_same_answer(model, gamma_events, expected, tmp_path):
    model.save(tmp_path / "copy")
    assert_same(stereo.load_model(tmp_path / "copy", "cpu").predict(gamma_events), expected)


def test_a_model_that_does_not_fit_its_header_is_refused(model, tmp_path):
    tensors, header = read_tensors(model.path)
    header["architecture"]["width"] = 2048
    write_tensors(tmp_path / "odd", tensors, header)
    with pytest.raises(InputError, match="not a stereo model that this rayknit can use"):
        stereo.load_model(tmp_path / "odd")


@pytest.mark.gpu
def test_the_gpu_gives_the_same_answer(gamma_events, expected):
    model = stereo.load_model("geant4-north")
    assert model.network.feature_mean.device == torch.device("cuda:0")
    assert_same(model.predict(gamma_events), expected)

"""The choice of pixels against ctapipe's, and what the answer of their network may depend on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from answers import angle_deg, assert_same, written_backwards
from ctapipe.coordinates import TelescopeFrame
from ctapipe.image import dilate, tailcuts_clean
from ctapipe.instrument import CameraGeometry, SubarrayDescription
from ctapipe.io import read_table

from rayknit import InputError, stereo
from rayknit.stereo.events.encoding import encode
from rayknit.stereo.events.pixels import CHARGE, CLEANED, LAT, LON, Camera
from rayknit.stereo.events.selection import bright_images
from rayknit.stereo.io.images import PIXELS
from rayknit.stereo.networks.geometric import network as geometric
from rayknit.stereo.networks.pixels import patches

FILE = stereo.demo_pixels()
OPTICS = "configuration/instrument/telescope/optics"
NAN_CODE = -(2**31) + 1


@pytest.fixture(scope="module")
def expected(pixel_model, pixel_events):
    return pixel_model.predict(pixel_events)


@pytest.fixture
def predicted(pixel_model, edit_file):
    def predict(changes):
        with stereo.EventFile(edit_file(FILE, changes)) as file:
            return pixel_model.predict(file.read(cleaning=pixel_model.cleaning))

    return predict


def camera_of(geometry):
    return Camera(np.c_[geometry.pix_x.value, geometry.pix_y.value])


def test_the_pixels_are_those_of_ctapipes_cleaning_and_one_ring(pixel_events):
    geometry = SubarrayDescription.from_hdf(FILE).tel[5].camera.geometry
    geometry, table = (
        geometry.transform_to(TelescopeFrame()),
        read_table(FILE, f"/{PIXELS}/tel_005"),
    )
    own = pixel_events.array.tel_id[pixel_events.telescope] == 5
    bright = bright_images(pixel_events)
    assert (own & bright).sum() > 10
    for row, image in zip(table[bright[own]], np.flatnonzero(own & bright), strict=True):
        kept = dilate(geometry, row["image_mask"])
        values = pixel_events.pixels.take(np.array([image])).values
        np.testing.assert_array_equal(values[:, CLEANED], row["image_mask"][kept])
        np.testing.assert_allclose(5 * values[:, CHARGE], row["image"][kept], rtol=1e-6)
        np.testing.assert_allclose(values[:, [LON, LAT]], camera_of(geometry).place_deg[kept], 1e-6)


def test_a_camera_of_squares_has_ctapipes_neighbours_border_and_cleaning():
    random = np.random.default_rng(0)
    geometry = CameraGeometry.make_rectangular(20, 20)
    camera, charge = camera_of(geometry), random.exponential(6, (1, 400))
    assert [sorted(n[n >= 0]) for n in camera.neighbours] == list(map(sorted, geometry.neighbors))
    np.testing.assert_array_equal(camera.border, geometry.get_border_pixel_mask(1))
    mask = tailcuts_clean(geometry, charge[0], 10, 5, min_number_picture_neighbors=2)
    pixels, kept = camera.choose(charge, 0 * charge, 5), dilate(geometry, mask)
    np.testing.assert_array_equal(pixels.values[:, CLEANED], mask[kept])
    linked = np.zeros((kept.sum(), kept.sum()), bool)
    rows = np.arange(kept.sum())[:, None]
    linked[rows, rows + pixels.neighbours] = pixels.neighbours != 0
    np.testing.assert_array_equal(linked, geometry.neighbor_matrix[kept][:, kept])


def test_training_finds_the_cleaning_and_the_events_are_the_usual_ones(
    model, pixel_model, pixel_events, expected
):
    assert pixel_model.cleaning.threshold_pe == pytest.approx((5, 5), abs=0.11)
    np.testing.assert_array_equal(model.predict(pixel_events).is_valid, expected.is_valid)
    assert np.nanmedian(angle_deg(expected, pixel_events.truth)) < 0.3
    sums = pixel_events.pixels.sums(np.nan_to_num(expected.pixel_weight))
    np.testing.assert_allclose(sums, expected.image_used, atol=1e-4)


def as_floats(rows):
    """Also without a mask, and with a camera's clock that starts elsewhere."""
    n = rows["image"].shape[1]
    keys = [(name, rows.dtype[name]) for name in ("obs_id", "event_id", "tel_id")]
    new = np.zeros(len(rows), [*keys, ("image", "f4", n), ("peak_time", "f4", n)])
    for name, _ in keys:
        new[name] = rows[name]
    new["image"] = rows["image"] / 10
    new["peak_time"] = rows["peak_time"] / 100 + 7 * rows["tel_id"][:, None] - 50
    return new


def with_all_pixels(rows):
    cut, random = (rows["image"] == 0) & (rows["peak_time"] == 0), np.random.default_rng(0)
    rows["image"][cut] = random.normal(0, 12, cut.sum())
    rows["peak_time"][cut] = random.uniform(0, 4000, cut.sum())


@pytest.mark.parametrize("change", [as_floats, with_all_pixels])
def test_how_the_pixels_are_stored_does_not_matter(predicted, expected, change):
    assert_same(predicted({PIXELS: change}), expected)


@pytest.mark.parametrize("value", [0, NAN_CODE])
def test_dead_pixels_do_little_harm(predicted, expected, value):
    def kill(rows):
        rows["image"][:, 3::50] = value

    found, valid = predicted({PIXELS: kill}), expected.is_valid
    np.testing.assert_array_equal(found.is_valid, valid)
    shift = angle_deg(found, expected)[valid] / expected.ang_distance_uncert_deg[valid]
    assert 0 < np.median(shift) < 0.25
    assert abs(np.median(found.energy_tev[valid] / expected.energy_tev[valid]) - 1) < 0.015


def only_cleaned(rows):
    rows["image"] *= rows["image_mask"]


def noisy(rows):
    rows["image"] += np.random.default_rng(0).normal(0, 45, rows["image"].shape).astype(int)


def other_focal_length(rows):
    rows["effective_focal_length"] = rows["equivalent_focal_length"]


def in_other_units(rows):
    rows["image"] *= 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({PIXELS: only_cleaned}, "data volume reduction kept less than one ring"),
        ({PIXELS: noisy}, "noisier than in training"),
        ({PIXELS: in_other_units}, "more light than hillas_intensity"),
        ({OPTICS: other_focal_length}, "another camera geometry or focal length"),
        ({PIXELS: None}, "has no pixels.*--write-images"),
        ({f"{PIXELS}/tel_002": None}, "parameters of telescope 2 and not their pixels"),
        ({f"{PIXELS}/tel_002": lambda rows: rows[::-1]}, "order"),
    ],
)
def test_pixels_that_would_mislead_are_refused(predicted, changes, message):
    with pytest.raises(InputError, match=message):
        predicted(changes)


def test_events_that_were_read_without_pixels_are_refused(pixel_model, pixel_events):
    with pytest.raises(InputError, match=r"read\(cleaning=model.cleaning\)"):
        pixel_model.predict(replace(pixel_events, pixels=None))


def test_an_axis_may_be_written_either_way_round(pixel_model, pixel_events):
    model, turned = pixel_model.using(min_telescopes=1), written_backwards(pixel_events, 0.5)
    assert_same(model.predict(turned), model.predict(pixel_events))


def test_chunks_and_patches_do_not_matter(pixel_model, expected, monkeypatch):
    monkeypatch.setattr(patches, "_PATCH_SIZE", 500)
    with stereo.EventFile(FILE) as file:
        parts = [pixel_model.predict(e) for e in file.chunks(37, cleaning=pixel_model.cleaning)]
    for name in "alt_deg", "energy_tev", "gammaness":
        found = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_allclose(found, getattr(expected, name), rtol=1e-5)


@pytest.fixture(scope="module")
def graphs(pixel_model, pixel_events):
    few = pixel_events.select(slice(25))
    return encode(few, pixel_model.network.inputs, pixel_model.training_range, least=1).graphs


def test_the_kernels_give_what_plain_pytorch_gives(pixel_model, graphs):
    plain = {name: values.detach() for name, values in pixel_model.network(graphs).items()}
    torch.testing.assert_close(pixel_model.network.estimate(graphs), plain, rtol=2e-3, atol=2e-4)


def test_the_mean_over_neighbours_has_the_right_gradient(graphs):
    few = graphs.take(torch.tensor([0]))
    [patch] = patches.patches(few, torch.ones(len(few.nodes.axis)))
    values = torch.randn(len(few.pixels), 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(patch.neighbour_mean, values, fast_mode=True)


def test_training_mirrors_the_pixels_with_their_images(graphs):
    def on_sky(graphs):
        centroid, axis = (
            torch.view_as_complex(x.repeat_interleave(graphs.nodes.n_pixels, dim=0))
            for x in (graphs.nodes.centroid, graphs.nodes.axis)
        )
        return centroid + axis * torch.complex(graphs.pixels[:, LON], graphs.pixels[:, LAT])

    torch.manual_seed(0)
    before, after = on_sky(graphs), on_sky(geometric._mirrored_at_random(graphs))
    torch.testing.assert_close([after.real.abs(), after.imag], [before.real.abs(), before.imag])
    assert not torch.allclose(after, before)


def test_show_draws_the_cameras(pixel_model):
    from rayknit.report.stereo_event import event_figure

    event = stereo.explain_event(FILE, pixel_model)
    titles = {axes.get_title() for axes in event_figure(event).axes}
    assert f"Telescope {event.tel_ids[np.nanargmax(event.prediction.image_weight)]}" in titles


@pytest.mark.gpu
def test_the_gpu_gives_the_same_answer(pixel_model, pixel_events, expected):
    assert_same(stereo.load_model(pixel_model.path, "cuda").predict(pixel_events), expected)

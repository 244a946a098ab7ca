"""The simulator's other nights, against ctapipe. The loops run as plain Python here."""

import astropy.units as u
import numpy as np
import pytest
import vary
from ctapipe.containers import ArrayEventContainer, DL1CameraContainer
from ctapipe.image import ImageProcessor
from ctapipe.instrument import SubarrayDescription
from write import SETTINGS

from rayknit.stereo.io.instrument import read_cameras
from rayknit.stereo.io.reader import EventFile


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    for name, function in vars(vary).items():
        if hasattr(function, "py_func"):
            monkeypatch.setattr(vary, name, function.py_func)


@pytest.fixture(scope="module")
def array(gamma_file):
    return SubarrayDescription.from_hdf(gamma_file).select_subarray([1])


@pytest.fixture(scope="module")
def camera(gamma_file):
    with EventFile(gamma_file) as file:
        return vary.camera_of(read_cameras(file)[0], file.array.mirror_area_m2[0])


def test_the_parameters_are_ctapipes(array, camera):
    (lon, lat, *_), rng = camera[0], np.random.default_rng(0)
    spots = (90, 1.9, 0.6, 0.3), (30, -1, -0.5, 0.12)
    charge = rng.normal(0, 1.2, len(lon)) + sum(
        top * np.exp(-((lon - x) ** 2 + 4 * (lat - y - lon + x) ** 2) / size**2 / 2)
        for top, x, y, size in spots
    )
    charge = charge.round(1)
    time, event = 10 + 2 * lon + rng.normal(0, 0.01, len(lon)), ArrayEventContainer()
    event.dl1.tel[1] = DL1CameraContainer(image=charge, peak_time=time)
    ImageProcessor(array, config=SETTINGS)(event)
    expected = event.dl1.tel[1].parameters.as_dict(recursive=True, flatten=True, add_prefix=True)
    [mask], [row] = vary.remade(charge[None].copy(), time[None].copy(), *camera, [1], [1], 1, rng)
    assert expected["morphology_n_islands"] == 2 and expected["leakage_pixels_width_1"] > 0
    assert np.array_equal(mask, event.dl1.tel[1].image_mask)
    for name, found in zip(vary.COLUMNS, row, strict=True):
        value = u.Quantity(expected[name])
        value = value.to_value(u.deg) if value.unit == u.rad else value.value
        assert found == pytest.approx(value, rel=1e-2 if "timing" in name else 1e-6), name


def test_noise_blur_and_light_change_as_the_camera_would_change_them(camera):
    ((lon, lat, pitch, _, neighbours), spill), rng = camera, np.random.default_rng(0)
    dark = rng.normal(0, vary.NOISE_PE, len(lon))
    vary.degrade(dark, np.zeros(len(lon)), neighbours, 0 * spill, 2, 0.8, rng)
    assert np.subtract(*np.quantile(dark, [0.84, 0.16])) / 2 == pytest.approx(
        1.2 * 2**0.5, rel=0.08
    )

    spot = np.where(np.hypot(lon, lat) < pitch / 2, 1e6, 1e-9)
    vary.degrade(spot, np.zeros(len(lon)), neighbours, spill * (1.5**2 - 1), 1, 0.8, rng)
    near = np.hypot(lon, lat) < 2 * pitch
    assert spot.sum() == pytest.approx(8e5, rel=0.005)
    added = np.average(lon[near] ** 2, weights=spot[near])
    assert added == pytest.approx((0.069 / 3.59) ** 2 * (1.5**2 - 1), rel=0.02)

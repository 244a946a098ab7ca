from dataclasses import replace

import numpy as np
import pytest
import torch

from rayknit.errors import InputError
from rayknit.sky.inputs import Dataset, Observatory, get_exposure, get_observatory


def recorded(name, n_events):
    x, y, z = (
        get_exposure(name).sample((n_events,), torch.Generator().manual_seed(len(name))).double().T
    )
    ra, dec = np.degrees([torch.atan2(y, x).numpy(), z.asin().numpy()])
    return {"ra": ra, "dec": dec, "energy": np.linspace(41, 100, n_events)}


@pytest.mark.parametrize(
    ("given", "angle", "energy"),
    [
        ("auger", 1.0, 0.07),
        ("AGASA", 1.8, 0.25),
        (get_exposure("ta"), 1.5, 0.20),
        ("39.3:55", None, None),
        ("uniform", None, None),
    ],
)
def test_only_named_observatories_have_resolutions(given, angle, energy):
    observatory = get_observatory(given)
    assert (observatory.angular_resolution_deg, observatory.energy_resolution) == (angle, energy)
    assert get_exposure(observatory) == get_exposure(given)


def test_an_observatory_checks_its_values():
    with pytest.raises(InputError, match="energy_scale must be above 0"):
        Observatory(get_exposure("ta"), energy_scale=0)


def test_one_list_keeps_its_observatory_and_exposure():
    data = Dataset.read(recorded("auger", 60), "auger", 40)
    assert (len(data.events), data.observatories[0].name) == (60, "auger")
    assert data.exposure is data.null_exposure is get_exposure("auger")


@pytest.mark.parametrize(("weights", "share"), [((None, None), 60 / 111), ((9.0, 1.0), 0.9)])
def test_joined_lists_keep_each_events_observatory(weights, share):
    south = replace(get_observatory("auger"), weight=weights[0])
    north = replace(get_observatory("ta"), weight=weights[1], energy_scale=0.8)
    data = Dataset.read(recorded("auger", 60), south, 40)
    data += Dataset.read(recorded("ta", 60), north, 40)

    assert len(data) == len(data.directions) == 111
    np.testing.assert_array_equal(data.recorded_by, [0] * 60 + [1] * 51)
    np.testing.assert_allclose(data.energy_eev[60:], 0.8 * np.arange(50, 101))
    z = torch.linspace(-0.99, 0.99, 50)
    wanted = share * south.exposure.density_at(z) + (1 - share) * north.exposure.density_at(z)
    np.testing.assert_allclose(data.exposure.density_at(z), wanted, rtol=1e-4, atol=1e-7)


def test_lists_that_do_not_belong_together_are_refused():
    south, north = Dataset.read(recorded("auger", 60), "auger", 40), recorded("ta", 60)
    with pytest.raises(InputError, match="one threshold"):
        south + Dataset.read(north, "ta", 57)
    with pytest.raises(InputError, match="a weight, or none"):
        south + Dataset.read(north, replace(get_observatory("ta"), weight=2), 40)
    with pytest.raises(InputError, match="an observatory for each"):
        Dataset(south.lists, (), 40)

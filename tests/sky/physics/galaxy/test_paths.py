"""The shipped table of paths, against the tracker."""

import numpy as np
import pytest
import torch

from rayknit import sky
from rayknit.core import sphere
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.physics.galaxy.fields import FIELDS

DIRECTIONS = sphere.random_directions((200,), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("field", FIELDS)
def test_the_table_leads_back_as_the_tracker_does(field):
    rigidity_ev = torch.linspace(5, 30, len(DIRECTIONS))
    tracked = sky.backtrack(sphere.icrs_to_galactic(DIRECTIONS), rigidity_ev.numpy(), field)
    sources, _ = paths.Arrivals(DIRECTIONS).lead_back(field, rigidity_ev)
    miss = sphere.separation(sphere.icrs_to_galactic(sources), torch.tensor(tracked)).rad2deg()
    assert miss.median() < 0.3
    assert miss.quantile(0.9) < 2


def test_the_shipped_table_is_what_tracking_gives():
    with np.load(paths.TABLE) as file:
        shipped = file["uf23-base"].cumsum(axis=0, dtype=np.int8)[3]
    assert np.mean(paths._tracked_node("uf23-base", 3) == shipped) > 0.99


def test_an_isotropic_flux_stays_isotropic():
    sources = paths.pixel_centres(32).float()
    flux = paths.Arrivals(DIRECTIONS).flux(sources, "jf12", 45.0, paths.heavy_shares(45.0))
    np.testing.assert_allclose(flux.mean(dim=1), 1, rtol=0.01)

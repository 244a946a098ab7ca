"""Folders of `stereo irf` in released formats keep their meaning."""

from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable
from gammapy.irf import load_irf_dict_from_file

from rayknit import InputError, stereo


def test_responses_of_the_first_release_open_whole_but_serve_no_run():
    """rayknit 0.1.0 wrote the folder, from the Geant4 test files with a bin to a decade."""
    folder = Path(__file__).parent / "stereo-irf-1"
    grid, loaded = stereo.open_irfs(folder), load_irf_dict_from_file(folder / "irf.fits.gz")
    (node,) = grid.nodes
    (response,) = node.responses
    assert u.allclose(response.effective_area, loaded["aeff"].quantity)
    assert u.allclose(response.psf, loaded["psf"].quantity)
    assert u.allclose(response.background, loaded["bkg"].quantity, equal_nan=True)
    np.testing.assert_array_equal(response.energy_dispersion, loaded["edisp"].data)
    cut = QTable.read(folder / "cuts.ecsv")["gh_cut"][1]
    events = {"reco_energy": [0.5, 0.5] * u.TeV, "gh_score": cut + np.array([-1e-6, 0])}
    assert node.event_types(events).tolist() == [0, 1] and "unknown pointing" in str(grid)
    with pytest.raises(InputError, match=r"rayknit 0\.1\.0 and do not record their pointing"):
        grid.at(70, 0)

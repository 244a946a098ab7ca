import numpy as np
import pytest
from scipy.stats import lognorm

from rayknit import InputError
from rayknit.sky.physics import propagation
from rayknit.sky.physics.composition import Composition
from rayknit.sky.physics.galaxy import maps
from rayknit.sky.physics.propagation import CHARGES, DISTANCES_MPC, ENERGY_EDGES_EEV
from rayknit.sky.population.universe import Universe, arrivals

FIRST = 30  # the bin that starts at 10^19.6 eV
FULL_TABLE = "sky/data/propagation_counts_Gilmore12.npz"


def test_attenuation_and_horizon():
    source, continuum = (part[:, FIRST:].sum(axis=(1, 2)) for part in arrivals(Universe()))
    surviving = np.interp([3, 10, 30, 100, 200], DISTANCES_MPC, source / source[0])
    np.testing.assert_allclose(surviving, [0.935, 0.753, 0.474, 0.163, 0.037], rtol=0.02)
    inside = 1 - continuum / continuum[0]
    # The reference counts each tabulated distance in full, which moves it by half a step.
    np.testing.assert_allclose(np.interp([0.5, 0.9], inside, DISTANCES_MPC), [41, 139], rtol=0.06)
    shares = np.interp([133.7, 62.0, 28.8, 13.4, 6.2], DISTANCES_MPC, inside)
    np.testing.assert_allclose(shares, [0.884, 0.618, 0.386, 0.213, 0.096], atol=0.012)


def test_arriving_composition_and_spectrum():
    flux = arrivals(Universe()).continuum[0, FIRST:]
    flux = flux / flux.sum()
    np.testing.assert_allclose(flux.sum(axis=0), [0, 0.002, 0.495, 0.503, 0], atol=0.002)
    above = 1 - np.append(0, flux.sum(axis=1).cumsum())
    found = np.interp(np.log([47.8, 60, 100]), np.log(ENERGY_EDGES_EEV[FIRST:]), above)
    np.testing.assert_allclose(found, [0.5, 0.188, 0.011], rtol=0.03)


@pytest.mark.parametrize(
    "universe",
    [
        Universe(),
        Universe(-1.03, 18.21, Composition(0.6794, 0.31, 0.01, 0.0006)),
        Universe(2.2, 20.0, Composition(h=1, n=0, si=0, fe=0.1)),
    ],
)
def test_the_reduced_table_follows_the_full_one(shared, universe):
    energy = 10 ** (np.linspace(18.51, 20.99, 125) - 18)
    expected = np.zeros((100, 5, 125))
    with np.load(shared / FULL_TABLE) as counts:
        for name, charge in zip(propagation.SPECIES, CHARGES, strict=True):
            share = getattr(universe.composition, name)
            cutoff = np.exp(
                np.minimum(1 - energy / charge / 10 ** (universe.log10_cutoff_v - 18), 0)
            )
            weights = share * energy ** (1 - universe.spectral_index) * cutoff / 10_000
            expected += np.tensordot(weights, counts[name], axes=1) if share else 0
    near = DISTANCES_MPC < 100
    found = arrivals(universe).source[near, FIRST:].sum(axis=(1, 2))
    np.testing.assert_allclose(found, expected[near, :, 25 + FIRST :].sum(axis=(1, 2)), rtol=0.05)


def test_the_continuum_of_unequal_sources_is_their_sum():
    universe, node = Universe(luminosity_spread_dex=0.5), 45
    luminosity = lognorm(0.5 * np.log(10)).ppf((np.arange(20_000) + 0.5) / 20_000)
    equal = arrivals(Universe()).continuum[:, FIRST:].sum(axis=(1, 2))
    beyond = np.interp(DISTANCES_MPC[node] * np.sqrt(luminosity), DISTANCES_MPC, equal)
    found = arrivals(universe).continuum[node, FIRST:].sum()
    assert found == pytest.approx(np.mean(luminosity * beyond), rel=0.01)


def test_the_command_rebuilds_the_shipped_tables(shared, rayknit, tmp_path):
    out = tmp_path / "tables"
    assert (
        rayknit("sky", "tables", "--propagation", shared / FULL_TABLE, "--no-paths", "--out", out)[
            0
        ]
        == 0
    )
    with np.load(out / propagation.TABLE.name) as file:
        np.testing.assert_allclose(file["response"], propagation.response(), rtol=1e-3)
    for name, values in maps.load_file(out / maps.TABLE.name).items():
        np.testing.assert_allclose(values, getattr(maps.straight_line_map(), name), atol=1e-5)


def test_the_command_refuses_another_file(rayknit, tmp_path):
    (tmp_path / "other.npz").write_text("ra dec")
    arguments = "--propagation", tmp_path / "other.npz", "--out", tmp_path / "tables"
    status, _, message = rayknit("sky", "tables", *arguments)
    assert (status, (tmp_path / "tables").exists()) == (1, False)
    assert "is not an npz file with the arrays" in message


def test_impossible_settings_are_refused():
    with pytest.raises(InputError, match="log10_cutoff_v must be from 18 to 21"):
        Universe(log10_cutoff_v=4.8)
    with pytest.raises(InputError, match="spectral_index"):
        Universe(spectral_index=float("nan"))
    with pytest.raises(InputError, match="share above 0"):
        Composition(n=0, si=0)

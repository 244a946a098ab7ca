"""Magnitudes, moduli, velocities and redshifts of a catalogue."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from rayknit.errors import InputError
from rayknit.sky import CatalogueColumns, read_catalogue

# Both lie at right angles to the Sun's motion, so that their redshifts need no correction.
ACROSS = {"l": [183.0, 3.0], "b": [0.0, 0.0]}
# At z = 0.01 and 0.1, by the series c z / H0 (1 - 3 Om z / 4 + (9 Om² / 8 - Om / 2) z²).
COMOVING_MPC = [42.731, 418.43]


@pytest.mark.parametrize("heading", ["ks", "Kmag", "k_c", "MKC", "mag", "Ks [mag]", "flux (mag)"])
def test_magnitudes_become_fluxes(heading):
    catalogue = read_catalogue(ACROSS | {heading: [5, 10], "e_Kmag": [0.1, 0.2]})
    assert (catalogue.flux_column, *catalogue.flux) == (heading, 0.01, pytest.approx(1e-4))


@pytest.mark.parametrize(
    "columns",
    [
        {"z": [0.01, 0.1]},
        {"Redshift": ["0.01", "0.1"], "e_z": [1, 1]},
        {"cz_group": [2997.9, 29979]},
        {"V (km/s)": [2997.9, 29979]},
        {"HRV": [2997.9e3, 29979e3] * u.m / u.s},
        {"(m-M)": [33.1537, 38.1081]},
        {"dist": [42.731, np.nan], "z": [0.5, 0.1]},
        {"distance": COMOVING_MPC, "z": ["a", "1000"]},
    ],
)
def test_distances_come_from_what_a_row_has(columns):
    catalogue = read_catalogue(ACROSS | columns)
    np.testing.assert_allclose(catalogue.distance_mpc, COMOVING_MPC, rtol=2e-4)
    assert catalogue.names == ("row 1", "row 2")


def test_velocities_are_taken_to_the_local_group_unless_they_name_a_frame():
    apex = SkyCoord([93, 273], [-4, 4], unit="deg", frame="galactic")
    for heading, expected in ("cz", [616 / 70, 0.5]), ("cz_cmb", [300 / 70] * 2):
        distance = read_catalogue({"at": apex, heading: [300, 300]}).distance_mpc
        np.testing.assert_allclose(distance, expected, rtol=1e-3)


def test_a_redshift_of_zero_is_unknown_and_a_coordinate_is_none():
    assert np.isnan(read_catalogue(ACROSS | {"z": [0, 0.1]}).distance_mpc[0])
    assert read_catalogue(ACROSS | {"x": [1, 2], "y": [1, 2], "z": [1, 2]}).distance_mpc is None


def test_chosen_columns_go_before_any_others():
    table = ACROSS | {"flux": [1, 1], "S": [3, 4], "Bt": [0, 5], "D": [9, 9], "zz": [0.01, 0.1]}
    assert list(read_catalogue(table, CatalogueColumns(flux_column="S")).flux) == [3, 4]
    columns = CatalogueColumns(magnitude_column="Bt", redshift_column="zz")
    catalogue = read_catalogue(table | {"distance": [1, 1]}, columns)
    np.testing.assert_allclose(catalogue.flux, [1, 0.01])
    np.testing.assert_allclose(catalogue.distance_mpc, COMOVING_MPC, rtol=2e-4)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"Kcmag": [5, 6], "Jcmag": [6, 7]}, {}, "'Kcmag', 'Jcmag' .* --magnitude-column"),
        ({"Kmag": [-24, -23]}, {}, "no apparent magnitude"),
        ({"Kmag": [9, 99.99]}, {}, "row 2: 'Kmag' is no apparent magnitude"),
        ({"Kmag": [9, 10]}, {"flux_column": "Kmag"}, "holds magnitudes"),
        ({"z": [300, 4000]}, {}, "--velocity-column"),
        ({"z": [0.1, -1]}, {}, "row 2: 'z' is no redshift"),
        ({"V": [12.1, 14]}, {}, "holds no velocities"),
        ({"cz [Mpc]": [120, 140]}, {}, "no velocity"),
        ({"cz": ["563", "1,137"]}, {}, "row 2: 'cz' is no plain number"),
        ({"distance": ["~3.5", "N/A"]}, {}, "row 1: 'distance' is no plain number"),
        ({"DM": [557, 30]}, {}, "no distance modulus"),
        ({}, {"redshift_column": "zz"}, "Correct --redshift-column"),
        ({}, {"flux_column": "a", "magnitude_column": "b"}, "not both"),
    ],
)
def test_doubtful_columns_are_refused(table, options, message):
    def read():
        catalogue = read_catalogue(ACROSS | table, CatalogueColumns(**options))
        return catalogue.flux, catalogue.distance_mpc

    with pytest.raises(InputError, match=message):
        read()


def test_the_2mass_redshift_survey(shared):
    catalogue = read_catalogue(shared / "sky/data/2mrs.csv.gz")
    assert (catalogue.flux_column, catalogue.distance_columns) == ("ks", ("cz_group",))
    m31, _, m81, cen_a = catalogue.distance_mpc[np.argsort(-catalogue.flux)[:4]]
    assert (len(catalogue.names), m31 < 1 < m81) == (44_572, True)
    assert cen_a == pytest.approx(3.7, rel=0.15)

"""Blank and odd cells, comments, stated units and options, in each format."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import Angle, SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time

from rayknit import InputError
from rayknit.sky.inputs import (
    Catalogue,
    Columns,
    read_catalogue,
    read_events,
    read_exposure_table,
)


def assert_events(events, truth):
    np.testing.assert_array_equal(events.written_deg, np.c_[truth["ra"], truth["dec"]])
    np.testing.assert_array_equal(events.energy_eev, truth["energy"])


def rows_of(table, row="{} {} {}"):
    return "".join(row.format(*values) + "\n" for values in table.iterrows())


@pytest.mark.parametrize("name", ["legend_under_header.txt", "cds_dash.txt", "ipac.tbl"])
def test_ordinary_files_give_their_events(cases, truth, name):
    assert_events(read_events(cases / name), truth)


def test_a_blank_in_a_fits_text_table_is_refused(cases):
    for read in read_events, read_catalogue:
        with pytest.raises(InputError, match="row 5: 'DEC' is missing"):
            read(cases / "blank_dec.fits")


@pytest.mark.parametrize(
    "format", ["ascii.ecsv", "fits", "votable", "ascii.mrt", "ascii.ipac", "ascii.csv"]
)
@pytest.mark.parametrize("kind", [int, float])
def test_a_masked_cell_is_refused_in_every_format(tmp_path, truth, format, kind):
    truth["dec"] = MaskedColumn(truth["dec"].astype(kind), mask=np.arange(16) == 4)
    truth.write(tmp_path / "events", format=format)
    with pytest.raises(InputError, match=r"row 5\b.*'dec' is missing"):
        read_events(tmp_path / "events")


@pytest.mark.parametrize(
    ("kind", "form", "keywords"),
    [
        (fits.TableHDU, "F6.1", {"TNULL2": "77.0"}),
        (fits.TableHDU, "I6", {"TNULL2": "77"}),
        (fits.BinTableHDU, "I", {"TNULL2": 77, "TSCAL2": 0.1, "TZERO2": 5.0}),
        (fits.BinTableHDU, "E", {"TNULL2": 77}),
    ],
)
def test_a_declared_null_in_fits_is_refused(tmp_path, kind, form, keywords):
    values = {"ra": [100, 200, 300], "dec": [0, 77, 20], "E": [50, 60, 70]}
    unit = kind.from_columns([fits.Column(k, form, array=np.array(v)) for k, v in values.items()])
    unit.writeto(tmp_path / "events.fits")
    assert read_events(tmp_path / "events.fits").written_deg[:, 1].tolist() == [0, 77, 20]
    cards = fits.Header(keywords).tostring(padding=False).encode()
    content = (tmp_path / "events.fits").read_bytes()
    end = content.rindex(b"END" + b" " * 77)
    (tmp_path / "events.fits").write_bytes(content[:end] + cards + content[end + len(cards) :])
    with pytest.raises(InputError, match="row 2: 'dec' is missing"):
        read_events(tmp_path / "events.fits")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cds_dash.txt", {"Declination": "?=0 Declination", "-16.100": "  0.000"}),
        ("cds_dash.txt", {"-16.100": "       "}),
        ("ipac.tbl", {"|  null|  null|  null|": "|  null|   -77|  null|", "-16.1": "-77.0"}),
        ("b1950.vot", {"-16.096": ""}),
        (
            "b1950.vot",
            {'ref="old"/>\n<FIELD name="E"': '><VALUES null="0"/></FIELD><FIELD name="E"'}
            | {"-16.096": "0.0"},
        ),
    ],
)
def test_a_declared_null_is_refused_however_it_is_spelt(cases, saved, name, changes):
    text = (cases / name).read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    with pytest.raises(InputError, match=r"row 5: '\w+' is missing"):
        read_events(saved(text))


@pytest.mark.parametrize("format", ["ascii.ecsv", "votable", "ascii.mrt", "ascii.ipac", "fits"])
@pytest.mark.parametrize("value", [777, 7.7])
def test_an_odd_cell_fails_only_a_column_that_is_used(tmp_path, truth, format, value):
    path = tmp_path / "events"
    truth["depth"] = [type(value)(100)] * 15 + [value]
    if format == "fits":
        forms = ["F8.1"] * 3 + ["I8" if value == 777 else "F8.1"]
        columns = [
            fits.Column(c.name, f, array=c) for c, f in zip(truth.itercols(), forms, strict=True)
        ]
        fits.TableHDU.from_columns(columns).writeto(path)
    else:
        truth.write(path, format=format)
    path.write_bytes(b"n/a".join(path.read_bytes().rsplit(str(value).encode(), 1)))
    assert_events(read_events(path), truth)
    with pytest.raises(InputError, match="row 16: 'depth' is missing"):
        read_events(path, Columns(energy_column="depth"))


def test_unused_columns_of_any_kind(truth):
    table = QTable(truth)
    table["charge"] = np.ones((16, 2))
    table["flux"], table["distance"] = "bright", 3 * u.arcsec
    table["time"] = Time(np.arange(16) + 55_000, format="mjd")
    table["local"] = SkyCoord(truth["ra"], truth["dec"], unit="deg", frame="altaz")
    table["pair"] = np.ma.zeros(16, "i4,f8")
    table["stations"] = np.array([list(range(n)) for n in range(16)], object)
    table["RAh"] = table["RAm"] = table["DE-"] = table["DEd"] = "?"
    assert_events(read_events(table), truth)
    assert read_events(table).charge is None
    assert len(read_catalogue(table).names) == 16


LEGENDS = [
    "# E energy [EeV]\n# ra right ascension\n",
    "# angles in deg\n",
    "# deg EeV\n",
    "# dec, ra in degrees; E in EeV\n",
    "% 1 2 3\n",
]


@pytest.mark.parametrize("legend", LEGENDS)
@pytest.mark.parametrize("header", ["# ra dec E", "ra dec E", "ra,dec,E", "#ra\tdec\tE"])
def test_comments_are_never_data(saved, truth, header, legend):
    rows = rows_of(truth).replace(" ", header[-2]).replace("\n", " # checked, twice\n", 2)
    for text in f"{legend}{header}\n{rows}", f"{header}\n{legend}{rows}{legend}":
        assert_events(read_events(saved(text)), truth)


def test_a_comment_replaces_neither_the_header_nor_its_units(saved, truth):
    text = "ra dec E\n# dec ra energy\ndeg deg eV\n" + rows_of(truth, "{} {} {}e18 #note")
    assert_events(read_events(saved(text)), truth)


def test_units_that_cannot_be_matched_are_refused(saved, truth):
    with pytest.raises(InputError, match="line 2: 2 units for 3 columns"):
        read_events(saved("# ra dec E\n# deg PeV\n" + rows_of(truth)))


def test_unknown_names_over_a_legend_are_listed(cases, saved, truth):
    with pytest.raises(InputError, match=r"Its columns are: N, E, Ux, Uy, Uz\."):
        read_events(cases / "legend_unknown_names.txt")
    path = saved("# x y s\n# x right ascension\n# s the size\n" + rows_of(truth))
    for names in ("x", "y", "s"), ("col1", "col2", "col3"):
        columns = Columns(ra_column=names[0], dec_column=names[1], energy_column=names[2])
        assert_events(read_events(path, columns), truth)


@pytest.mark.parametrize(
    ("header", "row"),
    [("ra,dec,E,note", '{},{},{},"a, b'), ("size ra note dec E", '5" {} " {} {}')],
)
def test_an_open_quote_swallows_no_rows(saved, truth, header, row):
    assert_events(read_events(saved(f"{header}\n{rows_of(truth, row)}")), truth)


def test_a_first_row_with_much_text_is_no_header(saved):
    columns = Columns(ra_column="col1", dec_column="col2", energy_column="col3")
    assert len(read_events(saved("100 20 50 a - -\n110 30 60 b 1 2\n"), columns)) == 2


def test_a_sign_under_the_bar_of_an_ipac_table(saved):
    events = read_events(saved("\\fixlen = T\n|  ra| dec|   E|\n  100-20.5   50\n"))
    assert events.written_deg.tolist() == [[100, -20.5]]


def test_joined_files_of_sexagesimal_positions_keep_all_rows(saved):
    text = "ra,dec,E\n13 26 00,-43 00 00,50\nra,dec,E\n01 30 00,-00 30 00,60\n"
    assert read_events(saved(text)).written_deg.tolist() == [[201.5, -43], [22.5, -0.5]]


@pytest.mark.parametrize("separator", [":", " ", "fromunit", ("°", "′", "″")])
def test_sexagesimal_angles_come_back(separator):
    random = np.random.default_rng(1)
    ra, dec = random.uniform(0, 360, 60), np.r_[random.uniform(-90, 90, 58), -0.005, -0.5]
    unit = u.deg if isinstance(separator, tuple) else u.hourangle
    table = {
        "ra": Angle(ra, u.deg).to_string(unit, sep=separator, precision=4),
        "dec": Angle(dec, u.deg).to_string(sep=separator, precision=3),
        "E": np.full(60, 50),
    }
    np.testing.assert_allclose(read_events(table).written_deg, np.c_[ra, dec], atol=1e-6)


@pytest.mark.parametrize("cell", ["13:75:00", "13:26:75", "25:00:00", "13.4", "13:26:00:00"])
def test_a_bad_sexagesimal_cell_is_refused(cell):
    with pytest.raises(InputError, match="row 3: 'ra' is missing or no number"):
        read_catalogue({"ra": ["1:30:00", "2:30:00", cell], "dec": [10, 20, 30]})


def test_commas_that_may_part_thousands_are_refused(saved):
    with pytest.raises(InputError, match="no number \\('1,500'\\)"):
        read_exposure_table(saved('dec,exposure\n-90,"1,500"\n0,900\n30,0\n'))


def test_points_that_may_part_thousands_are_refused_where_they_count(saved):
    catalogue = read_catalogue(saved("ra;dec;flux;cz\n10,5;-3,2;1.5;1.137\n20,1;5,5;2.25;850\n"))
    assert catalogue.flux.tolist() == [1.5, 2.25]
    with pytest.raises(InputError, match=r"point of '1\.137' in 'cz' may part thousands"):
        _ = catalogue.distance_mpc


def test_a_stated_unit_is_trusted(cases, saved):
    cone = Table.read(cases / "cone_catalogue.csv", names=["name", "ra", "dec"])
    expected = SkyCoord(cone["ra"], cone["dec"], unit="deg")
    for source in cases / "cone_catalogue.csv", Table({"position": expected}):
        np.testing.assert_allclose(read_catalogue(source).directions.T, expected.cartesian.xyz)
    with pytest.raises(InputError, match=r"'ra \[hour\]' or 'ra \[deg\]'"):
        read_catalogue(cone)
    cone["energy"], cone["dec"] = 50, 1.0
    assert read_events(cone, Columns(angle_unit="deg")).written_deg[0].tolist() == [8, 1]
    assert read_exposure_table(saved("dec [deg],w\n-1,1\n1,1\n"))[0].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({}, {"charge_column": "Z"}, "no column 'Z'"),
        ({"Z": ["Fe"]}, {"charge_column": "Z"}, "'Z' holds no charge"),
        ({}, {"l_column": "ra"}, "no columns ra and dec, or l and b"),
        ({}, {"energy_column": "ra"}, "no columns ra and dec"),
        ({}, {"energy_unit": ""}, "no unit of energy"),
        ({"ra": ["13h26m"]}, {"angle_unit": "deg"}, "written in hourangle, not in deg"),
        ({"ra": ["13:26"]}, {"angle_unit": "rad"}, "not in rad"),
        ({}, {"angle_unit": "degrees"}, "angle_unit must be 'deg', 'rad' or 'hour'"),
        ({}, {"ra_colum": "x"}, "Unknown setting 'ra_colum'"),
        ({}, {"ra_column": "ra", "b_column": "dec"}, "not both"),
        ({}, {"ra_column": "ra", "dec_column": "ra"}, "two quantities"),
    ],
)
def test_an_option_that_cannot_act_is_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        read_events({"ra": [100], "dec": [20], "E": [50]} | table, Columns(**options))


def test_options_agree_with_what_the_headings_say():
    table = {"RAh": [1], "RAm": [30], "DE-": ["-"], "DEd": [0], "DEm": [30], "lgE": [2]}
    columns = Columns(ra_column="RAh", dec_column="DEd", angle_unit="hour", energy_unit="EeV")
    events = read_events(table, columns)
    assert (*events.written_deg[0], *events.energy_eev) == (22.5, -0.5, 100)


POSITIONS = {"ra": [201.4, 187.7], "dec": [-43.0, 12.4]}


@pytest.mark.parametrize(
    "columns",
    [
        {"flux": [2, 0.5], "distance": [3.7, np.nan]},
        {"Flux (mJy)": [2000, 500], "dist_kpc": ["3700", "N/A"]},
        {"flux": [2e-26, 5e-27] * u.W / u.m**2 / u.Hz, "DL": [3.7e6, np.nan] * u.pc},
        {"flux [erg/s/cm2]": [2, 0.5], "Distance [Mpc]": [3.7, -999]},
    ],
)
def test_a_catalogue_has_fluxes_and_distances(columns):
    catalogue = read_catalogue(POSITIONS | columns)
    np.testing.assert_allclose([catalogue.flux, catalogue.distance_mpc], [[2, 0.5], [3.7, np.nan]])
    assert catalogue.names == ("row 1", "row 2")


def test_fluxes_and_distances_of_a_published_catalogue(shared):
    catalogue = read_catalogue(shared / "sky/data/Lunardini_SBG_catalog.dat")
    assert (catalogue.flux[3], catalogue.distance_mpc[3]) == (2.25, 3.44)


@pytest.mark.parametrize(
    ("columns", "quantity", "message"),
    [
        ({"flux": ["2", "?"]}, "flux", "row 2: 'flux' is missing"),
        ({"flux": [2, -1]}, "flux", "row 2: 'flux' is negative"),
        ({"flux [mag]": [-22, 1]}, "flux", "no apparent magnitude"),
        ({"flux": [2e-12, 1e-12], "Flux": [1e-12, 2e-12]}, "flux", "could each be the flux"),
        ({"distance": [2, 0]}, "distance_mpc", "row 2: .*not above zero"),
        ({"distance": [2, 1] * u.arcsec}, "distance_mpc", "no distance"),
    ],
)
def test_bad_fluxes_and_distances_are_refused_when_they_are_used(columns, quantity, message):
    catalogue = read_catalogue(POSITIONS | columns)
    with pytest.raises(InputError, match=message):
        getattr(catalogue, quantity)


def test_a_catalogue_needs_only_a_position_for_each_name():
    catalogue = read_catalogue(POSITIONS)
    assert (catalogue.flux, catalogue.distance_mpc) == (None, None)
    with pytest.raises(InputError, match="one unit vector for each name"):
        Catalogue(("Cen A",), catalogue.directions)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("RA (deg) Dec E", "77 {} {} {}"),
        ("# RA Dec E [EeV]", "77 {1} {1} {2}"),
        ("E RA Dec zenith (deg)", "77 {2} {1} {1} 30"),
        ("core (km) RA Dec E", "7 {} {} {} 55"),
        ("RA deg Dec E", "77 {} {} {}"),
        ("RA Dec E / EeV", "77 33 {} {} {}"),
        ("# Columns: RA Dec E", "{} {} {} 55"),
        ("RA (J2000) (deg) Dec E", "77 78 {} {} {}"),
    ],
)
def test_a_unit_in_brackets_never_heads_a_column(saved, truth, header, row):
    with pytest.raises(InputError, match=r"line 2: the header has \d .* Name every column"):
        read_events(saved(f"{header}\n{rows_of(truth, row)}"))


def test_a_heading_keeps_its_frame_and_its_unit(saved, truth):
    header = "RA (J2000) [deg]  Dec (J2000) [deg]  E [EeV]  # of the events\n"
    assert_events(read_events(saved(header + rows_of(truth))), truth)


def test_labelled_lines_of_headings_and_units(saved, truth):
    text = "# Columns: ra dec E\n# Units: deg deg eV\n" + rows_of(truth, "{} {} {}e18")
    assert_events(read_events(saved(text)), truth)

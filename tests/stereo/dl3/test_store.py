"""The shipped runs, from DL2 to a data store and on through gammapy."""

import json
import socket
import warnings
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
import stereo_spectrum
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import QTable
from astropy.time import Time
from astropy.utils import iers
from ctapipe.io import TableLoader
from gammapy.data import DataStore, EventList
from gammapy.data.obs_table import ObservationTableChecker
from gammapy.stats import WStatCountsStatistic

from rayknit import InputError, stereo
from rayknit.stereo.dl3 import store
from rayknit.stereo.io.reader import DL2, TRIGGER
from rayknit.stereo.io.tables import editing, set_text_attribute

TRUTH, FIRST, SECOND = stereo_spectrum.DEMO, 100011, 100012
SOURCE = stereo.Source(ra_deg=39.5, dec_deg=48.7)
START = Time("2023-11-17T23:58:45")
BLOCKS, LOGS = "configuration/observation/observation_block", "dl0/monitoring/telescope/pointing"
LAYOUT = "configuration/instrument/subarray/layout"


@pytest.fixture(scope="module")
def night(model, tmp_path_factory):
    """The file of both runs, and the gammas' files."""
    run, gammas = stereo.apply_many(stereo.demo_night(), model, tmp_path_factory.mktemp("dl2"))
    return run.out, [gammas.out]


@pytest.fixture(scope="module")
def run(night):
    return night[0]


@pytest.fixture(scope="module")
def irf(night, tmp_path_factory):
    stereo.compute_irfs(night[1]).write(folder := tmp_path_factory.mktemp("irf"))
    return folder


@pytest.fixture(scope="module")
def grid(irf):
    return stereo.open_irfs(irf)


@pytest.fixture(scope="module")
def whole(run, grid, tmp_path_factory):
    return stereo.write_dl3([run], grid, tmp_path_factory.mktemp("dl3"))


@pytest.fixture(scope="module")
def table(run):
    with TableLoader(run) as loader:
        return QTable(loader.read_subarray_events(simulated=False))


@pytest.fixture
def keep(run, table, edit_file):
    """Return ``keep(mask, changes, name)``, which makes a file of some of the events."""

    def make(mask=None, changes=(), name="edited.h5"):
        some = {} if mask is None else dict.fromkeys([TRIGGER, DL2], lambda rows: rows[mask])
        return edit_file(run, some | dict(changes), name)

    return make


@pytest.fixture
def write(grid, tmp_path):
    def write(*files, **settings):
        options = {"settings": stereo.Dl3Settings(**settings), "overwrite": True}
        return stereo.write_dl3(files, grid, tmp_path / "out", **options)

    return write


def events(result, number=FIRST):
    return QTable.read(result.directory / f"obs_{number:06d}.fits", "EVENTS")


def since_start(rows):
    return rows["time"][:, 0] + rows["time"][:, 1] / 4e9 - START.unix_tai


def assert_the_spectrum(result):
    """About 400 of the responses' gammas are at the source's offset: 6% in all, 10% a point."""
    energy = stereo_spectrum.ENERGY.downsample(2)
    found = stereo_spectrum.fit_spectrum(stereo_spectrum.observations(result), TRUTH, energy)
    assert found.pivot[1] == pytest.approx(1, abs=0.2) and abs(found.index[0]) < 0.08
    _, ratio, error = found.points.T
    assert len(ratio) >= 5 and (abs(ratio - 1) < 3 * np.hypot(error, 0.1)).all()


def remade(file, name, text):
    """Change what the DL2 tables say that they were made with."""
    with editing(file) as (opened, _):
        for dl2 in (table for group in opened[DL2].values() for table in group.values()):
            set_text_attribute(dl2, f"RAYKNIT_{name}", text)
    return file


def subarray(telescopes, efficiency=1):
    shares = [efficiency] * len(telescopes)
    return json.dumps({"telescopes": telescopes, "min_telescopes": 2, "efficiency": shares})


@pytest.mark.filterwarnings("ignore:Cannot merge meta key")
def test_gammapy_finds_the_flux_the_index_and_the_position(whole):
    assert_the_spectrum(whole)
    first, second = stereo_spectrum.observations(whole)
    seen = EventList.from_stack([first.events, second.events])
    seen = seen.select_row_subset(seen.radec.separation(TRUTH.place).deg < 0.3)
    offsets = [angle.deg for angle in TRUTH.place.spherical_offsets_to(seen.radec)]
    assert np.hypot(*np.average(offsets, 1, np.asarray(seen.table["DIR_ERR"]) ** -2)) < 0.01


def test_point_like_event_types_share_out_the_events_and_give_the_same_flux(night, tmp_path):
    settings = stereo.IrfSettings(n_types=2, point_like=True)
    result = stereo.write_dl3(
        night[0], stereo.compute_irfs(night[1], settings=settings).grid, tmp_path
    )
    index = DataStore.from_dir(tmp_path).obs_table
    assert index["OBS_ID", "RUN_ID", "EV_TYPE"].as_array().tolist() == [
        (100 * run + kind, run, kind) for run in (FIRST, SECOND) for kind in (1, 2)
    ]
    best, other = events(result, 100 * FIRST + 1), events(result, 100 * FIRST + 2)
    assert not set(best["EVENT_ID"]) & set(other["EVENT_ID"])
    assert np.median(best["DIR_ERR"]) < np.median(other["DIR_ERR"])
    assert result.required_irf == ["aeff", "edisp", "rad_max"]
    assert_the_spectrum(result)


def test_the_store_passes_gammapys_checks_and_has_the_true_times(whole):
    data = DataStore.from_dir(whole.directory)
    assert not list(ObservationTableChecker(data.obs_table).run(["meta"]))
    for number, found in enumerate(stereo_spectrum.observations(whole)):
        assert found.observation_live_time_duration.to_value(u.s) == pytest.approx(150, abs=1e-4)
        start = START + 375 * number * u.s
        assert abs(found.gti.time_start[0] - start) < 1 * u.ms > abs(found.tstart - start)
        assert found.pointing.fixed_icrs.separation(TRUTH.place).deg == pytest.approx(0.7, abs=1e-3)
        axis = found.get_pointing_altaz(found.tmid)
        assert found.meta.pointing.altaz_mean.alt.deg == pytest.approx(axis.alt.deg, abs=0.01)
        assert found.aeff.meta["LO_THRES"] == data.obs_table["SAFE_ENERGY_LO"][number]
        checks = ["meta", "times", "coordinates_altaz"]
        assert not list(found.events.check(checks))
    with fits.open(whole.directory / "obs_100011.fits") as hdus:
        hdus.verify("exception")
        assert {hdu.header["HDUVERS"] for hdu in hdus[1:-1]} == {"0.3"}
        assert hdus["EVENTS"].header["TIME-OBS"] == "23:58:45.000"


def test_the_events_are_those_that_pass_the_cuts_where_astropy_puts_them(whole, table, grid):
    own, ours = table[(table["obs_id"] == FIRST) & (table["event_type"] == 32)], events(whole)
    track = QTable.read(whole.directory / "obs_100011.fits", "POINTING")
    cuts = grid.at(track["ALT_PNT"].value, track["AZ_PNT"].value).responses[0].cuts
    energy, passed = own["RayknitEnergy_energy"], np.zeros(len(own), bool)
    for cut in cuts:
        in_bin = (energy >= cut["reco_energy_low"]) & (energy < cut["reco_energy_high"])
        passed |= in_bin & (own["RayknitClassifier_prediction"] >= cut["gh_cut"])
    own = own[passed]
    assert len(own) > 500 and list(ours["EVENT_ID"]) == list(own["event_id"])
    site = stereo_spectrum.observations(whole)[0].observatory_earth_location
    frame = AltAz(obstime=own["time"], location=site)
    theirs = SkyCoord(own["RayknitDirection_az"], own["RayknitDirection_alt"], frame=frame).icrs
    assert theirs.separation(SkyCoord(ours["RA"], ours["DEC"])).arcsec.max() < 0.05


def test_single_files_on_dask_and_rows_in_any_order_give_the_merged_files_result(
    whole, keep, table, grid, tmp_path
):
    from distributed import Client

    order = np.random.default_rng(1).permutation(len(table))
    files = [keep(order[table["obs_id"][order] == n], name=f"{n}.h5") for n in (SECOND, FIRST)]
    with Client(processes=False, n_workers=1, protocol="inproc", dashboard_address=None) as client:
        result = stereo.write_dl3(files, grid, tmp_path / "out", scheduler=client)
    assert result.runs == whole.runs
    assert (events(result, SECOND) == events(whole, SECOND)).all()


def test_gaps_slews_and_a_telescope_that_stops_are_no_good_time(run, table, keep, write, edit_file):
    seconds = (table["time"] - START).sec

    def late(rows):
        rows["altitude"][since_start(rows) < 11] += 2

    def stopped(rows):
        rows["tels_with_trigger"][(since_start(rows) > 100) & (since_start(rows) < 200), 2] = False

    file = edit_file(
        keep((seconds < 40) | (seconds > 70), {LOGS: late}), {TRIGGER: stopped}, "b.h5"
    )
    first, second = (result := write(file)).runs
    assert np.ravel(first.good) - START.unix_tai == pytest.approx([12, 40, 70, 100], abs=0.7)
    causes = {"no triggers": 30, "telescope 3 out": 50, "off target": 12}
    assert first.lost_s == pytest.approx(causes, abs=0.7) and not second.lost_s
    assert "50 s with telescope 3 out" in result.warnings[0]
    found = stereo_spectrum.observations(result)[0]
    assert found.observation_live_time_duration.to_value(u.s) == pytest.approx(58, abs=1)
    assert ((found.events.time - START).sec // 10 % 10 != 5).all()
    assert len(found.events.select_time([START + 101 * u.s, START + 200 * u.s]).table) == 0


def test_dead_time_is_measured_or_given_and_never_guessed(table, keep, write):
    seconds, kept, free = (table["time"] - START).sec, [], -1
    for row, time in enumerate(seconds):
        if time >= free:
            kept.append(row)
            free = time + 0.004
    result = write(file := keep(kept))
    expected = [150 - 0.004 * (table["obs_id"][kept] == n).sum() for n in (FIRST, SECOND)]
    live = [o.observation_live_time_duration.value for o in stereo_spectrum.observations(result)]
    assert live == pytest.approx(expected, abs=0.5) and max(expected) < 143
    given = write(file, dead_time=0.25, dead_times={SECOND: 0.5})
    assert [run.live_time_s for run in given.runs] == pytest.approx([112.5, 75])
    with pytest.raises(InputError, match=r"run 100011 .* lists only .* --dead-time"):
        write(keep(kept[::10], name="thinned.h5"))


def test_the_site_is_the_files_or_given_and_a_wrong_one_is_refused(whole, keep, write):
    with editing(file := keep()) as (opened, _):
        for axis in "xyz":
            del opened[LAYOUT].attrs[f"reference_itrs_{axis}"]
    with pytest.raises(InputError, match="--site LATITUDE LONGITUDE"):
        write(file)
    lat, lon, height = (events(whole).meta[key] for key in ("GEOLAT", "GEOLON", "ALTITUDE"))
    assert (events(write(file, site=(lat, lon, height))) == events(whole)).all()
    with pytest.raises(InputError, match=r"points 2\d.\d+° from its stated target"):
        write(file, site=(lat, -lon, height))


def test_the_first_run_crosses_north_and_midnight(whole):
    header = events(whole).meta
    track = QTable.read(whole.directory / "obs_100011.fits", "POINTING")
    assert track["AZ_PNT"][0].value < 1 and track["AZ_PNT"][-1].value > 359
    assert abs((header["AZ_PNT"] + 180) % 360 - 180) < 0.1
    assert (header["DATE-OBS"], header["DATE-END"]) == ("2023-11-17", "2023-11-18")
    assert max(row[3] for row in whole.runs[0].track) < 1e-4


def test_a_run_past_the_tables_with_no_block_needs_no_network(keep, grid, tmp_path, monkeypatch):
    later = 15 * 365 * 86400

    def moved(rows):
        rows["time"][:, 0] += later

    file = keep(changes={LOGS: moved, TRIGGER: moved, BLOCKS: None})
    for name in "socket", "getaddrinfo":
        monkeypatch.setattr(socket, name, None)
    result = stereo.write_dl3([file], grid, tmp_path / "out")
    header, track = events(result).meta, QTable.read(tmp_path / "out/obs_100011.fits", "POINTING")
    site = EarthLocation.from_geodetic(*(header[key] for key in ("GEOLON", "GEOLAT", "ALTITUDE")))
    with warnings.catch_warnings(action="ignore"), iers.conf.set_temp("auto_max_age", None):
        frame = AltAz(obstime=Time("2000-01-01", scale="tai") + track["TIME"][0], location=site)
        target = SkyCoord(track["AZ_PNT"][0], track["ALT_PNT"][0], frame=frame).icrs
    assert target.separation(SkyCoord(header["RA_PNT"], header["DEC_PNT"], unit="deg")).arcsec < 2
    assert header["LIVETIME"] == pytest.approx(150, abs=0.5) and header["DATE-OBS"] > "2038"
    assert "Earth-orientation table ends" in result.warnings[0]


def test_a_dimmer_run_gets_the_cuts_and_responses_of_lower_energies(whole, keep, write):
    def corrected(rows):
        if "RayknitEnergy_energy" in rows.dtype.names:
            rows["RayknitEnergy_energy"] /= 0.8

    file = remade(
        keep(changes={DL2: corrected}), "SUBARRAY", subarray([*range(1, 12), 19, 35], 0.8)
    )
    dim, bright = (stereo_spectrum.observations(result)[0] for result in (write(file), whole))
    assert u.allclose(0.8 * dim.events.energy, bright.events.energy)
    assert 0.8 * dim.aeff.meta["LO_THRES"] == pytest.approx(bright.aeff.meta["LO_THRES"])
    energy, offset = [0.03, 0.1] * u.TeV, 0.7 * u.deg
    areas = (
        o.aeff.evaluate(energy_true=energy / e, offset=offset) for o, e in [(dim, 0.8), (bright, 1)]
    )
    assert u.allclose(*areas, rtol=1e-4)


def test_runs_that_do_not_fit_are_refused_and_leave_nothing(night, keep, table, write, tmp_path):
    def silent(rows):
        rows["tels_with_trigger"][:, 4] = False

    def low(rows):
        rows["altitude"] -= 20

    run, raw = night[0], stereo.demo_night()[0]
    aborted = keep((table["obs_id"] == FIRST) | (table["event_id"] < 9), name="aborted.h5")
    cases = {
        "different models": [remade(keep(name="other.h5"), "MODEL_SHA256", "f" * 64)],
        "different telescopes": [remade(keep(name="four.h5"), "SUBARRAY", subarray([1, 2, 3, 4]))],
        "has no DL2 table Rayknit": [raw],
        "is a simulation": night[1][:1],
        "Run 100011 is in both": [run, keep(name="again.h5")],
        "no trigger of telescope 5,": [keep(changes={TRIGGER: silent}, name="silent.h5")],
        "from its stated target": [keep(changes={LOGS: low}, name="low.h5")],
        "tracks none": [keep(changes={LOGS: lambda r: r["azimuth"].fill(0), BLOCKS: None})],
        "has only 8 showers. --skip-runs 100012": [aborted],
        "There is no file": [tmp_path / "absent.h5"],
    }
    for message, files in cases.items():
        with pytest.raises(InputError, match=message):
            write(*files)
        assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="names run 7, which no file has"):
        write(run, skip_runs=[7])
    assert [record.run for record in write(aborted, skip_runs=[SECOND]).runs] == [FIRST]


def test_responses_are_interpolated_to_the_run_and_never_extrapolated(run, grid, whole, tmp_path):
    def node(alt_deg, factor):
        (response,) = grid.nodes[0].responses
        response = replace(response, effective_area=factor * response.effective_area)
        return replace(grid.nodes[0], pointing_deg=(alt_deg, 0.0), responses=[response])

    result = stereo.write_dl3(
        run, replace(grid, nodes=[node(72, 1), node(68, 1.2)]), tmp_path / "a"
    )
    ours, one = (stereo_spectrum.observations(each)[0].aeff for each in (result, whole))
    where = {"energy_true": 1 * u.TeV, "offset": 0.7 * u.deg}
    assert float(ours.evaluate(**where) / one.evaluate(**where)) == pytest.approx(1.1, abs=0.02)
    with pytest.raises(InputError, match=r"Run 100011 of .* has no responses"):
        stereo.write_dl3(run, replace(grid, nodes=[node(50, 1), node(40, 1)]), tmp_path / "b")


def test_an_interrupted_call_resumes(whole, keep, table, write, monkeypatch):
    files = [keep(table["obs_id"] == n, name=f"{n}.h5") for n in (FIRST, SECOND)]
    convert, seen = store.convert, []

    def interrupted(path, *rest):
        seen.append(path.name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return convert(path, *rest)

    monkeypatch.setattr(store, "convert", interrupted)
    monkeypatch.setattr(store, "_BATCH", 1)
    with pytest.raises(KeyboardInterrupt):
        write(*files)
    assert write(*files).runs == whole.runs and seen == ["100011.h5", "100012.h5", "100012.h5"]


def test_the_quick_look_counts_as_astropy_and_gammapy_do(whole):
    look, n_on, n_off = stereo.quick_look(whole, SOURCE), 0, 0
    (sky,), counts = look.maps, 0
    for found in stereo_spectrum.observations(whole):
        seen, axis = found.events.radec, found.pointing.fixed_icrs
        angles = axis.position_angle(TRUTH.place) + 60 * np.arange(6) * u.deg
        centres = axis.directional_offset_by(angles, axis.separation(TRUTH.place))
        inside = (seen.separation(centres[:, None]) < 0.2 * u.deg).sum(axis=1)
        n_on, n_off = n_on + inside[0], n_off + inside[1:].sum()
        edges = np.arange(len(sky.counts) + 1) - 0.5
        counts += np.histogram2d(*sky.wcs.world_to_pixel(seen)[::-1], edges)[0]
    assert (look.excess.n_on, look.excess.n_off) == (n_on, n_off) and (sky.counts == counts).all()
    assert look.excess.significance == pytest.approx(WStatCountsStatistic(n_on, n_off, 0.2).sqrt_ts)
    for ra, reason in (38.5, "Run 100011 does not count"), (200, "No run points within"):
        assert reason in stereo.quick_look(whole, replace(SOURCE, ra_deg=ra)).left_out[0]


def test_the_command_writes_a_store_and_its_report(rayknit, run, irf, tmp_path):
    command = "stereo", "dl3", run, "--irf", irf, "--out", tmp_path / "out"
    status, printed, _ = rayknit(*command, "--source", 39.5, 48.7, "--dead-time", 0.1)
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    assert status == 0 and "270.0 s of 300.0 s" in printed and result["source"]["significance"] > 30
    assert (tmp_path / "out" / "report.html").read_text().count("<img") == 3
    refusals = {
        "exists": (),
        "--radius would not act": ("--radius", 0.1),
        "dec_deg must be from -90 to 90": ("--source", 83, -122),
        "dead_time must be below 1": ("--dead-time", 5),
    }
    for message, options in refusals.items():
        status, _, messages = rayknit(*command, *options)
        assert status == 1 and message in messages
    assert "holds the responses" in rayknit(*command[:-1], irf, "--overwrite")[2]

"""Input on which a model would be wrong is refused, and ordinary input is not."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import EarthLocation

from rayknit import InputError, stereo
from rayknit.learn.modelfile import read_tensors, write_tensors
from rayknit.stereo.events import PARAMETERS
from rayknit.stereo.events.site import Site
from rayknit.stereo.inference import shift
from rayknit.stereo.io.origin import MISMATCH_ATTRIBUTE
from rayknit.stereo.io.reader import DL2, IMAGES, TRIGGER

ROOT = Path(__file__).parents[2]
RUNS = "configuration/simulation/run"
ENERGY = f"{DL2}/energy/RayknitEnergy"

spec = importlib.util.spec_from_file_location(
    "tolerances", ROOT / "benchmarks/stereo_tolerances.py"
)
tolerances = importlib.util.module_from_spec(spec)
spec.loader.exec_module(tolerances)
scaled, moved, refusal = tolerances.scaled, tolerances.moved, tolerances.refusal


@pytest.fixture(scope="module")
def gammas(gamma_file):
    return tolerances.read(gamma_file)


@pytest.fixture(scope="module")
def protons(proton_file):
    return tolerances.read(proton_file)


def accepts(known, events, zenith, azimuth):
    pointing = np.broadcast_to([90 - zenith, azimuth], events.pointing_deg.shape)
    return not known.mismatch(replace(events, pointing_deg=pointing), events.event >= 0)


def trained_at(model, *pointings, **changes):
    nodes = tuple((90 - zenith, azimuth) for zenith, azimuth in pointings)
    return replace(model.training_range, pointings_deg=nodes, **changes)


@pytest.mark.parametrize(
    ("zenith", "azimuth", "accepted"),
    [
        *((*p, True) for p in [(20, -5), (24, 0), (15, 0), (20, 60), (23, 300)]),
        *((*p, False) for p in [(26, 0), (34, 0), (8, 0), (20, 90), (20, 270), (20, 180), (95, 0)]),
    ],
)
def test_the_range_ends_where_harm_begins(first_model, gamma_events, zenith, azimuth, accepted):
    assert accepts(first_model.training_range, gamma_events, zenith, azimuth) == accepted


def test_a_model_interpolates_between_near_pointings_only(model, gamma_events):
    wide, near = trained_at(model, (20, 0), (60, 0)), trained_at(model, (20, 0), (40, 0))
    assert [z for z in range(20, 62, 4) if accepts(wide, gamma_events, z, 0)] == [20, 24, 60]
    assert all(accepts(near, gamma_events, zenith, 0) for zenith in range(20, 41))
    assert not accepts(near, gamma_events, 30, 180)
    assert accepts(trained_at(model, (20, 0), (20, 180)), gamma_events, 20, 90)
    assert not accepts(trained_at(model, (45, 0), (45, 180)), gamma_events, 45, 130)


def test_the_simulators_training_pointings_cover_the_sky_down_to_60_degrees(model, gamma_events):
    rows = [(8, 0), (20, 0), (33, 45), (43, 0)]
    nodes = [(zenith, azimuth + turn) for zenith, azimuth in rows for turn in range(0, 360, 90)]
    nodes += [(60, 45), (53, 135), (60, 225), (53, 315), (52, 180), (60, 170), (33, 180)]
    known, one = trained_at(model, *nodes), gamma_events.select(slice(1))
    grid = [(zenith, azimuth) for zenith in range(0, 61, 3) for azimuth in range(0, 181, 10)]
    assert not [pointing for pointing in grid if not accepts(known, one, *pointing)]
    assert not accepts(known, one, 63, 0)


@pytest.mark.parametrize("site", [{}, {"site": Site()}], ids=["known field", "unknown field"])
def test_near_the_zenith_the_azimuth_does_not_matter(model, gamma_events, site):
    overhead, low = trained_at(model, (2, 0), **site), trained_at(model, (20, 0), **site)
    assert all(accepts(overhead, gamma_events, 2, azimuth) for azimuth in range(0, 360, 45))
    assert accepts(low, gamma_events, 20, 5) and not accepts(low, gamma_events, 20, 180)


def test_only_simulated_hadrons_may_point_south(first_model, gammas, protons):
    known = first_model.training_range
    assert accepts(known, protons, 20, 180) and not accepts(known, protons, 34, 0)
    assert not accepts(known, replace(protons, simulated_hadrons=False), 20, 180)
    assert not accepts(known, stereo.Events.concatenate([protons, gammas]), 20, 180)


def test_an_old_model_is_guarded_as_far_as_its_header_goes(gamma_events, caplog):
    old = stereo.load_model(ROOT / "tests/formats/stereo-model-1.safetensors", "cpu")
    assert "does not record its azimuth" in caplog.text
    assert accepts(old.training_range, gamma_events, 24, 0)
    assert not accepts(old.training_range, gamma_events, 26, 0)
    southern = replace(gamma_events.site, field=(0.92, 0, 0.39), field_ut=23)
    assert "geomagnetic fields differ" in refusal(old, replace(gamma_events, site=southern))
    assert "intensities are larger" in refusal(
        old, scaled(2, *tolerances.INTENSITIES)(gamma_events)
    )


def test_a_model_records_its_pointing_and_site(gamma_events, tmp_path):
    gammas, protons = stereo.demo_files("train")
    settings = stereo.settings_for(width=16, layers=2, epochs=1)
    model = stereo.train([gammas], [protons], tmp_path / "model", settings=settings)
    assert model.training_range.pointings_deg == ((70, 0),)
    assert model.training_range.site == gamma_events.site


def low(rows):
    rows["telescope_pointing_altitude"] = np.radians(20)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"configuration/telescope/pointing": low}, "zenith angle of 70.0°"),
        ({RUNS: lambda rows: rows["prod_site_alt"].fill(1400)}, "altitudes are 1400 m and 2158 m"),
        ({RUNS: lambda rows: rows["prod_site_B_total"].fill(23)}, "fields differ by 16 µT"),
        ({RUNS: lambda rows: rows["prod_site_B_total"].fill(0)}, "fields differ by 39 µT"),
        ({RUNS: lambda rows: rows["prod_site_B_declination"].fill(0.5)}, "fields differ"),
    ],
)
def test_another_pointing_or_site_is_refused_everywhere(
    gamma_file, proton_file, edit_file, rayknit, model, tmp_path, changes, cause
):
    path, common = (
        edit_file(gamma_file, changes),
        ("--model=geant4-north", "--out", tmp_path / "o.png"),
    )
    protons = edit_file(proton_file, changes, "protons.h5")
    for command in (
        ("apply", path),
        ("show", path),
        ("evaluate", "--gammas", path, "--protons", protons),
    ):
        status, _, errors = rayknit("stereo", *command, *common)
        assert status == 1 and cause in errors
    with stereo.EventFile(path) as file, pytest.raises(InputError, match=cause):
        model.predict(file.read())
    assert set(tmp_path.iterdir()) == {path, protons}


def test_observed_data_are_placed_by_their_reference_location(model, gamma_events):
    def at(lon, lat, height):
        itrs = [x.to_value("m") for x in EarthLocation.from_geodetic(lon, lat, height).geocentric]
        return replace(gamma_events, site=Site.at(itrs, {}))

    assert at(-17.89, 28.76, 2200).site.altitude_m == pytest.approx(2200, abs=30)
    assert not refusal(model, at(-17.89, 28.76, 2200))
    assert "km apart" in refusal(model, at(-70.32, -24.68, 2150))
    assert not refusal(model, at(0, 0, 0))


def blurred(events):
    """What 1.5 times the optical blur does to faint images in the simulation."""
    for factor, names in [
        (1.10, ["hillas_width", "morphology_n_pixels"]),
        (0.96, ["intensity_min"]),
        (0.90, ["concentration_pixel"]),
        (1 / 1.10, ["intensity_mean"]),
    ]:
        events = scaled(factor, *names)(events)
    return events


def in_one_telescope(fault):
    def spoil(events):
        chosen = events.telescope[:, None] == 6
        return replace(
            events, parameters=np.where(chosen, fault(events).parameters, events.parameters)
        )

    return spoil


DOUBLED = scaled(2, *tolerances.INTENSITIES)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (DOUBLED, "intensities are larger"),
        (scaled(0.8, *tolerances.INTENSITIES), "intensities are smaller"),
        (in_one_telescope(DOUBLED), "telescope 7, the pixels' intensities"),
        (scaled(1.1, "hillas_intensity"), "hillas_intensity is not the sum"),
        (scaled(1.1, "hillas_width"), "hillas_width or hillas_length is larger"),
        (scaled(0.9, "hillas_width"), "hillas_width or hillas_length is smaller"),
        (blurred, "another optical blur"),
        (scaled(4, "timing_deviation"), "timing_deviation is far larger"),
        (moved(100), "positions span 49871 m"),
        (moved(0), "positions span 0 m"),
        (moved(3.28), "too far"),
        (moved(1.35), "too far"),
        (moved(0.7), "too near"),
        (tolerances.FAULTS["positions with x and y swapped"], "axis is mirrored"),
        (tolerances.FAULTS["lengths and widths in radians"], "hillas_length is smaller"),
        (tolerances.FAULTS["lengths and widths in metres"], "hillas_length is smaller"),
        (scaled(4, "hillas_fov_lon", "hillas_fov_lat"), "too near"),
        (moved([1, -1, 1]), "axis is mirrored"),
        (scaled(-1, "hillas_fov_lon"), "axis is mirrored"),
        (scaled(np.pi / 180, "hillas_psi"), "hillas_psi is not in the unit"),
        (scaled(180 / np.pi, "hillas_psi"), "hillas_psi is not in the unit"),
        (in_one_telescope(scaled(np.pi / 180, "hillas_psi")), "telescope 7, hillas_psi"),
        (scaled(-1, "hillas_psi"), "axes do not meet"),
    ],
)
def test_wrong_columns_are_refused_with_their_cause(model, gammas, protons, fault, cause):
    for events in gammas, protons:
        with pytest.raises(InputError, match=cause):
            model.predict(fault(events))


@pytest.mark.parametrize("fault", [DOUBLED, moved(100), scaled(np.pi / 180, "hillas_psi")])
def test_gross_faults_show_in_ten_events(model, gammas, fault):
    assert refusal(model, fault(gammas.select(slice(10))))


def test_one_bad_run_is_not_lost_among_good_ones(model, gammas):
    guard = model.guard()
    for _ in range(10):
        guard.add(gammas)
    with pytest.raises(InputError, match="hillas_width"):
        guard.add(scaled(1.15, "hillas_width")(gammas))


def test_parts_and_mixtures_of_ordinary_files_pass(model, gammas, protons):
    for events in gammas, protons, stereo.Events.concatenate([protons, gammas.select(slice(300))]):
        assert not [name for name, part in tolerances.parts(events, 5) if refusal(model, part)]
    guard = model.guard()
    for row in range(150):
        guard.add(protons.select(np.array([row])))


def test_other_simulations_and_formats_pass(shared, model):
    paths = [*shared.glob("stereo/data/[cf]*/*.h5"), *shared.glob("stereo/data/geant4/*_test.h5")]
    assert len(paths) == 8
    assert not [path.name for path in paths if refusal(model, tolerances.read(path))]


def test_one_option_goes_on_and_is_recorded(gamma_file, edit_file, rayknit, tmp_path):
    def double(rows):
        for name in tolerances.INTENSITIES:
            rows[name] *= 2

    path = edit_file(gamma_file, {IMAGES: double, RUNS: lambda rows: rows["prod_site_alt"].fill(0)})
    command = "stereo", "apply", path, "--model=geant4-north", "--out", tmp_path / "out.h5"
    assert "--allow-mismatch" in rayknit(*command)[2]
    status, printed, _ = rayknit(*command, "--allow-mismatch")
    assert status == 0 and "went on despite" in printed
    with stereo.EventFile(tmp_path / "out.h5") as file:
        site, images, *_ = file.provenance()["result"]["mismatches"]
        assert "altitudes" in site and "intensities are larger" in images
        assert file.table(ENERGY).attribute(MISMATCH_ATTRIBUTE) == "True"
        lenient = stereo.load_model("geant4-north", "cpu", allow_mismatch=True)
        energies = file.table(ENERGY).read()["RayknitEnergy_energy"]
        np.testing.assert_array_equal(lenient.predict(file.read()).energy_tev, energies)


def test_training_refuses_wrong_columns_too(edit_file, tmp_path):
    def in_radians(rows):
        rows["hillas_psi"] *= np.pi / 180

    gammas, protons = stereo.demo_files("train")
    with pytest.raises(InputError, match=r"edited\.h5: .* hillas_psi is not in the unit"):
        stereo.train([edit_file(gammas, {IMAGES: in_radians})], [protons], tmp_path / "model")


def test_calibration_events_are_invalid_and_drive_no_shift(gamma_file, gammas, edit_file, model):
    kinds = np.resize([32, 0, 33, 2, 255, 5], len(gammas))
    other = np.isin(kinds, [0, 2, 5])

    def label(rows):
        rows["event_type"] = kinds

    def flash(rows):
        rows["hillas_width"][np.isin(rows["event_id"], gammas.event_id[other])] *= 5

    path = edit_file(gamma_file, {TRIGGER: label, IMAGES: flash})
    result = stereo.apply(path, model, path.with_name("out.h5"))
    with stereo.EventFile(result.out) as file:
        valid = file.table(ENERGY).read()["RayknitEnergy_is_valid"]
    np.testing.assert_array_equal(valid, model.predict(gammas).is_valid & ~other)
    assert result.images["of events that are no showers"] == other[gammas.event].sum()
    assert abs(result.shifts[0].sigmas) < 0.2


def test_a_model_that_learnt_the_old_border_shares_still_gets_them(
    first_model, gamma_events, tmp_path
):
    """rayknit 0.1 trained on the values of old files as they stood."""
    column = list(first_model.network.inputs.features).index("leakage_pixels_width_2")
    found = first_model.encode(gamma_events)
    new = found.graphs.nodes.features[:, column].numpy()
    np.testing.assert_array_equal(new, gamma_events.column("leakage_pixels_width_2")[found.images])
    tensors, header = read_tensors(first_model.path)
    tensors["network.feature_mean"][column] *= 60 / 1855
    write_tensors(tmp_path / "old", tensors, header)
    stereo.load_model(tmp_path / "old", "cpu").save(tmp_path / "saved again")
    found = stereo.load_model(tmp_path / "saved again", "cpu").encode(gamma_events)
    n_pixels = gamma_events.parameters[found.images, PARAMETERS.index("morphology_n_pixels")]
    np.testing.assert_allclose(found.graphs.nodes.features[:, column], new * n_pixels / 1855, 1e-6)


def test_the_tolerances_benchmark_runs(gamma_file, monkeypatch, capsys):
    monkeypatch.setattr(tolerances, "FAULTS", {"doubled": DOUBLED})
    tolerances.main([str(gamma_file), "--faults", str(gamma_file), "--slices", "1"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    fitting, doubled = rows[2], rows[6]
    assert abs(float(fitting[3].split()[0])) < 2 and fitting[-1] == "accepted"
    assert float(doubled[1].split()[0]) > 50 and doubled[-1] == "refused"


def test_the_usual_images_follow_the_air_mass_and_the_offset(model, gammas, protons):
    """Here the intensities rise with the air mass. The optics' blur rises with the offset."""

    def steep(events, share=1.0):
        zenith = np.degrees(np.arccos(np.cos(np.radians(20)) / 1.5**share))
        events = scaled(1.3**share, *tolerances.INTENSITIES)(events)
        return replace(events, pointing_deg=events.pointing_deg - [zenith - 20, 0])

    def causes(events):
        guard = replace(model, image_moments=trained, allow_mismatch=True).guard()
        guard.add(events)
        return [cause for cause in guard.mismatches if "than in training" in cause]

    types = model.training_range.types
    trained = np.stack(
        [sum(shift.moments(e, types) for e in (x, steep(x))) for x in (gammas, protons)]
    )
    assert not causes(gammas) and not causes(steep(gammas)) and not causes(steep(gammas, 0.5))
    assert causes(scaled(1.3, *tolerances.INTENSITIES)(gammas))
    slopes = shift.trends(trained)[1]
    assert np.nanmax(slopes[1, 0, :, :3, shift.MONITORED.index("concentration_pixel")]) < 0
    assert not refusal(model, gammas.select(slice(None), gammas.column("hillas_r") < 1))

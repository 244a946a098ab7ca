"""The written responses, used as an analyst would use them."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import QTable
from gammapy.data import FixedPointingInfo, Observation, observatory_locations
from gammapy.datasets import MapDataset, SpectrumDataset
from gammapy.estimators import FluxPointsEstimator
from gammapy.irf import load_irf_dict_from_file
from gammapy.makers import MapDatasetMaker, SafeMaskMaker, SpectrumDatasetMaker
from gammapy.maps import MapAxis, RegionGeom, WcsGeom
from gammapy.modeling.models import PowerLawSpectralModel, SkyModel
from pyirf import spectral

from rayknit import stereo
from rayknit.report.stereo_irf import FILES
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile, lots
from rayknit.stereo.irf.weighting import read_pointings

CENTRE = SkyCoord(83.6, 22, unit="deg")
ENERGY = MapAxis.from_energy_bounds(10**-1.9, 10**2.1, 5, per_decade=True, unit="TeV")
TRUE_ENERGY = MapAxis.from_energy_bounds(0.01, 100, 20, "TeV", True, name="energy_true")
SHOWERS = "simulation/event/subarray/shower"
TABLES = ["RayknitDirection", "RayknitEnergy", "RayknitClassifier"]
RUNS, HISTOGRAMS = "configuration/simulation/run", "simulation/service/shower_distribution"


def applied(paths, model, folder):
    return [stereo.apply(path, model, folder / path.name).out for path in paths]


@pytest.fixture(scope="module")
def demo(model, tmp_path_factory):
    """Gammas, protons, and more of both."""
    paths = *stereo.demo_files("test"), *stereo.demo_files("train")
    return applied(paths, model, tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="module")
def geant4(shared, model, tmp_path_factory):
    """The test files, and other gammas."""
    names = "gamma_test", "proton_test", "gamma_train_1"
    paths = [shared / f"stereo/data/geant4/{name}.h5" for name in names]
    return applied(paths, model, tmp_path_factory.mktemp("geant4"))


def observed(path, particle):
    """Return weighted events, the model's training showers too: here they stand for the sky."""
    with SimulatedFile(path, particle) as file:
        file.refuse_own_training = lambda: None
        (simulated,) = read_pointings([file], TABLES, 50).values()
        return simulated[particle].events


def after_cuts(events, path):
    cuts = QTable.read(path, "CUTS")
    row = np.searchsorted(cuts["reco_energy_high"], events["reco_energy"], "right")
    inside = (events["reco_energy"] >= cuts["reco_energy_low"][0]) & (row < len(cuts))
    events, cuts = events[inside], cuts[row[inside]]
    passed = events["gh_score"] >= cuts["gh_cut"]
    passed &= events["direction_error"] >= cuts["direction_error_low"]
    passed &= events["direction_error"] < cuts["direction_error_high"]
    if fits.getval(path, "HDUCLAS3", extname="EFFECTIVE AREA") == "POINT-LIKE":
        passed &= events["theta"] <= cuts["theta_cut"]
    return events[passed]


def observation(path):
    return Observation.create(
        FixedPointingInfo(fixed_icrs=CENTRE),
        observatory_locations["ctao_north"],
        livetime=50 * u.h,
        irfs=load_irf_dict_from_file(path),
    )


def map_background_ratio(path, protons):
    """Return gammapy's background in the field over the protons that pass the cuts."""
    geom = WcsGeom.create(skydir=CENTRE, width=6, binsz=0.2, axes=[ENERGY])
    maker = MapDatasetMaker(selection=["background"])
    counts = maker.run(MapDataset.create(geom), observation(path)).background.data
    assert np.isfinite(counts).all() and (counts[2:14, 10:20, 10:20] > 0).all()
    events = after_cuts(protons, path)
    counts = counts[:, geom.separation(CENTRE) < 3 * u.deg]
    return counts.sum() / events["weight"][events["reco_source_fov_offset"] < 3 * u.deg].sum()


def flux_ratios(path, gammas, ring=(1, 2), fit=False):
    """Return the flux points of a Crab made of simulated gammas over the truth, with errors."""
    events = after_cuts(gammas, path)
    offset = events["true_source_fov_offset"].value
    events = events[(offset >= ring[0]) & (offset < ring[1])]
    weight = events["weight"].value / (2 * np.pi * -np.diff(np.cos(np.radians(ring))))
    place = CENTRE.directional_offset_by(0, np.mean(ring) * u.deg)
    geom = RegionGeom.create(f"icrs;circle({place.ra.deg},{place.dec.deg},0.1)", axes=[ENERGY])
    run, maker = observation(path), SpectrumDatasetMaker(["exposure", "edisp"], False)
    data = maker.run(SpectrumDataset.create(geom, TRUE_ENERGY), run)
    data = SafeMaskMaker(methods=["aeff-default"]).run(data, run)
    energy = events["reco_energy"].value
    data.counts.data = np.histogram(energy, ENERGY.edges.value, weights=weight)[0][:, None, None]
    crab = spectral.CRAB_HEGRA
    data.models = SkyModel(PowerLawSpectralModel(index=-crab.index, amplitude=crab.normalization))
    safe = np.flatnonzero(data.mask_safe.data)
    edges = ENERGY.edges[safe[0] : safe[-1] + 2]
    ratio = (data.counts.data / data.npred().data.clip(1e-9)).ravel()[safe]
    if fit:
        ratio = FluxPointsEstimator(energy_edges=edges, selection_optional=[]).run([data]).norm.data
    shower = np.unique(events["shower"], return_inverse=True)[1]
    bins = [edges.value, np.arange(shower.max() + 2)]
    each = np.histogram2d(energy, shower, bins, weights=weight)[0]
    with np.errstate(invalid="ignore"):
        return ratio.ravel(), np.linalg.norm(each, axis=1) / each.sum(axis=1)


def assert_whole(path):
    with fits.open(path) as hdus:
        for hdu in hdus[1:]:
            numbers = [hdu.data[c] for c in hdu.columns.names if hdu.data[c].dtype.kind == "f"]
            assert all(np.isfinite(column).all() for column in numbers), hdu.name
        assert 0.015 < hdus[1].header["LO_THRES"] < hdus[1].header["HI_THRES"] < 30
    loaded = load_irf_dict_from_file(path)
    assert all((loaded[key].data > 0).all() for key in {"aeff", "bkg", "rad_max"} & set(loaded))
    assert (loaded["edisp"].data.sum(axis=1) > 0).all()
    assert "rad_max" in loaded or (loaded["psf"].data[..., 0] > 0).all()


def test_default_responses_give_a_background_map_and_true_fluxes(rayknit, geant4, tmp_path):
    gammas, protons, others = geant4
    out, path = tmp_path / "out", tmp_path / "out" / "irf.fits.gz"
    assert rayknit("stereo", "irf", "--gammas", gammas, "--protons", protons, "--out", out)[0] == 0
    assert_whole(path)
    assert map_background_ratio(path, observed(protons, "proton")) == pytest.approx(1, abs=0.1)
    for ring in (0, 1), (1, 2):
        ratio, error = flux_ratios(path, observed(others, "gamma"), ring, fit=True)
        error = np.hypot(error, flux_ratios(path, observed(gammas, "gamma"), ring)[1])
        assert len(ratio) >= 11 and (abs(np.log(ratio)) < 3 * error).all()
        assert abs(np.sum((ratio - 1) / error**2)) < 2.5 * np.linalg.norm(1 / error)


def test_the_outer_ring_gives_true_fluxes_within_the_errors_of_both_samples(geant4, tmp_path):
    stereo.compute_irfs(geant4[:1], geant4[1:2]).write(tmp_path)
    (_, own), (ratio, error) = (
        flux_ratios(tmp_path / "irf.fits.gz", observed(path, "gamma"), (2, 3))
        for path in geant4[::2]
    )
    assert len(ratio) >= 11 and (abs(np.log(ratio)) < 3 * np.hypot(error, own)).all()


def test_the_psf_holds_its_share_of_other_gammas(geant4, tmp_path):
    stereo.compute_irfs(geant4[:1], geant4[1:2]).write(tmp_path)
    events = after_cuts(observed(geant4[2], "gamma"), tmp_path / "irf.fits.gz")
    events = events[events["true_source_fov_offset"] < 2.5 * u.deg]
    psf = load_irf_dict_from_file(tmp_path / "irf.fits.gz")["psf"]
    where = {"energy_true": events["true_energy"], "offset": events["true_source_fov_offset"]}
    inside = psf.containment(events["theta"], **where) < 0.68
    for low, high in (0.015, 0.1), (0.1, 1), (1, 30):
        rows = (events["true_energy"].value > low) & (events["true_energy"].value < high)
        assert inside[rows].mean() == pytest.approx(0.68, abs=0.05)


def test_the_shipped_events_give_a_background_map_and_true_fluxes(demo, tmp_path):
    stereo.compute_irfs(demo[:1], demo[1::2]).write(tmp_path)
    assert_whole(path := tmp_path / "irf.fits.gz")
    protons = np.concatenate([observed(file, "proton").as_array() for file in demo[1::2]])
    protons = QTable(
        protons, units={c.info.name: c.unit for c in observed(demo[1], "proton").itercols()}
    )
    protons["weight"] *= np.repeat([2 / 3, 1 / 3], [576, len(protons) - 576])
    assert map_background_ratio(path, protons) == pytest.approx(1, abs=0.2)
    ratio, error = flux_ratios(path, observed(demo[2], "gamma"), (0, 3), fit=True)
    assert len(ratio) >= 6 and (abs(np.log(ratio)) < 3 * error).all()


@pytest.mark.parametrize("changes", [{"n_types": 3}, {"point_like": True, "n_types": 2}])
def test_every_type_has_whole_responses_that_give_the_true_flux(geant4, tmp_path, changes):
    result = stereo.compute_irfs(geant4[:1], geant4[1:2], settings=stereo.IrfSettings(**changes))
    result.write(tmp_path)
    for name in result.file_names():
        assert_whole(tmp_path / name)
        ratio, error = flux_ratios(tmp_path / name, observed(geant4[2], "gamma"))
        assert (abs(np.log(ratio)) < 3.5 * error).all()


def test_a_background_that_the_events_cannot_give_is_left_out(rayknit, demo, tmp_path):
    files = "--gammas", demo[0], "--protons", demo[3]
    status, printed, _ = rayknit("stereo", "irf", *files, "--out", tmp_path, "--event-types", 2)
    assert status == 0 and "no background" in printed
    assert "no background" in (tmp_path / "report.html").read_text()
    assert "bkg" not in load_irf_dict_from_file(tmp_path / "irf_type1.fits.gz")
    assert_whole(tmp_path / "irf_type1.fits.gz")
    unwritten = {"irf.fits.gz", *(f"irf_type{number}.fits.gz" for number in range(3, 11))}
    named = {name for name in FILES if "*" not in name}
    assert {path.name for path in tmp_path.iterdir()} == named - unwritten


@pytest.mark.parametrize(("share", "cone", "offsets"), [(0.4, 3.5, 2.5), (1, 2, 1)])
def test_fewer_showers_and_narrower_cones_give_the_same_area(
    geant4, edit_file, tmp_path, share, cone, offsets
):
    def subset(path, particle):
        events = observed(path, particle)
        events = events[
            (lots(events["shower"], 1) < share) & (events["true_source_fov_offset"].value < cone)
        ]
        kept = events["obs_id"] * 10**8 + events["event_id"]
        thrown = share * (1 - np.cos(np.radians(cone))) / (1 - np.cos(np.radians(6)))

        def narrowed(rows):
            rows["max_viewcone_radius"] = cone

        def fewer(rows):
            rows["n_entries"] = rows["n_entries"] * thrown

        def thinned(rows):
            return rows[np.isin(rows["obs_id"].astype(int) * 10**8 + rows["event_id"], kept)]

        changes = {"dl1/event/telescope": None, RUNS: narrowed, HISTOGRAMS: fewer}
        changes |= {f"{level}/event/subarray": thinned for level in ("dl1", "dl2", "simulation")}
        return [edit_file(path, changes, path.name)]

    result = stereo.compute_irfs(subset(geant4[0], "gamma"), subset(geant4[1], "proton"))
    result.write(tmp_path)
    assert result.binning.gamma_offset[-1].value == pytest.approx(offsets)
    assert_whole(tmp_path / "irf.fits.gz")
    ratio, error = flux_ratios(tmp_path / "irf.fits.gz", observed(geant4[2], "gamma"), (0, 1))
    # Here the response has no more events than the sky, and as large an error.
    assert (abs(np.log(ratio)) < 3 * np.sqrt(2) * error).all()


def test_point_source_gammas_give_the_true_flux(demo, edit_file, tmp_path):
    """The gammas are moved, each with its error, to one place at an offset of 1.5°."""

    def at_one_place(path):
        with SimulatedFile(path, "gamma") as file:
            truth = file.truth_table

        def moved(rows):
            rows["RayknitDirection_alt"] += 71.5 - truth["true_alt"].value
            rows["RayknitDirection_az"] -= truth["true_az"].value

        changes = {
            "dl2/event/subarray/geometry/RayknitDirection": moved,
            RUNS: lambda rows: rows["max_viewcone_radius"].fill(0),
            SHOWERS: lambda rows: rows["true_alt"].fill(71.5) or rows["true_az"].fill(0),
        }
        return edit_file(path, changes, path.name)

    settings = stereo.IrfSettings(point_like=True)
    stereo.compute_irfs([at_one_place(demo[0])], demo[1::2], settings=settings).write(tmp_path)
    assert_whole(path := tmp_path / "irf.fits.gz")
    geom = WcsGeom.create(skydir=CENTRE, width=4, binsz=0.5, axes=[ENERGY])
    maps = MapDatasetMaker(selection=["exposure"]).run(MapDataset.create(geom), observation(path))
    assert maps.exposure.data.max() > 0
    others = observed(at_one_place(demo[2]), "gamma")
    others["weight"] *= 2 * np.pi * -np.diff(np.cos(np.radians([1, 2])))
    ratio, error = flux_ratios(path, others)
    assert len(ratio) >= 6 and (abs(np.log(ratio)) < 3 * error).all()

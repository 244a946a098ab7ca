"""Responses at several pointings, and between them."""

import json
import pickle
import shutil
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
import stereo_response_bias
from astropy.table import QTable
from pyirf.interpolation import EffectiveAreaEstimator
from scipy.stats import lognorm, rayleigh

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.stereo.events import frames
from rayknit.stereo.irf.binning import MIGRATION, RADII, SOLID_ANGLES
from rayknit.stereo.irf.cuts import cuts_keeping
from rayknit.stereo.irf.interpolation import cumulative, interpolated

RUNS, HISTOGRAMS = "configuration/simulation/run", "simulation/service/shower_distribution"
SHOWERS, BLOCKS = "simulation/event/subarray/shower", "configuration/observation/observation_block"
SETTINGS = stereo.IrfSettings(offset_edges_deg=(0, 4), min_showers=3)


@pytest.fixture
def moved(edit_file):
    """Turn a toy file to another pointing, where energies and areas scale with the air mass."""

    def move(path, zenith, azimuth, area=1.0):
        stretch = np.cos(np.radians(20)) / np.cos(np.radians(zenith))
        old, new = frames.frame_at(np.array([70.0, 90 - zenith]), np.array([0.0, azimuth]))

        def turn(rows, alt, az):
            vectors = frames.frame_at(rows[alt].astype(float), rows[az].astype(float))[:, 2]
            rows[alt], rows[az] = frames.alt_az(vectors @ old.T @ new)

        def showers(rows):
            turn(rows, "true_alt", "true_az")
            rows["true_energy"] *= stretch**2.5
            rows["true_x_max"] += azimuth

        def runs(rows):
            rows["energy_range_min"] *= stretch**2.5
            rows["energy_range_max"] *= stretch**2.5
            rows["max_scatter_range"] *= stretch * area**0.5

        def energies(rows):
            rows["ToyEnergy_energy"] *= stretch**2.5

        changes = {
            SHOWERS: showers,
            RUNS: runs,
            BLOCKS: lambda rows: turn(rows, "subarray_pointing_lat", "subarray_pointing_lon"),
            "dl2/event/subarray/energy/ToyEnergy": energies,
            "dl2/event/subarray/geometry/ToyDirection": lambda rows: turn(
                rows, "ToyDirection_alt", "ToyDirection_az"
            ),
        }
        return edit_file(path, changes, f"{zenith}_{azimuth}_{path.name}")

    return move


@pytest.fixture(scope="module")
def single(toy_files):
    return stereo.compute_irfs(toy_files[0], settings=SETTINGS)


@pytest.mark.parametrize("changes", [{}, {"point_like": True, "n_types": 2}])
def test_between_two_zenith_angles_a_source_gets_its_flux(toy_files, moved, changes):
    """The threshold moves by a factor of 2.6 between the nodes."""
    settings, gammas = replace(SETTINGS, **changes), toy_files[0]
    grid = stereo.compute_irfs([moved(gammas, 50, 0), gammas], settings=settings).grid
    direct = stereo.compute_irfs(moved(gammas, 38, 0), settings=settings)
    here = grid.at(52, 0)
    assert grid.pointings_deg.tolist() == [[70, 0], [40, 0]]
    assert u.allclose(here.binning.true_energy, direct.binning.true_energy, rtol=1e-4)
    for found, true in zip(here.responses, direct.responses, strict=True):
        assert u.allclose(found.safe_energy, true.safe_energy, rtol=0.15)
        assert u.allclose(found.effective_area[3:-6], true.effective_area[3:-6], rtol=0.12)
        energies = true.cuts["reco_energy_low"][3:-5]
        cut = np.interp(energies, found.cuts["reco_energy_low"], found.cuts["gh_cut"])
        assert cut == pytest.approx(true.cuts["gh_cut"][3:-5], abs=0.03)
    sky, ring = direct.simulated["gamma"], [0, 4] * u.deg
    (flux, index), _ = stereo_response_bias.measure(here, sky, ring, n_resamples=2)
    assert (flux, index) == pytest.approx((1, 2.5), abs=0.04)


def test_the_command_writes_a_grid_across_north_that_opens_as_computed(
    rayknit, toy_files, moved, tmp_path
):
    from gammapy.irf import load_irf_dict_from_file

    files, out = [moved(toy_files[0], 20, 340), moved(toy_files[0], 20, 20, 4)], tmp_path / "out"
    options = "--event-types", 2, "--offsets", 0, 4, "--gamma-efficiency", 0.8
    status, printed, _ = rayknit("stereo", "irf", "--gammas", *files, "--out", out, *options)
    assert status == 0 and "340° to 20° azimuth" in printed and "80% of the gammas" in printed
    listed = json.loads((out / "result.json").read_text())["pointings"]
    assert [(entry["alt_deg"], entry["az_deg"]) for entry in listed] == [(70, 20), (70, 340)]
    assert listed[0]["files"][1] == "irf_zd20.0_az020.0_type2.fits.gz"
    assert sorted(load_irf_dict_from_file(out / listed[0]["files"][1])) == ["aeff", "edisp", "psf"]
    assert set(QTable.read(out / "cuts.ecsv")["pointing_az"].value) == {20, 340}

    settings = stereo.IrfSettings(offset_edges_deg=(0, 4), n_types=2, gamma_efficiency=0.8)
    result = stereo.compute_irfs(files, settings=settings)
    grid = pickle.loads(pickle.dumps(stereo.open_irfs(out)))
    assert grid.digest == result.grid.digest
    here = grid.at([70, 70], [359, 1])
    areas = u.Quantity([node.responses[0].effective_area for node in grid.nodes])
    by_pyirf = EffectiveAreaEstimator(np.array([20.0, -20]), areas)(np.array([0.0]))[0]
    assert u.allclose(here.responses[0].effective_area, by_pyirf, rtol=1e-3)
    assert u.allclose(by_pyirf, areas[0] / 2, rtol=0.02)

    events = result.nodes[0].simulated["gamma"].events
    events = events[events["true_source_fov_offset"] < 4 * u.deg]
    shares = np.bincount(here.event_types(events)) / len(events)
    assert shares == pytest.approx([0.2, 0.4, 0.4], abs=0.025)
    events["gh_score"][0], events["reco_energy"][1] = np.nan, np.nan
    assert here.event_types(events[:2]).tolist() == [0, 0]
    assert here.hdus(2, OBS_ID=7)["psf"].header["OBS_ID"] == 7
    for pointing, message in [((70, 180), "not extrapolated"), ((np.nan, 0), "needs an altitude")]:
        with pytest.raises(InputError, match=message):
            grid.at(*pointing)
    with pytest.raises(InputError, match="several pointings"):
        _ = result.responses


def test_shapes_move_from_one_node_to_the_other_and_do_not_split(single):
    def node(azimuth, bias, sigma):
        response, edges = single.responses[0], RADII.value
        density = np.diff(lognorm.cdf(MIGRATION, 0.1, scale=bias)) / np.diff(MIGRATION)
        psf = np.diff(rayleigh.cdf(edges, scale=sigma)) / np.diff(SOLID_ANGLES)
        response = replace(
            response,
            energy_dispersion=np.broadcast_to(density[:, None], response.energy_dispersion.shape),
            psf=np.broadcast_to(psf, response.psf.shape) / u.sr,
        )
        return stereo.Node((70, azimuth), [response], single.binning, False)

    nodes = node(0, 0.8, 0.05), node(40, 1.6, 0.25)
    found = interpolated(nodes, np.array([0.75, 0.25]), (70, 10), 10).responses[0]
    dispersion, psf = found.energy_dispersion[5, :, 0], found.psf[5, 0].value
    assert (dispersion @ np.diff(MIGRATION), psf @ np.diff(SOLID_ANGLES)) == pytest.approx((1, 1))
    assert cumulative(dispersion, MIGRATION) == pytest.approx(lognorm.cdf(MIGRATION, 0.1), abs=0.01)
    assert cumulative(psf, SOLID_ANGLES) == pytest.approx(
        rayleigh.cdf(RADII.value, 0, 0.1), abs=0.005
    )


def test_one_file_may_hold_two_pointings(toy_files, edit_file, single):
    def second_run(rows):
        odd = rows["event_id"] // 100 % 2 == 1
        rows["obs_id"] += odd
        for name in {"true_az", "ToyDirection_az"} & set(rows.dtype.names):
            rows[name] += 50 * odd

    def listed_twice(rows):
        rows = np.concatenate([rows[:1], rows[:1]])
        rows["obs_id"][1] += 1
        if "subarray_pointing_lon" in rows.dtype.names:
            rows["subarray_pointing_lon"][1] += 50
        return rows

    changes = {f"{level}/event/subarray": second_run for level in ("dl1", "dl2", "simulation")}
    changes |= dict.fromkeys([RUNS, BLOCKS, HISTOGRAMS], listed_twice)
    result = stereo.compute_irfs(edit_file(toy_files[0], changes), settings=SETTINGS)
    assert [node.pointing_deg for node in result.nodes] == [(70, 0), (70, 50)]
    parts = [node.simulated["gamma"] for node in result.nodes]
    assert [part.thrown.n_showers for part in parts] == [84_000] * 2
    assert sum(len(part.events) for part in parts) == len(single.simulated["gamma"].events)


def test_a_fixed_efficiency_gives_the_same_cuts_with_protons(toy_files, single, caplog):
    settings = replace(SETTINGS, gamma_efficiency=0.7, seed=1)
    both = stereo.compute_irfs(*toy_files, settings=settings).responses[0]
    assert (both.cuts == single.responses[0].cuts).all() and "Without effect" in caplog.text
    assert both.background is not None and single.responses[0].background is None
    here = single.grid.at(69, 3)
    assert here.responses[0] is single.responses[0]


def test_optimised_efficiencies_are_shared_and_protons_may_lack_at_a_node(
    toy_files, moved, tmp_path
):
    gammas, protons = toy_files
    gammas = [gammas, moved(gammas, 30, 0), moved(gammas, 40, 0)]
    settings = replace(SETTINGS, reco_bins_per_decade=2)
    result = stereo.compute_irfs(gammas, [protons, moved(protons, 30, 0)], settings=settings)
    kept = np.array([node.responses[0].cuts["gh_efficiency"] for node in result.nodes])
    assert np.ptp(kept) > 0.1 and np.ptp(kept, axis=0).max() < np.ptp(kept) / 2
    assert "this pointing has no protons" in str(result)
    result.write(tmp_path)
    grid = stereo.open_irfs(tmp_path)
    assert "bkg" in grid.at(65, 0).hdus() and "bkg" not in grid.at(55, 0).hdus()
    low, middle, high = (
        node.responses[0].background[:, 0] @ np.diff(grid.binning.background_energy)
        for node in (grid.nodes[0], grid.at(64.5, 0), grid.nodes[1])
    )
    assert u.isclose(middle, np.sqrt(low * high), rtol=0.05)


def test_cuts_follow_a_trend_and_not_the_chance_of_sparse_bins():
    generator, n = np.random.default_rng(0), 4000
    energy = 0.02 / generator.uniform(0.001, 1, n)
    shower = np.repeat(np.arange(n), np.clip(20 * energy, 1, 30).astype(int))
    logits = 2 + np.log10(energy) + generator.normal(0, 1, n)
    events = QTable({"reco_energy": energy[shower] * u.TeV, "shower": shower})
    events["gh_score"], events["weight"] = 1 / (1 + np.exp(-logits[shower])), 1.0
    events["theta"] = generator.rayleigh(0.1 * energy**-0.2)[shower] * u.deg
    bins = np.geomspace(0.02, 20, 16) * u.TeV
    cuts = cuts_keeping(events, bins, np.full((2, 15), 0.5))
    centres = np.sqrt(bins[1:] * bins[:-1]).value
    found = np.log(cuts["gh_cut"] / (1 - cuts["gh_cut"]))
    assert found[:11] == pytest.approx(2 + np.log10(centres[:11]), abs=0.2)
    assert cuts["theta_cut"].value[:11] == pytest.approx(0.118 * centres[:11] ** -0.2, rel=0.15)


def test_runs_of_another_model_subarray_or_array_are_refused(
    model, gamma_file, edit_file, tmp_path
):
    ours = stereo.apply(gamma_file, model, tmp_path / "ours.h5").out
    grid = stereo.compute_irfs(ours, settings=SETTINGS).grid

    def check(path):
        with stereo.EventFile(path) as file:
            grid.check(file)

    def spread(rows):
        rows["pos_x"] *= 1.2

    check(stereo.apply(gamma_file, model, tmp_path / "dim.h5", efficiency=0.9).out)
    fewer = stereo.apply(gamma_file, model, tmp_path / "fewer.h5", min_telescopes=3).out
    for path, message in [
        (gamma_file, "has no DL2 table RayknitDirection"),
        (fewer, "different least multiplicities: 2 and 3"),
        (edit_file(ours, {"configuration/instrument/subarray/layout": spread}), "different arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            check(path)


def test_a_damaged_or_mixed_folder_is_refused(single, tmp_path):
    def damaged(name, content):
        folder = shutil.copytree(whole, tmp_path / str(len(list(tmp_path.iterdir()))))
        (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
        return folder

    (whole := tmp_path / "whole").mkdir()
    single.write(whole)
    index, gadf = ((whole / name).read_bytes() for name in ("result.json", "irf.fits.gz"))
    for name, content, message in [
        ("result.json", None, "is not a folder of"),
        ("result.json", b"[1", "result.json is damaged"),
        ("result.json", b'{"p_value": 1}', "was not written by"),
        ("result.json", index.replace(b'version": 2', b'version": 3'), "Upgrade"),
        ("result.json", index.replace(b'"seed": 0', b'"seed": 1'), "of another run"),
        ("irf.fits.gz", None, "irf.fits.gz is damaged"),
        ("irf.fits.gz", gadf[: len(gadf) // 2], "irf.fits.gz is damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            stereo.open_irfs(damaged(name, content))


def test_electrons_need_protons(toy_files, edit_file):
    electrons = edit_file(toy_files[0], {SHOWERS: lambda r: r["true_shower_primary_id"].fill(1)})
    with pytest.raises(InputError, match=r"electrons at .* but no protons"):
        stereo.compute_irfs(toy_files[0], electrons=electrons)

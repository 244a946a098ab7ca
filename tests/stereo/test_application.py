import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.lib import recfunctions

from rayknit import InputError, stereo
from rayknit.output import sha256
from rayknit.stereo.io.reader import DL2, IMAGES, TRIGGER

TABLES = ("geometry/RayknitDirection", "energy/RayknitEnergy", "particle_type/RayknitClassifier")


def dl2(path):
    with stereo.EventFile(path) as file:
        tables = [file.table(f"{DL2}/{name}").read() for name in TABLES]
    return {name: table[name] for table in tables for name in table.dtype.names}


def assert_same(a, b):
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_allclose(a[name], b[name], rtol=1e-6, atol=1e-9)


@pytest.fixture(scope="module")
def applied(gamma_file, model, tmp_path_factory):
    return stereo.apply(gamma_file, model, tmp_path_factory.mktemp("dl2") / "gamma.h5")


def test_ctapipe_reads_the_result(applied, gamma_file, model):
    import astropy.units as u
    from astropy.coordinates import AltAz
    from ctapipe.containers import ReconstructedGeometryContainer
    from ctapipe.coordinates import GroundFrame, TiltedGroundFrame
    from ctapipe.io import EventSource, TableLoader

    with TableLoader(applied.out) as loader:
        table = loader.read_subarray_events()
    with stereo.EventFile(gamma_file) as file:
        events = file.read()
    found = model.predict(events)
    np.testing.assert_array_equal(table["event_id"], events.event_id)
    np.testing.assert_array_equal(table["RayknitEnergy_energy"].to("TeV").value, found.energy_tev)
    np.testing.assert_array_equal(table["RayknitDirection_az"].to("deg").value, found.az_deg)
    np.testing.assert_array_equal(table["RayknitClassifier_prediction"], found.gammaness)
    assert table["RayknitEnergy_is_valid"].dtype == table["RayknitEnergy_telescopes"].dtype == bool
    assert (table["RayknitDirection_telescopes"] >= table["HillasReconstructor_telescopes"]).all()
    assert (table["RayknitDirection_telescopes"] <= table["tels_with_trigger"]).all()
    assert {f"RayknitDirection_{f}" for f in ReconstructedGeometryContainer.fields} < set(
        table.keys()
    )
    valid = table[found.is_valid]
    x, y = (valid[f"RayknitDirection_core_{axis}"].quantity for axis in "xy")
    frame = TiltedGroundFrame(pointing_direction=AltAz(alt=70 * u.deg, az=0 * u.deg))
    tilted = GroundFrame(x=x, y=y, z=0 * x).transform_to(frame)
    for axis in "xy":
        ours = valid[f"RayknitDirection_core_tilted_{axis}"]
        np.testing.assert_allclose(ours, getattr(tilted, axis).value, atol=1e-6)
    with EventSource(applied.out, max_events=2) as source:
        energies = [e.dl2.stereo.energy["RayknitEnergy"].energy.to_value("TeV") for e in source]
    np.testing.assert_array_equal(energies, found.energy_tev[:2])


def test_the_output_says_how_it_was_made(applied, gamma_file, model):
    with stereo.EventFile(applied.out) as file:
        record = file.provenance()
        assert file.table(f"{DL2}/{TABLES[1]}").attribute("RAYKNIT_MODEL_SHA256") == model.sha256
        np.testing.assert_array_equal(file.training_showers(), model.training_showers)
    assert record["inputs"] == [{"name": gamma_file.name, "sha256": sha256(gamma_file)}]
    assert record["model"]["sha256"] == sha256(model.path)
    assert record["model"]["name"] == "geant4-north"


def test_it_needs_no_truth_no_hillas_and_no_uncertainties(applied, gamma_file, edit_file, model):
    def drop(rows):
        unneeded = [
            name for name in rows.dtype.names if "uncertainty" in name or name == "core_psi"
        ]
        return recfunctions.drop_fields(rows, unneeded)

    removed = dict.fromkeys(["simulation", "dl2", "configuration/simulation"])
    path = edit_file(gamma_file, removed | {IMAGES: drop})
    assert_same(dl2(stereo.apply(path, model, path.with_name("out.h5")).out), dl2(applied.out))


def test_runs_keep_their_order_at_any_chunk_size(applied, gamma_file, edit_file, model, tmp_path):
    with stereo.EventFile(gamma_file) as file:
        ids = file.keys()[1][:12]

    def renumber(rows):
        rows = rows[rows["event_id"] <= ids[-1]]
        rows["obs_id"] = np.array([7, 2, 5])[np.searchsorted(ids, rows["event_id"]) // 4]
        return rows

    def three_runs(rows):
        rows = rows.repeat(3)
        rows["obs_id"] = 7, 2, 5
        return rows

    changes = {TRIGGER: renumber, IMAGES: renumber, "configuration/telescope/pointing": three_runs}
    path = edit_file(gamma_file, changes)
    expected = {name: column[:12] for name, column in dl2(applied.out).items()}
    for size in (1, 3, 100):
        out = stereo.apply(path, model, tmp_path / f"{size}.h5", chunk_size=size).out
        assert_same(dl2(out), expected | {"obs_id": np.repeat([7, 2, 5], 4)})


def test_a_second_apply_replaces_the_tables(applied, model, tmp_path):
    again = stereo.apply(applied.out, model, tmp_path / "again.h5")
    assert_same(dl2(again.out), dl2(applied.out))
    with stereo.EventFile(again.out) as file:
        assert file.provenance()["earlier"]["model"]["sha256"] == model.sha256


def test_broken_images_are_counted(gamma_file, edit_file, model, tmp_path, caplog):
    def spoil(rows):
        bright = np.flatnonzero((rows["hillas_intensity"] > 200) & (rows["hillas_width"] > 0))
        rows["timing_slope"][bright[:3]] = np.inf
        rows["morphology_n_pixels"][bright[3]] = -1
        rows["hillas_width_uncertainty"] = np.nan

    result = stereo.apply(
        edit_file(gamma_file, {f"{IMAGES}/tel_001": spoil}), model, tmp_path / "o"
    )
    assert result.images["with a missing or impossible value"] == 4
    assert "4 images" in caplog.text and "timing_slope in 3" in caplog.text


def test_a_file_without_a_good_image_keeps_its_rows(gamma_file, edit_file, model, tmp_path, caplog):
    path = edit_file(gamma_file, {IMAGES: lambda rows: rows["hillas_intensity"].fill(np.nan)})
    result = stereo.apply(path, model, tmp_path / "out.h5")
    np.testing.assert_array_equal(dl2(result.out)["RayknitEnergy_is_valid"], np.zeros(2140))
    assert "No event of edited.h5 has two good images" in caplog.text


def test_a_shift_is_refused(gamma_file, edit_file, model, tmp_path):
    def widen(rows):
        rows["hillas_width"] *= 1.4

    with pytest.raises(InputError, match="hillas_width or hillas_length is larger"):
        stereo.apply(edit_file(gamma_file, {IMAGES: widen}), model, tmp_path / "out.h5")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({IMAGES: lambda rows: rows["timing_slope"].fill(np.nan)}, "lack timing_slope"),
        ({"configuration/instrument/telescope/optics": lambda r: r["mirror_area"].fill(9)}, "type"),
    ],
)
def test_a_refusal_leaves_nothing(gamma_file, edit_file, rayknit, tmp_path, changes, message):
    path = edit_file(gamma_file, changes)
    status, _, errors = rayknit(
        "stereo", "apply", path, "--model=geant4-north", "--out", tmp_path / "o"
    )
    assert status == 1 and message in errors and errors.count("\n") == 1
    assert list(tmp_path.iterdir()) == [path]


def test_inputs_and_outputs_are_not_replaced(gamma_file, edit_file, model, applied, tmp_path):
    path, other = edit_file(gamma_file, {}), edit_file(gamma_file, {}, "other.h5")
    with pytest.raises(InputError, match="is an input"):
        stereo.apply(path, model, path, overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        stereo.apply_many([path], model, tmp_path, overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        stereo.apply(gamma_file, model, applied.out)
    with h5py.File(path, "r+") as file:
        del file["dl2"]
        file["dl2"] = h5py.ExternalLink(other, "dl2")
    before = sha256(other)
    with pytest.raises(InputError, match="is a link"):
        stereo.apply(path, model, tmp_path / "out.h5")
    assert sha256(other) == before


def test_a_run_needs_no_ctapipe_and_leaves_no_output_if_killed(gamma_file, tmp_path):
    script = (
        "import os, sys; from rayknit import stereo;"
        "stereo.Model.shifts = lambda *_: os.kill(os.getpid(), 9);"
        "sys.modules.update(ctapipe=None, tables=None);"
        "stereo.apply(sys.argv[1], 'geant4-north', sys.argv[2])"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, gamma_file, tmp_path / "out.h5"], check=False
    )
    assert run.returncode == -9
    assert not (tmp_path / "out.h5").exists()


def test_many_files_resume(applied, gamma_file, proton_file, rayknit, tmp_path):
    command = "stereo", "apply", gamma_file, proton_file, "--model=geant4-north", "--out", tmp_path
    status, printed, _ = rayknit(*command)
    gammas, protons = tmp_path / gamma_file.name, tmp_path / proton_file.name
    assert status == 0
    assert_same(dl2(gammas), dl2(applied.out))
    written = gammas.stat().st_mtime_ns
    protons.unlink()
    assert rayknit(*command)[:2] == (0, printed)
    assert gammas.stat().st_mtime_ns == written and protons.exists()
    assert "--overwrite" in rayknit(*command, "--name=Other")[2]


def test_files_can_go_to_a_dask_cluster(applied, gamma_file, proton_file, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster:
        address = cluster.scheduler_address
        results = stereo.apply_many(
            [gamma_file, proton_file], "geant4-north", tmp_path, scheduler=address
        )
    assert_same(dl2(results[0].out), dl2(applied.out))
    assert results[1].n_valid == dl2(results[1].out)["RayknitEnergy_is_valid"].sum() > 0


def test_memory_does_not_grow_with_the_file(gamma_file, edit_file, model, tmp_path):
    def repeated(rows):
        copies = np.tile(rows, 5)
        copies["event_id"] += np.arange(5).repeat(len(rows)) * 10**7
        return copies

    def peak(path):
        tracemalloc.start()
        stereo.apply(path, model, tmp_path / "out.h5", chunk_size=1100, overwrite=True)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(edit_file(gamma_file, {TRIGGER: repeated, IMAGES: repeated})) < 1.3 * peak(
        gamma_file
    )


def test_a_full_disk_ends_with_one_message(applied, gamma_file, tmp_path):
    """The limit on a file's size is reached in the copy, in the tables, and in the last flush."""
    script = """
import resource, sys
from rayknit.cli.main import main
for size in sys.argv[3:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), resource.RLIM_INFINITY))
    assert main(["stereo", "apply", sys.argv[1], "--model=geant4-north", "--out", sys.argv[2]]) == 1
"""
    before, after = gamma_file.stat().st_size, applied.out.stat().st_size
    sizes = [before // 2, before + 10, before + 50_000, (before + after) // 2, after - 1000]
    out = tmp_path / "out.h5"
    command = [sys.executable, "-c", script, gamma_file, out, *map(str, sizes)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("\n") == run.stderr.count(f"Cannot write {out}") == len(sizes)
    assert not list(tmp_path.iterdir())


def test_a_closing_slash_names_a_directory(gamma_file, model, rayknit, tmp_path):
    command = "stereo", "apply", gamma_file, "--model=geant4-north", "--out", f"{tmp_path}/new/"
    assert rayknit(*command)[0] == 0
    assert (tmp_path / "new" / gamma_file.name).is_file()
    with pytest.raises(InputError, match="is a directory"):
        stereo.apply(gamma_file, model, f"{tmp_path}/other/")


@pytest.mark.parametrize("obstacle", ["directory", "model", "pointing", "link loop"])
def test_many_files_are_refused_before_any_is_written(
    gamma_file, proton_file, edit_file, model, tmp_path, obstacle
):
    (out := tmp_path / "out").mkdir()
    (old := out / proton_file.name).write_text("an earlier result")
    taken = out / gamma_file.name
    if obstacle == "directory":
        taken.mkdir()
    elif obstacle == "model":
        model.save(taken)
        model = taken
    elif obstacle == "link loop":
        taken.symlink_to(taken)
    else:
        turn = {
            "configuration/telescope/pointing": lambda r: r["telescope_pointing_azimuth"].fill(3)
        }
        gamma_file = edit_file(gamma_file, turn, gamma_file.name)
    with pytest.raises(InputError, match=gamma_file.name):
        stereo.apply_many([proton_file, gamma_file], model, out, overwrite=True)
    assert old.read_text() == "an earlier result"


def test_the_device_of_a_loaded_model_is_not_ignored(gamma_file, model, tmp_path):
    with pytest.raises(InputError, match="cuda:99"):
        stereo.apply(gamma_file, model, tmp_path / "out.h5", device="cuda:99")
